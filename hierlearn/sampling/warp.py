"""Makes the hyperparameters' posterior nearly standard normal.

The log of a small SD has a long tail on one side and a wall on the other, and a step size that
suits the tail diverges at the wall. So each coordinate gets one scale for each side.
"""

from dataclasses import dataclass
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
from hierlearn.graph.modes import curvature, inverse_root

REACH = 3.0  # in SDs: where the two scales are matched to the posterior
PROBES = REACH * np.geomspace(1 / 5, 5, 7)
MOST_SKEW = 0.75


@dataclass(frozen=True)
class Warp:
    """x = centre + scale (z + skew (sqrt(1 + z^2) - 1)), where z = mixing @ the sampler's point."""

    form: Form
    mixing: Array
    scale: Array
    skew: Array

    @classmethod
    def fit(cls, form: Form) -> Self:
        count = len(form.hyperparameters)
        hessian = curvature(form.guide, form.mode, form.steps)
        root = form.steps[:, None] * inverse_root(
            hessian + 0.01 * np.eye(count) * (np.diag(hessian) < 0.01), 1e-10
        )
        sds = np.sqrt((root**2).sum(axis=1))
        # Walk along each coordinate, the others following, until the density has fallen enough.
        lines = np.pad(root @ root.T / sds[:, None], ((0, 0), (0, form.size - count)))
        top = form.guide.value(form.mode)
        reaches = np.empty((count, 2))
        for k, line in enumerate(lines):
            heights = form.guide.value(form.mode + np.array([-PROBES, PROBES])[..., None] * line)
            fallen = np.sqrt(
                2
                * np.maximum.accumulate(np.nan_to_num(top - heights, nan=1e9).clip(0, 1e9), axis=1)
            )
            reaches[k] = [np.interp(REACH, side, PROBES) for side in fallen]
        spread = reaches.sum(axis=1) / (2 * REACH)
        skew = (reaches[:, 1] - reaches[:, 0]) / (2 * spread * (np.hypot(1, REACH) - 1))
        return cls(form, root / sds[:, None], sds * spread, skew.clip(-MOST_SKEW, MOST_SKEW))

    def _apply(self, point: Operand) -> tuple[Operand, Term]:
        count = len(self.scale)
        z = product(self.mixing, segment(point, 0, count))
        bend = apply("sqrt", z * z + 1.0)
        x = (z + (bend - 1.0) * data(self.skew)) * data(self.scale) + data(self.form.mode[:count])
        return x, (apply("log", z / bend * data(self.skew) + 1.0), count)

    def density(self) -> Program:
        """The log density for the sampler, up to a constant."""
        point, count = inputs(self.form.size), len(self.scale)
        leading, jacobian = self._apply(point)
        state = self.form.state(leading, segment(point, count, point.size - count))
        return Program(point, total([*state.terms, jacobian]), differentiable=True)

    def start(self, rng: np.random.Generator) -> Array:
        """A random point, somewhat wider than the posterior so that R-hat has something to see."""
        centre = self.form.mode.copy()
        centre[: len(self.scale)] = 0
        return centre + rng.uniform(-2, 2, len(centre))

    def undo(self, points: Array) -> Array:
        """Turn the sampler's points into the form's, in place."""
        if count := len(self.scale):
            source = inputs(count)
            program = Program(source, total([], (self._apply(source)[0], count)))
            points[..., :count] = program(points[..., :count])[..., 1:]
        return points
