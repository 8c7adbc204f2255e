"""The modes of a null, one for each group whose effects can stand in for the term that it lacks.

If subjects and items both have a slope, either's SD may grow to cover a strong effect, while the
other's stays small. A search from one start finds only one of those.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import null_space

from hierlearn.arrays import Array
from hierlearn.forms.form import Form
from hierlearn.forms.optimisation import find_mode
from hierlearn.model.model import Model

LEAST_SHARE = 0.5  # of the lost columns' variation, that a group's column must be able to take up
SHRINKING = 2.0  # of the others' log SDs, to leave the effect to one group
APART = 0.5  # in some log SD, between two peaks
# In log density: a peak's height misleads until the form has been fitted to its own curvature.
HOPELESS, NEGLIGIBLE = 30.0, 8.0


def rival_modes(form: Form) -> list[Form]:
    """The form around each mode that may hold probability, highest first."""
    names = [hyperparameter.name for hyperparameter in form.hyperparameters]
    groups = [[names.index(x) for x in each if x in names] for each in _rival_scales(form.model)]
    if len(groups := [each for each in groups if each]) < 2:
        return [form]
    places, top = np.concatenate(groups), form.guide.value(form.mode)
    peaks, forms = [form.mode], [form]
    for own in groups:
        peak = _climbed(form, own, np.setdiff1d(places, own))
        is_new = all(np.abs(peak - known)[places].max() > APART for known in peaks)
        if is_new and form.guide.value(peak) > top - HOPELESS:
            peaks.append(peak)
            moved = form.moved_to(peak)
            if all(np.abs(moved.mode - x.mode)[places].max() > APART for x in forms):
                forms.append(moved)
    heights = np.array([each.guide.value(each.mode) for each in forms])
    return [forms[k] for k in np.argsort(-heights) if heights[k] >= heights.max() - NEGLIGIBLE]


def _climbed(form: Form, own: list[int], others: Array) -> Array:
    """First with the others' SDs held low, and then freely."""
    start, steps = form.mode.copy(), form.steps.copy()
    start[own] = np.maximum(start[own], start[others].max())
    start[others] -= SHRINKING
    steps[others] = 0
    return find_mode(form.guide, find_mode(form.guide, start, steps, 0.3, 50), form.steps, 0.1, 100)


def _rival_scales(model: Model) -> Iterator[list[str | float]]:
    """For each group term, the scales of its columns that can pass for the lost ones."""
    for predictor in model.predictors:
        fixed, trials = predictor.placed.matrices.fixed, predictor.trials
        if len(predictor.prior) == fixed.shape[1] or len(predictor.design.groups) < 2:
            continue
        lost = fixed @ null_space(predictor.prior.to_coordinates)
        for effects in model.effects_of(predictor):
            scales = model.covariance_blocks[effects.covariance_number].covariance.scales
            yield [
                scale
                for scale, slope in zip(scales[effects.span], effects.slopes.T, strict=True)
                if _explained(lost, slope, effects.codes, trials)
                > LEAST_SHARE * (trials @ lost**2).sum()
            ]


def _explained(columns: Array, slope: Array, codes: Array, trials: Array) -> float:
    """Their sum of squares in a regression on the slope within each level."""
    sums = np.array([np.bincount(codes, trials * slope * column) for column in columns.T])
    return float((sums**2 / (np.bincount(codes, trials * slope**2) + 1e-300)).sum())
