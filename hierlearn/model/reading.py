"""From a user's table to the training rows, the family and each parameter's formula."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from hierlearn.arrays import Array
from hierlearn.design import table as tables
from hierlearn.design.formula import Formula, columns_of, expand
from hierlearn.design.frames import as_frame, is_frame, with_response
from hierlearn.design.row_marks import RowMarks
from hierlearn.design.syntax import Node, parse
from hierlearn.design.weights import PRECISIONS, WEIGHTS, read_weights, weights_of
from hierlearn.errors import DataError, FormulaError, check_choice
from hierlearn.family import Family, Outcome
from hierlearn.model.formulas import parameter_formula
from hierlearn.model.training import Training, Unsaved
from hierlearn.model.weighting import WEIGHTINGS, as_meant, check_weights, meaning_of


@dataclass(frozen=True)
class ReadingRules:
    """What an estimator says about reading a table."""

    formula: str
    columns: Callable[[Formula], Sequence[str]]
    family: Callable[[Outcome, Formula, pd.DataFrame], Family]
    missing: str
    correlated: bool = True
    weighting: str | None = None

    @property
    def drop_missing(self) -> bool:
        check_choice("missing", self.missing, ("raise", "drop"))
        return self.missing == "drop"


def read_training(
    rules: ReadingRules, X: Any, y: Any = None, to_fit: bool = True, sample_weight: Any = None
) -> Training:
    """Clean the table, less rows that are blank, of weight 0 or, if the rules allow, incomplete."""
    frame = as_frame(X)
    left, right = parse(rules.formula, frame.columns)
    outcome, index = Outcome.parse(left), X.index if isinstance(X, pd.DataFrame) else frame.index
    taken = [*outcome.node.columns, WEIGHTS, PRECISIONS]
    if y is not None:
        frame, copies = with_response(X, outcome.name, y)
        taken += copies
    elif outcome.name not in frame and not is_frame(X):
        raise DataError("Fitting an array requires y to be passed, but the target y is None.")
    taken += rules.columns(expand(right, list(frame.columns), taken))
    reader = _Reader(rules, outcome, right, expand(right, list(frame.columns), taken), taken)
    # Columns that the formula only subtracts must exist too, or a typo would leave them in.
    tables.require(frame, [*outcome.node.columns, *right.columns])
    unanswered = tables.clean(frame, [outcome.name])[outcome.name].isna().to_numpy()
    blank = tables.blank_rows(frame, unanswered)
    if sample_weight is not None:
        weights = read_weights(sample_weight, ~blank & ~(unanswered & rules.drop_missing))
        blank |= weights == 0
        frame = frame.assign(**{WEIGHTS: weights})
    frame, dropped = frame[~blank] if blank.any() else frame, 0
    everything = frame
    check_choice("weighting", rules.weighting, WEIGHTINGS)
    meaning = meaning_of(np.nan_to_num(weights_of(frame)), rules.weighting)
    # What is learned from the rows must not depend on those that are dropped.
    while not isinstance(found := reader.attempt(as_meant(frame, meaning)), Training):
        frame, dropped = frame[~found], dropped + int(found.sum())
    if dropped:  # but a trial without a response still took place
        found = replace(found, units=found.units.including(everything))
    if WEIGHTS in frame:
        check_weights(found, meaning, is_stated=rules.weighting is not None)
    if to_fit:
        _check_leaks(outcome, found.table, found.formulas, right)
        found.family.check(found.table, found.formulas, found.frequencies)
    kept = found.table.index
    frame = as_meant(frame.loc[kept] if len(kept) < len(frame) else frame, meaning)
    marks, unsaved = RowMarks.of(frame, index[kept]), Unsaved(frame)
    return replace(found, marks=marks, dropped=dropped, unsaved=unsaved)


@dataclass(frozen=True)
class _Reader:
    """`taken` are the columns that a dot does not stand for."""

    rules: ReadingRules
    outcome: Outcome
    right: Node
    formula: Formula
    taken: Sequence[str]

    def attempt(self, frame: pd.DataFrame) -> Training | Array:
        """The frame as training rows, or else which of its rows to drop first."""
        rules, formula = self.rules, self.formula
        tables.require_rows(len(frame))
        # The rows that a parameter affects, and so the columns it needs, depend on these.
        offsets = columns_of(formula.offsets)
        essential = [*self.outcome.node.columns, *rules.columns(formula), *offsets]
        essential += [name for name in (WEIGHTS, PRECISIONS) if name in frame]
        table = tables.clean(frame, [*essential, *formula.columns])
        lacking = tables.gaps(table, essential, np.ones(len(table), bool), rules.drop_missing)
        if lacking.any():
            return lacking
        family = rules.family(self.outcome, formula, table)
        counted = family.frequencies(table) > 0
        if not counted.any():
            raise DataError(f"Column {family.frequency or WEIGHTS!r} is 0 in every row.")
        units, parameters = family.units(table), family.parameters(table, formula)
        if WEIGHTS in frame and units.columns:
            raise DataError(
                f"A {units.name} is one unit, so its rows cannot have a sample_weight. To leave "
                "rows out, drop them."
            )
        check_choice("correlated", rules.correlated, (True, False))
        inherited = formula.tagged() if rules.correlated else formula
        formulas = {
            parameter.name: parameter_formula(
                parameter, inherited, frame[counted], family, units, self.taken
            )
            for parameter in parameters
        }
        used = [name for right_side in formulas.values() for name in right_side.columns]
        if further := [name for name in (*self.right.columns, *used) if name not in table]:
            table = tables.clean(frame, [*table.columns, *further])
        for parameter in parameters:
            rows = family.affected(parameter.only, table) & counted
            lacking |= tables.gaps(
                table, formulas[parameter.name].columns, rows, rules.drop_missing
            )
        if lacking.any():
            return lacking
        # In the frame's own order, so that a dot expands alike when a saved table is read again.
        source = table[[name for name in frame.columns if name in table]]
        table = source if counted.all() else source[counted]
        return Training(table, source, family, units, formula, parameters, formulas)


def _check_leaks(
    outcome: Outcome, table: pd.DataFrame, formulas: Mapping[str, Formula], right: Node
) -> None:
    """Refuse a response that would predict itself."""
    if any(outcome.name in formula.columns for formula in formulas.values()):
        raise FormulaError(f"The response {outcome.name!r} is also on the right of the formula.")
    if not any(node.kind == "dot" for node in right.walk()):
        return
    response = table[outcome.name].to_numpy()
    for name in table.columns.difference(
        [*outcome.node.columns, *right.columns, WEIGHTS, PRECISIONS]
    ):
        if np.array_equal(table[name].to_numpy(), response):
            raise DataError(
                f"Column {name!r} equals the response, and the dot would make it a predictor. "
                "Drop it from X."
            )
