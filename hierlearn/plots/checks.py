"""Plots of how well models do."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hierlearn.analysis.simulation import simulate
from hierlearn.arrays import Array
from hierlearn.comparison.table import POINTWISE
from hierlearn.errors import check_choice
from hierlearn.plots.canvas import DATA, FAINT, MODEL, canvas, listed, plain
from hierlearn.prediction.population import Population
from hierlearn.prediction.predictive import summarise
from hierlearn.wrappers import Estimator, posterior_of

MOST_BINS = 60


def _replicate(model: Estimator, rng: np.random.Generator) -> tuple[Array, Array]:
    """Simulated values of the response, and how often each occurs. Counts are never spelled out."""
    training, draws = posterior_of(model).model.training, posterior_of(model).draws
    response = training.family.response
    if not (training.family.frequency and response.is_class):
        values = response.read(simulate(model, training.table, random_state=rng))["value"]
        return values, np.ones(len(values))
    population = replace(
        Population.of(posterior_of(model)), draws=draws[[rng.integers(draws.count)]]
    )
    chances = summarise(
        population,
        training.table,
        "distribution",
        lambda distribution, _: response.probabilities(distribution),
    )
    counts = rng.multinomial(
        training.frequencies.astype(int), chances / chances.sum(axis=1, keepdims=True)
    )
    classes = pd.DataFrame({response.outcome.name: response.classes})
    return response.read(classes)["value"], counts.sum(axis=0)


def predictive_check(model: Estimator, *, replicates: int = 50, ax: Axes | None = None) -> Figure:
    """The distribution of the training response, among those of simulated replicates.

    Parameters
    ----------
    model : fitted estimator
        One of hierlearn's, or a search over one.
    replicates : int, default 50
        The number of data sets to simulate from the posterior.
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
    >>> figure = hl.plots.predictive_check(model, replicates=5)
    >>> plt.close(figure)
    """
    posterior = posterior_of(model)
    training, response = posterior.model.training, posterior.model.family.response
    rng = posterior.generator("check")
    values, frequencies = response.read(training.table)["value"], training.frequencies
    figure, ax = canvas(ax)
    for place in range(replicates + 1):
        style: dict[str, Any] = {"color": MODEL, "alpha": 0.2, "linewidth": 0.8}
        style["label"] = None if place else "Simulated from the posterior"
        plotted, counts = values, frequencies
        if place == replicates:
            style = {"color": DATA, "linewidth": 2, "label": "Data"}
        else:
            plotted, counts = _replicate(model, rng)
        if response.classes is None:
            ax.plot(*array_stats.kde(plotted)[:2], **style)
        else:
            width = 1 + max(plotted.max(), values.max()) // MOST_BINS
            shares = np.bincount((plotted // width).astype(int), counts, len(response.classes))
            shares /= counts.sum()
            centres = width * np.arange(len(shares)) + (width - 1) / 2
            ax.plot(centres, shares, marker="o" if response.is_class else None, **style)
    if response.is_class and response.classes is not None:
        places = np.arange(len(response.classes))
        ax.set_xticks(places, map(plain, response.present(places)))
    height = "Density" if response.classes is None else "Share of observations"
    ax.set(xlabel=plain(response.outcome.name), ylabel=height, ylim=(0, None))
    ax.legend(frameon=False)
    return figure


def comparison(table: pd.DataFrame, method: str | None = None, *, ax: Axes | None = None) -> Figure:
    """Each model's distance from the best, with two standard errors each way (none for DIC).

    Parameters
    ----------
    table : DataFrame
        What `compare` returned.
    method : str, optional
        One of the table's methods; by default its first.
    ax : Axes, optional
        Where to draw; by default in a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import hierlearn as hl
    >>> models = [hl.HierarchicalNormal(f"RT ~ {x}", random_state=0) for x in ("shape", "color")]
    >>> figure = hl.plots.comparison(hl.compare(models, data=hl.datasets.load_puzzles()))
    >>> plt.close(figure)
    """
    columns = {f"elpd_{name}_diff": name for name in POINTWISE} | {
        "dic": "dic",
        "log_bf": "bayes_factor",
    }
    present = {columns[name]: name for name in table.columns if name in columns}
    method = next(iter(present), None) if method is None else method
    check_choice("method", method, present)
    values, errors = table[present[str(method)]].to_numpy(), np.zeros(len(table))
    if method == "dic":
        values, label = values - values.min(), "DIC above the best"
    elif method == "bayes_factor":
        errors = np.where(
            values < 0, np.hypot(table["log_ml_se"], table["log_ml_se"].iloc[values.argmax()]), 0
        )
        label = "Log Bayes factor against the best, ± 2 Monte Carlo SE"
    else:
        errors = table[f"elpd_{method}_diff_se"].to_numpy()
        label = (
            f"Difference in elpd ({method}, by {plain(table.attrs.get('unit', 'unit'))}), ± 2 SE"
        )
    reliable = table[f"{method}_reliable"]
    figure, ax = listed(
        ax, [f"{name}{'' if ok else ' (unreliable)'}" for name, ok in reliable.items()], 0.4
    )
    ax.axvline(0, color=FAINT, linewidth=0.8)
    ax.errorbar(values, np.arange(len(table)), xerr=2 * errors, fmt="o", color=MODEL)
    ax.set_xlabel(label)
    return figure
