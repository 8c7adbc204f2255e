"""Every continuous distribution of PyMC as a prior."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.compile import Mode
from scipy import integrate, stats

import hierlearn as hl
from hierlearn.engine.program import Program
from hierlearn.engine.values import concatenate, inputs
from hierlearn.model import densities
from tests.helpers import SEED, draws, normal

ARGUMENTS = {
    "AsymmetricLaplace": {"kappa": 2, "mu": 1, "b": 0.5}, "Beta": {"alpha": 2, "beta": 3},
    "Cauchy": {"alpha": 1, "beta": 2}, "ChiSquared": {"nu": 3},
    "ExGaussian": {"mu": 1, "sigma": 0.5, "nu": 2}, "Exponential": {"scale": 2},
    "Gamma": {"mu": 2, "sigma": 1}, "Gumbel": {"mu": 1, "beta": 2}, "HalfCauchy": {"beta": 2},
    "HalfNormal": {"tau": 2}, "HalfStudentT": {"nu": 4, "sigma": 2},
    "InverseGamma": {"alpha": 0.5, "beta": 0.125}, "Kumaraswamy": {"a": 2, "b": 3.5},
    "Laplace": {"mu": 1, "b": 2}, "LogNormal": {"mu": 1, "sigma": 0.5},
    "Logistic": {"mu": 1, "s": 2}, "LogitNormal": {"mu": 1, "sigma": 2},
    "Moyal": {"mu": 1, "sigma": 2}, "Normal": {"mu": 1}, "Pareto": {"alpha": 2, "m": 1},
    "Rice": {"nu": 2, "sigma": 0.7}, "SkewNormal": {"alpha": 3, "sigma": 2},
    "SkewStudentT": {"a": 2, "b": 5, "mu": 1, "sigma": 2}, "StudentT": {"nu": 3, "mu": 1},
    "Triangular": {"lower": 0, "upper": 3, "c": 1},
    "TruncatedNormal": {"mu": 1, "sigma": 2, "lower": 0}, "Uniform": {"lower": -1, "upper": 3},
    "VonMises": {"mu": 1, "kappa": 2}, "Wald": {"mu": 2, "lam": 3, "alpha": 1.5},
    "Weibull": {"alpha": 1.5, "beta": 2},
}  # fmt: skip
WITHOUT_CLOSED_FORM = {"Interpolated": {"x_points": 1, "pdf_points": 1}, "PolyaGamma": {"h": 1}}


def constrained(prior, free):
    x = inputs(1)
    return Program(x, concatenate(densities.constrain(prior, x)))(free[:, None]).T


def test_every_distribution_is_tried_or_refused():
    assert {*ARGUMENTS, *WITHOUT_CLOSED_FORM} == set(densities.DISTRIBUTIONS)
    for name, arguments in (
        WITHOUT_CLOSED_FORM | {"Flat": {}, "Poisson": {"mu": 1}, "sample": {}}
    ).items():
        with pytest.raises(hl.PriorError, match=name):
            densities.validate("x", hl.Prior(name, **arguments))


def test_an_argument_that_pymc_would_ignore_is_refused():
    with pytest.raises(hl.PriorError, match="no say to 'mu', 'sigma'"):
        densities.validate("x", hl.Prior("Gamma", alpha=2, beta=1, mu=50, sigma=1))


@pytest.mark.parametrize("name", ARGUMENTS)
def test_it_integrates_to_one_and_agrees_with_its_own_draws(name):
    prior, grid = hl.Prior(name, **ARGUMENTS[name]), np.sinh(np.linspace(-11, 11, 200_001))
    densities.validate("x", prior)
    natural, log_density = constrained(prior, grid)
    heights = np.exp(np.nan_to_num(log_density, nan=-np.inf))
    below = integrate.cumulative_trapezoid(heights, grid, initial=0)
    assert below[-1] == pytest.approx(1, abs=1e-3)
    sample = densities.draw(prior, 5000, np.random.default_rng(SEED))
    assert stats.kstest(sample, lambda x: np.interp(x, natural, below)).pvalue > 1e-5


@pytest.mark.parametrize("name", ARGUMENTS)
@np.errstate(all="ignore")
def test_it_matches_pymc_far_into_its_tails(name):
    prior = hl.Prior(name, **ARGUMENTS[name])
    low, high = densities.support(prior)
    reach = 1e3 if np.isinf(low) else 20 if low or np.isfinite(high) else 60
    free = np.sinh(np.linspace(-1, 1, 41) * np.arcsinh(reach))
    with pm.Model() as model:
        arguments = {key: np.float64(value) for key, value in prior.arguments.items()}
        variable = densities.random_variable("x", hl.Prior(name, **arguments), shape=len(free))
    given = pt.dvector()
    outputs = [model.logp(sum=False)[0], pm.logp(variable, given)]
    # With the rewrites that keep PyMC's own tails exact, but without compiling.
    mode = Mode("py", "fast_run").excluding("fusion", "inplace")
    theirs = pm.compile([*model.value_vars, given], outputs, mode=mode)
    natural, log_density = constrained(prior, free)
    with_jacobian, plain = theirs(free, natural)
    assert np.isfinite(plain).sum() > 25 and not np.isnan(log_density).any()
    for found, expected in (
        (log_density, with_jacobian),
        (densities.log_density(prior, natural), plain),
    ):
        kept = np.isfinite(expected)
        np.testing.assert_allclose(found[kept], expected[kept], rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("name", ["Rice", "VonMises", "Wald"])
def test_a_fit_under_it_matches_quadrature(name):
    prior, y = hl.Prior(name, **ARGUMENTS[name]), np.array([1.0, 2.5, 3.2])
    model = normal(
        "y ~ 1",
        hl.datasets.load_puzzles().head(3).assign(y=y),
        priors={"Intercept": prior, "sigma": 1},
    )
    grid = np.linspace(-4, 9, 13_001)
    rival = {
        "Rice": stats.rice(2 / 0.7, scale=0.7).pdf(grid),
        "VonMises": stats.vonmises(2, 1).pdf(grid) * (abs(grid) < np.pi),
        "Wald": stats.invgauss(2 / 3, 1.5, 3).pdf(grid),
    }
    joint = rival[name] * stats.norm.pdf(y[:, None], grid).prod(axis=0)
    assert draws(model, "Intercept").mean() == pytest.approx(
        np.average(grid, weights=joint), abs=0.05
    )
    assert hl.log_marginal_likelihood(model).value == pytest.approx(
        np.log(joint.sum() / 1000), abs=0.03
    )
