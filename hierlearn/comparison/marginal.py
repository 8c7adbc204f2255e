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
MOST_EXTENSIONS = 2
FEWEST_DRAWS = 200
PROPOSALS_PER_DRAW = 4
DRAWS_TO_APPROXIMATE = 32


@on_one_blas_thread
def marginal_likelihood(posterior: Posterior, form: Form | None = None) -> MarginalLikelihood:
    model, settings, draws = posterior.model, posterior.settings, posterior.draws
    model.training.require_whole("Bayes factor")
    if modes := posterior.diagnostics.modes:  # weighing them has integrated each
        value, se = float(logsumexp(modes.log_masses)), modes.total_error
        return MarginalLikelihood(value, se, problem=posterior.problem or _imprecision(se))
    # The bridge keeps the second half of each chain apart from whatever shapes its proposal.
    early = np.flatnonzero(np.arange(draws.count) % settings.draws < settings.draws // 2)
    form = form or choose_form(model, draws[spaced(early, DRAWS_TO_APPROXIMATE)])
    rng = posterior.generator("bridge")
    if not form.size:
        return MarginalLikelihood(float(form.density(np.zeros(1))[0]), 0.0)
    points, is_short = form.locate(draws, rng), settings.draws < FEWEST_DRAWS
    target = Target(Preconditioner.fit(form, None if is_short else points[early]))
    run = Run(max(settings.draws, FEWEST_DRAWS), 2 * DEFAULT_TUNE, settings.chains, 0.9)
    if not is_short:  # as careful as the fit had to be
        run = replace(run, largest_step=float(posterior.statistics["step_size"].max()))
        run = replace(run, depth=3 + int(np.log2(posterior.statistics["n_steps"].mean() + 1)))

    def bridge(points: Array) -> Estimate:
        by_chain = points.reshape(settings.chains, -1, form.size)
        dense = len(form.hyperparameters) + model.coordinate_count
        proposals = PROPOSALS_PER_DRAW * len(points)
        return bridge_sample(
            lambda x: target.density(x)[:, 0], by_chain, dense, proposals, rng, settings.n_jobs
        )

    def sampled(run: Run) -> tuple[Estimate, bool]:
        points, statistics = Sampler(settings, rng).run(target.density, first, run)
        return bridge(points), bool(statistics["diverging"].any())

    points = target.preconditioner.from_form(points)
    first = target.start if is_short else points[settings.draws - 1 :: settings.draws]
    estimate, diverged = sampled(run) if is_short else (bridge(points), False)
    work = nuts.work(target.density, posterior.statistics["n_steps"]) / draws.count
    # Plain runs could miss the modes of a version 1 fit that was tempered.
    for _ in range(0 if "heat" in posterior.statistics else MOST_EXTENSIONS):
        run = replace(run, draws=3 * run.draws)
        wanted = GOOD_SE if 4 * run.iterations * work < nuts.QUICK_WORK else HIGHEST_SE
        if estimate.se <= wanted or run.iterations * form.size > STORED_NUMBERS / 4:
            break
        longer, has_diverged = sampled(run)
        if has_diverged:
            run = replace(run, largest_step=run.largest_step / 2)
        if (not has_diverged and longer.se < estimate.se) or estimate.se > HIGHEST_SE:
            estimate, diverged = longer, has_diverged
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
