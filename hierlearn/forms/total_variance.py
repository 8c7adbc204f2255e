"""Coordinates for a residual SD that the data can hardly tell from some group SDs.

With about one row to a level, only the sum of the variances is known. In the logs of the SDs that
is a narrow ridge with a right angle in it. In the log total and the log ratios it is round.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from hierlearn.arrays import Array
from hierlearn.engine.values import Operand, apply, as_numbers, concatenate, data, take
from hierlearn.model.densities import support
from hierlearn.model.model import Model

MOST_ROWS_PER_LEVEL = 1.5


class _Share(NamedTuple):
    place: int  # among the hyperparameters
    weight: float  # the mean square of the group term's column
    is_g: bool  # already a ratio, and of variances


@dataclass(frozen=True)
class PooledVariance:
    """A shear of the unconstrained hyperparameters, so its Jacobian is 1."""

    sigma: int
    shares: tuple[_Share, ...]

    @classmethod
    def find(cls, model: Model) -> Self | None:
        sparse = [
            (effects, model.covariance_blocks[effects.covariance_number].covariance)
            for effects in model.effects
            if len(effects.positions) == 1
            and len(effects.codes) < MOST_ROWS_PER_LEVEL * effects.positions.size
        ]
        logged = {
            hyperparameter.name: place
            for place, hyperparameter in enumerate(model.hyperparameters)
            if sparse and support(hyperparameter.prior) == (0, math.inf)
        }
        shares = tuple(
            _Share(logged[scale], float(np.mean(effects.slopes**2)), covariance.is_g)
            for effects, covariance in sparse
            if (scale := str(covariance.scales[0])) in logged
        )
        sigma = logged.get(str(model.residual_sd))
        return cls(sigma, shares) if shares and sigma is not None else None

    def _log_excess(self, entries: list[Operand]) -> Operand:
        """The log of the total SD over the residual one, from the log ratios."""
        ratios = (
            apply("exp", entries[share.place] * (1.0 if share.is_g else 2.0)) * share.weight
            for share in self.shares
        )
        return apply("log1p", sum(ratios, 0.0)) * 0.5

    def apply(self, point: Operand, size: int) -> Operand:
        entries = [take(point, place) for place in range(size)]
        entries[self.sigma] -= self._log_excess(entries)
        for share in self.shares:
            if not share.is_g:
                entries[share.place] += entries[self.sigma]
        return concatenate(entries)

    def invert(self, points: Array) -> Array:
        entries = list(points.T.copy())
        for share in self.shares:
            if not share.is_g:
                entries[share.place] -= entries[self.sigma]
        excess = self._log_excess([data(entry) for entry in entries])
        entries[self.sigma] += as_numbers(excess, points.shape[:-1])
        return np.array(entries).T
