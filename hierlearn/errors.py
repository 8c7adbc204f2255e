"""Every refusal of a formula, table, prior, comparison or saved file, and their shared wording."""

from collections.abc import Iterable
from difflib import get_close_matches


class HierlearnError(ValueError):
    """The base class of hierlearn's refusals, raised itself for a bad option.

    Examples
    --------
    >>> import hierlearn as hl
    >>> hl.HierarchicalNormal("RT ~ 1", chains=0).fit(hl.datasets.load_puzzles())
    Traceback (most recent call last):
    hierlearn.errors.HierlearnError: chains must be a whole number from 1, not 0.
    """


class FormulaError(HierlearnError):
    """A formula or statement cannot be honoured.

    Examples
    --------
    >>> import hierlearn as hl
    >>> hl.HierarchicalNormal("~ shape").fit(hl.datasets.load_puzzles())
    Traceback (most recent call last):
    hierlearn.errors.FormulaError: The formula needs a response, ...
    """


class DataError(HierlearnError):
    """A table is invalid or ambiguous.

    Examples
    --------
    >>> import hierlearn as hl
    >>> hl.HierarchicalNormal("RT ~ 1").fit(hl.datasets.load_puzzles().assign(RT=1))
    Traceback (most recent call last):
    hierlearn.errors.DataError: The response 'RT' is constant ...
    """


class PriorError(HierlearnError):
    """A prior names no parameter, or cannot apply to the one it names.

    Examples
    --------
    >>> import hierlearn as hl
    >>> hl.HierarchicalNormal("RT ~ 1", priors="flat").fit(hl.datasets.load_puzzles())
    Traceback (most recent call last):
    hierlearn.errors.PriorError: priors must be None, 'jzs' or a dict of priors, not 'flat'.
    """


class ComparisonError(HierlearnError):
    """The models cannot be compared in the way that was asked.

    Examples
    --------
    >>> import hierlearn as hl
    >>> hl.compare([hl.HierarchicalNormal()], "loo", cv=5)
    Traceback (most recent call last):
    hierlearn.errors.ComparisonError: cv= is for method='kfold'.
    """


class SamplingError(HierlearnError):
    """The sampler failed, as it does where the model's density cannot be evaluated.

    Examples
    --------
    >>> import hierlearn as hl
    >>> issubclass(hl.SamplingError, hl.HierlearnError)
    True
    """


class StorageError(HierlearnError):
    """A file is not a model that this release can open.

    Examples
    --------
    >>> import hierlearn as hl
    >>> hl.load(hl.__file__)
    Traceback (most recent call last):
    hierlearn.errors.StorageError: Cannot load ...
    """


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
