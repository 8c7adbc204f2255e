"""The balanced coding with its numeric columns centred, where the column space allows that."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hierlearn.design.coding import Coding
from hierlearn.design.expressions import Scope
from hierlearn.engine.values import Array

RANK_TOLERANCE = 1e-7  # R's


@dataclass(frozen=True)
class Centred:
    """`columns` @ `from_reported` is the reported matrix.

    `sizes` is a typical size for each column that does not depend on the order of levels.
    """

    from_reported: Array
    columns: Array
    sizes: Array

    @classmethod
    def of(cls, coding: Coding, reported: Array, scope: Scope, shares: Array) -> Self:
        """`shares` is each row's share of the trials."""
        columns = reported @ np.linalg.inv(coding.to_atoms)
        moved = np.zeros((len(coding), len(coding)))
        sizes = np.ones(len(coding))
        for atom in (atom for atom in coding.atoms if atom.numerics):
            span = np.array(atom.span)
            numbers = coding.numeric_part(atom, scope)
            raw_size = np.sqrt(shares @ numbers**2)
            if partner := coding.atom(atom.factors):
                means = shares @ numbers
                numbers = numbers - means
                partners = partner.span.start + coding.contrast_of(atom)
                columns[:, span] -= columns[:, partners] * means
                moved[partners, span] = means
            if (intercept := coding.atom(())) and atom.factors:
                means = shares @ columns[:, span]
                columns[:, span] -= means
                moved[intercept.span.start, span] = means
            size = np.sqrt(shares @ numbers**2)
            sizes[span] = np.where(size > 1e-12 * raw_size, size, np.where(raw_size, raw_size, 1))
        return cls(coding.to_atoms + moved @ coding.to_atoms, columns, sizes)


def singular_values(columns: Array, shares: Array) -> tuple[Array, Array]:
    """All singular values, zeros included, and right vectors of the row-weighted columns."""
    triangle = np.linalg.qr(columns * np.sqrt(shares)[:, None], mode="r")
    _, values, vectors = np.linalg.svd(triangle)
    return np.pad(values, (0, len(vectors) - len(values))), vectors
