"""Every refusal of a formula, table, prior, comparison or saved file."""

from collections.abc import Iterable
from difflib import get_close_matches


class HierlearnError(ValueError):
    """Base class of hierlearn's refusals."""


class FormulaError(HierlearnError):
    """A formula or statement cannot be honoured."""


class DataError(HierlearnError):
    """A table is invalid or ambiguous."""


class PriorError(HierlearnError):
    """A prior names no parameter, or cannot apply to the one it names."""


class ComparisonError(HierlearnError):
    """The models cannot be compared in the way that was asked."""


class StorageError(HierlearnError):
    """A file is not a model that this release can open."""


def listing(names: Iterable[object], most: int = 30) -> str:
    """Quote names for a message, cutting a long list short."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def suggestion(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or nothing if none is near."""
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = get_close_matches(name.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def check_choice(argument: str, value: object, choices: Iterable[object]) -> None:
    """Refuse a value that is not among the choices."""
    allowed = list(choices)
    if value not in allowed:
        raise HierlearnError(f"{argument} must be one of {listing(allowed)}, not {value!r}.")
