"""The prior of the correlations among a block's working effects."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Real

import numpy as np

from hierlearn.errors import PriorError
from hierlearn.model.covariance import Covariance
from hierlearn.model.densities import Hyperparameter, validate
from hierlearn.priors import Prior
from hierlearn.resolution.user_priors import Choice

DEFAULT_CORRELATION = Prior("LKJ", eta=2)
WISHART_EXTRA_DEGREES = 3

type Pairs = Mapping[tuple[int, int], str]  # names, by (row, column) of the lower triangle


def with_wishart(covariance: Covariance, name: Callable[[int, int], str]) -> Covariance:
    """Unlike LKJ, it is the same for any choice of contrasts."""
    size = len(covariance.scales)
    degrees, entries = size + WISHART_EXTRA_DEGREES, {}
    for row, column in np.argwhere(np.tri(size)).tolist():
        free = int(degrees - row) if row == column else 0
        prior = Prior("ChiSquared", nu=free) if free else Prior("Normal", mu=0, sigma=1)
        entries[row, column] = Hyperparameter(name(row, column), prior, free)
    return replace(_with_entries(covariance, "wishart", entries), degrees=degrees)


def wishart_text(covariance: Covariance) -> str:
    return f"Wishart({covariance.degrees}, I/{covariance.degrees})"


def with_correlations(
    covariance: Covariance, pairs: Pairs, key: str, choice: Choice, strict: bool
) -> Covariance:
    """The effects that `pairs` names, all correlated with each other under one prior."""
    places: Sequence[int] = sorted({place for pair in pairs for place in pair})
    size = len(places)
    if not isinstance(choice, Prior):
        if not -1 / (size - 1) < choice < 1:
            raise PriorError(f"{key!r} can be fixed only between {-1 / (size - 1):g} and 1.")
        root = np.linalg.cholesky(np.where(np.eye(size), 1.0, choice))
        fixed = {(a, b): float(root[places.index(a), places.index(b)]) for a, b in pairs}
        fixed |= {(place, place): float(root[i, i] ** 2) for i, place in enumerate(places)}
        return replace(covariance, entries=covariance.entries | fixed)
    if choice.distribution == "LKJ":
        eta = choice.arguments.get("eta")
        if set(choice.arguments) != {"eta"} or not (isinstance(eta, Real) and 0 < float(eta) < 1e9):
            raise PriorError(
                f"The prior {choice} for {key!r} needs one argument, a positive 'eta'."
            )
        entries = {}
        for (row, column), name in pairs.items():
            shape = float(eta) + (size - 2 - places.index(column)) / 2
            prior = Prior("Beta", alpha=shape, beta=shape)
            entries[row, column] = Hyperparameter(f"vine({name})", prior, 0.5)
        return _with_entries(covariance, "lkj", entries)
    if size > 2:
        raise PriorError(f"The prior for {key!r} must be Prior('LKJ', eta=...) or a number.")
    try:
        validate(key, choice, *(-1, 1) if strict else ())
    except PriorError as error:
        raise PriorError(f"{error} A correlation's usual prior is Prior('LKJ', eta=2).") from None
    entries = {pair: Hyperparameter(name, choice, 0.0) for pair, name in pairs.items()}
    return _with_entries(covariance, "partial", entries)


def _with_entries(
    covariance: Covariance, shape: str, entries: Mapping[tuple[int, int], Hyperparameter]
) -> Covariance:
    every = {each.name: each for each in (*covariance.hyperparameters, *entries.values())}
    return replace(
        covariance,
        shape=shape,
        entries=covariance.entries | {place: each.name for place, each in entries.items()},
        hyperparameters=tuple(every.values()),
    )
