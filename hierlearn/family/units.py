"""Units of observation: single rows, or series of trials."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from hierlearn import limits
from hierlearn.arrays import Array
from hierlearn.design import table as tables
from hierlearn.design.expressions import Scope
from hierlearn.design.predictor import Grouping
from hierlearn.design.syntax import column
from hierlearn.errors import DataError


@dataclass(frozen=True)
class Layout:
    """Rows arranged as units by slots.

    `rows` counts through the `tables` end to end and is -1 in an empty slot. The first table
    is the one that was asked about. Slots that are not `observed` lend a unit their predictors
    but not their responses. `trial` names the column that numbers the slots.
    """

    tables: tuple[pd.DataFrame, ...]
    rows: Array
    observed: Array
    trial: str | None = None

    @property
    def examples(self) -> Array:
        """One row of each unit."""
        return np.asarray(self.rows.max(axis=1))

    @property
    def lengths(self) -> Array:
        """Each unit's slots up to its last observed one. Later ones do not change its density."""
        return np.asarray(self.observed.shape[1] - self.observed[:, ::-1].argmax(axis=1))

    @property
    def asked(self) -> Array:
        """Which slots hold a row of the first table."""
        return (self.rows >= 0) & (self.rows < len(self.tables[0]))


@dataclass(frozen=True)
class Rows:
    """Every row is a unit with one slot. It is the default of `Family.units`.

    Attributes
    ----------
    name : str
        What comparisons call a unit.
    columns : tuple of str
        The columns that identify a unit, of which there are none.

    Examples
    --------
    >>> from hierlearn.family import Rows
    >>> Rows().name
    'row'
    """

    name: ClassVar[str] = "row"
    columns: ClassVar[tuple[str, ...]] = ()

    def including(self, frame: pd.DataFrame) -> Self:
        return self

    def arrange(self, table: pd.DataFrame, training: pd.DataFrame | None = None) -> Layout:
        rows = np.arange(len(table))[:, None]
        return Layout((table,), rows, np.ones(rows.shape, dtype=bool))

    def arrange_unobserved(
        self, table: pd.DataFrame, training: pd.DataFrame | None, apart: bool
    ) -> tuple[Layout, Layout]:
        layout = self.arrange(table)
        layout = replace(layout, observed=~layout.observed)
        return layout, layout

    def varies(self, table: pd.DataFrame, name: str) -> bool:
        return False


@dataclass(frozen=True)
class Series:
    """A unit is one series, with a slot for each trial. `learn` makes one from a table.

    Parameters
    ----------
    grouping : Grouping
        What tells the series apart.
    trial : str
        The column that numbers the trials.
    origin : int
        The trial in the first slot.

    Attributes
    ----------
    name : str
        What comparisons call a unit.
    columns : tuple of str
        The columns that identify a series.

    Examples
    --------
    >>> import pandas as pd
    >>> from hierlearn.family import Series
    >>> table = pd.DataFrame({"dog": ["a", "a", "b"], "trial": [1, 2, 1]})
    >>> series = Series.learn(table, ("dog",), "trial")
    >>> series.columns, series.origin
    (('dog',), 1)
    """

    grouping: Grouping
    trial: str
    origin: int

    name: ClassVar[str] = "series"

    @classmethod
    def learn(cls, table: pd.DataFrame, columns: tuple[str, ...], trial: str) -> Self:
        """Find the series of a table. Its smallest trial becomes the origin.

        Parameters
        ----------
        table : DataFrame
            The training rows.
        columns : tuple of str
            The columns that identify a series.
        trial : str
            The column that numbers the trials.

        Returns
        -------
        Series
        """
        grouping = Grouping.learn(tuple(map(column, columns)), Scope(table))
        return cls(grouping, trial, int(Scope(table).vector(column(trial)).min()))

    def including(self, frame: pd.DataFrame) -> Self:
        """With trials counted from the first that any row of the frame has, complete or not."""
        trials = Scope(tables.clean(frame, [self.trial]).dropna()).vector(column(self.trial))
        return replace(self, origin=int(trials[trials % 1 == 0].min(initial=self.origin)))

    def start_late(self, table: pd.DataFrame) -> bool:
        """Whether most series begin further from the origin than they then last."""
        series, slots = self._locate(table)
        ends = pd.Series(slots).groupby(series).agg(["min", "max"])
        return bool((2 * ends["min"] > ends["max"]).mean() > 0.5)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(factor.value for factor in self.grouping.factors)

    def _locate(self, table: pd.DataFrame) -> tuple[Array, Array]:
        """Each row's series and slot."""
        trials = Scope(table).vector(column(self.trial))
        wrong = (trials % 1 != 0) | (trials < self.origin)
        if wrong.any():
            raise DataError(
                f"Column {self.trial!r} must number the trials in whole steps from {self.origin} "
                f"on, as the training data set them, but has {trials[wrong][0]:g}. Renumber the "
                "trials or remove those rows."
            )
        if trials.max() - self.origin >= limits.SERIES_LENGTH:
            raise DataError(
                f"Column {self.trial!r} runs from {self.origin} to {trials.max():g}; a series may "
                f"have {limits.SERIES_LENGTH:,} trials at most. Number them within each series."
            )
        return self.grouping.encode(Scope(table)), (trials - self.origin).astype(int)

    def _grid(self, units: Array, slots: Array, width: int) -> Array:
        rows = np.full((units.max() + 1, width), -1)
        rows[units, slots] = np.arange(len(units))
        return rows

    def _history(self, series: Array, width: int, training: pd.DataFrame) -> Array:
        """The training rows of each of these series."""
        known, slots = self._locate(training)
        rows = self._grid(known, slots, max(width, slots.max() + 1))
        return np.where((series < len(rows))[:, None], rows[np.minimum(series, len(rows) - 1)], -1)

    def arrange(self, table: pd.DataFrame, training: pd.DataFrame | None = None) -> Layout:
        """The table's series. `training` fills in the trials that the table lacks."""
        series, slots = self._locate(table)
        present, units = np.unique(series, return_inverse=True)
        rows = self._grid(units, slots, slots.max() + 1)
        overwritten = np.flatnonzero(rows[units, slots] != np.arange(len(table)))
        if overwritten.size:
            first = overwritten[0]
            second = rows[units[first], slots[first]]
            named = table[[*self.columns, self.trial]].iloc[[first]].to_dict("records")[0]
            raise DataError(
                f"Rows {table.index[first]} and {table.index[second]} are the same trial of the "
                f"same series: {named}. Remove one, or add to series= the column that tells them "
                "apart."
            )
        if training is None:
            return Layout((table,), rows, rows >= 0, self.trial)
        past = self._history(present, rows.shape[1], training)[:, : rows.shape[1]]
        rows = np.where((rows < 0) & (past >= 0), past + len(table), rows)
        return Layout((table, training), rows, rows >= 0, self.trial)

    def arrange_unobserved(
        self, table: pd.DataFrame, training: pd.DataFrame | None, apart: bool
    ) -> tuple[Layout, Layout]:
        """Rows to predict, and unit for unit what `training` holds of the same series.

        Each row gets a unit of its own if `apart`, or if two share a trial.
        """
        series, slots = self._locate(table)
        units = np.arange(len(table))
        if not (apart or pd.DataFrame({"series": series, "slot": slots}).duplicated().any()):
            units = np.unique(series, return_inverse=True)[1]
        if training is None:
            rows = self._grid(units, slots, slots.max() + 1)
            layout = Layout((table,), rows, np.zeros(rows.shape, dtype=bool), self.trial)
            return layout, layout
        owners = np.empty(units.max() + 1, dtype=int)
        owners[units] = series
        past = self._history(owners, slots.max() + 1, training)
        rows = self._grid(units, slots, past.shape[1])
        known = (past >= 0).any(axis=1, keepdims=True)
        history = np.where(known, np.where(past >= 0, past + len(table), -1), rows)
        return (
            Layout((table,), rows, np.zeros(rows.shape, dtype=bool), self.trial),
            Layout((table, training), history, past >= 0, self.trial),
        )

    def varies(self, table: pd.DataFrame, name: str) -> bool:
        """Whether a column other than the trial changes within a series."""
        series = self.grouping.encode(Scope(table))
        return name != self.trial and bool(table[name].groupby(series).nunique().max() > 1)


type Units = Rows | Series
