"""The schedule of runs, and separate modes."""

import warnings
from dataclasses import dataclass
from itertools import chain, repeat
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import hierlearn as hl
from hierlearn.engine import values as v
from hierlearn.engine.program import Program
from hierlearn.family import Continuous, Family, Parameter
from hierlearn.forms.choice import choose_form
from hierlearn.forms.mode_search import find_modes
from hierlearn.forms.rivals import rival_modes
from hierlearn.forms.stretch import matching_precision
from hierlearn.forms.target import Target
from hierlearn.priors import DefaultPriors
from hierlearn.sampling import nuts, schedule, separation
from hierlearn.sampling.diagnostics import Diagnostics
from hierlearn.sampling.sampler import Sampler, Start
from tests import calibration
from tests.helpers import ESTIMATORS, SEED, draws, named, normal, small

GRID = np.linspace(-4, 4, 8001)


@dataclass(frozen=True)
class Squared(Family):
    """The data cannot tell the root's sign, so the prior alone weighs the two modes."""

    def parameters(self, table, formula):
        return [Parameter("root", DefaultPriors.around(0, 1, unit=1), prefixed=False, guess=1.0)]

    def distribution(self, p, data):
        return {"mean": p["root"] ** 2, "sd": 1 + 0 * p["root"]}


class SquaredModel(hl.HierarchicalEstimator):
    def _family(self, outcome, formula, table):
        return Squared(Continuous(outcome))


def two_modes(rows, prior_mean, prior_sd=1.0, **options):
    """Modes at -1 and 1, with a barrier of rows / 2 between them; and the joint log density."""
    y = 1 + np.resize([-1, 1], rows)
    priors = {"Intercept": hl.Prior("Normal", mu=prior_mean, sigma=prior_sd)}
    model = SquaredModel("y ~ 1", priors=priors, random_state=SEED, **options)
    joint = stats.norm.logpdf(y, GRID[:, None] ** 2).sum(axis=1)
    return model.fit(pd.DataFrame({"y": y})), joint + stats.norm.logpdf(GRID, prior_mean, prior_sd)


@pytest.mark.parametrize(
    ("rows", "options"),
    [(6, {}), (20, {}), (1000, {}), (1000, {"target_accept": 0.9, "chains": 1})],
)
def test_each_mode_gets_its_probability_however_high_the_barrier(rows, options, tmp_path):
    model, joint = two_modes(rows, -0.5, **options | {"draws": 4000 // options.get("chains", 4)})
    weights, found = special.softmax(joint), draws(model, "Intercept")
    assert (found < 0).mean() == pytest.approx(weights[GRID < 0].sum(), abs=0.06)
    spread = np.sqrt(np.cov(np.abs(GRID), aweights=weights, ddof=0))
    assert np.abs(found).std() == pytest.approx(spread, rel=0.12)
    model.save(tmp_path / "modes.nc")
    loaded = hl.load(tmp_path / "modes.nc")
    assert loaded.diagnostics_.attempts == model.diagnostics_.attempts
    evidence = special.logsumexp(joint) + np.log(GRID[1] - GRID[0])
    assert hl.log_marginal_likelihood(loaded).value == pytest.approx(evidence, abs=0.05)


def test_mirrored_modes_with_many_effects_are_weighed_by_their_prior():
    rng, group = np.random.default_rng(SEED), np.repeat(np.arange(60), 4)
    data = pd.DataFrame({"g": group, "y": rng.normal(rng.normal(2, 0.15, 60)[group] ** 2)})
    priors = {"Intercept": hl.Prior("Normal", mu=-0.25, sigma=1)}
    model = SquaredModel("y ~ 1 + (1|g)", priors=priors, random_state=SEED).fit(data)
    found = draws(model, "Intercept")
    odds = np.exp(0.5 * found[found > 0]).mean()  # the prior at -b over that at b
    assert (found < 0).mean() == pytest.approx(odds / (1 + odds), abs=0.05)


def test_a_mode_without_probability_is_left_out():
    model, joint = two_modes(1000, 1.0, 0.2)
    assert special.softmax(joint)[GRID < 0].sum() < 1e-15
    assert (draws(model, "Intercept") > 0).all() and model.diagnostics_.attempts[-1].modes == 1


@pytest.mark.filterwarnings("ignore:.*diverged")  # the spike's own tails are a funnel
def test_a_sharp_prior_that_the_data_contradict_keeps_its_own_mode():
    y, grid = 2.2 + np.resize([-1, 1], 4), np.sinh(np.linspace(-9, 9, 40_001)) / 200
    priors = {"Intercept": hl.Prior("Cauchy", alpha=0, beta=0.001), "sigma": 1}
    found = draws(normal("y ~ 1", pd.DataFrame({"y": y}), priors=priors), "Intercept")
    mass = stats.norm.pdf(y, grid[:, None]).prod(axis=1) * stats.cauchy.pdf(grid, 0, 0.001)
    mass *= np.gradient(grid)
    expected = mass[grid < 0.5].sum() / mass.sum()
    assert 0.2 < expected < 0.8 and (found < 0.5).mean() == pytest.approx(expected, abs=0.08)


@pytest.mark.parametrize("prior_sd", [2, 3.2, 5])
def test_a_normal_prior_far_from_the_data_is_weighed_against_a_large_sigma(prior_sd):
    y, sigma = 50 + np.resize([-1.0, 1], 40), np.geomspace(0.3, 300, 4001)
    priors = {
        "Intercept": hl.Prior("Normal", mu=0, sigma=prior_sd),
        "sigma": hl.Prior("HalfCauchy", beta=1),
    }
    model = normal("y ~ 1", pd.DataFrame({"y": y}), priors=priors)
    joint = stats.halfcauchy.logpdf(sigma) + np.log(np.gradient(sigma)) - 20 / sigma**2
    joint += stats.norm.logpdf(50, 0, np.hypot(prior_sd, sigma / 40**0.5))
    joint -= 39 * np.log(sigma * np.sqrt(2 * np.pi)) + np.log(40) / 2
    expected = special.softmax(joint)[sigma > 5].sum()
    assert (draws(model, "sigma") > 5).mean() == pytest.approx(expected, abs=0.05)
    assert hl.log_marginal_likelihood(model).value == pytest.approx(
        special.logsumexp(joint), abs=0.05
    )


def test_no_mode_is_made_of_rounding_error():
    """Far from a linear model's mode, its collapsed density is a difference of huge numbers."""
    model, design, _ = calibration.study("normal")
    for seed in range(SEED, SEED + 25):
        rng = np.random.default_rng(seed)
        form = choose_form(
            model.definition.build(hl.simulate(model, design, "prior", random_state=rng))
        )
        assert all(each.density(each.mode)[0] < 0 for each in find_modes(form, rng)[0])


def test_heavy_tailed_data_far_from_their_prior_are_found():
    y = 500 + np.random.default_rng(SEED).normal(size=20)
    model = named(lambda d: pm.StudentT.dist(4, mu=d["eta"], sigma=d["scale"]), "y ~ 1")
    assert model.fit(pd.DataFrame({"y": y})).intercept_ == pytest.approx(y.mean(), abs=0.5)


@pytest.mark.parametrize("groups", [2, 3, 4])
def test_many_modes_are_all_weighed_or_else_reported(groups):
    data = pd.DataFrame(
        {"g": np.arange(20 * groups) % groups, "y": 4 + np.repeat([-1, 1], 10 * groups)}
    )
    priors = {"Intercept": 0, "sd(Intercept|g)": 2}
    model = SquaredModel("y ~ 1 + (1|g)", priors=priors, random_state=SEED)
    if groups == 4:
        with pytest.warns(ConvergenceWarning, match="too many to sample"):
            model.fit(data)
        return
    assert model.fit(data).diagnostics_.modes.probabilities == pytest.approx(
        [0.5**groups] * 2**groups, abs=0.03
    )
    assert np.abs(model.group_effects()["mean"]).max() < 0.15


@pytest.mark.parametrize("groups", [2, 3])
def test_the_search_finds_every_combination_of_signs_from_a_saddle(groups):
    data = pd.DataFrame(
        {"g": np.repeat(np.arange(groups), 20), "y": np.resize([3, 5], 20 * groups)}
    )
    model = SquaredModel("y ~ 1 + (1|g)", priors={"Intercept": 0, "sd(Intercept|g)": 2})
    form, rng = choose_form(model.definition.build(data)), np.random.default_rng(SEED)
    assert [len(find_modes(form, rng)[0]) for _ in range(8)] == [2**groups] * 8


@pytest.mark.parametrize("target_accept", [None, 0.9])
def test_modes_that_only_the_chains_find_get_a_second_run(target_accept, monkeypatch):
    monkeypatch.setattr(schedule, "is_log_concave", lambda _: True)
    monkeypatch.setattr(schedule, "find_modes", lambda form, *_: ([form], False))
    monkeypatch.setattr(Target, "start", lambda *_: next(starts))
    starts = iter(np.array([[-127.0], [0], [0], [0]]))  # in SDs from the mode at 1
    model, _ = two_modes(1000, 0.0, target_accept=target_accept)
    first, second = model.diagnostics_.attempts
    assert (first.modes, first.converged, second.modes, second.converged) == (1, False, 2, True)
    assert (draws(model, "Intercept") < 0).mean() == pytest.approx(0.5, abs=0.06)


def test_a_likely_mode_is_kept_when_its_pilot_chains_leave_it(monkeypatch):
    real, calls = Sampler.sample, []

    def first_two_alike(sampler, start, run):
        calls.append(start)
        return real(sampler, calls[0] if len(calls) == 2 else start, run)

    monkeypatch.setattr(Sampler, "sample", first_two_alike)
    model, _ = two_modes(1000, 0.0)
    assert (draws(model, "Intercept") < 0).mean() == pytest.approx(0.5, abs=0.06)


def test_both_rivals_are_found_from_the_saddle_between_them():
    """The table is the same with s and i swapped, so a climb from equal SDs keeps them equal."""
    rng, (s, i) = np.random.default_rng(SEED), np.indices((9, 9)).reshape(2, -1)
    noise = rng.normal(size=(2, 9, 9))
    y = (noise + noise.mT).reshape(2, -1) / 4 + [[-2], [2]]
    table = pd.DataFrame(
        {"s": [*s, *s], "i": [*i, *i], "x": np.repeat([-1, 1], 81), "y": y.ravel()}
    )
    form = choose_form(
        hl.HierarchicalNormal("y ~ 1 + (0 + x|s) + (0 + x|i)").definition.build(table)
    )
    assert form.mode[1] == pytest.approx(form.mode[2], abs=0.1)
    first, second, *_ = (each.mode[1] - each.mode[2] for each in rival_modes(form))
    assert abs(first) > 1 and second == pytest.approx(-first, abs=0.1)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_the_first_run_suits_the_kind_of_model(kind, fits):
    first = fits[kind][0].diagnostics_.attempts[0]
    is_glm = kind in ("normal", "binomial", "count", "ordinal", "response_time")
    assert (first.target_accept, first.pilot_draws > 0) == (
        (0.8, False) if is_glm else (0.95, True)
    )


@pytest.mark.parametrize("size", [1, 3, 200])
def test_heavy_and_light_tails_are_sampled_rightly(size):
    """The steps are exact for a normal density, and must not draw other ones towards it."""
    x = v.inputs(size)
    density = Program(x, v.total([(2.0 * x - v.apply("exp", x), size)]), differentiable=True)
    run = nuts.Run(20_000 if size < 10 else 1000, 200, 4, 0.8)
    points, _ = nuts.sample(density, lambda rng: rng.normal(size=size), run, SEED, 2, None)
    shares = np.array([0.005, 0.1, 0.5, 0.9, 0.995])
    found = (points.ravel()[:, None] < stats.loggamma.ppf(shares, 2)).mean(axis=0)
    assert (np.abs(found - shares) < 0.04 * np.sqrt(shares * (1 - shares))).all()


def test_draws_and_gradients_give_a_normal_density_its_precision():
    rng = np.random.default_rng(SEED)
    root = rng.normal(size=(10, 4))
    precision, lopsided = root.T @ root / 12, rng.exponential([3, 5, 7, 9], size=(30, 4))
    found = matching_precision(lopsided, -lopsided @ precision)
    np.testing.assert_allclose(found, precision, atol=0.03)


def test_a_wide_low_mode_counts_as_much_as_a_narrow_high_one():
    rng, size = np.random.default_rng(SEED), 100
    x = v.inputs(size)

    def log_normal(mean, sd):
        return v.take(v.total([(((x - mean) / sd) ** 2 * -0.5 - np.log(sd), size)]), 0)

    both = v.apply("logaddexp", log_normal(5.0, 1.0), log_normal(-5.0, 0.1))
    density = Program(x, v.total([(v.apply("logaddexp", both, log_normal(20.0, 1.0) - 80.0), 1)]))
    points = rng.normal([5, -5, 20], [1, 0.1, 1], (size, 500, 3)).T
    form = SimpleNamespace(density=density, size=size)
    assert list(separation._serious(form, points)) == [0, 1]


def test_chains_are_separated_by_many_small_shifts_but_not_by_chance():
    points = np.random.default_rng(SEED).normal(size=(4, 100, 3000))
    assert len(set(separation.separate(points))) == 1
    points[0, :, :100] += 2
    first, *others = separation.separate(points)
    assert len(set(others)) == 1 and first not in others


def scripted(monkeypatch, sleep_fit, *verdicts):
    """A fit whose runs get these diagnostics in turn, and the last one from then on."""
    found = chain(verdicts, repeat(verdicts[-1]))
    monkeypatch.setattr(Diagnostics, "of", lambda *_: Diagnostics(*next(found)))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return clone(sleep_fit).set_params(draws=500).fit(hl.datasets.load_sleepstudy())


def test_a_run_that_converged_is_the_only_one(sleep_fit, monkeypatch):
    (only,) = scripted(monkeypatch, sleep_fit, (0, 1.001, 700)).diagnostics_.attempts
    assert only.thin == 1


def test_slow_chains_grow_until_they_have_mixed(sleep_fit, monkeypatch):
    model = scripted(monkeypatch, sleep_fit, *((0, 1.0, size) for size in (100, 300, 700, 3000)))
    first, last = model.diagnostics_.attempts
    assert last.converged and last.thin > 2 * first.thin
    assert model.posterior_.statistics["n_steps"].min() >= last.thin
    ours, theirs = (draws(each, "sigma") for each in (model, sleep_fit))
    assert len(np.unique(ours)) > 1950 and len(ours) == 2000
    assert (ours.mean(), ours.std()) == pytest.approx((theirs.mean(), theirs.std()), abs=0.2)


def test_a_costly_run_that_nearly_mixed_goes_on(sleep_fit, monkeypatch):
    monkeypatch.setattr(nuts, "QUICK_WORK", 0)
    (only,) = scripted(monkeypatch, sleep_fit, (0, 1.02, 300), (0, 1.0, 700)).diagnostics_.attempts
    assert only.thin == 2 and only.converged


def test_each_divergence_brings_shorter_steps(sleep_fit, monkeypatch):
    model = scripted(monkeypatch, sleep_fit, (9, 1.0, 900), (2, 1.0, 900), (0, 1.0, 900))
    targets = [attempt.target_accept for attempt in model.diagnostics_.attempts]
    assert model.diagnostics_.converged and len(targets) == 3 and (np.diff(targets) > 0).all()
    steps = [each.posterior_.statistics["step_size"].max() for each in (model, sleep_fit)]
    assert steps[0] < steps[1] / 4


def test_a_later_run_never_replaces_a_better_one(sleep_fit, monkeypatch):
    model = scripted(monkeypatch, sleep_fit, (0, 1.012, 350), (573, 1.2, 20))
    *discarded, kept = model.diagnostics_.attempts
    assert {attempt.divergences for attempt in discarded} == {573}
    assert (kept.divergences, kept.target_accept, model.diagnostics_.min_ess) == (0, 0.8, 350)
    assert model.posterior_.statistics["step_size"].min() > 0.5


def test_a_narrow_pass_does_not_hide_that_longer_chains_fail(sleep_fit, monkeypatch):
    assert not scripted(monkeypatch, sleep_fit, (0, 1.0, 420), (0, 1.1, 50)).diagnostics_.converged


def test_later_runs_keep_to_their_budget(sleep_fit, monkeypatch):
    monkeypatch.setattr(schedule, "MOST_WORK", 0)
    steps, real = [], Sampler.sample

    def counted(*arguments):
        found = real(*arguments)
        steps.append(found[1]["n_steps"].sum())
        return found

    monkeypatch.setattr(Sampler, "sample", counted)
    assert not scripted(monkeypatch, sleep_fit, (0, 1.05, 50)).diagnostics_.converged
    assert 0 < sum(steps[1:]) <= 1.2 * schedule.MOST_TIMES_THE_FIRST * steps[0]


def test_a_doubled_run_keeps_each_chain_apart_and_hides_no_divergence(sleep_fit, monkeypatch):
    last, run = sleep_fit.posterior_, nuts.Run(1000, 200, 4, 0.8)
    statistics = last.statistics | {"diverging": np.arange(4000).reshape(4, -1) == 1000}
    monkeypatch.setattr(Sampler, "sample", lambda *_: (last.draws[::-1], statistics))
    sampler = Sampler(last.settings, np.random.default_rng(SEED))
    both = sampler.doubled(Start.around(choose_form(last.model)), run, last)
    before, after = (x.draws.scalars["sigma"].reshape(4, -1) for x in (last, both))
    np.testing.assert_array_equal(after, np.hstack([before, before[::-1, ::-1]])[:, 1::2])
    assert np.argwhere(both.statistics["diverging"]).tolist() == [[1, 500]]


@pytest.mark.parametrize("options", [{"chains": 1, "draws": 2000}, {"draws": 4, "tune": 2}])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_one_chain_and_the_fewest_draws_survive_a_second_run(options, monkeypatch):
    monkeypatch.setattr(Diagnostics, "of", lambda *_: Diagnostics(1, 1.0, 1000))
    model, data = small("binomial")
    assert np.isfinite(model.set_params(**options, random_state=SEED).fit(data).coef_).all()
    assert len(model.diagnostics_.attempts) > 1
