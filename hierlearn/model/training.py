"""The training rows, with the family and each parameter's formula."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from hierlearn.arrays import Array
from hierlearn.design.formula import Formula
from hierlearn.design.row_marks import RowMarks
from hierlearn.family import Family, Parameter
from hierlearn.family.units import Units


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

    @property
    def frequencies(self) -> Array:
        return self.family.frequencies(self.table)

    @property
    def trials(self) -> Array:
        """How many single observations each row holds."""
        return self.frequencies * self.family.response.context(self.table)["trials"]
