"""Whether the chains can be trusted."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from hierlearn.arrays import Array
from hierlearn.model.draws import Draws
from hierlearn.model.model import Model
from hierlearn.sampling.mixing import slowest_effects, statistics
from hierlearn.sampling.tempering import ModeWeights

HIGHEST_R_HAT = 1.01
LOWEST_ESS = 400
HIGHEST_MODE_ERROR = 0.05


def fixed_rows(model: Model) -> set[str]:
    """The rows of the summary that no value of the model's parameters can move."""
    rng = np.random.default_rng(0)
    values = {scalar.name: rng.uniform(0.2, 0.8, 3) for scalar in model.hyperparameters}
    coordinates = rng.normal(size=(model.coordinate_count, 3))
    named = Draws.from_reported(model, 3, values, model.coefficients(coordinates), []).named(model)
    coefficients = {name for predictor in model.predictors for name in predictor.coefficient_names}
    moved = {
        name
        for predictor in model.predictors
        for name, row in zip(predictor.coefficient_names, predictor.prior.basis, strict=True)
        if row.any()
    }
    steady = {name for name, draws in named.items() if np.ptp(draws) <= 1e-14 * np.abs(draws).max()}
    return (steady | coefficients) - moved


class Attempt(NamedTuple):
    """One run of a fit: its settings, and its diagnostics.

    One in `thin` draws was kept. `pilot_draws` is how many draws its coordinates were learned
    from, and `modes` how many separate modes it covered.
    """

    draws: int
    tune: int
    chains: int
    target_accept: float
    thin: int
    max_tree_depth: int
    pilot_draws: int
    modes: int
    divergences: int
    max_r_hat: float
    min_ess: float
    min_ess_tail: float
    converged: bool


@dataclass(frozen=True)
class Diagnostics:
    """Divergent transitions, and the worst R-hat, bulk ESS and tail ESS.

    Those are among the rows of the summary and the slowest group effects.

    Attributes
    ----------
    converged : bool
        Whether all of these meet their bounds.
    attempts : tuple of Attempt
        Each run that the fit made. The one whose draws were kept comes last.
    modes : ModeWeights or None
        If the posterior has separate modes, their `probabilities`.

    Examples
    --------
    >>> import hierlearn as hl
    >>> model = hl.HierarchicalNormal("RT ~ shape", random_state=0).fit(hl.datasets.load_puzzles())
    >>> model.diagnostics_.converged, model.diagnostics_.attempts[0].target_accept
    (True, 0.8)
    """

    divergences: int
    max_r_hat: float
    min_ess: float
    min_ess_tail: float = np.inf
    modes: ModeWeights | None = field(default=None, repr=False)
    attempts: tuple[Attempt, ...] = field(default=(), repr=False)

    @classmethod
    def of(cls, model: Model, draws: Draws, diverging: Array, is_collapsed: bool = False) -> Self:
        """In a collapsed form, each draw of the effects is new given the hyperparameters."""
        chains, fixed = len(diverging), fixed_rows(model)
        named = draws.named(model) | ({} if is_collapsed else slowest_effects(draws, chains))
        bulk, tail, r_hat = statistics(named, fixed, chains).T
        return cls(int(diverging.sum()), float(r_hat.max()), float(bulk.min()), float(tail.min()))

    @property
    def least_ess(self) -> float:
        return float(np.minimum(self.min_ess, self.min_ess_tail))

    @property
    def mode_error(self) -> float:
        """The largest standard error of a separate mode's probability."""
        if self.modes is None:
            return 0.0
        return float(self.modes.probability_errors().max()) if self.modes.is_complete else np.inf

    @property
    def has_mixed(self) -> bool:
        return self.max_r_hat <= HIGHEST_R_HAT and self.least_ess >= LOWEST_ESS

    @property
    def converged(self) -> bool:
        return self.has_mixed and not self.divergences and self.mode_error <= HIGHEST_MODE_ERROR

    @property
    def shortfall(self) -> float:
        """How far the run is from convergence: 1 if it has converged, and otherwise more."""
        misses = [
            (self.max_r_hat - 1) / (HIGHEST_R_HAT - 1),
            LOWEST_ESS / max(self.least_ess, 1.0),
            self.mode_error / HIGHEST_MODE_ERROR,
        ]
        worst = np.nan_to_num(np.max([1.0, *misses]), nan=np.inf)
        return float(worst + np.log1p(self.divergences))

    @property
    def advice(self) -> str:
        """What went wrong and what to do about it."""
        sentences = ["The fit has not converged."]
        if self.divergences:
            sentences.append(
                f"{self.divergences} transition(s) diverged: raise target_accept towards 0.99, "
                "or give the group SDs narrower priors."
            )
        if not self.has_mixed:
            sentences.append(
                f"The largest R-hat is {self.max_r_hat:.3f} (at most {HIGHEST_R_HAT} is needed) "
                f"and the smallest ESS {self.least_ess:.0f} (at least {LOWEST_ESS}): raise draws "
                "and tune, or simplify the model where summary() shows the trouble."
            )
        if self.mode_error > HIGHEST_MODE_ERROR:
            trouble = f"whose probabilities are known only to {self.mode_error:.2f}"
            trouble = trouble if self.mode_error < 1 else "too many to sample"
            sentences.append(
                f"The posterior has separate modes, {trouble}. "
                "Priors that rule the implausible ones out would help most."
            )
        return " ".join(sentences)
