"""Plots of the rows of a summary."""

from collections.abc import Sequence

import numpy as np
from arviz_stats.base import array_stats
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hierlearn.analysis.summaries import mean_and_interval
from hierlearn.errors import HierlearnError, check_choice
from hierlearn.model.prior_draws import prior_draws
from hierlearn.plots.canvas import FAINT, MODEL, canvas, listed, plain, scale_label
from hierlearn.resolution.sum_coding import in_sum_coding
from hierlearn.wrappers import Estimator, posterior_of


def coefficients(
    model: Estimator,
    parameters: Sequence[str] | None = None,
    *,
    level: float = 0.95,
    coding: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Posterior means, each with a 50% interval and a second one.

    Parameters
    ----------
    model : fitted estimator
        One of hierlearn's, or a search over one.
    parameters : list of str, optional
        Rows of `summary`. By default the fixed coefficients, less the intercepts if others remain.
    level : float, default 0.95
        The probability inside the second interval.
    coding : {"treatment", "sum"}, optional
        As in `summary`. By default "sum" for a model with interactions, where a treatment
        coefficient would be misread as a main effect.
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
    >>> figure = hl.plots.coefficients(model, ["shape[square]", "sigma"])
    >>> plt.close(figure)
    """
    built = posterior_of(model).model
    named = posterior_of(model).draws.named(built)
    check_choice("coding", coding, (None, "treatment", "sum"))
    interacts = any(len(term) > 1 for x in built.predictors for term in x.design.formula.terms)
    if averaged := coding == "sum" or (coding is None and interacts):
        named = in_sum_coding(built, named)
    if parameters is None:
        every = [name for x in built.predictors for name in x.coefficient_names if name in named]
        if not every:
            raise HierlearnError(
                "The model has no fixed coefficients to plot. Name rows of its summary in "
                "parameters=, or see its group effects with plots.shrinkage."
            )
        intercepts = [predictor.parameter.full_name("Intercept") for predictor in built.predictors]
        parameters = [name for name in every if name not in intercepts] or every
    names = [parameters] if isinstance(parameters, str) else list(parameters)
    for name in names:
        check_choice("A parameter", name, named)
    figure, ax = listed(ax, names, 0.35)
    draws, rows = np.array([named[name] for name in names]), np.arange(len(names))
    for share, width in ((level, 1.2), (0.5, 3.5)):
        ends = mean_and_interval(draws, share)
        ax.hlines(rows, ends["lower"], ends["upper"], color=MODEL, linewidth=width)
    ax.plot(draws.mean(axis=1), rows, "o", color=MODEL, markerfacecolor="white")
    ax.axvline(0, color=FAINT, linewidth=0.8, zorder=0)
    on = (
        scale_label(built, built.predictors[0])
        if len(built.main_predictors) == 1
        else "its linear predictor"
    )
    how = "\nSum coding: each effect on average over the others" * averaged
    ax.set(xlabel=f"Effect on {on}, with 50% and {level:.0%} intervals{how}")
    return figure


def prior_posterior(model: Estimator, parameter: str, *, ax: Axes | None = None) -> Figure:
    """The prior and posterior densities of one parameter.

    Parameters
    ----------
    model : fitted estimator
        One of hierlearn's, or a search over one.
    parameter : str
        A row of `summary` that the model does not fix.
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
    >>> figure = hl.plots.prior_posterior(model, "shape[square]")
    >>> plt.close(figure)
    """
    posterior = posterior_of(model)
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
