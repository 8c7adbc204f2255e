"""Finds the rows of some columns that are alike."""

from collections.abc import Sequence

import numpy as np

from hierlearn.arrays import Array


def distinct_rows(columns: Sequence[Array]) -> tuple[Array, Array]:
    """Number the distinct rows of some columns in sorted order.

    Returns each row's number and, for each number, a row that has it.
    """
    codes, span = np.zeros(len(columns[0]), dtype=np.int64), 1
    for values in columns:
        if (values == values[0]).all():
            continue
        found, ranks = np.unique(values, return_inverse=True)
        if span * len(found) >= 2**62:
            kept, codes = np.unique(codes, return_inverse=True)
            span = len(kept)
        codes, span = codes * len(found) + ranks, span * len(found)
    _, examples, codes = np.unique(codes, return_index=True, return_inverse=True)
    return codes, examples
