"""What a check found, and the rules by which it fails or completes the model."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hierlearn.checks.amendments import Amendment
from hierlearn.checks.influence import MEAN_RESPONSE, Distortion, Estimate, Estimates
from hierlearn.design.formula import Term
from hierlearn.model.model import Model

# Completing a model that was right costs a little power, but a needless warning costs trust.
COMPLETED_PAST, FAILED_PAST = 1.15, 1.2  # the factor by which an interval is wrong
FALSE_ALARMS = 0.03  # the share of right models in which any score test may fail


class ModelWarning(UserWarning):
    """A failed check bears on what is reported; the message says how to mend the model.

    Examples
    --------
    >>> import warnings
    >>> import hierlearn as hl
    >>> model = hl.HierarchicalNormal("Reaction ~ Days + (1|Subject)", random_state=0)
    >>> model = model.fit(hl.datasets.load_sleepstudy())
    >>> with warnings.catch_warnings(action="error", category=hl.ModelWarning):
    ...     model.summary()
    Traceback (most recent call last):
    hierlearn.checks.findings.ModelWarning: The effect of Days differs ...
    """


@dataclass(frozen=True, eq=False)
class Finding:
    """One row of `check`. Any `amendment` completes the model.

    `factors` says how many times wrong it makes the interval of each estimate that it distorts. A
    misfit of the distribution has none: it bears on means of the response, or else on `everything`.
    """

    name: str
    passed: bool
    text: str
    remedy: str = ""
    amendment: Amendment | None = None
    factors: Sequence[tuple[Estimate, float]] = ()
    everything: bool = False

    def factor_for(self, varied: Collection[str], given: Collection[str], of_means: bool) -> float:
        """The worst for a question, as in `Estimate.matters_to`."""
        factors = (
            factor
            for each, factor in self.factors
            if (of_means if each == MEAN_RESPONSE else each.matters_to(varied, given))
        )
        return max(factors, default=1.0)

    def terms(self, model: Model) -> set[tuple[str, Term]]:
        """The terms of each linear predictor that it distorts enough to warn of."""
        if self.everything:
            return {
                (x.name, term) for x in model.main_predictors for term in x.design.formula.terms
            }
        return {each.term for each, factor in self.factors if each.term and factor > FAILED_PAST}


class Suspicion(NamedTuple):
    """A score test of one omission: that `subject` differs, and `how`.

    It completes the model only if its p-value is under `needed_p`.
    """

    name: str
    subject: str
    how: str
    amendment: Amendment
    distortion: Distortion
    needed_p: float = 0.2  # for group terms, as Matuschek et al. (2017) advise

    def judged(self, estimates: Estimates, tests: int, remedy: str) -> Finding:
        """As one of so many tests."""
        p, factors = self.distortion.p, self.distortion.factors
        if not (p < self.needed_p and factors.max() > COMPLETED_PAST):
            return Finding(
                self.name, True, f"{self.subject} does not differ{self.how} enough to matter."
            )
        failed = p < FALSE_ALARMS / tests and factors.max() > FAILED_PAST
        each, places = estimates.each, np.flatnonzero(factors > COMPLETED_PAST).tolist()
        telling = [n for n in places if factors[n] > FAILED_PAST or not failed]
        # An effect is of more interest than an intercept or a mean.
        worst = max(telling, key=lambda n: (each[n].is_effect, factors[n].round(1)))
        claim = f"{self.subject} {'differs' if failed else 'may differ'}{self.how}"
        text = f"{claim.removesuffix(',')}, so {self._harm(each[worst].name, worst, failed)}."
        distorted = [(each[place], float(factors[place])) for place in places]
        return Finding(self.name, not failed, text, remedy, self.amendment, distorted)

    def _harm(self, name: str, place: int, is_sure: bool) -> str:
        width, shift = self.distortion.widths[place], self.distortion.shifts[place]
        if np.hypot(1, shift) > max(width, 1 / width):
            # One Newton step is no guide to the size of a large shift.
            size = f"about {shift:.1f}" if shift < 3 else "several"
            return f"allowing for it moves {name} by {size} posterior SDs"
        verb = "is" if is_sure else "may be"
        fault = f"{width:.1f} times too narrow" if width > 1 else f"{1 / width:.1f} times too wide"
        return f"the interval of {name} {verb} about {fault}"
