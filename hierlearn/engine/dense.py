"""The machine's linear algebra, with written gradients. Arguments are memory addresses."""

import math

from hierlearn.engine.memory import add_scaled, copy, dot, fill, floats, indices, integers
from hierlearn.engine.special import routine


@routine
def multiply(matrix: int, rows: int, columns: int, source: int, target: int, flip: int) -> None:
    """Add the product of a row-major matrix, or with `flip` its transpose, and a vector."""
    x, y = floats(source, 0), floats(target, 0)
    if flip:
        # Short stretches keep the target in cache while every row is added to it.
        for start in range(0, columns, 2048):
            count = min(2048, columns - start)
            for i in range(rows):
                add_scaled(floats(target, start), floats(matrix, i * columns + start), x[i], count)
    else:
        for i in range(rows):
            y[i] += dot(floats(matrix, i * columns), x, columns)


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


@routine
def _back_substitute(factor: int, order: int, size: int, vector: int) -> None:
    """Solve L' x = b in place for the first `size` entries; later entries are given values."""
    x = floats(vector, 0)
    for i in range(order - 1, -1, -1):
        row = floats(factor, i * (i + 1) // 2)
        if i < size:
            x[i] /= row[i]
        add_scaled(x, row, -x[i], min(i, size))


@routine
def integrate(source: int, target: int, factor: int, order: int, size: int) -> None:
    """See `values.gaussian_integral`. Leaves the partial Cholesky factor at `factor`."""
    packed = order * (order + 1) // 2
    copy(floats(factor, 0), floats(source, 0), packed)
    given = floats(source, packed - size)
    result = 0.0
    for i in range(order):
        row = floats(factor, i * (i + 1) // 2)
        for j in range(i + 1):
            other = floats(factor, j * (j + 1) // 2)
            entry = row[j] - dot(row, other, min(j, size))
            if j >= size:
                result -= (0.5 if i == j else 1.0) * entry * given[i] * given[j]
            elif j < i:
                entry /= other[j]
            else:
                entry = math.sqrt(entry)
                result -= math.log(entry)
            row[j] = entry
    floats(target, 0)[0] = result
    draw = factor + 8 * packed
    copy(floats(draw, 0), floats(source, packed + order - size), size)
    copy(floats(draw, size), floats(source, packed), order - size)
    _back_substitute(factor, order, size, draw)
    copy(floats(target, 1), floats(draw, 0), size)


@routine
def integrate_backward(gradient: int, weight: float, factor: int, order: int, size: int) -> None:
    """Add the integral's gradient; `integrate` must have run without noise."""
    packed = order * (order + 1) // 2
    mode = floats(factor, packed)
    inverse = factor + 8 * (packed + order)
    lower = floats(factor, 0)
    for j in range(size - 1, -1, -1):
        row = floats(inverse, j * size)
        rest, pivot = size - j - 1, lower[j * (j + 1) // 2 + j]
        beyond = floats(inverse, j * size + j + 1)
        fill(beyond, 0.0, rest)
        for k in range(j + 1, size):
            ratio = lower[k * (k + 1) // 2 + j] / pivot
            add_scaled(beyond, floats(inverse, k * size + j + 1), -ratio, rest)
        diagonal = 1 / pivot
        for k in range(j + 1, size):
            floats(inverse, k * size)[j] = row[k]
            diagonal -= row[k] * lower[k * (k + 1) // 2 + j]
        row[j] = diagonal / pivot
    given = floats(gradient, packed - size)
    for i in range(order):
        start = i * (i + 1) // 2
        target = floats(gradient, start)
        add_scaled(target, mode, -weight * mode[i], i)
        target[i] -= 0.5 * weight * mode[i] * mode[i]
        if i < size:
            add_scaled(target, floats(inverse, i * size), -weight, i)
            target[i] -= 0.5 * weight * floats(inverse, i * size)[i]
        for j in range(size, i + 1):
            given[i] -= weight * lower[start + j] * mode[j]
            if j < i:
                given[j] -= weight * lower[start + j] * mode[i]
