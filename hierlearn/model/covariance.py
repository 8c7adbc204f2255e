"""The prior of a block's covariance, built from independent scalars.

LKJ is a Beta for each partial correlation and Wishart is Bartlett's decomposition, so every
density here is one of PyMC's and integrates to one.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from hierlearn.arrays import Array
from hierlearn.design.predictor import GroupDesign
from hierlearn.family import Parameter
from hierlearn.model.densities import Hyperparameter


def sd_name(parameter: Parameter, design: GroupDesign, effect: str) -> str:
    return parameter.full_name(f"sd({effect}|{design.grouping.name})")


def correlation_names(parameter: Parameter, design: GroupDesign) -> dict[tuple[int, int], str]:
    """By (row, column) of the lower triangle."""
    names = design.coding.names
    pairs = combinations(range(len(names)), 2) if design.correlated else ()
    return {
        (b, a): parameter.full_name(f"cor({names[a]},{names[b]}|{design.grouping.name})")
        for a, b in pairs
    }


@dataclass(frozen=True)
class Covariance:
    """Reported effects are `basis` @ working effects, whose covariance is `root` @ `root`.T.

    `members` are the group terms that it covers: a parameter's name, and a place among its terms.
    `basis` does not mix their columns.
    `scales` and `entries` hold numbers or names of hyperparameters. `shape` says what the
    entries are: "partial" correlations, the same stretched to (0, 1) for "lkj", Bartlett's
    "wishart" variates with so many `degrees`, or a "fixed" root. Diagonal entries are squares.
    With `is_g`, the scales are variances in units of sigma^2.
    """

    members: tuple[tuple[str, int], ...]
    basis: Array
    scales: tuple[str | float, ...]
    shape: str
    entries: dict[tuple[int, int], str | float]
    hyperparameters: tuple[Hyperparameter, ...]
    degrees: int = 1
    is_g: bool = False

    def root(self, values: Mapping[str, Any], sigma: Any) -> Array:
        """The lower-triangular root, as objects: Values, tensors or arrays of draws."""

        def known(entry: str | float) -> Any:
            return values[entry] if isinstance(entry, str) else entry

        size = len(self.scales)
        root = np.full((size, size), 0.0, dtype=object)
        for row, name in enumerate(self.scales):
            scale = known(name) ** 0.5 * sigma if self.is_g else known(name)
            if self.shape == "wishart":
                scale = scale / self.degrees**0.5
            for column in range(row):
                if (row, column) not in self.entries:
                    continue
                entry = known(self.entries[row, column])
                entry = 2 * entry - 1 if self.shape == "lkj" else entry
                root[row, column] = scale * entry
                if self.shape in ("partial", "lkj"):
                    scale = scale * ((1 - entry) * (1 + entry)) ** 0.5
            root[row, row] = scale * known(self.entries.get((row, row), 1.0)) ** 0.5
        return root
