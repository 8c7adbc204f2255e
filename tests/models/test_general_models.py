"""Ratings, counts, times, outliers and unequal noise against independent answers."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import hierlearn as hl
from tests import shared
from tests.forms.test_densities import check_latent_form
from tests.helpers import SEED, binomial, draws, experiment, normal, small

CASES = shared.reference("families") if shared.FOLDER.is_dir() else []


def estimator(case):
    kinds = {
        "poisson": (hl.HierarchicalCount, {"distribution": "poisson"}),
        "negative_binomial": (hl.HierarchicalCount, {}),
        "cumulative": (hl.HierarchicalOrdinal, {"link": case.get("link")}),
        "student": (hl.HierarchicalStudentT, {}),
        "shifted_lognormal": (hl.HierarchicalResponseTime, {}),
        "exgaussian": (
            hl.HierarchicalResponseTime,
            {"distribution": "exgaussian", "tau": "constant"},
        ),
        "normal": (
            hl.HierarchicalNormal,
            {"sigma": case.get("sigma_formula"), "se": case.get("known_se")},
        ),
    }
    priors = {}
    for name, arguments in case.get("priors", {}).items():
        if name == "log(shape)":
            name, arguments = "shape", arguments | {"distribution": "LogNormal"}
        priors["threshold" if name.startswith("threshold") else name] = hl.Prior(**arguments)
    kind, options = kinds[case["family"]]
    return kind(case["formula"], priors=priors, random_state=SEED, **options)


def quantity(model, name):
    if name == "log(shape)":
        return np.log(draws(model, "shape"))
    return sum(draws(model, part) for part in name.split(" + "))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_reference(case):
    data = shared.data(case["data"])
    model = estimator(case).fit(data, sample_weight=data.get(case.get("weights")))
    is_posterior = "priors" in case
    for name, expected in case["estimates"].items():
        tolerance = (0.2 if is_posterior else 1) * expected["se"]
        assert quantity(model, name).mean() == pytest.approx(expected["estimate"], abs=tolerance), (
            name
        )
    for name, expected in case["sds"].items():
        assert 0.025 < (draws(model, name) < expected).mean() < 0.975, name
    if is_posterior:
        found = hl.log_marginal_likelihood(model)
        error = np.hypot(found.se, case.get("log_ml_se", 0))
        assert found.value == pytest.approx(case["log_ml"], abs=min(0.1, 4 * error + 0.02))
    if "school_means" in case:
        np.testing.assert_allclose(hl.loo(model).pointwise, case["elpd_loo_pointwise"], atol=0.05)
        expected = pd.DataFrame(case["school_means"]).T
        found = model.predict(data.drop(columns="se"))
        assert (abs(found - expected.estimate) < 0.2 * expected.se).all()
        pooled = clone(model).set_params(formula="y ~ 1")
        pooled.set_params(priors={"Intercept": model.priors["Intercept"], "sigma": 0}).fit(data)
        found = hl.log_marginal_likelihood(pooled).value
        assert found == pytest.approx(case["log_ml_complete_pooling"], abs=1e-4)


def posterior(model, *names):
    return [draws(model, name)[:, None] for name in names]


SCIPY = {
    "poisson": lambda m: stats.poisson(np.exp(*posterior(m, "Intercept"))),
    "negative_binomial": lambda m: (lambda log, n: stats.nbinom(n, n / (n + np.exp(log))))(
        *posterior(m, "Intercept", "shape")
    ),
    "student": lambda m: stats.t(*posterior(m, "nu", "Intercept", "sigma")),
    "shifted_lognormal": lambda m: stats.lognorm(
        *posterior(m, "sigma", "shift"), np.exp(*posterior(m, "Intercept"))
    ),
    "exgaussian": lambda m: (lambda mu, sd, tau: stats.exponnorm(tau / sd, mu, sd))(
        *posterior(m, "Intercept", "sigma", "tau")
    ),
}


@pytest.mark.parametrize("name", SCIPY)
def test_predictions_match_scipy(name):
    rng = np.random.default_rng(SEED)
    data = pd.DataFrame({"y": np.round(20 + rng.lognormal(2.5, 0.5, 300))})
    kind = hl.HierarchicalCount if name in ("poisson", "negative_binomial") else None
    model = (kind or hl.HierarchicalResponseTime)("y ~ 1", distribution=name)
    model = hl.HierarchicalStudentT("y ~ 1") if name == "student" else model
    model.set_params(draws=150, chains=2, random_state=SEED)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        mixture, rows = SCIPY[name](model.fit(data)), pd.DataFrame({"y": [1, 25, 40, 90]})
    each = (mixture.logpmf if kind else mixture.logpdf)(rows.y)
    np.testing.assert_allclose(
        model.log_density(rows), special.logsumexp(each, axis=0) - np.log(300)
    )
    mean, sd = model.predict(rows, return_std=True)
    np.testing.assert_allclose(mean, mixture.mean().mean(), rtol=0.005)
    np.testing.assert_allclose(sd**2, mixture.var().mean() + mixture.mean().var(), rtol=0.25)
    for end, share in zip(model.predict_interval(rows, 0.9).iloc[0], (0.05, 0.95), strict=True):
        below, up_to = (mixture.cdf(end + step).mean() for step in (-1e-3, 1e-3))
        assert below < share <= up_to
    simulated = hl.simulate(model, pd.concat([data] * 10, ignore_index=True), random_state=SEED)
    assert simulated.y.median() == pytest.approx(np.median(mixture.median()), rel=0.1)


@pytest.mark.parametrize(("link", "cdf"), [("probit", special.ndtr), ("logit", special.expit)])
def test_ordinal_probabilities_and_what_they_do_not_depend_on(link, cdf):
    data = experiment().assign(rating=lambda t: np.digitize(t.y, [9.5, 10.5, 11.5]))
    model = hl.HierarchicalOrdinal("rating ~ cond + x", link=link, random_state=SEED).fit(data)
    rows = data[data.cond == "a"]
    cuts = np.array(posterior(model, *(f"threshold[{k}]" for k in (1, 2, 3))))
    below = cdf(cuts - draws(model, "x")[:, None] * rows.x.to_numpy()).mean(axis=1)
    np.testing.assert_allclose(model.predict_proba(rows).cumsum(axis=1)[:, :3], below.T)
    words = pd.Categorical.from_codes(3 - data.rating, ["none", "few", "many", "all"], ordered=True)
    other = clone(model).set_params(formula="rating ~ 0 + cond + x")
    other.fit(data.assign(x=2000 + 12 * data.x, rating=words))
    first, second = map(hl.log_marginal_likelihood, (model, other))
    assert first.value == pytest.approx(second.value, abs=0.05)
    assert other.coef_ * [1, 1, 12] == pytest.approx(-model.coef_, abs=0.05)


@pytest.mark.parametrize(
    "options",
    [{}, {"distribution": "exgaussian", "tau": "~ cond"}, {"shift": "~ cond", "sigma": "~ cond"}],
)
@pytest.mark.filterwarnings("ignore:.*1 transition")  # at the wall that the fastest time sets
def test_times_do_not_depend_on_their_unit(options):
    data = small("response_time")[1]
    model = hl.HierarchicalResponseTime("rt ~ cond + (1|subject)", random_state=SEED, **options)
    first, second = (clone(model).fit(data.assign(rt=data.rt * unit)) for unit in (1, 0.001))
    difference = hl.log_marginal_likelihood(second).value - hl.log_marginal_likelihood(first).value
    assert difference == pytest.approx(len(data) * np.log(1000), abs=0.2)
    np.testing.assert_allclose(second.predict(data) * 1000, first.predict(data), rtol=0.02)


def test_a_rate_does_not_depend_on_the_unit_of_exposure():
    data = small("count")[1].assign(t=lambda t: t.x.abs())
    model = hl.HierarchicalCount("y ~ cond + offset(log(t))", random_state=SEED)
    first, second = (clone(model).fit(data.assign(t=data.t * unit)) for unit in (1, 3600))
    assert first.intercept_ - second.intercept_ == pytest.approx(np.log(3600), abs=0.03)
    assert np.ptp([hl.log_marginal_likelihood(each).value for each in (first, second)]) < 0.05


def test_three_wild_values_leave_a_slope_alone(sleep, sleep_fit):
    sleep.loc[[0, 10, 20], "Reaction"] = [4000, 9999, 2500]
    model = hl.HierarchicalStudentT(sleep_fit.formula, random_state=SEED).fit(sleep)
    ours, clean = (each.summary().loc["Days"] for each in (model, sleep_fit))
    assert ours["mean"] == pytest.approx(clean["mean"], abs=clean["sd"]) and ours["sd"] < 2
    assert model.priors_.prior["Days"] == sleep_fit.priors_.prior["Days"]


def test_a_formula_for_sigma_with_one_value_is_the_plain_model():
    data = experiment(repeats=8)
    models = [normal("log(y) ~ cond + (1|subject)", data, sigma=own) for own in (None, "~ 1")]
    assert abs(hl.compare(models, "bayes_factor").log_bf).max() < 0.5
    assert np.exp(draws(models[1], "sigma.Intercept")).mean() == pytest.approx(
        draws(models[0], "sigma").mean(), rel=0.01
    )
    tagged = hl.HierarchicalNormal("y ~ cond + (1|p|subject)", sigma="~ cond + (1|p|subject)")
    built = tagged.definition.build(experiment(3, "ab", 5), sample_weight=np.resize([1, 2, 4], 30))
    assert "cor(Intercept,sigma.Intercept|subject)" in built.names
    check_latent_form(built)


@pytest.mark.parametrize(
    ("prior", "exact", "marginal"),
    [
        (hl.Prior("Beta", alpha=2, beta=4), stats.beta(10, 8), stats.betabinom(12, 2, 4).pmf(8)),
        (
            hl.Prior("Uniform", lower=0, upper=0.5),
            stats.beta(9, 5),
            stats.beta(9, 5).cdf(0.5) / 6.5,
        ),
    ],
)
@pytest.mark.parametrize("link", ["logit", "probit"])
def test_a_coin_under_priors_on_its_probability(prior, exact, marginal, link, tmp_path):
    flips, top = pd.DataFrame({"k": [8], "n": [12]}), prior.arguments.get("upper", 1)
    binomial("p(k, n) ~ 1", flips, link=link, priors={"Intercept": prior.natural()}).save(
        tmp_path / "coin.nc"
    )
    model = hl.load(tmp_path / "coin.nc")
    assert model.priors == {"Intercept": prior.natural()} != {"Intercept": prior}
    chances = model.predict_draws(flips)[:, 0] / 12
    assert stats.kstest(exact.cdf(chances) / exact.cdf(top), "uniform").statistic < 0.05
    assert hl.log_marginal_likelihood(model).value == pytest.approx(np.log(marginal), abs=0.02)
    found = hl.probability(model, "Intercept < -0.3")["prior"]
    edge = (special.expit if link == "logit" else special.ndtr)(-0.3)
    assert found == pytest.approx(stats.beta(2, 4).cdf(edge) if top == 1 else 2 * edge, abs=0.01)


def test_cell_rates_under_a_gamma_prior():
    data = pd.DataFrame({"y": [3, 5, 0, 1], "cond": list("aabb")})
    priors = {"cond": hl.Prior("Gamma", alpha=2, beta=1).natural()}
    model = hl.HierarchicalCount("y ~ 0 + cond", distribution="poisson", priors=priors)
    model.set_params(random_state=SEED).fit(data)
    np.testing.assert_allclose(hl.means(model, "cond")["mean"], [10 / 3, 1], rtol=0.06)
    with pytest.raises(hl.PriorError, match="is a difference on the log scale"):
        model.set_params(formula="y ~ cond").fit(data)


def test_a_dot_covers_the_terms_without_a_key():
    wide, narrow = (hl.Prior("Normal", mu=0, sigma=sd) for sd in (5, 1))
    model = hl.HierarchicalNormal("y ~ cond*x", priors={".": wide, "x": narrow})
    priors = model.definition.build(experiment()).priors
    assert priors.prior[["cond", "cond:x", "x"]].tolist() == [str(wide), str(wide), str(narrow)]
    assert priors.source["Intercept"] == "default"


TABLE = experiment(4, "ab", 2).assign(k=np.arange(16) % 4, se=1.0)
ORDERED = {"k": pd.Categorical(TABLE.k, ordered=True)}
WORDS = {"k": pd.Categorical.from_codes(TABLE.k, list("wxyz"), ordered=True)}


@pytest.mark.parametrize(
    ("model", "changes", "message"),
    [
        (hl.HierarchicalCount("k ~ x"), {"k": TABLE.k - 1}, "'k' must count.*-1"),
        (hl.HierarchicalCount("k ~ x"), {"k": TABLE.k / 2}, "'k' must count.*0.5.*offset"),
        (hl.HierarchicalCount("k ~ x"), {"k": 0}, "'k' is constant"),
        (hl.HierarchicalResponseTime("k ~ x"), {}, "positive, but column 'k' has 4"),
        (hl.HierarchicalResponseTime("y ~ x"), {"y": [0.01, *TABLE.y[1:]]}, "1 time.s. far below"),
        (hl.HierarchicalOrdinal("k ~ x"), {"k": [1, 2, 8, 9] * 4}, "no rating between 2 and 8"),
        (hl.HierarchicalResponseTime("log(y) ~ x"), {}, "a plain column of times"),
        (hl.HierarchicalOrdinal("k ~ x", ratings=[1, 2, 3]), {}, "'k' has the rating 0"),
        (hl.HierarchicalOrdinal("k ~ x", priors={"threshold": 1}), {}, "takes a distribution"),
        (hl.HierarchicalOrdinal("k ~ x", priors={"Intercept": 1}), {}, "no parameter or term"),
        (hl.HierarchicalNormal("y ~ 1", se="se"), {"se": -1.0}, "column 'se' has -1"),
        (hl.HierarchicalNormal("k ~ x"), ORDERED, "'k'.*HierarchicalOrdinal"),
        (hl.HierarchicalNormal("k ~ x"), WORDS, "'k'.*HierarchicalOrdinal"),
        (hl.HierarchicalBinomial("k ~ x"), {}, "'k'.*HierarchicalOrdinal.*HierarchicalCount"),
    ],
)
def test_refusals(model, changes, message):
    with pytest.raises(hl.HierlearnError, match=message):
        model.fit(TABLE.assign(**changes))


def test_mostly_tied_values_have_no_scale():
    with pytest.raises(hl.DataError, match="'y' is 0 in 70% of the rows"):
        hl.HierarchicalStudentT("y ~ 1").fit(pd.DataFrame({"y": [0] * 70 + [*range(1, 31)]}))


def test_huge_poisson_counts_under_the_negative_binomial():
    counts = np.random.default_rng(SEED).poisson(1e7, 300)
    model = hl.HierarchicalCount("y ~ 1", random_state=SEED).fit(pd.DataFrame({"y": counts}))
    assert hl.means(model)["sd"].item() == pytest.approx(np.sqrt(1e7 / 300), rel=0.2)


TIMES = {
    "normal": (
        hl.HierarchicalNormal("rt ~ cond + (1|subject)"),
        lambda e, r: r.normal(900 + 80 * e, 120),
    ),
    "lognormal": (
        hl.HierarchicalNormal("log(rt) ~ cond + (1|subject)"),
        lambda e, r: r.lognormal(6.5 + 0.15 * e, 0.35),
    ),
    "shifted lognormal": (
        hl.HierarchicalResponseTime("rt ~ cond + (1|subject)", shift="constant"),
        lambda e, r: 300 + r.lognormal(5.8 + 0.25 * e, 0.5),
    ),
    "ex-Gaussian": (
        hl.HierarchicalResponseTime(
            "rt ~ cond + (1|subject)", distribution="exgaussian", tau="constant"
        ),
        lambda e, r: r.normal(550 + 60 * e, 60) + r.exponential(170, len(e)),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("truth", TIMES)
def test_compare_finds_the_distribution_of_times(truth):
    subject, cond, _ = np.indices((20, 2, 40)).reshape(3, -1)
    models = {name: clone(own).set_params(random_state=SEED) for name, (own, _) in TIMES.items()}
    tables = []
    for study in range(10):
        rng = np.random.default_rng([SEED, study])
        times = TIMES[truth][1](rng.normal(size=20)[subject] + 0.5 * cond, rng)
        data = pd.DataFrame({"subject": subject, "cond": cond, "rt": times})
        tables.append(hl.compare(models, "bayes_factor", data=data))
    wins = sum(table.index[0] == truth for table in tables)
    print(truth, wins, "of 10; reliable:", sum(table.reliable.all() for table in tables))
    assert wins >= 9


@pytest.mark.slow
def test_the_distribution_of_naming_times():
    right = "task*stimulus*frequency + (1|id) + (1|item)"
    models = {
        name: clone(own).set_params(
            formula=f"{own.formula.split('~')[0]}~ {right}", random_state=SEED
        )
        for name, (own, _) in TIMES.items()
    }
    table = hl.compare(models, "bayes_factor", data=shared.data("naming"))
    print(table.round(1).to_string())
    assert table.bayes_factor_reliable.all() and table.index[-1] == "normal"
