"""The two values of a number between which its slope is measured."""

import numpy as np
import pandas as pd

from hierlearn.arrays import Array, PandasSeries
from hierlearn.design.expressions import Scope
from hierlearn.model.model import Model

STEP = 1e-4  # of the number's SD or, if that is less, of its distance to the edge of the domain
MOST_HALVINGS = 60
BOUNDED = ("log", "log2", "log10", "log1p", "sqrt")


def neighbours(model: Model, table: pd.DataFrame, x: str) -> tuple[PandasSeries, ...]:
    """Just below and just above each row's value, inside the domain of every function of it.

    A log, a root or a ratio bends ever more sharply towards its edge, so steps shrink there. A row
    that lies on the edge keeps its own value on that side.
    """
    sd = float(model.training.table[x].std() or 1.0)
    below, above = (_room(model, table, x, side * sd) for side in (-1, 1))
    step = STEP * np.where(below * above, np.minimum(below, above), below + above)
    return table[x] - step * (below > 0), table[x] + step * (above > 0)


def _room(model: Model, table: pd.DataFrame, x: str, move: float) -> Array:
    """How far each row can move in this direction: the move, halved until it stays inside."""
    nodes = [
        (node, predictor.design.learned)
        for predictor in model.predictors
        for variable in (*predictor.design.formula.variables, *predictor.design.formula.offsets)
        for node in variable.walk()
        if x in node.columns and (node.value in BOUNDED or node.kind in ("^", "/"))
    ]

    def signs(rows: pd.DataFrame) -> Array:
        """For each function, whether it is defined, and on which side of a pole the row lies."""
        found: list[Array] = [np.zeros(len(rows))]
        for node, learned in nodes:
            scope = Scope(rows, learned).needing(False)
            found.append(np.isfinite(scope.vector(node)))
            if node.kind == "/":
                found.append(scope.vector(node.children[1]) > 0)
        return np.array(found)

    moves, here = np.full(len(table), move), signs(table)
    for _ in range(MOST_HALVINGS):
        is_outside = (signs(table.assign(**{x: table[x] + moves})) != here).any(axis=0)
        if not is_outside.any():
            break
        moves[is_outside] /= 2
    has_room = ~is_outside & (table[x] + STEP * moves != table[x])
    return np.asarray(np.abs(moves) * has_room)
