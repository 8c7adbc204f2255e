"""Any model in its joint coordinates, from which the latent form starts."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from hierlearn.arrays import Array
from hierlearn.constants import HALF_LOG_TWO_PI
from hierlearn.design.rank import root_mean_squares
from hierlearn.engine.program import Program
from hierlearn.engine.values import (
    Operand,
    Summand,
    assemble,
    data,
    inputs,
    segment,
    take,
    total,
)
from hierlearn.forms.clusters import Cluster, find_clusters, find_nestings
from hierlearn.forms.form import constrain_all
from hierlearn.forms.g_priors import GPriors
from hierlearn.forms.impossible import check_support
from hierlearn.forms.likelihood import Likelihood
from hierlearn.forms.optimisation import Smoothed, find_mode
from hierlearn.forms.ordering import Ordering
from hierlearn.model.densities import Hyperparameter, constrain, unconstrain
from hierlearn.model.draws import Draws
from hierlearn.model.model import Model, Scales

NUDGE = 0.02  # in steps. A tiny one would see a kink as a spike, or not at all.
WIDEST_NESTED = 5  # beyond, it is quicker to standardise nested effects given their parents


class Joint:
    """The model at a *joint* point: free hyperparameters but for each g, free coordinates, effects.

    `clusters` hold the effects that are to be sampled, and `variate_count` counts the others.
    `given_effects` is the log of the likelihood times the coordinates' prior, followed by the
    hyperparameters' values.
    """

    variate_count = 0

    def __init__(self, model: Model, clusters: list[Cluster] | None = None) -> None:
        self.model, self.g_priors = model, GPriors(model)
        self.clusters = find_clusters(model, WIDEST_NESTED) if clusters is None else clusters
        self.nestings = find_nestings(self.clusters)
        integrated = set(self.g_priors.names)
        self.hyperparameters = [x for x in model.hyperparameters if x.name not in integrated]
        self.bounds = np.cumsum([len(self.hyperparameters), model.coordinate_count])
        self.ordering = Ordering.of(model)
        self.start, self.steps = self._start()
        values, free, effects = self._unpacked(point := inputs(len(self.start)))
        scales = self.g_priors.scales(values)
        coordinates, terms = self.coordinates(scales, free)
        terms += self.log_likelihood(scales, coordinates, effects)
        named = [(value, 1) for value in values.values()]
        self.given_effects = Program(point, total(terms, *named), differentiable=True)
        if not np.isfinite(np.append(*self.given_effects.gradient(self.start))).all():
            check_support(model)

    def _unpacked(self, point: Operand) -> tuple[dict[str, Operand], Operand, Operand]:
        """The hyperparameters' values, the free coordinates and the effects."""
        return (
            constrain_all(self.hyperparameters, point)[0],
            segment(point, self.bounds[0], self.model.coordinate_count),
            segment(point, self.bounds[1], self.model.effect_count),
        )

    @cached_property
    def likelihood(self) -> Likelihood:
        return Likelihood(self.model)

    def log_likelihood(
        self, scales: Scales, coordinates: Operand, effects: Operand
    ) -> list[Summand]:
        return self.likelihood.terms(scales.scalars, coordinates, effects)

    def log_likelihood_at(self, points: Array) -> Array:
        values, free, effects = self._unpacked(point := inputs(len(self.start)))
        scales = self.g_priors.scales(values)
        terms = self.log_likelihood(scales, self.coordinates(scales, free)[0], effects)
        return Program(point, total(terms))(points)[:, 0]

    def completed(
        self, scales: Scales, coordinates: Operand, effects: Operand, variates: Operand
    ) -> Operand:
        """The effects, with draws of any that the likelihood has integrated out."""
        return effects

    def coordinates(self, scales: Scales, free: Operand) -> tuple[Operand, list[Summand]]:
        """With the terms of their prior."""
        free, terms = self.ordering.apply(free) if self.ordering else (free, [])
        priors, parts = self.model.coordinate_priors, []
        is_plain = np.ones(self.model.coordinate_count, dtype=bool)
        for each, places in (pair for pair in priors if pair[0].g is None):
            value = take(free, places)
            if each.prior is not None:
                value, log_prior = constrain(each.prior, value)
                terms.append((log_prior, len(places)))
                parts.append((places, value))
                is_plain[places] = False
            elif not each.flat:
                terms.append((value * value * -0.5 - HALF_LOG_TWO_PI, len(places)))
        terms += self.g_priors.log_prior(scales, free)
        plain = np.flatnonzero(is_plain)
        return assemble(
            len(is_plain), [*parts, (plain, take(free, plain))]
        ) if parts else free, terms

    def _start(self) -> tuple[Array, Array]:
        """A point where each predictor is at its guess, and modest steps from there."""
        model = self.model
        pairs = [hyperparameter.start() for hyperparameter in self.hyperparameters]
        for predictor in model.predictors:
            prior, fixed = predictor.prior, predictor.design.fixed
            atoms = np.zeros(len(fixed))
            if intercept := fixed.atom(()):
                atoms[intercept.span.start] = predictor.guess
            guesses = prior.to_coordinates @ (np.linalg.solve(fixed.to_atoms, atoms) - prior.origin)
            sizes = root_mean_squares(predictor.columns, predictor.trials / predictor.trials.sum())
            starts = np.column_stack(
                [guesses, predictor.step / np.where(sizes > 1e-12, sizes, 1.0)]
            )
            for each in (each for each in prior.sets if each.prior is not None):
                for k in each.places:
                    starts[k] = Hyperparameter("", each.prior, *starts[k]).start()  # type: ignore[arg-type]
            pairs += list(starts)
        parts = [np.reshape(pairs, (-1, 2))]
        for effects in model.effects:
            steps = effects.predictor.step / effects.sizes
            steps = np.repeat(steps, effects.positions.shape[1])
            parts.append(np.column_stack([np.zeros(len(steps)), steps]))
        start, steps = np.concatenate(parts).T
        if self.ordering:
            thresholds, places = start[self.bounds[0] :], self.ordering.places
            # A guess outside a given prior's support has been replaced.
            thresholds[places] = np.sort(thresholds[places]) + 0.01 * np.arange(len(places))
            self.ordering.invert(thresholds)
        return start, steps

    def likeliest(self) -> Array:
        """The start, with the coordinates that the likelihood alone prefers there."""
        (low, high), point = self.bounds, self.start.copy()
        if low == high:
            return point
        scales = self.g_priors.scales(constrain_all(self.hyperparameters, data(point))[0])
        free = inputs(high - low)
        likelihood = self.log_likelihood(scales, self.coordinates(scales, free)[0], 0.0)
        guide = Smoothed(
            Program(free, total(likelihood), differentiable=True), np.zeros((1, free.size))
        )
        point[low:high] = find_mode(guide, point[low:high], self.steps[low:high], 1e-6)
        return point

    def gradients(self, points: Array) -> Array:
        """The gradient of `given_effects`; 0 where it is not finite."""
        return np.nan_to_num(self.given_effects.gradient(points)[1], posinf=0, neginf=0)

    def changes(self, points: Array, places: Any) -> Array:
        """Minus the mean change in the gradient for a step at these places."""
        move = np.zeros(points.shape[1])
        move[places] = NUDGE * self.steps[places]
        change = self.gradients(points - move) - self.gradients(points + move)
        return np.asarray(change.mean(axis=0) / (2 * NUDGE))

    def among_effects(self, points: Array) -> Any:
        """Sparse curvature: within each component, and with those that it is nested in."""
        high, count = self.bounds[1], self.model.effect_count
        parts = [np.empty((3, 0))]
        for cluster in self.clusters:
            below = [(x.child, x.parent_of) for x in self.nestings if x.parent is cluster]
            # Components are independent, so all of them move at once.
            for moved in cluster.positions:
                change = self.changes(points, high + moved[moved >= 0])[high:]
                for other, owners in [(cluster, np.arange(cluster.components)), *below]:
                    rows, columns = np.broadcast_arrays(other.positions, moved[owners])
                    rows, columns = (x[(rows >= 0) & (columns >= 0)] for x in (rows, columns))
                    parts.append(
                        np.array([change[rows] / self.steps[high + columns], rows, columns])
                    )
        values, *places = np.hstack(parts)
        return sparse.csr_array((values, np.array(places, dtype=int)), (count, count))

    def scales_at(self, point: Array) -> Scales:
        names = [hyperparameter.name for hyperparameter in self.hyperparameters]
        values = self.given_effects(point)[1:].tolist()
        return self.g_priors.scales(dict(zip(names, values, strict=True)))

    def points_of(self, draws: Draws) -> Array:
        """The joint points of some draws."""
        model = self.model
        leading = [
            unconstrain(hyperparameter.prior, draws.hyperparameters[hyperparameter.name])
            for hyperparameter in self.hyperparameters
        ]
        free = draws.coordinates(model)
        for coordinate_set, places in model.coordinate_priors:
            if coordinate_set.prior is not None:
                free[places] = unconstrain(coordinate_set.prior, free[places])
        if self.ordering:
            self.ordering.invert(free)
        return np.vstack([*leading, free, draws.working_effects(model)]).T
