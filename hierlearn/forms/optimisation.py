"""The mode of a log density and its curvature there. Both only guide the sampler."""

from dataclasses import dataclass, replace

import numpy as np

from hierlearn.arrays import Array
from hierlearn.engine.program import Program
from hierlearn.errors import PriorError

FAR_OFF = 20.0  # SDs from the mode, in a typical coordinate
MOST_HALVINGS = 40


@dataclass(frozen=True)
class Smoothed:
    """A log density averaged over some offsets from each point."""

    density: Program
    offsets: Array

    @property
    def by_one_pair(self) -> Smoothed:
        """With the first offset and its mirror image alone."""
        return Smoothed(self.density, self.offsets[:: -(-len(self.offsets) // 2)])

    def within_reach_of(self, point: Array) -> Smoothed:
        """With the offsets halved until none leaves the support or falls off a cliff there."""
        found, lowest = self, self.density(point)[0] - FAR_OFF * len(point)
        for _ in range(MOST_HALVINGS):
            if not np.isfinite(lowest) or found.value(point) > lowest:
                break
            found = replace(found, offsets=found.offsets / 2)
        return found

    def value(self, points: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.density(points[..., None, :] + self.offsets)[..., 0].mean(axis=-1)

    def gradient(self, points: Array) -> tuple[Array, Array]:
        values, gradients = self.density.gradient(points[..., None, :] + self.offsets)
        with np.errstate(all="ignore"):
            return values.mean(axis=-1), gradients.mean(axis=-2)


@np.errstate(all="ignore")  # far out, gradients overflow
def curvature(density: Smoothed, point: Array, steps: Array, nudge: float = 1e-4) -> Array:
    """Minus the Hessian in the first coordinates, in units of their `steps`."""
    count = len(steps)
    moves = np.eye(count, len(point)) * (nudge * steps[:, None])
    gradients = density.gradient(point + np.stack([-moves, moves]))[1][..., :count] * steps
    matrix = np.nan_to_num((gradients[0] - gradients[1]) / (2 * nudge), posinf=0, neginf=0)
    return np.asarray((matrix + matrix.T) / 2)


@np.errstate(all="ignore")
def find_mode(
    density: Smoothed, start: Array, steps: Array, tolerance: float = 0.02, iterations: int = 300
) -> Array:
    """Climb from `start`. Coordinates past those with `steps` should have a scale near 1."""
    if not np.isfinite(density.value(start)):
        density = density.within_reach_of(start)
    if not np.isfinite(density.value(start)):
        raise PriorError(
            "The data are impossible where the search starts. Check for a prior or fixed value "
            "that is far from the data's scale."
        )
    scales = np.ones(len(start))
    scales[: len(steps)] = steps / np.sqrt(
        np.maximum(np.abs(np.diag(curvature(density, start, steps))), 1)
    )
    return density.density.climb(start, density.offsets, scales, tolerance, iterations)


def bounded_root(precision: Array, widest: float = np.inf) -> Array:
    """R with R R' the inverse of a curvature in units of modest steps, and SDs at most `widest`.

    Where the density is not concave its curvature says little, so the bound is then one step.
    """
    identity = np.eye(len(precision))
    scales = 1 / np.sqrt(np.abs(np.diag(precision)) + 1e-30)
    if (
        np.linalg.eigvalsh(precision * np.outer(scales, scales) + 1e-30 * identity).min(initial=1)
        < 1e-12
    ):
        widest = min(widest, 1.0)
    precision = precision + identity / widest**2
    scales = 1 / np.sqrt(np.maximum(np.abs(np.diag(precision)), 1 / widest**2))
    values, vectors = np.linalg.eigh(precision * np.outer(scales, scales))
    floors = (scales**2 @ vectors**2) / widest**2
    return scales[:, None] * (vectors / np.sqrt(np.maximum(np.abs(values), floors))) @ vectors.T
