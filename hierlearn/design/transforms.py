"""R's scale, poly, bs and ns. Each learns from values with their counts, then serves any rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.interpolate import BSpline

from hierlearn.alerts import warn
from hierlearn.arrays import Array

HIGHEST_DEGREE = 20
MOST_BASIS_FUNCTIONS = 200


def _check_whole(name: str, value: object, lowest: int, highest: int) -> None:
    if type(value) is not int or not lowest <= value <= highest:
        raise ValueError(f"{name} must be a whole number from {lowest} to {highest}.")


@dataclass(frozen=True)
class Standardised:
    centre: float
    spread: float

    def __call__(self, x: Array) -> Array:
        return (x - self.centre) / self.spread


def learn_scale(
    x: Array, counts: Array, center: bool | float = True, scale: bool | float = True
) -> Any:
    """Subtract the mean and divide by the SD; a number in place of TRUE is used as given."""
    centre = np.average(x, weights=counts) if center is True else float(center)
    spread = (
        np.sqrt(counts @ (x - centre) ** 2 / max(counts.sum() - 1, 1)) if scale is True else scale
    )
    if scale is not False and (not spread > 0 or (scale is True and np.ptp(x) == 0)):
        raise ValueError("its argument is constant, or its scale is not positive.")
    return Standardised(centre, 1.0 if scale is False else float(spread))


@dataclass(frozen=True)
class Polynomials:
    """The three-term recurrence p[k+1] = ((x - centres[k]) p[k] - links[k] p[k-1]) / norms[k]."""

    first: float
    centres: tuple[float, ...] = ()
    links: tuple[float, ...] = ()
    norms: tuple[float, ...] = ()

    def columns(self, x: Array) -> list[Array]:
        """Zero, the constant, and then each degree."""
        found = [np.zeros(len(x)), np.full(len(x), self.first)]
        for centre, link, norm in zip(self.centres, self.links, self.norms, strict=True):
            found.append(((x - centre) * found[-1] - link * found[-2]) / norm)
        return found

    def __call__(self, x: Array) -> Array:
        return np.column_stack(self.columns(x)[2:])


def learn_poly(x: Array, counts: Array, degree: int = 1, *, raw: bool = False) -> Any:
    """Polynomials that are orthonormal on the training rows, or plain powers."""
    _check_whole("degree", degree, 1, HIGHEST_DEGREE)
    if raw:
        return Polynomials(1.0, (0.0,) * degree, (0.0,) * degree, (1.0,) * degree)
    if degree >= len(np.unique(x)):
        raise ValueError("the degree must be less than the number of distinct values.")
    basis = Polynomials(float(counts.sum()) ** -0.5)
    for _ in range(degree):
        before, last = basis.columns(x)[-2:]
        centre, link = float(counts * x @ last**2), (0.0, *basis.norms)[-1]
        norm = float(np.sqrt(counts @ ((x - centre) * last - link * before) ** 2))
        basis = Polynomials(
            basis.first, (*basis.centres, centre), (*basis.links, link), (*basis.norms, norm)
        )
    return basis


@dataclass(frozen=True)
class Spline:
    knots: Array
    degree: int
    intercept: bool

    def __call__(self, x: Array) -> Array:
        if x.min() < self.knots[0] or x.max() > self.knots[-1]:
            warn(f"bs() is extrapolating beyond {self.knots[0]:g} to {self.knots[-1]:g}.")
        basis = BSpline.design_matrix(np.array(x), self.knots, self.degree, extrapolate=True)
        return np.asarray(basis.toarray()[:, 0 if self.intercept else 1 :])


def _knots(
    x: Array,
    counts: Array,
    df: Any,
    fewest: int,
    knots: Any,
    boundary: Any,
    degree: int,
) -> Array:
    """All knots, each end repeated. `df` less `fewest` lie at quantiles within the boundary."""
    lower, upper = (x.min(), x.max()) if boundary is None else map(float, boundary)
    inner = np.sort(np.ravel(np.array(() if knots is None else knots, dtype=float)))
    if df is not None:
        if knots is not None:
            raise ValueError("give df or knots, not both.")
        _check_whole("df", df, fewest, MOST_BASIS_FUNCTIONS)
        order = np.argsort(x)
        order = order[(lower <= x[order]) & (x[order] <= upper)]
        if not order.size:
            raise ValueError("no value lies between its boundary knots.")
        # R's quantiles, as if each value stood there as often as it counts.
        ends = np.cumsum(counts[order])
        ranks = np.column_stack([ends - counts[order], ends - 1]).ravel()
        wanted = np.linspace(0, ends[-1] - 1, df - fewest + 2)[1:-1]
        inner = np.interp(wanted, ranks, np.repeat(x[order], 2))
    if not (lower < upper and np.all((lower < inner) & (inner < upper))):
        raise ValueError("its knots must lie inside its range. Ask for fewer, or give knots=c().")
    return np.concatenate([np.full(degree + 1, lower), inner, np.full(degree + 1, upper)])


def learn_bs(
    x: Array,
    counts: Array,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    intercept: bool = False,
    boundary_knots: Any = None,
) -> Any:
    """B-splines. Written here because formulae's basis differs between its versions."""
    _check_whole("degree", degree, 1, HIGHEST_DEGREE)
    found = _knots(x, counts, df, degree + bool(intercept), knots, boundary_knots, degree)
    return Spline(found, degree, bool(intercept))


@dataclass(frozen=True)
class NaturalSpline:
    """Cubic B-splines, combined so that they run straight beyond the outer knots."""

    knots: Array
    intercept: bool

    def __call__(self, x: Array) -> Array:
        basis = BSpline(self.knots, np.eye(len(self.knots) - 4)[:, 0 if self.intercept else 1 :], 3)
        straight = np.linalg.qr(basis(self.knots[[0, -1]], 2).T, mode="complete")[0][:, 2:]
        inside = x.clip(self.knots[0], self.knots[-1])
        return np.asarray((basis(inside) + basis(inside, 1) * (x - inside)[:, None]) @ straight)


def learn_ns(
    x: Array,
    counts: Array,
    df: int | None = None,
    knots: Any = None,
    intercept: bool = False,
    boundary_knots: Any = None,
) -> Any:
    """Natural cubic splines."""
    found = _knots(x, counts, df, 1 + bool(intercept), knots, boundary_knots, 3)
    return NaturalSpline(found, bool(intercept))
