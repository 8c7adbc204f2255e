"""Modes in which different groups' effects stand in for a term that the model lacks.

If subjects and items both have a slope, either's SD may grow to cover a strong effect, while the
other's stays small. A search from one start finds only one of those.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from hierlearn.arrays import Array
from hierlearn.errors import PriorError
from hierlearn.forms.form import Form
from hierlearn.forms.optimisation import find_mode
from hierlearn.model.effects import Effects
from hierlearn.model.model import Model

LEAST_SHARE = 0.5  # of a lacking column's variation, that a group's column must be able to take up
LACKING = 0.01  # the share of a column that the fixed ones must leave
MOST_CELLS = 50
SHRINKING = 2.0  # of the others' log SDs, to leave the effect to one group
APART = 0.5  # in some log SD, between two peaks
# In log density. A height says less about a mode's probability in more coordinates.
NEGLIGIBLE, NEGLIGIBLE_PER_COORDINATE = 8.0, 0.05


def rival_modes(form: Form) -> list[Form]:
    """The form around each mode that may hold probability, highest first."""
    names, forms = [hyperparameter.name for hyperparameter in form.hyperparameters], [form]
    groups = [[names.index(x) for x in each if x in names] for each in _rival_scales(form.model)]
    if len(groups := [each for each in groups if each]) < 2:
        return forms
    places = np.concatenate(groups)
    # The group with the largest SD has the term already.
    for own in sorted(groups, key=lambda each: form.mode[each].max())[:-1]:
        with suppress(np.linalg.LinAlgError, PriorError):  # the data rule that start out
            moved = _handed_to(form, own, np.setdiff1d(places, own))
            if all(np.abs(moved.mode - known.mode)[places].max() > APART for known in forms):
                forms.append(moved)
    heights = np.array([each.guide.value(each.mode) for each in forms])
    lowest = heights.max() - NEGLIGIBLE - NEGLIGIBLE_PER_COORDINATE * form.size
    return [forms[k] for k in np.argsort(-heights) if heights[k] >= lowest]


def _handed_to(form: Form, own: list[int], others: Array) -> Form:
    """Climb with the others' SDs held low, and then freely in a form that is fitted there."""
    start, steps = form.mode.copy(), form.steps.copy()
    start[own] = np.maximum(start[own], start[others].max())
    start[others] -= SHRINKING
    steps[others] = 0
    return form.moved_to(find_mode(form.guide, start, steps, 0.3, 50))


def _rival_scales(model: Model) -> Iterator[list[str | float]]:
    """For each group term, the scales of its columns that can pass for a lacking one."""
    for predictor in model.predictors:
        terms, trials = model.effects_of(predictor), predictor.trials
        if len({term.design.grouping.name for term in terms}) < 2:
            continue
        slopes, fixed = [term.slopes for term in terms], predictor.columns
        shared = np.hstack([*slopes, *(_common_cells(*pair) for pair in combinations(terms, 2))])
        left = shared - fixed @ np.linalg.lstsq(fixed.T @ fixed, fixed.T @ shared)[0]
        lacking = left[:, trials @ left**2 > LACKING * (trials @ shared**2)]
        for term, columns in zip(terms, slopes, strict=True):
            scales = model.covariance_blocks[term.covariance_number].covariance.scales
            yield [
                scale
                for scale, slope in zip(scales[term.span], columns.T, strict=True)
                if any(_share(x, slope, term.codes, trials) > LEAST_SHARE for x in lacking.T)
            ]


def _common_cells(first: Effects, second: Effects) -> Array:
    """Indicators of what two crossed groupings both lie in, as s:cond and i:cond do in cond."""
    sizes = first.positions.shape[1], second.positions.shape[1]
    pairs = np.ones(len(first.codes)), (first.codes, sizes[0] + second.codes)
    count, cells = connected_components(sparse.coo_array(pairs, (sum(sizes),) * 2), directed=False)
    return cells[first.codes, None] == np.arange(count * (1 < count < min(*sizes, MOST_CELLS)))


def _share(column: Array, slope: Array, codes: Array, trials: Array) -> float:
    """Of its sum of squares, in a regression within each level on the slope, centred or not."""

    def explained(z: Array) -> float:
        sums, squares = (np.bincount(codes, trials * z * x) for x in (column, z))
        return float((sums**2 / (squares + 1e-300)).sum())

    centred = slope - np.average(slope, weights=trials)
    return max(explained(slope), explained(centred)) / float(trials @ column**2)
