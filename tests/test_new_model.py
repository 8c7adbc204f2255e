"""A sixth model, with a new kind of response, needs no edit to the library."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from scipy import stats

import hierlearn as hl
from hierlearn.family import LOG, Family, Parameter, Response
from hierlearn.priors import DefaultPriors
from tests.helpers import SEED, experiment


@dataclass(frozen=True)
class Events(Response):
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


def test_it_fits_predicts_compares_and_saves(tmp_path):
    full = HierarchicalPoisson("slips ~ cond + (1|subject)", random_state=SEED)
    truth = {"Intercept": 1.0, "cond[b]": 0.8, "sd(Intercept|subject)": 0.5}
    data = hl.simulate(full, experiment(15, "ab", 5), truth, random_state=SEED)
    summary = full.fit(data).summary()
    assert ((summary["mean"] - pd.Series(truth)).abs() < 4 * summary["sd"]).all()
    assert full.predict(data).mean() == pytest.approx(data.slips.mean(), rel=0.02)
    assert data.slips.between(*full.predict_interval(data).T.to_numpy()).mean() > 0.9
    null = HierarchicalPoisson("slips ~ 1 + (1|subject)", random_state=SEED).fit(data)
    assert null.compare(full, method=["loo", "dic", "bayes_factor"]).index[0] == full.formula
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
