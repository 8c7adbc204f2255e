"""One netCDF dataset of named arrays, with a JSON description."""

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote
from uuid import uuid4

import numpy as np
import pandas as pd
import xarray as xr

from hierlearn.arrays import Array
from hierlearn.errors import StorageError
from hierlearn.io import version_2
from hierlearn.io.header import Header
from hierlearn.priors import Prior, linked
from hierlearn.sampling.posterior import Posterior

FORMAT_VERSION = 3


class SavedFile(NamedTuple):
    version: int
    header: Header
    description: dict[str, Any]
    arrays: dict[str, Array]


def _encode(value: Any) -> Any:
    if isinstance(value, Prior):
        link = {"link": value.link} if value.link else {}
        return {"__prior__": value.distribution, "arguments": value.arguments} | link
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
    if entry.keys() - {"link"} != {"__prior__", "arguments"}:
        return entry
    return linked(Prior(entry["__prior__"], **entry["arguments"]), entry.get("link"))


def write(path: str | os.PathLike[str], header: Header, posterior: Posterior) -> None:
    description, arrays = version_2.contents(posterior)
    # netCDF refuses some characters that a column's name may have.
    arrays = {quote(name, safe=":|()[],"): values for name, values in arrays.items()}
    dataset = xr.Dataset(
        {
            name: ([f"axis_{i}_of_{n}" for i, n in enumerate(x.shape)], x)
            for name, x in arrays.items()
        },
        attrs={
            "hierlearn_format_version": FORMAT_VERSION,
            "description": json.dumps({"header": vars(header)} | description, default=_encode),
        },
    )
    checksums = {name: {"fletcher32": True} for name, x in arrays.items() if x.size}
    # HDF5 crashes the process when a write fails, so it only ever writes to memory.
    content = dataset.to_netcdf(engine="h5netcdf", encoding=checksums)
    target = Path(path).expanduser().resolve()
    # On Windows a file keeps the access rights of the folder that it was made in.
    draft = target.parent.resolve(strict=True) / f".hierlearn-{uuid4().hex}"
    try:
        with open(draft, "xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> SavedFile:
    """A file's content, checked for its format."""
    # An open file, not a name: xarray would take some names for addresses.
    with open(Path(path).expanduser(), "rb") as file:
        try:
            dataset = xr.load_dataset(file, engine="h5netcdf", decode_times=False)
        except (OSError, ValueError, KeyError, RuntimeError) as error:
            raise StorageError(f"it is cut off, damaged or not a netCDF file ({error})") from error
    version = dataset.attrs.get("hierlearn_format_version")
    if version is None:
        raise StorageError("it is a netCDF file, but not one that hierlearn saved")
    if version > FORMAT_VERSION:
        raise StorageError(
            f"it has format version {version}, newer than this release's {FORMAT_VERSION}. "
            "Upgrade hierlearn"
        )
    description = json.loads(dataset.attrs["description"], object_hook=_decode)
    arrays = {unquote(str(name)): variable.to_numpy() for name, variable in dataset.items()}
    return SavedFile(int(version), Header(**description["header"]), description, arrays)
