"""Score tests of what a model lacks, and how far its absence distorts each interval.

An offset b in a unit moves an estimate by b times the posterior covariance of the estimate and
that unit's score (Giordano, Broderick and Jordan 2018). So no test here needs a further fit.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy.stats import chi2, f

from hierlearn.arrays import Array
from hierlearn.checks.scores import Scores
from hierlearn.design.formula import Term

LEAST_UNABSORBED = 0.1  # of the curvature; less than this is lost in Monte Carlo error
CLEAR_Z = 3


class Estimate(NamedTuple):
    """A coefficient or average effect of a linear predictor's `term`, or else a condition's mean.

    It concerns some `columns`, and holds only at certain values of any `moderators`.
    """

    name: str
    columns: frozenset[str]
    term: tuple[str, Term] | None = None
    moderators: frozenset[str] = frozenset()

    @property
    def is_effect(self) -> bool:
        return bool(self.term and self.columns)

    def matters_to(self, varied: Collection[str], given: Collection[str]) -> bool:
        """To the effect of the `varied` columns, or else to a mean, at values of the `given`."""
        asked = {*varied, *given}
        if (varied and self.columns.isdisjoint(varied)) or not self.columns <= asked:
            return False
        return not (self.moderators and self.moderators.isdisjoint(asked))


# It can depend on the spread too, so only the checks of that know how far it is off.
MEAN_RESPONSE = Estimate("the mean response", frozenset())


@dataclass(frozen=True)
class Estimates:
    """What a fit reports. `draws` has a row for each, in its posterior SDs."""

    each: list[Estimate]
    draws: Array
    _pulls: WeakKeyDictionary[Scores, list[Array]] = field(default_factory=WeakKeyDictionary)

    @cached_property
    def _regressors(self) -> list[Array]:
        """For each half of the draws, the weights that regress other draws on each estimate."""
        halves = _halves(self.draws)
        return [x.T / np.maximum((x**2).sum(axis=1), 1e-300) for x in halves]

    def pulls(self, scores: Scores) -> list[Array]:
        """Units by estimates: the move for an offset of 1, from each half of the draws.

        The product of the two is the squared move, free of their Monte Carlo error.
        """
        if scores not in self._pulls:
            pairs = zip(np.array_split(scores.draws, 2, axis=1), self._regressors, strict=True)
            self._pulls[scores] = [draws @ weights.astype(draws.dtype) for draws, weights in pairs]
        return self._pulls[scores]


class Distortion(NamedTuple):
    """A test's p-value, the size of what it found, and what that does to each estimate.

    `widths` is how many times as wide an interval should be, and `shifts` its error in SDs.
    """

    p: float
    size: float
    widths: Array
    shifts: Array

    @property
    def factors(self) -> Array:
        """How many times too small, or too large, each interval is for its estimate's error."""
        return np.asarray(np.maximum(np.hypot(self.widths, self.shifts), 1 / self.widths))


def _halves(draws: Array) -> list[Array]:
    return [x - x.mean(axis=1, keepdims=True) for x in np.array_split(draws, 2, axis=1)]


def _none(estimates: Estimates) -> Distortion:
    return Distortion(1.0, 0.0, np.ones(len(estimates.each)), np.zeros(len(estimates.each)))


def _widths(estimates: Estimates, scores: Scores, variances: Array) -> Array:
    """If each unit had an offset with this variance, which may be negative."""
    first, second = estimates.pulls(scores)
    added = np.einsum("u,ue,ue->e", (scores.weights * variances).astype(first.dtype), first, second)
    return np.sqrt((1 + added).clip(0.01), dtype=float)


def random_effect(
    estimates: Estimates, units: Scores, clusters: Scores, fourths: Array
) -> Distortion:
    """Of an effect that varies over clusters (Lin 1997). Its size is the effect's SD.

    `fourths` holds the fourth power of what multiplies the effect in each unit.
    """
    weights, curvature = clusters.weights, clusters.curvature
    expected, observed = weights @ clusters.information, weights @ clusters.mean**2
    # The trace of the squared information matrix, whose low-rank part comes from the draws.
    first, second = (
        x / np.sqrt(x.shape[1] - 1) for x in _halves(clusters.draws * np.sqrt(weights)[:, None])
    )
    squares = weights @ (curvature * (2 * clusters.information - curvature))
    squares += ((first.T @ second) ** 2).sum()
    if not (expected > LEAST_UNABSORBED * (weights @ curvature) > 0 and squares > 0):
        return _none(estimates)
    variance = 2 * squares + _excess_kurtosis(units) * (
        units.weights @ (fourths * units.information**2)
    )
    degrees = 2 * expected**2 / variance  # Satterthwaite's approximation
    size = max(0.0, (observed - expected) / squares)
    widths = _widths(estimates, clusters, np.full(len(weights), size))
    p = float(chi2.sf(degrees * observed / expected, degrees))
    return Distortion(p, np.sqrt(size), widths, 0 * widths)


def _excess_kurtosis(units: Scores) -> float:
    """Heavy tails make sums of squared scores vary more than the model expects."""
    squares, information, weights = units.mean**2, units.information, units.weights
    dispersion = (weights @ squares) / (weights @ information)
    return max(0.0, weights @ squares**2 / (dispersion**2 * (weights @ information**2)) - 3)


def _centred(columns: Array, weights: Array) -> Array:
    return np.asarray(columns - weights @ columns / max(weights.sum(), 1e-300))


def fixed_effect(estimates: Estimates, units: Scores, columns: Array) -> Distortion:
    """Of further fixed columns. Its size is the range of their effect, after one Newton step."""
    curvatures = units.weights * units.curvature
    columns = _centred(columns, curvatures)
    sums = units.summed(columns, np.zeros(len(columns), dtype=int))
    # A large score varies with the overall level, which would only add Monte Carlo error.
    level = units.weights @ units.draws
    level = (level - level.mean()) / max(np.linalg.norm(level - level.mean()), 1e-300)
    sums = replace(sums, draws=sums.draws - np.outer(sums.draws @ level, level))
    curvature = columns.T @ (curvatures[:, None] * columns)
    values, vectors = np.linalg.eigh(curvature)
    if not (is_seen := values > 1e-9 * np.abs(values).max()).any():
        return _none(estimates)
    whitening = vectors[:, is_seen] / np.sqrt(values[is_seen])
    absorbed, rotation = np.linalg.eigh(np.atleast_2d(np.cov(whitening.T @ sums.draws)))
    directions = whitening @ rotation
    effect = directions @ (sums.mean @ directions / (1 - absorbed).clip(LEAST_UNABSORBED))
    shifts = np.abs(effect @ np.mean(estimates.pulls(sums), axis=0))
    monte_carlo_error = (effect @ sums.draws).std() / np.sqrt(sums.draws.shape[1])
    shifts *= shifts > CLEAR_Z * monte_carlo_error
    p = float(chi2.sf(effect @ sums.mean, is_seen.sum()))
    return Distortion(p, float(np.ptp(columns @ effect)), np.ones(len(shifts)), shifts)


def unequal_variance(estimates: Estimates, units: Scores, columns: Array) -> Distortion:
    """Of units whose scores vary more or less than expected, depending on some columns.

    Its size is the ratio of the largest SD to the smallest.
    """
    information = units.information.clip(0)
    precisions = units.weights * information**2
    columns = _centred(columns, precisions)
    excess = units.mean**2 - information
    normal = columns.T @ (precisions[:, None] * columns)
    variances = columns @ np.linalg.lstsq(normal, columns.T @ (units.weights * excess))[0]
    variances = np.maximum(variances, -1 / information.clip(1e-300))  # no unit has less than none
    relative = (1 + variances * np.average(information, weights=units.weights)).clip(0.01)
    widths = _widths(estimates, units, variances)
    p = regression_p(excess, columns, units.weights)
    return Distortion(p, np.sqrt(relative.max() / relative.min()), widths, 0 * widths)


def regression_p(values: Array, columns: Array, weights: Array) -> float:
    """An F test of the columns. On scores it needs no normal noise (Koenker 1981)."""
    roots = np.sqrt(weights)
    values, columns = roots * _centred(values, weights), roots[:, None] * _centred(columns, weights)
    coefficients, _, rank, _ = np.linalg.lstsq(columns, values)
    fitted, left = columns @ coefficients, weights.sum() - rank - 1
    noise = ((values - fitted) ** 2).sum()
    if not (rank and left > 0 and noise > 0):
        return 1.0
    return float(f.sf(fitted @ fitted / rank / (noise / left), rank, left))
