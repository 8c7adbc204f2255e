"""A user's table, read for a fitted model."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hierlearn.design import table as tables
from hierlearn.errors import DataError, check_choice
from hierlearn.family import Family
from hierlearn.prediction.predictors import EFFECTS_MODES
from hierlearn.training import Training


@dataclass(frozen=True)
class Query:
    """The clean, complete rows of a table; `complete` marks them among all of its rows."""

    table: pd.DataFrame
    complete: NDArray[Any]
    index: "pd.Index[Any]"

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
        counted: bool = True,
    ) -> Self:
        """With `observed` the response is needed too, and with `counted` its number of trials."""
        check_choice("effects", effects, EFFECTS_MODES)
        family, frame = training.family, tables.as_frame(X)
        outcome = family.response.outcome
        if y is not None:
            frame = tables.with_response(frame, outcome.name, y)
        essential = [*family.columns, *(outcome.node.columns if observed else ())]
        essential += family.response.context_columns if counted else ()
        # Without its counts a table holds single trials, but not if they are only misspelt.
        spellings = [name.strip().casefold() for name in frame.columns]
        if observed and family.frequency and family.frequency.casefold() in spellings:
            essential.append(str(family.frequency))
        used = [name for formula in training.formulas.values() for name in formula.columns]
        table = tables.clean(_with_any_group(training, frame, effects), [*essential, *used])
        suspects = table.isna().any(axis=1).to_numpy()
        complete = ~tables.blank_rows(frame, suspects)
        if suspects.any():
            complete &= ~tables.gaps(table, essential, complete, drop)
            tables.require_rows(complete.sum())
            structure = tables.clean(table[complete], essential)
            among = complete.copy()
            for parameter in training.parameters:
                rows = among.copy()
                rows[among] = family.affected(parameter.only, structure)
                complete &= ~tables.gaps(
                    table, training.formulas[parameter.name].columns, rows, drop
                )
            tables.require_rows(complete.sum())
            table = tables.clean(table[complete], table.columns)
        return cls(table, complete, X.index if isinstance(X, pd.DataFrame) else frame.index)

    def weights(self, family: Family, sample_weight: Any = None) -> NDArray[Any]:
        """How much each complete row counts in a score."""
        weights = family.frequencies(self.table)
        if sample_weight is not None:
            if np.shape(sample_weight) != self.complete.shape:
                raise DataError(
                    f"sample_weight needs a number for each of {len(self.complete)} rows."
                )
            weights = weights * np.asarray(sample_weight, dtype=float)[self.complete]
        if not weights.any():
            raise DataError(
                "Every row has a count or weight of zero, so there is nothing to score."
            )
        return weights

    def aligned(self, values: NDArray[Any]) -> NDArray[Any]:
        """Results for every row that the user gave: NaN where one was blank or dropped."""
        if self.complete.all():
            return values
        kind = float if values.dtype.kind in "iuf" else object
        result = np.full((len(self.complete), *values.shape[1:]), np.nan, dtype=kind)
        result[self.complete] = values
        return result

    def frame(self, columns: dict[str, NDArray[Any]]) -> pd.DataFrame:
        return pd.DataFrame({name: self.aligned(x) for name, x in columns.items()}, self.index)


def _with_any_group(training: Training, frame: pd.DataFrame, effects: str) -> pd.DataFrame:
    """Predictions for a population need no ids, so stand in for those that are absent."""
    if effects == "fitted":
        return frame
    formulas = training.formulas.values()
    ids = {name for own in formulas for name in own.group_columns} | {*training.units.columns}
    ids -= {name for own in formulas for node in own.variables for name in node.columns}
    tables.require(frame, [name for name in ids if name in frame])
    for name in ids:
        if name not in frame or frame[name].hasnans:
            stand_in = training.table[name].dropna().iloc[0]
            frame = frame.assign(
                **{name: frame[name].astype(object).fillna(stand_in) if name in frame else stand_in}
            )
    return frame
