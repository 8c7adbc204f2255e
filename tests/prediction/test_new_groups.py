"""Groups, levels and noise that a fit has not seen each get their own random part."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import hierlearn as hl
from tests.helpers import SEED, binomial, draws, experiment, normal


@pytest.fixture(scope="module")
def survey():
    rng = np.random.default_rng(SEED)
    census = pd.DataFrame(
        {"area": np.arange(120), "rate": special.expit(rng.normal(-0.5, 0.6, 120))}
    )
    sample = census[:40].assign(n=100, k=lambda t: rng.binomial(100, t.rate))
    return binomial("p(k, n) ~ 1 + (1|area)", sample), census


def test_unsampled_areas_vary_as_areas_do(survey):
    model, census = survey
    table = hl.means(model, "area", data=census)
    assert (table.lower < census.rate)[40:].mul((census.rate < table.upper)[40:]).sum() >= 66
    assert table.sd[40:].min() > 2 * table.sd[:40].max()
    rng, intercept = np.random.default_rng(SEED), draws(model, "Intercept")
    by_hand = special.expit(rng.normal(intercept, draws(model, "sd(Intercept|area)")))
    assert table.sd[40:].mean() == pytest.approx(by_hand.std(), rel=0.05)
    difference = hl.contrasts(model, "area", data=census.iloc[[0, 50, 51]]).loc["51 - 50"]
    assert difference.sd == pytest.approx(2**0.5 * by_hand.std(), rel=0.08)


def test_a_new_area_keeps_its_draws_in_any_table_and_averages_out_among_others(survey):
    model, census = survey
    each = hl.means(model, "area", data=census, draws=True)
    few = hl.means(model, "area", data=census.iloc[[77, 3]], draws=True)
    np.testing.assert_allclose(few[77], each[77])
    np.testing.assert_allclose(hl.means(model, data=census, draws=True).overall, each.mean(axis=1))


def test_rows_without_an_id_stand_for_the_population(survey):
    model = survey[0]
    rows = pd.DataFrame({"area": [1, np.nan], "kind": ["known", "any"]})
    found = hl.means(model, "kind", data=rows).loc["any"]
    pd.testing.assert_series_equal(found, hl.means(model).iloc[0], check_names=False, rtol=0.03)


def test_a_new_persons_slope_and_logged_mean_vary_as_peoples_do(sleep, sleep_fit):
    rows = pd.DataFrame({"Subject": [308, 1], "Days": 3})
    found = hl.slopes(sleep_fit, "Days", "Subject", data=rows).sd[1]
    variance = draws(sleep_fit, "Days").var() + np.mean(draws(sleep_fit, "sd(Days|Subject)") ** 2)
    assert found == pytest.approx(variance**0.5, rel=0.06)
    logged = normal("log(Reaction) ~ Days + (1|Subject)", sleep)
    found = hl.means(logged, "Subject", data=rows).loc[1]
    assert found["mean"] == pytest.approx(logged.predict(rows)[1], rel=0.01)
    interval = logged.predict_interval(rows, kind="mean").iloc[1]
    np.testing.assert_allclose(found[["lower", "upper"]], interval, rtol=0.03)


def test_a_census_that_spells_every_group_differently_is_refused(survey):
    model, census = survey
    spelled = census.assign(area="area " + census.area.astype(str))
    with pytest.raises(hl.DataError, match=r"none of the labels of 'area'.*effects=\"average\""):
        hl.means(model, "area", data=spelled)
    assert hl.means(model, "area", data=spelled, effects="average")["mean"].round(9).nunique() == 1


@pytest.mark.parametrize("fit", [normal, binomial])
def test_unseen_levels_of_a_factor_have_effects_of_their_own(fit):
    data = experiment().assign(cond=lambda t: pd.Categorical(t.cond, list("abcde")))
    model = fit(f"{'y' if fit is normal else 'hit'} ~ cond + (1|subject)", data)
    rows = pd.DataFrame({"cond": list("adde"), "subject": 101})
    for found in (
        model.predict_draws(rows, random_state=SEED).T,
        hl.means(model, "row", data=rows.assign(row=range(4)), draws=True).T.to_numpy(),
    ):
        np.testing.assert_allclose(found[1], found[2])
        assert np.corrcoef(found[[1, 3]].argsort().argsort())[0, 1] < 0.6
        assert found[1].std() > 1.2 * found[0].std()


def test_each_call_has_its_own_noise_unless_it_is_given_a_seed(sleep, sleep_fit):
    def drawn(row, **options):
        return sleep_fit.predict_draws(sleep.iloc[[row]], "response", **options)[:, 0]

    assert abs(np.corrcoef(drawn(4), drawn(54))[0, 1]) < 0.1
    np.testing.assert_array_equal(drawn(4, random_state=3), drawn(4, random_state=3))


def test_calls_share_the_posteriors_draws(sleep, sleep_fit):
    apart = [sleep_fit.predict_draws(sleep.iloc[[row]], n_draws=50) for row in (0, 1)]
    np.testing.assert_allclose(np.hstack(apart), sleep_fit.predict_draws(sleep[:2], n_draws=50))


def test_fits_of_different_data_under_one_seed_have_independent_draws():
    tables = [experiment(seed=[SEED, city]) for city in range(2)]
    fits = [normal("y ~ cond + (1|subject)", table) for table in tables]
    for name in ("Intercept", "cond[b]", "sigma"):
        assert abs(np.corrcoef([draws(fit, name) for fit in fits])[0, 1]) < 0.1
    totals = [fit.predict_draws(tables[0], "response").sum(axis=1) for fit in fits]
    assert abs(np.corrcoef(totals)[0, 1]) < 0.1
