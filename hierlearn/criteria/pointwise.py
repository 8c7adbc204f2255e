"""Predictive criteria from log densities, given as units by draws."""

import warnings
from typing import Any

import numpy as np
from arviz_stats.base import array_stats
from numpy.typing import NDArray

HIGHEST_WAIC_VARIANCE = 0.4  # Vehtari, Gelman and Gabry (2017)
EVEN_WEIGHTS = 0.7  # an effective share of the draws at which smoothing changes nothing


def log_mean_and_share(log_values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The log of each row's mean, and the share of the draws that effectively carry it."""
    top = log_values.max(axis=-1, keepdims=True)
    weights = np.exp(log_values - top)
    mean = weights.mean(axis=-1)
    squares = np.einsum("...s,...s->...", weights, weights) / weights.shape[-1]
    return np.log(mean) + top[..., 0], mean**2 / squares


def log_mean(log_values: NDArray[Any]) -> NDArray[Any]:
    return log_mean_and_share(log_values)[0]


def waic_terms(log_densities: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each unit's elpd and effective number of parameters."""
    variance = log_densities.var(axis=1, ddof=1)
    return log_mean(log_densities) - variance, variance


def loo_terms(log_densities: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each unit's elpd by importance sampling, and whether it passes the Pareto check."""
    reciprocal, share = log_mean_and_share(-log_densities)
    elpd, passed = -reciprocal, np.isfinite(reciprocal)
    highest_k = min(1 - 1 / np.log10(log_densities.shape[1]), 0.7)
    for unit in np.flatnonzero(share < EVEN_WEIGHTS):
        try:
            with warnings.catch_warnings(action="ignore"):
                elpd[unit], k, _ = array_stats.loo(log_densities[unit][None])
        except ValueError:  # too few draws, or too few distinct ones, to fit a tail
            k = np.inf
        passed[unit] = k <= highest_k
    return elpd, passed


def standard_error(pointwise: NDArray[Any]) -> float:
    """Of a sum, taking its terms as a sample."""
    return float(np.sqrt(len(pointwise) * pointwise.var(ddof=1))) if len(pointwise) > 1 else np.nan
