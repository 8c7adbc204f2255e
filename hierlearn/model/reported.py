"""The linear predictors as they are reported: the model's own, and weighted sums of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from hierlearn.arrays import Array
from hierlearn.design.coding import Coding
from hierlearn.design.distinct import distinct_rows
from hierlearn.design.rank import regression
from hierlearn.family import IDENTITY, Parameter
from hierlearn.model.covariance import correlation_names, sd_name
from hierlearn.model.effects import CovarianceBlock, Effects
from hierlearn.model.placement import select_rows
from hierlearn.model.predictor import Predictor
from hierlearn.model.training import Training

type Parts = dict[Effects, Array]  # what multiplies each group term's reported effects


@dataclass(frozen=True, eq=False)
class ReportedPredictor:
    """A sum of predictors, in the columns of the one that is its `host`.

    `fixed` holds what multiplies each predictor's coefficients, and `groups` the parts of each of
    the host's group terms for which the sum exists.
    """

    parameter: Parameter
    host: Predictor
    fixed: dict[str, Array]
    groups: dict[Effects, Parts]

    @property
    def name(self) -> str:
        return self.parameter.name

    @property
    def coefficient_names(self) -> list[str]:
        return [self.parameter.full_name(name) for name in self.host.design.fixed.names]

    def coefficients(self, coefficients: Mapping[str, Array]) -> Array:
        return np.asarray(sum(matrix @ coefficients[name] for name, matrix in self.fixed.items()))

    def effects(self, term: Effects, effects: Sequence[Array]) -> Array | None:
        """Columns by levels by draws; None if the parts know different levels."""
        parts, labels = self.groups[term], term.design.grouping.labels
        if self.parameter is self.host.parameter:
            return effects[term.number]
        if any(part.design.grouping.labels != labels for part in parts):
            return None
        return np.asarray(sum(np.tensordot(m, effects[e.number], axes=1) for e, m in parts.items()))


def own_predictor(predictor: Predictor, effects: Sequence[Effects]) -> ReportedPredictor:
    fixed = {predictor.name: np.eye(len(predictor.design.fixed))}
    groups = {e: {e: np.eye(len(e.basis))} for e in effects if e.predictor is predictor}
    return ReportedPredictor(predictor.parameter, predictor, fixed, groups)


def combined_predictor(
    name: str, weights: Mapping[Predictor, float], effects: Sequence[Effects], training: Training
) -> ReportedPredictor | None:
    """On the rows of the first predictor, if its columns span the others' there."""
    host, *others = weights
    if host.parameter.every_trial:
        return None
    layout = training.units.arrange(training.table)
    (table,), _, _ = select_rows(training.family, host.parameter, False, layout)
    if not all(other.design.covers(table).all() for other in others):
        return None
    own, ours = own_predictor(host, effects), host.placed.matrices
    fixed = {host.name: weights[host] * own.fixed[host.name]}
    groups = {term: {term: weights[host] * parts[term]} for term, parts in own.groups.items()}
    for other in others:
        theirs = other.design.encode(table)
        matrix = _in_columns(ours.fixed, host.design.fixed, theirs.fixed, other.design.fixed)
        if matrix is None:
            return None
        fixed[other.name] = weights[other] * matrix
        for part in (each for each in effects if each.predictor is other):
            factors = {*part.design.grouping.factors}
            alike = [term for term in groups if {*term.design.grouping.factors} == factors]
            for term in alike:
                sides = (ours.slopes[term.place], term.design.coding, theirs.slopes[part.place])
                if (matrix := _in_columns(*sides, part.design.coding)) is not None:
                    groups[term][part] = weights[other] * matrix
                    break
            else:
                groups = {term: parts for term, parts in groups.items() if term not in alike}
    parameter = replace(host.parameter, name=name, link=IDENTITY, prefixed=True)
    return ReportedPredictor(parameter, host, fixed, groups)


def _in_columns(ours: Array, coding: Coding, theirs: Array, their_coding: Coding) -> Array | None:
    """The matrix that takes our columns to theirs, if there is one."""
    matrix = 1.0 * np.equal.outer(np.array(coding.names, str), np.array(their_coding.names, str))
    if np.array_equal(ours @ matrix, theirs):
        return np.asarray(matrix)
    if not ours.size:
        return None
    rows = distinct_rows([*ours.T, *theirs.T])[1]
    (matrix,) = regression([ours[rows]], theirs[rows], np.ones(len(rows)))
    errors = np.abs(ours[rows] @ matrix - theirs[rows])
    return matrix if (errors <= 1e-8 * np.abs(theirs).max(axis=0)).all() else None


def loadings(weights: Parts, roots: Sequence[Array]) -> dict[int, Array]:
    """Of a weighted sum of effects, on the variates of each covariance block that it draws on."""
    found: dict[int, Array] = {}
    for part, weight in weights.items():
        number = part.covariance_number
        found[number] = found.get(number, 0.0) + np.tensordot(weight, roots[number][part.span], 1)
    return found


class _Column(NamedTuple):
    """One reported effect. `loadings` are its rows of the roots of the blocks that it draws on."""

    predictor: ReportedPredictor
    term: Effects
    place: int
    loadings: dict[int, Array]

    @property
    def label(self) -> str:
        return self.term.design.coding.names[self.place]

    def covariance(self, other: _Column) -> Array:
        shared = self.loadings.keys() & other.loadings.keys()
        return np.asarray(sum((self.loadings[n] * other.loadings[n]).sum(axis=0) for n in shared))


def _columns(predictor: ReportedPredictor, roots: Sequence[Array]) -> Iterator[_Column]:
    for term, parts in predictor.groups.items():
        for place in range(len(term.basis)):
            weights = {part: matrix[place] for part, matrix in parts.items()}
            yield _Column(predictor, term, place, loadings(weights, roots))


def combined_rows(
    predictors: Sequence[ReportedPredictor],
    blocks: Sequence[CovarianceBlock],
    coefficients: Mapping[str, Array],
    roots: Sequence[Array],
) -> dict[str, Array]:
    """Each sum's coefficients and SDs, and its correlations with all but its own parts."""
    sums = [each for each in predictors if len(each.fixed) > 1]
    parts = {name for each in sums for name in each.fixed}
    found: dict[str, Array] = {}
    columns = []
    for each in sums:
        found |= zip(each.coefficient_names, each.coefficients(coefficients), strict=True)
        for column in _columns(each, roots):
            name = sd_name(each.parameter, column.term.design, column.label)
            found[name] = np.sqrt(column.covariance(column))
            columns.append(column)
    for each in predictors if sums else ():
        columns += _columns(each, roots) if each not in sums and each.name not in parts else ()
    for a, b in combinations(columns, 2):
        shared = a.loadings.keys() & b.loadings.keys()
        if a.predictor not in sums or not shared:
            continue
        if a.predictor is b.predictor:
            pairs = correlation_names(a.predictor.parameter, a.term.design)
            name = pairs.get((b.place, a.place), "") if a.term is b.term else ""
        else:
            first, second = (x.predictor.parameter.full_name(x.label) for x in (a, b))
            is_free = a.label == b.label or all(blocks[n].is_correlated for n in shared)
            name = f"cor({first},{second}|{a.term.design.grouping.name})" * is_free
        if name:
            found[name] = a.covariance(b) / np.sqrt(a.covariance(a) * b.covariance(b))
    return found
