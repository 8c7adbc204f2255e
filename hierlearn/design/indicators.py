"""Indicator columns that together are one factor, as `pandas.get_dummies` makes them."""

from collections.abc import Mapping

import numpy as np

from hierlearn.arrays import Array


def exclusive_sets[T](indicators: Mapping[T, Array]) -> list[tuple[list[T], int]]:
    """Sets of which no two are ever true together, each with the number of levels that it makes."""
    sets: list[tuple[list[T], Array]] = []
    for key, own in indicators.items():
        for members, covered in sets:
            if not (covered & own).any():
                members.append(key)
                covered |= own
                break
        else:
            sets.append(([key], np.array(own)))
    return [(own, len(own) + (not covered.all())) for own, covered in sets if len(own) > 1]
