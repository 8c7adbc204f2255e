"""A model ready to be sampled: its data, linear predictors and priors."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from hierlearn.arrays import Array
from hierlearn.family import Family
from hierlearn.family.classes import is_class
from hierlearn.family.units import Layout
from hierlearn.model.densities import FLAT, Hyperparameter
from hierlearn.model.effects import CovarianceBlock, Effects
from hierlearn.model.placement import Placed, narrowed, place_data, select_rows
from hierlearn.model.predictor import Predictor
from hierlearn.model.reported import ReportedPredictor, combined_predictor, own_predictor
from hierlearn.model.specification import (
    CoordinatePrior,
    PriorRow,
    ResolvedParameter,
    Specification,
)
from hierlearn.model.tracing import Graph, Quantity, known_sd, residual_sd, trace
from hierlearn.model.training import Training


class Scales(NamedTuple):
    """What the hyperparameters imply. Entries are Values, tensors or arrays of draws."""

    scalars: dict[str, Any]
    roots: list[Array]  # one for each of Model.covariance_blocks
    spreads: list[Any]  # the prior SD for each of Model.coordinate_priors, if it is normal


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
            _predictor(resolved, training, layout) for resolved in specification.parameters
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

    @property
    def has_given_priors(self) -> bool:
        """Whether the user gave any. It may contradict the data, and then either can give way."""
        return any(row.source == "user" and not row.is_fixed for row in self.specification.priors)

    @property
    def is_centred_on_data(self) -> bool:
        """Whether the data set the centre of any prior."""
        return any(coordinates.centred_on_data for coordinates, _ in self.coordinate_priors)

    @property
    def main_predictors(self) -> list[Predictor]:
        """Those that are not auxiliary."""
        return [predictor for predictor in self.predictors if not predictor.parameter.auxiliary]

    @cached_property
    def residual_sd(self) -> str | None:
        """The scalar sigma, if the model is y ~ Normal(linear predictor, sigma)."""
        return residual_sd(self.family, self.training.units, self.training.parameters, self.scalars)

    @cached_property
    def known_sds(self) -> Array | None:
        """Each row's SD, if the model is y ~ Normal(linear predictor, a known number)."""
        name = known_sd(self.family, self.training.units, self.training.parameters, self.scalars)
        return None if name is None else self.data[name][:, 0]

    @property
    def is_linear_normal(self) -> bool:
        """Whether its coefficients and effects can be integrated out."""
        return self.residual_sd is not None or self.known_sds is not None

    @property
    def precisions(self) -> Array:
        """Of each row of such a model, in units of any residual SD."""
        return self.weights if self.known_sds is None else self.weights / self.known_sds**2

    def graph(self, quantity: Quantity) -> Graph:
        """One of the family's PyTensor graphs."""
        links = tuple((predictor.name, predictor.parameter.link) for predictor in self.predictors)
        return trace(self.family, quantity, links, tuple(self.scalars))

    def case_names(self, data: Mapping[str, Array]) -> list[str]:
        """The data on which to specialise a graph. Series have too many combinations for that."""
        names = (*self.family.cases, *["value"] * is_class(self.family.response))
        return [name for name in names if name in data and data[name].shape[1] == 1]

    @cached_property
    def effects(self) -> list[Effects]:
        """Each predictor's group terms in turn."""
        widths = {
            (predictor.name, place): len(group.coding)
            for predictor in self.predictors
            for place, group in enumerate(predictor.design.groups)
        }
        homes = {}
        for number, covariance in enumerate(self.specification.covariances):
            end = 0
            for member in covariance.members:
                span = slice(end, end := end + widths[member])
                homes[member] = number, span.start, covariance.basis[span, span]
        found: list[Effects] = []
        for predictor in self.predictors:
            for place in range(len(predictor.design.groups)):
                start = sum(effects.positions.size for effects in found)
                found.append(
                    Effects(predictor, place, len(found), start, *homes[predictor.name, place])
                )
        return found

    def effects_of(self, predictor: Predictor) -> list[Effects]:
        return [effects for effects in self.effects if effects.predictor is predictor]

    @cached_property
    def covariance_blocks(self) -> list[CovarianceBlock]:
        by_member = {(effects.predictor.name, effects.place): effects for effects in self.effects}
        return [
            CovarianceBlock(covariance, tuple(by_member[member] for member in covariance.members))
            for covariance in self.specification.covariances
        ]

    @cached_property
    def reported(self) -> list[ReportedPredictor]:
        """The predictors, and then those of the family's combinations that their designs allow."""
        by_name = {predictor.name: predictor for predictor in self.predictors}
        sums = (
            combined_predictor(
                name, {by_name[x]: w for x, w in weights.items()}, self.effects, self.training
            )
            for name, weights in self.family.combinations.items()
            if weights.keys() <= by_name.keys()
        )
        return [*(own_predictor(x, self.effects) for x in self.predictors), *filter(None, sums)]

    @property
    def effect_count(self) -> int:
        return sum(effects.positions.size for effects in self.effects)

    @property
    def coordinate_count(self) -> int:
        return sum(len(predictor.prior) for predictor in self.predictors)

    @property
    def parameter_count(self) -> int:
        return len(self.hyperparameters) + self.coordinate_count + self.effect_count

    def coordinate_spans(self) -> Iterator[tuple[Predictor, slice]]:
        """Where each predictor's coordinates lie in the vector of all of them."""
        start = 0
        for predictor in self.predictors:
            yield predictor, slice(start, start := start + len(predictor.prior))

    def coefficients(self, coordinates: Array) -> dict[str, Array]:
        """Each predictor's reported coefficients, from all coordinates by draws."""
        return self.without_intercepts(
            {
                predictor.name: predictor.prior.origin[:, None]
                + predictor.prior.basis @ coordinates[span]
                for predictor, span in self.coordinate_spans()
            }
        )

    def without_intercepts(self, coefficients: dict[str, Any]) -> dict[str, Any]:
        """With each intercept that other parameters replace moved into them.

        That changes no density, once the group effects are `rescaled` too.
        """
        found, factors = dict(coefficients), self.rescaled(coefficients)
        for predictor in (each for each in self.predictors if each.parameter.lacks_intercept):
            intercept = found[predictor.name][:1]
            found |= {name: found[name] - intercept for name in predictor.parameter.thresholds}
            first = np.eye(len(predictor.design.fixed))[:, :1]
            found[predictor.name] = found[predictor.name] - first @ intercept
        return found | {name: found[name] * factor for name, factor in factors.items()}

    def rescaled(self, coefficients: Mapping[str, Any]) -> dict[str, Any]:
        """What multiplies each predictor that has a scale, to report it where that scale is 1.

        Priors apply where the log of the scale is 0 at its grand mean, which fixes its intercept.
        """
        found: dict[str, Any] = {}
        for predictor in (each for each in self.predictors if each.parameter.divides):
            prior = predictor.prior
            moved = coefficients[predictor.name] - prior.origin[:, None]
            intercept = prior.origin[0] + (prior.basis[0] @ prior.to_coordinates) @ moved
            found |= dict.fromkeys(predictor.parameter.divides, math.e**-intercept)
        return found

    @property
    def threshold_places(self) -> Array:
        """Of the thresholds among all coordinates, lowest first."""
        spans = self.coordinate_spans()
        return np.array([span.start for each, span in spans if each.parameter.rank], dtype=int)

    @cached_property
    def coordinate_priors(self) -> list[tuple[CoordinatePrior, Array]]:
        """Each set of coordinates, and its positions in the vector of all of them."""
        return [
            (coordinates, span.start + coordinates.places)
            for predictor, span in self.coordinate_spans()
            for coordinates in predictor.prior.sets
        ]

    @cached_property
    def hyperparameters(self) -> list[Hyperparameter]:
        return [
            *(scalar for scalar in self.scalars.values() if isinstance(scalar, Hyperparameter)),
            *(
                each
                for block in self.covariance_blocks
                for each in block.covariance.hyperparameters
            ),
            *(
                coordinates.g
                for coordinates, _ in self.coordinate_priors
                if coordinates.g is not None
            ),
        ]

    @property
    def names(self) -> list[str]:
        """The parameters that a summary reports, but for the family's own additions."""
        names = []
        for predictor in self.predictors:
            names += predictor.coefficient_names[predictor.parameter.lacks_intercept :]
            for effects in self.effects_of(predictor):
                names += [*effects.sd_names, *effects.correlation_names.values()]
        crossing = [name for b in self.covariance_blocks for name in b.crossing_names.values()]
        return [*names, *crossing, *self.scalars]

    def scales(self, values: Mapping[str, Any]) -> Scales:
        """The one statement of how hyperparameters set the priors of coefficients and effects."""
        scalars = {name: _scalar(scalar, values) for name, scalar in self.scalars.items()}
        sigma = scalars.get(self.residual_sd or "")
        roots = [block.covariance.root(values, sigma) for block in self.covariance_blocks]
        spreads = []
        for predictor in self.predictors:
            contested = {
                c.place for coordinates in predictor.prior.sets for c in coordinates.competitors
            }
            competing = {}
            for effects in self.effects_of(predictor):
                if effects.place in contested:
                    rows = roots[effects.covariance_number][effects.span]
                    competing[effects.place] = effects, rows @ rows.T
            for coordinates in predictor.prior.sets:
                if coordinates.g is None:
                    spreads.append(
                        1.0 if coordinates.prior is None and not coordinates.flat else None
                    )
                    continue
                unit = (
                    scalars[coordinates.noise]
                    if isinstance(coordinates.noise, str)
                    else coordinates.noise
                )
                variance = noise = unit * unit
                for competitor in coordinates.competitors:
                    effects, covariance = competing[competitor.place]
                    added = effects.added_variance(competitor, covariance)
                    variance = variance + competitor.excess(added, noise)
                spreads.append((values[coordinates.g.name] * variance) ** 0.5)
        return Scales(scalars, roots, spreads)


def _scalar(scalar: Hyperparameter | float, values: Mapping[str, Any]) -> Any:
    if not isinstance(scalar, Hyperparameter):
        return scalar
    return math.e ** values[scalar.name] if scalar.prior == FLAT else values[scalar.name]


def _predictor(resolved: ResolvedParameter, training: Training, layout: Layout) -> Predictor:
    parameter, design = resolved.parameter, resolved.design
    uses_trial = layout.trial in design.formula.columns
    (table,), rows, index = select_rows(training.family, parameter, uses_trial, layout)
    placed = narrowed(Placed(design.encode(table), index))
    return Predictor(parameter, design, placed, resolved.prior, training.trials[rows])
