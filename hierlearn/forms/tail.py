"""Shortens the long tail of a coefficient that the data bound on one side only."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from hierlearn.arrays import Array
from hierlearn.engine.values import Operand, apply, data, product

GROWTHS = np.append(0, np.geomspace(0.05, 3, 16))
WORTH_BENDING = 0.05  # a gain in the mean log likelihood of the draws under a normal density


@dataclass(frozen=True)
class Tail:
    """Along the unit `direction`, t becomes t + growth softplus(t)^2.

    Faster growth would turn a tail that is only exponential into a wall.
    """

    direction: Array
    growth: float

    @classmethod
    def find(cls, points: Array, among: slice) -> Self | None:
        """In the direction, among some coordinates, to which the draws are most skewed."""
        centred, direction = (points - points.mean(axis=0))[:, among], np.zeros(points.shape[1])
        direction[among] = (centred**2).sum(axis=1) @ centred
        if not direction.any():
            return None
        direction /= np.linalg.norm(direction)
        t = _undone(points @ direction, GROWTHS[:, None])
        fits = -np.log(t.std(axis=1)) - np.log(_slope(t, GROWTHS[:, None])).mean(axis=1)
        is_worth = max(fits) > fits[0] + WORTH_BENDING
        return cls(direction, float(GROWTHS[np.argmax(fits)])) if is_worth else None

    def apply(self, point: Operand) -> tuple[Operand, Operand]:
        """The moved point, and the log Jacobian."""
        t = product(self.direction[None], point)
        soft = apply("logaddexp", 0.0, t)
        jacobian = apply("log1p", 2 * self.growth * soft * apply("exp", t - soft))
        return point + self.growth * soft * soft * data(self.direction), jacobian

    def moved(self, points: Array) -> Array:
        return points + np.outer(_excess(points @ self.direction, self.growth), self.direction)

    def invert(self, points: Array) -> Array:
        along = points @ self.direction
        return points + np.outer(_undone(along, self.growth) - along, self.direction)


def _excess(t: Array, growth: Array | float) -> Array:
    return np.asarray(growth * np.logaddexp(0, t) ** 2)


def _slope(t: Array, growth: Array | float) -> Array:
    return np.asarray(1 + 2 * growth * np.logaddexp(0, t) * expit(t))


def _undone(along: Array, growth: Array | float) -> Array:
    """By Newton's method, which from above a convex function's root cannot overshoot."""
    t = along
    for _ in range(20):
        t = t - (step := (t + _excess(t, growth) - along) / _slope(t, growth))
        if not np.abs(step).max() > 1e-10:
            break
    return t
