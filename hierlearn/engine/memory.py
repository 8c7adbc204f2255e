"""Raw pointers for the machine. Unlike array slices, they need no reference counts."""

from typing import Any

from numba import njit, types
from numba.extending import intrinsic

from hierlearn.engine.special import EXACT, routine

summing = njit(**{**EXACT, "fastmath": {"contract", "reassoc"}})


def _pointer_to(item: Any) -> Any:
    @intrinsic
    def pointer(context: Any, address: Any, offset: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            start = builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))
            return builder.gep(start, [arguments[1]])

        return types.CPointer(item)(types.int64, types.int64), generate

    return pointer


floats = _pointer_to(types.float64)
integers = _pointer_to(types.int64)
indices = _pointer_to(types.uint32)


@summing
def dot(left: Any, right: Any, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += left[i] * right[i]
    return total


@summing
def add_up(source: Any, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += source[i]
    return total


@routine
def add_scaled(target: Any, source: Any, scale: float, count: int) -> None:
    for i in range(count):
        target[i] += scale * source[i]


@routine
def copy(target: Any, source: Any, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


@routine
def fill(target: Any, value: float, count: int) -> None:
    for i in range(count):
        target[i] = value
