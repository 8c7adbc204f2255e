"""The training rows, with the family and each parameter's formula."""

import zlib
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from hierlearn.arrays import Array
from hierlearn.design.formula import Formula
from hierlearn.design.row_marks import RowMarks
from hierlearn.design.weights import WEIGHTS
from hierlearn.errors import ComparisonError
from hierlearn.family import Family, Parameter
from hierlearn.family.units import Units


@dataclass(frozen=True, eq=False)
class Unsaved:
    """The training rows with all of the user's columns. No file or pickle holds them."""

    frame: pd.DataFrame | None = None

    def __reduce__(self) -> tuple[type[Unsaved], tuple[()]]:
        return Unsaved, ()


@dataclass(frozen=True)
class Training:
    """What a model is fitted to.

    The index of `table` holds each row's position in the user's frame, and `marks` recognise
    the rows elsewhere. `dropped` counts rows left out for missing values. `source` is
    the table with any rows of frequency 0, from which the family was learned.
    """

    table: pd.DataFrame
    source: pd.DataFrame
    family: Family
    units: Units
    formula: Formula
    parameters: list[Parameter]
    formulas: dict[str, Formula]
    marks: RowMarks = field(default_factory=lambda: RowMarks(np.empty(0)))
    dropped: int = 0
    unsaved: Unsaved = field(default_factory=Unsaved)

    @property
    def frequencies(self) -> Array:
        return self.family.frequencies(self.table)

    @property
    def is_counted(self) -> bool:
        """Whether a row may stand for other than one unit."""
        return self.family.frequency is not None or WEIGHTS in self.table

    @property
    def has_fractions(self) -> bool:
        return bool((self.frequencies % 1).any())

    @property
    def digest(self) -> int:
        """A hash of the responses, whatever their order, their unit or the way they are counted."""
        values, places = np.unique(
            self.family.response.read(self.table)["value"], return_inverse=True
        )
        scaled = (values - values[0]) / (np.ptp(values) or 1.0)
        return zlib.crc32(
            np.array([scaled, np.bincount(places, self.frequencies)]).round(4).tobytes()
        )

    def require_whole(self, purpose: str) -> None:
        if self.has_fractions:
            raise ComparisonError(
                f"With fractional weights the likelihood is not the probability of any data, so "
                f"there is no {purpose}. Use whole numbers, if each row stands for so many "
                "observations, or else cross-validate with log_score."
            )

    @property
    def trials(self) -> Array:
        """How many single observations each row holds."""
        return self.frequencies * self.family.response.context(self.table)["trials"]
