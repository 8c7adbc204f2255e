"""A quadratic sketch of any model's likelihood, from differences of its gradient."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hierlearn.engine.program import Program
from hierlearn.engine.values import (
    Array,
    Operand,
    Term,
    apply,
    assemble,
    inputs,
    segment,
    take,
    total,
)
from hierlearn.graph.clusters import Cluster, find_clusters
from hierlearn.graph.densities import Hyperparameter, constrain, unconstrain
from hierlearn.graph.draws import Draws
from hierlearn.graph.form import HALF_LOG_TWO_PI, constrain_all
from hierlearn.graph.likelihood import Likelihood
from hierlearn.graph.model import Model, Scales
from hierlearn.graph.modes import bounded_root

NUDGE = 1e-4
WORTH_STRETCHING = 1.3  # a ratio of variances


@dataclass(frozen=True)
class Site:
    """What the likelihood says about one cluster: exp(pull'u - u' information u / 2) a lane.

    Along `directions` the coefficients can stand in for the effects (their mean, say), so there
    the posterior variance is 1 + `excess` times that of a lane alone. The excess grows with the
    prior variances, as `growth` @ their vector.
    """

    cluster: Cluster
    information: Array
    pull: Array
    directions: Array
    growth: Array


@dataclass(frozen=True)
class Sketch:
    """Given effects u, the free coordinates are about `centre` - `sweep` @ u + `root` @ noise."""

    sites: list[Site]
    centre: Array
    sweep: Array
    root: Array


class Natural:
    """The model at a *natural* point: free hyperparameters, free coordinates and effects."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.likelihood = Likelihood(model)
        self.clusters = find_clusters(model)
        self.bounds = np.cumsum([len(model.hyperparameters), model.coordinate_count])
        self.start, self.steps = self._start()
        point = inputs(len(self.start))
        values, _ = constrain_all(model.hyperparameters, point)
        free = segment(point, self.bounds[0], model.coordinate_count)
        effects = segment(point, self.bounds[1], model.effect_count)
        _, terms = self.given_effects(model.scales(values), free, effects)
        named = [(value, 1) for value in values.values()]
        self._program = Program(point, total(terms, *named), differentiable=True)

    def given_effects(
        self, scales: Scales, free: Operand, effects: Operand
    ) -> tuple[Operand, list[Term]]:
        """The coordinates, and the terms of their prior and of the likelihood."""
        parts, terms = [], []
        for (own, places), spread in zip(self.model.coordinate_sets, scales.spreads, strict=True):
            value = take(free, places)
            if own.prior is not None:
                value, log_prior = constrain(own.prior, value)
                terms.append((log_prior, len(places)))
            elif spread is not None:
                log_prior = value * value * (-0.5 / (spread * spread)) - apply("log", spread)
                terms.append((log_prior - HALF_LOG_TWO_PI, len(places)))
            parts.append((places, value))
        coordinates = assemble(self.model.coordinate_count, parts) if parts else 0.0
        return coordinates, terms + self.likelihood.terms(scales.scalars, coordinates, effects)

    def _start(self) -> tuple[Array, Array]:
        """A point where each predictor is at its guess, and modest steps from there."""
        model = self.model
        pairs = [own.start() for own in model.hyperparameters]
        for predictor in model.predictors:
            prior, fixed = predictor.coefficients, predictor.design.fixed
            defaults = predictor.parameter.priors
            atoms = np.zeros(len(fixed))
            if intercept := fixed.atom(()):
                guess = predictor.parameter.guess
                atoms[intercept.span.start] = (
                    defaults.mean.arguments.get("mu", 0.0) if guess is None else guess
                )
            guesses = prior.to_coordinates @ (np.linalg.solve(fixed.to_atoms, atoms) - prior.origin)
            sizes = np.sqrt(((predictor.placed.matrices.fixed @ prior.basis) ** 2).mean(axis=0))
            own = np.column_stack([guesses, defaults.unit / np.where(sizes > 1e-12, sizes, 1.0)])
            for each in (each for each in prior.sets if each.prior is not None):
                for k in each.places:
                    own[k] = Hyperparameter("", each.prior, *own[k]).start()  # type: ignore[arg-type]
            pairs += list(own)
        blocks = [np.reshape(pairs, (-1, 2))]
        for effects in model.effects:
            sizes = np.sqrt(np.diag(effects.predictor.moments[effects.place]))
            steps = effects.predictor.parameter.priors.unit / np.where(sizes > 0, sizes, 1.0)
            steps = np.repeat(steps, effects.positions.shape[1])
            blocks.append(np.column_stack([np.zeros(len(steps)), steps]))
        start, steps = np.concatenate(blocks).T
        return start, steps

    def _difference(self, points: Array, places: Any) -> Array:
        """Minus the mean change in the gradient for a move of `steps` at these places."""
        move = np.zeros(points.shape[1])
        move[places] = NUDGE * self.steps[places]
        gradients = self._program.gradient(np.stack([points - move, points + move]))[1]
        change = np.nan_to_num(gradients[0] - gradients[1], posinf=0, neginf=0).mean(axis=0)
        return np.append(change, 0) / (2 * NUDGE)

    def sketch(self, points: Array, widest: float = np.inf) -> Sketch:
        """Average the slope and curvature over some natural points.

        No coordinate's SD exceeds `widest` steps.
        """
        low, high = self.bounds
        centre = np.append(points.mean(axis=0), 0)
        slope = np.append(
            np.nan_to_num(self._program.gradient(points)[1], posinf=0, neginf=0).mean(axis=0), 0
        )
        rows = [self._difference(points, k) / self.steps[k] for k in range(low, high)]
        rows_by_all = np.reshape(rows, (high - low, len(centre)))
        own = rows_by_all[:, low:high]
        steps = self.steps[low:high]
        root = bounded_root((own + own.T) / 2 * np.outer(steps, steps), widest) * steps[:, None]
        sweep = root @ (root.T @ rows_by_all[:, high:-1])
        names = [each.name for each in self.model.hyperparameters]
        values = dict(zip(names, self._program(centre[:-1])[1:], strict=True))
        factors = self.model.scales(values).factors
        sites = []
        for cluster in self.clusters:
            places = np.where(cluster.positions < 0, -1, cluster.positions + high)
            information = self._information(points, places)
            pull = slope[places] + np.einsum("jab,bj->aj", information, centre[places])
            factor = cluster.factor(self.model, factors).astype(float)
            shared = np.tensordot(rows_by_all[:, places], root, axes=(0, 0))
            stretch = _confounded(factor, information, shared)
            sites.append(Site(cluster, information.transpose(1, 2, 0), pull, *stretch))
        return Sketch(sites, centre[low:high] + sweep @ centre[high:-1], sweep, root)

    def _information(self, points: Array, places: Array) -> Array:
        """Lanes by width by width. Lanes are independent, so all of them move at once."""
        steps = np.append(self.steps, 1.0)[places].T
        moved = np.array([self._difference(points, row[row >= 0])[places] for row in places])
        scaled = moved.transpose(2, 0, 1) * steps[:, None, :] * (places.T >= 0)[:, :, None]
        values, vectors = np.linalg.eigh((scaled + scaled.transpose(0, 2, 1)) / 2)
        positive = (vectors * values.clip(0, 1e12)[:, None, :]) @ vectors.transpose(0, 2, 1)
        # Exact zeros, where no unit holds both effects, let the engine skip their algebra.
        positive *= np.abs(positive).max(axis=0) > 1e-9
        return np.asarray(positive / (steps[:, :, None] * steps[:, None, :]))

    def points_of(self, draws: Draws) -> Array:
        """The natural points of some draws."""
        model = self.model
        leading = [
            unconstrain(own.prior, draws.hyperparameters[own.name]) for own in model.hyperparameters
        ]
        free = draws.coordinates(model)
        for own, places in model.coordinate_sets:
            if own.prior is not None:
                free[places] = unconstrain(own.prior, free[places])
        return np.vstack([*leading, free, draws.working_effects(model)]).T


def _confounded(factor: Array, information: Array, shared: Array) -> tuple[Array, Array]:
    """The `directions` and `growth` of a site.

    `shared` is the curvature between the effects (width, lanes) and whitened coordinates.
    """
    lanes, width, _ = information.shape
    root = np.linalg.cholesky(np.eye(width) + factor.T @ information @ factor)
    whitened = np.linalg.solve(root, factor.T @ shared.transpose(1, 0, 2)).transpose(1, 0, 2)
    vectors, values, _ = np.linalg.svd(whitened.reshape(width * lanes, -1), full_matrices=False)
    split = vectors.reshape(width, lanes, -1)
    # No direction can be wider than the prior.
    widest = (np.linalg.solve(root.transpose(0, 2, 1), split.transpose(1, 0, 2)) ** 2).sum(
        axis=(0, 1)
    )
    ratio = np.minimum(1 / np.maximum(1 - values**2, 1e-15), 1 / widest)
    kept = ratio > WORTH_STRETCHING
    growth = (ratio - 1)[:, None] * (split**2).sum(axis=1).T / (factor**2).sum(axis=1)
    return vectors[:, kept], growth[kept]
