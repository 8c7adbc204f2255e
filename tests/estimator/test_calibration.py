"""A quick run of tests/calibration.py."""

import pytest

from tests import calibration
from tests.helpers import SEED

SIMULATIONS = 40  # enough to catch a bias of one posterior SD in one parameter


@pytest.mark.parametrize(
    "kind",
    ["normal", "binomial", "count", "ordinal", pytest.param("recognition", marks=pytest.mark.slow)],
)
def test_ranks_are_uniform(kind):
    assert calibration.uniformity(calibration.ranks(kind, SIMULATIONS, SEED)) > calibration.LEVEL


def test_model_probabilities_average_to_the_prior():
    assert abs(calibration.with_rivals("normal", 30, SEED)[1][2]) < 3.3


def test_a_planted_bias_is_caught():
    table = calibration.ranks("normal", SIMULATIONS, SEED, biased="cond[b]")
    assert calibration.uniformity(table) < calibration.LEVEL


@pytest.mark.slow
def test_a_planted_bias_is_caught_in_nine_seeds_of_ten():
    tables = (
        calibration.ranks("normal", SIMULATIONS, 10 * SEED + n, biased="x") for n in range(10)
    )
    caught = sum(calibration.uniformity(table) < calibration.LEVEL for table in tables)
    print(caught, "of 10")
    assert caught >= 9
