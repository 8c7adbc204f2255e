"""The probability of each separate mode, from a ladder of tempered densities.

Chains may never cross between modes. So each mode's target is integrated by itself: a power from 0
to 1 leads from the standard normal to it, and bridge sampling joins neighbouring rungs (Gelman and
Meng 1998). Rungs are added wherever that most reduces the error of the probabilities.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from hierlearn.arrays import Array
from hierlearn.constants import HALF_LOG_TWO_PI
from hierlearn.engine.program import Program
from hierlearn.engine.values import inputs, take, total
from hierlearn.forms.target import Target
from hierlearn.sampling import nuts
from hierlearn.sampling.ratios import log_ratio, variance_of_mean

RUNG = nuts.Run(draws=500, tune=100, chains=4, target_accept=0.85, depth=6)
WANTED_ERROR = 0.02  # of a mode's probability
MOST_RUNGS, MOST_WORK = 50, 3e11
UNKNOWN = 20.0  # the error of a log mass, while two of its rungs do not overlap

type RunNuts = Callable[[Program, Array, nuts.Run], tuple[Array, dict[str, Array]]]


class ModeWeights(NamedTuple):
    """The log of each mode's share of the marginal likelihood, and its standard error.

    Unless `is_complete`, the posterior has further modes, which were too many to sample.
    """

    log_masses: Sequence[float]
    errors: Sequence[float]
    is_complete: bool = True

    @property
    def probabilities(self) -> Array:
        return np.asarray(softmax(self.log_masses))

    def probability_errors(self, alone: bool = False) -> Array:
        """Of each mode's probability; if `alone`, as far as its own error causes them."""
        count = len(self.errors)
        shifts = np.random.default_rng(0).standard_normal((2000, count)) * self.errors
        shifts = shifts[:, None] * (np.eye(count) if alone else np.ones((count, count)))
        return np.asarray(np.diag(softmax(shifts + self.log_masses, axis=-1).std(axis=0)))


class _Ladder:
    """For each power, the log of the target over the standard normal at that rung's draws."""

    def __init__(
        self, target: Target, starts: Array, sample: RunNuts, rng: np.random.Generator
    ) -> None:
        self.sample, self.work, self.point = sample, 0.0, inputs(target.form.size)
        self.normal = take(
            total([(self.point * self.point * -0.5 - HALF_LOG_TWO_PI, self.point.size)]), 0
        )
        self.target = take(total(target.terms(self.point)), 0)
        self.ratios: dict[float, Array] = {}
        self.ends = {1.0: starts}
        self.ratio = Program(self.point, total([(self.target - self.normal, 1)]))
        self._record(0.0, rng.standard_normal((RUNG.chains * RUNG.draws, self.point.size)))
        self.add(1.0, 1.0)

    def _record(self, power: float, points: Array) -> None:
        ratios = np.nan_to_num(self.ratio(points), nan=-1e300, neginf=-1e300)
        self.ratios[power] = ratios.reshape(RUNG.chains, -1)
        self.ends[power] = points[RUNG.draws - 1 :: RUNG.draws].copy()

    def add(self, power: float, above: float) -> None:
        """A rung, whose chains start where those of the rung `above` it ended."""
        tempered = self.target * power + self.normal * (1 - power)
        density = Program(self.point, total([(tempered, 1)]), differentiable=True)
        points, statistics = self.sample(density, self.ends[above], RUNG)
        self.work += nuts.work(density, statistics["n_steps"])
        self._record(power, points)
        self._join()

    def _join(self) -> None:
        """The log mass, its error, and the pair of rungs that is worst joined."""
        self.log_mass, variances = 0.0, {}
        influence = {power: np.zeros(ratios.shape) for power, ratios in self.ratios.items()}
        for low, high in pairwise(sorted(self.ratios)):
            found = log_ratio(*(self.ratios[power] * (high - low) for power in (high, low)))
            self.log_mass += found.value
            influence[high] += found.on_target
            influence[low] -= found.on_proposal
            both = variance_of_mean(found.on_target) + variance_of_mean(found.on_proposal)
            variances[low, high] = both if found.overlaps else np.inf
        self.weakest = max(variances, key=variances.__getitem__)
        variance = sum(map(variance_of_mean, influence.values()))
        self.error = UNKNOWN if np.isinf(variances[self.weakest]) else float(np.sqrt(variance))


def weigh_modes(
    targets: Sequence[Target], starts: Sequence[Array], sample: RunNuts, rng: np.random.Generator
) -> ModeWeights:
    ladders = [_Ladder(*pair, sample, rng) for pair in zip(targets, starts, strict=True)]
    while True:
        weights = ModeWeights([each.log_mass for each in ladders], [each.error for each in ladders])
        rungs, work = sum(len(each.ratios) for each in ladders), sum(each.work for each in ladders)
        if (
            weights.probability_errors().max() <= WANTED_ERROR
            or rungs >= MOST_RUNGS
            or work > MOST_WORK
        ):
            return weights
        ladder = ladders[weights.probability_errors(alone=True).argmax()]
        ladder.add(sum(ladder.weakest) / 2, ladder.weakest[1])
