"""Finds a posterior's modes before sampling, by climbing from scattered starts."""

from contextlib import suppress
from dataclasses import replace
from heapq import nlargest
from itertools import compress
from operator import itemgetter

import numpy as np
from scipy.spatial.distance import pdist, squareform

from hierlearn.arrays import Array
from hierlearn.constants import HALF_LOG_TWO_PI
from hierlearn.errors import PriorError
from hierlearn.forms.form import Form
from hierlearn.forms.optimisation import Smoothed, bounded_root, curvature, find_mode
from hierlearn.model.prior_draws import prior_coordinates
from hierlearn.parallel import in_threads

STARTS_PER_ROUND, RECOMBINED, LONGEST_CLIMB = 16, 8, 500
# The more coordinates, the more places where a mode can hide. These hold the fewest and the most.
ROUNDS, COORDINATES_PER_ROUND = (4, 16), 40
CANDIDATES, COORDINATES_PER_CANDIDATE = (12, 64), 10
MOST_MODES = 8
FULLY_SMOOTHED = 50  # coordinates
VALLEY = 1.0  # in log density: the least dip between two distinct peaks
ALONG = np.array([0.03, 0.1, 0.3, 0.5, 0.7, 0.9, 0.97])
NEGLIGIBLE = 10.0  # in log probability, which is known only roughly
POINTS_TO_WEIGH = 32
SHARES_MOVED, WIDENING = (0.3, 1.0), 3.0
INFLATION = 8.0  # in steps, which for a variance are in its log

type Peak = tuple[float, Array]  # a log density, and its point


def find_modes(
    form: Form, rng: np.random.Generator, n_jobs: int | None = 1
) -> tuple[list[Form], bool]:
    """The form around each mode that may hold probability, and whether there were still more."""
    # One pair of offsets evens out the bumps of many effects. With few, it could only blur modes.
    pair = form.guide.by_one_pair.offsets
    guide = replace(form.guide, offsets=pair * min(1.0, form.size / FULLY_SMOOTHED))

    def climb(start: Array) -> Peak:
        point = find_mode(guide, start, form.steps, 0.2, LONGEST_CLIMB)
        return float(guide.value(point)), point

    peaks, idle = [climb(form.mode)], 0
    for number in range(ROUNDS[1]):
        starts = np.vstack([_starts(form, rng, is_first=number == 0), *_recombined(peaks, rng)])
        climbed = in_threads(climb, starts[np.isfinite(guide.value(starts))], n_jobs)
        news = [_note(guide, peak, peaks) for peak in climbed if _is_sound(form, peak[1])]
        # The more peaks there are, the likelier is another with a small basin.
        idle = 0 if any(news) else idle + 1
        most = max(ROUNDS[0], form.size // COORDINATES_PER_ROUND, min(len(peaks), MOST_MODES))
        if idle >= min(len(peaks), 3) or number + 1 >= most:
            break
    return _with_mass(form, peaks, rng, n_jobs) if len(peaks) > 1 else ([form], False)


def _with_mass(
    form: Form, peaks: list[Peak], rng: np.random.Generator, n_jobs: int | None
) -> tuple[list[Form], bool]:
    """The first peak is nearest the form's mode. Heights mislead until forms are fitted there."""
    variates = rng.standard_normal((POINTS_TO_WEIGH, form.size))
    ceilings = form.ceilings(np.array([point for _, point in peaks]))
    is_hopeless = ceilings < rough_log_mass(form, variates) - NEGLIGIBLE
    if is_hopeless[1:].all():
        return [form], False
    count = int(np.clip(form.size // COORDINATES_PER_CANDIDATE, *CANDIDATES))

    def weigh(peak: Peak) -> tuple[float, Array, Form]:
        # A climb from far off may end where the density has no curvature to speak of.
        with suppress(np.linalg.LinAlgError, PriorError), np.errstate(all="ignore"):
            moved = form.moved_to(peak[1])
            if _is_sound(moved, moved.mode):
                return rough_log_mass(moved, variates), peak[1], moved
        return -np.inf, peak[1], form

    weighed = in_threads(
        weigh, nlargest(count, compress(peaks, ~is_hopeless), itemgetter(0)), n_jobs
    )
    found = sorted((each for each in weighed if np.isfinite(each[0])), key=lambda each: -each[0])
    found = [each for each in found if each[0] >= found[0][0] - NEGLIGIBLE]
    if not found:
        return [form], False
    # Chains cross between near peaks by themselves, so the far ones go first.
    distances, chosen = squareform(pdist([point for _, point, _ in found])), [0]
    while len(chosen) < min(len(found), MOST_MODES):
        chosen.append(int(distances[chosen].min(axis=0).argmax()))
    return [found[k][2] for k in chosen], len(found) > MOST_MODES


@np.errstate(all="ignore")
def _is_sound(form: Form, point: Array) -> bool:
    """Where variances differ by many powers of ten, rounding makes peaks of any height."""
    steps = np.pad(form.steps, (0, form.size - len(form.steps)), constant_values=1)
    heights, gradients = form.density.gradient(point + np.outer(np.arange(-2, 3), 1e-7 * steps))
    return bool(np.abs(np.diff(heights, 2)).max() < 0.01 and np.abs(gradients * steps).max() < 1e6)


def _note(guide: Smoothed, peak: Peak, peaks: list[Peak]) -> bool:
    """Add it if a valley parts it from the nearest, and else keep the higher. Was it news?"""
    height, point = peak
    nearest = int(np.argmin([np.linalg.norm(known - point) for _, known in peaks]))
    other_height, other = peaks[nearest]
    lowest = guide.value(point + ALONG[:, None] * (other - point)).min()
    if not lowest > min(height, other_height) - VALLEY:
        peaks.append(peak)
        return True
    if height > other_height:
        peaks[nearest] = peak
    return height > other_height + VALLEY and height >= max(known for known, _ in peaks)


def _recombined(peaks: list[Peak], rng: np.random.Generator) -> list[Array]:
    """Levels change sides independently, so what parts two high peaks may also move a third."""
    lowest = max(height for height, _ in peaks) - NEGLIGIBLE - len(peaks[0][1]) / 3
    highest = np.array([x for h, x in nlargest(MOST_MODES, peaks, itemgetter(0)) if h >= lowest])
    triples = (rng.permutation(highest)[:3] for _ in range(RECOMBINED * (len(highest) >= 3)))
    return [first + second - third for first, second, third in triples]


def rough_log_mass(form: Form, variates: Array) -> float:
    """The variational bound, and the hyperparameters' volume."""
    offsets = variates * (np.arange(form.size) >= len(form.steps))
    bound = Smoothed(form.density, np.vstack([offsets, -offsets])).value(form.mode)
    root = bounded_root(curvature(form.guide, form.mode, form.steps), 10.0)
    entropy = form.size * HALF_LOG_TWO_PI + (form.size - len(form.steps)) / 2
    return float(bound + entropy + np.linalg.slogdet(form.steps[:, None] * root)[1])


def _starts(form: Form, rng: np.random.Generator, is_first: bool) -> Array:
    """Each start leaves the mode in one of three ways.

    Some levels of one grouping get effects from their widened prior, or the coefficients come from
    theirs. Or variances grow as well, so that they can absorb a conflict between prior and data.
    """
    model, count = form.model, STARTS_PER_ROUND
    draws = form.expand(np.tile(form.mode, (count, 1)), rng)
    groupings = list(dict.fromkeys(block.grouping.name for block in model.covariance_blocks))
    moves_effects = (np.arange(count) >= count // (2 if is_first else 8)) & bool(groupings)
    shares = rng.choice(SHARES_MOVED, count) * moves_effects
    turns = np.arange(count) % max(len(groupings), 1)
    moved: dict[tuple[str, int], Array] = {}  # the same levels in all of a grouping's blocks
    effects = list(draws.effects)
    for block in model.covariance_blocks:
        name, variates = block.grouping.name, rng.standard_normal((*block.positions.shape, count))
        chosen = rng.random(variates.shape[1:]) < shares * (turns == groupings.index(name))
        chosen = moved.setdefault((name, len(chosen)), chosen)
        for each in block.members:
            wide = WIDENING * np.einsum("abs,bls->als", draws.root_of(each), variates)
            effects[each.number] = np.where(chosen, wide, effects[each.number])
    drawn = prior_coordinates(model, draws.hyperparameters, count, rng, flat=np.nan)
    coordinates = np.where(np.isnan(drawn) | moves_effects, draws.coordinates(model), drawn)
    points = form.locate(
        replace(draws, effects=effects, coefficients=model.coefficients(coordinates)), rng
    )
    if not is_first:
        return points
    variances, inflated = len(form.hyperparameters), count // 4
    grows = rng.random((inflated, variances)) < np.linspace(1, 0.4, inflated)[:, None]
    points[:inflated, :variances] += INFLATION * form.steps[:variances] * grows
    return np.vstack([form.likeliest(), points])
