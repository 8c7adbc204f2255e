"""A family's PyTensor graphs: built once for each structure, lowered for each use."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import pytensor.tensor as pt

from hierlearn.arrays import Array
from hierlearn.engine.lowering import lower
from hierlearn.engine.values import Operand
from hierlearn.family import Family, Link
from hierlearn.model.model import Model

type Quantity = Literal["log_density", "distribution", "hidden_states", "describe"]


class _Inputs(dict[str, Any]):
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
        parameter: Callable[[str], Sequence[Operand] | Operand],
        data: Callable[[str], Sequence[Operand]],
        slots: int,
    ) -> dict[str, Array]:
        """The outputs for one unit of `slots` slots. An input of one slot stands for all."""

        def per_slot(variable: Any, content: Any) -> Any:
            if variable.ndim == 0:
                return content
            return list(content) * slots if len(content) == 1 else list(content[:slots])

        givens = {x: per_slot(x, parameter(name)) for name, x in self.parameters.items()}
        givens |= {x: per_slot(x, data(name)) for name, x in self.data.items()}
        return dict(zip(self.outputs, lower(list(self.outputs.values()), givens), strict=True))


def graph_of(model: Model, quantity: Quantity) -> Graph:
    links = tuple((predictor.name, predictor.parameter.link) for predictor in model.predictors)
    return _trace(model.family, quantity, links, tuple(model.scalars))


@lru_cache(maxsize=128)
def _trace(
    family: Family,
    quantity: Quantity,
    links: tuple[tuple[str, Link], ...],
    scalars: tuple[str, ...],
) -> Graph:
    p, data = _Inputs({name: pt.dscalar(name) for name in scalars}), _Inputs()
    if quantity == "describe":
        natural = {name: link.inverse(p[name]) for name, link in links}
        outputs = family.describe(p, natural | {name: p[name] for name in scalars})
    else:
        outputs = getattr(family, quantity)(p, data)
    if not isinstance(outputs, Mapping):
        outputs = {} if outputs is None else {quantity: outputs}
    return Graph(dict(p), dict(data), {name: pt.as_tensor(x) for name, x in outputs.items()})


def case_names(model: Model, data: Mapping[str, Array]) -> list[str]:
    """The data on which to specialise a graph. Series have too many combinations for that."""
    names = (*model.family.cases, *model.family.response.cases)
    return [name for name in names if name in data and data[name].shape[1] == 1]
