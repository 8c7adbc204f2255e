"""The data beside what the posterior predicts of them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from hierlearn.analysis.summaries import tails
from hierlearn.arrays import Array
from hierlearn.errors import HierlearnError
from hierlearn.family import Response
from hierlearn.family.classes import is_class
from hierlearn.plots.canvas import DATA, MODEL, canvas, panels, plain
from hierlearn.plots.subsets import subsets
from hierlearn.prediction.answers import probabilities, random_responses
from hierlearn.prediction.population import Population
from hierlearn.sampling.posterior import Posterior
from hierlearn.wrappers import Estimator, posterior_of

MOST_BINS = 60


class _Sample(NamedTuple):
    """Values of the response, with how often each occurs and the training row that it is of."""

    values: Array
    counts: Array
    rows: Array


def _replicates(posterior: Posterior, count: int) -> Iterator[_Sample]:
    """Counted classes are never spelled out."""
    training, rng = posterior.model.training, posterior.generator("check")
    response, table, counts = training.family.response, training.table, training.frequencies
    rows = np.arange(len(table))
    draws = posterior.draws[rng.integers(posterior.draws.count, size=count)]
    population = Population(
        posterior.model, draws, int(rng.integers(2**63)), independent=True, recalls_series=False
    )
    if training.is_counted and is_class(response) and not training.has_fractions:
        codes = response.read(pd.DataFrame({response.outcome.name: response.classes}))["value"]
        for number in range(count):
            chances = probabilities(replace(population, draws=draws[[number]]), table)
            drawn = rng.multinomial(
                counts.astype(int), chances / chances.sum(axis=1, keepdims=True)
            )
            yield _Sample(np.tile(codes, len(rows)), drawn.ravel(), np.repeat(rows, len(codes)))
        return
    values = random_responses(population, table, rng)
    yield from (_Sample(each, counts, rows) for each in values.T)


def predictive_check(
    model: Estimator,
    by: str | Sequence[str] | None = None,
    *,
    replicates: int = 200,
    level: float = 0.95,
    ax: Any = None,
) -> Figure:
    """The distribution of the training response, in the band of simulated replicates.

    Parameters
    ----------
    model : fitted estimator
        One of hierlearn's, or a search over one.
    by : str or list of str, optional
        Columns of the model, for each of whose levels to draw a panel.
    replicates : int, default 200
        The number of data sets to simulate from the posterior.
    level : float, default 0.95
        The share of them inside the band, at each value.
    ax : Axes or array of Axes, optional
        Where to draw, one for each panel; by default in a new figure.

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
    values, parts = response.read(training.table)["value"], subsets(training.table, by)
    samples = [
        _Sample(values, training.frequencies, np.arange(len(values))),
        *_replicates(posterior, replicates),
    ]
    if ax is None:
        ax = canvas(None)[1] if len(parts) == 1 else panels(len(parts), 3.0, 2.6)
    if len(axes := np.ravel(ax)) < len(parts):
        raise HierlearnError(f"by={by!r} needs {len(parts)} axes.")
    edges = _edges(samples, response)
    centres, widths = (edges[1:] + edges[:-1]) / 2, 1 if response.is_discrete else np.diff(edges)
    for (label, rows), panel in zip(parts.items(), axes, strict=False):
        counts = [x.counts * rows[x.rows] for x in samples]
        observed, *simulated = (
            np.histogram(x.values, edges, weights=each / each.sum())[0] / widths
            for x, each in zip(samples, counts, strict=True)
        )
        band = f"{level:.0%} of simulated data sets"
        ends = np.quantile(simulated, tails(level), axis=0)
        panel.fill_between(centres, *ends, color=MODEL, alpha=0.3, linewidth=0, label=band)
        panel.plot(centres, np.median(simulated, axis=0), color=MODEL, linewidth=1)
        panel.plot(centres, observed, "o-", color=DATA, markersize=4, label="Data", clip_on=False)
        if is_class(response):
            panel.set_xticks(centres, map(plain, response.present(centres)))
        height = "Share of observations" if response.is_discrete else "Density"
        panel.set(title=label, xlabel=plain(response.outcome.name), ylabel=height)
        if ax is not panel:
            panel.label_outer()
    axes[0].set_ylim(bottom=0)
    axes[0].legend(frameon=False, fontsize="small")
    return canvas(axes[0])[0]


def _edges(samples: list[_Sample], response: Response) -> Array:
    """Of bins that hold the data, and all but the far tails of the replicates."""
    if is_class(response):
        return np.arange(len(response.classes) + 1) - 0.5
    observed = samples[0].values
    ends = np.quantile(np.concatenate([x.values for x in samples[1:20]]), [0.002, 0.998])
    low, high = min(observed.min(), ends[0]), max(observed.max(), ends[1])
    if response.is_discrete:
        width = 1 + (high - low) // MOST_BINS
        return np.arange(np.floor(low) - 0.5, high + width, width)
    bins = int(np.clip(2 * len(observed) ** 0.4, 8, MOST_BINS))
    return np.linspace(low, high, bins + 1)
