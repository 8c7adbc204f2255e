"""The machine's instructions.

An instruction is five integers: the operation, its result register, and three operands. A
register holds one block of lanes in whole packs, whose further lanes never reach a result.
Operations from DIVIDE on leave their derivatives in the registers after their result, and may use
further ones as scratch. Those that end in ADD add their last operand, and STORES multiply by it.
"""

import math
from typing import Any

import numpy as np

from hierlearn.engine import normal, special
from hierlearn.engine.memory import add_scaled, add_up, fill, floats, indices, integers
from hierlearn.engine.packs import (
    PACK,
    do_not_inline,
    do_not_unroll,
    gather,
    load,
    padded,
    spread,
    sqrt,
    store,
    where,
)
from hierlearn.engine.special import inlined, routine

LENGTH = 5
(
    FILL, DATA, READ, READ_ONE, GATHER, WRITE, WRITE_ONE, SCATTER, GATHER_ADD, AFFINE, SCALE,
    SCALE_ADD, ADD, SUBTRACT, MULTIPLY, MULTIPLY_ADD, CHAIN, CHAIN_ADD, SELECT,
    LESS, LESS_EQUAL, EQUAL,
    DIVIDE, POWER, LOGADDEXP, LOG_NDTR_BETWEEN,
    EXP, LOG, LOG1P, SQRT, NDTR, LOG_NDTR,
    EXPM1, LOG1MEXP, GAMMALN, ERF, ERFCX, I0E, TANH, SIN, COS, ARCTAN, FLOOR,
) = ALL = range(43)  # fmt: skip
STORES = (WRITE, WRITE_ONE, SCATTER)
REGISTERS = dict.fromkeys(ALL[EXP:], 2)
REGISTERS |= {DIVIDE: 3, POWER: 3, LOGADDEXP: 3, LOG_NDTR_BETWEEN: 5}


@routine
def _one_lane(op: int, x: float) -> tuple[float, float]:
    """The value and derivative of the rarer functions, whose loops need not vectorise."""
    if op == EXPM1:
        return math.expm1(x), math.exp(x)
    if op == LOG1MEXP:
        if x < -math.log(2):
            small = math.exp(x)
            return math.log1p(-small), small / (small - 1)
        rest = -math.expm1(x)
        return math.log(rest), 1 - 1 / rest
    if op == GAMMALN:
        return math.lgamma(x), special.digamma(x)
    if op == ERF:
        return math.erf(x), 2 / math.sqrt(math.pi) * math.exp(-x * x)
    if op == ERFCX:
        return normal.erfcx(x)
    if op == I0E:
        return special.i0e(x)
    if op == TANH:
        return math.tanh(x), 1 / math.cosh(x) ** 2
    if op == SIN:
        return math.sin(x), math.cos(x)
    if op == COS:
        return math.cos(x), -math.sin(x)
    if op == ARCTAN:
        return math.atan(x), 1 / (1 + x * x)
    return np.floor(x), 0.0


@routine
def _function(op: int, result: int, width: int, x: Any, y: Any, count: int) -> None:
    do_not_inline()
    out, by_x, by_y = floats(result, 0), floats(result, width), floats(result, 2 * width)
    if op == EXP:
        for i in range(count):
            out[i] = by_x[i] = special.exp(x[i])
    elif op == LOG:
        for i in range(count):
            out[i], by_x[i] = special.log(x[i]), 1 / x[i]
    elif op == LOG1P:
        for i in range(count):
            out[i], by_x[i] = special.log1p(x[i]), 1 / (1 + x[i])
    else:
        special.logaddexp(out, by_x, by_y, x, y, count)


@routine
def _rare_function(op: int, result: int, width: int, x: Any, y: Any, count: int) -> None:
    """Apart from the common ones, whose every call would pay for setting these up."""
    do_not_inline()
    out, by_x, by_y = floats(result, 0), floats(result, width), floats(result, 2 * width)
    if op == NDTR:
        normal.ndtr(out, by_x, x, count)
    elif op == LOG_NDTR:
        normal.log_ndtr(out, by_x, x, count)
    elif op == LOG_NDTR_BETWEEN:
        near, far = floats(result, 3 * width), floats(result, 4 * width)
        normal.log_ndtr_between(out, by_x, by_y, near, far, x, y, count)
    elif op == POWER:
        for i in range(count):
            out[i] = x[i] ** y[i]
            by_x[i] = y[i] * x[i] ** (y[i] - 1) if y[i] != 0 else 0.0
            by_y[i] = out[i] * math.log(x[i]) if x[i] != 0 else 0.0
    else:
        for i in range(count):
            out[i], by_x[i] = _one_lane(op, x[i])


@inlined
def _execute(code: int, length: int, work: int, bank: int, width: int, start: int, n: int) -> None:
    do_not_unroll()
    zero, one = spread(0.0), spread(1.0)
    for position in range(length):
        instruction = integers(code, position * LENGTH)
        op, a, b, c = instruction[0], instruction[2], instruction[3], instruction[4]
        result = bank + 8 * instruction[1] * width
        out, x, y = floats(result, 0), floats(bank, a * width), floats(bank, b * width)
        z, places = floats(bank, c * width), indices(b, start)
        if op == ADD:
            for i in range(0, n, PACK):
                store(out, i, load(x, i) + load(y, i))
        elif op == SUBTRACT:
            for i in range(0, n, PACK):
                store(out, i, load(x, i) - load(y, i))
        elif op == MULTIPLY:
            for i in range(0, n, PACK):
                store(out, i, load(x, i) * load(y, i))
        elif op == MULTIPLY_ADD:
            for i in range(0, n, PACK):
                store(out, i, load(x, i) * load(y, i) + load(z, i))
        elif op == SCALE:
            for i in range(0, n, PACK):
                store(out, i, load(x, i) * load(floats(b, start), i))
        elif op == SCALE_ADD:
            for i in range(0, n, PACK):
                store(out, i, load(x, i) * load(floats(b, start), i) + load(z, i))
        elif op == AFFINE:
            for i in range(0, n, PACK):
                store(
                    out, i, spread(special.from_bits(b)) * load(x, i) + spread(special.from_bits(c))
                )
        elif op == CHAIN:
            # A branch that was not taken may have a NaN derivative; its adjoint is 0 and stays so.
            for i in range(0, n, PACK):
                store(out, i, where(load(x, i) == zero, zero, load(x, i) * load(y, i)))
        elif op == CHAIN_ADD:
            for i in range(0, n, PACK):
                adjoint, rest = load(x, i), load(z, i)
                store(out, i, where(adjoint == zero, rest, adjoint * load(y, i) + rest))
        elif op == SELECT:
            for i in range(0, n, PACK):
                store(out, i, where(load(x, i) == zero, load(z, i), load(y, i)))
        elif op == DIVIDE:
            for i in range(0, n, PACK):
                inverse = one / load(y, i)
                ratio = load(x, i) * inverse
                store(out, i, ratio)
                store(out, width + i, inverse)
                store(out, 2 * width + i, zero - ratio * inverse)
        elif op == SQRT:
            for i in range(0, n, PACK):
                root = sqrt(load(x, i))
                store(out, i, root)
                store(out, width + i, spread(0.5) / root)
        elif op == FILL:
            fill(out, special.from_bits(a), n)
        elif op == DATA:
            for i in range(0, n, PACK):
                store(out, i, load(floats(a, start), i))
        elif op == READ:
            for i in range(0, n, PACK):
                store(out, i, load(floats(work, a + start), i))
        elif op == READ_ONE:
            fill(out, floats(work, a)[0], n)
        elif op == GATHER:
            for i in range(0, n, PACK):
                store(out, i, gather(floats(work, a), places, i))
        elif op == GATHER_ADD:
            for i in range(0, n, PACK):
                store(out, i, gather(floats(work, a), places, i) + load(z, i))
        elif op == WRITE:
            add_scaled(floats(work, a + start), out, special.from_bits(c), n)
        elif op == WRITE_ONE:
            floats(work, a)[0] += special.from_bits(c) * (out[0] if n == 1 else add_up(out, n))
        elif op == SCATTER:
            _scatter(floats(work, a), places, out, special.from_bits(c), n)
        elif op <= EQUAL:
            below, level = spread(1.0 * (op != EQUAL)), spread(1.0 * (op != LESS))
            for i in range(0, n, PACK):
                left, right = load(x, i), load(y, i)
                store(out, i, where(left < right, below, where(left == right, level, zero)))
        else:
            count = n if n == 1 else padded(n)
            if op in (EXP, LOG, LOG1P, LOGADDEXP):
                _function(op, result, width, x, y, count)
            else:
                _rare_function(op, result, width, x, y, count)
            for i in range((2 + (op < EXP)) * (n == 1)):  # stale lanes could be slow subnormals
                store(out, i * width, spread(out[i * width]))


@routine
def _scatter(target: Any, places: Any, source: Any, scale: float, count: int) -> None:
    do_not_inline()
    for i in range(count):
        target[places[i]] += scale * source[i]


@routine
def execute(code: int, length: int, work: int, bank: int, width: int, start: int, n: int) -> None:
    """Run `length` instructions on the `n` lanes from `start`, with registers at `bank`."""
    do_not_unroll()
    do_not_inline()
    if n == 1 and width == PACK:  # a copy without loops, which cost more than a scalar's arithmetic
        _execute(code, length, work, bank, np.int64(PACK), np.int64(0), np.int64(1))
    elif n > 0:
        _execute(code, length, work, bank, width, start, n)
