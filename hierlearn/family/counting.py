"""Reads a column that counts something."""

import numpy as np
import pandas as pd

from hierlearn.arrays import Array
from hierlearn.design.expressions import Scope
from hierlearn.design.syntax import Node
from hierlearn.errors import DataError

PROPORTION_REMEDY = "Turn a proportion into a count by multiplying it by its trials."


def whole_numbers(table: pd.DataFrame, node: Node, remedy: str = PROPORTION_REMEDY) -> Array:
    """A column or expression that counts something."""
    numbers = Scope(table).vector(node)
    whole = np.round(numbers)
    wrong = (whole < 0) | (np.abs(numbers - whole) > 1e-8)
    if wrong.any():
        raise DataError(
            f"{node.label!r} must count, in whole numbers from 0, but has {numbers[wrong][0]:g}. "
            f"Correct those rows. {remedy}"
        )
    return whole
