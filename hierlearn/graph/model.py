"""A model ready to be sampled: its data, linear predictors and priors."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from hierlearn.design.expressions import Scope
from hierlearn.design.predictor import Block, Design
from hierlearn.engine.values import Array
from hierlearn.errors import DataError, PriorError
from hierlearn.family import Family, Parameter
from hierlearn.family.units import Layout
from hierlearn.graph.centring import Centred
from hierlearn.graph.coefficients import Coefficients, Coordinates
from hierlearn.graph.covariances import Covariance, choose_covariance, correlation_names, sd_name
from hierlearn.graph.densities import FLAT, Hyperparameter
from hierlearn.graph.placement import Placed, narrowed, place_data, select_rows
from hierlearn.graph.prior_book import PriorBook
from hierlearn.parallel import on_one_blas_thread
from hierlearn.priors import Prior
from hierlearn.training import Training


@dataclass(frozen=True)
class Predictor:
    """One linear predictor on the training rows.

    `moments` holds, for each block, the mean outer product of its working columns.
    """

    parameter: Parameter
    design: Design
    placed: Placed
    coefficients: Coefficients
    covariances: tuple[Covariance, ...]
    moments: tuple[Array, ...]

    @property
    def name(self) -> str:
        return self.parameter.name

    @property
    def coefficient_names(self) -> list[str]:
        return [self.parameter.spell(name) for name in self.design.fixed.names]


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

    training: Training
    layout: Layout
    data: dict[str, Array]
    weights: Array
    predictors: tuple[Predictor, ...]
    scalars: dict[str, Hyperparameter | float]
    priors: pd.DataFrame
    is_jzs: bool

    @classmethod
    @on_one_blas_thread
    def build(cls, training: Training, priors: Any, prior_scale: Any, strict: bool = True) -> Self:
        """Unless `strict`, priors for terms that the model lacks are passed over."""
        family, book = training.family, PriorBook(priors, prior_scale)
        if book.is_jzs and family.residual_sd is None:
            raise PriorError("priors='jzs' is for normal linear models. Use None or a dict here.")
        layout = training.units.arrange(training.table)
        predictors = tuple(_predictor(training, p, layout, book) for p in training.parameters)
        defaults = family.scalars(training.table, training.formula)
        scalars = {name: _scalar(name, prior, book) for name, prior in defaults.items()}
        weights = training.frequencies[layout.examples]
        data = place_data(family, layout)
        model = cls(
            training, layout, data, weights, predictors, scalars, book.close(strict), book.is_jzs
        )
        for names in (model.names, [own.name for own in model.hyperparameters]):
            for name in (name for name, count in Counter(names).items() if count > 1):
                raise DataError(f"Two parameters would be named {name!r}. Rename that column.")
        return model

    @property
    def family(self) -> Family:
        return self.training.family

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
        scalars = {
            name: values[own.name] if isinstance(own, Hyperparameter) else own
            for name, own in self.scalars.items()
        }
        if self.is_jzs:
            scalars = {name: math.e**value for name, value in scalars.items()}
        sigma = scalars.get(self.family.residual_sd or "")
        factors = [effects.covariance.factor(values, sigma) for effects in self.effects]
        spreads = []
        for predictor in self.predictors:
            unit = (
                predictor.parameter.priors.unit if sigma is None else self._row_sd(sigma, factors)
            )
            for own in predictor.coefficients.sets:
                normal = own.prior is None and not own.flat
                spreads.append(
                    values[own.g.name] ** 0.5 * unit if own.g else 1.0 if normal else None
                )
        return Scales(scalars, factors, spreads)

    def _row_sd(self, sigma: Any, factors: list[Array]) -> Any:
        if self.is_jzs:
            return sigma
        variance = sigma * sigma
        for factor, moments in zip(factors, self.predictors[0].moments, strict=True):
            variance = variance + (factor * (moments.astype(object) @ factor)).sum()
        return variance**0.5


def _scalar(name: str, default: Prior, book: PriorBook) -> Hyperparameter | float:
    guess = default.arguments.get("sigma", 1.0)
    if book.is_jzs:
        book.record(name, f"proportional to 1/{name}", user=False)
        return Hyperparameter(f"log({name})", FLAT, math.log(guess))
    given = book.get(name, positive=True)
    choice = default if given is None else given
    book.record(name, choice, user=given is not None)
    return Hyperparameter(name, choice, guess) if isinstance(choice, Prior) else choice


def _predictor(
    training: Training, parameter: Parameter, layout: Layout, book: PriorBook
) -> Predictor:
    family, formula = training.family, training.formulas[parameter.name]
    (table,), rows, index = select_rows(family, parameter, layout.trial in formula.columns, layout)
    frequencies = training.frequencies[rows]
    scope = Scope(table, frequencies=frequencies if family.frequency else None)
    design = Design.learn(formula, scope)
    matrices = design.encode(table)
    trials = frequencies * family.response.context(training.table)["trials"][rows]
    if not trials.any():
        raise DataError(f"{family.response.outcome.node.text} has no trials in any row.")
    shares = trials / trials.sum()
    centred = Centred.of(design.fixed, matrices.fixed, scope, shares)
    coefficients = Coefficients.choose(parameter, design.fixed, centred, shares, book)
    covariances, moments = [], []
    for block, slopes in zip(design.blocks, matrices.slopes, strict=True):
        centred = Centred.of(block.coding, slopes, scope, shares)
        covariances.append(choose_covariance(parameter, block, centred, shares, book))
        working = slopes @ covariances[-1].basis
        moments.append((working.T * shares) @ working)
    placed = narrowed(Placed(matrices, index))
    return Predictor(parameter, design, placed, coefficients, tuple(covariances), tuple(moments))
