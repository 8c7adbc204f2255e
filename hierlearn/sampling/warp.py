"""The last change of variables before the sampler, which makes the posterior more nearly normal.

The log of a small SD has a long tail on one side and a wall on the other, and a step size that
suits the tail diverges at the wall. So each hyperparameter gets one scale for each side. Then
any directions that are still far too wide or narrow are stretched; sparsely crossed factors
leave many.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from hierlearn.engine.program import Program
from hierlearn.engine.values import (
    Array,
    Operand,
    Term,
    apply,
    data,
    inputs,
    product,
    segment,
    total,
)
from hierlearn.graph.form import Form
from hierlearn.graph.modes import Smoothed, bounded_root, curvature

REACH = 3.0  # in SDs: where the two scales are matched to the posterior
PROBES = REACH * np.geomspace(1 / 5, 5, 7)
MOST_SKEW = 0.75
MOST_COORDINATES_TO_STRETCH = 1500
MISFIT_TO_STRETCH = 0.08  # the mean squared difference of the curvature's eigenvalues from 1
PRECISIONS_LEFT_ALONE, PRECISION_BOUNDS = (0.55, 2.0), (0.04, 100.0)


@dataclass(frozen=True)
class Warp:
    """The sampler's point is first stretched along `directions`, giving y.

    The hyperparameters are then scale (z + skew (sqrt(1 + z^2) - 1)) with z = mixing @ y, and
    everything is measured from the form's mode.
    """

    form: Form
    mixing: Array
    scale: Array
    skew: Array
    directions: Array
    stretches: Array

    @classmethod
    def fit(cls, form: Form) -> Self:
        count = len(form.hyperparameters)
        root = form.steps[:, None] * bounded_root(
            curvature(form.guide, form.mode, form.steps), 10.0
        )
        sds = np.sqrt((root**2).sum(axis=1))
        # Walk along each coordinate, the others following, until the density has fallen enough.
        lines = np.pad(root @ root.T / sds[:, None], ((0, 0), (0, form.size - count)))
        top = form.guide.value(form.mode)
        reaches = np.empty((count, 2))
        for k, line in enumerate(lines):
            heights = form.guide.value(form.mode + np.array([-PROBES, PROBES])[..., None] * line)
            falls = np.maximum.accumulate(
                np.nan_to_num(top - heights, nan=1e9).clip(0, 1e9), axis=1
            )
            reaches[k] = [np.interp(REACH, side, PROBES) for side in np.sqrt(2 * falls)]
        spread = reaches.sum(axis=1) / (2 * REACH)
        skew = (reaches[:, 1] - reaches[:, 0]) / (2 * spread * (np.hypot(1, REACH) - 1))
        unstretched = (np.zeros((form.size, 0)), np.zeros(0))
        warp = cls(
            form, root / sds[:, None], sds * spread, skew.clip(-MOST_SKEW, MOST_SKEW), *unstretched
        )
        return warp._stretched() if count < form.size <= MOST_COORDINATES_TO_STRETCH else warp

    def _stretched(self) -> Self:
        size, offsets = self.form.size, self.form.guide.offsets
        guide = Smoothed(self.density, offsets)
        probes = 0.5 * np.random.default_rng(0).standard_normal((2, size))
        slopes = guide.gradient(np.stack([-probes, probes]))[1]
        if not np.mean(((slopes[0] - slopes[1]) / 2 - probes) ** 2) > MISFIT_TO_STRETCH / 4:
            return self
        # Differences across a whole SD see the average curvature, kinks included.
        values, vectors = np.linalg.eigh(curvature(guide, np.zeros(size), np.ones(size), nudge=1.0))
        chosen = values != values.clip(*PRECISIONS_LEFT_ALONE)
        stretches = np.abs(values[chosen]).clip(*PRECISION_BOUNDS) ** -0.5
        return replace(self, directions=vectors[:, chosen], stretches=stretches)

    def _apply(self, point: Operand) -> tuple[Operand, Operand, Term]:
        """The form's hyperparameters and the rest of its point, and the log Jacobian."""
        count, mode = len(self.scale), self.form.mode
        along = product(self.directions.T, point) * data(self.stretches - 1)
        point = point + product(self.directions, along)
        z = product(self.mixing, segment(point, 0, count))
        bend = apply("sqrt", z * z + 1.0)
        leading = (z + (bend - 1.0) * data(self.skew)) * data(self.scale) + data(mode[:count])
        rest = segment(point, count, len(mode) - count) + data(mode[count:])
        return leading, rest, (apply("log", z / bend * data(self.skew) + 1.0), count)

    @cached_property
    def density(self) -> Program:
        """The log density for the sampler, up to a constant."""
        point = inputs(self.form.size)
        leading, rest, jacobian = self._apply(point)
        terms = self.form.state(leading, rest).terms
        return Program(point, total([*terms, jacobian]), differentiable=True)

    def start(self, rng: np.random.Generator) -> Array:
        """A random point, somewhat wider than the posterior so that R-hat has something to see."""
        return rng.uniform(-2, 2, self.form.size)

    def undo(self, points: Array) -> Array:
        """Turn the sampler's points into the form's, in place."""
        source, count = inputs(self.form.size), len(self.scale)
        leading, rest, _ = self._apply(source)
        program = Program(source, total([], (leading, count), (rest, source.size - count)))
        for chunk in np.array_split(points, 1 + points.size // 4_000_000):
            chunk[:] = program(chunk)[:, 1:]
        return points
