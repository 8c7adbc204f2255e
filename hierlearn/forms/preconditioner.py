"""The last change of variables before the sampler, which makes the posterior more nearly normal.

The log of a small SD has a long tail on one side and a wall on the other, and a step size that
suits the tail diverges at the wall. So each hyperparameter gets one scale for each side. Any
directions that are still far too wide or narrow are stretched; sparsely crossed factors leave
many.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from hierlearn.arrays import Array, row_chunks
from hierlearn.engine.program import Program
from hierlearn.engine.values import (
    Operand,
    Summand,
    apply,
    concatenate,
    data,
    inputs,
    product,
    segment,
    total,
)
from hierlearn.forms.form import Form, State
from hierlearn.forms.optimisation import Smoothed, bounded_root, curvature
from hierlearn.forms.ridge import Ridge
from hierlearn.forms.stretch import Stretch

REACH = 3.0  # in SDs: where the two scales are matched to the posterior
PROBES = REACH * np.geomspace(1 / 5, 5, 7)
MOST_SKEW = 0.75


@dataclass(frozen=True)
class Preconditioner:
    """From the sampler's point to the form's, in four steps.

    After the `stretch`, the point's hyperparameters x then become scale (z + skew
    (sqrt(1 + z^2) - 1)) with z = mixing @ x. The `centre` is added, and last any `ridge` is bent.
    """

    form: Form
    stretch: Stretch
    mixing: Array
    scale: Array
    skew: Array
    centre: Array
    ridge: Ridge | None

    @classmethod
    def fit(cls, form: Form, points: Array | None = None) -> Self:
        """`points` are posterior draws in the form's coordinates, if there are any yet."""
        count = len(form.hyperparameters)
        if form.is_collapsed:
            points = None
        centre = form.mode if points is None else points.mean(axis=0)
        guide, ridge = form.guide.within_reach_of(centre), Ridge.find(form, centre)
        if ridge and points is not None and not ridge.narrows(points):
            ridge = None
        if ridge:
            centre = centre if points is None else ridge.invert(points).mean(axis=0)
            terms = [(form.density.of(ridge.apply(source := inputs(form.size))), 1)]
            guide = replace(guide, density=Program(source, total(terms), differentiable=True))
        scales = _two_sided_scales(form, guide, centre)
        preconditioner = cls(form, Stretch.none(form.size), *scales, centre, ridge)
        if form.is_collapsed:
            return preconditioner
        guide = Smoothed(preconditioner.density, guide.offsets)
        leading = count + form.model.coordinate_count
        stretch = Stretch.fit(
            guide, leading, None if points is None else preconditioner.from_form(points)
        )
        return (
            replace(preconditioner, stretch=stretch) if stretch.multiples.size else preconditioner
        )

    def _apply(self, point: Operand) -> tuple[Operand, list[Summand]]:
        """The form's point, and the log Jacobian."""
        count, size = len(self.scale), self.form.size
        point = self.stretch.apply(point)
        z = product(self.mixing, segment(point, 0, count))
        bend = apply("sqrt", z * z + 1.0)
        leading = (z + (bend - 1.0) * data(self.skew)) * data(self.scale)
        if count < size:
            leading = concatenate(
                [leading, segment(point, count, size - count)], [count, size - count]
            )
        sizes = np.concatenate([self.stretch.multiples, self.scale])
        constant = float(np.log(sizes).sum() + np.linalg.slogdet(self.mixing)[1])
        skewing = apply("log", z / bend * data(self.skew) + 1.0)
        point = leading + data(self.centre)
        return self.ridge.apply(point) if self.ridge else point, [(skewing, count), (constant, 1)]

    def state(self, point: Operand) -> State:
        """The form in the sampler's coordinates. Its density integrates as the form's does."""
        inner, jacobian = self._apply(point)
        state = self.form.at(inner)
        return state._replace(terms=state.terms + jacobian)

    def terms(self, point: Operand) -> list[Summand]:
        """Those of the `state`, from the form's program."""
        inner, jacobian = self._apply(point)
        return [(self.form.density.of(inner), 1), *jacobian]

    @cached_property
    def density(self) -> Program:
        point = inputs(self.form.size)
        return Program(point, total(self.terms(point)), differentiable=True)

    def to_form(self, points: Array) -> Array:
        """Turn the sampler's points into the form's, in place."""
        source = inputs(self.form.size)
        program = Program(source, concatenate([self._apply(source)[0]], source.size))
        for rows in row_chunks(*points.shape):
            points[rows] = program(points[rows])
        return points

    def from_form(self, points: Array) -> Array:
        points = self.ridge.invert(points) if self.ridge else points
        points, count, skew = points - self.centre, len(self.scale), self.skew
        shifted = points[:, :count] / self.scale + skew
        z = (shifted - skew * np.sqrt(shifted**2 + 1 - skew**2)) / (1 - skew**2)
        points[:, :count] = np.linalg.solve(self.mixing, z.T).T
        return self.stretch.invert(points)


def _two_sided_scales(form: Form, guide: Smoothed, centre: Array) -> tuple[Array, Array, Array]:
    """The `mixing`, `scale` and `skew` of a preconditioner."""
    count = len(form.hyperparameters)
    root = form.steps[:, None] * bounded_root(curvature(guide, centre, form.steps), 10.0)
    sds = np.sqrt((root**2).sum(axis=1))
    # Walk along each coordinate, the others following, until the density has fallen enough.
    lines = np.pad(root @ root.T / sds[:, None], ((0, 0), (0, form.size - count)))
    top = guide.value(centre)
    reaches = np.empty((count, 2))
    for k, line in enumerate(lines):
        heights = guide.value(centre + np.array([-PROBES, PROBES])[..., None] * line)
        falls = np.maximum.accumulate(np.nan_to_num(top - heights, nan=1e9).clip(0, 1e9), axis=1)
        reaches[k] = [np.interp(REACH, side, PROBES) for side in np.sqrt(2 * falls)]
    spread = reaches.sum(axis=1) / (2 * REACH)
    skew = (reaches[:, 1] - reaches[:, 0]) / (2 * spread * (np.hypot(1, REACH) - 1))
    return root / sds[:, None], sds * spread, skew.clip(-MOST_SKEW, MOST_SKEW)
