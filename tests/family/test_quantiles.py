"""The quick routes to a mixture's quantiles, against SciPy's distribution functions."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import hierlearn as hl
from hierlearn.design.syntax import parse
from hierlearn.family import Continuous, Counts, Outcome
from hierlearn.models.count import Events
from hierlearn.models.response_time import ExGaussianTimes, ShiftedTimes
from hierlearn.models.student import HeavyTailed
from tests.helpers import SEED, draws

PLAIN = Outcome.parse(parse("y ~ 1")[0])
ONES = {"trials": np.ones(6)}
probabilities = pytest.mark.parametrize("probability", [1e-5, 0.025, 0.3, 0.975, 0.9999])


def locations(rng, draws=500):
    """Rows that are tight, wide, skewed, heavy-tailed, in two far modes, and constant."""
    return np.array(
        [
            rng.normal(0, 0.1, draws),
            rng.normal(1, 2, draws),
            rng.exponential(1, draws),
            rng.standard_t(2, draws).clip(-12, 12),
            rng.normal(8 * (rng.random(draws) < 0.1), 0.1),
            np.zeros(draws),
        ]
    )


def check(found, mixture, probability):
    side = mixture.cdf if probability < 0.5 else mixture.sf
    tail = min(probability, 1 - probability)
    np.testing.assert_allclose(side(found[:, None]).mean(axis=1), tail, rtol=2e-6, atol=1e-10)


@probabilities
@pytest.mark.parametrize("draws", [1, 4, 500])
@pytest.mark.parametrize("unevenness", [0.03, 0.4, 2.0])
def test_normal(probability, draws, unevenness):
    rng = np.random.default_rng(SEED)
    mean = 1000 + locations(rng, draws)
    sd = rng.lognormal(0, unevenness, mean.shape)
    found = Continuous(PLAIN).quantile({"mean": mean, "sd": sd}, ONES, probability)
    check(found, stats.norm(mean, sd), probability)


@probabilities
@pytest.mark.parametrize("fewest", [0.7, 2, 30])
def test_student(probability, fewest):
    rng = np.random.default_rng(SEED)
    mean = locations(rng)
    sd = rng.lognormal(0, 0.3, mean.shape)
    nu = np.tile(fewest + rng.exponential(fewest, mean.shape[1]), (len(mean), 1))
    found = HeavyTailed(PLAIN).quantile({"mean": mean, "sd": sd, "nu": nu}, ONES, probability)
    check(found, stats.t(nu, mean, sd), probability)


@probabilities
def test_response_times(probability):
    rng = np.random.default_rng(SEED)
    mu = locations(rng) / 4
    sd, third = rng.lognormal(-1, 0.3, mu.shape), rng.lognormal(-1, 1, mu.shape)
    found = ShiftedTimes(PLAIN).quantile({"mu": mu, "sd": sd, "shift": third}, ONES, probability)
    check(found, stats.lognorm(sd, third, np.exp(mu)), probability)
    found = ExGaussianTimes(PLAIN).quantile({"mu": mu, "sd": sd, "tau": third}, ONES, probability)
    check(found, stats.exponnorm(third / sd, mu, sd), probability)


def check_counts(found, mixture, probability):
    below, up_to = (mixture.cdf(found[:, None] - step).mean(axis=1) for step in (1, 0))
    assert found.dtype.kind == "i" and (below < probability).all() and (up_to >= probability).all()


@probabilities
@pytest.mark.parametrize("typical", [0.05, 4, 80, 5000])
def test_events(probability, typical):
    rng = np.random.default_rng(SEED)
    logs = np.log(typical) + locations(rng)
    mean, shape = np.exp(logs), rng.lognormal(1, 1.5, logs.shape)
    found = Events(PLAIN).quantile({"log_mean": logs}, ONES, probability)
    check_counts(found, stats.poisson(mean), probability)
    found = Events(PLAIN).quantile({"log_mean": logs, "shape": shape}, ONES, probability)
    check_counts(found, stats.nbinom(shape, shape / (shape + mean)), probability)


@probabilities
@pytest.mark.parametrize("typical", [-5, 0, 9])
@pytest.mark.parametrize("trials", [0, 1, 12, 90, 10**5])
def test_successes(probability, typical, trials):
    logits = typical + locations(np.random.default_rng(SEED))
    logs = {"log_success": special.log_expit(logits), "log_failure": special.log_expit(-logits)}
    response, each = Counts(Outcome.parse(parse("p(k, n) ~ 1")[0])), trials * np.arange(1.0, 7)
    found = response.quantile(logs, {"trials": each}, probability)
    check_counts(found, stats.binom(each[:, None], special.expit(logits)), probability)


def test_a_new_groups_far_tail_has_its_probability():
    rng, g = np.random.default_rng(SEED), np.repeat(np.arange(8), 6)
    data = pd.DataFrame({"g": g, "k": rng.poisson(5000 * np.exp(rng.normal(size=8)[g]))})
    model = hl.HierarchicalCount("k ~ 1 + (1|g)", distribution="poisson", random_state=SEED)
    centre, sd = (draws(model.fit(data), name) for name in ("Intercept", "sd(Intercept|g)"))
    for kind in ("response", "mean"):
        upper = model.predict_interval(pd.DataFrame({"g": [99]}), 0.999, kind=kind).upper.item()
        assert stats.norm.sf(np.log(upper), centre, sd).mean() == pytest.approx(5e-4, rel=0.15)


@pytest.mark.parametrize("shape", [{}, {"shape": np.full((2, 100), 0.5)}])
def test_counts_beyond_whole_numbers_neither_wrap_around_nor_stop_a_draw(shape):
    distribution = {"log_mean": np.repeat([[1.0], [60.0]], 100, axis=1)} | shape
    context = {"trials": np.ones(2)}
    usual, huge = Events(PLAIN).quantile(distribution, context, 0.975)
    assert usual == (stats.nbinom(0.5, 0.5 / (0.5 + np.e)) if shape else stats.poisson(np.e)).ppf(
        0.975
    )
    assert huge == np.inf
    assert (
        np.median(Events(PLAIN).draw(distribution, context, np.random.default_rng(SEED))[1]) > 1e15
    )


def test_an_sd_that_many_rows_share_gives_the_quantiles_of_its_copies():
    rng = np.random.default_rng(SEED)
    mean = rng.normal(0, 0.3, (40, 4000))
    for row in rng.lognormal(0, 0.1, (2, 4000)):
        sd = np.broadcast_to(row, mean.shape)
        found = Continuous(PLAIN).quantile({"mean": mean, "sd": sd}, {}, 0.9)
        below = stats.norm.cdf(found[:, None], mean, sd).mean(axis=1)
        np.testing.assert_allclose(below, 0.9, atol=1e-8)
