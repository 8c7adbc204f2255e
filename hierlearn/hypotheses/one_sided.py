"""The marginal likelihood of a model whose effect is confined to one side of the null."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hierlearn.arrays import Array
from hierlearn.comparison.pointwise import log_mean_and_influence
from hierlearn.evidence.results import MarginalLikelihood
from hierlearn.evidence.variants import Evidence
from hierlearn.model.densities import draw, log_density
from hierlearn.model.draws import Draws
from hierlearn.model.model import Model
from hierlearn.model.prior_draws import prior_draws

ENOUGH_DRAWS = 200  # effective ones on that side, for an error of 0.07 at most
PRIOR_DRAWS = 40_000


def one_sided(
    full: Evidence,
    effect: Callable[[Draws], Array],
    confined: Callable[[float], Evidence],
    rng: np.random.Generator,
) -> MarginalLikelihood:
    """Of `full` where its `effect` is positive.

    If its draws seldom go there, `confined` fits a model that must, given the effect's scale.
    """
    before = 0.5
    if full.model.has_given_priors:
        before = float((effect(prior_draws(full.model, PRIOR_DRAWS, rng)) > 0).mean())
    values = effect(full.draws())
    if not before or not np.ptp(values):
        problem = "Its prior leaves the effect no room on that side."
        return MarginalLikelihood(math.nan, math.nan, problem=problem)
    if (after := float((values > 0).mean())) * full.effective >= min(
        ENOUGH_DRAWS, full.effective / 2
    ):
        found, log_share = full.marginal, math.log(after)
        error = math.sqrt((1 - after) / (after * full.effective))
    else:
        other = confined(float(values.std()))
        logs = _log_prior_ratios(full.model, other.model, other.draws(), rng)
        mean, influence = log_mean_and_influence(logs)
        found, log_share = other.marginal, float(mean)
        error = float(influence.std()) / math.sqrt(other.effective)
    value = found.value + log_share - math.log(before)
    return replace(found, value=value, se=math.hypot(found.se, error))


def _log_prior_ratios(ours: Model, theirs: Model, draws: Draws, rng: np.random.Generator) -> Array:
    """At their draws. A g that they lack comes from its prior, and so cancels."""
    lacking = [each for each in ours.hyperparameters if each.name not in draws.hyperparameters]
    values = {each.name: draw(each.prior, draws.count, rng) for each in lacking}
    whole = replace(draws, hyperparameters=draws.hyperparameters | values)
    ratios = whole.log_prior(ours) - draws.log_prior(theirs)
    ratios -= sum(log_density(each.prior, values[each.name]) for each in lacking)
    for sign, model in ((-1, ours), (1, theirs)):
        for predictor in model.predictors:
            ratios += sign * np.log(np.linalg.svdvals(predictor.prior.basis)).sum()
    return np.asarray(ratios)
