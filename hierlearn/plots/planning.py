"""A design analysis."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hierlearn.plots.canvas import canvas, colours, plain

LINES = {
    "power": "Finds the effect",
    "null_power": "Supports a true null",
    "misleading": "Finds an effect under the null",
}


def design_analysis(table: pd.DataFrame, *, ax: Axes | None = None) -> Figure:
    """How often each design gives evidence, with two Monte Carlo errors each way.

    Parameters
    ----------
    table : DataFrame
        What `hierlearn.design_analysis` returned.
    ax : Axes, optional
        Where to draw; by default in a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import pandas as pd
    >>> import hierlearn as hl
    >>> designs = {80: pd.DataFrame({"group": ["a", "b"] * 40})}
    >>> truth = {"Intercept": 0, "group[b]": 1, "sigma": 1}
    >>> table = hl.design_analysis(
    ...     hl.HierarchicalNormal("y ~ group"), designs, truth, "group", 2, n_jobs=1
    ... )
    >>> plt.close(hl.plots.design_analysis(table))
    """
    figure, ax = canvas(ax)
    is_number = table.index.dtype.kind in "if"
    table = table.sort_index() if is_number else table
    places = table.index.to_numpy() if is_number else np.arange(len(table))
    for (name, label), colour in zip(LINES.items(), colours(len(LINES)), strict=True):
        share, error = table[name], 2 * table[f"{name}_se"]
        ax.plot(places, share, "o-", color=colour, label=label)
        ax.vlines(places, (share - error).clip(0), (share + error).clip(upper=1), color=colour)
    ax.set_xticks(places, map(plain, table.index))
    threshold = table.attrs.get("threshold", "the threshold")
    height = f"Share of studies with BF > {threshold}"
    ax.set(xlabel=plain(table.index.name or "design"), ylabel=height, ylim=(-0.03, 1.03))
    ax.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, fontsize="small")
    return figure
