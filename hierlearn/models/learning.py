"""Sudden and gradual learning curves."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from scipy.special import logit

from hierlearn.alerts import warn
from hierlearn.arrays import Array, Arrays, PandasSeries, Tensor
from hierlearn.design.expressions import Scope
from hierlearn.design.formula import Formula
from hierlearn.design.labels import tidy
from hierlearn.design.syntax import column
from hierlearn.errors import DataError, FormulaError, HierlearnError, check_choice
from hierlearn.estimator import HierarchicalEstimator
from hierlearn.family import (
    IDENTITY,
    LOGIT,
    Binary,
    Continuous,
    Family,
    Outcome,
    Parameter,
    Series,
    Tensors,
)
from hierlearn.prediction.population import Population
from hierlearn.prediction.predictive import hidden_state_probabilities
from hierlearn.priors import MILD_TAILS, DefaultPriors, Prior, half_t
from hierlearn.wrappers import posterior_of

ACCURACY_PRIORS = DefaultPriors.around(0, 1.5, unit=1.0)
RATE_PRIORS = DefaultPriors.around(-1.5, 1.2, unit=1.0)
NEARLY_ALL = 0.9


def _trial_numbers(data: Tensors) -> Tensor:
    return pt.cumsum(pt.ones_like(data["observed"]), axis=-1)


@dataclass(frozen=True)
class _Measurement:
    """Levels that are the means of a normal response."""

    response: Continuous
    link = IDENTITY

    def priors(self, table: pd.DataFrame, formula: Formula) -> DefaultPriors:
        centre, spread = self.response.centre_and_spread(table, formula)
        mean = Prior("StudentT", nu=MILD_TAILS, mu=centre, sigma=2.5 * spread)
        return DefaultPriors.of_measurement(mean, spread, "sigma")

    def scalars(self, table: pd.DataFrame, formula: Formula) -> dict[str, Prior]:
        return {"sigma": half_t(self.response.centre_and_spread(table, formula)[1])}

    def level(self, data: Arrays, rows: Array) -> float:
        return data["y"][rows].mean()

    def blend(self, p: Tensors, unlearned: Tensor) -> Tensors:
        """The distribution at a level that is `unlearned` of the way from `end` to `start`."""
        return {"mean": p["end"] + (p["start"] - p["end"]) * unlearned, "sd": p["sigma"]}


class _Accuracy:
    """The same for levels that are the logits of a success."""

    link = LOGIT

    def priors(self, table: pd.DataFrame, formula: Formula) -> DefaultPriors:
        return ACCURACY_PRIORS

    def scalars(self, table: pd.DataFrame, formula: Formula) -> dict[str, Prior]:
        return {}

    def level(self, data: Arrays, rows: Array) -> float:
        return logit((data["value"][rows].sum() + 1) / (rows.sum() + 2))

    def blend(self, p: Tensors, unlearned: Tensor) -> Tensors:
        start, end = (LOGIT.log_probabilities(p[name]) for name in ("start", "end"))
        return {
            key: pt.log(pt.exp(start[key]) * unlearned + pt.exp(end[key]) * (1 - unlearned))
            for key in start
        }


@dataclass(frozen=True)
class Learning(Family):
    """The exponential curve, and what the other two share with it."""

    trial: str
    series: tuple[str, ...]
    formulas: tuple[str | None, str | None, str | None]

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.trial, *self.series)

    @property
    def _performance(self) -> _Measurement | _Accuracy:
        return _Measurement(self.response) if isinstance(self.response, Continuous) else _Accuracy()

    def units(self, table: pd.DataFrame) -> Series:
        return Series.learn(table, self.series, self.trial)

    def parameters(self, table: pd.DataFrame, formula: Formula) -> list[Parameter]:
        priors, link = self._performance.priors(table, formula), self._performance.link
        start, end, rate = self.formulas
        early, late = self._rough_levels(table)
        return [
            Parameter("start", priors, link, start, guess=early, per_unit=True),
            Parameter("end", priors, link, end, guess=late, per_unit=True),
            Parameter("rate", RATE_PRIORS, LOGIT, rate, every_trial=True, per_unit=True),
        ]

    def _rough_levels(self, table: pd.DataFrame) -> list[float]:
        """The first and the last trials' means. With equal levels, the rate would have no say."""
        data, trials = self.response.read(table), Scope(table).vector(column(self.trial))
        ends = (trials <= np.quantile(trials, 0.1), trials >= np.quantile(trials, 0.75))
        return [self._performance.level(data, rows) for rows in ends]

    def scalars(self, table: pd.DataFrame, formula: Formula) -> dict[str, Prior]:
        return self._performance.scalars(table, formula)

    def check(self, table: pd.DataFrame, formulas: Mapping[str, Formula], weights: Array) -> None:
        if (series := self.units(table)).start_late(table):
            warn(
                f"Most series begin long after {self.trial!r} = {series.origin}, and count as "
                "having practised unobserved since then. If that column counts through a session, "
                f"number the trials within each series: groupby({list(self.series)}).cumcount()."
            )

    def _log_unlearned(self, p: Tensors, data: Tensors) -> Tensor:
        """The log of the product of 1 - c over the earlier trials, observed or not."""
        after = pt.cumsum(LOGIT.function(-p["rate"]), axis=-1)
        return pt.concatenate([pt.zeros_like(after[..., :1]), after[..., :-1]], axis=-1)

    def distribution(self, p: Tensors, data: Tensors) -> Tensors:
        return self._performance.blend(p, pt.exp(self._log_unlearned(p, data)))


@dataclass(frozen=True)
class PowerLearning(Learning):
    def _log_unlearned(self, p: Tensors, data: Tensors) -> Tensor:
        return LOGIT.function(-p["rate"]) * (pt.log(_trial_numbers(data)) / math.log(2))

    def check(self, table: pd.DataFrame, formulas: Mapping[str, Formula], weights: Array) -> None:
        super().check(table, formulas, weights)
        if self.trial in formulas["rate"].columns:
            raise FormulaError(
                f"curve='power' has one rate for a whole series, so the formula for rate cannot "
                f"use {self.trial!r}. Take it out, or use curve='exponential'."
            )


@dataclass(frozen=True)
class SuddenLearning(Learning):
    """State s has s + 1 unlearned trials; the last state has not learned by the last trial."""

    def distribution(self, p: Tensors, data: Tensors) -> Tensors:
        return self._performance.blend(
            p, pt.switch(_trial_numbers(data) <= p["state"] + 1, 1.0, 0.0)
        )

    def _paths(self, p: Tensors, data: Tensors) -> tuple[Tensor, Tensor]:
        """Each state's joint log density less a part that all share, and that part."""
        before, after = (
            self.response.log_density(self._performance.blend(p, level), data) * data["observed"]
            for level in (1.0, 0.0)
        )
        waiting = self._log_unlearned(p, data) + pt.cumsum(before - after, axis=-1)
        leaving = waiting + LOGIT.function(p["rate"])
        return pt.concatenate([leaving[..., :-1], waiting[..., -1:]], axis=-1), after.sum(axis=-1)

    def hidden_states(self, p: Tensors, data: Tensors) -> Tensor:
        return self._paths(p, data)[0]

    def log_density(self, p: Tensors, data: Tensors) -> Tensor:
        states, shared = self._paths(p, data)
        return pt.logsumexp(states, axis=-1) + shared


def _is_accuracy(values: PandasSeries) -> bool:
    """Whether it has two values. A few stray codes must not turn it into a measurement."""
    shares = values.value_counts(normalize=True).loc[lambda share: share > 0]
    if len(shares) > 2 and shares.iloc[:2].sum() >= NEARLY_ALL:
        first, second, stray = map(tidy, shares.index[:3])
        raise DataError(
            f"Column {values.name!r} is nearly always {first!r} or {second!r}, as accuracy is, but "
            f"also has {stray!r}. Recode or remove those rows."
        )
    return len(shares) == 2


CURVES = {"all_at_once": SuddenLearning, "exponential": Learning, "power": PowerLearning}


@dataclass(eq=False, repr=False)
class EstesLearning(HierarchicalEstimator):
    """Learning from a level `start` to a level `end` at a rate c, over trials t = 1, 2, ...

    - "all_at_once": a series stays at `start` until it learns, which it does after each trial
      with probability c. The transition is summed out exactly.
    - "exponential": the level is end + (start - end) (1 - c)^(t - 1).
    - "power": the level is end + (start - end) t^log2(1 - c).

    The first two have the same average curve (Estes 1956). `rate` has a logit link. A response
    with two values is Bernoulli, with logit links on `start` and `end`; any other is normal
    with SD `sigma`.

    Parameters
    ----------
    formula : str, default "y ~ 1"
        An lme4 formula, such as ``"log(rt) ~ 1 + (1|subject)"``. The response is a column or its
        logarithm, and the three parameters inherit the right side.
    trial : str, default "trial"
        The column that numbers the trials; its smallest value, dropped rows included, is t = 1.
    series : str or list of str, optional
        The columns that identify one learner on one item; by default the formula's groups.
    curve : {"all_at_once", "exponential", "power"}, default "all_at_once"
        The shape of each series, as above.
    start, end, rate : str, optional
        Right-side formulas; by default the main formula's, with an effect for each series. In
        `rate` the trial column means t, which "power" refuses, and other columns must be
        constant within a series.
    success : label, optional
        Which of two responses is the success. By default it is 1, True, the good one of a usual
        pair such as correct and incorrect, or else the last level.
    correlated : bool, default True
        Whether a group's effects are correlated across the parameters that inherit them.
    <shared parameters>

    Attributes
    ----------
    <shared attributes>

    Examples
    --------
    >>> import hierlearn as hl
    >>> data = hl.datasets.make_learning(n_subjects=8, n_items=1, random_state=0)
    >>> model = hl.EstesLearning(
    ...     "log(rt) ~ 1", series="subject", start="~ 1", end="~ 1", rate="~ 1", random_state=0
    ... ).fit(data)
    >>> list(model.summary().index)
    ['start.Intercept', 'end.Intercept', 'rate.Intercept', 'sigma']
    """

    formula: str = "y ~ 1"
    _: KW_ONLY
    trial: str = "trial"
    series: str | Sequence[str] | None = None
    curve: str = "all_at_once"
    start: str | None = None
    end: str | None = None
    rate: str | None = None
    success: Any = None
    correlated: bool = True

    def _series(self, formula: Formula) -> tuple[str, ...]:
        if self.series is None:
            return tuple(name for name in formula.group_columns if name != self.trial)
        return (self.series,) if isinstance(self.series, str) else tuple(self.series)

    def _columns(self, formula: Formula) -> Sequence[str]:
        if not self._series(formula):
            raise FormulaError(
                "The formula has no grouping factor to tell the series apart. Name the columns "
                "that do, as in series=['subject', 'item']."
            )
        return (self.trial, *self._series(formula))

    def _family(self, outcome: Outcome, formula: Formula, table: pd.DataFrame) -> Family:
        check_choice("curve", self.curve, CURVES)
        is_accuracy = outcome.function is None and _is_accuracy(table[outcome.name])
        is_accuracy |= self.success is not None
        response = (
            Binary.learn(outcome, table, self.success) if is_accuracy else Continuous(outcome)
        )
        formulas = (self.start, self.end, self.rate)
        return CURVES[self.curve](response, self.trial, self._series(formula), formulas)

    def _placeholder(self, outcome: Outcome, rows: int, given: Any) -> Array:
        if (
            given is not None
            and outcome.function is None
            and "sigma" not in {*given, *(self.priors or ())}
        ):
            return np.arange(rows) % 2  # values without a residual SD describe accuracy
        return super()._placeholder(outcome, rows, given)

    def transitions(self) -> pd.DataFrame:
        """Each series' posterior over the first trial on which it is in the learned state.

        Only the curve "all_at_once" has one.

        Returns
        -------
        DataFrame
            The columns of `series`, then `trial` and its `probability`. Trials are numbered as in
            the data, and infinity means "not yet, by the series' last trial".

        Examples
        --------
        >>> import hierlearn as hl
        >>> data = hl.datasets.make_learning(n_subjects=8, n_items=1, random_state=0)
        >>> model = hl.EstesLearning(
        ...     "log(rt) ~ 1", series="subject", start="~ 1", end="~ 1", rate="~ 1", random_state=0
        ... ).fit(data)
        >>> list(model.transitions().columns)
        ['subject', 'trial', 'probability']
        """
        model = posterior_of(self).model
        series = model.training.units
        if not isinstance(model.family, SuddenLearning) or not isinstance(series, Series):
            raise HierlearnError("Only curve='all_at_once' has transitions.")
        chances = hidden_state_probabilities(Population.of(posterior_of(self)))
        states = np.arange(chances.shape[1])
        last = (model.layout.observed * states).max(axis=1, keepdims=True)
        chances = np.where(states == last, chances[:, ::-1].cumsum(axis=1)[:, ::-1], chances)
        units, kept = np.nonzero(states <= last)
        ids = model.training.table[list(series.columns)].iloc[model.layout.examples[units]]
        trials = np.where(kept == last[units, 0], np.inf, series.origin + kept + 1)
        found = pd.DataFrame(
            {self.trial if "trial" in ids else "trial": trials, "probability": chances[units, kept]}
        )
        return pd.concat([ids.reset_index(drop=True), found], axis=1)
