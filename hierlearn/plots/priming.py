"""Who is at chance under a mass-at-chance model."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hierlearn.analysis.grid import predictor_columns
from hierlearn.design.distinct import distinct_rows
from hierlearn.models.mass_at_chance import MassAtChance
from hierlearn.plots.canvas import FAINT, canvas, natural_order, plain, require
from hierlearn.wrappers import posterior_of

MOST_COLOURS = 10


def at_chance(model: MassAtChance, *, ax: Axes | None = None) -> Figure:
    """Each person-by-condition cell's probability of being at chance, against its accuracy.

    Parameters
    ----------
    model : MassAtChance
        Fitted.
    ax : Axes, optional
        Where to draw; by default in a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import hierlearn as hl
    >>> data = hl.datasets.make_priming(n_subjects=8, random_state=0)
    >>> trials = data.query("task == 'prime' and duration == 50")
    >>> model = hl.MassAtChance("correct ~ 1 + (1|subject)", random_state=0).fit(trials)
    >>> figure = hl.plots.at_chance(model)
    >>> plt.close(figure)
    """
    model = require(model, MassAtChance)
    built = posterior_of(model).model
    cells, examples = distinct_rows(
        [0 * built.weights, *built.predictors[0].placed.matrices.columns()]
    )
    correct, trials = (np.bincount(cells, built.data[name][:, 0]) for name in ("value", "trials"))
    table = built.training.table.iloc[examples]
    points = table[[]].assign(
        x=correct / np.where(trials, trials, np.nan), y=model.prob_at_chance(table)
    )
    conditions = [
        name for name in predictor_columns(built) if table[name].nunique() <= MOST_COLOURS
    ]
    figure, ax = canvas(ax)
    ax.axvline(model.chance, color=FAINT, linewidth=0.8)
    for label in natural_order(table[conditions[0]]) if conditions else [None]:
        shown = points[table[conditions[0]] == label] if conditions else points
        ax.plot(shown["x"], shown["y"], "o", alpha=0.7, label=plain(label))
    if conditions:
        ax.legend(title=plain(conditions[0]), frameon=False)
    ax.set(xlabel="Observed accuracy", ylabel="Probability of being at chance", ylim=(-0.03, 1.03))
    return figure
