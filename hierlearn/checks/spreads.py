"""Checks that the noise, and the groups' own effects, are equally spread in all conditions."""

import math
from collections.abc import Iterator

import numpy as np

from hierlearn.arrays import Array
from hierlearn.checks.amendments import Amendment
from hierlearn.checks.findings import Suspicion
from hierlearn.checks.influence import (
    MEAN_RESPONSE,
    Distortion,
    fixed_effect,
    random_effect,
    regression_p,
    unequal_variance,
)
from hierlearn.checks.inspection import Inspection
from hierlearn.checks.levels import Level, levels_of
from hierlearn.checks.missing_slopes import GroupRows
from hierlearn.design.formula import Formula, GroupTerm, Term, columns_of, term_label
from hierlearn.design.syntax import Node, call
from hierlearn.resolution.centring import two_values

NEEDED_P = 0.1
LEAST_ROWS = 5  # from which a level's spread can be told
NOTABLE_SD = 0.1  # of the log of the levels' spreads


def _spread_formula(fit: Inspection) -> Formula:
    return fit.model.training.formulas.get(str(fit.model.family.spread), Formula(((),)))


def _sources_of_noise(fit: Inspection) -> Iterator[tuple[Term, Array]]:
    """The main formula's variables, its factors' interactions, and how extreme each number is."""
    for atom, columns in (*fit.main_effects(), *fit.interactions()):
        if len(atom.factors) == 1:  # a rare level goes with the commonest
            levels = np.column_stack([1 - columns.sum(axis=1), columns])
            counts = fit.model.weights @ levels
            columns = levels[
                :, (counts >= LEAST_ROWS) & (np.arange(len(counts)) != counts.argmax())
            ]
        if columns.size:
            yield atom.variables, columns
        if atom.numerics and columns.shape[1] == 1 and not two_values(columns):
            scaled = call("scale", atom.variables[0])
            yield (
                (call("abs", scaled),),
                np.abs(columns - np.average(columns, 0, fit.model.weights)),
            )


def noise(fit: Inspection) -> Iterator[Suspicion]:
    """The rows' spread may depend on the terms of the main formula."""
    if (spread := fit.model.family.spread) is None:
        return
    known = [{*columns_of(term)} for term in _spread_formula(fit).terms]
    for term, columns in _sources_of_noise(fit):
        if any({*columns_of(term)} <= each for each in known):
            continue
        moved = fixed_effect(fit.estimates, fit.scores(spread), columns)
        widths = unequal_variance(fit.estimates, fit.scores(fit.first.name), columns).widths
        # Unequal noise biases no coefficient of a normal model. It only makes the intervals wrong.
        biases = moved.shifts * (not fit.model.family.is_normal)
        shifts = np.hypot(biases, _shifts_of_logged_means(fit, columns, moved.size))
        yield Suspicion(
            f"{spread} by {term_label(term)}",
            f"The noise ({spread})",
            f" with {term_label(term)}",
            Amendment(spread, terms=(term,)),
            Distortion(
                _levene_p(fit, spread, columns), math.exp(min(moved.size, 9)), widths, shifts
            ),
            NEEDED_P,
        )


def _levene_p(fit: Inspection, spread: str, columns: Array) -> float:
    """People differ in their noise, so a trait of theirs is tested on one value a person."""
    units = fit.scores(spread)
    ps = [regression_p(units.mean, columns, units.weights)]
    for level in levels_of(fit, fit.first):
        if level.is_constant(columns):
            means = level.means(np.column_stack([units.mean, columns]))
            ps.append(regression_p(means[:, 0], means[:, 1:], 1.0 * level.is_seen))
    return max(ps)


def _shifts_of_logged_means(fit: Inspection, columns: Array, size: float) -> Array:
    """A lognormal's mean has half its variance in the exponent, whatever the coefficients are."""
    shifts, sds = np.zeros(len(fit.estimates.each)), fit.draws.scalars
    family, outputs = fit.model.family, fit.model.graph("distribution").outputs
    if family.response.has_log_scale and "sd" in outputs and (spread := family.spread) in sds:
        coefficients = fit.posterior.draws.coefficients[fit.first.name]
        fixed = fit.by_unit(fit.first, fit.first.placed.matrices.fixed)
        leading = columns[:, 0] - columns[:, 0].mean()
        step = np.ptp(leading) * leading @ fixed / (leading @ leading)
        error = max(float((step @ coefficients).std()), 1e-300)
        place = fit.estimates.each.index(MEAN_RESPONSE)
        shifts[place] = size * sds[str(spread)].mean() ** 2 / error
    return shifts


def group_sds(fit: Inspection) -> Iterator[Suspicion]:
    """Patients may differ from each other more than controls do, in means or in effects."""
    first, groups = fit.first, fit.first.design.formula.groups
    for level in levels_of(fit, first):
        name, factors = level.grouping.name, level.grouping.factors
        own = [group for group in groups if group.factors == factors]
        for atom, columns in fit.main_effects():
            node = atom.variables[0]
            has_it = any(node in term for group in own for term in group.terms)
            if has_it or not (atom.factors and level.is_constant(columns)):
                continue
            for effect, added, values in _effects_compared(fit, level, node):
                group = GroupTerm(((node, *added),), factors, correlated=False)
                alone = next((each for each in own if each.terms == ((),) and not effect), None)
                scores = fit.level_scores(name, values)
                yield Suspicion(
                    f"sd({term_label(effect)}|{name}) by {node.label}",
                    f"The SD of the {f'effects of {term_label(effect)} in the ' * bool(effect)}"
                    f"levels of {name}",
                    f" with {node.label}",
                    Amendment(first.name, group=group, replaces=alone),
                    unequal_variance(fit.estimates, scores, level.means(columns)),
                    NEEDED_P,
                )


def _effects_compared(
    fit: Inspection, level: Level, factor: Node
) -> Iterator[tuple[Term, Term, Array]]:
    """The intercept and the slopes that interact with a factor: as written, centred, by unit."""
    yield (), (), np.ones(len(level.codes))
    rows = fit.rows(fit.first)
    place = [group.grouping.name for group in rows.design.groups].index(level.grouping.name)
    inside = GroupRows(rows, rows.matrices.codes[place])
    terms = [{*atom.variables} for atom in rows.design.fixed.atoms]
    for atom, columns in fit.main_effects():
        slope = atom.variables
        if columns.shape[1] > 1 or {factor, *slope} not in terms:
            continue
        if inside.varies(slope[0]) and inside.is_replicated(slope):
            added = inside.term(level.grouping.factors, slope).terms[0]
            yield slope, added, level.departures(columns)[:, 0]


def own_noise(fit: Inspection, level: Level) -> Amendment | None:
    """A spread for each level, if they differ. That passes for differences in their effects."""
    spread, factors = fit.model.family.spread, level.grouping.factors
    if spread is None or any(group.factors == factors for group in _spread_formula(fit).groups):
        return None
    units, ones = fit.scores(spread), np.ones(len(level.codes))
    found = random_effect(fit.estimates, units, units.summed(ones[:, None], level.codes), ones)
    if found.p > NEEDED_P or found.size < NOTABLE_SD:
        return None
    return Amendment(spread, group=GroupTerm(((),), factors, correlated=True))
