"""A scikit-learn splitter's folds, as sets of units that stay whole."""

from typing import Any

import numpy as np
from sklearn.model_selection import KFold, PredefinedSplit, check_cv

from hierlearn.comparison.held_out import HeldOut
from hierlearn.engine.values import Array
from hierlearn.errors import ComparisonError
from hierlearn.graph.model import Model

DEFAULT_FOLDS = 10


def set_of_rows(model: Model, held: HeldOut) -> Array:
    """The held-out set that each training row belongs to."""
    rows, result = model.layout.rows, np.empty(len(model.training.table), dtype=int)
    set_of_unit = held.members.tocsc().indices
    result[rows[rows >= 0]] = set_of_unit[np.nonzero(rows >= 0)[0]]
    return result


def make_folds(model: Model, held: HeldOut, cv: Any, seed: int) -> list[tuple[Array, Array]]:
    """Training and test sets, numbered with their copies spelled out."""
    count = int(held.copies.sum())
    if cv is None or isinstance(cv, int | np.integer):
        cv = KFold(min(DEFAULT_FOLDS, count) if cv is None else cv, shuffle=True, random_state=seed)
    sets = set_of_rows(model, held)
    table = model.training.table
    values = model.family.response.read(table)["value"]
    routing = getattr(cv, "get_metadata_routing", None)
    grouped = routing is not None and bool(routing().consumes("split", ["groups"]))
    if grouped and held.is_single and len(held) == len(table):
        raise ComparisonError(f"{type(cv).__name__} needs groups: name their column in by=.")
    if not (grouped or isinstance(cv, PredefinedSplit) or not hasattr(cv, "split")):
        examples = np.repeat(np.unique(sets, return_index=True)[1], held.copies)
        return list(cv.split(table.iloc[examples], values[examples]))
    ends, folds = np.cumsum(held.copies), []
    for fold in check_cv(cv).split(table, values, sets if grouped else None):
        if not grouped:
            # Given folds count the rows of the user's table, those that the fit left out included.
            positions = (np.flatnonzero(x) if np.asarray(x).dtype == bool else x for x in fold)
            fold = [table.index.isin(own) for own in positions]
        train, test = (np.unique(sets[rows]) for rows in fold)
        if not (train.size and test.size):
            raise ComparisonError("A fold has no rows on one side. Give positions in the table.")
        if np.intersect1d(train, test).size:
            raise ComparisonError(f"A fold has one {held.unit} on both sides. Keep each whole.")
        train, test = (
            np.concatenate([np.arange(ends[n] - held.copies[n], ends[n]) for n in side])
            for side in (train, test)
        )
        folds.append((train, test))
    return folds
