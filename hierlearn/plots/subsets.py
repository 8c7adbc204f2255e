"""The training rows, split for a plot's `by`."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from hierlearn.analysis.means import column_list
from hierlearn.arrays import Array
from hierlearn.errors import HierlearnError, check_choice
from hierlearn.plots.canvas import natural_order, plain

MOST_SUBSETS = 24


def subsets(table: pd.DataFrame, by: str | Sequence[str] | None) -> dict[str, Array]:
    """By label, which rows belong to each combination that occurs."""
    columns = column_list(by)
    each: list[list[tuple[str, Any]]] = []
    for name in columns:
        check_choice("by", name, table.columns)
        labels = natural_order(table[name])
        if len(labels) > MOST_SUBSETS:
            raise HierlearnError(f"{name!r} has {len(labels)} values; by= takes {MOST_SUBSETS}.")
        each.append(
            [
                (f"{name} {label}", (table[name] == label).to_numpy(bool, na_value=False))
                for label in labels
            ]
        )
    found = {}
    for parts in product(*each):
        if (rows := np.all([np.ones(len(table), bool), *(x for _, x in parts)], axis=0)).any():
            found[plain(", ".join(label for label, _ in parts))] = rows
    if len(found) > MOST_SUBSETS:
        raise HierlearnError(f"{by!r} has {len(found)} combinations; by= takes {MOST_SUBSETS}.")
    return found
