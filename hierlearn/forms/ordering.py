"""Keeps thresholds in order: one is free, and the others lie log gaps outwards from it."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from hierlearn.arrays import Array
from hierlearn.engine.values import Operand, Summand, apply, assemble, take
from hierlearn.model.model import Model


@dataclass(frozen=True)
class Ordering:
    """`places` among all coordinates, lowest first. The `anchor` is the best known of them."""

    places: Array
    anchor: int
    size: int

    @classmethod
    def of(cls, model: Model) -> Self | None:
        guesses = [abs(each.guess) for each in model.predictors if each.parameter.rank]
        if len(guesses) < 2:
            return None
        return cls(model.threshold_places, int(np.argmin(guesses)), model.coordinate_count)

    @property
    def gaps(self) -> Array:
        return np.delete(self.places, self.anchor)

    def apply(self, free: Operand) -> tuple[Operand, list[Summand]]:
        """The coordinates in order, and the terms of the Jacobian and of the sorting."""
        values = [take(free, place) for place in self.places]
        for k in range(self.anchor + 1, len(values)):
            values[k] = values[k - 1] + apply("exp", values[k])
        for k in reversed(range(self.anchor)):
            values[k] = values[k + 1] - apply("exp", values[k])
        others = np.setdiff1d(np.arange(self.size), self.places)
        parts = [(others, take(free, others)), *zip(self.places, values, strict=True)]
        terms = [(take(free, self.gaps), len(self.gaps)), (math.lgamma(len(values) + 1), 1)]
        return assemble(self.size, parts), terms

    def invert(self, coordinates: Array) -> None:
        """In place, along the first axis."""
        coordinates[self.gaps] = np.log(np.diff(coordinates[self.places], axis=0))
