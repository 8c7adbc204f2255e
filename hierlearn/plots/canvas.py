"""What all plots share."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hierlearn.errors import HierlearnError
from hierlearn.estimator import HierarchicalEstimator
from hierlearn.graph.model import Model, Predictor

MODEL, DATA, FAINT = "#1f6fb2", "#222222", "#999999"


def canvas(ax: Axes | None, width: float = 6.0, height: float = 4.0) -> tuple[Figure, Axes]:
    if ax is None:
        ax = plt.subplots(figsize=(width, height), layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure, ax


def plain(text: Any) -> str:
    """A user's label, which matplotlib must not read as mathematics."""
    return str(text).replace("$", r"\$")


def scale_label(model: Model, predictor: Predictor) -> str:
    """What a linear predictor is measured in."""
    link = predictor.parameter.link.name
    if model.family.response.classes is None and link == "identity":
        return plain(model.family.response.outcome.node.label)
    return predictor.name if link == "identity" else f"{predictor.name} ({link} scale)"


def require(model: HierarchicalEstimator, kind: type) -> None:
    if not isinstance(model, kind):
        raise HierlearnError(f"This plot is for {kind.__name__}, not {type(model).__name__}.")
