"""A Bayes factor for each fixed term."""

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from hierlearn.analysis import summaries
from hierlearn.analysis.answers import remarks_on
from hierlearn.analysis.printing import NotedTable, with_remarks
from hierlearn.checks.completion import Completion, warn_of
from hierlearn.checks.findings import Finding
from hierlearn.errors import ComparisonError, check_choice
from hierlearn.evidence.results import MarginalLikelihood
from hierlearn.evidence.variants import has_these_priors
from hierlearn.hypotheses.completed_tests import added_by, completed_tests
from hierlearn.hypotheses.term_marginals import marginals_of
from hierlearn.hypotheses.term_models import TermTest, tests_of
from hierlearn.resolution.resolve import default_model
from hierlearn.resolution.user_priors import UserPriors
from hierlearn.wrappers import Estimator, posterior_of, unwrapped

DIRECTIONS = {None: 0, "greater": 1, "less": -1}


def term_tests(
    model: Estimator,
    prior_scales: Sequence[float] | None = None,
    *,
    terms: str | Sequence[str] | None = None,
    slopes: str = "auto",
    intercept: float | None = None,
    alternative: str | None = None,
    parameter: str | None = None,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """The Bayes factor for each fixed term as a whole, against the model in which it is zero.

    The null keeps every other term, interactions too. So a main effect is tested on average over
    the other factors' levels, with numbers at their means.

    Parameters
    ----------
    model : fitted estimator
        One of hierlearn's, or a search over one.
    prior_scales : list of float, optional
        Values of `prior_scale` to repeat the tests at; by default the model's own.
    terms : str or list of str, optional
        The rows to compute; by default all. Each takes about as long as a fit.
    slopes : {"auto", "as_written"}, default "auto"
        With "auto", if a term varies within a group, with replication, and has no slope there,
        both models get one. They also get what else the completed model has, and
        ``attrs["added"]`` lists it all. With "as_written" nothing is added.
    intercept : float, optional
        Adds the row "Intercept", which tests the grand mean against this value on the scale of
        the linear predictor. A model with no other term is tested against 0.
    alternative : {"greater", "less"}, optional
        Confines the effect to one side of the null, for terms of one column. The sign is that
        of the coefficient: a factor's later level minus its first.
    parameter : str, optional
        The one linear predictor whose terms to test; by default all that the model fits. It may
        also be a combination of them, such as "familiarity" or "bias".
    n_jobs : int, optional
        Fits to run at once, through joblib.

    Returns
    -------
    DataFrame
        Indexed by term: `prior_scale`, `log_bf` (positive favours the term), `log_bf_se`, `bf`,
        its reciprocal `bf01`, `reliable`, the two models `full` and `null`, and a `note`. The
        last three print beneath the table.

    Examples
    --------
    >>> import hierlearn as hl
    >>> puzzles = hl.datasets.load_puzzles()
    >>> model = hl.HierarchicalNormal("RT ~ shape*color + (1|ID)", random_state=0).fit(puzzles)
    >>> list(hl.term_tests(model, slopes="as_written").index)
    ['shape', 'color', 'shape:color']
    """
    model = unwrapped(model)
    check_choice("slopes", slopes, ("auto", "as_written"))
    check_choice("alternative", alternative, DIRECTIONS)
    if not (intercept is None or (isinstance(intercept, Real) and math.isfinite(intercept))):
        raise ComparisonError(f"intercept must be the null value, a number, not {intercept!r}.")
    posterior, options = posterior_of(model), model.fit_params_
    scales = [options["prior_scale"]] if prior_scales is None else np.ravel(prior_scales).tolist()
    adds = slopes == "auto" and not model.as_written
    tests = list(tests_of(posterior.model, options["priors"], adds, intercept, parameter))
    if terms is not None:
        wanted = [terms] if isinstance(terms, str) else list(terms)
        for name in wanted or [""]:
            check_choice("A term", name, [test.label for test in tests])
        tests = [test for test in tests if test.label in wanted]
    for test in (test for test in tests if alternative and test.width > 1):
        raise ComparisonError(
            f"{test.label!r} has {test.width} columns, and so no one direction. Choose terms of "
            "one column with terms=, or test an order with probability()."
        )
    completions = dict(completed_tests(model, tests, intercept, parameter))
    tests = list(completions)
    problems = _problems(completions)
    sides = {(test, scale): test.sides(scale) for test in tests for scale in scales}
    questions = [(test, *pair) for (test, _), pair in sides.items()]
    found = marginals_of(posterior, options["priors"], questions, DIRECTIONS[alternative], n_jobs)
    rows = []
    user_priors = UserPriors(options["priors"], options["prior_scale"], strict=False)
    is_current = has_these_priors(posterior, default_model(posterior.model.training, user_priors))
    for (test, scale), (full, null) in zip(sides, found, strict=True):
        notes, problem = test.notes(prior_scales is not None), test.problem or null.problem
        null = replace(null, problem=problem)
        (null if problem else full).warn(f"The test of {test.label!r}")
        if alternative:
            notes.append(f"one-sided: the effect is {alternative} than the null's")
        if not is_current:
            notes.append("tested under today's default priors, not those in priors_")
        described = {"full": test.full, "null": test.null, "note": "; ".join(notes)}
        row = {"term": test.label, "prior_scale": scale} | _bayes_factor(full, null) | described
        rows.append(row | {"reliable": row["reliable"] and not problems[test]})
    table: pd.DataFrame = NotedTable(rows).set_index("term")
    table.attrs["wording"] = {
        piece: words for test in tests for piece, words in test.wording.items()
    }
    added = [text for test in tests for text in added_by(test, completions[test])]
    table.attrs["added"] = list(dict.fromkeys(added))
    failed = dict.fromkeys(finding for each in problems.values() for finding in each)
    remarks = remarks_on(table.attrs["added"], list(failed), posterior.model.training)
    remarks += [remark for completion in completions.values() for remark in completion.remarks]
    remarks += summaries.remarks_of(posterior.model, (test.predictor for test in tests))
    table = with_remarks(table, list(dict.fromkeys(remarks)))
    return summaries.naming_success(table, posterior.model)


def _problems(completions: dict[TermTest, Completion]) -> dict[TermTest, list[Finding]]:
    """The failed checks that make each test unreliable, with one warning for all."""
    failed = {test: completion.failed() for test, completion in completions.items()}
    completion = next(iter(completions.values()))
    everything = dict.fromkeys(finding for each in failed.values() for finding in each)
    warn_of(list(everything), completion.written.model.training)
    return {test: completion.discrediting(each) for test, each in failed.items()}


def _bayes_factor(full: MarginalLikelihood, null: MarginalLikelihood) -> dict[str, Any]:
    log_bf = full.value - null.value
    with np.errstate(over="ignore"):
        bf, bf01 = np.exp([log_bf, -log_bf])
    return {
        "log_bf": log_bf,
        "log_bf_se": math.hypot(full.se, null.se),
        "bf": bf,
        "bf01": bf01,
        "reliable": full.reliable and null.reliable,
    }
