"""The draws of conditions' means: their sums, their ratios and their table."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from hierlearn.analysis.summaries import mean_and_interval, naming_success
from hierlearn.arrays import Array, PandasIndex
from hierlearn.errors import DataError
from hierlearn.model.model import Model

UNDETERMINED, ROUNDING = 1e-5, 1e-13
TAIL_LEFT_OUT = 0.002  # of the draws on each side, from an SD that may not exist


def _clipped(draws: Array) -> Array:
    ends = np.quantile(draws, [TAIL_LEFT_OUT, 1 - TAIL_LEFT_OUT], axis=1, keepdims=True)
    return np.asarray(draws.clip(*ends))


@dataclass(frozen=True)
class CellDraws:
    """The mean of each of some cells, by draws.

    `steady` differs from `exact` for a logged response, whose exact draws have no mean. A row of
    `undetermined` that is not zero is how far the cell's mean can move without any row noticing.
    """

    model: Model
    index: PandasIndex
    exact: Array
    steady: Array
    undetermined: Array
    is_linear: bool
    is_logged: bool
    neutral: float = 0.0

    @property
    def estimable(self) -> Array:
        return np.asarray(~(np.abs(self.undetermined) > UNDETERMINED).any(axis=1))

    def sums(self, index: PandasIndex, weights: Array) -> CellDraws:
        # Nothing cancels through a link.
        moves = (weights if self.is_linear else np.abs(weights)) @ self.undetermined
        exact, steady = weights @ self.exact, weights @ self.steady
        # Where the model rules an effect out, rounding must not give it a sign.
        is_real = np.abs(exact) > ROUNDING * (np.abs(weights) @ np.abs(self.exact))
        exact, steady = (np.where(is_real.any(axis=1)[:, None], x, 0.0) for x in (exact, steady))
        return replace(self, index=index, exact=exact, steady=steady, undetermined=moves)

    def plus(self, other: CellDraws, times: float) -> CellDraws:
        exact, steady = self.exact + times * other.exact, self.steady + times * other.steady
        return replace(self, exact=exact, steady=steady)

    def ratios(self, index: PandasIndex, weights: Array, pooled: bool) -> CellDraws:
        """The product of the cells' powers or, if `pooled`, one side's sum over the other's."""
        used, above, below = weights.any(axis=0), weights.clip(0), (-weights).clip(0)
        estimable = used & self.estimable
        if (self.exact[estimable] <= 0).any() or not (above.any(1) & below.any(1)).all():
            raise DataError(
                "A ratio needs means that are surely positive, and weights of both signs. Use "
                "differences."
            )
        with np.errstate(all="ignore"):
            if pooled:
                exact = (above @ self.exact) / (below @ self.exact)
            else:
                exact = np.exp((weights[:, estimable] @ np.log(self.exact[estimable])).round(12))
        moves = np.abs(weights) @ np.abs(self.undetermined)
        # Where a mean may be near 0, a ratio to it has no posterior mean.
        steady = exact if self.is_linear else _clipped(exact)
        return CellDraws(self.model, index, exact, steady, moves, False, not self.is_linear, 1.0)

    def report(self, level: float, as_draws: bool, is_signed: bool) -> pd.DataFrame:
        estimable = self.estimable
        if as_draws:
            draws = np.where(estimable, self.exact.T, np.nan)
            return pd.DataFrame(draws, columns=self.index).rename_axis("draw")
        table = pd.DataFrame(mean_and_interval(self.exact, level), self.index)
        if self.is_logged:
            table["mean"] = self.steady.mean(axis=1)
            table["sd"] = _clipped(self.exact).std(axis=1, ddof=1)
        if is_signed:
            table["prob_positive"] = (self.exact > self.neutral).mean(axis=1)
        if not estimable.all():
            table[~estimable] = np.nan
            table["estimable"] = estimable
        return naming_success(table, self.model)
