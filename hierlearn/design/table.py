"""Tables as people have them, to clean ones.

A clean table has a fresh index and text column names. Each column is int64, float64, bool,
text (dtype object), a Categorical, or dates; a gap is NaN.
Integers too long for int64 count as text.
"""

from collections.abc import Iterable
from datetime import date
from decimal import Decimal
from numbers import Real

import numpy as np
import pandas as pd
import pyarrow as pa

from hierlearn.arrays import Array, PandasSeries
from hierlearn.design.labels import LARGEST_EXACT_FLOAT, tidy
from hierlearn.errors import DataError, listing, suggestion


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
        raise DataError(
            f"The table has no column {name!r}.{_advice(name, have)} "
            f"Its columns are {listing(have)}."
        )


def _advice(name: str, have: list[str]) -> str:
    if "x0" in have and have[:-1] == [f"x{i}" for i in range(len(have) - 1)]:
        return (
            " Its column names were lost, as in an array: pass a frame. Give transformers "
            "set_output(transform='pandas'); ensembles such as BaggingRegressor, and RFE, pass "
            "arrays on, so that only 'y ~ .' works in them."
        )
    for header in (column for column in have if column.endswith(f"__{name}")):
        return (
            f" Its column names were changed, as to {header!r}: give the ColumnTransformer "
            "verbose_feature_names_out=False."
        )
    return suggestion(name, have) or (
        " If it is in the index, call reset_index(); if the file has lines above its header, "
        "read it with skiprows=."
    )


def require_rows(complete: int) -> None:
    if not complete:
        raise DataError("No row of the table is complete.")


def clean(frame: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """The named columns, each in the one form that its content calls for."""
    wanted = list(dict.fromkeys(names))
    require(frame, wanted)
    return pd.DataFrame({name: _clean(frame[name], name) for name in wanted}, index=frame.index)


def _clean(values: PandasSeries, name: str) -> PandasSeries:
    dtype = values.dtype
    if isinstance(dtype, pd.ArrowDtype) and pa.types.is_dictionary(dtype.pyarrow_dtype):
        declared = pd.Series(pa.array(values).to_pandas().array, index=values.index)
        values = declared if dtype.pyarrow_dtype.ordered else declared.astype(object)
    if isinstance(values.dtype, pd.CategoricalDtype):
        spelled = pd.Index([str(tidy(label)) for label in values.cat.categories])
        if spelled.has_duplicates:
            raise DataError(
                f"Column {name!r} has two categories like {spelled[spelled.duplicated()][0]!r}, "
                "such as a number and its text. Convert it with astype(str)."
            )
        blank = [label for label in values.cat.categories if not str(label).strip()]
        return values.cat.remove_categories(blank) if blank else values
    kind = values.dtype.kind
    if kind == "c":
        raise DataError(f"Complex data not supported, as in column {name!r}.")
    if kind in "mM":
        return pd.Series(pa.array(values).to_pandas().array, index=values.index)
    if kind == "f":
        numbers = values.to_numpy(dtype=float, na_value=np.nan)
        if np.isinf(numbers).any():
            raise DataError(
                f"Column {name!r} holds infinity ({numbers[np.isinf(numbers)][0]}). "
                "Remove or correct those rows."
            )
        return pd.Series(numbers, index=values.index)
    if kind in "biu" and not values.hasnans and not (kind == "u" and values.max() >= 2**63):
        return values.astype(bool if kind == "b" else np.int64)
    return _clean_objects(values, name)


def _clean_objects(values: PandasSeries, name: str) -> PandasSeries:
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
        is_aware = any(getattr(label, "tzinfo", None) for label in present)
        return pd.to_datetime(values, errors="coerce", utc=is_aware)
    spelled = [
        np.nan if gap else label if numeric else str(label)
        for label, gap in zip(labels, blank, strict=True)
    ]
    result = pd.Series(np.array([*spelled, np.nan], dtype=object)[codes], values.index, object)
    if not numeric:
        return result
    if present and all(isinstance(label, int) for label in present):
        truths = all(isinstance(label, bool) for label in present)
        if max(map(abs, present)) >= 2**63:  # only Python's integers hold these
            return result
        if complete:
            return result.astype(bool if truths else np.int64)
        if truths or max(map(abs, present)) >= LARGEST_EXACT_FLOAT:  # floats would lose these
            return result.astype("boolean" if truths else "Int64")
    return _clean(result.astype(float), name)


def blank_rows(frame: pd.DataFrame, suspects: Array) -> Array:
    """Which of the suspect rows hold nothing in any column."""
    blank = suspects.copy()
    if suspects.any():
        rows = frame[suspects].astype(object)
        empty = rows.isna() | rows.map(lambda cell: isinstance(cell, str) and not cell.strip())
        blank[suspects] = empty.all(axis=1).to_numpy()
    return blank


def gaps(table: pd.DataFrame, names: Iterable[str], among: Array, drop: bool) -> Array:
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
