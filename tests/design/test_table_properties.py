"""Three rules that hold for every estimator, on seeded random tables."""

import contextlib
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

import hierlearn as hl
from tests.helpers import ESTIMATORS, SEED, hasty, small


def examples(count):
    return lambda test: seed(SEED)(settings(max_examples=count, deadline=None, database=None)(test))


SLOW = ("student", "count", "response_time")  # they read a table as the normal model does


@pytest.fixture(
    scope="module",
    params=[pytest.param(x, marks=[pytest.mark.slow] * (x in SLOW)) for x in ESTIMATORS],
)
def case(request):
    model, data = small(request.param)
    return hasty(model, data), data, request.param


def outputs(model, table):
    return np.column_stack(
        [model.predict(table), model.predict_parameters(table), model.predict_interval(table)]
    ).astype(float)


IDS = st.sampled_from(["known", "known", None, "aB3x", "Ab3x", "9000", "09000"])


@examples(12)
@given(st.lists(st.tuples(st.integers(0, 10**6), IDS), min_size=2, max_size=4))
def test_a_rows_prediction_does_not_depend_on_its_batch(case, choices):
    model, data, _ = case
    batch = data.iloc[[row % len(data) for row, _ in choices]]
    ids = [
        str(old) if new == "known" else new
        for old, (_, new) in zip(batch.subject, choices, strict=True)
    ]
    batch = batch.assign(subject=ids)
    alone = np.vstack([outputs(model, batch.iloc[[row]]) for row in range(len(batch))])
    np.testing.assert_allclose(outputs(model, batch), alone, rtol=1e-8)
    assert np.isfinite(alone[:, 0]).all()


NUMBER_FORMS = [
    lambda own: own,
    lambda own: own.astype(object),
    lambda own: own.convert_dtypes(),
    lambda own: own.convert_dtypes(dtype_backend="pyarrow"),
    lambda own: own if own.dtype.kind in "bO" else own.astype(float),
    lambda own: own if own.dtype.kind in "bO" else own.map(Decimal),
]
ID_FORMS = [
    *NUMBER_FORMS,
    lambda own: own.astype("uint64"),
    lambda own: own.astype("category"),
    lambda own: own.map("{:06}".format),
    lambda own: own.map("{:06.1f}".format).astype("category"),
]


@st.composite
def stored(draw, data):
    table = pd.DataFrame(
        {
            name: draw(st.sampled_from(ID_FORMS if name in ("subject", "item") else NUMBER_FORMS))(
                own
            )
            for name, own in data.items()
        }
    )
    is_plain = not any(map(pd.api.types.is_object_dtype, table.dtypes))
    return (
        pl.from_pandas(table)
        if is_plain and draw(st.booleans())
        else table.set_axis(table.index[::-1])
    )


@examples(6)
@given(st.data())
def test_how_a_table_stores_its_ids_and_numbers_changes_nothing(case, source):
    model, data, kind = case
    refitted = hasty(small(kind)[0], source.draw(stored(data)))
    np.testing.assert_array_equal(refitted.summary(), model.summary())
    np.testing.assert_array_equal(
        refitted.log_density(source.draw(stored(data))), model.log_density(data)
    )


JUNK = st.sampled_from(
    [
        None,
        np.nan,
        pd.NA,
        pd.NaT,
        "",
        " ",
        "x",
        "1",
        "1,5",
        -1,
        0,
        0.5,
        99,
        2**63,
        10**30,
        1e308,
        np.inf,
        True,
        b"1",
        1j,
        (1, 2),
        Decimal("NaN"),
        pd.Timestamp("2020"),
        pd.Timedelta(1),
        pd.Interval(0, 1),
    ]
)


@examples(150)
@given(st.data())
def test_any_table_gives_a_result_or_our_own_error(case, source):
    model, data, kind = case
    table = data.iloc[: source.draw(st.sampled_from([1, 3, None, None]))].astype(object)
    for _ in range(source.draw(st.integers(1, 2))):
        name, value = source.draw(st.sampled_from(list(table))), source.draw(JUNK)
        step = source.draw(st.sampled_from([1, 2, 1000]))
        table[name] = pd.Series(
            [own if i % step else value for i, own in enumerate(table[name])], table.index, object
        )
        with contextlib.suppress(TypeError, ValueError, ArithmeticError, NotImplementedError):
            table[name] = source.draw(
                st.sampled_from(
                    [
                        table[name].copy,
                        table[name].infer_objects,
                        lambda name=name: table[name].astype("category"),
                    ]
                )
            )()
    with warnings.catch_warnings(action="ignore"):
        with contextlib.suppress(hl.HierlearnError):
            built = small(kind)[0].set_params(missing="drop").definition.build(table)
            assert all(np.isfinite(own).all() for own in built.data.values())
        for method in (model.predict, model.log_density):
            with contextlib.suppress(hl.HierlearnError):
                assert len(method(table)) == len(table)
