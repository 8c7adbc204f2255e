"""Finds hierlearn's estimator inside scikit-learn's wrappers, where its answers are theirs."""

from collections.abc import Mapping
from typing import Any, Protocol, Self

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from hierlearn.design.frames import as_frame, is_frame
from hierlearn.errors import DataError, HierlearnError
from hierlearn.prediction.query import Query
from hierlearn.resolution.definition import Definition
from hierlearn.sampling.posterior import Posterior


class Estimator(Protocol):
    """All that the functions of an estimator know about it."""

    formula: str
    missing: str
    as_written: bool
    posterior_: Posterior
    fit_params_: dict[str, Any]
    n_features_in_: int

    @property
    def definition(self) -> Definition: ...
    def fit(self, X: Any, y: Any = None) -> Self: ...
    def _simulating(self, given: Mapping[str, float]) -> Self: ...
    def get_params(self) -> dict[str, Any]: ...
    def set_params(self, **params: Any) -> Self: ...


def opened(model: Any) -> Any:
    """Without the wrappers that change neither X nor y."""
    if isinstance(model, FrozenEstimator):
        return opened(model.estimator)
    if isinstance(model, Pipeline) and len(model) == 1:
        return opened(model[-1])
    return opened(model.best_estimator_) if hasattr(model, "best_estimator_") else model


def unwrapped(model: Any) -> Estimator:
    """The estimator itself, or a refusal that says how to get at it."""
    if isinstance(getattr(model := opened(model), "definition", None), Definition):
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


def posterior_of(model: Any) -> Posterior:
    """The fit of an estimator, through any wrappers."""
    check_is_fitted(estimator := unwrapped(model))
    return estimator.posterior_


def read_query(estimator: Estimator, X: Any, y: Any = None, **options: Any) -> Query:
    """A table as the fitted estimator reads it. The options are those of `Query.read`."""
    training = posterior_of(estimator).model.training
    if not is_frame(X) and (width := as_frame(X).shape[1]) != estimator.n_features_in_:
        raise DataError(
            f"X has {width} features, but {type(estimator).__name__} is expecting "
            f"{estimator.n_features_in_} features as input."
        )
    return Query.read(training, X, y, drop=estimator.missing == "drop", **options)
