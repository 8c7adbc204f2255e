"""Chains of a target that grow as an integral needs them to."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from arviz_stats.base import array_stats

from hierlearn.arrays import Array
from hierlearn.evidence.importance import Weighted, leading_count
from hierlearn.forms.target import Target
from hierlearn.limits import STORED_NUMBERS
from hierlearn.sampling import nuts
from hierlearn.sampling.bridge import Estimate
from hierlearn.sampling.nuts import CAREFUL_TARGET, SHALLOW_TREE, FirstPoints, Run
from hierlearn.sampling.sampler import Sampler

# Seven steps cross a nearly normal posterior. Later runs may take more.
FIRST_RUN = Run(draws=300, tune=100, chains=4, target_accept=0.8, depth=3)
LEAST_ESS = 400
MOST_RUNS, MOST_TIMES_A_FIT = 5, 4
MARGIN = 1.25  # times the length that seems to be needed, so that one more run will do


class Chains:
    """A target's `points`, as chains by draws by coordinates.

    They may begin with a fit's points, which have passed that fit's diagnostics. `work` is that of
    one further draw in every chain.
    """

    def __init__(
        self,
        target: Target,
        sampler: Sampler,
        first: FirstPoints,
        run: Run = FIRST_RUN,
        fitted: Array | None = None,
        work: float = 0.0,
    ) -> None:
        self.target, self.sampler, self.first, self.run, self.work = (
            target,
            sampler,
            first,
            run,
            work,
        )
        self.fitted = np.empty((run.chains, 0, target.form.size)) if fitted is None else fitted
        self.points, self.runs_left = self.fitted, MOST_RUNS
        draws = sampler.settings.draws * sampler.settings.chains
        self.fit_length = max(FIRST_RUN.draws, draws // run.chains)

    @property
    def joined(self) -> Array:
        return self.points.reshape(-1, self.target.form.size)

    @property
    def length(self) -> int:
        return int(self.points.shape[1])

    @property
    def effective(self) -> float:
        """The least ESS of any hyperparameter or coefficient."""
        leading = np.moveaxis(self.points[..., : leading_count(self.target.form)], 2, 0)
        least = np.nan_to_num(np.min(array_stats.ess(leading)), nan=1.0)
        return float(np.clip(least, 1, self.run.chains * self.length))

    @property
    def _length_to_mix(self) -> float:
        """At which they should have enough effective draws."""
        if self.fitted.size:
            return 0.0
        return self.length * LEAST_ESS / self.effective if self.length else self.run.draws

    def weighted(self, estimate: Estimate) -> Weighted:
        weights = np.full(len(self.joined), 1 / len(self.joined))
        return Weighted(self.target, self.joined.copy, weights, estimate, self.effective)

    def extend(
        self, estimate: Callable[[], Estimate], wanted: Callable[[Estimate], float]
    ) -> Estimate:
        """Grow until they have mixed and are as long as `wanted`, or their budget is spent.

        The `estimate` is made anew after each run. Its error is infinite if they never mixed.
        """
        room = STORED_NUMBERS / 4 / self.run.chains / self.target.form.size
        longest = min(MOST_TIMES_A_FIT * self.fit_length, room)
        while True:
            found, length = Estimate(math.nan, math.inf), self._length_to_mix
            if length <= self.length:
                length = wanted(found := estimate())
            elif self.length:
                length *= MARGIN
            if not self.runs_left or min(length, longest) <= self.length:
                return found
            self._grow(math.ceil(min(length, longest)))

    def _grow(self, length: int) -> None:
        """To this length. A run that diverges is dropped, with the others since the fit."""
        if self.run.depth < SHALLOW_TREE and self._length_to_mix > 2 * self.length > 0:
            self.run, self.points = replace(self.run, depth=SHALLOW_TREE), self.fitted
            length = self.run.draws
        run, self.runs_left = replace(self.run, draws=length - self.length), self.runs_left - 1
        first = self.points[:, -1] if self.length else self.first
        points, statistics = self.sampler.run(self.target.density, first, run)
        self.work = nuts.work(self.target.density, statistics["n_steps"]) / run.draws
        if not statistics["diverging"].any():
            self.points = np.hstack([self.points, points.reshape(run.chains, run.draws, -1)])
            return
        step, depth = float(np.median(statistics["step_size"])), max(run.depth, SHALLOW_TREE) + 1
        self.run = replace(
            self.run, target_accept=CAREFUL_TARGET, largest_step=step / 3, depth=depth
        )
        self.points = self.fitted
