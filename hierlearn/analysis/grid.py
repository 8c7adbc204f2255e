"""The reference grid: the rows over which a condition's mean is averaged."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import partial, reduce
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from hierlearn.arrays import Array, PandasSeries
from hierlearn.design.distinct import distinct_rows
from hierlearn.design.expressions import LABELLING, Scope
from hierlearn.design.formula import columns_of
from hierlearn.design.indicators import exclusive_sets
from hierlearn.design.labels import Levels
from hierlearn.errors import DataError, listing, suggestion
from hierlearn.model.model import Model

MOST_ROWS = 10_000
MOST_VALUES_OF_A_NUMBER = 100


def predictor_columns(model: Model) -> list[str]:
    """The columns that are more than ids."""
    formulas, family = model.training.formulas.values(), model.family
    nodes = [node for formula in formulas for node in (*formula.variables, *formula.offsets)]
    structural = [name for name in family.columns if name not in model.training.units.columns]
    return list(dict.fromkeys([*structural, *columns_of(nodes)]))


def nested_columns(model: Model) -> dict[str, set[str]]:
    """For each column that a formula nests in others, as b in a/b, those others."""
    found: dict[str, set[str]] = {}
    for predictor in model.predictors:
        for inner, outer in predictor.design.fixed.nesting().items():
            for name in inner.columns:
                found.setdefault(name, set()).update(columns_of(outer))
    return found


def _determines(table: pd.DataFrame, given: Sequence[str], other: str) -> bool:
    """Whether `other` is constant within each combination of the given columns."""
    return bool(given) and table.groupby(list(given), observed=True)[other].nunique().max() <= 1


class Grid:
    """All combinations of the factors' levels, with numbers at their means and `at` as given.

    Each kind of row, such as studied or new, has its own levels and means. Nested columns keep
    to the combinations that occur. `followed` holds the ids that keep their own effects.
    """

    def __init__(
        self, model: Model, by: Sequence[str], at: Mapping[str, Any], fitted: bool
    ) -> None:
        self.model, self.by, self.table = model, by, model.training.table
        self.at = {
            name: np.ravel(np.array(values, dtype=object)).tolist() for name, values in at.items()
        }
        self.predictors = predictor_columns(model)
        self.groupings = [
            set(columns_of(effects.design.grouping.factors)) for effects in model.effects
        ]
        grouped = set(model.training.units.columns).union(*self.groupings)
        self.ids = [name for name in self.table if name in grouped and name not in self.predictors]
        columns = [*self.predictors, *self.ids]
        for name in (*by, *at):
            if name not in columns:
                raise DataError(
                    f"The model does not use {name!r}.{suggestion(str(name), columns)} "
                    f"It uses {listing(columns)}."
                )
            if name in self.ids and not fitted:
                raise DataError(
                    f"{name!r} is a grouping factor, whose levels are all alike in the population. "
                    "Pass effects='fitted' for each level's own mean."
                )
        self.followed = self._tied_to({*by, *at} & {*self.ids})

    def _tied_to(self, named: set[str]) -> list[str]:
        """The named ids, those that they are nested in, and those that share a grouping."""
        shared = named.union(*(grouping for grouping in self.groupings if grouping & named))
        found = {
            name for name in self.ids if name in shared or _determines(self.table, [*named], name)
        }
        return (
            [name for name in self.ids if name in named] if found == named else self._tied_to(found)
        )

    def rows(self, only: Collection[str] | None = None) -> pd.DataFrame:
        """The grid, or the part with `only` some columns. Its index numbers the kinds of row."""
        training, family = self.model.training, self.model.family
        trials, covariates = training.trials, family.covariates(self.table)
        kinds = distinct_rows([0 * trials, *(covariates[name] for name in family.cases)])[0]
        parts = {
            k: self._cross(self.table[kinds == k], trials[kinds == k], only)
            for k in np.unique(kinds)
        }
        found = [rows.set_axis([kind] * len(rows)) for kind, rows in parts.items() if len(rows)]
        if not found:
            raise DataError(f"The training data have no condition with all of {self.at}.")
        return pd.concat(found)

    def _cross(
        self, table: pd.DataFrame, trials: Array, only: Collection[str] | None
    ) -> pd.DataFrame:
        free, observed = [], {}
        for name in (*self.predictors, *self.ids):
            values = self._free_values(table, trials, name)
            if values is None:
                observed[name] = self._representatives(table, name)
            else:
                free.append(pd.DataFrame({name: values}))
        levels = pd.DataFrame(observed)
        parts = [
            *free,
            *(self._asked(levels[grouping].drop_duplicates()) for grouping in self._nests(levels)),
        ]
        parts = [x for x in parts if only is None or x.empty or {*x.columns} & {*only}]
        if math.prod(map(len, parts)) > MOST_ROWS:
            raise DataError(
                f"Averaging over all levels of {listing(observed)} takes more than {MOST_ROWS:,} "
                "rows, the limit. Hold some of them fixed with at=."
            )
        return reduce(partial(pd.merge, how="cross"), parts, pd.DataFrame(index=[0]))

    def _free_values(self, table: pd.DataFrame, trials: Array, name: str) -> list[Any] | None:
        """A column's values if they need not occur in the data; otherwise None."""
        family, values = self.model.family, table[name].dropna()
        if values.empty:
            return [] if name in self.at else [np.nan]
        if name in self.ids:
            return None if name in self.followed else [values.iloc[0]]
        if family.cases and name in family.columns:  # it marks the kind, under any spelling
            kind, wanted = (
                family.covariates(pd.DataFrame({name: labels}))[family.cases[0]]
                for labels in ([values.iloc[0]], self.at.get(name, [values.iloc[0]]))
            )
            return [values.iloc[0]] if kind[0] in wanted else []
        is_kind_value = values.nunique() == 1 < self.table[name].nunique()
        kind_is_asked = bool({*family.columns} & {*self.by, *self.at})
        if is_kind_value and name in self.at and not (self._is_labels(name) or kind_is_asked):
            return []  # a lag of 0 on new items only fills the column, and is no value of it
        if self._is_factor(name) or is_kind_value:
            return None
        if name in self.at:
            return self.at[name]
        if _determines(table, self.followed, name):
            return None
        if name in self.by:
            if values.nunique() > MOST_VALUES_OF_A_NUMBER:
                raise DataError(f"{name!r} has {values.nunique()} values. Choose some with at=.")
            return sorted(values.unique())
        mean = float(np.average(values, weights=trials[table[name].notna()]))
        return [round(mean) if name == self.model.layout.trial else mean]

    def uses(self, name: str) -> dict[Any, bool]:
        """The variables that read a column, and whether each is a factor."""
        designs = [predictor.design for predictor in self.model.predictors]
        codings = [
            c
            for design in designs
            for c in (design.fixed, *(group.coding for group in design.groups))
        ]
        factors = {node for coding in codings for node in coding.levels}
        nodes = (n for c in codings for n in (*c.levels, *c.widths) if name in n.columns)
        # A slope that was added for a factor reads it as a number, but no less by its levels.
        return {node: not factors.isdisjoint(node.walk()) for node in nodes}

    def _is_labels(self, name: str) -> bool:
        declared = (
            n.value in LABELLING and any(child.value == name for child in n.children)
            for n in self.uses(name)
            if n.children
        )
        return self.table[name].dtype.kind in "bO" or any(declared)

    def _is_factor(self, name: str) -> bool:
        """Labels, or a number that only enters through factors such as I(x > 0)."""
        uses = self.uses(name)
        derived = bool(uses) and all(uses.values()) and name not in (*self.by, *self.at)
        return self._is_labels(name) or derived

    def _representatives(self, table: pd.DataFrame, name: str) -> PandasSeries:
        """The column, with one value standing for all that give the same levels."""
        if name in self.ids or not self._is_factor(name) or self._is_labels(name):
            return table[name]
        for node in (node for node in self.uses(name) if len(node.columns) > 1):
            raise DataError(f"Cannot average over {node.text}. Give {name!r} a value with at=.")
        rows = table[[name]].dropna()
        labels = [Scope(rows).labels(node).to_numpy() for node in self.uses(name)]
        return rows[name].groupby(labels).transform("first").reindex(table.index)

    def _nests(self, levels: pd.DataFrame) -> list[list[str]]:
        """The columns in sets, within which only some combinations can occur."""
        names = list(map(str, levels))
        nests = [[name] for name in names]
        units, nested = {*self.model.training.units.columns}, nested_columns(self.model)
        flags = {n: levels[n].to_numpy() for n in names if levels[n].dtype == bool}
        terms = [
            term for predictor in self.model.predictors for term in predictor.design.formula.terms
        ]
        crossed = [set(columns_of(term)) for term in terms]
        factors = [
            {*members}
            for members, _ in exclusive_sets(flags)
            if all(len({*members} & term) < 2 for term in crossed)
        ]
        for a, b in combinations(names, 2):
            grouped = {a, b} <= {*self.ids} and any(
                {a, b} <= columns for columns in (*self.groupings, units)
            )
            stated = a in nested.get(b, ()) or b in nested.get(a, ())
            stated |= any(
                node.value == "interaction" and b in node.columns for node in self.uses(a)
            )
            stated |= any({a, b} <= factor for factor in factors)
            if grouped or stated or _determines(levels, [a], b) or _determines(levels, [b], a):
                joined = [name for nest in nests if {a, b} & {*nest} for name in nest]
                nests = [nest for nest in nests if not {a, b} & {*nest}] + [joined]
        return nests

    def _asked(self, rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows.dropna()
        for name in (name for name in rows if name in self.at):
            known = Levels.learn(self.table[name].dropna().astype("category"), str(name))
            wanted = pd.Series(self.at[name]).astype("category")
            codes = (
                known.encode_known(wanted)
                if self._is_labels(name) or name in self.ids
                else known.encode(wanted)
            )
            rows = rows[np.isin(known.encode(rows[name].astype("category")), codes)]
        return rows
