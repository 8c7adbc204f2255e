"""One covariance for the effects of several predictors, in every part of the library."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hierlearn as hl
from hierlearn.family import Continuous, Family, Parameter
from hierlearn.model.densities import Hyperparameter
from hierlearn.model.model import Model
from hierlearn.priors import DefaultPriors, half_t
from hierlearn.resolution.definition import Definition
from tests.helpers import SEED, normal
from tests.test_forms import check_latent_form

CORRELATION = "cor(a.Intercept,b.Intercept|person)"
PRIORS = {"sigma": 1, "Intercept": hl.Prior("Normal"), "sd": hl.Prior("HalfNormal")}


@dataclass(frozen=True)
class TwoTasks(Family):
    """The same model as y ~ 0 + task + (0 + task|person), with a predictor for each task."""

    columns = ("is_b",)

    def parameters(self, table, formula):
        return [Parameter(name, DefaultPriors.around(0, 1, unit=1)) for name in "ab"]

    def scalars(self, table, formula):
        return {"sigma": half_t(1)}

    def covariates(self, table):
        return {"is_b": table.is_b.to_numpy(float)}

    def distribution(self, p, data):
        return {"mean": p["a"] + data["is_b"] * (p["b"] - p["a"]), "sd": p["sigma"]}


class Joined(Definition):
    def build(self, *arguments, **options):
        model = super().build(*arguments, **options)
        a, b = model.specification.covariances
        correlation = Hyperparameter("r", hl.Prior("Uniform", lower=-1, upper=1), 0.0)
        joined = replace(
            a,
            members=a.members + b.members,
            basis=np.eye(2),
            scales=a.scales + b.scales,
            shape="partial",
            entries={(1, 0): "r"},
            hyperparameters=(*a.hyperparameters, *b.hyperparameters, correlation),
        )
        return Model.build(replace(model.specification, covariances=(joined,)), model.training)


class JoinedTasks(hl.HierarchicalEstimator):
    def _family(self, outcome, formula, table):
        return TwoTasks(Continuous(outcome))

    def _columns(self, formula):
        return ["is_b"]

    @property
    def definition(self):
        return Joined(**vars(super().definition))


def joined():
    priors = {f"{name}.Intercept": PRIORS["Intercept"] for name in "ab"}
    priors |= {f"{name}.sd(Intercept|person)": PRIORS["sd"] for name in "ab"}
    return JoinedTasks("y ~ 1 + (1|person)", priors=priors | {"sigma": 1}, random_state=SEED)


def simulated(people, trials):
    person, is_b, _ = np.indices((people, 2, trials)).reshape(3, -1)
    truth = {"a.Intercept": 0, "b.Intercept": 1, CORRELATION: 0.8}
    truth |= {"a.sd(Intercept|person)": 1, "b.sd(Intercept|person)": 1.5}
    design = pd.DataFrame({"person": person, "is_b": is_b, "task": np.array(["a", "b"])[is_b]})
    return hl.simulate(joined(), design, truth, random_state=SEED)


def test_new_groups_are_drawn_jointly():
    means = simulated(3000, 4).pivot_table("y", "person", "task")
    np.testing.assert_allclose(means.cov(), [[1.25, 1.2], [1.2, 2.5]], rtol=0.12)


def test_the_latent_form_is_the_pymc_graph():
    check_latent_form(joined().definition.build(simulated(4, 2)))


def test_it_is_the_normal_model_with_an_effect_for_each_task(tmp_path):
    data = simulated(25, 3)
    priors = {"task": PRIORS["Intercept"], "sd(task|person)": PRIORS["sd"], "sigma": 1}
    priors["cor(person)"] = hl.Prior("LKJ", eta=1)
    ours, theirs = (
        joined().fit(data),
        normal("y ~ 0 + task + (0 + task|person)", data, priors=priors),
    )
    found, expected = (
        ours.summary().loc[CORRELATION],
        theirs.summary().loc["cor(task[a],task[b]|person)"],
    )
    assert found["mean"] == pytest.approx(expected["mean"], abs=0.15 * expected["sd"])
    assert found["sd"] == pytest.approx(expected["sd"], rel=0.15)
    table = hl.compare([ours, theirs], ["loo", "bayes_factor"], by="person")
    assert np.ptp(table.log_ml) < 0.15 and np.ptp(table.elpd_loo) < 1.5
    new = data.assign(person=-1).head(12)
    assert stats.describe(ours.log_density(new) - theirs.log_density(new)).minmax == pytest.approx(
        (0, 0), abs=0.08
    )
    ours.save(tmp_path / "joined.nc")
    assert hl.load(tmp_path / "joined.nc").summary().equals(ours.summary())
