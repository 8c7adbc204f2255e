"""Fits against the answers of other programs and of direct integration."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import hierlearn as hl
from tests import shared
from tests.helpers import SEED, binomial, draws, normal


def cases(name):
    """The cases of a reference file, or one skipped case if the folder is absent."""
    try:
        return shared.reference(name)
    except pytest.skip.Exception as absent:
        return [pytest.param({}, marks=pytest.mark.skip(reason=absent.msg))]


def label(case):
    return case.get("name") or case.get("formula", "")


@pytest.mark.filterwarnings("ignore:WAIC is unreliable")
@pytest.mark.parametrize("case", cases("exact"), ids=label)
def test_exact(case):
    table = shared.data(case["data"])
    priors = {key: hl.Prior(**prior) for key, prior in case["priors"].items()}
    kind, options = getattr(hl, case["estimator"]), case.get("arguments", {})
    model = kind(case["formula"], priors=priors, random_state=SEED, **options).fit(table)
    evidence = hl.log_marginal_likelihood(model)
    assert evidence.reliable
    assert abs(evidence.value - case["log_ml"]) < min(0.1, 4 * evidence.se + 0.02)
    for name, expected in case.get("posterior", {}).items():
        assert model.summary().loc[name, "mean"] == pytest.approx(
            expected["mean"], abs=0.2 * expected["sd"]
        )
        assert model.summary().loc[name, "sd"] == pytest.approx(expected["sd"], rel=0.2)
    for key, by in (("elpd_loo", None), ("elpd_leave_subject_out", "Subject")):
        if key in case:
            result = hl.loo(model, by)
            assert result.reliable and result.elpd == pytest.approx(case[key], abs=1)
    if "elpd_waic" in case:
        result = hl.waic(model)
        assert (result.elpd, result.p) == pytest.approx((case["elpd_waic"], case["p_waic"]), abs=1)
    if "prob_at_chance_by_row" in case:
        np.testing.assert_allclose(
            model.prob_at_chance(table), case["prob_at_chance_by_row"], atol=0.04
        )


@pytest.mark.parametrize("case", cases("lme4"), ids=label)
def test_near_lme4_and_converged(case):
    family, *link = case["family"].split()
    fit, options = (normal, {}) if family == "normal" else (binomial, {"link": link[0]})
    model = fit(case["formula"], shared.data(case["data"]), **options)
    found = model.diagnostics_
    assert found.divergences == 0 and found.max_r_hat <= 1.01 and found.min_ess >= 400
    # R writes cond[b] as condb.
    summary = model.summary().rename(lambda name: name.replace("[", "").replace("]", ""))
    for own in case["fixed"]:
        name = own["term"].replace("(Intercept)", "Intercept")
        assert summary.loc[name, "mean"] == pytest.approx(own["estimate"], abs=own["se"]), name
    for own in (own for own in case["groups"] if "var2" not in own):
        name = (
            f"sd({own['var1'].strip('()')}|{own['grp'].removesuffix('.1')})"
            if "var1" in own
            else "sigma"
        )
        assert summary.loc[name, "lower"] < own["sd_or_cor"] < summary.loc[name, "upper"], name


def jzs_log_bf(formula, table):
    both = [normal(own, table, priors="jzs") for own in (formula, f"{formula.split('~')[0]} ~ 1")]
    return np.subtract(*(hl.log_marginal_likelihood(model).value for model in both))


@pytest.mark.parametrize("case", cases("bayesfactor"), ids=label)
def test_jzs_matches_bayesfactor(case):
    found = jzs_log_bf(case["formula"], shared.data(case["data"]))
    assert found == pytest.approx(case["log_bf_vs_intercept_only"], abs=0.1)


def test_published_jzs_regression():
    """N = 518 and t = 23.037 give 2.75e77 (Rouder, Morey and Pratte)."""
    basis = np.linalg.qr(
        np.column_stack([np.ones(518), np.random.default_rng(SEED).normal(size=(518, 2))])
    )[0]
    table = pd.DataFrame({"x": basis[:, 1], "y": 23.037 / np.sqrt(516) * basis[:, 1] + basis[:, 2]})
    assert jzs_log_bf("y ~ x", table) == pytest.approx(np.log(2.75e77), abs=0.1)


def test_eight_successes_in_twelve():
    priors = {"Intercept": hl.Prior("Logistic", mu=0, s=1)}
    model = binomial("p(k, 12) ~ 1", pd.DataFrame({"k": [8]}), priors=priors)
    assert (
        stats.kstest(special.expit(draws(model, "Intercept")), stats.beta(9, 5).cdf).statistic
        < 0.06
    )
    assert hl.log_marginal_likelihood(model).value == pytest.approx(-np.log(13), abs=0.01)


def test_normal_mean_with_known_sd_needs_no_sampler():
    y = np.array([112.0, 106, 104, 111])
    model = normal(
        "y ~ 1",
        pd.DataFrame({"y": y}),
        priors={"Intercept": hl.Prior("Normal", mu=100, sigma=10), "sigma": 15},
    )
    precision = 1 / 100 + 4 / 225
    exact = stats.norm((1 + y.sum() / 225) / precision, precision**-0.5)
    assert stats.kstest(draws(model, "Intercept"), exact.cdf).pvalue > 1e-5
    joint = stats.multivariate_normal(np.full(4, 100), 100 + 225 * np.eye(4))
    assert hl.log_marginal_likelihood(model).value == pytest.approx(joint.logpdf(y), abs=1e-9)
    others = [joint.marginal(np.delete(np.arange(4), i)).logpdf(np.delete(y, i)) for i in range(4)]
    np.testing.assert_allclose(hl.loo(model).pointwise, joint.logpdf(y) - others, atol=1e-9)


def test_the_chapters_contrast_matches_jags():
    wide = hl.Prior("Uniform", lower=0, upper=100)
    priors = dict.fromkeys(["sigma", "sd(Intercept|subject)", "sd(Intercept|subject:cond)"], wide)
    priors["cond"] = hl.Prior("Normal", mu=0, sigma=1000)
    model = normal(
        "y ~ 0 + cond + (1|subject) + (1|subject:cond)", shared.data("chapter_cells"), priors=priors
    )
    assert tuple(hl.contrasts(model, "cond").loc["c2 - c1", ["mean", "sd"]]) == pytest.approx(
        (3.41, 0.56), abs=0.04
    )


@pytest.mark.parametrize("name", ["sleepstudy", "reedfrogs", "cbpp", "penicillin", "puzzles"])
def test_shipped_data_equal_the_reference_copies(name):
    ours, theirs = getattr(hl.datasets, f"load_{name}")(), shared.data(name)
    pd.testing.assert_frame_equal(ours[theirs.columns].astype(theirs.dtypes), theirs)
