"""The machine's linear algebra, with written gradients. Arguments are memory addresses.

Each row of a dense matrix is padded with zeros to whole packs.
"""

import math
from typing import Any

import numpy as np

from hierlearn.engine.memory import add_scaled, copy, dot, fill, floats, indices, integers
from hierlearn.engine.packs import PACK, do_not_unroll, first, load, padded, spread, store
from hierlearn.engine.special import log, routine

AT_ONCE = 4  # rows


@routine
def _add_rows(
    target: Any, count: int, matrix: int, stride: int, rows: int, weights: Any, step: int
) -> None:
    """Add the start of each row times its weight. `step` parts the weights."""
    do_not_unroll()
    together = rows - rows % AT_ONCE
    for k in range(0, together, AT_ONCE):
        a, b = spread(weights[k * step]), spread(weights[(k + 1) * step])
        c, d = spread(weights[(k + 2) * step]), spread(weights[(k + 3) * step])
        row = floats(matrix, k * stride)
        for i in range(0, count, PACK):
            upper = a * load(row, i) + b * load(row, i + stride)
            lower = c * load(row, i + 2 * stride) + d * load(row, i + 3 * stride)
            store(target, i, load(target, i) + first(count - i, upper + lower))
    for k in range(together, rows):
        add_scaled(target, floats(matrix, k * stride), weights[k * step], count)


@routine
def multiply(matrix: int, rows: int, columns: int, source: int, target: int, flip: int) -> None:
    """Add the product of a matrix, or with `flip` its transpose, and a vector."""
    do_not_unroll()
    x, y, stride = floats(source, 0), floats(target, 0), padded(columns)
    if flip:
        _add_rows(y, columns, matrix, stride, rows, x, np.int64(1))
    else:
        for i in range(rows):
            y[i] += dot(floats(matrix, i * stride), x, columns)


@routine
def multiply_sparse(parts: int, rows: int, source: int, target: int, flip: int) -> None:
    """As `multiply`. `parts` holds the addresses of a CSR matrix's ends, columns and entries."""
    x, y, addresses = floats(source, 0), floats(target, 0), integers(parts, 0)
    ends = integers(addresses[0], 0)
    for i in range(rows):
        where, row = indices(addresses[1], ends[i]), floats(addresses[2], ends[i])
        count = ends[i + 1] - ends[i]
        if flip:
            scale = x[i]
            for k in range(count):
                y[where[k]] += scale * row[k]
        else:
            even = odd = 0.0  # two sums, which need not wait for each other
            for k in range(0, count - 1, 2):
                even += row[k] * x[where[k]]
                odd += row[k + 1] * x[where[k + 1]]
            y[i] += even + odd + (row[count - 1] * x[where[count - 1]] if count % 2 else 0.0)


def room_to_integrate(order: int) -> int:
    """For a factor, a draw and an inverse."""
    return (2 * order + 1) * padded(order)


@routine
def integrate(source: int, target: int, factor: int, order: int, size: int) -> None:
    """See `values.gaussian_integral`. Leaves the upper Cholesky factor at `factor`, and the draw.

    The rows of the given entries hold what the others leave of the matrix.
    """
    do_not_unroll()
    packed, stride = order * (order + 1) // 2, padded(order)
    upper, draw = floats(factor, 0), floats(factor, order * stride)
    fill(upper, 0.0, (order + 1) * stride)
    for i in range(order):
        for j in range(i + 1):
            upper[j * stride + i] = -floats(source, i * (i + 1) // 2)[j]
    copy(floats(factor, order * stride + size), floats(source, packed), order - size)
    result = 0.0
    for j in range(order):
        left = j & -PACK
        row, above = floats(factor, j * stride + left), floats(factor, j)
        _add_rows(row, order - left, factor + 8 * left, stride, min(j, size), above, stride)
        pivot = -row[j - left]
        if j < size:
            result -= 0.5 * log(pivot)
            scale = spread(-1 / math.sqrt(pivot))
            for i in range(0, order - left, PACK):
                store(row, i, scale * load(row, i))
        else:
            for i in range(j, order):
                result += (0.5 if i == j else 1.0) * row[i - left] * draw[i] * draw[j]
    noise, results = floats(source, packed + order - size), floats(target, 0)
    for j in range(size - 1, -1, -1):
        left = j & -PACK
        later = dot(
            floats(factor, j * stride + left), floats(factor, order * stride + left), order - left
        )
        results[j + 1] = draw[j] = (noise[j] - later) / upper[j * stride + j]
    results[0] = result


@routine
def integrate_backward(gradient: int, weight: float, factor: int, order: int, size: int) -> None:
    """Add the integral's gradient; `integrate` must have run without noise."""
    do_not_unroll()
    stride = padded(order)
    upper, mode = floats(factor, 0), floats(factor, order * stride)
    inverse = factor + 8 * (order + 1) * stride
    fill(floats(inverse, 0), 0.0, order * stride)
    for j in range(size - 1, -1, -1):
        left, after = j & -PACK, j + 1
        row, scale = floats(inverse, j * stride + left), 1 / upper[j * stride + j]
        below, weights = inverse + 8 * (after * stride + left), floats(factor, j * stride + after)
        _add_rows(row, size - left, below, stride, size - after, weights, np.int64(1))
        for i in range(0, size - left, PACK):
            store(row, i, spread(-scale) * load(row, i))
        along = dot(row, floats(factor, j * stride + left), size - left)
        for k in range(after, size):
            floats(inverse, k * stride)[j] = row[k - left]
        row[j - left] = (scale - along) * scale
    given = floats(gradient, order * (order + 1) // 2 - size)
    for i in range(order):
        target, row = floats(gradient, i * (i + 1) // 2), floats(inverse, i * stride)
        add_scaled(row, mode, mode[i], i + 1)
        for j in range(i):
            target[j] -= weight * row[j]
        target[i] -= 0.5 * weight * row[i]
        for j in range(size, i + 1):
            given[i] += weight * upper[j * stride + i] * mode[j]
            if j < i:
                given[j] += weight * upper[j * stride + i] * mode[i]
