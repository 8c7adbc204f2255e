"""Chooses the prior of each block's covariance."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag, helmert

from hierlearn.arrays import Array
from hierlearn.design.coding import Atom, Coding
from hierlearn.design.formula import Term, term_label
from hierlearn.design.syntax import Node
from hierlearn.errors import PriorError
from hierlearn.model.covariance import Covariance, correlation_names, sd_name
from hierlearn.model.densities import Hyperparameter, validate
from hierlearn.priors import Prior, half_t
from hierlearn.resolution.centring import Centred
from hierlearn.resolution.rows import ParameterRows
from hierlearn.resolution.user_priors import Choice, UserPriors

DEFAULT_CORRELATION = Prior("LKJ", eta=2)
WISHART_EXTRA_DEGREES = 3


class CovarianceBuilder:
    """Collects the priors of one group term, and records them in `user_priors`."""

    def __init__(self, rows: ParameterRows, place: int, user_priors: UserPriors) -> None:
        self.rows, self.place, self.user_priors = rows, place, user_priors
        self.parameter, self.design = rows.parameter, rows.design.groups[place]
        self.slopes = rows.matrices.slopes[place]
        self.key = self.parameter.full_name(f"cor({self.design.grouping.name})")
        self.scales: list[str | float] = []
        self.entries: dict[tuple[int, int], str | float] = {}
        self.hyperparameters: dict[str, Hyperparameter] = {}
        self.shape, self.degrees, self.is_g = "fixed", 1, False
        self.given_sds = [
            user_priors.get(
                *(self._sd(name) for name in (self.design.coding.names[i], term_label(term))),
                positive=True,
            )
            for term, span in self.design.coding.spans.items()
            for i in span
        ]
        pairs = list(correlation_names(self.parameter, self.design).values())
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

    def _finish(self, basis: Array) -> Covariance:
        return Covariance(
            ((self.parameter.name, self.place),),
            basis,
            tuple(self.scales),
            self.shape,
            self.entries,
            tuple(self.hyperparameters.values()),
            self.degrees,
            self.is_g,
        )

    def as_reported(self) -> Covariance:
        """A prior for each reported SD, and one for their correlations."""
        names, sizes = self.design.coding.names, np.sqrt(self.rows.shares @ self.slopes**2)
        for effect, size, choice in zip(names, sizes, self.given_sds, strict=True):
            unit = self.parameter.priors.unit / (size or 1.0)
            prior = half_t(unit) if choice is None else choice
            self.scales.append(self._add(self._sd(effect), prior, unit / 2))
            self.user_priors.record(self._sd(effect), prior, user=choice is not None)
        if self.design.correlated:
            key, prior = self.given_correlation or (self.key, DEFAULT_CORRELATION)
            self._correlate(key, prior)
            self.user_priors.record(key, prior, user=self.given_correlation is not None)
        return self._finish(np.eye(len(names)))

    def jzs(self) -> Covariance:
        """Slopes alone, as `term_tests` adds, get the intercepts' prior in units of their size."""
        coding, group = self.design.coding, self.design.grouping.name
        if len(coding) > 1 and (coding.atom(()) or len(coding.terms) > 1):
            raise PriorError(
                f"priors='jzs' covers group intercepts only, but {group!r} has slopes. Write them "
                f"as BayesFactor does, (1|{group}:condition), or use the default priors."
            )
        prior, self.is_g = Prior("InverseGamma", alpha=0.5, beta=0.5), True
        for name in coding.names:
            self.scales.append(self._add(f"g({coding.names[0]}|{group})", prior, 1.0))
            self.user_priors.record(self._sd(name), f"sqrt(g) sigma, g ~ {prior}", user=False)
        sizes = np.sqrt(np.average(self.slopes**2, axis=0, weights=self.rows.trials))
        return self._finish(np.diag(1 / np.where(sizes, sizes, 1.0)))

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
        if self.design.correlated and len(set(labels)) < len(labels):
            self._wishart()
            text = f"Wishart({self.degrees}, I/{self.degrees})"
            self.user_priors.record(self.key, text, on, user=False)
        elif self.design.correlated:
            self._correlate(self.key, DEFAULT_CORRELATION)
            self.user_priors.record(self.key, DEFAULT_CORRELATION, on, user=False)
        return self._finish(basis)

    def _wishart(self) -> None:
        """Unlike LKJ, it is the same for any choice of contrasts."""
        names, group = self.design.coding.names, self.design.grouping.name
        self.shape, self.degrees = "wishart", len(names) + WISHART_EXTRA_DEGREES
        for row, column in np.argwhere(np.tri(len(names))).tolist():
            free = int(self.degrees - row) if row == column else 0
            prior = Prior("ChiSquared", nu=free) if free else Prior("Normal", mu=0, sigma=1)
            name = self.parameter.full_name(f"bartlett({names[column]},{names[row]}|{group})")
            self.entries[row, column] = self._add(name, prior, free)

    def _correlate(self, key: str, choice: Choice) -> None:
        size, names = len(self.design.coding), correlation_names(self.parameter, self.design)
        if not isinstance(choice, Prior):
            if not -1 / (size - 1) < choice < 1:
                raise PriorError(f"{key!r} can be fixed only between {-1 / (size - 1):g} and 1.")
            root = np.linalg.cholesky(np.where(np.eye(size), 1.0, choice))
            self.entries = {place: float(root[place]) for place in names}
            self.entries |= {(i, i): float(root[i, i] ** 2) for i in range(size)}
        elif choice.distribution in ("LKJ", "LKJCorr"):
            eta = choice.arguments.get("eta")
            if set(choice.arguments) != {"eta"} or not (
                isinstance(eta, Real) and 0 < float(eta) < 1e9
            ):
                raise PriorError(
                    f"The prior {choice} for {key!r} needs one argument, a positive 'eta'."
                )
            self.shape = "lkj"
            for (row, column), name in names.items():
                shape = float(eta) + (size - 2 - column) / 2
                prior = Prior("Beta", alpha=shape, beta=shape)
                self.entries[row, column] = self._add(f"vine({name})", prior, 0.5)
        elif size == 2:
            try:
                validate(key, choice, *(-1, 1) if self.user_priors.strict else ())
            except PriorError as error:
                raise PriorError(
                    f"{error} A correlation's usual prior is Prior('LKJ', eta=2)."
                ) from None
            self.shape = "partial"
            self.entries[1, 0] = self._add(names[1, 0], choice, 0.0)
        else:
            raise PriorError(f"The prior for {key!r} must be Prior('LKJ', eta=...) or a number.")


def choose_covariance(rows: ParameterRows, place: int, user_priors: UserPriors) -> Covariance:
    """The user's priors in reported coding or, if there are none, the default."""
    builder = CovarianceBuilder(rows, place, user_priors)
    coding, correlated = builder.design.coding, builder.design.correlated
    if user_priors.is_jzs:
        return builder.jzs()
    if builder.any_given or len(coding) == 1:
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
