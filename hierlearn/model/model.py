"""A model ready to be sampled: its data, linear predictors and priors."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from hierlearn.arrays import Array
from hierlearn.design.predictor import Block, Design
from hierlearn.design.rank import RANK_TOLERANCE, root_mean_squares, singular_values
from hierlearn.family import Family, Parameter
from hierlearn.family.units import Layout
from hierlearn.model.covariance import Covariance, correlation_names, sd_name
from hierlearn.model.densities import FLAT, Hyperparameter
from hierlearn.model.placement import Placed, narrowed, place_data, select_rows
from hierlearn.model.specification import (
    Coefficients,
    Competitor,
    Coordinates,
    PriorRow,
    ResolvedParameter,
    Specification,
)
from hierlearn.model.training import Training


@dataclass(frozen=True)
class Predictor:
    """One linear predictor on the training rows; `trials` counts those of each placed row."""

    parameter: Parameter
    design: Design
    placed: Placed
    coefficients: Coefficients
    covariances: tuple[Covariance, ...]
    trials: Array

    @property
    def name(self) -> str:
        return self.parameter.name

    @property
    def coefficient_names(self) -> list[str]:
        return [self.parameter.full_name(name) for name in self.design.fixed.names]

    @property
    def columns(self) -> Array:
        """What multiplies each coordinate on each row."""
        fixed, basis = self.placed.matrices.fixed, self.coefficients.basis
        columns = fixed @ basis
        peaks, sources = (np.maximum(own.max(axis=0), -own.min(axis=0)) for own in (columns, fixed))
        # What is left of an empty cell's column is rounding, which must not pass for information.
        columns *= peaks > 1e-13 * (np.where(sources, sources, 1.0) @ np.abs(basis))
        return np.asarray(columns)

    @cached_property
    def undetermined(self) -> Array:
        """As columns of about unit size, the changes in the coefficients that no row notices."""
        if not (basis := self.coefficients.basis).size:
            return basis
        shares, columns = self.trials / self.trials.sum(), self.columns
        sizes = root_mean_squares(columns, shares)
        sizes[sizes == 0] = 1.0
        values, vectors = singular_values(columns, shares, sizes)
        return np.asarray(basis / sizes @ vectors[values < RANK_TOLERANCE].T)


@dataclass(frozen=True, eq=False)
class Effects:
    """One block of one predictor. In the vector of all effects, its columns start at `start`."""

    predictor: Predictor
    place: int
    start: int

    @property
    def block(self) -> Block:
        return self.predictor.design.blocks[self.place]

    @property
    def covariance(self) -> Covariance:
        return self.predictor.covariances[self.place]

    @property
    def codes(self) -> Array:
        return self.predictor.placed.matrices.codes[self.place]

    @property
    def slopes(self) -> Array:
        """Its columns, in working coding."""
        return np.asarray(self.predictor.placed.matrices.slopes[self.place] @ self.covariance.basis)

    @cached_property
    def sizes(self) -> Array:
        """The root mean square of each working column, or 1 where that is 0."""
        squares = np.average(self.slopes**2, axis=0, weights=self.predictor.trials)
        return np.sqrt(np.where(squares > 0, squares, 1.0))

    @property
    def name(self) -> str:
        """Of its first effect, which no other block has."""
        return self.predictor.parameter.full_name(
            f"{self.block.coding.names[0]}|{self.block.grouping.name}"
        )

    def fixed_loadings(self, column: int) -> Array:
        """Levels by fixed coefficients: what those add to one effect, to make a level's own total.

        They are those of its column's products with traits of the levels. If those do not span
        the column itself, the effect stays a departure.
        """
        matrices, names = self.predictor.placed.matrices, self.predictor.design.fixed.names
        slope, levels = matrices.slopes[self.place][:, column], len(self.block.grouping)
        loadings = np.zeros((levels, len(names)))
        squares = np.bincount(self.codes, slope**2, levels)
        for place, fixed in enumerate(matrices.fixed.T):
            traits = np.bincount(self.codes, slope * fixed, levels) / np.where(squares, squares, 1)
            if np.allclose(traits[self.codes] * slope, fixed, 1e-9, 1e-12 * np.abs(fixed).max()):
                loadings[:, place] = traits
        if (name := self.block.coding.names[column]) in names:
            loadings[:, names.index(name)] = 1.0
        seen = loadings[squares > 0]
        return loadings * np.allclose(seen @ np.linalg.lstsq(seen, np.ones(len(seen)))[0], 1)

    def added_variance(self, competitor: Competitor, covariance: Array) -> Any:
        """Along a term, given the covariance of the working effects."""
        moments = self.covariance.basis.T @ competitor.moments @ self.covariance.basis
        # Rounding leaves traces in entries that are 0, and each would cost the sampler work.
        kept = np.abs(moments) > 1e-10 * np.outer(self.sizes, self.sizes)
        return sum(
            x * float(weight) for x, weight in zip(covariance[kept], moments[kept], strict=True)
        )

    @cached_property
    def positions(self) -> Array:
        """Columns by levels."""
        shape = (len(self.block.coding), len(self.block.grouping))
        return self.start + np.arange(shape[0] * shape[1]).reshape(shape)

    @property
    def sd_names(self) -> list[str]:
        return [sd_name(self.predictor.parameter, self.block, n) for n in self.block.coding.names]

    @property
    def correlation_names(self) -> dict[tuple[int, int], str]:
        return correlation_names(self.predictor.parameter, self.block)


class Scales(NamedTuple):
    """What the hyperparameters imply. Entries are Values, tensors or arrays of draws."""

    scalars: dict[str, Any]
    factors: list[Array]  # one for each of Model.effects
    spreads: list[Any]  # the prior SD for each of Model.coordinate_sets, if it is normal


@dataclass(frozen=True)
class Model:
    """Everything but the draws. A unit's likelihood counts `weights` times."""

    specification: Specification
    training: Training
    layout: Layout
    data: dict[str, Array]
    weights: Array
    predictors: tuple[Predictor, ...]

    @classmethod
    def build(cls, specification: Specification, training: Training) -> Self:
        """No default is consulted here, so a saved specification always gives the same model."""
        layout = training.units.arrange(training.table)
        predictors = tuple(
            _predictor(specification, own, training, layout) for own in specification.parameters
        )
        data, weights = place_data(training.family, layout), training.frequencies[layout.examples]
        return cls(specification, training, layout, data, weights, predictors)

    @property
    def family(self) -> Family:
        return self.training.family

    @property
    def scalars(self) -> dict[str, Hyperparameter | float]:
        return self.specification.scalars

    @property
    def priors(self) -> pd.DataFrame:
        table = pd.DataFrame(list(self.specification.priors), columns=PriorRow._fields)
        return table.set_index("parameter")

    @cached_property
    def effects(self) -> list[Effects]:
        found: list[Effects] = []
        for predictor in self.predictors:
            for place in range(len(predictor.covariances)):
                found.append(Effects(predictor, place, sum(e.positions.size for e in found)))
        return found

    @property
    def effect_count(self) -> int:
        return sum(effects.positions.size for effects in self.effects)

    @property
    def coordinate_count(self) -> int:
        return sum(len(predictor.coefficients) for predictor in self.predictors)

    @property
    def parameter_count(self) -> int:
        return len(self.hyperparameters) + self.coordinate_count + self.effect_count

    def coordinate_spans(self) -> Iterator[tuple[Predictor, slice]]:
        """Where each predictor's coordinates lie in the vector of all of them."""
        start = 0
        for predictor in self.predictors:
            yield predictor, slice(start, start := start + len(predictor.coefficients))

    def coefficients(self, coordinates: Array) -> dict[str, Array]:
        """Each predictor's reported coefficients, from all coordinates by draws."""
        return {
            own.name: own.coefficients.origin[:, None] + own.coefficients.basis @ coordinates[span]
            for own, span in self.coordinate_spans()
        }

    @cached_property
    def coordinate_sets(self) -> list[tuple[Coordinates, Array]]:
        """Each set of coordinates, and its positions in the vector of all of them."""
        return [
            (own, span.start + own.places)
            for predictor, span in self.coordinate_spans()
            for own in predictor.coefficients.sets
        ]

    @cached_property
    def hyperparameters(self) -> list[Hyperparameter]:
        return [
            *(scalar for scalar in self.scalars.values() if isinstance(scalar, Hyperparameter)),
            *(each for effects in self.effects for each in effects.covariance.hyperparameters),
            *(own.g for own, _ in self.coordinate_sets if own.g is not None),
        ]

    @property
    def names(self) -> list[str]:
        """The parameters that a summary reports, but for the family's own additions."""
        names = []
        for predictor in self.predictors:
            names += predictor.coefficient_names
            for effects in self.effects:
                if effects.predictor is predictor:
                    names += [*effects.sd_names, *effects.correlation_names.values()]
        return [*names, *self.scalars]

    def scales(self, values: Mapping[str, Any]) -> Scales:
        """The one statement of how hyperparameters set the priors of coefficients and effects."""
        scalars = {name: _scalar(own, values) for name, own in self.scalars.items()}
        sigma = scalars.get(self.family.residual_sd or "")
        factors = [effects.covariance.factor(values, sigma) for effects in self.effects]
        spreads = []
        for predictor in self.predictors:
            contested = {c.place for own in predictor.coefficients.sets for c in own.competitors}
            blocks = {
                effects.place: (effects, factor @ factor.T)
                for effects, factor in zip(self.effects, factors, strict=True)
                if effects.predictor is predictor and effects.place in contested
            }
            for own in predictor.coefficients.sets:
                if own.g is None:
                    spreads.append(1.0 if own.prior is None and not own.flat else None)
                    continue
                unit = scalars[own.noise] if isinstance(own.noise, str) else own.noise
                variance = noise = unit * unit
                for competitor in own.competitors:
                    effects, covariance = blocks[competitor.place]
                    added = effects.added_variance(competitor, covariance)
                    variance = variance + competitor.excess(added, noise)
                spreads.append((values[own.g.name] * variance) ** 0.5)
        return Scales(scalars, factors, spreads)


def _scalar(scalar: Hyperparameter | float, values: Mapping[str, Any]) -> Any:
    if not isinstance(scalar, Hyperparameter):
        return scalar
    return math.e ** values[scalar.name] if scalar.prior == FLAT else values[scalar.name]


def _predictor(
    specification: Specification, resolved: ResolvedParameter, training: Training, layout: Layout
) -> Predictor:
    parameter, design = resolved.parameter, resolved.design
    uses_trial = layout.trial in design.formula.columns
    (table,), rows, index = select_rows(training.family, parameter, uses_trial, layout)
    by_member = {member: own for own in specification.covariances for member in own.members}
    covariances = tuple(by_member[parameter.name, place] for place in range(len(design.blocks)))
    placed = narrowed(Placed(design.encode(table), index))
    return Predictor(
        parameter, design, placed, resolved.coefficients, covariances, training.trials[rows]
    )
