"""A fit with the further groups that ArviZ's checks read."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from hierlearn import limits
from hierlearn.analysis.datatree import by_chain, inference_data
from hierlearn.arrays import Array
from hierlearn.errors import check_choice
from hierlearn.forms.g_priors import GPriors
from hierlearn.model.densities import Hyperparameter
from hierlearn.model.prior_draws import prior_draws
from hierlearn.model.variables import Variables, variable_name
from hierlearn.parallel import on_one_blas_thread
from hierlearn.prediction.answers import random_responses
from hierlearn.prediction.evaluation import Evaluation
from hierlearn.prediction.population import Population
from hierlearn.sampling.posterior import Posterior
from hierlearn.wrappers import Estimator, posterior_of

GROUPS = ("log_likelihood", "log_prior", "posterior_predictive", "prior", "prior_predictive")
PRIOR_DRAWS = 1000


@on_one_blas_thread
def to_idata(model: Estimator, groups: str | Sequence[str] | None = None) -> xr.DataTree:
    """`idata_` with the groups that ArviZ's LOO, predictive and sensitivity checks need.

    The log likelihood is given the group effects, so `hierlearn.loo` is the surer LOO.

    Parameters
    ----------
    model : fitted estimator
        One of hierlearn's, or a search over one.
    groups : str or list of str, optional
        Any of "log_likelihood", "log_prior", "posterior_predictive", "prior" and
        "prior_predictive". By default all, but the last two if the prior is improper.

    Returns
    -------
    xarray.DataTree
        Labels and ratings are numbered from 0, as in its `observed_data`.

    Examples
    --------
    >>> import hierlearn as hl
    >>> puzzles = hl.datasets.load_puzzles()
    >>> model = hl.HierarchicalNormal("RT ~ shape + (1|ID)", random_state=0).fit(puzzles)
    >>> hl.to_idata(model, "log_likelihood").log_likelihood["RT"].shape
    (4, 1000, 48)
    """
    posterior = posterior_of(model)
    built, chains = posterior.model, posterior.settings.chains
    if groups is None:
        groups = GROUPS[:3] if built.specification.is_jzs else GROUPS
    tree, wanted = inference_data(posterior), [groups] if isinstance(groups, str) else list(groups)
    for name in wanted:
        check_choice("A group", name, [*GROUPS, *tree.children])
    counts = {"log_likelihood": posterior.draws.count, "prior_predictive": PRIOR_DRAWS}
    counts["posterior_predictive"] = posterior.draws.count
    if large := [name for name in wanted if name in counts]:
        built.training.require_whole("log likelihood or prediction for each observation")
        size = (
            built.weights.sum() * built.layout.rows.shape[1] * sum(map(counts.__getitem__, large))
        )
        remedy = "Name fewer groups=, or refit with fewer draws. hierlearn.loo needs none of them."
        limits.check_stored(size, f"to_idata with {', '.join(large)}", remedy)
    variables, rng = Variables(built), posterior.generator("export")
    name, dims = variables.response

    def add(group: str, found: dict[str, tuple[tuple[str, ...], Array]], chains: int) -> None:
        dataset = xr.Dataset({key: by_chain(axes, x, chains) for key, (axes, x) in found.items()})
        tree[group] = dataset.assign_coords(
            {axis: np.arange(size) + (axis in dims[1:]) for axis, size in dataset.sizes.items()}
        )

    population = Population.of(posterior, independent=True, recalls_series=False)
    if "log_likelihood" in wanted:
        evaluation = Evaluation(Population.of(posterior), built.layout, "log_density")
        each = [evaluation(units)["log_density"][:, 0] for units in evaluation.chunks()]
        add("log_likelihood", {name: (dims[:1], np.concatenate(each)[variables.units])}, chains)
    if "log_prior" in wanted:
        add("log_prior", _log_priors(posterior, variables), chains)
    if "posterior_predictive" in wanted:
        add("posterior_predictive", {name: (dims, _replicates(population, variables, rng))}, chains)
    if {"prior", "prior_predictive"} & {*wanted}:
        before = prior_draws(built, PRIOR_DRAWS, rng)
    if "prior" in wanted:
        add("prior", {variable_name(key): ((), x) for key, x in before.named(built).items()}, 1)
    if "prior_predictive" in wanted:
        population = replace(population, draws=before, effects_mode="average")
        with np.errstate(over="ignore"):
            add("prior_predictive", {name: (dims, _replicates(population, variables, rng))}, 1)
    return tree


def _log_priors(posterior: Posterior, variables: Variables) -> dict[str, Any]:
    """Of the priors that were chosen. That of the effects, given their SDs, is the model's.

    A term's g only makes its prior a Student's t, and the data cannot speak to it apart from the
    term. So it is integrated out.
    """
    found, g_priors = {}, GPriors(posterior.model)
    marginals = g_priors.marginal_log_priors(posterior.draws)
    for each, logs in posterior.draws.chosen_log_priors(posterior.model):
        if not isinstance(each, Hyperparameter):
            found[variables.coordinates[each.name][0]] = (
                (),
                marginals[each.g.name] if each.g else logs,
            )
        elif each.name not in g_priors.names:
            found[variable_name(each.name)] = (), logs
    return found


def _replicates(population: Population, variables: Variables, rng: np.random.Generator) -> Array:
    """In the shape of the observed variable, with the draws last."""
    model = population.model
    table, rows = model.training.table, model.layout.rows
    if model.layout.trial is None:
        table = table.iloc[rows[variables.units, 0]]
    values = random_responses(population, table, rng)
    if model.layout.trial is None:
        return variables.typed(values)
    return variables.typed(np.where(model.layout.observed[..., None], values[rows], np.nan))
