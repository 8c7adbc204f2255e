"""Checks for missing group terms: slopes, intercepts, and an effect for each row."""

from collections.abc import Iterator

import numpy as np

from hierlearn.checks.amendments import AddedColumn, Amendment, unused_name
from hierlearn.checks.findings import Suspicion
from hierlearn.checks.influence import Distortion, random_effect
from hierlearn.checks.inspection import Inspection
from hierlearn.checks.levels import Level
from hierlearn.checks.missing_slopes import Missing, groupings_of, missing_terms
from hierlearn.checks.scores import design_rows
from hierlearn.design.coding import Coding
from hierlearn.design.distinct import distinct_rows
from hierlearn.design.formula import GroupTerm, term_label
from hierlearn.design.predictor import Grouping
from hierlearn.design.syntax import column
from hierlearn.family import Rows
from hierlearn.limits import GROUP_COLUMNS
from hierlearn.model.predictor import Predictor

LEAST_SPARE_ROWS = 3  # beyond the coefficients; with fewer, only the prior would set a variance


def group_terms(fit: Inspection) -> Iterator[Suspicion]:
    """Each term's slopes in each grouping, and intercepts where a parameter with terms has none."""
    for predictor in fit.model.main_predictors:
        rows, full_name = fit.rows(predictor), predictor.parameter.full_name
        for missing in missing_terms(
            rows, rows.design.fixed.atoms, groupings_of(fit.model), everywhere=True
        ):
            group, name = missing.group, missing.grouping.name
            if not fit.is_of_units((*group.terms[0], *group.factors)):
                continue
            subject, claim = predictor.name, f"The parameter {predictor.name}"
            if missing.slope:
                subject = full_name(term_label(missing.slope))
                claim = f"The effect of {subject}"
            yield Suspicion(
                f"{subject} by {name}",
                claim,
                f" between the levels of {name}",
                Amendment(predictor.name, group=group, written=missing.written),
                _tested(fit, predictor, missing),
            )


def _tested(fit: Inspection, predictor: Predictor, missing: Missing) -> Distortion:
    scope, group, units = fit.rows(predictor).scope, missing.group, fit.scores(predictor.name)
    columns = fit.by_unit(predictor, Coding.learn(group.terms, scope, GROUP_COLUMNS).matrix(scope))
    grouping = Grouping.learn(group.factors, scope)
    codes = fit.by_unit(predictor, grouping.encode(scope))
    if group.terms != ((),):  # intercepts would absorb the rest
        columns = Level(grouping, codes, units.weights * (design_rows(predictor) >= 0)).departures(
            columns
        )
    fourths = (columns**4).sum(axis=1)
    return random_effect(fit.estimates, units, units.summed(columns, codes), fourths)


def overdispersion(fit: Inspection) -> Iterator[Suspicion]:
    """Where the distribution has no free spread, the rows may vary more than it allows."""
    model, training, first = fit.model, fit.model.training, fit.first
    family, table = model.family, training.table
    if len(table) < len(first.design.fixed) + LEAST_SPARE_ROWS:
        return
    if family.overdispersed() is not None:
        amendment = Amendment(first.name)
    elif (family.response.context(table)["trials"] > 1).any() and not _has_row_effect(fit):
        name = unused_name("row", table)
        numbers = AddedColumn(name, "the number of each row", np.arange(len(table)))
        group = GroupTerm(((),), (column(name),), correlated=True)
        amendment = Amendment(first.name, group=group, columns=(numbers,))
    else:
        return
    if isinstance(training.units, Rows):
        units = fit.scores(first.name)
        distortion = random_effect(fit.estimates, units, units, np.ones(len(units.weights)))
        how = " between rows, beyond chance,"
        yield Suspicion("overdispersion", "The response", how, amendment, distortion)


def _has_row_effect(fit: Inspection) -> bool:
    """Whether a grouping has one row a level, or one for each condition, which its slopes cover."""
    rows = fit.rows(fit.first)
    levels = rows.design.fixed.levels
    conditions = [each.encode(rows.scope.labels(node)) for node, each in levels.items()]
    return any(
        len(distinct_rows([codes, *conditions])[1]) == len(codes) for codes in rows.matrices.codes
    )
