"""A scikit-learn splitter's folds, as sets of units that stay whole."""

from typing import Any

import numpy as np
from sklearn.model_selection import KFold, PredefinedSplit, check_cv

from hierlearn import limits
from hierlearn.arrays import Array
from hierlearn.comparison.held_out import HeldOut
from hierlearn.errors import ComparisonError
from hierlearn.model.model import Model

DEFAULT_FOLDS = 10
MOST_TO_SHUFFLE = 100_000  # counted trials; more are dealt out at random


def set_of_rows(model: Model, held: HeldOut) -> Array:
    """The held-out set that each training row belongs to."""
    rows, result = model.layout.rows, np.empty(len(model.training.table), dtype=int)
    set_of_unit = held.members.tocsc().indices
    result[rows[rows >= 0]] = set_of_unit[np.nonzero(rows >= 0)[0]]
    return result


def make_folds(model: Model, held: HeldOut, cv: Any, seed: int) -> list[tuple[Array, Array]]:
    """For each fold, how many copies of each set it trains on, and how many it tests."""
    count = int(held.copies.sum())
    if cv is None or isinstance(cv, int | np.integer):
        cv = KFold(min(DEFAULT_FOLDS, count) if cv is None else cv, shuffle=True, random_state=seed)
        if count > MOST_TO_SHUFFLE and count > len(held):
            shares = np.full(cv.n_splits, 1 / cv.n_splits)
            tests = np.random.default_rng(seed).multinomial(held.copies, shares).T
            return [(held.copies - test, test) for test in tests]
    sets = set_of_rows(model, held)
    table = model.training.table
    values = model.family.response.read(table)["value"]
    routing = getattr(cv, "get_metadata_routing", None)
    grouped = routing is not None and bool(routing().consumes("split", ["groups"]))
    if grouped and held.is_single and len(held) == len(table):
        raise ComparisonError(f"{type(cv).__name__} needs groups: name their column in by=.")
    if not (grouped or isinstance(cv, PredefinedSplit) or not hasattr(cv, "split")):
        limits.check_expansion(count, type(cv).__name__)
        owner = np.repeat(np.arange(len(held)), held.copies)
        examples = np.unique(sets, return_index=True)[1][owner]
        return [
            (
                np.bincount(owner[train], minlength=len(held)),
                np.bincount(owner[test], minlength=len(held)),
            )
            for train, test in cv.split(table.iloc[examples], values[examples])
        ]
    folds = []
    for fold in check_cv(cv).split(table, values, sets if grouped else None):
        if not grouped:
            # Given folds count the rows of the user's table, those that the fit left out included.
            positions = (np.flatnonzero(x) if np.asarray(x).dtype == bool else x for x in fold)
            fold = [table.index.isin(side) for side in positions]
        train, test = (np.unique(sets[rows]) for rows in fold)
        if not (train.size and test.size):
            raise ComparisonError("A fold has no rows on one side. Give positions in the table.")
        if np.intersect1d(train, test).size:
            raise ComparisonError(f"A fold has one {held.unit} on both sides. Keep each whole.")
        train, test = (held.copies * np.isin(range(len(held)), side) for side in (train, test))
        folds.append((train, test))
    return folds
