"""Whether a model's random responses follow the density that it was fitted by.

Draws come slot by slot from `Family.distribution`, given any hidden state. A family can fit
something else: by a joint density of its own, or by a distribution that reads the response.
"""

from collections import ChainMap
from functools import lru_cache
from typing import Any

import numpy as np
import pytensor.tensor as pt

from hierlearn.arrays import Tensor, Tensors
from hierlearn.engine.values import as_numbers, data
from hierlearn.family import Family
from hierlearn.model.densities import Hyperparameter
from hierlearn.model.model import Model
from hierlearn.model.tracing import Graph, Inputs

UNITS, SLOTS = 8, 6  # on which to compare two densities


def require_consistent_draws(model: Model) -> None:
    if not draws_follow_density(model):
        raise NotImplementedError(
            f"{type(model.family).__name__} cannot be simulated, because draws from its "
            "distribution() would not follow the density that it is fitted by. State the model in "
            "distribution() and hidden_states() alone, without reading the response."
        )


def draws_follow_density(model: Model) -> bool:
    family = model.family
    responses = family.response.read(model.training.table.iloc[:1]).keys()
    if not responses.isdisjoint(model.graph("distribution").data):
        return False
    if type(family).log_density is Family.log_density:
        return True
    drawn = _graph_of_draws(family, tuple(model.scalars))
    return np.allclose(*(_on_some_units(model, x) for x in (model.graph("log_density"), drawn)))


@lru_cache(maxsize=128)
def _graph_of_draws(family: Family, scalars: tuple[str, ...]) -> Graph:
    p, known = Inputs({name: pt.dscalar(name) for name in scalars}), Inputs()
    output = _log_density_of_draws(family, p, known)
    return Graph(dict(p), dict(known), {"log_density": output})


def _log_density_of_draws(family: Family, p: Any, known: Any) -> Tensor:
    """With a hidden state s, p(y) is p(y | s) p(s) / p(s | y), whichever s is taken (Chib 1995)."""
    if (after := family.hidden_states(p, known)) is None:
        return Family.log_density(family, p, known)
    unseen: Tensors = ChainMap({"observed": pt.zeros_like(known["observed"])}, known)
    before = family.hidden_states(p, unseen)
    first = ChainMap({"state": pt.zeros_like(known["observed"])}, p)
    odds = pt.special.log_softmax(before, axis=-1) - pt.special.log_softmax(after, axis=-1)
    return Family.log_density(family, first, known) + odds[..., 0]


def _on_some_units(model: Model, graph: Graph) -> Any:
    """The first slots of some units, with each parameter near its guess."""
    rng, slots = np.random.default_rng(0), min(SLOTS, model.layout.rows.shape[1])
    units = rng.integers(len(model.weights), size=UNITS)
    parameters: dict[str, Any] = {
        name: scalar.guess if isinstance(scalar, Hyperparameter) else scalar
        for name, scalar in model.scalars.items()
    }
    for each in model.predictors:
        parameters[each.name] = [data(rng.normal(each.guess, each.step / 4, UNITS))]
    outputs = graph.lower(
        parameters.__getitem__, lambda name: [*map(data, model.data[name][units, :slots].T)], slots
    )
    return as_numbers(outputs["log_density"].item(), (UNITS,))
