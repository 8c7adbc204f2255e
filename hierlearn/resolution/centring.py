"""The balanced coding with its numbers centred, as far as the column space allows.

A term's coefficients are then its effect on average over the other factors' levels, with the
other numbers at their means: the question that `contrasts` asks.
"""

import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any, Self

import numpy as np
import pandas as pd

from hierlearn.arrays import Array, row_chunks
from hierlearn.design.coding import Atom, Coding, cross
from hierlearn.design.degrees import degrees
from hierlearn.design.distinct import distinct_rows
from hierlearn.design.expressions import Scope
from hierlearn.design.indicators import exclusive_sets
from hierlearn.design.rank import regression
from hierlearn.design.syntax import Node
from hierlearn.errors import DataError

RECENT_VARIABLES = 4  # whose numbers are kept: a term asks for its own several times


def two_values(numbers: Array) -> tuple[float, float] | None:
    """The lower and the higher, if one column holds just two."""
    low, high = numbers.min(), numbers.max()
    is_binary = (
        numbers.shape[1] == 1 and low < high and ((numbers == low) | (numbers == high)).all()
    )
    return (float(low), float(high)) if is_binary else None


@dataclass(frozen=True)
class Centred:
    """`columns` @ `from_reported` is the reported matrix.

    `sizes` is a typical size for each column that does not depend on the order of levels. The
    `two_valued` numbers are coded as factors are.
    """

    from_reported: Array
    columns: Array
    sizes: Array
    two_valued: frozenset[Node]

    @classmethod
    def of(
        cls,
        coding: Coding,
        reported: Array,
        scope: Scope,
        shares: Array,
        *,
        binary_as_factor: bool = True,
        keep_origins: bool = False,
        as_in_means: bool = False,
    ) -> Self:
        """With `keep_origins`, only the numbers that are coded as factors are centred.

        With `as_in_means`, log(x) and the like are centred at the mean of x, and the levels of a
        factor that comes as indicator columns weigh equally.
        """
        moves = _Moves(coding, reported, scope, shares, binary_as_factor, keep_origins, as_in_means)
        for atom in sorted(moves.degrees, key=lambda atom: moves.degrees[atom].total()):
            if atom.numerics:
                moves.centre_numbers(atom)
        moves.centre_nests()
        # The two levels of a factor lie sqrt(2) apart.
        steps = {
            node: np.ptp(ends) / math.sqrt(2)
            for node in coding.widths
            if (ends := moves.ends(node))
        }
        for atom in coding.atoms:
            moves.rescale(atom, math.prod(steps.get(node, 1.0) for node in atom.numerics))
        if as_in_means:
            moves.centre_indicators()
        return cls(moves.from_reported, moves.columns, moves.sizes, frozenset(steps))

    def effect(self, coding: Coding, atom: Atom) -> tuple[Array, float]:
        """A one-column atom's coefficient, and the sign that makes it run as the reported one."""
        row = self.from_reported[atom.span.start]
        return row, float(np.sign(row[coding.spans[atom.term][-1]]))

    def means(self, coding: Coding, shares: Array) -> Array:
        """Of the columns, as far as the model has a mean to take them up."""
        if (intercept := coding.atom(())) is None:
            return np.zeros(len(coding))
        means = shares @ self.columns
        means[intercept.places] = 0
        return np.asarray(means)


class _Moves:
    """Changes the columns one atom at a time, and their coefficients to match."""

    def __init__(
        self,
        coding: Coding,
        reported: Array,
        scope: Scope,
        shares: Array,
        binary_as_factor: bool,
        keep_origins: bool,
        as_in_means: bool,
    ) -> None:
        self.as_in_means = as_in_means
        self.coding, self.scope, self.shares = coding, scope, shares
        self.binary_as_factor, self.keep_origins = binary_as_factor, keep_origins
        self.numbers = lru_cache(RECENT_VARIABLES)(scope.numbers)
        self.columns = reported @ np.linalg.inv(coding.to_atoms)
        self.from_reported, self.sizes = coding.to_atoms.copy(), np.ones(len(coding))
        self.degrees = {atom: degrees(_numbers_of(atom)) for atom in coding.atoms}
        self._highest = max((degree.total() for degree in self.degrees.values()), default=0)
        # By factors and degree: the centred numbers of atoms that a higher one may contain.
        self._done: dict[tuple[frozenset[Node], int], dict[Atom, Array]] = defaultdict(dict)
        for atom in (atom for atom in coding.atoms if not atom.numerics):
            self._done[atom.factors, 0][atom] = np.ones((len(shares), 1))

    def ends(self, node: Node) -> tuple[float, float] | None:
        return two_values(self.numbers(node)) if self.binary_as_factor else None

    def _subtract(self, atom: Atom, other: Atom, weights: Array) -> None:
        for rows in row_chunks(*self.columns.shape):
            self.columns[rows, atom.places] -= self.columns[rows, other.places] @ weights
        self.from_reported[other.places] += weights @ self.from_reported[atom.places]

    def _subtract_numbers(self, atom: Atom, other: Atom, weights: Array) -> None:
        """`weights` relates the numbers of two atoms, and applies under each of their contrasts."""
        contrasts, numbers = (
            [self.coding.positions(side.variables, getattr(side, part)) for side in (other, atom)]
            for part in ("factors", "numerics")
        )
        self._subtract(atom, other, weights[np.ix_(*numbers)] * np.equal.outer(*contrasts))

    def rescale(self, atom: Atom, step: float) -> None:
        self.columns[:, atom.span.start : atom.span.stop] /= step
        self.sizes[atom.places] /= step
        self.from_reported[atom.places] *= step

    def _centre(self, base: Node, numbers: Array) -> Any:
        if ends := self.ends(base):
            return np.mean(ends)
        if (
            self.as_in_means
            and base.kind != "name"
            and all(self.scope.table[name].dtype.kind in "if" for name in base.columns)
        ):
            table = self.scope.table[list(base.columns)]
            means = pd.DataFrame([self.shares @ table.to_numpy(float)], columns=table.columns)
            with suppress(DataError):  # as 1/x has no value at a mean of 0
                (found,) = Scope(means, self.scope.learned).numbers(base)
                if (np.abs(found - self.shares @ numbers) <= np.ptp(numbers, axis=0)).all():
                    return found
        return self.shares @ numbers

    def _about_centres(self, node: Node, bases: set[Node]) -> Array:
        """A variable's highest power, with these of its bases measured from their centres."""
        result = np.ones((len(self.shares), 1))
        for base, power in degrees([node]).items():
            numbers = self.numbers(base)
            if base in bases:
                numbers = numbers - self._centre(base, numbers)
            result = result * numbers**power
        return result

    def centre_numbers(self, atom: Atom) -> None:
        degree, nodes, rows = self.degrees[atom], _numbers_of(atom), len(self.shares)
        contained = {
            other: numbers
            for total in range(degree.total())
            for other, numbers in self._done[atom.factors, total].items()
            if self.degrees[other] < degree
        }
        next_below = [degree - self.degrees[other] for other in contained]
        bases = {base for step in next_below if step.total() == 1 for base in step}
        bases = {base for base in bases if self.ends(base) or not self.keep_origins}
        numbers = cross([self.numbers(node) for node in nodes], rows)
        raw_size = np.sqrt(self.shares @ numbers**2)
        if bases:
            # Whatever parts the raw numbers from the centred ones lies in the contained atoms.
            target = cross([self._about_centres(node, bases) for node in nodes], rows)
            target *= np.ptp(target, axis=0) > 0
            weights = regression([*contained.values(), target], numbers, self.shares)
            for (other, other_numbers), weight in zip(contained.items(), weights, strict=False):
                self._subtract_numbers(atom, other, weight)
                numbers = numbers - other_numbers @ weight
        if bases != set(degree) and not self.keep_origins:
            centre = (self.shares @ numbers)[None]
            if self.as_in_means and not bases:
                each = [np.reshape(self._centre(x, self.numbers(x)), (1, -1)) for x in nodes]
                centre = cross(each, 1)
            numbers = self._subtract_centre(atom, numbers, centre)
        size = np.sqrt(self.shares @ numbers**2)
        size = np.where(size > 1e-12 * raw_size, size, np.where(raw_size, raw_size, 1))
        self.sizes[atom.places] = size[self.coding.positions(atom.variables, atom.numerics)]
        if degree.total() < self._highest:
            self._done[atom.factors, degree.total()][atom] = numbers

    def _subtract_centre(self, atom: Atom, numbers: Array, centre: Array) -> Array:
        """Where a margin is missing, at least leave the grand mean to the intercept."""
        if partner := self.coding.atom(atom.factors):
            self._subtract_numbers(atom, partner, centre)
            numbers = numbers - centre
        if (intercept := self.coding.atom(())) and atom.factors:
            self._subtract(atom, intercept, (self.shares @ self.columns[:, atom.places])[None])
        return numbers

    def centre_indicators(self) -> None:
        """Each of a factor's K - 1 indicators at 1/2 would give its reference level no weight."""
        coding, indicators = self.coding, {}
        for node in dict.fromkeys(node for term in coding.terms for node in term):
            if node in coding.widths and (ends := self.ends(node)):
                indicators[node] = self.numbers(node)[:, 0] == ends[1]
            elif node in coding.levels and coding.levels[node].labels == (False, True):
                indicators[node] = coding.levels[node].encode(self.scope.labels(node)) == 1
        for members, count in exclusive_sets(indicators):
            if any(len({*term} & {*members}) > 1 for term in coding.terms):
                continue  # they are crossed, and have an empty cell
            for node, atom in product(members, coding.atoms):
                rest = [variable for variable in atom.variables if variable != node]
                if (
                    node in atom.variables
                    and (other := coding.atom(rest))
                    and other.variables == tuple(rest)
                ):
                    # A number's column is positive at its high value, and a contrast at False.
                    shift = (2 / count - 1) / math.sqrt(2) * (1 if node in coding.widths else -1)
                    self._subtract(atom, other, shift * np.eye(len(atom.span)))

    def centre_nests(self) -> None:
        """Make a nested factor's effects sum to zero over the levels that occur in each nest."""
        coding, nested = self.coding, set(self.coding.nesting())
        plain = [atom for atom in coding.atoms if not atom.numerics]
        for atom in sorted(plain, key=lambda atom: len(atom.term)):
            inner = [node for node in atom.term if node in nested - coding.by_level(atom.term)]
            if not inner or not atom.factors & {*inner}:
                continue
            outer = [other for other in plain if other.factors <= {*atom.term} - {*inner}]
            codes = [coding.levels[node].encode(self.scope.labels(node)) for node in atom.term]
            cells = self.columns[distinct_rows(codes)[1]]
            parts = [cells[:, other.places] for other in outer]
            weights = regression(parts, cells[:, atom.places], np.ones(len(cells)))
            for other, weight in zip(outer, weights, strict=True):
                self._subtract(atom, other, weight)


def _numbers_of(atom: Atom) -> list[Node]:
    return [node for node in atom.variables if node not in atom.factors]
