"""The coefficients' prior with each g integrated out, which leaves Student's t for its term."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import gammaln

from hierlearn.arrays import Array
from hierlearn.constants import HALF_LOG_TWO_PI
from hierlearn.engine.values import Operand, Summand, apply, assemble, concatenate, data, take
from hierlearn.model.draws import Draws
from hierlearn.model.model import Model, Scales


class GPriors:
    """All of a model's terms that have a g, side by side. Each g has an inverse gamma prior."""

    def __init__(self, model: Model) -> None:
        self.model, priors = model, model.coordinate_priors
        gs = {number: each.g for number, (each, _) in enumerate(priors) if each.g is not None}
        self.numbers, self.names = list(gs), [g.name for g in gs.values()]
        self.widths = np.array([len(priors[number][1]) for number in gs], dtype=int)
        self.places = np.array([k for number in gs for k in priors[number][1]], dtype=int)
        self.terms = np.repeat(np.arange(len(gs)), self.widths)
        self.alpha, self.beta = (
            np.array([g.prior.arguments[name] for g in gs.values()]) for name in ("alpha", "beta")
        )

    def scales(self, values: Mapping[str, Any]) -> Scales:
        """With each g at 1, so that the spreads are the terms' units."""
        return self.model.scales({**values, **dict.fromkeys(self.names, 1.0)})

    def log_prior(self, scales: Scales, coordinates: Operand) -> list[Summand]:
        if not (count := len(self.names)):
            return []
        units = concatenate([scales.spreads[number] for number in self.numbers])
        chosen, shape = take(coordinates, self.places), self.alpha + self.widths / 2
        squares = assemble(count, [(self.terms, chosen * chosen)]) / (units * units)
        constant = gammaln(shape) - gammaln(self.alpha) + self.alpha * np.log(self.beta)
        each = apply("log", squares * 0.5 + data(self.beta)) * data(-shape)
        return [
            (each - apply("log", units) * data(self.widths), count),
            (float(constant.sum() - HALF_LOG_TWO_PI * len(self.places)), 1),
        ]

    def draw(self, draws: Draws, rng: np.random.Generator) -> dict[str, Array]:
        """Each g, given the other parameters."""
        spreads = self.scales(draws.hyperparameters).spreads
        squares = np.zeros((len(self.names), draws.count))
        np.add.at(squares, self.terms, draws.coordinates(self.model)[self.places] ** 2)
        shapes = self.alpha + self.widths / 2
        return {
            name: (beta + square / spreads[number] ** 2 / 2) / rng.gamma(shape, size=draws.count)
            for name, number, square, shape, beta in zip(
                self.names, self.numbers, squares, shapes, self.beta, strict=True
            )
        }
