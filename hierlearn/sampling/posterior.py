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
from hierlearn.progress import available_cores, on_one_blas_thread, progress_bar
from hierlearn.sampling import nuts
from hierlearn.sampling.diagnostics import Diagnostics
from hierlearn.sampling.warp import Warp

DEFAULT_TUNE = 200
DEFAULT_TARGET = 0.8
MOST_RETRIES = 3
LONGEST_RETRY = 10  # times the first run, where that is more than PATIENT_WORK
GOOD_EFFICIENCY = 0.25  # effective draws for each draw
# In operations of the machine, so that a seed gives the same draws on any computer.
STEP_OVERHEAD, QUICK_WORK, PATIENT_WORK = 3000, 2e10, 1.5e11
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


@on_one_blas_thread
def sample_posterior(model: Model, settings: Settings, form: Form | None = None) -> Posterior:
    parameters = model.parameter_count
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

    def posterior(form: Form, points: Array, statistics: dict[str, Array]) -> Posterior:
        draws = form.expand(points, rng)
        diagnostics = Diagnostics.of(draws.named(model), statistics["diverging"])
        return Posterior(model, draws, statistics, diagnostics, settings)

    if not form.size:  # everything is integrated out, so the draws are exact and independent
        nothing = np.zeros((run.chains, run.draws), dtype=int)
        return posterior(
            form, nothing.reshape(-1, 1), {"diverging": nothing > 0, "n_steps": nothing}
        )
    warp, budget = Warp.fit(form), 0.0
    for retries_left in reversed(range(MOST_RETRIES + 1)):
        points, statistics = sample_warp(warp, run, settings, rng)
        result = posterior(form, warp.to_form(points), statistics)
        if settings.target_accept is not None or not retries_left:
            break
        budget = budget or max(PATIENT_WORK, LONGEST_RETRY * _work(result, warp))
        longer = _next_run(run, result, warp, budget)
        if longer is None or parameters * longer.iterations > limits.STORED_NUMBERS:
            break
        run, form = longer, form.refined(result.draws)
        warp = Warp.fit(form, form.locate(result.draws, rng))
    return result


def _work(posterior: Posterior, warp: Warp) -> float:
    return float(posterior.statistics["n_steps"].sum()) * (warp.density.cost + STEP_OVERHEAD)


def _next_run(run: nuts.Run, last: Posterior, warp: Warp, budget: float) -> nuts.Run | None:
    """A more careful run, if the last one calls for it and the budget allows it."""
    diagnostics, count = last.diagnostics, last.draws.count
    efficiency = max(np.nan_to_num(diagnostics.min_ess) / count, 1e-3)
    is_slow = count >= ENOUGH_DRAWS_TO_MIX and (
        efficiency < GOOD_EFFICIENCY or not diagnostics.has_mixed
    )
    if not (is_slow or diagnostics.divergences):
        return None
    work = 2 * _work(last, warp)  # a higher target takes more steps
    affordable = int((QUICK_WORK if diagnostics.converged else budget) / work)
    factor = round(np.clip(2 * GOOD_EFFICIENCY / efficiency, 2, 8)) if is_slow else 1
    if run.thin == 1 and factor * work > QUICK_WORK:
        factor = min(factor, 2)  # first see what the better coordinates achieve
    if affordable < min(factor, 2):
        return None
    factor = min(factor, affordable)
    # Each retry takes a quarter of the rejections away, or after a divergence three quarters.
    target = 1 - (1 - run.target_accept) * (0.25 if diagnostics.divergences else 0.75)
    return replace(run, target_accept=target, thin=run.thin * factor)


def sample_warp(
    warp: Warp, run: nuts.Run, settings: Settings, rng: np.random.Generator
) -> tuple[Array, dict[str, Array]]:
    """One run: the sampler's points, chain after chain, and its statistics."""
    cores = min(run.chains, available_cores(settings.n_jobs))
    with progress_bar(run.iterations, "Sampling", settings.verbose) as bar:
        report = None if bar.disable else lambda done: bar.update(done - bar.n)
        seed = int(rng.integers(2**63))
        points, statistics = nuts.sample(warp.density, warp.start, run, seed, cores, report)
        bar.update(run.iterations - bar.n)
    return points.reshape(-1, warp.form.size), statistics
