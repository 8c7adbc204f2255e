"""A fit: the model, its draws, and how they were made."""

from dataclasses import dataclass

import numpy as np

from hierlearn.arrays import Array
from hierlearn.model.draws import Draws
from hierlearn.model.model import Model
from hierlearn.sampling.diagnostics import Diagnostics
from hierlearn.sampling.settings import Settings


@dataclass(frozen=True)
class Posterior:
    """A model with its draws, chain after chain."""

    model: Model
    draws: Draws
    statistics: dict[str, Array]
    diagnostics: Diagnostics
    settings: Settings

    @property
    def problem(self) -> str | None:
        """Why the draws cannot be trusted, and what to do about it."""
        return None if self.diagnostics.converged else self.diagnostics.advice

    def generator(self, purpose: str) -> np.random.Generator:
        """Random numbers that depend only on the fit's seed and on what they are for."""
        return np.random.default_rng([self.settings.seed, *purpose.encode()])
