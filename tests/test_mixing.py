"""R-hat and ESS against ArviZ's own, and the search for slow effects."""

import numpy as np
import pytest
from arviz_stats.base import array_stats

from hierlearn.model.draws import Draws
from hierlearn.sampling.mixing import per_parameter, slowest_effects
from tests.helpers import SEED


@pytest.mark.parametrize("length", [5, 200, 301])
def test_the_statistics_are_those_of_arviz(length):
    rng = np.random.default_rng(SEED)
    draws = rng.standard_cauchy((4, 3, length))
    draws[1], draws[2] = draws[1].cumsum(axis=1), np.round(draws[2])  # slow, and tied
    draws[3, 0] *= 5
    found = per_parameter(dict(zip("abcd", draws.reshape(4, -1), strict=True)), (), 3)
    np.testing.assert_allclose(found.r_hat, array_stats.rhat(draws))
    np.testing.assert_allclose(found.ess_bulk, array_stats.ess(draws, method="bulk"))
    tails = array_stats.ess(draws, method="tail", prob=(0.05, 0.95))
    np.testing.assert_allclose(found.ess_tail, tails)


@pytest.mark.parametrize("fault", ["location", "spread", "frozen"])
def test_one_bad_effect_among_many_is_found(fault):
    effects = np.random.default_rng(SEED).normal(size=(2, 150, 4, 500))
    bad = effects[1, 77]
    bad[0] = {"location": bad[0] + 0.5, "spread": bad[0] * 2, "frozen": 0}[fault]
    draws = Draws(2000, {}, {}, {}, [effects.reshape(2, 150, -1)], [])
    assert any(np.array_equal(x, bad.ravel()) for x in slowest_effects(draws, 4).values())
