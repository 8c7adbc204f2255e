"""Quantiles of each row's distribution, from few evaluations of its distribution function."""

from collections.abc import Callable

import numpy as np
from scipy.optimize.elementwise import bracket_root, find_root
from scipy.special import ndtri

from hierlearn.arrays import Array
from hierlearn.engine.values import Operand, slope_of
from hierlearn.family.averages import averages, normal_cdf

FEW_DRAWS = 64  # they say roughly where to look
DRAWS_FOR_A_START = 300
SECANT_STEPS, NUDGE = 8, 1e-3
SETTLED = 1e-6  # a last step, over the scale. The next would be a thousand times smaller.
CUBIC_STEPS, CUBIC_REACH = 4, 0.01  # in SDs: a cubic then misses the probability by under 1e-9
MOST_SUMMED, LOWEST_LOG = 200, -600.0

type Cdf = Callable[[Array, Array], Array]  # at a value for each of some rows


def few_draws(draws: Array, most: int = FEW_DRAWS) -> Array:
    return draws[:, :: 1 + draws.shape[1] // most]


def quantile(cdf: Cdf, rough: Cdf, probability: float, start: Array, scale: Array) -> Array:
    """From the answer of a cheap and `rough` CDF, whose slope also gives the first step."""
    for each in (rough, cdf):
        start = _secant(each, rough, probability, start, scale)
    return start


def _secant(cdf: Cdf, rough: Cdf, probability: float, start: Array, scale: Array) -> Array:
    """On normal deviates, which are nearly straight. Rows that do not settle are bracketed."""
    rows, wanted, found = np.arange(len(start)), ndtri(probability), start.copy()
    with np.errstate(all="ignore"):
        slope = (ndtri(rough(found + NUDGE * scale, rows)) - ndtri(rough(found, rows))) / NUDGE
        excess = ndtri(cdf(found, rows)) - wanted
        for _ in range(SECANT_STEPS):
            step = np.clip(np.nan_to_num(-excess / slope, nan=1.0), -1, 1)
            found[rows] += step * scale[rows]
            moving = ~((np.abs(step) <= SETTLED) & (np.abs(excess) <= NUDGE))
            if not len(rows := rows[moving]):
                return found
            before, excess = excess[moving], ndtri(cdf(found[rows], rows)) - wanted
            slope = (excess - before) / step[moving]
    found[rows] = _bracketed(cdf, probability, start, scale, rows)
    return found


def _bracketed(cdf: Cdf, probability: float, start: Array, scale: Array, rows: Array) -> Array:
    def excess(x: Array, rows: Array) -> Array:
        return cdf(start[rows] + scale[rows] * x, rows) - probability

    bracket = bracket_root(excess, -0.5, 0.5, args=(rows,)).bracket
    root = find_root(excess, bracket, args=(rows,), tolerances={"xatol": 1e-9}).x
    return np.asarray(start[rows] + scale[rows] * root)


def _normal_series(mean: Operand, sd: Operand, value: Operand) -> list[Operand]:
    """The CDF, multiples of its first three derivatives, and the size of what follows."""
    inverse = 1.0 / sd
    z, square = (value - mean) * inverse, inverse * inverse
    below = normal_cdf(z)
    pull, density = z * inverse, slope_of(below) * inverse
    return [
        below,
        density,
        density * pull,
        density * (pull * pull - square),
        square * square,
    ]


def normal_quantile(mean: Array, sd: Array, probability: float) -> Array:
    """Of a mixture of normals. Most are so near one normal that a single pass corrects that."""
    distinct = sd if sd.strides[0] else sd[:1]
    spread = few_draws(mean, DRAWS_FOR_A_START).var(axis=1)
    scale = np.sqrt(spread + np.vecdot(distinct, distinct) / sd.shape[1])
    start = mean.mean(axis=1) + ndtri(probability) * scale
    rows, found = np.arange(len(mean)), start.copy()
    for _ in range(CUBIC_STEPS):
        below, slope, second, third, sharpness = averages(_normal_series, mean, sd, found[rows])
        with np.errstate(all="ignore"):
            move = (probability - below) / slope
            second, third = second / slope / -2, third / slope / 6
            found[rows] += move * (1 - move * (second - move * (2 * second**2 - third)))
            unsure = ~(np.abs(move) <= CUBIC_REACH * np.minimum(sharpness**-0.25, scale[rows]))
        rows, mean, sd = rows[unsure], mean[unsure], sd[unsure]
        if not len(rows):
            return np.asarray(found)

    def cdf(values: Array, some: Array) -> Array:
        return np.asarray(averages(_normal_series, mean[some], sd[some], values)[0])

    found[rows] = _bracketed(cdf, probability, start[rows], scale[rows], np.arange(len(rows)))
    return np.asarray(found)


def summed_quantile(log_first: Array, constant: Array, varying: Array, probability: float) -> Array:
    """Of counts with P(k) = P(k - 1) (constant + varying / k), which is Panjer's recursion.

    Summing from 0 is quick for small counts. Other rows get -1.
    """
    found, draws = np.full(len(log_first), -1), log_first.shape[1]
    with np.errstate(all="ignore"):
        means = (few_draws(constant) + few_draws(varying)) / (1 - few_draws(constant))
    is_small = (means.mean(axis=1) < MOST_SUMMED / 2) & (log_first.min(axis=1) > LOWEST_LOG)
    rows = np.flatnonzero(is_small)
    mass, constant, varying = np.exp(log_first[rows]), constant[rows], varying[rows]
    below, ratio = np.zeros(len(rows)), np.empty(mass.shape)
    for count in range(MOST_SUMMED):
        below += mass.sum(axis=1) / draws
        found[rows[(below >= probability) & (found[rows] < 0)]] = count
        if not (short := found[rows] < 0).any():
            break
        if short.mean() < 0.6:  # dropping rows costs as much as a step
            rows, below, ratio = rows[short], below[short], ratio[: short.sum()]
            mass, constant, varying = mass[short], constant[short], varying[short]
        mass *= np.add(np.multiply(varying, 1 / (count + 1), out=ratio), constant, out=ratio)
    return found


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
