"""The one statement of a model, from which fitting, prediction and simulation all follow."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from hierlearn.arrays import Array
from hierlearn.design.formula import Formula
from hierlearn.design.syntax import column
from hierlearn.family.functions import IDENTITY, Link, Tensor, Tensors
from hierlearn.family.response import Response
from hierlearn.family.successes import whole_numbers
from hierlearn.family.units import Rows, Units
from hierlearn.priors import DefaultPriors, Prior


@dataclass(frozen=True)
class Parameter:
    """A model parameter with a linear predictor of its own.

    Attributes
    ----------
    formula : its right side; None inherits the main formula's.
    only : the covariate that is true on the rows it affects; None for all rows.
    described_everywhere : whether `Family.describe` wants it on other rows too, if it can be had.
    every_trial : whether it is also needed on the trials of a series that were not observed.
    prefixed : whether its coefficients are named `name.Intercept` or plain `Intercept`.
    guess : a value of the linear predictor to start from, if not its prior's centre.
    auxiliary : an intercept, at most varying by group, that goes by the parameter's own name.
    per_unit : whether an inherited formula also gets an effect for each series.
    optional : whether `simulate` takes what given values leave out, but the intercept, as zero.
    """

    name: str
    priors: DefaultPriors
    link: Link = IDENTITY
    formula: str | None = None
    only: str | None = None
    described_everywhere: bool = False
    every_trial: bool = False
    prefixed: bool = True
    guess: float | None = None
    auxiliary: bool = False
    per_unit: bool = False
    optional: bool = False

    def full_name(self, name: str) -> str:
        """The full name of one of its coefficients, SDs or correlations."""
        if self.auxiliary:
            return name.replace("Intercept", self.name, 1)
        return f"{self.name}.{name}" if self.prefixed else name


@dataclass(frozen=True)
class Family(ABC):
    """A model's parameters and distribution.

    Subclasses are frozen dataclasses: equal families share their graphs. In the methods that
    build graphs, `p` holds each linear predictor (before its link) and each scalar, and `data`
    holds the response's data, the covariates and `observed`. The last axis of each runs over
    the slots of one unit: one slot for a row, one a trial for a series. There may be axes
    before it.
    """

    response: Response

    # Covariates with few values; each combination gets a graph without its untaken branches.
    cases: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def parameters(self, table: pd.DataFrame, formula: Formula) -> list[Parameter]:
        """The linear predictors, with default priors that may be scaled by the training rows."""

    @abstractmethod
    def distribution(self, p: Tensors, data: Tensors) -> Tensors:
        """The parameters of each slot's distribution, by the names that `response.dist` reads."""

    def scalars(self, table: pd.DataFrame, formula: Formula) -> dict[str, Prior]:
        """Positive parameters without a formula, and their default priors."""
        return {}

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that `covariates` and `units` read."""
        return ()

    @property
    def frequency(self) -> str | None:
        """The column that says how many identical units a row stands for."""
        return None

    def covariates(self, table: pd.DataFrame) -> dict[str, Array]:
        """Numbers for each row that the distribution needs besides its parameters."""
        return {}

    def frequencies(self, table: pd.DataFrame) -> Array:
        """How many identical units each row stands for."""
        if self.frequency is None or self.frequency not in table:
            return np.ones(len(table))
        return whole_numbers(table, column(self.frequency))

    def affected(self, only: str | None, table: pd.DataFrame) -> Array:
        """The rows on which a covariate is true; all of them for None."""
        if only is None:
            return np.ones(len(table), dtype=bool)
        return self.covariates(table)[only].astype(bool)

    def units(self, table: pd.DataFrame) -> Units:
        """What is independent given the parameters, learned from the training rows."""
        return Rows()

    def check(self, table: pd.DataFrame, formulas: Mapping[str, Formula], weights: Array) -> None:
        """Refuse training rows, with their frequencies, or formulas that cannot identify it."""
        return

    def log_density(self, p: Tensors, data: Tensors) -> Tensor:
        """The joint log density of a unit's observed slots."""
        each = self.response.log_density(self.distribution(p, data), data)
        return (each * data["observed"]).sum(axis=-1)

    @property
    def is_independent(self) -> bool:
        """Whether `response.dist` is the whole of each slot's density."""
        return type(self).log_density is Family.log_density and self.response.has_dist

    def hidden_states(self, p: Tensors, data: Tensors) -> Tensor | None:
        """For units with a discrete hidden state: each state's log weight given the observed slots.

        There is one state for each slot, and `distribution` then receives one as p["state"].
        """
        return None

    def describe(self, p: Tensors, natural: Tensors) -> Tensors:
        """What `predict_parameters` reports, given each parameter on its natural scale."""
        return natural

    def summaries(self, draws: Mapping[str, Array]) -> dict[str, Array]:
        """Further rows for the summary, from the draws of its other rows."""
        return {}
