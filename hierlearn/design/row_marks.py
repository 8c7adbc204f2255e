"""Marks by which the same rows can be recognised in another table, without keeping the table."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd
from pandas.util import hash_array, hash_pandas_object

from hierlearn.arrays import Array, PandasIndex


@dataclass(frozen=True)
class RowMarks:
    """Hashes of each training row's index label, and of its content in all columns.

    `columns` has three digests for each column: of its values in any order, by label, and by
    position. They show when a column that no model uses has been reordered.
    """

    labels: Array
    contents: Array = field(default_factory=lambda: np.empty(0, dtype=np.uint64))
    columns: dict[str, tuple[int, ...]] = field(default_factory=dict)

    @classmethod
    def of(cls, frame: pd.DataFrame, index: PandasIndex) -> Self:
        labels = hash_pandas_object(index).to_numpy()
        keys = (1, labels | 1, hash_array(np.arange(len(frame))) | 1)
        contents, columns = np.zeros(len(frame), dtype=np.uint64), {}
        salts = hash_array(frame.columns.to_numpy(object), categorize=False)
        for salt, (name, values) in zip(salts, frame.items(), strict=True):
            try:
                hashes = hash_pandas_object(values, index=False).to_numpy()
            except TypeError, ValueError:  # lists, say, in a column that no model can use
                continue
            contents += hash_array(hashes ^ salt)
            columns[str(name)] = tuple(int((hashes * key).sum()) for key in keys)
        return cls(labels, contents, columns)

    def reordered(self, other: RowMarks, by_label: bool) -> str | None:
        """A column that has the same values in both tables, but on other rows."""
        place = 1 if by_label else 2
        for name, ours in self.columns.items():
            theirs = other.columns.get(name)
            if theirs and ours[0] == theirs[0] and ours[place] != theirs[place]:
                return name
        return None
