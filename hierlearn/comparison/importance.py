"""A posterior of few parameters by importance sampling, where only its integral and bulk matter."""

import warnings
from typing import NamedTuple

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import logsumexp
from scipy.stats import multivariate_t

from hierlearn.arrays import Array
from hierlearn.comparison.bridge import Estimate
from hierlearn.forms.form import Form
from hierlearn.forms.preconditioner import Preconditioner

MOST_PARAMETERS = 24
TAILS = 6  # degrees of freedom: the logs of SDs and of g have exponential tails
SIZES = (1000, 4000, 12000)  # the first round only shapes the proposal
GOOD_SE, HIGHEST_SE, HIGHEST_PARETO_K = 0.015, 0.03, 0.6


class Weighted(NamedTuple):
    """The form's points with their weights, which sum to 1, and the log of its integral."""

    points: Array
    weights: Array
    estimate: Estimate

    @property
    def effective(self) -> float:
        return float(1 / (self.weights @ self.weights))


def importance_sample(form: Form, rng: np.random.Generator) -> Weighted | None:
    """From a Student t that is moved to match the moments; None if its weights are too uneven."""
    if form.size > MOST_PARAMETERS:
        return None
    preconditioner = Preconditioner.fit(form)
    mean, shape = np.zeros(form.size), np.eye(form.size)
    for size in SIZES:
        proposal = multivariate_t(mean, shape, TAILS, seed=rng)
        points = proposal.rvs(size).reshape(size, -1)
        with np.errstate(all="ignore"):
            logs = preconditioner.density(points)[:, 0] - proposal.logpdf(points)
        logs = np.nan_to_num(logs, nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
        weights = np.exp(logs - (total := logsumexp(logs)))
        effective = 1 / (weights @ weights)
        se = np.sqrt(max(1 / effective - 1 / size, 0))
        if not effective > 3 * form.size:
            return None
        if size > SIZES[0] and se <= (HIGHEST_SE if size == SIZES[-1] else GOOD_SE):
            with warnings.catch_warnings(action="ignore"):
                k = array_stats.psislw(-logs.clip(logs.max() - 700))[1]
            if k <= HIGHEST_PARETO_K or weights.max() < 10 / size:
                estimate = Estimate(float(total - np.log(size)), float(se))
                return Weighted(preconditioner.to_form(points), weights, estimate)
        trust = effective / (effective + 5 * form.size)
        covariance = np.cov(points.T, aweights=weights).reshape(shape.shape)
        mean = mean + trust * (weights @ points - mean)
        shape = shape + trust * (0.85 * covariance - shape)
    return None
