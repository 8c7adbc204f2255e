"""The prior of one block's covariance, built from independent scalars.

LKJ is a Beta for each partial correlation and Wishart is Bartlett's decomposition, so every
density here is one of PyMC's and integrates to one.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import combinations
from numbers import Real
from typing import Any

import numpy as np

from hierlearn.design.formula import term_label
from hierlearn.design.predictor import Block
from hierlearn.engine.values import Array
from hierlearn.errors import PriorError
from hierlearn.family import Parameter
from hierlearn.graph.centring import Centred
from hierlearn.graph.densities import Hyperparameter, validate
from hierlearn.graph.prior_book import Choice, PriorBook
from hierlearn.priors import Prior, half_t

DEFAULT_CORRELATION = Prior("LKJ", eta=2)
WISHART_EXTRA_DEGREES = 3


def sd_name(parameter: Parameter, block: Block, effect: str) -> str:
    return parameter.spell(f"sd({effect}|{block.grouping.name})")


def correlation_names(parameter: Parameter, block: Block) -> dict[tuple[int, int], str]:
    """By (row, column) of the lower triangle."""
    names = block.coding.names
    pairs = combinations(range(len(names)), 2) if block.correlated else ()
    return {
        (b, a): parameter.spell(f"cor({names[a]},{names[b]}|{block.grouping.name})")
        for a, b in pairs
    }


@dataclass
class Covariance:
    """Reported effects are `basis` @ working effects, whose covariance factor is `factor`.

    `scales` and `entries` hold numbers or names of hyperparameters. `shape` says what the
    entries are: "partial" correlations, the same stretched to (0, 1) for "lkj", Bartlett's
    "wishart" variates, or a "fixed" factor. Diagonal entries are squares.
    """

    basis: Array
    scales: list[str | float] = field(default_factory=list)
    shape: str = "fixed"
    entries: dict[tuple[int, int], str | float] = field(default_factory=dict)
    hyperparameters: list[Hyperparameter] = field(default_factory=list)
    is_g: bool = False

    def factor(self, values: Mapping[str, Any], sigma: Any) -> Array:
        """The lower Cholesky factor, as objects: Values, tensors or arrays of draws."""

        def known(entry: str | float) -> Any:
            return values[entry] if isinstance(entry, str) else entry

        size = len(self.scales)
        factor = np.full((size, size), 0.0, dtype=object)
        for row, name in enumerate(self.scales):
            scale = known(name) ** 0.5 * sigma if self.is_g else known(name)
            if self.shape == "wishart":
                scale = scale / math.sqrt(size + WISHART_EXTRA_DEGREES)
            for column in range(row):
                if (row, column) not in self.entries:
                    continue
                entry = known(self.entries[row, column])
                entry = 2 * entry - 1 if self.shape == "lkj" else entry
                factor[row, column] = scale * entry
                if self.shape in ("partial", "lkj"):
                    scale = scale * ((1 - entry) * (1 + entry)) ** 0.5
            factor[row, row] = scale * known(self.entries.get((row, row), 1.0)) ** 0.5
        return factor

    def add(self, name: str, choice: Choice, guess: float) -> str | float:
        """Make a hyperparameter, unless the choice is a number or it is already made."""
        if not isinstance(choice, Prior):
            return choice
        if all(known.name != name for known in self.hyperparameters):
            self.hyperparameters.append(Hyperparameter(name, choice, guess))
        return name


def choose_covariance(
    parameter: Parameter, block: Block, centred: Centred, shares: Array, book: PriorBook
) -> Covariance:
    """The user's priors in reported coding or, if there are none, the default."""
    coding, group = block.coding, block.grouping.name
    if book.is_jzs:
        return _jzs(parameter, block, book)
    given = [
        book.get(
            *(sd_name(parameter, block, n) for n in (coding.names[i], term_label(term))),
            positive=True,
        )
        for term, span in coding.spans.items()
        for i in span
    ]
    key = parameter.spell(f"cor({group})")
    pairs = list(correlation_names(parameter, block).values())
    correlation = book.unchecked(*pairs[: len(pairs) == 1], key) if pairs else None
    if correlation is None and block.correlated and all(choice is None for choice in given):
        return _balanced(parameter, block, centred, shares, book)
    covariance = Covariance(np.eye(len(coding)))
    sizes = np.sqrt(shares @ (centred.columns @ centred.from_reported) ** 2)
    for effect, size, choice in zip(coding.names, sizes, given, strict=True):
        name, unit = sd_name(parameter, block, effect), parameter.priors.unit / (size or 1.0)
        prior = half_t(unit) if choice is None else choice
        covariance.scales.append(covariance.add(name, prior, unit / 2))
        book.record(name, prior, user=choice is not None)
    if pairs:
        key, prior = correlation or (key, DEFAULT_CORRELATION)
        _correlate(covariance, parameter, block, key, prior)
        book.record(key, prior, user=correlation is not None)
    return covariance


def _jzs(parameter: Parameter, block: Block, book: PriorBook) -> Covariance:
    if block.coding.names != ["Intercept"]:
        raise PriorError(
            f"priors='jzs' covers group intercepts only, but {block.grouping.name!r} has slopes. "
            f"Write them as BayesFactor does, (1|{block.grouping.name}:condition), or use the "
            "default priors."
        )
    covariance = Covariance(np.eye(1), is_g=True)
    prior = Prior("InverseGamma", alpha=0.5, beta=0.5)
    covariance.scales.append(covariance.add(f"g(Intercept|{block.grouping.name})", prior, 1.0))
    book.record(sd_name(parameter, block, "Intercept"), f"sqrt(g) sigma, g ~ {prior}", user=False)
    return covariance


def _balanced(
    parameter: Parameter, block: Block, centred: Centred, shares: Array, book: PriorBook
) -> Covariance:
    """Scales and correlations on centred numbers and sum-to-zero contrasts."""
    coding, group = block.coding, block.grouping.name
    covariance = Covariance(np.linalg.inv(centred.from_reported))
    on = "centred numbers and sum-to-zero contrasts"
    has_contrasts = False
    # Two blocks of one group may span the same atom, but never share a column's name.
    within = "" if coding.names[0] == "Intercept" else f" with {coding.names[0]}"
    for atom in coding.atoms:
        contrasts = coding.contrast_of(atom)
        has_contrasts |= bool(contrasts.any())
        # The columns of poly() or bs() each get a scale, which their contrasts share.
        numbers = np.array([(contrasts[:i] == c).sum() for i, c in enumerate(contrasts)])
        squares = shares @ centred.columns[:, atom.span.start : atom.span.stop] ** 2
        for place, number in enumerate(numbers):
            label = f"{atom.label}[{number + 1}]" if numbers.any() else atom.label
            size = math.sqrt(squares[numbers == number].mean())
            floor = centred.sizes[atom.span[place]]
            unit = parameter.priors.unit / (size if size > 1e-7 * floor else floor)
            name = parameter.spell(f"scale({label}{within}|{group})")
            if name not in covariance.scales:
                book.record(sd_name(parameter, block, label), half_t(unit), on, user=False)
            covariance.scales.append(covariance.add(name, half_t(unit), unit / 2))
    key = parameter.spell(f"cor({group})")
    if not has_contrasts:
        _correlate(covariance, parameter, block, key, DEFAULT_CORRELATION)
        book.record(key, DEFAULT_CORRELATION, on, user=False)
        return covariance
    covariance.shape, degrees = "wishart", len(coding) + WISHART_EXTRA_DEGREES
    for row, column in np.argwhere(np.tri(len(coding))).tolist():
        free = int(degrees - row) if row == column else 0
        prior = Prior("ChiSquared", nu=free) if free else Prior("Normal", mu=0, sigma=1)
        name = parameter.spell(f"bartlett({coding.names[column]},{coding.names[row]}|{group})")
        covariance.entries[row, column] = covariance.add(name, prior, free)
    book.record(key, f"Wishart({degrees}, I/{degrees})", on, user=False)
    return covariance


def _correlate(
    covariance: Covariance, parameter: Parameter, block: Block, key: str, choice: Choice
) -> None:
    size, names = len(block.coding), correlation_names(parameter, block)
    if not isinstance(choice, Prior):
        if not -1 / (size - 1) < choice < 1:
            raise PriorError(f"{key!r} can be fixed only between {-1 / (size - 1):g} and 1.")
        factor = np.linalg.cholesky(np.where(np.eye(size), 1.0, choice))
        covariance.entries = {place: float(factor[place]) for place in names}
        covariance.entries |= {(i, i): float(factor[i, i] ** 2) for i in range(size)}
    elif choice.distribution in ("LKJ", "LKJCorr"):
        eta = choice.arguments.get("eta")
        if set(choice.arguments) != {"eta"} or not (isinstance(eta, Real) and 0 < float(eta) < 1e9):
            raise PriorError(
                f"The prior {choice} for {key!r} needs one argument, a positive 'eta'."
            )
        covariance.shape = "lkj"
        for (row, column), name in names.items():
            shape = float(eta) + (size - 2 - column) / 2
            prior = Prior("Beta", alpha=shape, beta=shape)
            covariance.entries[row, column] = covariance.add(f"vine({name})", prior, 0.5)
    elif size == 2:
        try:
            validate(key, choice, -1, 1)
        except PriorError as error:
            raise PriorError(
                f"{error} A correlation's usual prior is Prior('LKJ', eta=2)."
            ) from None
        covariance.shape = "partial"
        covariance.entries[1, 0] = covariance.add(names[1, 0], choice, 0.0)
    else:
        raise PriorError(f"The prior for {key!r} must be Prior('LKJ', eta=...) or a number.")
