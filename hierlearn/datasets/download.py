"""Data that are too large to ship."""

from os import PathLike

import pandas as pd
import pooch

RECOGNITION_URL = (
    "https://raw.githubusercontent.com/cran/hbmem/"
    "2055d3032a89b0ed7e13ff2971b343d8b11d0e15/data/prm09.txt.gz"
)
RECOGNITION_SHA256 = "00f932adddc4f370c409c5a57ef5560d44248d54e4ea2e05c1ccf2fc2f561271"


def fetch_recognition(
    data_home: str | PathLike[str] | None = None, *, url: str = RECOGNITION_URL
) -> pd.DataFrame:
    """46,495 recognition ratings by 97 people of 480 words (Pratte, Rouder and Morey 2010).

    The file comes from the R package hbmem (LGPL-2+). It is downloaded once and checked by
    SHA-256.

    Parameters
    ----------
    data_home : str or path-like, optional
        The folder to keep it in; by default the user's cache folder.
    url : str, optional
        A mirror, in place of CRAN's copy on GitHub.

    Returns
    -------
    DataFrame of shape (46495, 5)
        `subject`, `item`, `studied` (0/1), `lag` (centred, and 0 for new words) and `rating`
        (1 sure new to 6 sure studied).

    Examples
    --------
    >>> import hierlearn as hl
    >>> hl.datasets.fetch_recognition().shape  # doctest: +SKIP
    (46495, 5)
    """
    folder = pooch.os_cache("hierlearn") if data_home is None else data_home
    path = pooch.retrieve(url, f"sha256:{RECOGNITION_SHA256}", "prm09.txt.gz", folder)
    raw = pd.read_csv(path, sep=" ").rename(columns={"sub": "subject", "cond": "studied"})
    return raw[["subject", "item", "studied", "lag"]].assign(rating=raw["resp"] + 1)
