"""Plots of parameters and group effects."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from arviz_stats.base import array_stats
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hierlearn.engine.lowering import lower
from hierlearn.engine.values import Array, as_numbers, data
from hierlearn.errors import HierlearnError, check_choice
from hierlearn.estimator import HierarchicalEstimator
from hierlearn.family import Link
from hierlearn.inference.sources import prior_draws
from hierlearn.inference.unpooled import unpooled_effects
from hierlearn.plots.canvas import DATA, FAINT, MODEL, canvas, plain, scale_label
from hierlearn.reports import describe

MOST_TICKS = 40


def coefficients(
    model: HierarchicalEstimator,
    parameters: Sequence[str] | None = None,
    *,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Figure:
    """Posterior means with 50% and `level` intervals; by default, of all effects but intercepts."""
    built = model._posterior.model
    named = model._posterior.draws.named(built)
    if parameters is None:
        every = [name for own in built.predictors for name in own.coefficient_names]
        intercepts = [own.parameter.spell("Intercept") for own in built.predictors]
        parameters = [name for name in every if name not in intercepts] or every
    names = [parameters] if isinstance(parameters, str) else list(parameters)
    for name in names:
        check_choice("A parameter", name, named)
    figure, ax = canvas(ax, height=1.2 + 0.35 * len(names))
    draws, rows = np.array([named[name] for name in names]), np.arange(len(names))
    for share, width in ((level, 1.2), (0.5, 3.5)):
        ends = describe(draws, share)
        ax.hlines(rows, ends["lower"], ends["upper"], color=MODEL, linewidth=width)
    ax.plot(draws.mean(axis=1), rows, "o", color=MODEL, markerfacecolor="white")
    ax.axvline(0, color=FAINT, linewidth=0.8, zorder=0)
    ax.set_yticks(rows, map(plain, names))
    on = (
        scale_label(built, built.predictors[0])
        if len(built.predictors) == 1
        else "its linear predictor"
    )
    ax.set(
        ylim=(len(names) - 0.5, -0.5), xlabel=f"Effect on {on}, with 50% and {level:.0%} intervals"
    )
    return figure


def prior_posterior(
    model: HierarchicalEstimator, parameter: str, *, ax: Axes | None = None
) -> Figure:
    """The prior and posterior densities of one row of the summary."""
    posterior = model._posterior
    named = posterior.draws.named(posterior.model)
    check_choice("parameter", parameter, named)
    after = named[parameter]
    if np.ptp(after) == 0:
        raise HierlearnError(f"{parameter!r} is fixed at {after[0]:g}, so it has no density.")
    before = prior_draws(posterior.model, 100_000, posterior.generator("prior")).named(
        posterior.model
    )[parameter]
    # Prior tails can be far too heavy to show, so keep to its middle and the posterior.
    ends = [*np.quantile(before, [0.1, 0.9]), *np.quantile(after, [0.001, 0.999])]
    margin = (max(ends) - min(ends)) / 10
    shown = before[(before >= min(ends) - margin) & (before <= max(ends) + margin)]
    figure, ax = canvas(ax)
    grid, density, _ = array_stats.kde(shown)
    ax.plot(grid, density * len(shown) / len(before), "--", color=FAINT, label="Prior")
    grid, density, _ = array_stats.kde(after)
    ax.fill_between(grid, density, color=MODEL, alpha=0.5, label="Posterior")
    ax.set(xlabel=plain(parameter), ylabel="Density", ylim=(0, None))
    ax.legend(frameon=False)
    return figure


def _natural(link: Link, values: Array) -> Array:
    x = pt.dscalar()
    return as_numbers(lower([link.inverse(x)], {x: data(values)})[0].item(), values.shape)


def shrinkage(
    model: HierarchicalEstimator,
    group: str | None = None,
    term: str | None = None,
    *,
    parameter: str | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Figure:
    """Each group's estimate from its own rows, beside its partially pooled one.

    `group`, `term` and `parameter` are as in `group_effects`; by default the first grouping
    factor and its last term. The fixed coefficient of the same name is added to both.
    """
    posterior = model._posterior
    built, draws = posterior.model, posterior.draws
    options: list[tuple[Any, ...]] = [
        (own.predictor.name, own.block.grouping.name, name, number, column)
        for number, own in enumerate(built.effects)
        for column, name in enumerate(own.block.coding.names)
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
    parameter, group, term, number, column = options[0]
    predictor, labels = built.effects[number].predictor, built.effects[number].block.grouping.labels
    fixed = dict(zip(predictor.design.fixed.names, draws.coefficients[parameter], strict=True))
    centre = fixed.get(term, np.zeros(draws.count))
    alone = unpooled_effects(posterior, number)[column] + centre.mean()
    pooled, on = draws.effects[number][column] + centre, scale_label(built, predictor)
    if term not in fixed:
        on = f"{on}: departure of {plain(term)}"
    elif list(fixed) == ["Intercept"] and predictor.parameter.link.name != "identity":
        alone, pooled, centre = (
            _natural(predictor.parameter.link, x) for x in (alone, pooled, centre)
        )
        on = predictor.name
    else:
        on = f"{on}: {plain(term)}"
    order, places = np.argsort(alone), np.arange(len(alone))
    ends = describe(pooled[order], level)
    figure, ax = canvas(ax, width=7)
    ax.axhline(centre.mean(), color=FAINT, linewidth=0.8, label="Population")
    ax.vlines(places, ends["lower"], ends["upper"], color=MODEL, alpha=0.3)
    ax.plot(
        places,
        alone[order],
        "o",
        color=DATA,
        markerfacecolor="none",
        markersize=5,
        label="Unpooled",
    )
    ax.plot(
        places,
        ends["mean"],
        "o",
        color=MODEL,
        markersize=5,
        label=f"Partially pooled, {level:.0%} interval",
    )
    ticked = places if len(places) <= MOST_TICKS else places[:0]
    ax.set_xticks(ticked, [plain(labels[order[i]]) for i in ticked], rotation=90, fontsize="small")
    ax.set(xlabel=f"{plain(group)}, ordered by unpooled estimate", ylabel=on)
    ax.legend(frameon=False)
    return figure
