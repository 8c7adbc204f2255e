"""Files of every released format open with the numbers that they had."""

import json

import numpy as np
import pytest
from sklearn.base import clone

import hierlearn as hl
from hierlearn.family.classes import success_of
from tests import golden

# Each now_refused file holds input that a fit would no longer take. In version 1 that is long float
# ids, percentages as labels, a prior that reaches below zero, and knots from outside their
# boundary. In version 2 it is numbers with a unit as labels, and an offset without its log.
EXPECTED = {
    f"{path.parent.name}/{name}": numbers
    for path in sorted(golden.FILES.glob("version-*/numbers.json"))
    for name, numbers in json.loads(path.read_text()).items()
}


def assert_same(found, expected):
    assert (found["priors"], found["success"]) == (expected["priors"], expected["success"])
    saved_rows = {
        name: found["summary"][name] for name in expected["summary"]
    }  # more are derived now
    assert saved_rows == pytest.approx(expected["summary"], rel=1e-9, abs=1e-12)
    np.testing.assert_allclose(found["predictions"], expected["predictions"], rtol=1e-9)
    assert found.keys() == expected.keys()
    if "waic" not in expected:
        return
    assert found["waic"] == pytest.approx(expected["waic"], rel=1e-9)
    (value, se), (saved, saved_se) = found["log_ml"], expected["log_ml"]
    assert value == pytest.approx(saved, abs=4 * np.hypot(se, saved_se))


@pytest.mark.filterwarnings("ignore:bs.. is extrapolating")
@pytest.mark.parametrize("name", EXPECTED)
def test_a_released_file_keeps_its_numbers_also_when_saved_again(name, tmp_path):
    model = hl.load(golden.FILES / f"{name}.nc")
    found = golden.numbers(model)
    assert_same(found, EXPECTED[name])
    model.save(tmp_path / "again.nc")
    assert_same(golden.numbers(hl.load(tmp_path / "again.nc")), found)


@pytest.mark.parametrize("name", ["labels", "unequal_variance", "sudden", "gradual", "at_chance"])
def test_the_options_of_a_version_1_file_give_its_structure_again(name):
    model = hl.load(golden.FILES / "version-1" / f"{name}.nc")
    again = clone(model).definition.build(golden.cases()[name][1])
    assert again.names == model.posterior_.model.names
    assert success_of(again.family.response) == EXPECTED[f"version-1/{name}"]["success"]
