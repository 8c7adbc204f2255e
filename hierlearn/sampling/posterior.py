"""Samples a model, trying harder by itself when the first run does not converge."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hierlearn import limits
from hierlearn.arrays import Array
from hierlearn.engine.program import Program
from hierlearn.forms.choice import choose_form
from hierlearn.forms.form import Form
from hierlearn.forms.preconditioner import Preconditioner
from hierlearn.model.draws import Draws
from hierlearn.model.model import Model
from hierlearn.parallel import available_cores, on_one_blas_thread
from hierlearn.progress import progress_bar
from hierlearn.sampling import nuts, retries
from hierlearn.sampling.chains import are_separated, serious_chains
from hierlearn.sampling.diagnostics import Diagnostics
from hierlearn.sampling.settings import Settings
from hierlearn.sampling.tempering import LEAST_THINNING, Sampler, Tempering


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

    @property
    def problem(self) -> str | None:
        """Why the draws cannot be trusted, and what to do about it."""
        if self.diagnostics.converged:
            return None
        if self.is_tempered and not self.diagnostics.has_mixed:
            return (
                f"{self.diagnostics.advice} The chains settled in separate modes, and seldom cross "
                "between them. Priors that rule the implausible ones out would help most."
            )
        return self.diagnostics.advice

    def generator(self, purpose: str) -> np.random.Generator:
        """Random numbers that depend only on the fit's seed and on what they are for."""
        return np.random.default_rng([self.settings.seed, *purpose.encode()])


@on_one_blas_thread
def sample_posterior(model: Model, settings: Settings, form: Form | None = None) -> Posterior:
    run, rng = settings.first_run(model.parameter_count), np.random.default_rng(settings.seed)
    form = form or choose_form(model)

    def posterior(form: Form, points: Array, statistics: dict[str, Array]) -> Posterior:
        draws = form.expand(points, rng)
        diagnostics = Diagnostics.of(model, draws, statistics["diverging"])
        return Posterior(model, draws, statistics, diagnostics, settings)

    if not form.size:  # everything is integrated out, so the draws are exact and independent
        nothing = np.zeros((run.chains, run.draws), dtype=int)
        statistics = {"diverging": nothing > 0, "n_steps": nothing}
        return posterior(form, nothing.reshape(-1, 1), statistics)
    sample = partial(sample_density, settings, rng)
    preconditioner, tempering, budget = Preconditioner.fit(form), None, 0.0
    points, statistics = sample(preconditioner.density, preconditioner.start, run)
    result = posterior(form, preconditioner.to_form(points), statistics)
    for left in range(retries.MOST_RETRIES if settings.target_accept is None else 0, 0, -1):
        spent = retries.work(preconditioner.density, statistics["n_steps"])
        budget = budget or retries.budget(spent)
        step = float(np.median(statistics["step_size"]))
        longer = retries.next_run(run, result.diagnostics, step, spent, budget)
        if longer is None or model.parameter_count * longer.iterations > limits.STORED_NUMBERS:
            break
        if left == 1 and result.diagnostics.converged:  # nothing could mend a last run that fails
            break
        run = longer
        if tempering is None:
            preconditioner, tempering = _learn_from(
                result, preconditioner.form, points, sample, rng
            )
        if tempering is None:
            points, statistics = sample(preconditioner.density, preconditioner.start, run)
        else:
            run = replace(run, thin=max(run.thin, LEAST_THINNING))
            points, statistics = tempering.sample(sample, run)
        result = posterior(preconditioner.form, preconditioner.to_form(points), statistics)
    return result


def _learn_from(
    last: Posterior, form: Form, points: Array, sample: Sampler, rng: np.random.Generator
) -> tuple[Preconditioner, Tempering | None]:
    """Coordinates that suit a run's draws, and tempering if its chains lie in separate modes."""
    chains, length = last.settings.chains, last.settings.draws
    serious, draws = serious_chains(form.density, points.reshape(chains, length, -1)), last.draws
    if len(serious) < chains:
        draws = draws[(serious[:, None] * length + np.arange(length)).ravel()]
    form = form.refined(draws)
    points = form.locate(draws, rng)
    preconditioner = Preconditioner.fit(form, points)
    if not are_separated(points.reshape(len(serious), length, -1)):
        return preconditioner, None
    points = preconditioner.from_form(points)
    return preconditioner, Tempering.fit(
        preconditioner, points, chains, points[length - 1 :: length], sample
    )


def sample_density(
    settings: Settings,
    rng: np.random.Generator,
    density: Program,
    start: nuts.Start,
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
