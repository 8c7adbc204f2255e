"""Group effects: those of one group term, and the blocks that share a covariance."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product
from typing import Any

import numpy as np

from hierlearn.arrays import Array, row_chunks
from hierlearn.design.predictor import GroupDesign, Grouping
from hierlearn.model.covariance import Covariance, correlation_names, sd_name
from hierlearn.model.predictor import Predictor
from hierlearn.model.specification import Competitor


@dataclass(frozen=True, eq=False)
class Effects:
    """The group term in `place` among a predictor's; the term is `number` among the model's.

    In the vector of all effects its columns begin at `start`. In the model's covariance block
    `covariance_number` they begin at `offset`, and reported effects are `basis` @ working ones.
    """

    predictor: Predictor
    place: int
    number: int
    start: int
    covariance_number: int
    offset: int
    basis: Array

    @property
    def design(self) -> GroupDesign:
        return self.predictor.design.groups[self.place]

    @property
    def span(self) -> slice:
        """Its columns in its covariance block."""
        return slice(self.offset, self.offset + len(self.basis))

    @property
    def codes(self) -> Array:
        return self.predictor.placed.matrices.codes[self.place]

    @property
    def slopes(self) -> Array:
        """Its columns, in working coding."""
        return np.asarray(self.predictor.placed.matrices.slopes[self.place] @ self.basis)

    @cached_property
    def sizes(self) -> Array:
        """The root mean square of each working column, or 1 where that is 0."""
        squares = np.average(self.slopes**2, axis=0, weights=self.predictor.trials)
        return np.sqrt(np.where(squares > 0, squares, 1.0))

    def absorbed(self, columns: Array) -> Array:
        """Each level's value of the columns that can join its intercept, and 0 for the others."""
        by_level = np.zeros((self.positions.shape[1], columns.shape[1]))
        by_level[self.codes] = columns
        joins = np.full(columns.shape[1], (self.slopes[:, 0] == 1).all())
        for rows in row_chunks(*columns.shape):
            joins &= (by_level[self.codes[rows]] == columns[rows]).all(axis=0)
        return np.asarray(by_level * joins)

    @property
    def names(self) -> list[str]:
        """Of each column's effects, such as Intercept|subject."""
        full_name, group = self.predictor.parameter.full_name, self.design.grouping.name
        return [full_name(f"{column}|{group}") for column in self.design.coding.names]

    def added_variance(self, competitor: Competitor, covariance: Array) -> Any:
        """Along a term, given the covariance of the working effects."""
        moments = self.basis.T @ competitor.moments @ self.basis
        # Rounding leaves traces in entries that are 0, and each would cost the sampler work.
        kept = np.abs(moments) > 1e-10 * np.outer(self.sizes, self.sizes)
        return sum(
            x * float(weight) for x, weight in zip(covariance[kept], moments[kept], strict=True)
        )

    @cached_property
    def positions(self) -> Array:
        """Columns by levels."""
        shape = (len(self.design.coding), len(self.design.grouping))
        return self.start + np.arange(shape[0] * shape[1]).reshape(shape)

    @property
    def sd_names(self) -> list[str]:
        return [sd_name(self.predictor.parameter, self.design, n) for n in self.design.coding.names]

    @property
    def correlation_names(self) -> dict[tuple[int, int], str]:
        return correlation_names(self.predictor.parameter, self.design)


@dataclass(frozen=True, eq=False)
class CovarianceBlock:
    """The effects that are jointly normal for each level. They may belong to several predictors."""

    covariance: Covariance
    members: tuple[Effects, ...]

    def __post_init__(self) -> None:
        predictors = {effects.predictor.name for effects in self.members}
        shares_levels = all(e.design.grouping.labels == self.grouping.labels for e in self.members)
        if len(predictors) < len(self.members) or not shares_levels:
            raise ValueError(
                "A covariance joins terms of different predictors, on the same levels."
            )

    @property
    def grouping(self) -> Grouping:
        return self.members[0].design.grouping

    @property
    def is_correlated(self) -> bool:
        """Whether all pairs are. Under ||, only one effect in different predictors is."""
        return all(e.predictor.design.formula.groups[e.place].correlated for e in self.members)

    @cached_property
    def positions(self) -> Array:
        """Columns by levels."""
        return np.vstack([effects.positions for effects in self.members])

    @property
    def effect_names(self) -> list[str]:
        return [name for effects in self.members for name in effects.names]

    @property
    def sd_names(self) -> list[str]:
        return [name for effects in self.members for name in effects.sd_names]

    @property
    def crossing_names(self) -> dict[tuple[int, int], str]:
        """The correlations between predictors, by (row, column) of the lower triangle."""
        names, group = {}, self.grouping.name
        for pair in combinations(self.members, 2):
            first, second = (effects.predictor.parameter.full_name for effects in pair)
            columns = (enumerate(effects.design.coding.names, effects.offset) for effects in pair)
            for (column, a), (row, b) in product(*columns):
                if self.is_correlated or a == b:
                    names[row, column] = f"cor({first(a)},{second(b)}|{group})"
        return names

    @property
    def correlation_names(self) -> dict[tuple[int, int], str]:
        within = {
            (row + effects.offset, column + effects.offset): name
            for effects in self.members
            for (row, column), name in effects.correlation_names.items()
        }
        return within | self.crossing_names
