"""Means, contrasts, statements and simulation."""

import contextlib
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from scipy import stats

import hierlearn as hl
from hierlearn.analysis.statements import Statement
from tests.helpers import ESTIMATORS, SEED, binomial, draws, experiment, normal, small


def test_balanced_means_and_contrasts_are_the_cell_averages():
    data = experiment(20).assign(side=lambda t: np.where(t.index % 2, "l", "r"))
    model = normal("y ~ cond*side + (1|subject)", data, prior_scale=30)
    averages = data.groupby("cond").y.mean()
    np.testing.assert_allclose(hl.means(model, "cond")["mean"], averages, atol=0.03)
    cells = hl.means(model, ["cond", "side"])
    pd.testing.assert_series_equal(
        cells["mean"], data.groupby(["cond", "side"]).y.mean(), atol=0.04, check_names=False
    )
    found = hl.contrasts(model, "cond")
    assert list(found.index) == ["b - a", "c - a", "c - b"]
    np.testing.assert_allclose(
        found["mean"],
        averages[list("bcc")].to_numpy() - averages[list("aab")].to_numpy(),
        atol=0.02,
    )


def test_other_factors_weigh_equally_and_numbers_are_held_where_asked():
    data = experiment().query("cond == 'a' or x > 5.5")
    model = normal("y ~ cond + x + (1|subject)", data, as_written=True)
    base = draws(model, "Intercept") + (draws(model, "cond[b]") + draws(model, "cond[c]")) / 3
    slope = draws(model, "x")
    overall = base + data.x.mean() * slope
    np.testing.assert_allclose(
        hl.means(model, level=0.5).iloc[0],
        [overall.mean(), overall.std(ddof=1), *np.quantile(overall, [0.25, 0.75])],
    )
    np.testing.assert_allclose(
        hl.means(model, "x", at={"x": [0, 10]})["mean"], [base.mean(), (base + 10 * slope).mean()]
    )
    own = hl.means(model, "subject", effects="fitted")["mean"]
    np.testing.assert_allclose(own, overall.mean() + model.group_effects()["mean"])
    with pytest.raises(hl.DataError, match="effects='fitted'"):
        hl.means(model, "subject")
    with pytest.raises(hl.DataError, match="Did you mean 'cond'"):
        hl.means(model, "cnod")


def test_group_rates_come_as_probabilities_of_a_named_success():
    data = pd.DataFrame({"group": ["a", "b"], "won": [600, 700], "lost": [400, 300]})
    model = binomial("cbind(won, lost) ~ 0 + group", data)
    np.testing.assert_allclose(hl.means(model, "group")["mean"], [0.6, 0.7], atol=0.005)
    assert "success = 'won'" in repr(model) and "logit" in repr(model)


def test_means_of_the_cognitive_models(fits):
    learning, data = fits["learning"]
    curve = hl.means(learning, "trial")["mean"]
    np.testing.assert_allclose(curve, learning.predict(data.head(8), "average"), rtol=0.02)
    at_chance, cells = fits["mass_at_chance"]
    found = hl.means(at_chance, "duration", parameter="at_chance")["mean"]
    np.testing.assert_allclose(found, at_chance.prob_at_chance(cells.head(2), "average"), atol=0.02)


def test_an_order_constraints_bayes_factor_matches_its_closed_form():
    data = pd.DataFrame({"cond": list("abc"), "y": [0.0, 1.0, 1.5]})
    model = normal(
        "y ~ 0 + cond", data, priors={"cond": hl.Prior("Normal", sigma=2), "sigma": 1}, draws=10_000
    )
    a, b, c = (stats.norm(0.8 * y, 0.8**0.5) for y in data.y)
    after = b.expect(lambda x: a.cdf(x) * c.sf(x))
    found = hl.probability(model, "cond[a] < cond[b] < cond[c]")
    expected = [after, 1 / 6, 5 * after / (1 - after), 6 * after]
    np.testing.assert_allclose(found[:4].astype(float), expected, rtol=0.05)
    assert found.bound is None


def test_statements_with_odd_names_and_bounds(sleep_fit):
    found = hl.probability(
        sleep_fit, "sd(Days|Subject) / Days > 0.5 & abs(cor(Intercept,Days|Subject)) < 2^-2"
    )
    ratio, correlation = (
        draws(sleep_fit, "sd(Days|Subject)") / draws(sleep_fit, "Days"),
        draws(sleep_fit, "cor(Intercept,Days|Subject)"),
    )
    assert found.posterior == ((ratio > 0.5) & (abs(correlation) < 0.25)).mean()
    sure = hl.probability(sleep_fit, "Days > -20")
    assert (sure.posterior, sure.bound) == (1, "lower") and 30 < sure.bf_vs_complement < 4000
    assert hl.probability(sleep_fit, "Days < -20").bound == "upper"


def test_under_jzs_only_scale_free_statements_have_a_prior(sleep):
    model = normal("Reaction ~ Days", sleep, priors="jzs")
    assert hl.probability(model, "Days > 0").prior == pytest.approx(0.5, abs=0.01)
    with pytest.warns(UserWarning, match="improper"):
        assert np.isnan(hl.probability(model, "Days > 10").bf_vs_complement)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("days > 0", "Did you mean 'Days'"),
        ("Days = 0", "term_tests"),
        ("Days", "Cannot read"),
        ("1 > 0", "names no parameter"),
        ("sigma > 0", "always true"),
        ("__import__('os').mkdir('made') > Days", "not a parameter"),
        ("(" * 5000 + "Days > 0", "at most"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_statements(statement, message, sleep_fit):
    with pytest.raises(hl.FormulaError, match=message):
        hl.probability(sleep_fit, statement)


PIECES = "a b[c] 0 1e999 9 < > <= = ( ) + - * / ^ & | , and log abs ` .".split()


@seed(SEED)
@settings(max_examples=1500, deadline=None, database=None)
@given(st.text() | st.lists(st.sampled_from(PIECES)).map(" ".join))
def test_any_text_gives_a_statement_or_our_own_error(text):
    with contextlib.suppress(hl.FormulaError):
        assert (
            Statement(text, ["a", "b[c]"])
            .holds({"a": np.array([-1.0, 2]), "b[c]": np.zeros(2)})
            .dtype
            == bool
        )


def test_given_values_need_no_fit_and_have_the_stated_moments():
    design = pd.DataFrame({"g": np.arange(8000) // 2, "x": np.arange(8000) % 2})
    model = hl.HierarchicalNormal("y ~ x + (x|g)")
    truth = {
        "Intercept": 5,
        "x": 2,
        "sigma": 1,
        "sd(Intercept|g)": 2,
        "sd(x|g)": 3,
        "cor(Intercept,x|g)": -0.5,
    }
    pairs = hl.simulate(model, design, truth, random_state=SEED).y.to_numpy().reshape(-1, 2)
    np.testing.assert_allclose(pairs.mean(axis=0), [5, 7], atol=0.2)
    np.testing.assert_allclose(np.cov(pairs.T), [[5, 1], [1, 8]], atol=0.7)
    assert list(design) == ["g", "x"] and not hasattr(model, "posterior_")
    with pytest.raises(hl.PriorError, match="Give values for 'x'"):
        hl.simulate(model, design, {"Intercept": 1})
    with pytest.raises(hl.DataError, match="scaled by the response"):
        hl.simulate(model, design, "prior")


def test_simulated_sudden_learners_jump_once():
    design = hl.datasets.make_learning(2000, 1, 6).drop(columns="rt")
    truth = {"start.Intercept": 1, "end.Intercept": 0, "rate.Intercept": 0, "sigma": 1e-6}
    levels = (
        hl.simulate(hl.EstesLearning(series="subject"), design, truth, random_state=SEED)
        .y.round()
        .to_numpy()
        .reshape(-1, 6)
    )
    assert (np.diff(levels) <= 0).all()
    np.testing.assert_allclose(levels.mean(axis=0), 0.5 ** np.arange(6), atol=0.045)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_simulation_leaves_no_state_behind(kind, fits):
    model, data = fits[kind]
    before, name = model.log_density(data), model.posterior_.model.family.response.outcome.name
    state, original = pickle.dumps(model.get_params()), data.copy()
    first, again, other = (hl.simulate(model, data, random_state=own) for own in (1, 1, 2))
    assert first.equals(again) and not first[name].equals(other[name])
    assert first[name].mean() == pytest.approx(data[name].mean(), rel=0.6)
    assert np.isfinite(hl.simulate(small(kind)[0], data, "prior", random_state=SEED)[name]).all()
    np.testing.assert_array_equal(model.log_density(data), before)
    assert data.equals(original) and pickle.dumps(model.get_params()) == state


def test_fitted_means_keep_each_groups_own_nest_covariates_and_cells():
    data = experiment().assign(school=lambda t: t.subject // 110, age=lambda t: t.subject % 7)
    data = data.assign(y=data.y + 5 * data.school + data.age)
    for formula, by in [
        ("y ~ 1 + (1|school/subject)", "subject"),
        ("y ~ C(school) + age + (1|subject)", "subject"),
        ("y ~ 1 + (1|subject:cond)", "cond"),
    ]:
        model = normal(formula, data)
        expected = data.assign(fit=model.predict(data)).groupby(by).fit.mean()
        np.testing.assert_allclose(hl.means(model, by, effects="fitted")["mean"], expected)


def test_nested_and_derived_factors_are_averaged_over_their_real_levels():
    data = experiment().assign(
        high=lambda t: t.x > 6, part=lambda t: t.cond + (t.index % 2).astype(str)
    )
    data = data.assign(y=data.y + 4 * data.high)
    derived, plain = (
        hl.means(normal(f"y ~ cond + {own}", data), data.columns[1:2])
        for own in ("I(x > 6)", "high")
    )
    pd.testing.assert_frame_equal(derived, plain)
    with pytest.warns(UserWarning, match="collinear"):
        nested = normal("y ~ cond/part", data)
    expected = data.assign(fit=nested.predict(data)).groupby("cond").fit.mean()
    np.testing.assert_allclose(hl.means(nested, "cond")["mean"], expected)


def test_a_named_series_keeps_its_transition(fits):
    model, data = fits["learning"]
    found = hl.means(model, ["subject", "item"], effects="fitted", at={"trial": 4})["mean"]
    # predict takes one transition for each draw: an error of up to 0.8% where it is in doubt.
    np.testing.assert_allclose(found, model.predict(data[data.trial == 4]), rtol=0.03)
    assert found.max() > 2 * found.min()


def test_given_values_may_be_a_summary_or_describe_accuracy(sleep, sleep_fit):
    again = hl.simulate(sleep_fit, sleep, sleep_fit.summary()["mean"], random_state=SEED)
    assert again.Reaction.mean() == pytest.approx(sleep.Reaction.mean(), abs=40)
    design = hl.datasets.make_learning(3, 1, 5).drop(columns="rt")
    truth = {"start.Intercept": -30, "rate.Intercept": 30}
    model = hl.EstesLearning(series="subject", priors={"end.Intercept": 30})
    assert list(hl.simulate(model, design, truth).y) == [0, 1, 1, 1, 1] * 3
