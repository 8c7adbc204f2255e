"""A response whose subclass names another `dist` follows that one in every answer."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import hierlearn as hl
from hierlearn.design.labels import Levels
from hierlearn.design.syntax import parse
from hierlearn.family import LOGIT, Binary, Continuous, Counts, Family, Outcome, Parameter, Ratings
from hierlearn.family.classes import is_class
from hierlearn.family.response import of_all_trials, steady_mean
from hierlearn.models.count import Events
from hierlearn.models.response_time import ExGaussianTimes, ShiftedTimes
from hierlearn.models.student import HeavyTailed
from hierlearn.priors import DefaultPriors
from tests.helpers import SEED, draws

COLUMN, COUNTS = (Outcome.parse(parse(f"{left} ~ 1")[0]) for left in ("y", "p(y, n)"))
TWO, FOUR = Levels("y", (0, 1)), Levels("y", (0, 1, 2, 3))


def chance(d):
    return pt.exp(d["log_success"])


def beta_binomial(d, data):
    return pm.BetaBinomial.dist(n=data["trials"], alpha=3 * chance(d), beta=3 - 3 * chance(d))


def guessing(d, data):
    return pm.Bernoulli.dist(0.5 + chance(d) / 2)


def binomial(d, data):
    return pm.Binomial.dist(3, chance(d))


def categorical(d, data):
    p = chance(d)
    each = [(1 - p) ** 3, 3 * p * (1 - p) ** 2, 3 * p**2 * (1 - p), p**3]
    return pm.Categorical.dist(pt.stack(each, axis=-1))


def geometric(d, data):
    return pm.Geometric.dist(chance(d))


def laplace(d, data):
    return pm.Laplace.dist(chance(d), 2.0)


# The base, its fields, the new distribution, and SciPy's for a chance.
CASES = {
    "counts": (Counts, (COUNTS,), beta_binomial, lambda p: stats.betabinom(20, 3 * p, 3 - 3 * p)),
    "binary": (Binary, (COLUMN, TWO), guessing, lambda p: stats.bernoulli(0.5 + p / 2)),
    "ratings": (Ratings, (COLUMN, FOUR), binomial, lambda p: stats.binom(3, p)),
    "categorical": (Ratings, (COLUMN, FOUR), categorical, lambda p: stats.binom(3, p)),
    "events": (Events, (COLUMN,), geometric, stats.geom),
    **{
        base.__name__: (base, (COLUMN,), laplace, lambda p: stats.laplace(p, 2))
        for base in (Continuous, HeavyTailed, ShiftedTimes, ExGaussianTimes)
    },
}


def overriding(base, fields, dist):
    return type("Other", (base,), {"dist": lambda _, d, data: dist(d, data)})(*fields)


def stated(chances):
    return {"log_success": np.log(chances), "log_failure": np.log1p(-chances)}


@pytest.mark.parametrize("case", CASES)
def test_every_answer_matches_scipy(case):
    *parts, reference = CASES[case]
    response, rng = overriding(*parts), np.random.default_rng(SEED)
    chances = np.repeat([[0.2, 0.3], [0.6, 0.9]], 2000, axis=1)
    given, expected = stated(chances), reference(chances)
    context = response.context(pd.DataFrame({"n": [20, 20]}))
    for means in (response.mean(given), steady_mean(response, given)):
        np.testing.assert_allclose(of_all_trials(means, context), expected.mean())
    variances = response.variance(given, context).mean(axis=1)
    np.testing.assert_allclose(variances, expected.var().mean(axis=1), rtol=0.12)
    below = (response.draw(given, context, rng) <= 1).mean(axis=1)
    np.testing.assert_allclose(below, expected.cdf(1).mean(axis=1), atol=0.04)
    for probability in (0.1, 0.35, 0.9):
        end = response.quantile(given, context, probability)[:, None]
        assert (expected.cdf(end + 1e-3).mean(axis=1) >= probability).all()
        assert (expected.cdf(end - 1e-3).mean(axis=1) < probability).all()
    if is_class(response):
        each = np.column_stack([expected.pmf(code).mean(axis=1) for code in response.classes])
        np.testing.assert_allclose(response.probabilities(given), each)
        np.testing.assert_array_equal(response.likeliest(given), each.argmax(axis=1))


class Chance(Family):
    def parameters(self, table, formula):
        return [Parameter("chance", DefaultPriors.around(0, 1, unit=1), LOGIT, prefixed=False)]

    def distribution(self, p, data):
        return LOGIT.log_probabilities(p["chance"])


@pytest.mark.parametrize("case", CASES)
def test_the_fit_and_its_scores_match_scipy(case):
    *parts, reference = CASES[case]
    response = overriding(*parts)

    class Model(hl.HierarchicalEstimator):
        def _family(self, outcome, formula, table):
            return Chance(response)

    def log_density(y, intercepts):
        expected = reference(special.expit(intercepts))
        return getattr(expected, "logpmf" if response.is_discrete else "logpdf")(y[:, None])

    y = np.array([0, 1, 1, 1, 0, 1] if case == "binary" else [1, 3, 1, 2, 3, 3])
    data, priors = pd.DataFrame({"y": y, "n": 20}), {"Intercept": hl.Prior("Normal", mu=0, sigma=1)}
    model = Model(f"{response.outcome.node.text} ~ 1", priors=priors, random_state=SEED).fit(data)
    grid, found = np.linspace(-6, 6, 1201), draws(model, "Intercept")
    weights = special.softmax(log_density(y, grid).sum(axis=0) + stats.norm.logpdf(grid))
    assert found.mean() == pytest.approx(weights @ grid, abs=0.12 * found.std())
    expected = np.log(np.exp(log_density(y, found)).mean(axis=1))
    np.testing.assert_allclose(model.log_density(data), expected, rtol=1e-6)


def test_counts_refuse_a_mean_that_is_not_proportional_to_the_trials():
    def one_more(d, data):
        return pm.Binomial.dist(data["trials"] + 1, chance(d))

    with pytest.raises(hl.HierlearnError, match="not proportional to the trials"):
        overriding(Counts, (COUNTS,), one_more).mean(stated(np.full((1, 2), 0.3)))


def test_classes_refuse_a_distribution_on_other_codes():
    with pytest.raises(hl.HierlearnError, match="other than 0 to 3"):
        overriding(Ratings, (COLUMN, FOUR), geometric).probabilities(stated(np.full((1, 2), 0.3)))
