"""Priors as plain data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from hierlearn.errors import PriorError

# Student's t with this many degrees of freedom has a variance, yet yields to surprising data.
MILD_TAILS = 4.0


class Prior:
    """A PyMC distribution by name, with its arguments.

    Examples
    --------
    >>> Prior("Normal", mu=0, sigma=20)
    Prior('Normal', mu=0, sigma=20)
    """

    def __init__(self, distribution: str, **arguments: Any) -> None:
        self.distribution = distribution
        self.arguments = arguments

    def __repr__(self) -> str:
        given = [f"{name}={value!r}" for name, value in self.arguments.items()]
        return f"Prior({', '.join([repr(self.distribution), *given])})"

    def __str__(self) -> str:
        given = ", ".join(
            f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in self.arguments.items()
        )
        return f"{self.distribution}({given})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Prior) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.distribution, *sorted(self.arguments)))


def with_prior(priors: Any, key: str, value: Any) -> dict[str, Any]:
    """A copy of the priors with one replaced or, for a key such as Days__sigma, one argument."""
    if not (priors is None or isinstance(priors, Mapping)):
        raise PriorError(f"Cannot set priors__{key}, since priors is {priors!r} and not a dict.")
    priors, (name, _, argument) = dict(priors or {}), key.rpartition("__")
    if key not in priors and isinstance(old := priors.get(name), Prior):
        return priors | {name: Prior(old.distribution, **old.arguments | {argument: value})}
    return priors | {key: value}


def half_t(scale: float) -> Prior:
    """The default prior of a standard deviation."""
    return Prior("HalfStudentT", nu=MILD_TAILS, sigma=float(scale))


@dataclass(frozen=True)
class DefaultPriors:
    """The default priors of one linear predictor.

    `mean` is the prior of the grand mean, and `unit` the scale of group SDs. Effects are normal
    with variance g s^2, where g ~ InverseGamma(tails / 2, tails r^2 / 2) and r is `factor_scale`
    or `numeric_scale`: that is, Student's t with `tails` degrees. s is the scalar that `noise`
    names, or else `unit`, widened by the group effects that compete with the term.
    """

    mean: Prior
    unit: float
    factor_scale: float = 1.0
    numeric_scale: float = 0.7
    tails: float = MILD_TAILS
    noise: str | None = None
    centred_on_data: bool = False

    @classmethod
    def of_measurement(cls, mean: Prior, spread: float, noise: str) -> Self:
        """The Cauchy effects of Rouder et al. (2012), around a `mean` that the data have set."""
        return cls(mean, spread, 0.5, math.sqrt(2) / 4, 1, noise, centred_on_data=True)

    @classmethod
    def around(cls, centre: float, spread: float, unit: float) -> Self:
        """Mildly heavy tails throughout, with the grand mean near `centre`."""
        return cls(Prior("StudentT", nu=MILD_TAILS, mu=float(centre), sigma=float(spread)), unit)
