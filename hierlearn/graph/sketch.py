"""A quadratic sketch of any model's likelihood, from differences of its gradient."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hierlearn.engine.values import Array
from hierlearn.graph.clusters import Cluster
from hierlearn.graph.modes import bounded_root
from hierlearn.graph.natural import Natural

NUDGE = 1e-4
WORTH_STRETCHING = 1.3  # a ratio of variances


@dataclass(frozen=True)
class Site:
    """What the likelihood says about one cluster: exp(pull'u - u' information u / 2) a lane.

    Along `directions` the coefficients can stand in for the effects (their mean, say), so there
    the posterior variance exceeds that of a lane alone, by the share `growth` @ prior variances.
    """

    cluster: Cluster
    information: Array
    pull: Array
    directions: Array
    growth: Array


@dataclass(frozen=True)
class Sketch:
    """Given effects u, the free coordinates are about `centre` - `sweep` @ u + `root` @ noise."""

    sites: list[Site]
    centre: Array
    sweep: Array
    root: Array

    @classmethod
    def at(cls, natural: Natural, points: Array, widest: float = np.inf) -> Self:
        """Average over some natural points. No coordinate's SD exceeds `widest` steps."""
        low, high = natural.bounds
        # One more entry, always 0, is what the padding of clusters reads.
        centre, slope = (np.append(x.mean(axis=0), 0) for x in (points, natural.slopes(points)))
        rows = [_change(natural, points, k) / natural.steps[k] for k in range(low, high)]
        by_all, steps = np.reshape(rows, (high - low, len(centre))), natural.steps[low:high]
        own = (by_all[:, low:high] + by_all[:, low:high].T) / 2
        root = bounded_root(own * np.outer(steps, steps), widest) * steps[:, None]
        sweep = root @ (root.T @ by_all[:, high:-1])
        factors = natural.factors(centre[:-1])
        sites = []
        for cluster in natural.clusters:
            places = np.where(cluster.positions < 0, -1, cluster.positions + high)
            information = _information(natural, points, places)
            pull = slope[places] + np.einsum("jab,bj->aj", information, centre[places])
            factor = cluster.factor(natural.model, factors).astype(float)
            shared = np.tensordot(by_all[:, places], root, axes=(0, 0))
            confounded = _confounded(factor, information, shared)
            sites.append(Site(cluster, information.transpose(1, 2, 0), pull, *confounded))
        return cls(sites, centre[low:high] + sweep @ centre[high:-1], sweep, root)


def _change(natural: Natural, points: Array, places: Any) -> Array:
    """Minus the mean change in the gradient for a step at these places."""
    move = np.zeros(points.shape[1])
    move[places] = NUDGE * natural.steps[places]
    change = natural.slopes(points - move) - natural.slopes(points + move)
    return np.append(change.mean(axis=0), 0) / (2 * NUDGE)


def _information(natural: Natural, points: Array, places: Array) -> Array:
    """Lanes by width by width. Lanes are independent, so all of them move at once."""
    steps = np.append(natural.steps, 1.0)[places].T
    moved = [_change(natural, points, row[row >= 0])[places] for row in places]
    scaled = np.transpose(moved, (2, 0, 1)) * steps[:, None, :] * (places.T >= 0)[:, :, None]
    values, vectors = np.linalg.eigh((scaled + scaled.transpose(0, 2, 1)) / 2)
    positive = (vectors * values.clip(0, 1e12)[:, None, :]) @ vectors.transpose(0, 2, 1)
    # Exact zeros, where no unit holds both effects, let the engine skip their algebra.
    positive *= np.abs(positive).max(axis=0) > 1e-9
    return positive / (steps[:, :, None] * steps[:, None, :])


def _confounded(factor: Array, information: Array, shared: Array) -> tuple[Array, Array]:
    """The `directions` and `growth` of a site.

    `shared` is the curvature between the effects (width, lanes) and whitened coordinates.
    """
    lanes, width, _ = information.shape
    root = np.linalg.cholesky(np.eye(width) + factor.T @ information @ factor)
    whitened = np.linalg.solve(root, factor.T @ shared.transpose(1, 0, 2)).transpose(1, 0, 2)
    vectors, values, _ = np.linalg.svd(whitened.reshape(width * lanes, -1), full_matrices=False)
    split = vectors.reshape(width, lanes, -1)
    # No direction can be wider than the prior.
    widest = (np.linalg.solve(root.transpose(0, 2, 1), split.transpose(1, 0, 2)) ** 2).sum(
        axis=(0, 1)
    )
    ratio = np.minimum(1 / np.maximum(1 - values**2, 1e-15), 1 / widest)
    kept = ratio > WORTH_STRETCHING
    growth = (ratio - 1)[:, None] * (split**2).sum(axis=1).T / (factor**2).sum(axis=1)
    return vectors[:, kept], growth[kept]
