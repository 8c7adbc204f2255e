"""Averages predictions into the mean, or the slope, of each condition."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from hierlearn.analysis.cell_draws import CellDraws
from hierlearn.analysis.given_rows import given_rows
from hierlearn.analysis.grid import Grid, nested_columns
from hierlearn.analysis.neighbours import neighbours
from hierlearn.analysis.population_means import population_means
from hierlearn.arrays import Array, PandasIndex, PandasSeries
from hierlearn.checks.amendments import AddedColumn
from hierlearn.design.distinct import distinct_rows
from hierlearn.design.labels import Levels, tidy
from hierlearn.errors import DataError, HierlearnError, check_choice, listing
from hierlearn.family import Series
from hierlearn.family.response import steady_mean
from hierlearn.model.model import Model
from hierlearn.model.tracing import Quantity
from hierlearn.prediction.population import EffectsMode, Population
from hierlearn.prediction.predictive import reduce_lanes
from hierlearn.prediction.query import Query
from hierlearn.sampling.posterior import Posterior


class Question(NamedTuple):
    """The options of `means`, and the columns that the completed model has added."""

    posterior: Posterior
    by: list[str]
    effects: EffectsMode | None
    parameter: str | None
    at: Mapping[str, Any]
    data: Any
    weights: Any
    added: Sequence[AddedColumn]


class _Rows(NamedTuple):
    """The rows to predict, how effects enter there, and the rows' weights in each cell."""

    table: pd.DataFrame
    population: Population
    cells: PandasIndex
    weights: Any


def mean_draws(question: Question) -> CellDraws:
    """The cells of `by`, and the draws of each one's mean."""
    return _averaged(question, _rows(question))


def slope_draws(question: Question, x: str) -> CellDraws:
    """The derivative of each cell's mean, as a difference between two copies of its rows."""
    model = question.posterior.model
    grid, units = Grid(model, [x], {}, fitted=True), model.training.units
    if x in grid.ids or any(grid.uses(x).values()) or grid.table[x].dtype.kind not in "if":
        raise DataError(f"{x!r} enters the model as a factor, so it has no slope. Use contrasts.")
    table, population, index, weights = _rows(question)
    lower, upper = neighbours(model, table, x)
    if isinstance(units, Series) and x == units.trial:  # trials are whole
        lower, upper = (table[x] - 1).clip(lower=units.origin), table[x] + 1
    weights = weights @ sparse.diags_array(1 / (upper - lower).fillna(np.inf).to_numpy())
    # Each row lies beside its copy, so that the two cancel before anything else is added.
    order = np.arange(2 * len(table)).reshape(2, -1).T.ravel()
    both = pd.concat([table.assign(**{x: ends}) for ends in (lower, upper)], ignore_index=True)
    weights = sparse.hstack([-weights, weights], format="csc")[:, order]
    return _averaged(question, _Rows(both.iloc[order], population, index, weights), is_slope=True)


def _value(question: Question) -> tuple[Quantity, Any]:
    model, parameter = question.posterior.model, question.parameter
    if parameter is None:
        return "distribution", model.family.response.mean
    check_choice("parameter", parameter, model.graph("describe").outputs)
    return "describe", itemgetter(parameter)


def _rows(question: Question) -> _Rows:
    posterior, columns = question.posterior, question.by
    effects = question.effects or ("average" if question.data is None else "fitted")
    model, (quantity, value), shares = posterior.model, _value(question), None
    if question.data is None:
        if question.weights is not None:
            raise HierlearnError("Weights for the rows need the rows: pass data= too.")
        grid = Grid(model, columns, question.at, effects == "fitted")
        labelled = grid.rows().dropna(subset=columns, how="all") if columns else grid.rows()
        unfollowed = {*grid.ids} - {*grid.followed}
        # The labels are those of the training rows, so their spelling is not in doubt.
        texts = [name for name in labelled if model.training.table[name].dtype.kind == "O"]
        rows = labelled.astype(dict.fromkeys(texts, "category"))
    else:
        grid = Grid(model, [], {}, fitted=True)
        labelled, shares = given_rows(model, question.data, question.weights, columns, question.at)
        means = {each.name: each.of_rows(labelled) for each in question.added if each.grouping}
        names = [each.name for each in question.added]  # the user's rows may have these too
        labelled = labelled.drop(columns=names, errors="ignore").assign(**means)
        unfollowed = {*grid.ids} - {*labelled.columns}
        rows = labelled.assign(**dict.fromkeys(unfollowed, np.nan))
    population = Population.of(
        posterior,
        effects,
        recalls_series=not unfollowed & {*model.training.units.columns},
        forgotten=frozenset(n for n, ids in enumerate(grid.groupings) if ids & unfollowed),
    )
    query = Query.read(model.training, rows, drop=True, effects=effects, with_context=False)
    if not query.complete.all():
        gaps = rows[~query.complete].filter(grid.predictors).isna().any()
        raise DataError(
            f"Some rows to average over lack {listing(gaps.index[gaps])}. Fill those in, or leave "
            "the rows out with dropna()."
        )
    table = query.table
    one_draw = replace(population, draws=population.draws[:1])
    values = reduce_lanes(one_draw, table, quantity, lambda outputs, _: value(outputs))
    applies = ~np.isnan(values[:, 0])
    if not applies.any():
        raise DataError(f"{question.parameter!r} does not apply to any of those rows.")
    shares = None if shares is None else shares[applies]
    return _Rows(table[applies], population, *_averaging(model, labelled[applies], columns, shares))


def _averaged(question: Question, rows: _Rows, is_slope: bool = False) -> CellDraws:
    (table, population, index, weights), (quantity, value) = rows, _value(question)
    model, response = population.model, population.model.family.response
    exact = steady = population_means(population, table, weights, quantity, value)
    if is_logged := response.has_log_scale and question.parameter is None:
        population = replace(population, steady=True)
        steady = population_means(
            population, table, weights, quantity, partial(steady_mean, response)
        )
    moves = _undetermined(model, table, question.parameter)
    is_linear = model.is_linear_normal and not is_logged
    if is_slope and not is_linear:  # its level counts, and its change
        moves = (
            abs(weights @ moves) + (abs(weights) @ abs(moves)) / abs(weights).sum(axis=1)[:, None]
        )
    else:
        moves = weights @ (moves if is_linear else abs(moves))
    return CellDraws(model, index, exact, steady, moves, is_linear, is_logged)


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


def _averaging(
    model: Model, labelled: pd.DataFrame, columns: list[str], shares: Array | None
) -> tuple[PandasIndex, Any]:
    """The cells, and the weight of each row in each."""
    source = model.training.table
    keys = [
        _order(source[name] if name in source else labelled[name], labelled[name])
        for name in columns
    ]
    cells, examples = distinct_rows([np.zeros(len(labelled)), *keys])
    shares = _equal_shares(model, labelled, cells) if shares is None else shares
    weights = shares / np.bincount(cells, shares)[cells]
    matrix = sparse.csc_array((weights, (cells, np.arange(len(labelled)))))
    labels = [[tidy(label) for label in labelled[name].iloc[examples]] for name in columns]
    if len(columns) > 1:
        return pd.MultiIndex.from_arrays(labels, names=columns), matrix
    return pd.Index(labels[0], name=columns[0]) if columns else pd.Index(["overall"]), matrix


def _equal_shares(model: Model, labelled: pd.DataFrame, cells: Array) -> Array:
    """Equal for the kinds of row, within those for nests, and within those for rows."""
    nests = sorted(nested_columns(model).values(), key=len)
    weights, outer = np.ones(len(labelled)), cells
    for names in [[], *nests, list(map(str, labelled))]:
        codes = [pd.factorize(labelled[name])[0] for name in sorted(names)]
        inner, firsts = distinct_rows([outer, labelled.index.to_numpy(), *codes])
        weights, outer = weights / np.bincount(outer[firsts])[outer], inner
    return np.asarray(weights / np.bincount(outer)[outer])


def _order(training: PandasSeries, values: PandasSeries) -> Array:
    """Numbers that sort like the levels, with a blank first."""
    if training.dtype.kind in "if":
        return pd.factorize(values, sort=True)[0]
    places, present = np.full(len(values), -1), values.notna().to_numpy()
    levels = Levels.learn(training.dropna().astype("category"), str(values.name))
    places[present] = levels.encode(values[present].astype("category"))
    return places
