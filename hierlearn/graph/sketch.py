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
WORTH_FOLLOWING, CLEAR_CORRELATION = 0.3, 0.7


@dataclass(frozen=True)
class Site:
    """What the likelihood says about one cluster: exp(pull'u - u' information u / 2) a lane.

    Along `directions` the coefficients can stand in for the effects (their mean, say), so there
    the posterior variance exceeds that of a lane alone, by the share `growth` @ prior variances.

    Where the data fix only a product, as of a curve's extent and its rate, an effect is measured
    in units that grow with its prior SD: (SD / `typical`) ** `following`.
    """

    cluster: Cluster
    information: Array
    pull: Array
    directions: Array
    growth: Array
    typical: Array
    following: Array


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
        rows = [
            _change(natural, points, k).mean(axis=0) / natural.steps[k] for k in range(low, high)
        ]
        by_all, steps = np.reshape(rows, (high - low, len(centre))), natural.steps[low:high]
        own = (by_all[:, low:high] + by_all[:, low:high].T) / 2
        root = bounded_root(own * np.outer(steps, steps), widest) * steps[:, None]
        sweep = root @ (root.T @ by_all[:, high:-1])
        each = [natural.factors(point) for point in (centre[:-1], *points)]
        sites = []
        for cluster in natural.clusters:
            places = np.where(cluster.positions < 0, -1, cluster.positions + high)
            information, amounts = _information(natural, points, places)
            pull = slope[places] + np.einsum("jab,bj->aj", information, centre[places])
            factor, *others = (cluster.factor(natural.model, x).astype(float) for x in each)
            shared = np.tensordot(by_all[:, places], root, axes=(0, 0))
            confounded = _confounded(factor, information, shared)
            following = _following(np.diagonal(others, axis1=1, axis2=2).T, amounts)
            sites.append(
                Site(
                    cluster,
                    information.transpose(1, 2, 0),
                    pull,
                    *confounded,
                    np.diag(factor),
                    following,
                )
            )
        return cls(sites, centre[low:high] + sweep @ centre[high:-1], sweep, root)


def _change(natural: Natural, points: Array, places: Any) -> Array:
    """For each point, minus the change in the gradient per step at these places."""
    move = np.zeros(points.shape[1])
    move[places] = NUDGE * natural.steps[places]
    change = natural.slopes(points - move) - natural.slopes(points + move)
    return np.pad(change, ((0, 0), (0, 1))) / (2 * NUDGE)


def _information(natural: Natural, points: Array, places: Array) -> tuple[Array, Array]:
    """The mean curvature (lanes, width, width), and its diagonal's total at each point."""
    steps, moved, amounts = np.append(natural.steps, 1.0)[places].T, [], []
    for row in places:  # lanes are independent, so all of them move at once
        change = _change(natural, points, row[row >= 0])
        moved.append(change.mean(axis=0)[places])
        amounts.append(change[:, row].sum(axis=1))
    scaled = np.transpose(moved, (2, 0, 1)) * steps[:, None, :] * (places.T >= 0)[:, :, None]
    values, vectors = np.linalg.eigh((scaled + scaled.transpose(0, 2, 1)) / 2)
    positive = (vectors * values.clip(0, 1e12)[:, None, :]) @ vectors.transpose(0, 2, 1)
    # Exact zeros, where no unit holds both effects, let the engine skip their algebra.
    positive *= np.abs(positive).max(axis=0) > 1e-9
    return positive / (steps[:, :, None] * steps[:, None, :]), np.array(amounts)


def _following(sds: Array, amounts: Array) -> Array:
    """For each effect, the power of its prior SD with which its standard error clearly grows."""
    powers = np.zeros(len(sds))
    for place, (sd, amount) in enumerate(zip(sds, amounts, strict=True)):
        if np.ptp(sd) > 1e-6 * sd.max() and np.ptp(amount) > 0 < amount.min():
            (own, shared), (_, other) = np.cov(np.log(sd), -np.log(amount) / 2)
            if shared > max(WORTH_FOLLOWING * own, CLEAR_CORRELATION * np.sqrt(own * other)):
                powers[place] = min(shared / own, 1)
    return powers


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
