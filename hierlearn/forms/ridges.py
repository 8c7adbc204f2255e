"""Long, curved ridges of a posterior, found from draws.

In a nonlinear model the data may fix only a product, such as of a learning curve's rate and its
extent, or only a bound, as on a recollection near zero. The posterior is then a bent ridge with a
long tail, which no linear change of variables can round.
"""

import math
from dataclasses import dataclass
from itertools import product as all_pairs
from typing import Any, Self

import numpy as np
from scipy.special import ndtri
from sklearn.utils.extmath import randomized_svd

from hierlearn.arrays import Array
from hierlearn.engine.values import Operand, Summand, apply, concatenate, data, product

MOST_RIDGES = 4
NARROWEST_RIDGE = 2.5  # times the SD that chance alone would give the widest direction
NARROWEST_IN_OTHER_DRAWS = 1.4  # an SD; about 1 along a direction that chance chose
DRAWS_PER_CHUNK = 50
KNOTS = (-1.0, 1.0)
# The tails to choose from. Heavier ones would mix faster, but make long steps that diverge.
HEAVINESS, LEAN = np.linspace(0.05, 0.45, 5), np.linspace(-2, 2, 9)
SHARES = np.linspace(0.01, 0.99, 99)


def _shapes(z: Any) -> list[Any]:
    """z, and hyperbolas through 0. Unlike a square they run straight in the tails."""
    return [z, *(((z - knot) * (z - knot) + 1.0) ** 0.5 - math.hypot(knot, 1) for knot in KNOTS)]


def _tailed(u: Array, heaviness: Any, lean: Any) -> Array:
    """Johnson's map from a normal to heavier tails, with a slope of 1 through 0."""
    return np.asarray((np.sinh(heaviness * u + lean) - np.sinh(lean)) / (heaviness * np.cosh(lean)))


def _best_tails(along: Array) -> tuple[float, ...]:
    """The width, heaviness and lean that best give the quantiles of draws whose median is 0."""
    quantiles, options = np.quantile(along, SHARES), list(all_pairs(HEAVINESS, LEAN))
    curves = np.array([_tailed(ndtri(SHARES), *option) for option in options])
    widths = curves @ quantiles / (curves**2).sum(axis=1)
    best = ((widths[:, None] * curves - quantiles) ** 2).sum(axis=1).argmin()
    return max(widths[best], 1.0), *options[best]


def _confirmed(centred: Array) -> int:
    """How many of the widest directions in half of the draws are wide in the other half too.

    Draws that are correlated, even negatively, have wider chance directions than their number says.
    """
    first = np.arange(len(centred)) // min(DRAWS_PER_CHUNK, len(centred) // 2) % 2 == 0
    vectors = randomized_svd(centred[first], MOST_RIDGES, random_state=0)[2]
    return int(((centred[~first] @ vectors.T).std(axis=0) > NARROWEST_IN_OTHER_DRAWS).sum())


@dataclass(frozen=True)
class Ridges:
    """A point's part u along the `directions` is replaced by `bends` @ shapes of tailed u.

    Along each direction that is tailed u times its `widths`, and the rest of it is a shear. The
    directions leave out the hyperparameters, which only follow.
    """

    centre: Array
    directions: Array
    bends: Array
    widths: Array
    heaviness: Array
    lean: Array

    @classmethod
    def none(cls, centre: Array) -> Self:
        return cls(centre, *np.zeros((2, len(centre), 0)), *np.zeros((3, 0)))

    @classmethod
    def fit(cls, points: Array, leading: int) -> Self:
        centred = points - points.mean(axis=0)
        count, size = points.shape
        _, values, vectors = randomized_svd(centred[:, leading:], MOST_RIDGES, random_state=0)
        kept = values / np.sqrt(count) > NARROWEST_RIDGE * (1 + np.sqrt(size / count)) / 2 + 0.5
        if kept.any():
            kept[_confirmed(centred[:, leading:]) :] = False
        directions = np.pad(vectors[kept].T, ((leading, 0), (0, 0)))
        along = centred @ directions
        along -= np.median(along, axis=0)
        tails = np.reshape(list(map(_best_tails, along.T)), (-1, 3)).T
        shapes = np.column_stack([np.ones(count), *_shapes(along / tails[0])])
        fitted = np.linalg.lstsq(shapes, points)[0].T
        # The Jacobian needs this to hold exactly, which a fit to stuck chains would not give.
        bends = fitted[:, 1:] - directions @ (directions.T @ fitted[:, 1:])
        bends[:, : kept.sum()] += directions * tails[0]
        return cls(fitted[:, 0], directions, bends, *tails)

    def apply(self, y: Operand) -> tuple[Operand, list[Summand]]:
        """The form's point, and the log Jacobian."""
        if not (count := len(self.widths)):
            return y + data(self.centre), []
        u, top = product(self.directions.T, y), np.cosh(self.lean)
        rising = apply("exp", u * data(self.heaviness) + data(self.lean)) * 0.5
        falling = 0.25 / rising
        z = (rising - falling - data(np.sinh(self.lean))) / data(self.heaviness * top)
        shapes = concatenate([*_shapes(z), -u], count)
        moved = y + data(self.centre) + product(np.hstack([self.bends, self.directions]), shapes)
        return moved, [(apply("log", (rising + falling) * data(self.widths / top)), count)]

    def invert(self, points: Array) -> Array:
        z = (points - self.centre) @ self.directions / self.widths
        turned = np.arcsinh(z * self.heaviness * np.cosh(self.lean) + np.sinh(self.lean))
        u = (turned - self.lean) / self.heaviness
        return points - self.centre - np.hstack(_shapes(z)) @ self.bends.T + u @ self.directions.T
