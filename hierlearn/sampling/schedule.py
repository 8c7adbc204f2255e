"""The runs that a fit makes: one that suits its kind of posterior, and more if that falls short.

Work is counted in operations of the machine, so that a seed gives the same draws on any computer.
"""

from dataclasses import replace

import numpy as np

from hierlearn import limits
from hierlearn.forms.choice import choose_form
from hierlearn.forms.concavity import is_log_concave, may_have_modes
from hierlearn.forms.form import Form
from hierlearn.forms.mode_search import MOST_MODES, find_modes
from hierlearn.forms.rivals import rival_modes
from hierlearn.model.model import Model
from hierlearn.parallel import on_one_blas_thread
from hierlearn.sampling import nuts
from hierlearn.sampling.diagnostics import Attempt
from hierlearn.sampling.nuts import CAREFUL_TARGET, PLAIN_TARGET, SHALLOW_TREE
from hierlearn.sampling.pilots import SHORTEST_PILOT, piloted
from hierlearn.sampling.posterior import Posterior
from hierlearn.sampling.sampler import Sampler, Start
from hierlearn.sampling.settings import Settings

COLLAPSED_TUNE = 100  # a few coordinates soon show their scales
ENOUGH_DRAWS_TO_MIX = 2000  # with fewer, the user has asked for speed
NEAR_R_HAT, GROSS_R_HAT = 1.03, 1.1
MOST_CONTINUED = 4  # times the first run's length
MANY_MODES = 5  # if so many peaks prove separate, so will those that were not followed up
MARGINAL_ESS, WANTED_ESS, AMPLE_ESS, MOST_THINNING = 500, 600, 2000, 32
MOST_RUNS, MANY_TIMES = 4, 8
SHORTER_STEPS = 3  # times, in each run that follows a divergence
MOST_WORK, MOST_TIMES_THE_FIRST = 3e11, 16  # all later runs together may take the greater


@on_one_blas_thread
def sample_posterior(model: Model, settings: Settings, form: Form | None = None) -> Posterior:
    run = settings.run(model.parameter_count, PLAIN_TARGET)
    sampler = Sampler(settings, np.random.default_rng(settings.seed))
    form = form or choose_form(model)
    if not form.size:
        return sampler.exact(form, run)
    forms = rival_modes(form)
    has_more = len(forms) > MOST_MODES
    if may_have_modes(form):
        forms[:1], has_more_peaks = find_modes(forms[0], sampler.rng, settings.n_jobs)
        has_more |= has_more_peaks
    if is_log_concave(form) and len(forms) == 1:
        start = Start.around(forms[0])
        if settings.target_accept is None and _is_long(run):
            run = replace(run, depth=SHALLOW_TREE)
        if settings.tune is None and form.is_collapsed:
            run = replace(run, tune=COLLAPSED_TUNE)
    else:
        run = settings.run(model.parameter_count, CAREFUL_TARGET)
        start = piloted(sampler, forms, run)
    if has_more and start.weights and len(start.targets) >= MANY_MODES:
        start = start._replace(weights=start.weights._replace(is_complete=False))
    return _until_converged(sampler, start, run)


def _until_converged(sampler: Sampler, start: Start, run: nuts.Run) -> Posterior:
    """Lengthen or restart the chains until they converge or the budget is spent."""
    best = last = sampler.attempt(start, run)
    budget = max(MOST_WORK, MOST_TIMES_THE_FIRST * _work(start, last))
    while True:
        work = _work(start, last)
        if again := _restart(run, last, work, budget):
            start, run = sampler.restart(start, last), again
            best, last = _better(best, last), sampler.attempt(start, run, last.diagnostics.attempts)
            budget -= _work(start, last)
        elif work <= budget and _should_lengthen(run, last, work):
            is_best, budget = best is last, budget - work
            last, run = sampler.doubled(start, run, last), replace(run, thin=2 * run.thin)
            best = last if is_best else best
        else:
            return _with_all_attempts(_better(best, last), last.diagnostics.attempts)


def _work(start: Start, posterior: Posterior) -> float:
    return nuts.work(start.targets[0].density, posterior.statistics["n_steps"])


def _better(earlier: Posterior, later: Posterior) -> Posterior:
    """The run that covers more modes or, failing that, the one that is nearer to convergence."""

    def rank(posterior: Posterior) -> tuple[int, float]:
        return -posterior.diagnostics.attempts[-1].modes, posterior.diagnostics.shortfall

    # A careful run that has not mixed has seen more than an earlier one that only just passed.
    if earlier.diagnostics.converged and not later.diagnostics.divergences:
        return later
    return min(later, earlier, key=rank)


def _with_all_attempts(kept: Posterior, attempts: tuple[Attempt, ...]) -> Posterior:
    """With the record of every run, in which its own comes last."""
    own = kept.diagnostics.attempts
    attempts = (*own[:-1], *attempts[len(own) :], own[-1])
    return replace(kept, diagnostics=replace(kept.diagnostics, attempts=attempts))


def _is_long(run: nuts.Run) -> bool:
    return run.chains * run.draws >= ENOUGH_DRAWS_TO_MIX


def _has_room_to_double(run: nuts.Run, posterior: Posterior) -> bool:
    stored = 2 * posterior.model.parameter_count * replace(run, thin=1).iterations * run.thin
    return 2 * run.thin <= MOST_THINNING and stored <= limits.STORED_NUMBERS


def _is_quick(work: float) -> bool:
    """Whether a run of this much work could be made many times as long within seconds."""
    return MANY_TIMES * work < nuts.QUICK_WORK


def _should_lengthen(run: nuts.Run, last: Posterior, work: float) -> bool:
    """Chains that were slow to mix go on until they have mixed with a margin."""
    found = last.diagnostics
    if last.settings.target_accept is not None or not _is_long(run) or found.divergences:
        return False
    margin = AMPLE_ESS if _is_quick(work) else WANTED_ESS
    is_enough = found.has_mixed and (run.thin == 1 or found.least_ess >= margin)
    return not is_enough and _has_room_to_double(run, last)


def _restart(run: nuts.Run, last: Posterior, work: float, budget: float) -> nuts.Run | None:
    """A run in new coordinates, if the last one diverged or the first one mixed poorly."""
    found, is_free = last.diagnostics, last.settings.target_accept is None
    is_first, ess = len(found.attempts) == 1, float(np.nan_to_num(found.least_ess, nan=1.0))
    is_cheap = SHORTER_STEPS * work * AMPLE_ESS / ess < nuts.QUICK_WORK
    # A costly run that nearly mixed is worth more than better coordinates would be.
    is_near_miss = found.max_r_hat <= NEAR_R_HAT and ess / run.thin * MOST_CONTINUED >= WANTED_ESS
    is_near_miss &= not is_cheap and run.thin < MOST_CONTINUED
    # A run that only just passes has often missed a long tail, so a quick one is made again.
    is_marginal = found.min_ess < MARGINAL_ESS and _is_quick(work)
    is_slow = is_free and _is_long(run) and (is_marginal or not found.has_mixed)
    is_split = run.draws >= SHORTEST_PILOT and not found.max_r_hat <= GROSS_R_HAT
    diverged = is_free and found.divergences > 0
    if not (diverged or (is_first and (is_split or (is_slow and not is_near_miss)))):
        return None

    step_cost = work / last.statistics["n_steps"].sum()
    run, work = replace(run, thin=1), work / run.thin
    # Warm-up seldom meets what makes a run diverge, so a higher target alone may not do. A longer
    # run of a hard posterior goes further into its tails, so it too takes shorter steps.
    if diverged or (is_free and (is_cheap or run.target_accept >= CAREFUL_TARGET)):
        times = SHORTER_STEPS if diverged or is_cheap else 2
        step = float(np.median(last.statistics["step_size"]))
        run, work = replace(run, largest_step=step / times), work * times
    if len(found.attempts) >= MOST_RUNS or (work > budget and not is_first):
        return None
    if is_free:
        run = replace(run, target_accept=1 - (1 - run.target_accept) / (4 if diverged else 2))
    if is_slow and 2 * work <= budget and _has_room_to_double(run, last):
        run = replace(run, thin=2)
    # However the new coordinates turn out, trajectories this long keep to the budget.
    steps = max(budget, work) / (step_cost * run.chains * run.draws * run.thin)
    return replace(run, depth=int(np.clip(np.log2(steps), SHALLOW_TREE, nuts.DEEPEST_TREE)))
