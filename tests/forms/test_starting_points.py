"""Ordinary data are fitted under the defaults: no search leaves the support, or overflows."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import hierlearn as hl
from hierlearn.engine import values as v
from hierlearn.engine.program import Program
from hierlearn.forms.choice import choose_form
from hierlearn.forms.preconditioner import Preconditioner
from hierlearn.sampling import nuts
from hierlearn.sampling.bridge import log_ratio
from tests import shared, sweep
from tests.helpers import SEED, draws, named


def cleaned_stroop():
    return shared.data("stroop").query(
        "correct == 1 and 200 < rt_ms < 2000 and congruency != 'neutral'"
    )


@pytest.mark.parametrize("kind", sweep.KINDS)
@pytest.mark.parametrize("number", [1, 2])
def test_the_short_sweep(kind, number):
    found = sweep.outcome(kind, number, SEED)
    assert (found["error"], found["warning"]) == ("", "")


@pytest.mark.parametrize("kind", sweep.KINDS)
@pytest.mark.parametrize("rows", [10, 1000, 3000])
def test_the_search_ends_inside_the_support_at_any_size(kind, rows):
    model, table = sweep.case(kind, rows, np.random.default_rng([SEED, rows]))
    form = choose_form(model.definition.build(table.query("g < 6")))
    height, gradient = Preconditioner.fit(form).density.gradient(np.zeros(form.size))
    assert np.isfinite(height) and np.sqrt(np.mean(gradient**2)) < 5


@pytest.mark.parametrize(
    ("table", "formula", "person"),
    [
        (lambda: shared.data("stroop20"), "rt_ms ~ congruency + (1|subject)", "subject"),
        (cleaned_stroop, "rt_ms ~ congruency + (1|subject)", "subject"),
        (lambda: shared.data("naming"), "rt ~ task*stimulus + (1|id)", "id"),
    ],
)
def test_a_shift_for_each_person_converges_below_their_fastest_time(table, formula, person):
    table = table()
    model = hl.HierarchicalResponseTime(formula, shift=f"~ 1 + (1|{person})", random_state=SEED)
    assert model.fit(table).diagnostics_.converged
    assert (model.predict_parameters(table)["shift"] < table[formula.split()[0]]).all()


@pytest.mark.parametrize(
    ("estimator", "groups", "rows"),
    [
        (hl.HierarchicalResponseTime, 10, 1000),
        (hl.HierarchicalResponseTime, 30, 400),
        (hl.HierarchicalNormal, 10, 3000),
    ],
)
def test_a_sigma_for_each_of_some_large_groups_is_recovered(estimator, groups, rows):
    rng, g = np.random.default_rng(SEED), np.repeat(np.arange(groups), rows)
    sigmas = 0.4 * np.exp(rng.normal(0, 0.5, groups))
    y = rng.normal(rng.normal(5.7, 0.6, groups)[g], sigmas[g])
    table = pd.DataFrame(
        {"g": g, "y": y if estimator is hl.HierarchicalNormal else 250 + np.exp(y)}
    )
    model = estimator("y ~ 1 + (1|g)", sigma="~ 1 + (1|g)", random_state=SEED).fit(table)
    np.testing.assert_allclose(model.predict_parameters(table[::rows]).sigma, sigmas, rtol=0.15)


def test_a_shift_with_a_formula_matches_quadrature():
    y = 200 + np.random.default_rng(SEED).lognormal(5, 0.6, 80)
    priors = {"Intercept": 5.0, "sigma": 0.6, "shift.Intercept": hl.Prior("Normal", mu=5, sigma=1)}
    model = hl.HierarchicalResponseTime("y ~ 1", shift="~ 1", priors=priors, random_state=SEED)
    found = draws(model.fit(pd.DataFrame({"y": y})), "shift.Intercept")
    grid = np.linspace(4, np.log(y.min()), 20_001)[:-1]
    joint = stats.lognorm.logpdf(y, 0.6, np.exp(grid)[:, None], np.exp(5)).sum(axis=1)
    joint += stats.norm.logpdf(grid, 5, 1)
    weights = special.softmax(joint)
    assert found.mean() == pytest.approx(weights @ grid, abs=0.12 * found.std())
    assert found.std() == pytest.approx(np.sqrt(np.cov(grid, aweights=weights, ddof=0)), rel=0.1)
    evidence = special.logsumexp(joint) + np.log(grid[1] - grid[0])
    assert hl.log_marginal_likelihood(model).value == pytest.approx(evidence, abs=0.05)


def test_a_model_of_ones_own_may_have_a_bounded_support():
    def shifted_gamma(d):
        def dist(eta, scale, size):
            return pm.Gamma.dist(8, 1 / scale, size=size) + eta

        return pm.CustomDist.dist(d["eta"], d["scale"], dist=dist)

    rng, g = np.random.default_rng(SEED), np.repeat(np.arange(12), 200)
    starts = rng.uniform(1, 4, 12)
    table = pd.DataFrame({"g": g, "y": starts[g] + rng.gamma(8, 0.1, len(g))})
    found = named(shifted_gamma, "y ~ 1 + (1|g)").fit(table).predict_parameters(table[::200])
    np.testing.assert_allclose(found.eta, starts, atol=0.08)


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed > 3)) for seed in range(10)]
)
def test_mildly_skewed_times_converge(seed):
    model = hl.HierarchicalResponseTime("y ~ cond + x + (1|g)", random_state=10 * SEED + seed)
    assert model.fit(shared.data("mild_skew")).diagnostics_.converged


def test_chains_that_would_start_outside_the_support_are_drawn_in():
    x = v.inputs(1)
    density = Program(x, v.total([(9.0 * v.apply("log", 9.0 - x * x), 1)]), differentiable=True)
    points, _ = nuts.sample(density, np.array([[50.0]]), nuts.Run(1000, 200, 4, 0.9), SEED, 2, None)
    assert points.std() == pytest.approx(6 * stats.beta.std(10, 10), rel=0.08)


def test_a_bridge_takes_draws_that_lie_outside_the_other_support():
    """Half of a standard normal, against the whole of it."""
    proposals = np.where(np.arange(1000) % 2, 0.0, -1e300)
    assert log_ratio(np.zeros(1000), proposals).value == pytest.approx(np.log(0.5))
    assert log_ratio(-proposals, np.zeros(1000)).value == pytest.approx(np.log(2))


def test_the_ex_gaussian_fits_what_it_simulates_but_refuses_codes_and_guesses():
    design = pd.DataFrame({"subject": np.repeat(np.arange(30), 100)})
    model = hl.HierarchicalResponseTime("rt ~ 1 + (1|subject)", distribution="exgaussian")
    truth = {"Intercept": 350, "sigma": 80, "tau": 150, "sd(Intercept|subject)": 80}
    tables = [hl.simulate(model, design, truth, random_state=[SEED, k]) for k in range(20)]
    assert all(len(model.definition.build(table).weights) == 3000 for table in tables)
    fastest = min(tables, key=lambda table: table.rt.min())
    summary = model.set_params(tau="constant", random_state=SEED).fit(fastest).summary()
    assert fastest.rt.min() < 60 and summary["mean"]["tau"] == pytest.approx(150, rel=0.12)
    for times, message in (([0], "code"), ([-0.001] * 2, "code"), ([-450.5], "far below")):
        with pytest.raises(hl.DataError, match=message):
            model.fit(pd.concat([fastest, pd.DataFrame({"subject": 0, "rt": times})]))
    slower = fastest.assign(rt=fastest.rt + 400)
    with pytest.raises(hl.DataError, match="far below"):
        model.fit(slower.assign(rt=slower.rt.mask(slower.index == 0, 20)))


@pytest.mark.parametrize("wild", [1e6, 1e12])
def test_wild_values_do_not_lead_the_search_for_a_student_model_astray(wild, sleep):
    sleep.loc[[3, 50], "Reaction"] = wild
    model = hl.HierarchicalStudentT("Reaction ~ Days + (1|Subject)", random_state=SEED).fit(sleep)
    assert model.summary()["mean"][:2].tolist() == pytest.approx([253, 9.5], rel=0.06)
