"""PyTensor's elementwise operations, in terms of the machine's. Truth values are 0 and 1."""

import math
from collections.abc import Callable
from functools import partial, reduce
from pkgutil import resolve_name
from typing import Any

import numpy as np

from hierlearn.engine.values import Operand, Value, apply, data, log_erfc, power

_exp, _log, _select = partial(apply, "exp"), partial(apply, "log"), partial(apply, "select")
_less, _equal = partial(apply, "less"), partial(apply, "equal")
_at_most, _floor = partial(apply, "less_equal"), partial(apply, "floor")
_expm1, _logaddexp = partial(apply, "expm1"), partial(apply, "logaddexp")


def _folding(step: Callable[[Any, Any], Operand]) -> Callable[..., Operand]:
    return lambda *operands: reduce(step, operands)


def _extreme(x: Operand, y: Operand, largest: bool) -> Operand:
    x, y = (x, y) if isinstance(x, Value) else (y, x)
    chosen = _select(_less(x, y) if largest else _less(y, x), y, x)
    return _select(_equal(y, y), chosen, y)  # a NaN on either side comes through


def _sinh(x: Operand) -> Operand:
    return (_expm1(x) - _expm1(-x)) * 0.5


def _truncated(x: Operand) -> Operand:
    return _select(_less(x, 0.0), -_floor(-x), _floor(x))


# By the name of the operation's class.
ON_NUMBERS: dict[str, Callable[..., Operand]] = {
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
    "Exp2": lambda x: _exp(x * math.log(2)),
    "Log": _log,
    "Log2": lambda x: _log(x) / math.log(2),
    "Log10": lambda x: _log(x) / math.log(10),
    "Log1p": partial(apply, "log1p"),
    "Expm1": _expm1,
    "Log1mexp": partial(apply, "log1mexp"),
    "LogAddExp": _folding(_logaddexp),
    "XLogY": lambda x, y: _select(_equal(x, 0.0), 0.0, x * _log(y)),
    "XLog1PY": lambda x, y: _select(_equal(x, 0.0), 0.0, x * apply("log1p", y)),
    "Softplus": partial(_logaddexp, 0.0),
    "Sigmoid": lambda x: _exp(-_logaddexp(0.0, -x)),
    "Sinh": _sinh,
    "Cosh": lambda x: _sinh(x * 0.5) ** 2 * 2.0 + 1.0,
    "Tanh": partial(apply, "tanh"),
    "Sin": partial(apply, "sin"),
    "Cos": partial(apply, "cos"),
    "Tan": lambda x: apply("sin", x) / apply("cos", x),
    "ArcTan": partial(apply, "arctan"),
    "GammaLn": partial(apply, "gammaln"),
    "Erf": partial(apply, "erf"),
    "Erfc": lambda x: _exp(log_erfc(x)),
    "Erfcx": partial(apply, "erfcx"),
    "I0e": partial(apply, "i0e"),
    "Abs": lambda x: _select(_less(x, 0.0), -x, x),
    "Sign": lambda x: _select(_equal(x, x), _less(0.0, x) - _less(x, 0.0), math.nan),
    "Floor": _floor,
    "Ceil": lambda x: -_floor(-x),
    "Trunc": _truncated,
    "Maximum": partial(_extreme, largest=True),
    "Minimum": partial(_extreme, largest=False),
    "Clip": lambda x, low, high: _select(_less(x, low), low, _select(_less(high, x), high, x)),
    "Switch": _select,
    "Identity": lambda x: x,
    "Second": lambda x, y: y,
}
# For results that are truth values. On integers the logical ones would work bit by bit.
ON_TRUTHS: dict[str, Callable[..., Operand]] = {
    "LT": _less,
    "GT": lambda x, y: _less(y, x),
    "LE": _at_most,
    "GE": lambda x, y: _at_most(y, x),
    "EQ": _equal,
    "NEQ": lambda x, y: 1 - _equal(x, y),
    "IsInf": lambda x: _equal(x, math.inf) + _equal(x, -math.inf),
    "IsNan": lambda x: 1 - _equal(x, x),
    "AND": partial(apply, "multiply"),
    "OR": lambda x, y: x + y - x * y,
    "XOR": lambda x, y: 1 - _equal(x, y),
    "Invert": lambda x: 1 - x,
    "Cast": lambda x: 1 - _equal(x, 0.0),
    "Add": _folding(lambda x, y: x + y - x * y),
}


def refusal(op: Any) -> NotImplementedError:
    return NotImplementedError(f"hierlearn cannot evaluate the PyTensor operation {op}.")


def scalar_function(op: Any, result: Any) -> Callable[..., Operand]:
    """What a scalar operation does to operands, where it gives the variable `result`."""
    name, is_float = type(op).__name__, result.dtype.startswith("float")
    if result.dtype == "bool" and name in ON_TRUTHS:
        return ON_TRUTHS[name]
    if name == "Cast":
        is_exact = is_float or not result.owner.inputs[0].dtype.startswith("float")
        return ON_NUMBERS["Identity" if is_exact else "Trunc"]
    return ON_NUMBERS.get(name) or partial(_on_known_numbers, op, is_float)


def _on_known_numbers(op: Any, is_float: bool, *operands: Operand) -> Operand:
    """Nothing is left for the machine, so the NumPy or SciPy function behind it will serve."""
    is_known = all(not isinstance(x, Value) or x.op == "data" for x in operands)
    if not (is_known and is_float and getattr(op, "nfunc_spec", None)):
        raise refusal(op)
    name = op.nfunc_spec[0]
    function = resolve_name(name) if "." in name else getattr(np, name)
    with np.errstate(all="ignore"):
        return data(function(*(getattr(x, "constant", x) for x in operands)))
