"""Means, labels and tables say what a reader takes them to say."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import hierlearn as hl
from tests import shared
from tests.helpers import SEED, binomial, draws, experiment, hasty, normal


def test_the_interval_of_a_lognormal_mean_carries_the_uncertainty_of_its_variance():
    covered = 0
    for study in range(60):
        y = np.random.default_rng([SEED, study]).lognormal(0, 2, 100)
        model = normal("log(y) ~ 1", pd.DataFrame({"y": y}))
        found = hl.means(model).iloc[0]
        covered += found["lower"] < np.exp(2) < found["upper"]
    exact = np.exp(draws(model, "Intercept") + draws(model, "sigma") ** 2 / 2)
    np.testing.assert_allclose(found[["lower", "upper"]], np.quantile(exact, [0.025, 0.975]))
    assert covered >= 52 and found["sd"] == pytest.approx(exact.std(), rel=0.1)


def test_a_logged_mean_stays_finite_with_two_groups():
    found = hl.means(normal("log(y) ~ cond + (1|subject)", experiment(2)), "cond")
    assert (
        np.isfinite(found).all(axis=None) and found["mean"].between(found.lower, found.upper).all()
    )


@pytest.mark.filterwarnings("ignore:The design is collinear")
def test_a_formulas_nesting_is_kept():
    plots = {"region": ["low"] * 2 + ["high"] * 4, "plot": ["p1", "p2", "p1", "p2", "p3", "p4"]}
    data = pd.DataFrame(plots | {"y": [10, 12, 20, 22, 40, 42.0]}).loc[np.arange(60) // 10]
    data["y"] += np.resize([-0.5, 0.5], 60)
    model = normal("y ~ region/plot", data)
    np.testing.assert_allclose(hl.means(model, "region")["mean"], [31, 11], atol=0.1)
    assert hl.means(model)["mean"].item() == pytest.approx(21, abs=0.1)
    assert len(hl.means(model, ["region", "plot"])) == 6
    level = normal("y ~ region/plot", data.assign(y=data.y + 20 * (data.region == "low")))
    assert hl.term_tests(level).bf["region"] < 0.5 < 1e6 < hl.term_tests(model).bf["region"]


@pytest.mark.filterwarnings("ignore:The design is collinear")
@pytest.mark.parametrize(("fit", "response"), [(normal, "y"), (binomial, "hit")])
def test_whatever_needs_an_empty_cell_is_not_estimable(fit, response):
    data = experiment().assign(side=["l", "r"] * 72).query("not (cond == 'c' and side == 'r')")
    model = fit(f"{response} ~ cond*side", data)
    cells = hl.means(model, ["cond", "side"])
    assert list(cells.estimable) == [True] * 5 + [False] == list(cells["mean"].notna())
    assert list(hl.means(model, "cond").estimable) == [True, True, False]
    assert list(hl.contrasts(model, "cond").estimable) == [True, False, False]
    assert "estimable" not in hl.contrasts(model, "cond", at={"side": "l"})
    assert "estimable" not in hl.means(fit(f"{response} ~ cond + side", data), ["cond", "side"])


def test_a_population_mean_has_no_more_spread_than_its_posterior():
    rng = np.random.default_rng(SEED)
    data = pd.DataFrame(
        {"g": range(2000), "k": rng.binomial(50, special.expit(rng.normal(-5, 2, 2000)))}
    )
    model = binomial("p(k, 50) ~ 1 + (1|g)", data)
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)
    logits = draws(model, "Intercept")[:, None] + np.outer(draws(model, "sd(Intercept|g)"), nodes)
    exact, found = special.expit(logits) @ weights / weights.sum(), hl.means(model).iloc[0]
    assert found["sd"] == pytest.approx(exact.std(), rel=0.02)
    assert found["mean"] == pytest.approx(exact.mean(), abs=0.05 * exact.std())


def test_correct_is_the_success_and_every_table_says_so():
    data = shared.data("lexdec")
    model = binomial("Correct ~ Frequency + (1|Subject)", data)
    assert hl.means(model)["mean"].item() == pytest.approx(0.96, abs=0.01)
    assert model.summary().loc["Frequency", "lower"] > 0
    assert (
        list(model.classes_) == ["correct", "incorrect"] and model.predict_proba(data)[0, 0] > 0.9
    )
    for table in (
        model.summary(),
        model.group_effects(),
        model.predict_parameters(data.head()),
        hl.means(model),
        hl.contrasts(model, "Frequency", at={"Frequency": [3, 6]}),
        hl.term_tests(model),
    ):
        assert "success = 'correct'" in str(table)


@pytest.mark.parametrize(
    ("labels", "dtype", "given", "expected"),
    [
        (("HIT", "Miss"), object, None, "HIT"),
        (("correct", "incorrect"), "category", None, "correct"),
        (("Seen", "not seen"), object, None, "Seen"),
        (("correct", "error"), object, None, "correct"),
        (("correct", "timeout"), object, None, "correct"),
        (("no error", "error"), object, None, "no error"),
        (("old", "young"), object, None, "young"),
        (("left", "right"), object, None, "right"),
        (("yes", "no"), pd.CategoricalDtype(["yes", "no"]), None, "no"),
        (("hit", "miss"), object, "miss", "miss"),
        ((1, 0), int, 0, 0),
    ],
)
def test_which_label_is_the_success(labels, dtype, given, expected):
    data = pd.DataFrame({"y": pd.Series([labels[0]] * 30 + [labels[1]] * 3).astype(dtype)})
    model = hasty(hl.HierarchicalBinomial("y ~ 1", success=given), data)
    assert model.success_ == expected and (model.intercept_ > 0) == (expected == labels[0])
    assert model.predict(data)[0] == labels[0]
    with pytest.raises(hl.DataError, match="success='other' is not a value"):
        model.set_params(success="other").fit(data)


def test_labels_are_simulated_without_a_fit():
    design = pd.DataFrame({"x": np.arange(400)})
    blank = design.assign(y=pd.Categorical([None] * 400, ["correct", "incorrect"]))
    for model, X in (
        (hl.HierarchicalBinomial("y ~ 1"), blank),
        (hl.HierarchicalBinomial("y ~ 1", success="correct"), design),
    ):
        assert (
            hl.simulate(model, X, {"Intercept": 3}, random_state=SEED).y == "correct"
        ).mean() > 0.9


def test_shrinkage_adds_cell_means_too():
    data = experiment().assign(half=lambda t: t.subject > 118, y=lambda t: t.y + 20 * t.half)
    lines = hl.plots.shrinkage(normal("y ~ 0 + half + (1|subject)", data)).axes[0].lines
    np.testing.assert_allclose(
        lines[1].get_ydata(), np.sort(data.groupby("subject").y.mean()), atol=0.01
    )


def test_shrinkage_draws_each_person_around_their_own_group():
    data = shared.data("naming")
    model = normal("log(rt) ~ task*stimulus + (stimulus|id)", data)
    lines = {
        own.get_label()[:9]: own.get_ydata() for own in hl.plots.shrinkage(model).axes[0].lines
    }
    cells = np.log(data.rt).groupby([data.id, data.stimulus]).mean().unstack()
    np.testing.assert_allclose(lines["Unpooled"], np.sort(cells.word - cells.nonword), atol=0.02)
    np.testing.assert_allclose(np.unique(lines["Populatio"].round(6)), [-0.31, -0.05], atol=0.015)


@pytest.mark.filterwarnings("ignore::hierlearn.ReliabilityWarning")
@pytest.mark.parametrize("method", ["loo", "waic", "kfold"])
@pytest.mark.parametrize(("fit", "response"), [(normal, "y"), (binomial, "hit")])
def test_seeds_differ_by_their_monte_carlo_error_and_share_their_weight(fit, response, method):
    models = [
        fit(f"{response} ~ x + (1|subject)", experiment(), random_state=10 * SEED + i)
        for i in range(8)
    ]
    table = hl.compare(models, method, cv=3 if method == "kfold" else None)
    np.testing.assert_allclose(table.stacking_weight, 1 / 8)
    errors = table[f"elpd_{method}_diff_se"].iloc[1:]
    assert (table[f"elpd_{method}_diff"].iloc[1:] > -4 * errors).all()
    assert errors.mean() < 8 * table[f"elpd_{method}"].std()


def test_each_method_has_its_own_reliability(sleep_fit):
    with pytest.warns(hl.ReliabilityWarning, match="waic"):
        row = sleep_fit.compare(method=["loo", "waic", "bayes_factor"]).iloc[0]
    assert (
        row.loo_reliable and row.bayes_factor_reliable and not (row.waic_reliable or row.reliable)
    )


def test_a_shape_without_a_mean_is_reported_by_a_number_that_repeats(fits):
    table = pd.DataFrame({"y": stats.poisson.ppf(np.linspace(0.001, 0.999, 400), 6)})
    models = [hl.HierarchicalCount("y ~ 1", random_state=SEED + k).fit(table) for k in range(3)]
    rows = pd.DataFrame([model.summary().loc["shape"] for model in models])
    assert (rows.max() / rows.min())[["mean", "sd"]].max() < 1.6
    assert rows["mean"].iloc[0] == np.median(draws(models[0], "shape"))
    assert "median" in str(models[0].summary())
    dispersed = table.assign(y=stats.nbinom.ppf(np.linspace(0.001, 0.999, 400), 2, 0.3))
    model = models[0].fit(dispersed)
    assert model.summary().loc["shape", "mean"] == pytest.approx(draws(model, "shape").mean())


def test_term_tests_print_in_the_users_own_words():
    table = experiment(levels="ab", repeats=6).assign(dose=lambda t: np.where(t.cond == "a", 0, 32))
    printed = " ".join(str(hl.term_tests(binomial("hit ~ C(dose) + (1|subject)", table))).split())
    assert "(a slope of C(dose) for each subject)" in printed and "scale(" not in printed
    assert "success: hit is 1" in printed
