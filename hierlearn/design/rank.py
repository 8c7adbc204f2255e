"""Linear algebra on a design's columns, a chunk of rows at a time."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from hierlearn.arrays import Array, row_chunks

RANK_TOLERANCE = 1e-7  # R's


def root_mean_squares(columns: Array, shares: Array) -> Array:
    return np.sqrt(np.einsum("r,rc,rc->c", shares, columns, columns))


def triangle(chunks: Iterable[Array]) -> Array:
    """R of the QR decomposition of the chunks, stacked."""
    found = None
    for chunk in chunks:
        found = np.linalg.qr(chunk if found is None else np.vstack([found, chunk]), mode="r")
    return np.asarray(found)


def singular_values(
    columns: Array, shares: Array, sizes: Any = 1.0, centre: Any = 0.0
) -> tuple[Array, Array]:
    """All singular values, zeros included, and right vectors of (columns - centre) / sizes."""
    root = np.sqrt(shares)[:, None]
    chunks = ((columns[rows] - centre) * root[rows] for rows in row_chunks(*columns.shape))
    _, values, vectors = np.linalg.svd(triangle(chunks) / sizes)
    return np.pad(values, (0, len(vectors) - len(values))), vectors


def regression(parts: list[Array], target: Array, weights: Array) -> list[Array]:
    """Least-squares coefficients for each of some sets of columns."""
    root, ends = np.sqrt(weights)[:, None], np.cumsum([part.shape[1] for part in parts])
    both = triangle(
        np.hstack([part[rows] for part in (*parts, target)]) * root[rows]
        for rows in row_chunks(len(target), ends[-1] + target.shape[1])
    )
    columns, target = np.split(both, ends[-1:], axis=1)
    sizes = np.linalg.norm(columns, axis=0)
    sizes[sizes == 0] = 1.0
    found = np.linalg.lstsq(columns / sizes, target, RANK_TOLERANCE)[0] / sizes[:, None]
    return np.split(found, ends[:-1])
