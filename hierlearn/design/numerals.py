"""The one rule for text that is more likely a misread measurement than a set of labels."""

import re
from collections import Counter

from hierlearn.arrays import PandasSeries
from hierlearn.design.labels import is_text
from hierlearn.errors import DataError

NUMBER_REMEDY = (
    "Convert it with pandas.to_numeric, or read the file with the right decimal=, thousands= and "
    "na_values=."
)
DATE_REMEDY = "Convert it to a number, such as days since the start, or to labels."
MOST_NUMERALS_AS_LABELS = 12
MOST_ODD_NUMERALS_AS_LABELS = 5  # with signs such as % or $, or beside words
_PLAIN = re.compile(r"[+-]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?")
_ORNAMENTS = re.compile(r"[\s%$()'\u00a2-\u00a5\u20a0-\u20cf\u2019\u2212\u2013]")
_UNIT = r"(?:[^\W\d_]|[\u00b0/])(?:[^\W\d_]|[\u00b0/. ])*[23]?"
_WITH_UNIT = re.compile(rf"(?:{_PLAIN.pattern})(?P<gap>\s*)(?P<unit>{_UNIT})")
_WITH_CURRENCY = re.compile(r"[^\W\d_]{1,4}\.?\s*[+-]?[\d.,]+[.,]\d\d")
_GAP = re.compile(r"[\W_]*(na|n/a|nan|null|missing|#.*|[+-]?inf)?[\W_]*", re.IGNORECASE)
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?([-/.])\d\d?\2\d{2,4}|\d\d?[- ][A-Za-z]{3}[- ]\d{2,4})"
    r"([T ].*)?"
)


def _quantities(labels: list[str]) -> list[str]:
    """Numbers with a unit. Without a space it must be the commonest one, which spares 1a, 1b."""
    matches = list(filter(None, map(_WITH_UNIT.fullmatch, labels)))
    commonest = [unit for unit, _ in Counter(match["unit"] for match in matches).most_common(1)]
    found = [match.string for match in matches if match["gap"] or match["unit"] in commonest]
    return found + list(filter(_WITH_CURRENCY.fullmatch, labels))


def check_not_numbers(values: PandasSeries, name: str) -> None:
    """Refuse a text predictor of which two thirds of the labels are numbers or dates."""
    if not is_text(values):
        return
    labels = [str(label).strip() for label in values.unique()]
    gaps = [label for label in labels if _GAP.fullmatch(label)]
    dates = [label for label in labels if _DATE.fullmatch(label)]
    numerals = [label for label in labels if _PLAIN.fullmatch(_ORNAMENTS.sub("", label))]
    escape = "If they are labels, make the column a pandas Categorical."
    if dates and 3 * (len(dates) + len(gaps)) >= 2 * len(labels):
        raise DataError(
            f"Column {name!r} holds dates stored as text, such as {dates[0]!r}. Read them with "
            f"pandas.to_datetime, and convert them to a number, such as days. {escape}"
        )
    quantities = _quantities(labels)
    count = len({*quantities, *numerals})
    if (
        quantities
        and count > MOST_NUMERALS_AS_LABELS
        and 3 * (count + len(gaps)) >= 2 * len(labels)
    ):
        raise DataError(
            f"Column {name!r} holds numbers stored as text with a unit, such as {quantities[0]!r}. "
            f"Put them in one unit, remove it, and convert them with pandas.to_numeric. {escape}"
        )
    if not numerals or 3 * (len(numerals) + len(gaps)) < 2 * len(labels):
        return
    decimals = [label for label in numerals if "." in label or "," in label]
    odd = [label for label in labels if not any(map(str.isdigit, label))]
    odd += [label for label in numerals if not _PLAIN.fullmatch(label)]
    most = MOST_ODD_NUMERALS_AS_LABELS if odd else MOST_NUMERALS_AS_LABELS
    if gaps or decimals or len(numerals) > most:
        strays = [label for label in labels if not _PLAIN.fullmatch(label)]
        raise DataError(
            f"Column {name!r} holds numbers stored as text, such as "
            f"{[*gaps, *strays, *decimals, *numerals][0]!r}. {NUMBER_REMEDY} {escape}"
        )
