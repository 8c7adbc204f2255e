"""Tables as people have them, to clean ones.

A clean table has a fresh index and text column names. Each column is int64, float64, bool,
text (dtype object), a Categorical, or dates; a gap is NaN.
"""

from collections.abc import Iterable, Mapping
from datetime import date
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.utils import check_array, column_or_1d

from hierlearn.design.labels import tidy
from hierlearn.errors import DataError, listing, suggestion


def is_frame(X: Any) -> bool:
    """Whether X has named columns."""
    return isinstance(X, pd.DataFrame) or hasattr(X, "to_pandas")


def as_frame(X: Any) -> pd.DataFrame:
    """A pandas or polars frame, or an array with columns x0, x1, ..., as a pandas frame."""
    if (isinstance(X, Mapping) and not issparse(X)) or hasattr(X, "collect"):
        raise DataError(
            "X must be a table. Call pandas.DataFrame(X), or X.collect() if it is lazy."
        )
    if not is_frame(X):
        array = check_array(X, dtype="numeric", ensure_all_finite=False)
        return pd.DataFrame(array, columns=[f"x{i}" for i in range(array.shape[1])])
    if not isinstance(X, pd.DataFrame):
        X = X.to_pandas()
        # Only an ordered type (a polars Enum) says that its order is meant.
        for name, dtype in X.dtypes.items():
            if isinstance(dtype, pd.CategoricalDtype) and not dtype.ordered:
                X[name] = X[name].cat.reorder_categories(dtype.categories.sort_values())
    if not len(X):
        raise DataError("The table has no rows.")
    return pd.DataFrame(X.set_axis(pd.RangeIndex(len(X))).rename(columns=str))


def with_response(frame: pd.DataFrame, name: str, y: Any) -> pd.DataFrame:
    """The frame with y, matched by position, as its response column."""
    if is_frame(y):
        y = y if isinstance(y, pd.DataFrame) else y.to_pandas()
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        y = y.iloc[:, 0]
    # NumPy would spell a gap in a list of labels as the label "nan".
    if isinstance(y, pd.Series | pd.Categorical) or (isinstance(y, list) and np.ndim(y) == 1):
        values = pd.Series(y).reset_index(drop=True)
    else:
        values = pd.Series(column_or_1d(np.asarray(y), warn=True))
    if len(values) != len(frame):
        raise DataError(f"X has {len(frame)} rows but y has {len(values)}.")
    frame = frame.drop(columns=name, errors="ignore")
    frame[name] = values
    return frame


def require(frame: pd.DataFrame, names: Iterable[str]) -> None:
    """Refuse a frame that lacks one of the columns, or has it twice."""
    have = list(frame.columns)
    for name in names:
        if have.count(name) > 1:
            raise DataError(f"The table has two columns named {name!r}. Rename or drop one.")
        if name in have:
            continue
        for header in have:
            for separator in ";\t,| ":
                parts = [part.strip("\"' ") for part in header.split(separator)]
                if name in parts and len(parts) > len(have):
                    raise DataError(
                        f"The table has no column {name!r}, but has one named {header!r}. It was "
                        f"read with the wrong separator: try pandas.read_csv(sep={separator!r})."
                    )
        advice = suggestion(name, have) or (
            " If it is in the index, call reset_index(); if the file has lines above its header, "
            "read it with skiprows=."
        )
        raise DataError(
            f"The table has no column {name!r}.{advice} Its columns are {listing(have)}."
        )


def require_rows(complete: int) -> None:
    if not complete:
        raise DataError("No row of the table is complete.")


def clean(frame: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """The named columns, each in the one form that its content calls for."""
    wanted = list(dict.fromkeys(names))
    require(frame, wanted)
    return pd.DataFrame({name: _clean(frame[name], name) for name in wanted}, index=frame.index)


def _clean(values: "pd.Series[Any]", name: str) -> "pd.Series[Any]":
    dtype = values.dtype
    if isinstance(dtype, pd.ArrowDtype) and pa.types.is_dictionary(dtype.pyarrow_dtype):
        declared = pd.Series(pa.array(values).to_pandas().array, index=values.index)
        values = declared if dtype.pyarrow_dtype.ordered else declared.astype(object)
    if isinstance(values.dtype, pd.CategoricalDtype):
        blank = [label for label in values.cat.categories if not str(label).strip()]
        return values.cat.remove_categories(blank) if blank else values
    kind = values.dtype.kind
    if kind == "c":
        raise DataError(f"Complex data not supported, as in column {name!r}.")
    if kind in "mM":
        return values
    if kind == "f":
        numbers = values.to_numpy(dtype=float, na_value=np.nan)
        if np.isinf(numbers).any():
            raise DataError(
                f"Column {name!r} holds infinity ({numbers[np.isinf(numbers)][0]}). "
                "Remove or correct those rows."
            )
        return pd.Series(numbers, index=values.index)
    if kind in "biu" and not values.hasnans:
        return values.astype(bool if kind == "b" else np.int64)
    return _clean_objects(values, name)


def _clean_objects(values: "pd.Series[Any]", name: str) -> "pd.Series[Any]":
    try:
        codes, found = pd.factorize(values)
    except TypeError:
        raise DataError(f"Column {name!r} holds lists or other containers. Expand it.") from None
    labels = [tidy(label) for label in found]
    blank = [isinstance(label, str) and not label.strip() for label in labels]
    present = [label for label, gap in zip(labels, blank, strict=True) if not gap]
    complete = not any(blank) and codes.min() >= 0
    numeric = all(isinstance(label, Real | Decimal) for label in present)
    if present and all(isinstance(label, date) for label in present):
        return pd.to_datetime(values, errors="coerce")
    spelled = [
        np.nan if gap else label if numeric else str(label)
        for label, gap in zip(labels, blank, strict=True)
    ]
    result = pd.Series(np.array([*spelled, np.nan], dtype=object)[codes], values.index, object)
    if not numeric:
        return result
    if present and all(isinstance(label, int) for label in present):
        truths = all(isinstance(label, bool) for label in present)
        if complete:
            return result.astype(bool if truths else np.int64)
        if truths or max(map(abs, present)) > 2**53:  # floats would lose these
            return result.astype("boolean" if truths else "Int64")
    return _clean(result.astype(float), name)


def blank_rows(frame: pd.DataFrame, suspects: NDArray[Any]) -> NDArray[Any]:
    """Which of the suspect rows hold nothing in any column."""
    blank = suspects.copy()
    if suspects.any():
        rows = frame[suspects].astype(object)
        empty = rows.isna() | rows.map(lambda cell: isinstance(cell, str) and not cell.strip())
        blank[suspects] = empty.all(axis=1).to_numpy()
    return blank


def gaps(
    table: pd.DataFrame, names: Iterable[str], among: NDArray[Any], drop: bool
) -> NDArray[Any]:
    """Which of the rows `among` lack one of the columns. Unless `drop`, any is an error."""
    lacking = np.zeros(len(table), dtype=bool)
    for name in names:
        missing = table[name].isna().to_numpy() & among
        if missing.any() and not drop:
            raise DataError(
                f"Column {name!r} has {missing.sum()} missing value(s) (NaN or blank), the first "
                f"at row {table.index[int(missing.argmax())]}. Fill them in, or pass "
                'missing="drop" to leave those rows out.'
            )
        lacking |= missing
    return lacking
