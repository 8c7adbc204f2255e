"""The training rows of one parameter, from which its design and default priors are learned."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hierlearn.arrays import Array
from hierlearn.design.expressions import Scope
from hierlearn.design.predictor import Design, Grouping, Matrices
from hierlearn.errors import DataError
from hierlearn.family import Parameter
from hierlearn.family.units import Layout
from hierlearn.model.model import Model
from hierlearn.model.placement import select_rows
from hierlearn.model.predictor import Predictor
from hierlearn.model.training import Training


@dataclass(frozen=True)
class ParameterRows:
    """`trials` counts the observations in each row, and `positions` finds it in the table.

    `information` says how much one of them tells, as against those of other rows. A parameter
    `is_rescaled` if it is reported in another unit than that of its priors.
    """

    parameter: Parameter
    design: Design
    scope: Scope
    matrices: Matrices
    trials: Array
    positions: Array
    information: Array
    is_rescaled: bool

    @classmethod
    def learn(
        cls,
        training: Training,
        parameter: Parameter,
        layout: Layout,
        scope_type: type[Scope] = Scope,
        design: Design | None = None,
    ) -> Self:
        """With a design that is learned from the rows, unless it is given."""
        family, formula = training.family, training.formulas[parameter.name]
        (table,), rows, _ = select_rows(family, parameter, layout.trial in formula.columns, layout)
        frequencies = training.frequencies[rows] if training.is_counted else None
        scope = scope_type(table, dict(design.learned) if design else None, frequencies)
        design, trials = design or Design.learn(formula, scope), training.trials[rows]
        if not trials.any():
            raise DataError(f"{family.response.outcome.node.text} has no trials in any row.")
        information = family.information(training.table)[rows]
        is_rescaled = any(parameter.name in other.divides for other in training.parameters)
        matrices = design.encode(table)
        return cls(parameter, design, scope, matrices, trials, rows, information, is_rescaled)

    @classmethod
    def of(cls, model: Model, predictor: Predictor) -> Self:
        """Those of a model that is built. A saved one may have rows that a new fit would refuse."""
        return cls.learn(model.training, predictor.parameter, model.layout, design=predictor.design)

    def with_grouping(self, place: int, grouping: Grouping) -> Self:
        """With other levels for one group term."""
        groups, codes = list(self.design.groups), list(self.matrices.codes)
        groups[place] = replace(groups[place], grouping=grouping)
        codes[place] = grouping.encode(self.scope)
        design = replace(self.design, groups=tuple(groups))
        return replace(self, design=design, matrices=replace(self.matrices, codes=tuple(codes)))

    @property
    def shares(self) -> Array:
        """Each row's share of the trials, by which it counts in the scales of priors."""
        return np.asarray(self.trials * self.information / (self.trials @ self.information))
