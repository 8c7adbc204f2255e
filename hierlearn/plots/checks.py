"""Plots of how well models do."""

from typing import Any

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hierlearn.comparison.table import POINTWISE
from hierlearn.errors import check_choice
from hierlearn.estimator import HierarchicalEstimator
from hierlearn.inference.simulation import simulate
from hierlearn.plots.canvas import DATA, FAINT, MODEL, canvas, plain


def predictive_check(
    model: HierarchicalEstimator, *, replicates: int = 50, ax: Axes | None = None
) -> Figure:
    """The distribution of the training response, among those of simulated replicates."""
    posterior = model._posterior
    training, response = posterior.model.training, posterior.model.family.response
    rng = posterior.generator("check")
    observed = np.repeat(response.read(training.table)["value"], training.frequencies.astype(int))
    simulated = [
        response.read(simulate(model, training.table, random_state=rng))["value"]
        for _ in range(replicates)
    ]
    figure, ax = canvas(ax)
    for place, values in enumerate([*simulated, observed]):
        style: dict[str, Any] = {"color": MODEL, "alpha": 0.2, "linewidth": 0.8}
        style["label"] = None if place else "Simulated from the posterior"
        if values is observed:
            style = {"color": DATA, "linewidth": 2, "label": "Data"}
        if response.classes is None:
            ax.plot(*array_stats.kde(values)[:2], **style)
        else:
            counts = np.bincount(values.astype(int), minlength=len(response.classes))
            ax.plot(counts / len(values), marker="o" if response.is_class else None, **style)
    if response.is_class and response.classes is not None:
        places = np.arange(len(response.classes))
        ax.set_xticks(places, map(plain, response.present(places)))
    height = "Density" if response.classes is None else "Share of observations"
    ax.set(xlabel=plain(response.outcome.name), ylabel=height, ylim=(0, None))
    ax.legend(frameon=False)
    return figure


def comparison(table: pd.DataFrame, method: str | None = None, *, ax: Axes | None = None) -> Figure:
    """Each model's distance from the best, from the table that `compare` returned.

    `method` is by default the table's first.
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
    figure, ax = canvas(ax, width=7.5, height=1.2 + 0.4 * len(table))
    rows = np.arange(len(table))
    ax.axvline(0, color=FAINT, linewidth=0.8)
    ax.errorbar(values, rows, xerr=2 * errors, fmt="o", color=MODEL)
    ax.set_yticks(
        rows,
        [
            plain(name) + ("" if ok else " (unreliable)")
            for name, ok in table[f"{method}_reliable"].items()
        ],
    )
    ax.set(ylim=(len(table) - 0.5, -0.5), xlabel=label)
    return figure
