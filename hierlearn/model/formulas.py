"""Each parameter's formula: its own, or what it inherits from the main one."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from hierlearn.design import table as tables
from hierlearn.design.formula import Formula, GroupTerm, columns_of, expand
from hierlearn.design.syntax import Node, column, parse
from hierlearn.errors import DataError, FormulaError
from hierlearn.family.base import Family, Parameter
from hierlearn.family.units import Units


def parameter_formula(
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
        left, right = parse(parameter.formula, frame.columns)
        if left is not None:
            raise FormulaError(
                f"The formula for {parameter.name} has no left side: write '~ {right.text}'."
            )
        tables.require(frame, right.columns)
        formula = expand(right, list(frame.columns), taken)
    if parameter.lacks_intercept and () not in formula.terms:  # others span it, whatever is written
        formula = replace(formula, terms=((), *formula.terms))
    if not (parameter.only or parameter.every_trial or parameter.per_unit):
        return formula
    table = tables.clean(frame, [*family.columns, *formula.columns])
    formula = _applicable(parameter, formula, table, family, units)
    if parameter.per_unit and parameter.formula is None:
        return _with_unit_effect(formula, table, units)
    return formula


def _with_unit_effect(formula: Formula, table: pd.DataFrame, units: Units) -> Formula:
    """Variety that only one of two rival models can absorb would count as evidence for it."""
    table = table.dropna(subset=list(formula.group_columns))

    def count(*columns: str) -> int:
        return len(table[list(dict.fromkeys(columns))].drop_duplicates())

    if (series := count(*units.columns)) < 2:
        return formula
    for group in formula.groups:
        columns = columns_of(group.factors)
        if count(*columns) == count(*columns, *units.columns) == series and group.has_mean(table):
            return formula
    return formula.adding(GroupTerm(((),), tuple(map(column, units.columns)), correlated=True))


def _applicable(
    parameter: Parameter, formula: Formula, table: pd.DataFrame, family: Family, units: Units
) -> Formula:
    if parameter.every_trial:
        changing = [name for name in formula.columns if units.varies(table, name)]
        if changing and parameter.formula is not None:
            raise DataError(
                f"The formula for {parameter.name} uses {changing[0]!r}, which changes within a "
                "series. Apart from the trial, use only columns that are constant within one."
            )
        return formula.without(lambda node: bool({*node.columns} & {*changing}), lambda _: False)
    if parameter.formula is not None or parameter.only is None:
        return formula
    affected = table[family.affected(parameter.only, table)]
    seen = {name: affected[name].dropna().unique() for name in formula.columns}

    def is_constant(node: Node) -> bool:
        return all(len(seen[name]) <= 1 for name in node.columns)

    def is_absent(node: Node) -> bool:
        if any(len(seen[name]) == 0 for name in node.columns):
            return True
        is_number = node.kind == "name" and affected[node.value].dtype.kind in "if"
        return is_number and list(seen[node.value]) == [0]

    return formula.without(is_absent, is_constant)
