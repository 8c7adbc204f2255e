"""Translates a PyTensor graph into Values.

A tensor becomes a NumPy array of objects. Its axes are the graph's own and are unrolled; the
lanes inside each Value (rows, series or draws) are an axis that the graph never sees.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from pytensor.graph.basic import Constant, Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar.basic import Switch
from pytensor.tensor.basic import Join, MakeVector, ScalarFromTensor, TensorFromScalar
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.special import LogAddExp, LogSumExp, XLog1PY, XLogY
from pytensor.tensor.subtensor import Subtensor, get_idx_list

from hierlearn.arrays import Array
from hierlearn.engine.values import Operand, Value, apply, power

_exp, _log, _select = partial(apply, "exp"), partial(apply, "log"), partial(apply, "select")
_less, _equal = partial(apply, "less"), partial(apply, "equal")
_logaddexp = partial(apply, "logaddexp")


def _log_erfc(x: Operand) -> Operand:
    return apply("log_ndtr", x * -math.sqrt(2)) + math.log(2)


def _folding(step: Callable[[Any, Any], Operand]) -> Callable[..., Operand]:
    return lambda *operands: reduce(step, operands)


# By the name of PyTensor's scalar operation. Truth values are 0 and 1.
SCALAR_OPS: dict[str, Callable[..., Operand]] = {
    "Add": _folding(partial(apply, "add")),
    "Mul": _folding(partial(apply, "multiply")),
    "Sub": partial(apply, "subtract"),
    "TrueDiv": partial(apply, "divide"),
    "Reciprocal": partial(apply, "divide", 1.0),
    "Neg": lambda x: -x,
    "Sqr": lambda x: x * x,
    "Pow": power,
    "Sqrt": partial(apply, "sqrt"),
    "Exp": _exp,
    "Log": _log,
    "Log2": lambda x: _log(x) / math.log(2),
    "Log1p": partial(apply, "log1p"),
    "Expm1": partial(apply, "expm1"),
    "Log1mexp": lambda x: _select(
        _less(x, -math.log(2)), apply("log1p", -_exp(x)), _log(-apply("expm1", x))
    ),
    "Softplus": partial(_logaddexp, 0.0),
    "Sigmoid": lambda x: _exp(-_logaddexp(0.0, -x)),
    "GammaLn": partial(apply, "gammaln"),
    "Erfc": lambda x: _exp(_log_erfc(x)),
    "Erfcx": lambda x: _exp(_log_erfc(x) + x * x),
    "Erf": lambda x: 1 - _exp(_log_erfc(x)),
    "Abs": lambda x: _select(_less(x, 0.0), -x, x),
    "Sign": lambda x: _less(0.0, x) - _less(x, 0.0),
    "Maximum": lambda x, y: _select(_less(x, y), y, x),
    "Minimum": lambda x, y: _select(_less(x, y), x, y),
    "Switch": _select,
    "LT": _less,
    "GT": lambda x, y: _less(y, x),
    "LE": partial(apply, "less_equal"),
    "GE": lambda x, y: apply("less_equal", y, x),
    "EQ": _equal,
    "NEQ": lambda x, y: 1 - _equal(x, y),
    "AND": partial(apply, "multiply"),
    "OR": lambda x, y: x + y - x * y,
    "Invert": lambda x: 1 - x,
    "IsInf": lambda x: _equal(x, math.inf) + _equal(x, -math.inf),
    "Identity": lambda x: x,
    "Second": lambda x, y: y,
}
TENSOR_OPS: dict[type, Callable[..., Operand]] = {
    LogAddExp: _logaddexp,
    XLogY: lambda x, y: _select(_equal(x, 0.0), 0.0, x * _log(y)),
    XLog1PY: lambda x, y: _select(_equal(x, 0.0), 0.0, x * apply("log1p", y)),
}


class FailedCheckError(ValueError):
    """A graph's own check fails on known numbers; the message is its condition."""


def mark_primitive[T: Variable[Any, Any]](result: T, op: str, *operands: Any) -> T:
    """Say that the machine has one operation for the whole subgraph behind `result`."""
    result.tag.primitive = (op, operands)
    return result


def tensor(content: Any) -> Array:
    """An array of objects from an operand, or from nested lists of them."""
    return np.array(content, dtype=object)


def lower(outputs: Sequence[Any], givens: Mapping[Any, Any]) -> list[Array]:
    """The outputs as arrays of operands, given the same for the graph's inputs."""
    known = {variable: tensor(content) for variable, content in givens.items()}

    def visit(variable: Any) -> Array:
        if variable not in known:
            if isinstance(variable, Constant):
                result = np.asarray(variable.data, dtype=float).astype(object)
            elif hasattr(variable.tag, "primitive"):
                op, operands = variable.tag.primitive
                result = _map(partial(apply, op), [visit(x) for x in operands])
            elif variable.owner is None:
                raise KeyError(f"No value was given for {variable}.")
            elif (argument := _erfc_under_log(variable, visit)) is not None:
                result = _map(_log_erfc, [argument])
            elif (branch := _only_branch(variable, visit)) is not None:
                result = branch
            else:
                result = _perform(variable.owner.op, [visit(x) for x in variable.owner.inputs])
            known[variable] = tensor(result)
        return known[variable]

    return [visit(output) for output in outputs]


def _scalar_name(variable: Any) -> str:
    return type(getattr(getattr(variable.owner, "op", None), "scalar_op", None)).__name__


def _erfc_under_log(variable: Any, visit: Callable[[Any], Array]) -> Any:
    """x, if the variable is log(erfc(x)) or log(1 + erf(-x)), whose tail would underflow."""
    if _scalar_name(variable) != "Log":
        return None
    (inner,) = variable.owner.inputs
    if _scalar_name(inner) == "Erfc":
        return visit(inner.owner.inputs[0])
    if _scalar_name(inner) == "Add" and len(inner.owner.inputs) == 2:
        for one, error in (inner.owner.inputs, inner.owner.inputs[::-1]):
            if _scalar_name(error) == "Erf" and all(own == 1 for own in visit(one).flat):
                return tensor(-visit(error.owner.inputs[0]))
    return None


def _only_branch(variable: Any, visit: Callable[[Any], Array]) -> Array | None:
    """The result of a switch whose condition is known, without lowering its other branch."""
    if not isinstance(getattr(variable.owner.op, "scalar_op", None), Switch):
        return None
    condition, *branches = variable.owner.inputs
    truths = visit(condition)
    known = {None if isinstance(own, Value) else bool(own) for own in truths.flat}
    if known not in ({True}, {False}) or condition.broadcastable != variable.broadcastable:
        return None
    return np.broadcast_to(visit(branches[known == {False}]), truths.shape)


def _map(function: Callable[..., Operand], operands: list[Array]) -> Any:
    if all(x.ndim == 0 for x in operands):
        return function(*[x.item() for x in operands])
    with np.errstate(all="ignore"):
        return np.frompyfunc(function, len(operands), 1)(*operands)


def _scalar_function(op: Any) -> Callable[..., Operand]:
    name = type(op).__name__
    if name == "Cast" and op.o_type.dtype == "float64":
        name = "Identity"
    if name not in SCALAR_OPS:
        raise NotImplementedError(f"hierlearn cannot evaluate the PyTensor operation {op}.")
    return SCALAR_OPS[name]


def _reduce(step: Callable[..., Operand], operand: Array, axes: Sequence[int] | None) -> Array:
    for axis in sorted(range(operand.ndim) if axes is None else axes, reverse=True):
        operand = tensor(np.frompyfunc(step, 2, 1).reduce(operand, axis=axis))
    return operand


def _perform(op: Any, operands: list[Array]) -> Any:
    first = operands[0]
    match op:
        case Elemwise():
            return _map(_scalar_function(op.scalar_op), operands)
        case LogAddExp() | XLogY() | XLog1PY():
            return _map(TENSOR_OPS[type(op)], operands)
        case CAReduce():
            return _reduce(_scalar_function(op.scalar_op), first, op.axis)
        case LogSumExp():
            return _reduce(_logaddexp, first, op.axis)
        case CumOp():
            return (np.cumsum if op.mode == "add" else np.cumprod)(first, axis=op.axis)
        case DimShuffle():
            kept = first.transpose([*op.shuffle, *op.drop])
            return kept.reshape([1 if axis == "x" else first.shape[axis] for axis in op.new_order])
        case Subtensor():
            return first[get_idx_list([None, *(int(x.item()) for x in operands[1:])], op.idx_list)]
        case Join():
            return np.concatenate(operands, axis=op.axis)
        case MakeVector():
            return [x.item() for x in operands]
        case ScalarFromTensor() | TensorFromScalar():
            return first
        case CheckAndRaise():
            if any(not isinstance(x.item(), Value) and not x.item() for x in operands[1:]):
                raise FailedCheckError(op.msg)
            return first
    raise NotImplementedError(f"hierlearn cannot evaluate the PyTensor operation {op}.")
