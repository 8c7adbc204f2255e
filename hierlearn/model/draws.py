"""Draws of all of a model's parameters, in reported coding, with draws on the last axis."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from scipy.stats import norm

from hierlearn.arrays import Array
from hierlearn.model.densities import Hyperparameter, log_density
from hierlearn.model.effects import CovarianceBlock, Effects
from hierlearn.model.model import Model
from hierlearn.model.reported import combined_rows
from hierlearn.model.specification import CoordinatePrior


@dataclass(frozen=True)
class Draws:
    """`effects` (columns, levels, draws) follow Model.effects, and `roots` its covariances."""

    count: int
    hyperparameters: dict[str, Array]
    scalars: dict[str, Array]
    coefficients: dict[str, Array]
    effects: list[Array]
    roots: list[Array]

    @classmethod
    def from_reported(
        cls,
        model: Model,
        count: int,
        hyperparameters: Mapping[str, Array],
        coefficients: Mapping[str, Array],
        effects: list[Array],
    ) -> Self:
        """Fill in what the hyperparameters imply."""
        scales = model.scales(hyperparameters)
        roots, factors = [], model.rescaled(coefficients)
        for block, root in zip(model.covariance_blocks, scales.roots, strict=True):
            working = np.array([np.broadcast_to(entry, count) for entry in root.flat])
            working = working.reshape(*root.shape, count)
            roots.append(np.tensordot(block.covariance.basis, working, axes=1))
            for member in (each for each in block.members if each.predictor.name in factors):
                roots[-1][member.span] *= factors[member.predictor.name]
        scalars = {name: np.full(count, 1.0) * value for name, value in scales.scalars.items()}
        return cls(count, dict(hyperparameters), scalars, dict(coefficients), effects, roots)

    @classmethod
    def from_working(cls, model: Model, stacked: Array) -> Self:
        """From rows of hyperparameters, coordinates and working effects, which it overwrites."""
        names = [hyperparameter.name for hyperparameter in model.hyperparameters]
        values, coordinates, flat = np.split(
            stacked, np.cumsum([len(names), model.coordinate_count])
        )
        effects, coefficients = [], model.coefficients(coordinates)
        factors = model.rescaled(coefficients)
        for group_term in model.effects:
            levels = flat[group_term.start : group_term.start + group_term.positions.size].reshape(
                *group_term.positions.shape, -1
            )
            if not np.array_equal(group_term.basis, np.eye(len(levels))):
                levels[:] = np.tensordot(group_term.basis, levels, axes=1)
            if group_term.predictor.name in factors:
                levels *= factors[group_term.predictor.name]
            effects.append(levels)
        named = dict(zip(names, values, strict=True))
        return cls.from_reported(model, stacked.shape[1], named, coefficients, effects)

    def coordinates(self, model: Model) -> Array:
        """The coefficients in the coordinates of their priors."""
        found: list[Array] = []
        moved: dict[str, Array] = {}
        factors = model.rescaled(self.coefficients)
        for predictor in model.predictors:
            prior, coefficients = predictor.prior, self.coefficients[predictor.name]
            coefficients = coefficients / factors.get(predictor.name, 1.0) + moved.get(
                predictor.name, 0.0
            )
            found.append(prior.to_coordinates @ (coefficients - prior.origin[:, None]))
            for name in predictor.parameter.thresholds:  # they have taken up its intercept
                moved[name] = prior.origin[0] + prior.basis[0] @ found[-1]
        return np.concatenate(found)

    def working_effects(self, model: Model) -> Array:
        """The vector of all effects, in working coding."""
        factors = model.rescaled(self.coefficients)
        parts = [
            np.tensordot(np.linalg.inv(effects.basis), levels, axes=1).reshape(-1, self.count)
            / factors.get(effects.predictor.name, 1.0)
            for effects, levels in zip(model.effects, self.effects, strict=True)
        ]
        return np.concatenate([np.empty((0, self.count)), *parts])

    def root_of(self, effects: Effects) -> Array:
        """One group term's rows of its covariance root."""
        return self.roots[effects.covariance_number][effects.span]

    def effects_in(self, block: CovarianceBlock) -> Array:
        """Columns by levels by draws."""
        members = [self.effects[effects.number] for effects in block.members]
        return np.concatenate(members) if len(members) > 1 else members[0]

    def standardised(self, block: CovarianceBlock) -> Array:
        """A block's effects as the standard normal variates that its root turns into them."""
        root = self.roots[block.members[0].covariance_number].transpose(2, 0, 1)
        return np.linalg.solve(root, self.effects_in(block).transpose(2, 0, 1)).transpose(1, 2, 0)

    def chosen_log_priors(
        self, model: Model
    ) -> Iterator[tuple[Hyperparameter | CoordinatePrior, Array]]:
        """Of each hyperparameter, and each set of coordinates whose prior is not flat."""
        for hyperparameter in model.hyperparameters:
            values = self.hyperparameters[hyperparameter.name]
            yield hyperparameter, log_density(hyperparameter.prior, values)
        coordinates, spreads = self.coordinates(model), model.scales(self.hyperparameters).spreads
        for (each, places), spread in zip(model.coordinate_priors, spreads, strict=True):
            if each.prior is not None:
                yield each, log_density(each.prior, coordinates[places]).sum(axis=0)
            elif spread is not None:
                yield each, norm.logpdf(coordinates[places], 0, spread).sum(axis=0)

    def log_prior(self, model: Model) -> Array:
        """Of each draw's hyperparameters, coordinates and effects."""
        total = np.full(self.count, math.lgamma(len(model.threshold_places) + 1))
        for _, logs in self.chosen_log_priors(model):
            total += logs
        for block, root in zip(model.covariance_blocks, self.roots, strict=True):
            total += norm.logpdf(self.standardised(block)).sum(axis=(0, 1))
            total -= len(block.grouping) * np.linalg.slogdet(root.transpose(2, 0, 1))[1]
        return total

    @classmethod
    def _combined(cls, function: Callable[..., Array], *parts: Draws) -> Self:
        """A function of each array, taken from all the parts at once."""

        def each(field: str) -> Any:
            first, members = getattr(parts[0], field), [getattr(part, field) for part in parts]
            if isinstance(first, list):
                return list(map(function, *members, strict=True))
            return {name: function(*(member[name] for member in members)) for name in first}

        count = len(function(*(np.zeros(part.count) for part in parts)))
        return cls(count, *(each(field.name) for field in fields(cls)[1:]))

    @classmethod
    def joined(cls, parts: Sequence[Draws]) -> Draws:
        """The parts' draws, one after the other."""
        if len(parts) == 1:
            return parts[0]
        return cls._combined(lambda *arrays: np.concatenate(arrays, axis=-1), *parts)

    def __getitem__(self, chosen: Any) -> Draws:
        return self._combined(lambda draws: np.ascontiguousarray(draws[..., chosen]), self)

    def split(self, chains: int) -> list[Draws]:
        return [self[chain] for chain in np.array_split(np.arange(self.count), chains)]

    def thinned(self, count: int) -> Draws:
        """About `count` evenly spaced draws."""
        return self[:: self.count // count] if self.count >= 2 * count else self

    def mean(self) -> Draws:
        """One draw, at the posterior mean."""
        return self._combined(lambda draws: draws.mean(axis=-1, keepdims=True), self)

    def named(self, model: Model) -> dict[str, Array]:
        """The draws of each row of the summary."""
        found = dict(self.scalars)
        for predictor in model.predictors:
            found |= zip(
                predictor.coefficient_names, self.coefficients[predictor.name], strict=True
            )
        for block, root in zip(model.covariance_blocks, self.roots, strict=True):
            sds = np.sqrt((root**2).sum(axis=1))
            found |= zip(block.sd_names, sds, strict=True)
            for (a, b), name in block.correlation_names.items():
                found[name] = (root[a] * root[b]).sum(axis=0) / (sds[a] * sds[b])
        found = {name: found[name] for name in model.names}
        if model.family.combinations:
            blocks = model.covariance_blocks
            found |= combined_rows(model.reported, blocks, self.coefficients, self.roots)
        return found | model.family.summaries(found)
