"""Bridge sampling (Meng and Wong 1996) with a symmetrised target (Meng and Schilling 2002)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import solve_triangular

from hierlearn.arrays import Array
from hierlearn.parallel import in_threads
from hierlearn.sampling.ratios import Estimate, log_ratio, variance_of_mean

DRAWS_PER_DENSE_COORDINATE, PROPOSALS_PER_DRAW = 20, 8
NUMBERS_PER_CHUNK, POINTS_PER_CHUNK = 500_000, 1000


@dataclass(frozen=True)
class _Proposal:
    """A normal distribution: correlated in its first coordinates and independent in the rest."""

    mean: Array
    root: Array
    sds: Array

    @classmethod
    def fit(cls, points: Array, dense: int) -> Self:
        dense = min(dense, len(points) // DRAWS_PER_DENSE_COORDINATE)
        centred = points - points.mean(axis=0)
        root = np.linalg.cholesky(centred[:, :dense].T @ centred[:, :dense] / len(points))
        # With thousands of coordinates, noise in their SDs adds up. So pull them together by
        # as much as two halves of the draws disagree.
        halves = np.log([(half**2).mean(axis=0) for half in np.array_split(centred[:, dense:], 2)])
        logs = halves.mean(axis=0)
        if len(logs) > 10:
            error = np.mean((halves[0] - halves[1]) ** 2) / 4
            departures = logs - np.median(logs)
            logs = logs - departures * np.minimum(
                1, error / np.maximum(departures**2 / 9, logs.var())
            )
        return cls(points.mean(axis=0), root, np.exp(logs / 2))

    def standardise(self, points: Array) -> Array:
        centred, dense = points - self.mean, len(self.root)
        leading = solve_triangular(self.root, centred[:, :dense].T, lower=True).T
        return np.hstack([leading, centred[:, dense:] / self.sds])

    def log_ratios(self, log_density: Callable[[Array], Array], variates: Array) -> Array:
        """The target, averaged with its mirror image, over the proposal."""
        dense = len(self.root)
        moves = np.hstack([variates[:, :dense] @ self.root.T, variates[:, dense:] * self.sds])
        sides = [
            np.nan_to_num(log_density(self.mean + x), nan=-1e300, neginf=-1e300)
            for x in (moves, -moves)
        ]
        log_volume = np.log(np.diag(self.root)).sum() + np.log(self.sds).sum()
        constant = log_volume + variates.shape[1] * math.log(2 * math.pi) / 2 - math.log(2)
        return np.asarray(np.logaddexp(*sides) + (variates**2).sum(axis=1) / 2 + constant)


def bridge_sample(
    log_density: Callable[[Array], Array],
    points: Array,
    shaping: int,
    dense: int,
    rng: np.random.Generator,
    n_jobs: int | None = 1,
) -> Estimate:
    """The log integral of a density, from draws of it as chains by draws by coordinates.

    Coordinates past the first `dense` should be close to independent. The proposal is fitted to
    the first `shaping` draws of each chain.
    """
    chains, length, size = points.shape
    proposals = PROPOSALS_PER_DRAW * chains * (length - shaping)
    # Draws that shaped the proposal would bias the estimate if they were used again.
    proposal = _Proposal.fit(points[:, :shaping].reshape(-1, size), dense)
    chunk = int(np.clip(NUMBERS_PER_CHUNK // size, 1, POINTS_PER_CHUNK))

    def at_draws(some: Array) -> Array:
        return proposal.log_ratios(log_density, proposal.standardise(some))

    def at_proposals(start: int) -> Array:
        shape = (min(chunk, proposals - start), size)
        variates = np.random.default_rng([seed, start]).standard_normal(shape)
        return proposal.log_ratios(log_density, variates)

    later = (x[start : start + chunk] for x in points for start in range(shaping, length, chunk))
    seed = int(rng.integers(2**63))
    from_target = np.concatenate(list(in_threads(at_draws, later, n_jobs)))
    from_proposal = np.concatenate(
        list(in_threads(at_proposals, range(0, proposals, chunk), n_jobs))
    )
    return solve(from_target.reshape(chains, -1), from_proposal)


def solve(from_target: Array, from_proposal: Array) -> Estimate:
    """From log ratios at both densities' draws, by chain. The proposal's may be independent."""
    found = log_ratio(from_target, from_proposal)
    variance = sum(
        variance_of_mean(each) if each.ndim > 1 else each.var() / each.size
        for each in (found.on_target, found.on_proposal)
    )
    return Estimate(found.value, math.sqrt(variance) if found.overlaps else math.inf)
