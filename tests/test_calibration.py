"""A quick run of tests/calibration.py."""

import pytest

from tests import calibration
from tests.helpers import SEED


@pytest.mark.parametrize("kind", ["normal", "binomial", "recognition", "count", "ordinal"])
def test_ranks_are_uniform(kind):
    assert calibration.uniformity(calibration.ranks(kind, 15, SEED)) > calibration.LEVEL


def test_model_probabilities_average_to_the_prior():
    assert abs(calibration.with_rivals("normal", 30, SEED)[1][2]) < 3.3


def test_a_planted_wrong_prior_is_caught():
    table = calibration.ranks("normal", 25, SEED, {"Intercept": calibration.normal(3, 0.1)})
    assert calibration.uniformity(table) < calibration.LEVEL
