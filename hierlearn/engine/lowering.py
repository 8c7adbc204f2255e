"""Translates a PyTensor graph into Values.

A tensor becomes a NumPy array of objects. Its axes are the graph's own; the lanes inside
each Value (rows, series or draws) are an axis that the graph never sees.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Constant, Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar.basic import Switch
from pytensor.tensor import basic, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp, Repeat
from pytensor.tensor.math import Dot
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.special import LogSumExp

from hierlearn.arrays import Array
from hierlearn.engine.scalar_ops import ON_NUMBERS, refusal, scalar_function
from hierlearn.engine.tensors import UNROLLED, Step, Unrolled, tensor, varies
from hierlearn.engine.values import Operand, apply

# These only move entries, so their own NumPy code serves for arrays of objects too. So many of
# their first inputs are entries; the rest are shapes or indices, which must be known.
MOVES: dict[type, int] = {
    basic.Alloc: 1,
    basic.ARange: 0,
    Repeat: 1,
    JoinDims: 1,
    SplitDims: 1,
    Reshape: 1,
    Shape: 1,
    Shape_i: 1,
    subtensor.Subtensor: 1,
    subtensor.AdvancedSubtensor: 1,
    subtensor.IncSubtensor: 2,
    subtensor.AdvancedIncSubtensor: 2,
}


class FailedCheckError(ValueError):
    """A graph's own check fails on known numbers; the message is its condition."""


def mark_primitive[T: Variable[Any, Any]](result: T, op: str, *operands: Any) -> T:
    """Say that the machine has one operation for the whole subgraph behind `result`."""
    result.tag.primitive = (op, operands)
    return result


def lower(
    outputs: Sequence[Any], givens: Mapping[Any, Any], algebra: Unrolled = UNROLLED
) -> list[Array]:
    """The outputs as arrays of operands, given the same for the graph's inputs."""
    known = {variable: tensor(content) for variable, content in givens.items()}

    def visit(variable: Any) -> Array:
        if variable not in known:
            if isinstance(variable, Constant):
                result = np.asarray(variable.data, dtype=float).astype(object)
            elif hasattr(variable.tag, "primitive"):
                op, operands = variable.tag.primitive
                result = algebra.at(variable).map(partial(apply, op), *map(visit, operands))
            elif variable.owner is None:
                raise KeyError(f"No value was given for {variable}.")
            elif (branch := _only_branch(variable, visit)) is not None:
                result = branch
            else:
                operands = [visit(x) for x in variable.owner.inputs]
                result = _perform(variable, operands, algebra.at(variable))
            known[variable] = tensor(result)
        return known[variable]

    return [algebra.operands(visit(output)) for output in outputs]


def _only_branch(variable: Any, visit: Callable[[Any], Array]) -> Array | None:
    """The result of a switch whose condition is known, without lowering its other branch."""
    if not isinstance(getattr(variable.owner.op, "scalar_op", None), Switch):
        return None
    condition, *branches = variable.owner.inputs
    truths = visit(condition)
    known = {None if varies(truth) else bool(truth) for truth in truths.flat}
    if known not in ({True}, {False}) or condition.broadcastable != variable.broadcastable:
        return None
    return np.broadcast_to(visit(branches[known == {False}]), truths.shape)


def _reduce(step: Step, operand: Array, axes: Any, empty: Any, algebra: Unrolled) -> Array:
    for axis in sorted(range(operand.ndim) if axes is None else axes, reverse=True):
        entries = np.moveaxis(operand, axis, 0)
        if not len(entries):
            entries = np.full((1, *entries.shape[1:]), float(empty), dtype=object)
        operand = algebra.reduce(step, entries)
    return operand


def _perform(result: Any, operands: list[Array], algebra: Unrolled) -> Any:
    op, first = result.owner.op, operands[0]
    match op:
        case Elemwise():
            return algebra.map(scalar_function(op.scalar_op, result), *operands)
        case _ if type(op).__name__ in ON_NUMBERS:
            return algebra.map(scalar_function(op, result), *operands)
        case CAReduce():
            empty = getattr(op.scalar_op, "identity", math.nan)
            empty = abs(empty) if result.dtype == "bool" else empty  # that of AND has all bits set
            return _reduce(scalar_function(op.scalar_op, result), first, op.axis, empty, algebra)
        case LogSumExp():
            return _reduce(ON_NUMBERS["LogAddExp"], first, op.axis, -math.inf, algebra)
        case CumOp():
            step, axis = ON_NUMBERS["Add" if op.mode == "add" else "Mul"], op.axis
            return algebra.accumulate(step, first.swapaxes(0, axis)).swapaxes(0, axis)
        case Dot() | Blockwise(core_op=Dot()):
            return algebra.operands(first) @ algebra.operands(operands[1])
        case DimShuffle():
            kept = first.transpose([*op.shuffle, *op.drop])
            return kept.reshape([1 if axis == "x" else first.shape[axis] for axis in op.new_order])
        case basic.Join():
            return np.concatenate(operands, axis=op.axis)
        case basic.MakeVector():
            return [x.item() for x in operands]
        case basic.ScalarFromTensor() | basic.TensorFromScalar() | SpecifyShape():
            return first
        case CheckAndRaise():
            return _checked(op, first, [algebra.operands(x).item() for x in operands[1:]], algebra)
        case OpFromGraph():
            givens = dict(zip(op.inner_inputs, operands, strict=True))
            return lower([op.inner_outputs[result.index]], givens, algebra)[0]
        case _ if type(op) in MOVES:
            return _moved(result.owner, operands, algebra)
    raise refusal(op)


def _checked(op: Any, value: Array, conditions: list[Operand], algebra: Unrolled) -> Any:
    """As in PyMC, a density is 0 where its parameters fail their check."""
    if any(not varies(x) and not x for x in conditions):
        raise FailedCheckError(op.msg)
    passed = ON_NUMBERS["Mul"](*conditions)
    failure = -math.inf if getattr(op, "can_be_replaced_by_ninf", False) else math.nan
    return algebra.map(lambda *x: apply("select", *x, failure), tensor(passed), value)


def _moved(node: Any, operands: list[Array], algebra: Unrolled) -> Any:
    count = MOVES[type(node.op)]
    if any(varies(x) for index in operands[count:] for x in index.flat):
        raise refusal(f"{node.op} with an index or shape that varies")
    pairs = zip(operands[count:], node.inputs[count:], strict=True)
    indices, results = [index.astype(x.dtype)[()] for index, x in pairs], [[None]]
    # Two sets of entries may be added. With one more axis, NumPy takes no scalar for an entry.
    entries = [algebra.operands(x) if count == 2 else x for x in operands[:count]]
    is_scalar = count == 2 and entries[1].ndim == 0
    node.op.perform(node, [*(x[..., None] if is_scalar else x for x in entries), *indices], results)
    moved = np.asarray(results[0][0])
    moved = moved[..., 0] if is_scalar else moved
    return moved if moved.dtype == object else moved.astype(float).astype(object)
