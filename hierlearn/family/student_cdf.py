"""Student's distribution function for many rows that share their draws of nu.

SciPy's takes over 100 ns. With u = nu log(1 + t^2 / nu), the normal deviate of the same probability
is sqrt(u) times a factor near 1, which a short Chebyshev series in sqrt(u) gives for each draw.
"""

from functools import lru_cache

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import ndtri, stdtr

from hierlearn.arrays import Array
from hierlearn.engine.values import Operand, apply, data
from hierlearn.family.averages import Terms, averages, normal_cdf

NODES, NEGLIGIBLE = 32, 1e-10
REACH = 8.0  # of sqrt(u). The probability beyond is 1e-15, so the factor can stay as it is there.


def student_cdf(nu: Array, centre: Array, scale: Array, values: Array) -> Array:
    """At a value for each row, averaged over the draws."""
    if (nu == nu[0]).all() and (terms := _series(nu[0].tobytes())):
        return np.asarray(averages(terms, centre, scale, values)[0])
    return np.asarray(stdtr(nu, (values[:, None] - centre) / scale).mean(axis=1))


@lru_cache(maxsize=8)
def _series(draws: bytes) -> Terms | None:
    """None if it does not converge, as under about one degree of freedom."""
    nu, nodes = np.frombuffer(draws), chebyshev.chebpts1(NODES)
    roots = REACH * (nodes[:, None] + 1) / 2
    with np.errstate(all="ignore"):
        factors = -ndtri(stdtr(nu, -np.sqrt(nu * np.expm1(roots**2 / nu)))) / roots
        series = np.linalg.inv(chebyshev.chebvander(nodes, NODES - 1)) @ factors
    length = np.flatnonzero(~(np.abs(series).max(axis=1) < NEGLIGIBLE))[-1] + 1

    def terms(centre: Operand, scale: Operand, value: Operand) -> list[Operand]:
        t = (value - centre) / scale
        root = apply("sqrt", apply("log1p", t * t * data(1 / nu)) * data(nu))
        x = apply("select", apply("less", root, REACH), root * 2 / REACH - 1, 1.0)
        first: Operand = 0.0
        second: Operand = 0.0
        for coefficient in series[length - 1 : 0 : -1]:  # Clenshaw's recursion
            first, second = x * 2 * first - second + data(coefficient), first
        z = root * (x * first - second + data(series[0]))
        return [normal_cdf(apply("select", apply("less", t, 0.0), -z, z))]

    return terms if length <= NODES - 2 else None
