"""Modes in which different groups' effects stand in for a term that the model lacks.

If subjects and items both have a slope, either's SD may grow to cover a strong effect, while the
other's stays small. A search from one start finds only one of those.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations, product

import numpy as np
from scipy import sparse
from scipy.linalg import null_space
from scipy.sparse.csgraph import connected_components

from hierlearn.arrays import Array
from hierlearn.errors import PriorError
from hierlearn.forms.form import Form
from hierlearn.forms.mode_search import MOST_MODES
from hierlearn.forms.optimisation import find_mode
from hierlearn.model.effects import Effects
from hierlearn.model.model import Model
from hierlearn.model.predictor import Predictor

LEAST_SHARE = 0.5  # of a lacking column's variation, that a group's column must be able to take up
LACKING = 0.01  # the share of a column that the fixed ones must leave
MOST_CELLS = 50
SHRINKING = 2.0  # of the others' log SDs, to leave the effect to one group
APART = 0.5  # in some log SD, between two peaks
# In log density. A height says less about a mode's probability in more coordinates.
NEGLIGIBLE, NEGLIGIBLE_PER_COORDINATE = 8.0, 0.05


def rival_modes(form: Form) -> list[Form]:
    """The form around each likely mode, highest first. More than MOST_MODES are not all of them."""
    names, forms = [hyperparameter.name for hyperparameter in form.hyperparameters], [form]
    contests = dict.fromkeys(
        tuple(filter(None, (tuple(names.index(x) for x in own if x in names) for own in rivals)))
        for rivals in _rival_scales(form.model)
    )
    for groups in (groups for groups in contests if len(groups) > 1):
        places = np.concatenate(groups)
        for known in [*forms]:
            for own in map(list, groups):
                with suppress(np.linalg.LinAlgError, PriorError):  # the data rule that start out
                    if moved := _handed_to(known, own, places):
                        forms.append(moved)
        forms = _highest(forms, np.concatenate([own for each in contests for own in each]))
    return forms


def _highest(forms: list[Form], places: Array) -> list[Form]:
    """Those that may hold probability, each once."""
    heights, kept = np.array([each.guide.value(each.mode) for each in forms]), list[Form]()
    lowest = np.nanmax(heights) - NEGLIGIBLE - NEGLIGIBLE_PER_COORDINATE * forms[0].size
    for form in (forms[k] for k in np.argsort(-heights) if heights[k] >= lowest):
        if all(np.abs(form.mode - other.mode)[places].max() > APART for other in kept):
            kept.append(form)
    return kept[: MOST_MODES + 1]


def _handed_to(form: Form, own: list[int], places: Array) -> Form | None:
    """Climb with the others' SDs held low, and then freely in a form that is fitted there."""

    def is_apart(point: Array) -> bool:
        return bool(np.abs(point - form.mode)[places].max() > APART)

    start, steps, others = form.mode.copy(), form.steps.copy(), np.setdiff1d(places, own)
    is_largest = start[own].max() > start[others].max(initial=-np.inf)
    start[own] = np.maximum(start[own], start[others].max(initial=-np.inf))
    start[others] -= SHRINKING
    steps[others] = 0
    handed = find_mode(form.guide, start, steps, 0.3, 50)
    # The group with the largest SD has the term already, unless the search ended on a saddle.
    if is_largest and not is_apart(find_mode(form.guide, handed, form.steps, 0.1, 50)):
        return None
    moved = form.moved_to(handed)
    return moved if is_apart(moved.mode) else None


def _rival_scales(model: Model) -> Iterator[list[list[str | float]]]:
    """For each column that the model lacks, the scales in each group term that can pass for it."""
    for predictor in model.predictors:
        terms, trials = model.effects_of(predictor), predictor.trials
        if len({term.design.grouping.name for term in terms}) < 2:
            continue
        slopes, fixed = {term: term.slopes.T for term in terms}, predictor.columns
        scales = {x: model.covariance_blocks[x.covariance_number].covariance.scales for x in terms}
        inverse = np.linalg.pinv(fixed.T @ fixed, hermitian=True)
        for column in _distinct(_shared_columns(predictor, slopes)):
            left = column - fixed @ (inverse @ (column @ fixed))
            if trials @ left**2 > LACKING * (trials @ column**2):
                yield [
                    [
                        scale
                        for scale, slope in zip(scales[term][term.span], slopes[term], strict=True)
                        if _share(left, slope, term.codes, trials) > LEAST_SHARE
                    ]
                    for term in terms
                ]


def _distinct(columns: Iterator[Array]) -> Iterator[Array]:
    seen = set()
    for column in columns:
        if (key := hash(column.tobytes())) not in seen:
            seen.add(key)
            yield column


def _shared_columns(predictor: Predictor, slopes: dict[Effects, Array]) -> Iterator[Array]:
    """What two groupings may both cover: a tested term, a slope, two slopes' product, or cells."""
    fixed = predictor.placed.matrices.fixed
    if len(predictor.prior) < fixed.shape[1]:
        yield from (fixed @ null_space(predictor.prior.to_coordinates)).T
    yield from (slope for each in slopes.values() for slope in each)
    for first, second in combinations(slopes, 2):
        if first.design.grouping.name != second.design.grouping.name:
            pairs = product(slopes[first], slopes[second])
            yield from (a * b for a, b in pairs if np.ptp(a) and np.ptp(b))
            yield from 1.0 * _common_cells(first, second).T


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
