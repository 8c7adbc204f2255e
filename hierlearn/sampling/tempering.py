"""Simulated tempering (Marinari and Parisi 1992), for chains that settle in separate modes.

Running again until the chains happen to agree would hide a mode. Instead the sampler gets one
more coordinate, the heat. Above 0 it flattens the density, so that a chain can cross between the
modes. At or below 0 the density is the posterior's, and only those draws are kept. Everything
that is fitted here decides how often a chain crosses, and nothing else.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.polynomial import Polynomial
from sklearn.linear_model import Ridge

from hierlearn.arrays import Array, spaced
from hierlearn.engine.program import Program
from hierlearn.engine.values import Operand, apply, data, inputs, segment, take, total
from hierlearn.forms.preconditioner import Preconditioner
from hierlearn.sampling.chains import are_separated
from hierlearn.sampling.nuts import Run

# The density is raised to exp(-level). Much further, a default prior would have no integral.
LEVELS, FEWEST_LEVELS = np.linspace(0, 1.5, 7), 4
TYPICAL_HEAT = 0.4  # of its standard normal prior, which leaves a third of the draws cold
LEAST_THINNING = 4
PILOT_DRAWS = 150

type Sampler = Callable[..., tuple[Array, dict[str, Array]]]  # from a density, a start and a run


@dataclass(frozen=True)
class Tempering:
    """A preconditioner's density with a heat after its other coordinates.

    At a level t, a point y stands for y exp(t `growth`) + t `drift`, which keeps it typical.
    `cost` is about the log of the tempered density's integral, so that all levels get visits.
    """

    preconditioner: Preconditioner
    starts: Array
    top: float
    growth: Array
    drift: Array
    cost: Polynomial
    hottest: float

    @classmethod
    def fit(
        cls,
        preconditioner: Preconditioner,
        points: Array,
        chains: int,
        ends: Array,
        sample: Sampler,
    ) -> Self:
        """From the preconditioner's draws, and short runs at rising levels until their chains meet.

        Chains start from the `ends` of earlier ones, so no mode is lost even if none can cross.
        """
        starts = np.resize(ends, (chains, points.shape[1]))
        points = spaced(points)
        (values, slopes), size = preconditioner.density.gradient(points), points.shape[1]
        # The heat moves freely if the slope along it varies little. These are its parts.
        outward = points * slopes
        fit = Ridge(len(points) / 2).fit(np.hstack([outward, slopes]), values - outward.sum(1) / 2)
        growth, drift = np.split(fit.coef_, 2)
        top = float(values.mean() + size / 2)
        draft = cls(preconditioner, starts, top, growth + 0.5, drift, Polynomial([0.0]), 0.0)
        source, means = inputs(size + 1), []
        by_level = draft._program(source, take(source, size))
        pilot = Run(PILOT_DRAWS, PILOT_DRAWS, chains, target_accept=0.8)
        for level in map(float, LEVELS):
            if level:
                points = sample(draft._program(inputs(size), level), starts, pilot)[0]
            at_level = np.pad(points, ((0, 0), (0, 1)), constant_values=level)
            means.append(by_level.gradient(at_level)[1][:, -1].mean())
            if len(means) >= FEWEST_LEVELS and not are_separated(points.reshape(chains, -1, size)):
                break
        slope = Polynomial.fit(LEVELS[: len(means)], means, FEWEST_LEVELS - 1).convert()
        return replace(draft, cost=slope.integ(), hottest=level)

    def _program(self, source: Operand, level: Operand, prior: Operand = 0.0) -> Program:
        point = segment(source, 0, self.preconditioner.form.size)
        moved = point * apply("exp", data(self.growth) * level) + data(self.drift) * level
        height = take(total(self.preconditioner.terms(moved)), 0) - self.top
        cost = sum(float(own) * level**power for power, own in enumerate(self.cost.coef))
        value = height * apply("exp", -level) + level * float(self.growth.sum()) - cost + prior
        return Program(source, total([(value, 1)]), differentiable=True)  # type: ignore[arg-type]

    @cached_property
    def density(self) -> Program:
        source = inputs(self.preconditioner.form.size + 1)
        heat = take(source, self.preconditioner.form.size)
        above = apply("select", apply("less", heat, 0.0), 0.0, heat)
        level = (1.0 - apply("exp", -(above * above))) * self.hottest
        return self._program(source, level, (heat - TYPICAL_HEAT) ** 2 * -0.5)

    def sample(self, sample: Sampler, run: Run) -> tuple[Array, dict[str, Array]]:
        """Cold draws in the preconditioner's coordinates, and statistics that include their `heat`."""
        starts = np.pad(self.starts, ((0, 0), (0, 1)), constant_values=-0.5)
        points, statistics = sample(self.density, starts, run, _cold)
        heat = points[:, -1].reshape(run.chains, -1).copy()
        return points[:, :-1].copy(), statistics | {"heat": heat}


def _cold(points: Array) -> Array:
    """Which of a chain's points are cold. If none is, one stands in for all, so R-hat fails."""
    return np.flatnonzero(points[:, -1] <= max(0, points[:, -1].min()))
