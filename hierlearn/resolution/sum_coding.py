"""Coefficients as averages over the terms that they interact with."""

from collections.abc import Mapping

import numpy as np

from hierlearn.arrays import Array
from hierlearn.model.model import Model
from hierlearn.model.predictor import Predictor
from hierlearn.resolution.coefficients import centred_terms
from hierlearn.resolution.rows import ParameterRows


def averaging(model: Model, predictor: Predictor) -> Array:
    """Adds to each term's coefficients what the higher terms add to them on average.

    Other factors weigh equally and other numbers are at their means, as in a term test.
    """
    if not len(predictor.design.fixed):
        return np.eye(0)
    rows = ParameterRows.of(model, predictor)
    matrix = centred_terms(rows, is_jzs=False).from_reported.copy()
    for span in predictor.design.fixed.spans.values():
        matrix[span] = np.linalg.solve(matrix[np.ix_(span, span)], matrix[span])
    return matrix


def in_sum_coding(model: Model, named: Mapping[str, Array]) -> dict[str, Array]:
    """The rows of a summary, with the fixed coefficients averaged."""
    found, zero = dict(named), 0 * next(iter(named.values()))
    for each in (each for each in model.reported if not each.parameter.auxiliary):
        names = each.coefficient_names
        averaged = averaging(model, each.host) @ np.reshape(
            [named.get(name, zero) for name in names], (len(names), len(zero))
        )
        found |= {name: row for name, row in zip(names, averaged, strict=True) if name in named}
        found |= {name: named[name] - averaged[0] for name in each.parameter.thresholds}
    return found
