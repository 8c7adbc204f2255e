"""A user's table, read for a fitted model."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from hierlearn.arrays import Array, PandasIndex
from hierlearn.design import table as tables
from hierlearn.design.expressions import LABELLING
from hierlearn.design.formula import columns_of
from hierlearn.design.frames import as_frame, with_response
from hierlearn.design.weights import PRECISIONS, WEIGHTS, read_weights
from hierlearn.errors import DataError, check_choice
from hierlearn.family import Family
from hierlearn.model.training import Training
from hierlearn.prediction.population import EFFECTS_MODES


@dataclass(frozen=True)
class Query:
    """The clean, complete rows of a table; `complete` marks them among all of its rows."""

    table: pd.DataFrame
    complete: Array
    index: PandasIndex

    @classmethod
    def read(
        cls,
        training: Training,
        X: Any,
        y: Any = None,
        *,
        drop: bool,
        observed: bool = False,
        effects: str = "fitted",
        with_context: bool = True,
        sample_weight: Any = None,
    ) -> Self:
        """`observed` needs the response too, and `with_context` such columns as its trials."""
        check_choice("effects", effects, EFFECTS_MODES)
        family, frame = training.family, as_frame(X)
        outcome = family.response.outcome
        if y is not None:
            frame = with_response(X, outcome.name, y)[0]
        essential = [*family.columns, *(family.response.columns if observed else ())]
        essential += family.response.context_columns if with_context else ()
        # Without its counts a table holds single trials, but not if they are only misspelt.
        spellings = [name.strip().casefold() for name in frame.columns]
        if observed and family.frequency and family.frequency.casefold() in spellings:
            essential.append(str(family.frequency))
        used = [name for formula in training.formulas.values() for name in formula.columns]
        ids = _ids(training)
        if effects != "fitted":  # predictions for a population need none
            frame = frame.assign(**{name: np.nan for name in ids if name not in frame})
        table = tables.clean(frame, [*essential, *used])
        # A missing id is a new group.
        essential = [name for name in essential if name not in ids]
        suspects = table.isna().any(axis=1).to_numpy()
        complete = ~tables.blank_rows(frame, suspects)
        if sample_weight is not None:
            table[WEIGHTS] = read_weights(sample_weight, complete & ~(suspects & drop))
            complete &= table[WEIGHTS].to_numpy() != 0
            if PRECISIONS in training.table:
                table[PRECISIONS] = table[WEIGHTS]
        if suspects.any() or not complete.all():
            complete &= ~tables.gaps(table, essential, complete, drop)
            tables.require_rows(complete.sum())
            structure = tables.clean(table[complete], family.columns)
            among = complete.copy()
            for parameter in training.parameters:
                rows = among.copy()
                rows[among] = family.affected(parameter.only, structure)
                needed = [n for n in training.formulas[parameter.name].columns if n not in ids]
                complete &= ~tables.gaps(table, needed, rows, drop)
            tables.require_rows(complete.sum())
            table = tables.clean(table[complete], table.columns)
        if sample_weight is not None:  # a row that lacks only its id is scored after all
            read_weights(sample_weight, complete)
        return cls(table, complete, X.index if isinstance(X, pd.DataFrame) else frame.index)

    def weights(self, family: Family) -> Array:
        """How much each complete row counts in a score."""
        weights = family.frequencies(self.table)
        if not weights.any():
            raise DataError(
                "Every row has a count or weight of zero, so there is nothing to score."
            )
        return weights

    def aligned(self, values: Array) -> Array:
        """Results for every row that the user gave: NaN where one was blank or dropped."""
        if self.complete.all():
            return values
        kind = float if values.dtype.kind in "iuf" else object
        result = np.full((len(self.complete), *values.shape[1:]), np.nan, dtype=kind)
        result[self.complete] = values
        return result

    def frame(self, columns: dict[str, Array]) -> pd.DataFrame:
        return pd.DataFrame({name: self.aligned(x) for name, x in columns.items()}, self.index)


def _ids(training: Training) -> set[str]:
    """The columns that only tell groups or series apart."""
    formulas = training.formulas.values()
    factors = [node for formula in formulas for group in formula.groups for node in group.factors]
    ids = set(columns_of(factors)) | {*training.units.columns}
    read = [node for formula in formulas for node in (*formula.variables, *formula.offsets)]
    read += [node for node in factors if node.kind != "name" and node.value not in LABELLING]
    others = {*training.family.columns} - {*training.units.columns}
    return ids - others - set(columns_of(read))
