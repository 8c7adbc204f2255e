"""Checks that models were fitted to the same observations, and matches their rows."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from pandas.util import hash_pandas_object

from hierlearn.arrays import Array
from hierlearn.errors import ComparisonError
from hierlearn.family.classes import presented
from hierlearn.model.model import Model

REMEDY = "Fit all models to one table without missing values, or pass it as data=."


def align(models: Mapping[str, Model]) -> dict[str, Array]:
    """For each model, its training rows in the order of the first model's."""
    first_name, first = next(iter(models.items()))
    orders = {}
    for name, model in models.items():
        problems = []
        for order, basis in _pairings(first, model):
            problems.append(_difference(first, model, order, basis))
            if problems[-1] is None:
                orders[name] = order
                break
        else:
            raise ComparisonError(f"Cannot compare {first_name!r} with {name!r}: {problems[0]}")
    return orders


def _order_between(ours: Array, theirs: Array) -> Array | None:
    """The order that makes theirs ours, if there is one. Equal keys keep their own order."""
    if len(ours) != len(theirs) or not len(ours):
        return None
    order = np.argsort(theirs, kind="stable")[np.argsort(np.argsort(ours, kind="stable"))]
    return order if np.array_equal(ours, theirs[order]) else None


def _pairings(first: Model, second: Model) -> Iterator[tuple[Array, str]]:
    """Ways in which the rows may correspond, the surest first."""
    ours, theirs = first.training.marks, second.training.marks
    if (order := _order_between(ours.contents, theirs.contents)) is not None:
        yield order, "content"
    if (
        pd.Index(ours.labels).is_unique
        and (order := _order_between(ours.labels, theirs.labels)) is not None
    ):
        yield order, "label"
    yield np.arange(len(theirs.labels)), "position"
    shared = first.training.table.columns.intersection(second.training.table.columns)
    keys = (
        [hash_pandas_object(model.training.table[shared], index=False) for model in (first, second)]
        if len(shared)
        else []
    )
    if keys and keys[0].is_unique and (order := _order_between(*map(np.asarray, keys))) is not None:
        yield order, "content"


def _observations(model: Model) -> tuple[Array, Array]:
    response, table = model.family.response, model.training.table
    return presented(response, response.read(table)["value"]), model.training.trials


def _difference(first: Model, second: Model, order: Array, basis: str) -> str | None:
    ours, theirs = first.family.response, second.family.response
    if ours.measure != theirs.measure:
        return (
            f"one treats its response as {ours.measure} and the other as {theirs.measure}, so "
            "their densities are on different scales. Compare models of one kind of response."
        )
    (values, trials), (other_values, other_trials) = _observations(first), _observations(second)
    if len(values) != len(other_values):
        counts = f"they were fitted to different rows ({len(values)} and {len(other_values)})."
        if trials.sum() == other_trials.sum():
            return f"{counts} One has counts and the other single trials; use one layout for both."
        dropped = first.training.dropped or second.training.dropped
        return f"{counts}{' Rows with missing values were dropped.' * bool(dropped)} {REMEDY}"
    if not (np.array_equal(trials, other_trials[order]) and _equal(values, other_values[order])):
        return (
            f"the responses {ours.outcome.node.text} and {theirs.outcome.node.text} differ in "
            "their values, so the models were fitted to different rows or responses. Write a "
            f"logarithm in the formula, as in log(rt), and not in the table. {REMEDY}"
        )
    masses, other_masses = (x.family.response.masses(x.training.table) for x in (first, second))
    if differing := int((masses != other_masses[order]).sum()):
        return (
            f"in {differing} row(s) one has a probability, as for a censored value, where the "
            "other has a density. The result would depend on the response's unit. Compare models "
            "that censor the same rows."
        )
    if basis == "content":
        return None
    marks, other_marks = first.training.marks, second.training.marks
    same_labels = np.array_equal(marks.labels, other_marks.labels[order])
    table, other = first.training.table, second.training.table
    shared = table.columns.intersection(other.columns).difference([ours.outcome.name])
    for name in shared:
        left, right = table[name].to_numpy(), other[name].to_numpy()[order]
        # On rows known to be the same, other units or labels are another model, not other data.
        recoded = same_labels and np.array_equal(pd.factorize(left)[0], pd.factorize(right)[0])
        if not (recoded or _equal(left, right)):
            return f"column {name!r} differs, so they were fitted to different rows. {REMEDY}"
    if moved := marks.reordered(other_marks, basis == "label"):
        return f"column {moved!r} shows that their rows are in different orders. {REMEDY}"
    agreeing = [
        name
        for name, digests in marks.columns.items()
        if other_marks.columns.get(name, (0, 0, 0))[2] == digests[2]
    ]
    is_confirmed = not shared.empty or {*agreeing} - {*ours.outcome.node.columns}
    if not (same_labels or is_confirmed or _is_numbered(first) or _is_numbered(second)):
        return f"they were fitted to different rows, to judge by their indexes. {REMEDY}"
    if (
        not same_labels
        and (first.training.dropped or second.training.dropped)
        and not table.index.equals(other.index)
    ):
        return f"different rows were dropped for missing values. {REMEDY}"
    return None


def _equal(left: Array, right: Array) -> bool:
    if left.dtype.kind in "biuf" and right.dtype.kind in "biuf":
        return bool(np.allclose(left, right, rtol=1e-14, atol=0, equal_nan=True))
    return bool(np.array_equal(left.astype(str), right.astype(str)))


def _is_numbered(model: Model) -> bool:
    """Whether the user's index only counted the rows, and so identifies none."""
    positions = hash_pandas_object(model.training.table.index).to_numpy()
    return bool(np.array_equal(model.training.marks.labels, positions))
