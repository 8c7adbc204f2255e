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

from hierlearn.engine.program import Program
from hierlearn.engine.values import Array, Operand, apply, data, inputs, segment, take, total
from hierlearn.sampling.nuts import Run
from hierlearn.sampling.warp import Warp

SEPARATION = 1.5  # the SD of the chains' means, over their own SDs
HOTTEST = 0.7  # the density is raised to exp(-level), for levels up to this
TYPICAL_HEAT = 0.4  # of its standard normal prior, which leaves a third of the draws cold
PILOT_LEVELS, PILOT = 3, Run(draws=150, tune=100, chains=4, target_accept=0.8)
MOST_DRAWS = 2000

type Sampler = Callable[[Program, Callable[[np.random.Generator], Array], Run], Array]


def are_separated(points: Array, chains: int) -> bool:
    """Whether the chains lie apart in some coordinate."""
    each = points.reshape(chains, -1, points.shape[1])
    within = np.array([chain.std(axis=0) for chain in each]).mean(axis=0)
    return bool((each.mean(axis=1).std(axis=0) > SEPARATION * within).any())


@dataclass(frozen=True)
class Tempering:
    """A warp's density with a heat after its other coordinates.

    At a level t, a point y stands for y exp(t `growth`) + t `drift`, which keeps it typical.
    `cost` is about the log of the tempered density's integral, so that all levels get visits.
    """

    warp: Warp
    origins: Array
    top: float
    growth: Array
    drift: Array
    cost: Polynomial

    @classmethod
    def fit(cls, warp: Warp, points: Array, sample: Sampler) -> Self:
        """From the warp's draws, and short runs at a few levels."""
        points = points[:: -(-len(points) // MOST_DRAWS)]
        (values, slopes), size = warp.density.gradient(points), points.shape[1]
        # The heat moves freely if the slope along it varies little. These are its parts.
        outward = points * slopes
        fit = Ridge(len(points) / 2).fit(np.hstack([outward, slopes]), values - outward.sum(1) / 2)
        growth, drift = np.split(fit.coef_, 2)
        top = float(values.mean() + size / 2)
        draft = cls(warp, points, top, growth + 0.5, drift, Polynomial([0.0]))
        source, levels = inputs(size + 1), np.linspace(0, HOTTEST, PILOT_LEVELS + 1)
        by_level = draft._program(source, take(source, size))
        means = []
        for level in levels:
            if level:
                fixed = draft._program(inputs(size), float(level))
                points = sample(fixed, lambda rng: draft.start(rng)[:-1], PILOT)
            at_level = np.pad(points, ((0, 0), (0, 1)), constant_values=level)
            means.append(by_level.gradient(at_level)[1][:, -1].mean())
        return replace(draft, cost=Polynomial.fit(levels, means, PILOT_LEVELS).convert().integ())

    def _program(self, source: Operand, level: Operand, prior: Operand = 0.0) -> Program:
        point = segment(source, 0, self.warp.form.size)
        moved = point * apply("exp", data(self.growth) * level) + data(self.drift) * level
        height = take(total(self.warp.terms(moved)), 0) - self.top
        cost = sum(float(own) * level**power for power, own in enumerate(self.cost.coef))
        value = height * apply("exp", -level) + level * float(self.growth.sum()) - cost + prior
        return Program(source, total([(value, 1)]), differentiable=True)  # type: ignore[arg-type]

    @cached_property
    def density(self) -> Program:
        source = inputs(self.warp.form.size + 1)
        heat = take(source, self.warp.form.size)
        above = apply("select", apply("less", heat, 0.0), 0.0, heat)
        level = (1.0 - apply("exp", -(above * above))) * HOTTEST
        return self._program(source, level, (heat - TYPICAL_HEAT) ** 2 * -0.5)

    def start(self, rng: np.random.Generator) -> Array:
        return np.append(rng.choice(self.origins), -0.5)

    @staticmethod
    def usable(points: Array) -> Array:
        """Which of a chain's points are cold. If none is, one stands in, and has no ESS."""
        return np.flatnonzero(points[:, -1] <= max(0, points[:, -1].min()))
