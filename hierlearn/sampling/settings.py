"""The user's options for the sampler."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state

from hierlearn import limits
from hierlearn.errors import HierlearnError
from hierlearn.sampling import nuts

DEFAULT_TUNE = 200


@dataclass(frozen=True)
class Settings:
    """The sampler's options. A `target_accept` of None lets it try again more carefully."""

    draws: int
    tune: int | None
    chains: int
    target_accept: float | None
    n_jobs: int | None
    verbose: bool | None
    seed: int

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        """From an estimator's options, with a seed from its `random_state`."""
        state = options["random_state"]
        if isinstance(state, np.random.Generator):
            seed = state.integers(2**31)
        else:
            seed = check_random_state(state).randint(2**31, dtype=np.int64)
        given = {each.name: options[each.name] for each in fields(cls) if each.name != "seed"}
        return cls(**given, seed=int(seed))

    def for_data(self, digest: int) -> Self:
        """With a seed that depends on the data too.

        Fits of different data under one seed would have nearly the same random numbers, and a sum
        or a difference of their draws would have the wrong spread.
        """
        return replace(self, seed=int(np.random.default_rng([self.seed, digest]).integers(2**31)))

    def __post_init__(self) -> None:
        counts: dict[str, tuple[Any, int]] = {"draws": (self.draws, 4), "chains": (self.chains, 1)}
        if self.tune is not None:
            counts["tune"] = (self.tune, 1)
        for name, (value, lowest) in counts.items():
            if not isinstance(value, Integral) or int(value) < lowest:
                raise HierlearnError(f"{name} must be a whole number from {lowest}, not {value!r}.")
        target: Any = self.target_accept
        if target is not None and not (isinstance(target, Real) and 0 < float(target) < 1):
            raise HierlearnError(f"target_accept must lie between 0 and 1, not {target!r}.")
        if self.n_jobs is not None and not (isinstance(self.n_jobs, Integral) and self.n_jobs):
            raise HierlearnError(f"n_jobs must be None or a nonzero integer, not {self.n_jobs!r}.")

    def run(self, parameters: int, default_target: float) -> nuts.Run:
        """For a model with so many parameters."""
        run = nuts.Run(
            int(self.draws),
            int(self.tune or DEFAULT_TUNE),
            int(self.chains),
            float(self.target_accept or default_target),
        )
        if not parameters:
            raise HierlearnError(
                "The model has nothing to estimate. Add a term, or unfix a parameter."
            )
        if parameters * run.iterations > limits.STORED_NUMBERS:
            raise HierlearnError(
                f"{run.iterations:,} draws of {parameters:,} parameters pass the limit of "
                f"{limits.STORED_NUMBERS:,} stored numbers. Lower draws, tune or chains."
            )
        return run
