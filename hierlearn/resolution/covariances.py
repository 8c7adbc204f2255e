"""Chooses the prior of one group term's covariance."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag, helmert

from hierlearn.arrays import Array
from hierlearn.design.coding import Atom, Coding
from hierlearn.design.formula import Term, term_label
from hierlearn.design.syntax import Node
from hierlearn.errors import PriorError
from hierlearn.model.covariance import Covariance, correlation_names, sd_name
from hierlearn.model.densities import Hyperparameter
from hierlearn.priors import Prior, half_t
from hierlearn.resolution.centring import Centred
from hierlearn.resolution.correlations import (
    DEFAULT_CORRELATION,
    wishart_text,
    with_correlations,
    with_wishart,
)
from hierlearn.resolution.rows import ParameterRows
from hierlearn.resolution.user_priors import Choice, UserPriors


class CovarianceBuilder:
    """Collects the priors of one group term, and records them in `user_priors`.

    Unless the term `is_alone` in its block, its correlations are left out.
    """

    def __init__(
        self, rows: ParameterRows, place: int, user_priors: UserPriors, is_alone: bool = True
    ) -> None:
        self.rows, self.place, self.user_priors = rows, place, user_priors
        self.parameter, self.design = rows.parameter, rows.design.groups[place]
        self.slopes = rows.matrices.slopes[place]
        self.key = self.parameter.full_name(f"cor({self.design.grouping.name})")
        self.scales: list[str | float] = []
        self.labels: Sequence[str] = self.design.coding.names  # of the working effects
        self.hyperparameters: dict[str, Hyperparameter] = {}
        self.given_sds = [
            user_priors.get(
                *(self._sd(name) for name in (self.design.coding.names[i], term_label(term))),
                positive=True,
            )
            for term, span in self.design.coding.spans.items()
            for i in span
        ]
        self.pairs = correlation_names(self.parameter, self.design) if is_alone else {}
        pairs = list(self.pairs.values())
        self.given_correlation = (
            user_priors.unchecked(*pairs[: len(pairs) == 1], self.key) if pairs else None
        )

    @property
    def any_given(self) -> bool:
        return any(choice is not None for choice in (self.given_correlation, *self.given_sds))

    def _sd(self, effect: str) -> str:
        return sd_name(self.parameter, self.design, effect)

    def _add(self, name: str, choice: Choice, guess: float) -> str | float:
        """Make a hyperparameter, unless the choice is a number or it is already made."""
        if not isinstance(choice, Prior):
            return choice
        self.hyperparameters.setdefault(name, Hyperparameter(name, choice, guess))
        return name

    def _finish(self, basis: Array, is_g: bool = False) -> Covariance:
        members, every = ((self.parameter.name, self.place),), tuple(self.hyperparameters.values())
        return Covariance(members, basis, tuple(self.scales), "fixed", {}, every, is_g=is_g)

    def _correlated(self, basis: Array, on: str = "as reported") -> Covariance:
        if not self.pairs:
            return self._finish(basis)
        key, prior = self.given_correlation or (self.key, DEFAULT_CORRELATION)
        self.user_priors.record(key, prior, on, user=self.given_correlation is not None)
        return with_correlations(
            self._finish(basis), self.pairs, key, prior, self.user_priors.strict
        )

    def as_reported(self) -> Covariance:
        """A prior for each reported SD, and one for their correlations."""
        names, sizes = self.design.coding.names, np.sqrt(self.rows.shares @ self.slopes**2)
        for effect, size, choice in zip(names, sizes, self.given_sds, strict=True):
            unit = self.parameter.priors.unit / (size or 1.0)
            prior = half_t(unit) if choice is None else choice
            # What is sampled may share its name with a row of the summary only if they are equal.
            name = f"unscaled({self._sd(effect)})" if self.rows.is_rescaled else self._sd(effect)
            self.scales.append(self._add(name, prior, unit / 2))
            self.user_priors.record(self._sd(effect), prior, user=choice is not None)
        return self._correlated(np.eye(len(names)))

    def jzs(self) -> Covariance:
        """Slopes alone, as `term_tests` adds, get the intercepts' prior in units of their size."""
        coding, group = self.design.coding, self.design.grouping.name
        if len(coding) > 1 and (coding.atom(()) or len(coding.terms) > 1):
            raise PriorError(
                f"priors='jzs' covers group intercepts only, but {group!r} has slopes. Write them "
                f"as BayesFactor does, (1|{group}:condition), or use the default priors."
            )
        prior = Prior("InverseGamma", alpha=0.5, beta=0.5)
        for name in coding.names:
            self.scales.append(self._add(f"g({coding.names[0]}|{group})", prior, 1.0))
            self.user_priors.record(self._sd(name), f"sqrt(g) sigma, g ~ {prior}", user=False)
        sizes = np.sqrt(np.average(self.slopes**2, axis=0, weights=self.rows.trials))
        return self._finish(np.diag(1 / np.where(sizes, sizes, 1.0)), is_g=True)

    def recoded(
        self, basis: Array, labels: Sequence[str], sizes: Sequence[float], on: str
    ) -> Covariance:
        """Default priors on working effects. Those with one label are contrasts, with one SD."""
        names, group = self.design.coding.names, self.design.grouping.name
        # Two terms of one grouping may span the same atom, but never share a column's name.
        within = "" if names[0] == "Intercept" else f" with {names[0]}"
        for label, size in zip(labels, sizes, strict=True):
            unit = self.parameter.priors.unit / size
            name = self.parameter.full_name(f"scale({label}{within}|{group})")
            if name not in self.scales:
                self.user_priors.record(self._sd(label), half_t(unit), on, user=False)
            self.scales.append(self._add(name, half_t(unit), unit / 2))
        self.labels = labels
        if not self.pairs or len(set(labels)) == len(labels):
            return self._correlated(basis, on)
        covariance = with_wishart(
            self._finish(basis),
            lambda a, b: self.parameter.full_name(f"bartlett({names[b]},{names[a]}|{group})"),
        )
        self.user_priors.record(self.key, wishart_text(covariance), on, user=False)
        return covariance


def choose_covariance(rows: ParameterRows, place: int, user_priors: UserPriors) -> Covariance:
    """The user's priors in reported coding or, if there are none, the default."""
    builder = CovarianceBuilder(rows, place, user_priors)
    if user_priors.is_jzs:
        return builder.jzs()
    return builder.as_reported() if builder.any_given else default_scales(builder)


def default_scales(builder: CovarianceBuilder) -> Covariance:
    """The default priors, on effects that depend on no label or origin."""
    rows, coding, correlated = builder.rows, builder.design.coding, builder.design.correlated
    if len(coding) == 1:
        return builder.as_reported()
    # That effects are uncorrelated at a number's zero is what || says, so that zero stays.
    centred = Centred.of(
        coding, builder.slopes, rows.scope, rows.shares, keep_origins=not correlated
    )
    if not (correlated or coding.levels or centred.two_valued):
        return builder.as_reported()
    sets = [effect_set for term in coding.terms for effect_set in _effect_sets(coding, term)]
    to_atoms = block_diag(*(effect_set.to_atoms for effect_set in sets))
    squares = (centred.columns @ to_atoms) ** 2
    floors = centred.sizes[np.abs(to_atoms).argmax(axis=0)]
    labels = [label for effect_set in sets for label in effect_set.labels]
    sizes, cells = [], [cell for effect_set in sets for cell in effect_set.cells]
    for label, cell, floor in zip(labels, cells, floors, strict=True):
        alike = np.array(labels) == label
        # An effect of one level is sized on that level's rows.
        shares = rows.shares * _rows_of(rows, coding, cell)
        size = math.sqrt(shares @ squares[:, alike].mean(axis=1) / (shares.sum() or 1))
        sizes.append(size if size > 1e-7 * floor else floor)
    basis = np.linalg.solve(centred.from_reported, to_atoms)
    on = f"{'centred numbers and ' * correlated}sum-to-zero contrasts"
    return builder.recoded(basis, labels, sizes, on)


def _rows_of(rows: ParameterRows, coding: Coding, cell: dict[Node, int]) -> Array:
    each = (coding.levels[node].encode(rows.scope.labels(node)) == cell[node] for node in cell)
    return reduce(np.logical_and, each, np.ones(len(rows.trials), dtype=bool))


class _EffectSet(NamedTuple):
    """Working effects: their atoms' coefficients, and the label and the levels of each."""

    to_atoms: Array
    labels: list[str]
    cells: list[dict[Node, int]]


def _effect_sets(coding: Coding, term: Term) -> Iterator[_EffectSet]:
    """A term's atoms or, where it has an effect for each level, those effects."""
    atoms = [atom for atom in coding.atoms if atom.term == term]
    if by_level := coding.by_level(term):
        to_atoms = np.vstack([_from_levels(coding, term, by_level, atom) for atom in atoms])
        yield _labelled(coding, term, by_level, to_atoms)
        return
    for atom in atoms:
        yield _labelled(coding, atom.variables, frozenset(), np.eye(len(atom.span)))


def _from_levels(coding: Coding, term: Term, by_level: frozenset[Node], atom: Atom) -> Array:
    """An atom's coefficients are the mean of the levels' effects, or contrasts among them."""
    parts: list[Any] = [np.ones((1, 1))]
    for node in term[::-1]:
        if node not in by_level:
            parts.append(np.eye(coding.widths.get(node) or len(coding.levels[node]) - 1))
            continue
        count = len(coding.levels[node])
        parts.append(helmert(count) if node in atom.factors else np.full((1, count), 1 / count))
    return np.asarray(reduce(np.kron, parts))


def _labelled(
    coding: Coding, variables: Term, by_level: frozenset[Node], to_atoms: Array
) -> _EffectSet:
    def names(node: Node) -> list[str]:
        if node in coding.levels and node not in by_level:
            return [node.label] * (len(coding.levels[node]) - 1)
        return coding.column_names(node, contrasted=False)

    labels, cells = [], []
    for choice in product(*(list(enumerate(names(node))) for node in variables[::-1])):
        chosen = dict(zip(variables, choice[::-1], strict=True))
        labels.append(":".join(name for _, name in chosen.values()) or "Intercept")
        cells.append({node: chosen[node][0] for node in by_level})
    return _EffectSet(to_atoms, labels, cells)
