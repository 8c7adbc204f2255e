"""Series of unequal lengths: their density, and what it costs."""

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import hierlearn as hl
from hierlearn.engine import values as v
from hierlearn.engine.lowering import lower
from hierlearn.engine.program import Program
from hierlearn.engine.tensors import UNROLLED, Packed
from hierlearn.forms.likelihood import Likelihood
from hierlearn.model.draws import Draws
from hierlearn.prediction.population import Population
from hierlearn.prediction.predictive import log_densities
from tests.helpers import SEED, jacobian

SIGMA = 0.8


def ragged(lengths):
    """A fifth of the trials are missing, some first ones among them."""
    rng, learner = np.random.default_rng(SEED), np.repeat(np.arange(len(lengths)), lengths)
    table = pd.DataFrame({"learner": learner, "x": rng.normal(size=len(lengths))[learner]})
    table["trial"], table["y"] = table.groupby("learner").cumcount() + 1, rng.normal(table.x)
    table["load"], table["ok"] = rng.normal(size=len(table)), 1 * (table.y > 0)
    return table[(rng.random(len(table)) > 0.2) | (table.index == 0)]


def likelihood(table, response="y", curve="all_at_once", rate="~ x"):
    formulas = {"start": "~ x", "end": "~ load", "rate": rate}
    estimator = hl.EstesLearning(f"{response} ~ 1", series="learner", curve=curve, **formulas)
    model = estimator.definition.build(table)
    point = v.inputs(model.coordinate_count)
    terms = Likelihood(model).terms({"sigma": SIGMA}, point, 0.0)
    return model, Program(point, v.total(terms), differentiable=True)


def one_series(rows, b, response, curve):
    t, x = np.arange(1, rows["trial"].max() + 1), rows["x"][0]
    rate = special.expit(
        b["rate"] @ [np.ones(len(t)), np.log(t) if curve != "power" else x + 0 * t]
    )
    start, end = b["start"] @ [1, x], b["end"][0] + b["end"][1] * rows["load"]
    if response == "ok":
        start, end = special.expit(start), special.expit(end)

    def log_density(unlearned):
        level = end + (start - end) * unlearned
        if response == "ok":
            return np.log(np.where(rows["ok"], level, 1 - level)).sum(axis=-1)
        return stats.norm.logpdf(rows["y"], level, SIGMA).sum(axis=-1)

    waiting = np.append(1, np.cumprod(1 - rate[:-1]))
    if curve == "all_at_once":
        chances = waiting * np.append(rate[:-1], 1)
        return special.logsumexp(log_density(rows["trial"] <= t[:, None]), b=chances)
    shares = waiting if curve == "exponential" else t ** np.log2(1 - rate)
    return log_density(shares[rows["trial"] - 1])


@pytest.mark.parametrize("response", ["y", "ok"])
@pytest.mark.parametrize("curve", ["all_at_once", "exponential", "power"])
@pytest.mark.parametrize("long", [[301], [60, 131, 140, 150]])
def test_ragged_series_with_gaps_have_the_density_of_each_alone(response, curve, long):
    table = ragged([1, 2, *[3] * 40, *[12] * 20, *long])
    model, program = likelihood(
        table, response, curve, "~ x" if curve == "power" else "~ log(trial)"
    )
    series = [{k: x.to_numpy() for k, x in rows.items()} for _, rows in table.groupby("learner")]

    def expected(point):
        b = {name: x[:, 0] for name, x in model.coefficients(point[:, None]).items()}
        return sum(one_series(rows, b, response, curve) for rows in series)

    point = np.random.default_rng(SEED).normal(0, 0.3, program.size)
    value, gradient = program.gradient(point)
    assert value == pytest.approx(expected(point), rel=1e-10)
    np.testing.assert_allclose(gradient, jacobian(expected, point), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("curve", ["all_at_once", "exponential"])
def test_each_trial_of_ragged_series_is_scored_given_the_earlier_ones(curve):
    table = ragged([1, 2, 3, 40, 7, 19]).reset_index(drop=True)
    model = likelihood(table, curve=curve, rate="~ log(trial)")[0]
    point = np.random.default_rng(SEED).normal(0, 0.3, (model.coordinate_count, 1))
    count = 5000  # so many that each series is evaluated by itself
    coefficients = model.coefficients(np.tile(point, count))
    values = {each.name: np.full(count, SIGMA) for each in model.hyperparameters}
    population = Population(model, Draws.from_reported(model, count, values, coefficients, []), 0)
    b = {name: x[:, 0] for name, x in coefficients.items()}
    found = pd.Series(log_densities(population, table)).groupby(table.learner).cumsum()
    for place, row in table.iterrows():
        rows = table[(table.learner == row.learner) & (table.trial <= row.trial)]
        expected = one_series({k: x.to_numpy() for k, x in rows.items()}, b, "y", curve)
        assert found[place] == pytest.approx(expected, rel=1e-9)


def test_a_long_series_costs_in_proportion_to_its_own_length():
    short, both = (likelihood(ragged([10] * 100 + long))[1].cost for long in ([], [1000]))
    assert both < 4 * short


@pytest.mark.parametrize("lanes", [1, 3])
@pytest.mark.parametrize("slots", [1, 2, 7, 16])
def test_packed_tensors_give_what_unrolled_ones_do(lanes, slots):
    x, scale = pt.dvector(), pt.dscalar()
    table = pt.outer(x, pt.concatenate([x[::-1], [2.0, scale]]))
    outputs = [
        pt.cumprod(x * scale)[-1] + x @ x,
        pt.cumsum(table, axis=1).max(axis=0).sum() / x.shape[0],
        pt.logsumexp(pt.set_subtensor(x[0], scale)) + pt.inc_subtensor(x[1:], x[:-1]).prod(),
        pt.inc_subtensor(x[-1], scale).prod()
        + pt.set_subtensor(x[[0]], scale).prod()
        + x[1:].prod(),
    ]
    point, found = v.inputs((slots + 1) * lanes), []
    places = np.arange(point.size).reshape(lanes, -1)
    for algebra in (UNROLLED, Packed(lanes)):
        givens = {x: algebra.entries(lambda rows: v.take(point, rows), places[:, 1:])}
        results = lower(outputs, givens | {scale: v.take(point, places[:, 0])}, algebra)
        terms = [(result.item(), lanes) for result in results]
        program = Program(point, v.total(terms), differentiable=True)
        found.append(
            np.append(*program.gradient(np.random.default_rng(SEED).normal(size=point.size)))
        )
    np.testing.assert_allclose(*found, atol=1e-10)
