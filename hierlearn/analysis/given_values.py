"""The values that a user gives to `simulate`, as one draw of a model's parameters."""

from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np
from scipy.optimize import nnls

from hierlearn.arrays import Array
from hierlearn.errors import PriorError, listing, suggestion
from hierlearn.model.draws import Draws
from hierlearn.model.effects import CovarianceBlock
from hierlearn.model.model import Model


def _optional(model: Model) -> Iterator[str]:
    """What a model has by default, so that the user's values need not mention it."""
    for predictor in (predictor for predictor in model.predictors if predictor.parameter.optional):
        yield from {*predictor.coefficient_names} - {predictor.parameter.full_name("Intercept")}
    for effects in model.effects:
        written = effects.predictor.design.formula.as_written().groups
        if effects.predictor.parameter.optional or effects.place >= len(written):
            yield from effects.sd_names


def _implied_correlations(block: CovarianceBlock, sds: Array) -> Array:
    """Effects that are independent in sum-to-zero coding are correlated as they are reported."""
    basis, scales = block.covariance.basis, block.covariance.scales
    if block.is_correlated or np.array_equal(basis, np.diag(np.diag(basis))):
        return np.eye(len(sds))
    sharing = np.array(
        [[row_scale == scale for scale in dict.fromkeys(scales)] for row_scale in scales], float
    )
    covariance = basis * (sharing @ nnls(basis**2 @ sharing, sds**2)[0]) @ basis.T
    sizes = np.sqrt(np.diag(covariance)) + 1e-150
    return np.where(np.eye(len(sds)), 1.0, covariance / np.outer(sizes, sizes))


def given_draws(model: Model, given: Mapping[str, Any]) -> Draws:
    """One draw, without group effects. Correlations that are not given are 0."""
    values = dict.fromkeys(
        (n for block in model.covariance_blocks for n in block.correlation_names.values()), 0.0
    )
    values |= dict.fromkeys(_optional(model), 0.0)
    values |= {name: scalar for name, scalar in model.scalars.items() if isinstance(scalar, float)}
    for predictor in model.predictors:
        prior = predictor.prior
        fixed = np.abs(prior.basis).sum(axis=1) == 0
        values |= zip(
            np.array(predictor.coefficient_names)[fixed].tolist(), prior.origin[fixed], strict=True
        )
    hidden = (x.coefficient_names[0] for x in model.predictors if x.parameter.lacks_intercept)
    values |= dict.fromkeys(hidden, 0.0)
    for name, value in given.items():
        if name not in model.names:
            raise PriorError(
                f"The model has no parameter {name!r}.{suggestion(str(name), model.names)} "
                f"Its parameters are {listing(model.names)}."
            )
        if not (isinstance(value, Real) and np.isfinite(float(value))):
            raise PriorError(f"The value of {name!r} must be a finite number, not {value!r}.")
        values[name] = float(value)
    if lacking := [name for name in model.names if name not in values]:
        raise PriorError(f"Give values for {listing(lacking)} too.")

    def vector(names: Any) -> Array:
        return np.array([values[name] for name in names]).reshape(-1, 1)

    for name in [*model.scalars, *(name for effects in model.effects for name in effects.sd_names)]:
        if values[name] < 0:
            raise PriorError(f"{name!r} cannot be negative.")
    ranked = [predictor.name for predictor in model.predictors if predictor.parameter.rank]
    if (np.diff(vector(ranked), axis=0) <= 0).any():
        raise PriorError(f"{listing(ranked)} must ascend.")
    roots = []
    for block in model.covariance_blocks:
        correlations = _implied_correlations(block, vector(block.sd_names)[:, 0])
        for place, name in block.correlation_names.items():
            correlations[place] = values[name]
        sizes, vectors = np.linalg.eigh(correlations)
        if sizes.min() < -1e-9:
            raise PriorError(
                f"{listing(block.correlation_names.values())} cannot have those values."
            )
        roots.append((vector(block.sd_names) * vectors * np.sqrt(sizes.clip(0)))[..., None])
    scalars = {name: np.array([values[name]]) for name in model.scalars}
    coefficients = {
        predictor.name: vector(predictor.coefficient_names) for predictor in model.predictors
    }
    return Draws(1, {}, scalars, coefficients, [], roots)
