"""A table of `compare`."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hierlearn.comparison.table import POINTWISE
from hierlearn.errors import check_choice
from hierlearn.plots.canvas import FAINT, MODEL, listed, plain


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
