"""Levels of factors and groups, matched by what they say and not by how they are stored."""

import re
import unicodedata
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any, Self

import numpy as np
import pandas as pd

from hierlearn.arrays import Array, PandasIndex, PandasSeries
from hierlearn.errors import DataError

LARGEST_EXACT_FLOAT = 2**53
_DECIMAL = re.compile(r"[+-]?([0-9]{1,400}\.?[0-9]*|\.[0-9]+)")
_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9:.]+(Z|[+-][0-9:]+)?)?")
# What word processors and web pages put in place of plain marks, or between letters.
_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("\u2018\u2019\u02bc\u2032\u00b4`", "'")
    | dict.fromkeys("\u201c\u201d", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
    | dict.fromkeys("\u00ad\u200b\u200c\u200d\u2060\ufeff", "")
)
# Control characters, but for those that count as spaces.
_CONTROLS = re.compile(r"(?!\s)[\x00-\x1f\x7f-\x9f]")


def is_text(values: PandasSeries) -> bool:
    """Whether a clean column is plain text, which unlike a Categorical declares nothing."""
    return values.dtype == object


def tidy(value: Any) -> Any:
    """A label as a plain Python value, with 1.0 as 1."""
    value = value.item() if isinstance(value, np.generic) else value
    return int(value) if isinstance(value, float) and value.is_integer() else value


def identity(label: Any) -> Hashable:
    """What a label stands for, however it is stored: 7 for "007" or 7.0, a date for ISO text.

    This is the one rule for what counts as the same id.
    """
    text = str(int(label) if isinstance(label, bool) else label)
    if _DECIMAL.fullmatch(text):
        return Decimal(text)
    if text in ("True", "False"):
        return Decimal(text == "True")
    if isinstance(label, date) or _ISO_DATE.fullmatch(text):
        moment = pd.to_datetime(text, errors="coerce")
        return text if pd.isna(moment) else moment
    return text


def _likeness(label: Any) -> Hashable:
    """Labels that share this, but not their identity, are more likely one label than two."""
    plain = unicodedata.normalize("NFKC", str(label).translate(_TYPOGRAPHY))
    words = _CONTROLS.sub("", plain).strip().removesuffix(".").split()
    return identity(" ".join(words).casefold())


def _twins(name: str, first: Any, second: Any) -> DataError:
    return DataError(
        f"Column {name!r} has the labels {first!r} and {second!r}, which differ only in case, "
        "spaces, padding, a final full stop, control characters, kind of quote or dash, or "
        "encoding. Spell them alike or, if both are meant, make the column a pandas Categorical."
    )


def _check_spelling(labels: Sequence[Any], name: str) -> None:
    seen: dict[Hashable, Any] = {}
    for label in labels:
        if (twin := seen.setdefault(_likeness(label), label)) != label:
            raise _twins(name, twin, label)


def _check_exact(found: PandasIndex, name: str) -> None:
    numbers = found.categories if isinstance(found, pd.CategoricalIndex) else found
    if numbers.dtype.kind == "f" and (np.abs(numbers) >= LARGEST_EXACT_FLOAT).any():
        raise DataError(
            f"Column {name!r} holds ids such as {np.abs(numbers).max():.17g} as floats, which "
            "cannot tell such long numbers apart. Read it as text, with dtype=str, or as 'Int64'."
        )


@dataclass(frozen=True)
class Levels:
    """The labels that occur in a column: in a Categorical's order, or else sorted.

    `unseen` holds those that a fixed factor's type declares, but that no training row had.
    """

    name: str
    labels: tuple[Any, ...]
    unseen: tuple[Any, ...] = ()

    @classmethod
    def learn(cls, values: PandasSeries, name: str) -> Self:
        found = pd.Index(pd.factorize(values, sort=True)[1])
        _check_exact(found, name)
        labels = tuple(map(tidy, found))
        if is_text(values):
            _check_spelling(labels, name)
        return cls(name, labels)

    @classmethod
    def of_factor(cls, values: PandasSeries, name: str) -> Self:
        """A lone level has no contrast to learn from, so then all declared ones stay in."""
        seen = cls.learn(values, name).labels
        is_categorical = isinstance(values.dtype, pd.CategoricalDtype)
        plain = (False, True) if values.dtype.kind == "b" else seen
        declared = tuple(map(tidy, values.cat.categories)) if is_categorical else plain
        if len(seen) == 1:
            return cls(name, declared)
        present = set(seen)
        return cls(name, seen, tuple(label for label in declared if label not in present))

    def __len__(self) -> int:
        return len(self.labels)

    def array(self, as_float: bool = False) -> Array:
        """The labels as an array; text stays Python's."""
        text = any(isinstance(label, str) for label in self.labels)
        return np.array(self.labels, dtype=object if text else float if as_float else None)

    def encode(self, values: PandasSeries) -> Array:
        """Each row's position among the labels. New labels, and each gap, count on past the end."""
        codes, found = pd.factorize(values)
        _check_exact(pd.Index(found), self.name)
        places = {str(label): place for place, label in enumerate(self.labels)}
        labels = [tidy(label) for label in found]
        positions = np.array(
            [*(places.get(str(label), -1) for label in labels), -1], dtype=np.int64
        )
        if (unmatched := np.flatnonzero(positions[:-1] < 0)).size:
            known = {
                identity(label): place for place, label in reversed(list(enumerate(self.labels)))
            }
            positions[unmatched] = [known.get(identity(labels[i]), -1) for i in unmatched]
        new = np.flatnonzero(positions[:-1] < 0)
        if new.size and is_text(values):
            alike = {_likeness(label): label for label in self.labels}
            for label in (labels[i] for i in new if _likeness(labels[i]) in alike):
                raise _twins(self.name, alike[_likeness(label)], label)
        positions[new] = len(self) + np.arange(new.size)
        result, gaps = positions[codes], np.flatnonzero(codes < 0)
        result[gaps] = len(self) + new.size + np.arange(gaps.size)
        return np.asarray(result)

    def encode_known(self, values: PandasSeries) -> Array:
        """As `encode`, but with -1 for an unseen label. Any other new one is an error."""
        if values.hasnans:
            raise DataError(f"{self.name!r} has a missing value where a level is needed.")
        codes = Levels(self.name, self.labels + self.unseen).encode(values)
        if codes.size and codes.max() >= len(self) + len(self.unseen):
            raise DataError(
                f"{self.name!r} has the level {tidy(values.iloc[int(codes.argmax())])!r}, which "
                "the training data did not have. To predict such a predictor's level from its "
                "prior, as cross-validation may need, fit with the column as a pandas Categorical "
                "that lists it. Otherwise remove those rows."
            )
        return np.where(codes < len(self), codes, -1)
