"""Small tables of published measurements, exported from the R packages that each names."""

from importlib.resources import files

import pandas as pd


def _read(name: str, *labels: str) -> pd.DataFrame:
    """Numbers that are only `labels` become Categoricals, or a dot would give them a slope."""
    with (files("hierlearn.datasets") / "data" / f"{name}.csv").open() as file:
        return pd.read_csv(file).astype(dict.fromkeys(labels, "category"))


def load_sleepstudy() -> pd.DataFrame:
    """Reaction times of 18 people over 10 days of restricted sleep.

    Belenky et al. (2003), as in lme4.

    Returns
    -------
    DataFrame of shape (180, 3)
        `Subject` (a Categorical), `Days` (0 to 9) and the mean `Reaction` time in ms.

    Examples
    --------
    >>> import hierlearn as hl
    >>> list(hl.datasets.load_sleepstudy().columns)
    ['Subject', 'Days', 'Reaction']
    """
    return _read("sleepstudy", "Subject")


def load_reedfrogs() -> pd.DataFrame:
    """The survival of tadpoles in 48 tanks.

    Vonesh and Bolker (2005), as in emdbook.

    Returns
    -------
    DataFrame of shape (48, 5)
        `tank` (a Categorical), whether it had predators (`pred`), the tadpoles' `size`, their
        number at the start (`density`), and the number that survived (`surv`).

    Examples
    --------
    >>> import hierlearn as hl
    >>> list(hl.datasets.load_reedfrogs().columns)
    ['tank', 'pred', 'size', 'density', 'surv']
    """
    return _read("reedfrogs", "tank")


def load_cbpp() -> pd.DataFrame:
    """Pleuropneumonia in 15 herds of cattle over 4 periods.

    Lesnoff et al. (2004), as in lme4.

    Returns
    -------
    DataFrame of shape (56, 4)
        `herd` and `period` (Categoricals), and the new cases (`incidence`) among `size` cattle.

    Examples
    --------
    >>> import hierlearn as hl
    >>> list(hl.datasets.load_cbpp().columns)
    ['herd', 'period', 'incidence', 'size']
    """
    return _read("cbpp", "herd", "period")


def load_penicillin() -> pd.DataFrame:
    """An assay of 6 samples of penicillin, each on the same 24 plates.

    Davies and Goldsmith (1972), as in lme4.

    Returns
    -------
    DataFrame of shape (144, 3)
        `plate`, `sample`, and the `diameter` that it cleared in mm.

    Examples
    --------
    >>> import hierlearn as hl
    >>> list(hl.datasets.load_penicillin().columns)
    ['plate', 'sample', 'diameter']
    """
    return _read("penicillin")


def load_puzzles() -> pd.DataFrame:
    """The time that 12 people took over puzzles of two shapes and two colourings.

    Hays (1994), as in BayesFactor.

    Returns
    -------
    DataFrame of shape (48, 4)
        The person (`ID`, a Categorical), `shape`, `color` and the time (`RT`).

    Examples
    --------
    >>> import hierlearn as hl
    >>> list(hl.datasets.load_puzzles().columns)
    ['ID', 'shape', 'color', 'RT']
    """
    return _read("puzzles", "ID")
