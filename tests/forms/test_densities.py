"""Each fast form against the plain PyMC graph, in density and gradient."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from scipy import stats
from scipy.special import gammaln
from scipy.stats import norm

import hierlearn as hl
from hierlearn.evidence.marginal import marginal_likelihood
from hierlearn.forms import clusters, partly_collapsed
from hierlearn.forms.choice import choose_form
from hierlearn.forms.clusters import find_clusters, single
from hierlearn.forms.collapsed import Collapsed
from hierlearn.forms.cross_products import Elimination
from hierlearn.forms.joint import Joint
from hierlearn.forms.latent import Latent
from hierlearn.forms.partly_collapsed import PartlyCollapsed
from hierlearn.forms.preconditioner import Preconditioner
from hierlearn.model.draws import Draws
from hierlearn.model.pymc_graph import pymc_model
from hierlearn.model.variables import variable_name
from hierlearn.sampling.schedule import sample_posterior
from tests.benchmarks import designs
from tests.helpers import SEED, UNCOMPILED, experiment, jacobian, small

TABLE = experiment(4, "abc", 3).assign(item=np.arange(36) % 5, n=3)
BOUNDED = {
    "x": hl.Prior("Uniform", lower=-1, upper=2),
    "Intercept": hl.Prior("Cauchy", alpha=0, beta=5),
}
NORMALS = [
    hl.HierarchicalNormal("log(y) ~ cond*x + offset(n) + (x|subject) + (1|item)"),
    hl.HierarchicalNormal("y ~ x + (cond|subject)", priors=BOUNDED),
    hl.HierarchicalNormal("y ~ cond + x + (1|subject/cond)", priors="jzs"),
    hl.HierarchicalNormal("y ~ x + (x||item)", priors={"x": 0.3, "sigma": 2}),
]
LEARNING = (
    hl.datasets.make_learning(3, 2, 6, random_state=SEED)
    .drop([0, 3, 11])
    .assign(ok=lambda t: t.rt < 1400)
)
OTHERS = [
    (hl.HierarchicalBinomial("hit ~ cond + x + (x|subject) + (1|item)", priors=BOUNDED), TABLE),
    (hl.HierarchicalBinomial("p(hit, n) ~ C(item)*cond + (1|subject/cond)", link="probit"), TABLE),
    *(
        (
            hl.DualProcessRecognition("rating ~ 1 + (1|subject)", process=process),
            small("recognition")[1].head(90),
        )
        for process in ("dual", "unequal_variance", "equal_variance")
    ),
    (
        hl.EstesLearning("log(rt) ~ 1 + (1|subject) + (1|item)", rate="~ log(trial) + (1|subject)"),
        LEARNING,
    ),
    (hl.EstesLearning("ok ~ 1 + (1|subject)", series=["subject", "item"]), LEARNING),
    (hl.EstesLearning("ok ~ item", series=["subject", "item"], curve="exponential"), LEARNING),
    (hl.EstesLearning("rt ~ 1 + (1|subject:item)", curve="power"), LEARNING),
    (
        hl.MassAtChance("p(k, n) ~ duration + (1|subject)", slope="~ 0 + (1|subject)"),
        small("mass_at_chance")[1],
    ),
]


def partly(model):
    return PartlyCollapsed(model, find_clusters(model, widest_nested=0))


class Plain:
    """The plain graph on one vector: hyperparameters, coordinates, standardised effects."""

    def __init__(self, model):
        graph = pymc_model(model)
        by_name = {rv.name: graph.rvs_to_values[rv] for rv in graph.free_RVs}
        self.parts = [
            (by_name[variable_name(own.name)], np.array(i))
            for i, own in enumerate(model.hyperparameters)
        ]
        count = len(self.parts)
        self.parts += [
            (by_name[f"coordinates({own.name})"], count + places)
            for own, places in model.coordinate_priors
        ]
        shocks = [value for name, value in by_name.items() if name.startswith("standardised")]
        start = count + model.coordinate_count
        self.parts += [
            (value, start + own.positions)
            for value, own in zip(shocks, model.covariance_blocks, strict=True)
        ]
        self.size = start + model.effect_count
        logp, values = graph.logp(), [value for value, _ in self.parts]
        self.function = pm.compile(values, [logp, *pytensor.grad(logp, values)], mode=UNCOMPILED)

    def __call__(self, vector):
        value, *slopes = self.function(*(vector[places] for _, places in self.parts))
        gradient = np.empty(self.size)
        for (_, places), slope in zip(self.parts, slopes, strict=True):
            gradient[places] = slope
        return value, gradient


@pytest.mark.parametrize(("estimator", "table"), [*((own, TABLE) for own in NORMALS), *OTHERS])
def test_latent_form_is_the_plain_graph_in_other_coordinates(estimator, table):
    check_latent_form(estimator.definition.build(table))


def ragged_nests():
    table = experiment(7, "abc", 2).sample(frac=0.8, random_state=SEED)
    return table.assign(
        site=table.subject.rank(method="dense") % 3, item=np.arange(len(table)) % 9, n=3
    )


NESTS = "x + (1|site) + (x|subject) + (1|subject:cond)"


@pytest.mark.parametrize("fewest", [2, 100])
@pytest.mark.parametrize(
    "estimator",
    [
        *NORMALS,
        hl.HierarchicalNormal(f"y ~ {NESTS}"),
        hl.HierarchicalNormal("y ~ x + C(site) + (1|site) + (1|subject) + (x|item)"),
        hl.HierarchicalNormal("y ~ x + (1|subject) + (1|item)", se="n", priors={"sigma": 0}),
    ],
)
def test_partly_collapsed_form_is_the_plain_graph_integrated(estimator, fewest, monkeypatch):
    monkeypatch.setattr(partly_collapsed, "FEWEST_COMPONENTS", fewest)
    form = check_latent_form(estimator.definition.build(ragged_nests()), partly)
    assert bool(form.variate_count) == (fewest == 2)


def test_nested_effects_may_follow_their_parents(monkeypatch):
    monkeypatch.setattr(clusters, "WIDEST_MERGED", 0)
    model = hl.HierarchicalBinomial(f"hit ~ {NESTS}").definition.build(ragged_nests())
    sites = check_latent_form(model).laplace.sites
    assert [site.coupling is not None for site in sites] == [False, True, True]


def test_a_nested_normal_posterior_becomes_standard_normal_given_its_variances():
    table = designs.wards(np.random.default_rng(SEED)).query("region < 6")
    formula = "y ~ age + (1|region) + (treated|hospital) + (1|ward)"
    priors = {"age": hl.Prior("Normal", sigma=1)}
    model = hl.HierarchicalNormal(formula, priors=priors).definition.build(table)
    form = Latent.search(partly(model))
    curvature = -jacobian(lambda x: form.density.gradient(x)[1], form.mode)
    count = len(form.hyperparameters)
    np.testing.assert_allclose(np.linalg.eigvalsh(curvature[count:, count:]), 1, atol=0.3)


def test_a_crossed_factor_still_stands_in_for_coefficients_beside_nested_cells():
    rng = np.random.default_rng(SEED)
    subject, item = np.divmod(np.arange(40 * 24), 24)
    table = pd.DataFrame({"s": subject, "i": item, "c": (item % 6).astype(str)})
    table["c"] = "c" + table["c"]
    mean = rng.normal(size=40)[subject] + rng.normal(size=24)[item]
    table["y"] = rng.normal(mean + rng.normal(size=(40, 6))[subject, item % 6])
    model = hl.HierarchicalNormal("y ~ c + (1|s) + (1|s:c) + (1|i)").definition.build(table)
    form = Latent.search(Joint(model))
    assert any(site.coupling is not None for site in form.laplace.sites)
    curvature = -jacobian(lambda x: form.density.gradient(x)[1], form.mode)
    values = np.linalg.eigvalsh(curvature[len(form.steps) :, len(form.steps) :])
    assert values.min() > 0.2 and values.max() < 3


def test_each_g_is_drawn_as_the_collapsed_form_samples_it():
    fit = hl.HierarchicalNormal("y ~ cond + x + (x|subject)", random_state=SEED).fit(TABLE)
    model, settings = fit.posterior_.model, fit.posterior_.settings
    latent = sample_posterior(model, settings, Latent.search(partly(model))).draws
    for name in ("g(cond)", "g(x)"):
        ours, theirs = (np.log(x.hyperparameters[name]) for x in (latent, fit.posterior_.draws))
        assert (ours.mean(), ours.std()) == pytest.approx((theirs.mean(), theirs.std()), abs=0.12)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_collinear_columns_share_their_effect_as_in_the_collapsed_form():
    """Either `dose` or the factor that it codes may hold the effect, under its Cauchy prior."""
    rng, dose = np.random.default_rng(SEED), np.arange(400) % 4
    table = pd.DataFrame({"dose": dose, "level": dose.astype(str), "y": rng.normal(2 * dose)})
    fit = hl.HierarchicalNormal("y ~ dose + level", draws=5000, random_state=SEED).fit(table)
    model, settings = fit.posterior_.model, fit.posterior_.settings
    latent = sample_posterior(model, settings, Latent.search(partly(model)))
    ours, theirs = (x.draws.named(model) for x in (latent, fit.posterior_))
    assert stats.ks_2samp(ours["dose"], theirs["dose"]).statistic < 0.03
    assert (3 * ours["dose"] + ours["level[3]"]).std() == pytest.approx(0.02**0.5, rel=0.15)
    assert latent.diagnostics.attempts[0].min_ess_tail > 4000


def check_latent_form(model, kind=Joint):
    """With its variates, a form's point is the plain graph's in other coordinates, but for g."""
    rng, joint = np.random.default_rng(SEED), kind(model)
    form, plain = Latent.search(joint), Plain(model)
    is_g = np.zeros(plain.size, dtype=bool)
    is_g[: len(model.hyperparameters)] = [
        x not in form.hyperparameters for x in model.hyperparameters
    ]
    # The padding of an eliminated cluster has variates that move nothing.
    eliminated = joint.products.inside.ravel() >= 0 if form.variate_count else np.zeros(0, bool)
    padding = [site.cluster.positions.ravel() < 0 for site in form.laplace.sites]
    padding = np.concatenate([np.zeros(joint.bounds[1], bool), *padding, ~eliminated])

    def plain_point(point):
        vector = form.density(point[: form.size])[1:]
        draws = Draws.from_working(model, form.expansion(point)[1:, None])
        for block in model.covariance_blocks:
            vector[joint.bounds[1] + block.positions] = draws.standardised(block)[..., 0]
        return np.append(vector, point[padding])

    def integrated(point):
        """In log g the graph is -a x - b exp(-x), so two gradients give its peak and integral."""
        vector, rest = np.zeros(plain.size), point[plain.size - is_g.sum() :]
        vector[~is_g] = point[: plain.size - is_g.sum()]
        shape = np.empty(0)
        if is_g.any():
            first, second = (plain(vector + is_g * x)[1][is_g] for x in (0, np.log(2)))
            shape = first - 2 * second
            vector[is_g] = np.log(2 * (first - second) / shape)
        value, slopes = plain(vector)
        value += (gammaln(shape) + shape - shape * np.log(shape)).sum() + norm.logpdf(rest).sum()
        return value, np.append(slopes[~is_g], -rest)

    def log_volume(point):
        return np.linalg.slogdet(jacobian(plain_point, point))[1]

    whole = np.pad(form.mode, (0, form.variate_count)) + 0.3 * rng.normal(size=len(padding))
    point, variates = np.split(whole, [form.size])
    direction = np.pad(rng.normal(size=form.size), (0, form.variate_count))
    (value, gradient), (expected, slopes) = (
        form.density.gradient(point),
        integrated(plain_point(whole)),
    )
    assert value + norm.logpdf(variates).sum() == pytest.approx(
        expected + log_volume(whole), abs=1e-5
    )
    stretching = jacobian(lambda t: log_volume(whole + t * direction), np.zeros(1), 1e-3)[0]
    along = direction @ jacobian(plain_point, whole) @ slopes + stretching
    assert gradient @ direction[: form.size] == pytest.approx(along, rel=1e-4, abs=1e-3)
    np.testing.assert_allclose(
        gradient, jacobian(lambda x: form.density(x)[0], point), rtol=1e-4, atol=1e-5
    )
    located, real = form.locate(form.expand(point[None], rng), rng)[0], ~padding[: form.size]
    np.testing.assert_allclose(located[real], point[real], atol=1e-6)
    return form


@pytest.mark.parametrize("estimator", NORMALS)
def test_collapsed_form_is_the_plain_graph_integrated(estimator):
    model, rng = estimator.definition.build(TABLE), np.random.default_rng(SEED)
    plain, count = Plain(model), len(model.hyperparameters)
    options = [*map(single, model.covariance_blocks), *find_clusters(model)]
    forms = [Collapsed(model, own) for own in (None, *(Elimination.of(model, c) for c in options))]
    kept = [*range(count), *(count + k for k in forms[0].given)]
    rest = np.setdiff1d(np.arange(plain.size), kept)

    def integrated(point):
        """The graph is quadratic in the rest, so its gradients give the integral exactly."""
        vector = np.zeros(plain.size)
        vector[kept] = point
        slope = plain(vector)[1][rest]
        precision = np.array(
            [slope - plain(vector + move)[1][rest] for move in np.eye(plain.size)[rest]]
        )
        vector[rest] = np.linalg.solve(precision, slope)
        return plain(vector)[0] - np.linalg.slogdet(precision / (2 * np.pi))[1] / 2

    point, direction = forms[0].mode + 0.3 * rng.normal(size=len(kept)), rng.normal(size=len(kept))
    expected = integrated(point)
    along = jacobian(lambda t: integrated(point + t * direction), np.zeros(1), 1e-4)[0]
    for form in forms:
        value, gradient = form.density.gradient(point)
        assert value == pytest.approx(expected, abs=1e-7)
        assert gradient @ direction == pytest.approx(along, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("distinct", [500, 4])
def test_the_preconditioner_is_an_invertible_change_of_variables(distinct):
    form, rng = (
        Latent.search(Joint(OTHERS[5][0].definition.build(LEARNING))),
        np.random.default_rng(SEED),
    )
    points = form.mode + rng.normal(size=(500, form.size))
    points[:, -1] *= 4
    points[:, -2] += 0.02 * points[:, -1] ** 2
    preconditioner, point = (
        Preconditioner.fit(form, np.resize(points[:distinct], points.shape)),
        0.3 * rng.normal(size=form.size),
    )
    assert len(preconditioner.stretch.multiples)
    inner = preconditioner.to_form(point[None].copy())
    volume = np.linalg.slogdet(
        jacobian(lambda x: preconditioner.to_form(x[None].copy())[0], point)
    )[1]
    assert preconditioner.density(point)[0] == pytest.approx(
        form.density(inner)[0, 0] + volume, abs=1e-6
    )
    np.testing.assert_allclose(preconditioner.from_form(inner)[0], point, atol=1e-9)


def test_both_forms_give_one_marginal_likelihood_when_nested_groups_are_ragged():
    table = experiment(8).query("not (subject < 108 and cond == 'b')")
    fit = hl.HierarchicalNormal("y ~ x + (1|subject/cond)", random_state=SEED).fit(table)
    form = Latent.search(Joint(fit.posterior_.model))
    assert (form.joint.clusters[0].positions < 0).any()
    latent = marginal_likelihood(sample_posterior(form.model, fit.posterior_.settings, form), form)
    assert latent.value == pytest.approx(hl.log_marginal_likelihood(fit).value, abs=0.08)


@pytest.mark.parametrize(
    ("estimator", "table"),
    [
        (hl.HierarchicalNormal("Reaction ~ Days + (Days|Subject)"), hl.datasets.load_sleepstudy()),
        (
            hl.HierarchicalBinomial("p(incidence, size) ~ period + (1|herd)"),
            hl.datasets.load_cbpp(),
        ),
    ],
)
@pytest.mark.slow
def test_pm_sample_of_the_graph_agrees_with_the_fit(estimator, table):
    summary = estimator.set_params(random_state=SEED).fit(table).summary()
    options = {"chains": 2, "draws": 2000, "target_accept": 0.9, "progressbar": False}
    theirs = pm.sample(model=estimator.model_, random_seed=SEED, **options).posterior
    for name, row in summary.iterrows():
        assert float(theirs[name].mean()) == pytest.approx(row["mean"], abs=0.2 * row["sd"]), name
        assert float(theirs[name].std()) == pytest.approx(row["sd"], rel=0.15), name


def test_one_row_to_a_group_is_collapsed_beside_a_crossed_factor():
    table = designs.crossed(np.random.default_rng(SEED), "normal", 10).assign(row=range(500))
    model = hl.HierarchicalNormal("y ~ x + (1|row) + (1|item)")
    assert choose_form(model.definition.build(table.assign(item=table.item % 60))).pooled
