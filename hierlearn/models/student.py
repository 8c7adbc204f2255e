"""The hierarchical model with Student's t errors."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd
import pymc as pm

from hierlearn.arrays import Array, Arrays, Tensor
from hierlearn.design.expressions import Scope
from hierlearn.design.formula import Formula
from hierlearn.errors import DataError
from hierlearn.estimator import HierarchicalEstimator
from hierlearn.family import Continuous, Family, Outcome, Parameter, Positive, Tensors
from hierlearn.family.mixture import Mixture
from hierlearn.family.response import median_draw, shortcut
from hierlearn.family.student_cdf import student_cdf
from hierlearn.models.normal import Normal
from hierlearn.priors import Prior

DEGREES_PRIOR = Prior("Gamma", alpha=2, beta=0.1)  # Juarez and Steel (2010)
MOST_TIED, FEW_TIES = 0.55, 30
ONE_NU = Positive("nu", None)


@dataclass(frozen=True)
class HeavyTailed(Continuous):
    def dist(self, distribution: Tensors, data: Tensors) -> Tensor:
        nu, centre, scale = (distribution[name] for name in ("nu", "mean", "sd"))
        return pm.StudentT.dist(nu, mu=centre, sigma=scale)

    @shortcut
    def mean(self, distribution: Arrays) -> Array:
        """The centre, which exists where a mean does not."""
        return np.asarray(self.outcome.to_column(distribution["mean"]))

    @shortcut
    def variance(self, distribution: Arrays, context: Arrays) -> Array:
        nu = median_draw(distribution["nu"])  # some of its draws have no variance
        exists = (nu > 2) & (not self.outcome.is_logged)
        return distribution["sd"] ** 2 * np.where(exists, nu / np.where(exists, nu - 2, 1), np.inf)

    @shortcut
    def quantile(self, distribution: Arrays, context: Arrays, probability: float) -> Array:
        mixture = Mixture(self.dist, distribution, context, _cdf)
        return np.asarray(self.outcome.to_column(mixture.quantile(probability)))


def _cdf(distribution: Arrays, values: Array) -> Array:
    return student_cdf(distribution["nu"], distribution["mean"], distribution["sd"], values)


@dataclass(frozen=True)
class Student(Normal):
    nu: Positive = ONE_NU

    remedy_for_means: ClassVar[str] = (
        "Student's t reports the centre, which for skewed data is not the mean. For means, use "
        "HierarchicalResponseTime or HierarchicalNormal."
    )

    def remark(self, parameter: str | None) -> str | None:
        if parameter in (self.sigma.name, self.nu.name):
            return None
        return (
            "These figures are about the centre, which is the mean only if the noise is symmetric."
        )

    def parameters(self, table: pd.DataFrame, formula: Formula) -> list[Parameter]:
        """Wild values take the mean and the SD far off, so searches go by the quartiles."""
        centre, *others = super().parameters(table, formula)
        offset = sum(map(Scope(table).vector, formula.offsets))
        low, median, high = np.quantile(self.response.read(table)["y"] - offset, [0.25, 0.5, 0.75])
        step = float(high - low) or centre.priors.unit
        others = [replace(sigma, guess=math.log(step)) for sigma in others]
        centre = replace(centre, guess=float(median), step=min(step, centre.priors.unit))
        return [centre, *others, *self.nu.parameters(10.0, DEGREES_PRIOR)]

    def scalars(self, table: pd.DataFrame, formula: Formula) -> dict[str, Prior]:
        return super().scalars(table, formula) | self.nu.scalars(DEGREES_PRIOR)

    def check(self, table: pd.DataFrame, formulas: Mapping[str, Formula], weights: Array) -> None:
        super().check(table, formulas, weights)
        values, places = np.unique(self.response.read(table)["value"], return_inverse=True)
        counts = np.bincount(places, weights)
        if counts.max() > max(MOST_TIED * counts.sum(), FEW_TIES):
            raise DataError(
                f"Column {self.response.outcome.name!r} is {values[counts.argmax()]:g} in "
                f"{counts.max() / counts.sum():.0%} of the rows, so sigma would be 0 and the rest "
                "outliers. Use HierarchicalCount or HierarchicalOrdinal, or model whether it has "
                "that value with HierarchicalBinomial."
            )

    def distribution(self, p: Tensors, data: Tensors) -> Tensors:
        return {**super().distribution(p, data), "nu": self.nu.value(p)}


@dataclass(eq=False, repr=False)
class HierarchicalStudentT(HierarchicalEstimator):
    """A linear mixed model that outliers do not move: y ~ StudentT(nu, X beta + Z u, sigma).

    `sigma` is the scale, and not the SD. Apart from `nu`, the default priors are those of
    `HierarchicalNormal`, so a Bayes factor between the two is about the tails alone.

    Parameters
    ----------
    formula : str, default "y ~ ."
        An lme4 formula. The response is a numeric column or its logarithm, in which case
        predictions and means are medians. A dot is all other columns.
    sigma : str, optional
        A right side for the log of the scale, such as ``"~ task"``; by default it is one number.
    nu : str, optional
        The same for the log of the degrees of freedom, where outliers are commoner in some rows.
    <shared parameters>

    Attributes
    ----------
    <shared attributes>

    Examples
    --------
    >>> import hierlearn as hl
    >>> sleep = hl.datasets.load_sleepstudy()
    >>> sleep.loc[[9, 19, 29], "Reaction"] = 5000
    >>> model = hl.HierarchicalStudentT("Reaction ~ Days + (1|Subject)", random_state=0).fit(sleep)
    >>> round(model.summary().loc["Days", "mean"], -1).item()
    10.0
    """

    _: KW_ONLY
    sigma: str | None = None
    nu: str | None = None

    def _family(self, outcome: Outcome, formula: Formula, table: pd.DataFrame) -> Family:
        family = Student.learn(HeavyTailed(outcome), self.sigma, table)
        return replace(family, nu=Positive("nu", self.nu))
