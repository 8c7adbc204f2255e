"""The hierarchical model of ordered ratings."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.utils import Tags

from hierlearn.arrays import Array
from hierlearn.design.formula import Formula
from hierlearn.errors import DataError, check_choice
from hierlearn.estimator import HierarchicalEstimator
from hierlearn.family import Family, Link, Outcome, Parameter, Positive, Ratings, Tensors
from hierlearn.family.ratings import between_thresholds, scale_placeholder
from hierlearn.models.binomial import LINKS, PRIOR_UNITS
from hierlearn.priors import DefaultPriors

ONE_SCALE = Positive("scale", None)


@dataclass(frozen=True)
class Ordinal(Family):
    response: Ratings
    link: Link
    scale: Positive = ONE_SCALE

    @property
    def spread(self) -> str:
        return "scale"

    @property
    def _thresholds(self) -> tuple[str, ...]:
        return tuple(f"threshold[{k}]" for k in range(1, len(self.response.scale)))

    def parameters(self, table: pd.DataFrame, formula: Formula) -> list[Parameter]:
        unit, places = PRIOR_UNITS[self.link], self.response.read(table)["value"].astype(int)
        priors = DefaultPriors.around(0, 2.5 * unit, unit)
        counts = np.bincount(places, self.frequencies(table), len(self.response.scale)) + 0.5
        guesses = unit * logit(counts.cumsum()[:-1] / counts.sum())
        return [
            Parameter("latent", priors, prefixed=False, guess=0.0, thresholds=self._thresholds),
            *(
                Parameter(name, priors, formula="~ 1", guess=guess, auxiliary=True, rank=rank)
                for rank, (name, guess) in enumerate(zip(self._thresholds, guesses, strict=True), 1)
            ),
            *(
                replace(scale, divides=("latent", *self._thresholds))
                for scale in self.scale.parameters(1.0)
            ),
        ]

    def check(self, table: pd.DataFrame, formulas: Mapping[str, Formula], weights: Array) -> None:
        self.response.check_varies(table)

    def distribution(self, p: Tensors, data: Tensors) -> Tensors:
        cuts = [p[name] - p["latent"] for name in self._thresholds]
        if self.scale.formula is not None:
            cuts = [cut / self.scale.value(p) for cut in cuts]
        logs = between_thresholds(cuts, self.link)
        return {str(place): log for place, log in enumerate(logs)}


@dataclass(eq=False, repr=False)
class HierarchicalOrdinal(HierarchicalEstimator):
    """Ratings on an ordered scale, as a classifier: P(y <= k) = F(threshold[k] - X beta - Z u).

    The thresholds take the place of an intercept. Their prior, which `priors` calls "threshold",
    is that of sorted draws from one distribution.

    Parameters
    ----------
    formula : str, default "y ~ ."
        An lme4 formula with the column of ratings on its left. A dot is all other columns.
    link : {"probit", "logit"}, default "probit"
        F is the normal or the logistic distribution function.
    ratings : list, optional
        The scale from lowest to highest. By default it is the levels of an ordered Categorical,
        or else the integer range seen.
    scale : str, optional
        A right side for the log of the latent spread, such as ``"~ group + (1|subject)"``, by
        whose exponential the argument of F is divided. It has no intercept.
    <shared parameters>

    Attributes
    ----------
    <shared attributes>

    Examples
    --------
    >>> import pandas as pd
    >>> import hierlearn as hl
    >>> data = pd.DataFrame({"rating": [1, 1, 2, 2, 3, 2, 3, 3], "dose": range(8)})
    >>> list(hl.HierarchicalOrdinal("rating ~ dose", random_state=0).fit(data).summary().index)
    ['dose', 'threshold[1]', 'threshold[2]']
    """

    _: KW_ONLY
    link: str = "probit"
    ratings: Sequence[Any] | None = None
    scale: str | None = None

    _many_classes: ClassVar[bool] = True

    def _predicts_classes(self, outcome: Outcome) -> bool:
        return True

    def _placeholder(self, outcome: Outcome, rows: int, given: Any) -> Array:
        count = sum(str(name).startswith("threshold[") for name in given or ())
        implied = range(1, count + 2) if count else None
        return scale_placeholder(outcome, implied if self.ratings is None else self.ratings, rows)

    def _family(self, outcome: Outcome, formula: Formula, table: pd.DataFrame) -> Family:
        check_choice("link", self.link, LINKS)
        response = Ratings.learn(outcome, table, self.ratings)
        seen = np.unique(response.read(table)["value"]).astype(int)
        is_declared = self.ratings is not None or getattr(
            table[outcome.name].dtype, "ordered", False
        )
        if not is_declared and len(gaps := np.flatnonzero(np.diff(seen) > 2)):
            below, above = response.present(seen[gaps[0] :][:2])
            raise DataError(
                f"Column {outcome.name!r} has no rating between {below} and {above}. Remove codes "
                "such as that for no answer, or list the scale in ratings=[...]."
            )
        return Ordinal(response, LINKS[self.link], Positive("scale", self.scale))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # on classes that have no order
        return tags
