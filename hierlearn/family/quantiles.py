"""Quantiles of each row's distribution, from few evaluations of its distribution function."""

from collections.abc import Callable

import numpy as np
from scipy.optimize.elementwise import bracket_root, find_root
from scipy.special import ndtri

from hierlearn.arrays import Array

SECANT_STEPS, NUDGE = 6, 1e-3
SETTLED = 1e-5  # a last step, in units. The next would be a thousand times smaller.

type Cdf = Callable[[Array, Array], Array]  # at a value for each of some rows


def quantile(cdf: Cdf, rough: Cdf, probability: float, start: Array, unit: Array) -> Array:
    """By the secant method on normal deviates, from the answer of a cheap and `rough` CDF."""
    rows, wanted = np.arange(len(start)), ndtri(probability)
    found = _bracketed(rough, probability, start, unit, rows, NUDGE)
    with np.errstate(all="ignore"):
        slope = (ndtri(rough(found + NUDGE * unit, rows)) - ndtri(rough(found, rows))) / NUDGE
        start, excess = found.copy(), ndtri(cdf(found, rows)) - wanted
        for _ in range(SECANT_STEPS):
            step = np.clip(np.nan_to_num(-excess / slope, nan=1.0), -1, 1)
            found[rows] += step * unit[rows]
            moving = np.abs(step) > SETTLED
            if not len(rows := rows[moving]):
                return found
            before, excess = excess[moving], ndtri(cdf(found[rows], rows)) - wanted
            slope = (excess - before) / step[moving]
    found[rows] = _bracketed(cdf, probability, start, unit, rows, 1e-9)
    return found


def _bracketed(
    cdf: Cdf, probability: float, start: Array, unit: Array, rows: Array, tolerance: float
) -> Array:
    def excess(x: Array, rows: Array) -> Array:
        return cdf(start[rows] + unit[rows] * x, rows) - probability

    bracket = bracket_root(excess, -0.5, 0.5, args=(rows,)).bracket
    root = find_root(excess, bracket, args=(rows,), tolerances={"xatol": tolerance}).x
    return np.asarray(start[rows] + unit[rows] * root)


def count_quantile(cdf: Cdf, probability: float, start: Array) -> Array:
    """The smallest whole number that reaches the probability, by doubling steps and bisection."""
    rows = np.arange(len(start))
    reached = cdf(start, rows) >= probability
    low, high = np.where(reached, -np.inf, start), np.where(reached, start, np.inf)
    # Past 2^53 whole numbers have no neighbours.
    for step in 2.0 ** np.arange(120):
        if not len(rows := np.flatnonzero(high - low > 1)):
            break
        below, above = low[rows], high[rows]
        tried = np.where(np.isinf(below), above - step, below + step)
        tried = np.where(np.isinf(above - below), tried, np.floor((below + above) / 2))
        reached = cdf(tried, rows) >= probability
        high[rows[reached]], low[rows[~reached]] = tried[reached], tried[~reached]
    return np.asarray(high)
