"""The prior of a linear predictor's fixed coefficients, as independent coordinates."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np

from hierlearn.design.coding import Coding
from hierlearn.design.formula import term_label
from hierlearn.engine.values import Array
from hierlearn.errors import PriorError, listing
from hierlearn.family import Parameter
from hierlearn.graph.centring import RANK_TOLERANCE, Centred, singular_values
from hierlearn.graph.densities import FLAT, Hyperparameter
from hierlearn.graph.prior_book import Choice, PriorBook
from hierlearn.priors import Prior


@dataclass(frozen=True)
class Coordinates:
    """Coordinates with one prior.

    With `g` they are Normal(0, g unit^2); with `prior` they have that prior, which is not
    normal; with neither they are standard normal, or if `flat` unconstrained.
    """

    name: str
    places: Array
    g: Hyperparameter | None = None
    prior: Prior | None = None
    flat: bool = False


@dataclass(frozen=True)
class Coefficients:
    """Reported coefficients are `origin` + `basis` @ coordinates; `to_coordinates` undoes that."""

    origin: Array
    basis: Array
    to_coordinates: Array
    sets: tuple[Coordinates, ...]

    def __len__(self) -> int:
        return int(self.basis.shape[1])

    @classmethod
    def choose(
        cls, parameter: Parameter, coding: Coding, centred: Centred, shares: Array, book: PriorBook
    ) -> Self:
        builder = _Builder(parameter, centred, book)
        given = builder.add_given(coding)
        defaults = [atom for atom in coding.atoms if atom.term not in given]
        for atom in defaults:
            if not atom.variables:
                builder.add_mean(atom.span.start)
            elif not atom.numerics:
                builder.add_factor(atom.label, np.array(atom.span))
        if numeric := [atom for atom in defaults if atom.numerics]:
            places = np.concatenate([atom.span for atom in numeric])
            builder.add_numeric([atom.label for atom in numeric], places, shares)
        _warn_undetermined(parameter, coding, centred, shares)
        inverse = np.linalg.inv(builder.rows)
        free = builder.scales > 0
        renumbered = np.cumsum(free) - 1
        sets = [
            Coordinates(s.name, renumbered[s.places], s.g, s.prior, s.flat) for s in builder.sets
        ]
        return cls(
            inverse @ builder.means,
            inverse[:, free] * builder.scales[free],
            builder.rows[free] / builder.scales[free, None],
            tuple(sets),
        )


class _Builder:
    """Each of `rows` @ reported coefficients is a mean plus a scale times a coordinate."""

    def __init__(self, parameter: Parameter, centred: Centred, book: PriorBook) -> None:
        self.parameter, self.centred, self.book = parameter, centred, book
        self.rows = centred.from_reported.copy()
        self.means, self.scales = np.zeros(len(self.rows)), np.ones(len(self.rows))
        self.sets: list[Coordinates] = []

    def add_given(self, coding: Coding) -> set[object]:
        """Take the user's priors, and return the terms that they cover."""
        covered: set[object] = set()
        for term, span in coding.spans.items():
            key = self.parameter.spell(term_label(term))
            names = [self.parameter.spell(coding.names[place]) for place in span]
            choices = [self.book.get(name, key) for name in names]
            lacking = [name for name, own in zip(names, choices, strict=True) if own is None]
            if len(lacking) == len(names):
                continue
            if lacking:
                raise PriorError(
                    f"A prior covers a whole term, but {key!r} has none for {listing(lacking)}. "
                    f"Add those keys, or the key {key!r}."
                )
            covered.add(term)
            self.rows[span.start : span.stop] = np.eye(len(span), len(coding), span.start)
            shared: dict[Choice, list[int]] = {}
            for place, choice in zip(span, choices, strict=True):
                assert choice is not None
                shared.setdefault(choice, []).append(place)
            for choice, places in shared.items():
                name = key if len(shared) == 1 else names[places[0] - span.start]
                self._add(name, np.array(places), choice)
                for label in [key] if len(shared) == 1 else [names[i - span.start] for i in places]:
                    self.book.record(label, choice, user=True)
        return covered

    def _add(self, name: str, places: Array, choice: Choice) -> None:
        if not isinstance(choice, Prior):
            self.means[places], self.scales[places] = choice, 0.0
        elif choice.distribution == "Normal":
            arguments = choice.arguments
            self.means[places] = arguments.get("mu", 0.0)
            self.scales[places] = arguments.get("sigma", arguments.get("tau", 1.0) ** -0.5)
            self.sets.append(Coordinates(name, places))
        elif choice == FLAT:
            self.sets.append(Coordinates(name, places, flat=True))
        else:
            self.sets.append(Coordinates(name, places, prior=choice))

    def add_mean(self, place: int) -> None:
        prior = FLAT if self.book.is_jzs else self.parameter.priors.mean
        name = self.parameter.spell("Intercept")
        self._add(name, np.array([place]), prior)
        self.book.record(name, prior, "the grand mean", user=False)

    def _add_effects(self, label: str, places: Array, scale: float) -> str:
        tails, r = self.parameter.priors.tails, scale * self.book.scale
        prior = Prior("InverseGamma", alpha=tails / 2, beta=tails * r**2 / 2)
        g = Hyperparameter(self.parameter.spell(f"g({label})"), prior, r**2)
        self.sets.append(Coordinates(self.parameter.spell(label), places, g=g))
        return f"Normal(0, g s^2), g ~ {prior}, r={r:.4g}"

    def add_factor(self, label: str, places: Array) -> None:
        text = self._add_effects(label, places, self.parameter.priors.factor_scale)
        self.book.record(self.parameter.spell(label), text, "sum-to-zero contrasts", user=False)

    def add_numeric(self, labels: list[str], places: Array, shares: Array) -> None:
        sizes = self.centred.sizes[places]
        values, vectors = singular_values(self.centred.columns[:, places] / sizes, shares)
        # Where Zellner's prior would be flat, a standardised coefficient gets the unit scale.
        values[values < RANK_TOLERANCE] = 1.0
        self.rows[places] = (vectors.T * values) @ (vectors * sizes) @ self.rows[places]
        text = self._add_effects("numeric terms", places, self.parameter.priors.numeric_scale)
        for label in labels:
            on = "all numeric columns, centred and whitened"
            self.book.record(self.parameter.spell(label), text, on, user=False)


def _warn_undetermined(
    parameter: Parameter, coding: Coding, centred: Centred, shares: Array
) -> None:
    if len(coding) == 0:
        return
    values, vectors = singular_values(centred.columns / centred.sizes, shares)
    free = vectors[values < RANK_TOLERANCE] / centred.sizes
    if not len(free):
        return
    sizes = np.sqrt(shares @ (centred.columns @ centred.from_reported) ** 2)
    moves = np.abs(np.linalg.solve(centred.from_reported, free.T))
    moves *= np.where(sizes > 1e-12, sizes, 1.0)[:, None]
    involved = (moves > 1e-6 * moves.max(axis=0)).any(axis=1)
    names = [parameter.spell(name) for name in np.array(coding.names)[involved].tolist()]
    warnings.warn(
        f"The design is collinear, so the data do not determine {listing(names)} separately; "
        "the priors do. Drop a redundant column or merge empty cells to interpret them.",
        stacklevel=2,
    )
