"""New models, with new kinds of response, need no edit to the library."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import hierlearn as hl
from hierlearn.family import LOG, Continuous, Family, Parameter, Response
from hierlearn.models.normal import Normal
from hierlearn.priors import DefaultPriors
from tests import shared
from tests.helpers import SEED, draws, experiment, hasty, named


@dataclass(frozen=True)
class Events(Response):
    measure = "a count of events"

    def dist(self, distribution, data):
        return pm.Poisson.dist(pt.exp(distribution["log_rate"]))


@dataclass(frozen=True)
class EventsByHand(Response):
    """As for a distribution that PyMC lacks."""

    measure = "a count of events"

    def read(self, table):
        return {"value": table[self.outcome.name].to_numpy(float)}

    def log_density(self, distribution, data):
        log_rate = distribution["log_rate"]
        return data["value"] * log_rate - pt.exp(log_rate) - pt.gammaln(data["value"] + 1)

    def mean(self, distribution):
        return np.exp(distribution["log_rate"])

    def quantile(self, distribution, context, probability):
        below = stats.poisson.cdf(np.arange(60)[:, None, None], self.mean(distribution)[:, ::20])
        return (below.mean(axis=2) < probability).sum(axis=0)

    def draw(self, distribution, context, rng):
        return rng.poisson(self.mean(distribution))


@dataclass(frozen=True)
class Poisson(Family):
    def parameters(self, table, formula):
        return [Parameter("rate", DefaultPriors.around(0, 2, unit=1), LOG, prefixed=False)]

    def distribution(self, p, data):
        return {"log_rate": p["rate"]}


class HierarchicalPoisson(hl.HierarchicalEstimator):
    def _family(self, outcome, formula, table):
        return Poisson(Events(outcome))


class PoissonByHand(hl.HierarchicalEstimator):
    def _family(self, outcome, formula, table):
        return Poisson(EventsByHand(outcome))


@dataclass(frozen=True)
class HeavyTailed(Continuous):
    def dist(self, distribution, data):
        nu, mean, scale = (distribution[name] for name in ("nu", "mean", "sd"))
        return pm.StudentT.dist(nu, mu=mean, sigma=scale)


@dataclass(frozen=True)
class Student(Normal):
    def scalars(self, table, formula):
        return super().scalars(table, formula) | {"nu": hl.Prior("Gamma", alpha=2, beta=0.1)}

    def distribution(self, p, data):
        return super().distribution(p, data) | {"nu": p["nu"]}


class HierarchicalStudent(hl.HierarchicalEstimator):
    def _family(self, outcome, formula, table):
        return Student(HeavyTailed(outcome))


def test_a_student_t_model_matches_jags_and_scipy():
    (case,) = (c for c in shared.reference("families") if c["name"] == "orthodont_student")
    priors = {name: hl.Prior(**arguments) for name, arguments in case["priors"].items()}
    data = shared.data("orthodont")
    model = HierarchicalStudent(case["formula"], priors=priors, random_state=SEED).fit(data)
    for name, expected in case["estimates"].items():
        assert draws(model, name).mean() == pytest.approx(
            expected["estimate"], abs=0.2 * expected["se"]
        )
    evidence = hl.log_marginal_likelihood(model)
    assert evidence.value == pytest.approx(case["log_ml"], abs=min(0.1, 4 * evidence.se + 0.02))
    row = pd.DataFrame({"age": [11], "Sex": "Female", "distance": 30.0})
    mixture = stats.t(*(draws(model, name) for name in ("nu", "Intercept", "sigma")))
    ends = model.predict_interval(row, 0.99, "typical").iloc[0]
    assert [mixture.cdf(end).mean() for end in ends] == pytest.approx([0.005, 0.995])
    assert model.predict(row, "typical")[0] == pytest.approx(model.intercept_)
    assert model.log_density(row, effects="typical")[0] == pytest.approx(
        np.log(mixture.pdf(30).mean())
    )


def test_only_a_normal_density_is_collapsed():
    @dataclass(frozen=True)
    class Laplacian(Continuous):
        def log_density(self, distribution, data):
            return pm.logp(pm.Laplace.dist(distribution["mean"], distribution["sd"]), data["y"])

    @dataclass(frozen=True)
    class Widened(Normal):
        def distribution(self, p, data):
            return {"mean": p["mean"], "sd": 2 * p["sigma"]}

    def residual_sd(family, response):
        definition = hl.HierarchicalNormal("y ~ x").definition
        rules = replace(definition.rules, family=lambda outcome, *_: family(response(outcome)))
        return replace(definition, rules=rules).build(experiment()).residual_sd

    assert residual_sd(Normal, Continuous) == "sigma"
    for pair in ((Normal, Laplacian), (Widened, Continuous), (Student, HeavyTailed)):
        assert residual_sd(*pair) is None


@pytest.mark.parametrize(
    ("dist", "wrong"),
    [
        (lambda d: pm.NegativeBinomial.dist(pt.exp(d["eta"]), d["scale"]), 2.5),
        (lambda d: pm.NegativeBinomial.dist(pt.exp(d["eta"]), d["scale"]), -1),
        (lambda d: pm.Gamma.dist(d["scale"], pt.exp(d["eta"])), 0),
        (lambda d: pm.Bernoulli.dist(logit_p=d["eta"]), 0.3),
    ],
)
def test_a_value_that_the_distribution_cannot_give_is_named(dist, wrong):
    with pytest.raises(hl.DataError, match=f"'y'.* 1 row.*such as {float(wrong)} at row 2"):
        named(dist, "y ~ 1").fit(pd.DataFrame({"y": [1.0, 1, wrong, 1]}))


def test_a_named_distribution_takes_a_plain_column_and_a_single_row():
    def dist(d):
        return pm.TruncatedNormal.dist(d["eta"], d["scale"], lower=0)

    data = pd.DataFrame({"y": [1.0, 2, 0.5, 3]})
    with pytest.raises(hl.FormulaError, match=r"plain column, not log\(y\)"):
        named(dist, "log(y) ~ 1").fit(data)
    model = hasty(named(dist, "y ~ 1"), data)
    assert model.predict_interval(data[:1]).lower[0] > 0 < hl.simulate(model, data[:1]).y[0]


def test_quantiles_of_a_named_count_distribution_are_exact():
    model = HierarchicalPoisson("y ~ 1", random_state=SEED).fit(pd.DataFrame({"y": [30, 52, 41]}))
    below = stats.poisson.cdf(np.arange(200)[:, None], np.exp(draws(model, "Intercept"))).mean(
        axis=1
    )
    found = model.predict_interval(pd.DataFrame({"y": [0]}), 0.9).iloc[0]
    assert list(found) == [(below < share).sum() for share in (0.05, 0.95)]


@pytest.mark.parametrize("estimator", [HierarchicalPoisson, PoissonByHand])
def test_it_fits_predicts_compares_and_saves(estimator, tmp_path):
    full = estimator("slips ~ cond + (1|subject)", random_state=SEED)
    truth = {"Intercept": 1.0, "cond[b]": 0.8, "sd(Intercept|subject)": 0.5}
    data = hl.simulate(full, experiment(15, "ab", 5), truth, random_state=SEED)
    summary = full.fit(data).summary()
    assert ((summary["mean"] - pd.Series(truth)).abs() < 4 * summary["sd"]).all()
    assert full.predict(data).mean() == pytest.approx(data.slips.mean(), rel=0.02)
    assert data.slips.between(*full.predict_interval(data).T.to_numpy()).mean() > 0.9
    null = estimator("slips ~ 1 + (1|subject)", random_state=SEED).fit(data)
    assert null.compare(full, method=["loo", "dic", "bayes_factor"]).index[0] == full.formula
    assert [variable.name for variable in full.model_.observed_RVs] == ["slips"]
    full.save(tmp_path / "model.nc")
    assert hl.load(tmp_path / "model.nc").score(data) == full.score(data)


def test_its_marginal_likelihood_matches_quadrature():
    counts, priors = [3, 5, 2], {"Intercept": hl.Prior("Normal")}
    model = HierarchicalPoisson("y ~ 1", priors=priors, random_state=SEED).fit(
        pd.DataFrame({"y": counts})
    )
    expected = stats.norm.expect(
        lambda x: stats.poisson.pmf(counts, math.exp(x)).prod(), lb=-8, ub=8
    )
    assert hl.log_marginal_likelihood(model).value == pytest.approx(math.log(expected), abs=0.01)
