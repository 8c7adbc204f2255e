"""The runs that a fit makes: one that suits its kind of posterior, and more if that falls short.

1. Look for separate modes, unless the posterior can have only one.
2. Learn coordinates from short pilot chains, unless the posterior is log-concave.
3. Run NUTS. While the `Verdict` on a run asks for it, restart or lengthen the chains.

Work is counted in operations of the machine, so that a seed gives the same draws on any computer.
"""

from dataclasses import replace

import numpy as np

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
from hierlearn.sampling.pilots import piloted
from hierlearn.sampling.posterior import Posterior
from hierlearn.sampling.sampler import Sampler, Start
from hierlearn.sampling.settings import Settings
from hierlearn.sampling.verdict import Verdict, is_long

COLLAPSED_TUNE = 100  # a few coordinates soon show their scales
MANY_MODES = 5  # if so many peaks prove separate, so will those that were not followed up
MOST_WORK, MOST_TIMES_THE_FIRST = 3e11, 16  # all later runs together may take the greater


@on_one_blas_thread
def sample_posterior(model: Model, settings: Settings, form: Form | None = None) -> Posterior:
    run = settings.run(model.parameter_count, PLAIN_TARGET)
    sampler = Sampler(settings, np.random.default_rng(settings.seed))
    form = form or choose_form(model)
    if not form.size:
        return sampler.exact(form, run)
    forms, has_more = _modes(form, sampler)
    if is_log_concave(form) and len(forms) == 1:
        start = Start.around(forms[0])
        if settings.target_accept is None and is_long(run):
            run = replace(run, depth=SHALLOW_TREE)
        if settings.tune is None and form.is_collapsed:
            run = replace(run, tune=COLLAPSED_TUNE)
    else:
        run = settings.run(model.parameter_count, CAREFUL_TARGET)
        start = piloted(sampler, forms, run)
    if has_more and start.weights and len(start.targets) >= MANY_MODES:
        start = start._replace(weights=start.weights._replace(is_complete=False))
    return _until_converged(sampler, start, run)


def _modes(form: Form, sampler: Sampler) -> tuple[list[Form], bool]:
    """The form around each mode, and whether there were more modes than can be followed up."""
    forms = rival_modes(form)
    has_more = len(forms) > MOST_MODES
    if may_have_modes(form):
        forms[:1], has_more_peaks = find_modes(forms[0], sampler.rng, sampler.settings.n_jobs)
        has_more |= has_more_peaks
    return forms, has_more


def _until_converged(sampler: Sampler, start: Start, run: nuts.Run) -> Posterior:
    """Lengthen or restart the chains until they converge or the budget is spent."""
    best = last = sampler.attempt(start, run)
    budget = max(MOST_WORK, MOST_TIMES_THE_FIRST * _work(start, last))
    while True:
        verdict = Verdict(run, last, work := _work(start, last))
        if again := verdict.restart(budget):
            start, run = sampler.restart(start, last), again
            best, last = _better(best, last), sampler.attempt(start, run, last.diagnostics.attempts)
            budget -= _work(start, last)
        elif work <= budget and verdict.should_lengthen:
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
