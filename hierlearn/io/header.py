"""What a file of any format version says about its estimator."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class Header:
    """What the estimator knows besides its posterior."""

    estimator: str
    parameters: dict[str, Any]
    n_features_in: int
    feature_names_in: list[str] | None

    @classmethod
    def of(cls, fitted: Any) -> Self:
        """From an estimator that holds its `attributes`."""
        names = getattr(fitted, "feature_names_in_", None)
        names = None if names is None else list(names)
        return cls(type(fitted).__name__, fitted.fit_params_, fitted.n_features_in_, names)

    @property
    def attributes(self) -> dict[str, Any]:
        """As a fitted estimator holds them."""
        attributes = {"fit_params_": self.parameters, "n_features_in_": self.n_features_in}
        if self.feature_names_in is None:
            return attributes
        return attributes | {"feature_names_in_": np.array(self.feature_names_in, dtype=object)}
