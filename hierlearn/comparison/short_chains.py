"""An integral whose importance weights are too uneven, by a bridge to short chains.

The chains show how much lies where the proposal seldom goes, which its own points cannot.
"""

import math
from dataclasses import replace

import numpy as np
from arviz_stats.base import array_stats

from hierlearn.comparison.bridge import solve
from hierlearn.comparison.marginal import HIGHEST_SE
from hierlearn.sampling.importance import HIGHEST_SE as WANTED_SE
from hierlearn.sampling.importance import ImportanceSampler, Weighted
from hierlearn.sampling.nuts import Run
from hierlearn.sampling.sampler import Sampler
from hierlearn.sampling.schedule import CAREFUL_TARGET

FIRST_RUN = Run(draws=300, tune=100, chains=4, target_accept=0.8, depth=5)
MOST_RUNS, MARGIN = 3, 1.25
PROPOSALS_PER_DRAW = 8
LEAST_ESS = 400


def bridge_to_chains(importance: ImportanceSampler, sampler: Sampler) -> Weighted | None:
    """None if they diverge or do not mix. They grow no longer than a fit's would be."""
    run, settings, size = FIRST_RUN, sampler.settings, importance.density.size
    longest = max(run.draws, settings.draws * settings.chains // run.chains)
    chains, logs = np.empty((run.chains, 0, size)), np.empty((run.chains, 0))
    for _ in range(MOST_RUNS):
        first = chains[:, -1] if chains.size else importance.random_point
        points, statistics = sampler.run(importance.density, first, run)
        if statistics["diverging"].any():
            step = float(np.median(statistics["step_size"]))
            run = replace(
                run, target_accept=CAREFUL_TARGET, largest_step=step / 3, depth=run.depth + 1
            )
            chains, logs = chains[:, :0], logs[:, :0]
            continue
        chains = np.hstack([chains, points.reshape(run.chains, -1, size)])
        logs = np.hstack([logs, importance.logs_at(points).reshape(run.chains, -1)])
        importance.extend(PROPOSALS_PER_DRAW * logs.size)
        estimate, length = solve(logs, importance.logs), logs.shape[1]
        leading = np.moveaxis(chains[..., : importance.leading], 2, 0)
        effective = float(np.nan_to_num(np.min(array_stats.ess(leading)), nan=1.0))
        times = max(LEAST_ESS / effective, (estimate.se / WANTED_SE) ** 2)
        if times <= 1 or length >= longest:
            break
        run = replace(run, draws=math.ceil(min(MARGIN * times * length, longest)) - length)
    if not (logs.size and effective >= LEAST_ESS and estimate.se <= HIGHEST_SE):
        return None
    weights, points = np.full(logs.size, 1 / logs.size), chains.reshape(-1, size)
    return Weighted(importance.target, points.copy, weights, estimate, min(effective, logs.size))
