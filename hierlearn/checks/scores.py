"""The derivatives of a fit's log likelihood, which are its residuals in any family."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from hierlearn.arrays import Array
from hierlearn.family import LOG, Family, Positive
from hierlearn.model.draws import Draws
from hierlearn.model.model import Model
from hierlearn.model.predictor import Predictor
from hierlearn.model.tracing import trace
from hierlearn.prediction.evaluation import Evaluation
from hierlearn.prediction.kernel import Kernel
from hierlearn.prediction.population import Population

NUDGE = 0.01  # of a predictor's step, for central differences


@dataclass(frozen=True, eq=False)
class Scores:
    """For each of some units, the derivatives of the log likelihood by an offset of its own.

    `draws` holds the first derivative at each posterior draw, and `curvature` the mean of the
    negative second one. A unit stands for `weights` identical ones.
    """

    draws: Array
    curvature: Array
    weights: Array

    @cached_property
    def mean(self) -> Array:
        """The score with all parameters integrated out."""
        return np.asarray(self.draws.mean(axis=1, dtype=float))

    @cached_property
    def information(self) -> Array:
        """The curvature, less what the model's own parameters can absorb (Louis 1982)."""
        return np.asarray(self.curvature - self.draws.var(axis=1, ddof=1, dtype=float))

    def summed(self, columns: Array, codes: Array) -> Scores:
        """Those of an effect for each column in each cluster. `codes` gives the units' clusters."""
        count, width = columns.shape
        places = (codes[:, None] * width + np.arange(width)).ravel(), np.arange(count).repeat(width)
        loadings = sparse.csr_array((columns.ravel(), places))
        weighted = (loadings * self.weights).tocsr()
        curvature = (weighted * loadings) @ self.curvature
        draws = weighted.astype(self.draws.dtype) @ self.draws
        return Scores(draws.astype(float), curvature, np.ones(len(draws)))


def with_spread_formula(family: Family) -> Family:
    """The family in which the log of the spread is a linear predictor."""
    name = str(family.spread)
    if getattr(family, name).formula is not None:
        return family
    changes: dict[str, Any] = {name: Positive(name, "~ 1")}
    return replace(family, **changes)


def unit_scores(population: Population, name: str) -> Scores:
    """By a linear predictor or by the log of the spread, in units of its step."""
    model = population.model
    evaluation = Evaluation(population, model.layout, "log_density")
    steps = {predictor.name: predictor.step for predictor in model.predictors}
    kernel, constant = evaluation.kernel, {}
    if name not in steps:
        scalars = dict(population.scalars)
        constant[name] = np.log(scalars.pop(name, np.ones(population.lanes)))
        links = (*((each.name, each.parameter.link) for each in model.predictors), (name, LOG))
        graph = trace(with_spread_formula(model.family), "log_density", links, tuple(scalars))
        kernel = Kernel(model, "log_density", scalars, graph=graph)
    nudge = NUDGE * steps.get(name, 1.0)

    def derivatives(units: Array) -> tuple[Array, Array]:
        known, values = evaluation.known(units), evaluation.parameters(units)
        values |= {key: np.tile(draws, (len(units), 1, 1)) for key, draws in constant.items()}
        below, here, above = (
            kernel(values | {name: values[name] + move}, known)["log_density"][:, 0]
            for move in (-nudge, 0, nudge)
        )
        with np.errstate(invalid="ignore"):
            first, second = (above - below) / (2 * NUDGE), (2 * here - above - below) / NUDGE**2
        is_inside = np.isfinite(second)  # a nudge may leave the support
        return np.where(is_inside, first, 0).astype("f4"), np.where(is_inside, second, 0).mean(1)

    draws, curvature = map(np.concatenate, zip(*evaluation.each(derivatives), strict=True))
    return Scores(draws, curvature, model.weights)


def level_scores(
    model: Model, draws: Draws, predictor: Predictor, grouping: str, units: Scores, column: Array
) -> Scores:
    """By each level's own coefficient of a column, with that level's effects integrated out.

    Those effects absorb nearly all of it. `Scores.summed` would leave the rest to be
    found as the small difference of two noisy numbers.
    """
    terms = [e for e in model.effects_of(predictor) if e.design.grouping.name == grouping]
    rows = design_rows(predictor)
    codes, count = terms[0].codes[rows], len(terms[0].design.grouping)
    weights = np.where(rows < 0, 0, units.weights * column)
    sums = sparse.csr_array((weights, (codes, np.arange(len(rows)))), (count, len(rows)))
    sizes = np.maximum(sums @ column, 1e-300)[:, None]
    effect, variance = np.zeros((2, count, draws.count))
    for term in terms:
        slopes = predictor.placed.matrices.slopes[term.place][rows]
        typical = sums @ slopes / sizes / predictor.step
        effect += np.einsum("la,als->ls", typical, draws.effects[term.number])
        variance += (np.tensordot(typical, draws.root_of(term), axes=1) ** 2).sum(axis=1)
    curvature = (sums @ (column * units.curvature)).clip(0)[:, None]
    # Averaged, or a large score would vary with the SD, and that would pass for absorption.
    kept = (1 / (1 + curvature * variance)).mean(axis=1, keepdims=True)
    scores = (sums.astype("f4") @ units.draws + curvature * effect) * kept
    return Scores(scores, (curvature * kept)[:, 0], np.ones(count))


def design_rows(predictor: Predictor) -> Array:
    """For each unit, a row of the predictor's design, or -1 where the predictor has no part."""
    return np.asarray(predictor.placed.index.max(axis=1))
