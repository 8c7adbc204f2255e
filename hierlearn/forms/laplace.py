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
    and by `parents` @ the vector of all effects. Other effects, which are crossed with it, count as
    the coefficients that they resemble: `crossed` @ that vector.
    """

    cluster: Cluster
    information: Array
    pull: Array
    directions: Array
    growth: Array
    ties: Any
    coupling: Array | None = None
    parents: Any = None
    crossed: Any = None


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
        quadratic, children = _Quadratic(joint, points, widest), {x.child for x in joint.nestings}
        deepest_first = sorted(joint.clusters, key=lambda cluster: cluster.components)[::-1]
        nested = [quadratic.take_out(cluster) for cluster in deepest_first if cluster in children]
        root = quadratic.root()
        sweep = root @ (root.T @ quadratic.mixed)
        sites = [quadratic.site(x, root) for x in joint.clusters if x not in children]
        centre = quadratic.coordinates + sweep @ quadratic.effects
        return cls([*sites, *nested[::-1]], centre, sweep, root)


class _Quadratic:
    """The gradient and curvature around some `coordinates` and `effects`."""

    def __init__(self, joint: Joint, points: Array, widest: float) -> None:
        (low, high), centre = joint.bounds, points.mean(axis=0)
        self.joint, self.roots = joint, joint.scales_at(centre).roots
        self.coordinates, self.effects = centre[low:high], centre[high:]
        self.gradient = joint.gradients(points).mean(axis=0)[high:]
        rows = [joint.changes(points, k)[low:] / joint.steps[k] for k in range(low, high)]
        by_all = np.reshape(rows, (high - low, len(centre) - low))
        self.hessian, self.mixed = np.split(by_all, [high - low], axis=1)
        self.among, self.widest = joint.among_effects(points), widest
        # The curvature among effects is less by the square of this, which would not be sparse.
        self.relief = np.empty((len(self.effects), 0))

    def root(self) -> Array:
        """Of the coordinates' covariance."""
        steps = self.joint.steps[slice(*self.joint.bounds)]
        scaled = (self.hessian + self.hessian.T) / 2 * np.outer(steps, steps)
        return np.asarray(bounded_root(scaled, self.widest) * steps[:, None])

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
        shared = np.hstack([mixed @ root, own.selection @ self.relief])
        return Site(cluster, information, pull, *own.confounded(shared), own.ties)

    def take_out(self, cluster: Cluster) -> Site:
        """A nested cluster's site. In what remains, its effects follow all others."""
        own, pull, mixed = self._own(cluster)
        rest = sparse.eye_array(len(self.effects)) - own.selection.T @ own.selection
        others = own.selection @ self.among @ rest
        parents, count = _Parents(self.joint, cluster, len(self.effects)), mixed.shape[1]
        forces = np.hstack([mixed, others @ parents.moves.T])
        followed = own.solve(own.whitening.T @ forces)
        is_unlinked, root = rest.diagonal() * (abs(others).sum(axis=0) == 0), self.root()
        crossed = sparse.csr_array(root @ (root.T @ (self.mixed * is_unlinked)))
        by_coordinate, by_effect = followed[:, :count], parents.by_effect(followed[:, count:])
        self._follow(own, mixed, others, crossed, by_coordinate, by_effect)
        self.among, self.mixed = rest @ self.among @ rest, self.mixed @ rest
        mean = own.whitening @ (own.whitening.T @ pull.ravel())
        move = mean - own.selection @ self.effects
        self.gradient -= others.T @ move + crossed.T @ (mixed.T @ move)
        forces -= own.between @ (own.whitening @ followed)
        coupling, by_parents = forces[:, :count], parents.by_effect(forces[:, count:])
        taken = coupling @ (self.coordinates + crossed @ self.effects) + by_parents @ self.effects
        none = np.empty((pull.size, 0)), np.empty((0, cluster.width))
        information, pull = own.information.transpose(1, 2, 0), pull + taken.reshape(pull.shape)
        return Site(cluster, information, pull, *none, own.ties, coupling, by_parents, crossed)

    def _follow(
        self,
        own: ClusterCurvature,
        mixed: Array,
        others: Any,
        crossed: Any,
        by_coordinate: Array,
        by_effect: Any,
    ) -> None:
        """Lessen the curvatures by what a cluster takes up, moving so far with each of the rest."""
        white = own.whitening.T @ others
        lessened = mixed.T @ (own.whitening @ by_coordinate)
        self.hessian -= lessened
        self.mixed -= (white.T @ by_coordinate).T + lessened @ crossed
        if crossed.nnz:
            values, vectors = np.linalg.eigh(lessened)
            self.relief = np.hstack([self.relief, crossed.T @ (vectors * np.sqrt(values.clip(0)))])
        taken = white.T @ by_effect
        self.among = self.among - taken - taken.T + by_effect.T @ own.times_precision(by_effect)


class _Parents:
    """Each column of a cluster's parents moves as a whole, since each child has but one parent."""

    def __init__(self, joint: Joint, cluster: Cluster, effect_count: int) -> None:
        rows = [
            (x, row) for x in joint.nestings if x.child is cluster for row in x.parent.positions
        ]
        self.moves = np.array([np.isin(range(effect_count), row) for _, row in rows])
        self.places = np.array([np.tile(row[x.parent_of], cluster.width) for x, row in rows])

    def by_effect(self, columns: Array) -> Any:
        """Sparse, with a column for each effect, from one for each of the `moves`."""
        which, rows = np.nonzero(self.places >= 0)
        shape = len(columns), self.moves.shape[1]
        return sparse.csr_array((columns[rows, which], (rows, self.places[which, rows])), shape)
