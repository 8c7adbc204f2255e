"""Whether a model's likelihood is log-concave in its linear predictors, as a GLM's is.

Given the variances, such a likelihood has one mode and no flat or bent ridges.
"""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from hierlearn.arrays import Array
from hierlearn.engine.values import as_numbers, data
from hierlearn.forms.form import Form
from hierlearn.model.draws import Draws
from hierlearn.model.model import Model

UNITS = 50
# Along each line, in the units of the predictors' priors. Heavy tails show only on the long ones.
STEPS = np.outer([1, 1, 1, 10, 300, 1e4], np.linspace(-4, 4, 17))

_known: WeakKeyDictionary[Form, bool] = WeakKeyDictionary()


def may_have_modes(form: Form) -> bool:
    """Whether to search for them. A given prior may contradict the data."""
    return form.model.has_given_priors or not is_log_concave(form)


def is_log_concave(form: Form) -> bool:
    model = form.model
    if model.is_linear_normal:
        return True
    if form not in _known:
        typical = form.expand(form.mode[None], np.random.default_rng(0))
        _known[form] = has_concave_likelihood(model, typical)
    return _known[form]


@np.errstate(invalid="ignore")
def _bends_down(heights: Array) -> bool:
    """At even steps along the last axis."""
    return not (np.diff(heights, 2) > 1e-9 * (1 + np.abs(heights[..., 1:-1]))).any()


def has_concave_likelihood(model: Model, typical: Draws) -> bool:
    """Tried along random lines, for some of the units, with the scalars of one typical draw."""
    rng = np.random.default_rng(0)
    lengths = model.layout.lengths
    slots = int(np.median(lengths))  # a few long series would take most of the time
    units = rng.permutation(np.flatnonzero(lengths <= slots))[:UNITS]
    shape = (len(units), *STEPS.shape)
    parameters: dict[str, Any] = {name: float(value[0]) for name, value in typical.scalars.items()}
    for predictor in model.predictors:
        rows = predictor.placed.matrices[predictor.placed.index[units].max(axis=1)]
        middle = rows.offset[:, None] + rows.fixed @ typical.coefficients[predictor.name]
        start, direction = rng.normal(0, predictor.parameter.priors.unit, (2, *shape[:2], 1))
        parameters[predictor.name] = [data(middle[..., None] + start + direction * STEPS)]
    outputs = model.graph("log_density").lower(
        parameters.__getitem__,
        lambda name: [
            data(np.repeat(slot, STEPS.size)) for slot in model.data[name][units, :slots].T
        ],
        slots,
    )
    return _bends_down(as_numbers(outputs["log_density"].item(), shape))
