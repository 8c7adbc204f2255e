"""Assembles a linear predictor's prior from parts, as independent coordinates."""

from dataclasses import replace
from typing import Any

import numpy as np

from hierlearn.arrays import Array
from hierlearn.design.coding import Coding
from hierlearn.design.formula import Term, term_label
from hierlearn.design.rank import RANK_TOLERANCE, singular_values
from hierlearn.errors import PriorError, listing
from hierlearn.family import IDENTITY, Parameter
from hierlearn.model.densities import FLAT, Hyperparameter, validate
from hierlearn.model.natural_scale import SCALES
from hierlearn.model.specification import CoefficientPrior, CoordinatePrior
from hierlearn.priors import Prior, linked
from hierlearn.resolution.user_priors import Choice, UserPriors

OTHER_TERMS = "."  # the key of the prior for terms that have none of their own


class CoefficientPriorBuilder:
    """Each of `from_reported` @ coefficients is a mean plus a scale times a coordinate."""

    def __init__(self, parameter: Parameter, from_reported: Array, user_priors: UserPriors) -> None:
        self.parameter, self.user_priors = parameter, user_priors
        self.from_reported = from_reported.copy()
        self.means, self.scales = np.zeros(len(from_reported)), np.ones(len(from_reported))
        self.sets: list[CoordinatePrior] = []

    def given(self, coding: Coding, term: Term) -> list[Any]:
        """The user's prior for each of a term's coefficients, or an empty list."""
        key = self.parameter.full_name(term_label(term))
        names = [self.parameter.full_name(coding.names[place]) for place in coding.spans[term]]
        choices = [self.user_priors.get(name, key, *[OTHER_TERMS] * bool(term)) for name in names]
        lacking = [name for name, choice in zip(names, choices, strict=True) if choice is None]
        if 0 < len(lacking) < len(names):
            raise PriorError(
                f"A prior covers a whole term, but {key!r} has none for {listing(lacking)}. "
                f"Add those keys, or the key {key!r}."
            )
        return [] if lacking else [self._on_link(coding, term, key, choice) for choice in choices]

    def _on_link(self, coding: Coding, term: Term, key: str, choice: Any) -> Any:
        """A prior on the natural scale, with the link that leads there."""
        if getattr(choice, "link", None) is None:
            return choice
        plain, link, mean = linked(choice, None), self.parameter.link, coding.atom(())
        if link == IDENTITY:
            return plain
        if not (mean and mean.term == term and coding.by_level(term) == {*term}):
            raise PriorError(
                f"{key!r} is a difference on the {link.name} scale, and has no natural scale. "
                "natural() is for an intercept, or for cell means as in 'y ~ 0 + cond'."
            )
        if link.name not in SCALES or SCALES[link.name].link != link:
            raise PriorError(f"natural() does not know the link of {key!r}. Leave it out.")
        validate(key, plain, 0, SCALES[link.name].highest)
        return linked(choice, link.name)

    def add_given(self, coding: Coding, term: Term) -> bool:
        """Take the user's priors for a term, if there are any."""
        span, key = coding.spans[term], self.parameter.full_name(term_label(term))
        shared: dict[Choice, list[int]] = {}
        for place, choice in zip(span, self.given(coding, term), strict=False):
            shared.setdefault(choice, []).append(place)
        for choice, places in shared.items():
            self.from_reported[places] = np.arange(len(coding)) == np.array(places)[:, None]
            names = [self.parameter.full_name(coding.names[place]) for place in places]
            self.add(key if len(shared) == 1 else names[0], np.array(places), choice)
            for label in [key] if len(shared) == 1 else names:
                self.user_priors.record(label, choice, user=True)
        return bool(shared)

    def add(self, name: str, places: Array, choice: Choice, **options: Any) -> None:
        if not isinstance(choice, Prior):
            self.means[places], self.scales[places] = choice, 0.0
            return
        if choice.distribution == "Normal" and not choice.link:
            arguments = choice.arguments
            self.means[places] = arguments.get("mu", 0.0)
            self.scales[places] = arguments.get("sigma", arguments.get("tau", 1.0) ** -0.5)
        else:
            options |= {"flat": True} if choice == FLAT else {"prior": choice}
        self.sets.append(CoordinatePrior(name, places, **options))

    def add_mean(self, places: Array) -> None:
        defaults, name = self.parameter.priors, self.parameter.full_name("Intercept")
        prior = FLAT if self.user_priors.is_jzs else defaults.mean
        self.add(name, places, prior, centred_on_data=defaults.centred_on_data and prior != FLAT)
        self.user_priors.record(name, prior, "the grand mean", user=False)

    def add_effects(
        self, label: str, places: Array, scale: float, tails: float, **unit: Any
    ) -> str:
        """Add a g-prior, and describe it."""
        r = scale * self.user_priors.scale
        prior = Prior("InverseGamma", alpha=tails / 2, beta=tails * r**2 / 2)
        g = Hyperparameter(self.parameter.full_name(f"g({label})"), prior, r**2)
        self.sets.append(CoordinatePrior(self.parameter.full_name(label), places, g=g, **unit))
        return f"Normal(0, g s^2), g ~ {prior}, r={r:.4g}"

    def whiten(
        self, places: Array, columns: Array, sizes: Array, shares: Array, centre: Any = 0.0
    ) -> None:
        """Make a spherical prior on these places Zellner's."""
        values, vectors = singular_values(columns, shares, sizes, centre)
        # Where Zellner's prior would be flat, a standardised coefficient gets the unit scale.
        values[values < RANK_TOLERANCE] = 1.0
        self.from_reported[places] = (
            (vectors.T * values) @ (vectors * sizes) @ self.from_reported[places]
        )

    def finish(self) -> CoefficientPrior:
        inverse, free = np.linalg.inv(self.from_reported), self.scales != 0
        renumbered = np.cumsum(free) - 1
        return CoefficientPrior(
            inverse @ self.means,
            inverse[:, free] * self.scales[free],
            self.from_reported[free] / self.scales[free, None],
            tuple(
                replace(coordinates, places=renumbered[coordinates.places])
                for coordinates in self.sets
            ),
        )
