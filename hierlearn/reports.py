"""A posterior as tables, and as a DataTree for ArviZ."""

from html import escape
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hierlearn.engine.values import Array
from hierlearn.errors import HierlearnError
from hierlearn.graph.plain import effects_name, variable_name
from hierlearn.sampling.diagnostics import per_parameter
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
        [own.mean(axis=1), own.std(axis=1, ddof=1), *np.quantile(own, ends, axis=1)]
        for own in np.array_split(draws, 1 + len(draws) // 1000)
    ]
    return dict(zip(("mean", "sd", "lower", "upper"), np.hstack(columns), strict=True))


def summary(posterior: Posterior, level: float) -> pd.DataFrame:
    named = posterior.draws.named(posterior.model)
    table = pd.DataFrame(describe(np.array(list(named.values())), level), index=list(named))
    for statistic in ("ess_bulk", "ess_tail", "r_hat"):
        table[statistic] = per_parameter(named, posterior.settings.chains, statistic)
    return table


def group_effects(posterior: Posterior, level: float) -> pd.DataFrame:
    model, parts = posterior.model, []
    for effects, draws in zip(model.effects, posterior.draws.effects, strict=True):
        grouping = effects.block.grouping
        for term, own in zip(effects.block.coding.names, draws, strict=True):
            labels = {"group": grouping.name, "level": grouping.labels, "term": term}
            parts.append(
                pd.DataFrame(
                    {"parameter": effects.predictor.name, **labels, **describe(own, level)}
                )
            )
    columns = ["parameter", "group", "level", "term", "mean", "sd", "lower", "upper"]
    table = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=columns)
    return table if len(model.predictors) > 1 else table.drop(columns="parameter")


def inference_data(posterior: Posterior) -> xr.DataTree:
    model, chains = posterior.model, posterior.settings.chains
    sample = ("chain", "draw")
    axes: dict[str, Any] = {
        "chain": np.arange(chains),
        "draw": np.arange(posterior.draws.count // chains),
    }
    variables: dict[str, Any] = {
        variable_name(name): (sample, draws.reshape(chains, -1))
        for name, draws in posterior.draws.named(model).items()
    }
    levels: dict[str, Any] = {}
    for effects, draws in zip(model.effects, posterior.draws.effects, strict=True):
        grouping = effects.block.grouping
        axis = variable_name(grouping.name)
        # Predictors on different rows may know different levels of one factor.
        while (
            axis in variables
            or axis in axes
            or levels.get(axis, grouping.labels) != grouping.labels
        ):
            axis = variable_name(f"{effects.predictor.name}.{axis}")
        levels[axis] = grouping.labels
        for effect, own in zip(effects.block.coding.names, draws, strict=True):
            variables[effects_name(effects, effect)] = (
                (*sample, axis),
                own.T.reshape(chains, -1, len(own)),
            )
    response, table = model.family.response, model.training.table
    observed = {
        variable_name(response.outcome.name): ("observation", response.read(table)["value"])
    }
    return xr.DataTree.from_dict(
        {
            "posterior": xr.Dataset(variables, axes | levels),
            "sample_stats": xr.Dataset(
                {k: (sample, v) for k, v in posterior.statistics.items()}, axes
            ),
            "observed_data": xr.Dataset(observed),
        }
    )


def status(posterior: Posterior) -> str:
    """One line on what was fitted and how well."""
    training, diagnostics = posterior.model.training, posterior.diagnostics
    groups = {e.block.grouping.name: len(e.block.grouping) for e in posterior.model.effects}
    facts = [f"{len(training.table):,} rows", *(f"{n:,} {name}" for name, n in groups.items())]
    if training.dropped:
        facts.append(f"{training.dropped:,} incomplete rows dropped")
    if (success := training.family.response.success) is not None:
        facts.append(f"success = {success!r}")
    links = {own.parameter.link.name for own in posterior.model.predictors}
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
