"""The scorer that suits probabilistic models."""

from typing import Any

from sklearn.pipeline import Pipeline

from hierlearn.wrappers import opened, unwrapped


def log_score(estimator: Any, X: Any, y: Any = None) -> float:
    """The mean log predictive density, for `scoring=`. Higher is better.

    It also scores a pipeline or a search whose last step is one of hierlearn's estimators.
    """
    while isinstance(estimator := opened(estimator), Pipeline):
        X, estimator = estimator[:-1].transform(X), estimator[-1]
    return unwrapped(estimator)._mean_log_density(X, y)
