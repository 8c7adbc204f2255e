"""Held-out densities of a normal model, exact given its variance parameters."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hierlearn.arrays import Array
from hierlearn.comparison.conditional import row_densities
from hierlearn.comparison.held_out import HeldOut
from hierlearn.engine.program import Program
from hierlearn.engine.values import concatenate, inputs, segment
from hierlearn.forms.collapsed import Collapsed
from hierlearn.forms.cross_products import Elimination
from hierlearn.forms.likelihood import LinearPredictor
from hierlearn.model.draws import Draws

FEWEST_DRAWS = 1000
ROWS_PER_CHUNK = 500
LEAST_SIGMA = 1e-3  # over its median
QUICK_WORK, MOST_WORK = 3e9, 5e10  # operations of the machine: about a second, and half a minute


def _work_per_draw(form: Collapsed, held: HeldOut) -> float:
    rows = len(form.model.weights)
    if not held.is_single:
        return len(held) * (form.density.cost + rows) / 4
    return len(_variate_patterns(form)) * (
        -(-rows // ROWS_PER_CHUNK) * form.expansion.cost + 10 * rows
    )


def is_affordable(form: Collapsed, held: HeldOut) -> bool:
    return FEWEST_DRAWS * _work_per_draw(form, held) < MOST_WORK


def _reweighted(form: Collapsed, weights: Array) -> Collapsed:
    model = replace(form.model, weights=weights)
    if form.elimination is None:
        return Collapsed(model, None)
    cluster = form.elimination.cluster
    places = map(form.model.covariance_blocks.index, cluster.members)
    members = tuple(model.covariance_blocks[place] for place in places)
    return Collapsed(model, Elimination.of(model, replace(cluster, members=members)))


def exact_densities(
    form: Collapsed, draws: Draws, held: HeldOut, sets: Array, weights: Array | None
) -> Iterator[tuple[Array, Array]]:
    """Chunks of sets, with their log densities given the other rows under each draw.

    The draws come from a fit to all rows, or with `weights` to rows that exclude the sets.
    """
    draws = draws.thinned(max(FEWEST_DRAWS, int(QUICK_WORK / _work_per_draw(form, held))))
    if (sigma := draws.scalars.get(str(form.model.residual_sd))) is not None:
        # Near 0 the densities level off, but are lost to rounding. Such draws are very few.
        draws = draws[sigma >= min(LEAST_SIGMA * np.median(sigma), np.quantile(sigma, 0.005))]
    points = form.locate(draws, np.random.default_rng(0))
    inside = weights is None
    form = form if weights is None else _reweighted(form, weights)
    if held.is_single:
        for start in range(0, len(sets), ROWS_PER_CHUNK):
            rows = sets[start : start + ROWS_PER_CHUNK]
            yield rows, _of_single_rows(form, points, draws, rows, inside)
        return
    sign, base = -1 if inside else 1, form.density(points)[:, 0]
    for number in sets:
        other = _reweighted(form, form.model.weights + sign * held.weights(number))
        yield np.array([number]), sign * (other.density(points)[:, 0] - base)[None]


def _variate_patterns(form: Collapsed) -> Array:
    """All zeros, then each variate alone. A row meets one component, so all move at once."""
    sources = np.arange(form.integrated)
    if form.elimination is not None:
        width, components = form.elimination.cluster.positions.shape
        sources = np.append(sources, form.integrated + np.repeat(np.arange(width), components))
    return (np.arange(-1, sources.max(initial=-1) + 1)[:, None] == sources).astype(float)


def _of_single_rows(
    form: Collapsed, points: Array, draws: Draws, rows: Array, inside: bool
) -> Array:
    model, size = form.model, points.shape[1]
    source = inputs(size + form.variate_count)
    state = form.at(source, segment(source, size, form.variate_count))
    linear = LinearPredictor(model, model.predictors[0]).bind(state.coordinates, state.effects)
    program = Program(source, concatenate([linear(rows)], len(rows)))
    # The predictor is linear in the variates, so these moves are the roots of its variance.
    each = (
        program(np.hstack([points, np.tile(variates, (len(points), 1))]))
        for variates in _variate_patterns(form)
    )
    mean = next(each)
    variance = sum(((moved - mean) ** 2 for moved in each), np.zeros(mean.shape)).T
    residual = model.data["y"][rows] - mean.T
    return row_densities(model, draws, rows, residual, variance, inside)
