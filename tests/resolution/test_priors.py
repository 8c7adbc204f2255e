"""Priors are proper, are what their own draws say, and do not depend on units or labels."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import hierlearn as hl
from hierlearn.evidence.marginal import marginal_likelihood
from hierlearn.model.prior_draws import prior_draws
from hierlearn.sampling.schedule import sample_posterior
from hierlearn.sampling.settings import Settings
from tests.helpers import SEED, binomial, experiment, normal


def sampled_prior(formula, table, **options):
    model = hl.HierarchicalNormal(formula, **options).definition.build(table)
    return prior_draws(model, 40_000, np.random.default_rng(SEED)).named(model)


@pytest.mark.parametrize("eta", [1, 2, 10])
@pytest.mark.parametrize("slopes", ["x", "x + cond"])
def test_correlations_have_the_lkj_marginals(eta, slopes):
    named = sampled_prior(
        f"y ~ 1 + ({slopes}|subject)",
        experiment(),
        priors={"cor(subject)": hl.Prior("LKJ", eta=eta)},
    )
    shape = eta - 1 + sum(name.startswith("sd(") for name in named) / 2
    for name in (name for name in named if name.startswith("cor(")):
        assert stats.kstest(named[name], stats.beta(shape, shape, -1, 2).cdf).pvalue > 1e-5


@pytest.mark.parametrize("eta", [1, 2, 10, None])
def test_whole_priors_integrate_to_one_and_their_densities_match_their_draws(eta):
    """Where no row has a say, the marginal likelihood is the prior's integral."""
    priors = eta and {"cor(subject)": hl.Prior("LKJ", eta=eta)}
    estimator = hl.HierarchicalBinomial("hit ~ cond + (x|subject)", priors=priors)
    model = estimator.definition.build(experiment(2, "ab"))
    silent = replace(model, weights=0 * model.weights)
    posterior = sample_posterior(silent, Settings.of(vars(estimator.set_params(random_state=SEED))))
    found = marginal_likelihood(posterior)
    assert abs(found.value) < 4 * found.se + 0.01
    ours = posterior.draws.named(model)
    theirs = prior_draws(model, 40_000, np.random.default_rng(SEED)).named(model)
    for name in ("cond[b]", "cor(Intercept,x|subject)"):
        assert stats.ks_2samp(ours[name], theirs[name]).statistic < 0.07


def test_default_effects_are_cauchy_in_units_of_what_they_compete_with():
    table = experiment(levels="ab").assign(x=lambda t: t.subject % 7, side=["l", "r"] * 48)
    priors = {"sigma": 3, "sd(Intercept|subject)": 4, "sd(Intercept|subject:side)": 12}
    formula = "y ~ cond + x + side + (1|subject) + (1|subject:side)"
    named = sampled_prior(formula, table, priors=priors, prior_scale=2)
    # Two orthonormal sum-to-zero effects differ by sqrt(2) times their one free coordinate.
    scales = {
        "cond[b]": 3 * np.sqrt(2) / 2,
        "side[r]": np.hypot(3, 12) * np.sqrt(2) / 2,
        "x": 13 * np.sqrt(2) / 4 / table.x.std(ddof=0),
    }
    for name, scale in scales.items():
        assert stats.kstest(named[name], stats.cauchy(0, 2 * scale).cdf).pvalue > 1e-5
    named["Intercept"] = named["Intercept"] + named["side[r]"] / 2
    grand_mean = named["Intercept"] + named["cond[b]"] / 2 + named["x"] * table.x.mean()
    assert (
        stats.kstest(grand_mean, stats.norm(table.y.mean(), 2.5 * table.y.std(ddof=0)).cdf).pvalue
        > 1e-5
    )


def test_a_factor_slope_treats_its_levels_alike():
    named = sampled_prior("y ~ 1 + (0 + cond|subject)", experiment())
    for a, b in [
        ("sd(cond[a]|subject)", "sd(cond[c]|subject)"),
        ("cor(cond[a],cond[b]|subject)", "cor(cond[b],cond[c]|subject)"),
    ]:
        assert stats.ks_2samp(named[a][::2], named[b][1::2]).pvalue > 1e-5


def test_a_users_prior_is_on_the_reported_coefficient():
    priors = {
        "Intercept": hl.Prior("Normal", mu=3, sigma=2),
        "cond[b]": 1.5,
        "cond": hl.Prior("HalfNormal", sigma=2),
    }
    named = sampled_prior("y ~ cond*x", experiment(), priors=priors)
    assert stats.kstest(named["Intercept"], stats.norm(3, 2).cdf).pvalue > 1e-5
    assert stats.kstest(named["cond[c]"], stats.halfnorm(0, 2).cdf).pvalue > 1e-5
    np.testing.assert_allclose(named["cond[b]"], 1.5, atol=1e-6)


def test_fixed_values_and_the_table_of_priors(sleep):
    priors = {"sigma": 25, "cor(Subject)": 0.3, "Days": hl.Prior("Normal", mu=0, sigma=20)}
    model = normal("Reaction ~ Days + (Days|Subject)", sleep, priors=priors)
    fixed = model.summary().loc[["sigma", "cor(Intercept,Days|Subject)"]]
    np.testing.assert_allclose(fixed[["mean", "sd"]], [[25, 0], [0.3, 0]], atol=1e-9)
    assert set(model.priors_.query("source == 'user'").index) == set(priors)
    assert model.priors_.loc["Days", "prior"] == "Normal(mu=0, sigma=20)"


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        (
            {"Cond": hl.Prior("Normal")},
            r"Did you mean 'cond'.*'Intercept'.*'sd\(x\|subject\)'.*'sigma'",
        ),
        ({"x": hl.Prior("Gaussian")}, "Choose from.*'Normal'"),
        ({"x": hl.Prior("Flat")}, "Choose from"),
        ({"x": hl.Prior("Normal", sd=1)}, "no argument 'sd'.*'mu', 'sigma'"),
        ({"x": hl.Prior("Normal", sigma=-1)}, "must be positive"),
        ({"x": hl.Prior("Normal", sigma=1, tau=1)}, "impossible"),
        ({"x": hl.Prior("StudentT")}, "impossible"),
        ({"x": hl.Prior("Gamma", alpha=-1, beta=1)}, "impossible"),
        ({"x": hl.Prior("Uniform", lower=2, upper=1)}, "below upper"),
        ({"x": pm.Normal}, "hierlearn.Prior"),
        ({"cond[b]": hl.Prior("Normal")}, r"whole term.*'cond\[c\]'"),
        ({"sigma": hl.Prior("Normal")}, "'HalfNormal'"),
        ({"sigma": 0}, "positive"),
        ({"cor(subject)": hl.Prior("Normal")}, "LKJ"),
        ({"cor(subject)": hl.Prior("LKJ", eta=0)}, "positive 'eta'"),
        ({"cor(subject)": 1}, "between"),
        ("jzs", "intercepts only"),
        ("flat", "None, 'jzs' or a dict"),
    ],
)
def test_impossible_priors_are_refused_with_the_valid_choices(priors, message):
    with pytest.raises(hl.PriorError, match=message):
        normal("y ~ cond + x + (x|subject)", experiment(), priors=priors)


CHANGES = {
    "units": lambda t: t.assign(y=1000 * t.y - 77, x=t.x * 1.8 + 32),
    "labels": lambda t: t.assign(
        cond=t.cond.map({"a": "z", "b": "m", "c": "n"}), subject=-t.subject
    ),
    "row order": lambda t: t.sample(frac=1, random_state=SEED),
}


@pytest.mark.parametrize(
    ("fit", "full", "null"),
    [
        (normal, "y ~ cond*x + (cond|subject)", "y ~ 1 + (1|subject)"),
        (normal, "y ~ 0 + cond + (x|subject)", "y ~ x"),
        (binomial, "hit ~ cond*x + (cond|subject)", "hit ~ 1"),
    ],
)
def test_default_bayes_factors_ignore_units_labels_and_row_order(fit, full, null):
    def log_bf(table, seed):
        a, b = (hl.log_marginal_likelihood(fit(f, table, random_state=seed)) for f in (full, null))
        return a.value - b.value, np.hypot(a.se, b.se)

    table = experiment().iloc[5:]  # unbalanced
    value, se = log_bf(table, SEED)
    for seed, change in enumerate(CHANGES.values(), SEED + 1):
        other, other_se = log_bf(change(table), seed)
        assert abs(other - value) < 4 * np.hypot(se, other_se) < 0.15


def test_cell_means_have_the_prior_of_the_factor():
    a, b = (
        hl.log_marginal_likelihood(normal(f, experiment())) for f in ("y ~ 0 + cond", "y ~ cond")
    )
    assert a.value == pytest.approx(b.value, abs=0.02)


def test_default_binomial_prior_leaves_a_rare_rate_alone():
    model = binomial("p(k, n) ~ 1", pd.DataFrame({"k": [20], "n": [20_000]}))
    assert model.predict_proba(pd.DataFrame({"n": [1]}))[0, 1] == pytest.approx(0.001, rel=0.06)


def test_two_blocks_of_one_group_have_separate_priors():
    named = sampled_prior("y ~ 1 + (x|subject) + (0 + cond|subject)", experiment())
    assert (
        abs(stats.spearmanr(named["sd(Intercept|subject)"], named["sd(cond[a]|subject)"])[0]) < 0.03
    )


def test_an_interactions_key_may_come_in_either_order():
    assert (
        not sampled_prior("y ~ x*cond", experiment(), priors={"cond : x": 0})["x:cond[b]"]
        .round(6)
        .any()
    )
