"""Statistics of the response that a fitted model should reproduce."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hierlearn.arrays import Array
from hierlearn.design.labels import tidy

MOST_LEVELS = 12
TOLERATED_MEAN = 0.05  # of the response's SD, or twice this share of a mean that is smaller
TOLERATED_SHARE = 0.03
LEAST_PILE = 10  # rows; rounded values have a few ties at an end by chance


@dataclass(frozen=True)
class PredictiveCheck:
    """A statistic that `hierlearn.check` holds against its values in simulated replicates.

    Parameters
    ----------
    name : str
        The row of the table of checks.
    statistic : callable
        From the response of each training row, as numbers, to one number or a dict of them by name.
    remedy : str
        What the user should do if the check fails.
    tolerance : float, default 0.0
        A difference that is too small to matter, however sure it is.
    means_only : bool, default False
        Whether a failure bears only on means of the response, and not on the coefficients.

    Examples
    --------
    >>> import numpy as np
    >>> from hierlearn.family import PredictiveCheck
    >>> PredictiveCheck("largest value", np.max, "Use heavier tails.").statistic([1, 4])
    np.int64(4)
    """

    name: str
    statistic: Callable[[Array], float | Mapping[str, float]]
    remedy: str
    tolerance: float = 0.0
    means_only: bool = False


def check_of_means(
    values: Array, weights: Array, factors: pd.DataFrame, remedy: str
) -> PredictiveCheck:
    """The mean of all rows, and that in each level of each factor which has few."""
    sets = [(np.zeros(len(values), dtype=int), ["the mean"])]
    for name, column in factors.items():
        codes, labels = pd.factorize(column, sort=True)
        if len(labels) <= MOST_LEVELS and codes.min() >= 0:
            sets.append((codes, [f"the mean where {name} is {tidy(x)}" for x in labels]))

    def means(response: Array) -> dict[str, float]:
        found: dict[str, float] = {}
        for codes, names in sets:
            each = np.bincount(codes, weights * response) / np.bincount(codes, weights)
            found |= zip(names, each, strict=True)
        return found

    # An amount that is mostly zero has an SD many times its mean.
    scale = min(values.std(), 2 * values.mean()) if values.min() >= 0 else values.std()
    return PredictiveCheck("mean", means, remedy, TOLERATED_MEAN * float(scale), means_only=True)


def checks_of_piles(
    values: Array, weights: Array, ends: Mapping[str, float], remedy: str, step: float | None = None
) -> Iterator[PredictiveCheck]:
    """For each named end at which many rows lie, the share of rows there."""
    # A replicate counts if it would round to the end, in the steps that the values come in.
    reach = (step or np.diff(np.unique(values)).min(initial=np.inf)) / 2
    for name, end in ends.items():
        if weights[values == end].sum() < LEAST_PILE or not np.ptp(values):
            continue

        def share(response: Array, end: float = end) -> dict[str, float]:
            found = np.average(np.abs(response - end) < reach, weights=weights)
            return {f"the share of rows at {end:g}": float(found)}

        yield PredictiveCheck(name, share, remedy.format(end=f"{end:g}"), TOLERATED_SHARE)
