"""The folder of real data and reference answers that lies beside a developer's checkout."""

import json
import os
from pathlib import Path

import pandas as pd
import pytest

FOLDER = Path(os.environ.get("HIERLEARN_SHARED", Path(__file__).parents[2] / "shared"))


def path(name):
    """Skip the test if the folder is absent, except in CI, where it must be there."""
    if not FOLDER.is_dir() and not os.environ.get("CI"):
        pytest.skip(f"needs the reference folder {FOLDER}", allow_module_level=True)
    return FOLDER / name


def data(name):
    return pd.read_csv(path(f"data/{name}.csv"))


def reference(name):
    return json.loads(path(f"reference/{name}.json").read_text())


def repeated_arithmetic():
    return data("alphabet_arithmetic").query("is_repeat == 1 and rt_ms > 0")
