"""The marginal likelihood of a form whose modes are known, without a fit."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from hierlearn.comparison.marginal import DRAWS_TO_APPROXIMATE
from hierlearn.forms.form import Form
from hierlearn.forms.mode_search import MOST_MODES
from hierlearn.forms.preconditioner import Preconditioner
from hierlearn.forms.target import Target
from hierlearn.model.draws import Draws
from hierlearn.sampling.importance import Weighted
from hierlearn.sampling.ratios import Estimate
from hierlearn.sampling.sampler import Sampler


class Integral(NamedTuple):
    """`draws` makes posterior draws, which are worth so many `effective` independent ones."""

    estimate: Estimate
    draws: Callable[[], Draws]
    effective: float


type Method = Callable[[Target, float], Weighted | None]  # given the log of the earlier parts' sum


def integrate(forms: list[Form], sampler: Sampler, method: Method) -> Integral | None:
    """The sum over each mode's part, or None if they are too many or the method fails on one."""
    if len(forms) > MOST_MODES:
        return None
    rng, settings = sampler.rng, sampler.settings
    parts: list[Weighted] = []
    for target in Target.parts([Preconditioner.fit(_averaged(form)) for form in forms], rng):
        if not (part := method(target, np.logaddexp.reduce([x.estimate.value for x in parts]))):
            return None
        parts.append(part)
    values, errors = np.transpose([part.estimate for part in parts])
    shares, count = softmax(values), settings.draws * settings.chains

    def draws() -> Draws:
        counts = rng.multinomial(count, shares)
        return Draws.joined([x.draws(n, rng) for x, n in zip(parts, counts, strict=True) if n])

    noise = shares**2 @ [1 / part.effective for part in parts] + 1 / count
    estimate = Estimate(float(logsumexp(values)), math.hypot(*shares * errors))
    return Integral(estimate, draws, float(1 / noise))


def _averaged(form: Form) -> Form:
    """With the likelihood's curvature taken at more points than chains have any need for."""
    if form.model.is_linear_normal:  # its curvature is the same everywhere
        return form
    # Drawn from the last effect back, so that a null and its full model have the same noise.
    rng = np.random.default_rng(0)
    moves = rng.standard_normal((form.size, DRAWS_TO_APPROXIMATE // 2))[::-1].T
    moves /= np.sqrt((moves**2).mean(axis=0))
    moves[:, : len(form.hyperparameters)] = 0
    return form.refined(form.expand(form.mode + np.vstack([moves, -moves]), rng))
