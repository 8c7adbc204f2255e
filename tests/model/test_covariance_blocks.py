"""One covariance for the effects of several predictors, in every part of the library."""

import time
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import clone

import hierlearn as hl
from hierlearn.family import Continuous, Family, Parameter
from hierlearn.model.prior_draws import prior_draws
from hierlearn.priors import DefaultPriors, half_t
from tests import shared
from tests.forms.test_densities import check_latent_form
from tests.helpers import SEED, binomial, draws, hasty, normal

CORRELATION = "cor(a.Intercept,b.Intercept|person)"
PRIORS = {"sigma": 1, "Intercept": hl.Prior("Normal"), "sd": hl.Prior("HalfNormal")}


@dataclass(frozen=True)
class TwoTasks(Family):
    """The same model as y ~ 0 + task + (0 + task|person), with a predictor for each task."""

    columns = ("is_b",)

    def parameters(self, table, formula):
        return [Parameter(name, DefaultPriors.around(0, 1, unit=1)) for name in "ab"]

    def scalars(self, table, formula):
        return {"sigma": half_t(1)}

    def covariates(self, table):
        return {"is_b": table.is_b.to_numpy(float)}

    def distribution(self, p, data):
        return {"mean": p["a"] + data["is_b"] * (p["b"] - p["a"]), "sd": p["sigma"]}


class JoinedTasks(hl.HierarchicalEstimator):
    def _family(self, outcome, formula, table):
        return TwoTasks(Continuous(outcome))

    def _columns(self, formula):
        return ["is_b"]


def joined():
    priors = {f"{name}.Intercept": PRIORS["Intercept"] for name in "ab"}
    priors |= {f"{name}.sd(Intercept|person)": PRIORS["sd"] for name in "ab"}
    priors["cor(person)"] = hl.Prior("LKJ", eta=1)
    return JoinedTasks("y ~ 1 + (1|person)", priors=priors | {"sigma": 1}, random_state=SEED)


def simulated(people, trials):
    person, is_b, _ = np.indices((people, 2, trials)).reshape(3, -1)
    truth = {"a.Intercept": 0, "b.Intercept": 1, CORRELATION: 0.8}
    truth |= {"a.sd(Intercept|person)": 1, "b.sd(Intercept|person)": 1.5}
    design = pd.DataFrame({"person": person, "is_b": is_b, "task": np.array(["a", "b"])[is_b]})
    return hl.simulate(joined(), design, truth, random_state=SEED)


def test_new_groups_are_drawn_jointly():
    means = simulated(3000, 4).pivot_table("y", "person", "task")
    np.testing.assert_allclose(means.cov(), [[1.25, 1.2], [1.2, 2.5]], rtol=0.12)


def test_the_latent_form_is_the_pymc_graph():
    check_latent_form(joined().definition.build(simulated(4, 2)))


def test_it_is_the_normal_model_with_an_effect_for_each_task(tmp_path):
    data = simulated(25, 3)
    priors = {"task": PRIORS["Intercept"], "sd(task|person)": PRIORS["sd"], "sigma": 1}
    priors["cor(person)"] = hl.Prior("LKJ", eta=1)
    ours, theirs = (
        joined().fit(data),
        normal("y ~ 0 + task + (0 + task|person)", data, priors=priors),
    )
    found, expected = (
        ours.summary().loc[CORRELATION],
        theirs.summary().loc["cor(task[a],task[b]|person)"],
    )
    assert found["mean"] == pytest.approx(expected["mean"], abs=0.15 * expected["sd"])
    assert found["sd"] == pytest.approx(expected["sd"], rel=0.15)
    table = hl.compare([ours, theirs], ["loo", "bayes_factor"], by="person")
    assert np.ptp(table.log_ml) < 0.15 and np.ptp(table.elpd_loo) < 1.5
    new = data.assign(person=-1).head(12)
    assert stats.describe(ours.log_density(new) - theirs.log_density(new)).minmax == pytest.approx(
        (0, 0), abs=0.08
    )
    ours.save(tmp_path / "joined.nc")
    assert hl.load(tmp_path / "joined.nc").summary().equals(ours.summary())


RATINGS = hl.datasets.make_recognition(5, 24, random_state=SEED).assign(
    cond=np.resize(list("aab"), 120), depth=np.resize(list("abccb"), 120)
)


def crossing(formula, data=RATINGS, **options):
    model = hl.DualProcessRecognition(formula, **options).definition.build(data)
    return [name for name in model.names if name.startswith("cor(")]


def test_what_is_correlated_across_parameters():
    plain, pair = "rating ~ cond + (1|subject)", "cor(new.Intercept,old.Intercept|subject)"
    assert crossing(plain, process="equal_variance") == [pair]
    assert len(crossing(f"{plain} + (1|item)")) == 6 and crossing(plain, correlated=False) == []
    assert crossing(plain, recollection="~ 1 + (1|subject)") == [pair]
    tagged = dict.fromkeys(["old", "recollection"], "~ 1 + (1|p|subject)")
    assert crossing(plain, **tagged) == ["cor(old.Intercept,recollection.Intercept|subject)"]
    assert len(crossing("rating ~ 1 + (1|p|subject)", recollection=tagged["old"])) == 3
    assert crossing("rating ~ 1 + (cond||subject)", process="equal_variance") == [
        pair,
        "cor(new.cond[b],old.cond[b]|subject)",
    ]
    apart = crossing("rating ~ 1 + (cond|subject)", priors={"recollection.cor(subject)": 0.5})
    assert len(apart) == 4 and not any("recollection" in name for name in apart)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"old": "~ (cond|p||subject)"}, "A tagged term is like"),
        ({"old": "~ (1|p|subject) + (0 + cond|p|subject)"}, "Write them as one"),
        (
            {"old": "~ (cond|p|subject)", "priors": {"old.cor(subject)": 0}},
            r"Give one for 'cor\(subject\)'",
        ),
    ],
)
def test_tags_that_mean_nothing_are_refused(options, message):
    with pytest.raises(hl.HierlearnError, match=message):
        crossing("rating ~ 1 + (1|p|subject)", **options)


@pytest.mark.parametrize("bar", ["|", "||"])
def test_a_joint_prior_does_not_depend_on_the_order_of_levels(bar):
    model = hl.DualProcessRecognition(f"rating ~ 1 + (depth{bar}subject)", process="equal_variance")
    built = model.definition.build(RATINGS)
    roots = prior_draws(built, 20_000, np.random.default_rng(SEED)).roots[-1]
    found = []
    for difference in ([0, 1, 0], [0, 0, 1], [0, -1, 1]):
        new, old = (np.tensordot(difference, rows, axes=1) for rows in np.split(roots, 2))
        found.append((new * old).sum(axis=0) / np.prod(np.linalg.norm([new, old], axis=1), axis=0))
    assert max(stats.ks_2samp(*pair).statistic for pair in combinations(found, 2)) < 0.025
    assert found[0].std() > 0.25


def test_levels_that_only_one_parameter_sees():
    data = RATINGS[~(RATINGS.studied & (RATINGS.item < 5))]
    model = hl.DualProcessRecognition("rating ~ (1|subject) + (1|item)", process="equal_variance")
    built = model.definition.build(data)
    assert {len(e.design.grouping) for e in built.covariance_blocks[-1].members} == {24}
    check_latent_form(built)


@pytest.mark.parametrize("right", ["cond + (cond|subject)", "0 + cond + scale(item) + (1|subject)"])
def test_familiarity_and_bias_are_sums_of_old_and_new(right):
    model = hasty(hl.DualProcessRecognition(f"rating ~ {right}"), RATINGS)
    rows = RATINGS[RATINGS.studied]
    found, summary = model.predict_parameters(rows, "typical"), model.summary()["mean"]
    np.testing.assert_allclose(found.bias, -(found.old + found.new) / 2)
    (old,) = (each for each in model.posterior_.model.predictors if each.name == "old")
    for name in ("familiarity", "bias"):
        coefficients = summary[[f"{name}.{column}" for column in old.design.fixed.names]]
        np.testing.assert_allclose(old.placed.matrices.fixed @ coefficients, found[name])
    new, old = (draws(model, f"{name}.sd(Intercept|subject)") for name in ("new", "old"))
    both, by_new, by_old = (
        draws(model, f"cor({a}.Intercept,{b}.Intercept|subject)")
        for a, b in combinations(("new", "old", "recollection"), 2)
    )
    spread = np.sqrt(new**2 + old**2 - 2 * both * new * old)
    np.testing.assert_allclose(draws(model, "familiarity.sd(Intercept|subject)"), spread)
    np.testing.assert_allclose(
        draws(model, "cor(familiarity.Intercept,recollection.Intercept|subject)"),
        (by_old * old - by_new * new) / spread,
    )
    own = model.group_effects().query("term == 'Intercept'").set_index(["parameter", "level"])
    np.testing.assert_allclose(own["mean"].familiarity, own["mean"].old - own["mean"].new)


def yes_no(study):
    wide = shared.data("yes_no").query("study == @study")
    return wide, wide.melt(["id", "studied"], ["no", "yes"], "rating", "n")


def equal_variance(counts, formula="rating ~ 1 + (1|id)"):
    options = {"subject": "id", "count": "n", "ratings": ["no", "yes"], "random_state": SEED}
    return hl.DualProcessRecognition(formula, process="equal_variance", **options).fit(counts)


@pytest.mark.parametrize(
    ("study", "estimate", "error"),
    [("Koen_2011", 1.301, 0.090), ("Heathcote_2006_e1", 1.333, 0.155)],  # lme4's glmer
)
def test_the_uncertainty_of_d_prime_is_that_of_a_probit_mixed_model(study, estimate, error):
    wide, counts = yes_no(study)
    ours = equal_variance(counts).summary().loc["familiarity.Intercept"]
    theirs = binomial("cbind(yes, no) ~ studied + (studied|id)", wide, link="probit")
    theirs = theirs.summary().loc["studied[True]"]
    print(study, ours[:2].tolist(), theirs[:2].tolist())
    assert ours["sd"] == pytest.approx(error, rel=0.25)
    assert ours["sd"] == pytest.approx(theirs["sd"], rel=0.15)
    for other in (estimate, theirs["mean"]):
        assert ours["mean"] == pytest.approx(other, abs=0.5 * error)


def answers(rng, people, d_shift=0.0, bias_shift=0.0, d_sd=0.3, correlation=0.0):
    """Yes/no counts of people who differ in everything."""
    person, cond, studied = np.indices((people, 2, 2)).reshape(3, -1)
    covariance = np.array([[1, correlation], [correlation, 1]]) * np.outer(*[[d_sd, 0.4]] * 2)
    d, bias = rng.multivariate_normal([1.3, 0], covariance, people)[person].T
    d += (cond - 0.5) * rng.normal(d_shift, 0.3 * d_sd, people)[person]
    bias += (cond - 0.5) * rng.normal(bias_shift, 0.1, people)[person]
    yes = rng.binomial(100, stats.norm.cdf((studied - 0.5) * d - bias))
    wide = pd.DataFrame({"id": person, "cond": np.array(["a", "b"])[cond], "studied": studied})
    wide = wide.assign(no=100 - yes, yes=yes)
    return wide.melt(["id", "cond", "studied"], ["no", "yes"], "rating", "n")


@pytest.mark.parametrize("correlation", [-0.7, 0, 0.7])
def test_correlations_are_recovered(correlation):
    counts = answers(np.random.default_rng(SEED), 150, d_sd=0.5, correlation=correlation)
    found = equal_variance(counts).summary().loc["cor(familiarity.Intercept,bias.Intercept|id)"]
    assert found["sd"] < 0.1 and found["mean"] == pytest.approx(correlation, abs=3.5 * found["sd"])


def test_differences_in_bias_do_not_blur_d_prime():
    counts = answers(np.random.default_rng(SEED), 30, d_sd=0)
    rates = counts.query("rating == 'yes'").pivot_table("n", "id", "studied") / 100
    error = stats.sem(stats.norm.ppf(rates[1]) - stats.norm.ppf(rates[0]))
    assert equal_variance(counts).summary().loc["familiarity.Intercept", "sd"] < 1.6 * error


@pytest.mark.slow
@pytest.mark.parametrize("moved", ["familiarity", "bias"])
def test_term_tests_tell_familiarity_from_bias(moved):
    shift, found = {"d_shift": 0.4} if moved == "familiarity" else {"bias_shift": 0.3}, []
    for study in range(5):
        counts = answers(np.random.default_rng([SEED, study]), 24, **shift)
        model = equal_variance(counts, "rating ~ cond + (1|id)")
        found.append(
            {x: hl.term_tests(model, parameter=x).log_bf.item() for x in ("familiarity", "bias")}
        )
    print(moved, found := pd.DataFrame(found).round(1), sep="\n")
    other = found.drop(columns=moved).squeeze()
    assert found[moved].min() > np.log(10) > other.max() and other.median() < -np.log(3)


def test_a_shift_of_the_criterion_is_no_effect_on_familiarity():
    counts = answers(np.random.default_rng(SEED), 12, bias_shift=0.6)
    model = equal_variance(counts, "rating ~ cond + (1|id)")
    found = [
        hl.term_tests(model, parameter=x, slopes="as_written") for x in ("bias", "familiarity")
    ]
    assert list(found[1].index) == ["familiarity.cond"]
    assert found[0].log_bf.item() > 10 and found[1].log_bf.item() < np.log(10)


@pytest.mark.slow
def test_familiarity_and_recollection_in_real_ratings():
    data, formula = shared.data("recognition"), "rating ~ lag + (1|subject) + (1|item)"
    models, seconds = {}, {}
    for correlated in (False, True):
        start = time.process_time()
        model = hl.DualProcessRecognition(formula, correlated=correlated, random_state=SEED)
        models[correlated], seconds[correlated] = model.fit(data), time.process_time() - start
    print(seconds, model, model.summary().filter(like="cor(", axis=0).round(2).to_string())
    rival = clone(model).set_params(process="unequal_variance").fit(data)
    print(table := hl.compare(models | {"unequal variance": rival}, "bayes_factor"))
    assert table.reliable.all() and table.log_ml_se.max() < 0.5
