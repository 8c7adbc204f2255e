"""A density that is easy to draw from, shaped after a posterior by that posterior's gradients.

Gradients say much more than weights do: their noise vanishes as the fit becomes exact, so some
hundreds of points shape thousands of coordinates.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import gammaln

from hierlearn.arrays import Array
from hierlearn.constants import HALF_LOG_TWO_PI
from hierlearn.forms.stretch import matching_precision

KNOTS = np.array([-5, -3, -2, -1, 0, 1, 2, 3, 5.0])
CELL, CELLS = 0.05, 800
EDGES = CELL * (np.arange(CELLS + 1) - CELLS / 2)
USUAL_SLOPES = -KNOTS / np.sqrt(1 + KNOTS**2 / 8)
TRUST_IN_USUAL = 2.0  # as many points at each knot
STEEPEST_POINT, STEEPEST_TAIL, FLATTEST_TAIL = 12.0, 4.0, 0.5
WIDE_SHARE, WIDE_TAILS, WIDE_SCALE = 0.15, 4, 1.1


def _hats(values: Array) -> Array:
    """The weight of each knot in a broken line that is level past the last."""
    return np.stack([np.interp(values, KNOTS, each) for each in np.eye(len(KNOTS))], axis=-1)


_EDGE_HATS = _hats(EDGES[:-1]).T


@dataclass(frozen=True)
class Proposal:
    """The leading coordinates are `mean` + `root` @ variates, and the rest are normal with `sds`.

    Each variate has a shape of its own, whose log density has these `slopes` at the knots. So its
    tails are exponential, as those of log SDs are. A share of the points come from a Student t
    instead, which covers what such margins miss.
    """

    mean: Array
    root: Array
    slopes: Array
    sds: Array

    @classmethod
    def standard(cls, leading: int, size: int) -> Self:
        slopes = np.tile(USUAL_SLOPES, (leading, 1))
        return cls(np.zeros(size), np.eye(leading), slopes, np.ones(size - leading))

    def refitted(self, points: Array, gradients: Array, weights: Array) -> Self:
        """To the log density's gradients at some points, whose weights sum to 1."""
        count, mean = len(self.root), weights @ points
        moves, pull = points - mean, weights @ gradients
        variances = weights @ moves[:, count:] ** 2
        precisions = -(weights @ (moves[:, count:] * gradients[:, count:])) / variances
        sds = precisions.clip(0.25 / self.sds**2, 4 / self.sds**2) ** -0.5
        mean[count:] += (pull[count:] * sds).clip(-2, 2) * sds
        # A few points at a wall would otherwise decide everything.
        steep = (gradients[:, :count] @ self.root).clip(-STEEPEST_POINT, STEEPEST_POINT)
        variates = np.linalg.solve(self.root, moves[:, :count].T).T
        values, vectors = np.linalg.eigh(matching_precision(variates, steep, weights))
        change = vectors / np.sqrt(values) @ vectors.T
        variates, steep = np.linalg.solve(change, variates.T), (steep @ change).T
        slopes = _slopes(variates, steep, weights / (weights @ weights))
        return type(self)(mean, self.root @ change, slopes, sds)

    @cached_property
    def _chances(self) -> Array:
        """Of each variate's cells."""
        logs = np.cumsum(self.slopes @ _EDGE_HATS * CELL, axis=1)
        chances = np.exp(logs - logs.max(axis=1, keepdims=True)) + 1e-300
        return np.asarray(chances / chances.sum(axis=1, keepdims=True))

    @cached_property
    def _cumulative(self) -> Array:
        return np.pad(self._chances.cumsum(axis=1), ((0, 0), (1, 0)))

    @cached_property
    def _log_heights(self) -> Array:
        """With a further cell on each side, for all that lies beyond."""
        return np.pad(np.log(self._chances / CELL), ((0, 0), (1, 1)), constant_values=-np.inf)

    def draw(self, number: int, rng: np.random.Generator) -> Array:
        count, points = len(self.root), rng.standard_normal((number, len(self.mean)))
        spreads = WIDE_SCALE * np.sqrt(WIDE_TAILS / rng.chisquare(WIDE_TAILS, (number, 1)))
        shaped = np.array([np.interp(rng.random(number), x, EDGES) for x in self._cumulative]).T
        is_wide = rng.random((number, 1)) < WIDE_SHARE
        points[:, :count] = np.where(is_wide, points[:, :count] * spreads, shaped) @ self.root.T
        points[:, count:] *= self.sds
        points += self.mean
        return points

    def log_density(self, points: Array) -> Array:
        count, moves = len(self.root), points - self.mean
        variates, rest = moves[:, :count] @ np.linalg.inv(self.root).T, moves[:, count:]
        rest /= self.sds
        cells = np.floor(variates / CELL + CELLS / 2).clip(-1, CELLS).astype(int) + 1
        shaped = self._log_heights[np.arange(count), cells].sum(axis=1)
        squares, power = WIDE_TAILS * WIDE_SCALE**2, (WIDE_TAILS + count) / 2
        wide = gammaln(power) - gammaln(WIDE_TAILS / 2) - count / 2 * math.log(math.pi * squares)
        wide -= power * np.log1p(np.vecdot(variates, variates) / squares)
        mixed = np.logaddexp(shaped + math.log(1 - WIDE_SHARE), wide + math.log(WIDE_SHARE))
        volume = np.linalg.slogdet(self.root)[1] + (np.log(self.sds) + HALF_LOG_TWO_PI).sum()
        return np.asarray(mixed - np.vecdot(rest, rest) / 2 - volume)


def _slopes(variates: Array, gradients: Array, weights: Array) -> Array:
    """A margin's slope is the mean gradient at that value, so a regression finds it."""
    hats = _hats(variates)
    weighted = hats.mT * weights
    grams = weighted @ hats + TRUST_IN_USUAL * np.eye(len(KNOTS))
    pulls = weighted @ gradients[..., None] + TRUST_IN_USUAL * USUAL_SLOPES[:, None]
    slopes = np.linalg.solve(grams, pulls)[..., 0].clip(-STEEPEST_TAIL, STEEPEST_TAIL)
    # Further out there are few points, and too light a tail is the worse mistake.
    slopes[:, 0] = np.minimum(slopes[:, 0], slopes[:, 1]).clip(FLATTEST_TAIL)
    slopes[:, -1] = np.maximum(slopes[:, -1], slopes[:, -2]).clip(max=-FLATTEST_TAIL)
    return np.asarray(slopes)
