"""Small tables of published measurements, exported from the R packages that each names."""

from importlib.resources import files

import pandas as pd


def _read(name: str, *labels: str) -> pd.DataFrame:
    """Numbers that are only `labels` become Categoricals, or a dot would give them a slope."""
    with (files("hierlearn.datasets") / "data" / f"{name}.csv").open() as file:
        return pd.read_csv(file).astype(dict.fromkeys(labels, "category"))


def load_sleepstudy() -> pd.DataFrame:
    """Mean `Reaction` time (ms) of 18 people (`Subject`) over 10 `Days` of restricted sleep.

    Belenky et al. (2003), as in lme4.
    """
    return _read("sleepstudy", "Subject")


def load_reedfrogs() -> pd.DataFrame:
    """Tadpoles that survived (`surv`) of `density`, in each `tank`, by `pred` and `size`.

    Vonesh and Bolker (2005), as in emdbook.
    """
    return _read("reedfrogs", "tank")


def load_cbpp() -> pd.DataFrame:
    """New cases (`incidence`) of pleuropneumonia among `size` cattle, by `herd` and `period`.

    Lesnoff et al. (2004), as in lme4, where `period` is likewise a factor.
    """
    return _read("cbpp", "herd", "period")


def load_penicillin() -> pd.DataFrame:
    """The `diameter` (mm) cleared by each `sample` of penicillin (6) on each `plate` (24).

    Davies and Goldsmith (1972), as in lme4.
    """
    return _read("penicillin")


def load_puzzles() -> pd.DataFrame:
    """The time (`RT`) that 12 people (`ID`) took over puzzles of each `shape` and `color`.

    Hays (1994), as in BayesFactor.
    """
    return _read("puzzles", "ID")
