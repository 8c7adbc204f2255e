"""Predictions and reports, against the draws worked out by hand."""

from copy import copy
from dataclasses import replace

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.model_selection import GroupKFold, cross_val_score

import hierlearn as hl
from tests.helpers import ESTIMATORS, SEED, binomial, draws, experiment, hasty, normal

NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(60)
WEIGHTS /= WEIGHTS.sum()


def test_known_groups_keep_their_effects_and_new_ones_are_integrated(sleep_fit):
    rows = pd.DataFrame({"Days": [4, 4], "Subject": [309, 999], "Reaction": [230.0, 400.0]})
    fixed, sigma = (
        draws(sleep_fit, "Intercept") + 4 * draws(sleep_fit, "Days"),
        draws(sleep_fit, "sigma"),
    )
    own = draws(sleep_fit, "Intercept|Subject")[:, 1] + 4 * draws(sleep_fit, "Days|Subject")[:, 1]
    a, b, r = (draws(sleep_fit, name) for name in sleep_fit.summary().index[2:5])
    each = stats.norm(
        [fixed + own, fixed], [sigma, np.sqrt(sigma**2 + a**2 + 8 * r * a * b + 16 * b**2)]
    )
    np.testing.assert_allclose(sleep_fit.predict(rows), each.mean().mean(axis=1))
    np.testing.assert_allclose(
        sleep_fit.log_density(rows), np.log(each.pdf(rows[["Reaction"]]).mean(axis=1))
    )
    ends = sleep_fit.predict_interval(rows, level=0.8)
    np.testing.assert_allclose(
        [each.cdf(ends[[end]]).mean(axis=1) for end in ends], [[0.1] * 2, [0.9] * 2]
    )
    for effects in ("typical", "average"):
        np.testing.assert_allclose(sleep_fit.predict(rows[["Days"]], effects), fixed.mean())


@pytest.mark.parametrize(
    ("function", "undo"),
    [("log", np.exp), ("log2", np.exp2), ("log10", lambda x: 10**x), ("log1p", np.expm1)],
)
def test_a_logged_response_is_predicted_and_scored_in_its_own_units(function, undo, sleep):
    model = normal(f"{function}(Reaction) ~ 1 + (1|Subject)", sleep)
    grid = pd.DataFrame({"Reaction": np.linspace(50, 1200, 1151), "Subject": 0})
    density = np.exp(model.log_density(grid))
    assert density.sum() == pytest.approx(1, abs=1e-3)
    assert model.predict(grid[:1])[0] == pytest.approx(density @ grid.Reaction, rel=2e-3)
    middle = model.predict_interval(grid[:1], level=1e-6).lower[0]
    assert middle == pytest.approx(undo(model.intercept_), rel=2e-3)


def test_typical_and_average_people_differ_as_quadrature_says():
    design = experiment(40, "ab", 10)
    truth = {"Intercept": 1.0, "cond[b]": 1.0, "sd(Intercept|subject)": 2.0}
    formula = "hit ~ cond + (1|subject)"
    model = binomial(
        formula, hl.simulate(hl.HierarchicalBinomial(formula), design, truth, random_state=SEED)
    )
    linear = draws(model, "Intercept") + draws(model, "cond[b]")
    average = (
        special.expit(linear[:, None] + draws(model, "sd(Intercept|subject)")[:, None] * NODES)
        @ WEIGHTS
    ).mean()
    new = pd.DataFrame({"cond": ["b", "b"], "subject": [-1, -2], "hit": 1})
    assert model.predict_proba(new, "typical")[0, 1] == pytest.approx(special.expit(linear).mean())
    np.testing.assert_allclose(model.predict_proba(new)[:, 1], average, atol=0.003)
    np.testing.assert_allclose(model.log_density(new), np.log(average), atol=0.003)
    assert hl.means(model, "cond").loc["b", "mean"] == pytest.approx(average, abs=0.003)
    assert hl.means(model, "cond", effects="typical").loc["b", "mean"] > average + 0.03


def test_a_new_subject_is_integrated_on_known_items_and_its_rows_share_a_draw():
    data = experiment(12, "abc", 6)
    model = binomial("hit ~ 1 + (1|subject) + (1|cond)", data)
    linear = draws(model, "Intercept") + draws(model, "Intercept|cond")[:, 2]
    spread = draws(model, "sd(Intercept|subject)")
    expected = (special.expit(linear[:, None] + spread[:, None] * NODES) @ WEIGHTS).mean()
    new = pd.DataFrame({"subject": -1 - np.arange(20_000) // 200, "cond": "c"})
    assert model.predict_proba(new.head(1))[0, 1] == pytest.approx(expected, abs=0.003)
    # Were each row drawn alone, the subjects' rates would have an SD of at most 0.035.
    rates = hl.simulate(model, new, random_state=SEED).groupby("subject").hit.mean()
    assert rates.std() > 0.05
    folds = GroupKFold(3).split(data, groups=data.subject)
    assert (cross_val_score(model, data, cv=folds, scoring=hl.log_score) > -1.2).all()


def test_counts_predict_successes_with_an_interval(frogs):
    model = binomial("p(surv, density) ~ 1", frogs)
    chance, row = special.expit(draws(model, "Intercept")), pd.DataFrame({"density": [30]})
    below = stats.binom.cdf(np.arange(31)[:, None], 30, chance).mean(axis=1)
    assert model.predict(row)[0] == pytest.approx(30 * chance.mean())
    assert list(model.predict_interval(row, 0.9).iloc[0]) == list(
        np.searchsorted(below, [0.05, 0.95])
    )


def test_counts_and_single_trials_give_one_posterior():
    trials = experiment().iloc[7:].assign(x=lambda t: t.x.round() % 3)
    counts = trials.groupby(["subject", "cond", "x"]).hit.agg(k="sum", n="size").reset_index()
    right = "cond + x + (x|subject)"
    a, b = binomial(f"hit ~ {right}", trials), binomial(f"p(k, n) ~ {right}", counts)
    pd.testing.assert_frame_equal(a.priors_, b.priors_)
    assert ((a.summary() - b.summary())["mean"].abs() < 0.12 * a.summary()["sd"]).all()
    orders = np.log(special.comb(counts.n, counts.k)).sum()
    values = [hl.log_marginal_likelihood(model).value for model in (a, b)]
    assert values[0] + orders == pytest.approx(values[1], abs=0.08)
    with pytest.raises(hl.ComparisonError, match="counts and the other single trials"):
        hl.compare([a, b])


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_rows_prediction_does_not_depend_on_its_batch(kind, fits):
    model, data = fits[kind]
    rows = pd.concat([data.head(6), data.tail(6).assign(subject=-1)]).sample(
        frac=1, random_state=SEED
    )
    for method in (model.predict, model.predict_interval, model.predict_parameters):
        alone = np.concatenate(
            [np.asarray(method(rows.iloc[[i]]), float) for i in range(len(rows))]
        )
        np.testing.assert_allclose(np.asarray(method(rows), float), alone, rtol=1e-8)


@pytest.mark.filterwarnings("ignore::hierlearn.ReliabilityWarning")
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_threads_change_no_result(kind, fits, monkeypatch):
    monkeypatch.setattr("hierlearn.prediction.population.NUMBERS_PER_CHUNK", 20_000)
    model, data = copy(fits[kind][0]), fits[kind][1]
    rows, found = pd.concat([data.head(16), data.tail(16).assign(subject=-1)]), []
    for threads in (1, 3):
        settings = replace(model.posterior_.settings, n_jobs=threads)
        model.posterior_ = replace(model.posterior_, settings=settings)
        found.append(
            [
                *model.predict(rows, return_std=True),
                model.predict_interval(rows).to_numpy(),
                model.predict_draws(rows, "response", random_state=SEED),
                model.log_density(data),
                hl.loo(model, max_refits=0).pointwise,
            ]
        )
    np.testing.assert_equal(*found)


def test_an_unseen_fixed_level_names_the_column_and_the_level():
    table = pd.DataFrame({"word": list("abcdefghij"), "y": np.arange(10.0)})
    with pytest.raises(hl.DataError, match="'word' has the level 'j'"):
        hasty(hl.HierarchicalNormal("y ~ word"), table[:5]).predict(table[5:])


def test_reports(sleep_fit):
    summary = sleep_fit.summary(level=0.9)
    theirs = az.summary(
        sleep_fit.idata_, var_names=list(summary.index), ci_prob=0.9, round_to="none"
    )
    theirs = theirs.rename(columns={"eti90_lb": "lower", "eti90_ub": "upper"})
    columns = ["mean", "sd", "lower", "upper", "ess_bulk", "r_hat"]
    np.testing.assert_allclose(summary[columns], theirs.loc[summary.index, columns], rtol=1e-3)
    assert (sleep_fit.intercept_, *sleep_fit.coef_) == pytest.approx(tuple(summary["mean"][:2]))
    effects = sleep_fit.group_effects()
    assert list(effects) == ["group", "level", "term", "mean", "sd", "lower", "upper"]
    assert effects.set_index(["level", "term"]).loc[(309, "Days"), "mean"] < -5
    assert "180 rows, 18 Subject; converged" in repr(sleep_fit)


def test_the_notebook_display_escapes_users_text(sleep):
    model = hasty(
        hl.HierarchicalNormal("Reaction ~ `<script>`"), sleep.rename(columns={"Days": "<script>"})
    )
    for html in (model._repr_html_(), model._repr_mimebundle_()["text/html"]):
        assert "<script>" not in html and "&lt;script&gt;" in html and "r_hat" in html
