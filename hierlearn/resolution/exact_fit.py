"""Refuses a measurement that its design fits exactly, since no noise is left to estimate."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, lsmr

from hierlearn.arrays import Array
from hierlearn.design.rank import root_mean_squares
from hierlearn.errors import DataError
from hierlearn.model.densities import Hyperparameter
from hierlearn.model.model import Model
from hierlearn.model.predictor import Predictor

EXACT = 1e-6  # of the response's SD; below it, rounding swamps the likelihood
MOST_ITERATIONS = 500
LEAST_SQUARES_SOLUTION = 2  # among the reasons that lsmr gives for stopping


def check_noise(model: Model) -> None:
    noisy = [predictor for predictor in model.predictors if predictor.parameter.priors.noise]
    if not noisy or not isinstance(
        model.scalars[str(noisy[0].parameter.priors.noise)], Hyperparameter
    ):
        return
    if all(_fits_exactly(model, predictor) for predictor in noisy):
        name = noisy[0].parameter.priors.noise
        raise DataError(
            f"The formula fits {model.family.response.outcome.name!r} exactly, so {name} would be "
            "0. If it is a group's mean, keep one row for each group and drop that group's term. "
            f"If it was computed from the predictors, remove those, or fix {name} in priors=."
        )


def _fits_exactly(model: Model, predictor: Predictor) -> bool:
    y = model.family.response.read(model.training.table)["y"] - predictor.placed.matrices.offset
    design = _design(model, predictor)

    def fits(target: Array) -> bool:
        floor = EXACT * np.linalg.norm(target - target.mean())
        target = target - target.mean() * bool(predictor.design.fixed.atom(()))
        # Noise shows within a few steps, as a residual that the columns cannot shrink.
        found = lsmr(design, target, atol=1e-3, btol=0, conlim=0, maxiter=MOST_ITERATIONS)
        if found[1] != LEAST_SQUARES_SOLUTION:
            found = lsmr(design, target, atol=1e-10, btol=0, conlim=0, maxiter=MOST_ITERATIONS)
        return bool(found[3] < floor)

    # A design that fits anything leaves the noise to the priors, which is sound.
    return (
        min(design.shape) > 0 and fits(y) and not fits(np.random.default_rng(0).normal(size=len(y)))
    )


def _design(model: Model, predictor: Predictor) -> LinearOperator:
    """All columns at unit length, but for groups of one row, which stand in for the noise."""
    fixed, rows = predictor.columns, np.arange(len(predictor.trials))
    sizes = root_mean_squares(fixed, np.ones(len(rows)))
    fixed /= np.where(sizes, sizes, 1.0)
    parts = [sparse.csr_array((len(rows), 0))]
    for effects in model.effects:
        if effects.predictor is predictor and len(effects.design.grouping) < len(rows):
            for slope in effects.slopes.T:
                lengths = np.sqrt(np.bincount(effects.codes, slope**2))[effects.codes]
                parts.append(
                    sparse.csr_array(
                        (slope / np.where(lengths, lengths, 1.0), (rows, effects.codes))
                    )
                )
    groups, width = sparse.hstack(parts, format="csr"), fixed.shape[1]
    turned = groups.T
    return LinearOperator(
        (len(rows), width + groups.shape[1]),
        lambda x: fixed @ x[:width] + groups @ x[width:],
        lambda r: np.concatenate([r @ fixed, turned @ r]),
        dtype=float,
    )
