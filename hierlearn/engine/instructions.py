"""The machine's instructions.

An instruction is five integers: the operation, its result register, and three operands. A
register holds one block of lanes. Operations from DIVIDE on leave their derivatives in the
registers after their result, and may use further ones as scratch. Those that end in ADD
add their last operand, and the STORES multiply by it.
"""

import math
from typing import Any

import numpy as np

from hierlearn.engine import normal, special
from hierlearn.engine.memory import add_scaled, add_up, copy, fill, floats, indices, integers
from hierlearn.engine.special import inlined, routine

LENGTH = 5
(
    FILL, DATA, READ, READ_ONE, GATHER, WRITE, WRITE_ONE, SCATTER, GATHER_ADD, AFFINE, SCALE,
    SCALE_ADD, ADD, SUBTRACT, MULTIPLY, MULTIPLY_ADD, CHAIN, CHAIN_ADD, SELECT,
    LESS, LESS_EQUAL, EQUAL,
    DIVIDE, POWER, LOGADDEXP, LOG_NDTR_BETWEEN,
    EXP, LOG, LOG1P, SQRT, LOG_NDTR,
    EXPM1, LOG1MEXP, GAMMALN, ERF, ERFCX, I0E, TANH, SIN, COS, ARCTAN, FLOOR,
) = ALL = range(42)  # fmt: skip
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
def _unary(op: int, result: int, width: int, x: Any, count: int) -> None:
    out, slope = floats(result, 0), floats(result, width)
    if op == EXP:
        for i in range(count):
            out[i] = slope[i] = special.exp(x[i])
    elif op == LOG:
        for i in range(count):
            out[i], slope[i] = special.log(x[i]), 1 / x[i]
    elif op == SQRT:
        for i in range(count):
            root = math.sqrt(x[i])
            out[i], slope[i] = root, 0.5 / root
    elif op == LOG_NDTR:
        normal.log_ndtr(out, slope, x, count)
    elif op == LOG1P:
        for i in range(count):
            out[i], slope[i] = special.log1p(x[i]), 1 / (1 + x[i])
    else:
        for i in range(count):
            out[i], slope[i] = _one_lane(op, x[i])


@routine
def _binary(op: int, result: int, width: int, x: Any, y: Any, count: int) -> None:
    out, by_x, by_y = floats(result, 0), floats(result, width), floats(result, 2 * width)
    if op == DIVIDE:
        for i in range(count):
            inverse = 1 / y[i]
            ratio = x[i] * inverse
            out[i], by_x[i], by_y[i] = ratio, inverse, -ratio * inverse
    elif op == POWER:
        for i in range(count):
            out[i] = x[i] ** y[i]
            by_x[i] = y[i] * x[i] ** (y[i] - 1) if y[i] != 0 else 0.0
            by_y[i] = out[i] * math.log(x[i]) if x[i] != 0 else 0.0
    elif op == LOGADDEXP:
        special.logaddexp(out, by_x, by_y, x, y, count)
    else:
        near, far = floats(result, 3 * width), floats(result, 4 * width)
        normal.log_ndtr_between(out, by_x, by_y, near, far, x, y, count)


@inlined
def _arithmetic(op: int, out: Any, x: Any, y: Any, z: Any, count: int) -> None:
    if op == ADD:
        for i in range(count):
            out[i] = x[i] + y[i]
    elif op == SUBTRACT:
        for i in range(count):
            out[i] = x[i] - y[i]
    elif op in (MULTIPLY, SCALE):
        for i in range(count):
            out[i] = x[i] * y[i]
    elif op in (MULTIPLY_ADD, SCALE_ADD):
        for i in range(count):
            out[i] = x[i] * y[i] + z[i]
    elif op == CHAIN:
        # A branch that was not taken may have a NaN derivative; its adjoint is 0 and stays so.
        for i in range(count):
            step = x[i] * y[i]
            out[i] = step if x[i] != 0 else 0.0
    elif op == CHAIN_ADD:
        for i in range(count):
            step = x[i] * y[i]
            out[i] = z[i] + (step if x[i] != 0 else 0.0)
    elif op == SELECT:
        for i in range(count):
            first, second = y[i], z[i]
            out[i] = first if x[i] != 0 else second
    else:
        below, level = 1.0 * (op != EQUAL), 1.0 * (op != LESS)
        for i in range(count):
            out[i] = below if x[i] < y[i] else (level if x[i] == y[i] else 0.0)


@inlined
def _move(
    op: int, register: Any, place: int, index: int, scale: float, start: int, count: int
) -> None:
    """Copy to a register from the workspace, or add to the workspace from a register."""
    memory, where = floats(place, 0), indices(index, start)
    if op == READ:
        copy(register, floats(place, start), count)
    elif op == READ_ONE:
        fill(register, memory[0], count)
    elif op == GATHER:
        for i in range(count):
            register[i] = memory[where[i]]
    elif op == WRITE:
        add_scaled(floats(place, start), register, scale, count)
    elif op == WRITE_ONE:
        memory[0] += scale * add_up(register, count)
    else:
        for i in range(count):
            memory[where[i]] += scale * register[i]


@inlined
def _execute(code: int, length: int, work: int, bank: int, width: int, start: int, n: int) -> None:
    for position in range(length):
        instruction = integers(code, position * LENGTH)
        op, a, b, c = instruction[0], instruction[2], instruction[3], instruction[4]
        result = bank + 8 * instruction[1] * width
        out, x, y = floats(result, 0), floats(bank, a * width), floats(bank, b * width)
        if op >= EXP:
            _unary(op, result, width, x, n)
        elif op >= DIVIDE:
            _binary(op, result, width, x, y, n)
        elif op >= SCALE:
            weights = floats(b, start) if op <= SCALE_ADD else y
            _arithmetic(op, out, x, weights, floats(bank, c * width), n)
        elif op == AFFINE:
            scale, shift = special.from_bits(b), special.from_bits(c)
            for i in range(n):
                out[i] = scale * x[i] + shift
        elif op == GATHER_ADD:
            table, where, rest = floats(work, a), indices(b, start), floats(bank, c * width)
            for i in range(n):
                out[i] = table[where[i]] + rest[i]
        elif op >= READ:
            _move(op, out, work + 8 * a, b, special.from_bits(c), start, n)
        elif op == DATA:
            copy(out, floats(a, start), n)
        else:
            fill(out, special.from_bits(a), n)


@routine
def execute(code: int, length: int, work: int, bank: int, width: int, start: int, n: int) -> None:
    """Run `length` instructions on the `n` lanes from `start`, with registers at `bank`."""
    if width == 1:  # a copy without the loops, which cost a scalar several times its arithmetic
        one = np.int64(1)
        _execute(code, length, work, bank, one, start, one)
    else:
        _execute(code, length, work, bank, width, start, n)
