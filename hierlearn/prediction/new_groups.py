"""Gives each group that a table names, but the fit never saw, an effect of its own in each draw."""

import math
import zlib
from dataclasses import replace

import numpy as np
import pandas as pd

from hierlearn import limits
from hierlearn.arrays import Array, PandasSeries
from hierlearn.design.labels import Levels, identity, tidy
from hierlearn.design.predictor import Grouping
from hierlearn.errors import DataError, listing
from hierlearn.model.effects import CovarianceBlock
from hierlearn.prediction.population import Population


def with_new_groups(population: Population, table: pd.DataFrame) -> Population:
    """The population that also knows the table's groups. Rows without an id stay unknown."""
    if population.effects_mode != "fitted":
        return population
    model, effects = population.model, list(population.draws.effects)
    groups = {predictor.name: list(predictor.design.groups) for predictor in model.predictors}
    for block in model.covariance_blocks:
        if block.members[0].number in population.forgotten:
            continue
        grouping = _extended(block, table)
        if len(grouping) == len(block.grouping):
            continue
        variates = _variates(population, block, grouping)
        for member in block.members:
            root = population.draws.root_of(member)
            if population.steady:
                sds = np.sqrt((root**2).sum(axis=1, keepdims=True))
                root = root * np.median(sds, axis=-1, keepdims=True) / np.maximum(sds, 1e-300)
            drawn = np.einsum("abs,jbs->ajs", root, variates)
            effects[member.number] = np.concatenate([effects[member.number], drawn], axis=1)
            groups[member.predictor.name][member.place] = replace(member.design, grouping=grouping)
    predictors = tuple(
        replace(each, design=replace(each.design, groups=tuple(groups[each.name])))
        for each in model.predictors
    )
    model, draws = replace(model, predictors=predictors), replace(population.draws, effects=effects)
    return replace(population, model=model, draws=draws)


def _extended(block: CovarianceBlock, table: pd.DataFrame) -> Grouping:
    """The block's grouping, followed by the table's new groups."""
    grouping, design = block.grouping, block.members[0].predictor.design
    columns = [name for factor in grouping.factors for name in factor.columns]
    if not len(named := table.dropna(subset=columns)):
        return grouping
    scope = design.scope(named)
    levels = tuple(
        map(_with_labels, grouping.levels, map(scope.labels, grouping.factors), strict=True)
    )
    codes = np.array(
        list(map(Levels.encode, levels, map(scope.labels, grouping.factors), strict=True))
    )
    combinations = pd.DataFrame(np.hstack([grouping.combinations, codes]).T).drop_duplicates()
    return Grouping(grouping.factors, levels, combinations.to_numpy().T)


def _with_labels(levels: Levels, values: PandasSeries) -> Levels:
    is_new = levels.encode(values) >= len(levels)
    new = tuple(map(tidy, values[is_new].unique()))
    if is_new.all():
        raise DataError(
            f"The fit knows none of the labels of {levels.name!r} in data, such as "
            f"{listing(new, 3)}. Its own are {listing(levels.labels, 3)}. Spell them alike or, "
            'for a population of other groups, pass effects="average" or drop that column.'
        )
    return Levels(levels.name, levels.labels + new)


def _variates(population: Population, block: CovarianceBlock, grouping: Grouping) -> Array:
    """New groups by columns by draws. A group's depend on its label, and not on the other rows."""
    shape, number = (len(block.positions), population.draws.count), block.members[0].number
    labels = list(zip(*grouping.components, strict=True))[len(block.grouping) :]
    remedy = 'Pass fewer groups, or effects="average".'
    limits.check_stored(len(labels) * math.prod(shape), f"New levels of {grouping.name!r}", remedy)
    keys = (zlib.crc32(str([str(identity(part)) for part in label]).encode()) for label in labels)
    streams = (np.random.default_rng([population.seed, number, key]) for key in keys)
    return np.array([rng.standard_normal(shape) for rng in streams])
