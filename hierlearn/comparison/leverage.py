"""Held-out sets without which some combination of coefficients has only its prior.

A factor level with one row is the common case. The posterior then has next to no draws where the
held-out one lies, and the Pareto check often fails to notice.
"""

import numpy as np
from scipy import sparse

from hierlearn.arrays import Array
from hierlearn.comparison.held_out import HeldOut
from hierlearn.comparison.local_parameters import Coordinate, find_local
from hierlearn.model.model import Model
from hierlearn.model.predictor import Predictor

FULL_LEVERAGE = 1 - 1e-6


def must_be_refitted(model: Model, held: HeldOut) -> Array:
    """The sets that alone inform more directions than they have coordinates to integrate out."""
    directions = np.sum(
        [_sole_directions(model, predictor, held) for predictor in model.predictors], axis=0
    )
    sets = np.flatnonzero(directions)
    for number, local in find_local(model, held, sets, None).items():
        directions[number] -= sum(isinstance(parameter, Coordinate) for parameter in local)
    return np.flatnonzero(directions > 0)


def _sole_directions(model: Model, predictor: Predictor, held: HeldOut) -> Array:
    """For each set, how many eigenvalues of its part of the hat matrix are 1."""
    index, counts = predictor.placed.index, np.zeros(len(held), dtype=int)
    if not len(predictor.prior):
        return counts
    columns = predictor.columns
    # A slot without a response informs nothing, unless its parameter acts on later trials.
    seen = model.layout.observed | predictor.parameter.every_trial
    units, slots = np.nonzero(
        (index >= 0) & (seen if index.shape[1] > 1 else seen.any(axis=1, keepdims=True))
    )
    uses = sparse.csr_array(
        (np.ones(len(units)), (units, index[units, slots])), shape=(len(index), len(columns))
    )
    gram = columns.T * (uses.T @ model.weights) @ columns
    sizes = np.sqrt(np.diag(gram)).clip(1e-300)
    values, vectors = np.linalg.eigh(gram / sizes / sizes[:, None])
    kept = values > 1e-9
    white = columns @ (vectors[:, kept] / np.sqrt(values[kept]) / sizes[:, None])
    members = held.members @ uses
    # The traces sum to the rank, so few sets pass this first test.
    for number in np.flatnonzero(members @ (white**2).sum(axis=1) > FULL_LEVERAGE):
        row_counts = members[[number]]
        weighted = white[row_counts.indices] * np.sqrt(row_counts.data)[:, None]
        counts[number] = (np.linalg.svdvals(weighted) ** 2 > FULL_LEVERAGE).sum()
    return counts
