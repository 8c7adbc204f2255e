"""One term's effect in each level of a group, and the formulas in which it varies or not."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import log_ndtr

from hierlearn.arrays import Array, row_chunks
from hierlearn.comparison.slopes import GroupRows
from hierlearn.comparison.term_models import TermTest
from hierlearn.design.coding import Atom
from hierlearn.design.degrees import degrees
from hierlearn.design.formula import Formula, GroupTerm, Term
from hierlearn.design.predictor import Design
from hierlearn.errors import ComparisonError
from hierlearn.model.draws import Draws
from hierlearn.model.effects import Effects, level_loadings
from hierlearn.model.model import Model
from hierlearn.resolution.centring import Centred


def _columns(term: Term) -> set[str]:
    return {name for node in term for name in node.columns}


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


def varying_and_common(test: TermTest, group: str) -> tuple[Formula, Formula]:
    """The test's formula with the effect free in each level, and with one effect for all."""
    rows, formula = test.rows, test.formula
    home = next(n for n, each in enumerate(rows.design.groups) if each.grouping.name == group)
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
        raise ComparisonError(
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


@dataclass(frozen=True)
class LevelEffect:
    """A level's effect is `loadings` @ coefficients plus `weights` @ its effects in `term`."""

    loadings: Array
    term: Effects
    weights: Array
    levels: Array

    @classmethod
    def of(cls, test: TermTest, model: Model, group: str) -> Self:
        """Signed as the reported coefficient, for the levels that have rows."""
        (predictor,) = (each for each in model.predictors if each.name == test.predictor.name)
        (place, _, weights), *_ = _slopes(test, predictor.design, group)
        term, columns = model.effects_of(predictor)[place], test.centred.columns
        column, levels = columns[:, test.atoms[0].span.start], np.unique(term.codes)
        loadings = level_loadings(columns, column, term.codes, len(term.design.grouping))
        loadings = loadings[levels] @ test.centred.from_reported
        return cls(test.sign * loadings, term, test.sign * weights, levels)

    def expected(self, draws: Draws) -> Array:
        """Levels by draws, without their own departures."""
        return np.asarray(self.loadings @ draws.coefficients[self.term.predictor.name])

    def totals(self, draws: Draws) -> Array:
        departures = np.tensordot(self.weights, draws.effects[self.term.number], axes=1)
        return np.asarray(self.expected(draws) + departures[self.levels])

    def chance_of_all(self, sign: int, draws: Draws) -> Array:
        """Under each draw, the chance that new departures leave every level on one side."""
        sd = np.linalg.norm(np.tensordot(self.weights, draws.root_of(self.term), axes=1), axis=0)
        kinds, counts = np.unique(self.loadings.round(12), axis=0, return_counts=True)
        scaled = sign * draws.coefficients[self.term.predictor.name] / sd
        chunks = row_chunks(len(kinds), draws.count)
        return np.asarray(np.exp(sum(counts[k] @ log_ndtr(kinds[k] @ scaled) for k in chunks)))
