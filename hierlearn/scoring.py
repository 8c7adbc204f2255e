"""The scorer that suits probabilistic models."""

from typing import Any

from sklearn.pipeline import Pipeline

from hierlearn.estimator import HierarchicalEstimator


def log_score(estimator: Any, X: Any, y: Any = None) -> float:
    """The mean log predictive density, for `scoring=`. Higher is better.

    It also scores a pipeline or a search whose last step is one of hierlearn's estimators.
    """
    while not isinstance(estimator, HierarchicalEstimator):
        if isinstance(estimator, Pipeline):
            X = estimator[:-1].transform(X) if len(estimator) > 1 else X
            estimator = estimator[-1]
        else:
            estimator = estimator.best_estimator_
    return estimator._mean_log_density(X, y)
