"""Special functions without branches or library calls, so that loops over them vectorise.

Each keeps nearly full relative precision over its whole range. Those that return a tuple give
the value and then its derivatives.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import intrinsic
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcx

# Reassociation would cancel the rounding tricks below, so only fused multiply-adds are allowed.
EXACT: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"contract"},
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
inlined = njit(forceinline=True, **EXACT)

ROUNDER = 1.5 * 2.0**52  # adding it leaves a number's nearest integer in the low bits
LN2_HIGH = math.floor(math.log(2) * 2**32) / 2**32
LN2_LOW = 1.9082149292705877e-10  # log(2) - LN2_HIGH, beyond what a subtraction could give
SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)
TAIL_SHIFT = 5.0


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


def _polynomial(coefficients: Any) -> Callable[[float], float]:
    """An unrolled polynomial, by Estrin's scheme: its products do not wait for one another."""

    @intrinsic
    def evaluate(context: Any, x: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            power = arguments[0]
            terms = [context.get_constant(types.float64, float(c)) for c in coefficients]
            while len(terms) > 1:
                paired = [
                    builder.fadd(low, builder.fmul(high, power))
                    for low, high in zip(terms[::2], terms[1::2], strict=False)
                ]
                terms = paired + terms[2 * len(paired) :]
                power = builder.fmul(power, power)
            return terms[0]

        return types.float64(types.float64), generate

    return evaluate  # type: ignore[no-any-return]


def _scaled_tail(t: Any) -> Any:
    shifted = 2 * TAIL_SHIFT / (1 - t)
    return 0.5 * erfcx((shifted - TAIL_SHIFT) / math.sqrt(2)) * shifted


_exp_series = _polynomial([1 / math.factorial(k) for k in range(13)])
_atanh_series = _polynomial([2 / (2 * k + 1) for k in range(10)])
_long_atanh_series = _polynomial([2 / (2 * k + 1) for k in range(15)])
_tail_series = _polynomial(Chebyshev.interpolate(_scaled_tail, 21).convert(kind=Polynomial).coef)


@inlined
def exp(x: float) -> float:
    """Exponential; results under the smallest normal number are 0."""
    rounded = x * (1 / math.log(2)) + ROUNDER
    power = rounded - ROUNDER
    remainder = (x - power * LN2_HIGH) - power * LN2_LOW
    result = _exp_series(remainder) * from_bits((_bits(rounded) + 1023) << 52)
    result = 0.0 if x < -708.0 else result
    return math.inf if x > 709.0 else result


@inlined
def log(x: float) -> float:
    """Natural logarithm; numbers under the smallest normal one count as 0."""
    biased = (_bits(x) - SQRT_HALF_BITS + (1023 << 52)) >> 52
    mantissa = from_bits(_bits(x) - ((biased - 1023) << 52))
    power = from_bits(biased | (1075 << 52)) - (2.0**52 + 1023)
    ratio = (mantissa - 1) / (mantissa + 1)
    result = ratio * _atanh_series(ratio * ratio) + power * math.log(2)
    result = result if x < math.inf else x
    result = -math.inf if x < 2.3e-308 else result
    return math.nan if x < 0 else result


@inlined
def logaddexp(a: float, b: float) -> tuple[float, float, float]:
    """log(exp(a) + exp(b))."""
    odds = exp(0.0 if a == b else -abs(a - b))
    shared = 1 / ((2 + odds) * (1 + odds))
    ratio = odds * (1 + odds) * shared
    larger = (2 + odds) * shared
    smaller = odds * larger
    value = (a if a > b else b) + ratio * _long_atanh_series(ratio * ratio)
    return value, (larger if a > b else smaller), (smaller if a > b else larger)


@inlined
def _mills(x: float) -> float:
    """Phi(-|x|) exp(x^2 / 2)."""
    inverse = 1 / (abs(x) + TAIL_SHIFT)
    return inverse * _tail_series(1 - 2 * TAIL_SHIFT * inverse)


@inlined
def _log_below(upper: float, mass: float) -> tuple[float, float]:
    """The log of mass exp(-upper^2 / 2), or for upper >= 0 of one minus that.

    Also returns the normal density at `upper` divided by that probability.
    """
    half_square = 0.5 * upper * upper
    height = exp(-half_square)
    left = upper < 0
    tail = mass * height
    inside = mass if left else 1 - tail
    inverse = 1 / inside
    rounding = (-tail - (inside - 1)) * inverse
    value = log(inside) + (-half_square if left else rounding)
    return value, NORMAL_PEAK * inverse * (1.0 if left else height)


@inlined
def log_ndtr(x: float) -> tuple[float, float]:
    """log Phi(x)."""
    return _log_below(x, _mills(x))


@inlined
def log_ndtr_between(a: float, b: float) -> tuple[float, float, float]:
    """log(Phi(b) - Phi(a)) for a < b."""
    mirrored = a + b > 0
    far = -b if mirrored else a
    near = -a if mirrored else b
    decay = exp(0.5 * (near - far) * (near + far))
    beyond = _mills(far) * decay
    value, near_slope = _log_below(near, _mills(near) + (-beyond if near < 0 else beyond))
    far_slope = near_slope * decay
    return value, -(near_slope if mirrored else far_slope), far_slope if mirrored else near_slope


@inlined
def digamma(x: float) -> float:
    """Derivative of the log gamma function, for x > 0."""
    shift = 0.0
    for step in range(12):
        shift += 1 / (x + step)
    far = x + 12
    small = 1 / (far * far)
    series = small * (1 / 12 - small * (1 / 120 - small * (1 / 252 - small / 240)))
    return log(far) - 0.5 / far - series - shift
