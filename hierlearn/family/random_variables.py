"""The log probability and the random values of a PyMC variable."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.tensor.random.type import RandomGeneratorType

from hierlearn.arrays import Array, Tensor


def log_probability(variable: Tensor, value: Tensor) -> Tensor:
    """PyMC's, which would cut a fraction off a discrete value or ignore it."""
    density = pm.logp(variable, value)
    if variable.dtype.startswith("float"):
        return density
    return pt.switch(pt.eq(pt.floor(value), value), density, -np.inf)


def random_values(
    variable: Tensor, rng: np.random.Generator, given: Mapping[Tensor, Array] | None = None
) -> Array:
    """By PyMC's own generator. `pm.draw` would spend a tenth of a second on rewrites first."""
    sources = [x for x in graph_inputs([variable]) if isinstance(x.type, RandomGeneratorType)]
    generators = map(np.random.default_rng, rng.integers(2**63, size=len(sources)))
    known = {**dict(zip(sources, generators, strict=True)), **(given or {})}
    return np.asarray(_performed([variable], known)[0])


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
