"""Whatever holds a table or a response, as pandas."""

from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.utils import check_array, column_or_1d

from hierlearn.alerts import warn
from hierlearn.arrays import PandasSeries
from hierlearn.errors import DataError


def _foreign(X: Any) -> Any:
    """Columns or records as a frame, another library's frame or series in narwhals' wrapping."""
    if isinstance(X, pd.DataFrame | pd.Series | np.ndarray):
        return X
    if isinstance(X, Mapping) and not issparse(X):
        return _from_columns(X)
    if isinstance(X, list | tuple) and X and all(isinstance(row, Mapping) for row in X):
        return pd.DataFrame(list(X), dtype=object)  # as floats, long ids beside a gap would merge
    return nw.from_native(X, pass_through=True, allow_series=True)


def _from_columns(columns: Mapping[Any, Any]) -> pd.DataFrame:
    """A single value fills its column, and only such values make one row."""
    lengths = {name: len(x) for name, x in columns.items() if pd.api.types.is_list_like(x)}
    if len(set(lengths.values())) > 1:
        raise DataError(f"The columns of X must be equally long, but their lengths are {lengths}.")
    # Like y, columns are matched by position, whatever index they have.
    typed = {
        name: pd.Series(x, dtype=object if isinstance(x, list) else None).reset_index(drop=True)
        for name, x in columns.items()
        if name in lengths
    }
    return pd.DataFrame({**columns, **typed} if lengths else [columns])


def is_frame(X: Any) -> bool:
    """Whether X has named columns."""
    return isinstance(_foreign(X), pd.DataFrame | nw.DataFrame)


def column_names(X: Any) -> list[str]:
    """Those that `as_frame` gives, without converting a frame."""
    return list(map(str, (_foreign(X) if is_frame(X) else as_frame(X)).columns))


def _converted(values: nw.Series[Any]) -> PandasSeries:
    dtype = values.dtype
    # pandas would turn integers with a gap into floats, which merge long ids.
    is_whole = (
        dtype.is_integer() and not values.null_count() and dtype not in (nw.Int128, nw.UInt128)
    )
    if dtype == nw.Enum:  # the one type that says that its order is meant
        return pd.Series(pd.Categorical(values.to_list(), list(dtype.categories), ordered=True))  # type: ignore[attr-defined]
    if dtype == nw.Categorical:
        return pd.Series(values.to_list(), dtype="category")
    if is_whole or dtype.is_float():
        return pd.Series(values.to_numpy())
    return pd.Series(values.to_list(), dtype=object)


def _unmasked(array: Any) -> Any:
    if not np.ma.is_masked(array):
        return array
    return array.astype(float if array.dtype.kind in "biuf" else object).filled(np.nan)


def as_frame(X: Any) -> pd.DataFrame:
    """A frame, or an array with columns x0, x1, ..., with a fresh index and text column names."""
    X = _foreign(X)
    if isinstance(X, nw.LazyFrame):
        raise DataError("X is a lazy frame, but must be a table. Call X.collect().")
    if isinstance(X, pd.Series | nw.Series):
        raise DataError(
            "X is a Series, but must be a table. For one row write df.iloc[[0]], and for one "
            "column df[['x']]."
        )
    if isinstance(X, nw.DataFrame):
        X = pd.DataFrame({name: _converted(X[name]) for name in X.columns})
    if not isinstance(X, pd.DataFrame):
        array = check_array(_unmasked(X), dtype="numeric", ensure_all_finite=False)
        return pd.DataFrame(array, columns=[f"x{i}" for i in range(array.shape[1])])
    if not len(X):
        raise DataError("The table has no rows.")
    if isinstance(X.columns, pd.MultiIndex):
        raise DataError(
            f"The table's columns have several levels, as in {X.columns[0]!r}. Flatten them: "
            "df.columns = ['_'.join(filter(None, parts)) for parts in df.columns]."
        )
    return pd.DataFrame(
        X.set_axis(pd.RangeIndex(len(X))).set_axis(list(map(str, X.columns)), axis=1)
    )


def _as_series(y: Any) -> PandasSeries:
    y = _foreign(y)
    if isinstance(y, nw.Series):
        return _converted(y).rename(y.name)
    if isinstance(y, nw.DataFrame):
        y = as_frame(y)
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        return y.iloc[:, 0]
    # NumPy would spell a gap in a list of labels as the label "nan".
    if isinstance(y, pd.Series | pd.Categorical) or (isinstance(y, list) and np.ndim(y) == 1):
        return pd.Series(y)
    return pd.Series(column_or_1d(np.asarray(_unmasked(y)), warn=True))


def with_response(X: Any, name: str, y: Any) -> tuple[pd.DataFrame, list[str]]:
    """X with y, matched by position, as its response column; and the column that y came from."""
    frame, values = as_frame(X), _as_series(y)
    if len(values) != len(frame):
        raise DataError(f"X has {len(frame)} rows but y has {len(values)}.")
    is_labelled = isinstance(X, pd.DataFrame) and isinstance(y, pd.Series | pd.DataFrame)
    if is_labelled and not y.index.equals(X.index) and y.index.isin(X.index).all():
        warn(
            "y has the index labels of X in another order. Rows are matched by position; to "
            "match them by label, pass y.loc[X.index]."
        )
    values, namesake = values.reset_index(drop=True), str(values.name)
    is_copy = list(frame.columns).count(namesake) == 1 and _same(frame[namesake], values)
    frame = frame.drop(columns=name, errors="ignore")
    frame[name] = values
    return frame, [namesake] * is_copy


def _same(first: PandasSeries, second: PandasSeries) -> bool:
    left, right = (
        values.astype(object).where(values.notna(), None).tolist() for values in (first, second)
    )
    return bool(left == right)
