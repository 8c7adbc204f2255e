"""What a formula forgets is noticed, and questions are answered as if it had not."""

import pickle
import re
import warnings
from dataclasses import dataclass
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.model_selection import cross_val_score

import hierlearn as hl
from hierlearn.checks import catalogue, completion
from hierlearn.family import Continuous, PredictiveCheck
from hierlearn.models.normal import Normal
from tests import false_alarms, shared
from tests.helpers import SEED, binomial, normal

pytestmark = pytest.mark.filterwarnings("error::hierlearn.ModelWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(SEED)


def scores(count, rng):
    """Normal scores in random order, so that no seed makes a study untypical."""
    return rng.permutation(stats.norm.ppf((np.arange(count) + 0.5) / count))


def trials(people, each, levels="ab"):
    s, c, _ = np.indices((people, len(levels), each)).reshape(3, -1)
    return pd.DataFrame({"s": s, "c": np.array(list(levels))[c]}), s, c


def varied_effects(rng, effect=0.0):
    data, s, c = trials(25, 50)
    own = effect + 0.5 * scores(25, rng)
    return data.assign(y=scores(25, rng)[s] + (c - 0.5) * own[s] + rng.normal(size=len(s)))


def two_groups(rng, sizes, sds, effect=0.0):
    noise = np.concatenate([sd * scores(size, rng) for size, sd in zip(sizes, sds, strict=True)])
    second = np.repeat([0, 1], sizes)
    return pd.DataFrame({"c": np.where(second, "b", "a"), "y": effect * second + noise})


def paired_error(data):
    cells = data.groupby(["s", "c"]).y.mean().unstack()
    return (cells["b"] - cells["a"]).sem()


def failed(model, **options):
    table = hl.check(model, **options)
    print(table)
    return table[~table.passed]


def remedied(model, remedy, data):
    """The estimator with the formula and the options that a remedy spells out."""
    options = dict(re.findall(r'(\w+)="([^"]*)"', remedy))
    formula = re.search(r'Fit "([^"]*)"', remedy)[1]
    return model.set_params(formula=formula, **options).fit(data)


def test_a_missing_slope_is_measured_added_and_warned_of(rng):
    model = normal("y ~ c + (1|s)", data := varied_effects(rng))
    with pytest.warns(hl.ModelWarning, match=r'Fit "y ~ c \+ \(c\|s\)"') as caught:
        narrow = model.summary().loc["c[b]", "sd"]
    assert caught[0].filename == __file__
    finding, remedy = failed(model).loc["c by s", ["finding", "remedy"]]
    times = float(re.search(r"c\[b\] is about (\S+) times too narrow", finding)[1])
    assert times == pytest.approx(paired_error(data) / narrow, rel=0.15)
    table = hl.contrasts(model, "c")
    assert table["sd"].item() == pytest.approx(paired_error(data), rel=0.15)
    assert table.attrs["added"] == ["(c|s)"] and "(c|s)" in str(table) and table.attrs["reliable"]
    chance = hl.probability(model, "c[b] > 0.1")
    expected = stats.norm.sf(0.1, *table[["mean", "sd"]].iloc[0])
    assert chance["posterior"] == pytest.approx(expected, abs=0.04) and "(c|s)" in str(chance)
    assert hl.term_tests(model).attrs["added"] == ["(c|s)"]
    assert hl.probability(model, "sigma > 1").attrs["added"] == []
    assert failed(remedied(model, remedy, data)).empty


def test_a_mean_for_each_level_is_completed_alike(rng):
    model = normal("y ~ 0 + c + (1|s)", data := varied_effects(rng))
    assert hl.contrasts(model, "c")["sd"].item() == pytest.approx(paired_error(data), rel=0.15)
    assert "the effect of c is about" in failed(model).finding["c by s"]
    assert 'effects="average"' in str(hl.contrasts(model, "c", data=data))


def test_a_question_gets_only_what_distorts_it(rng):
    data = varied_effects(rng).assign(d=lambda t: np.where(t.index % 2, "noisy", "quiet"))
    data["y"] += 3 * rng.normal(size=len(data)) * (data.d == "noisy")
    model = normal("y ~ c*d + (c|s)", data)
    assert "sigma ~ d" in hl.contrasts(model, "c", within="d").attrs["added"]
    assert "sigma ~ d" not in hl.means(model).attrs["added"]


def test_a_long_formula_is_not_spelt_out(rng):
    data = varied_effects(rng)
    for number in range(12):
        data[f"a_rather_long_name_{number}"] = rng.normal(size=len(data))
    remedy = failed(normal("y ~ . + (1|s)", data)).remedy["c by s"]
    assert remedy == 'Fit the same formula, plus "(c|s)", less "(1|s)".'


def test_as_written_adds_nothing_and_warns(rng):
    model = normal("y ~ c + (1|s)", varied_effects(rng), as_written=True)
    for question in (lambda: hl.contrasts(model, "c"), lambda: hl.term_tests(model)):
        with pytest.warns(hl.ModelWarning, match="too narrow"):
            assert question().attrs["added"] == []
    with pytest.warns(hl.ModelWarning):
        table = hl.term_tests(model.set_params(as_written=False), slopes="as_written")
    assert table.full.item() == "y ~ 1 + c + (1|s)"


@pytest.mark.parametrize(
    ("name", "rows", "columns"),
    [
        ("two_tasks", "task == 'stroop'", {"sub": "s", "inc": "c"}),
        ("naming", "task == 'naming'", {"id": "s", "stimulus": "c"}),
    ],
)
def test_real_participants_get_the_interval_of_a_paired_test(name, rows, columns):
    data = shared.data(name).query(rows).rename(columns=columns | {"rt": "y"})
    data["c"] = np.where(data.c == data.c.max(), "b", "a")
    table = hl.contrasts(normal("y ~ c + (1|s)", data), "c")
    assert table["sd"].item() == pytest.approx(paired_error(data), rel=0.2)


def test_compare_warns_only_if_every_model_lacks_what_bears_on_their_difference(rng):
    data = varied_effects(rng, 0.15).assign(z=lambda t: rng.normal(size=len(t)))
    formulas = ["c + (1|s)", "1 + (1|s)", "c + (c|s)", "1 + (c|s)", "c + z + (1|s)"]
    plain, null, sloped, sloped_null, further = (normal(f"y ~ {x}", data) for x in formulas)
    with pytest.warns(hl.ModelWarning, match=r"\(c\|s\)"):
        table = hl.compare([plain, null], ["bayes_factor", "loo"])
    assert not table.bayes_factor_reliable.any() and table.loo_reliable.all()
    for rival in (sloped, sloped_null, further):
        assert hl.compare([plain, rival], "bayes_factor").reliable.all()


def test_three_levels_get_an_effect_for_each_cell(rng):
    data, s, c = trials(20, 20, "abc")
    data["y"] = scores(20, rng)[s] + 0.5 * scores(60, rng)[3 * s + c] + rng.normal(size=len(s))
    table = hl.contrasts(normal("y ~ c + (1|s)", data), "c")
    assert table.attrs["added"] == ["(1|s:c)"]
    assert table["sd"].to_numpy() == pytest.approx(np.sqrt(2 * 0.3 / 20), rel=0.25)


def test_overdispersed_successes_get_an_effect_for_each_row(rng):
    data = two_groups(rng, (20, 20), (0.7, 0.7)).assign(n=50, row="taken")
    data["k"] = rng.binomial(50, special.expit(data.pop("y")))
    model = binomial("p(k, n) ~ c", data)
    assert list(failed(model).index) == ["overdispersion"]
    table, shares = hl.contrasts(model, "c"), (data.k / 50).groupby(data.c)
    assert table["sd"].item() == pytest.approx(np.hypot(*shares.sem()), rel=0.2)
    assert table.attrs["added"] == hl.term_tests(model).attrs["added"] == ["(1|row)"]
    assert hl.means(model, "c", data=data)["sd"].min() > 0.7 * shares.sem().min()


def test_an_overdispersed_poisson_becomes_a_negative_binomial(rng):
    data = two_groups(rng, (80, 80), (1, 1))
    data["y"] = rng.poisson(stats.gamma.ppf(stats.norm.cdf(data.y), 1.2, scale=4))
    model = hl.HierarchicalCount("y ~ c", distribution="poisson", random_state=SEED).fit(data)
    table = hl.contrasts(model, "c")
    assert table["sd"].item() == pytest.approx(np.hypot(*data.groupby("c").y.sem()), rel=0.2)
    assert hl.term_tests(model).reliable.all()  # its zeros are then as expected
    assert failed(remedied(model, failed(model).remedy["overdispersion"], data)).empty


def test_a_test_of_sigma_gets_peoples_intercepts(rng):
    data, s, _ = trials(30, 25)
    data["group"] = np.where(s < 15, "a", "b")
    own = 0.5 * np.concatenate([scores(15, rng), scores(15, rng) + 0.45])
    data["y"] = scores(30, rng)[s] + np.exp(own)[s] * rng.normal(size=len(s))
    model = normal("y ~ 1 + (1|s)", data, sigma="~ group")
    assert 'sigma="~ group + (1|s)"' in failed(model).remedy["sigma by s"]
    table = hl.term_tests(model, parameter="sigma")
    with pytest.warns(hl.ModelWarning):
        bare = hl.term_tests(model, parameter="sigma", slopes="as_written")
    assert table.attrs["added"] == ["sigma ~ (1|s)"] and table.bf.item() < 2 < 10 < bare.bf.item()


@pytest.mark.parametrize("sds", [(1, 2.2), (2.2, 1)])
def test_unequal_spread_gives_welchs_interval(sds, rng):
    model = normal("y ~ c", data := two_groups(rng, (60, 20), sds, effect=3))
    table, errors = hl.contrasts(model, "c"), data.groupby("c").y.sem()
    assert table["sd"].item() == pytest.approx(np.hypot(*errors), rel=0.15)
    assert table.attrs["added"] == ["sigma ~ c"]
    assert ("too narrow" if sds[0] == 1 else "too wide") in hl.check(model).finding["sigma by c"]


def test_unequal_spread_in_equal_groups_bears_on_means_alone(rng):
    model = normal("y ~ c", data := two_groups(rng, (100, 100), (1, 3)))
    model.summary()
    assert list(failed(model).index) == ["sigma by c"]
    np.testing.assert_allclose(hl.means(model, "c")["sd"], data.groupby("c").y.sem(), rtol=0.15)


def test_unequal_spread_moves_the_mean_of_a_logged_response(rng):
    data = two_groups(rng, (300, 300), (0.3, 0.8)).assign(y=lambda t: np.exp(t.y))
    table = hl.contrasts(normal("log(y) ~ c", data), "c")
    assert table["mean"].item() == pytest.approx(np.exp(0.32) - np.exp(0.045), abs=0.06)


def test_a_prior_of_the_users_is_never_set_aside(rng):
    data, prior = two_groups(rng, (90, 30), (1, 3)), hl.Prior("HalfNormal", sigma=5)
    with pytest.warns(hl.ModelWarning, match='sigma="~ c"'):
        table = hl.contrasts(normal("y ~ c", data, priors={"sigma": prior}), "c")
    assert table.attrs["added"] == [] and not table.reliable.any()


def test_patients_who_vary_more_get_an_sd_of_their_own(rng):
    people = two_groups(rng, (36, 12), (1, 2.2)).rename_axis("s").reset_index()
    data = people.loc[people.index.repeat(10)].assign(y=lambda t: t.y + 0.3 * rng.normal(size=480))
    model = normal("y ~ c + (1|s)", data)
    table = hl.contrasts(model, "c")
    assert table["sd"].item() == pytest.approx(np.hypot(*people.groupby("c").y.sem()), rel=0.2)
    assert "(0 + c||s)" in table.attrs["added"]
    assert failed(remedied(model, failed(model).remedy["sd(Intercept|s) by c"], data)).empty


@pytest.mark.parametrize("written", ["1", "c"])
def test_patients_whose_effects_vary_more_get_an_sd_of_those(written, rng):
    data, s, c = trials(48, 20)
    people = two_groups(rng, (38, 10), (0.3, 1.2), effect=3)
    own = (c - 0.5) * people.y.to_numpy()[s] + scores(48, rng)[s]
    data = data.assign(g=people.c.to_numpy()[s], y=own + 0.3 * rng.normal(size=len(s)))
    table = hl.contrasts(normal(f"y ~ c*g + ({written}|s)", data), ["c", "g"], interaction=True)
    # Ten patients leave their SD uncertain, which widens the interval beyond Welch's error.
    assert 1 < table["sd"].item() / np.hypot(*people.groupby("c").y.sem()) < 1.45


def test_noise_may_differ_by_cell_or_grow_towards_both_ends(rng):
    a, b = (np.repeat(list(x), [15, 60, 60, 15]) for x in ("xxyy", "xyxy"))
    noise = np.concatenate([scores(count, rng) for count in (15, 60, 60, 15)])
    cells = pd.DataFrame({"a": a, "b": b, "y": np.where(a == b, 3, 1) * noise})
    assert 'sigma="~ a:b"' in failed(normal("y ~ a*b", cells)).remedy["sigma by a:b"]
    x = scores(600, rng)
    ends = normal("y ~ x", pd.DataFrame({"x": x, "y": (0.2 + abs(x)) * scores(600, rng)}))
    assert "sigma ~ abs(scale(x))" in hl.slopes(ends, "x").attrs["added"]


@pytest.mark.parametrize("term", ["poly(x, 2)", "third"])
def test_a_term_of_several_columns_gets_the_levels_means_of_all(term, rng):
    s, means = np.arange(600) // 6, scores(100, rng)
    data = pd.DataFrame({"s": s, "x": means[s] + rng.normal(size=600)})
    data["third"] = pd.qcut(data.x, 3, labels=list("abc")).astype(str)
    model = normal(f"y ~ {term} + (1|s)", data.assign(y=means[s] + rng.normal(size=600)))
    table = hl.contrasts(model, "third") if term == "third" else hl.slopes(model, "x")
    assert sum(text.count("mean_") for text in table.attrs["added"]) == 2
    assert (table["mean"].abs() < 3 * table["sd"]).all()


def ratings_of(latent, thresholds):
    return 1 + (np.asarray(latent)[:, None] > thresholds).sum(axis=1)


def test_ratings_that_differ_only_in_spread_show_no_effect(rng):
    data = two_groups(rng, (500, 500), (1, 1.6))
    data["y"] = ratings_of(data.y, [-2, -1.4, -0.8, 0])
    model = hl.HierarchicalOrdinal("y ~ c", random_state=SEED).fit(data)
    with pytest.warns(hl.ModelWarning, match='scale="~ c"'):
        assert model.summary().loc["c[b]", "upper"] < 0
    assert 0.3 < hl.probability(model, "c[b] > 0")["posterior"] < 0.7
    assert hl.term_tests(model).bf.item() < 1 / 3


def test_people_who_differ_in_their_use_of_a_scale_have_no_different_effects(rng):
    data, s, c = trials(25, 25)
    noise = np.concatenate([scores(25, rng) for _ in range(50)])
    data["y"] = ratings_of(1.2 * c + np.exp(0.5 * scores(25, rng))[s] * noise, [-0.8, 0, 0.8, 1.8])
    model = hl.HierarchicalOrdinal("y ~ c + (1|s)", random_state=SEED).fit(data)
    table = hl.individual_differences(model, "c", "s")
    assert table.log_bf.idxmax() == "common" and "scale ~ (1|s)" in table.attrs["added"]


def test_a_slope_between_people_does_not_pass_for_one_within(rng):
    s, means = np.arange(200) // 5, scores(40, rng)
    x = means[s] + rng.normal(size=200)
    data = pd.DataFrame({"s": s, "x": x, "y": means[s] + rng.normal(size=200)})
    own = data.groupby("s").transform("mean")
    within, between = np.polyfit(x - own.x, data.y, 1)[0], np.polyfit(own.x, own.y, 1)[0]
    model = normal("y ~ x + (1|s)", data)
    assert "x between s" in failed(model).index
    table = hl.slopes(model, "x")
    assert table[["mean", "between_s"]].iloc[0].tolist() == pytest.approx(
        [within, between], abs=0.1
    )
    assert "within the levels of s" in str(table)
    assert hl.slopes(model, "x", data=data)["mean"].item() == pytest.approx(within, abs=0.1)
    assert "mean_x_by_s" in hl.term_tests(model).attrs["added"]
    assert "mean_x_by_s" not in hl.means(model).attrs["added"]


def test_a_wrong_mean_is_marked_unreliable():
    model = normal("log1p(spend) ~ coins + female + age10", shared.data("rand"))
    assert {"mean", "pile at the floor"} <= {*failed(model).index}
    with pytest.warns(hl.ModelWarning, match="In the data the mean is 20"):
        assert not hl.means(model).reliable.any()


def test_piles_and_extra_zeros_bear_on_everything(rng):
    data = two_groups(rng, (300, 300), (1, 1))
    floor = normal("y ~ c", data.assign(y=(data.y + 0.5).clip(0)))
    counts = data.assign(y=rng.poisson(12, 600) * (data.y > -0.5))
    zeros = hl.HierarchicalCount("y ~ c", random_state=SEED).fit(counts)
    for model, name in ((floor, "pile at the floor"), (zeros, "zeros")):
        assert "HierarchicalBinomial" in failed(model).remedy[name]
        with pytest.warns(hl.ModelWarning, match="share of rows at 0"):
            assert not hl.term_tests(model).reliable.any()


def test_drift_is_found_only_when_asked_for_and_a_saved_model_is_checked_alike(rng, tmp_path):
    data, s, _ = trials(20, 50)
    data["trial"] = np.arange(len(s)) % 100
    drift = 0.06 * rng.normal(size=(20, 100)).cumsum(axis=1).ravel()
    data = data.assign(y=drift + rng.normal(size=len(s)), chance=rng.random(len(s)))
    data = data.sample(frac=1, random_state=SEED)
    model = normal("y ~ 1 + (1|s)", data)
    assert failed(model).empty and failed(model, time="chance").empty
    assert "(1|s:block)" in failed(model, time="trial").remedy["serial correlation"]
    model.save(tmp_path / "fit.nc")
    for copy in (hl.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(model))):
        pd.testing.assert_frame_equal(hl.check(copy, "trial", data=data), hl.check(model, "trial"))
        with pytest.raises(hl.DataError, match="data="):
            hl.check(copy, "trial")
    with pytest.raises(hl.DataError, match="the table that was fitted"):
        hl.check(model, "trial", data=data[::-1])
    with pytest.raises(hl.DataError, match="'c' holds text"):
        hl.check(model, "c")


def test_findings_depend_on_no_label_unit_or_order(rng):
    data = varied_effects(rng)
    other = data.assign(c=data.c.map({"a": "z", "b": "y"}), y=1e4 * data.y - 7, s=-3 * data.s)
    first, second = (normal("y ~ c + (1|s)", each) for each in (data, other[::-1]))
    factors = [
        {x.name: x.factor_for(["c"], [], True) for x in catalogue.omissions(model.posterior_)}
        for model in (first, second)
    ]
    assert factors[0] == pytest.approx(factors[1], rel=0.08)


def test_checks_wait_for_a_question_and_the_completed_model_is_fitted_once(rng, monkeypatch):
    checks, fits = Mock(wraps=catalogue._omissions), Mock(wraps=completion.sample_posterior)
    monkeypatch.setattr(catalogue, "_omissions", checks)
    monkeypatch.setattr(completion, "sample_posterior", fits)
    model = normal("y ~ c + (1|s)", data := varied_effects(rng))
    cross_val_score(model, data, cv=2, scoring=hl.log_score)
    model.predict(data)
    assert not checks.called
    hl.means(model, "c"), hl.contrasts(model, "c"), hl.probability(model, "c[b] > 0")
    assert checks.call_count == fits.call_count == 1


def test_a_model_of_ones_own_adds_checks(rng):
    @dataclass(frozen=True)
    class Symmetric(Normal):
        def predictive_checks(self, table, formula):
            return [PredictiveCheck("skew", stats.skew, "Take logs.")]

    class Estimator(hl.HierarchicalEstimator):
        def _family(self, outcome, formula, table):
            return Symmetric(Continuous(outcome))

    model = Estimator("y ~ 1", random_state=SEED)
    assert failed(model.fit(pd.DataFrame({"y": scores(200, rng)}))).empty
    model.fit(pd.DataFrame({"y": np.exp(scores(200, rng))}))
    with pytest.warns(hl.ModelWarning, match=r"In the data the skew is .* Take logs\."):
        model.summary()


def test_loo_by_rows_says_that_it_cannot_see_a_term_between_groups(rng):
    data, s, _ = trials(20, 3)
    data = data.assign(group=s < 10, y=scores(20, rng)[s] + rng.normal(size=len(s)))
    null, between, within = (normal(f"y ~ {x} + (1|s)", data) for x in ("1", "group", "c"))
    with warnings.catch_warnings(action="ignore", category=hl.ModelWarning):
        assert "by='s'" in str(hl.compare([null, between]))
        assert "by=" not in str(hl.compare([null, between], by="s")) + str(
            hl.compare([null, within])
        )


def test_right_formulas_are_seldom_warned_of():
    found = [false_alarms.study(x, 4 * SEED + n) for x in false_alarms.DESIGNS for n in range(3)]
    assert sum(study["warned"] for study in found) <= 2


def test_reliability_and_contrasts_do_not_share_a_slope_that_only_reads_alike(rng):
    data, s, c = trials(25, 50)
    noise = np.concatenate([scores(50, rng) for _ in range(50)])
    data["y"] = scores(25, rng)[s] + (c - 0.5) * 0.5 * scores(25, rng)[s] + noise
    model = normal("y ~ c + (1|s)", data)
    assert hl.contrasts(model, "c").attrs["added"] == ["(c|s)"]
    found = hl.reliability(model, "c", "s")
    assert found.attrs["added"] == ["(c|s)"]
    assert found["mean"] == pytest.approx(1 - 0.04 / 0.25, abs=0.08)
