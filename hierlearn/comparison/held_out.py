"""The sets of units that are held out together."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from hierlearn.arrays import Array
from hierlearn.design.distinct import distinct_rows
from hierlearn.errors import ComparisonError, listing, suggestion
from hierlearn.model.model import Model
from hierlearn.prediction.evaluation import Evaluation
from hierlearn.prediction.population import Population


@dataclass(frozen=True)
class HeldOut:
    """`members` is sets by units: how many times a set counts each unit's likelihood.

    A set stands for `copies` identical ones, as when a row of counts holds several trials.
    """

    members: Any
    copies: Array
    unit: str
    is_single: bool

    @classmethod
    def units(cls, model: Model) -> Self:
        model.training.require_whole("observation to hold out")
        members = sparse.eye_array(len(model.weights), format="csr")
        unit = "trial" if model.training.is_counted else model.training.units.name
        return cls(members, model.weights.astype(int), unit, True)

    @classmethod
    def groups(cls, model: Model, codes: Array, by: Any) -> Self:
        """From a code for each training row."""
        model.training.require_whole("observation to hold out")
        rows, name = model.layout.rows, ":".join(by_columns(by))
        sets = codes[model.layout.examples]
        if (codes[rows] != sets[:, None])[rows >= 0].any():
            raise ComparisonError(
                f"Holding out by {name} would split a series. Choose a column that is constant "
                "within each series."
            )
        members = sparse.csr_array((model.weights, (sets, np.arange(len(sets)))))
        return cls(members, np.ones(members.shape[0], dtype=int), name, False)

    def __len__(self) -> int:
        return len(self.copies)

    def units_in(self, number: int) -> tuple[Array, Array]:
        """One set's units, and how many times each counts."""
        span = slice(*self.members.indptr[number : number + 2])
        return self.members.indices[span], self.members.data[span]

    def weights(self, sets: Any) -> Array:
        """How many times these sets together count each unit."""
        return np.asarray(self.members.T @ np.bincount(np.ravel(sets), minlength=len(self)))

    def given_effects(self, population: Population, sets: Array) -> Iterator[tuple[Array, Array]]:
        """Chunks of sets, with their log likelihoods under each draw."""
        evaluation = Evaluation(population, population.model.layout, "log_density")
        slots = evaluation.layout.rows.shape[1]

        def of_sets(chosen: Array) -> tuple[Array, Array]:
            if self.is_single:
                return chosen, evaluation(chosen)["log_density"][:, 0]
            members = self.members[chosen].tocsc()
            units, total = np.flatnonzero(np.diff(members.indptr)), 0.0
            for part in population.chunks(len(units), slots):
                total += members[:, units[part]] @ evaluation(units[part])["log_density"][:, 0]
            return chosen, np.asarray(total)

        return population.each(of_sets, sets, slots)


def by_columns(by: Any) -> list[str]:
    columns = [by] if isinstance(by, str) else list(by) if isinstance(by, list | tuple) else []
    if not columns or not all(isinstance(name, str) for name in columns):
        raise ComparisonError("by must be the name of a column, or a list of names.")
    return columns


def group_codes(table: pd.DataFrame, by: Any) -> Array:
    """A number for each row's group, in sorted order of the groups."""
    for name in by_columns(by):
        if name not in table:
            raise ComparisonError(
                f"Cannot hold out by {name!r}: a fit keeps only the columns that it uses, here "
                f"{listing(table.columns)}.{suggestion(name, table.columns)} Call compare() "
                "with a model that uses the column, or with data=."
            )
        if table[name].isna().any():
            raise ComparisonError(f"Cannot hold out by {name!r}: it has missing values.")
    codes = distinct_rows([pd.factorize(table[name], sort=True)[0] for name in by_columns(by)])[0]
    if not codes.any():
        raise ComparisonError(f"Cannot hold out by {by!r}: it has only one value.")
    return codes
