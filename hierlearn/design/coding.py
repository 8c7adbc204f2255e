"""Terms to columns, in two codings of the same space.

The *reported* coding is R's: treatment contrasts wherever a term's margin is in the model. The
*balanced* coding splits that space into atoms, each a product of numeric variables and of
orthonormal sum-to-zero contrasts. Priors on atoms cannot depend on the order of levels.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations, product
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.linalg import helmert

from hierlearn import limits
from hierlearn.arrays import Array, row_chunks
from hierlearn.design.expressions import Scope
from hierlearn.design.formula import Term, term_label
from hierlearn.design.labels import Levels
from hierlearn.design.syntax import Node
from hierlearn.errors import DataError, FormulaError


@dataclass(frozen=True)
class Atom:
    """A piece of the balanced coding, and the first term that spans it."""

    variables: Term
    factors: frozenset[Node]
    term: Term
    span: range

    @property
    def numerics(self) -> frozenset[Node]:
        return frozenset(self.variables) - self.factors

    @property
    def places(self) -> Array:
        return np.array(self.span)

    @property
    def label(self) -> str:
        return term_label(self.variables)


@dataclass(frozen=True)
class _Part:
    """One term's reported columns."""

    term: Term
    contrasted: frozenset[Node]
    kept: Array


def cross(matrices: Sequence[Array], rows: int) -> Array:
    """Row-wise products of all columns, the first matrix varying fastest as in R."""
    result = np.ones((rows, 1))
    for matrix in matrices:
        result = (matrix[:, :, None] * result[:, None, :]).reshape(rows, -1)
    return result


def _independent_columns(matrix: Array) -> Array:
    """The earliest columns that span a structural matrix, which is lme4's choice."""
    if matrix.shape[0] == matrix.shape[1]:
        return np.arange(matrix.shape[1])
    basis = np.zeros((len(matrix), len(matrix)))
    kept: list[int] = []
    for place, vector in enumerate(matrix.T):
        residual = vector - basis.T @ (basis @ vector)
        if len(kept) < len(basis) and (length := np.linalg.norm(residual)) > 1e-7:
            basis[len(kept)] = residual / length
            kept.append(place)
    return np.array(kept, dtype=int)


@dataclass(eq=False)
class Coding:
    """The columns of some terms. Coefficients in the balanced coding are `to_atoms` @ reported."""

    terms: tuple[Term, ...]
    levels: dict[Node, Levels]
    widths: dict[Node, int]

    def __post_init__(self) -> None:
        self.atoms: list[Atom] = []
        self.names: list[str] = []
        self.spans: dict[Term, range] = {}
        self._parts: list[_Part] = []
        self._by_variables: dict[frozenset[Node], Atom] = {}
        expansions = [self._add(term) for term in self.terms]
        self.to_atoms = np.zeros((len(self), len(self)))
        for in_atoms, span in zip(expansions, self.spans.values(), strict=True):
            self.to_atoms[: len(in_atoms), span.start : span.stop] = in_atoms

    @classmethod
    def learn(cls, terms: Sequence[Term], scope: Scope, most: int) -> Self:
        """Read levels and widths from the training rows, refusing more than `most` columns."""
        levels, widths = {}, {}
        for node in dict.fromkeys(variable for term in terms for variable in term):
            values = scope.variable(node)
            if isinstance(values, pd.Series):
                levels[node] = Levels.of_factor(values, node.label)
                if len(levels[node]) < 2:
                    raise DataError(
                        f"The factor {node.label!r} has the one level {levels[node].labels[0]!r}, "
                        "so it has no effect to estimate. Take it out of the formula."
                    )
            else:
                widths[node] = values.shape[1]
        _check_size(terms, levels, widths, most, scope)
        return cls(tuple(terms), levels, widths)

    def __len__(self) -> int:
        return len(self.names)

    def atom(self, variables: Any) -> Atom | None:
        """The atom of these variables, if the model spans it."""
        return self._by_variables.get(frozenset(variables))

    def by_level(self, term: Term) -> frozenset[Node]:
        """The factors for whose every level the term has an effect, as in 0 + a or a + a:x."""
        part = self._parts[self.terms.index(term)]
        whole = math.prod(len(self.column_names(node, node in part.contrasted)) for node in term)
        factors = frozenset(term) & self.levels.keys()
        return frozenset(factors - part.contrasted if len(part.kept) == whole else ())

    def nesting(self) -> dict[Node, frozenset[Node]]:
        """For each factor that enters only within others, as b does in a/b, those others."""
        return {
            factor: self.by_level(atom.term)
            for atom in self.atoms
            for factor in atom.factors
            if len(atom.variables) == 1
            and self.by_level(atom.term)
            and factor not in self.by_level(atom.term)
        }

    def _add(self, term: Term) -> Array:
        factors = [node for node in term if node in self.levels]
        contrasted = frozenset(f for f in factors if self.atom(set(term) - {f}))
        start = end = len(self)
        for variables in _margins(term, factors):
            if not self.atom(variables):
                size = _atom_width(variables, self.levels, self.widths)
                atom = Atom(
                    variables, frozenset(factors) & {*variables}, term, range(end, end + size)
                )
                self.atoms.append(atom)
                self._by_variables[frozenset(variables)] = atom
                end += size
        names = [self.column_names(node, node in contrasted) for node in term]
        in_atoms = np.zeros((end, math.prod(map(len, names))))
        for variables in _margins(term, factors):
            atom = self._by_variables[frozenset(variables)]
            in_atoms[atom.span.start : atom.span.stop] = self._in_atom(term, contrasted, atom)
        kept = _independent_columns(in_atoms[start:])
        spelled = [":".join(parts[::-1]) or "Intercept" for parts in product(*names[::-1])]
        self.names += [spelled[place] for place in kept]
        self.spans[term] = range(start, end)
        self._parts.append(_Part(term, contrasted, kept))
        return in_atoms[:, kept]

    def column_names(self, node: Node, contrasted: bool) -> list[str]:
        """Of one variable; with `contrasted`, less the reference level."""
        if node in self.levels:
            return [f"{node.label}[{label}]" for label in self.levels[node].labels[contrasted:]]
        if self.widths[node] == 1:
            return [node.label]
        return [f"{node.label}[{place + 1}]" for place in range(self.widths[node])]

    def _in_atom(self, term: Term, contrasted: frozenset[Node], atom: Atom) -> Array:
        """A level's indicator is 1/K times the constant plus its row of each contrast."""
        factors: list[Any] = []
        for node in term:
            if node in self.levels:
                count = len(self.levels[node])
                whole = helmert(count) if node in atom.factors else np.full((1, count), 1 / count)
                factors.append(whole[:, node in contrasted :])
            else:
                factors.append(np.eye(self.widths[node]))
        return np.asarray(reduce(np.kron, [np.ones((1, 1)), *factors[::-1]]))

    def codes(self, scope: Scope) -> dict[Node, Array]:
        """Each factor's level on each row; -1 for one that was declared but not seen."""
        return {node: known.encode_known(scope.labels(node)) for node, known in self.levels.items()}

    def matrix(self, scope: Scope, codes: dict[Node, Array] | None = None) -> Array:
        """The reported columns for a table. An unseen level is the average of the others."""
        codes = self.codes(scope) if codes is None else codes
        numbers = {node: scope.numbers(node) for node in self.widths}
        result = np.empty((len(scope.table), len(self)))
        for rows in row_chunks(*result.shape):
            for part, span in zip(self._parts, self.spans.values(), strict=True):
                matrices = [
                    self._indicators(node, codes[node][rows, None], node in part.contrasted)
                    if node in codes
                    else numbers[node][rows]
                    for node in part.term
                ]
                columns = cross(matrices, len(result[rows]))
                result[rows, span.start : span.stop] = columns[:, part.kept]
        return result

    def _indicators(self, node: Node, codes: Array, contrasted: bool) -> Array:
        count = len(self.levels[node])
        return np.asarray((codes == np.arange(int(contrasted), count)) + (codes < 0) / count)

    def positions(self, variables: Term, among: Collection[Node]) -> Array:
        """For each column of an atom, its place among the products of some of its variables."""
        stride, place = 1, np.zeros(1, dtype=int)
        for node in variables:
            steps = np.arange(_atom_width((node,), self.levels, self.widths))
            steps, stride = (
                (steps * stride, stride * len(steps)) if node in among else (0 * steps, stride)
            )
            place = (steps[:, None] + place).ravel()
        return place


def _margins(term: Term, factors: Sequence[Node]) -> Iterator[Term]:
    """The term with each subset of its factors, smallest first."""
    for size in range(len(factors) + 1):
        for kept in combinations(factors, size):
            yield tuple(node for node in term if node not in factors or node in kept)


def _atom_width(variables: Term, levels: dict[Node, Levels], widths: dict[Node, int]) -> int:
    return math.prod(
        len(levels[node]) - 1 if node in levels else widths[node] for node in variables
    )


def _check_size(
    terms: Sequence[Term],
    levels: dict[Node, Levels],
    widths: dict[Node, int],
    most: int,
    scope: Scope,
) -> None:
    sizes: dict[frozenset[Node], int] = {}
    total = 0
    for term in terms:
        for variables in _margins(term, [node for node in term if node in levels]):
            if frozenset(variables) not in sizes:
                sizes[frozenset(variables)] = _atom_width(variables, levels, widths)
                total += sizes[frozenset(variables)]
            if total > most or total * len(scope.table) > scope.most_cells:
                raise FormulaError(
                    f"With {term_label(term)}, the design passes the limit of {most:,} columns or "
                    f"{limits.DESIGN_CELLS:,} cells. Put a factor with many levels right of a "
                    "bar, as in (1|item)."
                )
