"""The marginal likelihood of one posterior."""

from dataclasses import replace

import numpy as np

from hierlearn.arrays import Array, spaced
from hierlearn.comparison.bridge import Estimate, bridge_sample
from hierlearn.comparison.results import MarginalLikelihood
from hierlearn.forms.choice import choose_form
from hierlearn.forms.form import Form
from hierlearn.forms.preconditioner import Preconditioner
from hierlearn.limits import STORED_NUMBERS
from hierlearn.parallel import on_one_blas_thread
from hierlearn.sampling import retries
from hierlearn.sampling.nuts import Run
from hierlearn.sampling.posterior import Posterior, sample_density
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
    # The bridge keeps the second half of each chain apart from whatever shapes its proposal.
    early = np.flatnonzero(np.arange(draws.count) % settings.draws < settings.draws // 2)
    form = form or choose_form(model, draws[spaced(early, DRAWS_TO_APPROXIMATE)])
    rng, problem = posterior.generator("bridge"), posterior.problem
    points = form.locate(draws, rng)
    if not form.size:
        return MarginalLikelihood(float(form.density(points[0])[0]), 0.0)
    is_short = settings.draws < FEWEST_DRAWS
    preconditioner = Preconditioner.fit(form, None if is_short else points[early])
    run = Run(max(settings.draws, FEWEST_DRAWS), 2 * DEFAULT_TUNE, settings.chains, 0.9)
    if not is_short:  # as careful as the fit had to be
        run = replace(run, largest_step=float(posterior.statistics["step_size"].max()))

    def bridge(points: Array) -> Estimate:
        by_chain = points.reshape(settings.chains, -1, form.size)
        dense = len(form.hyperparameters) + model.coordinate_count
        proposals = PROPOSALS_PER_DRAW * len(points)
        return bridge_sample(
            lambda x: preconditioner.density(x)[:, 0], by_chain, dense, proposals, rng
        )

    def sampled(run: Run) -> tuple[Estimate, bool]:
        points, statistics = sample_density(
            settings, rng, preconditioner.density, preconditioner.start, run
        )
        return bridge(points), bool(statistics["diverging"].any())

    estimate, diverged = (
        sampled(run) if is_short else (bridge(preconditioner.from_form(points)), False)
    )
    work = retries.work(preconditioner.density, posterior.statistics["n_steps"]) / draws.count
    # Plain runs could miss the modes that tempering crossed between.
    for _ in range(0 if posterior.is_tempered else MOST_EXTENSIONS):
        run = replace(run, draws=3 * run.draws)
        wanted = GOOD_SE if 4 * run.iterations * work < retries.QUICK_WORK else HIGHEST_SE
        if estimate.se <= wanted or run.iterations * form.size > STORED_NUMBERS / 4:
            break
        longer, has_diverged = sampled(run)
        if has_diverged:
            run = replace(run, largest_step=run.largest_step / 2)
        if not has_diverged or estimate.se > HIGHEST_SE:
            estimate, diverged = longer, has_diverged
    return MarginalLikelihood(*estimate, problem=problem or _problem(estimate, diverged, form))


def _problem(estimate: Estimate, diverged: bool, form: Form) -> str | None:
    if not estimate.se <= HIGHEST_SE:
        return (
            f"Its standard error is {estimate.se:.2g}, because the posterior of {form.size:,} "
            "parameters is far from normal. Raise draws, or use loo."
        )
    return "The further draws that it took had divergences. Raise draws." if diverged else None
