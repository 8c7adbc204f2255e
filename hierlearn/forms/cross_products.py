"""A normal linear model's likelihood, from cross-products of its columns.

One cluster of effects is integrated out component by component, once for each distinct pattern of
rows. Nothing here costs more for further rows.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from hierlearn.arrays import Array, row_chunks
from hierlearn.constants import HALF_LOG_TWO_PI
from hierlearn.design.distinct import distinct_rows
from hierlearn.design.rank import regression
from hierlearn.engine.values import Operand, Summand, apply, data, take
from hierlearn.forms import batched
from hierlearn.forms.batched import log_determinant, operands, solve_lower
from hierlearn.forms.clusters import Cluster
from hierlearn.model.model import Model, Scales


def effect_columns(model: Model) -> Any:
    """Sparse rows by all effects, in working coding, and one empty column for padding."""
    rows = len(model.weights)
    places = np.hstack([np.empty((rows, 0), int), *(e.positions.T[e.codes] for e in model.effects)])
    values = np.hstack([np.empty((rows, 0)), *(effects.slopes for effects in model.effects)])
    ends = np.arange(rows + 1) * places.shape[1]
    return sparse.csr_array((values.ravel(), places.ravel(), ends), (rows, model.effect_count + 1))


@dataclass(frozen=True)
class Elimination:
    """A cluster, the distinct cross-products of its components, and which each component has."""

    cluster: Cluster
    patterns: Array
    pattern_of: Array

    @classmethod
    def of(cls, model: Model, cluster: Cluster) -> Elimination:
        width, components = cluster.positions.shape
        values = np.zeros((len(model.weights), width))
        dimension = np.empty(model.effect_count + 1, dtype=int)
        dimension[cluster.positions] = np.arange(width)[:, None]
        for (effects,) in (block.members for block in cluster.members):  # there is one predictor
            places = dimension[effects.positions.T[effects.codes]]
            np.put_along_axis(values, places, effects.slopes, axis=1)
        component, precisions = cluster.of_rows, model.precisions
        grams = np.array(
            [
                [np.bincount(component, precisions * a * b, components) for a in values.T]
                for b in values.T
            ]
        )
        sizes = np.sqrt(np.diag(grams.max(axis=2))) + 1e-150
        rounded = np.round(grams / np.outer(sizes, sizes)[..., None] * 2.0**44)
        pattern_of, examples = distinct_rows(list(rounded[np.tril_indices(width)]))
        return cls(cluster, grams[..., examples], pattern_of)

    def posterior_root(
        self, model: Model, scales: Scales, precision: Operand
    ) -> tuple[Array, Summand]:
        """A root of each pattern's covariance given all else, and the integral's term from it."""
        prior_root = self.cluster.root(model, scales.roots)
        scaled = np.frompyfunc(lambda x: x * precision**0.5, 1, 1)(prior_root)
        factor = batched.posterior_root(scaled, operands(self.patterns))
        counts = np.bincount(self.pattern_of)
        root = np.array([solve_lower(factor, row) for row in prior_root], dtype=object)
        return root, (log_determinant(factor) * data(-counts), len(counts))

    def by_component(self, root: Array) -> Array:
        return np.asarray(np.vectorize(partial(take, index=self.pattern_of), [object])(root))

    def drawn(self, root: Array, pull: Operand, variates: Operand) -> list[tuple[Array, Operand]]:
        """The cluster's effects, as parts of all, given how the other rows' residuals pull them."""
        cluster, root = self.cluster, self.by_component(root)
        return cluster.scatter(root @ (root.T @ cluster.split(pull) + cluster.split(variates)))


class CrossProducts:
    """Of the effects `inside` the cluster, those `outside` it, and the fixed part.

    That part is the coordinates and then the response. They are measured from a least-squares fit,
    so that no digits are lost when the response is far from 0.
    """

    def __init__(self, model: Model, elimination: Elimination | None) -> None:
        self.model = model
        (predictor,) = model.predictors
        matrices, columns, weights = predictor.placed.matrices, predictor.columns, model.precisions
        target = model.data["y"][:, 0] - matrices.offset - matrices.fixed @ predictor.prior.origin
        self.fitted = regression([columns], target[:, None], weights)[0][:, 0]
        fixed = np.column_stack([columns, target - columns @ self.fitted])
        del columns
        self.inside = elimination.cluster.positions if elimination else np.empty((0, 0), dtype=int)
        self.outside = np.setdiff1d(np.arange(model.effect_count), self.inside)
        self.effects = effect_columns(model)
        self.inside_outside, self.outside_outside = self.with_effects(self.effects[:, self.outside])
        self.inside_fixed, self.outside_fixed = self.with_effects(fixed)
        self.fixed_fixed: Any = sum(
            (fixed[rows].T * weights[rows]) @ fixed[rows] for rows in row_chunks(*fixed.shape)
        )

    def with_effects(self, columns: Any) -> tuple[Any, Any]:
        """Of the effects inside, and of those outside, with any columns."""
        found = (self.effects * self.model.precisions[:, None]).T.tocsr() @ columns
        return found[self.inside.ravel()], found[self.outside]

    def noise(self, scales: Scales) -> tuple[Operand, Summand]:
        """The residual precision, and the likelihood's normalising term."""
        model, weights = self.model, self.model.weights
        sigma = scales.scalars[model.residual_sd] if model.residual_sd else 1.0
        jacobian = float(weights @ model.data["log_jacobian"][:, 0])
        if model.known_sds is not None:
            jacobian -= float(weights @ np.log(model.known_sds))
        scale = (apply("log", sigma) + HALF_LOG_TWO_PI) * float(weights.sum())
        return 1.0 / (sigma * sigma), (jacobian - scale, 1)
