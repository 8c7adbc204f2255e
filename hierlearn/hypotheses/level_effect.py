"""One term's effect in each level of a group, and the formulas in which it varies or not."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import log_ndtr

from hierlearn.arrays import Array, row_chunks
from hierlearn.checks.missing_slopes import GroupRows
from hierlearn.design.coding import Atom
from hierlearn.design.degrees import degrees
from hierlearn.design.distinct import distinct_rows
from hierlearn.design.formula import Formula, GroupTerm, Term, columns_of
from hierlearn.design.predictor import Design
from hierlearn.errors import ComparisonError
from hierlearn.hypotheses.term_models import TermTest
from hierlearn.model.draws import Draws
from hierlearn.model.effects import Effects
from hierlearn.model.level_totals import enclosing
from hierlearn.model.model import Model
from hierlearn.resolution.centring import Centred


def _columns(term: Term) -> set[str]:
    return set(columns_of(term))


def _slopes(test: TermTest, design: Design, group: str) -> Iterator[tuple[int, Atom, Array]]:
    """The group terms in which the tested column has an effect, however they spell it.

    With each comes its atom, and what takes its reported effects to the tested coefficient.
    """
    rows, column = test.rows, test.centred.columns[:, test.atoms[0].span.start]
    shift = bool(test.term)  # a slope is the same from any origin
    column = column - shift * column.mean()
    for place, each in enumerate(design.groups):
        if each.grouping.name != group:
            continue
        scope = design.scope(rows.scope.table)
        centred = Centred.of(each.coding, each.coding.matrix(scope), scope, rows.shares)
        for atom in each.coding.atoms:
            theirs = centred.columns[:, atom.span.start]
            theirs = theirs - shift * theirs.mean()
            ratio = theirs @ column / (column @ column)
            is_named = _columns(atom.variables) == _columns(test.term)
            if is_named and np.allclose(theirs, ratio * column, 0, 1e-7 * np.abs(theirs).max()):
                yield place, atom, ratio * centred.from_reported[atom.span.start]


def _home(test: TermTest, group: str) -> int:
    return next(n for n, each in enumerate(test.rows.design.groups) if each.grouping.name == group)


def moderators(test: TermTest, group: str) -> tuple[Term, ...]:
    """The products of the term with traits of the levels, through which its effect varies too."""
    levels = GroupRows(test.rows, test.rows.matrices.codes[_home(test, group)])
    return tuple(
        atom.variables
        for atom in test.containing
        if not any(levels.varies(node) for node in atom.variables if node not in test.term)
    )


def varying_and_common(test: TermTest, group: str) -> tuple[Formula, Formula]:
    """The test's formula with the effect free in each level, and with one effect for all."""
    varying, common = _without_slope(test, test.formula, group)
    terms = test.model.effects_of(test.predictor)
    for outer in dict.fromkeys(
        each.design.grouping.name for each in enclosing(test.model, terms[_home(test, group)])
    ):
        with suppress(
            _NoVariationError
        ):  # an effect that differs between sites is not common to all
            common = _without_slope(test, common, outer)[1]
    return varying, common


class _NoVariationError(ComparisonError):
    """The effect does not vary over a group, or cannot be seen to."""


def _without_slope(test: TermTest, formula: Formula, group: str) -> tuple[Formula, Formula]:
    rows, home = test.rows, _home(test, group)
    factors = rows.design.groups[home].grouping.factors
    levels = GroupRows(rows, rows.matrices.codes[home])
    within = tuple(node for node in test.term if levels.varies(node))
    if len(within) < len(test.term):
        fixed = next(node for node in test.term if node not in within)
        raise ComparisonError(
            f"{fixed.label!r} does not vary within {group!r}, so no level has its own {test.label}."
        )
    design = Design.learn(formula, rows.scope)
    slopes = {place: atom for place, atom, _ in _slopes(test, design, group)}
    cells = _columns(factors) | _columns(test.term)
    kept: list[GroupTerm] = []
    as_written, is_varying = True, bool(slopes)
    for place, written in enumerate(formula.groups):
        if test.term and _columns(written.factors) == cells and written.terms == ((),):
            as_written, is_varying = False, True  # (1|subject:cond) is the slope by another name
        elif place not in slopes:
            kept.append(written)
        else:
            atoms = [atom for atom in design.groups[place].coding.atoms if atom != slopes[place]]
            higher = [a for a in atoms if degrees(slopes[place].variables) < degrees(a.variables)]
            if terms := tuple(atom.variables for atom in atoms if atom not in higher):
                kept.append(replace(written, terms=terms))
            # Left where they were, these would take up the slope's column.
            known = [atom for atom in higher if {*atom.variables} <= {*_variables(test)}]
            if len(known) < len(higher):
                raise ComparisonError(
                    f"Cannot take {test.label} out of {written.text}. Give the slopes that "
                    "contain it a fixed term too, or a group term of their own."
                )
            kept += [levels.term(factors, atom.variables) for atom in higher]
            # A prior on each level's mean, as in (0 + cond|g), has no room for equal effects.
            by_level = design.groups[place].coding.by_level(slopes[place].term)
            is_added = place >= len(formula.as_written().groups) and written.tag is None
            as_written &= not (higher or by_level or is_added)
    if not is_varying:
        raise _NoVariationError(
            f"The data cannot tell differences in {test.label} among {group!r} from noise. That "
            "takes repeated trials of each condition, so fit the trials and not their means."
        )
    common = replace(formula, groups=tuple(dict.fromkeys(kept)), implied=0)
    return formula if as_written else _with_slope(common, test.term, levels, factors), common


def _with_slope(formula: Formula, term: Term, levels: GroupRows, factors: Term) -> Formula:
    """Beside the group's intercept, as a user would write it."""
    alone, groups = levels.term(factors, term), list(formula.groups)
    for place, each in enumerate(groups):
        if each.factors == factors and () in each.terms:
            slope = term if len(term) == 1 else alone.terms[0]
            groups[place] = replace(each, terms=(*each.terms, slope))
            return replace(formula, groups=tuple(groups))
    return formula.adding(alone)


def _variables(test: TermTest) -> Term:
    return tuple(node for term in test.formula.terms for node in term)


def _traits(columns: Array, slope: Array, codes: Array) -> Array:
    """Levels by columns: each level's trait, for a column that is `slope` times one; else 0."""
    squares = np.bincount(codes, slope**2)
    loadings = np.zeros((len(squares), columns.shape[1]))
    for place, column in enumerate(columns.T):
        traits = np.bincount(codes, slope * column) / np.where(squares, squares, 1)
        if np.allclose(traits[codes] * slope, column, 1e-9, 1e-12 * np.abs(column).max()):
            loadings[:, place] = traits
    return loadings


class _Part(NamedTuple):
    """`weights` @ a group term's effects, at each of these levels of it."""

    term: Effects
    weights: Array
    levels: Array

    def values(self, draws: Draws) -> Array:
        effects = np.tensordot(self.weights, draws.effects[self.term.number], axes=1)
        return np.asarray(effects[self.levels])

    def sds(self, draws: Draws) -> Array:
        root = np.tensordot(self.weights, draws.root_of(self.term), axes=1)
        return np.asarray(np.linalg.norm(root, axis=0))


@dataclass(frozen=True)
class LevelEffect:
    """A level's effect: `loadings` @ coefficients, the enclosing groups' parts, and its `own`."""

    loadings: Array
    outer: list[_Part]
    own: _Part

    @classmethod
    def of(cls, test: TermTest, model: Model, group: str, sign: int) -> Self:
        """`sign` times the reported coefficient's direction, for the levels that have rows."""
        (predictor,) = (each for each in model.predictors if each.name == test.predictor.name)
        terms, columns, signed = model.effects_of(predictor), test.centred.columns, sign * test.sign
        (place, _, weights), *_ = _slopes(test, predictor.design, group)
        own = _Part(terms[place], signed * weights, np.unique(terms[place].codes))
        outer = [
            _Part(term, signed * weights, levels[own.levels])
            for term, levels in enclosing(model, own.term).items()
            for place, _, weights in _slopes(test, predictor.design, term.design.grouping.name)
            if place == term.place
        ]
        traits = _traits(columns, columns[:, test.atoms[0].span.start], own.term.codes)
        return cls(signed * traits[own.levels] @ test.centred.from_reported, outer, own)

    def expected(self, draws: Draws) -> Array:
        """Levels by draws, without their own departures."""
        fixed = self.loadings @ draws.coefficients[self.own.term.predictor.name]
        return np.asarray(sum((part.values(draws) for part in self.outer), fixed))

    def chance_of_all(self, draws: Draws, rng: np.random.Generator) -> Array:
        """Under each draw, the chance that new departures leave every level's effect positive."""
        keys = [*self.loadings.round(12).T, *(part.levels for part in self.outer)]
        kinds, examples = distinct_rows(keys)
        coefficients, counts = draws.coefficients[self.own.term.predictor.name], np.bincount(kinds)
        drawn = [
            part.sds(draws) * rng.standard_normal((part.levels.max() + 1, draws.count))
            for part in self.outer
        ]
        total = np.zeros(draws.count)
        for chunk in row_chunks(len(examples), draws.count):
            means = self.loadings[examples[chunk]] @ coefficients
            for part, effects in zip(self.outer, drawn, strict=True):
                means += effects[part.levels[examples[chunk]]]
            total += counts[chunk] @ log_ndtr(means / self.own.sds(draws))
        return np.exp(total)

    def own_evidence(self, draws: Draws) -> Array:
        """Each level's effect in its standard errors, with the pull of the others taken out."""
        expected, own = self.expected(draws), self.own.values(draws)
        pull, totals = 1 / np.median(self.own.sds(draws)) ** 2, expected + own
        precision = 1 / totals.var(axis=1)
        weighted = totals.mean(axis=1) * precision - expected.mean(axis=1) * pull
        return np.asarray(weighted / np.sqrt(np.maximum(precision - pull, 0.05 * pull)))
