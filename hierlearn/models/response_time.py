"""The hierarchical models of response times: shifted lognormal and ex-Gaussian."""

import math
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy.stats import norm, poisson
from sklearn.base import clone

from hierlearn.arrays import Array, Arrays, Tensor
from hierlearn.constants import HALF_LOG_TWO_PI
from hierlearn.design.formula import Formula, GroupTerm, columns_of, term_label
from hierlearn.design.least_squares import residual_spread
from hierlearn.design.weights import weights_of
from hierlearn.engine.values import Operand, apply
from hierlearn.errors import DataError, check_choice
from hierlearn.estimator import HierarchicalEstimator
from hierlearn.family import (
    LOG,
    Continuous,
    Family,
    Outcome,
    Parameter,
    Positive,
    Response,
    Tensors,
    log_ndtr,
)
from hierlearn.family.averages import averages, normal_cdf
from hierlearn.family.continuous import HIGHEST_LOG, centre_and_spread
from hierlearn.family.mixture import Mixture
from hierlearn.family.response import median_draw, shortcut, steady_mean
from hierlearn.priors import MILD_TAILS, DefaultPriors, Prior, half_t

SHARES_OF_THE_FASTEST = 1 - np.geomspace(1, 0.01, 12)
FAR_TOO_FAST = 3  # times the range of the middle 80% of the logs: nearly 8 SDs
TOO_UNLIKELY = 0.005  # the probability of so many times that are so fast
CONSTANT = "constant"
ITEM_NAMES = re.compile("item|stim|word|trial", re.IGNORECASE)


@dataclass(frozen=True)
class Times(Response):
    measure: ClassVar[str] = Continuous.measure

    def read(self, table: pd.DataFrame) -> dict[str, Array]:
        found = super().read(table)
        if (wrong := self._impossible(found["value"])).any():
            raise DataError(
                f"Times must be positive, but column {self.outcome.name!r} has {wrong.sum()} such "
                f"as {found['value'][wrong].min():g}. Remove those rows, if that is a code for no "
                "answer."
            )
        return found

    def _impossible(self, times: Array) -> Array:
        return times <= 0

    def _fits_in_the_tail(self, fastest: Array, times: Array) -> bool:
        """Whether the distribution can give the fastest times, though they are far below most."""
        return False

    def check_guesses(self, table: pd.DataFrame) -> None:
        """Neither distribution has a fast tail, so one such time would set all parameters."""
        times = self.read(table)["value"]
        low, middle, high = np.quantile(times, [0.1, 0.5, 0.9])
        floor = middle * min((max(low, 0) / high) ** FAR_TOO_FAST, 1 / 3)
        fastest = np.sort(times[times < floor])
        if high > low and fastest.size and not self._fits_in_the_tail(fastest, times):
            raise DataError(
                f"Column {self.outcome.name!r} has {fastest.size} time(s) far below all "
                f"others, down to {fastest[0]:g} where the median is "
                f"{middle:g}. Remove such guesses, or fit log({self.outcome.name}) with "
                "HierarchicalStudentT."
            )


def _shifted(log_median: Tensor, sd: Tensor, shift: Tensor, size: Tensor) -> Tensor:
    return pm.LogNormal.dist(log_median, sd, size=size) + shift


def _shifted_cdf(mu: Operand, sd: Operand, shift: Operand, time: Operand) -> list[Operand]:
    above = apply("less", shift, time)
    return [above * normal_cdf((apply("log", apply("select", above, time - shift, 1.0)) - mu) / sd)]


def _ex_gaussian_cdf(mu: Operand, sd: Operand, tau: Operand, time: Operand) -> list[Operand]:
    z, ratio = (time - mu) / sd, sd / tau
    return [normal_cdf(z) - apply("exp", ratio * (ratio / 2 - z) + apply("log_ndtr", z - ratio))]


@dataclass(frozen=True)
class ShiftedTimes(Times):
    @property
    def has_log_scale(self) -> bool:
        return True

    def dist(self, distribution: Tensors, data: Tensors) -> Tensor:
        return pm.CustomDist.dist(*(distribution[x] for x in ("mu", "sd", "shift")), dist=_shifted)

    @shortcut
    def log_density(self, distribution: Tensors, data: Tensors) -> Tensor:
        """That of `dist`, but with a density of zero below the shift, and not NaN."""
        above = data["value"] > distribution["shift"]
        log = pt.log(pt.switch(above, data["value"] - distribution["shift"], 1.0))
        z = (log - distribution["mu"]) / distribution["sd"]
        constant = pt.log(distribution["sd"]) + HALF_LOG_TWO_PI
        return pt.switch(above, -z * z / 2 - log - constant, -np.inf)

    @shortcut
    def mean(self, distribution: Arrays) -> Array:
        log = np.minimum(distribution["mu"] + distribution["sd"] ** 2 / 2, HIGHEST_LOG)
        return np.asarray(distribution["shift"] + np.exp(log))

    @shortcut
    def variance(self, distribution: Arrays, context: Arrays) -> Array:
        sd = median_draw(distribution["sd"])
        return np.asarray(
            (steady_mean(self, distribution) - distribution["shift"]) ** 2 * np.expm1(sd**2)
        )

    @shortcut
    def quantile(self, distribution: Arrays, context: Arrays, probability: float) -> Array:
        def cdf(p: Arrays, times: Array) -> Array:
            return np.asarray(averages(_shifted_cdf, p["mu"], p["sd"], p["shift"], times)[0])

        return Mixture(self.dist, distribution, context, cdf).quantile(probability)


@dataclass(frozen=True)
class ExGaussianTimes(Times):
    def _impossible(self, times: Array) -> Array:
        """Its normal tail reaches below zero, but gives no whole number there, and none twice."""
        is_code = (times % 1 == 0) | pd.Series(times).duplicated(keep=False).to_numpy()
        return np.asarray((times <= 0) & is_code)

    def _fits_in_the_tail(self, fastest: Array, times: Array) -> bool:
        """The normal tail through the median and the 10% point is at least as heavy as its own."""
        low, middle = np.quantile(times, [0.1, 0.5])
        expected = len(times) * norm.cdf(fastest, middle, (middle - low) / norm.ppf(0.9))
        return bool(poisson.sf(np.arange(len(fastest)), expected).min() > TOO_UNLIKELY)

    def dist(self, distribution: Tensors, data: Tensors) -> Tensor:
        return pm.ExGaussian.dist(distribution["mu"], distribution["sd"], nu=distribution["tau"])

    @shortcut
    def log_density(self, distribution: Tensors, data: Tensors) -> Tensor:
        """That of `dist`, which jumps to a normal density where tau is small."""
        z = (data["value"] - distribution["mu"]) / distribution["sd"]
        ratio = distribution["sd"] / distribution["tau"]
        return ratio * (ratio / 2 - z) + log_ndtr(z - ratio) - pt.log(distribution["tau"])

    @shortcut
    def mean(self, distribution: Arrays) -> Array:
        return np.asarray(distribution["mu"] + distribution["tau"])

    @shortcut
    def variance(self, distribution: Arrays, context: Arrays) -> Array:
        return np.asarray(distribution["sd"] ** 2 + distribution["tau"] ** 2)

    @shortcut
    def quantile(self, distribution: Arrays, context: Arrays, probability: float) -> Array:
        def cdf(p: Arrays, times: Array) -> Array:
            return np.asarray(averages(_ex_gaussian_cdf, p["mu"], p["sd"], p["tau"], times)[0])

        return Mixture(self.dist, distribution, context, cdf).quantile(probability)


class RoughLognormal(NamedTuple):
    """The shift that suits all times pooled, and the mean and SD of the logs above it."""

    fastest: float
    shift: float
    centre: float
    spread: float

    @classmethod
    def learn(cls, response: Times, table: pd.DataFrame, formula: Formula) -> Self:
        times, outcome = response.read(table)["value"], response.outcome
        fastest = float(times[weights_of(table) > 0].min())

        def moments(shift: float, formula: Formula) -> tuple[float, float]:
            return centre_and_spread(_logs_above(shift, times, fastest), table, formula, outcome)

        def misfit(shift: float) -> float:
            mean, sd = moments(shift, Formula(()))
            return mean + math.log(sd)

        shift = float(min(SHARES_OF_THE_FASTEST * fastest, key=misfit))
        return cls(fastest, shift, *moments(shift, formula))


def _logs_above(shift: float, times: Array, fastest: float) -> Array:
    """A row of weight 0 may be faster than the fastest that counts."""
    return np.asarray(np.log(times.clip(fastest) - shift))


@dataclass(frozen=True)
class ShiftedLognormal(Family):
    response: Times
    sigma: Positive
    shift: Positive
    rough: RoughLognormal = field(compare=False)  # it sets priors, and has no part in the graphs
    is_inherited: bool = False  # the shift's formula

    @property
    def spread(self) -> str:
        return "sigma"

    def remark(self, parameter: str | None) -> str | None:
        if parameter != "above_shift" or self.shift.formula is None:
            return None
        return "Plain names are effects on the time above the shift, and contrasts gives the whole."

    def _logs(self, table: pd.DataFrame) -> Array:
        return _logs_above(self.rough.shift, self.response.read(table)["value"], self.rough.fastest)

    def parameters(self, table: pd.DataFrame, formula: Formula) -> list[Parameter]:
        centre, spread = self.rough.centre, self.rough.spread
        # Wide enough for another shift, which moves the mean of the logs.
        mean = Prior("StudentT", nu=MILD_TAILS, mu=centre, sigma=math.hypot(2.5 * spread, 0.5))
        noise: str | float = self.sigma.name
        if self.sigma.formula is not None:
            noise = residual_spread(self._logs(table), table, formula)
        priors = DefaultPriors.of_measurement(mean, spread, noise)
        return [
            Parameter("above_shift", priors, LOG, prefixed=False),
            *self.sigma.parameters(0.7 * spread),
            *(
                replace(shift, optional=self.is_inherited)
                for shift in self.shift.parameters(self.rough.fastest / 2)
            ),
        ]

    def scalars(self, table: pd.DataFrame, formula: Formula) -> dict[str, Prior]:
        below = Prior("Uniform", lower=0.0, upper=self.rough.fastest)
        return self.sigma.scalars(half_t(self.rough.spread)) | self.shift.scalars(below)

    def check(self, table: pd.DataFrame, formulas: Mapping[str, Formula], weights: Array) -> None:
        self.response.check_guesses(table)

    def distribution(self, p: Tensors, data: Tensors) -> Tensors:
        return {"mu": p["above_shift"], "sd": self.sigma.value(p), "shift": self.shift.value(p)}


class RoughExGaussian(NamedTuple):
    """The mean and SD of the times, and the SD that least squares leaves of them."""

    centre: float
    spread: float
    noise: float

    @classmethod
    def learn(cls, response: Times, table: pd.DataFrame, formula: Formula) -> Self:
        times = response.read(table)["value"]
        centre, spread = centre_and_spread(times, table, formula, response.outcome)
        return cls(centre, spread, residual_spread(times, table, formula))


@dataclass(frozen=True)
class ExGaussian(Family):
    """If tau `is_inherited`, the main formula describes the mean time, and otherwise mu."""

    response: Times
    sigma: Positive
    tau: Positive
    rough: RoughExGaussian = field(compare=False)  # it sets priors, and has no part in the graphs
    is_inherited: bool = False

    @property
    def spread(self) -> str:
        return "sigma" if self.is_inherited else "tau"

    def remark(self, parameter: str | None) -> str | None:
        if parameter != "mu" or self.tau.formula is None:
            return None
        return "Plain names are effects on mu. The mean time is mu + tau, which contrasts reports."

    def parameters(self, table: pd.DataFrame, formula: Formula) -> list[Parameter]:
        centre, spread, noise = self.rough
        name, centre = ("mean", centre) if self.is_inherited else ("mu", centre - 0.7 * noise)
        mean = Prior("Normal", mu=centre, sigma=2.5 * spread)
        return [
            Parameter(name, DefaultPriors.of_measurement(mean, spread, noise), prefixed=False),
            *self.sigma.parameters(0.5 * noise, self._part_of_noise),
            *(
                replace(tau, optional=self.is_inherited)
                for tau in self.tau.parameters(0.7 * noise, self._part_of_noise)
            ),
        ]

    def scalars(self, table: pd.DataFrame, formula: Formula) -> dict[str, Prior]:
        return self.sigma.scalars(self._part_of_noise) | self.tau.scalars(self._part_of_noise)

    @property
    def _part_of_noise(self) -> Prior:
        """The prior of sigma and of tau. It avoids zero, where the model would be another one."""
        return Prior("Gamma", alpha=3.0, beta=4 / self.rough.noise)

    def check(self, table: pd.DataFrame, formulas: Mapping[str, Formula], weights: Array) -> None:
        self.response.check_guesses(table)

    def distribution(self, p: Tensors, data: Tensors) -> Tensors:
        tau = self.tau.value(p)
        mu = p["mean"] - tau if self.is_inherited else p["mu"]
        return {"mu": mu, "sd": self.sigma.value(p), "tau": tau}

    def describe(self, p: Tensors, natural: Tensors) -> Tensors:
        return {**natural, "mu": self.distribution(p, {})["mu"]}


def _without_offsets(formula: Formula) -> Formula | None:
    """What tau inherits, if there is anything. An offset is in the unit of the times."""
    terms = tuple(term for term in formula.terms if term)
    return Formula(((), *terms), formula.groups) if terms or formula.groups else None


def _between_people(formula: Formula, table: pd.DataFrame) -> Formula | None:
    """What the shift inherits: the terms that differ only between people, and people's intercepts.

    People are the first grouping that is not named like an item.
    """
    groups = (x for x in formula.groups if not ITEM_NAMES.search(term_label(x.factors)))
    if (people := next(groups, None)) is None:
        return None
    by_person = table.groupby(list(columns_of(people.factors)), observed=True)
    traits = {
        name for name in columns_of(formula.variables) if by_person[name].nunique().max() <= 1
    }
    terms = [term for term in formula.terms if term and {*columns_of(term)} <= traits]
    return Formula(((), *terms), (GroupTerm(((),), people.factors, True),)) if terms else None


@dataclass(eq=False, repr=False)
class HierarchicalResponseTime(HierarchicalEstimator):
    """Response times, with eta = X beta + Z u.

    - "shifted_lognormal": log(time - shift) ~ Normal(eta, sigma).
    - "exgaussian": time = Normal(mu, sigma) + Exponential(mean tau). Where tau inherits the main
      formula, as it does by default, eta is the mean time mu + tau. Otherwise eta is mu.

    Parameters
    ----------
    formula : str, default "y ~ ."
        An lme4 formula whose response is a column of positive times, in any unit.
    distribution : {"shifted_lognormal", "exgaussian"}, default "shifted_lognormal"
        As above.
    sigma : str, optional
        A right side for its log, such as ``"~ cond + (1|subject)"``; by default it is one number.
    shift, tau : str, optional
        The same, or "constant" for one number. By default tau inherits the main formula, and the
        shift the terms that differ only between people, with an intercept for each person if there
        are any. A distribution ignores the one that it lacks.
    <shared parameters>

    Attributes
    ----------
    <shared attributes>

    Examples
    --------
    >>> import hierlearn as hl
    >>> model = hl.HierarchicalResponseTime("Reaction ~ Days + (1|Subject)", random_state=0)
    >>> list(model.fit(hl.datasets.load_sleepstudy()).summary().index[-2:])
    ['sigma', 'shift']
    """

    _: KW_ONLY
    distribution: str = "shifted_lognormal"
    sigma: str | None = None
    shift: str | None = None
    tau: str | None = None

    _positive_only: ClassVar[bool] = True

    def _formula_of(self, name: str, inherited: Formula | None) -> str | None:
        """The option's formula, or None for one number, which a prior under its name implies."""
        option = getattr(self, name)
        if option == CONSTANT or (option is None and name in (self.priors or ())):
            return None
        return f"~ {inherited.text}" if option is None and inherited else option

    def _simulating(self, given: Mapping[str, float]) -> Self:
        names = [name for name in ("shift", "tau") if name in given and getattr(self, name) is None]
        return clone(self).set_params(**dict.fromkeys(names, CONSTANT))

    def _family(self, outcome: Outcome, formula: Formula, table: pd.DataFrame) -> Family:
        check_choice("distribution", self.distribution, ("shifted_lognormal", "exgaussian"))
        outcome.require((), "a plain column of times")
        sigma = Positive("sigma", self.sigma)
        if self.distribution == "exgaussian":
            times: Times = ExGaussianTimes(outcome)
            tau = Positive("tau", self._formula_of("tau", _without_offsets(formula)))
            is_inherited = self.tau is None and tau.formula is not None
            rough = RoughExGaussian.learn(times, table, formula)
            return ExGaussian(times, sigma, tau, rough, is_inherited)
        times = ShiftedTimes(outcome)
        shift = Positive("shift", self._formula_of("shift", _between_people(formula, table)))
        is_inherited = self.shift is None and shift.formula is not None
        rough_logs = RoughLognormal.learn(times, table, formula)
        return ShiftedLognormal(times, sigma, shift, rough_logs, is_inherited)
