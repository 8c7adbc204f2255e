"""A measurement that is normal, or whose logarithm is."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from scipy.optimize.elementwise import find_root
from scipy.special import ndtr, ndtri

from hierlearn.arrays import Array, Arrays
from hierlearn.design.expressions import Scope
from hierlearn.design.formula import Formula
from hierlearn.design.syntax import column
from hierlearn.errors import DataError
from hierlearn.family.functions import Tensor
from hierlearn.family.response import LOGARITHMS, Response

HIGHEST_LOG = 300.0  # whose exponential still has a square


@dataclass(frozen=True)
class Continuous(Response):
    """The family states `mean` and `sd`, on the scale of the formula's left side."""

    measure: ClassVar[str] = "a continuous measurement"

    def __post_init__(self) -> None:
        self.outcome.require(LOGARITHMS, "a numeric column or its logarithm")

    @property
    def _stretch(self) -> float:
        return (self.outcome.logarithm or (0.0, 1.0))[1]

    def _undo(self, y: Array) -> Array:
        if self.outcome.logarithm is None:
            return y
        shift, stretch = self.outcome.logarithm
        return np.asarray(np.expm1(y * stretch) if shift == 1 else np.exp(y * stretch) - shift)

    def read(self, table: pd.DataFrame) -> dict[str, Array]:
        value = Scope(table).vector(column(self.outcome.name))
        if self.outcome.logarithm is None:
            return {"value": value, "y": value, "log_jacobian": np.zeros(len(value))}
        floor = 0 - self.outcome.logarithm[0]
        if value.min() <= floor:
            raise DataError(
                f"{self.outcome.node.text} needs values above {floor:g}, but column "
                f"{self.outcome.name!r} has {(value <= floor).sum()} such as {value.min():g}. "
                "Remove those rows, or model the column without the logarithm."
            )
        natural = np.log1p(value) if floor == -1 else np.log(value - floor)
        jacobian = -natural - math.log(self._stretch)
        return {"value": value, "y": natural / self._stretch, "log_jacobian": jacobian}

    def centre_and_spread(self, table: pd.DataFrame, formula: Formula) -> tuple[float, float]:
        """The mean and SD of what the linear predictor has to explain, for scaling priors."""
        y = self.read(table)["y"] - sum(map(Scope(table).vector, formula.offsets))
        if np.ptp(y) == 0:
            raise DataError(
                f"The response {self.outcome.name!r} is constant ({y[0]:g} in all {len(y)} "
                "sample(s)), so there is nothing to model. Check the column and any filter."
            )
        return float(y.mean()), float(y.std())

    def log_density(self, distribution: Mapping[str, Tensor], data: Mapping[str, Tensor]) -> Tensor:
        sd = distribution["sd"]
        squared = pt.sqr((data["y"] - distribution["mean"]) * (math.sqrt(0.5) / sd))
        return (data["log_jacobian"] - (pt.log(sd) + math.log(2 * math.pi) / 2)) - squared

    def mean(self, distribution: Arrays) -> Array:
        if not self.is_logged:
            return distribution["mean"]
        # Under heavy-tailed priors exp(variance / 2) has no posterior mean.
        variance = np.median(distribution["sd"], axis=-1, keepdims=True) ** 2
        return self._undo(distribution["mean"] + self._stretch * variance / 2)

    def exact_mean(self, distribution: Arrays) -> Array:
        if not self.is_logged:
            return distribution["mean"]
        logs = distribution["mean"] + self._stretch * distribution["sd"] ** 2 / 2
        return self._undo(np.minimum(logs, HIGHEST_LOG / self._stretch))

    def quantile(self, distribution: Arrays, context: Arrays, probability: float) -> Array:
        mean, sd = distribution["mean"], distribution["sd"]
        each = mean + ndtri(probability) * sd
        origin, unit = each.mean(axis=1), sd.mean(axis=1)

        def excess(x: Array, row: Array) -> Array:
            y = (origin[row] + unit[row] * x)[:, None]
            return np.asarray(ndtr((y - mean[row]) / sd[row]).mean(axis=1) - probability)

        bracket = ((each.min(axis=1) - origin) / unit - 1, (each.max(axis=1) - origin) / unit + 1)
        root = find_root(excess, bracket, args=(np.arange(len(mean)),), tolerances={"xatol": 1e-9})
        return self._undo(origin + unit * root.x)

    def draw(self, distribution: Arrays, context: Arrays, rng: np.random.Generator) -> Array:
        return self._undo(rng.normal(distribution["mean"], distribution["sd"]))
