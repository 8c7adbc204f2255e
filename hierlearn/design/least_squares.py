"""Least squares on a whole design, group terms included, without forming its matrix."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, lsmr

from hierlearn.arrays import Array
from hierlearn.design import table as tables
from hierlearn.design.expressions import Scope
from hierlearn.design.formula import Formula
from hierlearn.design.predictor import Design
from hierlearn.design.rank import root_mean_squares
from hierlearn.design.weights import weights_of

MOST_ITERATIONS = 500
FEWEST_SPARE = 0.1  # of the rows, that the columns must leave for a residual SD to mean anything


def design_operator(
    fixed: Array, groups: Iterable[tuple[Array, Array]], weights: Array
) -> LinearOperator:
    """From each group term's columns and codes. It scales `fixed` in place.

    Columns have unit length. Groups of one row are left out, since they stand in for the noise.
    """
    rows, root = np.arange(len(weights)), np.sqrt(weights)
    sizes = root_mean_squares(fixed, weights)
    fixed /= np.where(sizes, sizes, 1.0)
    parts = [sparse.csr_array((len(rows), 0))]
    for slopes, codes in groups:
        for slope in slopes.T if np.bincount(codes, weights).max() > 1 else ():
            lengths = np.sqrt(np.bincount(codes, weights * slope**2))[codes]
            parts.append(sparse.csr_array((slope / np.where(lengths, lengths, 1.0), (rows, codes))))
    matrix, width = sparse.hstack(parts, format="csr"), fixed.shape[1]
    turned = matrix.T
    return LinearOperator(
        (len(rows), width + matrix.shape[1]),
        lambda x: root * (fixed @ x[:width] + matrix @ x[width:]),
        lambda r: np.concatenate([(root * r) @ fixed, turned @ (root * r)]),
        dtype=float,
    )


def residual_spread(y: Array, table: pd.DataFrame, formula: Formula) -> float:
    """The SD that a formula leaves of y, or if it leaves too little to tell, that of y itself."""
    kept = table[list(formula.columns)].notna().all(axis=1).to_numpy() & (weights_of(table) > 0)
    tables.require_rows(int(kept.sum()))
    y, weights = y[kept], weights_of(table)[kept]
    table = tables.clean(table[kept], formula.columns)
    design = Design.learn(formula, Scope(table, frequencies=weights))
    matrices = design.encode(table)
    y = y - matrices.offset
    centred = y - np.average(y, weights=weights)
    spread = float(np.sqrt(np.average(centred**2, weights=weights)))
    groups = zip(matrices.slopes, matrices.codes, strict=True)
    operator = design_operator(matrices.fixed, groups, weights)
    spare = weights.sum() - operator.shape[1]
    if not operator.shape[1] or spare < FEWEST_SPARE * weights.sum():
        return spread
    target = np.sqrt(weights) * (centred if design.fixed.atom(()) else y)
    left = lsmr(operator, target, atol=1e-8, btol=0, conlim=0, maxiter=MOST_ITERATIONS)[3]
    return float(np.clip(left / np.sqrt(spare), 1e-6 * spread, spread))
