"""A Laplace approximation to any model's likelihood, as one simple part given those before it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from hierlearn.arrays import Array
from hierlearn.forms.cluster_curvature import ClusterCurvature
from hierlearn.forms.clusters import Cluster
from hierlearn.forms.joint import Joint
from hierlearn.forms.optimisation import bounded_root


@dataclass(frozen=True)
class Site:
    """The likelihood of each of a cluster's components: exp(pull'u - u' information u / 2).

    Along `directions` the coefficients can stand in for the effects (their mean, say), so there
    the posterior variance exceeds a lone component's, by a share whose log is `growth` @ (1, the
    logs of the prior variances).
    `ties` are what joins the components, once they are standardised.

    A nested cluster comes after the coefficients instead. Its pull is less by `coupling` @ those
    and by `parents` @ the vector of all effects.
    """

    cluster: Cluster
    information: Array
    pull: Array
    directions: Array
    growth: Array
    ties: Any
    coupling: Array | None = None
    parents: Any = None


@dataclass(frozen=True)
class Laplace:
    """Given effects u, free coordinates are about `centre` - `sweep` @ u + `root` @ variates.

    The `sites` that are not nested come first, and a nested one after its parents.
    """

    sites: list[Site]
    centre: Array
    sweep: Array
    root: Array

    @cached_property
    def log_volume(self) -> float:
        return float(np.linalg.slogdet(self.root)[1])

    @classmethod
    def at(cls, joint: Joint, points: Array, widest: float = np.inf) -> Self:
        """Average over some joint points. No coordinate's SD exceeds `widest` steps."""
        quadratic, children = _Quadratic(joint, points), {x.child for x in joint.nestings}
        deepest_first = sorted(joint.clusters, key=lambda cluster: cluster.components)[::-1]
        nested = [quadratic.take_out(cluster) for cluster in deepest_first if cluster in children]
        steps, hessian = joint.steps[slice(*joint.bounds)], quadratic.hessian
        scaled = (hessian + hessian.T) / 2 * np.outer(steps, steps)
        root = bounded_root(scaled, widest) * steps[:, None]
        sweep = root @ (root.T @ quadratic.mixed)
        sites = [quadratic.site(x, root) for x in joint.clusters if x not in children]
        centre = quadratic.coordinates + sweep @ quadratic.effects
        return cls([*sites, *nested[::-1]], centre, sweep, root)


class _Quadratic:
    """The gradient and curvature around some `coordinates` and `effects`."""

    def __init__(self, joint: Joint, points: Array) -> None:
        (low, high), centre = joint.bounds, points.mean(axis=0)
        self.joint, self.roots = joint, joint.scales_at(centre).roots
        self.coordinates, self.effects = centre[low:high], centre[high:]
        self.gradient = joint.gradients(points).mean(axis=0)[high:]
        rows = [joint.changes(points, k)[low:] / joint.steps[k] for k in range(low, high)]
        by_all = np.reshape(rows, (high - low, len(centre) - low))
        self.hessian, self.mixed = np.split(by_all, [high - low], axis=1)
        self.among = joint.among_effects(points)

    def _own(self, cluster: Cluster) -> tuple[ClusterCurvature, Array, Array]:
        """Its curvature, its pull, and the curvature between its places and the coordinates."""
        joint, places = self.joint, cluster.positions
        prior_root = cluster.root(joint.model, self.roots).astype(float)
        own = ClusterCurvature(cluster, self.among, joint.steps[joint.bounds[1] :], prior_root)
        pull = self.gradient[places] + np.einsum(
            "jab,bj->aj", own.information, self.effects[places]
        )
        return own, pull * (places >= 0), own.selection @ self.mixed.T

    def site(self, cluster: Cluster, root: Array) -> Site:
        own, pull, mixed = self._own(cluster)
        information = own.information.transpose(1, 2, 0)
        return Site(cluster, information, pull, *own.confounded(mixed @ root), own.ties)

    def take_out(self, cluster: Cluster) -> Site:
        """A nested cluster's site. In what remains, its effects follow all others."""
        own, pull, mixed = self._own(cluster)
        rest = sparse.eye_array(len(self.effects)) - own.selection.T @ own.selection
        others = own.selection @ self.among @ rest
        # The columns of a parent's components all move at once, since each child has but one.
        parents = [
            (x, row)
            for x in self.joint.nestings
            if x.child is cluster
            for row in x.parent.positions
        ]
        moves = np.array([np.isin(range(len(self.effects)), row) for _, row in parents])
        places = np.array([np.tile(row[x.parent_of], cluster.width) for x, row in parents])

        def by_effect(columns: Array) -> Any:
            which, rows = np.nonzero(places >= 0)
            return sparse.csr_array(
                (columns[rows, which], (rows, places[which, rows])), others.shape
            )

        forces = np.hstack([mixed, others @ moves.T])
        followed = own.solve(own.whitening.T @ forces)
        count, white = mixed.shape[1], own.whitening.T @ others
        self.hessian -= mixed.T @ (own.whitening @ followed[:, :count])
        self.mixed -= (white.T @ followed[:, :count]).T
        following = by_effect(followed[:, count:])
        taken = white.T @ following
        among = self.among - taken - taken.T + following.T @ own.precision @ following
        self.among, self.mixed = rest @ among @ rest, self.mixed @ rest
        mean = own.whitening @ (own.whitening.T @ pull.ravel())
        self.gradient -= others.T @ (mean - own.selection @ self.effects)
        forces -= own.between @ (own.whitening @ followed)
        coupling, by_parents = forces[:, :count], by_effect(forces[:, count:])
        pull = pull + (coupling @ self.coordinates + by_parents @ self.effects).reshape(pull.shape)
        none = np.empty((pull.size, 0)), np.empty((0, cluster.width))
        return Site(
            cluster, own.information.transpose(1, 2, 0), pull, *none, own.ties, coupling, by_parents
        )
