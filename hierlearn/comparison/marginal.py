"""The marginal likelihood of one posterior."""

from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from hierlearn.arrays import Array, spaced
from hierlearn.comparison.bridge import bridge_sample
from hierlearn.comparison.results import MarginalLikelihood
from hierlearn.forms.choice import choose_form
from hierlearn.forms.form import Form
from hierlearn.forms.preconditioner import Preconditioner
from hierlearn.forms.target import Target
from hierlearn.limits import STORED_NUMBERS
from hierlearn.parallel import on_one_blas_thread
from hierlearn.sampling import nuts
from hierlearn.sampling.nuts import Run
from hierlearn.sampling.posterior import Posterior
from hierlearn.sampling.ratios import Estimate
from hierlearn.sampling.sampler import Sampler
from hierlearn.sampling.settings import DEFAULT_TUNE

GOOD_SE = 0.02  # worth a few more seconds to reach
HIGHEST_SE = 0.5  # worth a longer run than the fit's to reach
EXTENSIONS = (1, 3)  # further draws, as multiples of those so far
EASY_FIT_THRIFT = 12  # its error is well known, and so worth this many times less work
FEWEST_DRAWS = 200
DRAWS_TO_APPROXIMATE = 32


@on_one_blas_thread
def marginal_likelihood(posterior: Posterior, form: Form | None = None) -> MarginalLikelihood:
    model, settings, draws = posterior.model, posterior.settings, posterior.draws
    model.training.require_whole("Bayes factor")
    if modes := posterior.diagnostics.modes:  # weighing them has integrated each
        value, se = float(logsumexp(modes.log_masses)), modes.total_error
        return MarginalLikelihood(value, se, problem=posterior.problem or _imprecision(se))
    # The bridge keeps the later draws of each chain apart from whatever shapes its proposal.
    early = np.flatnonzero(np.arange(draws.count) % settings.draws < settings.draws // 2)
    form = form or choose_form(model, draws[spaced(early, DRAWS_TO_APPROXIMATE)])
    rng = posterior.generator("bridge")
    if not form.size:
        return MarginalLikelihood(float(form.density(np.zeros(1))[0]), 0.0)
    points, is_short = form.locate(draws, rng), settings.draws < FEWEST_DRAWS
    target = Target(Preconditioner.fit(form, None if is_short else points[early]))
    run = Run(max(settings.draws, FEWEST_DRAWS), 2 * DEFAULT_TUNE, settings.chains, 0.9)
    attempts, n_steps = posterior.diagnostics.attempts, posterior.statistics["n_steps"]
    if not is_short:  # as careful as the fit had to be
        thin, step = attempts[-1].thin if attempts else 1, posterior.statistics["step_size"].max()
        depth = 3 + int(np.log2(n_steps.mean() / thin + 1))
        run = replace(run, thin=thin, depth=depth, largest_step=float(step))
    first_half, dense = run.draws // 2, len(form.hyperparameters) + model.coordinate_count

    def bridge(points: Array) -> Estimate:
        shaping = max(first_half, points.shape[1] // 4)
        return bridge_sample(
            lambda x: target.density(x)[:, 0], points, shaping, dense, rng, settings.n_jobs
        )

    def sampled(first: nuts.FirstPoints, run: Run) -> tuple[Array, bool]:
        points, statistics = Sampler(settings, rng).run(target.density, first, run)
        return points.reshape(settings.chains, -1, form.size), bool(statistics["diverging"].any())

    diverged = False
    if is_short:
        points, diverged = sampled(target.start, run)
    else:
        points = target.preconditioner.from_form(points).reshape(settings.chains, -1, form.size)
    estimate, work = bridge(points), nuts.work(target.density, n_steps) / settings.draws
    # Plain runs could miss the modes of a version 1 fit that was tempered.
    for times in () if "heat" in posterior.statistics else EXTENSIONS:
        run = replace(run, draws=times * points.shape[1])
        cost = work * run.draws * (EASY_FIT_THRIFT if run.thin == 1 else 1)
        wanted = GOOD_SE if cost < nuts.QUICK_WORK else HIGHEST_SE
        if estimate.se <= wanted or run.iterations * form.size > STORED_NUMBERS / 4:
            break
        more, has_diverged = sampled(points[:, -1], run)
        if has_diverged:
            run = replace(run, largest_step=run.largest_step / 2)
        if not has_diverged or estimate.se > HIGHEST_SE:
            points, diverged = np.hstack([points, more]), diverged or has_diverged
            estimate = bridge(points)
    divergence = (
        "The further draws that it took had divergences. Raise draws." if diverged else None
    )
    return MarginalLikelihood(
        *estimate, problem=posterior.problem or _imprecision(estimate.se) or divergence
    )


def _imprecision(se: float) -> str | None:
    if se <= HIGHEST_SE:
        return None
    return (
        f"Its standard error is {se:.2g}, because the posterior is far from normal. "
        "Raise draws, or use loo."
    )
