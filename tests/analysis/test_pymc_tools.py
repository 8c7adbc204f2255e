"""PyMC's own tools, on `model_` and `idata_`, against our densities and predictions."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special

import hierlearn as hl
from tests.helpers import ESTIMATORS, SEED, UNCOMPILED, experiment, hasty, small

QUIETLY = {"progressbar": False, "compile_kwargs": {"mode": UNCOMPILED}}
SERIES = hl.datasets.make_learning(4, 2, 6, random_state=SEED).drop([0, 3, 11])
RATINGS = (
    small("recognition")[1].groupby(["subject", "studied", "rating"]).size().reset_index(name="n")
)
CASES = {
    **{kind: small(kind) for kind in ESTIMATORS},
    "logged": (hl.HierarchicalNormal("log10(y + 2) ~ x + (cond|subject)"), experiment(6, "ab", 2)),
    "jzs": (hl.HierarchicalNormal("y ~ cond + (1|subject)", priors="jzs"), experiment(6, "ab", 2)),
    "awkward names": (
        hl.HierarchicalNormal("sigma ~ I(x / 2) + observation + (1|observation)"),
        experiment(6, "ab", 2).rename(columns={"y": "sigma", "subject": "observation"}),
    ),
    "counted": (hl.DualProcessRecognition(count="n", process="unequal_variance"), RATINGS),
    "ragged accuracy": (
        hl.EstesLearning("ok ~ 1", series=["subject", "item"], rate="~ log(trial)"),
        SERIES.assign(ok=1 * (SERIES.rt < 1400)),
    ),
    "gradual": (hl.EstesLearning("rt ~ 1", series=["subject", "item"], curve="power"), SERIES),
}


@pytest.fixture(scope="module", params=CASES)
def fitted(request):
    model, data = CASES[request.param]
    trials = data.loc[data.index.repeat(data.n)].assign(n=1) if request.param == "counted" else data
    return hasty(model, data), trials


def test_the_log_likelihood_is_ours(fitted):
    model, data = fitted
    (theirs,) = pm.stats.compute_log_likelihood(
        model.idata_, model=model.model_, **QUIETLY
    ).log_likelihood.values()
    found = special.logsumexp(theirs, axis=(0, 1)) - np.log(model.chains * model.draws)
    expected = pd.Series(model.log_density(data), data.index)
    if isinstance(model, hl.EstesLearning):
        expected = expected.groupby([data.subject, data.item]).sum()
    np.testing.assert_allclose(found, expected, rtol=1e-8)


def test_the_graph_gives_back_every_variable_of_the_draws(fitted):
    model, _ = fitted
    graph, ours = model.model_, model.idata_.posterior.dataset
    free = ours[[variable.name for variable in graph.free_RVs]]
    theirs = pm.compute_deterministics(free, model=graph, merge_dataset=True, **QUIETLY)
    derived = ("criterion", "familiarity.", "bias.")
    assert {name for name in ours if not any(x in name for x in derived)} == set(theirs)
    for name, values in theirs.items():
        assert values.dims == ours[name].dims
        np.testing.assert_allclose(values, ours[name], rtol=1e-7, atol=1e-9)


def test_posterior_predictions_are_ours(fitted):
    model, data = fitted
    repeated = model.idata_.isel(draw=np.tile(np.arange(model.draws), 8))
    predicted = pm.sample_posterior_predictive(repeated, model.model_, random_seed=SEED, **QUIETLY)
    (theirs,), (observed,) = (
        predicted.posterior_predictive.values(),
        repeated.observed_data.values(),
    )
    theirs = theirs.to_numpy()[:, :, observed.notnull().to_numpy()].reshape(-1, len(data))
    if isinstance(model, hl.EstesLearning):  # like simulate, PyMC draws each transition anew
        ours = [hl.simulate(model, data, random_state=[SEED, i]) for i in range(60)]
        ours = np.array([table["ok" if "ok" in model.formula else "rt"] for table in ours])
        mean, variance = ours.mean(axis=0), theirs.var(axis=0) * (1 / len(ours) + 1 / len(theirs))
    else:
        is_class = hasattr(model, "classes_") and "p(" not in model.formula
        mean = (
            model.predict_proba(data) @ np.arange(len(model.classes_))
            if is_class
            else model.predict(data)
        )
        variance = theirs.var(axis=0) / len(theirs)
        lower, upper = (
            model.predict_interval(data, 0.8).to_numpy().T
            - is_class * getattr(model, "classes_", [0])[0]
        )
        assert (
            ((lower <= theirs) & (theirs <= upper)).mean()
            > 0.77
            > ((lower < theirs) & (theirs < upper)).mean() - 0.06
        )
    assert np.mean((theirs.mean(axis=0) - mean) ** 2 / (variance + 1e-4)) < 3


def test_a_node_added_to_the_graph_is_predicted_from_the_posterior(sleep_fit):
    with sleep_fit.model_ as graph:
        pm.Normal("day 9", graph["Intercept"] + 9 * graph["Days"], graph["sigma"])
        predicted = pm.sample_posterior_predictive(
            sleep_fit.idata_, var_names=["day 9"], random_seed=SEED, **QUIETLY
        )
    expected = sleep_fit.predict_interval(pd.DataFrame({"Days": [9]}), effects="typical")
    found = np.quantile(predicted.posterior_predictive["day 9"], [0.025, 0.975])
    np.testing.assert_allclose(found, expected.iloc[0], atol=6)


def test_the_samplers_statistics_have_arvizs_names(sleep_fit):
    names = {"diverging", "energy", "tree_depth", "n_steps", "step_size", "acceptance_rate"}
    assert names <= set(sleep_fit.idata_.sample_stats)
