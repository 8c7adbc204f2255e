"""The priors that a user gave, and a record of the priors in force."""

import math
import re
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from hierlearn.errors import PriorError, listing, suggestion
from hierlearn.model.densities import validate
from hierlearn.model.specification import PriorRow
from hierlearn.priors import Prior, linked

type Choice = Prior | float


def _bare(key: str) -> str:
    """A key without its spaces, its backticks or the order of an interaction."""
    return ":".join(sorted(re.sub(r"[\s`]", "", key).split(":")))


class UserPriors:
    """Hands out the user's priors by key, and remembers which keys were valid.

    Unless `strict`, as for a variant of a fitted model, keys that it lacks are passed over, and
    a prior that the fit took is taken again.
    """

    def __init__(self, priors: Any, scale: Any, strict: bool = True) -> None:
        self.strict = strict
        self.is_jzs = isinstance(priors, str) and priors == "jzs"
        if not (self.is_jzs or priors is None or isinstance(priors, Mapping)):
            raise PriorError(f"priors must be None, 'jzs' or a dict of priors, not {priors!r}.")
        if not (isinstance(scale, Real) and 0 < float(scale) < math.inf):
            raise PriorError(f"prior_scale must be a positive number, not {scale!r}.")
        self.scale = float(scale)
        self._given = {str(k): v for k, v in priors.items()} if isinstance(priors, Mapping) else {}
        self._spellings = {_bare(key): key for key in self._given}
        self._unused = set(self._given)
        self._valid: dict[str, None] = {}
        self._rows: list[PriorRow] = []

    def unchecked(self, *keys: str, has_link: bool = False) -> tuple[str, Choice] | None:
        """The first of these keys that the user gave, and its prior or number.

        Unless the parameter `has_link`, it is on its natural scale already.
        """
        self._valid.update(dict.fromkeys(keys[::-1]))
        spelled = [key if key in self._given else self._spellings.get(_bare(key)) for key in keys]
        found = [key for key in spelled if key is not None]
        self._unused.difference_update(found)
        if not found:
            return None
        choice = self._given[found[0]]
        if isinstance(choice, Real) and not isinstance(choice, bool) and math.isfinite(choice):
            return found[0], float(choice)
        if not isinstance(choice, Prior):
            raise PriorError(
                f"The prior for {found[0]!r} must be a hierlearn.Prior, such as "
                f"Prior('Normal', mu=0, sigma=1), or a finite number to fix it; not {choice!r}."
            )
        link = choice.link if has_link else None
        if choice.distribution == "TruncatedNormal":  # an infinite bound is none
            ends = [("lower", -math.inf), ("upper", math.inf)]
            bounded = (
                argument
                for argument in choice.arguments.items()
                if not (np.isscalar(argument[1]) and argument in ends)
            )
            choice = Prior(choice.distribution, **dict(bounded))
        return found[0], linked(choice, link)

    def get(self, *keys: str, positive: bool = False) -> Choice | None:
        """The user's prior for a real or positive scalar, most specific key first."""
        found = self.unchecked(*keys, has_link=not positive)
        if found is None:
            return None
        key, choice = found
        if isinstance(choice, Prior):
            validate(key, linked(choice, None), 0 if positive and self.strict else -math.inf)
        elif positive and choice <= 0:
            raise PriorError(
                f"{key!r} can be fixed only at a positive number, not {choice:g}. For an SD of 0, "
                "take the term out of the formula."
            )
        return choice

    def has(self, *keys: str) -> bool:
        return self.unchecked(*keys) is not None

    def record(
        self, name: str, prior: Choice | str, on: str = "as reported", *, user: bool
    ) -> None:
        text = f"fixed at {prior:g}" if isinstance(prior, float) else str(prior)
        source = "user" if user else "jzs" if self.is_jzs else "default"
        self._rows.append(PriorRow(name, text, on, source))

    def close(self) -> tuple[PriorRow, ...]:
        """The priors in force. A key that nothing asked for is refused."""
        for key in sorted(self._unused) if self.strict else ():
            raise PriorError(
                f"The model has no parameter or term {key!r}.{suggestion(key, self._valid)} "
                f"Valid prior keys are {listing(self._valid, 60)}."
            )
        return tuple(self._rows)
