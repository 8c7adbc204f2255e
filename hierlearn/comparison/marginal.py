"""The marginal likelihood of one posterior."""

from dataclasses import replace

from hierlearn.comparison.results import MarginalLikelihood
from hierlearn.criteria.bridge import bridge_sample
from hierlearn.graph.choice import choose_form
from hierlearn.graph.form import Form
from hierlearn.limits import STORED_NUMBERS
from hierlearn.parallel import on_one_blas_thread
from hierlearn.sampling import retries
from hierlearn.sampling.nuts import Run
from hierlearn.sampling.posterior import Posterior, sample_density
from hierlearn.sampling.settings import DEFAULT_TUNE
from hierlearn.sampling.warp import Warp

GOOD_SE = 0.02  # worth a few more seconds to reach
HIGHEST_SE = 0.5  # worth a longer run than the fit's to reach
MOST_EXTENSIONS = 2
FEWEST_DRAWS = 200
PROPOSALS_PER_DRAW = 4


@on_one_blas_thread
def marginal_likelihood(posterior: Posterior, form: Form | None = None) -> MarginalLikelihood:
    model, settings = posterior.model, posterior.settings
    form = form or choose_form(model, posterior.draws)
    rng, problem = posterior.generator("bridge"), posterior.problem
    points = form.locate(posterior.draws, rng)
    if not form.size:
        return MarginalLikelihood(float(form.density(points[0])[0]), 0.0)
    by_chain = (settings.chains, -1, form.size)
    run = Run(max(settings.draws, FEWEST_DRAWS), 2 * DEFAULT_TUNE, settings.chains, 0.9)
    if settings.draws < FEWEST_DRAWS:
        warp = Warp.fit(form)
        points = sample_density(settings, rng, warp.density, warp.start, run)[0]
    else:
        # The bridge keeps the second half of each chain apart from whatever shapes its proposal.
        warp = Warp.fit(
            form, points.reshape(by_chain)[:, : settings.draws // 2].reshape(-1, form.size)
        )
        points = warp.from_form(points)
    dense = len(form.hyperparameters) + model.coordinate_count
    work = retries.work(warp.density, posterior.statistics["n_steps"]) / posterior.draws.count
    # Plain runs could miss the modes that tempering crossed between.
    for extensions_left in reversed(range(1 if posterior.is_tempered else MOST_EXTENSIONS + 1)):
        value, se = bridge_sample(
            lambda x: warp.density(x)[:, 0],
            points.reshape(by_chain),
            dense,
            PROPOSALS_PER_DRAW * len(points),
            rng,
        )
        run = replace(run, draws=3 * run.draws)
        last = not extensions_left or run.iterations * form.size > STORED_NUMBERS / 4
        if last or se <= (
            GOOD_SE if 4 * run.iterations * work < retries.QUICK_WORK else HIGHEST_SE
        ):
            break
        points = sample_density(settings, rng, warp.density, warp.start, run)[0]
    if not se <= HIGHEST_SE:
        problem = problem or (
            f"Its standard error is {se:.2g} after {len(points):,} draws, because the posterior "
            f"of {form.size:,} parameters is far from normal. Raise draws, or use loo."
        )
    return MarginalLikelihood(value, se, problem=problem)
