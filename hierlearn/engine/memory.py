"""Raw pointers for the machine. Unlike array slices, they need no reference counts."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from hierlearn.engine.packs import PACK, do_not_unroll, first, load, spread, store, summed
from hierlearn.engine.special import inlined, routine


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


@intrinsic
def call(context: Any, address: Any, a: Any, b: Any, c: Any, d: Any, e: Any) -> Any:
    """One of the machine's entry points."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        whole = context.get_value_type(types.int64)
        function = builder.inttoptr(arguments[0], ir.FunctionType(whole, [whole] * 5).as_pointer())
        return builder.call(function, arguments[1:])

    return types.int64(*[types.int64] * 6), generate


@inlined
def dot(left: Any, right: Any, count: int) -> float:
    """Both have zeros from `count` to the end of its pack, or one has and the other is finite."""
    do_not_unroll()
    even = odd = spread(0.0)  # two sums, which need not wait for each other
    for i in range(0, count, PACK):
        even, odd = odd, even + load(left, i) * load(right, i)
    return summed(even + odd)


@inlined
def add_up(source: Any, count: int) -> float:
    do_not_unroll()
    even = odd = spread(0.0)
    for i in range(0, count, PACK):
        even, odd = odd, even + first(count - i, load(source, i))
    return summed(even + odd)


@inlined
def add_scaled(target: Any, source: Any, scale: float, count: int) -> None:
    do_not_unroll()
    for i in range(0, count, PACK):
        store(target, i, load(target, i) + first(count - i, spread(scale) * load(source, i)))


@routine
def copy(target: Any, source: Any, count: int) -> None:
    """Exactly so many, for arrays that are not the machine's own."""
    for i in range(count):
        target[i] = source[i]


@inlined
def fill(target: Any, value: float, count: int) -> None:
    """To the end of the last pack."""
    do_not_unroll()
    for i in range(0, count, PACK):
        store(target, i, spread(value))
