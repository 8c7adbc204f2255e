"""What the user did not state: tau and shift, studies that differ, weights, and reliability."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import hierlearn as hl
from tests import shared
from tests.checks.test_completion import ratings_of, scores, trials, two_groups
from tests.helpers import SEED, UNCOMPILED, draws, experiment, normal


@pytest.fixture
def rng():
    return np.random.default_rng(SEED)


def ex_gaussian(formula, data, **options):
    options |= {"distribution": "exgaussian", "random_state": SEED}
    return hl.HierarchicalResponseTime(formula, **options).fit(data)


def test_the_ex_gaussian_gives_the_observed_stroop_effect():
    data = shared.data("stroop20")
    cells = data.groupby(["subject", "congruency"]).rt_ms.mean().unstack()
    effects = cells["incongruent"] - cells["congruent"]
    model = ex_gaussian("rt_ms ~ congruency + (1|subject)", data, draws=500)
    assert hl.contrasts(model, "congruency")["mean"].item() == pytest.approx(
        effects.mean(), abs=0.8 * effects.sem()
    )


@pytest.mark.parametrize(("mu", "tau"), [(0, 40), (25, -25)])
def test_a_conditions_test_is_about_the_mean_time(mu, tau, rng):
    data, second = two_groups(rng, (800, 800), (40, 40)), np.arange(1600) >= 800
    tails = stats.expon.ppf(stats.norm.cdf(two_groups(rng, (800, 800), (1, 1)).y))
    data["y"] += 450 + mu * second + (110 + tau * second) * tails
    model = ex_gaussian("y ~ c", data)
    assert hl.contrasts(model, "c")["mean"].item() == pytest.approx(mu + tau, abs=4)
    tests = hl.term_tests(model).bf
    assert tests["tau.c"] > 3 and (tests["c"] > 100 if mu + tau else tests["c"] < 1 / 3)
    assert "tau" in ex_gaussian("y ~ c", data, tau="constant").posterior_.model.names


def test_a_slower_group_has_no_interaction_for_that(rng):
    data, s, c = trials(16, 40)
    data["group"] = np.where(s < 8, "slow", "fast")
    noise = np.concatenate([np.exp(0.4 * scores(40, rng)) for _ in range(32)])
    data["y"] = 300 + 200 * (s < 8) + 20 * scores(16, rng)[s] + (230 + 74 * c) * noise
    model = hl.HierarchicalResponseTime("y ~ c*group + (1|s)", draws=500, random_state=SEED)
    shift = model.fit(data).posterior_.model.training.formulas["shift"]
    assert shift.text == "1 + group + (1|s)"
    assert hl.term_tests(model, terms="c:group").bf.item() < 1
    assert "shift" in model.set_params(shift="constant").definition.build(data).scalars


def test_studies_may_differ_unless_the_user_says_otherwise(rng):
    data = pd.DataFrame({"y": 0.1 + 0.32 * scores(15, rng), "se": 0.1, "study": range(15)})
    model = normal("y ~ 1", data, se="se")
    assert hl.means(model)["sd"].item() == pytest.approx(data.y.sem(), rel=0.2)
    assert draws(model, "sigma").mean() == pytest.approx(0.3, rel=0.2)
    assert hl.term_tests(model).bf.item() < 1
    assert "sigma" not in normal("y ~ 1 + (1|study)", data, se="se").summary().index
    common = normal("y ~ 1", data, se="se", priors={"sigma": 0})
    with pytest.warns(hl.ModelWarning, match="do not fix sigma at 0"):
        assert hl.means(common)["sd"].item() == pytest.approx(0.1 / np.sqrt(15), rel=0.1)


def test_a_study_that_says_nothing_changes_nothing(rng):
    eight = pd.DataFrame({"y": 0.3 + 0.15 * scores(8, rng), "se": rng.uniform(0.13, 0.17, 8)})
    found = []
    for data in (eight, pd.concat([eight, pd.DataFrame({"y": [15], "se": [1000]})])):
        free, common = (normal("y ~ 1", data, se="se", priors=x) for x in (None, {"sigma": 0}))
        evidence = [hl.log_marginal_likelihood(each).value for each in (free, common)]
        found.append([np.diff(evidence).item(), hl.term_tests(free).log_bf.item()])
    np.testing.assert_allclose(*found, atol=0.1)
    assert normal("y ~ 1", eight.assign(y=0.3), se="se").intercept_ == pytest.approx(0.3, abs=0.02)


@pytest.mark.parametrize("total", [1, 3.3e8])
def test_fractional_weights_are_relative(total, rng):
    x, weights = rng.normal(size=400), rng.uniform(0.2, 1, 400)
    data = pd.DataFrame({"x": x, "y": 2 * x + rng.normal(size=400)})
    model = hl.HierarchicalNormal("y ~ x", random_state=SEED)
    slope = model.fit(data, sample_weight=weights * total / weights.sum()).summary().loc["x"]
    effective = weights.sum() ** 2 / (weights @ weights)
    assert slope["mean"] == pytest.approx(np.polyfit(x, data.y, 1, w=weights**0.5)[0], abs=0.02)
    assert slope["sd"] == pytest.approx(effective**-0.5, rel=0.15)


def test_weights_whose_meaning_is_in_doubt_are_refused(rng):
    data, s, _ = trials(20, 3)
    data["y"], model = rng.normal(size=len(s)), hl.HierarchicalNormal("y ~ c + (1|s)")
    with pytest.raises(hl.DataError, match=r"between the levels of 's'.*poststratify.*precision"):
        model.fit(data, sample_weight=rng.uniform(0.2, 5, 20)[s])
    with pytest.raises(hl.DataError, match=r'"precision".*"relative".*"counts"'):
        model.fit(data, sample_weight=rng.integers(1000, 9000, len(s)))
    with pytest.raises(hl.HierlearnError, match="is for HierarchicalNormal"):
        hl.HierarchicalCount("s ~ c", weighting="precision").fit(data, sample_weight=1 + s)


def test_precisions_give_weighted_least_squares(rng, tmp_path):
    x, payroll = rng.normal(size=300), rng.integers(10**4, 10**6, 300)
    data = pd.DataFrame({"x": x, "y": x + 500 * rng.normal(size=300) / np.sqrt(payroll)})
    model = hl.HierarchicalNormal("y ~ x", weighting="precision", random_state=SEED)
    model.fit(data, sample_weight=payroll).save(tmp_path / "fit.nc")
    line, covariance = np.polyfit(x, data.y, 1, w=payroll**0.5, cov=True)
    slope = hl.load(tmp_path / "fit.nc").summary().loc["x", ["mean", "sd"]].tolist()
    assert slope == pytest.approx([line[0], covariance[0, 0] ** 0.5], rel=0.06)


@pytest.mark.filterwarnings("ignore::hierlearn.ModelWarning")
def test_one_person_who_hardly_varies_does_not_set_the_reliability():
    data = shared.data("diary").dropna(subset=["negative", "stress"])
    data["own"] = data.stress - data.groupby("person").stress.transform("mean")
    model = normal("negative ~ own + (own|person)", data, draws=500)
    assert hl.reliability(model, "own", "person")["mean"] == pytest.approx(0.75, abs=0.1)


def test_reliability_adds_the_slope_that_it_is_about(sleep):
    bare, full = (normal(f"Reaction ~ Days + ({x}|Subject)", sleep) for x in ("1", "Days"))
    found, expected = (hl.reliability(model, "Days", "Subject") for model in (bare, full))
    assert found["mean"] == pytest.approx(expected["mean"], abs=0.02)
    assert "(Days|Subject)" in found.attrs["added"]


def test_students_t_says_that_it_reports_the_centre(rng):
    data = two_groups(rng, (500, 500), (1, 1))
    tails = stats.expon.ppf(stats.norm.cdf(data.y))
    data["y"] = np.where(data.c == "a", 400 + 100 * tails, 300 + 200 * tails)
    model = hl.HierarchicalStudentT("y ~ c", random_state=SEED).fit(data)
    assert not hl.check(model).passed["mean"]
    with pytest.warns(hl.ModelWarning, match="HierarchicalResponseTime"):
        table = hl.contrasts(model, "c")
    assert not table.reliable.any() and "about the centre" in str(table)


def test_the_ordinal_scale_is_recovered_and_no_bayes_factor_depends_on_labels(rng):
    data = two_groups(rng, (600, 600), (1, 1.6), effect=0.5)
    data["y"] = ratings_of(data.y, [-1.5, -0.5, 0.3, 1.2])
    model = hl.HierarchicalOrdinal("y ~ c", scale="~ c", random_state=SEED)
    expected = {"c[b]": 0.5, "threshold[1]": -1.5, "threshold[4]": 1.2, "scale.c[b]": np.log(1.6)}
    means, evidence = model.fit(data).summary()["mean"], hl.log_marginal_likelihood(model).value
    assert means[list(expected)].to_dict() == pytest.approx(expected, abs=0.04)
    assert "scale.Intercept" not in means
    shares = pd.crosstab(data.c, data.y, normalize="index")
    np.testing.assert_allclose(
        model.predict_proba(pd.DataFrame({"c": shares.index})), shares, 0, 0.01
    )
    model.fit(data.assign(c=data.c.map({"a": "z", "b": "y"})))
    assert hl.log_marginal_likelihood(model).value == pytest.approx(evidence, abs=0.1)


def test_an_ordinal_scale_with_group_terms_is_one_model_everywhere(tmp_path):
    data = experiment(8, "ab", 8).assign(y=lambda t: pd.qcut(t.y, 4, labels=False))
    model = hl.HierarchicalOrdinal(
        "y ~ cond + (1|subject)", scale="~ cond + x + (1|subject)", random_state=SEED
    )
    model.fit(data).save(tmp_path / "fit.nc")
    np.testing.assert_allclose(
        hl.load(tmp_path / "fit.nc").predict_proba(data), model.predict_proba(data)
    )
    row, own = data.iloc[-1], lambda name: draws(model, f"{name}|subject")[:, -1]
    log_scale = draws(model, "scale.cond[b]") + row.x * draws(model, "scale.x")
    cut = draws(model, "threshold[1]") - draws(model, "cond[b]") - own("Intercept")
    lowest = stats.norm.cdf(cut / np.exp(log_scale + own("scale.Intercept")))
    assert model.predict_proba(data)[-1, 0] == pytest.approx(lowest.mean())
    some = model.idata_.isel(chain=[0], draw=[0], missing_dims="ignore")
    options = {"model": model.model_, "progressbar": False, "compile_kwargs": {"mode": UNCOMPILED}}
    found = pm.stats.compute_log_likelihood(some, **options).log_likelihood["y"].squeeze()
    expected = hl.to_idata(model, ["log_likelihood"]).log_likelihood["y"][0, 0]
    np.testing.assert_allclose(found, expected)
