"""The marginal likelihood of a form whose modes are known, without a fit."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from hierlearn.arrays import Array
from hierlearn.comparison.marginal import DRAWS_TO_APPROXIMATE
from hierlearn.comparison.short_chains import bridge_to_chains
from hierlearn.forms.form import Form
from hierlearn.forms.preconditioner import Preconditioner
from hierlearn.forms.target import Partition, Target
from hierlearn.model.draws import Draws
from hierlearn.sampling.importance import ImportanceSampler, Weighted
from hierlearn.sampling.ratios import Estimate
from hierlearn.sampling.sampler import Sampler

POINTS_TO_PART = 200


class Integral(NamedTuple):
    """`draws` makes posterior draws, which are worth so many `effective` independent ones."""

    estimate: Estimate
    draws: Callable[[], Draws]
    effective: float


def integrate(forms: list[Form], sampler: Sampler) -> Integral | None:
    """The sum over each mode's part, or None if one of them needs a fit."""
    rng, settings = sampler.rng, sampler.settings
    parts: list[Weighted] = []
    for target in _targets([_averaged(form, rng) for form in forms], rng):
        importance = ImportanceSampler(target, rng, settings.n_jobs)
        beside = np.logaddexp.reduce([part.estimate.value for part in parts])
        if not (part := importance.weighted(beside) or bridge_to_chains(importance, sampler)):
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


def _averaged(form: Form, rng: np.random.Generator) -> Form:
    """With the likelihood's curvature taken at more points than chains have any need for."""
    if form.model.is_linear_normal:  # its curvature is the same everywhere
        return form
    moves = rng.standard_normal((DRAWS_TO_APPROXIMATE // 2, form.size))
    moves /= np.sqrt((moves**2).mean(axis=0))
    moves[:, : len(form.hyperparameters)] = 0
    return form.refined(form.expand(form.mode + np.vstack([moves, -moves]), rng))


def _targets(forms: list[Form], rng: np.random.Generator) -> list[Target]:
    preconditioners = [Preconditioner.fit(form) for form in forms]

    def typical(each: Preconditioner) -> Array:
        points = rng.standard_normal((POINTS_TO_PART, each.form.size))
        return each.form.joint_points(each.to_form(points))

    partition = Partition.fit([*map(typical, preconditioners)]) if len(forms) > 1 else None
    return [Target(each, partition, mode) for mode, each in enumerate(preconditioners)]
