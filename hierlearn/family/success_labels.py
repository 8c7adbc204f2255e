"""Which of a column's two labels is the success."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from hierlearn.arrays import PandasSeries
from hierlearn.design.labels import Levels
from hierlearn.errors import DataError, listing

# One of these decides; the weaker words, which may be mere labels, must come as a pair.
_SUCCESSES = "correct corr accurate hit success successful succeeded passed".split()
_FAILURES = "wrong error err mistake miss missed fail failed failure timeout omission".split()
_WEAK_SUCCESSES = (
    "right pass yes y true t present positive win won accept accepted old seen remembered "
    "recalled recognised recognized detected solved completed agree"
).split()
_WEAK_FAILURES = (
    "no n false f absent negative lose loss lost reject rejected new forgot forgotten".split()
)
_NEGATIONS = ("in", "un", "dis", "no", "non", "not")


def _goodness(word: str, other: str) -> int:
    for prefix in _NEGATIONS:
        if word == prefix + other and len(other) > 2:
            return 0 if other in _FAILURES else -2
    strong = (word in _SUCCESSES) - (word in _FAILURES)
    return 2 * strong + (word in _WEAK_SUCCESSES) - (word in _WEAK_FAILURES)


def usual_success(labels: Sequence[Any]) -> Any:
    """Of a usual pair such as hit and miss, or of a word and its negation, the good one."""
    first, second = (re.sub(r"[\W_]", "", str(label)).casefold() for label in labels)
    lead = _goodness(first, second) - _goodness(second, first)
    return None if abs(lead) < 2 else labels[lead < 0]


def success_place(levels: Levels, values: PandasSeries, success: Any) -> int:
    """Among the levels: that of `success`, or if that is None, of the likelier one."""
    if success is not None:
        place = int(levels.encode(pd.Series([success]).astype("category"))[0])
        if place > 1:
            raise DataError(
                f"success={success!r} is not a value of {levels.name!r}, which has "
                f"{listing(levels.labels)}."
            )
        return place
    if set(levels.labels) == {0, 1}:
        return levels.labels.index(1)
    # pandas sorts the categories of any column, so only another order says something.
    texts = list(map(str, levels.labels))
    is_sorted = texts in (sorted(texts), sorted(texts, key=str.casefold))
    if getattr(values.dtype, "ordered", False) or not is_sorted:
        return 1
    usual = usual_success(levels.labels)
    return 1 if usual is None else levels.labels.index(usual)
