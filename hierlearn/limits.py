"""Input past these limits is refused before any memory is taken for it."""

from hierlearn.errors import HierlearnError

FORMULA_LENGTH = 20_000
FORMULA_NESTING = 30
FIXED_COLUMNS = 2_000
DEFAULT_TERMS = 1_000
GROUP_COLUMNS = 24
DESIGN_CELLS = 150_000_000
STORED_NUMBERS = 200_000_000
SERIES_LENGTH = 2_000
RATINGS = 50
SPELLED_OUT_TRIALS = 20_000_000


def check_expansion(trials: float, purpose: str) -> None:
    """Refuse to turn counts into more single trials than the limit."""
    if trials > SPELLED_OUT_TRIALS:
        raise HierlearnError(
            f"{purpose} would need a row for each of {trials:,.0f} trials; the limit is "
            f"{SPELLED_OUT_TRIALS:,}. Use smaller counts."
        )


def check_stored(numbers: float, purpose: str, remedy: str) -> None:
    """Refuse a result that is too large to hold."""
    if numbers > STORED_NUMBERS:
        raise HierlearnError(
            f"{purpose} would take {8 * numbers / 1e9:,.1f} GB for {numbers:,.0f} numbers; the "
            f"limit is {STORED_NUMBERS:,}. {remedy}"
        )
