"""The curvature of a likelihood among one cluster's effects, as numbers."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from hierlearn.arrays import Array
from hierlearn.forms.clusters import Cluster

WORTH_STRETCHING = 1.3  # a ratio of variances
MOST_TIES = 40  # for each effect. Many are each weak, and cost more to undo than they harm.


class ClusterCurvature:
    """Its vectors follow the cluster's flattened positions, which `selection` takes from all.

    `information` (components, width, width) lies within the components and `between` joins them.
    Effects are `whitening` @ variates, whose posterior precision is the identity but for the
    latter.
    """

    def __init__(self, cluster: Cluster, among: Any, steps: Array, prior_root: Array) -> None:
        places, self._reversal = cluster.positions.ravel(), cluster.reversal
        self.prior_root = prior_root = prior_root[:, cluster.reversal]
        size, real = places.size, np.flatnonzero(places >= 0)
        self.selection = sparse.csr_array(
            (np.ones(len(real)), (real, places[real])), (size, len(steps))
        )
        own = (self.selection @ among @ self.selection.T).tocoo()
        (row, first), (column, second) = (np.divmod(x, cluster.components) for x in own.coords)
        within, blocks = first == second, np.zeros((cluster.components, *prior_root.shape))
        blocks[first[within], row[within], column[within]] = own.data[within]
        self.between = sparse.csr_array((own.data * ~within, own.coords), own.shape)
        self.between.eliminate_zeros()
        self.information = _positive(blocks, steps[cluster.positions.T])
        inner = np.eye(cluster.width) + prior_root.T @ self.information @ prior_root
        self._inverse_root = np.linalg.inv(np.linalg.cholesky(inner)).mT
        order = np.arange(size).reshape(cluster.positions.shape).T
        entries = np.reshape(np.broadcast_arrays(order[:, :, None], order[:, None, :]), (2, -1))
        self.whitening = sparse.csr_array(((prior_root @ self._inverse_root).ravel(), entries))

    def times_precision(self, columns: Any) -> Any:
        return columns + self.whitening.T @ (self.between @ (self.whitening @ columns))

    @property
    def ties(self) -> Any:
        """Strictly lower triangular, so that x - ties @ x, which undoes `between`, keeps volume."""
        if self.between.nnz > MOST_TIES * self.between.shape[0]:
            return sparse.csr_array(self.between.shape)
        return sparse.tril(self.whitening.T @ self.between @ self.whitening, -1)

    def solve(self, columns: Array) -> Array:
        """The inverse of the precision times each column, to a few digits."""
        if not (self.between.nnz and columns.size):
            return columns
        sizes = np.linalg.norm(columns, axis=0) + 1e-150
        each: Any = LinearOperator(
            (columns.size,) * 2,
            lambda x: self.times_precision(x.reshape(columns.shape)),
            dtype=float,
        )
        found = cg(each, (columns / sizes).ravel(), rtol=1e-4, maxiter=50)[0]
        return np.asarray(found.reshape(columns.shape) * sizes)

    def confounded(self, shared: Array) -> tuple[Array, Array]:
        """The `directions` and `growth` of a site, from its curvature with whitened coordinates."""
        shared = self.whitening.T @ shared
        span = np.linalg.qr(self.solve(shared))[0]
        explained = span.T @ shared
        left, turn = np.linalg.eigh(span.T @ self.times_precision(span) - explained @ explained.T)
        vectors = span @ turn
        split = vectors.reshape(len(self.prior_root), len(self.information), -1)
        # The prior's precision along each direction, by column. None is wider than that allows.
        held = ((self._inverse_root @ split.transpose(1, 0, 2)) ** 2).sum(axis=0)[self._reversal].T
        ratio = 1 / np.maximum(np.maximum(left, 1e-15), held.sum(axis=1))
        kept = ratio > WORTH_STRETCHING
        shares = held[kept] / held[kept].sum(axis=1, keepdims=True)
        at_one = np.log(ratio[kept] - 1) - shares @ np.log((self.prior_root**2).sum(axis=1))
        return vectors[:, kept], np.column_stack([at_one, shares])


def _positive(blocks: Array, steps: Array) -> Array:
    """The nearest symmetric blocks that are nowhere negative, in units of modest steps."""
    units = steps[:, :, None] * steps[:, None, :]
    values, vectors = np.linalg.eigh((blocks + blocks.mT) / 2 * units)
    positive = (vectors * values.clip(0, 1e12)[:, None, :]) @ vectors.mT
    # Exact zeros, where no unit holds both effects, let the engine skip their algebra.
    return np.asarray(positive * (np.abs(positive).max(axis=0) > 1e-9) / units)
