"""Whether a model is log-concave in its coefficients and effects, as a GLM is.

Given the variances, such a posterior has one mode and no flat or bent ridges.
"""

from typing import Any

import numpy as np

from hierlearn.arrays import Array
from hierlearn.engine.values import as_numbers, data
from hierlearn.forms.form import Form
from hierlearn.model.densities import draw, log_density
from hierlearn.model.draws import Draws
from hierlearn.model.model import Model
from hierlearn.priors import Prior

UNITS, LINES = 50, 4
STEPS = np.linspace(-4, 4, 17)  # in the units of the predictors' priors


def is_log_concave(form: Form) -> bool:
    """The default priors of the means are left aside: they are far wider than the likelihood."""
    model = form.model
    given = [
        coordinates.prior
        for predictor in model.predictors
        for coordinates in predictor.prior.sets
        if coordinates.prior and coordinates.prior != predictor.parameter.priors.mean
    ]
    if not all(map(_has_concave_density, given)):
        return False
    if model.residual_sd:
        return True
    return _has_concave_likelihood(model, form.expand(form.mode[None], np.random.default_rng(0)))


@np.errstate(invalid="ignore")
def _bends_down(heights: Array) -> bool:
    """At even steps along the last axis."""
    return not (np.diff(heights, 2) > 1e-9 * (1 + np.abs(heights[..., 1:-1]))).any()


def _has_concave_density(prior: Prior) -> bool:
    low, high = np.quantile(draw(prior, 1000, np.random.default_rng(0)), [0, 1])
    return _bends_down(log_density(prior, np.linspace(low, high, 101)))


def _has_concave_likelihood(model: Model, typical: Draws) -> bool:
    """Tried along random lines, for some of the units, with the scalars of one typical draw."""
    rng = np.random.default_rng(0)
    units = rng.permutation(len(model.weights))[:UNITS]
    shape = (len(units), LINES, len(STEPS))
    parameters: dict[str, Any] = {name: float(value[0]) for name, value in typical.scalars.items()}
    for predictor in model.predictors:
        rows = predictor.placed.matrices[predictor.placed.index[units].max(axis=1)]
        middle = rows.offset[:, None] + rows.fixed @ typical.coefficients[predictor.name]
        start, direction = rng.normal(0, predictor.parameter.priors.unit, (2, *shape[:2], 1))
        parameters[predictor.name] = [data(middle[..., None] + start + direction * STEPS)]
    outputs = model.graph("log_density").lower(
        parameters.__getitem__,
        lambda name: [
            data(np.repeat(slot, LINES * len(STEPS))) for slot in model.data[name][units].T
        ],
        model.layout.rows.shape[1],
    )
    return _bends_down(as_numbers(outputs["log_density"].item(), shape))
