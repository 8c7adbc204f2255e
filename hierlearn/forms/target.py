"""The density that NUTS is given: the posterior or, where it has separate modes, one mode's part.

Weights that sum to 1 at every point split the posterior into parts. So the parts' integrals add up
to the marginal likelihood exactly, however well the weights tell the modes apart.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Self

import numpy as np

from hierlearn.arrays import Array
from hierlearn.engine.program import Program
from hierlearn.engine.values import (
    Operand,
    Summand,
    apply,
    data,
    inputs,
    product,
    take,
    total,
)
from hierlearn.forms.form import Form
from hierlearn.forms.preconditioner import Preconditioner
from hierlearn.forms.tail import Tail
from hierlearn.model.draws import Draws

FEWEST_TO_LEARN_FROM, POINTS_TO_PART = 50, 200


@dataclass(frozen=True)
class Partition:
    """A normal density for each mode, along the `directions` that set the modes apart."""

    directions: Array
    means: Array
    whitenings: Array

    @classmethod
    def fit(cls, joint_points: Sequence[Array]) -> Self:
        """From each mode's draws."""
        centres = np.array([points.mean(axis=0) for points in joint_points])
        sds = np.sqrt(np.mean([points.var(axis=0) for points in joint_points], axis=0)) + 1e-150
        _, values, vectors = np.linalg.svd((centres[1:] - centres[0]) / sds, full_matrices=False)
        directions = vectors[values > 1e-6 * values[0]] / sds
        covariances = [np.atleast_2d(np.cov(directions @ points.T)) for points in joint_points]
        roots = np.linalg.cholesky(covariances + 1e-12 * np.eye(len(directions)))
        return cls(directions, centres @ directions.T, np.linalg.inv(roots))

    def log_weight(self, mode_number: int, joint: Operand) -> Operand:
        along, logs = product(self.directions, joint), []
        for mean, whitening in zip(self.means, self.whitenings, strict=True):
            white = product(whitening, along - data(mean))
            squares = take(total([(white * white, len(mean))]), 0)
            logs.append(squares * -0.5 + float(np.log(np.diag(whitening)).sum()))
        return logs[mode_number] - reduce(partial(apply, "logaddexp"), logs)


@dataclass(frozen=True)
class Target:
    """The part of `partition` that belongs to one mode, in a preconditioner's coordinates.

    Any long `tail` in those is shortened.
    """

    preconditioner: Preconditioner
    partition: Partition | None = None
    mode_number: int = 0
    tail: Tail | None = None

    @classmethod
    def fit(
        cls,
        form: Form,
        draws: Draws,
        rng: np.random.Generator,
        partition: Partition | None = None,
        mode_number: int = 0,
    ) -> Self:
        """With coordinates that suit draws from it."""
        points = form.locate(draws, rng) if draws.count >= FEWEST_TO_LEARN_FROM else None
        preconditioner, count = Preconditioner.fit(form, points), len(form.hyperparameters)
        if points is None:
            return cls(preconditioner, partition, mode_number)
        coefficients = slice(count, count + form.model.coordinate_count)
        tail = Tail.find(preconditioner.from_form(points), coefficients)
        return cls(preconditioner, partition, mode_number, tail)

    @classmethod
    def parts(cls, preconditioners: list[Preconditioner], rng: np.random.Generator) -> list[Self]:
        """One for each mode, parted by their approximations alone."""

        def typical(each: Preconditioner) -> Array:
            points = rng.standard_normal((POINTS_TO_PART, each.form.size))
            return each.form.joint_points(each.to_form(points))

        is_one = len(preconditioners) == 1
        partition = None if is_one else Partition.fit([*map(typical, preconditioners)])
        return [cls(each, partition, mode) for mode, each in enumerate(preconditioners)]

    @property
    def form(self) -> Form:
        return self.preconditioner.form

    def aligned_with(self, other: Self) -> Self:
        """Around its own mode, but stretched as the other is, so that their points correspond."""
        preconditioner = replace(self.preconditioner, stretch=other.preconditioner.stretch)
        return replace(self, preconditioner=preconditioner, tail=other.tail)

    def terms(self, point: Operand) -> list[Summand]:
        point, jacobian = self.tail.apply(point) if self.tail else (point, 0.0)
        if not self.partition:
            return [*self.preconditioner.terms(point), (jacobian, 1)]
        state = self.preconditioner.state(point)
        weight = self.partition.log_weight(self.mode_number, state.joint)
        return [*state.terms, (jacobian + weight, 1)]

    @cached_property
    def density(self) -> Program:
        if not (self.partition or self.tail):
            return self.preconditioner.density
        point = inputs(self.form.size)
        return Program(point, total(self.terms(point)), differentiable=True)

    def start(self, rng: np.random.Generator) -> Array:
        """A random point, somewhat wider than the posterior so that R-hat has something to see."""
        return rng.uniform(-2, 2, self.form.size)

    def locate(self, draws: Draws, rng: np.random.Generator) -> Array:
        """The sampler's points for these draws."""
        points = self.preconditioner.from_form(self.form.locate(draws, rng))
        return self.tail.invert(points) if self.tail else points

    def draws(self, points: Array, rng: np.random.Generator, n_jobs: int | None) -> Draws:
        """The model's parameters at the sampler's points, which it may overwrite."""
        points = self.tail.moved(points) if self.tail else points
        return self.form.expand(self.preconditioner.to_form(points), rng, n_jobs)
