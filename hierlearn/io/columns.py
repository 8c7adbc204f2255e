"""How a table's columns are stored."""

from typing import Any

import numpy as np
import pandas as pd

from hierlearn.arrays import Array, PandasSeries
from hierlearn.design.labels import tidy


def stored_column(values: PandasSeries) -> tuple[dict[str, Any], Array]:
    """A description and numbers: the column's own, or codes into its labels."""
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "bif":
        return {}, values.to_numpy()
    if isinstance(values.dtype, pd.CategoricalDtype):
        labels = [tidy(label) for label in values.cat.categories]
        return {"labels": labels, "ordered": bool(values.cat.ordered)}, values.cat.codes.to_numpy()
    if values.dtype.kind in "mM":
        codes, found = pd.factorize(values, sort=True)
        return {"labels": list(map(str, found)), "ordered": False}, codes
    codes, found = pd.factorize(values)
    return {"labels": [tidy(label) for label in found]}, codes


def restored_column(description: dict[str, Any], values: Array) -> Any:
    """The inverse of `stored_column`."""
    if "labels" not in description:
        return values
    if "ordered" in description:
        return pd.Categorical.from_codes(values, description["labels"], description["ordered"])
    return np.array([*description["labels"], np.nan], dtype=object)[values]
