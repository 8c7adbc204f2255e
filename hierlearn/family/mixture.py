"""A PyMC distribution for each row and draw: its means, random values and each row's quantiles."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.moments.means import mean

from hierlearn.arrays import Array, Arrays, Tensor, Tensors
from hierlearn.design.labels import LARGEST_EXACT_FLOAT
from hierlearn.engine.lowering import lower
from hierlearn.engine.values import Operand, as_numbers, data, inputs, take
from hierlearn.family.averages import Terms, averages
from hierlearn.family.quantiles import count_quantile, few_draws, quantile, summed_quantile
from hierlearn.family.random_variables import random_values

type Dist = Callable[[Tensors, Tensors], Tensor]  # from parameters and data


_tracing = threading.RLock()  # PyTensor builds graphs under global settings


@lru_cache(maxsize=128)
def _traced(
    dist: Dist, parameters: tuple[str, ...], context: tuple[str, ...], whole: bool
) -> tuple[Any, ...]:
    """The variable and its inputs: for one row and draw, or `whole` for all of them."""
    kinds = (pt.dmatrix, pt.dcol) if whole else (pt.dscalar, pt.dscalar)
    with _tracing:
        first = {name: kinds[0](name) for name in parameters}
        second = {name: kinds[1](name) for name in context}
        return dist(first, second), [*first.values(), *second.values()]


@lru_cache(maxsize=128)
def _mean(variable: Tensor) -> Tensor:
    with _tracing:
        return mean(variable)


@lru_cache(maxsize=128)
def _chance(variable: Tensor) -> tuple[Tensor, Tensor]:
    """The probability of a value, and that value."""
    with _tracing:
        value = pt.dscalar("value")
        return pt.exp(pm.logp(variable, value)), value


@lru_cache(maxsize=128)
def _cdf(variable: Tensor, *arguments: Tensor) -> tuple[Terms, bool]:
    """As a function of the arguments and a value, and whether the machine has its operations."""
    with _tracing:
        value = pt.dscalar("value")
        output = pt.exp(pm.logcdf(variable, value))

    def terms(*operands: Operand) -> list[Operand]:
        return [lower([output], dict(zip([*arguments, value], operands, strict=True)))[0].item()]

    source = inputs(len(arguments) + 1)
    try:
        terms(*(take(source, place) for place in range(source.size)))
    except NotImplementedError:
        return terms, False
    return terms, True


@dataclass(frozen=True)
class Mixture:
    """`parameters` are rows by draws, and `context` has a number for each row.

    `own_cdf` stands in for PyMC's, which is several times slower. It takes parameters and values.
    """

    dist: Dist
    parameters: Arrays
    context: Arrays
    own_cdf: Callable[[Arrays, Array], Array] | None = None

    @property
    def _shape(self) -> tuple[int, ...]:
        return next(iter(self.parameters.values())).shape

    def _graph(self, whole: bool = False) -> tuple[Any, ...]:
        return _traced(self.dist, tuple(self.parameters), tuple(self.context), whole)

    @property
    def _columns(self) -> list[Array]:
        """The numbers for the graph's inputs."""
        return [*self.parameters.values(), *(x[:, None] for x in self.context.values())]

    def __getitem__(self, rows: Array) -> Mixture:
        if np.array_equal(rows, np.arange(self._shape[0])):
            return self
        parameters, context = (
            {name: x[rows] for name, x in each.items()} for each in (self.parameters, self.context)
        )
        return replace(self, parameters=parameters, context=context)

    def means(self) -> Array:
        try:
            expected = _mean(self._graph()[0])
        except NotImplementedError as error:
            raise NotImplementedError(f"{error} Give the response a method mean().") from None
        return self._evaluated(expected, {})

    def chances(self, value: int) -> Array:
        """The probability of one value of a discrete distribution."""
        chance, argument = _chance(self._graph()[0])
        return self._evaluated(chance, {argument: float(value)})

    def _evaluated(self, output: Tensor, given: dict[Tensor, Operand]) -> Array:
        numbers = map(data, np.broadcast_arrays(*self._columns))
        (result,) = lower([output], dict(zip(self._graph()[1], numbers, strict=True)) | given)
        return as_numbers(result.item(), self._shape)

    def draw(self, rng: np.random.Generator) -> Array:
        variable, arguments = self._graph(whole=True)
        given = dict(zip(arguments, self._columns, strict=True))
        return random_values(variable, rng, given).reshape(self._shape)

    def cdf(self, values: Array, rows: Array) -> Array:
        """Of these rows at a value for each, averaged over the draws."""
        if self.own_cdf:
            return self.own_cdf(self[rows].parameters, values)
        variable, arguments = self._graph()
        terms, is_lowered = _cdf(variable, *arguments)
        columns = [*self[rows]._columns, values[:, None]]
        if is_lowered:
            return np.asarray(averages(terms, *columns)[0])
        numbers = np.broadcast_arrays(*columns)
        return np.asarray(as_numbers(terms(*map(data, numbers))[0], numbers[0].shape).mean(axis=1))

    def quantile(self, probability: float) -> Array:
        some = {name: few_draws(x) for name, x in self.parameters.items()}
        rough = replace(self, parameters=some)
        sample = rough.draw(np.random.default_rng(0))
        low, start, high = np.quantile(sample, [0.25, probability, 0.75], axis=1)
        if self._graph()[0].dtype.startswith("int"):
            start = count_quantile(rough.cdf, probability, start.round())
            found = count_quantile(self.cdf, probability, start)
            is_exact = found < LARGEST_EXACT_FLOAT
            return found.astype(int) if is_exact.all() else np.where(is_exact, found, np.inf)
        return quantile(self.cdf, rough.cdf, probability, start, high - low)

    def bounded_quantile(self, probability: float, highest: int) -> Array:
        """The same, for counts from 0 to `highest`, by adding up their probabilities."""
        below, found = np.zeros(self._shape[0]), np.zeros(self._shape[0], dtype=int)
        for value in range(highest):
            below += self.chances(value).mean(axis=1)
            if (below >= probability).all():
                break
            found += below < probability
        return found

    def summed_quantile(
        self, probability: float, log_first: Array, constant: Array, varying: Array
    ) -> Array:
        """The same, for counts whose probabilities follow Panjer's recursion."""
        found = summed_quantile(log_first, constant, varying, probability)
        if len(rows := np.flatnonzero(found < 0)):
            rest = self[rows].quantile(probability)
            found = found.astype(rest.dtype)
            found[rows] = rest
        return found
