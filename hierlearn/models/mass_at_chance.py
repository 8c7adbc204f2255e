"""The mass-at-chance model of subliminal priming."""

import math
from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import product
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from hierlearn.arrays import Array
from hierlearn.design.expressions import is_factor
from hierlearn.design.formula import Formula, GroupTerm, columns_of
from hierlearn.errors import DataError, HierlearnError, listing
from hierlearn.estimator import HierarchicalEstimator
from hierlearn.family import (
    LOG,
    Binary,
    Family,
    Outcome,
    Parameter,
    PredictiveCheck,
    Tensors,
    log_ndtr,
)
from hierlearn.family.success_labels import usual_success
from hierlearn.family.successes import learn_successes
from hierlearn.prediction.population import EffectsMode
from hierlearn.priors import DefaultPriors

ABILITY_PRIORS = DefaultPriors.around(0, 0.8, unit=0.5)
SLOPE_PRIORS = DefaultPriors.around(0, 0.5, unit=0.4)
TOLERATED_REVERSAL = 0.01  # in accuracy


@dataclass(frozen=True)
class AtChance(Family):
    chance: float
    slope: str | None
    is_implied: bool

    def parameters(self, table: pd.DataFrame, formula: Formula) -> list[Parameter]:
        ability = Parameter("ability", ABILITY_PRIORS, prefixed=False)
        slope = Parameter("slope", SLOPE_PRIORS, LOG, self.slope, optional=self.is_implied)
        return [ability, slope] if self.slope else [ability]

    def distribution(self, p: Tensors, data: Tensors) -> Tensors:
        above = pt.maximum(p["ability"], 0.0) * (pt.exp(p["slope"]) if self.slope else 1.0)
        log_failure = math.log(2 * (1 - self.chance)) + log_ndtr(-above)
        return {"log_success": pt.log1mexp(log_failure), "log_failure": log_failure}

    def predictive_checks(self, table: pd.DataFrame, formula: Formula) -> list[PredictiveCheck]:
        """A person's slope can absorb the size of their effect, but never its sign."""
        checks, trials = super().predictive_checks(table, formula), self.response.context(table)
        factors = columns_of(node for node in formula.variables if is_factor(node, table))
        for people, name in product(formula.group_columns, factors):
            if table.groupby(people, observed=True)[name].nunique().max() > 1:
                cells = table[[people, name]]
                statistic = partial(_reversals, cells, trials["trials"], self.frequencies(table))
                remedy = f"Let the effect differ in sign too: add ({name}|{people}) to the formula."
                label = f"reversals of {name} by {people}"
                checks.append(PredictiveCheck(label, statistic, remedy, TOLERATED_REVERSAL))
        return checks

    def describe(self, p: Tensors, natural: Tensors) -> Tensors:
        accuracy = pt.exp(self.distribution(p, {})["log_success"])
        return {**natural, "accuracy": accuracy, "at_chance": p["ability"] <= 0}


def _reversals(
    cells: pd.DataFrame, trials: Array, weights: Array, successes: Array
) -> dict[str, float]:
    """People's changes in accuracy between two conditions, as far as they go the rarer way."""
    people, conditions = (pd.factorize(cells[name])[0] for name in cells)
    totals = np.zeros((2, people.max() + 1, conditions.max() + 1))
    for total, counts in zip(totals, (successes, trials), strict=True):
        np.add.at(total, (people, conditions), weights * counts)
    accuracy = np.ma.divide(*totals)
    rises = np.ma.maximum(accuracy[:, :, None] - accuracy[:, None], 0).mean(axis=0).filled(0)
    return {"the mean size of reversed effects": float(np.minimum(rises, rises.T).max())}


def _person_slopes(formula: Formula, table: pd.DataFrame) -> str | None:
    """A slope for each grouping whose members are measured in several conditions.

    Without it, someone who gains little from longer primes can only be put below the threshold.
    """
    conditions = columns_of(formula.variables)
    groups = {}
    for group in formula.groups:
        members = columns_of(group.factors)
        cells = table[list(dict.fromkeys([*members, *conditions]))].dropna().drop_duplicates()
        if not {*members} & {*conditions} and cells.duplicated(members).any():
            groups[frozenset(members)] = GroupTerm(((),), group.factors, correlated=True)
    return f"~ {Formula((), tuple(groups.values())).text}" if groups else None


@dataclass(eq=False, repr=False)
class MassAtChance(HierarchicalEstimator):
    """Accuracy that is exactly at chance for everyone whose latent ability x is at most 0.

    p = chance + 2 (1 - chance) (Phi(max(x, 0)) - 1/2), after Rouder, Morey, Speckman and Pratte
    (2007).

    Parameters
    ----------
    formula : str, default "correct ~ 1 + (1|subject)"
        An lme4 formula for x, on the probit scale. The response is a column with two values,
        ``p(correct, trials)`` or ``cbind(correct, wrong)``.
    chance : float, default 0.5
        The accuracy of guessing, between 0 and 1.
    slope : str or None, default "auto"
        A formula for the log of a factor that multiplies x. "auto" is ``"~ 0 + (1|subject)"`` for
        each grouping that is measured in several conditions. None leaves the factor out.
    success : label, optional
        The label of a correct answer, unless that is 1, True or a usual one such as "hit".
    <shared parameters>

    Attributes
    ----------
    <shared attributes>

    Examples
    --------
    >>> import hierlearn as hl
    >>> data = hl.datasets.make_priming(n_subjects=8, random_state=0)
    >>> trials = data.query("task == 'prime' and duration == 50")
    >>> model = hl.MassAtChance("correct ~ 1 + (1|subject)", random_state=0).fit(trials)
    >>> list(model.predict_parameters(trials).columns)
    ['ability', 'accuracy', 'at_chance']
    """

    formula: str = "correct ~ 1 + (1|subject)"
    _: KW_ONLY
    chance: float = 0.5
    slope: str | None = "auto"
    success: Any = None

    def _predicts_classes(self, outcome: Outcome) -> bool:
        return not outcome.is_counts

    def _family(self, outcome: Outcome, formula: Formula, table: pd.DataFrame) -> Family:
        if not (isinstance(self.chance, Real) and 0 < self.chance < 1):
            raise HierlearnError(f"chance must lie between 0 and 1, not {self.chance!r}.")
        response = learn_successes(outcome, table, self.success)
        if isinstance(response, Binary) and self.success is None:
            labels = response.levels.labels
            if labels != (0, 1) and usual_success(labels) != response.success:
                raise DataError(
                    f"The response {outcome.name!r} has the labels {listing(labels)}, which do not "
                    "say which one is correct. Name it in success=."
                )
        is_implied = self.slope == "auto"
        slope = _person_slopes(formula, table) if is_implied else self.slope
        return AtChance(response, float(self.chance), slope, is_implied)

    def prob_at_chance(self, X: Any, effects: EffectsMode = "fitted") -> Array:
        """For each row, the posterior probability that its ability is at most 0.

        Parameters
        ----------
        X : frame or array of shape (n_rows, n_features)
            The rows to predict.
        effects : {"fitted", "average", "typical"}, default "fitted"
            "fitted" uses known groups' effects and integrates over those of new groups,
            "average" integrates over all, and "typical" sets all to zero.

        Returns
        -------
        ndarray of shape (n_rows,)

        Examples
        --------
        >>> import hierlearn as hl
        >>> data = hl.datasets.make_priming(n_subjects=8, random_state=0)
        >>> trials = data.query("task == 'prime' and duration == 50")
        >>> model = hl.MassAtChance("correct ~ 1 + (1|subject)", random_state=0).fit(trials)
        >>> model.prob_at_chance(trials.drop_duplicates("subject")).shape
        (8,)
        """
        return self.predict_parameters(X, effects)["at_chance"].to_numpy(copy=True)
