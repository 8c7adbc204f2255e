"""A Laplace approximation to any model's likelihood, from differences of its gradient."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hierlearn.arrays import Array
from hierlearn.forms.clusters import Cluster
from hierlearn.forms.joint import Joint
from hierlearn.forms.optimisation import bounded_root

NUDGE = 0.02  # in steps. A tiny one would see a kink as a spike, or not at all.
WORTH_STRETCHING = 1.3  # a ratio of variances


@dataclass(frozen=True)
class Site:
    """The likelihood of each of a cluster's components: exp(pull'u - u' information u / 2).

    Along `directions` the coefficients can stand in for the effects (their mean, say), so there
    the posterior variance exceeds a lone component's, by the share `growth` @ prior variances.
    """

    cluster: Cluster
    information: Array
    pull: Array
    directions: Array
    growth: Array


@dataclass(frozen=True)
class Laplace:
    """Given effects u, free coordinates are about `centre` - `sweep` @ u + `root` @ variates."""

    sites: list[Site]
    centre: Array
    sweep: Array
    root: Array

    @classmethod
    def at(cls, joint: Joint, points: Array, widest: float = np.inf) -> Self:
        """Average over some joint points. No coordinate's SD exceeds `widest` steps."""
        low, high = joint.bounds
        # One more entry, always 0, is what the padding of clusters reads.
        centre, gradient = (np.append(x.mean(axis=0), 0) for x in (points, joint.gradients(points)))
        rows = [_changes(joint, points, k).mean(0) / joint.steps[k] for k in range(low, high)]
        by_all, steps = np.reshape(rows, (high - low, len(centre))), joint.steps[low:high]
        hessian = (by_all[:, low:high] + by_all[:, low:high].T) / 2
        root = bounded_root(hessian * np.outer(steps, steps), widest) * steps[:, None]
        sweep = root @ (root.T @ by_all[:, high:-1])
        prior_roots = joint.roots(centre[:-1])
        sites = []
        for cluster in joint.clusters:
            places = np.where(cluster.positions < 0, -1, cluster.positions + high)
            # Components are independent, so all of them move at once.
            moved = np.array([_changes(joint, points, x[x >= 0])[:, places] for x in places])
            information = _information(moved.mean(axis=1), np.append(joint.steps, 1.0), places)
            pull = gradient[places] + np.einsum("jab,bj->aj", information, centre[places])
            prior_root = cluster.root(joint.model, prior_roots).astype(float)
            shared = np.tensordot(by_all[:, places], root, axes=(0, 0))
            confounded = _confounded(prior_root, information, shared)
            by_component = information.transpose(1, 2, 0)
            sites.append(Site(cluster, by_component, pull, *confounded))
        return cls(sites, centre[low:high] + sweep @ centre[high:-1], sweep, root)


def _changes(joint: Joint, points: Array, places: Any) -> Array:
    """Minus the change in each point's gradient for a step at these places."""
    move = np.zeros(points.shape[1])
    move[places] = NUDGE * joint.steps[places]
    change = joint.gradients(points - move) - joint.gradients(points + move)
    return np.pad(change, ((0, 0), (0, 1))) / (2 * NUDGE)


def _information(moved: Array, steps: Array, places: Array) -> Array:
    """Components by width by width, from the changes in the gradient as each of the width moves."""
    steps = steps[places].T
    scaled = np.transpose(moved, (2, 0, 1)) * steps[:, None, :] * (places.T >= 0)[:, :, None]
    values, vectors = np.linalg.eigh((scaled + scaled.transpose(0, 2, 1)) / 2)
    positive = (vectors * values.clip(0, 1e12)[:, None, :]) @ vectors.transpose(0, 2, 1)
    # Exact zeros, where no unit holds both effects, let the engine skip their algebra.
    positive *= np.abs(positive).max(axis=0) > 1e-9
    return positive / (steps[:, :, None] * steps[:, None, :])


def _confounded(prior_root: Array, information: Array, shared: Array) -> tuple[Array, Array]:
    """The `directions` and `growth` of a site.

    `shared` is the curvature between the effects (width, components) and whitened coordinates.
    """
    components, width, _ = information.shape
    root = np.linalg.cholesky(np.eye(width) + prior_root.T @ information @ prior_root)
    whitened = np.linalg.solve(root, prior_root.T @ shared.transpose(1, 0, 2)).transpose(1, 0, 2)
    vectors, values, _ = np.linalg.svd(
        whitened.reshape(width * components, -1), full_matrices=False
    )
    split = vectors.reshape(width, components, -1)
    # No direction can be wider than the prior.
    widest = (np.linalg.solve(root.transpose(0, 2, 1), split.transpose(1, 0, 2)) ** 2).sum(
        axis=(0, 1)
    )
    ratio = np.minimum(1 / np.maximum(1 - values**2, 1e-15), 1 / widest)
    kept = ratio > WORTH_STRETCHING
    growth = (ratio - 1)[:, None] * (split**2).sum(axis=1).T / (prior_root**2).sum(axis=1)
    return vectors[:, kept], growth[kept]
