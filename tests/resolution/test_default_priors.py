"""Evidence for a term does not depend on things that have no bearing on it."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import BayesianRidge

import hierlearn as hl
from hierlearn.model.prior_draws import prior_draws
from tests import shared
from tests.helpers import SEED, binomial, experiment, normal, with_t

DIFFERENCES = pd.DataFrame({"d": [1.2, 2.4, 1.3, 1.3, 0, 1, 1.8, 0.8, 4.6, 1.4]})


def log_bf(formula, data, term):
    return hl.term_tests(normal(formula, data), terms=term).log_bf[term]


def test_covariates_without_effect_do_not_shrink_a_real_one():
    found = []
    for study in range(25):
        rng = np.random.default_rng([SEED, study])
        data = (
            pd.DataFrame(rng.normal(size=(100, 20)))
            .add_prefix("x")
            .assign(treat=np.arange(100) % 2)
        )
        data["y"] = rng.normal(data.treat)
        found.append(normal("y ~ .", data).summary().loc["treat"])
    found = pd.DataFrame(found)
    assert found["mean"].mean() > 0.8
    assert ((found.lower < 1) & (found.upper > 1)).sum() >= 20  # of a rate of 0.95


def test_a_strong_covariate_does_not_bear_on_a_treatment_of_any_type():
    rng = np.random.default_rng(SEED)
    data = pd.DataFrame({"treat": np.arange(100) % 2, "x": rng.normal(size=100)})
    y = with_t(data, "treat", 3, rng)
    found = [
        log_bf("y ~ treat + x", own.assign(y=y + slope * data.x), "treat")
        for slope in (0, 30)
        for own in (data, data.astype({"treat": bool}))
    ]
    assert found[0] == pytest.approx(found[1], abs=0.05) and found[2] == pytest.approx(
        found[3], abs=0.05
    )
    assert np.ptp(found) < 0.3 and min(found) > np.log(7)


def test_many_correlated_features_predict_as_well_as_bayesian_ridge():
    rng = np.random.default_rng(SEED)
    factors = rng.normal(size=(2060, 5))
    X, y = (
        np.repeat(factors, 10, axis=1) + rng.normal(0, 0.3, (2060, 50)),
        rng.normal(factors.sum(1)),
    )
    ours, theirs = (
        own.fit(X[:60], y[:60]).score(X[60:], y[60:])
        for own in (hl.HierarchicalNormal(random_state=SEED), BayesianRidge())
    )
    assert ours > theirs - 0.05


@pytest.mark.parametrize("lost", [0, 3])
def test_peoples_constants_do_not_bear_on_a_difference_within_them(lost):
    rng = np.random.default_rng(SEED)
    differences = np.sqrt(2) * (stats.zscore(rng.normal(size=24), ddof=1) + 2.5 / np.sqrt(24))
    data = pd.DataFrame({"s": np.arange(48) // 2, "c": ["a", "b"] * 24})
    y, constants = np.outer(differences, [-0.5, 0.5]).ravel(), stats.zscore(rng.normal(size=24))
    found = [
        log_bf(
            "y ~ c + (1|s)",
            data.assign(y=y + sd * constants[data.s]).drop(range(0, 2 * lost, 2)),
            "c",
        )
        for sd in (3, 10, 30)
    ]
    assert np.ptp(found) < 0.2 and (lost or found[0] == pytest.approx(np.log(2.7), abs=0.2))


def test_a_difference_between_people_does_not_shrink_when_they_vary_far_more_than_trials():
    rng = np.random.default_rng(SEED)
    data = pd.DataFrame({"s": np.arange(400) // 10, "group": np.arange(400) // 200})
    data["y"] = rng.normal(
        40 * data.group + 30 * stats.zscore(rng.normal(size=(2, 20)), axis=1).ravel()[data.s]
    )
    assert normal("y ~ group + (1|s)", data).summary().loc["group", "mean"] > 33


@pytest.mark.parametrize(
    "right",
    ["x*z", "x + I(x^2)", "I(x^3) + cond*(I(x^2) + x)", "cond*x*z", "x + z + I(x*z)", "cond*hit"],
)
def test_no_term_test_depends_on_an_origin_a_unit_or_a_label(right):
    data = experiment(6).iloc[7:].assign(z=lambda t: np.exp(np.sin(t.index) + t.x / 4))
    moved = data.assign(x=3 * data.x + 200, z=50 - data.z, hit=7 - 2 * data.hit)
    moved["cond"] = data.cond.map({"a": "z", "b": "m", "c": "n"})
    # As written, since Monte Carlo error decides whether a check at its threshold adds a term.
    fits = (normal(f"y ~ {right}", own, as_written=True) for own in (data, moved[::-1]))
    first, second = map(hl.term_tests, fits)
    np.testing.assert_allclose(first.log_bf, second.log_bf, atol=0.12)


def test_a_mean_is_tested_as_by_the_jzs_t_test():
    """ttestBF gives 17.26."""
    for data, options in ((DIFFERENCES, {}), (DIFFERENCES + 100, {"intercept": 100})):
        table = hl.term_tests(normal("d ~ 1", data), **options)
        assert table.bf["Intercept"] == pytest.approx(17.26, rel=0.04)
        assert table.bf01["Intercept"] == pytest.approx(1 / 17.26, rel=0.04)


@pytest.mark.parametrize(
    ("formula", "priors"),
    [("d ~ 0", None), ("d ~ 1", {"Intercept": 0}), ("d ~ 1", {"Intercept": hl.Prior("Normal")})],
)
def test_no_bayes_factor_rests_on_a_prior_centred_on_the_data(formula, priors):
    models = [normal("d ~ 1", DIFFERENCES), normal(formula, DIFFERENCES, priors=priors)]
    with pytest.raises(hl.ComparisonError, match=r"centred on the data.*term_tests"):
        hl.compare(models, "bayes_factor")


def test_no_prior_probability_rests_on_it_either():
    model = normal("d ~ 1", DIFFERENCES)
    assert hl.probability(model, "Intercept > 0").prior == 0.5
    with pytest.warns(UserWarning, match="centred on the data.*term_tests"):
        found = hl.probability(model, "abs(Intercept) < 1")
    assert np.isnan(found.bf_vs_complement) and 0.02 < found.posterior < 0.2


def test_uncorrelated_slopes_do_not_depend_on_the_reference_level():
    data, found = shared.data("machines"), []
    for order in ("ABC", "BCA", "CAB"):
        data["Machine"] = pd.Categorical(data.Machine, list(order))
        model = normal("score ~ Machine + (Machine||Worker)", data)
        found.append(hl.term_tests(model).log_bf["Machine"])
        assert f"sd(Machine[{order[1]}]|Worker)" in model.summary().index
    assert np.ptp(found) < 0.1


@pytest.mark.parametrize(
    "slopes", ["cond*hit||", "0 + cond + cond:x|", "0 + cond||", "cond + cond:hit|"]
)
def test_group_priors_do_not_depend_on_labels_or_on_a_binary_numbers_coding(slopes):
    data = experiment(8, "abc", 6).iloc[7:]
    moved = data.assign(
        hit=5 - 3 * data.hit, x=data.x - 40, cond=data.cond.map({"a": "z", "b": "m", "c": "n"})
    )
    first, second = (
        hl.log_marginal_likelihood(normal(f"y ~ 1 + ({slopes}subject)", own))
        for own in (data, moved)
    )
    assert first.value == pytest.approx(second.value, abs=0.1)


TASKS = "rt ~ 0 + task + task:inc + (0 + task + task:inc|sub)"


def test_one_tasks_individual_differences_do_not_leak_into_anothers():
    rng = np.random.default_rng(SEED)
    sub, task, inc, _ = np.indices((50, 2, 2, 50)).reshape(4, -1)
    noise = rng.normal(0, 150, (50, 2, 2, 50))
    # Task A's observed effects vary by exactly as much as its noise implies.
    cells = noise.mean(axis=3, keepdims=True)
    exact = stats.zscore(cells[:, 0, 1] - cells[:, 0, 0], ddof=1) * 30
    noise[:, 0, 1] += cells[:, 0, 0] + exact - cells[:, 0, 1]
    rt = rng.normal(700, 80, (50, 2))[sub, task] + inc * (60 + task * rng.normal(0, 40, 50)[sub])
    data = pd.DataFrame({"sub": sub, "task": np.array(["A", "B"])[task], "inc": inc})
    summary = normal(TASKS, data.assign(rt=rt + noise.ravel())).summary()
    assert summary.loc["sd(task[A]:inc|sub)", "lower"] < 4
    assert summary.loc["sd(task[B]:inc|sub)", "lower"] > 15


def test_a_block_with_one_effect_a_level_has_lkj_on_those_effects():
    model = hl.HierarchicalNormal(TASKS).definition.build(shared.data("two_tasks"))
    named = prior_draws(model, 100_000, np.random.default_rng(SEED)).named(model)
    correlation = named["cor(task[flanker]:inc,task[stroop]:inc|sub)"]
    assert model.priors.loc["cor(sub)", "prior"] == "LKJ(eta=2)"
    assert np.mean(abs(correlation) > 0.8) == pytest.approx(
        2 * stats.beta.cdf(0.1, 3, 3), abs=0.002
    )


def test_binomial_terms_have_their_own_priors_too():
    rng = np.random.default_rng(SEED)
    data = pd.DataFrame(rng.normal(size=(400, 12))).add_prefix("x").assign(treat=np.arange(400) % 2)
    data["y"] = rng.logistic(1.5 * data.treat - 0.75) > 0
    wide, alone = (binomial(f, data).summary().loc["treat", "mean"] for f in ("y ~ .", "y ~ treat"))
    assert wide > 0.95 * alone


def test_a_ratio_to_the_mean_has_no_bayes_factor():
    model = normal("y ~ 0 + cond", experiment())
    with pytest.warns(UserWarning, match="centred on the data"):
        assert np.isnan(hl.probability(model, "cond[c] / cond[a] > 1.05").prior)


def test_many_rare_indicators_leave_the_intercepts_prior_among_the_data():
    rng = np.random.default_rng(SEED)
    data = pd.DataFrame(1 * (rng.random((300, 30)) < 0.04)).add_prefix("x")
    model = normal("y ~ .", data.assign(y=rng.normal(3 * data.sum(axis=1))))
    assert model.coef_.mean() == pytest.approx(2.9, abs=0.2)


def test_given_sds_of_uncorrelated_slopes_simulate_the_model_that_is_fitted():
    design = pd.DataFrame({"s": np.arange(8000) // 2, "c": ["u", "v"] * 4000})
    truth = {"Intercept": 0, "c[v]": 0, "sd(Intercept|s)": 2, "sd(c[v]|s)": 2, "sigma": 1e-6}
    data = hl.simulate(hl.HierarchicalNormal("y ~ c + (c||s)"), design, truth, random_state=SEED)
    np.testing.assert_allclose(
        np.cov(data.y.to_numpy().reshape(-1, 2).T), [[4, 2], [2, 4]], atol=0.4
    )
