"""The scorer that suits probabilistic models."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from hierlearn.prediction.query import Query
from hierlearn.wrappers import opened, posterior_of, unwrapped


def log_score(estimator: Any, X: Any, y: Any = None) -> float:
    """The mean log predictive density, for `scoring=`. Higher is better.

    It also scores a pipeline or a search whose last step is one of hierlearn's estimators.
    """
    while isinstance(estimator := opened(estimator), Pipeline):
        X, estimator = estimator[:-1].transform(X), estimator[-1]
    estimator, training = unwrapped(estimator), posterior_of(estimator).model.training
    densities = estimator.log_density(X, y)
    query = Query.read(training, X, y, drop=estimator.missing == "drop", observed=True)
    return float(np.average(densities[query.complete], weights=query.weights(training.family)))
