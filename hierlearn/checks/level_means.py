"""Checks that a variable has one slope within levels and between them (Mundlak 1978)."""

from collections.abc import Iterator
from itertools import compress

import numpy as np

from hierlearn.checks.amendments import AddedColumn, Amendment, unused_name
from hierlearn.checks.findings import Suspicion
from hierlearn.checks.influence import fixed_effect
from hierlearn.checks.inspection import Inspection
from hierlearn.checks.levels import levels_of
from hierlearn.design.syntax import column

NEEDED_P = 0.1


def level_means(fit: Inspection) -> Iterator[Suspicion]:
    """For each variable whose mean differs between levels, as it does within them."""
    first, table = fit.first, fit.model.training.table
    for level in levels_of(fit, first):
        group, scores = level.grouping.name, None
        for atom, columns in fit.main_effects():
            node, means = atom.variables[0], level.means(columns)
            # Centred, so that the intercept keeps its meaning.
            centred = means - np.average(columns, axis=0, weights=level.weights)
            differs = np.ptp(means[level.is_seen], axis=0) > 1e-9 * np.ptp(columns)
            if level.is_constant(columns) or not differs.any():
                continue
            labels = first.design.fixed.column_names(node, contrasted=True)
            added = tuple(
                AddedColumn(
                    unused_name(
                        f"mean_{node.label if len(labels) == 1 else label}_by_{group}", table
                    ),
                    f"the mean of {label} in each {group}",
                    values,
                    level.grouping,
                    node,
                )
                for label, values in compress(zip(labels, centred.T, strict=True), differs)
            )
            scores = scores or fit.level_scores(group, np.ones(len(level.codes)))
            yield Suspicion(
                f"{node.label} between {group}",
                f"The effect of {node.label} between the levels of {group}",
                " from that within them",
                Amendment(first.name, terms=tuple((column(x.name),) for x in added), columns=added),
                fixed_effect(fit.estimates, scores, means[:, differs]),
                NEEDED_P,
            )
