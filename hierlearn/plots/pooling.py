"""How far partial pooling moves each group."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hierlearn.analysis.summaries import mean_and_interval
from hierlearn.analysis.unpooled import unpooled_effects
from hierlearn.errors import HierlearnError, check_choice
from hierlearn.model.level_totals import LevelTotals
from hierlearn.model.model import Model
from hierlearn.model.reported import own_predictor
from hierlearn.plots.canvas import DATA, FAINT, MODEL, canvas, plain, scale_label
from hierlearn.wrappers import Estimator, posterior_of

MOST_TICKS = 40


def shrinkage(
    model: Estimator,
    group: str | None = None,
    term: str | None = None,
    *,
    parameter: str | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Figure:
    """Each group's estimate from its own rows, beside its partially pooled one.

    Both include the fixed coefficient of the same name, and those of terms that differ between
    groups.

    Parameters
    ----------
    model : fitted estimator
        One of hierlearn's, or a search over one.
    group : str, optional
        A `group` of `group_effects`; by default the first.
    term : str, optional
        One of that group's terms; by default the last.
    parameter : str, optional
        The linear predictor; by default the first that has group effects.
    level : float, default 0.95
        The probability inside each pooled estimate's interval.
    ax : Axes, optional
        Where to draw; by default in a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import hierlearn as hl
    >>> puzzles = hl.datasets.load_puzzles()
    >>> model = hl.HierarchicalNormal("RT ~ shape + (1|ID)", random_state=0).fit(puzzles)
    >>> figure = hl.plots.shrinkage(model, "ID")
    >>> plt.close(figure)
    """
    posterior = posterior_of(model)
    built, draws = posterior.model, posterior.draws
    parameter, group, term, number, column = _chosen(built, parameter, group, term)
    predictor, labels = (
        built.effects[number].predictor,
        built.effects[number].design.grouping.labels,
    )
    fixed = predictor.design.fixed.names
    totals = LevelTotals.of(built, built.effects[number])
    centre = totals.expected(column, own_predictor(predictor, built.effects), draws)
    alone = unpooled_effects(posterior, number)[column] + centre.mean(axis=1)
    pooled, on = draws.effects[number][column] + centre, scale_label(built, predictor)
    if not totals.fixed[column].any():
        on = f"{on}: departure of {plain(term)}"
    elif fixed == ["Intercept"] and predictor.parameter.link.name != "identity":
        alone, pooled, centre = (
            predictor.parameter.link.natural(x) for x in (alone, pooled, centre)
        )
        on = predictor.name
    else:
        on = f"{on}: {plain(term)}"
    # A level that only a correlated parameter has seen has no estimate of its own.
    seen = np.unique(built.effects[number].codes)
    order, places = seen[np.argsort(alone[seen])], np.arange(len(seen))
    ends = mean_and_interval(pooled[order], level)
    figure, ax = canvas(ax, width=7)
    expected, style = centre.mean(axis=1)[order], {"color": FAINT, "label": "Population"}
    if np.allclose(expected, expected[0], 1e-9, 0):
        ax.axhline(expected[0], linewidth=0.8, **style)  # type: ignore[arg-type]
    else:
        ax.plot(expected, "_", markersize=8, **style)  # type: ignore[arg-type]
    ax.vlines(places, ends["lower"], ends["upper"], color=MODEL, alpha=0.3)
    ax.plot(alone[order], "o", color=DATA, markerfacecolor="none", markersize=5, label="Unpooled")
    label = f"Partially pooled, {level:.0%} interval"
    ax.plot(ends["mean"], "o", color=MODEL, markersize=5, label=label)
    ticked = places if len(places) <= MOST_TICKS else places[:0]
    ax.set_xticks(ticked, [plain(labels[order[i]]) for i in ticked], rotation=90, fontsize="small")
    ax.set(xlabel=f"{plain(group)}, ordered by unpooled estimate", ylabel=on)
    ax.legend(frameon=False)
    return figure


def _chosen(model: Model, parameter: Any, group: Any, term: Any) -> tuple[Any, ...]:
    """These three with their defaults filled in, then the group term's number and column."""
    options: list[tuple[Any, ...]] = [
        (effects.predictor.name, effects.design.grouping.name, name, number, column)
        for number, effects in enumerate(model.effects)
        for column, name in enumerate(effects.design.coding.names)
    ]
    if not options:
        raise HierlearnError("The model has no group effects, so nothing is shrunk.")
    for place, (argument, value) in enumerate(
        (("parameter", parameter), ("group", group), ("term", term))
    ):
        choices = list(dict.fromkeys(option[place] for option in options))
        value = choices[-1 if argument == "term" else 0] if value is None else value
        check_choice(argument, value, choices)
        options = [option for option in options if option[place] == value]
    return options[0]
