"""The weights with which a mixture of models predicts held-out units best."""

import numpy as np
from scipy.optimize import minimize
from scipy.sparse.csgraph import connected_components

from hierlearn.arrays import Array
from hierlearn.comparison.results import Elpd


def stacking_weights(results: list[Elpd]) -> Array:
    """Models that differ by Monte Carlo error alone share a weight, which that error would tip."""
    alike = np.array([[result.resembles(other) for other in results] for result in results])
    kinds = connected_components(alike)[1]
    terms = np.array([results[place].terms for place in np.unique(kinds, return_index=True)[1]])
    return np.asarray((_best_mixture(terms, results[0].copies) / np.bincount(kinds))[kinds])


def _best_mixture(terms: Array, copies: Array) -> Array:
    """The mixture of models (rows) that predicts best. ArviZ's cannot weigh the units."""
    # Whole groups have densities too small for a float; only each unit's ratios matter.
    densities, shares = np.exp(terms - terms.max(axis=0)), copies / copies.sum()

    def loss(weights: Array) -> tuple[float, Array]:
        # With this penalty, the best weights sum to 1 without a constraint.
        mixed = np.maximum(weights @ densities, 1e-100)
        return weights.sum() - shares @ np.log(mixed), 1 - densities @ (shares / mixed)

    start, options = np.full(len(terms), 1 / len(terms)), {"ftol": 1e-15, "gtol": 1e-10}
    found = minimize(loss, start, jac=True, bounds=[(1e-12, 1)] * len(terms), options=options).x
    return np.asarray(found / found.sum())
