"""Any model, in coordinates where its posterior is close to standard normal.

Each component of effects is standardised by its approximate posterior given the hyperparameters. So
a well-informed level is centred and a poorly informed one is not, and that choice follows the
group SD as it moves. The coefficients are standardised given the effects, which sweeps the
effects' mean into the intercept. Nested effects come last, given all of these. This is a change of
variables with its Jacobian: a poor approximation makes sampling slower, never wrong.
"""

from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse.linalg import spsolve_triangular

from hierlearn.arrays import Array, row_chunks
from hierlearn.constants import HALF_LOG_TWO_PI
from hierlearn.engine.program import Program
from hierlearn.engine.values import (
    Operand,
    Summand,
    Value,
    apply,
    assemble,
    concatenate,
    data,
    inputs,
    product,
    segment,
    take,
    total,
)
from hierlearn.forms.batched import (
    log_determinant,
    operands,
    posterior_root,
    solve_lower,
    solve_transposed,
)
from hierlearn.forms.form import Form, State, constrain_all
from hierlearn.forms.joint import Joint
from hierlearn.forms.laplace import Laplace, Site
from hierlearn.forms.optimisation import FAR_OFF, Smoothed, find_mode
from hierlearn.model.draws import Draws
from hierlearn.model.model import Model, Scales

MOST_ROUNDS = 8
FIRST_WIDTH = 0.1  # in steps: far from the mode, curvature can promise too much room
SETTLED = 0.5  # a change in the bound that is not worth another round
# Coordinates, from which one pair of points gives a steady average.
SELF_AVERAGING, SELF_AVERAGING_IF_NORMAL = 300, 40


class _Standardisation:
    """Between a cluster's part of the point and its effects, at given hyperparameters."""

    def __init__(
        self, model: Model, site: Site, scales: Scales, free: Operand, effects: Operand
    ) -> None:
        """Only a nested site reads the `free` coordinates, and its parents among the `effects`."""
        self.site, pull = site, operands(site.pull)
        if site.coupling is not None:
            resembled = free + product(site.crossed, effects)
            taken = product(site.coupling, resembled) + product(site.parents, effects)
            pull = pull - site.cluster.split(taken)
        self.prior_root = site.cluster.root(model, scales.roots)[:, site.cluster.reversal]
        variances: Any = (self.prior_root * self.prior_root).sum(axis=1)
        self.root = posterior_root(self.prior_root, operands(site.information))
        self.shift = solve_lower(self.root, self.prior_root.T @ pull)
        self.stretch: Operand = 1.0
        if site.growth.size:
            logs = np.array([1.0, *(apply("log", each) for each in variances)], dtype=object)
            self.stretch = apply("sqrt", 1.0 + apply("exp", operands(site.growth.T) @ logs))

    def _stretched(self, vector: Operand, stretch: Operand) -> Operand:
        directions = self.site.directions
        return vector + product(directions, product(directions.T, vector) * (stretch - 1.0))

    def effects(self, part: Operand) -> tuple[Array, list[Summand]]:
        """The effects, and their log prior with the Jacobian."""
        cluster, part = self.site.cluster, part - product(self.site.ties, part)
        standardised = solve_transposed(
            self.root, self.shift + cluster.split(self._stretched(part, self.stretch))
        )
        each = (
            (standardised @ standardised) * -0.5
            - log_determinant(self.root)
            - cluster.width * HALF_LOG_TWO_PI
        )
        terms = [(each, cluster.components), (apply("log", self.stretch), len(self.site.growth))]
        return self.prior_root @ standardised, terms

    def part(self, effects: Operand, padding: Operand) -> Operand:
        """The inverse of `effects`, but for ties. Padding has no draws, so it takes variates."""
        cluster = self.site.cluster
        real = cluster.positions >= 0
        rows = [take(effects, np.maximum(places, 0)) for places in cluster.positions]
        standardised = solve_lower(
            self.prior_root[:, cluster.reversal], np.array(rows, dtype=object)
        )
        standardised = standardised[cluster.reversal] * operands(real)
        standardised = standardised + cluster.split(padding) * operands(~real)
        return self._stretched(
            cluster.join(self.root.T @ standardised - self.shift), 1.0 / self.stretch
        )


class Latent(Form):
    """The point is the hyperparameters, the standardised coordinates, then each cluster."""

    def __init__(self, joint: Joint, laplace: Laplace, leading: Array) -> None:
        self.joint, self.laplace, self.model = joint, laplace, joint.model
        self.hyperparameters, self.variate_count = joint.hyperparameters, joint.variate_count
        self._sizes = [site.cluster.positions.size for site in laplace.sites]
        self.size = joint.bounds[1] + sum(self._sizes)
        self.steps = joint.steps[: len(leading)]
        self.bound = -np.inf
        self.mode = np.pad(leading, (0, self.size - len(leading)))

    @classmethod
    def search(cls, joint: Joint) -> Self:
        """Alternate between approximating the likelihood and climbing the variational bound."""
        form = best = cls._approached(joint)._settled()
        for _ in range(MOST_ROUNDS):
            if form._fits():
                break
            previous, form = form, form._approximated_at(form.mode)
            best = max(best, form, key=lambda candidate: candidate.bound)
            if abs(form.bound - previous.bound) < form._negligible:
                break
        return best

    @property
    def _negligible(self) -> float:
        return SETTLED * (1 + self.size / 100)

    @np.errstate(all="ignore")
    def _fits(self) -> bool:
        """Whether it is so nearly standard normal that no approximation could raise the bound."""
        offsets, count = self.guide.offsets, len(self.steps)
        residuals = (self.density.gradient(self.mode + offsets)[1] + offsets)[:, count:]
        squares = np.vecdot(residuals, residuals).mean() + self.mode[count:] @ self.mode[count:]
        return bool(squares / 2 < self._negligible)

    @classmethod
    def _around(cls, joint: Joint, points: Array, widest: float = np.inf) -> Self:
        """Its mode is Newton's step from the points, unless that leads downhill."""
        centre = points.mean(axis=0)
        form = cls(joint, Laplace.at(joint, points, widest), centre[: joint.bounds[0]])
        if not form._is_step_up(centre):
            form.mode = form._located(centre[None], np.zeros((1, sum(form._sizes))))[0]
        return form

    def _is_step_up(self, centre: Array) -> bool:
        before, after = self.joint.given_effects(np.array([centre, self.joint_points(self.mode)]))[
            :, 0
        ]
        return bool(after > before - self.size)

    @classmethod
    def _approached(cls, joint: Joint) -> Self:
        """The first approximation. Huge counts put it so far off that the group SDs must wait."""
        point = joint.start
        for _ in range(MOST_ROUNDS):
            form = cls._around(joint, point[None], FIRST_WIDTH)
            gradient = form.guide.gradient(form.mode)[1][len(form.steps) :]
            if not gradient @ gradient > FAR_OFF**2 * len(gradient):
                break
            point = form.joint_points(find_mode(form.guide, form.mode, 0 * form.steps, 0.1))
        return form

    def _approximated_at(self, point: Array) -> Self:
        return self._around(self.joint, self.joint_points(point + self.guide.offsets))._settled()

    def moved_to(self, peak: Array) -> Self:
        form = self._approximated_at(peak)
        return form if form._fits() else form._approximated_at(form.mode)

    def likeliest(self) -> Array:
        (low, high), point, laplace = self.joint.bounds, np.zeros(self.size), self.laplace
        likeliest = self.joint.likeliest()
        point[:low] = likeliest[:low]
        point[low:high] = np.linalg.solve(
            laplace.root, likeliest[low:high] - self.joint_points(point)[low:high]
        )
        return point

    def ceilings(self, peaks: Array) -> Array:
        """No mode has more than its likelihood, which it would if it held all of the prior."""
        return self.joint.log_likelihood_at(self.joint_points(peaks))

    def joint_points(self, points: Array) -> Array:
        return self.density(points)[..., 1:]

    def _settled(self) -> Self:
        self.mode = find_mode(self.guide, self.mode, self.steps, tolerance=0.1)
        offsets = self.guide.offsets[:, len(self.steps) :]
        entropy = np.log(np.mean(offsets**2, axis=0)).sum() / 2
        self.bound = float(self.guide.value(self.mode) + entropy)
        return self

    @cached_property
    def guide(self) -> Smoothed:
        """The density averaged over a standard normal spread of all but the hyperparameters.

        The plain mode would mislead: where the approximation is poor, it inflates the group SDs.
        """
        enough = SELF_AVERAGING_IF_NORMAL if self.model.is_linear_normal else SELF_AVERAGING
        pairs = 4 if self.size < enough else 1
        variates = np.random.default_rng(0).standard_normal((pairs, self.size))
        variates[:, : len(self.hyperparameters)] = 0
        # Exactly unit spread in each coordinate takes most of the noise out of the average.
        variates /= np.sqrt((variates**2).mean(axis=0)) + 1e-300
        offsets = np.concatenate([variates, -variates])
        return Smoothed(self.density, offsets).within_reach_of(self.mode)

    @classmethod
    def from_draws(cls, joint: Joint, draws: Draws) -> Self:
        """The form whose approximation is averaged over posterior draws."""
        return cls._around(joint, joint.points_of(draws.thinned(32)))

    def refined(self, draws: Draws) -> Self:
        return self.from_draws(self.joint, draws)

    def _parts(self, vector: Operand, start: int) -> list[Operand]:
        starts = start + np.cumsum([0, *self._sizes])
        return [segment(vector, *span) for span in zip(starts, self._sizes, strict=False)]

    def state(self, leading: Operand, rest: Operand, variates: Operand = 0.0) -> State:
        model, laplace = self.model, self.laplace
        values, terms = constrain_all(self.hyperparameters, leading)
        scales = self.joint.g_priors.scales(values)
        pending = list(zip(laplace.sites, self._parts(rest, model.coordinate_count), strict=True))
        parts: list[tuple[Array, Operand]] = []

        def so_far() -> Operand:
            return assemble(model.effect_count, parts) if parts else 0.0

        def add(site: Site, part: Operand, free: Operand = 0.0) -> None:
            rows, cluster_terms = _Standardisation(model, site, scales, free, so_far()).effects(
                part
            )
            parts.extend(site.cluster.scatter(rows))
            terms.extend(cluster_terms)

        while pending and pending[0][0].coupling is None:
            add(*pending.pop(0))
        free = product(laplace.root, segment(rest, 0, model.coordinate_count))
        free = free + data(laplace.centre) - product(laplace.sweep, so_far())
        terms.append((laplace.log_volume, 1))
        for site, part in pending:
            add(site, part, free)
        coordinates, effects = self.joint.coordinates(scales, free)[0], so_far()
        sizes = [len(values), model.coordinate_count, model.effect_count]
        joint = concatenate([leading, free, effects], sizes)
        terms.append((self.joint.given_effects.of(joint), 1))
        if self.variate_count and isinstance(variates, Value):
            effects = self.joint.completed(scales, coordinates, effects, variates)
        values |= dict.fromkeys(self.joint.g_priors.names, 1.0)  # until `expand` draws them
        return State(terms, values, coordinates, effects, joint)

    def expand(self, points: Array, rng: np.random.Generator, n_jobs: int | None = 1) -> Draws:
        return self.joint.g_priors.completed(super().expand(points, rng, n_jobs), rng)

    @cached_property
    def density(self) -> Program:
        """The log density, followed by the joint point."""
        state = self.at(point := inputs(self.size))
        return Program(
            point, total(state.terms, (state.joint, len(self.joint.start))), differentiable=True
        )

    @cached_property
    def _inverse(self) -> Program:
        """From a joint point and variates for the padding to 0 and the point, but for ties."""
        model, laplace, (low, high) = self.model, self.laplace, self.joint.bounds
        end = high + model.effect_count
        source = inputs(end + sum(self._sizes))
        scales = self.joint.g_priors.scales(constrain_all(self.hyperparameters, source)[0])
        free, effects = segment(source, low, high - low), segment(source, high, model.effect_count)
        moved = free - data(laplace.centre) + product(laplace.sweep, effects)
        parts = [segment(source, 0, low), product(np.linalg.inv(laplace.root), moved)] + [
            _Standardisation(model, site, scales, free, effects).part(effects, padding)
            for site, padding in zip(laplace.sites, self._parts(source, end), strict=True)
        ]
        return Program(source, total([], *zip(parts, [low, high - low, *self._sizes], strict=True)))

    def locate(self, draws: Draws, rng: np.random.Generator) -> Array:
        points = np.empty((draws.count, self.size))
        for rows in row_chunks(draws.count, self._inverse.size):
            joint = self.joint.points_of(draws[rows])
            variates = rng.standard_normal((len(joint), sum(self._sizes)))
            points[rows] = self._located(joint, variates)
        return points

    def _located(self, joint_points: Array, padding: Array) -> Array:
        points = self._inverse(np.hstack([joint_points, padding]))[:, 1:]
        ends = self.joint.bounds[1] + np.cumsum(self._sizes)
        for site, end in zip(self.laplace.sites, ends, strict=True):
            if site.ties.nnz:
                tied = points[:, end - site.ties.shape[0] : end].T
                tied[:] = spsolve_triangular(-site.ties.tocsr(), tied, unit_diagonal=True)
        return points
