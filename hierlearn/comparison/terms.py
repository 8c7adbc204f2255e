"""A Bayes factor for each fixed term."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hierlearn.comparison.marginal import marginal_likelihood
from hierlearn.comparison.results import MarginalLikelihood
from hierlearn.design.distinct import distinct_rows
from hierlearn.design.formula import Formula, Term, term_label
from hierlearn.errors import ComparisonError
from hierlearn.estimator import HierarchicalEstimator
from hierlearn.graph.draws import Draws
from hierlearn.graph.model import Model, Predictor
from hierlearn.parallel import run_jobs
from hierlearn.prediction.predictive import log_likelihood
from hierlearn.sampling.posterior import Posterior, sample_posterior


def term_tests(
    model: HierarchicalEstimator,
    prior_scales: Sequence[float] | None = None,
    *,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """The Bayes factor for each fixed term as a whole, against the model without it.

    Both models keep all group terms, and both leave out the terms that contain the tested one.
    In a model with several linear predictors, each one's terms are tested separately.

    Parameters
    ----------
    prior_scales : list of float, optional
        Values of `prior_scale` to repeat the tests at; by default the model's own.

    Returns
    -------
    DataFrame
        Indexed by term: `prior_scale`, `log_bf` (positive favours the term), `log_bf_se`, `bf`,
        `reliable`, the two formulas `full` and `null`, and a `note` where a group has no slope
        for a term that varies within it.
    """
    posterior, options = model._posterior, model.fit_params_
    scales = [options["prior_scale"]] if prior_scales is None else np.ravel(prior_scales).tolist()
    tests = [
        (predictor, term, scale, _formulas(predictor, term))
        for predictor in posterior.model.predictors
        for term in predictor.design.formula.terms
        if term
        for scale in scales
    ]
    if not tests:
        raise ComparisonError("The model has no fixed term to test, only an intercept.")
    keys = list(dict.fromkeys((own.name, f, scale) for own, _, scale, pair in tests for f in pair))
    jobs = [(posterior, options["priors"], *key, number) for number, key in enumerate(keys)]
    verbose = posterior.settings.verbose
    found = run_jobs(_evidence, jobs, "Testing terms", verbose, n_jobs)
    results, rows = dict(zip(keys, found, strict=True)), []
    for predictor, term, scale, pair in tests:
        full, null = (results[predictor.name, formula, scale] for formula in pair)
        label = predictor.parameter.spell(term_label(term))
        for result in (full, null):
            result.warn(f"The test of {label!r}")
        described = _described(posterior.model, predictor, term, prior_scales is not None)
        rows.append({"term": label, "prior_scale": scale} | _factor(full, null) | described)
    return pd.DataFrame(rows).set_index("term")


def _factor(full: MarginalLikelihood, null: MarginalLikelihood) -> dict[str, Any]:
    log_bf = full.value - null.value
    return {
        "log_bf": log_bf,
        "log_bf_se": math.hypot(full.se, null.se),
        "bf": math.exp(log_bf) if log_bf < 700 else math.inf,
        "reliable": full.reliable and null.reliable,
    }


def _described(model: Model, predictor: Predictor, term: Term, rescaled: bool) -> dict[str, Any]:
    """The two formulas of a test, and what its reader should know."""
    parameter, notes = predictor.parameter, [_missing_slopes(predictor, term)]
    left = parameter.name if parameter.prefixed else model.family.response.outcome.node.text
    first = predictor.coefficient_names[predictor.design.fixed.spans[term].start]
    given = model.priors.query("source == 'user'").index
    if rescaled and {parameter.spell(term_label(term)), first} & {*given}:
        notes.append("its prior was given, so prior_scale does not change it")
    full, null = (f"{left} ~ {own.text}" for own in _formulas(predictor, term))
    return {"full": full, "null": null, "note": "; ".join(filter(None, notes))}


def _formulas(predictor: Predictor, term: Term) -> tuple[Formula, Formula]:
    formula = predictor.design.formula
    full = tuple(other for other in formula.terms if not set(other) > set(term))
    null = tuple(other for other in full if other != term)
    if (mean := predictor.design.fixed.atom(())) and mean.term not in null:
        null = ((), *null)  # in `0 + cond`, the factor held the mean
    return replace(formula, terms=full), replace(formula, terms=null)


def _evidence(
    posterior: Posterior, priors: Any, name: str, formula: Formula, scale: float, number: int
) -> MarginalLikelihood:
    training = posterior.model.training
    training = replace(training, formulas=training.formulas | {name: formula})
    seed = int(posterior.generator(f"term test {number}").integers(2**31))
    settings = replace(posterior.settings, seed=seed, verbose=False)
    model = Model.build(training, priors, scale, strict=False)
    if not model.parameter_count:
        nothing = Draws.from_reported(model, 1, {}, model.coefficients(np.empty((0, 1))), [])
        return MarginalLikelihood(log_likelihood(model, nothing), 0.0)
    return marginal_likelihood(sample_posterior(model, settings))


def _missing_slopes(predictor: Predictor, term: Term) -> str:
    """Without a slope, differences between groups in an effect count as evidence for it."""
    design, matrices = predictor.design, predictor.placed.matrices
    span = design.fixed.spans[term]
    cells = distinct_rows(list(matrices.fixed[:, span.start : span.stop].T))[0]
    covered = [
        (set(group.factors), {*group.factors, *own})
        for group in design.formula.groups
        for own in group.terms
    ]
    lacking = []
    for block, codes in zip(design.blocks, matrices.codes, strict=True):
        factors = set(block.grouping.factors)
        within = {node for node in term if _varies(predictor, node, codes)}
        varies = len(distinct_rows([codes, cells])[1]) > len(block.grouping)
        has_slope = any(
            factors <= grouping and factors | within == both for grouping, both in covered
        )
        is_cell = any(grouping < factors for grouping, _ in covered) and factors & set(
            design.formula.variables
        )
        if varies and not (has_slope or is_cell):
            lacking.append(block.grouping.name)
    if not lacking:
        return ""
    return (
        f"{term_label(term)} varies within {' and '.join(dict.fromkeys(lacking))} but has no slope "
        "there, which can overstate the evidence"
    )


def _varies(predictor: Predictor, node: Any, codes: Any) -> bool:
    """Whether one variable of a term changes within groups; assumed so without a main effect."""
    span = predictor.design.fixed.spans.get((node,))
    if span is None:
        return True
    columns = predictor.placed.matrices.fixed[:, span.start : span.stop].T
    return bool(len(distinct_rows([codes, *columns])[1]) > codes.max() + 1)
