"""The series of a learning model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from hierlearn.design.labels import tidy
from hierlearn.errors import HierlearnError
from hierlearn.family import Series
from hierlearn.family.response import steady_mean
from hierlearn.models.learning import EstesLearning, SuddenLearning
from hierlearn.plots.canvas import DATA, MODEL, canvas, natural_order, panels, plain, require
from hierlearn.prediction.population import Population
from hierlearn.prediction.predictive import reduce_lanes
from hierlearn.wrappers import posterior_of


def learning_curves(
    model: EstesLearning, series: int | Sequence[Any] = 12, *, ax: Any = None
) -> Figure:
    """Some series with their fitted curves and, as bars, the posterior of any transitions.

    Parameters
    ----------
    model : EstesLearning
        Fitted.
    series : int or list, default 12
        How many to show, evenly spread, or their ids (tuples, for several columns).
    ax : Axes or array of Axes, optional
        One for all the series, or one for each; by default a new figure with a panel for each.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import hierlearn as hl
    >>> data = hl.datasets.make_learning(n_subjects=8, n_items=1, random_state=0)
    >>> model = hl.EstesLearning(
    ...     "log(rt) ~ 1", series="subject", start="~ 1", end="~ 1", rate="~ 1", random_state=0
    ... ).fit(data)
    >>> figure = hl.plots.learning_curves(model, [1, 2])
    >>> [ax.get_title() for ax in figure.axes]
    ['subject 1', 'subject 2']
    >>> plt.close(figure)
    """
    model = require(model, EstesLearning)
    built = posterior_of(model).model
    units, response = built.training.units, built.family.response
    assert isinstance(units, Series)
    groups = dict(iter(built.training.table.groupby(list(units.columns), observed=True)))
    orders = [natural_order(built.training.table[name]) for name in units.columns]
    known = sorted(groups, key=lambda key: list(map(list.index, orders, key, strict=True)))
    keys = _chosen(known, series, units)
    axes = np.ravel(panels(len(keys)) if ax is None else ax)
    shared, transitions, bars = len(axes) < len(keys), None, None
    if isinstance(built.family, SuddenLearning):
        found = model.transitions()
        learned = found[np.isfinite(found.iloc[:, -2])]
        transitions = learned.groupby(list(units.columns), observed=True)
    population = Population.of(posterior_of(model), steady=response.outcome.is_logged)
    for key, panel in zip(keys, np.resize(axes, len(keys)), strict=True):
        rows = groups[key].sort_values(units.trial)
        name = plain(", ".join(map("{} {}".format, units.columns, map(tidy, key), strict=True)))
        curve = reduce_lanes(
            population, rows, "distribution", lambda d, _: steady_mean(response, d).mean(1)
        )
        (line,) = panel.plot(rows[units.trial], curve, color=None if shared else MODEL, label=name)
        colour, observed = line.get_color(), response.read(rows)["value"]
        panel.plot(rows[units.trial], observed, ".", color=colour if shared else DATA)
        panel.margins(x=0.06, y=0.12)
        if transitions is not None and len(rows) > 1:
            trials, chances = transitions.get_group(key).iloc[:, -2:].to_numpy().T
            full_height = panel.get_xaxis_transform()
            style = {"width": 1, "color": colour, "alpha": 0.25, "transform": full_height}
            bars = panel.bar(trials, chances, **style)
        panel.set(xlabel=plain(units.trial), ylabel=plain(response.outcome.name))
        if shared:
            panel.legend(frameon=False, fontsize="small")
        else:
            panel.set_title(name, fontsize="small")
            panel.label_outer()
    figure = canvas(axes[0])[0]
    if bars is not None:
        label = "P(first learned trial), from 0 at the bottom to 1 at the top"
        where: Any = "outside upper center" if ax is None else "upper center"
        figure.legend([bars], [label], loc=where, frameon=False, fontsize="small")
    return figure


def _chosen(known: list[Any], series: int | Sequence[Any], units: Series) -> list[Any]:
    if isinstance(series, int | np.integer):
        return [known[i] for i in np.unique(np.linspace(0, len(known) - 1, series).astype(int))]
    keys = [key if isinstance(key, tuple) else (key,) for key in series]
    if unknown := [key for key in keys if key not in known]:
        raise HierlearnError(f"There is no series {unknown[0]} of {units.columns}.")
    return keys
