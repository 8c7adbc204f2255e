"""Condition means and their differences."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from hierlearn.design.labels import Levels, distinct_rows, tidy
from hierlearn.engine.values import Array
from hierlearn.errors import DataError, check_choice
from hierlearn.estimator import HierarchicalEstimator
from hierlearn.family.response import Arrays
from hierlearn.graph.tracing import graph_of
from hierlearn.inference.grid import id_columns, reference_grid
from hierlearn.prediction.predictive import summarise
from hierlearn.prediction.predictors import EffectsMode
from hierlearn.prediction.query import Query
from hierlearn.reports import describe

PEOPLE_PER_DRAW = 64
MOST_CELLS_TO_CONTRAST = 100


def mean_draws(
    model: HierarchicalEstimator,
    by: str | Sequence[str] | None,
    effects: EffectsMode,
    parameter: str | None,
    at: Mapping[str, Any] | None,
) -> tuple["pd.Index[Any]", Array]:
    """The cells of `by`, and the draws of each one's mean."""
    built, at = model._posterior.model, at or {}
    columns = [by] if isinstance(by, str) else list(by or [])
    response, ids = built.family.response, id_columns(built)
    grid = reference_grid(built, columns, at).dropna(subset=columns)
    named = [name for name in (*columns, *at) if name in ids]
    if named and effects != "fitted":
        raise DataError(
            f"{named[0]!r} is a grouping factor, whose levels are all alike under "
            f"effects={effects!r}. Pass effects='fitted' for each level's own mean."
        )
    if parameter is not None:
        check_choice("parameter", parameter, graph_of(built, "describe").outputs)
    unnamed = {*ids} - {*named}
    population = model._population(
        effects,
        replicates=1 if built.family.residual_sd else PEOPLE_PER_DRAW,
        steady=response.is_logged and parameter is None,
        recalls_series=False,
        forgotten=frozenset(
            number
            for number, own in enumerate(built.effects)
            if any(unnamed & {*factor.columns} for factor in own.block.grouping.factors)
        ),
    )

    def per_draw(outputs: Arrays, _: Arrays) -> Array:
        values = response.mean(outputs) if parameter is None else outputs[parameter]
        return values.reshape(len(values), -1, population.replicates).mean(axis=2)

    # Stand-ins for ids are labels of the training rows, so their spelling is not in doubt.
    declared = grid.astype(
        {name: "category" for name in grid if built.training.table[name].dtype.kind == "O"}
    )
    table = Query.read(built.training, declared, drop=False, effects=effects, counted=False).table
    values = summarise(population, table, "describe" if parameter else "distribution", per_draw)
    applies = ~np.isnan(values[:, 0])
    if not applies.any():
        raise DataError(f"{parameter!r} does not apply to any of those rows.")
    return _averaged(built.training.table, grid[applies], values[applies], columns)


def _averaged(
    training: pd.DataFrame, grid: pd.DataFrame, values: Array, columns: list[str]
) -> tuple["pd.Index[Any]", Array]:
    """Equal weights within each kind of row, and then across the kinds."""
    keys = [
        grid[name].to_numpy()
        if training[name].dtype.kind in "if"
        else Levels.learn(training[name].dropna().astype("category"), name).encode(
            grid[name].astype("category")
        )
        for name in columns
    ]
    cells, examples = distinct_rows([np.zeros(len(grid)), *keys])
    draws = pd.DataFrame(values).groupby([cells, grid.index]).mean().groupby(level=0).mean()
    labels = [[tidy(label) for label in grid[name].iloc[examples]] for name in columns]
    if len(columns) > 1:
        return pd.MultiIndex.from_arrays(labels, names=columns), draws.to_numpy()
    return pd.Index(labels[0], name=columns[0]) if columns else pd.Index(
        ["overall"]
    ), draws.to_numpy()


def means(
    model: HierarchicalEstimator,
    by: str | Sequence[str] | None = None,
    *,
    effects: EffectsMode = "average",
    parameter: str | None = None,
    at: Mapping[str, Any] | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """The mean response in each condition, in the response's units or as a probability.

    Other factors are averaged with equal weights, and other numbers held at their means.

    Parameters
    ----------
    by : str or list of str, optional
        The columns whose levels are the conditions.
    effects : {"average", "typical", "fitted"}
        The mean over the population of groups, or that of a group whose effects are zero. With
        "fitted", groups named in `by` or `at` have their own effects and the rest are averaged.
    parameter : str, optional
        A column of `predict_parameters`, to report in place of the response.
    at : dict, optional
        A value, or a list of values, for any column.

    Returns
    -------
    DataFrame
        Indexed by condition: `mean`, `sd`, and the `lower` and `upper` ends of the interval.
    """
    cells, draws = mean_draws(model, by, effects, parameter, at)
    return pd.DataFrame(describe(draws, level), cells)


def contrasts(
    model: HierarchicalEstimator,
    by: str | Sequence[str],
    *,
    effects: EffectsMode = "average",
    parameter: str | None = None,
    at: Mapping[str, Any] | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """The difference between each pair of `means`, later level minus earlier, as "b - a"."""
    cells, draws = mean_draws(model, by, effects, parameter, at)
    if not 2 <= len(cells) <= MOST_CELLS_TO_CONTRAST:
        raise DataError(
            f"Contrasts need 2 to {MOST_CELLS_TO_CONTRAST} conditions, but {by!r} gives "
            f"{len(cells)}. Choose them with at=."
        )
    names = [", ".join(map(str, cell)) if isinstance(cell, tuple) else str(cell) for cell in cells]
    earlier, later = np.array(list(combinations(range(len(cells)), 2))).T
    labels = pd.Index(
        [f"{names[b]} - {names[a]}" for a, b in zip(earlier, later, strict=True)], name="contrast"
    )
    return pd.DataFrame(describe(draws[later] - draws[earlier], level), labels)
