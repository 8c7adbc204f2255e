"""How often the defaults mislead: `tox -e decisions -- [QUESTION ...]`.

Half of each question's studies, from tests/studies.py, have one truth and half the other.
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from joblib import Parallel, delayed, parallel_config
from sklearn.base import clone

import hierlearn as hl
from tests import studies

STRONG, MODERATE = np.log(10), np.log(3)
MOST_MISLED, LEAST_COVERED, MOST_FALSE = 0.03, 0.88, 0.10
LEAST_FOUND = 1 / 3  # under each truth, by a Bayes factor above 3: no timid default passes
GROUPS = "(1|subject) + (1|item)"


def _covers(interval, truth):
    return truth if np.isnan(truth) else float(interval["lower"] <= truth <= interval["upper"])


def _verdict(log_bf_for_truth, reliable, interval, truth):
    return {
        "misled": log_bf_for_truth < -STRONG,
        "found": log_bf_for_truth > MODERATE,
        "strongly": log_bf_for_truth > STRONG,
        "covered": _covers(interval, truth),
        "reliable": reliable,
        "log_bf": log_bf_for_truth,
    }


def _term(study, fixed, groups, term, coefficient, rng, is_real):
    """The test and the question start from group intercepts alone; `summary` has all slopes."""
    data, truth = study(rng, is_real)
    plain, full = (
        hl.HierarchicalNormal(f"rt ~ {fixed} + {own}", draws=500, random_state=rng).fit(data)
        for own in (GROUPS, groups)
    )
    test = hl.term_tests(plain, terms=term).loc[term]
    log_bf = test.log_bf if is_real else -test.log_bf
    verdict = _verdict(log_bf, test.reliable, full.summary().loc[coefficient], truth)
    return verdict | _asked(plain, term, truth)


def _interval(model, term, **options):
    if term == "Intercept":
        return hl.means(model).iloc[0]
    if term == "x":
        return hl.slopes(model, term).iloc[0]
    return hl.contrasts(model, term.split(":"), interaction=":" in term, **options).iloc[0]


def _asked(model, term, truth, **options):
    """Whether the interval misses the truth, by default and from the formula alone."""
    default = _interval(model, term, **options)
    bare = _interval(model.set_params(as_written=True), term, **options)
    model.set_params(as_written=False)
    return {"false": 1 - _covers(default, truth), "false_as_written": 1 - _covers(bare, truth)}


def _forgetful(study, estimator, term, options, rng, is_real):
    """A plain formula for data that vary in a way which it does not state."""
    data, truth = study(rng, is_real)
    model = clone(estimator).set_params(draws=500, random_state=rng).fit(data)
    test = hl.term_tests(model, terms=term).loc[term]
    log_bf = test.log_bf if is_real else -test.log_bf
    verdict = _verdict(log_bf, test.reliable, _interval(model, term, **options), truth)
    return verdict | _asked(model, term, truth, **options)


def _rivals(study, make, names, coefficient, rng, is_first):
    data, truth = study(rng, is_first)
    right, wrong = (
        make(own).set_params(random_state=rng).fit(data) for own in names[:: 1 if is_first else -1]
    )
    table = hl.compare({"right": right, "wrong": wrong}, "bayes_factor")
    log_bf = table.log_ml["right"] - table.log_ml["wrong"]
    return _verdict(log_bf, table.reliable.all(), right.summary().loc[coefficient], truth)


def _learner(curve):
    return hl.EstesLearning("log(rt) ~ 1 + (1|subject)", series=["subject", "item"], curve=curve)


def _recogniser(process):
    return hl.DualProcessRecognition(f"rating ~ 1 + {GROUPS}", process=process)


def _at_chance(rng, has_threshold):
    """Odds of 10 allow one call in 11 to be wrong. A study misleads if more are, beyond one."""
    data, accuracy = studies.priming(rng, has_threshold)
    model = hl.MassAtChance("p(k, n) ~ C(duration) + (1|subject)", random_state=rng).fit(data)
    chances, is_blind = model.prob_at_chance(data), accuracy == 0.5
    for_truth = np.where(is_blind, chances, 1 - chances)
    calls = [for_truth[own] < 0.5 for own in (chances > 10 / 11, chances < 1 / 11)]
    cells = hl.means(model, ["subject", "duration"], effects="fitted")
    return {
        "misled": any(wrong.sum() > 1 + len(wrong) / 11 for wrong in calls),
        "found": np.mean(for_truth[is_blind == has_threshold] > 3 / 4),
        "strongly": np.mean(for_truth[is_blind == has_threshold] > 10 / 11),
        "covered": np.mean(
            (cells["lower"] - 1e-9 <= accuracy) & (accuracy <= cells["upper"] + 1e-9)
        ),
        "reliable": model.diagnostics_.converged,
    }


_within = ("cond", "(cond|subject) + (cond|item)", "cond", "cond[b]")
_between = ("cond", "(1|subject) + (cond|item)", "cond", "cond[b]")
_product = ("a*b", "(a*b||subject) + (1|item)", "a:b", "a[y]:b[y]")
_traits = ("x + z1 + z2 + z3 + z4", "(x|subject) + (1|item)", "x", "x")
_curves = (_learner, ("all_at_once", "exponential"), "start.Intercept")
_processes = (_recogniser, ("dual", "unequal_variance"), "new.Intercept")
QUESTIONS = {
    "within": (partial(_term, studies.within_effect, *_within), 200),
    "between": (partial(_term, studies.between_effect, *_between), 100),
    "interaction": (partial(_term, studies.interaction, *_product), 100),
    "covariate": (partial(_term, studies.slope_among_covariates, *_traits), 100),
    "sudden": (partial(_rivals, studies.learning, *_curves), 30),
    "dual": (partial(_rivals, studies.recognition, *_processes), 30),
    "at_chance": (_at_chance, 30),
}
_poisson = hl.HierarchicalCount("y ~ cond", distribution="poisson")
_times = hl.HierarchicalResponseTime("rt ~ cond + (1|subject)", distribution="exgaussian")
FORGETFUL = {
    "successes": (studies.successes, hl.HierarchicalBinomial("p(k, n) ~ cond"), "cond", {}),
    "events": (studies.events, _poisson, "cond", {}),
    "ratings": (
        studies.ratings,
        hl.HierarchicalOrdinal("y ~ cond"),
        "cond",
        {"parameter": "latent"},
    ),
    "meta": (studies.meta_analysis, hl.HierarchicalNormal("y ~ 1", se="se"), "Intercept", {}),
    "spread": (studies.unequal_spread, hl.HierarchicalNormal("y ~ cond"), "cond", {}),
    "tail": (studies.slow_tail, _times, "cond", {}),
}
QUESTIONS |= {name: (partial(_forgetful, *own), 200) for name, own in FORGETFUL.items()}
QUESTIONS["tail"] = (QUESTIONS["tail"][0], 100)  # its fits take far longer


def _study(question, seed, number):
    rng = np.random.default_rng([seed, list(QUESTIONS).index(question), number])
    with warnings.catch_warnings(action="ignore"):
        return {"first": number % 2 == 0} | QUESTIONS[question][0](rng, number % 2 == 0)


def run(question, count, seed=0):
    """A row for each study; `first` marks those with a real effect or the first-named truth."""
    return pd.DataFrame(Parallel()(delayed(_study)(question, seed, n) for n in range(count)))


def passes(table):
    return (
        table.misled.sum() <= max(1, MOST_MISLED * len(table))
        and table.covered.mean() >= LEAST_COVERED
        and ("false" not in table or table.false[~table["first"]].mean() <= MOST_FALSE)
        and table.groupby("first").found.mean().min() >= LEAST_FOUND
    )


def main(questions):
    passed = True
    for question in questions or QUESTIONS:
        table = run(question, QUESTIONS[question][1])
        passed &= passes(table)
        print(f"{question}: {len(table)} studies, {'passed' if passes(table) else 'FAILED'}")
        shares = table.drop(columns="log_bf", errors="ignore").groupby("first").mean()
        print(shares.round(3).to_string(), flush=True)
    return passed


if __name__ == "__main__":
    with parallel_config(n_jobs=-1):
        sys.exit(not main(sys.argv[1:]))
