"""Held-out densities of a normal model's rows, with their own effects integrated out.

Along any fixed line through a draw's effects the posterior is normal. Each row takes the direction
in which it pulls its own effects. Integrating along it removes most of the row's leverage, which
makes the importance weights even, and needs no decomposition of the whole model.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from hierlearn.arrays import Array, row_chunks, spaced
from hierlearn.constants import HALF_LOG_TWO_PI
from hierlearn.model.draws import Draws
from hierlearn.model.model import Model
from hierlearn.prediction.predictive import log_mean

# The leverage that stays in the draws is the weights' Pareto k. From 0.5 they have no variance.
HIGHEST_LEVERAGE, USUAL_DRAWS = 0.3, 250
HIGHEST_RARE_LEVERAGE, RARE_DRAWS = 0.5, 40
RIGID = 1e200  # the curvature for a row that has no effects to move


class Scored(NamedTuple):
    """Held-out log densities by draws, whether to trust them, and the log density when fitted."""

    sets: Array
    densities: Array
    is_sound: Array
    fitted: Array


def row_densities(
    model: Model, draws: Draws, rows: Array, residual: Array, variance: Array | float, inside: bool
) -> Array:
    """Given the predictor's residual and variance, which the row has informed if it is `inside`."""
    noise = _noise(model, draws, rows)
    if inside:
        share = np.maximum(1 - variance / noise, 1e-14)
        total = noise * share
        logs = np.log(share, out=share)
    else:
        total = noise + variance
        logs = np.log(noise / total)
    densities = np.square(residual)
    densities /= total
    densities -= logs
    densities *= -0.5
    densities -= np.log(noise) / 2 + HALF_LOG_TWO_PI
    densities += model.data["log_jacobian"][rows]
    return np.asarray(densities)


def _noise(model: Model, draws: Draws, rows: Array) -> Array:
    known = model.known_sds
    return (draws.scalars[str(model.residual_sd)] if known is None else known[rows, None]) ** 2


class Conditional:
    """Effects are in working coding, and `places` holds each row's own among all of them."""

    def __init__(self, model: Model, draws: Draws) -> None:
        (predictor,) = model.predictors
        self.model, self.draws, matrices = model, draws, predictor.placed.matrices
        self.fixed, self.coefficients = matrices.fixed, draws.coefficients[predictor.name]
        self.target = model.data["y"][:, 0] - matrices.offset
        none = np.empty((len(self.target), 0), int)
        self.places = np.hstack([none, *(term.positions.T[term.codes] for term in model.effects)])
        slopes = np.hstack([none, *(term.slopes for term in model.effects)], dtype=float)
        self.columns, self.effects = self._spread(slopes), draws.working_effects(model)
        weighted = (self.columns * model.precisions[:, None]).T.tocsr()
        gram = (weighted @ self.columns).sorted_indices()
        scale = draws.scalars[name] ** -2 if (name := model.residual_sd) else np.ones(draws.count)
        # Of the log posterior in the effects; `_add_priors` completes it.
        self.gradient = (weighted @ self.fixed) @ -self.coefficients
        self.gradient += (weighted @ self.target)[:, None]
        self.gradient -= gram @ self.effects
        self.gradient *= scale
        precisions, typical = self._add_priors()
        self.precisions = np.vstack([scale, *precisions])
        # Leverage can be near 1 in a few draws alone, as where sigma approaches 0. So those with
        # each effect's lowest and highest precision against the noise are checked by themselves.
        ratios = [x / scale for each in precisions for x in each[:: math.isqrt(len(each)) + 1]]
        order = np.argsort(np.reshape(ratios, (-1, draws.count)), axis=1)
        self.rare = np.vstack([order[:, :RARE_DRAWS], order[:, -RARE_DRAWS:]])
        self.usual = spaced(np.arange(draws.count), USUAL_DRAWS)
        self._aim(slopes, gram, block_diag(np.empty((0, 0)), *typical) / np.median(scale))

    def _spread(self, values: Array) -> Any:
        """Sparse rows by all effects, from a value for each of a row's own."""
        ends = np.arange(len(values) + 1) * values.shape[1]
        shape = (len(values), self.model.effect_count)
        return sparse.csr_array((values.ravel(), self.places.ravel(), ends), shape)

    def _add_priors(self) -> tuple[list[Array], list[Array]]:
        """Returns each term's prior precision, as entries by draws, and a typical one."""
        precisions, typical = [], []
        for term in self.model.effects:
            root = np.linalg.solve(term.basis, self.draws.root_of(term).transpose(2, 0, 1))
            inverse = np.linalg.inv(root)
            precision = np.einsum("sca,scb->abs", inverse, inverse)
            span = slice(term.start, term.start + term.positions.size)
            effects = self.effects[span].reshape(*term.positions.shape, -1)
            self.gradient[span] -= np.einsum("abs,bjs->ajs", precision, effects).reshape(
                term.positions.size, -1
            )
            precisions.append(precision.reshape(-1, len(root)))
            sizes = np.einsum("sab,sab->s", root, root)  # their mean need not exist
            shape = np.einsum("sac,sbc,s->ab", root, root, 1 / sizes) / len(root)
            typical.append(np.linalg.inv(shape * np.median(sizes)))
        return precisions, typical

    def _aim(self, slopes: Array, gram: Any, prior: Array) -> None:
        """Directions that move each row's predictor by 1, and their `loadings` on `precisions`."""
        count, width = slopes.shape
        directions, curvature = np.zeros(slopes.shape), np.full(count, RIGID)
        moved = np.flatnonzero(slopes.any(axis=1))
        for rows in (moved[chunk] for chunk in row_chunks(len(moved), width**2)):
            places = self.places[rows]
            pairs = np.repeat(places, width, axis=1).ravel(), np.tile(places, width).ravel()
            local = gram[pairs].reshape(-1, width, width)
            pulled = np.linalg.solve(local + prior, slopes[rows, :, None])[..., 0]
            directions[rows] = pulled = pulled / np.vecdot(pulled, slopes[rows])[:, None]
            curvature[rows] = np.einsum("ia,iab,ib->i", pulled, local, pulled)
        ends = np.cumsum([len(term.positions) for term in self.model.effects], dtype=int)
        products = (x[:, :, None] * x[:, None] for x in np.split(directions, ends, axis=1))
        self.loadings = np.column_stack([curvature, *(x.reshape(count, -1) for x in products)])
        self.directions = self._spread(directions)

    def __call__(self, rows: Array) -> Scored:
        model, draws = self.model, self.draws
        residual = self.fixed[rows] @ -self.coefficients
        residual += self.target[rows, None]
        residual -= self.columns[rows] @ self.effects
        fitted = log_mean(row_densities(model, draws, rows, residual, 0.0, inside=False))
        variance = 1 / (self.loadings[rows] @ self.precisions)
        residual -= variance * (self.directions[rows] @ self.gradient)
        densities = row_densities(model, draws, rows, residual, variance, inside=True)
        noise = np.broadcast_to(_noise(model, draws, rows), residual.shape)

        def leverage(some: Array) -> Array:
            with np.errstate(all="ignore"):
                deviates = residual[:, some] / np.sqrt(noise[:, some] - variance[:, some])
                return np.asarray(deviates.var(axis=-1))

        is_sound = (leverage(self.rare) <= HIGHEST_RARE_LEVERAGE).all(axis=1)
        return Scored(
            rows, densities, is_sound & (leverage(self.usual) <= HIGHEST_LEVERAGE), fitted
        )
