"""Parameters that only a held-out set informs: a level's effects, or a coefficient."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse

from hierlearn.arrays import Array
from hierlearn.comparison.held_out import HeldOut
from hierlearn.constants import HALF_LOG_TWO_PI
from hierlearn.design.predictor import Matrices
from hierlearn.engine.values import as_numbers, data
from hierlearn.forms.clusters import single
from hierlearn.model.densities import constrain, draw, unconstrain
from hierlearn.model.draws import Draws
from hierlearn.model.effects import CovarianceBlock
from hierlearn.model.model import Model
from hierlearn.model.predictor import Predictor
from hierlearn.priors import Prior

STANDARD_NORMAL = Prior("Normal", mu=0.0, sigma=1.0)


@dataclass(frozen=True)
class LocalParameter(ABC):
    """Its values are unconstrained, with axes for its own entries, draws and repeats."""

    @abstractmethod
    def current(self, draws: Draws) -> Array:
        """Entries by draws."""

    @abstractmethod
    def from_prior(self, draws: Draws, repeats: int, rng: np.random.Generator) -> Array: ...

    @abstractmethod
    def evaluate(self, draws: Draws, values: Array) -> tuple[Array, Array]:
        """What multiplies its `columns`, and the log prior."""

    @abstractmethod
    def columns(self, predictor: Predictor, rows: Matrices) -> Array | None:
        """What its entries add to a predictor on some rows; None if it has no part in that one."""


@dataclass(frozen=True)
class Level(LocalParameter):
    block: CovarianceBlock
    number: int  # among the model's covariance blocks
    level: int

    def current(self, draws: Draws) -> Array:
        return np.vstack([draws.effects[e.number][:, self.level] for e in self.block.members])

    def from_prior(self, draws: Draws, repeats: int, rng: np.random.Generator) -> Array:
        root = draws.roots[self.number]
        variates = rng.standard_normal((*root.shape[1:], repeats))
        return np.asarray(np.einsum("abs,bsm->asm", root, variates))

    def evaluate(self, draws: Draws, values: Array) -> tuple[Array, Array]:
        root = draws.roots[self.number].transpose(2, 0, 1)
        standardised = np.linalg.inv(root) @ values.transpose(1, 0, 2)
        constant = np.linalg.slogdet(root)[1] + len(values) * HALF_LOG_TWO_PI
        return values, -(standardised**2).sum(axis=1) / 2 - constant[:, None]

    def columns(self, predictor: Predictor, rows: Matrices) -> Array | None:
        for effects in (e for e in self.block.members if e.predictor is predictor):
            columns = np.zeros((len(rows.offset), len(self.block.positions)))
            is_level = rows.codes[effects.place] == self.level
            columns[is_level, effects.span] = rows.slopes[effects.place][is_level]
            return columns
        return None


@lru_cache(maxsize=16)
def _pool(prior: Prior) -> Array:
    return unconstrain(prior, draw(prior, 100_000, np.random.default_rng(0)))


@dataclass(frozen=True)
class Coordinate(LocalParameter):
    predictor: Predictor
    place: int  # among the predictor's coordinates
    prior: Prior

    def current(self, draws: Draws) -> Array:
        prior = self.predictor.prior
        coefficients = draws.coefficients[self.predictor.name] - prior.origin[:, None]
        return unconstrain(self.prior, prior.to_coordinates[[self.place]] @ coefficients)

    def from_prior(self, draws: Draws, repeats: int, rng: np.random.Generator) -> Array:
        pool = _pool(self.prior)
        return np.asarray(rng.choice(pool, (1, draws.count, repeats)))

    def evaluate(self, draws: Draws, values: Array) -> tuple[Array, Array]:
        natural, log_prior = constrain(self.prior, data(values))
        return as_numbers(natural, values.shape), as_numbers(log_prior, values.shape[1:])

    def columns(self, predictor: Predictor, rows: Matrices) -> Array | None:
        if predictor is not self.predictor:
            return None
        return np.asarray(rows.fixed @ self.predictor.prior.basis[:, [self.place]])


def find_local(
    model: Model, held: HeldOut, sets: Array, weights: Array | None
) -> dict[int, list[LocalParameter]]:
    """For each of the sets that has any, the parameters that the other units leave to the prior.

    The other units are all that remain or, with `weights`, those of a refit.
    """
    members = held.members[sets]

    def pairs(touches: Any) -> Iterator[tuple[int, int]]:
        inside = (members @ touches).tocoo()
        support = touches.T @ (model.weights if weights is None else weights)
        alone = support[inside.col] == (inside.data if weights is None else 0)
        return zip(sets[inside.row[alone]].tolist(), inside.col[alone].tolist(), strict=True)

    found: dict[int, list[LocalParameter]] = defaultdict(list)
    for number, block in enumerate(model.covariance_blocks):
        for owner, level in pairs(single(block).incidence):
            found[owner].append(Level(block, number, level))
    for predictor in model.predictors:
        index = predictor.placed.index
        for coordinates in predictor.prior.sets:
            if coordinates.g is None and not coordinates.flat:
                sizes = np.abs(
                    predictor.placed.matrices.fixed @ predictor.prior.basis[:, coordinates.places]
                )
                touches = (
                    (sizes > 1e-10 * sizes.max(axis=0))[index] & (index >= 0)[..., None]
                ).any(axis=1)
                for owner, place in pairs(sparse.csr_array(touches.astype(float))):
                    found[owner].append(
                        Coordinate(
                            predictor,
                            coordinates.places[place],
                            coordinates.prior or STANDARD_NORMAL,
                        )
                    )
    return dict(found)
