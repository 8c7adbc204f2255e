"""Each draw's mean over the population of groups, with an error far below the draws' spread."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from hierlearn.engine.values import Array
from hierlearn.family.response import Arrays
from hierlearn.graph.tracing import Statement
from hierlearn.prediction.predictive import summarise
from hierlearn.prediction.predictors import Population

POINTS = (16, 64, 256, 1024)  # for each draw
TOLERATED_NOISE = 0.1  # of the posterior SD, which it then inflates by half a percent
PILOT_DRAWS = 50
MOST_EVALUATIONS = 5e8
LANES_PER_CHUNK = 2**16


def population_means(
    population: Population,
    table: pd.DataFrame,
    statement: Statement,
    value: Callable[[Arrays], Array],
    is_closed: bool,
) -> Array:
    """Rows by draws. `is_closed` says that `value` integrates over unknown effects by itself."""
    if is_closed:
        return summarise(population, table, statement, lambda outputs, _: value(outputs))

    def integrate(own: Population) -> Array:
        def per_draw(outputs: Arrays, _: Arrays) -> Array:
            values = value(outputs)
            return np.asarray(
                (values.reshape(len(values), *own.weights.shape) * own.weights).sum(axis=2)
            )

        return summarise(own, table, statement, per_draw)

    draws = population.draws
    for points in POINTS:
        population = replace(population, replicates=points, quadrature=True)
        pilot = replace(population, draws=draws.thinned(PILOT_DRAWS))
        first, second = (integrate(replace(pilot, seed=pilot.seed + i)) for i in (1, 2))
        noisy = (first - second).std(axis=1) > TOLERATED_NOISE * (first + second).std(
            axis=1
        ) / 2**0.5
        if not noisy.any() or 4 * points * draws.count * len(table) > MOST_EVALUATIONS:
            break
    step = LANES_PER_CHUNK // points
    chunks = (
        replace(population, draws=draws[start : start + step], seed=population.seed + start)
        for start in range(0, draws.count, step)
    )
    return np.hstack(list(map(integrate, chunks)))
