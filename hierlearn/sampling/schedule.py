"""The runs that a fit makes: one that suits its kind of posterior, and at most one more.

Work is counted in operations of the machine, so that a seed gives the same draws on any computer.
"""

from dataclasses import replace

import numpy as np

from hierlearn import limits
from hierlearn.engine.program import Program
from hierlearn.forms.choice import choose_form
from hierlearn.forms.concavity import is_log_concave, may_have_modes
from hierlearn.forms.form import Form
from hierlearn.forms.mode_search import MOST_MODES, find_modes
from hierlearn.forms.rivals import rival_modes
from hierlearn.model.model import Model
from hierlearn.parallel import on_one_blas_thread
from hierlearn.sampling import nuts
from hierlearn.sampling.diagnostics import LOWEST_ESS, Attempt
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
MARGINAL_ESS, WANTED_ESS, AMPLE_ESS, MOST_THINNING = 500, 600, 2000, 16
MOST_WORK, MOST_TIMES_THE_FIRST = 1.5e11, 8  # the second run may take the greater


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
    first, density = sampler.attempt(start, run), start.targets[0].density
    while _is_near_miss(run, first, density):
        first, run = sampler.doubled(start, run, first), replace(run, thin=2 * run.thin)
    second = second_run(run, first, density)
    if second is None:
        return first
    return _long_enough(sampler, sampler.restart(start, first), second, first.diagnostics.attempts)


def _is_near_miss(run: nuts.Run, first: Posterior, density: Program) -> bool:
    """Then the first run's draws are worth adding to, unless better ones are quick to make."""
    found = first.diagnostics
    if found.divergences or first.settings.target_accept is not None or not _is_long(run):
        return False
    if found.has_mixed and (run.thin == 1 or found.least_ess >= WANTED_ESS):
        return False
    return (
        found.max_r_hat <= NEAR_R_HAT
        and found.least_ess / run.thin * MOST_CONTINUED >= WANTED_ESS
        and 2 * run.thin <= min(MOST_CONTINUED, _room(run, first))
        and not _is_cheap(first, density)
    )


def _room(run: nuts.Run, first: Posterior) -> int:
    """How many times its unthinned length can be stored."""
    return limits.STORED_NUMBERS // (first.model.parameter_count * replace(run, thin=1).iterations)


def _is_cheap(first: Posterior, density: Program) -> bool:
    """Whether an ample ESS is quick to reach, even with steps a third as long."""
    ess = np.nan_to_num(first.diagnostics.least_ess, nan=1.0)
    spent = nuts.work(density, first.statistics["n_steps"])
    return bool(3 * spent * AMPLE_ESS / ess < nuts.QUICK_WORK)


def _long_enough(
    sampler: Sampler, start: Start, longest: nuts.Run, earlier: tuple[Attempt, ...]
) -> Posterior:
    """Doubles until it has mixed with a margin. A poor run says little of how long that takes."""
    run = replace(longest, thin=longest.thin >> max(longest.thin.bit_length() - 2, 0))
    posterior = sampler.attempt(start, run, earlier)
    while True:
        found = posterior.diagnostics
        spent = nuts.work(start.targets[0].density, posterior.statistics["n_steps"])
        if 2 * run.thin <= longest.thin:
            wanted = AMPLE_ESS if MOST_TIMES_THE_FIRST * spent < nuts.QUICK_WORK else WANTED_ESS
            is_done = found.has_mixed and found.least_ess >= wanted
        else:  # one doubling past the usual most, where that should do and the budget allows it
            is_near = not found.has_mixed and 2 * found.least_ess >= LOWEST_ESS
            is_done = not (is_near and run.thin == MOST_THINNING and 2 * spent <= MOST_WORK)
        if is_done:
            return posterior
        posterior, run = sampler.doubled(start, run, posterior), replace(run, thin=2 * run.thin)


def _is_long(run: nuts.Run) -> bool:
    return run.chains * run.draws >= ENOUGH_DRAWS_TO_MIX


def second_run(run: nuts.Run, first: Posterior, density: Program) -> nuts.Run | None:
    """Room for longer chains after slow mixing, and smaller steps after a divergence."""
    found, is_free = first.diagnostics, first.settings.target_accept is None
    diverged = is_free and found.divergences > 0
    spent = nuts.work(density, first.statistics["n_steps"])
    # A run that only just passes has often missed a long tail, so a quick one is made again.
    is_marginal = found.min_ess < MARGINAL_ESS and MOST_TIMES_THE_FIRST * spent < nuts.QUICK_WORK
    is_slow = is_free and _is_long(run) and (is_marginal or not found.has_mixed)
    is_split = run.draws >= SHORTEST_PILOT and not found.max_r_hat <= GROSS_R_HAT
    if not (diverged or is_slow or is_split):
        return None
    budget = max(MOST_WORK, MOST_TIMES_THE_FIRST * spent)
    is_cheap, spent = _is_cheap(first, density), spent / run.thin
    # Warm-up seldom meets what makes a run diverge, so a higher target alone may not do. A longer
    # run of a hard posterior goes further into its tails, so it too takes smaller steps.
    if diverged or (is_free and (is_cheap or run.target_accept >= CAREFUL_TARGET)):
        step = float(np.median(first.statistics["step_size"]))
        times = 4 if diverged and is_slow else 3 if diverged or is_cheap else 2
        run, spent = replace(run, largest_step=step / times), spent * times
    if is_free:
        run = replace(run, target_accept=1 - (1 - run.target_accept) / (4 if diverged else 2))
    longest = int(max(1, min(MOST_THINNING, budget / spent, _room(run, first))))
    thin = longest if is_slow else min(run.thin, longest)
    # However the new coordinates turn out, trajectories this long keep to twice the budget.
    steps = 2 * budget / nuts.work(density, np.array(run.chains * run.draws * thin))
    depth = int(np.clip(np.log2(steps), SHALLOW_TREE, nuts.DEEPEST_TREE))
    return replace(run, thin=thin, depth=depth)
