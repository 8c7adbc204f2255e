"""A normal linear model with its coefficients and effects integrated out.

One cluster of effects is eliminated component by component, once for each distinct pattern of
rows. The other effects and the coefficients go through one dense Cholesky decomposition. Only
cross-products of the data are needed, so the cost of a gradient does not depend on the rows.
"""

from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from hierlearn.arrays import Array, row_chunks
from hierlearn.constants import HALF_LOG_TWO_PI
from hierlearn.design.distinct import distinct_rows
from hierlearn.design.rank import regression, root_mean_squares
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
    take,
)
from hierlearn.forms.batched import log_determinant, operands, posterior_root, solve_lower
from hierlearn.forms.clusters import Cluster, find_clusters, single
from hierlearn.forms.form import Form, State, constrain_all
from hierlearn.forms.optimisation import find_mode
from hierlearn.forms.pooled import PooledVariance
from hierlearn.model.densities import Hyperparameter
from hierlearn.model.draws import Draws
from hierlearn.model.model import Model, Scales


def effect_columns(model: Model) -> Any:
    """Sparse rows by all effects, in working coding, and one empty column for padding."""
    rows = len(model.weights)
    places = np.hstack([np.empty((rows, 0), int), *(e.positions.T[e.codes] for e in model.effects)])
    values = np.hstack([np.empty((rows, 0)), *(effects.slopes for effects in model.effects)])
    ends = np.arange(rows + 1) * places.shape[1]
    return sparse.csr_array((values.ravel(), places.ravel(), ends), (rows, model.effect_count + 1))


def _packed(row: Any, column: Any) -> Any:
    """The place of an entry in a lower triangle that is stored row by row."""
    return row * (row + 1) // 2 + column


@dataclass(frozen=True)
class Elimination:
    """A cluster, the distinct cross-products of its components, and which each component has."""

    cluster: Cluster
    patterns: Array
    pattern_of: Array

    @classmethod
    def of(cls, model: Model, cluster: Cluster) -> "Elimination":
        width, components = cluster.positions.shape
        values = np.zeros((len(model.weights), width))
        dimension = np.empty(model.effect_count + 1, dtype=int)
        dimension[cluster.positions] = np.arange(width)[:, None]
        for (effects,) in (block.members for block in cluster.members):  # there is one predictor
            places = dimension[effects.positions.T[effects.codes]]
            np.put_along_axis(values, places, effects.slopes, axis=1)
        component = cluster.component_of[0][cluster.members[0].members[0].codes]
        precisions = model.precisions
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


def _cost(model: Model, elimination: Elimination | None) -> float:
    """Roughly the nanoseconds that a gradient takes."""
    order = model.effect_count + model.coordinate_count + 1
    if elimination is None:
        return order**3 / 8 + 8 * order**2
    width, _, patterns = elimination.patterns.shape
    order -= int((elimination.cluster.positions >= 0).sum())
    batched = (4 * width**3 + 10) * (patterns + 12)
    return order**3 / 8 + 8 * order**2 + batched + patterns * width * (width + 1) * order**2 / 12


def cheapest_elimination(model: Model) -> tuple[Elimination | None, float]:
    """Which cluster to eliminate, and what a gradient then costs."""
    merged = [cluster for cluster in find_clusters(model) if len(cluster.members) > 1]
    options = [Elimination.of(model, c) for c in [*map(single, model.covariance_blocks), *merged]]
    best = min([None, *options], key=lambda option: _cost(model, option))
    return best, _cost(model, best)


class Collapsed(Form):
    """Coordinates whose prior is not normal stay in the point, after the true hyperparameters.

    The dense part holds, in order: the effects outside the cluster, the normal coordinates,
    the other coordinates, and the response. The coordinates are measured from a least-squares
    fit, so that no digits are lost when the response is far from 0.
    """

    def __init__(self, model: Model, elimination: Elimination | None) -> None:
        self.model, self.elimination = model, elimination
        (predictor,) = model.predictors
        matrices, prior, weights = predictor.placed.matrices, predictor.prior, model.precisions
        columns = predictor.columns
        target = model.data["y"][:, 0] - matrices.offset - matrices.fixed @ prior.origin
        sizes = root_mean_squares(columns, model.weights)
        sizes[sizes == 0] = 1.0
        self.fitted = regression([columns], target[:, None], weights)[0][:, 0]
        unit = predictor.parameter.priors.unit
        self.given = {
            int(k): Hyperparameter(
                f"coordinate {k}", coordinates.prior, self.fitted[k], unit / sizes[k]
            )
            for coordinates, places in model.coordinate_priors
            if coordinates.prior is not None
            for k in places
        }
        self.normal = np.setdiff1d(np.arange(len(prior)), list(self.given))
        inside = elimination.cluster.positions if elimination else np.empty((0, 0), dtype=int)
        self.outside = np.setdiff1d(np.arange(model.effect_count), inside)
        dense = np.empty((len(columns), len(prior) + 1))
        dense[:, -1] = target - columns @ self.fitted
        dense[:, np.argsort([*self.normal, *self.given]).astype(int)] = columns
        del columns
        self._cross_products(dense, inside)
        self.hyperparameters = [*model.hyperparameters, *self.given.values()]
        self.size = len(self.hyperparameters)
        self.integrated = len(self.outside) + len(self.normal)
        self.variate_count = self.integrated + inside.size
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

    def _cross_products(self, dense: Array, inside: Array) -> None:
        effects, precisions = effect_columns(self.model), self.model.precisions
        weighted = (effects * precisions[:, None]).T.tocsr()
        against = np.hstack([(weighted @ effects[:, self.outside]).toarray(), weighted @ dense])
        count, self.order = len(self.outside), against.shape[1]
        gram = np.zeros((self.order, self.order))
        gram[:, :count] = against[self.outside].T
        for rows in row_chunks(*dense.shape):
            gram[count:, count:] += (dense[rows].T * precisions[rows]) @ dense[rows]
        lower = np.tril_indices(self.order)
        self.gram = gram[lower]
        self.against = against[inside]  # width, components, order
        if self.elimination is None:
            return
        # What a component takes from the dense part is linear in its posterior covariance.
        patterns, width = self.elimination.patterns.shape[2], len(inside)
        first, second = np.tril_indices(width)
        self.schur_terms = np.empty((len(first), patterns, len(self.gram)))
        components = np.argsort(self.elimination.pattern_of, kind="stable")
        counts = np.bincount(self.elimination.pattern_of)
        starts = np.cumsum(counts) - counts
        for size in np.unique(counts):
            chosen = np.flatnonzero(counts == size)
            by_pattern = self.against[:, components[starts[chosen, None] + np.arange(size)]]
            for place, (a, b) in enumerate(zip(first, second, strict=True)):
                outer = by_pattern[a].transpose(0, 2, 1) @ by_pattern[b]
                outer = outer if a == b else outer + outer.transpose(0, 2, 1)
                self.schur_terms[place, chosen] = outer[:, *lower]

    def state(self, leading: Operand, rest: Operand, variates: Operand = 0.0) -> State:
        model, point = self.model, leading
        if self.pooled:
            leading = self.pooled.apply(leading, self.size)
        values, terms = constrain_all(self.hyperparameters, leading)
        scales = model.scales(values)
        sigma = scales.scalars[model.residual_sd] if model.residual_sd else 1.0
        precision = 1.0 / (sigma * sigma)
        rows, jacobian = (
            float(model.weights.sum()),
            float(model.weights @ model.data["log_jacobian"][:, 0]),
        )
        if model.known_sds is not None:
            jacobian -= float(model.weights @ np.log(model.known_sds))
        terms.append((jacobian - (apply("log", sigma) + HALF_LOG_TWO_PI) * rows, 1))
        everywhere = np.arange(len(self.gram))
        parts = [(everywhere, data(self.gram) * precision), *self._prior_precision(scales, terms)]
        if self.elimination is not None:
            spread = self._eliminate(self.elimination, scales, precision, terms)
            covariance = (spread @ spread.T)[np.tril_indices(len(spread))]
            taken = concatenate(
                [x * (-precision * precision) for x in covariance], self.schur_terms.shape[1]
            )
            parts.append(
                (everywhere, product(self.schur_terms.reshape(-1, len(self.gram)).T, taken))
            )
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
            cluster = self.elimination.cluster
            dense = concatenate([drawn, *given], [self.integrated] + [1] * len(given))
            pull = cluster.split(product(self.against.reshape(-1, self.order), dense) * -precision)
            component_spread = np.vectorize(
                partial(take, index=self.elimination.pattern_of), [object]
            )(spread)
            shocks = cluster.split(segment(variates, self.integrated, cluster.positions.size))
            effects += cluster.scatter(component_spread @ (component_spread.T @ pull + shocks))
        return State(terms, values, coordinates, assemble(model.effect_count, effects), point)

    def _eliminate(
        self, elimination: Elimination, scales: Scales, precision: Operand, terms: list[Summand]
    ) -> Array:
        """A root of each pattern's covariance given the dense part. Adds its term."""
        prior_root = elimination.cluster.root(self.model, scales.roots)
        scaled = np.frompyfunc(lambda x: x * precision**0.5, 1, 1)(prior_root)
        root = posterior_root(scaled, operands(elimination.patterns))
        counts = np.bincount(elimination.pattern_of)
        terms.append((log_determinant(root) * data(-counts), len(counts)))
        return np.array([solve_lower(root, row) for row in prior_root], dtype=object)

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
