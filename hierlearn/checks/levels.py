"""The units of a fit, sorted into the levels of a grouping."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hierlearn.arrays import Array
from hierlearn.checks.inspection import Inspection
from hierlearn.checks.scores import design_rows
from hierlearn.design.predictor import Grouping
from hierlearn.model.predictor import Predictor


class Level(NamedTuple):
    """Each unit's level, and its weight, which is 0 where the predictor has no part."""

    grouping: Grouping
    codes: Array
    weights: Array

    @property
    def is_seen(self) -> Array:
        return np.bincount(self.codes, self.weights, len(self.grouping)) > 0

    def means(self, columns: Array) -> Array:
        """Levels by columns."""
        sums = [np.bincount(self.codes, self.weights * x, len(self.grouping)) for x in columns.T]
        sizes = np.bincount(self.codes, self.weights, len(self.grouping))
        return np.asarray(np.transpose(sums / np.maximum(sizes, 1e-300)))

    def departures(self, columns: Array) -> Array:
        """Of each unit from its level's mean."""
        return np.asarray((columns - self.means(columns)[self.codes]) * (self.weights > 0)[:, None])

    def is_constant(self, columns: Array) -> bool:
        """Whether the columns differ only between levels."""
        return bool(np.abs(self.departures(columns)).max() <= 1e-9 * np.abs(columns).max())


def levels_of(fit: Inspection, predictor: Predictor) -> Iterator[Level]:
    """For each grouping in which the predictor has intercepts."""
    rows, table = design_rows(predictor), fit.model.training.table
    found = {
        effects.design.grouping.name: effects
        for effects in fit.model.effects_of(predictor)
        if predictor.design.formula.groups[effects.place].has_mean(table)
    }
    for effects in found.values():
        yield Level(effects.design.grouping, effects.codes[rows], fit.model.weights * (rows >= 0))
