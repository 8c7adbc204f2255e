"""A posterior as tables and text."""

from collections.abc import Iterable
from html import escape
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from hierlearn.arrays import Array
from hierlearn.design.syntax import Node
from hierlearn.errors import HierlearnError
from hierlearn.model.model import Model
from hierlearn.sampling.diagnostics import fixed_rows, per_parameter
from hierlearn.sampling.posterior import Posterior


def tails(level: Any) -> tuple[float, float]:
    """The probabilities at the ends of a central interval."""
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise HierlearnError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    return (1 - float(level)) / 2, (1 + float(level)) / 2


def describe(draws: Array, level: float) -> dict[str, Array]:
    """The mean, SD and central interval of each row of draws."""
    ends = tails(level)
    columns = [
        [block.mean(axis=1), block.std(axis=1, ddof=1), *np.quantile(block, ends, axis=1)]
        for block in np.array_split(draws, 1 + len(draws) // 1000)
    ]
    return dict(zip(("mean", "sd", "lower", "upper"), np.hstack(columns), strict=True))


def naming_success(table: pd.DataFrame, model: Model) -> pd.DataFrame:
    """The table with the success in its corner, since every sign and probability depends on it."""
    if (success := model.family.response.success) is not None:
        table.columns.name, table.attrs["success"] = f"success = {success!r}", success
    return table


def summary(posterior: Posterior, level: float) -> pd.DataFrame:
    named = posterior.draws.named(posterior.model)
    table = pd.DataFrame(describe(np.array(list(named.values())), level), index=list(named))
    fixed = fixed_rows(posterior.model)
    for statistic in ("ess_bulk", "ess_tail", "r_hat"):
        table[statistic] = per_parameter(named, fixed, posterior.settings.chains, statistic)
    return naming_success(table, posterior.model)


def group_effects(posterior: Posterior, level: float) -> pd.DataFrame:
    model, parts = posterior.model, []
    for effects, draws in zip(model.effects, posterior.draws.effects, strict=True):
        grouping = effects.block.grouping
        for term, term_draws in zip(effects.block.coding.names, draws, strict=True):
            labels = {"group": grouping.name, "level": grouping.labels, "term": term}
            parts.append(
                pd.DataFrame(
                    {"parameter": effects.predictor.name, **labels, **describe(term_draws, level)}
                )
            )
    columns = ["parameter", "group", "level", "term", "mean", "sd", "lower", "upper"]
    table = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=columns)
    return naming_success(
        table if len(model.predictors) > 1 else table.drop(columns="parameter"), model
    )


def coefficient_means(posterior: Posterior) -> tuple[float, dict[str, float]]:
    """Of the first predictor's intercept, and of all other fixed coefficients."""
    predictors, coefficients = posterior.model.predictors, posterior.draws.coefficients
    means = {
        name: float(draws.mean())
        for predictor in predictors
        for name, draws in zip(
            predictor.coefficient_names, coefficients[predictor.name], strict=True
        )
    }
    return means.pop(predictors[0].parameter.full_name("Intercept"), 0.0), means


def importances(posterior: Posterior, columns: list[str]) -> Array:
    """The root of the variance that the terms and groups which read each column give the rows."""
    model, mean, found = posterior.model, posterior.draws.mean(), dict.fromkeys(columns, 0.0)

    def credit(nodes: Iterable[Node], values: Array) -> None:
        for name in {name for node in nodes for name in node.columns} & found.keys():
            found[name] += values.var()

    for predictor in model.predictors:
        for term, span in predictor.design.fixed.spans.items():
            credit(
                term,
                predictor.placed.matrices.fixed[:, span] @ mean.coefficients[predictor.name][span],
            )
    for effects, levels in zip(model.effects, mean.effects, strict=True):
        slopes = effects.predictor.placed.matrices.slopes[effects.place]
        each = slopes * levels[:, effects.codes, 0].T
        credit(effects.block.grouping.factors, each.sum(axis=1))
        for term, span in effects.block.coding.spans.items():
            credit(term, each[:, span].sum(axis=1))
    return np.sqrt([found[name] for name in columns])


def status(posterior: Posterior) -> str:
    """One line on what was fitted and how well."""
    training, diagnostics = posterior.model.training, posterior.diagnostics
    groups = {e.block.grouping.name: len(e.block.grouping) for e in posterior.model.effects}
    facts = [f"{len(training.table):,} rows", *(f"{n:,} {name}" for name, n in groups.items())]
    if training.dropped:
        facts.append(f"{training.dropped:,} incomplete rows dropped")
    if (success := training.family.response.success) is not None:
        facts.append(f"success = {success!r}")
    links = {predictor.parameter.link.name for predictor in posterior.model.predictors}
    if len(links) == 1 and links != {"identity"}:
        facts.append(f"{links.pop()} scale")
    verdict = "converged" if diagnostics.converged else "NOT converged"
    return (
        f"Fitted to {', '.join(facts)}; {verdict} (R-hat {diagnostics.max_r_hat:.3f}, "
        f"ESS {diagnostics.min_ess:.0f}, {diagnostics.divergences} divergences)"
    )


def as_html(heading: str, posterior: Posterior) -> str:
    """The summary and diagnostics for a notebook, with all of the user's text escaped."""
    table = summary(posterior, 0.95).to_html(escape=True, float_format=lambda x: f"{x:.4g}")
    return f"<div><pre>{escape(heading)}</pre><p>{escape(status(posterior))}</p>{table}</div>"
