"""The numbers behind scikit-learn's `intercept_`, `coef_` and `feature_importances_`."""

from collections.abc import Iterable

import numpy as np

from hierlearn.arrays import Array
from hierlearn.design.formula import columns_of
from hierlearn.design.syntax import Node
from hierlearn.sampling.posterior import Posterior


def coefficient_means(posterior: Posterior) -> tuple[float, dict[str, float]]:
    """Of the first predictor's intercept, and of all other fixed coefficients."""
    predictors, coefficients = posterior.model.predictors, posterior.draws.coefficients
    means = {
        name: float(draws.mean())
        for predictor in predictors
        if not predictor.parameter.rank
        for name, draws in zip(
            predictor.coefficient_names, coefficients[predictor.name], strict=True
        )
        if not (predictor.parameter.divides and name == predictor.coefficient_names[0])
    }
    return means.pop(predictors[0].parameter.full_name("Intercept"), 0.0), means


def importances(posterior: Posterior, columns: list[str]) -> Array:
    """The root of the variance that the terms and groups which read each column give the rows."""
    model, mean, found = posterior.model, posterior.draws.mean(), dict.fromkeys(columns, 0.0)

    def credit(nodes: Iterable[Node], values: Array) -> None:
        for name in set(columns_of(nodes)) & found.keys():
            found[name] += values.var()

    for predictor in model.predictors:
        for term, span in predictor.design.fixed.spans.items():
            credit(
                term,
                predictor.placed.matrices.fixed[:, span] @ mean.coefficients[predictor.name][span],
            )
    for effects, levels in zip(model.effects, mean.effects, strict=True):
        slopes = effects.predictor.placed.matrices.slopes[effects.place]
        each = slopes * levels[:, effects.codes, 0].T
        credit(effects.design.grouping.factors, each.sum(axis=1))
        for term, span in effects.design.coding.spans.items():
            credit(term, each[:, span].sum(axis=1))
    return np.sqrt([found[name] for name in columns])
