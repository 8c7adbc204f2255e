"""Eight numbers that Numba treats as one, for loops too short to repay a compiler's vectorising.

A loop over packs has no remainder. So it may read up to seven numbers past its end, and every
array of the machine has room for that. Functions here take LLVM's builder first; compiled code
calls them without it.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import infer, infer_global, make_concrete_template
from numba.extending import lower_builtin, models, register_jitable, register_model

PACK = 8
_NUMBER, _WHOLE = ir.DoubleType(), ir.IntType(64)
_NUMBERS, _PLACES = ir.VectorType(_NUMBER, PACK), ir.VectorType(ir.IntType(32), PACK)


class _Vector(types.Type):
    def __init__(self, item: Any) -> None:
        self.item = item
        super().__init__(f"hierlearn.pack({item})")


register_model(_Vector)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, ir.VectorType(kind.item, PACK))
)
_pack, _mask, _floats = _Vector(_NUMBER), _Vector(ir.IntType(1)), types.CPointer(types.float64)


@register_jitable
def padded(count: int) -> int:
    """The next multiple of a pack."""
    return (count + PACK - 1) & -PACK


def _define(name: Any, signature: Any, generate: Callable[..., Any]) -> Any:
    """Let compiled code call `name`. `generate` takes LLVM's builder and the arguments."""
    template = make_concrete_template(name.__name__, name, [signature])
    infer_global(name, types.Function(infer(template)))
    lower_builtin(name, *signature.args)(lambda _, builder, __, given: generate(builder, *given))
    return name


def _operation(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    return lambda generate: _define(generate, signature, generate)


def _place(builder: Any, pointer: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [offset]), _NUMBERS.as_pointer())


def _spread(builder: Any, item: Any) -> Any:
    vector = builder.insert_element(ir.VectorType(item.type, PACK)(None), item, _WHOLE(0))
    return builder.shuffle_vector(vector, vector, _PLACES(None))


spread = _operation(_pack(types.float64))(_spread)


@_operation(_pack(_floats, types.int64))
def load(builder: Any, pointer: Any, offset: Any) -> Any:
    return builder.load(_place(builder, pointer, offset), align=8, typ=_NUMBERS)


@_operation(_pack(_floats, types.CPointer(types.uint32), types.int64))
def gather(builder: Any, table: Any, places: Any, offset: Any) -> Any:
    pack = _NUMBERS(None)
    for lane in map(_WHOLE, range(PACK)):
        place = builder.zext(builder.load(builder.gep(places, [builder.add(offset, lane)])), _WHOLE)
        pack = builder.insert_element(pack, builder.load(builder.gep(table, [place])), lane)
    return pack


@_operation(types.none(_floats, types.int64, _pack))
def store(builder: Any, pointer: Any, offset: Any, pack: Any) -> Any:
    builder.store(pack, _place(builder, pointer, offset), align=8)
    return cgutils.voidptr_t(None)


@_operation(_pack(_mask, _pack, _pack))
def where(builder: Any, mask: Any, chosen: Any, other: Any) -> Any:
    return builder.select(mask, chosen, other)


@_operation(_pack(types.int64, _pack))
def first(builder: Any, count: Any, pack: Any) -> Any:
    """Zeros after so many numbers."""
    places = ir.VectorType(_WHOLE, PACK)(list(range(PACK)))
    is_kept = builder.icmp_signed("<", places, _spread(builder, count))
    return builder.select(is_kept, pack, _NUMBERS(None))


@_operation(types.float64(_pack))
def summed(builder: Any, pack: Any) -> Any:
    for distance in (4, 2, 1):
        partners = _PLACES([place ^ distance for place in range(PACK)])
        pack = builder.fadd(pack, builder.shuffle_vector(pack, pack, partners))
    return builder.extract_element(pack, _WHOLE(0))


@_operation(_pack(_pack))
def sqrt(builder: Any, pack: Any) -> Any:
    kind = ir.FunctionType(_NUMBERS, [_NUMBERS])
    name = f"llvm.sqrt.v{PACK}f64"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [pack])


def _hint(attribute: str) -> Any:
    def generate(builder: Any) -> Any:
        builder.function.attributes.add(attribute)
        return cgutils.voidptr_t(None)

    return _define(generate, types.none(), generate)


# For the function that calls them. Its set-up for unrolled or inlined loops would outlast them.
do_not_unroll, do_not_inline = _hint("optsize"), _hint("noinline")

for _name, _generate in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), _pack(_pack, _pack), getattr(ir.IRBuilder, _generate))
for _name, _sign in {"lt": "<", "eq": "=="}.items():
    _define(
        getattr(operator, _name),
        _mask(_pack, _pack),
        lambda builder, *pair, sign=_sign: builder.fcmp_ordered(sign, *pair),
    )
