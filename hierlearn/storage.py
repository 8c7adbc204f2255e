"""The saved file: one netCDF dataset of numbers, with a JSON description. See docs/saving.md."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hierlearn.design.labels import tidy
from hierlearn.engine.values import Array
from hierlearn.errors import StorageError
from hierlearn.graph.draws import Draws
from hierlearn.graph.model import Model
from hierlearn.prediction.predictive import log_likelihood
from hierlearn.priors import Prior
from hierlearn.sampling.diagnostics import Diagnostics
from hierlearn.sampling.posterior import Posterior
from hierlearn.sampling.settings import Settings

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Header:
    """What the estimator knows besides its posterior."""

    estimator: str
    parameters: dict[str, Any]
    n_features_in: int
    feature_names_in: list[str] | None


def _encode(value: Any) -> Any:
    if isinstance(value, Prior):
        return {"__prior__": value.distribution, "arguments": value.arguments}
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None  # the fit's own seed is saved with its settings
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Mapping):
        return dict(value)
    return (
        list(value) if isinstance(value, range | np.ndarray | pd.Index | pd.Series) else str(value)
    )


def _decode(entry: dict[str, Any]) -> Any:
    return Prior(entry["__prior__"], **entry["arguments"]) if "__prior__" in entry else entry


def _fingerprint(model: Model, draws: Draws) -> dict[str, Any]:
    """What must come out the same when the model is built again from the file."""
    named = draws[:1].named(model)
    numbers = [log_likelihood(model, draws[:1]), *(own[0] for own in named.values())]
    return {"names": list(named), "numbers": numbers}


def _column(values: "pd.Series[Any]") -> tuple[dict[str, Any], Array]:
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "bif":
        return {}, values.to_numpy()
    if isinstance(values.dtype, pd.CategoricalDtype):
        labels = [tidy(label) for label in values.cat.categories]
        return {"labels": labels, "ordered": bool(values.cat.ordered)}, values.cat.codes.to_numpy()
    if values.dtype.kind in "mM":
        return {
            "labels": [str(x) for x in sorted(values.dropna().unique())],
            "ordered": False,
        }, pd.factorize(values, sort=True)[0]
    codes, found = pd.factorize(values)
    return {"labels": [tidy(label) for label in found]}, codes


def _restored(description: dict[str, Any], values: Array) -> Any:
    if "labels" not in description:
        return values
    if "ordered" in description:
        return pd.Categorical.from_codes(values, description["labels"], description["ordered"])
    return np.array([*description["labels"], np.nan], dtype=object)[values]


def write(path: str | os.PathLike[str], header: Header, posterior: Posterior) -> None:
    model, draws, training = posterior.model, posterior.draws, posterior.model.training
    columns = {str(name): _column(values) for name, values in training.source.items()}
    arrays = {"positions": training.source.index.to_numpy(), "row_labels": training.labels}
    for prefix, own in [
        ("column", [values for _, values in columns.values()]),
        ("hyperparameter", draws.hyperparameters.values()),
        ("coefficients", draws.coefficients.values()),
        ("effects", draws.effects),
        ("statistic", posterior.statistics.values()),
    ]:
        arrays |= {f"{prefix}_{place}": values for place, values in enumerate(own)}
    description = {
        "header": vars(header),
        "settings": asdict(posterior.settings),
        "dropped": training.dropped,
        "columns": {name: own for name, (own, _) in columns.items()},
        "hyperparameters": list(draws.hyperparameters),
        "predictors": list(draws.coefficients),
        "statistics": list(posterior.statistics),
        "fingerprint": _fingerprint(model, draws),
    }
    dataset = xr.Dataset(
        {name: ([f"{name}_axis_{i}" for i in range(x.ndim)], x) for name, x in arrays.items()},
        attrs={
            "hierlearn_format_version": FORMAT_VERSION,
            "description": json.dumps(description, default=_encode),
        },
    )
    checksums = {name: {"fletcher32": True} for name, x in arrays.items() if x.size}
    target = Path(path).resolve()
    with TemporaryDirectory(dir=target.parent.resolve(strict=True), prefix=".hierlearn-") as folder:
        dataset.to_netcdf(Path(folder, "model"), engine="h5netcdf", encoding=checksums)
        os.replace(Path(folder, "model"), target)


class SavedFile:
    """A file's content, checked for its format."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        # An open file, not a name: xarray would take some names for addresses.
        with open(path, "rb") as file:
            try:
                self._arrays = xr.load_dataset(file, engine="h5netcdf", decode_times=False)
            except (OSError, ValueError, KeyError, RuntimeError) as error:
                raise StorageError(
                    f"it is cut off, damaged or not a netCDF file ({error})"
                ) from error
        version = self._arrays.attrs.get("hierlearn_format_version")
        if version is None:
            raise StorageError("it is a netCDF file, but not one that hierlearn saved")
        if version > FORMAT_VERSION:
            raise StorageError(
                f"it has format version {version}, newer than this release's {FORMAT_VERSION}. "
                "Upgrade hierlearn"
            )
        self._description = json.loads(self._arrays.attrs["description"], object_hook=_decode)
        self.header = Header(**self._description["header"])

    def _each(self, prefix: str, keys: Any) -> dict[Any, Array]:
        return {key: self._arrays[f"{prefix}_{place}"].to_numpy() for place, key in enumerate(keys)}

    @property
    def table(self) -> pd.DataFrame:
        columns = self._description["columns"]
        return pd.DataFrame(
            {k: _restored(columns[k], v) for k, v in self._each("column", columns).items()}
        )

    def posterior(self, model: Model) -> Posterior:
        """The saved draws, for the model that was built from `table`."""
        description, positions = self._description, self._arrays["positions"].to_numpy()
        training = model.training
        training = replace(
            training,
            table=training.table.set_axis(positions[training.table.index]),
            source=training.source.set_axis(positions),
            labels=self._arrays["row_labels"].to_numpy(),
            dropped=description["dropped"],
        )
        model, settings = replace(model, training=training), Settings(**description["settings"])
        draws = Draws.from_reported(
            model,
            settings.draws * settings.chains,
            self._each("hyperparameter", description["hyperparameters"]),
            self._each("coefficients", description["predictors"]),
            list(self._each("effects", range(len(model.effects))).values()),
        )
        saved, found = description["fingerprint"], _fingerprint(model, draws)
        if saved["names"] != found["names"] or not np.allclose(
            saved["numbers"], found["numbers"], 1e-6, 0
        ):
            raise StorageError(
                "its draws do not reproduce its saved log likelihood, so it was altered"
            )
        statistics = self._each("statistic", description["statistics"])
        diagnostics = Diagnostics.of(draws.named(model), statistics["diverging"])
        return Posterior(model, draws, statistics, diagnostics, settings)
