"""The one step in which training rows, options and defaults become a specification."""

import math
from collections import Counter
from collections.abc import Callable
from functools import partial

import numpy as np

from hierlearn.design.expressions import Scope
from hierlearn.errors import DataError, PriorError
from hierlearn.model.covariance import Covariance
from hierlearn.model.densities import FLAT, Hyperparameter, draw, has_mean
from hierlearn.model.model import Model
from hierlearn.model.specification import CoefficientPrior, ResolvedParameter, Specification
from hierlearn.model.tracing import residual_sd
from hierlearn.model.training import Training
from hierlearn.parallel import on_one_blas_thread
from hierlearn.priors import Prior
from hierlearn.resolution.blocks import choose_joint_covariance, joined_terms, with_shared_levels
from hierlearn.resolution.coefficients import choose_coefficients
from hierlearn.resolution.covariances import choose_covariance
from hierlearn.resolution.hypothesis import Hypothesis
from hierlearn.resolution.rows import ParameterRows
from hierlearn.resolution.user_priors import UserPriors


def resolve(
    training: Training,
    user_priors: UserPriors,
    coefficients: Callable[[ParameterRows, UserPriors], CoefficientPrior] = choose_coefficients,
    covariance: Callable[[ParameterRows, int, UserPriors], Covariance] = choose_covariance,
    scalars: dict[str, Prior] | None = None,
    scope_type: type[Scope] = Scope,
) -> Specification:
    """The last four arguments stand in for today's defaults."""
    family, layout = training.family, training.units.arrange(training.table)
    if user_priors.is_jzs and _residual_sd(training) is None:
        raise PriorError("priors='jzs' is for normal linear models. Use None or a dict here.")
    rows = {
        parameter.name: ParameterRows.learn(training, parameter, layout, scope_type)
        for parameter in training.parameters
    }
    blocks = joined_terms(rows, user_priors)
    for members in blocks:
        rows |= with_shared_levels(rows, members, training)
    parameters, covariances = [], []
    for name, each in rows.items():
        parameters.append(
            ResolvedParameter(each.parameter, each.design, coefficients(each, user_priors))
        )
        covariances += [
            covariance(each, place, user_priors)
            for place in range(len(each.design.groups))
            if not any((name, place) in members for members in blocks)
        ]
    covariances += [choose_joint_covariance(rows, members, user_priors) for members in blocks]
    defaults = family.scalars(training.table, training.formula)
    resolved = {
        name: _scalar(name, (scalars or {}).get(name, prior), _typical(prior), user_priors)
        for name, prior in defaults.items()
    }
    return Specification(
        family,
        training.units,
        training.formula,
        tuple(parameters),
        tuple(covariances),
        resolved,
        user_priors.close(),
        user_priors.is_jzs,
    )


def _residual_sd(training: Training) -> str | None:
    scalars = training.family.scalars(training.table, training.formula)
    return residual_sd(training.family, training.units, training.parameters, scalars)


def _typical(prior: Prior) -> float:
    if "sigma" in prior.arguments or prior == FLAT:
        return float(prior.arguments.get("sigma", 1.0))
    return float(np.median(draw(prior, 101, np.random.default_rng(0))))


def _scalar(
    name: str, default: Prior, guess: float, user_priors: UserPriors
) -> Hyperparameter | float:
    given = user_priors.get(name, positive=True)
    if given is None and (user_priors.is_jzs or default == FLAT):
        user_priors.record(name, f"proportional to 1/{name}", user=False)
        return Hyperparameter(f"log({name})", FLAT, math.log(guess))
    choice = default if given is None else given
    user_priors.record(name, choice, user=given is not None)
    if not isinstance(choice, Prior):
        return choice
    return Hyperparameter(name, choice, guess, has_mean=has_mean(choice))


@on_one_blas_thread
def default_model(
    training: Training, user_priors: UserPriors, hypothesis: Hypothesis | None = None
) -> Model:
    """Resolve under today's defaults, and then build."""
    scalars = {}
    if hypothesis and not hypothesis.term and not any(f.groups for f in training.formulas.values()):
        # The spread about the mean sets sigma's default, which would count against the null.
        scalars = {str(parameter.priors.noise): FLAT for parameter in training.parameters[:1]}
    coefficients = partial(choose_coefficients, hypothesis=hypothesis)
    model = Model.build(resolve(training, user_priors, coefficients, scalars=scalars), training)
    for names in (model.names, [hyperparameter.name for hyperparameter in model.hyperparameters]):
        for name in (name for name, count in Counter(names).items() if count > 1):
            raise DataError(f"Two parameters would be named {name!r}. Rename that column.")
    return model
