"""Every kind of contrast, as weights on the cells."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, product
from math import prod
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from hierlearn.analysis.cell_draws import CellDraws
from hierlearn.arrays import PandasIndex
from hierlearn.design.labels import tidy
from hierlearn.errors import DataError, HierlearnError, listing

MOST_CONTRASTS = 5000

type Cell = tuple[Any, ...]
type Contrast = tuple[str, dict[Cell, float]]


def contrasted(
    cells: CellDraws, outer: int, interaction: bool, planned: Any, ratio: bool
) -> CellDraws:
    """Among the cells that share their first `outer` labels."""
    names = list(cells.index.names)
    if len(set(names)) < len(names) or len(names) - outer < 1 + interaction or None in names:
        raise HierlearnError(
            "A contrast needs a column in by=, an interaction needs two, and none may come twice."
        )
    if interaction and planned is not None:
        raise HierlearnError("Give weights= or interaction=True; the weights can state either.")
    strata: dict[Cell, dict[Cell, int]] = {}
    for place, cell in enumerate(cells.index):
        cell = tuple(map(_key, cell if isinstance(cell, tuple) else (cell,)))
        strata.setdefault(cell[:outer], {})[cell[outer:]] = place
    known = list(dict.fromkeys(cell for places in strata.values() for cell in places))
    sign, labels, rows = "/" if ratio else "-", [], []
    for stratum, places in strata.items():
        if planned is not None:
            found = _planned(planned, known)
        else:
            found = (_crossed if interaction else _pairs)(list(places), sign)
        for label, weights in (each for each in found if each[1].keys() <= places.keys()):
            rows.append(np.zeros(len(cells.index)))
            rows[-1][[places[cell] for cell in weights]] = list(weights.values())
            labels.append((*stratum, label))
            if len(rows) > MOST_CONTRASTS:
                raise DataError(
                    f"{listing(names)} give more than {MOST_CONTRASTS:,} contrasts, the limit. "
                    "Choose the conditions with at=, or use within=."
                )
    if not rows:
        raise DataError(
            f"Contrasts need 2 conditions or more, crossed for an interaction, but "
            f"{listing(names[outer:])} has none to compare."
        )
    index: PandasIndex = pd.MultiIndex.from_tuples(labels, names=[*names[:outer], "contrast"])
    index = index if outer else index.get_level_values(0)
    if ratio:
        return cells.ratios(index, np.array(rows), pooled=planned is not None)
    return cells.sums(index, np.array(rows))


def _key(label: Any) -> Any:
    return np.nan if label != label else label  # one object, so that blanks match


def _text(cell: Cell) -> str:
    return ", ".join(map(str, cell))


def _pairs(cells: Sequence[Cell], sign: str) -> Iterator[Contrast]:
    for earlier, later in combinations(cells, 2):
        yield f"{_text(later)} {sign} {_text(earlier)}", {later: 1.0, earlier: -1.0}


def _crossed(cells: Sequence[Cell], sign: str) -> Iterator[Contrast]:
    each = (combinations(dict.fromkeys(labels), 2) for labels in zip(*cells, strict=True))
    for pairs in product(*each):
        label = " x ".join(f"({later} {sign} {earlier})" for earlier, later in pairs)
        signs = map(prod, product((-1.0, 1.0), repeat=len(pairs)))
        yield label, dict(zip(product(*pairs), signs, strict=True))


def _planned(planned: Any, cells: Sequence[Cell]) -> Iterator[Contrast]:
    if not (isinstance(planned, Mapping) and planned):
        raise HierlearnError(
            "In contrasts, weights is a planned contrast: a dict such as {'a': -1, 'b': 0.5, "
            "'c': 0.5}. For the weights of the rows of data, pass data_weights=."
        )
    is_named = all(isinstance(value, Mapping) for value in planned.values())
    spelled = {_text(cell): cell for cell in cells}
    for name, given in planned.items() if is_named else [(None, planned)]:
        weights = {}
        for label, weight in given.items():
            text = _text(tuple(map(tidy, label if isinstance(label, tuple) else (label,))))
            if text not in spelled:
                raise DataError(f"There is no condition {label!r}. They are {listing(spelled)}.")
            if not (isinstance(weight, Real) and np.isfinite(float(weight))):
                raise HierlearnError(f"The weight of {label!r} must be a number, not {weight!r}.")
            weights[spelled[text]] = float(weight)
        total, size = sum(weights.values()), sum(map(abs, weights.values())) or 1
        if 1e-9 < abs(total) / size < 0.1:
            raise HierlearnError(
                f"The weights sum to {total:.3g}, so that share of the overall mean would pass for "
                "an effect. Write them as fractions, such as 1/3, that sum to 0."
            )
        text = " ".join(f"{weight:+g} {_text(cell)}" for cell, weight in weights.items())
        yield text if name is None else str(name), weights
