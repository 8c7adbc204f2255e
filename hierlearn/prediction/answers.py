"""What the estimators predict: points, draws, intervals and SDs."""

from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph.traversal import graph_inputs

from hierlearn import limits
from hierlearn.arrays import Array, Arrays
from hierlearn.errors import HierlearnError, check_choice
from hierlearn.family import Response
from hierlearn.family.classes import Classes, is_class, presented
from hierlearn.family.response import of_all_trials, steady_mean
from hierlearn.model.consistency import require_consistent_draws
from hierlearn.model.model import Model
from hierlearn.prediction.population import EffectsMode, Population
from hierlearn.prediction.predictive import reduce_lanes
from hierlearn.sampling.posterior import Posterior

KINDS = ("mean", "response")
POINTS_IN_A_TAIL, MOST_POINTS = 400, 1_000_000  # for the effects of new groups


def predictive_draws(
    posterior: Posterior,
    table: pd.DataFrame,
    kind: str,
    count: Any,
    effects: EffectsMode,
    rng: np.random.Generator,
) -> Array:
    """Rows by draws. Responses are coded as the `value` of `Response.read`."""
    check_choice("kind", kind, KINDS)
    draws, response = posterior.draws, posterior.model.family.response
    if not (count is None or (isinstance(count, Integral) and int(count) > 0)):
        raise HierlearnError(f"n_draws must be a whole number from 1, not {count!r}.")
    count = draws.count if count is None else int(count)
    limits.check_stored(count * len(table), "predict_draws", "Lower n_draws, or pass fewer rows.")
    if count != draws.count:
        # Every call takes the same draws, and none comes twice before all have come once.
        order = posterior.generator("draws").permutation(draws.count)
        draws = draws[np.sort(np.resize(order, count))]
    seed = int(rng.integers(2**63))
    population = Population(
        posterior.model, draws, seed, effects, independent=True, unseen_seed=seed
    )
    if kind == "response":
        return random_responses(population, table, rng)
    return reduce_lanes(population, table, "distribution", partial(_expected, response))


def random_responses(
    population: Population, table: pd.DataFrame, rng: np.random.Generator
) -> Array:
    """Rows by draws, coded as the `value` of `Response.read`."""
    require_consistent_draws(population.model)
    draw = partial(population.model.family.response.draw, rng=rng)
    return reduce_lanes(population, table, "distribution", draw)


def _expected(response: Response, distribution: Arrays, context: Arrays) -> Array:
    return of_all_trials(response.mean(distribution), context)


def estimates(posterior: Posterior, table: pd.DataFrame, effects: EffectsMode) -> Array:
    """Each row's point prediction, coded as the `value` of `Response.read`."""
    response = posterior.model.family.response
    population = Population.of(posterior, effects, steady=response.has_log_scale)
    if posterior.model.residual_sd and not response.has_log_scale:  # it is linear in the draws
        population = replace(population, draws=posterior.draws.mean())
    return reduce_lanes(population, table, "distribution", partial(_estimate, response))


def _estimate(response: Response, distribution: Arrays, context: Arrays) -> Array:
    if is_class(response):
        return response.likeliest(distribution)
    means = steady_mean(response, distribution).mean(axis=-1, keepdims=True)
    return of_all_trials(means, context)[:, 0]


def mean_needs_context(model: Model) -> bool:
    """Whether a row's mean needs such columns as its trials. A normal one needs no known error."""
    if not model.family.is_normal or model.family.response.outcome.is_logged:
        return True
    graph = model.graph("distribution")
    return not {*graph.data.values()}.isdisjoint(graph_inputs([graph.outputs["mean"]]))


def probabilities(population: Population, table: pd.DataFrame) -> Array:
    """Rows by classes."""
    response = population.model.family.response
    assert isinstance(response, Classes)
    return reduce_lanes(population, table, "distribution", lambda x, _: response.probabilities(x))


def parameter_means(population: Population, table: pd.DataFrame) -> dict[str, Array]:
    """Of all that the family describes, in each row."""

    def means(described: Arrays, _: Arrays) -> Array:
        return np.column_stack([draws.mean(axis=1) for draws in described.values()])

    names = population.model.graph("describe").outputs
    return dict(zip(names, reduce_lanes(population, table, "describe", means).T, strict=True))


def intervals(population: Population, table: pd.DataFrame, kind: str, ends: Any) -> list[Array]:
    """Quantiles of each row's expected value, or of a new response."""
    check_choice("kind", kind, KINDS)
    response = population.model.family.response

    def of_response(distribution: Arrays, context: Arrays) -> Array:
        return np.column_stack([response.quantile(distribution, context, end) for end in ends])

    def of_mean(distribution: Arrays, context: Arrays) -> Array:
        return np.asarray(np.quantile(_expected(response, distribution, context), ends, axis=1).T)

    points = min(MOST_POINTS, round(POINTS_IN_A_TAIL / min(ends)))
    if kind == "mean":
        population = replace(population, absorbs=False)
        return list(reduce_lanes(population, table, "distribution", of_mean, points).T)
    found = reduce_lanes(population, table, "distribution", of_response, points)
    return [presented(response, each) for each in found.T]


def standard_deviations(population: Population, table: pd.DataFrame) -> Array:
    """Of a new response in each row."""
    response = population.model.family.response

    def reduce(distribution: Arrays, context: Arrays) -> Array:
        between = of_all_trials(steady_mean(response, distribution), context).var(axis=1)
        return np.asarray(np.sqrt(between + response.variance(distribution, context).mean(axis=1)))

    steady = replace(population, steady=response.has_log_scale)
    return reduce_lanes(steady, table, "distribution", reduce)
