"""Successes, as counts or as single trials. The family states `log_success` and `log_failure`."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pymc as pm
from pymc.distributions.dist_math import binomln

from hierlearn.arrays import Array, Arrays, Tensor, Tensors
from hierlearn.design.labels import Levels
from hierlearn.design.syntax import Node
from hierlearn.errors import DataError, FormulaError, HierlearnError, listing
from hierlearn.family.classes import Classes
from hierlearn.family.counting import whole_numbers
from hierlearn.family.mixture import Mixture
from hierlearn.family.outcome import COUNTS, Outcome
from hierlearn.family.response import of_all_trials, shortcut
from hierlearn.family.success_labels import success_place

PROBED_TRIALS = (2, 1000)


@dataclass(frozen=True)
class _Successes(Classes):
    measure: ClassVar[str] = "a count of successes"

    def dist(self, distribution: Tensors, data: Tensors) -> Tensor:
        logit = distribution["log_success"] - distribution["log_failure"]
        if self.is_class:
            return pm.Bernoulli.dist(logit_p=logit)
        return pm.Binomial.dist(data["trials"].astype(int), logit_p=logit)

    @shortcut
    def log_density(self, distribution: Tensors, data: Tensors) -> Tensor:
        """That of `dist`, straight from the logs, which takes half the work."""
        successes, trials = data["value"], 1.0 if self.is_class else data["trials"]
        kernel = (
            successes * distribution["log_success"]
            + (trials - successes) * distribution["log_failure"]
        )
        return kernel if self.is_class else kernel + binomln(trials, successes)

    @shortcut
    def mean(self, distribution: Arrays) -> Array:
        return np.asarray(np.exp(distribution["log_success"]))

    @shortcut
    def variance(self, distribution: Arrays, context: Arrays) -> Array:
        both = np.exp(distribution["log_success"] + distribution["log_failure"])
        return of_all_trials(both, context)

    @shortcut
    def quantile(self, distribution: Arrays, context: Arrays, probability: float) -> Array:
        mixture = Mixture(self.dist, distribution, context)
        log_failure = distribution["log_failure"]
        if self.is_class:
            return np.asarray(np.exp(log_failure).mean(axis=1) < probability, dtype=int)
        with np.errstate(over="ignore", invalid="ignore"):
            trials = context["trials"][:, None]
            odds = np.exp(distribution["log_success"] - log_failure)
            recursion = trials * log_failure, -odds, (trials + 1) * odds
        return mixture.summed_quantile(probability, *recursion)

    @shortcut
    def _chances(self, distribution: Arrays, classes: int) -> Iterable[Array]:
        return (np.exp(distribution[name]) for name in ("log_failure", "log_success"))


@dataclass(frozen=True)
class Counts(_Successes):
    """A binomial count of successes. The family states `log_success` and `log_failure`.

    Parameters
    ----------
    outcome : Outcome
        ``p(successes, trials)`` or ``cbind(successes, failures)``.

    Examples
    --------
    >>> import pandas as pd
    >>> from hierlearn.design.syntax import parse
    >>> from hierlearn.family import Counts, Outcome
    >>> response = Counts(Outcome.parse(parse("cbind(hits, misses) ~ 1")[0]))
    >>> response.context(pd.DataFrame({"hits": [7], "misses": [3]}))["trials"].tolist()
    [10.0]
    """

    is_class: ClassVar[bool] = False

    def __post_init__(self) -> None:
        self.outcome.require(COUNTS, "p(successes, trials) or cbind(successes, failures)")

    @property
    def classes(self) -> Array:
        return np.array([0, 1])

    @property
    def success(self) -> Any:
        return self.outcome.name

    @property
    def _trials(self) -> Node | None:
        """The total, where the formula gives it without the successes."""
        successes, second = self.outcome.node.children
        if self.outcome.function == "p":
            return second
        second = second.unwrapped()
        if second.value == ("+", "-") and second.children[1] == successes:
            return second.children[0]
        return None

    @property
    def context_columns(self) -> tuple[str, ...]:
        return (self._trials or self.outcome.node).columns

    def context(self, table: pd.DataFrame) -> dict[str, Array]:
        parts = [self._trials] if self._trials else self.outcome.node.children
        return {"trials": np.sum([whole_numbers(table, node) for node in parts], axis=0)}

    def read(self, table: pd.DataFrame) -> dict[str, Array]:
        successes = whole_numbers(table, self.outcome.node.children[0])
        trials = self.context(table)["trials"]
        failures = trials - successes
        if failures.min() < 0:
            row = int(failures.argmin())
            raise DataError(
                f"{self.outcome.node.text} has more successes than trials: {self.outcome.name!r} "
                f"is {successes[row]:g} of {trials[row]:g} at row {table.index[row]}. Correct "
                "the row, or write cbind(successes, failures) if the second column is failures."
            )
        return {"value": successes}

    def mean(self, distribution: Arrays) -> Array:
        means = super().mean(distribution)
        if type(self).dist is not Counts.dist and not all(
            np.allclose(self._of_trials(distribution, trials).means(), trials * means)
            for trials in PROBED_TRIALS
        ):
            raise HierlearnError(
                f"The mean of the dist() of {type(self).__name__} is not proportional to the "
                "trials, as that of Counts must be. Subclass Response, and give the total as a "
                "covariate of the family."
            )
        return means

    def quantile(self, distribution: Arrays, context: Arrays, probability: float) -> Array:
        try:
            return super().quantile(distribution, context, probability)
        except NotImplementedError:  # another dist may have no CDF that the engine can evaluate
            mixture = Mixture(self.dist, distribution, context)
            return mixture.bounded_quantile(probability, int(context["trials"].max()))

    def columns_for(self, values: Array, context: Arrays) -> dict[str, Any]:
        columns = {self.outcome.name: values}
        second = self.outcome.node.children[1]
        if self._trials is None and second.kind == "name":
            columns[second.value] = context["trials"].astype(int) - values
        return columns


@dataclass(frozen=True)
class Binary(_Successes):
    """A column with two values. The family states `log_success` and `log_failure`.

    `learn` makes one from a table.

    Parameters
    ----------
    outcome : Outcome
        The column.
    levels : Levels
        Its two labels, of which the second is the success.
    is_float : bool, default False
        Whether the column holds floats, so that predictions should too.

    Examples
    --------
    >>> import pandas as pd
    >>> from hierlearn.design.syntax import parse
    >>> from hierlearn.family import Binary, Outcome
    >>> outcome = Outcome.parse(parse("answer ~ 1")[0])
    >>> Binary.learn(outcome, pd.DataFrame({"answer": ["hit", "miss"]})).success
    'hit'
    """

    levels: Levels
    is_float: bool = False

    @classmethod
    def learn(cls, outcome: Outcome, table: pd.DataFrame, success: Any = None) -> Self:
        """Find the two labels of a column, and which is the success.

        Parameters
        ----------
        outcome : Outcome
            The column.
        table : DataFrame
            The training rows.
        success : label, optional
            By default it is chosen as in `HierarchicalBinomial`.

        Returns
        -------
        Binary
        """
        outcome.require((), "a column with two values, p() or cbind()")
        values = table[outcome.name]
        levels = Levels.learn(values, outcome.name)
        if len(levels) == 1:
            raise DataError(
                f"The response {outcome.name!r} is constant: it has the one class "
                f"{levels.labels[0]!r}, and two are needed. Check the column and any filter."
            )
        if len(levels) > 2:
            continuous = any(isinstance(label, float) for label in levels.labels)
            raise DataError(
                f"Only binary classification is supported, but the response {outcome.name!r} has "
                f"{len(levels)} {'continuous ' * continuous}values: {listing(levels.labels, 6)}. "
                "Recode it to two values, or write p(successes, trials). For ordered classes use "
                "HierarchicalOrdinal, and for counts without a total, HierarchicalCount."
            )
        if success_place(levels, values, success) == 0:
            levels = Levels(outcome.name, levels.labels[::-1])
        return cls(outcome, levels, values.dtype.kind == "f")

    @property
    def _labels(self) -> Array:
        return self.levels.array(self.is_float)

    @property
    def classes(self) -> Array:
        return np.sort(self._labels)

    @property
    def success(self) -> Any:
        return self.levels.labels[1]

    def read(self, table: pd.DataFrame) -> dict[str, Array]:
        return {"value": self.levels.encode_known(table[self.outcome.name]).astype(float)}

    def present(self, values: Array) -> Array:
        return np.asarray(self._labels[values.astype(int)])


def learn_successes(outcome: Outcome, table: pd.DataFrame, success: Any) -> Counts | Binary:
    """The response of a model that takes either counts or single trials."""
    if not outcome.is_counts:
        return Binary.learn(outcome, table, success)
    if success not in (None, outcome.name):
        raise FormulaError(
            f"success= names a label, but {outcome.node.text} counts the successes in "
            f"{outcome.name!r}. Leave success= out."
        )
    return Counts(outcome)
