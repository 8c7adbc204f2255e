"""The marginal likelihoods of models that are never fitted, against quadrature."""

from dataclasses import replace
from itertools import product
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logsumexp
from sklearn.exceptions import ConvergenceWarning

import hierlearn as hl
from hierlearn.evidence import variants as module
from hierlearn.evidence.coupling import Coupling
from hierlearn.evidence.importance import ImportanceSampler
from hierlearn.evidence.proposal import Proposal
from hierlearn.evidence.variants import evidence
from hierlearn.forms.choice import choose_form
from hierlearn.forms.preconditioner import Preconditioner
from hierlearn.forms.rivals import rival_modes
from hierlearn.forms.target import Target
from hierlearn.hypotheses import term_marginals
from hierlearn.hypotheses.term_models import named_test
from hierlearn.model.densities import log_density
from hierlearn.sampling.settings import Settings
from tests.benchmarks.calls import study
from tests.helpers import SEED, hasty

SETTINGS = Settings(1000, None, 4, None, 1, False, SEED)


@pytest.fixture(autouse=True)
def no_fits(monkeypatch):
    monkeypatch.delattr(module, "sample_posterior")


def null_of(estimator, data, term="x"):
    return named_test(estimator.definition.build(data), None, term).sides(1.0)[1].build(None)


def log_masses(model, name, logs):
    """The prior's, at even steps in the log of an SD."""
    prior = next(each.prior for each in model.hyperparameters if each.name == name)
    return log_density(prior, np.exp(logs)) + logs + np.log(np.ptp(logs) / (logs.size - 1))


def assert_close(found, expected, se=0.03):
    assert found.reliable and found.se < se
    assert abs(found.value - expected) < 4 * found.se + 0.005


def crossed_evidence(model, y):
    """Subjects by items by x. Its sums and differences are two analyses of variance."""
    (subjects, items, _), prior = y.shape, model.predictors[0].prior
    grid, log_sigmas = np.linspace(-9, 2, 221), np.linspace(-0.25, 0.25, 81)
    noise, total = np.exp(2 * log_sigmas)[:, None, None], log_masses(model, "sigma", log_sigmas)
    for column, table, centre, variance in (
        ("Intercept", y.mean(axis=2), prior.origin[0], prior.basis[0, 0] ** 2),
        ("scale(x)", (y[..., 1] - y[..., 0]) / 2, 0, 0),
    ):
        rows, columns = (table.mean(axis=k, keepdims=True) - table.mean() for k in (1, 0))
        square = np.mean(model.predictors[0].placed.matrices.slopes[-1] ** 2) if not centre else 1
        by_row = 2 * items * square * np.exp(2 * grid)[:, None]
        by_column = 2 * subjects * square * np.exp(2 * grid)
        logs = log_masses(model, f"sd({column}|s)", grid)[:, None]
        logs = logs + log_masses(model, f"sd({column}|i)", grid)
        for part, degrees, added in (
            (table - rows - columns - table.mean(), (subjects - 1) * (items - 1), 0),
            (rows, subjects - 1, by_row),
            (columns, items - 1, by_column),
            (table.mean() - centre, 1, by_row + by_column + y.size * variance),
        ):
            squares, spread = y.size * np.mean(part**2), noise + added
            logs = logs - (degrees * np.log(2 * np.pi * spread) + squares / spread) / 2
        total = total + logsumexp(logs, axis=(1, 2))
    return logsumexp(total)


@pytest.mark.parametrize(
    ("subjects", "items", "effect"),
    [(20, 20, 1), (70, 70, 1), (64, 70, 0.6), (6, 40, 3), (30, 9, 0)],
)
def test_a_null_counts_each_group_that_can_take_up_the_effect(subjects, items, effect):
    data, y = crossed(subjects, items, effect)
    model = null_of(hl.HierarchicalNormal("y ~ x + (1|s) + (1|i)"), data)
    assert_close(evidence(model, SETTINGS, SEED).marginal, crossed_evidence(model, y))


@pytest.mark.parametrize(("subjects", "items"), [(70, 70), (70, 50), (50, 70)])
def test_so_does_a_fit_without_the_fixed_term(subjects, items):
    data, y = crossed(subjects, items, 1)
    formula = "y ~ 1 + (1|s) + (1|i) + (0 + scale(x)|s) + (0 + scale(x)|i)"
    fit = hl.HierarchicalNormal(formula, random_state=SEED).fit(data)
    assert_close(hl.log_marginal_likelihood(fit), crossed_evidence(fit.posterior_.model, y))


@pytest.mark.parametrize(
    ("formula", "count"),
    [("y ~ 1 + (0 + x + w||s) + (0 + x + w||i)", 4), ("z ~ a + b + (0 + b|s) + (0 + a|i)", 2)],
)
def test_each_missing_term_or_interaction_may_go_to_either_group(formula, count):
    rng, cells = np.random.default_rng(SEED), product(range(12), range(12), [-1, 1], [-1, 1])
    data = pd.DataFrame(cells, columns=[*"sixw"]).eval("a = s % 2 - 0.5").eval("b = i % 2 - 0.5")
    data["y"], data["z"] = rng.normal([3 * (data.x + data.w), 20 * data.a * data.b])
    form = choose_form(hl.HierarchicalNormal(formula).definition.build(data))
    assert len(rival_modes(form)) == count


def test_more_rival_modes_than_can_be_weighed_are_reported():
    rng, cells = np.random.default_rng(SEED), product(range(12), range(12), *[[-1, 1]] * 4)
    data = pd.DataFrame(cells, columns=[*"siabcd"])
    data["y"] = rng.normal(3 * data[[*"abcd"]].sum(axis=1))
    model = hl.HierarchicalNormal("y ~ 1 + (0 + a + b + c + d||s) + (0 + a + b + c + d||i)")
    with pytest.warns(ConvergenceWarning, match="too many to sample"):
        model.set_params(draws=100, random_state=SEED).fit(data)


def crossed(subjects, items, effect):
    rng = np.random.default_rng([SEED, 2])
    s, i, x = np.meshgrid(range(subjects), range(items), [-0.5, 0.5], indexing="ij")
    level, slope = (rng.normal(size=subjects)[s] + rng.normal(size=items)[i] for _ in range(2))
    y = rng.normal(level + x * (effect + 0.2 * slope))
    return pd.DataFrame({"s": s.ravel(), "i": i.ravel(), "x": x.ravel(), "y": y.ravel()}), y


def grouped_likelihood(means, log_sds, successes, trials):
    nodes, weights = np.polynomial.hermite_e.hermegauss(100)
    chances = expit(means[..., None, None] + np.exp(log_sds)[:, None] * nodes)
    return sum(
        count * np.log(stats.binom.pmf(k, trials, chances) @ weights / weights.sum())
        for k, count in zip(*np.unique(successes, return_counts=True), strict=True)
    )


def grouped_evidence(model, successes, trials, reach=5.0, log_sds=(-8, 2.5)):
    (intercept,) = model.predictors[0].prior.sets
    means, logs = np.linspace(-reach, reach, 201), np.linspace(*log_sds, 106)
    total = log_masses(model, "sd(Intercept|g)", logs) + np.log(means[1] - means[0])
    total = total + log_density(intercept.prior, means)[:, None]
    return logsumexp(total + grouped_likelihood(means, logs, successes, trials))


@pytest.mark.parametrize("by_chains", [False, True])
@pytest.mark.parametrize(("groups", "trials"), [(12, 10), (150, 6)])
def test_binomial_groups_match_quadrature(groups, trials, by_chains, monkeypatch):
    if by_chains:
        monkeypatch.setattr(ImportanceSampler, "weighted", lambda *_: None)
    rng = np.random.default_rng(SEED)
    k = rng.binomial(trials, expit(rng.normal(-0.5, 0.8, groups)))
    data = pd.DataFrame({"g": range(groups), "k": k, "n": trials, "x": rng.normal(size=groups)})
    model = null_of(hl.HierarchicalBinomial("p(k, n) ~ x + (1|g)"), data)
    found = evidence(model, SETTINGS, SEED)
    assert_close(found.marginal, grouped_evidence(model, k, trials), 0.035)
    assert found.draws().count == 4000 and 300 < found.effective < 4000


@pytest.mark.parametrize("effect", [0, 0.7])
def test_a_null_paired_with_its_full_model_matches_quadrature(effect, monkeypatch):
    rng, x = np.random.default_rng(SEED), np.repeat([0, 1], 700)
    k = rng.binomial(3, expit(rng.normal(effect * (x - 0.5), 2.5)))
    data = pd.DataFrame({"g": range(len(x)), "k": k, "n": 3, "x": np.array(["a", "b"])[x]})
    fit = hasty(hl.HierarchicalBinomial("p(k, n) ~ x + (1|g)"), data)
    fit.posterior_ = replace(fit.posterior_, settings=replace(SETTINGS, n_jobs=None))
    full, null = (x.build(None) for x in named_test(fit.posterior_.model, None, "x").sides(2.0))
    # On a grid of the two conditions' means, with g integrated out of the effect's prior.
    means, logs = np.linspace(-1.2, 1.2, 121), np.linspace(0.5, 1.3, 41)
    prior, (a, b) = full.predictors[0].prior, np.meshgrid(means, means, indexing="ij")
    mean, contrast = np.tensordot(prior.to_coordinates, [a, b - a], axes=1)[..., None]
    g = prior.sets[1].g
    unit = full.scales({"sd(Intercept|g)": np.exp(logs), g.name: 1.0}).spreads[1]
    alpha, beta = g.prior.arguments["alpha"], g.prior.arguments["beta"]
    total = stats.t.logpdf(contrast, 2 * alpha, scale=unit * np.sqrt(beta / alpha))
    total += log_density(prior.sets[0].prior, mean) + log_masses(full, "sd(Intercept|g)", logs)
    total += grouped_likelihood(means, logs, k[x == 0], 3)[:, None]
    total += grouped_likelihood(means, logs, k[x == 1], 3)
    volume = abs(np.linalg.det(prior.to_coordinates)) * (means[1] - means[0]) ** 2
    expected = logsumexp(total) + np.log(volume) - grouped_evidence(null, k, 3, 1.2, (0.5, 1.3))
    paired = Mock(wraps=term_marginals.log_bayes_factor)
    monkeypatch.setattr(term_marginals, "log_bayes_factor", paired)
    row = hl.term_tests(fit, [2.0]).loc["x"]
    assert paired.called and row.reliable and row.log_bf_se < 0.1
    assert abs(row.log_bf - expected) < 4 * row.log_bf_se


def test_undoing_the_coupling_of_crossed_effects_keeps_the_integral(monkeypatch):
    model = null_of(*study("binomial", 20), "cond")
    found = evidence(model, SETTINGS, SEED).marginal
    assert evidence(model, replace(SETTINGS, n_jobs=2), SEED).marginal.value == found.value
    monkeypatch.setattr(Coupling, "fit", classmethod(lambda cls, _, first, *rest: cls(first)))
    plain = evidence(model, SETTINGS, SEED).marginal
    assert 0 < abs(found.value - plain.value) < 4 * np.hypot(found.se, plain.se)


def test_a_proposal_draws_from_the_density_that_it_states():
    rng, shapes = np.random.default_rng(SEED), np.array([1, 3, 30])
    skewed = stats.loggamma(shapes, loc=-np.log(shapes))
    proposal = Proposal.standard(2, 3)
    for _ in range(3):
        points = proposal.draw(500, rng)
        weights = np.exp(skewed.logpdf(points).sum(axis=1) - proposal.log_density(points))
        gradients = shapes * (1 - np.exp(points))
        proposal = proposal.refitted(points, gradients, weights / weights.sum())
    points = proposal.draw(200_000, rng)
    weights = np.exp(skewed.logpdf(points).sum(axis=1) - proposal.log_density(points))
    assert weights.mean() == pytest.approx(1, abs=0.005) and weights.var() < 0.3


def test_weighted_points_have_the_posteriors_mean():
    model = hl.HierarchicalNormal("Reaction ~ Days + (1|Subject)", random_state=SEED)
    posterior = model.fit(hl.datasets.load_sleepstudy()).posterior_
    form, rng = choose_form(posterior.model), np.random.default_rng(SEED)
    found = ImportanceSampler(Target(Preconditioner.fit(form)), rng).weighted()
    points = form.locate(posterior.draws, rng)
    assert (
        abs(found.weights @ found.points - points.mean(axis=0)) < 0.15 * points.std(axis=0)
    ).all()
