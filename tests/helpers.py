"""Small data sets and shortcuts for several test files."""

import os
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pytensor.compile import Mode
from sklearn.exceptions import ConvergenceWarning

import hierlearn as hl
from hierlearn.family import Family, Parameter, Response
from hierlearn.priors import DefaultPriors, half_t

# Set HIERLEARN_TEST_SEED to check that the tests do not owe their passing to one seed.
SEED = int(os.environ.get("HIERLEARN_TEST_SEED", 0))
UNCOMPILED = Mode("py", None)
ESTIMATORS = ("normal", "binomial", "recognition", "learning", "mass_at_chance")
ESTIMATORS += ("student", "count", "ordinal", "response_time")


def normal(formula, data, **options):
    return hl.HierarchicalNormal(formula, **{"random_state": SEED} | options).fit(data)


def binomial(formula, data, **options):
    return hl.HierarchicalBinomial(formula, **{"random_state": SEED} | options).fit(data)


def named(dist, formula):
    """An estimator whose response has `dist`, of a linear predictor eta and a scalar scale."""

    @dataclass(frozen=True)
    class Named(Response):
        measure = "a test's"

        def dist(self, distribution, data):
            return dist(distribution)

    @dataclass(frozen=True)
    class Linear(Family):
        def parameters(self, table, formula):
            return [Parameter("eta", DefaultPriors.around(0, 2, unit=1), prefixed=False)]

        def scalars(self, table, formula):
            return {"scale": half_t(1)}

        def distribution(self, p, data):
            return {"eta": p["eta"], "scale": p["scale"]}

    class Estimator(hl.HierarchicalEstimator):
        def _family(self, outcome, formula, table):
            return Linear(Named(outcome))

    return Estimator(formula, random_state=SEED)


def hasty(model, *data):
    """A fit for tests that do not look at the posterior."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        options = {"draws": 25, "tune": 25, "chains": 2, "target_accept": 0.8, "random_state": SEED}
        return model.set_params(**options).fit(*data)


def jacobian(function, point, step=1e-5):
    """Central differences, one row for each coordinate of the point."""
    moves = step * np.eye(len(point))
    return np.array(
        [(function(point + move) - function(point - move)) / (2 * step) for move in moves]
    )


def draws(model, name):
    return model.idata_.posterior[name].to_numpy().reshape(model.chains * model.draws, -1).squeeze()


def experiment(subjects=12, levels="abc", repeats=4, seed=SEED):
    """A within-subject factor `cond`, a number `x`, a normal `y` and a binary `hit`."""
    rng = np.random.default_rng(seed)
    subject, cond, _ = np.indices((subjects, len(levels), repeats)).reshape(3, -1)
    x = rng.normal(5, 2, len(cond))
    mean = 0.5 * cond + 0.2 * (x - 5) + rng.normal(0, 1, subjects)[subject]
    mean += rng.normal(0, 0.4, (subjects, len(levels)))[subject, cond]
    columns = {"subject": 101 + 3 * subject, "cond": np.array(list(levels))[cond], "x": x}
    return pd.DataFrame(
        columns | {"y": rng.normal(10 + mean), "hit": 1 * (rng.logistic(mean) > 0.5)}
    )


def small(kind):
    """An unfitted estimator and data for it."""
    if kind == "normal":
        return hl.HierarchicalNormal("y ~ cond + (1|subject)"), experiment(8, "ab", 2)
    if kind == "binomial":
        return hl.HierarchicalBinomial("hit ~ cond + (1|subject)"), experiment(8, "ab", 4)
    if kind == "student":
        return hl.HierarchicalStudentT("y ~ cond + (1|subject)"), experiment(8, "ab", 2)
    if kind == "count":
        data = experiment(8, "ab", 3).assign(
            y=lambda t: np.floor(np.exp((t.y - 8) / 2)).astype(int)
        )
        return hl.HierarchicalCount("y ~ cond + (1|subject)"), data
    if kind == "ordinal":
        data = experiment(8, "ab", 4).assign(rating=lambda t: pd.qcut(t.y, 4, labels=False) + 1)
        return hl.HierarchicalOrdinal("rating ~ cond + (1|subject)", ratings=[1, 2, 3, 4]), data
    if kind == "response_time":
        data = experiment(8, "ab", 8).assign(rt=lambda t: 300 + 300 * np.exp((t.y - 10) / 3))
        return hl.HierarchicalResponseTime("rt ~ cond + (1|subject)"), data
    if kind == "recognition":
        data = hl.datasets.make_recognition(5, 30, n_ratings=4, random_state=SEED)
        return hl.DualProcessRecognition("rating ~ 1 + (1|subject)", ratings=[1, 2, 3, 4]), data
    if kind == "learning":
        data = hl.datasets.make_learning(6, 2, 8, rate=0.3, random_state=SEED)
        return hl.EstesLearning(
            "log(rt) ~ 1", series=["subject", "item"], start="~ 1 + (1|subject)"
        ), data
    trials = hl.datasets.make_priming(
        8, 40, durations=(17, 33), abilities=(0.1, 0.8), random_state=SEED
    )
    counts = (
        trials[trials.task == "prime"]
        .groupby(["subject", "duration"])
        .correct.agg(k="sum", n="size")
    )
    return hl.MassAtChance("p(k, n) ~ C(duration) + (1|subject)"), counts.reset_index()


class SmallFits(dict):
    def __missing__(self, kind):
        model, data = small(kind)
        self[kind] = model.set_params(random_state=SEED).fit(data), data
        return self[kind]


def with_t(columns, name, t, rng):
    """A response with a residual SD of 1, that t value for one column, and 0 for the others."""
    X = np.column_stack([columns.to_numpy(float), np.ones(len(columns))])
    noise = rng.normal(size=len(X))
    noise -= X @ np.linalg.lstsq(X, noise)[0]
    place = list(columns).index(name)
    error = np.sqrt(np.linalg.inv(X.T @ X)[place, place])
    return noise * np.sqrt((len(X) - X.shape[1]) / (noise @ noise)) + t * error * X[:, place]
