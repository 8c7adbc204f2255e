"""Undoes the weak correlations among effects that crossed groups leave.

Chains hardly notice them, but thousands of them add up in an importance weight.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import lapack, solve_triangular

from hierlearn.arrays import Array
from hierlearn.engine.program import Program
from hierlearn.parallel import in_threads

MOST_COORDINATES = 2000
PAIRS, ROWS_PER_CHUNK = 24, 100
# Variances of the log weights: from curvature, which this removes, and from skew, which stays.
WORTH_REMOVING, HOPELESS = 0.3, 3.0


@dataclass(frozen=True)
class Coupling:
    """Multiplies all but the `first` coordinates by a lower triangular `root`, if there is one."""

    first: int
    root: Array | None = None

    @classmethod
    def fit(
        cls, density: Program, first: int, rng: np.random.Generator, n_jobs: int | None
    ) -> Self:
        """To the curvature around 0, where the density should be nearly standard normal."""
        if not first < density.size <= MOST_COORDINATES:
            return cls(first)
        probes = rng.standard_normal((PAIRS, density.size)) * (np.arange(density.size) >= first)
        with np.errstate(all="ignore"):
            ahead, back = density(np.stack([probes, -probes]))[..., 0] + (probes**2).sum(axis=1) / 2
            if not (
                np.var(ahead + back) / 4 > WORTH_REMOVING and np.var(ahead - back) / 4 < HOPELESS
            ):
                return cls(first)
        steps = np.eye(density.size)[first:]
        chunks = np.array_split(steps, -(-len(steps) // ROWS_PER_CHUNK))
        moved = np.vstack(list(in_threads(lambda x: density.gradient(x)[1], chunks, n_jobs)))
        curvature = (density.gradient(np.zeros(density.size))[1] - moved)[:, first:]
        # Factored from the last coordinate up, its inverse is a lower root of the covariance.
        factor, failed = lapack.dpotrf((curvature + curvature.T)[::-1, ::-1] / 2)
        if failed or not np.isfinite(factor).all():
            return cls(first)
        # Single precision halves the product's time, and errs far less than the weights vary.
        return cls(first, lapack.dtrtri(factor)[0][::-1, ::-1].astype(np.float32, order="C"))

    @property
    def log_volume(self) -> float:
        return 0.0 if self.root is None else float(np.log(np.diag(self.root), dtype=float).sum())

    def apply(self, points: Array) -> Array:
        return points if self.root is None else self._times(points, self.root.T)

    def pull_back(self, gradients: Array) -> Array:
        return gradients if self.root is None else self._times(gradients, self.root)

    def invert(self, points: Array) -> Array:
        if self.root is None:
            return points
        rest = solve_triangular(self.root, points[:, self.first :].T, lower=True)
        return np.hstack([points[:, : self.first], rest.T])

    def _times(self, rows: Array, matrix: Array) -> Array:
        return np.hstack([rows[:, : self.first], rows[:, self.first :].astype(np.float32) @ matrix])
