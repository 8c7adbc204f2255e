"""The probability of each separate mode, from ladders of tempered densities.

Chains may never cross between modes. So a power from 0 to 1 leads from the first mode's target to
each other's, and bridge sampling joins neighbouring rungs (Gelman and Meng 1998). In coordinates
centred on each, modes differ far less from each other than from a normal density. One more ladder
leads from that to the first mode, for the marginal likelihood.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from hierlearn.arrays import Array
from hierlearn.constants import HALF_LOG_TWO_PI
from hierlearn.engine.program import Program
from hierlearn.engine.values import Summand, Value, inputs, take, total
from hierlearn.forms.target import Target
from hierlearn.model.draws import Draws
from hierlearn.sampling import nuts
from hierlearn.sampling.bridge import log_ratio, variance_of_mean

RUNG = nuts.Run(draws=250, tune=50, chains=4, target_accept=0.8, depth=4)
WANTED_ERROR = 0.015  # of a mode's probability and, while that is quick, of the log of the total
TOLERATED_ERROR = 0.4  # of the log of the total
FEWEST_EFFECTIVE = 100  # draws in a rung. With fewer, it may hold lesser modes of its own.
MOST_RUNGS, MOST_WORK = 100, 2.5e11
UNKNOWN = 20.0  # the error of a log ratio, while two of its rungs do not overlap

type RunNuts = Callable[[Program, Array, nuts.Run], tuple[Array, dict[str, Array]]]


class ModeWeights(NamedTuple):
    """The log of each mode's share of the marginal likelihood, and its standard error.

    A further error is shared by all. Unless `is_complete`, the posterior has more modes, which were
    too many to sample.
    """

    log_masses: Sequence[float]
    errors: Sequence[float]
    is_complete: bool = True
    shared_error: float = 0.0

    @property
    def probabilities(self) -> Array:
        return np.asarray(softmax(self.log_masses))

    @property
    def total_error(self) -> float:
        """Of the log marginal likelihood."""
        return float(np.linalg.norm([self.shared_error, *self.probabilities * self.errors]))

    def probability_errors(self, alone: bool = False) -> Array:
        """Of each mode's probability; if `alone`, as far as its own error causes them."""
        count = len(self.errors)
        shifts = np.random.default_rng(0).standard_normal((2000, count)) * self.errors
        shifts = shifts[:, None] * (np.eye(count) if alone else np.ones((count, count)))
        return np.asarray(np.diag(softmax(shifts + self.log_masses, axis=-1).std(axis=0)))


class _End(NamedTuple):
    """A log density, and a point of it for each chain to start from."""

    terms: Callable[[Value], list[Summand]]
    starts: Array


class _Ladder:
    """For each power, the log of the `top` over the `bottom` at that rung's draws."""

    def __init__(self, bottom: _End, top: _End, sample: RunNuts) -> None:
        self.sample, self.work, self.point = sample, 0.0, inputs(top.starts.shape[1])
        self.bottom, self.top = (take(total(end.terms(self.point)), 0) for end in (bottom, top))
        self.ratio = Program(self.point, total([(self.top - self.bottom, 1)]))
        self.ratios: dict[float, Array] = {}
        self.last_points: dict[float, Array] = {}
        self._sample(0.0, bottom.starts)
        self._sample(1.0, top.starts)
        self._join()

    def refine(self) -> None:
        """Lengthen the rung that causes most error if it mixes slowly, and else add one."""
        if self.slow is None:
            low, high = (self.last_points[power] for power in self.weakest)
            self._sample(sum(self.weakest) / 2, np.vstack([low[::2], high[1::2]]))
        else:
            self._sample(self.slow, self.last_points[self.slow])
        self._join()

    def _sample(self, power: float, starts: Array) -> None:
        """A new rung, or one made twice as long."""
        earlier = self.ratios.get(power, np.empty((RUNG.chains, 0)))
        run = replace(RUNG, draws=max(RUNG.draws, earlier.shape[1]))
        tempered = self.top * power + self.bottom * (1 - power)
        density = Program(self.point, total([(tempered, 1)]), differentiable=True)
        points, statistics = self.sample(density, starts, run)
        self.work += nuts.work(density, statistics["n_steps"])
        ratios = np.nan_to_num(self.ratio(points), nan=-1e300, neginf=-1e300, posinf=1e300)
        self.ratios[power] = np.hstack([earlier, ratios.reshape(run.chains, -1)])
        self.last_points[power] = points[run.draws - 1 :: run.draws].copy()

    def _join(self) -> None:
        """The log ratio of the ends' integrals, its error, the `weakest` pair and a `slow` rung."""
        self.value, by_pair = 0.0, {}
        influence = {power: np.zeros(ratios.shape) for power, ratios in self.ratios.items()}
        for low, high in pairwise(sorted(self.ratios)):
            found = log_ratio(*(self.ratios[power] * (high - low) for power in (high, low)))
            self.value += found.value
            influence[high] += found.on_target
            influence[low] -= found.on_proposal
            both = variance_of_mean(found.on_target) + variance_of_mean(found.on_proposal)
            by_pair[low, high] = both if found.overlaps else np.inf
        self.weakest, self.slow, self.error = max(by_pair, key=by_pair.__getitem__), None, UNKNOWN
        if np.isfinite(by_pair[self.weakest]):
            by_rung = {power: variance_of_mean(each) for power, each in influence.items()}
            self.error = float(np.sqrt(sum(by_rung.values())))
            worst = max(by_rung, key=by_rung.__getitem__)
            if influence[worst].var() < FEWEST_EFFECTIVE * by_rung[worst]:
                self.slow = worst


def _standard_normal(point: Value) -> list[Summand]:
    return [(point * point * -0.5 - HALF_LOG_TWO_PI, point.size)]


def weigh_modes(
    targets: Sequence[Target], starts: Sequence[Draws], sample: RunNuts, rng: np.random.Generator
) -> ModeWeights:
    """`starts` holds a few draws of each. The first should be a mode with much probability."""
    aligned = [target.aligned_with(targets[0]) for target in targets]
    first, *others = (
        _End(target.terms, target.locate(draws, rng))
        for target, draws in zip(aligned, starts, strict=True)
    )
    normal = _End(_standard_normal, rng.standard_normal(first.starts.shape))
    base, links = _Ladder(normal, first, sample), [_Ladder(first, x, sample) for x in others]
    while True:
        weights = ModeWeights(
            [base.value, *(base.value + link.value for link in links)],
            [0.0, *(link.error for link in links)],
            shared_error=base.error,
        )
        rungs = sum(len(each.ratios) for each in [base, *links])
        work = sum(each.work for each in [base, *links])
        wanted = WANTED_ERROR if base.work < nuts.QUICK_WORK / 10 else TOLERATED_ERROR
        if rungs >= MOST_RUNGS or work > MOST_WORK:
            return weights
        if weights.probability_errors().max() <= WANTED_ERROR and base.error <= wanted:
            return weights
        needs = weights.probability_errors(alone=True) / WANTED_ERROR
        needs[0] = base.error / wanted if base.error <= TOLERATED_ERROR else np.inf
        [base, *links][needs.argmax()].refine()
