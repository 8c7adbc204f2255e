"""Puts a layout's data and designs into its units and slots."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from hierlearn.arrays import Array
from hierlearn.design.distinct import distinct_rows
from hierlearn.design.labels import Levels
from hierlearn.design.predictor import Design, Matrices
from hierlearn.family import Family, Parameter
from hierlearn.family.units import Layout
from hierlearn.model.specification import CoefficientPrior


@dataclass(frozen=True)
class Placed:
    """A design's rows, and for each unit and slot which one applies (-1 for none).

    `index` has a single column if the design is the same throughout each unit.
    """

    matrices: Matrices
    index: Array


def _spread(layout: Layout, columns: list[Array]) -> Array:
    """Per-row numbers of the layout's tables as units by slots; 0 in empty slots."""
    return np.asarray(np.append(np.concatenate(columns), 0)[layout.rows])


def place_data(family: Family, layout: Layout) -> dict[str, Array]:
    """Everything that the family's graphs call data. Responses are read only where observed."""
    response, parts = family.response, []
    start = 0
    for table in layout.tables:
        inside = (layout.rows >= start) & (layout.rows < start + len(table))
        part = response.read(table) if (inside & layout.observed).any() else {}
        if all(name in table for name in response.context_columns):
            part |= response.context(table)
        parts.append(part | family.covariates(table))
        start += len(table)
    data = {
        name: _spread(
            layout,
            [
                part.get(name, np.zeros(len(t)))
                for part, t in zip(parts, layout.tables, strict=True)
            ],
        ).astype(float)
        for name in dict.fromkeys(name for part in parts for name in part)
    }
    return data | {"observed": layout.observed.astype(float)}


def select_rows(
    family: Family,
    parameter: Parameter,
    uses_trial: bool,
    layout: Layout,
    also: Design | None = None,
) -> tuple[list[pd.DataFrame], Array, Array]:
    """The rows that a parameter affects, and `also` any others that a design covers.

    Returns them table by table, their positions in the layout's tables, and which of them
    belongs to each unit and slot.
    """
    rows, trials = layout.rows, np.zeros(layout.rows.shape, dtype=int)
    if parameter.every_trial:
        # Any row of a series will do, but the one that was asked about goes first.
        rows = np.where(rows < 0, np.iinfo(int).max, rows).min(axis=1, keepdims=True)
        if uses_trial:
            rows, trials = rows + trials, trials + np.arange(1, layout.rows.shape[1] + 1)
    elif parameter.only is not None:
        each = [family.affected(parameter.only, table) for table in layout.tables]
        if also is not None:
            each = [
                affected | also.covers(table)
                for affected, table in zip(each, layout.tables, strict=True)
            ]
        applies = _spread(layout, each)
        rows = np.where(applies, rows, -1)
    slots = np.flatnonzero(rows >= 0)
    slots = slots[np.argsort(rows.flat[slots], kind="stable")]
    wanted, index = rows.flat[slots], np.full(rows.shape, -1)
    index.flat[slots] = np.arange(len(slots))
    frames, start = [], 0
    for table in layout.tables:
        inside = (wanted >= start) & (wanted < start + len(table))
        if inside.any():
            positions = wanted[inside] - start
            whole = np.array_equal(positions, np.arange(len(table)))
            frame = table if whole else table.iloc[positions]
            if parameter.every_trial and uses_trial:
                frame = frame.assign(**{str(layout.trial): trials.flat[slots][inside]})
            frames.append(frame)
        start += len(table)
    return frames, wanted, index


def _join(parts: list[Matrices]) -> Matrices:
    if len(parts) == 1:
        return parts[0]

    def stacked(get: Callable[[Matrices], Any]) -> tuple[Array, ...]:
        return tuple(map(np.concatenate, zip(*map(get, parts), strict=True)))

    fixed, offset = stacked(lambda part: (part.fixed, part.offset))
    slopes, codes = stacked(lambda part: part.slopes), stacked(lambda part: part.codes)
    return Matrices(fixed, offset, slopes, codes)


def _novelty(design: Design, prior: CoefficientPrior, table: pd.DataFrame) -> Array:
    """An unseen level varies about the seen ones' average as their prior has those vary."""
    novelty = np.zeros((len(table), len(prior.sets)))
    for node, levels in design.fixed.levels.items():
        if (
            not levels.unseen
            or not (rows := levels.encode_known(design.scope(table).labels(node)) < 0).any()
        ):
            continue
        scope, count = design.scope(table[rows]), len(levels)
        codes = design.fixed.codes(scope)
        average, squares = design.fixed.matrix(scope, codes), np.zeros((rows.sum(), len(prior)))
        for level in range(count):
            at_level = design.fixed.matrix(scope, codes | {node: np.full(rows.sum(), level)})
            squares += ((at_level - average) @ prior.basis) ** 2
        # The variance among them, and that of their average.
        squares *= (1 + 1 / count) / (count - 1)
        for place, each in enumerate(prior.sets):
            novelty[rows, place] += squares[:, each.places].sum(axis=1)
    return novelty


def _unseen(design: Design, table: pd.DataFrame) -> Array:
    """Rows by factors: the place of each row's level among the unseen ones from 1, or else 0."""
    places = [
        (
            Levels(levels.name, levels.labels + levels.unseen).encode(
                design.scope(table).labels(node)
            )
            - len(levels)
            + 1
        ).clip(0)
        for node, levels in design.fixed.levels.items()
    ]
    return np.column_stack(places)


def narrowed(placed: Placed) -> Placed:
    """Fill each unit's empty slots, and keep one slot if they then all agree."""
    index = placed.index
    if index.shape[1] == 1:
        return placed
    index = np.where(index < 0, index.max(axis=1, keepdims=True), index)
    cells = distinct_rows(placed.matrices.columns())[0][index]
    return replace(placed, index=index[:, :1] if (cells == cells[:, :1]).all() else index)


def place_design(
    family: Family,
    parameter: Parameter,
    design: Design,
    prior: CoefficientPrior,
    layout: Layout,
    describing: bool,
) -> Placed | None:
    """A design on a layout, or None if the parameter affects none of its rows."""
    also = design if describing and parameter.described_everywhere else None
    frames, _, index = select_rows(
        family, parameter, layout.trial in design.formula.columns, layout, also
    )
    if not frames:
        return None
    matrices = _join([design.encode(frame) for frame in frames])
    if (novelty := np.vstack([_novelty(design, prior, frame) for frame in frames])).any():
        unseen = np.vstack([_unseen(design, frame) for frame in frames])
        matrices = replace(matrices, novelty=novelty, unseen=unseen)
    return narrowed(Placed(matrices, index))
