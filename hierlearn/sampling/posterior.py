"""Samples a model, trying harder by itself when the first run does not converge."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from hierlearn import limits
from hierlearn.engine.program import Program
from hierlearn.engine.values import Array
from hierlearn.errors import HierlearnError
from hierlearn.graph.choice import choose_form
from hierlearn.graph.draws import Draws
from hierlearn.graph.form import Form
from hierlearn.graph.model import Model
from hierlearn.progress import available_cores, on_one_blas_thread, progress_bar
from hierlearn.sampling import nuts, retries
from hierlearn.sampling.diagnostics import Diagnostics
from hierlearn.sampling.tempering import Tempering, are_separated
from hierlearn.sampling.warp import Warp

DEFAULT_TUNE = 200
DEFAULT_TARGET = 0.8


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

    @property
    def is_tempered(self) -> bool:
        return "heat" in self.statistics

    def generator(self, purpose: str) -> np.random.Generator:
        """Random numbers that depend only on the fit's seed and on what they are for."""
        return np.random.default_rng([self.settings.seed, *purpose.encode()])


@on_one_blas_thread
def sample_posterior(model: Model, settings: Settings, form: Form | None = None) -> Posterior:
    run, rng = _first_run(model, settings), np.random.default_rng(settings.seed)
    form = form or choose_form(model)

    def posterior(form: Form, points: Array, statistics: dict[str, Array]) -> Posterior:
        draws = form.expand(points, rng)
        diagnostics = Diagnostics.of(draws.named(model), statistics["diverging"])
        return Posterior(model, draws, statistics, diagnostics, settings)

    if not form.size:  # everything is integrated out, so the draws are exact and independent
        nothing = np.zeros((run.chains, run.draws), dtype=int)
        statistics = {"diverging": nothing > 0, "n_steps": nothing}
        return posterior(form, nothing.reshape(-1, 1), statistics)
    warp, budget = Warp.fit(form), 0.0
    points, statistics = sample_density(settings, rng, warp.density, warp.start, run)
    result = posterior(form, warp.to_form(points), statistics)
    for _ in range(retries.MOST_RETRIES if settings.target_accept is None else 0):
        spent = retries.work(warp.density, statistics["n_steps"])
        budget = budget or retries.budget(spent)
        longer = retries.next_run(run, result.diagnostics, spent, budget)
        if longer is None or model.parameter_count * longer.iterations > limits.STORED_NUMBERS:
            break
        has_modes = result.is_tempered or are_separated(points, run.chains)
        run, form = longer, form.refined(result.draws)
        points = form.locate(result.draws, rng)
        warp = Warp.fit(form, points)
        if has_modes:
            points, statistics = _sample_tempered(settings, rng, warp, warp.from_form(points), run)
        else:
            points, statistics = sample_density(settings, rng, warp.density, warp.start, run)
        result = posterior(form, warp.to_form(points), statistics)
    return result


def _first_run(model: Model, settings: Settings) -> nuts.Run:
    run = nuts.Run(
        int(settings.draws),
        int(settings.tune or DEFAULT_TUNE),
        int(settings.chains),
        float(settings.target_accept or DEFAULT_TARGET),
    )
    if not (parameters := model.parameter_count):
        raise HierlearnError("The model has nothing to estimate. Add a term, or unfix a parameter.")
    if parameters * run.iterations > limits.STORED_NUMBERS:
        raise HierlearnError(
            f"{run.iterations:,} draws of {parameters:,} parameters pass the limit of "
            f"{limits.STORED_NUMBERS:,} stored numbers. Lower draws, tune or chains."
        )
    may_repeat = settings.target_accept is None
    if may_repeat and run.chains * run.draws >= retries.ENOUGH_DRAWS_TO_MIX:
        return replace(run, depth=retries.FIRST_DEPTH)
    return run


def _sample_tempered(
    settings: Settings, rng: np.random.Generator, warp: Warp, known: Array, run: nuts.Run
) -> tuple[Array, dict[str, Array]]:
    tempering = Tempering.fit(warp, known, lambda *task: sample_density(settings, rng, *task)[0])
    points, statistics = sample_density(
        settings, rng, tempering.density, tempering.start, run, tempering.usable
    )
    return points[:, :-1].copy(), statistics | {
        "heat": points[:, -1].reshape(run.chains, -1).copy()
    }


def sample_density(
    settings: Settings,
    rng: np.random.Generator,
    density: Program,
    start: Callable[[np.random.Generator], Array],
    run: nuts.Run,
    usable: Callable[[Array], Array] | None = None,
) -> tuple[Array, dict[str, Array]]:
    """One run: the sampler's points, chain after chain, and its statistics."""
    cores = min(run.chains, available_cores(settings.n_jobs))
    with progress_bar(run.iterations, "Sampling", settings.verbose) as bar:
        report = None if bar.disable else lambda done: bar.update(done - bar.n)
        seed = int(rng.integers(2**63))
        points, statistics = nuts.sample(density, start, run, seed, cores, report, usable)
        bar.update(run.iterations - bar.n)
    return points.reshape(-1, density.size), statistics
