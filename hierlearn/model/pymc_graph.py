"""The model as an ordinary PyMC graph. The fast forms are tested against it."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from hierlearn.model.model import Effects, Model, Predictor
from hierlearn.priors import Prior


def variable_name(name: str) -> str:
    """PyMC and xarray refuse a slash, so it becomes the look-alike division slash."""
    if name in ("chain", "draw"):  # the axes of every draw
        return f"{name}_"
    return name.replace("/", "\N{DIVISION SLASH}").replace("::", ":\N{RATIO}")


def effects_name(effects: Effects, effect: str) -> str:
    return variable_name(
        effects.predictor.parameter.full_name(f"{effect}|{effects.block.grouping.name}")
    )


def _variable(name: str, prior: Prior, **options: Any) -> Any:
    return getattr(pm, prior.distribution)(variable_name(name), **prior.arguments, **options)


def _report(name: str, value: Any) -> None:
    if variable_name(name) not in pm.modelcontext(None).named_vars:
        pm.Deterministic(variable_name(name), pt.as_tensor(value))


def pymc_model(model: Model) -> pm.Model:
    """Non-centred effects, and the family's log density as a potential."""
    with pm.Model(model=None) as graph:
        values = {own.name: _variable(own.name, own.prior) for own in model.hyperparameters}
        scales = model.scales(values)
        parameters = {name: pt.as_tensor(value) for name, value in scales.scalars.items()}
        for name, value in parameters.items():
            _report(name, value)
        spreads = iter(scales.spreads)
        for predictor in model.predictors:
            matrices = predictor.placed.matrices
            linear = pt.as_tensor(matrices.offset)
            if len(predictor.design.fixed):
                linear += matrices.fixed @ _coefficients(predictor, spreads)
            for effects, factor in zip(model.effects, scales.factors, strict=True):
                if effects.predictor is predictor:
                    slopes = matrices.slopes[effects.place].T
                    for slope, own in zip(slopes, _effects(effects, factor), strict=True):
                        linear += own[effects.codes] * slope
            index = np.broadcast_to(np.maximum(predictor.placed.index, 0), model.layout.rows.shape)
            parameters[predictor.name] = linear[index]
        data = {name: pt.as_tensor(numbers) for name, numbers in model.data.items()}
        pm.Potential(
            "log likelihood", (model.family.log_density(parameters, data) * model.weights).sum()
        )
    return graph


def _coefficients(predictor: Predictor, spreads: Any) -> Any:
    prior = predictor.coefficients
    coefficients = pt.as_tensor(prior.origin)
    for own in prior.sets:
        name, shape, spread = f"coordinates({own.name})", len(own.places), next(spreads)
        if own.prior is not None:
            coordinates = _variable(name, own.prior, shape=shape)
        else:
            coordinates = _variable(
                name, Prior("Flat") if own.flat else Prior("Normal", sigma=spread), shape=shape
            )
        coefficients += pt.dot(prior.basis[:, own.places], coordinates)
    for place, name in enumerate(predictor.coefficient_names):
        _report(name, coefficients[place])
    return coefficients


def _effects(effects: Effects, working: Any) -> list[Any]:
    rows = [pt.stack([pt.as_tensor(entry, dtype="float64") for entry in row]) for row in working]
    factor = pt.dot(effects.covariance.basis, pt.stack(rows))
    sds = pt.sqrt((factor**2).sum(axis=1))
    for place, name in enumerate(effects.sd_names):
        _report(name, sds[place])
    for (a, b), name in effects.correlation_names.items():
        _report(name, (factor[a] * factor[b]).sum() / (sds[a] * sds[b]))
    names = [effects_name(effects, effect) for effect in effects.block.coding.names]
    values = factor @ pm.Normal(f"standardised({names[0]})", shape=effects.positions.shape)
    return [pm.Deterministic(name, values[place]) for place, name in enumerate(names)]
