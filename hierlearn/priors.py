"""Priors as plain data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from hierlearn.errors import PriorError

# Student's t with this many degrees of freedom has a variance, yet yields to surprising data.
MILD_TAILS = 4.0
NATURAL = "natural"


class Prior:
    """A PyMC distribution by name, with its arguments, for an estimator's `priors`.

    It applies to the parameter as `summary` reports it, and is checked at the fit.

    Parameters
    ----------
    distribution : str
        Any continuous, univariate and proper PyMC distribution with a closed-form density, or
        "LKJ" for a group's correlations.
    **arguments
        Its parameters, by PyMC's names.

    Examples
    --------
    >>> import hierlearn as hl
    >>> hl.Prior("Normal", mu=0, sigma=20)
    Prior('Normal', mu=0, sigma=20)
    """

    link: str | None = None  # NATURAL until a fit has found the parameter's link

    def __init__(self, distribution: str, **arguments: Any) -> None:
        self.distribution = distribution
        self.arguments = arguments

    def natural(self) -> Prior:
        """This prior, for an intercept or a cell mean as a probability or a rate.

        Returns
        -------
        Prior
            It applies after the inverse link. `summary` still reports the logit or the log.

        Examples
        --------
        >>> import hierlearn as hl
        >>> hl.Prior("Beta", alpha=2, beta=4).natural()
        Prior('Beta', alpha=2, beta=4).natural()
        """
        return linked(self, NATURAL)

    def __repr__(self) -> str:
        given = [f"{name}={value!r}" for name, value in self.arguments.items()]
        return (
            f"Prior({', '.join([repr(self.distribution), *given])}){'.natural()' * bool(self.link)}"
        )

    def __str__(self) -> str:
        given = ", ".join(
            f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in self.arguments.items()
        )
        return f"{self.distribution}({given}){' on the natural scale' * bool(self.link)}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Prior) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.distribution, *sorted(self.arguments)))


def linked(prior: Prior, link: str | None) -> Prior:
    """A copy that applies after the inverse of the link so named."""
    copy = Prior(prior.distribution, **prior.arguments)
    if link is not None:
        copy.link = link
    return copy


def with_prior(priors: Any, key: str, value: Any) -> dict[str, Any]:
    """A copy of the priors with one replaced or, for a key such as Days__sigma, one argument."""
    if not (priors is None or isinstance(priors, Mapping)):
        raise PriorError(f"Cannot set priors__{key}, since priors is {priors!r} and not a dict.")
    priors, (name, _, argument) = dict(priors or {}), key.rpartition("__")
    if key not in priors and isinstance(old := priors.get(name), Prior):
        changed = Prior(old.distribution, **old.arguments | {argument: value})
        return priors | {name: linked(changed, old.link)}
    return priors | {key: value}


def half_t(scale: float) -> Prior:
    """The default prior of a standard deviation."""
    return Prior("HalfStudentT", nu=MILD_TAILS, sigma=float(scale))


@dataclass(frozen=True)
class DefaultPriors:
    """The default priors of one linear predictor.

    A term's effects are normal with variance g s^2, where g ~ InverseGamma(tails / 2,
    tails r^2 / 2): that is, Student's t with scale r s. s is `noise`, or
    else `unit`, widened by the group effects that compete with the term.

    Parameters
    ----------
    mean : Prior
        The prior of the grand mean.
    unit : float
        The scale of the priors of group SDs.
    factor_scale : float, default 1.0
        r for factors.
    numeric_scale : float, default 0.7
        r for numbers.
    tails : float, default 4.0
        The degrees of freedom of the effects.
    noise : str or float, optional
        One of the family's `scalars`, such as "sigma", or a number.
    centred_on_data : bool, default False
        Whether the data set `mean`, so that no Bayes factor may rest on it.

    Examples
    --------
    >>> from hierlearn.priors import DefaultPriors, Prior
    >>> DefaultPriors(Prior("Normal", mu=0, sigma=2), unit=1).tails
    4.0
    """

    mean: Prior
    unit: float
    factor_scale: float = 1.0
    numeric_scale: float = 0.7
    tails: float = MILD_TAILS
    noise: str | float | None = None
    centred_on_data: bool = False

    @classmethod
    def of_measurement(cls, mean: Prior, spread: float, noise: str | float) -> Self:
        """The Cauchy effects of Rouder et al. (2012), around a mean that the data have set.

        Parameters
        ----------
        mean : Prior
            The prior of the grand mean.
        spread : float
            The response's SD, which becomes `unit`.
        noise : str or float
            The name of the residual SD or, where that is no one scalar, its typical size.

        Returns
        -------
        DefaultPriors

        Examples
        --------
        >>> from hierlearn.priors import DefaultPriors, Prior
        >>> DefaultPriors.of_measurement(Prior("Normal", mu=300, sigma=125), 50, "sigma").tails
        1
        """
        return cls(mean, spread, 0.5, math.sqrt(2) / 4, 1, noise, centred_on_data=True)

    @classmethod
    def around(cls, centre: float, spread: float, unit: float) -> Self:
        """Student's t with four degrees of freedom throughout.

        Parameters
        ----------
        centre, spread : float
            The location and scale of the grand mean's prior, before the inverse link.
        unit : float
            The scale of effects and group SDs.

        Returns
        -------
        DefaultPriors

        Examples
        --------
        >>> from hierlearn.priors import DefaultPriors
        >>> DefaultPriors.around(0, 1.5, unit=1).mean
        Prior('StudentT', nu=4.0, mu=0.0, sigma=1.5)
        """
        return cls(Prior("StudentT", nu=MILD_TAILS, mu=float(centre), sigma=float(spread)), unit)
