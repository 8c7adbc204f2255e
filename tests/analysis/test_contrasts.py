"""Contrasts, slopes, weighted means and sum coding against least squares."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import hierlearn as hl
from tests.helpers import SEED, binomial, draws, experiment, normal

WIDE = {name: hl.Prior("Normal", mu=0, sigma=1e4) for name in ("Intercept", ".")} | {"sigma": 1}
CELLS = pd.MultiIndex.from_product([["p", "q"], list("abc")], names=["task", "cond"])


@pytest.fixture(scope="module", params=["balanced", "unbalanced"])
def fitted(request):
    """A fit with a line for each cell, and what least squares says of any weights on them."""
    rng = np.random.default_rng(SEED)
    counts = np.full(6, 12) if request.param == "balanced" else np.array([5, 30, 9, 21, 6, 14])
    cell = np.repeat(np.arange(6), counts)
    x = rng.normal(3 + cell % 2, 1)
    y = 20 + rng.normal(size=6)[cell] + rng.normal(size=6)[cell] * x / 2 + rng.normal(size=len(x))
    data = CELLS[cell].to_frame(index=False).assign(x=x, y=y)
    X = np.hstack([np.eye(6)[cell], np.eye(6)[cell] * x[:, None]])
    covariance = np.linalg.inv(X.T @ X)

    def check(table, levels, at=None, slopes=None):
        levels = np.atleast_2d(levels)
        slopes = levels * (x.mean() if at is None else at) if slopes is None else slopes
        weights = np.hstack([levels, np.atleast_2d(slopes)])
        mean, sd = weights @ covariance @ X.T @ y, np.diag(weights @ covariance @ weights.T) ** 0.5
        assert len(table) == len(mean) and (abs(table["mean"] - mean) < 0.08 * sd).all()
        np.testing.assert_allclose(table["sd"], sd, rtol=0.06)
        if "prob_positive" in table:
            np.testing.assert_allclose(table.prob_positive, special.ndtr(mean / sd), atol=0.035)

    return normal("y ~ task*cond*x", data, priors=WIDE), check


PAIRS, BOTH, TASK = np.array([[-1, 1, 0], [-1, 0, 1], [0, -1, 1]]), [0.5, 0.5], [-1, 1]


def test_each_kind_of_contrast(fitted):
    model, check = fitted
    check(hl.contrasts(model, "cond"), np.kron(BOTH, PAIRS))
    simple = hl.contrasts(model, "task", within="cond")
    assert list(simple.index) == [(cond, "q - p") for cond in "abc"]
    check(simple, np.kron(TASK, np.eye(3)))
    crossed = hl.contrasts(model, ["task", "cond"], interaction=True, at={"x": 1})
    assert crossed.index[0] == "(q - p) x (b - a)"
    check(crossed, np.kron(TASK, PAIRS), at=1)
    check(hl.contrasts(model, "task", within="cond", interaction=True), np.kron(TASK, PAIRS))
    planned = {"a": -1, "b": 0.5, "c": 0.5}
    check(hl.contrasts(model, "cond", "task", weights=planned), np.kron(np.eye(2), [-1, 0.5, 0.5]))
    named = {"corner": {("q", "c"): 1, ("p", "a"): -1}}
    check(hl.contrasts(model, ["task", "cond"], weights=named).loc[["corner"]], [-1, 0, 0, 0, 0, 1])


def test_slopes(fitted):
    model, check = fitted
    check(hl.slopes(model, "x"), np.zeros(6), slopes=np.full(6, 1 / 6))
    check(hl.slopes(model, "x", "cond"), np.zeros((3, 6)), slopes=np.kron(BOTH, np.eye(3)))


def test_averages_over_a_weighted_table(fitted):
    model, check = fitted
    people = pd.DataFrame({"cond": list("abcc"), "x": [1, 2, 3, 5], "n": [1, 2, 3, 4]})
    levels, slopes = np.array([1, 2, 7]) / 10, np.array([1, 4, 29]) / 10
    each = (np.kron(np.eye(2), own) for own in (levels, slopes))
    check(hl.means(model, "task", data=people, weights="n"), next(each), slopes=next(each))
    found = hl.contrasts(model, "task", data=people, data_weights=people.n)
    check(found, np.kron(TASK, levels), slopes=np.kron(TASK, slopes))
    found = hl.slopes(model, "x", data=people.assign(task="p"), weights="n")
    check(found, np.zeros(6), slopes=np.kron([1, 0], levels))
    regions = hl.means(model, "region", people.assign(task="q", region=list("NNSS")), "n")
    check(regions.loc[["S"]], [0, 0, 0, 0, 0, 1], at=29 / 7)


def test_ratios_and_draws(fitted):
    model, _ = fitted
    cells = hl.means(model, ["task", "cond"], draws=True)
    found = hl.contrasts(model, "task", within="cond", ratio=True, draws=True)
    np.testing.assert_allclose(found, cells["q"] / cells["p"])
    twice = hl.contrasts(model, ["task", "cond"], interaction=True, ratio=True)
    expected = (cells["q"] / cells["p"]).eval("b / a")
    assert twice["mean"]["(q / p) x (b / a)"] == pytest.approx(expected.mean())
    assert twice.prob_positive.iloc[0] == pytest.approx((expected > 1).mean())
    found = hl.probability(cells, "q, b > p, b and p, a > 20")["posterior"]
    assert found == ((cells["q", "b"] > cells["p", "b"]) & (cells["p", "a"] > 20)).mean()


def test_sum_coding_gives_main_effects(fitted):
    model, check = fitted
    table = model.summary(coding="sum")
    check(table.loc[["Intercept"]], np.full(6, 1 / 6))
    check(table.loc[["task[q]"]], np.kron(TASK, np.full(3, 1 / 3)))
    check(table.loc[["cond[b]", "cond[c]"]], np.kron(BOTH, PAIRS[:2]))
    check(table.loc[["task[q]:cond[c]"]], np.kron(TASK, PAIRS[1]))
    check(table.loc[["x"]], np.zeros(6), slopes=np.full(6, 1 / 6))
    shown = hl.plots.coefficients(model, ["task[q]"]).axes[0]
    assert shown.lines[0].get_xdata()[0] == pytest.approx(table["mean"]["task[q]"])


def test_slopes_through_a_link_and_a_transform():
    data = experiment().assign(x=lambda t: t.x.abs())
    model = binomial("hit ~ log(x) + (1|subject)", data, as_written=True)
    a, b = (draws(model, name) for name in ("Intercept", "log(x)"))
    found = hl.slopes(model, "x", "x", at={"x": [1e-5, 6]}, effects="typical", draws=True)
    for x in (1e-5, 6):
        np.testing.assert_allclose(found[x], stats.logistic.pdf(a + b * np.log(x)) * b / x, 1e-5)
    with pytest.raises(hl.DataError, match="no slope"):
        hl.slopes(model, "subject")


def test_an_interaction_that_the_model_lacks_has_no_sign():
    model = normal("y ~ cond + hit", experiment())
    found = hl.contrasts(model, ["cond", "hit"], interaction=True)
    assert (found == 0).all(axis=None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"interaction": True}, "needs two"),
        ({"within": "cond"}, "twice"),
        ({"weights": {"a": 1, "z": -1}}, "no condition 'z'"),
        ({"weights": {"a": 1}, "ratio": True}, "both signs"),
        ({"weights": {"a": -1, "b": 0.33, "c": 0.66}}, "sum to -0.01"),
        ({"data": pd.DataFrame({"task": "p", "x": [1, None]})}, "lack 'x'"),
        ({"data_weights": "n"}, "pass data="),
    ],
)
def test_refusals(fitted, options, message):
    with pytest.raises(hl.HierlearnError, match=message):
        hl.contrasts(fitted[0], "cond", **options)


def test_the_probability_of_one_groups_effect(sleep_fit):
    found = hl.probability(sleep_fit, "Days + Days|Subject[335] > 0")
    total = (
        draws(sleep_fit, "Days")
        + sleep_fit.idata_.posterior["Days|Subject"].sel(Subject=335).values.ravel()
    )
    assert found["posterior"] == (total > 0).mean() and found["prior"] == pytest.approx(
        0.5, abs=0.01
    )


@pytest.mark.parametrize("t", [0.5, 6])
def test_one_sided_tests_match_quadrature(t):
    rng, n = np.random.default_rng(SEED), 20
    noise = rng.normal(size=(2, n))
    noise = (noise - noise.mean(axis=1, keepdims=True)) / noise.std(axis=1, ddof=1, keepdims=True)
    y = noise + np.array([[0], [t * np.sqrt(2 / n)]])
    model = normal(
        "y ~ g", pd.DataFrame({"g": np.repeat(["a", "b"], n), "y": y.ravel()}), priors="jzs"
    )
    for alternative, sign in (("greater", 1), ("less", -1)):
        expected = integrate.quad(
            lambda d, sign=sign: (
                stats.nct.pdf(t, 2 * n - 2, sign * d * np.sqrt(n / 2))
                * stats.halfcauchy.pdf(d, scale=0.5**0.5)
            ),
            0,
            6 if sign > 0 else 1.2,
        )[0]
        table = hl.term_tests(model, alternative=alternative)
        assert table.log_bf.g == pytest.approx(
            np.log(expected / stats.t.pdf(t, 2 * n - 2)), abs=0.12
        )
    assert max(map(len, str(table).splitlines())) <= 100 and table.full.g in str(table)


def test_the_slope_of_an_exposure_is_the_rate_at_any_size():
    table = pd.DataFrame({"pop": np.geomspace(10, 1e7, 40)})
    table["k"] = np.random.default_rng(SEED).poisson(0.01 * table["pop"])
    model = hl.HierarchicalCount("k ~ offset(log(pop))", random_state=SEED).fit(table)
    rate = np.exp(draws(model, "Intercept"))
    for options in ({}, {"data": table}, {"at": {"pop": 10}}):
        np.testing.assert_allclose(
            hl.slopes(model, "pop", draws=True, **options).overall, rate, 1e-6
        )


@pytest.mark.parametrize(
    ("term", "x", "derivative"),
    [("log(1000 - x)", 999.999, -1000), ("sqrt(x - 5)", 5.0001, 50), ("I(1 / x)", 0.001, -1e6)],
)
def test_a_step_stays_inside_the_functions_domain(term, x, derivative):
    table = pd.DataFrame(
        {"x": np.linspace(6, 990, 30), "y": np.random.default_rng(SEED).normal(size=30)}
    )
    model = normal(f"y ~ {term}", table, as_written=True)
    found = hl.slopes(model, "x", at={"x": x}, draws=True).overall
    np.testing.assert_allclose(
        found, derivative * model.posterior_.draws.coefficients["mean"][1], 1e-4
    )


def test_weights_for_rows_are_sent_to_data_weights(sleep, sleep_fit):
    with pytest.raises(hl.HierlearnError, match="data_weights"):
        hl.contrasts(sleep_fit, "Days", data=sleep.assign(share=1), weights="share")


def test_given_rows_need_no_grid_of_the_other_factors():
    rng = np.random.default_rng(SEED)
    data = pd.DataFrame(rng.choice(list("abcd"), (300, 8)), columns=list("ABCDEFGH"))
    model = normal("y ~ .", data.assign(y=rng.normal(size=300)), as_written=True)
    found = hl.contrasts(model, "A", data=data.drop(columns="A"))["mean"]["b - a"]
    assert found == pytest.approx(model.coef_[0])
