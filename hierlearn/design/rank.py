"""Which combinations of a design's columns the rows determine."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

RANK_TOLERANCE = 1e-7  # R's


def singular_values(columns: NDArray[Any], shares: NDArray[Any]) -> tuple[NDArray[Any], ...]:
    """All singular values, zeros included, and right vectors of the row-weighted columns."""
    triangle = np.linalg.qr(columns * np.sqrt(shares)[:, None], mode="r")
    _, values, vectors = np.linalg.svd(triangle)
    return np.pad(values, (0, len(vectors) - len(values))), vectors


def regression(
    parts: list[NDArray[Any]], target: NDArray[Any], weights: NDArray[Any]
) -> list[NDArray[Any]]:
    """Least-squares coefficients for each of some sets of columns."""
    root = np.sqrt(weights)[:, None]
    columns = np.hstack(parts) * root
    sizes = np.linalg.norm(columns, axis=0)
    sizes[sizes == 0] = 1.0
    found = np.linalg.lstsq(columns / sizes, target * root, RANK_TOLERANCE)[0] / sizes[:, None]
    return np.split(found, np.cumsum([own.shape[1] for own in parts])[:-1])
