"""How many times each row counts. The weights travel as a column of the training table."""

from typing import Any

import numpy as np
import pandas as pd

from hierlearn.arrays import Array
from hierlearn.errors import DataError

WEIGHTS = "(sample_weight)"
PRECISIONS = "(precision)"  # in place of the weights, where that is what they mean


def weights_of(table: pd.DataFrame) -> Array:
    return table[WEIGHTS].to_numpy(float) if WEIGHTS in table else np.ones(len(table))


def read_weights(sample_weight: Any, wanted: Array, name: str = "sample_weight") -> Array:
    """A number for each row of the user's table; those that are not `wanted` may be blank."""
    column = getattr(sample_weight, "name", None)
    name = name if column is None else f"{name} (column {column!r})"
    if isinstance(sample_weight, str):
        raise DataError(f"sample_weight takes the numbers themselves: X[{sample_weight!r}].")
    given = np.asarray(sample_weight)
    if given.shape not in ((), wanted.shape):
        raise DataError(
            f"{name} needs a number for each of {len(wanted)} rows, not the shape {given.shape}."
        )
    given = np.broadcast_to(given, wanted.shape)
    weights = pd.to_numeric(pd.Series(given), errors="coerce").to_numpy(float, na_value=np.nan)
    if (wrong := wanted & ~((weights >= 0) & (weights < np.inf))).any():
        raise DataError(
            f"{name} must hold finite numbers that are not negative, but has "
            f"{given[wrong.argmax()]} at row {wrong.argmax()}. Correct it; 0 leaves a row out."
        )
    if not weights[wanted].any():
        raise DataError(f"{name} is zero in every row, so no weight is left to count.")
    # A count that went through a division should still be whole.
    return np.where(np.isclose(weights, weights.round(), 1e-12, 0), weights.round(), weights)
