"""What an estimator says about its model, before it has seen any table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from hierlearn.arrays import Array
from hierlearn.family import Outcome
from hierlearn.model.model import Model
from hierlearn.model.reading import ReadingRules, read_training
from hierlearn.model.training import Training
from hierlearn.resolution.exact_fit import check_noise
from hierlearn.resolution.resolve import default_model
from hierlearn.resolution.user_priors import UserPriors


@dataclass(frozen=True)
class Definition:
    """The stages before sampling, each callable alone.

    `placeholder` makes a valid response for a table that has none: from the outcome, the number
    of rows and any values to simulate at. Such a table is read with `to_fit` false.
    """

    rules: ReadingRules
    priors: Any
    prior_scale: float
    placeholder: Callable[[Outcome, int, Mapping[str, float] | None], Array]

    def read(
        self, X: Any, y: Any = None, to_fit: bool = False, sample_weight: Any = None
    ) -> Training:
        """The training rows, with the family and each parameter's formula."""
        return read_training(self.rules, X, y, to_fit, sample_weight)

    def build(self, X: Any, y: Any = None, to_fit: bool = True, sample_weight: Any = None) -> Model:
        """The model on those rows, with every default resolved."""
        model = default_model(
            self.read(X, y, to_fit, sample_weight), UserPriors(self.priors, self.prior_scale)
        )
        if to_fit:
            check_noise(model)
        return model
