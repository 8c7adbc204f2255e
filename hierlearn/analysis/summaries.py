"""A posterior as tables."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import iqr

from hierlearn.analysis.printing import with_remarks
from hierlearn.arrays import Array
from hierlearn.errors import HierlearnError, check_choice
from hierlearn.family.classes import success_of
from hierlearn.model.level_totals import LevelTotals
from hierlearn.model.model import Model
from hierlearn.model.predictor import Predictor
from hierlearn.resolution.sum_coding import in_sum_coding
from hierlearn.sampling.diagnostics import fixed_rows
from hierlearn.sampling.mixing import per_parameter
from hierlearn.sampling.posterior import Posterior

BULK, HEAVY_TAIL = 0.98, 3.0  # a share of the draws, and how many times their SD marks a heavy tail


def tails(level: Any) -> tuple[float, float]:
    """The probabilities at the ends of a central interval."""
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise HierlearnError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    return (1 - float(level)) / 2, (1 + float(level)) / 2


def mean_and_interval(draws: Array, level: float) -> dict[str, Array]:
    """The mean, SD and central interval of each row of draws."""
    ends = tails(level)
    columns = [
        [chunk.mean(axis=1), chunk.std(axis=1, ddof=1), *np.quantile(chunk, ends, axis=1)]
        for chunk in np.array_split(draws, 1 + len(draws) // 1000)
    ]
    return dict(zip(("mean", "sd", "lower", "upper"), np.hstack(columns), strict=True))


def success_text(model: Model) -> str | None:
    """What counts as a success, if the response has one. A 1 or a True needs its column's name."""
    response = model.family.response
    if (success := success_of(response)) is None or isinstance(success, str):
        return success and f"success = {success!r}"
    return f"success: {response.outcome.name} is {success}"


def naming_success(table: pd.DataFrame, model: Model) -> pd.DataFrame:
    """The table with the success in its corner, since every sign and probability depends on it."""
    if (success := success_of(model.family.response)) is not None:
        table.columns.name, table.attrs["success"] = success_text(model), success
    return table


def summary(posterior: Posterior, level: float, coding: str = "treatment") -> pd.DataFrame:
    check_choice("coding", coding, ("treatment", "sum"))
    named = posterior.draws.named(posterior.model)
    named = in_sum_coding(posterior.model, named) if coding == "sum" else named
    table = pd.DataFrame(
        mean_and_interval(np.array(list(named.values())), level), index=list(named)
    )
    fixed = {
        name for name in fixed_rows(posterior.model) if coding != "sum" or not np.ptp(named[name])
    }
    table = table.join(per_parameter(named, fixed, posterior.settings.chains))
    table = naming_success(_with_medians(table, posterior), posterior.model)
    return with_remarks(table, remarks_of(posterior.model, posterior.model.main_predictors))


def remarks_of(model: Model, predictors: Iterable[Predictor]) -> list[str]:
    """What the family says of these predictors' coefficients."""
    return list(dict.fromkeys(filter(None, (model.family.remark(x.name) for x in predictors))))


def _with_medians(table: pd.DataFrame, posterior: Posterior) -> pd.DataFrame:
    """Where a few draws far out in a tail without a mean would set it, the median stands for it."""
    notes = []
    for name, scalar in posterior.model.scalars.items():
        draws = posterior.draws.scalars[name]
        trimmed = draws.clip(*np.quantile(draws, tails(BULK)))
        if not getattr(scalar, "has_mean", True) and draws.std() > HEAVY_TAIL * trimmed.std():
            table.loc[name, ["mean", "sd"]] = np.median(draws), iqr(draws, scale="normal")
            notes.append(
                f"The data put no upper bound on {name}, so it has no mean. Its row gives the "
                "median, and an SD from the quartiles."
            )
    return with_remarks(table, notes)


def group_effects(posterior: Posterior, level: float, total: bool) -> pd.DataFrame:
    model, draws, parts = posterior.model, posterior.draws, []
    for predictor in model.reported:
        for effects in predictor.groups:
            grouping, found = effects.design.grouping, predictor.effects(effects, draws.effects)
            totals = LevelTotals.of(model, effects) if total else None
            for column, values in enumerate(() if found is None else found):
                values = values + totals.expected(column, predictor, draws) if totals else values
                labels: dict[str, Any] = {"parameter": predictor.name, "group": grouping.name}
                labels |= {"level": grouping.labels, "term": effects.design.coding.names[column]}
                parts.append(pd.DataFrame(labels | mean_and_interval(values, level)))
    columns = ["parameter", "group", "level", "term", "mean", "sd", "lower", "upper"]
    table = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=columns)
    is_alone = len(model.main_predictors) == 1
    return naming_success(table.drop(columns=["parameter"] * is_alone), model)
