"""A null's integral relative to its full model's, by a bridge from one to the other.

Hundreds of skewed effects take a posterior far from any proposal, and make its own integral costly.
But once they are standardised a null has the same skew, which cancels in the ratio. With crossed
binary trials, this makes term tests three times as fast.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.special import expit

from hierlearn.arrays import Array
from hierlearn.constants import HALF_LOG_TWO_PI
from hierlearn.evidence.chains import FIRST_RUN, MARGIN, Chains
from hierlearn.evidence.importance import IMPOSSIBLE, Weighted
from hierlearn.evidence.integral import HIGHEST_SE, integrate
from hierlearn.forms.choice import choose_form
from hierlearn.forms.concavity import has_concave_likelihood, may_have_modes
from hierlearn.forms.form import Form
from hierlearn.forms.rivals import rival_modes
from hierlearn.forms.target import Target
from hierlearn.model.model import Model
from hierlearn.parallel import in_threads
from hierlearn.sampling.bridge import Estimate, solve
from hierlearn.sampling.posterior import Posterior

NULL_RUN = replace(FIRST_RUN, tune=50)  # it starts from the full model's draws


def may_be_paired(posterior: Posterior) -> bool:
    """Whether a fit's variants can have skewed effects, and yet need no search for modes."""
    model = posterior.model
    if model.is_linear_normal or model.has_given_priors or not model.effects:
        return False
    return has_concave_likelihood(model, posterior.draws[:1])


def log_bayes_factor(full: Chains, full_se: float, null: Model) -> Estimate | None:
    """None unless it is surer than two integrals would be whose errors are each `full_se`."""
    sampler, highest = full.sampler, min(math.sqrt(2) * full_se, HIGHEST_SE)

    def part(target: Target, beside: float) -> Weighted | None:
        first = _carried(full.points[:, -1], full.target.form, target.form, sampler.rng)[0]
        chains = Chains(target, sampler, first, NULL_RUN)

        def estimate() -> Estimate:
            full.extend(lambda: Estimate(0.0, 0.0), lambda _: chains.length)
            return solve(_log_ratios(chains, full), -_log_ratios(full, chains))

        def excess(found: Estimate) -> float:
            """Of the error over the highest, for this mode's share of the whole."""
            return float(found.se * expit(found.value - beside) / highest)

        def wanted(found: Estimate) -> float:
            length = MARGIN * chains.length * excess(found) ** 2
            return length if excess(found) > 1 and length <= chains.fit_length else 0.0

        found = chains.extend(estimate, wanted)
        return chains.weighted(found) if excess(found) <= 1 else None

    form = choose_form(null)
    if _layout(form) != _layout(full.target.form) or may_have_modes(form):
        return None
    found = integrate(rival_modes(form), sampler, part)
    if not (found and found.estimate.se <= highest):
        return None
    return Estimate(-found.estimate.value, found.estimate.se)


def _layout(form: Form) -> tuple[list[str], int]:
    """Its hyperparameters, which the coefficients follow, and the number of effects after those."""
    names = [hyperparameter.name for hyperparameter in form.hyperparameters]
    return names, form.size - len(names) - form.model.coordinate_count


def _carried(
    points: Array, source: Form, to: Form, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Map draws into the other model's space, and give the log of the correction to their density.

    Variances and effects are kept, and the coefficients are drawn anew from N(0, I).
    """
    ends = np.cumsum([len(source.hyperparameters), source.model.coordinate_count])
    leading, old, effects = np.split(points, ends, axis=1)
    new = rng.standard_normal((len(points), to.model.coordinate_count))
    logs = [(-(x**2) / 2 - HALF_LOG_TWO_PI).sum(axis=1) for x in (new, old)]
    return np.hstack([leading, new, effects]), logs[0] - logs[1]


def _log_ratios(own: Chains, other: Chains) -> Array:
    """At the first's points, of its density to the second's, by chain."""
    ours, theirs, sampler = own.target.density, other.target.density, own.sampler

    def of_chunk(job: tuple[Array, int]) -> Array:
        rng = np.random.default_rng(job[1])
        carried, logs = _carried(job[0], own.target.form, other.target.form, rng)
        there = np.nan_to_num(theirs(carried)[:, 0], nan=IMPOSSIBLE, neginf=IMPOSSIBLE)
        return np.asarray(ours(job[0])[:, 0] + logs - there)

    chunks = np.array_split(own.joined, own.length // 25)
    jobs = zip(chunks, sampler.rng.integers(2**63, size=len(chunks)), strict=True)
    found = in_threads(of_chunk, jobs, sampler.settings.n_jobs)
    return np.concatenate(list(found)).reshape(-1, own.length)
