"""The ratio of two densities' integrals, from draws of both (Meng and Wong 1996)."""

import math
from typing import NamedTuple

import numpy as np
from arviz_stats.base import array_stats
from scipy.optimize import brentq
from scipy.special import expit

from hierlearn.arrays import Array

# A draw outside the other density's support stretches the bracket over all floating-point numbers.
BISECTIONS = 5000


class Estimate(NamedTuple):
    """A log normalising constant; `se` is infinite if the two samples do not overlap."""

    value: float
    se: float


class LogRatio(NamedTuple):
    """Its error is that of the mean of `on_target`, less that of `on_proposal`.

    Those hold each draw's influence (Fruehwirth-Schnatter 2004), and mean nothing unless the two
    samples have one draw's worth in common.
    """

    value: float
    on_target: Array
    on_proposal: Array
    overlaps: bool


def log_ratio(from_target: Array, from_proposal: Array) -> LogRatio:
    """The optimal bridge, from the log of target over proposal at the draws of each.

    Its equation is monotone, so a bracketing search always ends.
    """
    odds = math.log(from_target.size / from_proposal.size)

    def shares(value: float) -> tuple[Array, Array]:
        return expit(value - from_target - odds), expit(from_proposal - value + odds)

    def imbalance(value: float) -> float:
        target, proposal = shares(value)
        return float(target.sum() - proposal.sum())

    low = min(from_target.min(), max(from_proposal.max(), from_target.min() - 600)) - 50
    high = max(from_target.max(), from_proposal.max()) + 50
    # Samples that have no draw in common leave the equation without a root.
    has_root = imbalance(low) < 0 < imbalance(high)
    value = float(brentq(imbalance, low, high, maxiter=BISECTIONS) if has_root else low)
    target, proposal = shares(value)
    if not has_root or min(target.sum(), proposal.sum()) < 1:
        return LogRatio(value, 0 * target, 0 * proposal, False)
    return LogRatio(value, 1 - target / target.mean(), 1 - proposal / proposal.mean(), True)


def variance_of_mean(by_chain: Array) -> float:
    """With the chains' autocorrelation."""
    if not (spread := by_chain.std()) > 0:
        return 0.0
    return float(spread**2 / np.asarray(array_stats.ess(by_chain / spread, method="mean")))


def solve(from_target: Array, from_proposal: Array) -> Estimate:
    """From log ratios at both densities' draws, by chain. The proposal's may be independent."""
    found = log_ratio(from_target, from_proposal)
    variance = sum(
        variance_of_mean(each) if each.ndim > 1 else each.var() / each.size
        for each in (found.on_target, found.on_proposal)
    )
    return Estimate(found.value, math.sqrt(variance) if found.overlaps else math.inf)
