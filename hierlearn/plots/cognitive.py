"""Plots that belong to one of the cognitive models."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import ndtri

from hierlearn.design.labels import distinct_rows
from hierlearn.engine.values import Array
from hierlearn.errors import HierlearnError
from hierlearn.estimator import HierarchicalEstimator
from hierlearn.family import Series
from hierlearn.inference.grid import predictor_columns
from hierlearn.models.learning import EstesLearning, SuddenLearning
from hierlearn.models.mass_at_chance import MassAtChance
from hierlearn.models.recognition import DualProcessRecognition
from hierlearn.plots.canvas import DATA, FAINT, MODEL, canvas, plain
from hierlearn.prediction.predictive import summarise

DRAWS = 200
MOST_COLOURS = 10


def _require(model: HierarchicalEstimator, kind: type) -> None:
    if not isinstance(model, kind):
        raise HierlearnError(f"This plot is for {kind.__name__}, not {type(model).__name__}.")


def _operating_points(model: DualProcessRecognition) -> tuple[Array, Array]:
    """False-alarm and hit rates at each criterion, pooled over rows: observed, and fitted."""
    _require(model, DualProcessRecognition)
    training, population = model._posterior.model.training, model._population()
    table, places = training.table, np.arange(len(model.classes_))
    population = replace(population, draws=population.draws.thinned(DRAWS))
    fitted = summarise(
        population, table, "distribution", lambda own, _: np.exp(list(own.values())).mean(axis=2).T
    )
    observed = training.family.response.read(table)["value"][:, None] == places
    kinds = training.family.covariates(table)
    weights = np.array([kinds["unstudied"], kinds["studied"]]) * training.frequencies
    weights /= weights.sum(axis=1, keepdims=True)
    first, second = ((weights @ own)[:, :0:-1].cumsum(axis=1) for own in (observed, fitted))
    return first, second


def _draw_points(ax: Axes, observed: Array, fitted: Array, labels: str) -> None:
    ax.axline((0, 0), slope=1, color=FAINT, linewidth=0.8)
    ax.plot(*fitted, ".-", color=MODEL, label="Model")
    ax.plot(*observed, "o", color=DATA, markerfacecolor="none", markersize=8, label="Data")
    ax.set(
        xlabel=labels.format("False-alarm rate"), ylabel=labels.format("Hit rate"), aspect="equal"
    )
    ax.legend(frameon=False, loc="lower right")


def roc(model: DualProcessRecognition, *, ax: Axes | None = None) -> Figure:
    """The receiver operating characteristic of the data and of the fit to the same rows."""
    points = _operating_points(model)
    figure, ax = canvas(ax, 4.5, 4.5)
    _draw_points(ax, *points, "{}")
    ax.set(xlim=(0, 1), ylim=(0, 1))
    return figure


def zroc(model: DualProcessRecognition, *, ax: Axes | None = None) -> Figure:
    """`roc` on normal deviates, where recollection bends the line and unequal variance tilts it."""
    observed, fitted = _operating_points(model)
    figure, ax = canvas(ax, 4.5, 4.5)
    _draw_points(ax, ndtri(observed), ndtri(fitted), "z({})")
    return figure


def learning_curves(
    model: EstesLearning, series: int | Sequence[Any] = 12, *, ax: Any = None
) -> Figure:
    """Some series with their fitted curves and, as bars, the posterior of their transitions.

    `series` is how many to show, evenly spread, or a list of ids (tuples for several columns).
    `ax` is one Axes for all of them, or one for each.
    """
    _require(model, EstesLearning)
    built = model._posterior.model
    units, response = built.training.units, built.family.response
    assert isinstance(units, Series)
    groups = dict(iter(built.training.table.groupby(list(units.columns), observed=True)))
    if isinstance(series, int | np.integer):
        keys = [
            list(groups)[i] for i in np.unique(np.linspace(0, len(groups) - 1, series).astype(int))
        ]
    else:
        keys = [key if isinstance(key, tuple) else (key,) for key in series]
    if unknown := [key for key in keys if key not in groups]:
        raise HierlearnError(f"There is no series {unknown[0]} of {units.columns}.")
    if ax is None:
        columns = min(4, len(keys))
        rows = -(-len(keys) // columns)
        size = (1 + 2.3 * columns, 0.8 + 1.8 * rows)
        ax = plt.subplots(
            rows, columns, figsize=size, sharex=True, sharey=True, layout="constrained"
        )[1]
        for spare in np.ravel(ax)[len(keys) :]:
            spare.set_visible(False)
    panels = np.ravel(ax)
    transitions = None
    if isinstance(built.family, SuddenLearning):
        found = model.transitions()
        transitions = found[np.isfinite(found.iloc[:, -2])].groupby(
            list(units.columns), observed=True
        )
    for key, panel in zip(keys, np.resize(panels, len(keys)), strict=True):
        own = groups[key].sort_values(units.trial)
        name = plain(
            ", ".join(f"{column} {label}" for column, label in zip(units.columns, key, strict=True))
        )
        curve = summarise(
            model._population(steady=response.is_logged),
            own,
            "distribution",
            lambda d, _: response.mean(d).mean(axis=1),
        )
        shared = len(panels) < len(keys)
        (line,) = panel.plot(own[units.trial], curve, color=None if shared else MODEL, label=name)
        panel.plot(
            own[units.trial],
            response.read(own)["value"],
            ".",
            color=line.get_color() if shared else DATA,
        )
        if transitions is not None and len(own) > 1:
            trials, chances = transitions.get_group(key).iloc[:, -2:].to_numpy().T
            style = {
                "color": line.get_color(),
                "alpha": 0.25,
                "transform": panel.get_xaxis_transform(),
            }
            panel.bar(trials, chances, width=1, **style)
        panel.set(xlabel=plain(units.trial), ylabel=plain(response.outcome.name))
        if shared:
            panel.legend(frameon=False, fontsize="small")
        else:
            panel.set_title(name, fontsize="small")
            panel.label_outer()
    return canvas(panels[0])[0]


def at_chance(model: MassAtChance, *, ax: Axes | None = None) -> Figure:
    """Each person-by-condition cell's probability of being at chance, against its accuracy."""
    _require(model, MassAtChance)
    built = model._posterior.model
    cells, examples = distinct_rows(
        [0 * built.weights, *built.predictors[0].placed.matrices.columns()]
    )
    correct, trials = (np.bincount(cells, built.data[name][:, 0]) for name in ("value", "trials"))
    table = built.training.table.iloc[examples]
    points = table[[]].assign(
        x=correct / np.where(trials, trials, np.nan), y=model.prob_at_chance(table)
    )
    conditions = [
        name for name in predictor_columns(built) if table[name].nunique() <= MOST_COLOURS
    ]
    figure, ax = canvas(ax)
    ax.axvline(model.chance, color=FAINT, linewidth=0.8)
    for label, own in (
        points.groupby(table[conditions[0]], observed=True) if conditions else [(None, points)]
    ):
        ax.plot(own["x"], own["y"], "o", alpha=0.7, label=plain(label))
    if conditions:
        ax.legend(title=plain(conditions[0]), frameon=False)
    ax.set(xlabel="Observed accuracy", ylabel="Probability of being at chance", ylim=(-0.03, 1.03))
    return figure
