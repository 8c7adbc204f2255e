"""Refuses a measurement that its design fits exactly, since no noise is left to estimate."""

import numpy as np
from scipy.sparse.linalg import lsmr

from hierlearn.arrays import Array
from hierlearn.design.least_squares import MOST_ITERATIONS, design_operator
from hierlearn.errors import DataError
from hierlearn.family import Continuous
from hierlearn.model.densities import Hyperparameter
from hierlearn.model.model import Model
from hierlearn.model.predictor import Predictor

EXACT = 1e-6  # of the response's SD; below it, rounding swamps the likelihood
LEAST_SQUARES_SOLUTION = 2  # among the reasons that lsmr gives for stopping


def check_noise(model: Model) -> None:
    noisy = [x for x in model.predictors if x.parameter.priors.noise in model.scalars]
    name = str(noisy[0].parameter.priors.noise) if noisy else ""
    if not isinstance(model.scalars.get(name), Hyperparameter):
        return
    if isinstance(model.family.response, Continuous) and all(
        _fits_exactly(model, x) for x in noisy
    ):
        raise DataError(
            f"The formula fits {model.family.response.outcome.name!r} exactly, so {name} would be "
            "0. If it is a group's mean, keep one row for each group and drop that group's term. "
            f"If it was computed from the predictors, remove those, or fix {name} in priors=."
        )


def _fits_exactly(model: Model, predictor: Predictor) -> bool:
    y = model.family.response.read(model.training.table)["y"] - predictor.placed.matrices.offset
    groups = ((effects.slopes, effects.codes) for effects in model.effects_of(predictor))
    design = design_operator(predictor.columns, groups, predictor.trials)

    def fits(target: Array) -> bool:
        root = np.sqrt(predictor.trials)
        floor = EXACT * np.linalg.norm(root * (target - target.mean()))
        target = root * (target - target.mean() * bool(predictor.design.fixed.atom(())))
        # Noise shows within a few steps, as a residual that the columns cannot shrink.
        found = lsmr(design, target, atol=1e-3, btol=0, conlim=0, maxiter=MOST_ITERATIONS)
        if found[1] != LEAST_SQUARES_SOLUTION:
            found = lsmr(design, target, atol=1e-10, btol=0, conlim=0, maxiter=MOST_ITERATIONS)
        return bool(found[3] < floor)

    # A design that fits anything leaves the noise to the priors, which is sound.
    if not (min(design.shape) > 0 and fits(y)):
        return False
    return predictor.trials.max() > 1 or not fits(np.random.default_rng(0).normal(size=len(y)))
