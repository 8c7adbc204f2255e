"""A normal linear model with all of its coefficients and effects integrated out.

What the eliminated cluster leaves goes through one dense Cholesky decomposition.
"""

from copy import copy
from functools import cached_property
from operator import itemgetter
from typing import Any, Self

import numpy as np
from scipy import sparse

from hierlearn.arrays import Array
from hierlearn.constants import HALF_LOG_TWO_PI
from hierlearn.design.rank import root_mean_squares
from hierlearn.engine.values import (
    Operand,
    Summand,
    apply,
    assemble,
    concatenate,
    data,
    gaussian_integral,
    product,
    segment,
)
from hierlearn.forms.batched import log_determinant, solve_lower
from hierlearn.forms.clusters import Cluster, merged, single
from hierlearn.forms.cross_products import CrossProducts, Elimination
from hierlearn.forms.form import Form, State, constrain_all
from hierlearn.forms.optimisation import find_mode
from hierlearn.forms.total_variance import PooledVariance
from hierlearn.model.densities import Hyperparameter
from hierlearn.model.draws import Draws
from hierlearn.model.model import Model, Scales


def _packed(row: Any, column: Any) -> Any:
    """The place of an entry in a lower triangle that is stored row by row."""
    return row * (row + 1) // 2 + column


def _schur_terms(against: Array, pattern_of: Array) -> Any:
    """What the components take from the packed dense part is this times their covariances.

    It is sparse, since a component meets only some of the effects outside.
    """
    width, _, order = against.shape
    components, counts = np.argsort(pattern_of, kind="stable"), np.bincount(pattern_of)
    starts, parts = np.cumsum(counts) - counts, []
    is_met = np.logical_or.reduceat(against.any(axis=0)[components], starts)
    for size in np.unique(counts):
        chosen = np.flatnonzero(counts == size)
        met = np.argsort(~is_met[chosen], kind="stable")[:, : is_met[chosen].sum(axis=1).max()]
        by_pattern = against[
            :, components[starts[chosen, None] + np.arange(size), None], met[:, None]
        ]
        later, earlier = np.tril_indices(met.shape[1])
        places = _packed(met[:, later], met[:, earlier])
        for place, (a, b) in enumerate(zip(*np.tril_indices(width), strict=True)):
            outer = by_pattern[a].mT @ by_pattern[b]
            outer = (outer if a == b else outer + outer.mT)[:, later, earlier]
            pattern, entry = outer.nonzero()
            column = place * len(counts) + chosen[pattern]
            parts.append((outer[pattern, entry], places[pattern, entry], column))
    values, *positions = map(np.concatenate, zip(*parts, strict=True))
    return sparse.coo_array(
        (values, positions), (_packed(order, 0), _packed(width, 0) * len(counts))
    )


def _order(model: Model, eliminated: Cluster | None) -> int:
    inside = int((eliminated.positions >= 0).sum()) if eliminated else 0
    return model.effect_count - inside + model.coordinate_count + 1


def _dense_cost(order: int) -> float:
    return order**3 / 30 + 3 * order**2


def _cost(model: Model, elimination: Elimination | None) -> float:
    """Roughly the nanoseconds that a gradient takes."""
    if elimination is None:
        return _dense_cost(_order(model, None))
    order, (width, _, patterns) = _order(model, elimination.cluster), elimination.patterns.shape
    met = (
        elimination.cluster.effects_met(model, elimination.pattern_of) + model.coordinate_count + 1
    )
    entries = min(4 * int(met @ met), patterns * order**2) * width * (width + 1)
    return _dense_cost(order) + (2 * width**3 + 10) * (patterns + 12) + entries / 16


def cheapest_elimination(
    model: Model, clusters: list[Cluster], allowed: float
) -> tuple[Elimination | None, float]:
    """Which cluster to eliminate, and what a gradient then costs, if that can be within bounds."""
    wider = [cluster for cluster in merged(clusters) if len(cluster.members) > 1]
    options = [
        Elimination.of(model, cluster)
        for cluster in [*map(single, model.covariance_blocks), *wider]
        if _dense_cost(_order(model, cluster)) <= allowed
    ]
    return min(((x, _cost(model, x)) for x in [None, *options]), key=itemgetter(1))


class Collapsed(Form):
    """Coordinates whose prior is not normal stay in the point, after the true hyperparameters.

    The dense part holds, in order: the effects outside the cluster, the normal coordinates,
    the other coordinates, and the response.
    """

    def __init__(self, model: Model, elimination: Elimination | None) -> None:
        self.model, self.elimination = model, elimination
        self.products = products = CrossProducts(model, elimination)
        self.fitted, self.outside = products.fitted, products.outside
        (predictor,) = model.predictors
        self.given: dict[int, Hyperparameter] = {}
        for coordinates, places in model.coordinate_priors:
            if coordinates.prior is not None:
                sizes = root_mean_squares(predictor.columns[:, places], model.weights)
                steps = predictor.parameter.priors.unit / np.where(sizes, sizes, 1.0)
                self.given |= {
                    int(k): Hyperparameter(
                        f"coordinate {k}", coordinates.prior, self.fitted[k], step
                    )
                    for k, step in zip(places, steps, strict=True)
                }
        self.normal = np.setdiff1d(np.arange(len(self.fitted)), list(self.given))
        self._densify(np.array([*self.normal, *self.given, -1], dtype=int))
        self.hyperparameters = [*model.hyperparameters, *self.given.values()]
        self.size = len(self.hyperparameters)
        self.integrated = len(self.outside) + len(self.normal)
        self.variate_count = self.integrated + products.inside.size
        self._start, self.steps = np.reshape(
            [hyperparameter.start() for hyperparameter in self.hyperparameters], (-1, 2)
        ).T
        self.pooled = PooledVariance.find(model)
        if self.pooled:
            self._start = self.pooled.invert(self._start)

    @cached_property
    def mode(self) -> Array:  # type: ignore[override]
        return find_mode(self.guide, self._start, self.steps)

    def refined(self, draws: Draws) -> Self:
        return self.moved_to(np.median(self.locate(draws, np.random.default_rng(0)), axis=0))

    def moved_to(self, peak: Array) -> Self:
        moved = copy(self)
        moved._start = peak
        vars(moved).pop("mode", None)
        return moved

    def _densify(self, fixed: Array) -> None:
        """The cross-products, with the fixed part in this order."""
        products, inside = self.products, self.products.inside
        mixed = products.outside_fixed[:, fixed]
        gram = np.block(
            [
                [products.outside_outside.toarray(), mixed],
                [mixed.T, products.fixed_fixed[np.ix_(fixed, fixed)]],
            ]
        )
        self.order, lower = len(gram), np.tril_indices(len(gram))
        self.gram = gram[lower]
        against = np.hstack([products.inside_outside.toarray(), products.inside_fixed[:, fixed]])
        self.against = against.reshape(*inside.shape, self.order)
        if self.elimination:
            self.schur_terms = _schur_terms(self.against, self.elimination.pattern_of)

    def state(self, leading: Operand, rest: Operand, variates: Operand = 0.0) -> State:
        model, point = self.model, leading
        if self.pooled:
            leading = self.pooled.apply(leading, self.size)
        values, terms = constrain_all(self.hyperparameters, leading)
        scales = model.scales(values)
        precision, normalising = self.products.noise(scales)
        terms.append(normalising)
        everywhere = np.arange(len(self.gram))
        parts = [(everywhere, data(self.gram) * precision), *self._prior_precision(scales, terms)]
        if self.elimination is not None:
            cluster_root, volume = self.elimination.posterior_root(model, scales, precision)
            terms.append(volume)
            covariance = (cluster_root @ cluster_root.T)[np.tril_indices(len(cluster_root))]
            patterns = self.elimination.patterns.shape[2]
            taken = concatenate([x * (-precision * precision) for x in covariance], patterns)
            parts.append((everywhere, product(self.schur_terms, taken)))
        given = [
            values[hyperparameter.name] - self.fitted[k] for k, hyperparameter in self.given.items()
        ] + [-1.0]
        integral, drawn = gaussian_integral(
            assemble(len(self.gram), parts),
            self.order,
            given,
            segment(variates, 0, self.integrated),
        )
        terms.append((integral, 1))
        count = len(self.outside)
        coordinates = assemble(
            len(self.fitted),
            [
                (
                    self.normal,
                    segment(drawn, count, len(self.normal)) + data(self.fitted[self.normal]),
                )
            ]
            + [(k, values[hyperparameter.name]) for k, hyperparameter in self.given.items()],
        )
        effects = [(self.outside, segment(drawn, 0, count))]
        if self.elimination is not None:
            dense = concatenate([drawn, *given], [self.integrated] + [1] * len(given))
            pull = product(self.against.reshape(-1, self.order), dense) * -precision
            shocks = segment(variates, self.integrated, self.products.inside.size)
            effects += self.elimination.drawn(cluster_root, pull, shocks)
        return State(terms, values, coordinates, assemble(model.effect_count, effects), point)

    def _prior_precision(self, scales: Scales, terms: list[Summand]) -> list[tuple[Array, Operand]]:
        """What the priors add to the dense part. Adds their normalising terms."""
        parts: list[tuple[Array, Operand]] = []
        for block, prior_root in zip(self.model.covariance_blocks, scales.roots, strict=True):
            if self.elimination and block in self.elimination.cluster.members:
                continue
            identity = np.eye(len(prior_root)).astype(object)
            inverse = np.array([solve_lower(prior_root, row) for row in identity], dtype=object)
            places = np.searchsorted(self.outside, block.positions)
            for a, b in zip(*np.tril_indices(len(prior_root)), strict=True):
                parts.append((_packed(places[a], places[b]), inverse[a] @ inverse[b]))
            terms.append((log_determinant(prior_root) * -places.shape[1], 1))
        last = self.order - 1
        for (coordinates, chosen), spread in zip(
            self.model.coordinate_priors, scales.spreads, strict=True
        ):
            if coordinates.flat:
                terms.append((HALF_LOG_TWO_PI, len(chosen)))
            elif spread is not None:
                places = len(self.outside) + np.searchsorted(self.normal, chosen)
                weight, fitted = 1.0 / (spread * spread), self.fitted[chosen]
                parts.append((_packed(places, places), weight))
                parts.append((_packed(last, places), weight * data(-fitted)))
                parts.append((_packed(last, last), weight * float(fitted @ fitted)))
                terms.append((apply("log", spread) * -len(chosen), 1))
        return parts

    def locate(self, draws: Draws, rng: np.random.Generator) -> Array:
        coordinates = draws.coordinates(self.model)
        given = {hyperparameter.name: coordinates[k] for k, hyperparameter in self.given.items()}
        points = self._unconstrained(draws.hyperparameters | given, draws.count)
        return self.pooled.invert(points) if self.pooled else points
