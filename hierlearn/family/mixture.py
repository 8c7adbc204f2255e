"""A PyMC distribution for each row and draw: its means, random values and each row's quantiles."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.moments.means import mean
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.tensor.random.type import RandomGeneratorType

from hierlearn.arrays import Array, Arrays
from hierlearn.engine.lowering import lower
from hierlearn.engine.values import as_numbers, data
from hierlearn.family.functions import Tensor, Tensors
from hierlearn.family.quantiles import count_quantile, quantile

FEW_DRAWS = 64  # they say roughly where to look

type Dist = Callable[[Tensors, Tensors], Tensor]  # from parameters and data


def log_probability(variable: Tensor, value: Tensor) -> Tensor:
    """PyMC's, which would cut a fraction off a discrete value or ignore it."""
    density = pm.logp(variable, value)
    if variable.dtype.startswith("float"):
        return density
    return pt.switch(pt.eq(pt.floor(value), value), density, -np.inf)


def random_values(variable: Tensor, rng: np.random.Generator) -> Array:
    """By PyMC's own generator. `pm.draw` would spend a tenth of a second on rewrites first."""
    sources = [x for x in graph_inputs([variable]) if isinstance(x.type, RandomGeneratorType)]
    generators = map(np.random.default_rng, rng.integers(2**63, size=len(sources)))
    return np.asarray(_performed([variable], dict(zip(sources, generators, strict=True)))[0])


def _performed(outputs: list[Tensor], known: dict[Tensor, Any]) -> list[Any]:
    """By each operation's own NumPy code."""

    def value(variable: Tensor) -> Any:
        return variable.data if isinstance(variable, Constant) else known[variable]

    for node in toposort(outputs):
        op, operands = node.op, list(map(value, node.inputs))
        if isinstance(op, OpFromGraph):
            results = _performed(
                list(op.inner_outputs), dict(zip(op.inner_inputs, operands, strict=True))
            )
        else:
            storage: list[list[Any]] = [[None] for _ in node.outputs]
            op.prepare_node(node, None, None, "py")
            op.perform(node, operands, storage)
            results = [cell[0] for cell in storage]
        known.update(zip(node.outputs, results, strict=True))
    return list(map(value, outputs))


@lru_cache(maxsize=128)
def _traced(dist: Dist, parameters: tuple[str, ...], context: tuple[str, ...]) -> tuple[Any, ...]:
    inputs = [{name: pt.dscalar(name) for name in names} for names in (parameters, context)]
    return dist(*inputs), *inputs


@lru_cache(maxsize=128)
def _cdf(variable: Tensor) -> tuple[Tensor, Tensor]:
    value = pt.dscalar("value")
    return pt.exp(pm.logcdf(variable, value)), value


@dataclass(frozen=True)
class Mixture:
    """`parameters` are rows by draws, and `context` has a number for each row."""

    dist: Dist
    parameters: Arrays
    context: Arrays

    @property
    def _shape(self) -> tuple[int, ...]:
        return next(iter(self.parameters.values())).shape

    @property
    def _graph(self) -> tuple[Any, ...]:
        return _traced(self.dist, tuple(self.parameters), tuple(self.context))

    def _evaluate(self, output: Tensor, rows: Any, by_row: Mapping[Tensor, Array]) -> Array:
        _, parameters, context = self._graph
        by_row = {**by_row, **{x: self.context[name][rows] for name, x in context.items()}}
        givens = {x: self.parameters[name][rows] for name, x in parameters.items()}
        shape = next(iter(givens.values())).shape
        givens |= {x: np.broadcast_to(numbers[:, None], shape) for x, numbers in by_row.items()}
        (result,) = lower([output], {x: data(numbers) for x, numbers in givens.items()})
        return as_numbers(result.item(), shape)

    def means(self) -> Array:
        try:
            expected = mean(self._graph[0])
        except NotImplementedError as error:
            raise NotImplementedError(f"{error} Give the response a method mean().") from None
        return self._evaluate(expected, slice(None), {})

    def draw(self, rng: np.random.Generator) -> Array:
        parameters = {name: pt.as_tensor(x) for name, x in self.parameters.items()}
        context = {name: pt.as_tensor(x[:, None]) for name, x in self.context.items()}
        return random_values(self.dist(parameters, context), rng).reshape(self._shape)

    def cdf(self, values: Array, rows: Array) -> Array:
        """Of these rows at a value for each, averaged over the draws."""
        output, value = _cdf(self._graph[0])
        return np.asarray(self._evaluate(output, rows, {value: values}).mean(axis=1))

    def quantile(self, probability: float) -> Array:
        some = {name: x[:, :: 1 + x.shape[1] // FEW_DRAWS] for name, x in self.parameters.items()}
        rough = Mixture(self.dist, some, self.context)
        sample = rough.draw(np.random.default_rng(0))
        low, start, high = np.quantile(sample, [0.25, probability, 0.75], axis=1)
        if self._graph[0].dtype.startswith("int"):
            start = count_quantile(rough.cdf, probability, start.round())
            return count_quantile(self.cdf, probability, start).astype(int)
        return quantile(self.cdf, rough.cdf, probability, start, high - low)
