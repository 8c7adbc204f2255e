"""Joins the group terms of different parameters that share a tag into one covariance block."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from hierlearn.design.expressions import Scope
from hierlearn.design.predictor import Grouping
from hierlearn.errors import FormulaError, PriorError
from hierlearn.model.covariance import Covariance, correlation_names
from hierlearn.model.training import Training
from hierlearn.resolution.correlations import (
    DEFAULT_CORRELATION,
    wishart_text,
    with_correlations,
    with_wishart,
)
from hierlearn.resolution.covariances import CovarianceBuilder, default_scales
from hierlearn.resolution.rows import ParameterRows
from hierlearn.resolution.user_priors import UserPriors

type Member = tuple[str, int]  # a parameter's name, and a place among its group terms


def joined_terms(rows: Mapping[str, ParameterRows], user_priors: UserPriors) -> list[list[Member]]:
    """The members of each block that spans parameters."""
    tagged: dict[Any, list[Member]] = defaultdict(list)
    for name, each in rows.items():
        for place, written in enumerate(each.design.formula.groups):
            if written.tag is None:
                continue
            members = tagged[written.tag, frozenset(written.factors)]
            if any(other == name for other, _ in members):
                raise FormulaError(
                    f"The formula for {name} has two terms like {written.text}. Write them as one."
                )
            members.append((name, place))
    blocks = (
        [(name, place) for name, place in members if not _is_apart(rows[name], place, user_priors)]
        for members in tagged.values()
        if len(members) > 1
    )
    return [members for members in blocks if len(members) > 1]


def _is_apart(rows: ParameterRows, place: int, user_priors: UserPriors) -> bool:
    """A prior on one parameter's own correlations has no meaning inside a larger block."""
    design, written = rows.design.groups[place], rows.design.formula.groups[place]
    joint, pairs = f"cor({design.grouping.name})", correlation_names(rows.parameter, design)
    keys = [*pairs.values()][: len(pairs) == 1] + [rows.parameter.full_name(joint)] * bool(pairs)
    given = user_priors.unchecked(*(key for key in keys if key != joint))
    if given and isinstance(written.tag, str):
        raise PriorError(
            f"{written.text} is correlated with other parameters' effects, so {given[0]!r} cannot "
            f"have a prior of its own. Give one for {joint!r}, or take the tag out."
        )
    return given is not None


def with_shared_levels(
    rows: Mapping[str, ParameterRows], members: Sequence[Member], training: Training
) -> dict[str, ParameterRows]:
    """Each member knows every level that any of them sees."""
    first, place = members[0]
    seen = np.unique(np.concatenate([rows[name].positions for name, _ in members]))
    factors = rows[first].design.groups[place].grouping.factors
    grouping = Grouping.learn(factors, Scope(training.table.iloc[seen]))
    return {name: rows[name].with_grouping(place, grouping) for name, place in members}


def choose_joint_covariance(
    rows: Mapping[str, ParameterRows], members: Sequence[Member], user_priors: UserPriors
) -> Covariance:
    """Each member's own scales, and one prior for all correlations."""
    builders = [
        CovarianceBuilder(rows[name], place, user_priors, is_alone=False) for name, place in members
    ]
    group = builders[0].design.grouping.name
    names = [b.parameter.full_name(name) for b in builders for name in b.design.coding.names]
    lone = [f"cor({names[0]},{names[1]}|{group})"] * (len(names) == 2)
    given = user_priors.unchecked(*lone, f"cor({group})")
    is_reported = given is not None or any(builder.any_given for builder in builders)
    parts = [b.as_reported() if is_reported else default_scales(b) for b in builders]
    covariance = Covariance(
        tuple(members),
        block_diag(*(part.basis for part in parts)),
        tuple(scale for part in parts for scale in part.scales),
        "fixed",
        {},
        tuple(each for part in parts for each in part.hyperparameters),
    )
    key, choice = given or (f"cor({group})", DEFAULT_CORRELATION)
    on = "all parameters' effects together"
    is_full = all(rows[name].design.formula.groups[place].correlated for name, place in members)
    if is_full and any(len({*builder.labels}) < len(builder.labels) for builder in builders):
        covariance = with_wishart(
            covariance, lambda a, b: f"bartlett({names[b]},{names[a]}|{group})"
        )
        user_priors.record(key, wishart_text(covariance), on, user=False)
        return covariance
    if not is_full:
        names = [b.parameter.full_name(label) for b in builders for label in b.labels]
        on = "the same effect in different parameters"
    for places in [range(len(names))] if is_full else _counterparts(builders):
        pairs = {(b, a): f"cor({names[a]},{names[b]}|{group})" for a, b in combinations(places, 2)}
        covariance = with_correlations(covariance, pairs, key, choice, user_priors.strict)
    user_priors.record(key, choice, on, user=given is not None)
    return covariance


def _counterparts(builders: Sequence[CovarianceBuilder]) -> list[list[int]]:
    """Under ||, an effect is correlated only with the same effect in other parameters."""
    places: dict[tuple[str, int], list[int]] = defaultdict(list)
    place = 0
    for builder in builders:
        seen: Counter[str] = Counter()
        for label in builder.labels:
            places[label, seen[label]].append(place)
            seen[label] += 1
            place += 1
    return [each for each in places.values() if len(each) > 1]
