"""What a file of any format version yields, and how a table's columns are stored."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from hierlearn.arrays import Array
from hierlearn.design.labels import tidy
from hierlearn.errors import StorageError
from hierlearn.model.draws import Draws
from hierlearn.model.model import Model
from hierlearn.prediction.predictive import log_likelihood
from hierlearn.sampling.diagnostics import Attempt, Diagnostics
from hierlearn.sampling.posterior import Posterior
from hierlearn.sampling.settings import Settings
from hierlearn.sampling.tempering import ModeWeights


@dataclass(frozen=True)
class Header:
    """What the estimator knows besides its posterior."""

    estimator: str
    parameters: dict[str, Any]
    n_features_in: int
    feature_names_in: list[str] | None

    @property
    def attributes(self) -> dict[str, Any]:
        """As a fitted estimator holds them."""
        attributes = {"fit_params_": self.parameters, "n_features_in_": self.n_features_in}
        if self.feature_names_in is None:
            return attributes
        return attributes | {"feature_names_in_": np.array(self.feature_names_in, dtype=object)}


def stored_column(values: "pd.Series[Any]") -> tuple[dict[str, Any], Array]:
    """A description and numbers: the column's own, or codes into its labels."""
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "bif":
        return {}, values.to_numpy()
    if isinstance(values.dtype, pd.CategoricalDtype):
        labels = [tidy(label) for label in values.cat.categories]
        return {"labels": labels, "ordered": bool(values.cat.ordered)}, values.cat.codes.to_numpy()
    if values.dtype.kind in "mM":
        codes, found = pd.factorize(values, sort=True)
        return {"labels": list(map(str, found)), "ordered": False}, codes
    codes, found = pd.factorize(values)
    return {"labels": [tidy(label) for label in found]}, codes


def restored_column(description: dict[str, Any], values: Array) -> Any:
    """The inverse of `stored_column`."""
    if "labels" not in description:
        return values
    if "ordered" in description:
        return pd.Categorical.from_codes(values, description["labels"], description["ordered"])
    return np.array([*description["labels"], np.nan], dtype=object)[values]


def fingerprint(model: Model, draws: Draws) -> dict[str, Any]:
    """The first draw's log likelihood and summary rows, which a rebuilt model must reproduce."""
    named = draws[:1].named(model)
    numbers = [log_likelihood(model, draws[:1]), *(values[0] for values in named.values())]
    return {"names": list(named), "numbers": numbers}


def checked_posterior(
    model: Model, draws: Draws, statistics: dict[str, Array], description: dict[str, Any]
) -> Posterior:
    """The saved fit, if it still gives its fingerprint."""
    saved, found = description["fingerprint"], fingerprint(model, draws)
    if saved["names"] != found["names"] or not np.allclose(
        saved["numbers"], found["numbers"], 1e-6, 1e-12
    ):
        raise StorageError("its draws do not reproduce its saved log likelihood, so it was altered")
    diagnostics = Diagnostics.of(model, draws, statistics["diverging"])
    attempts = tuple(Attempt(**fields) for fields in description.get("attempts", ()))
    modes = ModeWeights(*description["modes"]) if description.get("modes") else None
    diagnostics = replace(diagnostics, modes=modes, attempts=attempts)
    return Posterior(model, draws, statistics, diagnostics, Settings(**description["settings"]))
