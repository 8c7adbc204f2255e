"""Special functions, the common ones without branches or calls so that their loops vectorise.

Each keeps nearly full relative precision over its whole range. The longer ones run over
pointers in several short loops, since a processor overlaps the rounds of a short loop only.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import intrinsic

# Reassociation would cancel the rounding tricks below, so only fused multiply-adds are allowed.
EXACT: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"contract"},
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
routine = njit(forceinline=False, **EXACT)  # or it would follow its first caller
inlined = njit(forceinline=True, **EXACT)

ROUNDER = 1.5 * 2.0**52  # adding it leaves a number's nearest integer in the low bits
LN2_HIGH = math.floor(math.log(2) * 2**32) / 2**32
LN2_LOW = 1.9082149292705877e-10  # log(2) - LN2_HIGH, beyond what a subtraction could give
BESSEL_NODES = 40
SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


@intrinsic
def _bits(context: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(types.int64))

    return types.int64(types.float64), generate


@intrinsic
def from_bits(context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(types.float64))

    return types.float64(types.int64), generate


def polynomial(coefficients: Any) -> Callable[[float], float]:
    """An unrolled polynomial, as four Horner chains that do not wait for one another."""

    @intrinsic
    def evaluate(context: Any, x: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            def horner(terms: list[Any], x: Any) -> Any:
                return reduce(
                    lambda high, low: builder.fadd(builder.fmul(high, x), low), terms[::-1]
                )

            terms = [context.get_constant(types.float64, float(c)) for c in coefficients]
            square = builder.fmul(arguments[0], arguments[0])
            chains = [horner(terms[start::4], builder.fmul(square, square)) for start in range(4)]
            return horner(
                [horner(chains[:2], arguments[0]), horner(chains[2:], arguments[0])], square
            )

        return types.float64(types.float64), generate

    return evaluate


_exp_series = polynomial([2 / math.factorial(k) for k in range(13)])
_atanh_series = polynomial([2 / (2 * k + 1) for k in range(10)])
_long_atanh_series = polynomial([2 / (2 * k + 1) for k in range(15)])


@inlined
def exp(x: float) -> float:
    """Exponential; results under 1e-307 are 0."""
    rounded = x * (1 / math.log(2)) + ROUNDER
    power = rounded - ROUNDER
    remainder = (x - power * LN2_HIGH) - power * LN2_LOW
    # The series is doubled, since the largest results need a power of 2 that is no float.
    result = _exp_series(remainder) * from_bits((_bits(rounded) + 1022) << 52)
    result = 0.0 if x < -707.0 else result
    return math.inf if x > 710.0 else result


@inlined
def log(x: float) -> float:
    """Natural logarithm."""
    is_subnormal = x < 2.3e-308
    x = x * 2.0**64 if is_subnormal else x
    biased = (_bits(x) - SQRT_HALF_BITS + (1023 << 52)) >> 52
    mantissa = from_bits(_bits(x) - ((biased - 1023) << 52))
    power = from_bits(biased | (1075 << 52)) - (2.0**52 + (1087 if is_subnormal else 1023))
    ratio = (mantissa - 1) / (mantissa + 1)
    result = ratio * _atanh_series(ratio * ratio) + power * math.log(2)
    result = result if x < math.inf else x
    result = -math.inf if x == 0 else result
    return math.nan if x < 0 else result


@inlined
def log1p(x: float) -> float:
    """log(1 + x), with what the addition rounded away put back."""
    total = 1 + x
    lost = (x - (total - 1)) / total
    return log(total) + (lost if abs(lost) < 1 else 0.0)


@routine
def logaddexp(out: Any, by_a: Any, by_b: Any, a: Any, b: Any, count: int) -> None:
    """log(exp(a) + exp(b)), and its derivatives."""
    for i in range(count):
        by_b[i] = exp(0.0 if a[i] == b[i] else -abs(a[i] - b[i]))
    for i in range(count):
        odds, first = by_b[i], a[i] > b[i]
        shared = 1 / ((2 + odds) * (1 + odds))
        larger = (2 + odds) * shared
        out[i] = odds * (1 + odds) * shared
        by_a[i], by_b[i] = larger * (1.0 if first else odds), larger * (odds if first else 1.0)
    for i in range(count):
        ratio, left, right = out[i], a[i], b[i]
        out[i] = (left if left > right else right) + ratio * _long_atanh_series(ratio * ratio)


@routine
def digamma(x: float) -> float:
    """Derivative of the log gamma function."""
    shift = 0.0
    if x < 0:  # by reflection
        shift, x = math.pi / math.tan(math.pi * (x - np.rint(x))), 1 - x
    for step in range(12):
        shift += 1 / (x + step)
    far = x + 12
    small = 1 / (far * far)
    series = small * (1 / 12 - small * (1 / 120 - small * (1 / 252 - small / 240)))
    return log(far) - 0.5 / far - series - shift


@routine
def i0e(x: float) -> tuple[float, float]:
    """The Bessel function I0(x) exp(-|x|) and its derivative, by integration over an angle."""
    step, value, slope = min(math.pi, 14 / math.sqrt(abs(x))) / BESSEL_NODES, 0.0, 0.0
    for node in range(BESSEL_NODES if abs(x) != math.inf else 0):
        drop = 2 * math.sin((node + 0.5) * step / 2) ** 2
        height = math.exp(-abs(x) * drop) * step / math.pi
        value, slope = value + height, slope - drop * height
    return value, slope * np.sign(x)
