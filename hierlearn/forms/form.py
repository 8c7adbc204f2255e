"""What every fast form of a model offers to the sampler and to the marginal likelihood."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hierlearn.arrays import Array, row_chunks
from hierlearn.engine.program import Program
from hierlearn.engine.values import Operand, Summand, inputs, segment, take, total
from hierlearn.forms.optimisation import Smoothed
from hierlearn.model.densities import Hyperparameter, constrain, unconstrain
from hierlearn.model.draws import Draws
from hierlearn.model.model import Model
from hierlearn.parallel import in_threads


class State(NamedTuple):
    """A form at a point: its log density's terms, and the model's parameters there.

    `joint` is the point in coordinates that do not depend on the mode that the form is fitted to.
    """

    terms: list[Summand]
    values: dict[str, Operand]
    coordinates: Operand
    effects: Operand
    joint: Operand


def constrain_all(
    hyperparameters: Sequence[Hyperparameter], point: Operand
) -> tuple[dict[str, Operand], list[Summand]]:
    """The natural values of the point's first entries, and their log prior."""
    pairs = {
        hyperparameter.name: constrain(hyperparameter.prior, take(point, i))
        for i, hyperparameter in enumerate(hyperparameters)
    }
    return {name: pair[0] for name, pair in pairs.items()}, [
        (pair[1], 1) for pair in pairs.values()
    ]


class Form(ABC):
    """The posterior in unconstrained coordinates, with every normalising constant kept.

    A point starts with the `hyperparameters`. What the form has integrated out is drawn from
    `variate_count` standard normal variates. `mode` is the highest point of the `guide`.
    """

    model: Model
    hyperparameters: list[Hyperparameter]
    size: int
    variate_count: int = 0
    mode: Array
    steps: Array  # the size of a modest move in each hyperparameter

    @abstractmethod
    def state(self, leading: Operand, rest: Operand, variates: Operand = 0.0) -> State:
        """The form at a point, given as its hyperparameters and the rest."""

    @abstractmethod
    def locate(self, draws: Draws, rng: np.random.Generator) -> Array:
        """The points that these draws correspond to."""

    @abstractmethod
    def refined(self, draws: Draws) -> Form:
        """A form that suits the part of the posterior where these draws lie."""

    @abstractmethod
    def moved_to(self, peak: Array) -> Form:
        """A form that suits the mode near another peak of the density."""

    @property
    def is_collapsed(self) -> bool:
        """Whether the point holds only hyperparameters, given which all else is drawn exactly."""
        return self.size == len(self.hyperparameters)

    def likeliest(self) -> Array:
        """A point that suits the data, whatever the priors of the coefficients say."""
        return self.mode

    def ceilings(self, peaks: Array) -> Array:
        """Quick upper bounds on the log integral around each of some peaks."""
        return np.full(len(peaks), np.inf)

    def joint_points(self, points: Array) -> Array:
        """The states' `joint`, for many points."""
        return points

    def at(self, point: Operand, variates: Operand = 0.0) -> State:
        """The form at a vector that starts with a point."""
        count = len(self.hyperparameters)
        return self.state(
            segment(point, 0, count), segment(point, count, self.size - count), variates
        )

    @cached_property
    def density(self) -> Program:
        point = inputs(max(self.size, 1))
        return Program(point, total(self.at(point).terms), differentiable=True)

    @cached_property
    def guide(self) -> Smoothed:
        """What to climb, and to measure the hyperparameters' spread on."""
        return Smoothed(self.density, np.zeros((1, self.size)))

    @cached_property
    def expansion(self) -> Program:
        """From a point and variates to 0, the hyperparameters, the coordinates and the effects."""
        source = inputs(max(self.size, 1) + self.variate_count)
        state = self.at(
            source, segment(source, source.size - self.variate_count, self.variate_count)
        )
        named = [
            (state.values[hyperparameter.name], 1) for hyperparameter in self.model.hyperparameters
        ]
        sizes = (self.model.coordinate_count, self.model.effect_count)
        return Program(
            source, total([], *named, *zip((state.coordinates, state.effects), sizes, strict=True))
        )

    def expand(self, points: Array, rng: np.random.Generator, n_jobs: int | None = 1) -> Draws:
        """Draws of all parameters, from draws of the point."""
        program = self.expansion
        results = np.empty((program.result_size - 1, len(points)))
        # Each is transposed while still in the cache, and a costly program's fill the cores.
        width = max(program.result_size, min(program.cost // 5, 1000))
        chunks = row_chunks(len(points), width, times_smaller=8)
        seed = int(rng.integers(2**63))

        def fill(rows: slice) -> None:
            own = np.random.default_rng([seed, rows.start])
            variates = own.standard_normal((len(points[rows]), self.variate_count))
            results[:, rows] = program(np.hstack([points[rows], variates]))[:, 1:].T

        list(in_threads(fill, chunks, n_jobs))
        return Draws.from_working(self.model, results)

    def _unconstrained(self, values: dict[str, Array], count: int) -> Array:
        columns = [
            unconstrain(hyperparameter.prior, values[hyperparameter.name])
            for hyperparameter in self.hyperparameters
        ]
        # A program needs an input, even where nothing is left to sample.
        return np.array(columns or np.zeros((1, count))).T
