"""What the rest of a predictor adds to each level's effects, to make its own coefficients."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.linalg import qr

from hierlearn.arrays import Array, row_chunks, spaced
from hierlearn.design.distinct import distinct_rows
from hierlearn.design.formula import columns_of
from hierlearn.model.draws import Draws
from hierlearn.model.effects import Effects
from hierlearn.model.model import Model
from hierlearn.model.placement import select_rows
from hierlearn.model.reported import ReportedPredictor


def enclosing(model: Model, effects: Effects) -> dict[Effects, Array]:
    """The group terms in which its levels are nested, with each level's level there."""
    found, count = {}, len(effects.design.grouping)
    for other in model.effects_of(effects.predictor):
        outer = np.zeros(count, dtype=int)
        outer[effects.codes] = other.codes
        is_coarser = len(np.unique(other.codes)) < len(np.unique(effects.codes))
        if is_coarser and np.array_equal(outer[effects.codes], other.codes):
            found[other] = outer
    return found


@dataclass(frozen=True)
class LevelTotals:
    """Loadings are columns by levels by what they multiply: coefficients, or enclosing effects.

    Only what a level's effects could stand in for is added: the same columns, in any coding, and
    their products with the level's traits.
    """

    fixed: Array
    outer: dict[Effects, tuple[Array, Array]]

    @classmethod
    def of(cls, model: Model, effects: Effects) -> Self:
        predictor, outer = effects.predictor, enclosing(model, effects)
        design, name = predictor.design, effects.design.grouping.name
        own = [e for e in model.effects_of(predictor) if e.design.grouping.name == name]
        uses_trial = model.layout.trial in design.formula.columns
        (table,), _, _ = select_rows(model.family, predictor.parameter, uses_trial, model.layout)
        # Every level is given the same rows, so that a cell which it lacks does no harm.
        patterns = _patterns(
            np.hstack([*predictor.placed.matrices.slopes, predictor.placed.matrices.fixed])
        )
        traits = [
            column
            for column in columns_of(design.formula.variables)
            if table[column].groupby(effects.codes).nunique().max() <= 1
        ]
        levels, firsts = np.unique(effects.codes, return_index=True)
        keys = (pd.factorize(table[column].iloc[firsts])[0] for column in traits)
        kinds, examples = distinct_rows([0 * levels, *keys])
        parts, is_spanned = [], np.True_
        for chunk in row_chunks(len(examples), len(patterns) * len(design.fixed)):
            chosen = firsts[examples[chunk]]
            rows = table.iloc[np.tile(patterns, len(chosen))].reset_index(drop=True)
            rows[traits] = table[traits].iloc[np.repeat(chosen, len(patterns))].set_axis(rows.index)
            matrices = design.encode(rows)
            ours, theirs = (
                np.hstack(each).reshape(len(chosen), len(patterns), -1)
                for each in (
                    [matrices.slopes[e.place] for e in own],
                    [matrices.fixed, *(matrices.slopes[e.place] for e in outer)],
                )
            )
            sizes = np.abs(ours).max(axis=(0, 1)) + 1e-300
            parts.append(np.linalg.pinv(ours / sizes) @ theirs / sizes[:, None])
            errors = np.abs(ours @ parts[-1] - theirs).max(axis=(0, 1))
            is_spanned = is_spanned & (errors <= 1e-7 * np.abs(theirs).max(axis=(0, 1)))
        start = sum(len(e.basis) for e in own[: own.index(effects)])
        seen = (np.concatenate(parts) * is_spanned)[kinds, start : start + len(effects.basis)]
        # A level that only another parameter has seen is taken to be an average one.
        loadings = np.repeat(seen.mean(axis=0)[None], len(effects.design.grouping), axis=0)
        loadings[levels] = seen
        ends = np.cumsum([len(design.fixed), *(len(e.basis) for e in outer)])[:-1]
        fixed, *others = np.split(loadings.swapaxes(0, 1).round(12), ends, axis=2)
        known = np.isin(np.arange(len(loadings)), levels)[:, None]
        return cls(fixed, {e: (x * known, outer[e]) for e, x in zip(outer, others, strict=True)})

    def expected(self, column: int, predictor: ReportedPredictor, draws: Draws) -> Array:
        """Levels by draws: one coefficient, without each level's own departure."""
        found = self.fixed[column] @ predictor.coefficients(draws.coefficients)
        for term, (loadings, levels) in self.outer.items():
            effects = predictor.effects(term, draws.effects) if term in predictor.groups else None
            for place, values in enumerate(() if effects is None else effects):
                found = found + loadings[column, :, place, None] * values[levels]
        return np.asarray(found)


def _patterns(columns: Array) -> Array:
    """Rows that span the columns, and twice as many others for the levels' traits to act on."""
    rows = distinct_rows(list(columns.T))[1]
    sizes, width = np.abs(columns).max(axis=0) + 1e-300, columns.shape[1]
    spanning = qr((columns[rows] / sizes).T, mode="r", pivoting=True)[1][:width]
    return np.asarray(rows[np.union1d(spanning, spaced(np.arange(len(rows)), 2 * width))])
