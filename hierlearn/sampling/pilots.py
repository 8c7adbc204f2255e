"""The first half of the warm-up: short chains at each peak, to learn modes and coordinates from."""

import numpy as np

from hierlearn.forms.form import Form
from hierlearn.forms.mode_search import POINTS_TO_WEIGH, rough_log_mass
from hierlearn.forms.target import Target
from hierlearn.model.draws import Draws
from hierlearn.parallel import in_threads
from hierlearn.sampling import nuts
from hierlearn.sampling.sampler import Sampler, Start
from hierlearn.sampling.separation import by_nearest_mode, group_by_mode

SHORTEST_PILOT = 100  # draws in a chain, from which coordinates and modes can be learned
MANY_PEAKS, SMALLEST_GROUP = 4, 20
WORTH_HOLDING = 4.0  # in rough log probability, below the likeliest peak's


def piloted(sampler: Sampler, forms: list[Form], run: nuts.Run) -> Start:
    if len(forms) == 1 and run.tune < SHORTEST_PILOT:
        return Start.around(forms[0])
    length, count = max(run.tune, SHORTEST_PILOT), max(2, -(-run.chains // len(forms)))
    starts = list(in_threads(Start.around, forms, sampler.settings.n_jobs))
    # Many peaks mostly prove to be one mode, for which half as many draws from each are enough.
    brief = [max(length // 2, SHORTEST_PILOT)] * (len(forms) >= MANY_PEAKS)
    for draws in (*brief, length):
        pilot = nuts.Run(draws, draws // 2, count, nuts.PLAIN_TARGET, depth=nuts.SHALLOW_TREE)
        chains = [x for start in starts for x in sampler.sample(start, pilot)[0].split(count)]
        if len(forms) > 1:
            chains = _at_each_peak(sampler, [start.targets[0] for start in starts], chains, pilot)
        by_mode, partition = group_by_mode(forms[0], chains, sampler.rng)
        if partition is None:
            break
    return sampler.start_in(forms[0], by_mode, partition)


def _at_each_peak(
    sampler: Sampler, targets: list[Target], chains: list[Draws], pilot: nuts.Run
) -> list[Draws]:
    """Warm-up can throw chains off a likely peak for good. There, new ones are held to its part."""
    forms, rng = [target.form for target in targets], sampler.rng
    groups = by_nearest_mode(forms, chains, rng)
    if deserted := [k for k, group in enumerate(groups) if group.count < pilot.draws / 2]:
        variates = rng.standard_normal((POINTS_TO_WEIGH, forms[0].size))
        masses = np.array([rough_log_mass(form, variates) for form in forms])
        if likely := [k for k in deserted if masses[k] > np.nanmax(masses) - WORTH_HOLDING]:
            parts = Target.parts([target.preconditioner for target in targets], rng)
            for k in likely:
                groups[k] = sampler.sample(Start([parts[k]], [parts[k].start]), pilot)[0]
    fewest = min(SMALLEST_GROUP, max(group.count for group in groups))
    return [group for group in groups if group.count >= fewest]
