"""The coefficients' prior with each g integrated out, which leaves Student's t for its term."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import gammaln

from hierlearn.arrays import Array
from hierlearn.constants import HALF_LOG_TWO_PI
from hierlearn.design.rank import root_mean_squares, singular_values
from hierlearn.engine.values import (
    Operand,
    Summand,
    apply,
    as_numbers,
    assemble,
    concatenate,
    data,
    take,
)
from hierlearn.model.draws import Draws
from hierlearn.model.model import Model, Scales

EXACTLY_UNSEEN, MOST_UNSEEN, GIBBS_SWEEPS = 1e-12, 10, 20


def _student(squares: Operand, unit: Operand, width: Any, alpha: Any, beta: Any) -> Operand:
    """The log density of `width` coordinates with this sum of squares, given g's inverse gamma."""
    shape = alpha + width / 2
    constant = gammaln(shape) - gammaln(alpha) + alpha * np.log(beta) - HALF_LOG_TWO_PI * width
    kernel = apply("log", squares / (unit * unit) * 0.5 + data(beta)) * data(-shape)
    return kernel - apply("log", unit) * data(width) + data(constant)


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
        chosen = take(coordinates, self.places)
        squares = assemble(count, [(self.terms, chosen * chosen)])
        return [(_student(squares, units, self.widths, self.alpha, self.beta), count)]

    def marginal_log_priors(self, draws: Draws) -> dict[str, Array]:
        """Each term's share of `log_prior` at some draws, by the name of its g."""
        spreads, found = self.scales(draws.hyperparameters).spreads, {}
        chosen = draws.coordinates(self.model)[self.places]
        for term, (name, number) in enumerate(zip(self.names, self.numbers, strict=True)):
            squares = data((chosen[self.terms == term] ** 2).sum(axis=0))
            shape = self.widths[term], self.alpha[term], self.beta[term]
            found[name] = as_numbers(
                _student(squares, data(spreads[number]), *shape), (draws.count,)
            )
        return found

    @cached_property
    def _unseen(self) -> Array:
        """As rows over the `places`, the directions that no row notices, if they are few."""
        found = [np.empty((0, self.model.coordinate_count))]
        for predictor, span in self.model.coordinate_spans():
            has_g = np.isin(np.arange(span.start, span.stop), self.places)
            if has_g.sum() < 2 or not predictor.undetermined.size:
                continue
            columns = predictor.columns[:, has_g]  # rows without trials may act on later ones
            shares = np.full(len(columns), 1 / len(columns))
            sizes = root_mean_squares(columns, shares)
            sizes[sizes == 0] = 1.0
            values, vectors = singular_values(columns, shares, sizes)
            directions = vectors[values < EXACTLY_UNSEEN] / sizes
            found.append(directions @ np.eye(found[0].shape[1])[span][has_g])
        unseen = np.vstack(found)[:, self.places]
        return unseen if len(unseen) <= MOST_UNSEEN else unseen[:0]

    def completed(self, draws: Draws, rng: np.random.Generator) -> Draws:
        """With each g drawn given the other parameters.

        Where columns are collinear, either's Cauchy prior may take their effect, and chains change
        over slowly. So Gibbs steps, which need no data, move each draw on in those directions.
        """
        if not self.names:
            return draws
        spreads, coordinates = (
            self.scales(draws.hyperparameters).spreads,
            draws.coordinates(self.model),
        )
        units = np.array([np.broadcast_to(spreads[k] ** 2, draws.count) for k in self.numbers])
        chosen, starts = coordinates[self.places], self.widths.cumsum() - self.widths

        def draw_gs() -> Array:
            rates = self.beta[:, None] + np.add.reduceat(chosen**2, starts) / units / 2
            return np.asarray(
                rates / rng.gamma((self.alpha + self.widths / 2)[:, None], size=units.shape)
            )

        gs = draw_gs()
        if self._unseen.size:
            for _ in range(GIBBS_SWEEPS):
                precisions = (1 / (gs * units))[self.terms]
                for direction in self._unseen:
                    along, pull = direction**2 @ precisions, direction @ (precisions * chosen)
                    chosen += np.outer(direction, rng.normal(-pull / along, along**-0.5))
                gs = draw_gs()
            coordinates[self.places] = chosen
            draws = replace(draws, coefficients=self.model.coefficients(coordinates))
        named = dict(zip(self.names, gs, strict=True))
        return replace(draws, hyperparameters=draws.hyperparameters | named)
