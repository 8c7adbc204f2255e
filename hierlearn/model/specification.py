"""A model as plain data, with every default resolved. It is what a saved file holds."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from hierlearn.arrays import Array
from hierlearn.design.formula import Formula
from hierlearn.design.predictor import Design
from hierlearn.design.row_marks import RowMarks
from hierlearn.family import Family, Parameter
from hierlearn.family.units import Units
from hierlearn.model.covariance import Covariance
from hierlearn.model.densities import Hyperparameter
from hierlearn.model.training import Training
from hierlearn.priors import Prior


@dataclass(frozen=True)
class Competitor:
    """Group effects that can pass for a `share` of a term's variation.

    They belong to the group term in `place` among the predictor's. If their covariance is S in
    reported coding, they add the variance trace(S `moments`) along the term.
    """

    place: int
    moments: Array
    share: float

    def excess(self, added: Any, noise: Any) -> Any:
        """What the variance `added` leaves of itself in the term's unit, beside that of the noise.

        The rest of the term's variation is free of these effects, and precisions add.
        """
        if self.share == 1:
            return added
        return added * noise / (noise + added * ((1 - self.share) / self.share))


@dataclass(frozen=True)
class CoordinatePrior:
    """The prior that some coordinates share.

    With `g` they are Normal(0, g s^2), where s^2 is `noise`^2 plus the `competitors`' excess, and
    `noise` is a number or a scalar's name. With `prior` they have that prior, which is not
    normal. With neither they are standard normal, or if `flat` unconstrained.
    """

    name: str
    places: Array
    g: Hyperparameter | None = None
    prior: Prior | None = None
    flat: bool = False
    noise: str | float = 1.0
    competitors: tuple[Competitor, ...] = ()
    centred_on_data: bool = False


@dataclass(frozen=True)
class CoefficientPrior:
    """Reported coefficients are `origin` + `basis` @ coordinates; `to_coordinates` undoes that."""

    origin: Array
    basis: Array
    to_coordinates: Array
    sets: tuple[CoordinatePrior, ...]

    def __len__(self) -> int:
        return int(self.basis.shape[1])


@dataclass(frozen=True)
class ResolvedParameter:
    """A parameter, the design of its linear predictor, and the prior of its coefficients."""

    parameter: Parameter
    design: Design
    prior: CoefficientPrior


class PriorRow(NamedTuple):
    """One row of `priors_`."""

    parameter: str
    prior: str
    applies_to: str
    source: str

    @property
    def is_fixed(self) -> bool:
        return self.prior.startswith("fixed at")


@dataclass(frozen=True)
class Specification:
    """With the training rows, this fixes the joint density. A flat scalar is sampled as its log."""

    family: Family
    units: Units
    formula: Formula
    parameters: tuple[ResolvedParameter, ...]
    covariances: tuple[Covariance, ...]
    scalars: dict[str, Hyperparameter | float]
    priors: tuple[PriorRow, ...]
    is_jzs: bool

    def training(self, source: pd.DataFrame, marks: RowMarks, dropped: int) -> Training:
        """The training rows again, from the clean columns of a fit."""
        return Training(
            source[self.family.frequencies(source) > 0],
            source,
            self.family,
            self.units,
            self.formula,
            [resolved.parameter for resolved in self.parameters],
            {resolved.parameter.name: resolved.design.formula for resolved in self.parameters},
            marks,
            dropped,
        )
