"""Algebra on small matrices whose entries are operands, and so on all components at once."""

import numpy as np

from hierlearn.arrays import Array
from hierlearn.engine.values import Operand, apply, data


def operands(numbers: Array) -> Array:
    """An array whose last axis is the components, as an array of operands."""
    flat = [data(row) for row in numbers.reshape(-1, numbers.shape[-1])]
    return np.array(flat, dtype=object).reshape(numbers.shape[:-1])


def posterior_root(prior_root: Array, information: Array) -> Array:
    """The Cholesky root of I + prior_root' information prior_root."""
    matrix = prior_root.T @ (information @ prior_root)
    root = np.full(matrix.shape, 0.0, dtype=object)
    for i, j in zip(*np.tril_indices(len(matrix)), strict=True):
        rest = matrix[i, j] - root[i, :j] @ root[j, :j] if j else matrix[i, j]
        root[i, j] = apply("sqrt", rest + 1.0) if i == j else rest * (1.0 / root[j, j])
    return root


def solve_lower(lower: Array, vector: Array) -> Array:
    result = vector.copy()
    for i in range(len(vector)):
        rest = vector[i] - lower[i, :i] @ result[:i] if i else vector[i]
        result[i] = rest * (1.0 / lower[i, i])
    return result


def solve_transposed(lower: Array, vector: Array) -> Array:
    return solve_lower(lower.T[::-1, ::-1], vector[::-1])[::-1]


def log_determinant(triangle: Array) -> Operand:
    # Logs of pairs halve the work; a product of more could overflow.
    diagonal = np.diag(triangle)
    return sum(apply("log", diagonal[i : i + 2].prod()) for i in range(0, len(diagonal), 2))
