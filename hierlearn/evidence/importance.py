"""A nearly normal posterior by importance sampling, where only its integral and bulk matter."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import logsumexp, softmax

from hierlearn.alerts import silenced
from hierlearn.arrays import Array, spaced
from hierlearn.evidence.coupling import Coupling
from hierlearn.evidence.proposal import Proposal
from hierlearn.forms.form import Form
from hierlearn.forms.target import Target
from hierlearn.model.draws import Draws
from hierlearn.parallel import in_threads
from hierlearn.sampling.bridge import Estimate

MOST_LEADING, MOST_PARAMETERS = 40, 3000
PILOT_POINTS, PILOT_POINTS_PER_LEADING = 400, 20
# A pilot's effective share, from which it is the last: for the first, the second and the third.
ENOUGH_SHARES = (0.8, 0.25, 0.0)
TEMPERED_SHARE = 0.25
FEWEST_POINTS, MOST_POINTS = 4000, 16000
GOOD_SE, FAIR_SE = 0.02, 0.03  # the error that is aimed for, and one that will do
HIGHEST_PARETO_K, HOPELESS_PARETO_K = 0.6, 0.75  # between them, more points may tell
WORK_PER_CHUNK, NUMBERS_PER_CHUNK = 10_000_000, 100_000
IMPOSSIBLE = -1e300  # a log weight


@dataclass(frozen=True)
class Weighted:
    """A target's points, made on demand, with weights that sum to 1, and the log of its integral.

    They are worth so many `effective` independent draws.
    """

    target: Target
    make_points: Callable[[], Array]
    weights: Array
    estimate: Estimate
    effective: float

    @cached_property
    def points(self) -> Array:
        """In the form's coordinates."""
        return self.target.preconditioner.to_form(self.make_points())

    def draws(self, count: int, rng: np.random.Generator) -> Draws:
        return self.target.form.expand(rng.choice(self.points, count, p=self.weights), rng)


def leading_count(form: Form) -> int:
    """The hyperparameters and coefficients. The form has standardised the effects given those."""
    return min(form.size, len(form.hyperparameters) + form.model.coordinate_count)


def _is_small(form: Form) -> bool:
    return leading_count(form) <= MOST_LEADING and form.size <= MOST_PARAMETERS


def _effective_share(logs: Array) -> float:
    return float(1 / (softmax(logs) ** 2).sum() / len(logs))


def _variance(logs: Array) -> float:
    """Of a weight whose mean is 1. The more uneven they are, the more a sample understates it."""
    share = _effective_share(logs)
    return max(1 / share - 1, 0) / math.sqrt(share)


def _pareto_k(logs: Array) -> float:
    """0 where no weight is large, however the largest lie."""
    if softmax(logs).max() < 10 / len(logs):
        return 0.0
    with silenced():
        return float(array_stats.psislw(-logs.clip(logs.max() - 700))[1])


class ImportanceSampler:
    """Shapes a proposal for a target's density, and collects the `logs` of its weights.

    Each chunk of points has a seed. So threads change nothing, and no point needs to be kept.
    """

    def __init__(
        self,
        target: Target,
        rng: np.random.Generator,
        n_jobs: int | None = 1,
        draws: Array | None = None,
    ) -> None:
        """It is shaped at the target's `draws`, or else at pilots of its own points."""
        self.rng, self.n_jobs = rng, n_jobs
        self.target, self.density, form = target, target.density, target.form
        self.leading = min(leading_count(form), max(MOST_LEADING, len(form.hyperparameters)))
        self.coupling = Coupling.fit(self.density, len(form.hyperparameters), rng, n_jobs)
        self.proposal = Proposal.standard(self.leading, form.size)
        self._chunks: list[tuple[int, int]] = []
        self.logs, self._mirrored_logs = np.empty(0), np.empty(0)
        if draws is not None:
            self._shape_at(self.coupling.invert(spaced(draws)))
        for enough in ENOUGH_SHARES if draws is None else ():
            if self._pilot() >= enough:
                break

    def _new_chunks(self, count: int) -> list[tuple[int, int]]:
        """Sizes and seeds for at least so many points."""
        fitting = min(WORK_PER_CHUNK // self.density.cost, NUMBERS_PER_CHUNK // self.density.size)
        number = -(-count // max(fitting, 20))
        return [(-(-count // number), int(x)) for x in self.rng.integers(2**63, size=number)]

    def _draw(self, chunk: tuple[int, int]) -> Array:
        return self.proposal.draw(chunk[0], np.random.default_rng(chunk[1]))

    def _log_weights(self, variates: Array, values: Array) -> Array:
        logs = values + self.coupling.log_volume - self.proposal.log_density(variates)
        return np.where(np.isfinite(logs), logs, IMPOSSIBLE)

    def _each[S, T](self, function: Callable[[S], T], chunks: Iterable[S]) -> list[T]:
        with np.errstate(all="ignore"):
            return list(in_threads(function, chunks, self.n_jobs))

    def _explored(self, variates: Array) -> tuple[Array, Array, Array]:
        """With the gradients and log weights there."""
        values, gradients = self.density.gradient(self.coupling.apply(variates))
        gradients = self.coupling.pull_back(gradients)
        values[~(is_finite := np.isfinite(gradients).all(axis=1))] = np.nan
        gradients[~is_finite] = 0
        return variates, gradients, self._log_weights(variates, values)

    def _shape_at(self, variates: Array) -> None:
        found = self._each(self._explored, self._split(variates))
        gradients = np.concatenate([gradients for _, gradients, _ in found])
        weights = np.full(len(variates), 1 / len(variates))
        for _ in range(2):  # one refit goes only so far
            self.proposal = self.proposal.refitted(variates, gradients, weights)

    def _split(self, points: Array) -> list[Array]:
        return np.array_split(points, len(self._new_chunks(len(points))))

    def _pilot(self) -> float:
        """Refit the proposal to some of its own points, and return their effective share."""
        chunks = self._new_chunks(max(PILOT_POINTS, PILOT_POINTS_PER_LEADING * self.leading))
        found = self._each(lambda chunk: self._explored(self._draw(chunk)), chunks)
        variates, gradients, logs = map(np.concatenate, zip(*found, strict=True))
        # Flatter weights serve too: gradients tell of the density wherever they are taken.
        for power in 0.8 ** np.arange(40):
            if _effective_share(power * logs) >= TEMPERED_SHARE and logs.max() > IMPOSSIBLE:
                self.proposal = self.proposal.refitted(variates, gradients, softmax(power * logs))
                return _effective_share(logs)
        return 0.0

    def extend(self, count: int) -> None:
        """To at least so many points."""

        def weigh(chunk: tuple[int, int]) -> Array:
            variates = self._draw(chunk)
            return self._log_weights(variates, self.density(self.coupling.apply(variates))[:, 0])

        if count > len(self.logs):
            self._chunks += (chunks := self._new_chunks(count - len(self.logs)))
            self.logs = np.concatenate([self.logs, *self._each(weigh, chunks)])

    def log_ratios(self, chains: Array, count: int) -> tuple[Array, Array]:
        """For a bridge: of the two densities at some chains' points, and at so many of its own.

        Each density is averaged with its mirror image about the proposal's mean. That keeps its
        integral and cancels its skew, which adds up over many effects (Meng and Schilling 2002).
        """

        def mirrored(variates: Array) -> Array:
            sides = variates, 2 * self.proposal.mean - variates
            values = (self.density(self.coupling.apply(side))[:, 0] for side in sides)
            above = np.logaddexp(*(np.where(np.isfinite(x), x, IMPOSSIBLE) for x in values))
            below = np.logaddexp(*map(self.proposal.log_density, sides))
            return np.asarray(above + self.coupling.log_volume - below)

        if (lacking := count - len(self._mirrored_logs)) > 0:
            found = self._each(lambda x: mirrored(self._draw(x)), self._new_chunks(lacking))
            self._mirrored_logs = np.concatenate([self._mirrored_logs, *found])
        points = self._split(chains.reshape(-1, chains.shape[2]))
        found = self._each(lambda some: mirrored(self.coupling.invert(some)), points)
        return np.concatenate(found).reshape(len(chains), -1), self._mirrored_logs

    def random_point(self, rng: np.random.Generator) -> Array:
        return np.asarray(self.coupling.apply(self.proposal.draw(1, rng))[0])

    def weighted(self, beside: float = -math.inf) -> Weighted | None:
        """As many points as a small error needs, or None if the weights are too uneven.

        That is judged by the sum with an integral whose log is `beside`, such as another mode's.
        """
        if not _is_small(self.target.form):
            return None
        count = FEWEST_POINTS
        while True:
            self.extend(count)
            count, logs = len(self.logs), np.logaddexp(self.logs, beside)
            variance, k = _variance(logs), _pareto_k(logs)
            if variance > MOST_POINTS * FAIR_SE**2 or logs.max() == IMPOSSIBLE:
                return None
            needed = min(variance / GOOD_SE**2, MOST_POINTS)
            if k <= HIGHEST_PARETO_K and count >= needed:
                break
            if count >= MOST_POINTS or not k < HOPELESS_PARETO_K:
                return None
            # One large weight can make the need look far greater than it is.
            most = min(2 * count, MOST_POINTS)
            count = min(math.ceil(1.1 * needed), most) if needed > count else most
        effective = count * _effective_share(self.logs)
        se = math.sqrt(_variance(self.logs) / count)
        estimate = Estimate(float(logsumexp(self.logs) - math.log(count)), se)
        return Weighted(self.target, self._points, softmax(self.logs), estimate, effective)

    def _points(self) -> Array:
        parts = self._each(lambda chunk: self.coupling.apply(self._draw(chunk)), self._chunks)
        return np.concatenate(parts)
