"""Tables and formulas that could be misread silently, or refused badly."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from scipy.interpolate import CubicSpline

import hierlearn as hl
from tests.design.test_formulas import TABLE, design, names
from tests.helpers import SEED, binomial, experiment, hasty, normal

SLEEP = hl.datasets.load_sleepstudy().astype({"Subject": int})


def fit(table, formula="Reaction ~ Days + (1|Subject)", **options):
    return hasty(hl.HierarchicalNormal(formula, **options), table)


@pytest.mark.parametrize(
    ("start", "dtype"), [(10**17, pl.Int64), (2**63, pl.UInt64), (10**19 * 5, pl.Int128)]
)
def test_long_integer_ids_stay_exact(start, dtype):
    ids = [start + own for own in SLEEP.Subject.tolist()]
    table = pl.from_pandas(SLEEP).with_columns(Subject=pl.Series(ids, dtype=dtype))
    model = fit(pl.concat([table, table.clear(1)]))
    assert list(model.group_effects().level) == sorted(set(ids))
    expected = fit(SLEEP).predict(SLEEP)
    for own in (ids, list(map(str, ids)), np.array(ids)):
        np.testing.assert_array_equal(model.predict(SLEEP.assign(Subject=own)), expected)


def test_float_ids_that_have_lost_digits_are_refused():
    floats = SLEEP.assign(Subject=SLEEP.Subject + 1e17)
    for call in (fit, fit(SLEEP).predict):
        with pytest.raises(hl.DataError, match=r"'Subject' holds ids.*as floats.*dtype=str"):
            call(floats)


DATES = pd.Timestamp("2020-01-01") + pd.to_timedelta(SLEEP.Subject, "D")


@pytest.mark.parametrize(
    ("at_fit", "at_predict"),
    [
        (SLEEP.Subject.astype(str), SLEEP.Subject.map("{:05}".format).astype("category")),
        (SLEEP.Subject.astype(str), SLEEP.Subject.map("{:.1f}".format).astype("category")),
        (DATES, DATES.dt.strftime("%Y-%m-%d")),
        (DATES.dt.strftime("%Y-%m-%d"), DATES),
        (DATES.dt.date, DATES.dt.strftime("%Y-%m-%dT%H:%M")),
    ],
)
def test_known_people_are_known_under_any_spelling(at_fit, at_predict):
    found = fit(SLEEP.assign(Subject=at_fit)).predict(SLEEP.assign(Subject=at_predict))
    np.testing.assert_array_equal(found, fit(SLEEP).predict(SLEEP))


@pytest.mark.parametrize(
    ("days", "message"),
    [
        *(
            (SLEEP.Days.astype(str).mask(SLEEP.index == 3, own), "numbers")
            for own in (".", "#DIV/0!", "sick")
        ),
        *(
            (SLEEP.Days.map(own.format), "numbers")
            for own in ("{}5%", "$0.{}", "1 02{}", "1\u202f02{}")
        ),
        *((SLEEP.Days.map(own.format), "dates") for own in ("2020-01-1{}", "1{}/01/2020")),
    ],
)
def test_misread_numbers_and_dates_are_refused(days, message):
    with pytest.raises(hl.DataError, match=f"'Days' holds {message} stored as text"):
        fit(SLEEP.assign(Days=days))


@pytest.mark.parametrize(
    "labels", [("25%", "50%", "75%"), ("control", "10", "20"), ("1", "2", "3")]
)
def test_a_few_numerals_are_still_labels(labels):
    assert len(names("y ~ dose", TABLE.assign(dose=np.resize(labels, 72)))) == 4


@pytest.mark.parametrize(
    "twins", [("O'Neil", "O\u2019Neil"), ("A-B", "A\u2013B"), ("a b", "a  b\u200b")]
)
def test_typographic_twins_are_refused(twins):
    with pytest.raises(hl.DataError, match="differ only in"):
        fit(SLEEP.assign(Subject=np.resize([*twins, "other"], 180)))


@pytest.mark.parametrize("twin", ["pred.", "pr\x00ed", "\x07pred", "Pred. "])
def test_labels_that_differ_in_a_full_stop_or_control_character_are_refused(twin):
    table = TABLE.assign(kind=np.resize(np.array(["pred", twin, "other"], dtype=object), 72))
    with pytest.raises(hl.DataError, match="full stop, control characters"):
        hl.HierarchicalNormal("y ~ kind").definition.build(table)


def test_what_lies_under_a_mask_is_missing():
    X, y = SLEEP[["Days"]].to_numpy(copy=True), SLEEP.Reaction.to_numpy(copy=True)
    X[0], y[1] = -999, -999
    masked = [np.ma.masked_equal(own, -999) for own in (X, y)]
    model = hasty(hl.HierarchicalNormal(missing="drop"), *masked)
    assert (
        model.n_dropped_ == 2 and model.coef_ == hasty(hl.HierarchicalNormal(), X[2:], y[2:]).coef_
    )


def test_a_y_in_another_order_is_matched_by_position_with_a_warning():
    X, y = SLEEP[["Days"]], SLEEP.Reaction[::-1]
    with pytest.warns(UserWarning, match=r"by position.*y\.loc\[X\.index\]"):
        model = hl.HierarchicalNormal(random_state=SEED).fit(X, y)
    assert model.coef_[0] < -8


def test_rows_are_recognised_by_their_content():
    data = experiment(20).assign(z=lambda t: np.sin(t.index))
    tables = [
        data.sample(frac=1, random_state=i).sort_values("hit", ignore_index=True) for i in (1, 2)
    ]
    expected = hl.compare(
        [binomial(f, data) for f in ("hit ~ x", "hit ~ z")]
    ).elpd_loo_diff_se.max()
    for first, second in (
        tables,
        (data, data.set_axis(data.index + 1)),
        (data[["hit", "x", "y"]], data[["hit", "z", "y"]].set_axis(data.index + 1)),
    ):
        found = hl.compare([binomial("hit ~ x", first), binomial("hit ~ z", second)])
        assert found.elpd_loo_diff_se.max() == pytest.approx(expected, rel=0.1)
    apart = [
        binomial(f"hit ~ {name}", own[["hit", name, "y"]])
        for name, own in zip("xz", tables, strict=True)
    ]
    with pytest.raises(
        hl.ComparisonError, match="'y' shows that their rows are in different orders"
    ):
        hl.compare(apart)


def test_compare_fits_all_models_to_the_rows_that_they_share():
    data = experiment().assign(z=lambda t: np.sin(t.index))
    holes = data.assign(x=data.x.mask(data.index < 5), z=data.z.mask(data.index > 139))
    models = [
        hl.HierarchicalNormal(f, missing="drop", random_state=SEED) for f in ("y ~ x", "y ~ z")
    ]
    with pytest.warns(UserWarning, match="9 incomplete rows left out of every model"):
        table = hl.compare(models, data=holes)
    np.testing.assert_allclose(table.elpd_loo, hl.compare(models, data=holes.dropna()).elpd_loo)
    assert "9 incomplete rows" in str(table)


def test_a_prior_must_stay_within_the_support_and_may_have_an_infinite_bound():
    def truncated(**bounds):
        return {"sigma": hl.Prior("TruncatedNormal", mu=0, sigma=50, **bounds)}

    with pytest.raises(hl.PriorError, match="reaches from -inf to 100"):
        fit(SLEEP, priors=truncated(upper=100))
    both = (truncated(lower=0, upper=np.inf), {"sigma": hl.Prior("HalfNormal", sigma=50)})
    first, second = (
        hl.log_marginal_likelihood(normal("Reaction ~ Days", SLEEP, priors=own)) for own in both
    )
    assert first.value == pytest.approx(second.value, abs=0.02)


def test_a_skew_normal_prior_has_a_tail():
    priors = {
        "Days": hl.Prior("SkewNormal", mu=14, sigma=2, alpha=5),
        "sigma": 10,
        "Intercept": 250,
    }
    found = normal("Reaction ~ Days", SLEEP, priors=priors).summary().loc["Days"]
    grid = np.linspace(9, 14, 2001)
    heights = stats.norm.logpdf(SLEEP.Reaction, 250 + np.outer(grid, SLEEP.Days), 10).sum(axis=1)
    heights += stats.skewnorm.logpdf(grid, 5, 14, 2)
    assert found["mean"] == pytest.approx(
        np.average(grid, weights=np.exp(heights - heights.max())), abs=0.015
    )


def test_knots_come_from_the_values_inside_the_boundary():
    table = pd.DataFrame({"x": np.arange(101) ** 2 / 1000})
    with warnings.catch_warnings(action="ignore"):
        learned, _ = design("y ~ bs(x, df=5, Boundary.knots=c(3, 8))", table)
    (spline,) = learned.learned.values()
    np.testing.assert_allclose(
        spline.knots[4:6], table.x[table.x.between(3, 8)].quantile([1 / 3, 2 / 3])
    )


@pytest.mark.parametrize(
    ("name", "column"),
    [("sleepstudy", "Subject"), ("cbpp", "herd"), ("reedfrogs", "tank"), ("puzzles", "ID")],
)
def test_bundled_ids_are_labels(name, column):
    data = getattr(hl.datasets, f"load_{name}")()
    assert column not in names("y ~ .", data[[column]].assign(y=np.arange(len(data))))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.concat({"a": SLEEP}, axis=1), "several levels"),
        (SLEEP.assign(Subject=pd.Categorical([1, "1", 2] * 60)), "two categories like '1'"),
        (pl.from_pandas(SLEEP)["Days"], "is a Series"),
        (SLEEP.iloc[0], r"df\.iloc\[\[0\]\]"),
    ],
)
def test_odd_containers_are_refused_in_our_words(table, message, sleep_fit):
    for call in (fit, sleep_fit.predict):
        with pytest.raises(hl.DataError, match=message):
            call(table)


def test_polars_gives_y_and_may_hold_anything_unused():
    table = pl.from_pandas(SLEEP).with_columns(big=pl.lit(2**100, pl.Int128), each=pl.lit([1, 2]))
    model = hasty(hl.HierarchicalNormal("y ~ Days + (1|Subject)"), table, table["Reaction"])
    assert model.summary().equals(fit(SLEEP).summary())


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("y ~ cond + half %in% cond", "y ~ cond/half"),
        ("y ~ I(cond %in% c('a', 'c'))", "y ~ I(cond != 'b')"),
        ("y ~ poly(x, 2, raw=T) + scale(z, scale=F)", "y ~ x + I(x^2) + I(z - 283 / 72)"),
        ("y ~ I((x > 5) == T)", "y ~ I(x > 5)"),
        ("y ~ log(x, 2) + log(z, base=10)", "y ~ log2(x) + log10(z)"),
        ("log(y + 1) ~ x", "log1p(y) ~ x"),
        ("log(y, 2) ~ x", "log2(y) ~ x"),
        ("y ~ I(x > 5 & !z > 3 | cond == 'a')", "y ~ I((x > 5) * (z <= 3) + (cond == 'a') > 0)"),
        ("y ~ 0 + interaction(cond, half)", "y ~ 0 + cond:half"),
        ("y ~ 1|subject", "y ~ (1|subject)"),
    ],
)
def test_lme4s_spellings(theirs, ours):
    first, second = (
        hl.HierarchicalNormal(own).definition.build(TABLE.assign(x=TABLE.x.abs()))
        for own in (theirs, ours)
    )
    np.testing.assert_allclose(
        *(own.predictors[0].placed.matrices.fixed for own in (first, second)), atol=1e-12
    )
    for name in ("y", "log_jacobian"):
        np.testing.assert_allclose(first.data[name], second.data[name])
    assert first.effect_count == second.effect_count


def test_relevel_and_interaction_serve_any_batch_and_a_saved_file(tmp_path):
    model = fit(TABLE, "log(y + 3) ~ relevel(cond, 'b') + interaction(half, hit) + ns(x, 2)")
    assert [name.split("[")[1] for name in model.summary().index[1:6]] == [
        "a]",
        "c]",
        "r.0]",
        "l.1]",
        "r.1]",
    ]
    model.save(tmp_path / "m.nc")
    np.testing.assert_allclose(
        hl.load(tmp_path / "m.nc").predict(TABLE[5:6]), model.predict(TABLE)[5:6]
    )
    assert model.predict(TABLE).mean() == pytest.approx(TABLE.y.mean(), rel=0.02)
    assert len(hl.means(model, "cond")) == 3


def test_natural_splines_are_rs():
    table = pd.DataFrame({"x": np.arange(58.0, 73)})
    learned, matrices = design("y ~ ns(x, 5)", table)
    np.testing.assert_allclose(
        matrices.fixed[[0, -1], 1:], [[0] * 5, [0, 0, -1 / 7, 3 / 7, 5 / 7]], atol=1e-12
    )
    curves = CubicSpline(np.linspace(58, 72, 6), np.eye(6), bc_type="natural")(table.x)
    np.testing.assert_allclose(
        matrices.fixed @ np.linalg.lstsq(matrices.fixed, curves)[0], curves, atol=1e-10
    )
    beyond = learned.encode(pd.DataFrame({"x": [72.0, 80, 88]})).fixed
    np.testing.assert_allclose(np.diff(beyond, 2, axis=0), 0, atol=1e-12)


def test_jzs_refuses_an_interaction_without_its_main_effects():
    with pytest.raises(hl.PriorError, match=r"needs its main effects.*term_tests"):
        normal("RT ~ shape:color + (1|ID)", hl.datasets.load_puzzles(), priors="jzs")
