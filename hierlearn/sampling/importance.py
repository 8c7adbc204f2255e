"""A nearly normal posterior by importance sampling, where only its integral and bulk matter."""

import warnings
from typing import NamedTuple

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import logsumexp
from scipy.stats import multivariate_t

from hierlearn.arrays import Array
from hierlearn.constants import HALF_LOG_TWO_PI
from hierlearn.forms.form import Form
from hierlearn.forms.preconditioner import Preconditioner
from hierlearn.sampling.ratios import Estimate

MOST_LEADING, MOST_PARAMETERS = 40, 3000
TAILS = 6  # degrees of freedom: the logs of SDs and of g have exponential tails
SIZES = (1000, 4000, 12000)  # the first round only shapes the proposal
GOOD_SE, HIGHEST_SE, HIGHEST_PARETO_K = 0.015, 0.03, 0.6
WORTH_GOOD_SE = 10_000  # the cost of a point, up to which the last round takes some milliseconds


class Weighted(NamedTuple):
    """The form's points with their weights, which sum to 1, and the log of its integral."""

    points: Array
    weights: Array
    estimate: Estimate

    @property
    def effective(self) -> float:
        return float(1 / (self.weights @ self.weights))


def importance_sample(form: Form, rng: np.random.Generator) -> Weighted | None:
    """None if the weights are too uneven.

    The hyperparameters and coefficients come from a Student t that is moved to match their
    moments. Effects, which the form has standardised given those, come from a standard normal.
    """
    count = min(form.size, len(form.hyperparameters) + form.model.coordinate_count)
    if count > MOST_LEADING or form.size > MOST_PARAMETERS:
        return None
    preconditioner = Preconditioner.fit(form)
    mean, shape = np.zeros(count), np.eye(count)
    for size in SIZES:
        proposal, points = multivariate_t(mean, shape, TAILS, seed=rng), np.empty((size, form.size))
        leading, rest = np.split(points, [count], axis=1)
        leading[:], rest[:] = proposal.rvs(size).reshape(size, -1), rng.standard_normal(rest.shape)
        logs = (
            np.vecdot(rest, rest) / 2 + HALF_LOG_TWO_PI * rest.shape[1] - proposal.logpdf(leading)
        )
        with np.errstate(all="ignore"):
            logs += preconditioner.density(points)[:, 0]

        logs = np.nan_to_num(logs, nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
        weights = np.exp(logs - (total := logsumexp(logs)))
        effective = 1 / (weights @ weights)
        se = np.sqrt(max(1 / effective - 1 / size, 0))
        if not effective > 3 * count:
            return None
        can_improve = size < SIZES[-1] and preconditioner.density.cost < WORTH_GOOD_SE
        if size > SIZES[0] and se <= (GOOD_SE if can_improve else HIGHEST_SE):
            with warnings.catch_warnings(action="ignore"):
                k = array_stats.psislw(-logs.clip(logs.max() - 700))[1]
            if k <= HIGHEST_PARETO_K or weights.max() < 10 / size:
                estimate = Estimate(float(total - np.log(size)), float(se))
                return Weighted(preconditioner.to_form(points), weights, estimate)
        trust = effective / (effective + 5 * count)
        covariance = np.cov(leading.T, aweights=weights).reshape(shape.shape)
        mean = mean + trust * (weights @ leading - mean)
        shape = shape + trust * (0.85 * covariance - shape)
    return None
