"""Lazy float vectors. Operands are Values or plain numbers, and length 1 broadcasts."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, special

from hierlearn.arrays import Array

type Operand = Value | float
type Summand = tuple[Operand, int]  # with the length that it broadcasts to


class Value:
    """One operation, its operands, the length of its result and any constant it needs."""

    __slots__ = ("constant", "op", "operands", "size")
    __array_ufunc__ = None

    def __init__(
        self, op: str, operands: tuple[Operand, ...], size: int, constant: Any = None
    ) -> None:
        self.op, self.operands, self.size, self.constant = op, operands, size, constant

    def __add__(self, other: Operand) -> Operand:
        return apply("add", self, other)

    def __sub__(self, other: Operand) -> Operand:
        return apply("subtract", self, other)

    def __rsub__(self, other: Operand) -> Operand:
        return apply("subtract", other, self)

    def __mul__(self, other: Operand) -> Operand:
        return apply("multiply", self, other)

    def __truediv__(self, other: Operand) -> Operand:
        return apply("divide", self, other)

    def __rtruediv__(self, other: Operand) -> Operand:
        return apply("divide", other, self)

    def __neg__(self) -> Operand:
        return apply("multiply", self, -1.0)

    def __pow__(self, exponent: Operand) -> Operand:
        return power(self, exponent)

    def __rpow__(self, base: Operand) -> Operand:
        return power(base, self)

    __radd__ = __add__
    __rmul__ = __mul__


def _log_ndtr_between(lower: Any, upper: Any) -> Any:
    near = special.log_ndtr(np.minimum(upper, -lower))
    return near + np.log(-np.expm1(special.log_ndtr(np.minimum(lower, -upper)) - near))


# What each elementwise operation means; used to fold constants.
MEANINGS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "less": np.less,
    "less_equal": np.less_equal,
    "equal": np.equal,
    "select": np.where,
    "logaddexp": np.logaddexp,
    "log_ndtr_between": _log_ndtr_between,
    "exp": np.exp,
    "log": np.log,
    "log1p": np.log1p,
    "expm1": np.expm1,
    "log1mexp": lambda x: np.where(x < -math.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
    "sqrt": np.sqrt,
    "ndtr": special.ndtr,
    "log_ndtr": special.log_ndtr,
    "power": np.power,
    "gammaln": special.gammaln,
    "erf": special.erf,
    "erfcx": special.erfcx,
    "i0e": special.i0e,
    "tanh": np.tanh,
    "sin": np.sin,
    "cos": np.cos,
    "arctan": np.arctan,
    "floor": np.floor,
}


def inputs(size: int) -> Value:
    """The vector that a program is called with."""
    return Value("input", (), size)


def data(numbers: ArrayLike) -> Operand:
    """Known numbers; a single number if they are all the same."""
    array = np.asarray(numbers, dtype=float).ravel()
    if array.size <= 1 or (array == array[0]).all():
        return float(array[:1].sum())
    return Value("data", (), array.size, array)


def as_numbers(known: Operand, shape: tuple[int, ...]) -> Array:
    """The numbers behind an operand that depends on no input."""
    return known.constant.reshape(shape) if isinstance(known, Value) else np.full(shape, known)


def apply(op: str, *operands: Operand) -> Operand:
    """An elementwise operation, simplified where that saves work at run time."""
    values = [x for x in operands if isinstance(x, Value)]
    if all(x.op == "data" for x in values):
        with np.errstate(all="ignore"):
            return data(MEANINGS[op](*(getattr(x, "constant", x) for x in operands)))
    if op == "gammaln" and (shorter := _on_distinct(op, values[0])) is not None:
        return shorter
    if op == "divide" and getattr(operands[0], "size", 1) > getattr(operands[1], "size", 1):
        return operands[0] * apply("divide", 1.0, operands[1])  # one division for all lanes
    if len(values) < len(operands) and (simpler := _simplify(op, operands)) is not None:
        return simpler
    if (
        op in ("add", "subtract")
        and (regrouped := _regroup(op, operands[0], operands[1])) is not None
    ):
        return regrouped
    return _elementwise(op, operands)


def _on_distinct(op: str, value: Any) -> Operand | None:
    """A slow function of data plus one number, worked out once for each value of the data."""
    if value.op != "add" or value.size == 1:
        return None
    number, known = sorted(value.operands, key=lambda x: x.size)
    if number.size > 1 or known.op != "data":
        return None
    distinct, places = np.unique(known.constant, return_inverse=True)
    return take(_elementwise(op, (data(distinct) + number,)), places)


def _regroup(op: str, first: Any, second: Any, depth: int = 6) -> Operand | None:
    """In a + (b + c) or a - (b + c), join a with the term that is looked up as it is."""
    if first.op != "take" or second.op != "add" or not depth:
        return None
    for term, rest in (second.operands, second.operands[::-1]):
        joined = _regroup(op, first, term, depth - 1)
        if _repeats_like(first, term):
            joined = _elementwise(op, (first, term))
        if joined is not None:
            return _elementwise(op, (joined, rest))
    return None


def _simplify(op: str, operands: tuple[Operand, ...]) -> Operand | None:
    first, second = operands[:2]
    if op == "select":
        return None if isinstance(first, Value) else operands[1 if first else 2]
    value, number = (first, second) if isinstance(first, Value) else (second, first)
    assert isinstance(value, Value) and not isinstance(number, Value)
    if op == "add":
        return _affine(value, 1.0, number)
    if op == "subtract":
        return _affine(value, 1.0, -number) if value is first else _affine(value, -1.0, number)
    if op == "multiply":
        return _affine(value, number, 0.0) if number else 0.0
    if op == "divide" and value is first and number:
        return _affine(value, 1 / number, 0.0)
    if op == "divide" and value is second and not number:
        return 0.0
    return None


def _affine(value: Value, scale: float, shift: float) -> Operand:
    if value.op == "affine" and not value.constant[1]:
        scale *= value.constant[0]
        value = value.operands[0]  # type: ignore[assignment]
    if scale == 1 and shift == 0:
        return value
    return _elementwise("affine", (value,), (float(scale), float(shift)))


def _elementwise(op: str, operands: tuple[Operand, ...], constant: Any = None) -> Operand:
    if (exact := _without_exponential(op, *operands)) is not None:
        return exact
    long = [x for x in operands if isinstance(x, Value) and x.size > 1]
    if not long:
        return Value(op, operands, 1, constant)
    first = long[0]
    if any(x.size != first.size for x in long):
        raise ValueError(f"Cannot {op} vectors of lengths {[x.size for x in long]}.")
    if all(_repeats_like(x, first) for x in long):
        # Work on the short tables, such as one entry a person, and then look the rows up.
        tables = tuple(x.operands[0] if x in long else x for x in operands)
        table = _elementwise(op, tables, constant)
        if not isinstance(table, Value) or table.op == "take":
            return take(table, positions(first))
        return Value("take", (table,), first.size, first.constant)
    return Value(op, operands, first.size, constant)


def _without_exponential(op: str, *operands: Any) -> Operand | None:
    """A log or a sign of what would overflow, or round to 0 or 1. PyMC's densities rely on this."""
    inner, scale, shift = operands[-1], 1.0, 0.0
    if op == "less" and inner == 0 and operands[0].op == "exp":
        return 0.0
    if op not in ("log", "log1p", "less", "less_equal") or not isinstance(inner, Value):
        return None
    while inner.op == "affine":
        shift += scale * inner.constant[1]
        scale, inner = scale * inner.constant[0], inner.operands[0]
    if op.startswith("less"):
        is_below = not isinstance(operands[0], Value) and operands[0] <= shift
        return 1.0 if is_below and inner.op == "exp" and scale > 0 else None
    shift += op == "log1p"
    if inner.op == "erf" and abs(scale) == shift:
        return log_erfc(inner.operands[0] * -(scale / shift)) + math.log(shift)
    if inner.op != "exp" or shift < 0 or (shift == 0 and scale < 0):
        return None
    if shift == 0:
        return inner.operands[0] + math.log(scale)
    exponent = inner.operands[0] + math.log(abs(scale) / shift)
    rest = apply("logaddexp", 0.0, exponent) if scale > 0 else apply("log1mexp", exponent)
    return rest + math.log(shift)


def slope_of(function: Any) -> Operand:
    """The derivative that a function of one operand works out anyway. It has no gradient."""
    return Value("slope", (function,), function.size)


def log_erfc(x: Operand) -> Operand:
    return apply("log_ndtr", x * -math.sqrt(2)) + math.log(2)


def _repeats_like(value: Any, other: Any) -> bool:
    return bool(
        value.op == other.op == "take"
        and value.operands[0].size == other.operands[0].size < value.size
        and value.constant == other.constant
    )


def replay(results: Sequence[Operand], source: Value, given: Operand) -> list[Operand]:
    """Elementwise functions of `source`, applied to `given` instead."""
    known: dict[Operand, Operand] = {source: given}

    def visit(value: Operand) -> Operand:
        if isinstance(value, Value) and value not in known:
            operands = list(map(visit, value.operands))
            if value.op == "affine":
                known[value] = operands[0] * value.constant[0] + value.constant[1]
            else:
                known[value] = apply(value.op, *operands)
        return known.get(value, value)

    return list(map(visit, results))


def power(base: Operand, exponent: Operand) -> Operand:
    """base ** exponent, by quicker operations where they give the same."""
    if not isinstance(exponent, Value):
        if exponent == 0.5:
            return apply("sqrt", base)
        if exponent in (-0.5, -1, -2):
            return power(apply("divide", 1.0, base), -exponent)
        if exponent in range(9):
            return base * power(base, exponent - 1) if exponent else 1.0
    elif not isinstance(base, Value) and 0 < base < math.inf and base != 1:
        return apply("exp", exponent * math.log(base))
    return apply("power", base, exponent)


def _encode(index: ArrayLike, bound: int) -> bytes:
    """Positions as bytes, which hash and compare by content."""
    positions = np.asarray(index).ravel()
    # The machine checks no bounds, so a wrong position would be a silently wrong density.
    if positions.size and not 0 <= positions.min() <= positions.max() < bound:
        raise IndexError(f"A position is outside a vector of length {bound}.")
    return positions.astype(np.uint32).tobytes()


def positions(value: Value) -> Array:
    """The index of a `take` or a `put`."""
    return np.frombuffer(value.constant, dtype=np.uint32)


def take(value: Operand, index: ArrayLike) -> Operand:
    """value[index]."""
    if not isinstance(value, Value) or value.size == 1:
        return value
    index = np.asarray(index).ravel()
    if not index.size:
        return 0.0
    if value.op == "data":
        return data(value.constant[index])
    if value.op == "take":
        return take(value.operands[0], positions(value)[index])
    if index.size > 1 and (index == index[0]).all():
        index = index[:1]
    if index.size == value.size and (index == np.arange(index.size)).all():
        return value
    return Value("take", (value,), index.size, _encode(index, value.size))


def segment(value: Operand, start: int, size: int) -> Operand:
    """value[start : start + size]."""
    return take(value, np.arange(start, start + size))


def _is_mostly_zero(vector: Any) -> bool:
    """Then it is quicker to work on its parts, and never to assemble it."""
    is_assembled = isinstance(vector, Value) and vector.op == "assemble"
    return is_assembled and 2 * sum(put.size for put in vector.operands) < vector.size


def assemble(size: int, parts: Iterable[tuple[ArrayLike, Operand]]) -> Value:
    """A vector of zeros to which each part is added at its positions."""
    puts = []
    for index, part in parts:
        count = np.size(index)
        if isinstance(part, Value) and part.size not in (1, count):
            raise ValueError(f"Cannot put {part.size} numbers at {count} positions.")
        if _is_mostly_zero(part):
            for put in cast(Any, part).operands:
                places = _encode(np.ravel(index)[positions(put)], size)
                puts.append(Value("put", put.operands, put.size, places))
        elif count and (isinstance(part, Value) or part):
            puts.append(Value("put", (part,), count, _encode(index, size)))
    return Value("assemble", tuple(puts), size)


def concatenate(parts: Sequence[Operand], sizes: Sequence[int] | int = 1) -> Value:
    """The parts end to end, each broadcast to its size."""
    ends = np.cumsum(np.broadcast_to(sizes, len(parts)))
    spans = map(np.arange, np.append(0, ends)[:-1], ends, strict=True)
    return assemble(int(ends[-1]), zip(spans, parts, strict=True))


def total(terms: Iterable[Summand], *after: Summand) -> Value:
    """The sum of all entries of the terms, and then any further vectors as they are."""
    parts: list[tuple[Array, Operand]] = [(np.zeros(size, dtype=int), x) for x, size in terms]
    end = 1
    for vector, size in after:
        parts.append((np.arange(end, end := end + size), vector))
    return assemble(end, parts)


def product(matrix: Any, vector: Operand) -> Operand:
    """matrix @ vector, for an array or a sparse array."""
    if not matrix.size:
        return 0.0
    if not isinstance(vector, Value) or vector.size == 1:
        return data(matrix.sum(axis=1)) * vector
    if matrix.shape[1] != vector.size:
        raise ValueError(f"Cannot multiply shapes {matrix.shape} and {vector.size}.")
    if _is_mostly_zero(vector):
        matrix = matrix.tocsr() if sparse.issparse(matrix) else matrix
        puts = cast(Any, vector).operands
        return sum((product(matrix[:, positions(put)], put.operands[0]) for put in puts), 0.0)
    if vector.op == "data":
        return data(matrix @ vector.constant)
    return Value("product", (vector,), matrix.shape[0], matrix)


def gaussian_integral(
    packed: Operand, order: int, given: Sequence[Operand], noise: Operand = 0.0
) -> tuple[Operand, Operand]:
    """Integrate exp(-x'Ax / 2) over all of x but its last entries, which are `given`.

    `packed` is the lower triangle of A, row by row. Returns the log of the integral, less its
    power of 2 pi, and the draw of the integrated entries that standard normal `noise` gives.
    Only the first has a gradient, and only without noise.
    """
    size = order - len(given)
    sizes = [order * (order + 1) // 2, *[1] * len(given), size]
    source = concatenate([packed, *given, noise], sizes)
    both = Value("integral", (source,), 1 + size, (order, size))
    return take(both, 0), segment(both, 1, size)
