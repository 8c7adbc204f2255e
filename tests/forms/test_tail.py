"""The coordinates for a coefficient with one long tail."""

import numpy as np
import pandas as pd
import pytest

import hierlearn as hl
from hierlearn.forms.choice import choose_form
from hierlearn.forms.preconditioner import Preconditioner
from hierlearn.forms.ridge import Ridge
from hierlearn.forms.tail import Tail
from hierlearn.forms.target import Target
from tests.helpers import SEED, jacobian, small


def test_a_long_tail_is_found_and_a_normal_one_left_alone():
    points = np.random.default_rng(SEED).normal(size=(400, 12))
    assert Tail.find(points, slice(2, 12)) is None and Tail.find(points, slice(12, 14)) is None
    points[:, 3] = 1 - np.exp(points[:, 3])
    assert Tail.find(points, slice(2, 12)).direction[3] < -0.9


def test_a_tail_is_an_invertible_change_of_variables():
    estimator, data = small("binomial")
    preconditioner = Preconditioner.fit(choose_form(estimator.definition.build(data)))
    rng = np.random.default_rng(SEED)
    direction, *points = rng.normal(size=(6, preconditioner.form.size))
    tail = Tail(direction / np.linalg.norm(direction), 1.5)
    target = Target(preconditioner, tail=tail)
    for point, moved in zip(points, tail.moved(np.array(points)), strict=True):
        volume = np.linalg.slogdet(jacobian(lambda x: tail.moved(x[None])[0], point))[1]
        assert target.density(point)[0] == pytest.approx(preconditioner.density(moved)[0] + volume)
    far = np.outer([-30, 0, 30], tail.direction) + points[0]
    np.testing.assert_allclose(tail.invert(tail.moved(far)), far, atol=1e-9)


def test_recollection_in_a_handful_of_people_seldom_needs_a_second_run():
    estimator, runs = small("recognition")[0], []
    for seed in range(SEED, SEED + 5):
        data = hl.datasets.make_recognition(5, 30, n_ratings=4, random_state=seed)
        runs.append(len(estimator.set_params(random_state=seed).fit(data).diagnostics_.attempts))
    assert runs.count(1) >= 3


def test_a_scalar_with_a_heavy_tail_is_not_carried_into_the_other_coordinates(monkeypatch):
    rng, group = np.random.default_rng(SEED), np.arange(120) % 6
    data = pd.DataFrame({"g": group, "n": rng.poisson(np.exp(rng.normal(1, 0.4, 6)[group]))})
    posterior = hl.HierarchicalCount("n ~ 1 + (1|g)", random_state=SEED).fit(data).posterior_
    form = choose_form(posterior.model, posterior.draws)
    slopes = 0.05 * (np.arange(form.size) > 0)
    ridge = Ridge(0, form.hyperparameters[0].prior, 50.0, slopes)
    monkeypatch.setattr(Ridge, "find", lambda *_: ridge)
    points = form.locate(posterior.draws, rng)
    assert Preconditioner.fit(form, points).from_form(points).std(axis=0).max() < 3
