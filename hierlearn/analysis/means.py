"""Condition means and their differences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from hierlearn.analysis.grid import Grid, nested_columns
from hierlearn.analysis.integration import population_means
from hierlearn.analysis.summaries import describe, naming_success
from hierlearn.arrays import Array
from hierlearn.design.distinct import distinct_rows
from hierlearn.design.labels import Levels, tidy
from hierlearn.errors import DataError, check_choice
from hierlearn.model.model import Model
from hierlearn.model.tracing import Quantity
from hierlearn.prediction.population import EffectsMode, Population
from hierlearn.prediction.predictive import summarise
from hierlearn.prediction.query import Query
from hierlearn.wrappers import Estimator, posterior_of

MOST_CELLS_TO_CONTRAST = 100
TAIL_LEFT_OUT = 0.002  # of the draws on each side, from an SD that may not exist


@dataclass(frozen=True)
class CellDraws:
    """The mean of each of some cells, by draws.

    `steady` differs from `exact` for a logged response, whose exact draws have no mean. A row of
    `undetermined` that is not zero is how far the cell's mean can move without any row noticing.
    """

    index: "pd.Index[Any]"
    exact: Array
    steady: Array
    undetermined: Array
    is_linear: bool
    is_logged: bool

    def differences(self, index: "pd.Index[Any]", later: Array, earlier: Array) -> "CellDraws":
        exact, steady, moves = (
            x[later] - x[earlier] for x in (self.exact, self.steady, self.undetermined)
        )
        if not self.is_linear:  # nothing cancels through a link
            moves = self.undetermined[later] + self.undetermined[earlier]
        return replace(self, index=index, exact=exact, steady=steady, undetermined=moves)

    def table(self, level: float, model: Model) -> pd.DataFrame:
        table = pd.DataFrame(describe(self.exact, level), self.index)
        if self.is_logged:
            ends = np.quantile(
                self.exact, [TAIL_LEFT_OUT, 1 - TAIL_LEFT_OUT], axis=1, keepdims=True
            )
            table["mean"], table["sd"] = (
                self.steady.mean(axis=1),
                self.exact.clip(*ends).std(axis=1, ddof=1),
            )
        estimable = ~(np.abs(self.undetermined) > 1e-5).any(axis=1)
        if not estimable.all():
            table[~estimable] = np.nan
            table["estimable"] = estimable
        return naming_success(table, model)


def mean_draws(
    model: Estimator,
    by: str | Sequence[str] | None,
    effects: EffectsMode,
    parameter: str | None,
    at: Mapping[str, Any] | None,
) -> CellDraws:
    """The cells of `by`, and the draws of each one's mean."""
    built = posterior_of(model).model
    columns = [] if by is None else [by] if isinstance(by, str) else list(by)
    response, has_closed_form = built.family.response, bool(built.residual_sd)
    if parameter is not None:
        check_choice("parameter", parameter, built.graph("describe").outputs)
    plan = Grid(built, columns, at or {}, effects == "fitted")
    grid, unfollowed = plan.rows(), {*plan.ids} - {*plan.followed}
    grid = grid.dropna(subset=columns, how="all") if columns else grid
    population = Population.of(
        posterior_of(model),
        effects,
        recalls_series=not unfollowed & {*built.training.units.columns},
        forgotten=frozenset(n for n, ids in enumerate(plan.groupings) if ids & unfollowed),
    )
    # The labels are those of the training rows, so their spelling is not in doubt.
    declared = grid.astype(
        {name: "category" for name in grid if built.training.table[name].dtype.kind == "O"}
    )
    table = Query.read(built.training, declared, drop=False, effects=effects, counted=False).table
    quantity: Quantity = "describe" if parameter else "distribution"
    value = itemgetter(parameter) if parameter else response.exact_mean
    trial = replace(population, draws=population.draws[:1])
    applies = ~np.isnan(summarise(trial, table, quantity, lambda outputs, _: value(outputs))[:, 0])
    if not applies.any():
        raise DataError(f"{parameter!r} does not apply to any of those rows.")
    table, (index, weights) = table[applies], _averaging(built, grid[applies], columns)
    exact = steady = population_means(population, table, weights, quantity, value)
    if is_logged := response.has_log_scale and parameter is None:
        population = replace(population, steady=True)
        steady = population_means(population, table, weights, quantity, response.mean)
    moves, is_linear = _undetermined(built, table, parameter), has_closed_form and not is_logged
    return CellDraws(
        index, exact, steady, weights @ (moves if is_linear else abs(moves)), is_linear, is_logged
    )


def _undetermined(model: Model, table: pd.DataFrame, parameter: str | None) -> Array:
    """For each row, how its predictors change along the directions that the data leave free."""
    found = [np.empty((len(table), 0))]
    named = [predictor for predictor in model.predictors if predictor.name == parameter]
    for predictor in named or model.predictors:
        if predictor.undetermined.size:
            rows = model.family.affected(predictor.parameter.only, table)
            found.append(np.zeros((len(table), predictor.undetermined.shape[1])))
            if rows.any():
                found[-1][rows] = (
                    predictor.design.fixed.matrix(predictor.design.scope(table[rows]))
                    @ predictor.undetermined
                )
    return np.hstack(found)


def _averaging(model: Model, grid: pd.DataFrame, columns: list[str]) -> tuple["pd.Index[Any]", Any]:
    """The cells, and the weight of each row in each.

    Weights are equal for the kinds of row, within those for nests, and within those for rows.
    """
    keys = [_order(model.training.table[name], grid[name]) for name in columns]
    cells, examples = distinct_rows([np.zeros(len(grid)), *keys])
    nests = sorted(nested_columns(model).values(), key=len)
    weights, outer = np.ones(len(grid)), cells
    for names in [[], *nests, list(map(str, grid))]:
        codes = [pd.factorize(grid[name])[0] for name in sorted(names)]
        inner, firsts = distinct_rows([outer, grid.index.to_numpy(), *codes])
        weights, outer = weights / np.bincount(outer[firsts])[outer], inner
    matrix = sparse.csc_array((weights / np.bincount(outer)[outer], (cells, np.arange(len(grid)))))
    labels = [[tidy(label) for label in grid[name].iloc[examples]] for name in columns]
    if len(columns) > 1:
        return pd.MultiIndex.from_arrays(labels, names=columns), matrix
    return pd.Index(labels[0], name=columns[0]) if columns else pd.Index(["overall"]), matrix


def _order(training: "pd.Series[Any]", values: "pd.Series[Any]") -> Array:
    """Numbers that sort like the levels, with a blank first."""
    if training.dtype.kind in "if":
        return pd.factorize(values, sort=True)[0]
    places, present = np.full(len(values), -1), values.notna().to_numpy()
    levels = Levels.learn(training.dropna().astype("category"), str(values.name))
    places[present] = levels.encode(values[present].astype("category"))
    return places


def means(
    model: Estimator,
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
    model : fitted estimator
        One of hierlearn's, or a search over one.
    by : str or list of str, optional
        The columns whose levels are the conditions; by default there is one row, "overall".
    effects : {"average", "typical", "fitted"}, default "average"
        The mean over the population of groups, or that of a group whose effects are zero. With
        "fitted", groups named in `by` or `at`, and those nested or combined with them, have
        their own effects.
    parameter : str, optional
        A column of `predict_parameters`, to report in place of the response.
    at : dict, optional
        A value, or a list of values, for any column.
    level : float, default 0.95
        The probability inside the central interval.

    Returns
    -------
    DataFrame
        Indexed by condition: `mean`, `sd`, and the `lower` and `upper` ends of the interval.
        If an empty cell or a collinear design leaves some means to the priors alone, those are
        NaN, and a column `estimable` marks them.

    Examples
    --------
    >>> import hierlearn as hl
    >>> puzzles = hl.datasets.load_puzzles()
    >>> model = hl.HierarchicalNormal("RT ~ shape + (1|ID)", random_state=0).fit(puzzles)
    >>> list(hl.means(model, "shape").index)
    ['round', 'square']
    """
    return mean_draws(model, by, effects, parameter, at).table(level, posterior_of(model).model)


def contrasts(
    model: Estimator,
    by: str | Sequence[str],
    *,
    effects: EffectsMode = "average",
    parameter: str | None = None,
    at: Mapping[str, Any] | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """The difference between each pair of `means`, later level minus earlier.

    Parameters
    ----------
    model : fitted estimator
        One of hierlearn's, or a search over one.
    by : str or list of str
        The columns whose levels are the conditions, of which there may be 2 to 100.
    effects : {"average", "typical", "fitted"}, default "average"
        The mean over the population of groups, or that of a group whose effects are zero. With
        "fitted", groups named in `by` or `at`, and those nested or combined with them, have
        their own effects.
    parameter : str, optional
        A column of `predict_parameters`, to report in place of the response.
    at : dict, optional
        A value, or a list of values, for any column.
    level : float, default 0.95
        The probability inside the central interval.

    Returns
    -------
    DataFrame
        Indexed by labels such as "b - a": `mean`, `sd`, `lower` and `upper`. Differences that are
        left to the priors alone are NaN, and a column `estimable` marks them.

    Examples
    --------
    >>> import hierlearn as hl
    >>> puzzles = hl.datasets.load_puzzles()
    >>> model = hl.HierarchicalNormal("RT ~ shape + (1|ID)", random_state=0).fit(puzzles)
    >>> list(hl.contrasts(model, "shape").index)
    ['square - round']
    """
    draws = mean_draws(model, by, effects, parameter, at)
    cells = draws.index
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
    return draws.differences(labels, later, earlier).table(level, posterior_of(model).model)
