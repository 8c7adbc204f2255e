"""WAIC, DIC, leave-one-out and k-fold cross-validation of one posterior."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hierlearn.arrays import Array
from hierlearn.comparison import pointwise
from hierlearn.comparison.conditional import Conditional, Scored
from hierlearn.comparison.exact import exact_densities, is_affordable
from hierlearn.comparison.held_out import HeldOut
from hierlearn.comparison.integrated import integrated_densities
from hierlearn.comparison.leverage import must_be_refitted
from hierlearn.comparison.local_parameters import find_local
from hierlearn.comparison.pointwise import Weights
from hierlearn.comparison.results import Dic, Elpd
from hierlearn.evidence.marginal import marginal_likelihood
from hierlearn.forms.choice import collapsed_form
from hierlearn.forms.collapsed import Collapsed
from hierlearn.model.draws import Draws
from hierlearn.parallel import on_one_blas_thread, run_jobs
from hierlearn.prediction.population import Population
from hierlearn.prediction.predictive import log_likelihood, log_mean
from hierlearn.progress import progress_bar
from hierlearn.sampling.posterior import Posterior
from hierlearn.sampling.schedule import sample_posterior

MOST_REFITS = 50
# Behind a refit's estimate for one unit. Its error is then about 0.5, 0.2 and 0.1.
FEWEST_EFFECTIVE_DRAWS, DOUBTFUL_EFFECTIVE_DRAWS, AMPLE_EFFECTIVE_DRAWS = 5, 25, 100


def _given_effects(posterior: Posterior, held: HeldOut) -> Iterator[tuple[Array, Array]]:
    return held.given_effects(Population.of(posterior), np.arange(len(held)))


@on_one_blas_thread
def waic(posterior: Posterior) -> Elpd:
    held = HeldOut.units(posterior.model)
    terms, meter = [], pointwise.ErrorMeter()
    for sets, densities in _given_effects(posterior, held):
        *chunk_terms, influence = pointwise.waic_terms(densities)
        terms.append(chunk_terms)
        meter.add(influence, held.copies[sets])
    elpd, p = np.hstack(terms)
    problem = None
    if influential := int(held.copies @ (p > pointwise.HIGHEST_WAIC_VARIANCE)):
        problem = (
            f"The log likelihood of {influential} of {held.copies.sum()} units has a posterior "
            f"variance above {pointwise.HIGHEST_WAIC_VARIANCE}, which makes WAIC too optimistic. "
            "Use loo instead."
        )
    problem = posterior.problem or problem
    return Elpd(elpd, held.copies, float(held.copies @ p), held.unit, meter.read(), problem=problem)


def dic(posterior: Posterior) -> Dic:
    posterior.model.training.require_whole("DIC")
    both = (posterior.draws, posterior.draws.mean())
    mean, at_mean = (-2 * log_likelihood(posterior.model, draws) for draws in both)
    problem = None
    if mean < at_mean:
        problem = "Its p_D is negative, so the posterior mean is a poor summary. Use loo instead."
    return Dic(2 * mean - at_mean, mean - at_mean, problem=posterior.problem or problem)


def _exact_form(posterior: Posterior, held: HeldOut) -> Collapsed | None:
    form = collapsed_form(posterior.model)
    return form if form is not None and is_affordable(form, held) else None


def _held_out_densities(
    posterior: Posterior,
    form: Collapsed | None,
    draws: Draws,
    held: HeldOut,
    sets: Array,
    weights: Array | None = None,
) -> Iterator[tuple[Array, Array]]:
    if form is not None:
        return exact_densities(form, draws, held, sets, weights)
    return integrated_densities(posterior, draws, held, sets, weights)


class _Refit(NamedTuple):
    elpd: Array
    error: pointwise.MonteCarloError
    problem: str | None


@on_one_blas_thread
def _refit(posterior: Posterior, held: HeldOut, sets: Array, weights: Array, number: int) -> _Refit:
    """Each set's log density under a fit with the same design and priors, but these weights."""
    seed = int(posterior.generator(f"refit {number}").integers(2**31))
    settings = replace(posterior.settings, seed=seed, verbose=False)
    refit = sample_posterior(replace(posterior.model, weights=weights), settings)
    elpd, effective, is_heavy = np.empty(len(held)), np.inf, False
    form, meter = _exact_form(posterior, held), pointwise.ErrorMeter()
    for chunk, densities in _held_out_densities(posterior, form, refit.draws, held, sets, weights):
        elpd[chunk], influence = pointwise.log_mean_and_influence(densities)
        meter.add(influence, held.copies[chunk])
        counts = np.nan_to_num(pointwise.effective_share(influence) * densities.shape[1])
        effective, few = min(effective, counts.min()), counts < DOUBTFUL_EFFECTIVE_DRAWS
        is_heavy |= not pointwise.loo_terms(Weights.of(-densities[few]))[1].all()
    problem, error = refit.problem, meter.read()
    is_alone = len(sets) == 1 and (weights + held.weights(sets) == posterior.model.weights).all()
    if is_alone and effective < AMPLE_EFFECTIVE_DRAWS:
        # An outlier is predicted by tails that the refit hardly visits. Both integrals are sure.
        whole, rest = marginal_likelihood(posterior), marginal_likelihood(refit)
        if whole.reliable and rest.reliable:
            se = math.hypot(whole.se, rest.se)
            return _Refit(
                np.array([whole.value - rest.value]), pointwise.MonteCarloError(se, se), None
            )
    if is_heavy or effective < FEWEST_EFFECTIVE_DRAWS:
        problem = problem or "Too few draws predict some held-out unit at all. Raise draws."
    return _Refit(elpd[sets], error, problem and f"In a refit: {problem}")


def _result(
    posterior: Posterior,
    held: HeldOut,
    fitted: Array,
    elpd: Array,
    copies: Array,
    refits: list[_Refit],
    meter: pointwise.ErrorMeter,
    problem: str | None = None,
) -> Elpd:
    problem = next(
        filter(None, [posterior.problem, problem, *(refit.problem for refit in refits)]), None
    )
    p, error = float(copies @ (fitted - elpd)), meter.read(*(refit.error for refit in refits))
    return Elpd(elpd, copies, p, held.unit, error, len(refits), problem=problem)


def _first_pass(
    posterior: Posterior, held: HeldOut, is_sole: Array
) -> Iterator[tuple[Scored, Array, Weights]]:
    """All sets under all of the fit's draws, and those for which that is sound, with weights."""
    model, every = posterior.model, np.arange(len(held))

    def weighed(scored: Scored) -> tuple[Scored, Array, Weights]:
        kept = scored.is_sound & ~is_sole[scored.sets]
        densities = scored.densities if kept.all() else scored.densities[kept]
        return scored, scored.sets[kept], Weights.of(densities)

    # Without variance parameters, the exact route has no Monte Carlo error at all.
    if model.is_linear_normal and held.is_single and model.hyperparameters:
        conditional = Conditional(population := Population.of(posterior))
        return population.each(lambda rows: weighed(conditional(rows)), every)
    is_sound = np.full(len(held), not model.is_linear_normal)
    is_sound[list(find_local(model, held, every, None))] = False
    return (
        weighed(Scored(sets, x, is_sound[sets], log_mean(x)))
        for sets, x in _given_effects(posterior, held)
    )


@on_one_blas_thread
def loo(posterior: Posterior, held: HeldOut, most_refits: int, n_jobs: int | None) -> Elpd:
    model, verbose, meter = posterior.model, posterior.settings.verbose, pointwise.ErrorMeter()
    fitted, elpd = np.empty((2, len(held)))
    passed, form = np.zeros(len(held), dtype=bool), None
    is_sole = np.isin(np.arange(len(held)), must_be_refitted(model, held))

    def leave_out(sets: Array, weights: Weights) -> None:
        elpd[sets], passed[sets] = pointwise.loo_terms(weights)
        meter.add(weights.influence, held.copies[sets] * passed[sets])
        bar.update(int(passed[sets].sum()))

    with progress_bar(len(held), "Leaving out", verbose) as bar:
        for scored, sets, first_weights in _first_pass(posterior, held, is_sole):
            fitted[scored.sets] = scored.fitted
            leave_out(sets, first_weights)
        if len(rest := np.flatnonzero(~passed)):
            form = _exact_form(posterior, held)
            for sets, densities in _held_out_densities(
                posterior, form, posterior.draws, held, rest
            ):
                leave_out(sets, Weights.of(densities))
    if form is None:
        passed[is_sole] = False
    failed = np.flatnonzero(~passed)
    refits, problem = [], None
    if len(failed) > most_refits:
        problem = (
            f"Importance sampling failed for {len(failed)} of {len(held)} units, more than "
            f"max_refits={most_refits}. Use method='kfold', or raise max_refits."
        )
    elif len(failed):
        weights = posterior.model.weights
        jobs = [(posterior, held, np.array([n]), weights - held.weights(n), n) for n in failed]
        refits = run_jobs(_refit, jobs, "Refitting", verbose, n_jobs)
        elpd[failed] = [refit.elpd[0] for refit in refits]
    return _result(posterior, held, fitted, elpd, held.copies, refits, meter, problem)


def kfold(
    posterior: Posterior, held: HeldOut, folds: Sequence[tuple[Array, Array]], n_jobs: int | None
) -> Elpd:
    """Folds count the copies of each set on each side. A set tested often counts as its mean."""
    jobs = [
        (posterior, held, np.flatnonzero(test), held.members.T @ train, number)
        for number, (train, test) in enumerate(folds)
    ]
    results = run_jobs(_refit, jobs, "Folds", posterior.settings.verbose, n_jobs)
    total, times = np.zeros(len(held)), sum(test for _, test in folds)
    for (_, test), result in zip(folds, results, strict=True):
        total[test > 0] += result.elpd * test[test > 0]
    elpd, copies = total / np.maximum(times, 1), np.minimum(times, held.copies)
    fitted = np.concatenate(
        [log_mean(densities) for _, densities in _given_effects(posterior, held)]
    )
    return _result(posterior, held, fitted, elpd, copies, results, pointwise.ErrorMeter())
