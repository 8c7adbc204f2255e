"""Tables as people have them give the clean result, or an error that says what to do."""

import io
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import hierlearn as hl
from tests.helpers import SEED, experiment, hasty

CLEAN = experiment(6, "abc", 2).assign(flag=lambda own: own.index % 2 == 0).round(6)
FORMULA = "y ~ cond + x + flag + (1|subject)"


def fit(table, formula=FORMULA, kind=hl.HierarchicalNormal, **options):
    return hasty(kind(formula, **options), table)


def with_blank_rows(table):
    return pd.read_csv(io.StringIO(table.to_csv(index=False).replace("\n", "\n,,,,,\n", 3)))


VARIANTS = {
    "objects": lambda t: t.astype(object),
    "nullable": lambda t: t.convert_dtypes(),
    "arrow": lambda t: t.convert_dtypes(dtype_backend="pyarrow"),
    "dictionary": lambda t: t.assign(
        cond=t.cond.astype(pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string())))
    ),
    "categorical": lambda t: t.astype({"cond": "category", "subject": "category"}),
    "unused categories": lambda t: t.assign(
        cond=pd.Categorical(t.cond, ["_", "a", "b", "z", "c"], True)
    ),
    "polars": pl.from_pandas,
    "polars categorical": lambda t: pl.from_pandas(t).cast({"cond": pl.Categorical}),
    "duplicate index": lambda t: t.set_axis([7] * len(t)),
    "multi-index": lambda t: t.set_index(["cond", "subject"], drop=False),
    "float ids": lambda t: t.astype({"subject": float}),
    "text ids": lambda t: t.astype({"subject": str}),
    "decimals": lambda t: t.assign(x=t.x.map(Decimal)),
    "unused junk": lambda t: t.assign(notes=None, when=pd.Timestamp("2020"), big=np.inf),
    "blank rows": with_blank_rows,
}


@pytest.fixture(scope="module")
def clean_fit():
    return fit(CLEAN)


@pytest.mark.parametrize("name", VARIANTS)
def test_variants_give_the_clean_result(name, clean_fit):
    table = VARIANTS[name](CLEAN)
    model = fit(table)
    pd.testing.assert_frame_equal(model.summary(), clean_fit.summary())
    for predictions in (model.predict(CLEAN), clean_fit.predict(table)):
        np.testing.assert_array_equal(predictions[~np.isnan(predictions)], clean_fit.predict(CLEAN))
    assert len(clean_fit.predict(table)) == len(table)
    assert clean_fit.score(table) == clean_fit.score(CLEAN)
    assert model.n_dropped_ == 0


def test_ids_are_the_users_own_and_match_across_spellings(clean_fit):
    assert list(clean_fit.group_effects().level) == [101, 104, 107, 110, 113, 116]
    padded = CLEAN.assign(subject=CLEAN.subject.map("{:05}".format))
    np.testing.assert_array_equal(clean_fit.predict(padded), clean_fit.predict(CLEAN))
    as_text = CLEAN.assign(subject=CLEAN.subject.map("{:.1f}".format))
    np.testing.assert_array_equal(fit(padded).predict(as_text), clean_fit.predict(CLEAN))
    huge = fit(CLEAN.assign(subject=CLEAN.subject + 2**60))
    assert huge.group_effects().level.nunique() == 6


def test_missing_values_are_dropped_on_request_and_counted(clean_fit):
    holes = pd.concat([CLEAN, CLEAN.head(2).assign(x=np.nan), CLEAN.head(1).assign(cond=" ")])
    model = fit(holes, missing="drop")
    assert model.n_dropped_ == 3 and "3 incomplete rows dropped" in repr(model)
    pd.testing.assert_frame_equal(model.summary(), clean_fit.summary())
    assert list(np.isnan(model.predict(holes))) == [False] * len(CLEAN) + [True] * 3
    with pytest.raises(hl.DataError, match="'cond' has 1 missing"):
        clean_fit.predict(holes)


def changed(name, value, dtype=None):
    column = CLEAN[name].astype(dtype or CLEAN[name].dtype).copy()
    column.iloc[3] = value
    return CLEAN.assign(**{name: column})


@pytest.mark.parametrize(
    ("table", "formula", "message"),
    [
        (changed("x", np.nan), FORMULA, r"'x' has 1 missing.*row 3.*missing=\"drop\""),
        (changed("y", np.nan), FORMULA, "'y' has 1 missing"),
        (changed("subject", np.nan, float), FORMULA, "'subject' has 1 missing"),
        (changed("x", -np.inf), FORMULA, r"'x' holds infinity \(-inf\)\. Remove"),
        (
            CLEAN.assign(x=CLEAN.x.map("{:.1f}".format).str.replace(".", ",")),
            FORMULA,
            r"'x'.*'\d,\d'.*decimal=",
        ),
        (
            changed("x", ".", str),
            FORMULA,
            r"'x' holds numbers stored as text, such as '\.'.*na_values",
        ),
        (changed("y", "n/a", str), FORMULA, "'y' must hold numbers.*'n/a'.*to_numeric"),
        (changed("cond", "A"), FORMULA, "'cond'.*'A' and 'a'.*Categorical"),
        (changed("subject", "101 ", str), FORMULA, "'subject'.*'101' and '101 '"),
        (changed("subject", "101.0", str), FORMULA, r"'subject'.*'101' and '101\.0'"),
        (changed("cond", "\N{FULLWIDTH LATIN SMALL LETTER A}"), FORMULA, "'cond'.*encoding"),
        (CLEAN.set_index("subject"), FORMULA, r"no column 'subject'.*reset_index.*skiprows="),
        (pl.from_pandas(CLEAN).lazy(), FORMULA, r"X\.collect\(\)"),
        (CLEAN, "y ~ Cond", "no column 'Cond'. Did you mean 'cond'"),
        (CLEAN, "y ~ x - typo", "no column 'typo'"),
        (pd.read_csv(io.StringIO(CLEAN.to_csv(sep=";"))), FORMULA, "wrong separator.*sep=';'"),
        (changed("y", -1.0), "log(y) ~ x", r"log\(y\) needs values above 0.*'y'.*-1.*Remove"),
        (changed("x", -1.0), "y ~ log(x)", r"log\(x\) is not a finite number where 'x' is -1"),
        (CLEAN.assign(y=3.0), FORMULA, r"'y' is constant \(3"),
        (CLEAN.assign(subject="only"), FORMULA, "'subject' has the one level 'only'.*Take"),
        (CLEAN.assign(cond="only"), FORMULA, "'cond' has the one level 'only'"),
        (
            CLEAN.assign(x=pd.date_range("2020", periods=36)),
            FORMULA,
            "'x' holds dates.*2020.*Convert",
        ),
        (CLEAN.assign(x=pd.date_range("2020", periods=36).date), FORMULA, "'x' holds dates"),
        (pd.concat([CLEAN, CLEAN.x], axis=1), FORMULA, "two columns named 'x'"),
        (CLEAN.assign(sigma=CLEAN.x), "y ~ sigma", "named 'sigma'. Rename"),
        (CLEAN.assign(copy=CLEAN.y), "y ~ .", "'copy' equals the response"),
        (CLEAN.head(0), FORMULA, "no rows"),
    ],
    ids=lambda own: own[:25] if isinstance(own, str) else "",
)
def test_faults_name_the_column_an_example_and_the_remedy(table, formula, message):
    with pytest.raises(hl.DataError, match=message):
        fit(table, formula)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("p(x, 20)", "'x' must count"),
        ("p(subject, 110)", "more successes than trials: 'subject' is 116 of 110"),
        ("cbind(hit, 0 - 1)", "must count"),
        ("cond", "'cond' has 3 values"),
    ],
)
def test_faulty_counts(formula, message):
    with pytest.raises(hl.DataError, match=message):
        fit(CLEAN, f"{formula} ~ 1", hl.HierarchicalBinomial)


def test_what_is_declared_or_plainly_labels_is_a_factor():
    children = CLEAN.assign(children=np.resize(["0", "1", "2", "3+"], 36))
    assert "children[3+]" in fit(children, "y ~ children").summary().index
    meant = CLEAN.assign(cond=pd.Categorical(CLEAN.cond.replace("b", "A")))
    assert "cond[a]" in fit(meant, "y ~ cond").summary().index


def test_y_wins_and_the_dot_leaves_its_namesake_out():
    X = CLEAN[["x", "y"]].rename(columns={"y": "score"})
    model = hasty(hl.HierarchicalNormal(), X.assign(y=0.0), X.score)
    assert list(model.summary().index) == ["Intercept", "x", "sigma"]
    assert model.predict(X[["x"]]).mean() == pytest.approx(X.score.mean(), abs=0.3)


def test_labels_in_comparisons_and_absent_ids_are_read_like_any_others():
    model = fit(CLEAN.rename(columns={"x": "chain"}), "y ~ chain + I(subject == '101') + (1|cond)")
    rows = CLEAN.head(9).rename(columns={"x": "chain"})
    np.testing.assert_array_equal(
        model.predict(rows.astype({"subject": float})), model.predict(rows)
    )
    np.testing.assert_array_equal(
        model.predict(rows.assign(cond=None), "typical"), model.predict(rows, "typical")
    )
    assert "chain_" in model.idata_.posterior


def test_categorical_numbers_serve_as_counts_and_a_gap_in_a_list_is_no_label():
    counts, kind = CLEAN.assign(n=3), hl.HierarchicalBinomial
    plain, declared = (
        fit(own, "p(hit, n) ~ x", kind)
        for own in (counts, counts.astype({"hit": "category", "n": "category"}))
    )
    pd.testing.assert_frame_equal(plain.summary(), declared.summary())
    answers = [np.nan, *np.where(CLEAN.hit[1:], "yes", "no").tolist()]
    model = hasty(kind("answer ~ x", missing="drop"), CLEAN, answers)
    assert list(model.classes_) == ["no", "yes"] and model.n_dropped_ == 1


def test_ratings_as_text_stray_codes_and_counts():
    trials = hl.datasets.make_recognition(3, 40, n_ratings=4, random_state=0)
    table = trials.groupby(["subject", "studied", "rating"]).size().reset_index(name="n")
    model = hl.DualProcessRecognition(count="n", missing="drop")
    assert list(hasty(model, table.astype({"rating": str})).classes_) == [1, 2, 3, 4]
    gappy = table.reindex(range(len(table) + 1)).astype({"n": "category"})
    assert len(hl.simulate(model, gappy)) == len(trials)
    for X, weights, message in [
        (table.rename(columns={"n": "N"}), None, "Did you mean 'N'"),
        (table.assign(n=0), None, "nothing to score"),
        (table, [1, 2], "sample_weight needs"),
    ]:
        with pytest.raises(hl.DataError, match=message):
            model.score(X, sample_weight=weights)
    with pytest.raises(hl.DataError, match=r"'rating' has the rating 9.*ratings="):
        model.fit(pd.concat([table, table.head(1).assign(rating=9)]))


@pytest.mark.parametrize("spelling", ["{} h", "{}ms", "{} mg/kg", "{} °C", "EUR {:.2f}"])
def test_many_numbers_with_a_unit_are_no_factor(spelling, sleep):
    table = sleep.assign(Days=[spelling.format(k % 13 / 2) for k in range(len(sleep))])
    with pytest.raises(hl.DataError, match=r"'Days' holds numbers stored as text with a unit"):
        hl.HierarchicalNormal("Reaction ~ Days").fit(table)


@pytest.mark.parametrize(
    "labels",
    [
        [f"{k} mg" for k in range(12)],
        [f"{k}{x}" for k in range(7) for x in "ab"],
        [f"q{k}" for k in range(15)],
    ],
)
def test_a_few_doses_and_names_with_digits_are_labels(labels, sleep):
    table = sleep.assign(dose=np.resize(labels, len(sleep)))
    assert (
        len(hl.HierarchicalNormal("Reaction ~ dose").definition.build(table).names)
        == len(labels) + 1
    )


@pytest.mark.parametrize("orient", ["list", "series", "records"])
def test_a_dict_of_columns_and_a_list_of_records_are_tables(orient, sleep):
    clean, given = (
        hasty(hl.HierarchicalNormal("Reaction ~ Days + (1|Subject)"), X)
        for X in (sleep, sleep.to_dict(orient))
    )
    pd.testing.assert_frame_equal(given.summary(), clean.summary())
    np.testing.assert_array_equal(
        given.predict(sleep[:3].to_dict(orient)), clean.predict(sleep[:3])
    )
    assert given.predict({"Days": 2, "Subject": 308}) == clean.predict(sleep[2:3])
    with pytest.raises(hl.DataError, match="equally long"):
        given.predict({"Days": [1, 2], "Subject": [308]})


def test_an_offset_without_its_log_is_named():
    rng = np.random.default_rng(SEED)
    table = pd.DataFrame({"t": rng.uniform(1, 10, 300)})
    table = table.assign(k=rng.poisson(table.t), log_t=np.log(100 * table.t))
    build = hl.HierarchicalCount("k ~ offset(t)").definition.build
    for exposure in (table.t * 50, table.t.round()):
        with pytest.raises(hl.DataError, match=r"offset\(t\).*write offset\(log\(t\)\)"):
            build(table.assign(t=exposure))
    with pytest.warns(UserWarning, match=r"write offset\(log\(t\)\)"):
        build(table)
    with warnings.catch_warnings(action="error"):
        build(table.assign(t=table.log_t))
