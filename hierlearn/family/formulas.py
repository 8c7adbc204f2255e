"""Each parameter's formula: its own, or what it inherits from the main one."""

from collections.abc import Sequence

import pandas as pd

from hierlearn.design import table as tables
from hierlearn.design.formula import Formula, expand
from hierlearn.design.syntax import Node, parse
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
    own = table[family.affected(parameter.only, table)]
    seen = {name: own[name].dropna().unique() for name in formula.columns}

    def is_constant(node: Node) -> bool:
        return all(len(seen[name]) <= 1 for name in node.columns)

    def is_absent(node: Node) -> bool:
        if any(len(seen[name]) == 0 for name in node.columns):
            return True
        is_number = node.kind == "name" and own[node.value].dtype.kind in "if"
        return is_number and list(seen[node.value]) == [0]

    return formula.without(is_absent, is_constant)
