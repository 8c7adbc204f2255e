"""Samples a model, trying harder by itself when the first run does not converge."""

from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from hierlearn import limits
from hierlearn.engine.values import Array
from hierlearn.errors import HierlearnError
from hierlearn.graph.choice import choose_form
from hierlearn.graph.draws import Draws
from hierlearn.graph.form import Form
from hierlearn.graph.model import Model
from hierlearn.progress import available_cores, progress_bar
from hierlearn.sampling import nuts
from hierlearn.sampling.diagnostics import Diagnostics
from hierlearn.sampling.warp import Warp

DEFAULT_TUNE = 200
DEFAULT_TARGET = 0.8
MOST_RETRIES, MOST_THINNING = 3, 32
GOOD_EFFICIENCY = 0.25  # effective draws for each draw
# In operations of the machine, so that a seed gives the same draws on any computer.
STEP_OVERHEAD, QUICK_WORK, RETRY_WORK = 3000, 3e10, 1e12
ENOUGH_DRAWS_TO_MIX = 2000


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


@dataclass(frozen=True)
class Posterior:
    """A model with its draws, chain after chain."""

    model: Model
    draws: Draws
    statistics: dict[str, Array]
    diagnostics: Diagnostics
    settings: Settings

    def generator(self, purpose: str) -> np.random.Generator:
        """Random numbers that depend only on the fit's seed and on what they are for."""
        return np.random.default_rng([self.settings.seed, *purpose.encode()])


def sample_posterior(model: Model, settings: Settings, form: Form | None = None) -> Posterior:
    parameters = len(model.hyperparameters) + model.coordinate_count + model.effect_count
    run = nuts.Run(
        int(settings.draws),
        int(settings.tune or DEFAULT_TUNE),
        int(settings.chains),
        float(settings.target_accept or DEFAULT_TARGET),
    )
    if not parameters:
        raise HierlearnError("The model has nothing to estimate. Add a term, or unfix a parameter.")
    if parameters * run.iterations > limits.STORED_NUMBERS:
        raise HierlearnError(
            f"{run.iterations:,} draws of {parameters:,} parameters pass the limit of "
            f"{limits.STORED_NUMBERS:,} stored numbers. Lower draws, tune or chains."
        )
    rng = np.random.default_rng(settings.seed)
    form = form or choose_form(model)
    for retries_left in reversed(range(MOST_RETRIES + 1)):
        points, statistics = sample_form(form, run, settings, rng)
        draws = form.expand(points, rng)
        diagnostics = Diagnostics.of(draws.named(model), statistics["diverging"])
        if settings.target_accept is not None or not retries_left:
            break
        work = float(statistics["n_steps"].sum()) * (form.density.cost + STEP_OVERHEAD)
        longer = _next_run(run, diagnostics, work, settings)
        if longer is None or parameters * longer.iterations > limits.STORED_NUMBERS:
            break
        run, form = longer, form.refined(points)
    return Posterior(model, draws, statistics, diagnostics, settings)


def _next_run(
    run: nuts.Run, diagnostics: Diagnostics, work: float, settings: Settings
) -> nuts.Run | None:
    """A more careful run, if this one calls for it and that is affordable."""
    count = run.draws * run.chains
    efficiency = np.nan_to_num(diagnostics.min_ess) / count
    is_slow = count >= ENOUGH_DRAWS_TO_MIX and (
        efficiency < GOOD_EFFICIENCY or not diagnostics.has_mixed
    )
    if not (is_slow or diagnostics.divergences):
        return None
    budget = QUICK_WORK if diagnostics.converged else RETRY_WORK
    wanted = np.clip(3 * GOOD_EFFICIENCY / max(efficiency, 1e-3), 2, 8) if is_slow else 1
    # Where a run is long, first see what the better form and target achieve.
    factor = round(wanted) if 2 * work * wanted < QUICK_WORK else min(round(wanted), 2)
    if 2 * work * factor > budget:
        return None
    # Each retry takes a quarter of the rejections away, or after a divergence three quarters.
    target = 1 - (1 - run.target_accept) * (0.25 if diagnostics.divergences else 0.75)
    tune = int(settings.tune or 2 * run.tune)
    return replace(run, tune=tune, target_accept=target, thin=min(run.thin * factor, MOST_THINNING))


def sample_form(
    form: Form, run: nuts.Run, settings: Settings, rng: np.random.Generator
) -> tuple[Array, dict[str, Array]]:
    """One run: the form's points, chain after chain, and the sampler's statistics."""
    if not form.size:  # everything is integrated out, so the draws are exact and independent
        nothing = np.zeros((run.chains, run.draws))
        return nothing.reshape(-1, 1), {"diverging": nothing > 0, "n_steps": nothing.astype(int)}
    warp = Warp.fit(form)
    cores = min(run.chains, available_cores(settings.n_jobs))
    with progress_bar(run.iterations, "Sampling", settings.verbose) as bar:
        report = None if bar.disable else lambda done: bar.update(done - bar.n)
        seed = int(rng.integers(2**63))
        points, statistics = nuts.sample(warp.density, warp.start, run, seed, cores, report)
        bar.update(run.iterations - bar.n)
    return warp.undo(points.reshape(-1, form.size)), statistics
