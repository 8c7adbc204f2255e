"""The group effects that a fixed term competes with, which set the unit of its prior.

People's constants bear on a difference between people, and not on one within them.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from hierlearn.arrays import Array, row_chunks
from hierlearn.design.rank import RANK_TOLERANCE, singular_values
from hierlearn.model.specification import Competitor
from hierlearn.resolution.centring import Centred
from hierlearn.resolution.rows import ParameterRows

NEGLIGIBLE_SHARE = 0.01  # it could widen a unit by half a percent at most


@dataclass(frozen=True)
class _GroupAtom:
    """A group term's atom. `summing` takes a column to its products with the atom's, by level."""

    place: int
    is_constant: bool
    from_reported: Array
    summing: sparse.csr_array
    inverse_grams: Array
    inverse_shares: Array

    def competitor(self, columns: Array, centre: Array, white: Array) -> Competitor:
        """`white` whitens the columns, once they are measured from their `centre`."""
        levels, width, _ = self.inverse_grams.shape
        products = -np.outer(self.summing.sum(axis=1), centre)
        for rows in row_chunks(*columns.shape):
            products += self.summing[:, rows] @ columns[rows]
        products = (products @ white).reshape(levels, width, -1)
        share = float((products * (self.inverse_grams @ products)).sum()) / white.shape[1]
        moments = np.einsum("l,lak,lbk->ab", self.inverse_shares, products, products)
        moments = self.from_reported.T @ moments @ self.from_reported / white.shape[1]
        return Competitor(self.place, moments, 1.0 if share > 1 - 1e-9 else share)


class Competition:
    """Finds the competitors of any columns among one parameter's group terms."""

    def __init__(self, rows: ParameterRows) -> None:
        self.shares, self.atoms = rows.shares, []
        for place, group in enumerate(rows.design.groups):
            counts = group.coding.levels
            codes, levels = rows.matrices.codes[place], len(group.grouping)
            centred = Centred.of(group.coding, rows.matrices.slopes[place], rows.scope, self.shares)
            totals = np.bincount(codes, self.shares, levels)
            inverse_shares = np.divide(1, totals, out=np.zeros(levels), where=totals > 0)
            for atom in group.coding.atoms:
                sizes, width = centred.sizes[atom.places], len(atom.span)
                columns = centred.columns[:, atom.places] / sizes
                places = (codes[:, None] * width + np.arange(width)).ravel()
                summing = sparse.csr_array(
                    (
                        (columns * self.shares[:, None]).ravel(),
                        places,
                        np.arange(len(codes) + 1) * width,
                    ),
                    shape=(len(codes), levels * width),
                ).T
                grams = (summing @ columns).reshape(levels, width, width)
                # A slope counts as the variance of a difference, as in the paired JZS t-test.
                cells = math.prod(
                    len(counts[node]) if node in counts else 2 for node in atom.variables
                )
                weight = 2 * cells if atom.variables else 1
                self.atoms.append(
                    _GroupAtom(
                        place,
                        not atom.variables,
                        centred.from_reported[atom.places] * sizes[:, None] * math.sqrt(weight),
                        summing,
                        np.linalg.pinv(grams, rcond=1e-10, hermitian=True),
                        inverse_shares,
                    )
                )

    def _whitening(self, columns: Array, sizes: Array, centre: Array) -> tuple[Array, Array]:
        values, vectors = singular_values(columns, self.shares, sizes, centre)
        kept = values > RANK_TOLERANCE
        return centre, vectors[kept].T / values[kept] / sizes[:, None]

    def of(self, columns: Array, sizes: Array, means: Array) -> tuple[Competitor, ...]:
        """For a term's columns, with their typical sizes and their means."""
        # A term's own slope has the very same columns, whatever their mean.
        kinds = {atom.is_constant for atom in self.atoms}
        white = {kind: self._whitening(columns, sizes, means * kind) for kind in kinds}
        found = (
            atom.competitor(columns, *white[atom.is_constant])
            for atom in self.atoms
            if white[atom.is_constant][1].size
        )
        return tuple(competitor for competitor in found if competitor.share > NEGLIGIBLE_SHARE)
