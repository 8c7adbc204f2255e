"""compare() and its criteria, against brute force and closed forms."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from sklearn.base import clone
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    PredefinedSplit,
    StratifiedKFold,
)

import hierlearn as hl
from hierlearn.comparison.held_out import HeldOut, group_codes
from hierlearn.comparison.leverage import must_be_refitted
from hierlearn.evidence.marginal import marginal_likelihood
from hierlearn.forms.joint import Joint
from hierlearn.forms.latent import Latent
from hierlearn.sampling.bridge import solve
from hierlearn.sampling.schedule import sample_posterior
from hierlearn.sampling.settings import Settings
from tests.helpers import ESTIMATORS, SEED, binomial, draws, experiment, hasty, normal, small

quiet = pytest.mark.filterwarnings("ignore::hierlearn.ReliabilityWarning")


@quiet
def test_waic_and_dic_follow_their_definitions(sleep):
    model = normal("Reaction ~ Days", sleep)
    mean = draws(model, "Intercept") + np.outer(sleep.Days, draws(model, "Days"))
    y, sigma = sleep[["Reaction"]].to_numpy(), draws(model, "sigma")
    each = stats.norm.logpdf(y, mean, sigma)
    expected = np.log(np.exp(each).mean(axis=1)) - each.var(axis=1, ddof=1)
    np.testing.assert_allclose(hl.waic(model).pointwise, expected)
    assert hl.waic(model).se == pytest.approx(np.sqrt(180) * expected.std(ddof=1))
    deviance, at_mean = (
        -2 * each.sum(axis=0).mean(),
        -2 * stats.norm.logpdf(y[:, 0], mean.mean(axis=1), sigma.mean()).sum(),
    )
    assert (hl.dic(model).value, hl.dic(model).p) == pytest.approx(
        (2 * deviance - at_mean, deviance - at_mean)
    )
    tree = az.from_dict({"log_likelihood": {"y": each.T.reshape(4, 1000, -1)}})
    assert hl.loo(model).elpd == pytest.approx(az.loo(tree, reff=1.0).elpd, abs=0.25)


@quiet
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_every_criterion_works_after_a_default_fit(kind, fits):
    row = hl.compare([fits[kind][0]], ["waic", "loo", "dic", "bayes_factor"]).iloc[0]
    assert np.isfinite(row.log_ml) and -row.dic / 2 == pytest.approx(row.elpd_waic, abs=4)
    # Where WAIC fails its own check it is too optimistic, but by less than its penalty.
    assert -3 < row.elpd_waic - row.elpd_loo < (3 if row.waic_reliable else max(3, row.p_waic))


@pytest.mark.parametrize(
    "kind",
    [pytest.param(x, marks=[pytest.mark.slow] * (x == "mass_at_chance")) for x in ESTIMATORS],
)
def test_loo_agrees_with_brute_force_refits(kind, fits):
    model, data = fits[kind]
    result = hl.loo(model)
    units = (
        data.groupby(["subject", "item"]).ngroup() if kind == "learning" else np.arange(len(data))
    )
    assert result.reliable and len(result.pointwise) == units.max() + 1
    for unit in np.argsort(result.pointwise)[[0, 1, len(result.pointwise) // 2]]:
        expected = clone(model).fit(data[units != unit]).log_density(data[units == unit]).sum()
        assert result.pointwise[unit] == pytest.approx(expected, abs=0.25)


def test_leaving_subjects_out_integrates_their_effects_jointly():
    data = experiment(20, "ab", 15)
    model = binomial("hit ~ cond + (1|subject)", data)
    result = hl.loo(model, by="subject")
    assert result.reliable and len(result.pointwise) == 20 and result.unit == "subject"
    assert result.se == pytest.approx(np.sqrt(20) * result.pointwise.std(ddof=1))
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)
    own = data[data.subject == 101]
    refit = clone(model).fit(data.drop(own.index))
    linear = draws(refit, "Intercept") + np.outer(own.cond == "b", draws(refit, "cond[b]"))
    linear = linear[..., None] + np.outer(draws(refit, "sd(Intercept|subject)"), nodes)
    joint = special.expit(linear * (2 * own.hit.to_numpy() - 1)[:, None, None]).prod(axis=0)
    assert result.pointwise[0] == pytest.approx(
        np.log((joint @ weights).mean() / weights.sum()), abs=0.06
    )


def test_past_its_cap_on_refits_loo_points_to_kfold(sleep):
    data = sleep.head(30).assign(Reaction=lambda t: t.Reaction.mask(t.index == 0, 900))
    priors = {
        "Intercept": hl.Prior("Normal", mu=250, sigma=100),
        "sigma": hl.Prior("HalfNormal", sigma=100),
    }
    model = normal("Reaction ~ 1", data, priors=priors)
    with pytest.warns(hl.ReliabilityWarning, match=r"max_refits=0.*kfold"):
        assert not hl.loo(model, max_refits=0).reliable


def test_loo_refits_a_row_that_alone_informs_a_coefficient_of_the_default_prior(frogs):
    few = frogs.iloc[[0, 9, 14, 20, 26, 40]]
    model = binomial("p(surv, density) ~ 0 + C(tank)", few)
    result = hl.loo(model)
    assert result.reliable and result.refits == 6
    # p(y[i] | rest) is the marginal likelihood over that of a fit in which row i has no trials.
    whole = hl.log_marginal_likelihood(model).value
    for row, found in enumerate(result.pointwise):
        emptied = few.assign(
            surv=few.surv * (np.arange(6) != row), density=few.density * (np.arange(6) != row)
        )
        with pytest.warns(UserWarning, match="collinear"):
            rest = hl.log_marginal_likelihood(clone(model).fit(emptied)).value
        assert found == pytest.approx(whole - rest, abs=0.25)


@pytest.mark.parametrize("own_prior", [False, True])
def test_sets_that_alone_inform_a_coefficient_are_those_whose_removal_lowers_the_rank(own_prior):
    data = experiment(7, "ab", 2).assign(site=np.repeat(list("pppqqrs"), 4))
    priors = {"site": hl.Prior("Normal")} if own_prior else None
    model = hl.HierarchicalBinomial(
        "hit ~ 0 + site + x + (1|subject)", priors=priors
    ).definition.build(data)
    held = HeldOut.groups(model, group_codes(data, "subject"), "subject")
    design = pd.get_dummies(data[["site", "x"]], dtype=float)
    ranks = [np.linalg.matrix_rank(design[data.subject != own]) for own in data.subject.unique()]
    expected = [] if own_prior else np.flatnonzero(np.array(ranks) < design.shape[1])
    assert list(must_be_refitted(model, held)) == list(expected) and min(ranks) < max(ranks)
    assert not len(must_be_refitted(model, HeldOut.units(model)))


def test_kfold_agrees_with_refits_by_hand_and_by_groups_with_loo(sleep):
    models = {
        "groups": normal("Reaction ~ Days + (1|Subject)", sleep),
        "pooled": normal("Reaction ~ Days", sleep),
    }
    folds = KFold(3, shuffle=True, random_state=SEED)
    table = hl.compare(models, "kfold", cv=folds)
    for name, model in models.items():
        each = (
            clone(model).fit(sleep.iloc[train]).log_density(sleep.iloc[test]).sum()
            for train, test in folds.split(sleep)
        )
        assert table.loc[name, "elpd_kfold"] == pytest.approx(sum(each), abs=0.5)
    table = hl.compare(models, ["loo", "kfold"], by="Subject", cv=LeaveOneGroupOut())
    np.testing.assert_allclose(table.elpd_kfold, table.elpd_loo, atol=1.5)
    with pytest.raises(hl.ComparisonError, match="by="):
        hl.compare(models, "kfold", cv=GroupKFold(3))


def test_kfold_keeps_series_whole_and_takes_stratified_splitters(fits):
    table = hl.compare([fits["learning"][0]], ["loo", "kfold"], cv=6).iloc[0]
    assert table.elpd_kfold == pytest.approx(table.elpd_loo, abs=3)
    with pytest.raises(hl.ComparisonError, match="series on both sides"):
        hl.compare([fits["learning"][0]], "kfold", cv=[(np.arange(4, 96), np.arange(4))])
    table = hl.compare(
        [fits["binomial"][0]],
        ["loo", "kfold"],
        cv=StratifiedKFold(8, shuffle=True, random_state=SEED),
    ).iloc[0]
    assert table.elpd_kfold == pytest.approx(table.elpd_loo, abs=4)


@quiet
def test_the_table(sleep, sleep_fit):
    others = [
        hl.HierarchicalNormal(f, random_state=SEED)
        for f in ("Reaction ~ Days", "log(Reaction) ~ Days + (1|Subject)")
    ]
    table = hl.compare([*others, sleep_fit], ["bayes_factor", "loo", "waic", "dic"], data=sleep)
    assert list(table.index) == [sleep_fit.formula, others[1].formula, others[0].formula]
    assert not hasattr(others[0], "posterior_")
    np.testing.assert_allclose(table.log_bf, table.log_ml - table.log_ml.max())
    np.testing.assert_allclose(table.probability, special.softmax(table.log_ml))
    each = np.array([hl.loo(clone(own).fit(sleep)).pointwise for own in (sleep_fit, *others[::-1])])
    np.testing.assert_allclose(
        table.elpd_loo_diff_se, np.sqrt(180) * (each - each[0]).std(axis=1, ddof=1), rtol=1e-3
    )

    def loss(weights):
        return -np.log(np.asarray(weights) @ np.exp(each)).sum()

    best = optimize.minimize(lambda x: loss(special.softmax(x)), np.zeros(3))
    assert loss(table.stacking_weight) == pytest.approx(best.fun, abs=0.02)
    assert "Jacobian" in str(table) and table.attrs["unit"] == "row"
    assert not table.reliable.iloc[0]  # WAIC's own check fails on the outliers


def test_one_model_under_two_seeds_differs_by_nothing(sleep):
    first, second = (normal("Reaction ~ Days", sleep, random_state=SEED + i) for i in range(2))
    table = first.compare(second, method=["loo", "bayes_factor"])
    assert (
        list(table)[:2] == ["elpd_loo_diff", "elpd_loo_diff_se"]
        and "random_state" in table.index[0]
    )
    assert abs(table.elpd_loo_diff).max() < 0.3
    np.testing.assert_allclose(table.probability, 0.5, atol=0.01)
    assert hl.log_marginal_likelihood(first) == hl.log_marginal_likelihood(clone(first).fit(sleep))


def test_the_jacobian_puts_a_logged_response_on_the_raw_scale(sleep):
    inside = normal("log(Reaction) ~ Days", sleep)
    outside = normal("Reaction ~ Days", sleep.assign(Reaction=np.log(sleep.Reaction)))
    shift = np.log(sleep.Reaction).sum()
    assert hl.loo(inside).elpd == pytest.approx(hl.loo(outside).elpd - shift, abs=0.2)
    values = [hl.log_marginal_likelihood(model).value for model in (inside, outside)]
    assert values[0] == pytest.approx(values[1] - shift, abs=0.02)
    with pytest.raises(hl.ComparisonError, match="differ in their values"):
        hl.compare([inside, outside])


def test_different_rows_are_refused_and_shuffled_rows_are_matched():
    data = experiment()
    holes = data.assign(x=data.x.mask(data.index < 10))
    models = [
        hasty(hl.HierarchicalNormal(f, missing="drop"), holes)
        for f in ("y ~ x + (1|subject)", "y ~ 1 + (1|subject)")
    ]
    with pytest.raises(hl.ComparisonError, match=r"\(134 and 144\).*missing values were dropped"):
        hl.compare(models)
    alike = data.assign(hit=data.index % 2)
    with pytest.raises(hl.ComparisonError, match="'x' differs"):
        hl.compare(
            [hasty(hl.HierarchicalBinomial("hit ~ x"), half) for half in (alike[:72], alike[72:])]
        )
    with pytest.raises(hl.ComparisonError, match="different scales"):
        hl.compare(
            [
                hasty(kind("hit ~ x"), data)
                for kind in (hl.HierarchicalNormal, hl.HierarchicalBinomial)
            ]
        )
    with pytest.raises(hl.ComparisonError, match="improper"):
        hl.compare(
            [hasty(hl.HierarchicalNormal("y ~ x", priors=own), data) for own in (None, "jzs")],
            "bayes_factor",
        )
    both = [
        normal("y ~ x + (1|subject)", own) for own in (data, data.sample(frac=1, random_state=SEED))
    ]
    for options in ({}, {"by": "subject"}, {"method": "kfold", "cv": 3}):
        assert hl.compare(both, **options).iloc[1, 1] < 0.2


def test_estimators_of_different_classes(fits):
    learning, data = fits["learning"]
    linear = normal("log(rt) ~ trial + (1|subject)", data)
    assert hl.compare({"linear": linear, "sudden": learning}, "bayes_factor").index[0] == "sudden"
    with pytest.raises(hl.ComparisonError, match=r"each a row.*each a series.*by="):
        hl.compare([linear, learning])
    assert (
        hl.compare({"linear": linear, "sudden": learning}, by=["subject", "item"]).index[0]
        == "sudden"
    )


@pytest.mark.parametrize(
    "kind", ["normal", "binomial", pytest.param("learning", marks=pytest.mark.slow)]
)
def test_the_stated_error_covers_the_spread_over_refits(kind):
    model, data = small(kind)
    results = [
        hl.log_marginal_likelihood(model.set_params(random_state=100 * SEED + i).fit(data))
        for i in range(40)
    ]
    ratio = np.std([own.value for own in results], ddof=1) / np.sqrt(
        np.mean([own.se**2 for own in results])
    )
    print(f"{kind}: spread over stated error {ratio:.2f}")
    assert 1 / 1.5 < ratio < 1.5


def test_two_thousand_effects_left_in_the_graph_match_the_closed_form():
    rng = np.random.default_rng(SEED)
    y = rng.normal(rng.normal(1, 1, (2000, 1)), 2, (2000, 4))
    priors = {
        "Intercept": hl.Prior("Normal", mu=0, sigma=5),
        "sigma": 2,
        "sd(Intercept|g)": hl.Prior("HalfNormal", sigma=2),
    }
    estimator = hl.HierarchicalNormal("y ~ 1 + (1|g)", priors=priors, random_state=SEED)
    table = pd.DataFrame({"y": y.ravel(), "g": np.arange(8000) // 4})
    form = Latent.search(Joint(estimator.definition.build(table)))
    found = marginal_likelihood(
        sample_posterior(form.model, Settings.of(vars(estimator)), form), form
    )
    sd, means = np.linspace(0.5, 1.5, 2001), y.mean(axis=1)
    within = -((y - means[:, None]) ** 2).sum() / 8 - 3000 * np.log(8 * np.pi) - 1000 * np.log(4)
    variance = sd**2 + 1
    between = (
        -2000 * means.var() / (2 * variance)
        - 999.5 * np.log(2 * np.pi * variance)
        - np.log(2000) / 2
    )
    between += stats.norm.logpdf(
        means.mean(), 0, np.sqrt(25 + variance / 2000)
    ) + stats.halfnorm.logpdf(sd, 0, 2)
    assert form.size > 2000 and found.se < 0.01
    assert found.value == pytest.approx(
        within + special.logsumexp(between) + np.log(0.0005), abs=4 * found.se + 0.005
    )


def test_a_bridge_without_overlap_has_no_finite_error():
    rng = np.random.default_rng(SEED)
    assert solve(rng.normal(200, 20, (4, 500)), rng.normal(-200, 20, 2000)).se == np.inf
    good = solve(rng.normal(0.5, 1, (4, 500)), rng.normal(-0.5, 1, 2000))
    assert abs(good.value) < 4 * good.se < 0.1


def test_a_poor_fit_keeps_its_draws_and_carries_its_status_into_the_table():
    data = experiment(40, "ab", 2)
    poor = hasty(hl.HierarchicalBinomial("hit ~ cond + (cond|subject)"), data)
    with pytest.warns(hl.ReliabilityWarning, match=r"'poor' is unreliable.*raise draws"):
        table = hl.compare({"poor": poor, "good": binomial("hit ~ cond", data)}, "bayes_factor")
    assert table.reliable.to_dict() == {"poor": False, "good": True}
    assert np.isfinite(table.log_ml).all() and len(poor.summary()) == 5


def test_an_error_that_stays_too_large_makes_a_converged_fits_evidence_unreliable(
    fits, monkeypatch
):
    monkeypatch.setattr("hierlearn.evidence.marginal.HIGHEST_SE", 1e-6)
    with pytest.warns(hl.ReliabilityWarning, match="standard error is.*use loo"):
        assert not hl.compare([fits["binomial"][0]], "bayes_factor").reliable.any()


def test_further_draws_add_to_the_fits_own_in_its_evidence(fits, monkeypatch):
    posterior = fits["binomial"][0].posterior_
    monkeypatch.setattr("hierlearn.evidence.integral.GOOD_SE", 1.0)
    first = marginal_likelihood(posterior)
    monkeypatch.setattr("hierlearn.evidence.integral.GOOD_SE", 1e-6)
    longer = marginal_likelihood(posterior)
    assert longer.se < first.se / 2 and abs(longer.value - first.value) < 4 * first.se


def test_a_factor_is_tested_whole_at_each_prior_scale():
    data = pd.DataFrame(
        {
            "group": np.repeat(list("abc"), 4),
            "y": np.random.default_rng(SEED).normal(np.arange(12) // 4),
        }
    )
    table = hl.term_tests(normal("y ~ 0 + group", data, priors="jzs"), prior_scales=[0.5, 2])
    explained = data.groupby("group").y.transform("mean").var() / data.y.var()
    for scale, found in zip(table.prior_scale, table.bf, strict=True):
        # The balanced one-way integral of Rouder et al. (2012).
        expected = stats.invgamma(0.5, scale=(scale / 2) ** 2 / 2).expect(
            lambda g: (1 + 4 * g) ** -1 * (1 - explained * 4 * g / (1 + 4 * g)) ** -5.5
        )
        assert found == pytest.approx(expected, rel=0.02)


def test_a_coefficient_five_sds_out_has_a_large_finite_bayes_factor():
    subject, item = np.indices((20, 40)).reshape(2, -1)
    design = pd.DataFrame({"subject": subject, "item": item, "x": (subject + item) % 2 - 0.5})
    model = hl.HierarchicalBinomial(
        "hit ~ x + (1|subject) + (1|item)", priors={"x": hl.Prior("Normal")}, random_state=SEED
    )
    truth = {"Intercept": 0, "x": 1, "sd(Intercept|subject)": 0.5, "sd(Intercept|item)": 0.5}
    mean, sd = (
        model.fit(hl.simulate(model, design, truth, random_state=SEED))
        .summary()
        .loc["x", ["mean", "sd"]]
    )
    savage_dickey = stats.norm.logpdf(0) - stats.norm.logpdf(0, mean, sd)
    assert (
        hl.term_tests(model, slopes="as_written").log_bf["x"]
        == pytest.approx(savage_dickey, rel=0.15)
        and savage_dickey > 3
    )


def test_term_tests_keep_cell_means_and_their_prior():
    data, priors = experiment(), {"cond": hl.Prior("Normal", mu=10, sigma=1)}
    full, null = (normal(f, data, priors=priors) for f in ("y ~ 0 + cond + x", "y ~ 0 + cond"))
    table = hl.term_tests(full, prior_scales=[1], slopes="as_written")
    expected = hl.log_marginal_likelihood(full).value - hl.log_marginal_likelihood(null).value
    assert table.log_bf["x"] == pytest.approx(expected, abs=0.03)
    assert list(table.null) == ["y ~ 1 + x", "y ~ 0 + cond"] and "given" in table.note["cond"]
    only = binomial("hit ~ 0 + x", data)
    expected = hl.log_marginal_likelihood(only).value + len(data) * np.log(2)
    assert hl.term_tests(only).log_bf["x"] == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("other", ["log(y) ~ x", "y ~ 0 + x"])
def test_jzs_constants_that_do_not_cancel_are_refused(other):
    models = [hasty(hl.HierarchicalNormal(f, priors="jzs"), experiment()) for f in ("y ~ x", other)]
    with pytest.raises(hl.ComparisonError, match="arbitrary constant"):
        hl.compare(models, "bayes_factor")


def test_given_folds_count_the_rows_that_were_dropped():
    data = experiment()
    holes = data.assign(x=data.x.mask(data.index < 9))
    found = [
        hl.compare(
            [normal("y ~ x", own, missing="drop")], "kfold", cv=PredefinedSplit(own.subject % 2)
        )
        for own in (holes, holes.dropna())
    ]
    assert found[0].equals(found[1])
