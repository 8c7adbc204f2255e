"""What all plots share."""

import re
from collections.abc import Sequence
from textwrap import fill
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hierlearn.arrays import PandasSeries
from hierlearn.design.labels import tidy
from hierlearn.errors import HierlearnError
from hierlearn.estimator import HierarchicalEstimator
from hierlearn.family.classes import Classes
from hierlearn.model.model import Model
from hierlearn.model.predictor import Predictor
from hierlearn.wrappers import unwrapped

MODEL, DATA, FAINT = "#1f6fb2", "#222222", "#999999"
LONGEST_LINE, INCHES_PER_LETTER = 60, 0.1


def canvas(ax: Axes | None, width: float = 6.0, height: float = 4.0) -> tuple[Figure, Axes]:
    if ax is None:
        ax = plt.subplots(figsize=(width, height), layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure, ax


def panels(count: int, width: float = 2.3, height: float = 1.8) -> Any:
    """So many axes in a new figure, on common scales."""
    columns = min(4, count)
    rows = -(-count // columns)
    size = (1 + width * columns, 0.8 + height * rows)
    _, ax = plt.subplots(
        rows, columns, figsize=size, sharex=True, sharey=True, layout="constrained"
    )
    for spare in np.ravel(ax)[count:]:
        spare.set_visible(False)
    return np.ravel(ax)[:count]


def colours(count: int) -> list[Any]:
    """Colours that most colour-blind readers can tell apart, as far as they go."""
    known = [MODEL, "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"]
    return known[:count] if count <= len(known) else list(plt.cm.turbo(np.linspace(0, 1, count)))


def plain(text: Any) -> str:
    """A user's label, which matplotlib must not read as mathematics, nor hide from a legend."""
    shown = str(tidy(text)).replace("$", r"\$")
    return f" {shown}" if shown.startswith("_") else shown


def natural_order(values: PandasSeries) -> list[Any]:
    """The labels that occur: in a Categorical's order, or else sorted with q2 before q10."""
    labels = list(map(tidy, pd.factorize(values, sort=True)[1]))
    is_declared = isinstance(values.dtype, pd.CategoricalDtype) and (
        values.cat.ordered or not values.cat.categories.is_monotonic_increasing
    )
    if is_declared or not all(isinstance(label, str) for label in labels):
        return labels

    def key(label: str) -> list[Any]:
        parts = re.split(r"([0-9]+(?:\.[0-9]+)?)", label)
        return [float(part) if place % 2 else part for place, part in enumerate(parts)]

    return sorted(labels, key=key)


def listed(ax: Axes | None, labels: Sequence[Any], row_height: float) -> tuple[Figure, Axes]:
    """A canvas with a row for each label, and room for the longest."""
    shown = [fill(plain(label), LONGEST_LINE) for label in labels]
    lines = [text.splitlines() or [""] for text in shown]
    width = 6.0 + INCHES_PER_LETTER * max(len(line) for wrapped in lines for line in wrapped)
    height = 1.2 + len(shown) * max(row_height, 0.2 * max(map(len, lines)))
    figure, ax = canvas(ax, width, height)
    ax.set_yticks(range(len(shown)), shown)
    ax.set_ylim(len(shown) - 0.5, -0.5)
    return figure, ax


def scale_label(model: Model, predictor: Predictor) -> str:
    """What a linear predictor is measured in."""
    link = predictor.parameter.link.name
    if not isinstance(model.family.response, Classes) and link == "identity":
        return plain(model.family.response.outcome.node.label)
    return predictor.name if link == "identity" else f"{predictor.name} ({link} scale)"


def require[T: HierarchicalEstimator](model: Any, kind: type[T]) -> T:
    if not isinstance(model := unwrapped(model), kind):
        raise HierlearnError(f"This plot is for {kind.__name__}, not {type(model).__name__}.")
    return model
