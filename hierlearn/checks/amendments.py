"""The changes that complete a model, and how a user would write them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from hierlearn.arrays import Array
from hierlearn.checks.scores import with_spread_formula
from hierlearn.design import table as tables
from hierlearn.design.expressions import Scope
from hierlearn.design.formula import Formula, GroupTerm, Term, columns_of, term_label
from hierlearn.design.predictor import Grouping
from hierlearn.design.syntax import Node
from hierlearn.model.training import Training

LONGEST_FORMULA = 200  # characters, to spell out in a remedy


@dataclass(frozen=True, eq=False)
class AddedColumn:
    """A column that the user's table lacks.

    `values` has one for each row or else, for each level of a grouping, the mean of `averaged`.
    """

    name: str
    meaning: str
    values: Array
    grouping: Grouping | None = None
    averaged: Node | None = None

    @property
    def group(self) -> str:
        return self.grouping.name if self.grouping else "row"

    def rate(self, table: pd.DataFrame, name: str) -> float | None:
        """The change in the averaged variable for a unit of a column, if that is one number."""
        if self.averaged is None or self.averaged.columns != (name,):
            return None
        x, (y, *others) = table[name].to_numpy(float), Scope(table).numbers(self.averaged).T
        slope, intercept = np.polyfit(x - x.mean(), y, 1)
        is_line = np.allclose(intercept + slope * (x - x.mean()), y, 0, 1e-9 * np.ptp(y))
        return float(slope) if is_line and not others else None

    def of_rows(self, frame: pd.DataFrame) -> Array:
        """A level that the frame does not name, or that is new, has the mean of all."""
        if self.grouping is None:
            return self.values
        ids, values = columns_of(self.grouping.factors), np.append(self.values, self.values.mean())
        if not {*ids} <= {*frame}:
            return np.full(len(frame), values[-1])
        return values[
            self.grouping.encode(Scope(tables.clean(frame, ids))).clip(0, len(values) - 1)
        ]


def unused_name(name: str, table: pd.DataFrame) -> str:
    return unused_name(f"{name}_", table) if name in table else name


@dataclass(frozen=True, eq=False)
class Amendment:
    """Fixed `terms` or a `group` term for one linear predictor, or else an overdispersed family.

    The parameter may be the spread, which then gets a formula. `written` is the group term as a
    user would write it, and `replaces` the one that it makes needless.
    """

    parameter: str
    terms: tuple[Term, ...] = ()
    group: GroupTerm | None = None
    written: GroupTerm | None = None
    replaces: GroupTerm | None = None
    columns: tuple[AddedColumn, ...] = ()

    @property
    def changes_family(self) -> bool:
        return not self.terms and self.group is None

    def applied(self, formula: Formula) -> Formula:
        if self.terms:  # a term's margins must come before it
            return replace(formula, terms=tuple(sorted(formula.terms + self.terms, key=len)))
        if self.group is None or self.group in formula.groups:
            return formula
        # A tag may have been added by inheritance, and does not make it another term.
        old = self.replaces and replace(self.replaces, tag=None)
        groups = tuple(self.group if replace(x, tag=None) == old else x for x in formula.groups)
        return replace(formula, groups=groups) if old else formula.adding(self.group)

    def as_written(self, formula: Formula) -> Formula:
        """The same change, but a slope joins its grouping's intercept."""
        if (written := self.written) is None:
            return self.applied(formula)
        for place, group in enumerate(formula.groups):
            if group.factors == written.factors and () in group.terms:
                joined = replace(group, terms=tuple(dict.fromkeys(group.terms + written.terms)))
                groups = (*formula.groups[:place], joined, *formula.groups[place + 1 :])
                return replace(formula, groups=groups)
        return replace(formula, groups=(*formula.groups, written))

    def text(self, training: Training) -> str:
        """What is added, such as "(cond|subject)" or "sigma ~ cond"."""
        if self.changes_family:
            return training.family.remedy_for_overdispersion
        group = self.written or self.group
        text = _plain(group.text if group else Formula(((), *self.terms)).text)
        is_main = self.parameter in (p.name for p in training.parameters if not p.prefixed)
        return text if is_main else f"{self.parameter} ~ {text}"


def amended(training: Training, amendments: Sequence[Amendment]) -> Training:
    """The same rows under the amended family and formulas."""
    family, formulas, table = training.family, dict(training.formulas), training.table
    for amendment in amendments:
        if amendment.changes_family:
            family = family.overdispersed() or family
            continue
        if amendment.parameter not in formulas:
            family, formulas[amendment.parameter] = with_spread_formula(family), Formula(((),))
        formulas[amendment.parameter] = amendment.applied(formulas[amendment.parameter])
        for column in amendment.columns:
            table = table.assign(**{column.name: column.of_rows(table)})
    parameters = training.parameters
    if family is not training.family:
        parameters = family.parameters(training.source, training.formula)
    formulas = {parameter.name: formulas[parameter.name] for parameter in parameters}
    return replace(training, table=table, family=family, parameters=parameters, formulas=formulas)


def remedy(training: Training, amendments: Sequence[Amendment]) -> str:
    """A sentence with the formula and the options that make all of these changes."""
    own = {
        parameter.name: training.formulas[parameter.name].as_written()
        for parameter in training.parameters
        if parameter.formula not in (None, f"~ {training.formula.text}")
    }
    inheriting = training.formulas.keys() - own.keys()
    main, changed, options = training.formula, {}, []
    for amendment in amendments:
        if amendment.changes_family:
            options.append(training.family.remedy_for_overdispersion)
        elif (name := amendment.parameter) in inheriting:
            main = amendment.as_written(main)
        else:
            changed[name] = own[name] = amendment.as_written(own.get(name, Formula(((),))))
    options += [f'{name}="~ {_plain(formula.text)}"' for name, formula in changed.items()]
    columns = {x.name: x.meaning for amendment in amendments for x in amendment.columns}
    steps = "".join(f"Add a column {name!r} with {meaning}. " for name, meaning in columns.items())
    response = training.family.response.outcome.node.text
    with_options = f" with {' and '.join(dict.fromkeys(options))}" if options else ""
    if len(main.text) <= LONGEST_FORMULA:
        return f'{steps}Fit "{response} ~ {_plain(main.text)}"{with_options}.'
    old, new = (
        [*map(term_label, each.terms), *(_plain(group.text) for group in each.groups)]
        for each in (training.formula, main)
    )
    changes = "".join(
        f' {word} "{part}",'
        for word, own, others in (("plus", new, old), ("less", old, new))
        for part in own
        if part not in others
    )
    return (
        f"{steps}Fit the same formula{f',{changes}' * bool(changes)}{with_options}".rstrip(",")
        + "."
    )


def _plain(text: str) -> str:
    """Without the intercepts that go without saying."""
    return re.sub(r"(^|\+ \(|^\()1 \+ (?!\()", r"\1", text)
