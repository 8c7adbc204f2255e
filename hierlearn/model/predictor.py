"""One linear predictor on the training rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hierlearn.arrays import Array
from hierlearn.design.predictor import Design
from hierlearn.design.rank import RANK_TOLERANCE, root_mean_squares, singular_values
from hierlearn.family import Parameter
from hierlearn.model.placement import Placed
from hierlearn.model.specification import CoefficientPrior


@dataclass(frozen=True, eq=False)
class Predictor:
    """One linear predictor on the training rows; `trials` counts those of each placed row."""

    parameter: Parameter
    design: Design
    placed: Placed
    prior: CoefficientPrior
    trials: Array

    @property
    def name(self) -> str:
        return self.parameter.name

    @property
    def guess(self) -> float:
        """A value to start from."""
        guess, mean = self.parameter.guess, self.parameter.priors.mean
        return float(mean.arguments.get("mu", 0.0) if guess is None else guess)

    @property
    def step(self) -> float:
        """A modest change in it."""
        return self.parameter.step or self.parameter.priors.unit

    @property
    def coefficient_names(self) -> list[str]:
        return [self.parameter.full_name(name) for name in self.design.fixed.names]

    @property
    def columns(self) -> Array:
        """What multiplies each coordinate on each row."""
        fixed, basis = self.placed.matrices.fixed, self.prior.basis
        columns = fixed @ basis
        peaks, sources = (
            np.maximum(matrix.max(axis=0), -matrix.min(axis=0)) for matrix in (columns, fixed)
        )
        # What is left of an empty cell's column is rounding, which must not pass for information.
        columns *= peaks > 1e-13 * (np.where(sources, sources, 1.0) @ np.abs(basis))
        return np.asarray(columns)

    @cached_property
    def undetermined(self) -> Array:
        """As columns of about unit size, the changes in the coefficients that no row notices."""
        if not (basis := self.prior.basis).size:
            return basis
        shares, columns = self.trials / self.trials.sum(), self.columns
        sizes = root_mean_squares(columns, shares)
        sizes[sizes == 0] = 1.0
        values, vectors = singular_values(columns, shares, sizes)
        return np.asarray(basis / sizes @ vectors[values < RANK_TOLERANCE].T)
