"""Levels of factors and groups, matched by what they say and not by how they are stored."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hierlearn.errors import DataError

_NUMBER = re.compile(r"\s*[+-]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?\s*")
_WHOLE = re.compile(r"0*([0-9]+)(\.0*)?")
MOST_NUMERALS_AS_LABELS = 12
NUMBER_REMEDY = (
    "Convert it with pandas.to_numeric, or read the file with the right decimal=, thousands= and "
    "na_values=."
)


def is_text(values: "pd.Series[Any]") -> bool:
    """Whether a clean column is plain text, which unlike a Categorical declares nothing."""
    return values.dtype == object


def tidy(value: Any) -> Any:
    """A label as a plain Python value, with 1.0 as 1."""
    value = value.item() if isinstance(value, np.generic) else value
    return int(value) if isinstance(value, float) and value.is_integer() else value


def check_not_numbers(values: "pd.Series[Any]", name: str) -> None:
    """Refuse text that is more likely a misread measurement than a set of labels."""
    if not is_text(values):
        return
    labels = values.unique()
    numerals = [label for label in labels if _NUMBER.fullmatch(label)]
    decimals = [label for label in numerals if "." in label or "," in label]
    if 3 * len(numerals) >= 2 * len(labels) and (
        decimals or len(numerals) > MOST_NUMERALS_AS_LABELS
    ):
        strays = [label for label in labels if not _NUMBER.fullmatch(label)]
        raise DataError(
            f"Column {name!r} holds numbers stored as text, such as "
            f"{[*strays, *decimals, *numerals][0]!r}. {NUMBER_REMEDY} If they are labels, make "
            "the column a pandas Categorical."
        )


def _digits(label: str) -> str:
    """A whole number without its padding, as 7 for 007 or 7.0; any other label as it is."""
    return found[1] if (found := _WHOLE.fullmatch(label)) else label


def _essence(label: str) -> str:
    return _digits(unicodedata.normalize("NFKC", label).strip().casefold())


def _check_spelling(labels: Sequence[str], name: str, known: Sequence[str] = ()) -> None:
    seen = {_essence(label): label for label in known}
    for label in labels:
        twin = seen.setdefault(_essence(label), label)
        if twin != label:
            raise DataError(
                f"Column {name!r} has the labels {twin!r} and {label!r}, which differ only in "
                "case, surrounding space, padding or encoding. Spell them alike or, if both are "
                "meant, make the column a pandas Categorical."
            )


def _as_number(label: Any) -> Any:
    try:
        return int(label) if isinstance(label, str) and label.isdigit() else float(label)
    except (TypeError, ValueError):
        return label


@dataclass(frozen=True)
class Levels:
    """The labels that occur in a column: in a Categorical's order, or else sorted."""

    name: str
    labels: tuple[Any, ...]

    @classmethod
    def learn(cls, values: "pd.Series[Any]", name: str) -> Self:
        labels = tuple(map(tidy, pd.factorize(values, sort=True)[1]))
        if is_text(values):
            _check_spelling(labels, name)
        return cls(name, labels)

    def __len__(self) -> int:
        return len(self.labels)

    def array(self, as_float: bool = False) -> NDArray[Any]:
        """The labels as an array; text stays Python's."""
        text = any(isinstance(label, str) for label in self.labels)
        return np.array(self.labels, dtype=object if text else float if as_float else None)

    def encode(self, values: "pd.Series[Any]") -> NDArray[Any]:
        """Each row's position among the labels. Each new label gets a position past the end."""
        codes, found = pd.factorize(values)
        if (codes < 0).any():
            raise DataError(f"{self.name!r} has a missing value where a level is needed.")
        places = {str(label): place for place, label in enumerate(self.labels)}
        labels = [tidy(label) for label in found]
        positions = np.array([places.get(str(label), -1) for label in labels], dtype=np.int64)
        new = np.flatnonzero(positions < 0)
        if new.size and type(labels[0]) is not type(self.labels[0]):
            # One table has numbers where the other has truth values, or text such as "007".
            places = {_as_number(label): place for place, label in enumerate(self.labels)}
            positions[new] = [places.get(_as_number(labels[i]), -1) for i in new]
            new = np.flatnonzero(positions < 0)
        if new.size and is_text(values):
            places = {_digits(str(label)): place for place, label in enumerate(self.labels)}
            positions[new] = [places.get(_digits(labels[i]), -1) for i in new]
            new = np.flatnonzero(positions < 0)
            _check_spelling([labels[i] for i in new], self.name, list(map(str, self.labels)))
        positions[new] = len(self) + np.arange(new.size)
        return np.asarray(positions[codes])

    def encode_known(self, values: "pd.Series[Any]") -> NDArray[Any]:
        """As `encode`, but a new label is an error."""
        codes = self.encode(values)
        if codes.size and codes.max() >= len(self):
            raise DataError(
                f"{self.name!r} has the level {tidy(values.iloc[int(codes.argmax())])!r}, which "
                "the training data did not have. Remove those rows or refit with them; only a "
                "grouping factor, right of a bar, can predict for new levels."
            )
        return codes
