"""A posterior as a DataTree for ArviZ."""

from typing import Any

import numpy as np
import xarray as xr

from hierlearn.model.pymc_graph import effects_name, variable_name
from hierlearn.sampling.posterior import Posterior


def inference_data(posterior: Posterior) -> xr.DataTree:
    model, chains = posterior.model, posterior.settings.chains
    sample = ("chain", "draw")
    axes: dict[str, Any] = {
        "chain": np.arange(chains),
        "draw": np.arange(posterior.draws.count // chains),
    }
    variables: dict[str, Any] = {
        variable_name(name): (sample, draws.reshape(chains, -1))
        for name, draws in posterior.draws.named(model).items()
    }
    levels: dict[str, Any] = {}
    for effects, draws in zip(model.effects, posterior.draws.effects, strict=True):
        grouping = effects.block.grouping
        axis = variable_name(grouping.name)
        # Predictors on different rows may know different levels of one factor.
        while (
            axis in variables
            or axis in axes
            or levels.get(axis, grouping.labels) != grouping.labels
        ):
            axis = variable_name(f"{effects.predictor.name}.{axis}")
        levels[axis] = grouping.labels
        for effect, own in zip(effects.block.coding.names, draws, strict=True):
            variables[effects_name(effects, effect)] = (
                (*sample, axis),
                own.T.reshape(chains, -1, len(own)),
            )
    response, table = model.family.response, model.training.table
    observed = {
        variable_name(response.outcome.name): ("observation", response.read(table)["value"])
    }
    return xr.DataTree.from_dict(
        {
            "posterior": xr.Dataset(variables, axes | levels),
            "sample_stats": xr.Dataset(
                {k: (sample, v) for k, v in posterior.statistics.items()}, axes
            ),
            "observed_data": xr.Dataset(observed),
        }
    )
