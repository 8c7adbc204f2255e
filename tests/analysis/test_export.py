"""predict_draws, the spread of predictions, and the export to ArviZ."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.base import is_classifier

import hierlearn as hl
from hierlearn import limits
from tests.helpers import ESTIMATORS, draws, normal


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_draws_agree_with_every_summary(kind, fits):
    model, data = fits[kind]
    data = data.iloc[:: -(-len(data) // 12)]
    means, responses = (model.predict_draws(data, own) for own in ("mean", "response"))
    assert means.shape == responses.shape == (4000, len(data))
    expected, sds = model.predict(data, return_std=True)
    if is_classifier(model):
        expected = model.predict_proba(data) @ model.classes_
    assert (abs(means.mean(axis=0) - expected) < 0.03 * sds).all()
    assert (abs(responses.mean(axis=0) - expected) < 0.08 * sds).all()
    np.testing.assert_allclose(responses.std(axis=0), sds, rtol=0.15)
    lower, upper = model.predict_interval(data, 0.8, kind="mean").to_numpy().T
    for outside, edge in ((means < lower, means <= lower), (means > upper, means >= upper)):
        assert outside.mean(axis=0).max() < 0.13 and edge.mean(axis=0).min() > 0.07


def test_the_rows_of_a_new_group_share_its_effect(sleep_fit):
    rows = pd.DataFrame({"Days": 0, "Subject": ["new"] * 10 + [f"other {k}" for k in range(10)]})
    mean, shared, noise = (
        draws(sleep_fit, name) for name in ("Intercept", "sd(Intercept|Subject)", "sigma")
    )
    fixed, shared, noise = 100 * mean.var(), np.mean(shared**2), 10 * np.mean(noise**2)
    for kind, extra in (("mean", 0), ("response", noise)):
        found = sleep_fit.predict_draws(rows, kind, n_draws=20_000).reshape(-1, 2, 10).sum(axis=2)
        np.testing.assert_allclose(
            found.var(axis=0), fixed + extra + shared * np.array([100, 10]), 0.06
        )
    lower, upper = sleep_fit.predict_interval(rows[:1], kind="mean").iloc[0]
    assert upper - lower == pytest.approx(3.92 * np.sqrt(mean.var() + shared), rel=0.08)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_arviz_takes_the_export(kind, fits):
    model, _ = fits[kind]
    tree, first = hl.to_idata(model), model.summary().index[0]
    ((name, logs),) = tree.log_likelihood.items()
    waic = special.logsumexp(logs, axis=(0, 1)) - np.log(4000) - logs.var(["chain", "draw"], ddof=1)
    np.testing.assert_allclose(waic, hl.waic(model).pointwise)
    observed, replicated = tree.observed_data[name], tree.posterior_predictive[name]
    assert abs(replicated.mean() - observed.mean()) < 0.3 * observed.std()
    assert tree.prior_predictive[name].shape[2:] == observed.shape
    few = tree.isel(draw=slice(250))
    assert az.loo(few).elpd == pytest.approx(float(waic.sum()), rel=0.1)
    assert np.isfinite(az.psense_summary(few, var_names=[first])[["prior", "likelihood"]]).all(
        axis=None
    )
    az.plot_ppc_dist(few, num_samples=3)
    az.plot_prior_posterior(few, var_names=[first])
    plt.close("all")


def test_what_would_not_fit_in_memory_is_refused(sleep_fit, sleep, monkeypatch):
    monkeypatch.setattr(limits, "STORED_NUMBERS", 500_000)
    with pytest.raises(hl.HierlearnError, match=r"GB for 1,620,000 numbers.*fewer groups"):
        hl.to_idata(sleep_fit)
    assert "prior" in hl.to_idata(sleep_fit, ["prior"])
    with pytest.raises(hl.HierlearnError, match="Lower n_draws"):
        sleep_fit.predict_draws(sleep)


@pytest.mark.parametrize("kind", ["count", "ordinal"])
def test_counts_and_ratings_are_exported_as_integers_for_a_rootogram(kind, fits):
    tree = hl.to_idata(fits[kind][0], "posterior_predictive")
    for group in (tree.observed_data, tree.posterior_predictive):
        assert {each.dtype.kind for each in group.data_vars.values()} == {"i"}
    assert "predictive_markers" in az.plot_ppc_rootogram(tree, backend="none").viz


def test_a_terms_exported_prior_has_its_g_integrated_out(sleep):
    model = normal("Reaction ~ Days", sleep)
    tree = hl.to_idata(model, "log_prior")
    assert not any(name.startswith("g(") for name in tree.log_prior)
    scale = 2**0.5 / 4 * draws(model, "sigma")
    expected = stats.cauchy.logpdf(draws(model, "coordinates(Days)"), 0, scale)
    np.testing.assert_allclose(tree.log_prior["coordinates(Days)"].to_numpy().ravel(), expected)


def test_arviz_finds_no_conflict_in_the_sleep_study_and_checks_the_tree_depth(sleep_fit):
    tree = hl.to_idata(sleep_fit)
    # With 18 people, the prior of their correlation does matter a little.
    names = [name for name in sleep_fit.summary().index if not name.startswith("cor(")]
    assert not az.psense_summary(tree, var_names=names).diagnosis.str.contains("potential").any()
    found = az.diagnose(tree, show_diagnostics=False, return_diagnostics=True)[1]
    assert found["treedepth"]["n_max"] == 0
