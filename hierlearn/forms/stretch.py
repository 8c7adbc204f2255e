"""A linear change of variables for the directions in which a posterior is too wide or narrow."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hierlearn.arrays import Array, spaced
from hierlearn.engine.program import Program
from hierlearn.engine.values import Operand, data, product
from hierlearn.forms.optimisation import Smoothed

MOST_COORDINATES = 1500  # beyond, only the leading ones and what they are tied to are stretched
MOST_LEADING = 60
MISFIT_WORTH_ALL = 0.08  # the mean squared difference of the curvature's eigenvalues from 1
PRECISIONS_LEFT_ALONE, PRECISION_BOUNDS = (0.7, 1.5), (0.04, 100.0)
TYPICAL_POINTS, STIFF = 64, 1.5
FLOOR = 0.01  # added to variances, so that a direction which no draw explores stays as it is


@dataclass(frozen=True)
class Stretch:
    """Multiplies each of the orthonormal `directions` by one of the `multiples`."""

    directions: Array
    multiples: Array

    @classmethod
    def none(cls, size: int) -> Self:
        return cls(np.zeros((size, 0)), np.zeros(0))

    @classmethod
    def fit(cls, guide: Smoothed, leading: int, points: Array | None) -> Self:
        """From the curvature around 0 or, better, from the density's draws."""
        basis = _basis(guide, leading)
        if points is None:
            curvature = (
                _bent(guide.by_one_pair if len(basis) > MOST_LEADING else guide, basis) @ basis.T
            )
            values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
            values = np.abs(values)
            if (is_wide := values < PRECISIONS_LEFT_ALONE[0]).any():
                typical = _typical_curvatures(guide.density, vectors[:, is_wide].T @ basis)
                values[is_wide] = np.where(typical > STIFF, typical, values[is_wide])
            values = values.clip(*PRECISION_BOUNDS)
        else:
            points = spaced(points)
            gradients = np.nan_to_num(guide.density.gradient(points)[1], posinf=0, neginf=0)
            values, vectors = np.linalg.eigh(
                matching_precision(points @ basis.T, gradients @ basis.T)
            )
        chosen = values != values.clip(*PRECISIONS_LEFT_ALONE)
        return cls(basis.T @ vectors[:, chosen], values[chosen] ** -0.5)

    def apply(self, point: Operand) -> Operand:
        along = product(self.directions.T, point) * data(self.multiples - 1)
        return point + product(self.directions, along)

    def invert(self, points: Array) -> Array:
        return points + (points @ self.directions * (1 / self.multiples - 1)) @ self.directions.T


def _bent(guide: Smoothed, vectors: Array) -> Array:
    """The curvature times each vector. Differences across a whole SD average over any kinks."""
    gradients = guide.gradient(np.stack([-vectors, vectors]))[1]
    return np.asarray(np.nan_to_num((gradients[0] - gradients[1]) / 2, posinf=0, neginf=0))


def _typical_curvatures(density: Program, directions: Array) -> Array:
    """The root mean square slopes under a standard normal, where a Cauchy prior bends both ways."""
    points = np.random.default_rng(0).standard_normal((TYPICAL_POINTS, density.size))
    slopes = np.nan_to_num(density.gradient(points)[1], posinf=0, neginf=0) @ directions.T
    return np.asarray(slopes.std(axis=0))


def _basis(guide: Smoothed, leading: int) -> Array:
    """Orthonormal rows that span the directions worth looking at."""
    size = guide.density.size
    if size <= MOST_COORDINATES:
        probes = 0.5 * np.random.default_rng(0).standard_normal((2, size))
        if np.mean((_bent(guide, probes) - probes) ** 2) > MISFIT_WORTH_ALL / 4:
            return np.eye(size)
    first = np.eye(min(leading, MOST_LEADING), size)
    return np.asarray(np.linalg.qr(np.vstack([first, _bent(guide, first)]).T)[0].T)


def _power(matrix: Array, exponent: float) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray((vectors * np.maximum(values, 1e-300) ** exponent) @ vectors.T)


def matching_precision(points: Array, gradients: Array, weights: Array | None = None) -> Array:
    """The precision under which draws and their gradients have the same covariance.

    For a normal density that is nearly exact, however few and correlated the draws are.
    """
    spread, steepness = (
        np.cov(x, rowvar=False, aweights=weights) + FLOOR * np.eye(x.shape[1])
        for x in (points, gradients)
    )
    root, inverse = _power(spread, 0.5), _power(spread, -0.5)
    return np.asarray(inverse @ _power(root @ steepness @ root, 0.5) @ inverse)
