"""Logs of normal probabilities and their derivatives, to about 13 digits over the whole range.

Within `REACH` of 0, where nearly all arguments lie, they come from tables of polynomials.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.polynomial import Chebyshev, Polynomial
from scipy import special

from hierlearn.engine.special import ROUNDER, exp, inlined, log, polynomial, routine

PEAK = 1 / math.sqrt(2 * math.pi)
REACH, PIECES_PER_UNIT, TERMS = 5, 16, 8
MIDDLE_PIECE = REACH * PIECES_PER_UNIT
TAIL_SHIFT = 5.0


def _pieces(function: Callable[[Any], Any]) -> Any:
    """Coefficients around each multiple of 1 / PIECES_PER_UNIT, the highest powers first.

    Each group of four holds an odd power's for both results of the function, then an even one's.
    """
    nodes = np.polynomial.chebyshev.chebpts1(TERMS) / 2
    middles = np.arange(-MIDDLE_PIECE, MIDDLE_PIECE + 1)
    values = np.stack(function((middles[:, None] + nodes) / PIECES_PER_UNIT), axis=-1)
    return np.linalg.solve(np.vander(nodes), values).reshape(len(middles), -1, 4)


def _table(function: Callable[[Any], Any]) -> Callable[[float], tuple[float, float]]:
    """Interpolates both results of a function at once, in vectors of four numbers."""

    @intrinsic
    def look_up(context: Any, x: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            number, whole, array = ir.DoubleType(), ir.IntType(32), ir.Constant.literal_array
            four = ir.VectorType(number, 4)

            def pick(vector: Any, *places: int) -> Any:
                return builder.shuffle_vector(vector, vector, ir.VectorType(whole, 4)(list(places)))

            def spread(scalar: Any) -> Any:
                return pick(builder.insert_element(four(None), scalar, whole(0)), 0, 0, 0, 0)

            pieces = array([array(list(map(four, piece))) for piece in _pieces(function).tolist()])
            table = cgutils.global_constant(builder, builder.module.get_unique_name("t"), pieces)
            scaled = builder.fmul(arguments[0], number(PIECES_PER_UNIT))
            rounded = builder.fadd(scaled, number(ROUNDER + MIDDLE_PIECE))
            piece = builder.trunc(builder.bitcast(rounded, ir.IntType(64)), whole)
            offset = spread(
                builder.fsub(scaled, builder.fsub(rounded, number(ROUNDER + MIDDLE_PIECE)))
            )
            rows = (builder.gep(table, [whole(0), piece, whole(k)]) for k in range(TERMS // 2))
            square = builder.fmul(offset, offset)
            halves = reduce(
                lambda high, low: builder.fadd(builder.fmul(high, square), low),
                [builder.load(row) for row in rows],
            )
            both = builder.fadd(builder.fmul(halves, offset), pick(halves, 2, 3, 2, 3))
            results = [builder.extract_element(both, whole(k)) for k in (0, 1)]
            return context.make_tuple(builder, signature.return_type, results)

        return types.UniTuple(types.float64, 2)(types.float64), generate

    return look_up


def _scaled_tail(t: Any) -> Any:
    shifted = 2 * TAIL_SHIFT / (1 - t)
    return 0.5 * special.erfcx((shifted - TAIL_SHIFT) / math.sqrt(2)) * shifted


_mass = _table(lambda x: (special.ndtr(x), PEAK * np.exp(-x * x / 2)))
_log_mass = _table(lambda x: (special.log_ndtr(x), PEAK * np.exp(-x * x / 2) / special.ndtr(x)))
_tail_series = polynomial(Chebyshev.interpolate(_scaled_tail, 21).convert(kind=Polynomial).coef)


@inlined
def _mills(x: float) -> float:
    """Phi(-|x|) exp(x^2 / 2)."""
    inverse = 1 / (abs(x) + TAIL_SHIFT)
    return inverse * _tail_series(1 - 2 * TAIL_SHIFT * inverse)


@routine
def ndtr(out: Any, slope: Any, x: Any, count: int) -> None:
    """Phi(x), and its derivative. Without tables, its loops vectorise."""
    for i in range(count):
        slope[i] = exp(-0.5 * x[i] * x[i])
    for i in range(count):
        tail = _mills(x[i]) * slope[i]
        out[i], slope[i] = tail if x[i] < 0 else 1 - tail, PEAK * slope[i]


@routine
def erfcx(x: float) -> tuple[float, float]:
    """exp(x^2) erfc(x), and its derivative."""
    value = 2 * _mills(x * math.sqrt(2))
    value = 2 * exp(x * x) - value if x < 0 else value
    if x > 25:  # the two terms of the derivative would cancel
        small = 0.5 / (x * x)
        series = 1 - 3 * small * (1 - 5 * small * (1 - 7 * small * (1 - 9 * small)))
        return value, -2 / math.sqrt(math.pi) * small * series
    return value, 2 * x * value - 2 / math.sqrt(math.pi)


@routine
def _far_out(near: float, far: float) -> tuple[float, float, float]:
    """log(Phi(near) - Phi(far)) for far <= -|near|, and the density at each over that mass."""
    ratio = 0.0 if far == -math.inf else exp(0.5 * (near - far) * (near + far))
    if near < 0:
        scaled = _mills(near) - ratio * _mills(far)
        return log(scaled) - 0.5 * near * near, PEAK / scaled, PEAK * ratio / scaled
    height = exp(-0.5 * near * near)
    tails = height * (_mills(near) + ratio * _mills(far))
    slope = PEAK * height / (1 - tails)
    return math.log1p(-tails), slope, slope * ratio


@routine
def log_ndtr(out: Any, slope: Any, x: Any, count: int) -> None:
    """log Phi(x), and its derivative."""
    for i in range(count):
        if abs(x[i]) < REACH:
            out[i], slope[i] = _log_mass(x[i])
        else:
            out[i], slope[i], _ = _far_out(x[i], -math.inf)


@routine
def log_ndtr_between(
    out: Any, by_a: Any, by_b: Any, near: Any, far: Any, a: Any, b: Any, count: int
) -> None:
    """log(Phi(b) - Phi(a)) for a < b, and its derivatives. Works on the nearer tail."""
    outliers = 0
    for i in range(count):
        lower, upper = a[i], b[i]
        first, second = (-lower, -upper) if lower + upper > 0 else (upper, lower)
        inside = (abs(first) < REACH) & (abs(second) < REACH)
        near[i], far[i] = first if inside else 0.0, second if inside else 0.0
        outliers += not inside
    for i in range(count):
        upper, near[i] = _mass(near[i])
        lower, far[i] = _mass(far[i])
        out[i] = upper - lower
    for i in range(count):
        inverse = 1 / out[i]
        nearer, other = near[i] * inverse, far[i] * inverse
        by_a[i], by_b[i] = (-nearer, other) if a[i] + b[i] > 0 else (-other, nearer)
    for i in range(count):
        out[i] = log(out[i])
    for i in range(count if outliers else 0):
        if not (abs(a[i]) < REACH and abs(b[i]) < REACH):
            if a[i] + b[i] > 0:
                out[i], nearer, by_b[i] = _far_out(-a[i], -b[i])
            else:
                out[i], by_b[i], nearer = _far_out(b[i], a[i])
            by_a[i] = -nearer
