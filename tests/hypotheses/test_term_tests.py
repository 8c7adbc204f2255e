"""A term's test asks the question that its contrast does, with the slopes that it needs."""

import numpy as np
import pandas as pd
import pytest

import hierlearn as hl
from tests import shared
from tests.helpers import SEED, binomial, experiment, normal, with_t


def two_by_two(sizes):
    cells = np.repeat(np.arange(4), sizes)
    return pd.DataFrame({"a": cells // 2 - 0.5, "b": cells % 2 - 0.5}).assign(
        ab=lambda t: t.a * t.b
    )


def labelled(data):
    return data.assign(a=np.where(data.a > 0, "p", "q"), b=np.where(data.b > 0, "u", "v"))


def test_an_interaction_does_not_bear_on_a_main_effect():
    data = two_by_two(25)
    y = with_t(data, "a", 4, np.random.default_rng(SEED))
    found = [
        hl.term_tests(normal("y ~ a*b", labelled(data).assign(y=y + size * data.ab))).log_bf["a"]
        for size in (0, 2, 8)
    ]
    assert np.ptp(found) < 0.25 and min(found) > np.log(100)


@pytest.mark.parametrize("coded", [labelled, lambda t: t + 0.5])
def test_an_unbalanced_crossover_has_no_main_effect(coded):
    data = two_by_two([80, 20, 80, 20])
    y = with_t(data, "a", 0, np.random.default_rng(SEED)) + 4 * data.ab
    table = hl.term_tests(normal("y ~ a*b", coded(data).assign(y=y)))
    assert table.bf["a"] < 0.5 and table.bf["a:b"] > 1e6
    assert table.null["a"] == "y ~ 1 + a + b + a:b, with a at 0 on average"
    assert ("weigh equally" in table.note["a"]) == (coded is not labelled)


def test_a_factor_is_tested_where_contrasts_hold_a_number():
    rng = np.random.default_rng(SEED)
    a = np.arange(200) < 40
    x = rng.normal(10 + 2 * a, 1 + a)
    data = pd.DataFrame({"a": a, "x": x, "ax": a * (x - x.mean())})
    model = normal("y ~ a*x", data.assign(y=with_t(data, "a", 0, rng) + 3 * data.ax))
    assert (
        abs(hl.contrasts(model, "a")["mean"].item()) < 0.05 and hl.term_tests(model).bf["a"] < 0.5
    )


def test_peoples_differences_in_an_effect_are_no_evidence_for_it():
    s, c, _ = np.indices((30, 2, 200)).reshape(3, -1)
    found = []
    for study in range(20):
        rng = np.random.default_rng([SEED, study])
        y = rng.normal(rng.normal(600, 80, 30)[s] + (c - 0.5) * rng.normal(0, 50, 30)[s], 150)
        model = normal(
            "y ~ c + (1|s)", pd.DataFrame({"s": s, "c": np.array(["a", "b"])[c], "y": y})
        )
        found.append([hl.term_tests(model, slopes=own).iloc[0] for own in ("auto", "as_written")])
    auto, written = (pd.DataFrame(own) for own in zip(*found, strict=True))
    assert (auto.bf > 10).sum() <= 1 and written.log_bf.std() > 2 * auto.log_bf.std()
    assert auto.note.iloc[0] == "both models got a slope for c within s"
    assert "has no slope there" in written.note.iloc[0]


@pytest.mark.parametrize(
    ("formula", "term", "added"),
    [
        ("y ~ cond + (1|subject)", "cond", "(1|subject:cond)"),
        ("y ~ x + (cond|subject)", "x", "(0 + scale(x)|subject)"),
        ("y ~ side + (1|subject)", "side", "(0 + scale(side == 'r')|subject)"),
        ("y ~ x + I(x^2) + (x|subject)", "I(x^2)", "(0 + scale(scale(x)^2)|subject)"),
        ("y ~ half*side + (1|subject)", "half:side", "(0 + scale(side == 'r')|subject)"),
    ],
)
def test_the_table_shows_the_two_models_that_were_compared(formula, term, added):
    data = experiment(10).assign(side=["l", "r"] * 60, half=lambda t: t.subject > 115)
    row = hl.term_tests(normal(formula, data)).loc[term]
    assert added in row.full and added in row.null
    full, null = (
        hl.log_marginal_likelihood(normal(own, data)).value for own in row[["full", "null"]]
    )
    assert row.log_bf == pytest.approx(full - null, abs=0.08)


@pytest.mark.parametrize(
    "groups",
    [
        "(cond + x|subject)",
        "(0 + cond|subject) + (0 + x|subject)",
        "(1|subject/cond)",
        "(x|subject) + (1|cell)",
    ],
)
def test_a_slope_is_recognised_however_it_is_written(groups):
    data = experiment(6).assign(cell=lambda t: t.index // 4)
    table = hl.term_tests(normal(f"y ~ cond + {groups}", data))
    assert table.note["cond"] == ""


def test_a_design_with_one_row_a_cell_lacks_no_slope():
    formula = "rt ~ C(angle)*noise + (1|id) + (1|id:angle) + (1|id:noise)"
    model = normal(formula, shared.data("angles"))
    assert not hl.term_tests(model).note.any()
    assert (hl.term_tests(model, slopes="as_written").bf > 100).all()


def test_counts_are_replication():
    cells = experiment(10, "ab").groupby(["subject", "cond"], as_index=False).hit.sum()
    assert (
        "got a slope"
        in hl.term_tests(binomial("p(hit, 4) ~ cond + (1|subject)", cells)).note["cond"]
    )


def test_jzs_tests_are_those_of_anova_bf():
    """anovaBF(RT ~ shape*color + ID, whichRandom = "ID", whichModels = "top")."""
    model = normal("RT ~ shape*color + (1|ID)", hl.datasets.load_puzzles(), priors="jzs")
    found = hl.term_tests(model, slopes="as_written").log_bf
    np.testing.assert_allclose(found, [1.41, 1.43, -0.97], atol=0.1)
    assert hl.term_tests(model).reliable.all()


def test_a_main_effect_that_needs_an_empty_cell_is_marked():
    data = labelled(two_by_two([10, 10, 10, 0])).assign(
        y=np.random.default_rng(SEED).normal(size=30)
    )
    with pytest.warns(UserWarning, match="collinear"):
        model = normal("y ~ a*b", data)
    with pytest.warns(hl.ReliabilityWarning, match="not estimable"):
        assert not hl.term_tests(model).reliable.any()


def test_cell_means_with_different_priors_have_no_null():
    priors = {f"cond[{own}]": hl.Prior("Normal", mu=9 + i) for i, own in enumerate("abc")}
    with pytest.warns(hl.ReliabilityWarning, match="what its null's should be"):
        table = hl.term_tests(normal("y ~ 0 + cond + x", experiment(), priors=priors))
    assert list(table.log_bf.isna()) == [True, False]


def test_the_means_of_a_cognitive_model_are_tested_only_when_asked(fits):
    model = fits["recognition"][0]
    with pytest.raises(hl.ComparisonError, match="intercept="):
        hl.term_tests(model)
    assert list(hl.term_tests(model, intercept=0, parameter="new").index) == ["new.Intercept"]


def test_peoples_differences_in_another_effect_do_not_bear_on_a_test():
    rng = np.random.default_rng(SEED)
    s, a, b, _ = np.indices((20, 2, 2, 3)).reshape(4, -1)
    y, slopes = (
        rng.normal(rng.normal(size=20)[s] + 0.4 * b, 0.3),
        rng.normal(size=20)[s] * (a - 0.5),
    )
    fits = (
        normal("y ~ a*b + (1|s)", pd.DataFrame({"s": s, "a": a, "b": b, "y": y + sd * slopes}))
        for sd in (0.5, 5)
    )
    found = [hl.term_tests(own, terms="b").log_bf["b"] for own in fits]
    assert np.ptp(found) < 1 and min(found) > 5


def test_a_lost_row_does_not_cost_three_waves_their_slope():
    data = experiment(10, "abc", 1).assign(time=lambda t: t.index % 3).drop(index=1)
    assert "got a slope" in hl.term_tests(normal("y ~ time + (1|subject)", data)).note["time"]


@pytest.mark.parametrize("dtype", [int, bool])
def test_indicator_columns_are_one_factor(dtype):
    g, a, _ = np.indices((3, 2, 30)).reshape(3, -1)
    data = pd.get_dummies(pd.DataFrame({"a": a > 0, "g": g}), columns=["g"], dtype=dtype)
    y = np.resize([-1.0, 1], 180) + (a - 0.5) * np.array([2, -1, -1])[g] + np.array([4, -2, -2])[g]
    model = normal("y ~ a*(g_1 + g_2)", data.assign(y=y))
    assert (hl.term_tests(model, terms=["Intercept", "a"], intercept=0).bf < 0.3).all()
    assert abs(hl.contrasts(model, "a")["mean"].item()) < 0.02


@pytest.mark.parametrize("curve", ["(x + I(x^2))", "poly(x, 2)", "bs(x, df=3)", "I(abs(x)^2)"])
def test_a_transformed_number_is_held_where_contrasts_hold_it(curve):
    a, step, repeat = np.indices((2, 41, 2)).reshape(3, -1)
    data = pd.DataFrame({"a": a > 0, "x": step / 10 - 2})
    model = normal(f"y ~ a*{curve}", data.assign(y=a * data.x**2 + repeat - 0.5))
    assert hl.term_tests(model, terms="a").bf["a"] < 0.5


def test_the_scale_of_a_null_value_is_stated():
    note = hl.term_tests(binomial("hit ~ 1", experiment()), intercept=0.5).note["Intercept"]
    assert note == "the null is on the logit scale, and stands for 0.622"
