"""Formulas mean what they mean in lme4, and what cannot be honoured is refused."""

import contextlib
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

import hierlearn as hl
from hierlearn import limits
from hierlearn.design.expressions import Scope
from hierlearn.design.formula import expand
from hierlearn.design.predictor import Design
from hierlearn.design.syntax import parse
from hierlearn.design.table import clean
from tests import shared
from tests.helpers import SEED, experiment, hasty

TABLE = experiment(6, "abc", 4).assign(
    half=np.tile(["l", "r"], 36), z=np.arange(72.0) % 7 + 1, item=np.arange(72) % 5
)
TABLE["odd name/é"] = TABLE.x**2


def design(formula, table=TABLE):
    table = clean(table, table.columns)
    learned = Design.learn(expand(parse(formula)[1], list(table), ["y"]), Scope(table))
    return learned, learned.encode(table)


def names(formula, table=TABLE):
    return hl.HierarchicalNormal(formula).definition.build(table).names


def test_every_reference_formula_matches_r():
    table = shared.data("formula_cases")
    for case in shared.reference("formulas"):
        learned, matrices = design(case["formula"], table)
        if "rank" in case:
            _, rss, rank, _ = np.linalg.lstsq(matrices.fixed, table.y - matrices.offset)
            assert rank == matrices.fixed.shape[1] == case["rank"], case
            assert rss[0] == pytest.approx(case["least_squares_rss"], abs=1e-8), case
            continue
        found = [
            (group.grouping.name, len(group.grouping), width)
            for group in learned.groups
            for width in ([len(group.coding)] if group.correlated else [1] * len(group.coding))
        ]
        assert sorted(found) == sorted(tuple(own.values()) for own in case["blocks"]), case


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("cond*x", "Intercept cond[b] cond[c] x cond[b]:x cond[c]:x"),
        ("0 + cond", "cond[a] cond[b] cond[c]"),
        ("half/x", "Intercept half[r] half[l]:x half[r]:x"),
        (
            "half:cond - 1 + 1",
            "Intercept half[l]:cond[a] half[r]:cond[a] "
            "half[l]:cond[b] half[r]:cond[b] half[l]:cond[c]",
        ),
        ("0 + (x|subject)", "sd(Intercept|subject) sd(x|subject) cor(Intercept,x|subject)"),
        ("0 + (cond||subject)", "sd(Intercept|subject) sd(cond[b]|subject) sd(cond[c]|subject)"),
        ("0 + (1|subject/cond)", "sd(Intercept|subject) sd(Intercept|cond:subject)"),
        ("I(x>5) + factor(half)", "Intercept I(x>5)[True] factor(half)[r]"),
    ],
)
def test_parameter_names(right, expected):
    assert [name.replace(" ", "") for name in names(f"y ~ {right}")] == [*expected.split(), "sigma"]


def test_backticks_dots_and_long_sums():
    assert names("y ~ `odd name/é`")[1] == "odd name/é"
    assert names("y ~ . - z + (1|subject)", TABLE[["y", "x", "z", "subject"]])[:3] == [
        "Intercept",
        "x",
        "sd(Intercept|subject)",
    ]
    assert len(expand(parse("y ~ " + " + ".join(f"x{i}" for i in range(1500)))[1]).terms) == 1501


def test_arithmetic_follows_r():
    x, z = TABLE.x, TABLE.z
    fixed = design("y ~ 0 + I(-x^2) + I(2^z^0.5) + I((x + z)*2) + I(x - z - 1e-1) + log10(z)")[
        1
    ].fixed
    np.testing.assert_allclose(
        fixed.T, [-(x**2), 2 ** (z**0.5), (x + z) * 2, x - z - 0.1, np.log10(z)]
    )


def test_transforms_match_r_and_remember_the_training_rows():
    table = pd.DataFrame({"x": np.arange(1.0, 6)})
    learned, matrices = design("y ~ 0 + scale(x) + poly(x, 2) + bs(x, df=3)", table)
    t = (table.x - 1) / 4
    expected = [
        (table.x - 3) / np.sqrt(2.5),
        np.array([-2, -1, 0, 1, 2]) / np.sqrt(10),
        np.array([2, -1, -2, -1, 2]) / np.sqrt(14),
        3 * t * (1 - t) ** 2,  # without inner knots, B-splines are Bernstein polynomials
        3 * t**2 * (1 - t),
        t**3,
    ]
    np.testing.assert_allclose(matrices.fixed.T, expected, atol=1e-12)
    np.testing.assert_allclose(learned.encode(table[3:4]).fixed, matrices.fixed[3:4], atol=1e-12)
    with pytest.warns(UserWarning, match="extrapolating"):
        learned.encode(table + 1)


def test_a_categorical_keeps_its_order_and_small_integers_do_not_overflow():
    ordered = TABLE.assign(cond=pd.Categorical(TABLE.cond, ["unused", "c", "a", "b"]))
    assert names("y ~ cond", ordered)[1:3] == ["cond[a]", "cond[b]"]
    small = pd.DataFrame({"u": [100, 3], "w": [100, 2]}, dtype="int8")
    assert design("y ~ 0 + u:w", small)[1].fixed[0, 0] == 10_000


@pytest.mark.parametrize(
    ("formula", "pointer"),
    [
        ("y ~ x + 1|subject", "needs parentheses"),
        ("y ~ x z", "'z'"),
        ("y ~ x, z", "','"),
        ("y ~ x) + z", "')'"),
        ("y ~ x > 0", "'>'"),
        ("y ~ x % cond", "'%'"),
        ("hit | trials(z) ~ x", "p(k, n)"),
        ("y | se(z) ~ 1", "pass se="),
        ("y ~ relevel(cond, 'q')", "no level 'q'"),
        ("y ~ x +", "ends too early"),
        ("y ~ `x", "never closed"),
        ("y ~ x^2", "I(x^2)"),
        ("y ~ 2*x", "I(2)"),
        ("y ~ x + y", "also on the right"),
        ("y ~ x*(1|subject)", "whole term"),
        ("y ~ x:offset(z)", "whole term"),
        ("y ~ (0|subject)", "no effect"),
        ("y ~ (1|subject + item)", "Right of a bar"),
        ("y ~ (1|subject) + (x|subject)", "second 'Intercept'"),
        ("y ~ C(cond, Sum)", "one argument"),
        ("y ~ poly(x, z)", "must be a number"),
        ("y ~ bs(x, colour=1)", "colour"),
        ("y ~ lgo(x)", "Did you mean 'log'"),
        ("y ~ os.mkdir('made')", "Cannot evaluate os.mkdir"),
        ("y ~ scale.__name__.upper()", "Cannot evaluate"),
        ("sqrt(y) ~ x", "sqrt(y)"),
        ("log(y + x) ~ x", "log(y + x)"),
        ("p(hit, 1) ~ x", "p(hit, 1)"),
        ("~ x", "needs a response"),
        ("y ~ " + "(" * 100 + "x" + ")" * 100, "nest"),
        ("y ~ " + "-" * 5000 + "x", "nest"),
        ("y ~ " + ":".join("x" * 5000), "chain"),
        ("y ~ " + "x + " * limits.FORMULA_LENGTH + "x", "limit"),
        ("y ~ " + "*".join(f"I(x + {i})" for i in range(25)), "limit"),
        ("y ~ C(x):C(z):C(item)", "limit"),
        ("y ~ (C(x)|subject)", "limit"),
    ],
    ids=lambda text: text[:30],
)
def test_what_cannot_be_honoured_is_an_error_that_points_at_it(formula, pointer):
    with pytest.raises(hl.FormulaError, match=re.escape(pointer)):
        names(formula)


def test_a_syntax_error_has_a_caret_under_the_text():
    with pytest.raises(hl.FormulaError) as caught:
        parse("y ~ x z")
    line, caret = str(caught.value).splitlines()[1:]
    assert line[caret.index("^")] == "z"


def test_collinear_columns_fit_with_a_warning_that_names_them():
    table = TABLE.assign(left=1.0 * (TABLE.half == "l"), right=1.0 * (TABLE.half == "r"))
    with pytest.warns(UserWarning, match="determine 'Intercept', 'left', 'right' separately"):
        model = hasty(hl.HierarchicalNormal("y ~ x + left + right"), table)
    assert np.isfinite(model.predict(table)).all()


PIECES = """y x z cond half subject nope . 0 1 2 1e400 0.5 TRUE None 'a' `x` + - * / : ^ ** | ||
~ ( ) , = == < { } [ ] % ! I( C( log( exp( scale( poly( bs( offset( c( p( df= knots= degree=
__import__( ² ٣""".split()
ATOMS = st.sampled_from(["x", "z", "cond", "half", "subject", ".", "0", "1", "3", "'a'", "TRUE"])
TREES = st.recursive(
    ATOMS,
    lambda inner: st.one_of(
        st.builds("({} {} {})".format, inner, st.sampled_from([*"+-*/:^|<", "||", "=="]), inner),
        st.builds(
            "{}({})".format, st.sampled_from(["I", "C", "log", "scale", "bs", "offset", "-"]), inner
        ),
        st.builds("{}({}, {})".format, st.sampled_from(["poly", "bs", "scale"]), inner, inner),
    ),
    max_leaves=8,
)


@seed(SEED)
@settings(max_examples=1000, deadline=None, database=None)
@given(st.one_of(st.text(), st.lists(st.sampled_from(PIECES), max_size=12).map(" ".join), TREES))
def test_any_text_gives_a_design_or_our_own_error(right):
    with contextlib.suppress(hl.HierlearnError), warnings.catch_warnings(action="ignore"):
        model = hl.HierarchicalNormal(f"y ~ {right}").definition.build(TABLE)
        assert np.isfinite(model.predictors[0].placed.matrices.fixed).all()


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("sin(2 * pi * x / 12)", np.sin(np.pi * np.array([-7, 0, 2, 9]) / 6)),
        ("I(x %% 4)", [1, 0, 2, 1]),
        ("I(-x %% 4)", [3, 0, 2, 3]),
        ("I(2 * x %% 4 + x %/% 4)", [0, 0, 4, 4]),
        ("pmin(x, 1)", [-7, 0, 1, 1]),
        ("pmax(x, 1, -x)", [7, 1, 2, 9]),
        ("ifelse(x > 0, log(x), -1)", [-1, -1, np.log(2), np.log(9)]),
        ("ifelse(x > 0, ifelse(x > 5, 2, 1), 0)", [0, 0, 1, 2]),
        ("ifelse(x > 0, 'up', 'down')", [0, 0, 1, 1]),
    ],
)
def test_constants_remainders_extremes_and_choices_are_as_in_r(written, expected):
    table = pd.DataFrame({"x": [-7, 0, 2, 9], "y": [1.0, 3, 2, 7]})
    model = hl.HierarchicalNormal(f"y ~ {written}").definition.build(table)
    np.testing.assert_allclose(
        model.predictors[0].placed.matrices.fixed[:, 1], expected, atol=1e-12
    )


def test_a_column_named_pi_wins_and_a_branch_that_is_taken_must_be_defined():
    table = pd.DataFrame({"pi": [-7, 0, 2, 9], "y": [1.0, 3, 2, 7]})
    model = hl.HierarchicalNormal("y ~ I(2 * pi)").definition.build(table)
    assert model.predictors[0].placed.matrices.fixed[:, 1].tolist() == [-14, 0, 4, 18]
    with pytest.raises(hl.DataError, match="not a finite number where 'pi' is 0"):
        hl.HierarchicalNormal("y ~ ifelse(pi >= 0, log(pi), 0)").fit(table)
