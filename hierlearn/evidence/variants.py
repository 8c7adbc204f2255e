"""The marginal likelihood of a model that the user did not fit, by the quickest sound route."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from hierlearn.evidence.integral import Shortcut, integrate, own_integral
from hierlearn.evidence.marginal import marginal_likelihood
from hierlearn.evidence.results import MarginalLikelihood
from hierlearn.forms.choice import choose_form
from hierlearn.forms.concavity import may_have_modes
from hierlearn.forms.rivals import rival_modes
from hierlearn.model.draws import Draws
from hierlearn.model.model import Model
from hierlearn.parallel import on_one_blas_thread
from hierlearn.prediction.predictive import log_likelihood
from hierlearn.sampling.posterior import Posterior
from hierlearn.sampling.sampler import Sampler
from hierlearn.sampling.schedule import sample_posterior
from hierlearn.sampling.settings import Settings

GRADIENTS_IN_AN_INTEGRAL = 3000  # or points without a gradient that take as long


class Evidence(NamedTuple):
    """`draws` makes posterior draws, which are worth so many `effective` independent ones."""

    model: Model
    marginal: MarginalLikelihood
    draws: Callable[[], Draws]
    effective: float

    @classmethod
    def of(cls, posterior: Posterior) -> Evidence:
        marginal = marginal_likelihood(posterior)
        return cls(posterior.model, marginal, lambda: posterior.draws, posterior.effective_draws)


@on_one_blas_thread
def evidence(
    model: Model, settings: Settings, seed: int, shortcut: Shortcut | None = None
) -> Evidence:
    if not model.parameter_count:
        nothing = Draws.from_reported(model, 1, {}, model.coefficients(np.empty((0, 1))), [])
        marginal = MarginalLikelihood(log_likelihood(model, nothing), 0.0)
        return Evidence(model, marginal, lambda: nothing, math.inf)
    form = choose_form(model, gradients=GRADIENTS_IN_AN_INTEGRAL)
    settings = replace(settings, seed=seed, verbose=False)
    if not form.size or may_have_modes(form):  # only a fit looks for those
        return Evidence.of(sample_posterior(model, settings, form))
    forms, sampler = rival_modes(form), Sampler(settings, np.random.default_rng(seed))
    if found := integrate(forms, sampler, partial(own_integral, sampler, shortcut)):
        return Evidence(model, MarginalLikelihood(*found.estimate), found.draws, found.effective)
    return Evidence.of(sample_posterior(model, settings, forms[0]))


def has_these_priors(posterior: Posterior, model: Model) -> bool:
    fitted, some = posterior.model, posterior.draws[:3]
    if model.specification.priors != fitted.specification.priors or model.names != fitted.names:
        return False
    return bool(np.allclose(some.log_prior(model), some.log_prior(fitted)))


def evidence_beside(
    posterior: Posterior, model: Model, purpose: str, shortcut: Shortcut | None = None
) -> Evidence:
    """Of a variant of a fitted model, which may be that very model."""
    if has_these_priors(posterior, model):
        return Evidence.of(posterior)
    seed = int(posterior.generator(purpose).integers(2**31))
    return evidence(model, posterior.settings, seed, shortcut)
