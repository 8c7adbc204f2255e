"""Held-out densities of a normal model's rows, with their own effects integrated out.

Along any fixed line through a draw's effects the posterior is normal. Each row takes the direction
in which it pulls its own effects. Integrating along it removes most of the row's leverage, which
makes the importance weights even, and needs no decomposition of the whole model.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from hierlearn.arrays import Array, row_chunks, spaced
from hierlearn.constants import HALF_LOG_TWO_PI
from hierlearn.forms.cross_products import effect_columns
from hierlearn.model.draws import Draws
from hierlearn.model.effects import Effects
from hierlearn.model.model import Model
from hierlearn.parallel import in_threads
from hierlearn.prediction.evaluation import Evaluation
from hierlearn.prediction.population import Population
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
    noise, densities = _noise(model, draws, rows), np.square(residual)
    logs = np.log(noise)
    constant = -logs / 2 - HALF_LOG_TWO_PI
    if inside:
        left = np.maximum(noise - variance, 1e-14 * noise)
        densities /= left
        densities -= np.log(left, out=left)
        densities *= -0.5
        constant = constant - logs / 2
    else:
        densities *= -0.5 / (noise + variance)
        constant = constant - np.log1p(variance / noise) / 2
    densities += constant
    if (jacobian := model.data["log_jacobian"][rows]).any():
        densities += jacobian
    return np.asarray(densities)


def _noise(model: Model, draws: Draws, rows: Array) -> Array:
    known = model.known_sds
    return (draws.scalars[str(model.residual_sd)] if known is None else known[rows, None]) ** 2


def _prior_precision(draws: Draws, term: Effects) -> Array:
    """Columns by columns by draws, in working coding."""
    inverse = np.linalg.inv(np.linalg.solve(term.basis, draws.root_of(term).transpose(2, 0, 1)))
    return np.ascontiguousarray((inverse.mT @ inverse).transpose(1, 2, 0))


class Conditional:
    """Scores chunks of the training rows. Effects are in working coding."""

    def __init__(self, population: Population) -> None:
        self.model, self.draws = model, draws = population.model, population.draws
        self.evaluation = Evaluation(population, model.layout, "distribution")
        columns = effect_columns(model)
        weighted = (columns[:, :-1] * model.precisions[:, None]).T.tocsr()
        gram = (weighted @ columns[:, :-1]).sorted_indices()
        scale = draws.scalars[name] ** -2 if (name := model.residual_sd) else np.ones(draws.count)
        priors = [_prior_precision(draws, term) for term in model.effects]
        self.precisions = np.vstack([scale, *(x.reshape(-1, draws.count) for x in priors)])
        self.gradient = self._gradient(weighted, gram, scale, priors)
        # The stiffest draws rule this mean, so directions avoid effects whose SD may be 0.
        stiffness = block_diag(np.empty((0, 0)), *((x / scale).mean(axis=2) for x in priors))
        self.directions, self.loadings = self._aim(columns, gram, stiffness)
        # Leverage can be near 1 in a few draws alone, as where sigma approaches 0. So those with
        # each effect's lowest and highest precision against the noise are checked by themselves.
        ratios = [x / scale for each in priors for x in each.diagonal().T]
        order = np.argsort(np.reshape(ratios, (-1, draws.count)), axis=1)
        self.rare = np.vstack([order[:, :RARE_DRAWS], order[:, -RARE_DRAWS:]])
        self.usual = spaced(np.arange(draws.count), USUAL_DRAWS)

    def _gradient(self, weighted: Any, gram: Any, scale: Array, priors: list[Array]) -> Array:
        """Of the log posterior, as effects by draws."""
        model, (predictor,) = self.model, self.model.predictors
        matrices = predictor.placed.matrices
        pull = weighted @ (model.data["y"][:, 0] - matrices.offset)
        against = weighted @ matrices.fixed
        gradient = np.empty((model.effect_count, self.draws.count))

        def fill(chunk: slice) -> None:
            draws = self.draws[chunk]
            effects = draws.working_effects(model)
            part = pull[:, None] - against @ draws.coefficients[predictor.name] - gram @ effects
            part *= scale[chunk]
            for term, prior in zip(model.effects, priors, strict=True):
                for places, entries in zip(term.positions, prior[..., chunk], strict=True):
                    part[term.positions] -= entries[:, None] * effects[places]
            gradient[:, chunk] = part

        chunks = row_chunks(self.draws.count, 8 * model.effect_count)  # to stay in the caches
        list(in_threads(fill, chunks, self.evaluation.population.n_jobs))
        return gradient

    def _aim(self, columns: Any, gram: Any, prior: Array) -> tuple[Any, Array]:
        """Directions that move each row's predictor by 1, and their loadings on `precisions`.

        A row's direction solves the equations of its own effects, with all others held still.
        """
        count, width = shape = columns.shape[0], len(prior)
        places, slopes = columns.indices.reshape(shape), columns.data.reshape(shape)
        directions, curvature = np.zeros(shape), np.full(count, RIGID)
        moved = np.flatnonzero(slopes.any(axis=1))
        for rows in (moved[chunk] for chunk in row_chunks(len(moved), width**2)):
            pairs = np.repeat(places[rows], width).ravel(), np.tile(places[rows], width).ravel()
            local = gram[pairs].reshape(-1, width, width)
            pulled = np.linalg.solve(local + prior, slopes[rows, :, None])[..., 0]
            directions[rows] = pulled = pulled / np.vecdot(pulled, slopes[rows])[:, None]
            curvature[rows] = np.einsum("ia,iab,ib->i", pulled, local, pulled)
        ends = np.cumsum([len(term.positions) for term in self.model.effects], dtype=int)
        products = (x[:, :, None] * x[:, None] for x in np.split(directions, ends, axis=1))
        entries = directions.ravel(), columns.indices, columns.indptr
        return (
            sparse.csr_array(entries, (count, self.model.effect_count)),
            np.column_stack([curvature, *(x.reshape(count, -1) for x in products)]),
        )

    def __call__(self, rows: Array) -> Scored:
        model, draws = self.model, self.draws
        (linear,) = self.evaluation.parameters(rows).values()
        residual = model.data["y"][rows] - linear[:, 0]
        fitted = log_mean(row_densities(model, draws, rows, residual, 0.0, inside=False))
        variance = self.loadings[rows] @ self.precisions
        np.reciprocal(variance, out=variance)
        pull = self.directions[rows] @ self.gradient
        residual -= np.multiply(variance, pull, out=pull)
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
