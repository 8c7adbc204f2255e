"""Names the response that makes a likelihood zero."""

from typing import Any

import numpy as np

from hierlearn.engine.values import as_numbers, data
from hierlearn.errors import DataError
from hierlearn.model.densities import Hyperparameter
from hierlearn.model.model import Model

NUDGE = 1.1  # off the round numbers at which a density may happen to be finite at its edge


def check_support(model: Model) -> None:
    """Refuse a unit that is impossible at typical values of the parameters."""
    parameters: dict[str, Any] = {
        name: NUDGE * scalar.guess if isinstance(scalar, Hyperparameter) else scalar
        for name, scalar in model.scalars.items()
    }
    parameters |= {each.name: [NUDGE * each.guess] for each in model.predictors}
    outputs = model.graph("log_density").lower(
        parameters.__getitem__,
        lambda name: [data(slot) for slot in model.data[name].T],
        model.layout.rows.shape[1],
    )
    impossible = ~np.isfinite(as_numbers(outputs["log_density"].item(), model.weights.shape))
    if impossible.any():
        table, name = model.training.table, model.family.response.outcome.name
        row = model.layout.examples[impossible.argmax()]
        raise DataError(
            f"Column {name!r} has values that the model's distribution cannot give, in "
            f"{impossible.sum()} {model.training.units.name}(s), such as {table[name].iloc[row]} "
            f"at row {table.index[row]}. Correct those, or choose another distribution."
        )
