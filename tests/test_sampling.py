"""What the sampler does when a first run falls short."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.exceptions import ConvergenceWarning

import hierlearn as hl
from hierlearn.engine import values as v
from hierlearn.engine.program import Program
from hierlearn.family import Continuous, Family, Parameter
from hierlearn.forms.stretch import matching_precision
from hierlearn.model.draws import Draws
from hierlearn.priors import DefaultPriors
from hierlearn.sampling import chains, nuts, posterior, retries
from hierlearn.sampling.diagnostics import Diagnostics
from tests.helpers import SEED, draws, small

GRID = np.linspace(-4, 4, 8001)


@dataclass(frozen=True)
class Squared(Family):
    """The data cannot tell the root's sign, so the prior alone weighs the two modes."""

    def parameters(self, table, formula):
        return [Parameter("root", DefaultPriors.around(0, 1, unit=1), prefixed=False, guess=1.0)]

    def distribution(self, p, data):
        return {"mean": p["root"] ** 2, "sd": 1 + 0 * p["root"]}


class SquaredModel(hl.HierarchicalEstimator):
    def _family(self, outcome, formula, table):
        return Squared(Continuous(outcome))


@pytest.fixture
def two_modes(monkeypatch):
    """Fits with one of the first run's chains at -1 and three at 1, for a barrier of rows / 2."""

    def split(preconditioner):
        roots = {"root": np.array([[-1.01, 1.01, 1.02, 1.03]])}
        ends = Draws.from_reported(preconditioner.form.model, 4, {}, roots, [])
        return preconditioner.from_form(
            preconditioner.form.locate(ends, np.random.default_rng(SEED))
        )

    def first_run_split(settings, rng, density, start, run, *rest):
        start = split(start.__self__) if run.depth == retries.FIRST_DEPTH else start
        return sample(settings, rng, density, start, run, *rest)

    def fit(rows, prior_mean, prior_sd=1.0):
        y = 1 + np.resize([-1, 1], rows)
        priors = {"Intercept": hl.Prior("Normal", mu=prior_mean, sigma=prior_sd)}
        model = SquaredModel("y ~ 1", priors=priors, random_state=SEED)
        joint = stats.norm.logpdf(y, GRID[:, None] ** 2).sum(axis=1)
        joint += stats.norm.logpdf(GRID, prior_mean, prior_sd)
        return model.fit(pd.DataFrame({"y": y})), joint

    sample = posterior.sample_density
    monkeypatch.setattr(posterior, "sample_density", first_run_split)
    return fit


def test_tempering_gives_each_mode_its_probability(two_modes):
    model, joint = two_modes(20, -0.5)
    assert model.posterior_.is_tempered and (model.idata_.sample_stats["heat"] <= 0).all()
    weights, found = special.softmax(joint), draws(model, "Intercept")
    assert (found < 0).mean() == pytest.approx(weights[GRID < 0].sum(), abs=0.08)
    spread = np.sqrt(np.cov(np.abs(GRID), aweights=weights, ddof=0))
    assert np.abs(found).std() == pytest.approx(spread, rel=0.07)
    evidence = special.logsumexp(joint) + np.log(GRID[1] - GRID[0])
    assert hl.log_marginal_likelihood(model).value == pytest.approx(evidence, abs=0.15)


def test_a_mode_that_no_chain_can_leave_is_reported_and_not_lost(two_modes, monkeypatch):
    monkeypatch.setattr(retries, "MOST_RETRIES", 1)
    with pytest.warns(ConvergenceWarning, match="separate modes"):
        model, _ = two_modes(1000, 0.0)
    assert (draws(model, "Intercept") < 0).mean() == 0.25


def test_a_chain_in_a_mode_without_probability_starts_again(two_modes):
    model, joint = two_modes(1000, 1.0, 0.2)
    assert special.softmax(joint)[GRID < 0].sum() < 1e-15
    assert (draws(model, "Intercept") > 0).all() and not model.posterior_.is_tempered


@pytest.mark.parametrize("size", [1, 3, 200])
def test_heavy_and_light_tails_are_sampled_rightly(size):
    """The steps are exact for a normal density, and must not draw other ones towards it."""
    x = v.inputs(size)
    density = Program(x, v.total([(2.0 * x - v.apply("exp", x), size)]), differentiable=True)
    run = nuts.Run(20_000 if size < 10 else 1000, 200, 4, 0.8)
    points, _ = nuts.sample(density, lambda rng: rng.normal(size=size), run, SEED, 2, None)
    shares = np.array([0.005, 0.1, 0.5, 0.9, 0.995])
    found = (points.ravel()[:, None] < stats.loggamma.ppf(shares, 2)).mean(axis=0)
    assert (np.abs(found - shares) < 0.04 * np.sqrt(shares * (1 - shares))).all()


def test_draws_and_gradients_give_a_normal_density_its_precision():
    rng = np.random.default_rng(SEED)
    root = rng.normal(size=(12, 4))
    precision, lopsided = root.T @ root / 12, rng.exponential([3, 5, 7, 9], size=(30, 4))
    found = matching_precision(lopsided, -lopsided @ precision)
    np.testing.assert_allclose(found, precision, atol=0.03)


def test_a_wide_low_mode_counts_as_much_as_a_narrow_high_one():
    rng, size = np.random.default_rng(SEED), 100
    x = v.inputs(size)

    def normal(mean, sd):
        return v.take(v.total([(((x - mean) / sd) ** 2 * -0.5 - np.log(sd), size)]), 0)

    both = v.apply("logaddexp", normal(5.0, 1.0), normal(-5.0, 0.1))
    density = Program(x, v.total([(v.apply("logaddexp", both, normal(20.0, 1.0) - 80.0), 1)]))
    points = rng.normal([5, -5, 20], [1, 0.1, 1], (size, 500, 3)).T
    assert list(chains.serious_chains(density, points)) == [0, 1]


def test_chains_are_separated_by_many_small_shifts_but_not_by_chance():
    points = np.random.default_rng(SEED).normal(size=(4, 100, 3000))
    assert not chains.are_separated(points)
    points[0, :, :100] += 2
    assert chains.are_separated(points)


@pytest.mark.parametrize(
    ("found", "spent", "expected"),
    [
        (Diagnostics(0, 1.001, 3000), 1e6, None),
        (Diagnostics(0, 1.001, 700), 1e6, (3, 0.85, nuts.LARGEST_STEP)),
        (Diagnostics(0, 1.001, 700), 1e11, None),
        (Diagnostics(0, 1.2, 20), 1e6, (4, 0.85, nuts.LARGEST_STEP)),
        (Diagnostics(0, 1.2, 20), 1e12, None),
        (Diagnostics(3, 1.001, 3000), 1e6, (1, 0.95, 0.25)),
        (Diagnostics(3, np.nan, np.nan), 1e6, (2, 0.95, 0.25)),
    ],
)
def test_the_next_run_answers_what_went_wrong_within_its_budget(found, spent, expected):
    run = retries.next_run(nuts.Run(1000, 200, 4, 0.8), found, 0.5, spent, 1e12)
    assert (run and (run.thin, round(run.target_accept, 2), run.largest_step)) == expected


@pytest.mark.parametrize("options", [{"chains": 1, "draws": 2000}, {"draws": 4, "tune": 2}])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_one_chain_and_the_fewest_draws_survive_a_retry(options, monkeypatch):
    monkeypatch.setattr(Diagnostics, "of", lambda *_: Diagnostics(1, 1.0, 1000))
    monkeypatch.setattr(retries, "MOST_RETRIES", 1)
    model, data = small("binomial")
    assert np.isfinite(model.set_params(**options, random_state=SEED).fit(data).coef_).all()
