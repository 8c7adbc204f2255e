"""A fit as the checks look at it: some of its draws, their scores, and what it reports."""

from collections.abc import Iterator
from functools import cache, cached_property, partial
from itertools import groupby
from operator import itemgetter

import numpy as np

from hierlearn.arrays import Array
from hierlearn.checks.influence import MEAN_RESPONSE, Estimate, Estimates
from hierlearn.checks.scores import Scores, design_rows, level_scores, unit_scores
from hierlearn.design.coding import Atom
from hierlearn.design.formula import Term, columns_of
from hierlearn.design.labels import tidy
from hierlearn.family.predictive_check import MOST_LEVELS
from hierlearn.model.draws import Draws
from hierlearn.model.predictor import Predictor
from hierlearn.prediction.population import Population
from hierlearn.resolution.coefficients import centred_terms
from hierlearn.resolution.rows import ParameterRows
from hierlearn.sampling.posterior import Posterior

MOST_SCORES = 2_500_000  # units times draws, which takes about a tenth of a second
LEAST_DRAWS, MOST_DRAWS = 48, 400


class Inspection:
    """Everything is computed when first asked for, and then kept."""

    def __init__(self, posterior: Posterior) -> None:
        self.posterior, self.model = posterior, posterior.model
        count = np.clip(MOST_SCORES // self.model.layout.rows.size, LEAST_DRAWS, MOST_DRAWS)
        self.draws = posterior.draws.thinned(int(count))
        self.first = self.model.main_predictors[0]
        self.rows, self.scores = cache(partial(ParameterRows.of, self.model)), cache(self._scores)
        self.centred = cache(lambda predictor: centred_terms(self.rows(predictor), is_jzs=False))

    def _scores(self, name: str) -> Scores:
        population = Population(self.model, self.draws, 0, n_jobs=self.posterior.settings.n_jobs)
        return unit_scores(population, name)

    def level_scores(self, grouping: str, column: Array) -> Scores:
        """By each level's own coefficient of a column in the first predictor."""
        units = self.scores(self.first.name)
        return level_scores(self.model, self.draws, self.first, grouping, units, column)

    def by_unit(self, predictor: Predictor, values: Array) -> Array:
        """From rows of the predictor's design to units. It is 0 where the predictor has no part."""
        rows = design_rows(predictor)
        return np.asarray((values[rows].T * (rows >= 0)).T)

    def is_of_units(self, nodes: Term) -> bool:
        """Whether some variables are constant within each unit, as a series' trial is not."""
        units, table = self.model.training.units, self.model.training.table
        return not any(units.varies(table, name) for name in columns_of(nodes))

    def main_effects(self) -> Iterator[tuple[Atom, Array]]:
        """Each single variable of the first predictor that has few columns, with those by unit."""
        rows = self.rows(self.first)
        coding = rows.design.fixed
        for atom in coding.atoms:
            is_narrow = len(atom.variables) == 1 and len(atom.span) < MOST_LEVELS
            if not (is_narrow and self.is_of_units(atom.variables)):
                continue
            if (node := atom.variables[0]) in coding.levels:
                levels = coding.levels[node]
                columns = np.eye(len(levels))[levels.encode(rows.scope.labels(node)), 1:]
            else:
                columns = rows.scope.numbers(node)
            yield atom, self.by_unit(self.first, columns)

    def interactions(self) -> Iterator[tuple[Atom, Array]]:
        """The same for each interaction of factors."""
        for atom in self.first.design.fixed.atoms:
            is_narrow = len(atom.factors) > 1 and len(atom.span) < MOST_LEVELS
            if is_narrow and not atom.numerics and self.is_of_units(atom.variables):
                columns = self.centred(self.first).columns[:, atom.places]
                yield atom, self.by_unit(self.first, columns)

    @cached_property
    def estimates(self) -> Estimates:
        """Each predictor's coefficients and average effects, and the first one's means."""
        predictors = [each for each in self.model.main_predictors if len(each.design.fixed)]
        listed = [(each, *pair) for each in predictors for pair in self._effects(each)]
        listed += [(self.first, *pair) for pair in self._means()]
        blocks = [
            (each.name, np.array([x[2] for x in rows]))
            for each, rows in groupby(listed, itemgetter(0))
        ]

        def values(draws: Draws) -> Array:
            return np.vstack([matrix @ draws.coefficients[name] for name, matrix in blocks])

        everything = values(self.posterior.draws)
        sds = everything.std(axis=1, keepdims=True)
        is_free = sds > 1e-10 * np.abs(everything[:, :1])
        draws = values(self.draws) * is_free / np.where(is_free, sds, 1)
        return Estimates([estimate for _, estimate, _ in listed], draws)

    def _effects(self, predictor: Predictor) -> Iterator[tuple[Estimate, Array]]:
        """Each with its weights on the coefficients."""
        coding, full_name = predictor.design.fixed, predictor.parameter.full_name
        names, identity = predictor.coefficient_names, np.eye(len(coding))
        columns = {term: frozenset(columns_of(term)) for term in coding.spans}
        for term, own in columns.items():
            moderators = frozenset[str]().union(*(x - own for x in columns.values() if own < x))
            for place in coding.spans[term]:
                yield (
                    Estimate(names[place], own, (predictor.name, term), moderators),
                    identity[place],
                )
        for atom in coding.atoms:
            name = "the effect of " * bool(atom.variables) + full_name(atom.label)
            owner = predictor.name, atom.term if atom.variables else ()
            for weights in self.centred(predictor).from_reported[atom.places]:
                yield Estimate(name, frozenset(columns_of(atom.variables)), owner), weights

    def _means(self) -> Iterator[tuple[Estimate, Array]]:
        rows = self.rows(self.first)
        coding = rows.design.fixed
        for node, levels in coding.levels.items():
            if len(levels) <= MOST_LEVELS:
                shares = np.eye(len(levels))[levels.encode(rows.scope.labels(node))].T * rows.shares
                for label, weights in zip(levels.labels, shares @ rows.matrices.fixed, strict=True):
                    name = f"the mean where {node.label} is {tidy(label)}"
                    yield Estimate(name, frozenset(node.columns)), weights
        yield MEAN_RESPONSE, np.zeros(len(coding))
