"""Whether the chains can be trusted."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

from hierlearn.engine.values import Array

HIGHEST_R_HAT = 1.01
LOWEST_ESS = 400


def per_parameter(named: Mapping[str, Array], chains: int, statistic: str) -> "pd.Series[float]":
    """ess_bulk, ess_tail or r_hat for each parameter. One that is fixed has mixed perfectly."""
    perfect = 1.0 if statistic == "r_hat" else float(len(next(iter(named.values()))))
    result = pd.Series(perfect, index=list(named), name=statistic)
    free = [not np.ptp(draws) <= 1e-14 * np.abs(draws).max() for draws in named.values()]
    if not any(free):
        return result
    stacked = np.array(list(named.values()))[free].reshape(sum(free), chains, -1)
    # ArviZ takes a parameter for a constant if its range is tiny in absolute terms.
    stacked = (stacked - stacked[:, :1, :1]) / np.ptp(stacked, axis=(1, 2), keepdims=True)
    if statistic == "r_hat":
        halves = (
            stacked[..., : stacked.shape[2] // 2 * 2].reshape(len(stacked), 2, -1)
            if chains == 1
            else stacked
        )
        with np.errstate(all="ignore"):  # a chain that never moved
            result[free] = array_stats.rhat(halves)
    elif statistic == "ess_tail":
        result[free] = array_stats.ess(stacked, method="tail", prob=(0.05, 0.95))
    else:
        result[free] = array_stats.ess(stacked, method="bulk")
    return result


@dataclass(frozen=True)
class Diagnostics:
    """Divergent transitions, and the worst R-hat and bulk ESS among the rows of the summary."""

    divergences: int
    max_r_hat: float
    min_ess: float

    @classmethod
    def of(cls, named: Mapping[str, Array], diverging: Array) -> Self:
        r_hat, ess = (per_parameter(named, len(diverging), name) for name in ("r_hat", "ess_bulk"))
        return cls(
            int(diverging.sum()), float(r_hat.max(skipna=False)), float(ess.min(skipna=False))
        )

    @property
    def has_mixed(self) -> bool:
        return self.max_r_hat <= HIGHEST_R_HAT and self.min_ess >= LOWEST_ESS

    @property
    def converged(self) -> bool:
        return self.has_mixed and not self.divergences

    @property
    def advice(self) -> str:
        """What went wrong and what to do about it."""
        sentences = ["The fit has not converged."]
        if self.divergences:
            sentences.append(
                f"{self.divergences} transition(s) diverged: raise target_accept towards 0.99, "
                "or give the group SDs narrower priors."
            )
        if not self.has_mixed:
            sentences.append(
                f"The largest R-hat is {self.max_r_hat:.3f} (at most {HIGHEST_R_HAT} is needed) "
                f"and the smallest ESS {self.min_ess:.0f} (at least {LOWEST_ESS}): raise draws and "
                "tune, or simplify the model where summary() shows the trouble."
            )
        return " ".join(sentences)
