"""A rating on an ordered scale."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from hierlearn import limits
from hierlearn.arrays import Array, Arrays, PandasSeries, Tensor, Tensors
from hierlearn.design.labels import Levels, tidy
from hierlearn.errors import DataError, listing
from hierlearn.family.classes import Classes
from hierlearn.family.functions import log_ndtr_between
from hierlearn.family.links import PROBIT, Link
from hierlearn.family.outcome import Outcome
from hierlearn.family.response import shortcut


def between_thresholds(cuts: Sequence[Tensor], link: Link = PROBIT) -> list[Tensor]:
    """The log probability of each interval that ascending cuts make of a link's distribution."""

    def between(lower: Tensor, upper: Tensor) -> Tensor:
        if link == PROBIT:
            return log_ndtr_between(lower, upper)
        return link.function(upper) + link.function(-lower) + pt.log1mexp(lower - upper)

    return [
        link.function(cuts[0]),
        *map(between, cuts[:-1], cuts[1:], strict=True),
        link.function(-cuts[-1]),
    ]


def scale_placeholder(outcome: Outcome, scale: Sequence[Any] | None, rows: int) -> Array:
    """Valid ratings, to simulate from a table that has none."""
    if scale is None:
        raise DataError(f"Without a column {outcome.name!r}, give the scale in ratings=[...].")
    return np.resize(np.array(list(scale), dtype=object), rows)


def _range_seen(values: PandasSeries, name: str) -> range:
    labels = Levels.learn(values, name).labels
    if not all(
        str(label).removeprefix("-").isdecimal() or isinstance(label, int) for label in labels
    ):
        raise DataError(
            f"The ratings in {name!r} are not whole numbers ({listing(labels, 8)}), so their order "
            "is unknown, or they are continuous. List the scale in ratings=[...]."
        )
    seen = sorted(map(int, labels))
    for end, next_in in ((0, 1), (-1, -2)) if len(seen) > 2 else ():
        if abs(seen[end] - seen[next_in]) > 2:
            raise DataError(
                f"Column {name!r} has the rating {seen[end]}, but none between it and "
                f"{seen[next_in]}. Remove stray codes, or list the scale in ratings=[...]."
            )
    return range(seen[0], seen[-1] + 1)


@dataclass(frozen=True)
class Ratings(Classes):
    """A rating on an ordered scale. `learn` makes one from a table.

    The family states the log probability of each place on the scale, keyed "0", "1", and so on.

    Parameters
    ----------
    outcome : Outcome
        A column of ratings.
    scale : Levels
        Their labels, in order.

    Examples
    --------
    >>> import pandas as pd
    >>> from hierlearn.design.syntax import parse
    >>> from hierlearn.family import Outcome, Ratings
    >>> outcome = Outcome.parse(parse("rating ~ 1")[0])
    >>> Ratings.learn(outcome, pd.DataFrame({"rating": [1, 2, 4]}), None).classes.tolist()
    [1, 2, 3, 4]
    """

    scale: Levels

    measure: ClassVar[str] = "a rating"

    @classmethod
    def learn(cls, outcome: Outcome, table: pd.DataFrame, declared: Sequence[Any] | None) -> Self:
        """Find the scale of a column.

        Parameters
        ----------
        outcome : Outcome
            A column of ratings.
        table : DataFrame
            The training rows.
        declared : sequence or None
            The scale, in order. None takes an ordered Categorical's, or the integer range seen.

        Returns
        -------
        Ratings
        """
        outcome.require((), "a column of ratings")
        values = table[outcome.name]
        if declared is None and getattr(values.dtype, "ordered", False):
            declared = list(values.cat.categories)
        if declared is None:
            declared = _range_seen(values, outcome.name)
        if not 2 <= len(declared) <= limits.RATINGS or len(set(declared)) < len(declared):
            raise DataError(
                f"The scale of {outcome.name!r} needs 2 to {limits.RATINGS} distinct ratings, but "
                f"has {len(declared)} class(es), from {listing(list(declared[:1]))} to "
                f"{listing(list(declared[-1:]))}. Remove stray codes, or list it in ratings=[...]."
            )
        return cls(outcome, Levels(outcome.name, tuple(map(tidy, declared))))

    @property
    def classes(self) -> Array:
        return np.sort(self.scale.array())

    def read(self, table: pd.DataFrame) -> dict[str, Array]:
        values = table[self.outcome.name]
        places = self.scale.encode(values)
        if places.max() >= len(self.scale):
            raise DataError(
                f"Column {self.outcome.name!r} has the rating "
                f"{tidy(values.iloc[int(places.argmax())])!r}, which is not on the scale "
                f"{listing(self.scale.labels)}. Correct it, or list the whole scale in ratings=."
            )
        return {"value": places.astype(float)}

    def check_varies(self, table: pd.DataFrame) -> None:
        """Refuse a column with one rating throughout."""
        if np.ptp(self.read(table)["value"]) == 0:
            raise DataError(
                f"The response {self.outcome.name!r} is constant: it has one class. Check the "
                "column and any filter."
            )

    def dist(self, distribution: Tensors, data: Tensors) -> Tensor:
        logs = [distribution[str(place)] for place in range(len(self.scale))]
        return pm.Categorical.dist(logit_p=pt.stack(logs, axis=-1))

    def log_density(self, distribution: Tensors, data: Tensors) -> Tensor:
        """That of `dist`, place by place, since the engine indexes only by constants."""
        places = range(len(self.scale))
        if type(self).dist is Ratings.dist:
            logs = [distribution[str(place)] for place in places]
        else:
            variable = self.dist(distribution, data)
            logs = [pm.logp(variable, place) for place in places]
        chosen = logs[0]
        for place in places[1:]:
            chosen = pt.switch(pt.eq(data["value"], place), logs[place], chosen)
        return chosen

    @shortcut
    def _chances(self, distribution: Arrays, classes: int) -> Iterable[Array]:
        return (np.exp(distribution[str(place)]) for place in range(classes))

    def _mean_chances(self, distribution: Arrays) -> Array:
        """Places by rows."""
        return np.array([x.mean(axis=1) for x in self._chances(distribution, len(self.scale))])

    def on_mean_scale(self, values: Array) -> Array:
        labels = self.scale.array()
        points = labels if labels.dtype.kind in "biuf" else np.arange(1, len(labels) + 1)
        return np.asarray(points.astype(float)[values.astype(int)])

    def _moment(self, distribution: Arrays, power: int) -> Array:
        points = self.on_mean_scale(np.arange(len(self.scale)))
        chances = list(self._chances(distribution, len(points)))
        return np.tensordot(points**power, chances, axes=1)

    def mean(self, distribution: Arrays) -> Array:
        return self._moment(distribution, 1)

    def variance(self, distribution: Arrays, context: Arrays) -> Array:
        return np.asarray(self._moment(distribution, 2) - self.mean(distribution) ** 2)

    def quantile(self, distribution: Arrays, context: Arrays, probability: float) -> Array:
        below = self._mean_chances(distribution).cumsum(axis=0)[:-1]
        labels = self.scale.array()
        descending = labels.dtype.kind in "iuf" and labels[0] > labels[-1]
        return np.asarray((below < (1 - probability if descending else probability)).sum(axis=0))

    def present(self, values: Array) -> Array:
        return np.asarray(self.scale.array()[values.astype(int)])
