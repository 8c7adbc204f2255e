"""The slopes that a test needs. Without one, groups' differences in an effect pass for it."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from hierlearn.arrays import Array
from hierlearn.design.coding import Atom, cross
from hierlearn.design.degrees import degrees
from hierlearn.design.distinct import distinct_rows
from hierlearn.design.formula import GroupTerm, Term, columns_of, term_label
from hierlearn.design.predictor import Grouping
from hierlearn.design.rank import regression
from hierlearn.design.syntax import Node
from hierlearn.resolution.centring import two_values
from hierlearn.resolution.rows import ParameterRows

LEAST_REPLICATION = 1.1  # trials a cell; with fewer, the residual holds a slope's variance


def missing_slopes(rows: ParameterRows, atoms: Sequence[Atom]) -> dict[GroupTerm, str]:
    """The group terms to add for a test of these atoms, each with the name of its group."""
    found = {}
    for grouping, codes in _groupings(rows):
        group = GroupRows(rows, codes)
        for atom in atoms:
            within = tuple(node for node in atom.variables if group.varies(node))
            if not (within and group.lacks(within)):
                continue
            # A factor of many levels enters as cells, whose margins must be free to vary too.
            wide = [node for node in within if group.is_wide(node)]
            for left_out in _subsets(wide):
                slope = tuple(node for node in within if node not in left_out)
                if slope and group.lacks(slope):
                    found[group.term(grouping.factors, slope)] = grouping.name
    return found


def in_words(added: GroupTerm) -> str:
    """A term that `missing_slopes` made, without the centring that the user did not write."""
    if added.terms == ((),):
        return added.text
    names = ":".join(map(_as_written, added.terms[0]))
    return f"(a slope of {names} for each {term_label(added.factors)})"


def _as_written(node: Node) -> str:
    if node.kind == "^":
        return f"{_as_written(node.children[0])}^{node.children[1].text}"
    is_wrapping = node.kind == "==" or (node.kind, node.value) == ("call", "scale")
    return _as_written(node.children[0]) if is_wrapping else node.label


def _subsets(nodes: Sequence[Node]) -> Iterator[Term]:
    for size in range(len(nodes) + 1):
        yield from combinations(nodes, size)


def _groupings(rows: ParameterRows) -> Iterator[tuple[Grouping, Array]]:
    """Each grouping once, but not subject:cond beside subject, which is a slope itself."""
    conditions = set(columns_of(rows.design.formula.variables))
    by_columns = {
        frozenset(columns_of(group.grouping.factors)): (group, codes)
        for group, codes in zip(rows.design.groups, rows.matrices.codes, strict=True)
    }
    for columns, (group, codes) in by_columns.items():
        if not (columns & conditions and columns - conditions in by_columns):
            yield group.grouping, codes


def _scaled(node: Node) -> Node:
    return Node("call", f"scale({node.text})", "scale", (node,))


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

    def varies(self, node: Node) -> bool:
        return bool((self._distinct([node]) > 1).sum() > 1)

    def is_wide(self, node: Node) -> bool:
        return node in self.coding.levels and len(self.coding.levels[node]) > 2

    def lacks(self, slope: Term) -> bool:
        return self._is_replicated(slope) and not self._has(slope)

    def _is_replicated(self, slope: Term) -> bool:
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
                    _scaled(_combined(node, "==", str(self.coding.levels[node].labels[1])))
                )
            elif self.coding.widths[node] > 1:
                numbers.append(node)
            else:
                for base, power in degrees([node]).items():
                    scaled = _scaled(base)
                    numbers.append(scaled if power == 1 else _scaled(_combined(scaled, "^", power)))
        return GroupTerm((tuple(numbers),), factors + cells, correlated=True)
