"""Indicator columns that together are one factor, as `pandas.get_dummies` makes them."""

from collections.abc import Mapping

import numpy as np

from hierlearn.arrays import Array


def exclusive_sets[T](indicators: Mapping[T, Array]) -> list[tuple[list[T], int]]:
    """Sets of which no two are ever true together, each with the number of levels that it makes."""
    sets: list[tuple[list[T], Array]] = []
    for key, indicator in indicators.items():
        for members, covered in sets:
            if not (covered & indicator).any():
                members.append(key)
                covered |= indicator
                break
        else:
            sets.append(([key], np.array(indicator)))
    return [
        (members, len(members) + (not covered.all()))
        for members, covered in sets
        if len(members) > 1
    ]
