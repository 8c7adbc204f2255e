"""Receiver operating characteristics of a recognition model."""

from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import ndtri

from hierlearn.arrays import Array
from hierlearn.models.recognition import DualProcessRecognition
from hierlearn.plots.canvas import DATA, FAINT, MODEL, canvas, require
from hierlearn.prediction.population import Population
from hierlearn.prediction.predictive import summarise
from hierlearn.wrappers import posterior_of

DRAWS = 200


def _operating_points(model: DualProcessRecognition) -> tuple[Array, Array]:
    """False-alarm and hit rates at each criterion, pooled over rows: observed, and fitted."""
    model = require(model, DualProcessRecognition)
    training, population = posterior_of(model).model.training, Population.of(posterior_of(model))
    table, places = training.table, np.arange(len(model.classes_))
    population = replace(population, draws=population.draws.thinned(DRAWS))
    fitted = summarise(
        population,
        table,
        "distribution",
        lambda logs, _: np.exp(list(logs.values())).mean(axis=2).T,
    )
    observed = training.family.response.read(table)["value"][:, None] == places
    kinds = training.family.covariates(table)
    weights = np.array([kinds["unstudied"], kinds["studied"]]) * training.frequencies
    weights /= weights.sum(axis=1, keepdims=True)
    first, second = ((weights @ shares)[:, :0:-1].cumsum(axis=1) for shares in (observed, fitted))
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
    """The receiver operating characteristic of the data and of the fit to the same rows.

    Parameters
    ----------
    model : DualProcessRecognition
        Fitted.
    ax : Axes, optional
        Where to draw; by default in a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import hierlearn as hl
    >>> data = hl.datasets.make_recognition(n_subjects=4, n_items=60, random_state=0)
    >>> model = hl.DualProcessRecognition(
    ...     "rating ~ 1", subject=None, process="equal_variance", random_state=0
    ... ).fit(data)
    >>> figure = hl.plots.roc(model)
    >>> plt.close(figure)
    """
    points = _operating_points(model)
    figure, ax = canvas(ax, 4.5, 4.5)
    _draw_points(ax, *points, "{}")
    ax.set(xlim=(0, 1), ylim=(0, 1))
    return figure


def zroc(model: DualProcessRecognition, *, ax: Axes | None = None) -> Figure:
    """`roc` on normal deviates, where recollection bends the line and unequal variance tilts it.

    Parameters
    ----------
    model : DualProcessRecognition
        Fitted.
    ax : Axes, optional
        Where to draw; by default in a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import hierlearn as hl
    >>> data = hl.datasets.make_recognition(n_subjects=4, n_items=60, random_state=0)
    >>> model = hl.DualProcessRecognition(
    ...     "rating ~ 1", subject=None, process="equal_variance", random_state=0
    ... ).fit(data)
    >>> figure = hl.plots.zroc(model)
    >>> plt.close(figure)
    """
    observed, fitted = _operating_points(model)
    figure, ax = canvas(ax, 4.5, 4.5)
    _draw_points(ax, ndtri(observed), ndtri(fitted), "z({})")
    return figure
