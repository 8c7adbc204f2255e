"""The integral of a posterior: a bridge from chains to a proposal, or the proposal alone."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from hierlearn.evidence.chains import MARGIN, Chains
from hierlearn.evidence.importance import FAIR_SE, GOOD_SE, ImportanceSampler, Weighted
from hierlearn.forms.form import Form
from hierlearn.forms.mode_search import MOST_MODES
from hierlearn.forms.preconditioner import Preconditioner
from hierlearn.forms.target import Target
from hierlearn.model.draws import Draws
from hierlearn.sampling.bridge import Estimate, solve
from hierlearn.sampling.nuts import QUICK_WORK
from hierlearn.sampling.sampler import Sampler

HIGHEST_SE = 0.5  # beyond which an integral is unreliable
PROPOSALS_PER_DRAW = 4
DRAWS_TO_APPROXIMATE = 32
MOMENT = QUICK_WORK / 10

type Method = Callable[[Target, float], Weighted | None]  # given the log of the earlier parts' sum
type Shortcut = Callable[[Chains, float], bool]


def bridged(chains: Chains, importance: ImportanceSampler) -> Estimate:
    """From chains that grow for as long as a smaller error is worth the work."""
    return chains.extend(partial(_estimate, chains, importance), partial(_worth_reaching, chains))


def _estimate(chains: Chains, importance: ImportanceSampler) -> Estimate:
    count = PROPOSALS_PER_DRAW * chains.run.chains * min(chains.length, chains.fit_length)
    return solve(*importance.log_ratios(chains.points, count))


def _worth_reaching(chains: Chains, found: Estimate) -> float:
    """A reliable result is worth the whole budget, a fair one a fit, and a good one a moment."""
    # The error of chains that had to be thinned is less sure, and so worth some seconds.
    affordable = (MOMENT if chains.run.thin == 1 else QUICK_WORK) / chains.work
    for goal, longest in (
        (HIGHEST_SE, math.inf),
        (GOOD_SE, chains.length + affordable * (affordable > chains.fit_length)),
        (FAIR_SE, chains.fit_length * (not chains.fitted.size)),
    ):
        if found.se > goal and longest > chains.length:
            return min(MARGIN * chains.length * max(found.se / goal, MARGIN) ** 2, longest)
    return 0.0


def own_integral(
    sampler: Sampler, shortcut: Shortcut | None, target: Target, beside: float
) -> Weighted | None:
    """By importance sampling or else by chains, which also go where the proposal seldom does.

    If chains of a fit's length would not do, `shortcut` is told of them and of the error that they
    would reach. It says whether it has made a good estimate needless.
    """
    importance = ImportanceSampler(target, sampler.rng, sampler.settings.n_jobs)
    if weighted := importance.weighted(beside):
        return weighted
    chains = Chains(target, sampler, importance.random_point)
    found = chains.extend(partial(_estimate, chains, importance), lambda _: 0.0)
    if math.isnan(found.value):
        return None
    reachable = found.se * math.sqrt(min(chains.length / chains.fit_length, 1))
    if shortcut and reachable > FAIR_SE and not target.partition and shortcut(chains, reachable):
        return chains.weighted(found)
    found = bridged(chains, importance) if _worth_reaching(chains, found) else found
    return chains.weighted(found) if found.se <= HIGHEST_SE else None


class Integral(NamedTuple):
    """`draws` makes posterior draws, which are worth so many `effective` independent ones."""

    estimate: Estimate
    draws: Callable[[], Draws]
    effective: float


def integrate(forms: list[Form], sampler: Sampler, method: Method) -> Integral | None:
    """Without a fit: the sum over each mode's part, or None if they are too many or one fails."""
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
