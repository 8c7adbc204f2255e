"""Whether everyone has an effect (Haaf and Rouder 2017)."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import binom, chi2

from hierlearn.analysis.answers import remarks_on
from hierlearn.analysis.printing import NotedTable, with_remarks
from hierlearn.analysis.probability import RULE_OF_THREE
from hierlearn.analysis.summaries import naming_success
from hierlearn.arrays import Array
from hierlearn.checks.completion import Completion
from hierlearn.comparison.results import bayes_factor_columns
from hierlearn.design.formula import columns_of
from hierlearn.errors import ComparisonError, check_choice
from hierlearn.evidence.results import MarginalLikelihood
from hierlearn.evidence.variants import Evidence, evidence_beside
from hierlearn.hypotheses.completed_tests import added_by, beyond
from hierlearn.hypotheses.level_effect import LevelEffect, moderators, varying_and_common
from hierlearn.hypotheses.term_models import Side, TermTest, named_test
from hierlearn.model.prior_draws import prior_draws
from hierlearn.parallel import run_jobs
from hierlearn.sampling.posterior import Posterior
from hierlearn.wrappers import Estimator, posterior_of, unwrapped

SIGNS = {None: 1, "positive": 1, "negative": -1}
PRIOR_DRAWS = 30_000
CLEARLY_OPPOSED = 0.025  # the probability that the average effect is on the side that was assumed
NEAR_ZERO = 1.5  # standard errors
SAFE_BOUND = math.log(1 / 10)


class _Constraint(NamedTuple):
    """The probability that all levels are on one side, before and after the data."""

    prior: float
    posterior: float
    error: float  # of the log of their ratio
    is_bound: bool
    is_opposed: bool
    reversed_levels: int
    shows_reversals: bool


def individual_differences(
    model: Estimator,
    term: str,
    group: str,
    *,
    direction: str | None = None,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Bayes factors among four accounts of how an effect varies, after Haaf and Rouder (2017).

    Under "null" nobody has the effect, and under "common" all have the same one, of either sign.
    Under "everyone" it varies, but has one sign for all. Under "unconstrained" it varies freely.
    The model gets the slopes that this needs, or loses them. It is completed as for `contrasts`,
    and where the levels differ in their noise, each gets its own.

    Parameters
    ----------
    model : fitted estimator
        One of hierlearn's, or a search over one.
    term : str
        A fixed term of one column, named as in `term_tests`: "cond", "familiarity.cond". It is
        taken on average over any terms that it interacts with inside a level of the group.
    group : str
        The grouping factor, such as "subject".
    direction : {"positive", "negative"}, optional
        The sign under "everyone", as a factor's later level minus its first. Left out, it is
        positive, and the table is unreliable if the average effect is clearly negative.
    n_jobs : int, optional
        Fits to run at once, through joblib.

    Returns
    -------
    DataFrame
        A row for each account: `log_bf` against the best, `probability` at equal prior odds,
        `log_ml`, `log_ml_se` and `reliable`. If no draw has all on one side, the figures for
        "everyone" are upper bounds, and `bound` says so. ``attrs["everyone"]`` holds the
        `prior` and `posterior` probability of that under "unconstrained".

    Examples
    --------
    >>> import hierlearn as hl
    >>> sleep = hl.datasets.load_sleepstudy()
    >>> model = hl.HierarchicalNormal("Reaction ~ Days + (Days|Subject)", random_state=0).fit(sleep)
    >>> table = hl.individual_differences(model, "Days", "Subject")
    >>> list(table.index[table.log_bf < -5])
    ['null', 'common']
    """
    model = unwrapped(model)
    check_choice("direction", direction, SIGNS)
    posterior, options = posterior_of(model), model.fit_params_
    test = named_test(posterior.model, options["priors"], term)
    check_choice("group", group, dict.fromkeys(x.grouping.name for x in test.rows.design.groups))
    if test.width > 1:
        raise ComparisonError(
            f"{test.label!r} has {test.width} columns, and so no one sign. Fit only the rows of "
            "the two levels, or of the one task, that you want to ask about."
        )
    completion = beyond(test, Completion.of(model, columns_of(test.term), individuals=group))
    test = named_test(completion.model, options["priors"], term)
    varying, common = varying_and_common(test, group)
    (full, null), name = test.sides(options["prior_scale"]), test.predictor.name
    unmoderated = replace(test.hypothesis, absent=moderators(test, group))
    sides = [
        *(
            replace(
                null.with_formula(name, common), hypothesis=replace(unmoderated, is_null=is_null)
            )
            for is_null in (True, False)
        ),
        full.with_formula(name, varying),
    ]
    questions = [None, None, (test, group, SIGNS[direction])]
    jobs = [(posterior, options["priors"], *job) for job in zip(sides, questions, strict=True)]
    found = run_jobs(_weighed, jobs, "Fitting", posterior.settings.verbose, n_jobs)
    (none, _), (same, _), (free, constraint) = found
    assert constraint is not None
    results = {"null": none, "common": same, "everyone": free, "unconstrained": free}
    results["everyone"] = _constrained(free, constraint, max(x.value for x in results.values()))
    problem = test.problem
    rivals = (x.value for key, x in results.items() if key != "unconstrained")
    if free.value > max(rivals) + math.log(3) and not constraint.shows_reversals:
        problem = problem or (
            f"Judged by their own trials, {constraint.reversed_levels} levels of {group} have a "
            "reversed effect, but a joint test at the 5% level finds that noise alone could give "
            "those estimates. So the lead of 'unconstrained' rests on the effects being normal, "
            "and skewed ones would give it too. More trials would tell."
        )
    if direction is None and constraint.is_opposed and none.value < max(same.value, free.value):
        problem = f"The average effect of {test.label} is negative. Pass direction='negative'."
    if problem:
        results = {key: replace(result, problem=problem) for key, result in results.items()}
    for result in {result.problem: result for result in results.values()}.values():
        result.warn("The comparison of individual differences")
    failed = completion.problems()
    side = "negative" if SIGNS[direction] < 0 else "positive"
    table: pd.DataFrame = NotedTable(
        {
            **bayes_factor_columns(list(results.values())),
            "bound": ["", "", "upper" * constraint.is_bound, ""],
            "reliable": [result.reliable and not failed for result in results.values()],
            "note": ["", "", f"{test.label} is {side} for every {group}", ""],
        },
        index=list(results),
    )
    table.attrs["everyone"] = {"prior": constraint.prior, "posterior": constraint.posterior}
    table.attrs["added"] = added_by(test, completion)
    table = with_remarks(table, remarks_on(table.attrs["added"], failed, posterior.model.training))
    return naming_success(table, posterior.model)


def _weighed(
    posterior: Posterior, priors: Any, side: Side, question: tuple[TermTest, str, int] | None
) -> tuple[MarginalLikelihood, _Constraint | None]:
    purpose = (
        f"individual differences {getattr(side.hypothesis, 'is_null', None)} {question is None}"
    )
    found = evidence_beside(posterior, side.build(priors), purpose)
    if question is None:
        return found.marginal, None
    return found.marginal, _constraint(found, *question, posterior.generator("prior"))


def _constraint(
    found: Evidence, test: TermTest, group: str, sign: int, rng: np.random.Generator
) -> _Constraint:
    effect, draws = LevelEffect.of(test, found.model, group, sign), found.draws()
    # Under an improper prior the signs still have a probability, which no scale changes.
    chances = effect.chance_of_all(prior_draws(found.model, PRIOR_DRAWS, rng, flat=0.0), rng)
    totals = effect.expected(draws) + effect.own.values(draws)
    before, share = max(float(chances.mean()), 1e-300), float((totals.min(axis=0) > 0).mean())
    after = share or min(0.5, RULE_OF_THREE / found.effective)
    variance = chances.var() / PRIOR_DRAWS / before / before
    variance += (1 - after) / (after * found.effective) if share else 0.0
    is_opposed = bool((totals.mean(axis=0) > 0).mean() < CLEARLY_OPPOSED)
    own = effect.own_evidence(draws)
    return _Constraint(
        before,
        after,
        math.sqrt(variance),
        not share,
        is_opposed,
        int((own < 0).sum()),
        _shows_reversals(own),
    )


def _shows_reversals(z: Array) -> bool:
    """Whether some of these estimates, in standard errors, are too far below 0 for chance.

    Those that may be near 0 are tested as if they were 0, by a chi-bar-squared statistic.
    """
    count = int((z < NEAR_ZERO).sum())
    below = np.arange(1, count + 1)
    tails = chi2.sf((z.clip(max=0) ** 2).sum(), below)
    return bool(count and binom.pmf(below, count, 0.5) @ tails < 0.05)


def _constrained(
    free: MarginalLikelihood, constraint: _Constraint, best: float
) -> MarginalLikelihood:
    value = free.value + math.log(constraint.posterior / constraint.prior)
    problem = free.problem
    if (constraint.is_bound or constraint.error > 0.5) and value - best > SAFE_BOUND:
        problem = "Too few draws have everyone on one side to tell. Raise draws."
    return MarginalLikelihood(value, math.hypot(free.se, constraint.error), problem=problem)
