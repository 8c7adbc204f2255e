"""From a user's table to the training rows, the family and each parameter's formula."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hierlearn.design import table as tables
from hierlearn.design.formula import Formula, expand
from hierlearn.design.syntax import Node, column, parse
from hierlearn.errors import DataError, FormulaError
from hierlearn.family import Family, Outcome, Parameter
from hierlearn.family.successes import whole_numbers
from hierlearn.family.units import Units


@dataclass(frozen=True)
class Training:
    """What a model is fitted to.

    The index of `table` holds each row's position in the user's frame, and `labels` a hash of
    the user's own index there. `dropped` counts rows left out for missing values. `source` is
    the table with any rows of frequency 0, from which the family was learned.
    """

    table: pd.DataFrame
    source: pd.DataFrame
    labels: NDArray[Any]
    dropped: int
    family: Family
    units: Units
    formula: Formula
    parameters: list[Parameter]
    formulas: dict[str, Formula]

    @property
    def frequencies(self) -> NDArray[Any]:
        return frequencies(self.family, self.table)


@dataclass(frozen=True)
class Recipe:
    """What an estimator says about reading a table."""

    formula: str
    columns: Callable[[Formula], Sequence[str]]
    family: Callable[[Outcome, Formula, pd.DataFrame], Family]
    drop_missing: bool
    to_fit: bool = True  # false if the response only stands in for one to be simulated


def frequencies(family: Family, table: pd.DataFrame) -> NDArray[Any]:
    """How many identical units each row stands for."""
    if family.frequency is None or family.frequency not in table:
        return np.ones(len(table))
    return whole_numbers(table, column(family.frequency))


def affected(family: Family, only: str | None, table: pd.DataFrame) -> NDArray[Any]:
    """The rows on which a covariate is true; all of them for None."""
    if only is None:
        return np.ones(len(table), dtype=bool)
    return family.covariates(table)[only].astype(bool)


def read_training(recipe: Recipe, X: Any, y: Any = None) -> Training:
    """Clean the table, leave out blank rows and, if the recipe allows, incomplete ones."""
    left, right = parse(recipe.formula)
    outcome = Outcome.parse(left)
    frame = tables.as_frame(X)
    labels = pd.util.hash_pandas_object(X.index if isinstance(X, pd.DataFrame) else frame.index)
    taken = [*outcome.node.columns]
    if y is not None:
        frame = tables.with_response(frame, outcome.name, y)
        taken += [str(y.name)] if getattr(y, "name", None) is not None else []
    elif outcome.name not in frame and not tables.is_frame(X):
        raise DataError("Fitting an array requires y to be passed, but the target y is None.")
    taken += recipe.columns(expand(right, list(frame.columns), taken))
    formula = expand(right, list(frame.columns), taken)
    # Columns that the formula only subtracts must exist too, or a typo would leave them in.
    tables.require(frame, [*outcome.node.columns, *right.columns])
    # The rows that a parameter affects, and so the columns it needs, depend on these.
    offsets = [name for node in formula.offsets for name in node.columns]
    essential = [*outcome.node.columns, *recipe.columns(formula), *offsets]
    table = tables.clean(frame, essential)
    blank = tables.blank_rows(frame, table[outcome.name].isna().to_numpy())
    frame, dropped = frame[~blank] if blank.any() else frame, 0
    while True:
        if not len(frame):
            raise DataError("No row of the table is complete.")
        table = tables.clean(frame, essential)
        everywhere = np.ones(len(table), dtype=bool)
        lacking = tables.gaps(table, essential, everywhere, recipe.drop_missing)
        if not lacking.any():
            family = recipe.family(outcome, formula, table)
            counted = frequencies(family, table) > 0
            if not counted.any():
                raise DataError(f"Column {family.frequency!r} is 0 in every row.")
            units, parameters = family.units(table), family.parameters(table, formula)
            formulas = {
                parameter.name: _formula(parameter, formula, frame[counted], family, units, taken)
                for parameter in parameters
            }
            used = [name for own in formulas.values() for name in own.columns]
            table = tables.clean(frame, [*essential, *formula.columns, *right.columns, *used])
            for parameter in parameters:
                rows = affected(family, parameter.only, table) & counted
                needed = formulas[parameter.name].columns
                lacking |= tables.gaps(table, needed, rows, recipe.drop_missing)
            if not lacking.any():
                break
        frame, dropped = frame[~lacking], dropped + int(lacking.sum())
    # In the frame's own order, so that a dot expands alike when a saved table is read again.
    source = table[[name for name in frame.columns if name in table]]
    table = source if counted.all() else source[counted]
    if recipe.to_fit:
        _check_leaks(outcome, table, formulas, right)
        family.check(table, formulas, frequencies(family, table))
    hashes = labels.to_numpy()[table.index]
    return Training(table, source, hashes, dropped, family, units, formula, parameters, formulas)


def _formula(
    parameter: Parameter,
    main: Formula,
    frame: pd.DataFrame,
    family: Family,
    units: Units,
    taken: Sequence[str],
) -> Formula:
    """A parameter's own formula, or as much of the main one as applies to its rows."""
    formula = main
    if parameter.formula is not None:
        left, right = parse(parameter.formula)
        if left is not None:
            raise FormulaError(
                f"The formula for {parameter.name} has no left side: write '~ {right.text}'."
            )
        tables.require(frame, right.columns)
        formula = expand(right, list(frame.columns), taken)
    if parameter.only is None and not parameter.every_trial:
        return formula
    table = tables.clean(frame, [*family.columns, *formula.columns])
    if parameter.every_trial:
        changing = [name for name in formula.columns if units.varies(table, name)]
        if changing and parameter.formula is not None:
            raise DataError(
                f"The formula for {parameter.name} uses {changing[0]!r}, which changes within a "
                "series. Apart from the trial, use only columns that are constant within one."
            )
        return formula.without(lambda node: bool({*node.columns} & {*changing}), lambda _: False)
    if parameter.formula is not None:
        return formula
    own = table[affected(family, parameter.only, table)]
    seen = {name: own[name].dropna().unique() for name in formula.columns}

    def is_constant(node: Node) -> bool:
        return all(len(seen[name]) <= 1 for name in node.columns)

    def is_absent(node: Node) -> bool:
        if any(len(seen[name]) == 0 for name in node.columns):
            return True
        is_number = node.kind == "name" and own[node.value].dtype.kind in "if"
        return is_number and list(seen[node.value]) == [0]

    return formula.without(is_absent, is_constant)


def _check_leaks(
    outcome: Outcome, table: pd.DataFrame, formulas: Mapping[str, Formula], right: Node
) -> None:
    """Refuse a response that would predict itself."""
    if any(outcome.name in formula.columns for formula in formulas.values()):
        raise FormulaError(f"The response {outcome.name!r} is also on the right of the formula.")
    if not any(node.kind == "dot" for node in right.walk()):
        return
    response = table[outcome.name].to_numpy()
    for name in table.columns.difference([*outcome.node.columns, *right.columns]):
        if np.array_equal(table[name].to_numpy(), response):
            raise DataError(
                f"Column {name!r} equals the response, and the dot would make it a predictor. "
                "Drop it from X."
            )
