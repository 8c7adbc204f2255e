"""Draws of a model's parameters from their prior."""

from collections.abc import Mapping

import numpy as np

from hierlearn.arrays import Array
from hierlearn.errors import PriorError
from hierlearn.model.densities import FLAT, draw
from hierlearn.model.draws import Draws
from hierlearn.model.model import Model


def prior_draws(
    model: Model,
    count: int,
    rng: np.random.Generator,
    flat: float | None = None,
    shift: float = 0.0,
) -> Draws:
    """Without group effects. An improper prior has no draws, so `flat` stands in for them.

    `shift` moves each mean whose prior is centred on the data, by so many of its units.
    """
    if model.specification.is_jzs and flat is None:
        raise PriorError("priors='jzs' is improper and cannot be drawn from. Use the defaults.")
    values = {
        hyperparameter.name: np.full(count, flat)
        if hyperparameter.prior == FLAT
        else draw(hyperparameter.prior, count, rng)
        for hyperparameter in model.hyperparameters
    }
    coefficients = model.coefficients(prior_coordinates(model, values, count, rng, flat))
    for predictor in model.predictors:
        prior = predictor.prior
        if shift and any(coordinates.centred_on_data for coordinates in prior.sets):
            (place,) = next(
                coordinates.places for coordinates in prior.sets if coordinates.centred_on_data
            )
            move = prior.basis[:, place] / np.abs(prior.basis[:, place]).max()
            # Rounding must not carry so large a shift into the other coefficients.
            coefficients[predictor.name] += (
                shift * predictor.parameter.priors.unit * move.round(9)[:, None]
            )
    return Draws.from_reported(model, count, values, coefficients, [])


def prior_coordinates(
    model: Model,
    values: Mapping[str, Array],
    count: int,
    rng: np.random.Generator,
    flat: float | None,
) -> Array:
    """Coordinates by draws, given the hyperparameters' `values`."""
    coordinates = np.empty((model.coordinate_count, count))
    for (coordinate_set, places), spread in zip(
        model.coordinate_priors, model.scales(values).spreads, strict=True
    ):
        if coordinate_set.prior is not None:
            coordinates[places] = draw(coordinate_set.prior, len(places) * count, rng).reshape(
                -1, count
            )
        else:
            coordinates[places] = (
                flat if coordinate_set.flat else spread * rng.standard_normal((len(places), count))
            )
    coordinates[model.threshold_places] = np.sort(coordinates[model.threshold_places], axis=0)
    return coordinates
