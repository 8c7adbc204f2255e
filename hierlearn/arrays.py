"""Names for arrays and tensors, and the size of the chunks in which large ones are handled."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd
from numpy.typing import NDArray

type Array = NDArray[Any]
type Arrays = Mapping[str, Array]
type Tensor = Any  # PyTensor's operators carry no usable annotations
type Tensors = Mapping[str, Tensor]
# Only pandas's stubs can be subscripted, and an alias keeps `inspect.signature` from trying.
type PandasSeries = pd.Series[Any]
type PandasIndex = pd.Index[Any]

NUMBERS_PER_CHUNK = 4_000_000


def row_chunks(rows: int, columns: int, times_smaller: int = 1) -> Iterator[slice]:
    """Chunks that are small enough to copy or, so many `times_smaller`, to stay in the cache."""
    step = max(1, NUMBERS_PER_CHUNK // max(times_smaller * columns, 1))
    return (slice(start, start + step) for start in range(0, rows, step))


def spaced(rows: Array, most: int = 2000) -> Array:
    """Evenly spaced rows, enough to learn from."""
    return rows[:: -(-len(rows) // most)]
