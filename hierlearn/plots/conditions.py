"""The means of conditions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hierlearn.analysis.means import column_list
from hierlearn.analysis.means import means as mean_table
from hierlearn.arrays import PandasIndex, PandasSeries
from hierlearn.design.labels import tidy
from hierlearn.errors import HierlearnError, check_choice
from hierlearn.family.classes import Classes, is_class, success_of
from hierlearn.model.model import Model
from hierlearn.plots.canvas import canvas, colours, natural_order, plain
from hierlearn.wrappers import Estimator, posterior_of

OWN = "(own mean)"
POINTS_ON_A_LINE, MOST_LINES, MOST_PEOPLE = 25, 10, 300


def means(
    model: Estimator,
    by: str | Sequence[str],
    *,
    group: str | bool = True,
    parameter: str | None = None,
    at: Mapping[str, Any] | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Figure:
    """The `means` of conditions with their intervals, among people's own observed means.

    The intervals include the differences between people, so two that overlap may still differ
    clearly within people. `contrasts` answers that.

    Parameters
    ----------
    model : fitted estimator
        One of hierlearn's, or a search over one.
    by : str or list of str
        The first column runs along the axis. Each combination of any others gets a line.
    group : str or bool, default True
        The column whose levels' own means to show; True is the first grouping factor, if it has
        at most 300 levels, and False none.
    parameter : str, optional
        A column of `predict_parameters`, to show in place of the response and without people.
    at : dict, optional
        A value, or a list of values, for any column.
    level : float, default 0.95
        The probability inside each interval.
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
    >>> model = hl.HierarchicalNormal("RT ~ shape*color + (1|ID)", random_state=0).fit(puzzles)
    >>> figure = hl.plots.means(model, ["shape", "color"])
    >>> plt.close(figure)
    """
    built, (x, *others) = posterior_of(model).model, column_list(by)
    table, shown = built.training.table, dict(at or {})
    is_number = x in table and table[x].dtype.kind in "if"
    is_curve = (
        is_number
        and any(
            x in node.columns
            for each in built.predictors
            for node in (*each.design.fixed.widths, *each.design.formula.offsets)
        )
        and table[x].nunique() > 2
    )
    is_curve |= x == built.layout.trial
    if is_curve and x not in shown:
        points = np.linspace(table[x].min(), table[x].max(), POINTS_ON_A_LINE)
        shown[x] = np.unique(points.round()) if x == built.layout.trial else points
    found = mean_table(model, [x, *others], parameter=parameter, at=shown, level=level)
    found = _in_natural_order(found, table).reset_index(names=["x", *range(len(others))])
    keys = _keys(found, list(range(len(others))))
    if len(lines := list(dict.fromkeys(keys))) > MOST_LINES:
        raise HierlearnError(f"That would be {len(lines)} lines. Choose some values with at=.")
    levels = list(dict.fromkeys(found.x))
    # With an offset, people's own means are at other exposures than the fitted ones.
    is_comparable = not (parameter or built.training.formula.offsets)
    own = None if not is_comparable else _own_means(built, group, [x, *others], at or {})
    figure, ax = canvas(ax)
    for number, (key, colour) in enumerate(zip(lines, colours(len(lines)), strict=True)):
        dodge = 0.4 * (number - (len(lines) - 1) / 2) / len(lines)

        def along(values: PandasSeries, dodge: float = dodge) -> Any:
            """A number stays at its true position. Only levels of a factor are moved apart."""
            if is_curve:
                return values.to_numpy(float)
            return values.map({label: i for i, label in enumerate(levels)}).to_numpy(float) + dodge

        if own is not None:
            mine = own[_keys(own, others) == key]
            jitter = np.random.default_rng(number).uniform(-0.05, 0.05, len(mine)) * (not is_curve)
            ax.plot(along(mine[x]) + jitter, mine[OWN], ".", color=colour, alpha=0.25, markersize=5)
        rows = found[keys == key]
        is_line = is_curve and len(rows) > 1
        ax.plot(along(rows.x), rows["mean"], "-" if is_line else "o-", color=colour, label=key)
        if is_line:
            ax.fill_between(along(rows.x), rows.lower, rows.upper, color=colour, alpha=0.2, lw=0)
        else:
            ax.vlines(along(rows.x), rows.lower, rows.upper, color=colour, linewidth=2.5)
    if not is_curve:
        ax.set_xticks(range(len(levels)), map(plain, levels))
        ax.set_xlim(-0.5, len(levels) - 0.5)
    if others:
        ax.legend(title=plain(", ".join(others)), frameon=False)
    response = built.family.response
    name = response.outcome.name if success_of(response) is None else f"P({success_of(response)})"
    if success_of(response) is not None and is_class(response):
        name = f"P({response.outcome.name} = {success_of(response)})"
    ax.set(xlabel=plain(x), ylabel=f"{plain(parameter or name)}: mean and {level:.0%} interval")
    return figure


def _in_natural_order(found: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    def places(labels: PandasIndex) -> PandasIndex:
        if table[labels.name].dtype.kind != "O":
            return labels
        order = natural_order(table[labels.name])
        return labels.map({label: place for place, label in enumerate(order)})

    return found.sort_index(key=places, kind="stable")


def _keys(table: pd.DataFrame, columns: list[Any]) -> Any:
    rows = table[columns].to_numpy(object)
    return np.array([plain(", ".join(str(tidy(label)) for label in row)) for row in rows])


def _own_means(
    model: Model, group: str | bool, by: list[str], at: Mapping[str, Any]
) -> pd.DataFrame | None:
    training, response = model.training, model.family.response
    table = training.table
    if group is True:
        first = next(
            (x for formula in training.formulas.values() for x in formula.group_columns), ""
        )
        group = first if first and table[first].nunique() <= MOST_PEOPLE else False
    if group is False:
        return None
    check_choice("group", group, table.columns)
    observed = response.read(table)["value"]
    observed = response.on_mean_scale(observed) if isinstance(response, Classes) else observed
    sums = pd.DataFrame({"total": training.frequencies * observed, "trials": training.trials})
    for name, values in at.items():
        sums = sums.where(pd.Series(table[name].isin(np.ravel(values)).to_numpy()), 0.0, axis=0)
    keys = [table[name].reset_index(drop=True) for name in dict.fromkeys([str(group), *by])]
    sums = sums.groupby(keys, observed=True).sum().query("trials > 0")
    found = (sums.total / sums.trials).rename(OWN).reset_index()
    return found.assign(**{name: found[name].astype(object).map(tidy) for name in by})
