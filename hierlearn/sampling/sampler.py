"""The steps of a schedule: a run in each mode, and where to start one."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from hierlearn.arrays import Array
from hierlearn.engine.program import Program
from hierlearn.forms.form import Form
from hierlearn.forms.preconditioner import Preconditioner
from hierlearn.forms.target import Partition, Target
from hierlearn.model.draws import Draws
from hierlearn.parallel import available_cores
from hierlearn.progress import progress_bar
from hierlearn.sampling import nuts
from hierlearn.sampling.diagnostics import Attempt, Diagnostics
from hierlearn.sampling.posterior import Posterior
from hierlearn.sampling.separation import group_by_mode
from hierlearn.sampling.settings import Settings
from hierlearn.sampling.tempering import RUNG, ModeWeights, weigh_modes

BRIEF_COST = 100_000  # of a gradient


class Start(NamedTuple):
    """A target for each mode, with its chains' first points. `pilot_draws` shaped them."""

    targets: list[Target]
    points: list[nuts.FirstPoints]
    weights: ModeWeights | None = None
    pilot_draws: int = 0

    @classmethod
    def around(cls, form: Form) -> Self:
        target = Target(Preconditioner.fit(form))
        return cls([target], [target.start])


@dataclass(frozen=True)
class Sampler:
    settings: Settings
    rng: np.random.Generator

    def run(
        self, density: Program, first: nuts.FirstPoints, run: nuts.Run
    ) -> tuple[Array, dict[str, Array]]:
        """NUTS's points, chain after chain, and its statistics."""
        cores, seed = available_cores(self.settings.n_jobs), int(self.rng.integers(2**63))
        if cores == available_cores(-1) and density.cost < BRIEF_COST:
            cores *= 2  # such chains end so soon that a core would wait for the next to start
        with progress_bar(run.iterations, "Sampling", self.settings.verbose) as bar:
            report = None if bar.disable else lambda done: bar.update(done - bar.n)
            points, statistics = nuts.sample(density, first, run, seed, cores, report)
            bar.update(run.iterations - bar.n)
        return points.reshape(-1, density.size), statistics

    def sample(self, start: Start, run: nuts.Run) -> tuple[Draws, dict[str, Array]]:
        """Each mode gives every chain its share of the draws, which are then shuffled together."""
        shares = start.weights.probabilities if start.weights else np.ones(1)
        counts = np.diff(np.round(run.draws * shares.cumsum()), prepend=0).astype(int)
        draws, statistics = [], []
        for mode in np.flatnonzero(counts):
            target = start.targets[mode]
            points, found = self.run(
                target.density, start.points[mode], replace(run, draws=int(counts[mode]))
            )
            draws.append(target.draws(points, self.rng, self.settings.n_jobs))
            statistics.append(found)
        if start.weights is None:
            return draws[0], statistics[0]
        modes = np.tile(np.repeat(np.arange(len(counts)), counts), (run.chains, 1))
        modes = self.rng.permuted(modes, axis=1)
        order = np.argsort(np.argsort(modes.ravel(), kind="stable"))
        joined = {
            name: np.concatenate([each[name].ravel() for each in statistics])[order].reshape(
                modes.shape
            )
            for name in statistics[0]
        }
        return Draws.joined(draws)[order], joined | {"mode": modes}

    def attempt(self, start: Start, run: nuts.Run, earlier: tuple[Attempt, ...] = ()) -> Posterior:
        return self._judged(start, run, *self.sample(start, run), earlier)

    def doubled(self, start: Start, run: nuts.Run, last: Posterior) -> Posterior:
        """The run that made `last` again, with every second draw of the two."""
        draws, statistics = self.sample(start, run)
        places = np.hstack([*np.arange(2 * draws.count).reshape(2, run.chains, -1)])[:, 1::2]
        both = {name: np.hstack([last.statistics[name], x]) for name, x in statistics.items()}
        return self._judged(
            start,
            replace(run, thin=2 * run.thin),
            Draws.joined([last.draws, draws])[places.ravel()],
            {name: nuts.thinned(name, values, 2) for name, values in both.items()},
            last.diagnostics.attempts[:-1],
        )

    def _judged(
        self,
        start: Start,
        run: nuts.Run,
        draws: Draws,
        statistics: dict[str, Array],
        earlier: tuple[Attempt, ...],
    ) -> Posterior:
        form = start.targets[0].form
        found = Diagnostics.of(form.model, draws, statistics["diverging"], form.is_collapsed)
        found = replace(found, modes=start.weights)
        record = Attempt(
            *(run.draws, run.tune, run.chains, run.target_accept, run.thin, run.depth),
            *(start.pilot_draws, len(start.targets), found.divergences, found.max_r_hat),
            *(found.min_ess, found.min_ess_tail, found.converged),
        )
        diagnostics = replace(found, attempts=(*earlier, record))
        return Posterior(form.model, draws, statistics, diagnostics, self.settings)

    def exact(self, form: Form, run: nuts.Run) -> Posterior:
        """Where everything is integrated out, the draws are exact and independent."""
        nothing = np.zeros((run.chains, run.draws), dtype=int)
        draws = form.expand(nothing.reshape(-1, 1), self.rng)
        statistics = {"diverging": nothing > 0, "n_steps": nothing}
        diagnostics = Diagnostics.of(form.model, draws, statistics["diverging"])
        return Posterior(form.model, draws, statistics, diagnostics, self.settings)

    def start_in(self, form: Form, by_mode: list[Draws], partition: Partition | None) -> Start:
        """The modes that these draws lie in, in coordinates learned from them."""
        learned = [self._learned(form, draws, partition, k) for k, draws in enumerate(by_mode)]
        targets, points = map(list, zip(*learned, strict=True))
        starts = [draws.thinned(RUNG.chains) for draws in by_mode]
        weights = weigh_modes(targets, starts, self.run, self.rng) if partition else None
        return Start(targets, points, weights, sum(draws.count for draws in by_mode))

    def restart(self, start: Start, last: Posterior) -> Start:
        """In coordinates learned from a run. Modes that have been weighed stay as they are."""
        if start.weights is None:
            form, chains = start.targets[0].form, last.draws.split(self.settings.chains)
            return self.start_in(form, *group_by_mode(form, chains, self.rng))
        targets, points, modes = [*start.targets], [*start.points], last.statistics["mode"].ravel()
        for k in np.flatnonzero(np.bincount(modes) >= last.draws.count / 10).tolist():
            targets[k], points[k] = self._learned(
                targets[k].form, last.draws[modes == k], targets[k].partition, k
            )
        return Start(targets, points, start.weights, last.draws.count)

    def _learned(
        self, form: Form, draws: Draws, partition: Partition | None, mode: int
    ) -> tuple[Target, Array]:
        target = Target.fit(form.refined(draws), draws, self.rng, partition, mode)
        ends = (
            np.linspace(draws.count, 0, max(self.settings.chains, 4), endpoint=False).astype(int)
            - 1
        )
        return target, target.locate(draws[ends], self.rng)
