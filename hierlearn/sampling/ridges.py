"""Long, curved ridges of a posterior, found from draws.

In a nonlinear model the data may fix only a product, such as of a learning curve's rate and its
extent. The posterior is then a bent ridge, which no linear change of variables can round.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.utils.extmath import randomized_svd

from hierlearn.engine.values import Array, Operand, concatenate, data, product

MOST_RIDGES = 4
NARROWEST_RIDGE = 2.5  # times the SD that chance alone would give the widest direction


@dataclass(frozen=True)
class Ridges:
    """With z = `directions`' y, the form's point is `centre` + y + `bends` @ (z, z^2).

    Along each direction that multiplies z by its `widths`, and the rest of it is a shear. The
    directions leave out the hyperparameters, which only follow.
    """

    centre: Array
    directions: Array
    widths: Array
    bends: Array

    @classmethod
    def none(cls, centre: Array) -> Self:
        return cls(centre, np.zeros((len(centre), 0)), np.zeros(0), np.zeros((len(centre), 0)))

    @classmethod
    def fit(cls, points: Array, leading: int) -> Self:
        centred = points - points.mean(axis=0)
        count, size = points.shape
        _, values, vectors = randomized_svd(centred[:, leading:], MOST_RIDGES, random_state=0)
        widths = values / np.sqrt(count)
        kept = widths > NARROWEST_RIDGE * (1 + np.sqrt(size / count)) / 2 + 0.5
        directions = np.pad(vectors[kept].T, ((leading, 0), (0, 0)))
        z = centred @ directions / widths[kept]
        fitted = np.linalg.lstsq(np.column_stack([np.ones(count), z, z**2]), points)[0].T
        bends = fitted[:, 1:] - np.hstack([directions, 0 * directions])
        return cls(fitted[:, 0], directions, widths[kept], bends)

    def apply(self, y: Operand) -> Operand:
        z = product(self.directions.T, y)
        powers = concatenate([z, z * z], len(self.widths)) if len(self.widths) else 0.0
        return y + data(self.centre) + product(self.bends, powers)

    def invert(self, points: Array) -> Array:
        z = (points - self.centre) @ self.directions / self.widths
        return points - self.centre - np.hstack([z, z**2]) @ self.bends.T
