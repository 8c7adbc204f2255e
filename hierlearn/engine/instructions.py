"""The machine's instructions, forwards and backwards.

An instruction is five integers: the operation, its result register, and three operands. A
register holds one block of lanes. Operations from DIVIDE on leave their derivatives in the
registers after their result.
"""

import math
from typing import Any

from hierlearn.engine import special
from hierlearn.engine.memory import (
    add_scaled,
    add_up,
    copy,
    fill,
    floats,
    indices,
    integers,
    routine,
)

INSTRUCTION_LENGTH = 5
(
    FILL, DATA, LESS, LESS_EQUAL, EQUAL,
    READ, READ_ONE, GATHER, WRITE, WRITE_ONE, SCATTER,
    AFFINE, SCALE, ADD, SUBTRACT, MULTIPLY, SELECT,
    DIVIDE, LOGADDEXP, LOG_NDTR_BETWEEN,
    EXP, LOG, LOG1P, EXPM1, SQRT, LOG_NDTR, GAMMALN,
) = range(27)  # fmt: skip


@routine
def _transfer(op: int, register: Any, place: int, index: int, start: int, count: int) -> None:
    """Add to a register from the workspace, or to the workspace from a register."""
    memory, where = floats(place, 0), indices(index, start)
    if op == READ:
        add_scaled(register, floats(place, start), 1.0, count)
    elif op == WRITE:
        add_scaled(floats(place, start), register, 1.0, count)
    elif op == READ_ONE:
        value = memory[0]
        for i in range(count):
            register[i] += value
    elif op == WRITE_ONE:
        memory[0] += add_up(register, count)
    elif op == GATHER:
        for i in range(count):
            register[i] += memory[where[i]]
    else:
        for i in range(count):
            memory[where[i]] += register[i]


@routine
def _unary(op: int, out: Any, slope: Any, x: Any, count: int) -> None:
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
        for i in range(count):
            out[i], slope[i] = special.log_ndtr(x[i])
    else:
        for i in range(count):
            if op == LOG1P:
                out[i], slope[i] = math.log1p(x[i]), 1 / (1 + x[i])
            elif op == EXPM1:
                out[i], slope[i] = math.expm1(x[i]), math.exp(x[i])
            else:
                out[i], slope[i] = math.lgamma(x[i]), special.digamma(x[i])


@routine
def _binary(op: int, out: Any, by_x: Any, by_y: Any, x: Any, y: Any, count: int) -> None:
    if op == DIVIDE:
        for i in range(count):
            inverse = 1 / y[i]
            ratio = x[i] * inverse
            out[i], by_x[i], by_y[i] = ratio, inverse, -ratio * inverse
    elif op == LOGADDEXP:
        for i in range(count):
            out[i], by_x[i], by_y[i] = special.logaddexp(x[i], y[i])
    else:
        for i in range(count):
            out[i], by_x[i], by_y[i] = special.log_ndtr_between(x[i], y[i])


@routine
def _arithmetic(op: int, out: Any, x: Any, y: Any, z: Any, count: int) -> None:
    if op == ADD:
        for i in range(count):
            out[i] = x[i] + y[i]
    elif op == SUBTRACT:
        for i in range(count):
            out[i] = x[i] - y[i]
    elif op == MULTIPLY:
        for i in range(count):
            out[i] = x[i] * y[i]
    elif op == SELECT:
        for i in range(count):
            first, second = y[i], z[i]
            out[i] = first if x[i] != 0 else second
    else:
        below, level = 1.0 * (op != EQUAL), 1.0 * (op != LESS)
        for i in range(count):
            out[i] = below if x[i] < y[i] else (level if x[i] == y[i] else 0.0)


@routine
def forward(code: int, length: int, work: int, bank: int, width: int, start: int, n: int) -> None:
    """Run `length` instructions on the `n` lanes from `start`, with registers at `bank`."""
    for position in range(length):
        instruction = integers(code, position * INSTRUCTION_LENGTH)
        op, a, b, c = instruction[0], instruction[2], instruction[3], instruction[4]
        result = instruction[1] * width
        out, x, y = floats(bank, result), floats(bank, a * width), floats(bank, b * width)
        if op >= EXP:
            _unary(op, out, floats(bank, result + width), x, n)
        elif op >= DIVIDE:
            slopes = result + width
            _binary(op, out, floats(bank, slopes), floats(bank, slopes + width), x, y, n)
        elif op >= ADD or LESS <= op <= EQUAL:
            _arithmetic(op, out, x, y, floats(bank, c * width), n)
        elif op == AFFINE:
            scale, shift = special.from_bits(b), special.from_bits(c)
            for i in range(n):
                out[i] = scale * x[i] + shift
        elif op == SCALE:
            _arithmetic(MULTIPLY, out, x, floats(b, start), x, n)
        elif op >= WRITE:
            _transfer(op, out, work + 8 * a, b, start, n)
        elif op == GATHER:
            table, where = floats(work, a), indices(b, start)
            for i in range(n):
                out[i] = table[where[i]]
        elif op == READ:
            copy(out, floats(work, a + start), n)
        elif op == DATA:
            copy(out, floats(a, start), n)
        else:
            fill(out, floats(work, a)[0] if op == READ_ONE else special.from_bits(a), n)


@routine
def _chain(target: Any, adjoint: Any, slope: Any, count: int) -> None:
    # A branch that was not taken may hold NaN; its adjoint is 0 and must stay so.
    for i in range(count):
        step = adjoint[i] * slope[i]
        target[i] += step if adjoint[i] != 0 else 0.0


@routine
def backward(
    code: int, length: int, gradient: int, bank: int, adjoints: int, width: int, start: int, n: int
) -> None:
    """Carry the gradient back through instructions that `forward` has just run."""
    for position in range(length - 1, -1, -1):
        instruction = integers(code, position * INSTRUCTION_LENGTH)
        op, a, b, c = instruction[0], instruction[2], instruction[3], instruction[4]
        result = instruction[1] * width
        own = floats(adjoints, result)
        first, second = floats(adjoints, a * width), floats(adjoints, b * width)
        if op >= DIVIDE:
            _chain(first, own, floats(bank, result + width), n)
            if op < EXP:
                _chain(second, own, floats(bank, result + 2 * width), n)
        elif op == SELECT:
            condition, third = floats(bank, a * width), floats(adjoints, c * width)
            for i in range(n):
                share = own[i]
                second[i] += share if condition[i] != 0 else 0.0
                third[i] += 0.0 if condition[i] != 0 else share
        elif op == MULTIPLY:
            _chain(first, own, floats(bank, b * width), n)
            _chain(second, own, floats(bank, a * width), n)
        elif op >= ADD:
            add_scaled(first, own, 1.0, n)
            add_scaled(second, own, 1.0 if op == ADD else -1.0, n)
        elif op == SCALE:
            _chain(first, own, floats(b, start), n)
        elif op == AFFINE:
            add_scaled(first, own, special.from_bits(b), n)
        elif op >= READ:
            # The gradient of a read is the matching write, and the other way round.
            opposite = op + (WRITE - READ if op < WRITE else READ - WRITE)
            _transfer(opposite, own, gradient + 8 * a, b, start, n)
