"""R-hat and ESS against ArviZ's own, and the search for slow effects."""

import numpy as np
import pytest
from arviz_stats.base import array_stats

from hierlearn.model.draws import Draws
from hierlearn.sampling.mixing import per_parameter, slowest_effects
from tests.helpers import SEED


@pytest.mark.parametrize("length", [*range(4, 16), 200, 301, 1000])
def test_the_statistics_are_those_of_arviz(length):
    rng = np.random.default_rng(SEED)
    draws = rng.standard_cauchy((40, 3, length))
    draws[1], draws[2] = draws[1].cumsum(axis=1), np.round(draws[2])  # slow, and tied
    draws[3, 0] *= 5
    draws[4, 0] = 1  # a chain that is stuck
    draws[5] = np.abs(draws[5]) * (-1) ** np.arange(length)
    draws[6] += 50 * np.arange(3)[:, None]
    draws[7] = draws[7].clip(max=np.median(draws[7]))  # no upper tail
    found = per_parameter({str(k): each.ravel() for k, each in enumerate(draws)}, (), 3)
    np.testing.assert_allclose(found.r_hat, array_stats.rhat(draws))
    np.testing.assert_allclose(found.ess_bulk, array_stats.ess(draws, method="bulk"))
    tails = array_stats.ess(draws, method="tail", prob=(0.05, 0.95))
    np.testing.assert_allclose(found.ess_tail, tails)


@pytest.mark.parametrize("length", [8, 202, 303])
def test_one_chain_is_judged_by_its_quarters(length):
    chain = np.random.default_rng(SEED).normal(size=length).cumsum()
    (found,) = per_parameter({"x": chain}, (), 1).itertuples()
    halves = np.array([chain[: length // 2], chain[-(length // 2) :]])
    assert found.r_hat == pytest.approx(array_stats.rhat(halves), rel=0.01)
    assert found.ess_bulk == pytest.approx(array_stats.ess(chain[None], method="bulk"))


@pytest.mark.parametrize("fault", ["location", "spread", "frozen"])
def test_one_bad_effect_among_many_is_found(fault):
    effects = np.random.default_rng(SEED).normal(size=(2, 150, 4, 500))
    bad = effects[1, 77]
    bad[0] = {"location": bad[0] + 0.5, "spread": bad[0] * 2, "frozen": 0}[fault]
    draws = Draws(2000, {}, {}, {}, [effects.reshape(2, 150, -1)], [])
    assert any(np.array_equal(x, bad.ravel()) for x in slowest_effects(draws, 4).values())
