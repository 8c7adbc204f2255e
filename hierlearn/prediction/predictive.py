"""The predictive distribution of a table's rows: reduced over its lanes, or as log densities."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import softmax

from hierlearn.arrays import Array, Arrays, row_chunks
from hierlearn.errors import DataError
from hierlearn.model.draws import Draws
from hierlearn.model.model import Model
from hierlearn.model.tracing import Quantity
from hierlearn.parallel import on_one_blas_thread
from hierlearn.prediction.evaluation import Evaluation
from hierlearn.prediction.population import Population

POINTS_FOR_NEW_GROUPS = 16_000


def log_mean(log_values: Array) -> Array:
    """Along the last axis; several times faster than SciPy's `logsumexp`."""
    top = np.nan_to_num(log_values.max(axis=-1, keepdims=True), posinf=0, neginf=0)
    scaled = log_values - top
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(np.exp(scaled, out=scaled).mean(axis=-1)) + top[..., 0])


def _one_slot(arrays: Arrays) -> Arrays:
    return {name: x[:, 0] for name, x in arrays.items()}


def _changing_columns(model: Model, table: pd.DataFrame) -> list[str]:
    """Columns that should be constant within a series but are not."""
    lasting = [
        predictor.design.formula
        for predictor in model.predictors
        if predictor.parameter.every_trial
    ]
    return [
        name
        for formula in lasting
        for name in formula.columns
        if model.training.units.varies(table, name)
    ]


def _in_chunks(population: Population, table: pd.DataFrame) -> list[pd.DataFrame]:
    """Parts whose designs are small. Series, and groups that are drawn anew, must stay together."""
    model = population.model
    if model.training.units.columns or population.independent:
        return [table]
    width = sum(len(predictor.design.fixed) for predictor in model.predictors)
    parts = list(row_chunks(len(table), width))
    return [table] if len(parts) < 2 else [table.iloc[rows] for rows in parts]


@on_one_blas_thread
def reduce_lanes(
    population: Population,
    table: pd.DataFrame,
    quantity: Quantity,
    reduce: Callable[[Arrays, Arrays], Array],
    points: int = 0,
) -> Array:
    """Reduce each row's lanes of a quantity; `reduce` also gets the rows' context.

    Unknown effects get about so many `points`, and at least one for each draw.
    """
    if len(parts := _in_chunks(population, table)) > 1:
        return np.concatenate(
            [reduce_lanes(population, x, quantity, reduce, points) for x in parts]
        )
    model = population.model
    apart = bool(_changing_columns(model, table))
    layout, history = model.training.units.arrange_unobserved(table, population.past, apart)
    evaluation, given = Evaluation(population, layout, quantity), population
    if (repeats := points // population.draws.count) > 1 and evaluation.samples_effects():
        population = replace(population, repeats=repeats)
        evaluation = Evaluation(population, layout, quantity)
    hidden = None
    if "state" in evaluation.kernel.graph.parameters:
        hidden = Evaluation(population, history, "hidden_states")
        hidden.lengths = evaluation.lengths = np.maximum(hidden.lengths, evaluation.lengths)
    rng = np.random.default_rng(population.seed)
    if hidden is None and layout.trial is None and not population.independent:
        kinds, examples = evaluation.distinct()

        def of_rows(units: Array) -> Array:
            return reduce(_one_slot(evaluation(units)), _one_slot(evaluation.known(units)))

        return np.asarray(np.concatenate(list(population.each(of_rows, examples)))[kinds])

    def of_units(units: Array) -> Array:
        more = {}
        if hidden is not None:
            below = softmax(hidden(units)["hidden_states"], axis=1).cumsum(axis=1)[:, :-1]
            shape = (len(below), 1, population.lanes)
            # Further points for one row's new group must not change another row's states.
            shared = np.repeat(given.uniforms[0], population.lanes // given.lanes)
            uniforms = rng.random(shape) if population.independent else shared
            more["state"] = (below < uniforms).sum(axis=1, keepdims=True).astype(float)
        asked = layout.rows[units, : evaluation.slots(units)] >= 0
        outputs, context = (
            _one_slot(each) if asked.shape[1] == 1 else {name: x[asked] for name, x in each.items()}
            for each in (evaluation(units, **more), evaluation.known(units))
        )
        return reduce(outputs, context)

    results = np.concatenate(list(evaluation.each(of_units)))
    return np.asarray(results[np.argsort(layout.rows[layout.rows >= 0])])


@on_one_blas_thread
def log_densities(population: Population, table: pd.DataFrame) -> Array:
    """Each row's log predictive density given its unit's earlier rows, here or in training."""
    if len(parts := _in_chunks(population, table)) > 1:
        return np.concatenate([log_densities(population, part) for part in parts])
    model = population.model
    if changing := _changing_columns(model, table):
        raise DataError(f"Column {changing[0]!r} must be constant within each series.")
    layout = model.training.units.arrange(table, population.past)
    evaluation = Evaluation(population, layout, "log_density", running=True)
    if evaluation.samples_effects():
        # A density is sharper than a mean, and a series may meet several new groups.
        wide = any(placed and placed.index.shape[1] > 1 for placed in evaluation.placed.values())
        repeats = max(1, POINTS_FOR_NEW_GROUPS // population.draws.count)
        population = replace(population, repeats=repeats, independent=wide)
        evaluation = Evaluation(population, layout, "log_density", running=True)
    result, is_asked = np.empty(len(table)), layout.asked

    def of_units(units: Array) -> Array:
        joint = evaluation(units)["log_density"]
        asked = is_asked[units, : joint.shape[1]]
        if joint.shape[1] > 1:
            joint = (np.diff(joint, axis=1, prepend=0) * asked[..., None]).cumsum(axis=1)
        return np.asarray(np.diff(log_mean(joint), axis=1, prepend=0)[asked])

    result[layout.rows[is_asked]] = np.concatenate(list(evaluation.each(of_units)))
    return result


@on_one_blas_thread
def hidden_state_probabilities(population: Population) -> Array:
    """The posterior over each training unit's hidden state."""
    evaluation = Evaluation(population, population.model.layout, "hidden_states")
    chances = np.zeros(evaluation.layout.rows.shape)
    for units in evaluation.chunks():
        weights = evaluation(units)["hidden_states"]
        chances[units, : weights.shape[1]] = softmax(weights, axis=1).mean(axis=2)
    return chances


@on_one_blas_thread
def log_likelihood(model: Model, draws: Draws) -> float:
    """Of the training rows, as a mean over the draws."""
    evaluation = Evaluation(Population(model, draws, 0), model.layout, "log_density")
    each = (evaluation(units)["log_density"].mean(axis=(1, 2)) for units in evaluation.chunks())
    return float(model.weights @ np.concatenate(list(each)))
