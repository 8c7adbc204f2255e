"""The reference grid: the rows over which a condition's mean is averaged."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from hierlearn.design.expressions import FACTORS
from hierlearn.design.labels import Levels, distinct_rows
from hierlearn.errors import DataError, listing, suggestion
from hierlearn.family import Series
from hierlearn.graph.model import Model

MOST_ROWS = 10_000
MOST_VALUES_OF_A_NUMBER = 100


def predictor_columns(model: Model) -> list[str]:
    """The columns that are more than ids."""
    formulas, family = model.training.formulas.values(), model.family
    nodes = [node for formula in formulas for node in (*formula.variables, *formula.offsets)]
    structural = [name for name in family.columns if name not in model.training.units.columns]
    return list(dict.fromkeys([*structural, *(name for node in nodes for name in node.columns)]))


def id_columns(model: Model) -> list[str]:
    named = [name for formula in model.training.formulas.values() for name in formula.group_columns]
    predictors = predictor_columns(model)
    return [
        name
        for name in dict.fromkeys([*named, *model.training.units.columns])
        if name not in predictors
    ]


def reference_grid(model: Model, by: Sequence[str], at: Mapping[str, Any]) -> pd.DataFrame:
    """All combinations of the factors' levels, with numbers at their means and `at` as given.

    Each kind of row, such as studied or new, has its own levels and means; the index numbers it.
    """
    training, family = model.training, model.family
    predictors, ids = predictor_columns(model), id_columns(model)
    for name in (*by, *at):
        if name not in (*predictors, *ids):
            raise DataError(
                f"The model does not use {name!r}.{suggestion(str(name), [*predictors, *ids])} "
                f"It uses {listing([*predictors, *ids])}."
            )
    trials = training.frequencies * family.response.context(training.table)["trials"]
    covariates = family.covariates(training.table)
    kinds = distinct_rows([0 * trials, *(covariates[name] for name in family.cases)])[0]
    parts = []
    for kind in np.unique(kinds):
        table = training.table[kinds == kind]
        choices = {}
        for name in (*predictors, *ids):
            if name not in at or table[name].isna().all():
                choices[name] = _values(
                    model, table[name], trials[kinds == kind], name in by, name in ids
                )
            else:
                wanted = np.ravel(np.array(at[name], dtype=object)).tolist()
                # A label that only another kind of row has is not asked of this one.
                elsewhere = set(training.table[name].dropna()) - set(table[name].dropna())
                is_label = name in family.columns or table[name].dtype.kind in "bO"
                choices[name] = [value for value in wanted if not (is_label and value in elsewhere)]
        if math.prod(map(len, choices.values())) > MOST_ROWS:
            raise DataError(
                f"Averaging over all levels of {listing(predictors)} takes more than {MOST_ROWS:,} "
                "rows, the limit. Hold some of them fixed with at=."
            )
        if rows := list(product(*choices.values())):
            parts.append(pd.DataFrame(rows, np.full(len(rows), kind), list(choices)))
    if not parts:
        raise DataError(f"No kind of row has all of {dict(at)}.")
    return pd.concat(parts)


def _values(
    model: Model, values: "pd.Series[Any]", trials: Any, varied: bool, is_id: bool
) -> list[Any]:
    name, present = str(values.name), values.notna().to_numpy()
    if not present.any():
        return [np.nan]
    if is_id and not varied:
        return [values[present].iloc[0]]
    nodes = [
        node for own in model.training.formulas.values() for v in own.variables for node in v.walk()
    ]
    is_factor = (
        is_id
        or values.dtype.kind in "bO"
        or any(
            node.kind == "call"
            and node.value in FACTORS
            and node.children[0].unwrapped().value == name
            for node in nodes
        )
    )
    if is_factor or varied:
        labels = list(Levels.learn(values[present].astype("category"), name).labels)
        if not is_factor and len(labels) > MOST_VALUES_OF_A_NUMBER:
            raise DataError(
                f"{name!r} has {len(labels)} values. Choose some, as in at={{{name!r}: [1, 2]}}."
            )
        return labels
    mean = float(np.average(values[present], weights=trials[present]))
    units = model.training.units
    return [round(mean) if isinstance(units, Series) and name == units.trial else mean]
