"""Each draw's mean over the population of groups, with an error far below the draws' spread."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hierlearn.arrays import Array, Arrays, row_chunks
from hierlearn.model.tracing import Quantity
from hierlearn.prediction.new_groups import with_new_groups
from hierlearn.prediction.population import Population
from hierlearn.prediction.predictive import reduce_lanes

POINTS = (16, 64, 256, 1024)  # for each draw
TOLERATED_NOISE = 0.1  # of the posterior SD, which it then inflates by half a percent
PILOT_DRAWS = 50
MOST_EVALUATIONS = 5e8
LANES_PER_CHUNK = 2**16


def population_means(
    population: Population,
    table: pd.DataFrame,
    weights: Any,
    quantity: Quantity,
    value: Callable[[Arrays], Array],
) -> Array:
    """Cells by draws, given the sparse `weights` of the table's rows in each cell."""

    def integrate(variant: Population) -> Array:
        def per_draw(outputs: Arrays, _: Arrays) -> Array:
            values = value(outputs).reshape(-1, *variant.lane_weights.shape)
            return np.asarray((values * variant.lane_weights).sum(axis=2))

        total = np.zeros((weights.shape[0], variant.draws.count))
        for rows in row_chunks(len(table), variant.draws.count):
            part = weights[:, rows].tocsr()
            cells = np.flatnonzero(np.diff(part.indptr))
            total[cells] += part[cells] @ reduce_lanes(
                variant, table.iloc[rows], quantity, per_draw
            )
        return total

    population = replace(with_new_groups(population, table), unseen_seed=population.seed)
    if population.model.residual_sd:  # its residual takes up the unknown effects exactly
        return integrate(population)
    draws = population.draws
    for points in POINTS:
        population = replace(population, repeats=points, quadrature=True)
        pilot = replace(population, draws=draws.thinned(PILOT_DRAWS))
        first, second = (integrate(replace(pilot, seed=pilot.seed + i)) for i in (1, 2))
        spread = (first + second).std(axis=1)
        noisy = (first - second).std(axis=1) > TOLERATED_NOISE * spread / 2**0.5
        if not noisy.any() or 4 * points * draws.count * len(table) > MOST_EVALUATIONS:
            break
    step = LANES_PER_CHUNK // points
    chunks = (
        replace(population, draws=draws[start : start + step], seed=seed, unseen_seed=seed)
        for start in range(0, draws.count, step)
        for seed in [population.seed + start]
    )
    return np.hstack(list(map(integrate, chunks)))
