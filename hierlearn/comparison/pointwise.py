"""Predictive criteria from log densities, given as units by draws."""

from typing import NamedTuple, Self

import numpy as np
from arviz_stats.base import array_stats

from hierlearn.alerts import silenced
from hierlearn.arrays import Array

HIGHEST_WAIC_VARIANCE = 0.4  # Vehtari, Gelman and Gabry (2017)
EVEN_WEIGHTS = 0.7  # an effective share of the draws at which smoothing changes nothing


class MonteCarloError(NamedTuple):
    """The Monte Carlo error of a sum over units, and the root of their summed squared errors."""

    se: float
    distance: float


class ErrorMeter:
    """Gathers each draw's influence on the units' estimates, since they all share the draws."""

    def __init__(self) -> None:
        self._sums: dict[int, Array] = {}  # by the number of draws, which may be thinned
        self._squares: dict[int, float] = {}

    def add(self, influence: Array, copies: Array) -> None:
        """Units by draws, with a mean of zero for each unit; a unit counts `copies` times."""
        if not copies.all():
            influence, copies = influence[copies > 0], copies[copies > 0]
        count, squares = influence.shape[1], np.vecdot(influence, influence)
        self._sums[count] = self._sums.get(count, 0.0) + copies @ influence
        self._squares[count] = self._squares.get(count, 0.0) + float(copies @ squares) / count

    def read(self, *independent: MonteCarloError) -> MonteCarloError:
        """Together with the errors of other fits."""
        se, squares = 0.0, 0.0
        for count, sums in self._sums.items():
            if (spread := sums.std()) > 0:
                effective = min(count, float(array_stats.ess(sums[None] / spread, method="mean")))
                se, squares = (
                    se + spread / effective**0.5,
                    squares + self._squares[count] / effective,
                )
        return MonteCarloError(*np.linalg.norm([(se, squares**0.5), *independent], axis=0).tolist())


def log_mean_and_influence(log_values: Array) -> tuple[Array, Array]:
    """The log of each row's mean, and how far each value lies from that mean, relative to it."""
    top = log_values.max(axis=-1, keepdims=True)
    weights = log_values - top
    np.exp(weights, out=weights)
    mean = weights.mean(axis=-1, keepdims=True)
    weights *= 1 / mean
    weights -= 1
    return (np.log(mean) + top)[..., 0], weights


def effective_share(influence: Array) -> Array:
    """The share of the draws that effectively carry each mean."""
    return np.asarray(1 / (1 + np.vecdot(influence, influence) / influence.shape[1]))


def waic_terms(log_densities: Array) -> tuple[Array, Array, Array]:
    """Each unit's elpd, its effective number of parameters, and the draws' influence."""
    squares = np.square(log_densities - log_densities.mean(axis=1, keepdims=True))
    variance = squares.sum(axis=1) / (squares.shape[1] - 1)
    fitted, influence = log_mean_and_influence(log_densities)
    influence -= squares
    influence += variance[:, None]
    return fitted - variance, variance, influence


class Weights(NamedTuple):
    """Of importance sampling without each unit: its plain elpd, and the draws' effective share."""

    log_densities: Array
    elpd: Array
    influence: Array
    share: Array

    @classmethod
    def of(cls, log_densities: Array) -> Self:
        reciprocal, influence = log_mean_and_influence(-log_densities)
        return cls(log_densities, -reciprocal, influence, effective_share(influence))


def loo_terms(weights: Weights) -> tuple[Array, Array]:
    """Each unit's smoothed elpd, and whether it passes the Pareto check."""
    log_densities, elpd, share = weights.log_densities, weights.elpd.copy(), weights.share
    passed = np.isfinite(elpd)
    highest_k = min(1 - 1 / np.log10(log_densities.shape[1]), 0.7)
    for unit in np.flatnonzero(share < EVEN_WEIGHTS):
        try:
            with silenced():
                elpd[unit], k, _ = array_stats.loo(log_densities[unit][None])
        except ValueError:  # too few draws, or too few distinct ones, to fit a tail
            k = np.inf
        passed[unit] = k <= highest_k
    return elpd, passed


def standard_error(terms: Array, copies: Array) -> float:
    """Of a sum, taking its terms as a sample in which each has so many copies."""
    if (count := float(copies.sum())) < 2:
        return np.nan
    squares = copies @ (terms - np.average(terms, weights=copies)) ** 2
    return float(np.sqrt(squares * count / (count - 1)))
