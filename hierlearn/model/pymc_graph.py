"""The model as an ordinary PyMC graph. The fast forms are tested against it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from hierlearn.arrays import Tensor
from hierlearn.design.weights import WEIGHTS
from hierlearn.family import Family, Tensors
from hierlearn.family.response import has_dist
from hierlearn.model.consistency import draws_follow_density
from hierlearn.model.densities import FLAT, random_variable
from hierlearn.model.effects import CovarianceBlock, Effects
from hierlearn.model.model import Model
from hierlearn.model.predictor import Predictor
from hierlearn.model.variables import Variables, variable_name
from hierlearn.priors import Prior


def pymc_model(model: Model) -> pm.Model:
    """Non-centred effects, every row of the summary, and the response as an observed variable."""
    variables = Variables(model)
    with pm.Model(coords=variables.coords | variables.observation_coords, model=None) as graph:
        values = {each.name: _free(each.name, each.prior) for each in model.hyperparameters}
        scales = model.scales(values)
        parameters = {
            name: pt.as_tensor(value, dtype="float64") for name, value in scales.scalars.items()
        }
        for name, value in parameters.items():
            _report(name, value)
        columns: dict[Effects, list[Tensor]] = {}
        coefficients = _all_coefficients(model, iter(scales.spreads), variables)
        factors = model.rescaled(coefficients)
        for block, root in zip(model.covariance_blocks, scales.roots, strict=True):
            levels = _effects(block, root, factors, variables)
            columns |= {effects: levels[effects.span] for effects in block.members}
        for predictor in model.predictors:
            matrices = predictor.placed.matrices
            linear = pt.as_tensor(matrices.offset)
            if len(predictor.design.fixed):
                linear += matrices.fixed @ coefficients[predictor.name][:, 0]
            for effects in model.effects_of(predictor):
                for slope, column in zip(
                    matrices.slopes[effects.place].T, columns[effects], strict=True
                ):
                    linear += column[effects.codes] * slope
            index = np.broadcast_to(np.maximum(predictor.placed.index, 0), model.layout.rows.shape)
            parameters[predictor.name] = linear[index[variables.units]]
        _observe(model, parameters, variables)
        if model.training.has_fractions:
            (observed,) = graph.observed_RVs
            each = pm.logp(observed, graph.rvs_to_values[observed])
            pm.Potential(variable_name(WEIGHTS), (model.weights - 1) * each)
    return graph


def _free(name: str, prior: Prior, **options: Any) -> Tensor:
    return random_variable(variable_name(name), prior, **options)


def _report(name: str, value: Tensor) -> None:
    if variable_name(name) not in pm.modelcontext(None).named_vars:
        pm.Deterministic(variable_name(name), value)


def _coefficients(predictor: Predictor, spreads: Iterator[Any], variables: Variables) -> Tensor:
    prior = predictor.prior
    coefficients = pt.as_tensor(prior.origin)
    for coordinates, spread in zip(prior.sets, spreads, strict=False):
        name, dims = variables.coordinates[coordinates.name]
        given = FLAT if coordinates.flat else coordinates.prior
        free = _free(name, given or Prior("Normal", sigma=spread), dims=dims)
        coefficients += pt.dot(prior.basis[:, coordinates.places], free)
    return coefficients[:, None]


def _all_coefficients(model: Model, spreads: Iterator[Any], variables: Variables) -> Tensors:
    """Each predictor's, as a column."""
    found = {x.name: _coefficients(x, spreads, variables) for x in model.predictors}
    if ranked := [predictor.name for predictor in model.predictors if predictor.parameter.rank]:
        ordered = pt.sort(pt.stack([found[name] for name in ranked]), axis=0)
        found |= {name: ordered[place] for place, name in enumerate(ranked)}
    found, reported = model.without_intercepts(found), {*model.names}
    for predictor in model.predictors:
        for place, name in enumerate(predictor.coefficient_names):
            if name in reported:
                _report(name, found[predictor.name][place, 0])
    return found


def _effects(
    block: CovarianceBlock, working: Any, factors: Tensors, variables: Variables
) -> list[Tensor]:
    rows = [pt.stack([pt.as_tensor(entry, dtype="float64") for entry in row]) for row in working]
    root = pt.dot(block.covariance.basis, pt.stack(rows))
    for member in (each for each in block.members if each.predictor.name in factors):
        root = root[member.span].set(root[member.span] * factors[member.predictor.name][0])
    sds = pt.sqrt((root**2).sum(axis=1))
    for place, name in enumerate(block.sd_names):
        _report(name, sds[place])
    for (a, b), name in block.correlation_names.items():
        _report(name, (root[a] * root[b]).sum() / (sds[a] * sds[b]))
    name, dims = variables.standardised[block]
    values = root @ pm.Normal(name, dims=dims)
    return [
        pm.Deterministic(variable_name(name), values[place], dims=dims[1])
        for place, name in enumerate(block.effect_names)
    ]


def _observe(model: Model, parameters: Tensors, variables: Variables) -> None:
    """The response's own distribution if that is all there is to it, and else a custom one."""
    family, response, (name, dims) = model.family, model.family.response, variables.response
    data = {key: pt.as_tensor(numbers[variables.units]) for key, numbers in model.data.items()}
    # An empty slot counts for nothing, but PyMC would take a gap there for a value to impute.
    observed = np.nan_to_num(variables.observed, nan=np.nanmax(variables.observed))
    slots = slice(None) if len(dims) > 1 else 0

    def unpacked(values: Any) -> dict[str, Tensor]:
        whole = (x[..., None] if len(dims) == 1 and x.ndim else x for x in values)
        return dict(zip(parameters, whole, strict=False))

    def log_density(value: Tensor, *values: Tensor) -> Tensor:
        value = value.astype(float) if len(dims) > 1 else value.astype(float)[..., None]
        return family.log_density(unpacked(values), data | response.outcome.from_column(value, pt))

    def random(*values_and_size: Tensor) -> Tensor:
        return _new_response(family, unpacked(values_and_size[:-1]), data)[:, slots]

    if len(dims) == 1 and family.is_independent and not response.outcome.is_logged:
        p, context = (
            {key: x[:, 0] if x.ndim else x for key, x in each.items()}
            for each in (parameters, data)
        )
        variable = response.dist(family.distribution(p, context), context)
        pm.modelcontext(None).register_rv(variable, name, observed=observed, dims=dims)
        return
    values = [x[:, slots] if x.ndim else x for x in parameters.values()]
    core = "(t)" if len(dims) > 1 else "()"
    pm.CustomDist(
        name,
        *values,
        logp=log_density,
        dist=random if has_dist(response) and draws_follow_density(model) else None,
        signature=f"{','.join(core if x.ndim else '()' for x in values)}->{core}",
        observed=observed,
        dims=dims,
    )


def _new_response(family: Family, p: Tensors, data: Tensors) -> Tensor:
    """Units by slots, with any hidden state drawn anew."""
    states = family.hidden_states(p, {**data, "observed": pt.zeros_like(data["observed"])})
    if states is not None:
        p = {**p, "state": pm.Categorical.dist(logit_p=states)[:, None]}
    distribution = family.distribution(p, data)
    whole = {key: pt.broadcast_to(x, data["observed"].shape) for key, x in distribution.items()}
    return family.response.outcome.to_column(family.response.dist(whole, data), pt)
