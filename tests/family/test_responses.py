"""Responses that compose, and draws that follow the density."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import hierlearn as hl
from hierlearn.family import Continuous, Response, Series
from hierlearn.models.normal import Normal
from tests.helpers import SEED, UNCOMPILED, draws, normal

PAGE = (Path(hl.__file__).parents[1] / "docs/adding-a-model.md").read_text()
BLOCKS = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
CENSORED = next(block for block in BLOCKS if "class Lifetimes" in block)
PRIORS = {"Intercept": hl.Prior("Normal", mu=4, sigma=3)}


@pytest.fixture(scope="module")
def lifetimes():
    """The manual's estimator, with the imports of the page's first example."""
    names = {"__name__": __name__}
    exec(BLOCKS[0].split("@dataclass")[0] + CENSORED, names)
    return names["Lifetimes"]


@pytest.fixture
def bulbs():
    days = np.random.default_rng(SEED).lognormal(4, 0.5, 120)
    return pd.DataFrame({"days": days.clip(max=60), "failed": days < 60, "make": ["a", "b"] * 60})


def test_the_interface_and_the_example_are_small():
    assert len([x for x in {*dir(Response), "outcome", "measure"} if not x.startswith("_")]) <= 16
    assert len(CENSORED.splitlines()) <= 25


def test_a_censored_lognormal_matches_quadrature(lifetimes, bulbs):
    model = lifetimes("log(days) ~ 1", priors=PRIORS, random_state=SEED).fit(bulbs)
    mu, sd = np.meshgrid(np.linspace(3.5, 4.6, 221), np.linspace(0.2, 1.1, 181))
    each = stats.lognorm(sd[..., None], scale=np.exp(mu[..., None]))
    logs = np.where(bulbs.failed, each.logpdf(bulbs.days), each.logsf(bulbs.days)).sum(axis=-1)
    logs += stats.norm.logpdf(mu, 4, 3) + np.log(2) + stats.t.logpdf(sd, 4)
    weights = special.softmax(logs)
    for name, values in {"Intercept": mu, "sigma": sd}.items():
        assert draws(model, name).mean() == pytest.approx((weights * values).sum(), abs=0.006)
    evidence = special.logsumexp(logs) + 2 * np.log(0.005)
    assert hl.log_marginal_likelihood(model).value == pytest.approx(evidence, abs=0.03)
    mean = (weights * np.exp(mu + sd**2 / 2)).sum()
    assert model.predict(bulbs[["make"]]) == pytest.approx(mean, rel=0.01)
    far = pd.DataFrame({"days": [1e9], "failed": [0]})
    tails = stats.norm.logsf(np.log(1e9), draws(model, "Intercept"), draws(model, "sigma"))
    assert model.log_density(far) == pytest.approx(special.logsumexp(tails) - np.log(len(tails)))


def test_a_censored_model_simulates_compares_and_saves(lifetimes, bulbs, tmp_path):
    model = lifetimes("log(days) ~ .", random_state=SEED).fit(bulbs)
    assert list(model.summary().index) == ["Intercept", "make[b]", "sigma"]
    again = hl.simulate(model, bulbs, random_state=SEED)
    assert again.failed.all() and again.days.max() > 60
    model.save(tmp_path / "fit.nc")
    np.testing.assert_allclose(
        hl.load(tmp_path / "fit.nc").log_density(bulbs), model.log_density(bulbs)
    )
    point = model.idata_.posterior.dataset.isel(chain=[0], draw=[0])
    found = pm.stats.compute_log_likelihood(
        model.idata_.isel(chain=[0], draw=[0], missing_dims="ignore"),
        model=model.model_,
        progressbar=False,
        compile_kwargs={"mode": UNCOMPILED},
    )
    mu = point["Intercept"].item() + point["make[b]"].item() * (bulbs.make == "b")
    each = stats.lognorm(point["sigma"].item(), scale=np.exp(mu))
    expected = np.where(bulbs.failed, each.logpdf(bulbs.days), each.logsf(bulbs.days))
    np.testing.assert_allclose(found.log_likelihood["days"].squeeze(), expected)
    pooled = lifetimes("log(days) ~ 1", random_state=SEED).fit(bulbs)
    assert hl.compare([model, pooled], ["loo", "bayes_factor"]).reliable.all()
    with pytest.raises(hl.ComparisonError, match="one has a probability"):
        hl.compare([model, normal("log(days) ~ make", bulbs)])
    with pytest.raises(hl.DataError, match=r"'failed' must be 1 .* but has 2"):
        model.fit(bulbs.assign(failed=1 + bulbs.failed))


def earlier(values):
    return pt.concatenate([pt.zeros_like(values[..., :1]), values[..., :-1]], axis=-1)


@dataclass(frozen=True)
class InSeries(Normal):
    @property
    def columns(self):
        return ("s", "t")

    def units(self, table):
        return Series.learn(table, ("s",), "t")


@dataclass(frozen=True)
class JointlyCorrelated(InSeries):
    def log_density(self, p, data):
        mean = p["mean"] + 0.6 * earlier(data["y"] - p["mean"])
        return pm.logp(pm.Normal.dist(mean, p["sigma"]), data["y"]).sum(axis=-1)


@dataclass(frozen=True)
class Lagged(InSeries):
    def distribution(self, p, data):
        return {"mean": p["mean"] + 0.6 * earlier(data["y"]), "sd": p["sigma"]}


@dataclass(frozen=True)
class Restated(InSeries):
    def log_density(self, p, data):
        return pm.logp(pm.Normal.dist(p["mean"], p["sigma"]), data["y"]).sum(axis=-1)


@dataclass(frozen=True)
class Laplacian(Continuous):
    def log_density(self, distribution, data):
        return pm.logp(pm.Laplace.dist(distribution["mean"], distribution["sd"]), data["y"])


@pytest.mark.parametrize(
    ("family", "response", "is_refused"),
    [
        (JointlyCorrelated, Continuous, True),
        (Lagged, Continuous, True),
        (InSeries, Laplacian, True),
        (Restated, Continuous, False),
    ],
)
def test_draws_that_would_not_follow_the_density_are_refused(family, response, is_refused):
    class Estimator(hl.HierarchicalEstimator):
        def _columns(self, formula):
            return ["s", "t"]

        def _family(self, outcome, formula, table):
            return family(response(outcome))

    s, t = np.divmod(np.arange(60), 6)
    data = pd.DataFrame({"s": s, "t": t, "y": np.random.default_rng(SEED).normal(size=60)})
    model = Estimator("y ~ 1", random_state=SEED).fit(data)
    assert len(model.summary()) == 2
    for draw in (hl.simulate, lambda model, data: model.predict_draws(data, "response")):
        if is_refused:
            with pytest.raises(NotImplementedError, match="follow"):
                draw(model, data)
        else:
            assert len(draw(model, data))


def in_two_groups(first, second, count):
    shares = (np.arange(count) + 0.5) / count
    y = np.concatenate([first.ppf(shares), second.ppf(shares)])
    return pd.DataFrame({"c": np.repeat(["a", "b"], count), "y": y})


def test_shape_takes_a_formula():
    truths = [stats.nbinom(shape, shape / (shape + 10)) for shape in (8, 1)]
    data = in_two_groups(*truths, 500)
    model = hl.HierarchicalCount("y ~ c", shape="~ c", random_state=SEED).fit(data)
    assert hl.means(model, "c", parameter="shape")["mean"].tolist() == pytest.approx([8, 1], 0.08)
    ends = model.predict_interval(data.iloc[[0, -1]], 0.9)
    np.testing.assert_allclose(ends, [each.interval(0.9) for each in truths], atol=1)
    assert "shape ~ c" in hl.means(model.set_params(shape=None).fit(data), "c").attrs["added"]
    with pytest.raises(hl.HierlearnError, match="Poisson has no shape"):
        model.set_params(shape="~ c", distribution="poisson").fit(data)


def test_nu_takes_a_formula():
    truths = stats.t(2.5), stats.t(8)
    data = in_two_groups(*truths, 1500)
    model = hl.HierarchicalStudentT("y ~ c", nu="~ c", random_state=SEED).fit(data)
    assert hl.means(model, "c", parameter="nu")["mean"].tolist() == pytest.approx([2.5, 8], 0.12)
    ends = model.predict_interval(data.iloc[[0, -1]])
    np.testing.assert_allclose(ends, [each.interval(0.95) for each in truths], 0.05)
