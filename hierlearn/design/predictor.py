"""The design of one linear predictor: learned from training rows, applied to any rows."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from hierlearn import limits
from hierlearn.arrays import Array
from hierlearn.design.coding import Coding
from hierlearn.design.distinct import distinct_rows
from hierlearn.design.expressions import Scope
from hierlearn.design.formula import Formula, Term, columns_of, term_label
from hierlearn.design.labels import Levels
from hierlearn.errors import DataError, FormulaError


@dataclass(frozen=True)
class Grouping:
    """The combinations of some factors' levels that the training rows have."""

    factors: Term
    levels: tuple[Levels, ...]
    combinations: Array

    @classmethod
    def learn(cls, factors: Term, scope: Scope) -> Self:
        labels = [scope.labels(factor) for factor in factors]
        levels = tuple(map(Levels.learn, labels, [factor.label for factor in factors], strict=True))
        codes = list(map(Levels.encode, levels, labels, strict=True))
        examples = distinct_rows(codes)[1]
        return cls(factors, levels, np.array([level_codes[examples] for level_codes in codes]))

    def __len__(self) -> int:
        return int(self.combinations.shape[1])

    @property
    def name(self) -> str:
        return term_label(self.factors)

    @property
    def components(self) -> list[list[Any]]:
        """For each factor, its label in each group."""
        pairs = zip(self.levels, self.combinations, strict=True)
        return [[levels.labels[code] for code in codes] for levels, codes in pairs]

    @property
    def labels(self) -> list[Any]:
        """The user's own ids; joined by colons for a combination."""
        if len(self.factors) == 1:
            return self.components[0]
        return [":".join(map(str, parts)) for parts in zip(*self.components, strict=True)]

    def encode(self, scope: Scope) -> Array:
        """Each row's group. Each new group gets a number of its own past the known ones."""
        codes = list(map(Levels.encode, self.levels, map(scope.labels, self.factors), strict=True))
        if len(codes) == 1:
            return codes[0]
        joint = distinct_rows(list(np.hstack([self.combinations, codes])))[0]
        return np.asarray(pd.factorize(joint)[0][len(self) :])


@dataclass(frozen=True)
class GroupDesign:
    """The design of one group term: its groups, and the effects that each of them has."""

    grouping: Grouping
    coding: Coding
    correlated: bool


@dataclass(frozen=True)
class Matrices:
    """Some rows' design, in reported coding: for each group term, its columns and group codes.

    `novelty` has a column for each set of coordinates: the multiple of its prior variance that a
    row's unseen levels add. It is None if there are none. `unseen` tells those levels apart.
    """

    fixed: Array
    offset: Array
    slopes: tuple[Array, ...]
    codes: tuple[Array, ...]
    novelty: Array | None = None
    unseen: Array | None = None

    def __getitem__(self, rows: Any) -> Matrices:
        slopes, codes = (tuple(x[rows] for x in each) for each in (self.slopes, self.codes))
        novelty, unseen = (None if x is None else x[rows] for x in (self.novelty, self.unseen))
        return Matrices(self.fixed[rows], self.offset[rows], slopes, codes, novelty, unseen)

    def columns(self) -> list[Array]:
        """Everything that tells one row from another."""
        slopes, unseen = [x for z in self.slopes for x in z.T], self.unseen
        return [
            *self.codes,
            *self.fixed.T,
            self.offset,
            *slopes,
            *([] if unseen is None else unseen.T),
        ]


@dataclass(frozen=True)
class Design:
    """A formula with the levels, groups and transforms of the training rows."""

    formula: Formula
    fixed: Coding
    groups: tuple[GroupDesign, ...]
    learned: dict[str, Any]

    @classmethod
    def learn(cls, formula: Formula, scope: Scope) -> Self:
        fixed = Coding.learn(formula.terms, scope, limits.FIXED_COLUMNS)
        groups, seen = [], set()
        for written in formula.groups:
            grouping = Grouping.learn(written.factors, scope)
            if len(grouping) < 2:
                raise DataError(
                    f"The grouping factor {grouping.name!r} has the one level "
                    f"{grouping.labels[0]!r}, so it cannot vary. Take {written.text} out."
                )
            coding = Coding.learn(written.terms, scope, limits.GROUP_COLUMNS)
            for name in coding.names:
                if (key := (frozenset(written.factors), name)) in seen:
                    raise FormulaError(
                        f"{written.text} gives {grouping.name!r} a second {name!r}. Write each "
                        "effect once: (0 + x|g) is a slope without the intercept."
                    )
                seen.add(key)
            groups.append(GroupDesign(grouping, coding, written.correlated and len(coding) > 1))
        for offset in formula.offsets:
            scope.vector(offset)
        return cls(formula, fixed, tuple(groups), scope.learned)

    def scope(self, table: pd.DataFrame) -> Scope:
        return Scope(table, self.learned)

    def covers(self, table: pd.DataFrame) -> Array:
        """Which rows it can encode: those without a gap or a new fixed level."""
        nodes = (*self.formula.variables, *self.formula.offsets)
        covered = table[list(columns_of(nodes))].notna().all(axis=1).to_numpy(copy=True)
        for coding in (self.fixed, *(group.coding for group in self.groups)):
            for node, levels in coding.levels.items():
                if covered.any():
                    covered[covered] = levels.encode(self.scope(table[covered]).labels(node)) < len(
                        levels
                    )
        return covered

    def encode(self, table: pd.DataFrame) -> Matrices:
        scope = self.scope(table)
        return Matrices(
            self.fixed.matrix(scope),
            sum(map(scope.vector, self.formula.offsets), np.zeros(len(table))),
            tuple(group.coding.matrix(scope) for group in self.groups),
            tuple(group.grouping.encode(scope) for group in self.groups),
        )
