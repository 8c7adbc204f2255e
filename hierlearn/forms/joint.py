"""Any model in its joint coordinates, from which the latent form starts."""

import numpy as np

from hierlearn.arrays import Array
from hierlearn.constants import HALF_LOG_TWO_PI
from hierlearn.design.rank import root_mean_squares
from hierlearn.engine.program import Program
from hierlearn.engine.values import (
    Operand,
    Summand,
    apply,
    assemble,
    data,
    inputs,
    segment,
    take,
    total,
)
from hierlearn.forms.clusters import find_clusters
from hierlearn.forms.form import constrain_all
from hierlearn.forms.likelihood import Likelihood
from hierlearn.forms.optimisation import Smoothed, find_mode
from hierlearn.forms.ordering import Ordering
from hierlearn.forms.support import check_support
from hierlearn.model.densities import Hyperparameter, constrain, unconstrain
from hierlearn.model.draws import Draws
from hierlearn.model.model import Model, Scales


class Joint:
    """The model at a *joint* point: free hyperparameters, free coordinates and effects."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.likelihood = Likelihood(model)
        self.clusters = find_clusters(model)
        self.bounds = np.cumsum([len(model.hyperparameters), model.coordinate_count])
        self.ordering = Ordering.of(model)
        self.start, self.steps = self._start()
        point = inputs(len(self.start))
        values, _ = constrain_all(model.hyperparameters, point)
        free = segment(point, self.bounds[0], model.coordinate_count)
        effects = segment(point, self.bounds[1], model.effect_count)
        _, terms = self.given_effects(model.scales(values), free, effects)
        named = [(value, 1) for value in values.values()]
        self._program = Program(point, total(terms, *named), differentiable=True)
        if not np.isfinite(np.append(*self._program.gradient(self.start))).all():
            check_support(model)

    def given_effects(
        self, scales: Scales, free: Operand, effects: Operand
    ) -> tuple[Operand, list[Summand]]:
        """The coordinates, and the terms of their prior and of the likelihood."""
        coordinates, terms = self._coordinates(scales, free)
        return coordinates, terms + self.likelihood.terms(scales.scalars, coordinates, effects)

    def _coordinates(self, scales: Scales, free: Operand) -> tuple[Operand, list[Summand]]:
        free, terms = self.ordering.apply(free) if self.ordering else (free, [])
        parts = []
        for (coordinate_set, places), spread in zip(
            self.model.coordinate_priors, scales.spreads, strict=True
        ):
            value = take(free, places)
            if coordinate_set.prior is not None:
                value, log_prior = constrain(coordinate_set.prior, value)
                terms.append((log_prior, len(places)))
            elif spread is not None:
                log_prior = value * value * (-0.5 / (spread * spread)) - apply("log", spread)
                terms.append((log_prior - HALF_LOG_TWO_PI, len(places)))
            parts.append((places, value))
        return assemble(self.model.coordinate_count, parts) if parts else 0.0, terms

    def _start(self) -> tuple[Array, Array]:
        """A point where each predictor is at its guess, and modest steps from there."""
        model = self.model
        pairs = [hyperparameter.start() for hyperparameter in model.hyperparameters]
        for predictor in model.predictors:
            prior, fixed = predictor.prior, predictor.design.fixed
            defaults = predictor.parameter.priors
            atoms = np.zeros(len(fixed))
            if intercept := fixed.atom(()):
                atoms[intercept.span.start] = predictor.guess
            guesses = prior.to_coordinates @ (np.linalg.solve(fixed.to_atoms, atoms) - prior.origin)
            sizes = root_mean_squares(predictor.columns, predictor.trials / predictor.trials.sum())
            starts = np.column_stack([guesses, defaults.unit / np.where(sizes > 1e-12, sizes, 1.0)])
            for each in (each for each in prior.sets if each.prior is not None):
                for k in each.places:
                    starts[k] = Hyperparameter("", each.prior, *starts[k]).start()  # type: ignore[arg-type]
            pairs += list(starts)
        parts = [np.reshape(pairs, (-1, 2))]
        for effects in model.effects:
            steps = effects.predictor.parameter.priors.unit / effects.sizes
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
        scales = self.model.scales(constrain_all(self.model.hyperparameters, data(point))[0])
        free = inputs(high - low)
        likelihood = self.likelihood.terms(scales.scalars, self._coordinates(scales, free)[0], 0.0)
        guide = Smoothed(
            Program(free, total(likelihood), differentiable=True), np.zeros((1, free.size))
        )
        point[low:high] = find_mode(guide, point[low:high], self.steps[low:high], 1e-6)
        return point

    def gradients(self, points: Array) -> Array:
        """The gradient of `given_effects`; 0 where it is not finite."""
        return np.nan_to_num(self._program.gradient(points)[1], posinf=0, neginf=0)

    def roots(self, point: Array) -> list[Array]:
        """Each block's prior covariance root."""
        names = [hyperparameter.name for hyperparameter in self.model.hyperparameters]
        return self.model.scales(dict(zip(names, self._program(point)[1:], strict=True))).roots

    def points_of(self, draws: Draws) -> Array:
        """The joint points of some draws."""
        model = self.model
        leading = [
            unconstrain(hyperparameter.prior, draws.hyperparameters[hyperparameter.name])
            for hyperparameter in model.hyperparameters
        ]
        free = draws.coordinates(model)
        for coordinate_set, places in model.coordinate_priors:
            if coordinate_set.prior is not None:
                free[places] = unconstrain(coordinate_set.prior, free[places])
        if self.ordering:
            self.ordering.invert(free)
        return np.vstack([*leading, free, draws.working_effects(model)]).T
