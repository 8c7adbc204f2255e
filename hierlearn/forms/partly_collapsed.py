"""A normal linear model whose largest cluster is integrated out, for the latent form.

It serves where too many effects or coefficients remain to integrate those out as well.
"""

from typing import Any

import numpy as np
from scipy import sparse

from hierlearn.arrays import Array
from hierlearn.engine.values import (
    Operand,
    Summand,
    as_numbers,
    assemble,
    concatenate,
    data,
    product,
    take,
)
from hierlearn.forms.clusters import Cluster
from hierlearn.forms.cross_products import CrossProducts, Elimination
from hierlearn.forms.joint import Joint
from hierlearn.model.model import Model, Scales

# With fewer, the intercept's spread would follow the cluster's uncertain SD into a funnel.
FEWEST_COMPONENTS = 60
DENSE_SPEED_UP = 50  # for each multiplication


def largest_cluster(clusters: list[Cluster]) -> Cluster | None:
    """The one to eliminate, if any is large enough."""
    large = (x for x in clusters if x.components >= FEWEST_COMPONENTS)
    return max(large, key=lambda cluster: cluster.components, default=None)


def partial_cost(model: Model, largest: Cluster | None) -> float:
    """Roughly the nanoseconds that a gradient takes."""
    columns, pairs = model.coordinate_count, 0
    if largest:
        pairs = largest.width * largest.effects_met(model, np.arange(largest.components)).sum()
    return 3000 + pairs + 8 * model.effect_count + columns * (model.effect_count + 2 * columns) / 3


class PartlyCollapsed(Joint):
    """The eliminated effects keep their places in a joint point, but nothing reads them."""

    def __init__(self, model: Model, clusters: list[Cluster]) -> None:
        """No cluster may hold nested blocks."""
        largest = largest_cluster(clusters)
        self.elimination = Elimination.of(model, largest) if largest else None
        self.products = CrossProducts(model, self.elimination)
        self.variate_count = self.products.inside.size
        among = self.products.outside_outside
        self._halved = sparse.tril(among, -1) + sparse.diags_array(among.diagonal() / 2)
        fixed = model.predictors[0].placed.matrices.fixed
        self._absorbed = _absorbed(model, fixed, self.products.outside)
        self._inside_rest = self.products.with_effects(fixed)[0] * ~self._absorbed.any(axis=0)
        super().__init__(model, [cluster for cluster in clusters if cluster is not largest])

    def _parts(self, coordinates: Operand, effects: Operand) -> tuple[Operand, Operand, Operand]:
        """The effects outside, the fixed part, and the residuals' sums for each effect inside."""
        products = self.products
        outside = take(effects, products.outside)
        moved = coordinates - data(products.fitted)
        # In reported coding most entries of a factor's columns are 0.
        reported = product(self.model.predictors[0].prior.basis, moved)
        sums = (
            data(products.inside_fixed[:, -1])
            - product(products.inside_outside, outside + product(self._absorbed, reported))
            - product(self._inside_rest, reported)
        )
        return outside, concatenate([moved, -1.0], [len(products.fitted), 1]), sums

    def log_likelihood(
        self, scales: Scales, coordinates: Operand, effects: Operand
    ) -> list[Summand]:
        products, (outside, fixed, sums) = self.products, self._parts(coordinates, effects)
        precision, normalising = products.noise(scales)
        by_outside = product(self._halved, outside) + product(products.outside_fixed, fixed)
        terms = [
            normalising,
            (outside * by_outside * -precision, len(products.outside)),
            (
                fixed * product(products.fixed_fixed, fixed) * (precision * -0.5),
                len(products.fixed_fixed),
            ),
        ]
        if not (elimination := self.elimination):
            return terms
        cluster_root, volume = elimination.posterior_root(self.model, scales, precision)
        scaled = np.frompyfunc(lambda x: x * precision, 1, 1)(cluster_root)
        white = elimination.by_component(scaled).T @ elimination.cluster.split(sums)
        return [*terms, volume, (white @ white * 0.5, elimination.cluster.components)]

    def completed(
        self, scales: Scales, coordinates: Operand, effects: Operand, variates: Operand
    ) -> Operand:
        assert self.elimination
        outside, _, sums = self._parts(coordinates, effects)
        precision = self.products.noise(scales)[0]
        cluster_root = self.elimination.posterior_root(self.model, scales, precision)[0]
        inside = self.elimination.drawn(cluster_root, sums * precision, variates)
        return assemble(self.model.effect_count, [(self.products.outside, outside), *inside])

    def among_effects(self, points: Array) -> Any:
        """Exactly. Components are tied through the eliminated ones, so none can move alone."""
        products, scales = self.products, self.scales_at(points.mean(axis=0))
        precision, among = products.noise(scales)[0], products.outside_outside
        if elimination := self.elimination:
            cluster_root = elimination.by_component(
                elimination.posterior_root(self.model, scales, precision)[0]
            )
            shape = (elimination.cluster.components,)
            blocks = [
                [sparse.diags_array(as_numbers(x, shape)) for x in row] for row in cluster_root.T
            ]
            white = sparse.block_array(blocks, format="csr") @ products.inside_outside
            among = among - _gram(white) * precision
        placing = sparse.eye_array(self.model.effect_count, format="csr")[products.outside]
        return (placing.T @ among @ placing * precision).tocsr()


def _gram(matrix: Any) -> Any:
    """Of a sparse matrix. Crossed factors can fill it, and then a dense product is far quicker."""
    sparse_work = float((np.diff(matrix.indptr).astype(float) ** 2).sum())
    if DENSE_SPEED_UP * sparse_work < matrix.shape[0] * matrix.shape[1] ** 2:
        return matrix.T @ matrix
    dense = matrix.toarray()
    return sparse.csr_array(dense.T @ dense)


def _absorbed(model: Model, fixed: Array, outside: Array) -> Array:
    """For each effect outside, its value of the fixed columns that join it as an intercept."""
    by_effect = np.zeros((model.effect_count, fixed.shape[1]))
    for effects in (x for x in model.effects if x.positions[0, 0] in outside):
        by_effect[effects.positions[0]] = effects.absorbed(fixed) * ~by_effect.any(axis=0)
    return np.asarray(by_effect[outside])
