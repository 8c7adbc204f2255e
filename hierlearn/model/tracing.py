"""A family's PyTensor graphs: built once for each structure, lowered for each use."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import pytensor.tensor as pt

from hierlearn.arrays import Array
from hierlearn.engine.lowering import lower
from hierlearn.engine.tensors import UNROLLED, Unrolled
from hierlearn.engine.values import Operand
from hierlearn.family import IDENTITY, Family, Link, Parameter, Rows
from hierlearn.family.units import Units

type Quantity = Literal["log_density", "distribution", "hidden_states", "describe"]


class Inputs(dict[str, Any]):
    """Makes each input when the family first asks for it."""

    def __missing__(self, name: str) -> Any:
        self[name] = pt.dvector(name)
        return self[name]


class Graph(NamedTuple):
    parameters: dict[str, Any]
    data: dict[str, Any]
    outputs: dict[str, Any]

    def lower(
        self,
        parameter: Callable[[str], Sequence[Operand] | Array | Operand],
        data: Callable[[str], Sequence[Operand] | Array],
        slots: int,
        algebra: Unrolled = UNROLLED,
    ) -> dict[str, Array]:
        """The outputs for one unit of `slots` slots. An input of one slot stands for all."""

        def per_slot(variable: Any, content: Any) -> Any:
            if variable.ndim == 0:
                return content
            return list(content) * slots if len(content) == 1 else list(content[:slots])

        givens = {x: per_slot(x, parameter(name)) for name, x in self.parameters.items()}
        givens |= {x: per_slot(x, data(name)) for name, x in self.data.items()}
        outputs = lower(list(self.outputs.values()), givens, algebra)
        return dict(zip(self.outputs, outputs, strict=True))


@lru_cache(maxsize=128)
def trace(
    family: Family,
    quantity: Quantity,
    links: tuple[tuple[str, Link], ...],
    scalars: tuple[str, ...],
) -> Graph:
    """Each link belongs to a linear predictor. A combination may stand in for its first part."""
    p, data = Inputs({name: pt.dscalar(name) for name in scalars}), Inputs()
    for name in family.combinations.keys() & dict(links).keys():
        (part, weight), *others = family.combinations[name].items()
        p[part] = (p[name] - sum(w * p[other] for other, w in others)) / weight
    if quantity == "describe":
        natural = {name: link.inverse(p[name]) for name, link in links}
        for name, weights in family.combinations.items():
            natural[name] = sum(weight * p[part] for part, weight in weights.items())
        outputs = family.describe(p, natural | {name: p[name] for name in scalars})
    else:
        outputs = getattr(family, quantity)(p, data)
    if not isinstance(outputs, Mapping):
        outputs = {} if outputs is None else {quantity: outputs}
    inputs = {name: x for name, x in p.items() if x.owner is None}
    return Graph(inputs, dict(data), {name: pt.as_tensor(x) for name, x in outputs.items()})


def residual_sd(
    family: Family, units: Units, parameters: Sequence[Parameter], scalars: Collection[str]
) -> str | None:
    """The scalar sigma, if the model is y ~ Normal(linear predictor, sigma).

    Coefficients and effects can then be integrated out, and new groups only widen the noise.
    """
    graph = _linear_normal(family, units, parameters, scalars)
    if graph is None:
        return None
    return _naming(graph.outputs["sd"], {name: graph.parameters[name] for name in scalars})


def known_sd(
    family: Family, units: Units, parameters: Sequence[Parameter], scalars: Collection[str]
) -> str | None:
    """The name among the data of each row's SD, if that takes the place of such a sigma."""
    graph = _linear_normal(family, units, parameters, scalars)
    return None if graph is None else _naming(graph.outputs["sd"], graph.data)


def _naming(variable: Any, named: Mapping[str, Any]) -> str | None:
    return next((name for name, other in named.items() if other is variable), None)


def _linear_normal(
    family: Family, units: Units, parameters: Sequence[Parameter], scalars: Collection[str]
) -> Graph | None:
    first = parameters[0]
    is_plain = (
        first.link == IDENTITY and not first.only and type(family).describe is Family.describe
    )
    if not (family.is_normal and is_plain and len(parameters) == 1 and isinstance(units, Rows)):
        return None
    graph = trace(family, "distribution", ((first.name, first.link),), tuple(scalars))
    return graph if graph.outputs["mean"] is graph.parameters.get(first.name) else None
