"""Held-out densities of any model, with each set's own parameters integrated out.

Given its own effects a group predicts itself too well, and importance sampling cannot undo that.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from hierlearn.arrays import Array
from hierlearn.comparison.held_out import HeldOut
from hierlearn.comparison.local_parameters import LocalParameter, find_local
from hierlearn.constants import HALF_LOG_TWO_PI
from hierlearn.model.draws import Draws
from hierlearn.prediction.evaluation import Evaluation
from hierlearn.prediction.kernel import Kernel
from hierlearn.prediction.population import Population
from hierlearn.prediction.predictive import log_mean
from hierlearn.sampling.posterior import Posterior

DRAWS = 1000
NEAR, FROM_PRIOR = 24, 8  # points for each draw; those from the prior bound the weights
MOST_FEATURES = 40


def integrated_densities(
    posterior: Posterior, draws: Draws, held: HeldOut, sets: Array, weights: Array | None
) -> Iterator[tuple[Array, Array]]:
    """As `exact_densities`. The full `posterior` only says where to put the points."""
    model = posterior.model
    local = find_local(model, held, sets, weights)
    yield from held.given_effects(Population(model, draws, 0), sets[~np.isin(sets, list(local))])
    if local:
        integrator = _Integrator(posterior, draws.thinned(DRAWS), inside=weights is None)
        for number, local_parameters in local.items():
            yield np.array([number]), integrator(local_parameters, *held.units_in(number))[None]


class _Integrator:
    """Importance sampling of local parameters, from a fit to their posterior and from the prior."""

    def __init__(self, posterior: Posterior, draws: Draws, inside: bool) -> None:
        self.guide, self.draws, self.inside = posterior.draws, draws, inside
        self.rng, model = posterior.generator("integration"), posterior.model
        self.evaluation = Evaluation(Population(model, draws, 0), model.layout, "log_density")
        self.wide = Population(model, draws, 0, repeats=NEAR + FROM_PRIOR)
        self.kernel = Kernel(model, "log_density", self.wide.scalars)

    @cached_property
    def _features(self) -> tuple[Array, Array]:
        """An orthonormal basis of the guide's coefficients, and the same for the draws."""
        guide, draws = (np.vstack([*d.coefficients.values()]) for d in (self.guide, self.draws))
        centre, size = guide.mean(axis=1, keepdims=True), guide.std(axis=1, keepdims=True)
        kept = (size > 1e-12 * np.abs(centre))[:, 0] & (
            len(guide) <= min(MOST_FEATURES, guide.shape[1] // 20)
        )
        left, values, right = np.linalg.svd(
            (guide - centre)[kept] / size[kept], full_matrices=False
        )
        return right, (left / values).T @ ((draws - centre)[kept] / size[kept])

    def _proposal(self, local: list[LocalParameter]) -> tuple[Array, Array]:
        """A mean for each draw, and a covariance root. Effects trade off against coefficients."""
        guide = np.vstack([each.current(self.guide) for each in local])
        mean = guide.mean(axis=1, keepdims=True)
        basis, features = self._features
        loadings = (guide - mean) @ basis.T
        residual = guide - mean - loadings @ basis
        if (residual.var(axis=1) < 1e-6 * guide.var(axis=1)).any():  # it is a coefficient itself
            loadings, residual = 0 * loadings, guide - mean
        covariance = residual @ residual.T / guide.shape[1]
        covariance += np.diag(np.diag(covariance)) * len(guide) / guide.shape[1]
        return mean + loadings @ features, np.linalg.cholesky(covariance) * (
            1 + 0.3 / len(guide) ** 0.5
        )

    def __call__(self, local: list[LocalParameter], units: Array, counts: Array) -> Array:
        draws, rng = self.draws, self.rng
        mean, root = self._proposal(local)
        current = [each.current(draws) for each in local]
        near = mean[..., None] + np.tensordot(
            root, rng.standard_normal((*mean.shape, NEAR)), axes=1
        )
        far = np.vstack([each.from_prior(draws, FROM_PRIOR, rng) for each in local])
        points = np.concatenate([near, far], axis=2)
        if self.inside:
            # With the posterior's own value among the points, 1 / estimate is unbiased.
            chosen = rng.integers(NEAR + FROM_PRIOR, size=draws.count)
            points[:, np.arange(draws.count), chosen] = np.vstack(current)
        moves, log_prior = [], np.zeros(points.shape[1:])
        pieces = np.split(points, np.cumsum([len(values) for values in current])[:-1])
        for each, values, now in zip(local, pieces, current, strict=True):
            natural, log_density = each.evaluate(draws, values)
            moves.append(
                (natural - each.evaluate(draws, now[..., None])[0]).reshape(len(values), -1)
            )
            log_prior += log_density
        standardised = solve_triangular(
            root, (points - mean[..., None]).reshape(len(root), -1), lower=True
        )
        log_near = (
            -(standardised**2).sum(axis=0) / 2
            - np.log(np.diag(root)).sum()
            - len(root) * HALF_LOG_TWO_PI
        )
        share = FROM_PRIOR / (NEAR + FROM_PRIOR)
        log_mixture = np.logaddexp(
            np.log1p(-share) + log_near.reshape(log_prior.shape), np.log(share) + log_prior
        )
        log_likelihood = self._log_likelihood(local, moves, units, counts).reshape(log_prior.shape)
        return log_mean(log_likelihood + log_prior - log_mixture)

    def _log_likelihood(
        self, local: list[LocalParameter], moves: list[Array], units: Array, counts: Array
    ) -> Array:
        total = np.zeros(self.wide.lanes)
        for chunk in self.wide.chunks(len(units), self.evaluation.layout.rows.shape[1]):
            parameters = {
                name: np.repeat(values, self.wide.repeats, axis=2)
                for name, values in self.evaluation.parameters(units[chunk]).items()
            }
            for predictor in self.wide.model.predictors:
                index = predictor.placed.index[units[chunk], : self.evaluation.slots(units[chunk])]
                rows = predictor.placed.matrices[index.ravel()]
                for each, move in zip(local, moves, strict=True):
                    if (columns := each.columns(predictor, rows)) is not None:
                        parameters[predictor.name] += (columns @ move).reshape(*index.shape, -1)
            densities = self.kernel(parameters, self.evaluation.known(units[chunk]))["log_density"]
            total += counts[chunk] @ densities[:, 0]
        return np.asarray(np.nan_to_num(total, nan=-np.inf))
