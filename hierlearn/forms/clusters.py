"""Small sets of effects that the data tie together, such as everything about one person.

Given all else, the components of one cluster are independent, so their algebra is batched.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from hierlearn.arrays import Array
from hierlearn.engine.values import Operand, assemble, take
from hierlearn.model.effects import CovarianceBlock
from hierlearn.model.model import Model

WIDEST_MERGED = 14
NEARLY_NESTED = 0.9  # the share of units that lie in their own component's main parent


@dataclass(frozen=True, eq=False)
class Cluster:
    """Blocks of effects, with the component of each of their levels."""

    members: tuple[CovarianceBlock, ...]
    component_of: tuple[Array, ...]
    components: int

    @cached_property
    def levels_per_component(self) -> list[int]:
        """For each block, the most levels that one component holds; above 1 for a nested factor."""
        return [int(np.bincount(components).max()) for components in self.component_of]

    @property
    def width(self) -> int:
        return sum(
            n * len(e.positions)
            for e, n in zip(self.members, self.levels_per_component, strict=True)
        )

    @cached_property
    def positions(self) -> Array:
        """Width by components: places in the vector of all effects, or -1 for padding."""
        parts = []
        for block, components, levels in zip(
            self.members, self.component_of, self.levels_per_component, strict=True
        ):
            part = np.full((levels, len(block.positions), self.components), -1)
            part[
                pd.Series(components).groupby(components).cumcount() if levels > 1 else 0,
                :,
                components,
            ] = block.positions.T
            parts.append(part.reshape(-1, self.components))
        return np.concatenate(parts)

    @cached_property
    def incidence(self) -> Any:
        """Sparse units by components: where a unit has rows."""
        units, components = [], []
        for block, component_of in zip(self.members, self.component_of, strict=True):
            for effects in block.members:
                index = effects.predictor.placed.index
                units.append(np.nonzero(index >= 0)[0])
                components.append(component_of[effects.codes[index[index >= 0]]])
        places = np.concatenate(units), np.concatenate(components)
        return sparse.csr_array((np.ones(len(places[0])), places), (len(index), self.components))

    @property
    def of_rows(self) -> Array:
        """Each row's component, in a model with one predictor."""
        return np.asarray(self.component_of[0][self.members[0].members[0].codes])

    def effects_met(self, model: Model, sets: Array) -> Array:
        """How many other effects share rows with each set of components, in such a model."""
        of_rows, met = sets[self.of_rows], np.zeros(sets.max() + 1, dtype=int)
        for (effects,) in (x.members for x in model.covariance_blocks if x not in self.members):
            columns, levels = effects.positions.shape
            pairs = pd.unique(of_rows * levels + effects.codes)
            met += columns * np.bincount(pairs // levels, minlength=len(met))
        return met

    def root(self, model: Model, roots: list[Array]) -> Array:
        """One component's prior covariance root, from those of all the model's blocks."""
        result = np.full((self.width, self.width), 0.0, dtype=object)
        end = 0
        for block, levels in zip(self.members, self.levels_per_component, strict=True):
            for _ in range(levels):
                start, end = end, end + len(block.positions)
                result[start:end, start:end] = roots[model.covariance_blocks.index(block)]
        return result

    @property
    def reversal(self) -> Array:
        """The width's order with each level's effects reversed.

        With its columns so, a prior root gives a triangular posterior root. Any other would turn
        with the correlations, away from the directions that are stretched.
        """
        widths = np.repeat([len(x.positions) for x in self.members], self.levels_per_component)
        return np.repeat(2 * widths.cumsum() - widths - 1, widths) - np.arange(self.width)

    def split(self, vector: Operand) -> Array:
        """A vector of width times components entries, as one operand for each of the width."""
        places = np.arange(self.positions.size).reshape(self.positions.shape)
        return np.array([take(vector, row) for row in places], dtype=object)

    def join(self, rows: Array) -> Operand:
        """The inverse of `split`."""
        places = np.arange(self.positions.size).reshape(self.positions.shape)
        return assemble(places.size, zip(places, rows, strict=True))

    def scatter(self, rows: Array) -> list[tuple[Array, Operand]]:
        """Parts for `assemble` that put each component's effects in the vector of all effects."""
        return [
            (places[places >= 0], take(row, np.flatnonzero(places >= 0)))
            for places, row in zip(self.positions, rows, strict=True)
        ]


def single(block: CovarianceBlock) -> Cluster:
    levels = block.positions.shape[1]
    return Cluster((block,), (np.arange(levels),), levels)


def find_clusters(model: Model, widest_nested: int = WIDEST_MERGED) -> list[Cluster]:
    """Merge blocks whose groups are the same, or nested, while the result stays narrow."""
    return merged(list(map(single, model.covariance_blocks)), widest_nested)


def merged(clusters: list[Cluster], widest_nested: int = WIDEST_MERGED) -> list[Cluster]:
    """As `find_clusters`, from clusters that may have been merged less widely."""
    refused = set()
    while untried := [pair for pair in combinations(clusters, 2) if pair not in refused]:
        # Those on the same groups first, or nested ones could use up the width and part them.
        first, second = pair = min(untried, key=lambda x: x[0].components != x[1].components)
        refused.add(pair)
        fewer, more = sorted((first.components, second.components))
        widest = WIDEST_MERGED if fewer == more else min(widest_nested, WIDEST_MERGED)
        if first.width + second.width > widest:
            continue
        both = _joined(first, second)
        if fewer <= both.components <= more and both.width <= widest:
            clusters = [both if x is first else x for x in clusters if x is not second]
    return clusters


def _joined(first: Cluster, second: Cluster) -> Cluster:
    """Components that share a unit become one."""
    shared = (first.incidence.T @ second.incidence).tocoo()
    size = first.components + second.components
    links = sparse.coo_array(
        (shared.data, (shared.row, shared.col + first.components)), (size, size)
    )
    components, merged_into = connected_components(links, directed=False)
    component_of = (
        *(merged_into[x] for x in first.component_of),
        *(merged_into[first.components + x] for x in second.component_of),
    )
    return Cluster(first.members + second.members, component_of, components)


class Nesting(NamedTuple):
    """Each of the child's components lies in the parent's that `parent_of` gives."""

    child: Cluster
    parent: Cluster
    parent_of: Array


def find_nestings(clusters: list[Cluster]) -> list[Nesting]:
    """Among clusters that were too wide to merge."""
    found = []
    for parent, child in combinations(sorted(clusters, key=lambda x: x.components), 2):
        shared = child.incidence.T @ parent.incidence
        if shared.max(axis=1).sum() > NEARLY_NESTED * shared.sum():
            found.append(Nesting(child, parent, shared.argmax(axis=1)))
    return found
