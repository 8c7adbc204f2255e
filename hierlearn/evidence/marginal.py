"""The marginal likelihood of a fit."""

from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from hierlearn.arrays import spaced
from hierlearn.evidence.chains import FIRST_RUN, Chains
from hierlearn.evidence.importance import ImportanceSampler
from hierlearn.evidence.integral import DRAWS_TO_APPROXIMATE, HIGHEST_SE, bridged
from hierlearn.evidence.results import MarginalLikelihood
from hierlearn.forms.choice import choose_form
from hierlearn.forms.form import Form
from hierlearn.forms.preconditioner import Preconditioner
from hierlearn.forms.target import Target
from hierlearn.parallel import on_one_blas_thread
from hierlearn.sampling import nuts
from hierlearn.sampling.bridge import Estimate
from hierlearn.sampling.posterior import Posterior
from hierlearn.sampling.sampler import Sampler
from hierlearn.sampling.settings import DEFAULT_TUNE

FEWEST_DRAWS = 200  # in a chain, from which a proposal can be shaped


@on_one_blas_thread
def marginal_likelihood(posterior: Posterior, form: Form | None = None) -> MarginalLikelihood:
    posterior.model.training.require_whole("Bayes factor")
    if modes := posterior.diagnostics.modes:  # weighing them has integrated each
        value, se = float(logsumexp(modes.log_masses)), modes.total_error
    else:
        value, se = _estimate(posterior, form)
    imprecision = (
        f"Its standard error is {se:.2g}, because the posterior is far from normal. "
        "Raise draws, or use loo."
    )
    problem = posterior.problem or (None if se <= HIGHEST_SE else imprecision)
    return MarginalLikelihood(value, se, problem=problem)


def _estimate(posterior: Posterior, form: Form | None) -> Estimate:
    """The first half of each chain shapes the proposal. Bridging those draws would bias it."""
    settings, draws, rng = posterior.settings, posterior.draws, posterior.generator("bridge")
    is_early = np.arange(draws.count) % settings.draws < settings.draws // 2
    some = draws[spaced(np.flatnonzero(is_early), DRAWS_TO_APPROXIMATE)]
    form, sampler = form or choose_form(posterior.model, some), Sampler(settings, rng)
    if not form.size:
        return Estimate(float(form.density(np.zeros(1))[0]), 0.0)
    if settings.draws < FEWEST_DRAWS:
        importance = ImportanceSampler(
            target := Target(Preconditioner.fit(form)), rng, settings.n_jobs
        )
        return bridged(Chains(target, sampler, importance.random_point), importance)
    points = form.locate(draws, rng)
    target = Target(Preconditioner.fit(form, points[is_early]))
    points = target.preconditioner.from_form(points)
    importance = ImportanceSampler(target, rng, settings.n_jobs, points[is_early])
    later = points[~is_early].reshape(settings.chains, -1, form.size)
    work = nuts.work(target.density, posterior.statistics["n_steps"]) / settings.draws
    chains = Chains(target, sampler, later[:, -1], _as_careful_as(posterior), later, work)
    if "heat" in posterior.statistics:  # plain runs could miss a tempered version 1 fit's modes
        chains.runs_left = 0
    return bridged(chains, importance)


def _as_careful_as(posterior: Posterior) -> nuts.Run:
    attempts, statistics = posterior.diagnostics.attempts, posterior.statistics
    thin = attempts[-1].thin if attempts else 1
    return replace(
        FIRST_RUN,
        tune=2 * DEFAULT_TUNE,
        chains=posterior.settings.chains,
        target_accept=0.9,
        thin=thin,
        depth=3 + int(np.log2(statistics["n_steps"].mean() / thin + 1)),
        largest_step=float(statistics["step_size"].max()),
    )
