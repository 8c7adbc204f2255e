"""Formats 2 and 3: the resolved specification, and arrays by name. See docs/saving.md.

Format 3 adds fields to the specification, whose defaults say what a file of format 2 means, and
changes what some options mean when they are left out.
"""

import math
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from hierlearn.arrays import Array
from hierlearn.design import table as tables
from hierlearn.design.formula import Formula
from hierlearn.design.labels import is_text
from hierlearn.design.row_marks import RowMarks
from hierlearn.design.weights import WEIGHTS
from hierlearn.errors import StorageError
from hierlearn.family import Family, Outcome
from hierlearn.io import codec
from hierlearn.io.columns import restored_column, stored_column
from hierlearn.io.fingerprint import checked_posterior, fingerprint
from hierlearn.model.draws import Draws
from hierlearn.model.model import Model
from hierlearn.model.specification import Specification
from hierlearn.sampling.posterior import Posterior

type FamilyMaker = Callable[[Outcome, Formula, pd.DataFrame], Family]


def contents(posterior: Posterior) -> tuple[dict[str, Any], dict[str, Array]]:
    """A fit's description and arrays."""
    model, draws, training = posterior.model, posterior.draws, posterior.model.training
    columns = {str(name): stored_column(values) for name, values in training.source.items()}
    arrays = {
        "positions": training.source.index.to_numpy(),
        "row_labels": training.marks.labels,
        "row_contents": training.marks.contents,
        "hyperparameters": np.reshape(list(draws.hyperparameters.values()), (-1, draws.count)),
    }
    for prefix, named in {
        "column": {name: values for name, (_, values) in columns.items()},
        "coefficients": draws.coefficients,
        "effects": {
            effects.names[0]: x for effects, x in zip(model.effects, draws.effects, strict=True)
        },
        "statistic": posterior.statistics,
    }.items():
        arrays |= {f"{prefix}:{name}": values for name, values in named.items()}
    description = {
        "specification": codec.encode(model.specification, arrays, "specification"),
        "settings": asdict(posterior.settings),
        "attempts": [attempt._asdict() for attempt in posterior.diagnostics.attempts],
        "modes": posterior.diagnostics.modes,
        "dropped": training.dropped,
        "column_digests": training.marks.columns,
        "columns": {name: column for name, (column, _) in columns.items()},
        "hyperparameters": list(draws.hyperparameters),
        "statistics": list(posterior.statistics),
        "fingerprint": fingerprint(model, draws),
        "log_prior": float(draws[:1].log_prior(model)[0]),
    }
    return description, arrays


def explicit_options(estimator: Any, description: dict[str, Any]) -> dict[str, Any]:
    """The options that now say what those of a file of format 2 meant."""
    options, kinds = estimator.get_params(), {kind.__name__ for kind in type(estimator).__mro__}
    found: dict[str, Any] = {"weighting": "counts"} if WEIGHTS in description["columns"] else {}
    if "HierarchicalResponseTime" in kinds:
        found |= {name: "constant" for name in ("shift", "tau") if options[name] is None}
    if "HierarchicalNormal" in kinds and options["se"] is not None:
        found["priors"] = {**(options["priors"] or {}), "sigma": 0}
    return found


def read(description: dict[str, Any], arrays: dict[str, Array], family: FamilyMaker) -> Posterior:
    """The inverse of `contents`. `family` supplies the model's code, and none of its defaults."""
    columns = description["columns"]
    source = pd.DataFrame(
        {
            name: restored_column(column, arrays[f"column:{name}"])
            for name, column in columns.items()
        }
    )
    source = tables.clean(source, columns).set_axis(arrays["positions"])
    specification = _with_code(codec.decode(description["specification"], arrays), source, family)
    marks = RowMarks(arrays["row_labels"], arrays["row_contents"], description["column_digests"])
    training = specification.training(source, marks, description["dropped"])
    model = Model.build(specification, training)
    draws = Draws.from_reported(
        model,
        arrays["hyperparameters"].shape[1],
        dict(zip(description["hyperparameters"], arrays["hyperparameters"], strict=True)),
        {
            predictor.name: arrays[f"coefficients:{predictor.name}"]
            for predictor in model.predictors
        },
        [arrays[f"effects:{effects.names[0]}"] for effects in model.effects],
    )
    statistics = {name: arrays[f"statistic:{name}"] for name in description["statistics"]}
    posterior = checked_posterior(model, draws, statistics, description)
    if not math.isclose(draws[:1].log_prior(model)[0], description["log_prior"], abs_tol=1e-5):
        raise StorageError("its draws do not reproduce its saved log prior, so it was altered")
    return posterior


def _with_code(saved: Any, source: pd.DataFrame, make: FamilyMaker) -> Specification:
    # A fit has taken these labels already, so today's checks for misread text do not apply.
    texts = [name for name in saved.formula.columns if is_text(source[name])]
    source = source.astype(dict.fromkeys(texts, "category"))
    family = saved.family.onto(make(saved.family["response"]["outcome"], saved.formula, source))
    made = {parameter.name: parameter for parameter in family.parameters(source, saved.formula)}
    parameters = tuple(
        replace(resolved, parameter=resolved.parameter.onto(made[resolved.parameter["name"]]))
        for resolved in saved.parameters
    )
    return replace(saved, family=family, parameters=parameters)
