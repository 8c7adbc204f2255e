"""New data from the posterior, the prior or given values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from hierlearn import limits
from hierlearn.analysis.given_values import given_draws
from hierlearn.design import table as tables
from hierlearn.design.frames import as_frame
from hierlearn.design.syntax import parse
from hierlearn.errors import DataError, check_choice
from hierlearn.family import Outcome
from hierlearn.family.classes import Classes
from hierlearn.model.draws import Draws
from hierlearn.model.model import Model
from hierlearn.model.prior_draws import prior_draws
from hierlearn.prediction.answers import random_responses
from hierlearn.prediction.population import EffectsMode, Population
from hierlearn.prediction.query import Query
from hierlearn.wrappers import Estimator, posterior_of, unwrapped


def simulate(
    model: Estimator,
    X: Any,
    source: Any = "posterior",
    *,
    random_state: Any = None,
) -> pd.DataFrame:
    """A copy of X with a new response, from one draw of the parameters.

    Parameters
    ----------
    model : estimator
        It needs a fit only for the source "posterior".
    X : frame or array of shape (n_rows, n_features)
        The design. It needs the response only if, without a fit, default priors are scaled by it.
    source : "posterior", "prior" or dict, default "posterior"
        A dict gives a value for each parameter, named as in `summary`; correlations default to
        0. From the posterior, known groups keep their effects; every other group gets new ones.
    random_state : int or Generator, optional
        An integer gives the same data every time.

    Returns
    -------
    DataFrame
        Its ``attrs["parameters"]`` holds the values that were drawn. A row that stood for several
        trials through `count` becomes a row for each.

    Examples
    --------
    >>> import hierlearn as hl
    >>> model = hl.HierarchicalBinomial("p(cases, size) ~ 1 + (1|herd)")
    >>> truth = {"Intercept": -2, "sd(Intercept|herd)": 0.7}
    >>> list(hl.simulate(model, hl.datasets.load_cbpp(), truth, random_state=0).columns)
    ['herd', 'period', 'incidence', 'size', 'cases']
    """
    model = unwrapped(model)
    rng = np.random.default_rng(random_state)
    source = source.to_dict() if isinstance(source, pd.Series) else source
    if not isinstance(source, Mapping):
        check_choice("source", source, ("posterior", "prior"))
    effects: EffectsMode = "average"
    if source == "posterior":
        built, draws = posterior_of(model).model, posterior_of(model).draws
        draws, effects = draws[[rng.integers(draws.count)]], "fitted"
    else:
        built, draws = model_for(model, X, source, rng)
    return simulated(model, built, draws, X, effects, rng)


def simulated(
    estimator: Estimator,
    model: Model,
    draws: Draws,
    X: Any,
    effects: EffectsMode,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """A copy of X with a response from one draw."""
    family = model.family
    frame = X.copy() if isinstance(X, pd.DataFrame) else as_frame(X)
    if family.frequency in frame:
        counted = tables.clean(as_frame(frame), [str(family.frequency)]).dropna()
        counts = np.zeros(len(frame))
        counts[counted.index] = family.frequencies(counted)
        limits.check_expansion(counts.sum(), "simulate")
        frame = frame.iloc[np.repeat(np.arange(len(frame)), counts.astype(int))]
        frame = frame.assign(**{str(family.frequency): 1}).reset_index(drop=True)
    query = Query.read(model.training, frame, drop=estimator.missing == "drop")
    seed = int(rng.integers(2**63))
    population = Population(model, draws, seed, effects, independent=True, recalls_series=False)
    response = family.response
    values = random_responses(population, query.table, rng)
    for name, column in response.columns_for(values[:, 0], response.context(query.table)).items():
        new = pd.Series(query.aligned(column), frame.index)
        # A Categorical's order says which label is the success, or how the scale runs.
        declared = name in frame and isinstance(frame[name].dtype, pd.CategoricalDtype)
        frame[name] = new.astype(frame[name].dtype) if declared else new
    with np.errstate(invalid="ignore"):  # a correlation with an SD of 0
        frame.attrs["parameters"] = {
            name: float(drawn[0]) for name, drawn in draws.named(model).items()
        }
    return frame


def model_for(
    estimator: Estimator, X: Any, source: Any, rng: np.random.Generator
) -> tuple[Model, Draws]:
    """The model on a design, and one draw from its prior or at given values."""
    seed = int(rng.integers(2**63))

    def drawn(model: Model) -> tuple[Model, Draws]:
        if isinstance(source, Mapping):
            return model, given_draws(model, source)
        return model, prior_draws(model, 1, np.random.default_rng(seed))

    if hasattr(estimator, "posterior_"):
        return drawn(posterior_of(estimator).model)
    estimator = estimator._simulating(source) if isinstance(source, Mapping) else estimator
    frame, outcome = as_frame(X), Outcome.parse(parse(estimator.formula)[0])
    if outcome.name in frame and frame[outcome.name].nunique() > (not outcome.is_counts):
        return drawn(estimator.definition.build(frame, to_fit=False))
    placeholder: Any = estimator.definition.placeholder(
        outcome, len(frame), None if source == "prior" else source
    )
    declared = getattr(frame[outcome.name].dtype, "categories", ()) if outcome.name in frame else ()
    if len(declared) == 2:
        kind: Any = frame[outcome.name].dtype
        placeholder = pd.Categorical.from_codes(np.arange(len(frame)) % 2, dtype=kind)
    model, draws = drawn(estimator.definition.build(frame, placeholder, to_fit=False))
    if source == "prior" and not isinstance(model.family.response, Classes):
        other = drawn(estimator.definition.build(frame, 2 * placeholder**2, to_fit=False))
        ours, theirs = draws.named(model), other[1].named(other[0])
        if scaled := [name for name in ours if not np.allclose(ours[name], theirs[name], 1e-9, 0)]:
            raise DataError(
                f"The default prior of {scaled[0]!r} is scaled by the response, and X has no "
                f"varying column {outcome.name!r}. Add it, or give that prior in priors=."
            )
    return model, draws
