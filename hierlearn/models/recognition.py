"""Signal-detection models of recognition ratings, with and without recollection."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from hierlearn.arrays import Array
from hierlearn.design.formula import Formula
from hierlearn.design.labels import tidy
from hierlearn.design.syntax import column
from hierlearn.errors import DataError, FormulaError, check_choice
from hierlearn.estimator import HierarchicalEstimator
from hierlearn.family import (
    LOG,
    PROBIT,
    Family,
    Outcome,
    Parameter,
    Ratings,
    Tensors,
    log_ndtr,
)
from hierlearn.family.ratings import between_thresholds, scale_placeholder
from hierlearn.priors import DefaultPriors

PROCESSES = ("dual", "unequal_variance", "equal_variance")
STUDIED = dict.fromkeys(["1", "true", "old", "studied", "target"], 1.0)
STUDIED |= dict.fromkeys(["0", "false", "new", "lure"], 0.0)
EVIDENTLY_BACKWARDS = -3.0  # standard errors between the mean ratings of studied and new items

STRENGTH_PRIORS = DefaultPriors.around(0, 1.0, unit=0.6)
SPREAD_PRIORS = DefaultPriors.around(0, 0.3, unit=0.2)


@dataclass(frozen=True)
class Recognition(Family):
    response: Ratings
    process: str
    studied: str
    subject: str | None
    count: str | None
    formulas: tuple[str | None, str | None, str | None, str | None]

    cases: ClassVar[tuple[str, ...]] = ("studied",)
    combinations: ClassVar[Mapping[str, Mapping[str, float]]] = {
        "familiarity": {"old": 1.0, "new": -1.0},
        "bias": {"old": -0.5, "new": -0.5},
    }

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.studied,)

    @property
    def frequency(self) -> str | None:
        return self.count

    def covariates(self, table: pd.DataFrame) -> dict[str, Array]:
        codes, labels = pd.factorize(table[self.studied])
        meanings = [STUDIED.get(str(tidy(label)).strip().casefold()) for label in labels]
        if None in meanings:
            label = tidy(labels[meanings.index(None)])
            raise DataError(
                f"Column {self.studied!r} has the label {label!r}, which does not say whether an "
                "item was studied. Use True/False, 1/0, old/new, studied/new or target/lure, or "
                f"name the studied label: df[{self.studied!r}] = df[{self.studied!r}] == <label>."
            )
        studied = np.array(meanings)[codes]
        return {"studied": studied, "unstudied": 1 - studied}

    @property
    def _places(self) -> range:
        return range(1, len(self.response.scale))

    @property
    def _anchor(self) -> int:
        """The criterion that is fixed at 0."""
        return len(self.response.scale) // 2

    def parameters(self, table: pd.DataFrame, formula: Formula) -> list[Parameter]:
        self._require_both_kinds(table)
        new, old, recollection, old_sd = self.formulas
        parameters = [
            Parameter(
                "new", STRENGTH_PRIORS, formula=new, only="unstudied", described_everywhere=True
            ),
            Parameter("old", STRENGTH_PRIORS, formula=old, only="studied"),
        ]
        if self.process == "dual":
            parameters.append(
                Parameter("recollection", STRENGTH_PRIORS, PROBIT, recollection, "studied")
            )
        if self.process == "unequal_variance":
            parameters.append(
                Parameter("old_sd", SPREAD_PRIORS, LOG, old_sd, "studied", optional=old_sd is None)
            )
        # Together the gaps are expected to span about three SDs of the new items.
        gaps = DefaultPriors.around(math.log(4 / len(self.response.scale)), 0.7, unit=0.5)
        by_person = "~ 1" if self.subject is None else f"~ 1 + (1|{column(self.subject).text})"
        return parameters + [
            Parameter(f"gap[{k}]", gaps, LOG, by_person, auxiliary=True)
            for k in self._places
            if k != self._anchor
        ]

    def _require_both_kinds(self, table: pd.DataFrame) -> None:
        if len(kinds := np.unique(self.covariates(table)["studied"])) < 2:
            kind = "studied (old)" if kinds[0] else "new"
            raise DataError(
                f"By column {self.studied!r}, the data have only {kind} items. Memory is measured "
                "by the difference, so include both old and new items."
            )

    def _criteria(self, gap: Any) -> dict[int, Any]:
        """From a function that gives each gap's width."""
        criteria = {self._anchor: 0.0}
        for k in sorted(self._places, key=lambda k: abs(k - self._anchor))[1:]:
            criteria[k] = criteria[k - 1] + gap(k) if k > self._anchor else criteria[k + 1] - gap(k)
        return dict(sorted(criteria.items()))

    def distribution(self, p: Tensors, data: Tensors) -> Tensors:
        studied = data["studied"] > 0
        strength = pt.switch(studied, p["old"], p["new"])
        cuts = [c - strength for c in self._criteria(lambda k: pt.exp(p[f"gap[{k}]"])).values()]
        if self.process == "unequal_variance":
            precision = pt.switch(studied, pt.exp(-p["old_sd"]), 1.0)
            cuts = [cut * precision for cut in cuts]
        logs = between_thresholds(cuts)
        if self.process == "dual":
            familiar = [log_ndtr(-p["recollection"]) + log for log in logs]
            familiar[-1] = pt.logaddexp(log_ndtr(p["recollection"]), familiar[-1])
            logs = [pt.switch(studied, *pair) for pair in zip(familiar, logs, strict=True)]
        return {str(place): log for place, log in enumerate(logs)}

    def describe(self, p: Tensors, natural: Tensors) -> Tensors:
        criteria = self._criteria(lambda k: natural[f"gap[{k}]"])
        return {
            **{name: value for name, value in natural.items() if not name.startswith("gap[")},
            **{f"criterion[{k}]": value for k, value in criteria.items()},
        }

    def summaries(self, draws: Mapping[str, Array]) -> dict[str, Array]:
        @np.errstate(over="ignore")  # a rare draw of the prior has no finite mean
        def mean_gap(k: int) -> Any:
            return np.exp(
                draws[f"gap[{k}]"] + draws.get(f"sd(gap[{k}]|{self.subject})", 0) ** 2 / 2
            )

        zeros = np.zeros(len(next(iter(draws.values()))))
        return {f"criterion[{k}]": zeros + value for k, value in self._criteria(mean_gap).items()}

    def check(self, table: pd.DataFrame, formulas: Mapping[str, Formula], weights: Array) -> None:
        self._require_both_kinds(table)  # again, now without the rows whose count is 0
        places, studied = self.response.read(table)["value"], self.covariates(table)["studied"] > 0
        name = self.response.outcome.name
        self.response.check_varies(table)
        if self.process != "equal_variance" and len(np.unique(places)) < 3:
            raise DataError(
                f"Column {name!r} has only two ratings, and yes/no data cannot identify "
                f"process={self.process!r}. Use process='equal_variance', or confidence ratings."
            )
        old, new = (np.average(places[rows], weights=weights[rows]) for rows in (studied, ~studied))
        variance = np.cov(places, aweights=weights, ddof=0)
        error = math.sqrt(variance * (1 / weights[studied].sum() + 1 / weights[~studied].sum()))
        if (old - new) / error < EVIDENTLY_BACKWARDS:
            raise DataError(
                f"The scale of {name!r} runs backwards: studied items are rated further towards "
                "'sure new' than new items are. List it from sure new to sure studied, as in "
                f"ratings={list(self.response.scale.labels[::-1])}, or check {self.studied!r}."
            )
        for parameter in ("new", "old") if self.subject is not None else ():
            groups = [
                g for g in formulas[parameter].groups if column(str(self.subject)) in g.factors
            ]
            if not any(group.has_mean(table) for group in groups):
                raise FormulaError(
                    f"Each person's middle criterion is fixed at 0, so their bias must live in "
                    f"{parameter!r}. Add (1|{self.subject}) to its formula, or pass subject=None "
                    "for shared criteria."
                )


@dataclass(eq=False, repr=False)
class DualProcessRecognition(HierarchicalEstimator):
    """Confidence ratings of studied and new items, as a classifier of the rating.

    An item's strength is normal, and criteria c[1] < ... < c[K-1] cut it into K ratings. With
    F(k; m, s) the normal mass between c[k-1] and c[k], a new item has F(k; new, 1), and a
    studied one has

    - R [k = K] + (1 - R) F(k; old, 1) with R = Phi(recollection), if `process` is "dual"
      (Yonelinas 1994);
    - F(k; old, exp(old_sd)) if it is "unequal_variance";
    - F(k; old, 1) if it is "equal_variance".

    `familiarity`, d', is old - new, and `bias` is -(old + new) / 2. Criterion floor(K/2) is fixed
    at 0, and the logs of the gaps from there outwards are normal across people.

    Parameters
    ----------
    formula : str, default "rating ~ 1 + (1|subject)"
        An lme4 formula with the column of ratings on its left. The parameters inherit its right.
    studied : str, default "studied"
        The column that marks studied items: True/False, 1/0, old/new, studied/new or target/lure.
    subject : str or None, default "subject"
        The column whose groups each get their own criteria; `new` and `old` then need an
        intercept for each. None shares one set.
    ratings : list, optional
        The scale from sure new to sure studied. By default it is the levels of an ordered
        Categorical, or else the integer range seen.
    process : {"dual", "unequal_variance", "equal_variance"}, default "dual"
        The model of studied items, as above. Yes/no data identify only the last.
    count : str, optional
        A column that says how many trials each row stands for.
    new, old, recollection, old_sd : str, optional
        Right-side formulas. Each defaults to the main formula's, less what is blank or constant
        on its rows. A process ignores those it lacks.
    correlated : bool, default True
        Whether a group's effects are correlated across the parameters that inherit them.
    <shared parameters>

    Attributes
    ----------
    <shared attributes>

    Examples
    --------
    >>> import hierlearn as hl
    >>> data = hl.datasets.make_recognition(n_subjects=4, n_items=60, random_state=0)
    >>> model = hl.DualProcessRecognition(
    ...     "rating ~ 1", subject=None, process="equal_variance", random_state=0
    ... ).fit(data)
    >>> model.predict_proba(data.head(2)).shape
    (2, 6)
    """

    formula: str = "rating ~ 1 + (1|subject)"
    _: KW_ONLY
    studied: str = "studied"
    subject: str | None = "subject"
    ratings: Sequence[Any] | None = None
    process: str = "dual"
    count: str | None = None
    new: str | None = None
    old: str | None = None
    recollection: str | None = None
    old_sd: str | None = None
    correlated: bool = True

    _many_classes: ClassVar[bool] = True

    def _predicts_classes(self, outcome: Outcome) -> bool:
        return True

    def _placeholder(self, outcome: Outcome, rows: int, given: Any) -> Array:
        return scale_placeholder(outcome, self.ratings, rows)

    def _columns(self, formula: Formula) -> Sequence[str]:
        return [name for name in (self.studied, self.subject, self.count) if name is not None]

    def _family(self, outcome: Outcome, formula: Formula, table: pd.DataFrame) -> Family:
        check_choice("process", self.process, PROCESSES)
        formulas = (self.new, self.old, self.recollection, self.old_sd)
        response = Ratings.learn(outcome, table, self.ratings)
        return Recognition(response, self.process, self.studied, self.subject, self.count, formulas)
