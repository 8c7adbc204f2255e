"""A user's table of rows to average over, in place of the reference grid."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hierlearn.analysis.grid import Grid
from hierlearn.arrays import Array
from hierlearn.design import table as tables
from hierlearn.design.frames import as_frame
from hierlearn.design.weights import read_weights
from hierlearn.model.model import Model


def given_rows(
    model: Model, data: Any, weights: Any, by: Sequence[str], at: Mapping[str, Any]
) -> tuple[pd.DataFrame, Array]:
    """The rows with their weights, repeated for each value of the columns that are set."""
    frame = as_frame(data)
    kept = ~tables.blank_rows(frame, frame.isna().any(axis=1).to_numpy())
    if isinstance(weights, str):
        weights = tables.clean(frame, [weights])[weights]
    elif isinstance(weights, pd.Series) and isinstance(data, pd.DataFrame):
        is_permuted = data.index.is_unique and {*weights.index} == {*data.index}
        weights = weights.loc[data.index] if is_permuted else weights
    elif weights is None:
        weights = np.ones(len(frame))
        weights[kept] = model.family.frequencies(frame[kept])
    shares = read_weights(weights, kept, "weights")
    kept &= shares > 0
    frame, shares = frame[kept], shares[kept]
    if chosen := list(dict.fromkeys([*(name for name in by if name not in frame), *at])):
        values = Grid(model, chosen, at, fitted=True).rows(only=chosen)[chosen].drop_duplicates()
        frame = frame.drop(columns=chosen, errors="ignore").merge(values, how="cross")
        shares = np.repeat(shares, len(values))
    frame = frame.reset_index(drop=True)
    labels = tables.clean(frame, by)
    tables.gaps(labels, by, np.ones(len(frame), dtype=bool), drop=False)
    return frame.assign(**{name: labels[name] for name in by}), shares
