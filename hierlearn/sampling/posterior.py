"""A fit: the model, its draws, and how they were made."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hierlearn.arrays import Array
from hierlearn.model.draws import Draws
from hierlearn.model.model import Model
from hierlearn.sampling.diagnostics import Diagnostics
from hierlearn.sampling.settings import Settings


class _Memory(dict[Hashable, Any]):
    """No pickle or copy holds its entries, which can be made again."""

    def __reduce__(self) -> tuple[type[_Memory], tuple[()]]:
        return _Memory, ()


@dataclass(frozen=True)
class Posterior:
    """A fit, as an estimator's `posterior_` holds it.

    Attributes
    ----------
    model : Model
        The training rows, the linear predictors and every resolved prior.
    draws : Draws
        Of all parameters, chain after chain along each array's last axis.
    statistics : dict of arrays of shape (chains, draws)
        The sampler's, by ArviZ's names.
    diagnostics : Diagnostics
    settings : Settings
        The sampler's options, and the seed.

    Examples
    --------
    >>> import hierlearn as hl
    >>> model = hl.HierarchicalNormal("RT ~ shape", random_state=0).fit(hl.datasets.load_puzzles())
    >>> model.posterior_.draws.scalars["sigma"].shape
    (4000,)
    """

    model: Model
    draws: Draws
    statistics: dict[str, Array]
    diagnostics: Diagnostics
    settings: Settings
    _memory: _Memory = field(default_factory=_Memory, init=False, repr=False, compare=False)

    def remembered[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """What follows from this fit, such as its checks, computed once."""
        if key not in self._memory:
            self._memory[key] = compute()
        found: T = self._memory[key]
        return found

    @property
    def problem(self) -> str | None:
        """Why the draws cannot be trusted, and what to do about it."""
        return None if self.diagnostics.converged else self.diagnostics.advice

    @property
    def effective_draws(self) -> float:
        """How many independent draws the slowest parameter's are worth."""
        return float(min(np.nan_to_num(self.diagnostics.min_ess, nan=1), self.draws.count))

    def generator(self, purpose: str) -> np.random.Generator:
        """Random numbers that depend only on the fit's seed and on what they are for."""
        return np.random.default_rng([self.settings.seed, *purpose.encode()])
