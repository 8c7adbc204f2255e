"""LOO of a normal model's rows, against the joint normal distribution of all rows."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import hierlearn as hl
from hierlearn.comparison.conditional import Conditional
from hierlearn.prediction.population import Population
from tests.helpers import SEED, draws, normal

WIDE = hl.Prior("Normal", mu=0, sigma=100)
PRIORS = {"Intercept": WIDE, "x": WIDE}


def table(rows, groups, sd):
    """Groups of uneven sizes, crossed with eight items."""
    rng = np.random.default_rng(SEED)
    g, item, x = rng.integers(groups, size=rows), rng.integers(8, size=rows), rng.normal(2, 1, rows)
    mean = rng.normal(0, sd, groups)[g] + rng.normal(0.5, 0.5, groups)[g] * x
    y = rng.normal(mean + rng.normal(0, 0.7, 8)[item])
    return pd.DataFrame({"g": g, "item": item, "x": x, "y": y, "se": rng.uniform(0.7, 1.5, rows)})


def covariances(model, data):
    """Of all rows, with the coefficients and effects integrated out, under each draw."""
    summary, x = model.summary().index, data.x.to_numpy()

    def given(name):
        return draws(model, name) if name in summary else np.zeros(4000)

    g, item = (data[name].to_numpy()[:, None] == data[name].to_numpy() for name in ("g", "item"))
    a, b = given("sd(Intercept|g)"), given("sd(x|g)")
    parts = [g, g * np.outer(x, x), g * np.add.outer(x, x), item, np.eye(len(x))]
    sizes = [a**2, b**2, a * b * given("cor(Intercept,x|g)"), given("sd(Intercept|item)") ** 2]
    constant = 1e4 * (1 + np.outer(x, x)) + np.diag(data.se**2) * ("sigma" not in summary)
    for each in np.transpose([*sizes, given("sigma") ** 2]):
        yield constant + np.tensordot(each, parts, axes=1)


def by_dense_algebra(model, data):
    logs = []
    for covariance in covariances(model, data):
        inverse = np.linalg.inv(covariance)
        logs.append((inverse @ data.y.to_numpy() / np.diag(inverse), np.diag(inverse) ** -0.5))
    errors, sds = np.swapaxes(logs, 0, 1)
    return np.log(len(logs)) - special.logsumexp(-stats.norm.logpdf(errors, 0, sds), axis=0)


@pytest.mark.parametrize(
    ("right", "rows", "groups", "options"),
    [
        ("x + (x|g) + (1|item)", 80, 16, {}),
        ("x + (1|g)", 70, 30, {}),  # many rows are alone in their group
        ("x + (0 + x|g)", 60, 10, {}),
        ("x + (1|g)", 50, 25, {"se": "se"}),
        ("x", 40, 1, {}),
    ],
)
def test_own_effects_are_integrated_out(right, rows, groups, options):
    data = table(rows, groups, 2.0).assign(x=lambda t: t.x.mask(t.index < 3, 0))
    model = normal(
        f"y ~ {right}", data, priors=PRIORS | {"sigma": 0} if options else PRIORS, **options
    )
    assert Conditional(Population.of(model.posterior_))(np.arange(rows)).is_sound.mean() > 0.8
    result, expected = hl.loo(model), by_dense_algebra(model, data)
    np.testing.assert_allclose(result.pointwise, expected, atol=0.12)
    assert result.elpd == pytest.approx(expected.sum(), abs=0.3) and result.reliable
    assert result.p == pytest.approx(model.log_density(data).sum() - result.elpd)


def test_a_row_with_leverage_on_a_coefficient_takes_the_exact_route():
    data = table(40, 5, 1.0).assign(x=lambda t: t.x.mask(t.index == 0, 60))
    model = normal("y ~ x + (1|item)", data, priors=PRIORS)
    scored = Conditional(Population.of(model.posterior_))(np.arange(40))
    assert not scored.is_sound[0] and scored.is_sound[1:].mean() > 0.9
    result = hl.loo(model)
    np.testing.assert_allclose(result.pointwise, by_dense_algebra(model, data), atol=0.1)
    assert not result.refits


def test_leverage_that_only_draws_with_a_tiny_sigma_have_is_noticed():
    data = table(120, 20, 2.0).assign(item=lambda t: t.g, g=np.arange(120))
    model = normal("y ~ x + (1|g) + (1|item)", data, priors=PRIORS)
    expected = by_dense_algebra(model, data).sum()
    assert hl.loo(model).elpd == pytest.approx(expected, abs=0.2)
    draws = model.posterior_.draws
    draws.scalars["sigma"][0] = draws.hyperparameters["sigma"][0] = 1e-9
    assert hl.loo(model).elpd == pytest.approx(expected, abs=0.2)


def test_the_only_rows_of_levels_that_their_prior_holds_need_no_refit():
    data = table(30, 5, 0.1).assign(site=np.maximum(np.arange(30) - 26, 0))
    result = hl.loo(normal("y ~ C(site)", data, prior_scale=0.01))
    assert result.reliable and not result.refits


def test_an_outlier_that_is_alone_in_its_group_is_predicted_by_the_tail_of_the_group_sd():
    rng, g = np.random.default_rng(SEED), np.append(0, np.repeat(np.arange(1, 20), 4))
    y = rng.normal(rng.normal(0, 0.1, 20)[g]) + 10 * (g == 0)
    priors = {"Intercept": 0, "sigma": 1, "sd(Intercept|g)": hl.Prior("HalfNormal", sigma=5)}
    found = hl.loo(normal("y ~ 1 + (1|g)", pd.DataFrame({"y": y, "g": g}), priors=priors))
    sds, sizes = np.linspace(0, 10, 4001)[:, None], np.bincount(g)
    groups = stats.norm.logpdf(np.bincount(g, y) / sizes, 0, np.sqrt(sds**2 + 1 / sizes))
    whole, rest = (
        special.logsumexp(stats.norm.logpdf(sds[:, 0], 0, 5) + x.sum(axis=1))
        for x in (groups, groups[:, 1:])
    )
    assert found.pointwise[0] == pytest.approx(whole - rest, abs=0.15)
