"""Finds hierlearn's estimator inside scikit-learn's wrappers, where its answers are theirs."""

from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from hierlearn.errors import HierlearnError
from hierlearn.estimator import HierarchicalEstimator


def opened(model: Any) -> Any:
    """Without the wrappers that change neither X nor y."""
    if isinstance(model, FrozenEstimator):
        return opened(model.estimator)
    if isinstance(model, Pipeline) and len(model) == 1:
        return opened(model[-1])
    return opened(model.best_estimator_) if hasattr(model, "best_estimator_") else model


def unwrapped(model: Any) -> HierarchicalEstimator:
    """The estimator itself, or a refusal that says how to get at it."""
    if isinstance(model := opened(model), HierarchicalEstimator):
        return model
    advice = "Pass one of hierlearn's estimators, or a fitted search over them."
    if isinstance(model, Pipeline):
        advice = (
            "Pass its last step, pipeline[-1], and read the results in the transformed columns."
        )
    elif hasattr(model, "inverse_func"):
        advice = (
            "Write the transform in the formula, as in 'log(y) ~ x', so that its Jacobian counts."
        )
    raise HierlearnError(f"This function cannot see through a {type(model).__name__}. {advice}")
