"""Condition means and their differences."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from hierlearn.design.distinct import distinct_rows
from hierlearn.design.labels import Levels, tidy
from hierlearn.engine.values import Array
from hierlearn.errors import DataError, check_choice
from hierlearn.estimator import HierarchicalEstimator
from hierlearn.family.response import Arrays
from hierlearn.graph.tracing import graph_of
from hierlearn.inference.grid import Grid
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
    built = model._posterior.model
    columns = [] if by is None else [by] if isinstance(by, str) else list(by)
    response = built.family.response
    if parameter is not None:
        check_choice("parameter", parameter, graph_of(built, "describe").outputs)
    plan = Grid(built, columns, at or {}, effects == "fitted")
    grid, unfollowed = plan.rows(), {*plan.ids} - {*plan.followed}
    grid = grid.dropna(subset=columns, how="all") if columns else grid
    population = model._population(
        effects,
        replicates=1 if built.family.residual_sd else PEOPLE_PER_DRAW,
        steady=response.is_logged and parameter is None,
        recalls_series=not unfollowed & {*built.training.units.columns},
        forgotten=frozenset(n for n, own in enumerate(plan.groupings) if own & unfollowed),
    )

    def per_draw(outputs: Arrays, _: Arrays) -> Array:
        values = response.mean(outputs) if parameter is None else outputs[parameter]
        return values.reshape(len(values), -1, population.replicates).mean(axis=2)

    # The labels are those of the training rows, so their spelling is not in doubt.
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
    keys = [_order(training[name], grid[name]) for name in columns]
    cells, examples = distinct_rows([np.zeros(len(grid)), *keys])
    draws = pd.DataFrame(values).groupby([cells, grid.index]).mean().groupby(level=0).mean()
    labels = [[tidy(label) for label in grid[name].iloc[examples]] for name in columns]
    if len(columns) > 1:
        return pd.MultiIndex.from_arrays(labels, names=columns), draws.to_numpy()
    index = pd.Index(labels[0], name=columns[0]) if columns else pd.Index(["overall"])
    return index, draws.to_numpy()


def _order(training: "pd.Series[Any]", values: "pd.Series[Any]") -> Array:
    """Numbers that sort like the levels, with a blank first."""
    if training.dtype.kind in "if":
        return pd.factorize(values, sort=True)[0]
    places, present = np.full(len(values), -1), values.notna().to_numpy()
    levels = Levels.learn(training.dropna().astype("category"), str(values.name))
    places[present] = levels.encode(values[present].astype("category"))
    return places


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
        "fitted", groups named in `by` or `at`, and those nested or combined with them, have
        their own effects.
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
