"""The slopes that a test needs. Without one, groups' differences in an effect pass for it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np

from hierlearn.arrays import Array
from hierlearn.design.coding import Atom, cross
from hierlearn.design.degrees import degrees
from hierlearn.design.distinct import distinct_rows
from hierlearn.design.formula import GroupTerm, Term, columns_of, term_label
from hierlearn.design.predictor import Grouping
from hierlearn.design.rank import regression
from hierlearn.design.syntax import Node, call
from hierlearn.model.model import Model
from hierlearn.resolution.centring import two_values
from hierlearn.resolution.rows import ParameterRows

LEAST_REPLICATION = 1.1  # trials a cell; with fewer, the residual holds a slope's variance
MOST_SLOPES = 12  # to add to one model


@dataclass(frozen=True)
class Missing:
    """A `group` term that lets an effect vary over a grouping. The `slope` () is the intercept."""

    group: GroupTerm
    slope: Term = field(compare=False)
    grouping: Grouping = field(compare=False)

    @property
    def written(self) -> GroupTerm:
        """As a user would write it: not centred, and beside the intercept."""
        numbers = tuple(node for node in self.slope if node not in self.group.factors)
        return replace(self.group, terms=tuple(dict.fromkeys([(), numbers])))

    @property
    def in_words(self) -> str:
        """For printing, without the centring that the user did not write."""
        if self.group.terms == ((),):
            return self.group.text
        names = term_label(self.written.terms[1])
        return f"(a slope of {names} for each {term_label(self.group.factors)})"


def missing_terms(
    rows: ParameterRows, atoms: Sequence[Atom], others: Sequence[Grouping], everywhere: bool = False
) -> list[Missing]:
    """The group terms that a test of these atoms needs, and that the parameter's formula lacks.

    Of the `others`, which are the groupings of all parameters, it needs those that an atom differs
    only between. With `everywhere`, it gets intercepts and slopes in all of them.
    """
    found = []
    own = {group.grouping.name for group in rows.design.groups}
    for grouping, codes in _groupings(rows, others):
        group = GroupRows(rows, codes)
        for atom in (atom for atom in atoms if atom.variables):
            within = tuple(node for node in atom.variables if group.varies(node))
            if grouping.name not in own and not group.has_means:
                if everywhere or not within:
                    found.append(Missing(group.term(grouping.factors, ()), (), grouping))
                if not everywhere:
                    continue
            if not (within and group.lacks(within)):
                continue
            # A factor of many levels enters as cells, whose margins must be free to vary too.
            wide = [node for node in within if group.is_wide(node)]
            for left_out in _subsets(wide):
                slope = tuple(node for node in within if node not in left_out)
                if slope and group.lacks(slope):
                    found.append(Missing(group.term(grouping.factors, slope), slope, grouping))
    return list(dict.fromkeys(found))


def groupings_of(model: Model) -> list[Grouping]:
    """Those of all main predictors, each once."""
    groups = (group for each in model.main_predictors for group in each.design.groups)
    return list({group.grouping.name: group.grouping for group in groups}.values())


def _subsets(nodes: Sequence[Node]) -> Iterator[Term]:
    for size in range(len(nodes) + 1):
        yield from combinations(nodes, size)


def _groupings(rows: ParameterRows, others: Sequence[Grouping]) -> Iterator[tuple[Grouping, Array]]:
    """Each grouping once, but not subject:cond beside subject, which is a slope itself."""
    conditions, table = set(columns_of(rows.design.formula.variables)), rows.scope.table
    by_columns = {
        frozenset(columns_of(grouping.factors)): grouping
        for grouping in (*others, *(group.grouping for group in rows.design.groups))
    }
    own = {frozenset(columns_of(group.grouping.factors)) for group in rows.design.groups}
    predictors = conditions.union(*(set(x.columns) for x in rows.design.formula.offsets))
    for columns, grouping in by_columns.items():
        is_slope = columns & conditions and columns - conditions in by_columns
        if is_slope or table[list(columns)].isna().any(axis=None):
            continue
        codes = grouping.encode(rows.scope)
        # Another parameter's grouping counts only if its levels have several rows here.
        is_plain = not any(other < columns for other in by_columns) and not columns & predictors
        if columns in own or (is_plain and 1 < len(np.unique(codes)) < rows.trials.sum() / 2):
            yield grouping, codes


def _combined(left: Node, operator: str, value: str | int) -> Node:
    right = Node("literal", repr(value), value)
    gap = "" if operator == "^" else " "
    return Node(operator, gap.join((left.text, operator, right.text)), None, (left, right))


class GroupRows:
    """Judges by the rows, so that it does not matter how a formula spells a slope."""

    def __init__(self, rows: ParameterRows, codes: Array) -> None:
        self.rows, self.codes, self.coding = rows, codes, rows.design.fixed

    def _values(self, node: Node) -> Array:
        """Numbers as they are, and a factor as the indicators of its levels but the first."""
        if node not in self.coding.levels:
            return self.rows.scope.numbers(node)
        levels = self.coding.levels[node]
        return 1.0 * (levels.encode(self.rows.scope.labels(node))[:, None] == range(1, len(levels)))

    def _cells(self, variables: Sequence[Node]) -> tuple[Array, Array]:
        return distinct_rows([self.codes, *(x for node in variables for x in self._values(node).T)])

    def _distinct(self, variables: Sequence[Node]) -> Array:
        """How many combinations of the variables each level has."""
        return np.bincount(self.codes[self._cells(variables)[1]])

    @property
    def has_means(self) -> bool:
        """Whether the formula has a grouping that splits the rows in just this way."""
        count = len(np.unique(self.codes))
        return any(
            len(np.unique(codes)) == len(distinct_rows([codes, self.codes])[1]) == count
            for codes in self.rows.matrices.codes
        )

    def varies(self, node: Node) -> bool:
        return bool((self._distinct([node]) > 1).sum() > 1)

    def is_wide(self, node: Node) -> bool:
        return node in self.coding.levels and len(self.coding.levels[node]) > 2

    def lacks(self, slope: Term) -> bool:
        return self.is_replicated(slope) and not self._has(slope)

    def is_replicated(self, slope: Term) -> bool:
        most = math.prod(1 + self._values(node).shape[1] for node in slope)
        cells, trials = (
            self._distinct(slope).clip(max=most),
            np.bincount(self.codes, self.rows.trials),
        )
        return bool(trials[cells > 1].sum() >= LEAST_REPLICATION * cells[cells > 1].sum())

    def _has(self, slope: Term) -> bool:
        """Whether some of its variables split the groups into cells, with slopes for the rest."""
        matrices, count = self.rows.matrices, len(self.codes)
        discrete = [x for x in slope if x in self.coding.levels or two_values(self._values(x))]
        for split in _subsets(discrete):
            cells, examples = self._cells(split)
            columns = [
                slopes - slopes.mean(axis=0)
                for slopes, codes in zip(matrices.slopes, matrices.codes, strict=True)
                if np.count_nonzero(np.bincount(codes)) == len(examples)
                and np.array_equal(codes[examples][cells], codes)
            ]
            wanted = cross([self._values(node) for node in slope if node not in split], count)
            wanted = wanted - wanted.mean(axis=0)
            if columns:
                fitted = np.hstack(columns) @ np.vstack(regression(columns, wanted, np.ones(count)))
                if np.linalg.norm(wanted - fitted) <= 1e-6 * np.linalg.norm(wanted):
                    return True
        return False

    def term(self, factors: Term, slope: Term) -> GroupTerm:
        """Centred and uncorrelated, so that it depends on no origin, label or other effect."""
        cells = tuple(node for node in slope if self.is_wide(node))
        numbers = []
        for node in (node for node in slope if node not in cells):
            if node in self.coding.levels:
                numbers.append(
                    call("scale", _combined(node, "==", str(self.coding.levels[node].labels[1])))
                )
            elif self.coding.widths[node] > 1:
                numbers.append(node)
            else:
                for base, power in degrees([node]).items():
                    scaled = call("scale", base)
                    numbers.append(
                        scaled if power == 1 else call("scale", _combined(scaled, "^", power))
                    )
        return GroupTerm((tuple(numbers),), factors + cells, correlated=True)
