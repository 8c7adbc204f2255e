"""Receiver operating characteristics of a recognition model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.interpolate import make_interp_spline
from scipy.special import ndtr, ndtri

from hierlearn.analysis.summaries import tails
from hierlearn.arrays import Array
from hierlearn.models.recognition import DualProcessRecognition
from hierlearn.plots.canvas import DATA, FAINT, canvas, colours, require
from hierlearn.plots.subsets import subsets
from hierlearn.prediction.population import Population
from hierlearn.prediction.predictive import reduce_lanes
from hierlearn.wrappers import posterior_of

DRAWS, POINTS_IN_A_BAND = 200, 60


def _operating_points(
    model: DualProcessRecognition, by: str | Sequence[str] | None
) -> Iterator[tuple[str, Array, Array]]:
    """For each subset, false-alarm and hit rates at each criterion: observed, and by draws.

    A kind of item that has no conditions, as new items often have not, serves in every subset.
    """
    posterior = posterior_of(require(model, DualProcessRecognition))
    training, population = posterior.model.training, Population.of(posterior)
    table, places = training.table, np.arange(len(model.classes_))
    population = replace(population, draws=population.draws.thinned(DRAWS))
    fitted = reduce_lanes(
        population,
        table,
        "distribution",
        lambda logs, _: np.exp(list(logs.values()), dtype=np.float32).swapaxes(0, 1),
    )
    observed = training.family.response.read(table)["value"][:, None] == places
    kinds = [training.family.covariates(table)[name] > 0 for name in ("unstudied", "studied")]
    parts = subsets(table, by)
    are_shared = [sum((rows & kind).any() for rows in parts.values()) < 2 for kind in kinds]
    for label, rows in parts.items():
        chosen = [kind if x else kind & rows for kind, x in zip(kinds, are_shared, strict=True)]
        is_filler = len(parts) > 1 and not (rows & kinds[int(are_shared[0])]).any()
        if is_filler or not all(each.any() for each in chosen):
            continue
        weights: Array = np.array(chosen) * training.frequencies
        weights = weights / weights.sum(axis=1, keepdims=True)
        each = (weights @ observed, np.tensordot(weights.astype(np.float32), fitted, axes=1))
        first, second = (shares[:, :0:-1].cumsum(axis=1).astype(float) for shares in each)
        yield label, first, second


def _draw(
    model: DualProcessRecognition, by: Any, level: float, ax: Axes | None, scale: Any, labels: str
) -> tuple[Figure, Axes]:
    found = list(_operating_points(model, by))
    figure, ax = canvas(ax, 4.5, 4.5)
    ax.axline((0, 0), slope=1, color=FAINT, linewidth=0.8)
    for (label, observed, fitted), colour in zip(found, colours(len(found)), strict=True):
        (alarms, hits), middle = scale(fitted), scale(fitted.mean(axis=2))
        ax.plot(*middle, ".-", color=colour, label=label or "Model", clip_on=False)
        style: dict[str, Any] = {
            "color": colour if label else DATA,
            "markerfacecolor": "none",
            "markersize": 8,
            "clip_on": False,
        }
        ax.plot(*scale(observed), "o", label=None if label else "Data", **style)
        # Each draw's curve, at common false-alarm rates; it is nearly straight in deviates.
        first, last = ndtri(fitted[0, [0, -1]].mean(axis=1))
        grid = np.linspace(first, last, POINTS_IN_A_BAND)
        if len(alarms) > 1 and np.isfinite(grid).all() and np.isfinite(ndtri(fitted)).all():
            curves = [
                make_interp_spline(*each, k=1)(grid) for each in ndtri(fitted).transpose(2, 0, 1)
            ]
            ends = scale(ndtr(np.quantile(curves, tails(level), axis=0)))
            ax.fill_between(scale(ndtr(grid)), *ends, color=colour, alpha=0.2, linewidth=0)
        else:
            ax.vlines(middle[0], *np.quantile(hits, tails(level), axis=1), color=colour)
    x, y = (labels.format(name) for name in ("False-alarm rate", "Hit rate"))
    ax.set(xlabel=x, ylabel=y, aspect="equal")
    title = f"{level:.0%} band" + ("; circles are data" if by else "")
    ax.legend(frameon=False, loc="lower right", title=title)
    return figure, ax


def roc(
    model: DualProcessRecognition,
    by: str | Sequence[str] | None = None,
    *,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Figure:
    """The receiver operating characteristic of the data and of the fit to the same rows.

    Parameters
    ----------
    model : DualProcessRecognition
        Fitted.
    by : str or list of str, optional
        Columns of the model, for each of whose levels to draw a curve.
    level : float, default 0.95
        The probability inside the band around the fitted curve of these people and items.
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
    figure, ax = _draw(model, by, level, ax, np.asarray, "{}")
    ax.set(xlim=(0, 1), ylim=(0, 1))
    return figure


def zroc(
    model: DualProcessRecognition,
    by: str | Sequence[str] | None = None,
    *,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Figure:
    """`roc` on normal deviates, where recollection bends the line and unequal variance tilts it.

    Parameters
    ----------
    model : DualProcessRecognition
        Fitted.
    by : str or list of str, optional
        Columns of the model, for each of whose levels to draw a curve.
    level : float, default 0.95
        The probability inside the band around the fitted curve of these people and items.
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
    return _draw(model, by, level, ax, ndtri, "z({})")[0]
