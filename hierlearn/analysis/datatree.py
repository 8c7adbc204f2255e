"""A posterior as a DataTree for ArviZ and PyMC."""

from typing import Any

import numpy as np
import xarray as xr

from hierlearn import limits
from hierlearn.arrays import Array
from hierlearn.model.variables import Variables, variable_name
from hierlearn.sampling.posterior import Posterior

SAMPLE = ("chain", "draw")


def by_chain(dims: tuple[str, ...], values: Array, chains: int) -> tuple[tuple[str, ...], Array]:
    """A variable for xarray, from values whose last axis is the draws of all chains."""
    return (*SAMPLE, *dims), np.moveaxis(values, -1, 0).reshape(chains, -1, *values.shape[:-1])


def inference_data(posterior: Posterior) -> xr.DataTree:
    """Every variable of the PyMC graph, the sampler's statistics, and the observed response."""
    model, draws, chains = posterior.model, posterior.draws, posterior.settings.chains
    variables = Variables(model)
    found: dict[str, Any] = {}

    def add(name: str, dims: tuple[str, ...], values: Array) -> None:
        found.setdefault(variable_name(name), by_chain(dims, values, chains))

    for name, values in draws.named(model).items():
        add(name, (), values)
    for block in model.covariance_blocks:
        for name, values in zip(block.effect_names, draws.effects_in(block), strict=True):
            add(name, variables.standardised[block][1][1:], values)
    for name, values in draws.hyperparameters.items():
        add(name, (), values)
    all_coordinates = draws.coordinates(model)
    for coordinates, places in model.coordinate_priors:
        add(*variables.coordinates[coordinates.name], all_coordinates[places])
    for block in model.covariance_blocks:
        add(*variables.standardised[block], draws.standardised(block))
    axes: dict[str, Any] = {"chain": np.arange(chains), "draw": np.arange(draws.count // chains)}
    labels = {axis: list(values) for axis, values in variables.coords.items()}
    statistics = {name: (SAMPLE, values) for name, values in posterior.statistics.items()}
    groups = {
        "posterior": xr.Dataset(found, axes | labels),
        "sample_stats": xr.Dataset(statistics, axes),
    }
    if model.weights.sum() <= limits.SPELLED_OUT_TRIALS:
        name, dims = variables.response
        observed = {name: (dims, variables.observed)}
        groups["observed_data"] = xr.Dataset(observed, variables.observation_coords)
    return xr.DataTree.from_dict(groups)
