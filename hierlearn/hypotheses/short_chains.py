"""An integral whose importance weights are too uneven, by a bridge to short chains.

The chains show how much lies where the proposal seldom goes, which its own points cannot.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from arviz_stats.base import array_stats

from hierlearn.arrays import Array
from hierlearn.comparison.bridge import solve
from hierlearn.comparison.marginal import HIGHEST_SE
from hierlearn.forms.target import Target
from hierlearn.limits import STORED_NUMBERS
from hierlearn.sampling.importance import HIGHEST_SE as WANTED_SE
from hierlearn.sampling.importance import ImportanceSampler, Weighted, leading_count
from hierlearn.sampling.nuts import CAREFUL_TARGET, SHALLOW_TREE, FirstPoints, Run
from hierlearn.sampling.ratios import Estimate
from hierlearn.sampling.sampler import Sampler

# Seven steps cross a nearly normal posterior. Later runs may take more.
FIRST_RUN = Run(draws=300, tune=100, chains=4, target_accept=0.8, depth=3)
MOST_RUNS, MARGIN = 5, 1.25
LEAST_ESS, MOST_TIMES_A_FIT = 400, 3  # the length worth taking to reach it
PROPOSALS_PER_DRAW = 8


class Chains:
    """A target's `points`, as chains by draws by coordinates. After a divergence they restart."""

    def __init__(
        self, target: Target, sampler: Sampler, first: FirstPoints, run: Run = FIRST_RUN
    ) -> None:
        self.target, self.sampler, self._first = target, sampler, first
        self._run, self._runs_left, size = run, MOST_RUNS, target.form.size
        self.points, self.effective = np.empty((FIRST_RUN.chains, 0, size)), 0.0
        draws = sampler.settings.draws * sampler.settings.chains
        self.fit_length = max(FIRST_RUN.draws, draws // FIRST_RUN.chains)

    @property
    def length(self) -> int:
        return int(self.points.shape[1])

    def mix(self, length: int = 0) -> bool:
        """Grow to this length, or further if they need that to mix. Whether they then have."""
        length = length or self._run.draws
        room = STORED_NUMBERS / 4 / FIRST_RUN.chains / self.target.form.size
        longest = min(MOST_TIMES_A_FIT * self.fit_length, room)
        while self.length < length or self.effective < LEAST_ESS:
            needed = self.length * LEAST_ESS / max(self.effective, 1)
            if needed > 2 * self.length and self._run.depth < SHALLOW_TREE:
                self._restart(depth=SHALLOW_TREE)
            elif self._runs_left and max(needed, length) <= longest:
                self._continue(max(length, math.ceil(MARGIN * needed)) - self.length)
            else:
                return False
        return True

    def _restart(self, **changes: Any) -> None:
        self._run = replace(self._run, **changes)
        self.points, self.effective = self.points[:, :0], 0.0

    def _continue(self, draws: int) -> None:
        run, self._runs_left = replace(self._run, draws=draws), self._runs_left - 1
        first = self.points[:, -1] if self.length else self._first
        points, statistics = self.sampler.run(self.target.density, first, run)
        if statistics["diverging"].any():
            step, depth = float(np.median(statistics["step_size"])), max(run.depth, SHALLOW_TREE)
            self._restart(target_accept=CAREFUL_TARGET, largest_step=step / 3, depth=depth + 1)
            return
        self.points = np.hstack([self.points, points.reshape(run.chains, draws, -1)])
        leading = np.moveaxis(self.points[..., : leading_count(self.target.form)], 2, 0)
        effective = np.nan_to_num(np.min(array_stats.ess(leading)), nan=1.0)
        self.effective = float(min(effective, run.chains * self.length))

    @property
    def joined(self) -> Array:
        return self.points.reshape(-1, self.target.form.size)

    def weighted(self, estimate: Estimate) -> Weighted:
        weights = np.full(len(self.joined), 1 / len(self.joined))
        return Weighted(self.target, self.joined.copy, weights, estimate, self.effective)


type Shortcut = Callable[[Chains, float], bool]


def own_integral(
    sampler: Sampler, shortcut: Shortcut | None, target: Target, beside: float
) -> Weighted | None:
    """By importance sampling or else by chains, which grow for a small error, up to a fit's length.

    If even that would not do, `shortcut` is told of them and of the error that they would reach. It
    says whether it has made a good estimate needless.
    """
    importance = ImportanceSampler(target, sampler.rng, sampler.settings.n_jobs)
    if found := importance.weighted(beside):
        return found
    if not (chains := Chains(target, sampler, importance.random_point)).mix():
        return None
    estimate = _bridged(chains, importance)
    reachable = estimate.se * math.sqrt(min(chains.length / chains.fit_length, 1))
    if shortcut and reachable > WANTED_SE and not target.partition and shortcut(chains, reachable):
        return chains.weighted(estimate)
    wanted = min(MARGIN * chains.length * (estimate.se / WANTED_SE) ** 2, chains.fit_length)
    if estimate.se > WANTED_SE:
        if not chains.mix(math.ceil(wanted)):
            return None
        estimate = _bridged(chains, importance)
    return chains.weighted(estimate) if estimate.se <= HIGHEST_SE else None


def _bridged(chains: Chains, importance: ImportanceSampler) -> Estimate:
    importance.extend(PROPOSALS_PER_DRAW * FIRST_RUN.chains * min(chains.length, chains.fit_length))
    return solve(importance.logs_at(chains.joined).reshape(-1, chains.length), importance.logs)
