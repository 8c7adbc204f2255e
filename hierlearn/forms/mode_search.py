"""Finds a posterior's modes before sampling, by climbing from scattered starts."""

from dataclasses import replace

import numpy as np

from hierlearn.arrays import Array
from hierlearn.forms.form import Form
from hierlearn.forms.optimisation import Smoothed, bounded_root, curvature, find_mode
from hierlearn.model.prior_draws import prior_coordinates

STARTS_PER_ROUND, MOST_ROUNDS = 16, 12
VALLEY = 1.0  # in log density: the least dip between two distinct peaks
ALONG = np.array([0.03, 0.1, 0.3, 0.5, 0.7, 0.9, 0.97])
MOST_CANDIDATES, MOST_MODES = 16, 8
NEGLIGIBLE = 10.0  # in log probability, which is known only roughly
POINTS_TO_WEIGH = 32

type Peak = tuple[float, Array]  # a height of the guide, and its point


def find_modes(form: Form, rng: np.random.Generator) -> list[Form]:
    """The form around each mode that may hold probability, the likeliest first."""
    # One pair of the guide's offsets is enough to tell peaks apart.
    guide = replace(form.guide, offsets=form.guide.offsets[:: -(-len(form.guide.offsets) // 2)])

    def climb(start: Array) -> Peak:
        point = find_mode(guide, start, form.steps, tolerance=0.2)
        return float(guide.value(point)), point

    peaks, idle = [climb(form.mode)], 0
    for _ in range(MOST_ROUNDS):
        known, starts = len(peaks), _starts(form, rng)
        for peak in map(climb, starts[np.isfinite(guide.value(starts))]):
            if _is_new(guide, peak, peaks):
                peaks.append(peak)
        # The more peaks there are, the likelier is another with a small basin.
        idle = idle + 1 if len(peaks) == known else 0
        if idle >= min(len(peaks), 3):
            break
    if len(peaks) == 1:
        return [form]
    # A peak's height misleads until the form has been fitted to its own curvature.
    peaks.sort(key=lambda peak: -peak[0])
    forms = [form.moved_to(point) for _, point in peaks[:MOST_CANDIDATES]]
    variates = rng.standard_normal((POINTS_TO_WEIGH, form.size))
    masses = np.nan_to_num([_log_mass(each, variates) for each in forms], nan=-np.inf)
    order = np.argsort(-masses)[:MOST_MODES]
    return [forms[k] for k in order if masses[k] >= masses.max() - NEGLIGIBLE]


def _is_new(guide: Smoothed, peak: Peak, peaks: list[Peak]) -> bool:
    height, point = peak
    other_height, other = min(peaks, key=lambda known: np.linalg.norm(known[1] - point))
    lowest = guide.value(point + ALONG[:, None] * (other - point)).min()
    return not lowest > min(height, other_height) - VALLEY


def _log_mass(form: Form, variates: Array) -> float:
    """Roughly, and up to a constant: the variational bound, and the hyperparameters' volume."""
    offsets = variates * (np.arange(form.size) >= len(form.steps))
    bound = Smoothed(form.density, np.vstack([offsets, -offsets])).value(form.mode)
    root = bounded_root(curvature(form.guide, form.mode, form.steps), 10.0)
    return float(bound + np.linalg.slogdet(root)[1])


def _starts(form: Form, rng: np.random.Generator) -> Array:
    """Effects from their prior at the fitted SDs and, for every other start, coefficients too."""
    model, count = form.model, STARTS_PER_ROUND
    draws = form.expand(np.tile(form.mode, (count, 1)), rng)
    variates = [
        rng.standard_normal((*block.positions.shape, count)) for block in model.covariance_blocks
    ]
    effects = [
        np.einsum("abs,bls->als", draws.root_of(each), variates[each.covariance_number])
        for each in model.effects
    ]
    drawn = prior_coordinates(model, draws.hyperparameters, count, rng, flat=np.nan)
    is_kept = np.isnan(drawn) | (np.arange(count) % 2 == 0) & bool(effects)
    coefficients = model.coefficients(np.where(is_kept, draws.coordinates(model), drawn))
    return form.locate(replace(draws, effects=effects, coefficients=coefficients), rng)
