"""Draws of the linear predictors on any layout, with unseen groups integrated over."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from scipy.special import ndtri, softmax
from scipy.stats.qmc import Sobol

from hierlearn.arrays import Array
from hierlearn.design.predictor import Matrices
from hierlearn.model.draws import Draws
from hierlearn.model.effects import Effects
from hierlearn.model.model import Model
from hierlearn.model.placement import Placed
from hierlearn.model.predictor import Predictor
from hierlearn.parallel import in_threads
from hierlearn.sampling.posterior import Posterior

type EffectsMode = Literal["fitted", "average", "typical"]

EFFECTS_MODES = ("fitted", "average", "typical")
NUMBERS_PER_CHUNK = 350_000


@dataclass(frozen=True)
class Population:
    """How effects enter. Each draw fills `repeats` neighbouring lanes.

    Unknown effects are one evenly spread (Sobol) set of points that all new groups share, so a
    row's result does not depend on its batch. With `independent`, each new group has random
    effects of its own instead. With `steady`, their variance is held at its posterior median.
    The group terms numbered in `forgotten` count as unknown even where `effects_mode` is "fitted".
    If it `absorbs`, a normal model's residual takes up the variance of the shared unknown effects.

    With `quadrature`, a draw's lanes are for a mean under `lane_weights`: each predictor's unknown
    effects are one normal variate, whose points reach further out than its own draws would.
    With `unseen_seed`, each unseen level of a fixed factor has a random effect in each draw.
    """

    model: Model
    draws: Draws
    seed: int
    effects_mode: EffectsMode = "fitted"
    repeats: int = 1
    independent: bool = False
    steady: bool = False
    quadrature: bool = False
    absorbs: bool = True
    recalls_series: bool = True
    forgotten: frozenset[int] = frozenset()
    n_jobs: int | None = 1
    unseen_seed: int | None = None
    _shocks: dict[int, Array] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, posterior: Posterior, effects_mode: EffectsMode = "fitted", **options: Any) -> Self:
        seed, options = posterior.settings.seed, {"n_jobs": posterior.settings.n_jobs} | options
        return cls(posterior.model, posterior.draws, seed, effects_mode, **options)

    @property
    def lanes(self) -> int:
        return self.draws.count * self.repeats

    @property
    def widens_residual(self) -> bool:
        """Whether shared unknown effects have a closed form, as part of a normal model's noise."""
        return bool(self.model.residual_sd) and self.absorbs

    @property
    def past(self) -> pd.DataFrame | None:
        """The training rows, if what they say about a known series is to be used."""
        return (
            self.model.training.table
            if self.effects_mode == "fitted" and self.recalls_series
            else None
        )

    @cached_property
    def scalars(self) -> dict[str, Array]:
        return {name: self._repeated(draws) for name, draws in self.draws.scalars.items()}

    @cached_property
    def uniforms(self) -> Array:
        """Rows for a unit's hidden state, each merged predictor, and each column of each block."""
        size = 1 + sum(len(root) for root in self.draws.roots)
        size += len(self._merged)
        points = Sobol(size, rng=self.seed).random_base2(int(np.ceil(np.log2(self.lanes))))
        return np.asarray(points[: self.lanes].T + 2.0**-32)

    @cached_property
    def _merged(self) -> list[str]:
        """The predictors whose unknown effects can be one variate.

        Not those that tie a series' trials together, or that are correlated with another.
        """
        model, blocks = self.model, self.model.covariance_blocks
        tied = {e.predictor.name for b in blocks if len(b.members) > 1 for e in b.members}
        tied |= {p.name for p in model.predictors if model.layout.trial in p.design.formula.columns}
        names = (
            effects.predictor.name
            for effects in model.effects
            if self.effects_mode == "average" or effects.number in self.forgotten
            if effects.predictor.name not in tied
        )
        return (
            list(dict.fromkeys(names)) if self.quadrature and self.effects_mode != "typical" else []
        )

    @cached_property
    def _nodes(self) -> tuple[Array, float]:
        """Standard normal points for each merged predictor, and how far to stretch them."""
        count = len(self._merged)
        return ndtri(self.uniforms[1 : 1 + count]), 1 + 1 / max(count, 1)

    @cached_property
    def lane_weights(self) -> Array:
        """Draws by repeats."""
        points, stretch = self._nodes
        logs = (1 - stretch**2) / 2 * (points**2).sum(axis=0)
        return np.asarray(softmax(logs.reshape(-1, self.repeats), axis=1))

    def chunks(self, units: int, slots: int) -> Iterator[slice]:
        step = max(1, NUMBERS_PER_CHUNK // (slots * self.lanes))
        return (slice(start, start + step) for start in range(0, units, step))

    def each[T](self, function: Callable[[Array], T], units: Array, slots: int = 1) -> Iterator[T]:
        """A function of each chunk of units. Where effects are drawn, they must come in order."""
        chunks = (units[chunk] for chunk in self.chunks(len(units), slots))
        return in_threads(function, chunks, 1 if self.independent else self.n_jobs)

    def _repeated(self, draws: Array) -> Array:
        return draws if self.repeats == 1 else np.repeat(draws, self.repeats, axis=-1)

    def parameters(
        self, placed: dict[str, Placed | None], places: tuple[slice | Array, slice], count: int
    ) -> dict[str, Array]:
        """Each predictor at `count` units by some slots, by lanes; NaN where it does not apply."""
        found = {}
        for predictor in self.model.predictors:
            placement = placed[predictor.name]
            index = np.full((count, 1), -1) if placement is None else placement.index[places]
            applies = index >= 0
            if placement is not None and applies.any():
                values, variance = self._evaluate(predictor, placement.matrices[index[applies]])
                if variance is not None:
                    name = str(self.model.residual_sd)
                    widened = np.sqrt(self.draws.scalars[name] ** 2 + variance)
                    found[name] = self._repeated(widened)[:, None]
                if applies.all():
                    found[predictor.name] = values.reshape(*index.shape, -1)
                    continue
            found[predictor.name] = np.full((*index.shape, self.lanes), np.nan)
            if applies.any():
                found[predictor.name][applies] = values
        return found

    def _evaluate(self, predictor: Predictor, rows: Matrices) -> tuple[Array, Array | None]:
        """Rows by lanes, and any variance that a normal model's residual should take up."""
        values = rows.fixed @ self.draws.coefficients[predictor.name]
        if rows.offset.any():
            values += rows.offset[:, None]
        unknown = []
        for effects in self.model.effects_of(predictor) if self.effects_mode != "typical" else ():
            slopes, codes = rows.slopes[effects.place], rows.codes[effects.place]
            remembered = self.effects_mode == "fitted" and effects.number not in self.forgotten
            known = (codes < effects.positions.shape[1]) & remembered
            if known.any():
                for slope, table in zip(
                    (slopes * known[:, None]).T, self.draws.effects[effects.number], strict=True
                ):
                    by_row = table[codes * known]
                    if (slope != 1).any():
                        by_row *= slope[:, None]
                    values += by_row
            if not known.all():
                unknown.append((effects, slopes * ~known[:, None], codes))
        values = self._repeated(values)
        is_closed = self.widens_residual and not self.independent
        novel = None if rows.novelty is None else self._novel_variance(predictor, rows.novelty)
        if novel is not None and not (is_closed and self.unseen_seed is None):
            values = values + self._repeated(np.sqrt(novel)) * self._novel_shocks(predictor, rows)
            novel = None
        if not unknown:
            return values, novel
        if not (self.steady or is_closed or predictor.name in self._merged):
            return values + sum(self._unknown_effects(*each) for each in unknown), None
        loadings = [np.tensordot(z, self.draws.root_of(e), axes=1) for e, z, _ in unknown]
        variance = (np.concatenate(loadings, axis=1) ** 2).sum(axis=1)
        if is_closed:
            return values, variance if novel is None else variance + novel
        wanted = self._steadied(variance)
        if predictor.name in self._merged:
            points, stretch = self._nodes
            shocks, ratio = stretch * points[self._merged.index(predictor.name)], wanted
        else:
            shocks = sum(self._unknown_effects(*each) for each in unknown)
            ratio = wanted / np.maximum(variance, 1e-300)
        return values + shocks * self._repeated(np.sqrt(ratio)), None

    def _novel_variance(self, predictor: Predictor, novelty: Array) -> Array:
        """Of unseen levels' effects. Where the prior is not normal, the seen ones set its scale."""
        values = self.draws.hyperparameters  # values given to `simulate` come without any
        is_whole = len(values) == len(self.model.hyperparameters)
        spreads = self.model.scales(values).spreads if is_whole else None
        coordinates, sets = self.draws.coordinates(self.model), predictor.prior.sets
        variances = [
            (coordinates[places] ** 2).mean(axis=0)
            if spreads is None or spreads[number] is None
            else np.broadcast_to(spreads[number] ** 2, self.draws.count)
            for number, (coordinate_set, places) in enumerate(self.model.coordinate_priors)
            if any(coordinate_set is each for each in sets)
        ]
        factor = self.model.rescaled(self.draws.coefficients).get(predictor.name, 1.0)
        return self._steadied(novelty @ np.array(variances) * factor**2)

    def _steadied(self, variance: Array) -> Array:
        if not self.steady:
            return variance
        return np.asarray(np.median(variance, axis=1, keepdims=True) + 0 * variance)

    def _novel_shocks(self, predictor: Predictor, rows: Matrices) -> Array:
        """Evenly spread normal variates: the same for all unseen levels, or a row for each row."""

        def variates(count: int, *seed: int) -> Array:
            rng = np.random.default_rng([*seed, *predictor.name.encode()])
            return np.asarray(ndtri((rng.permutation(count) + rng.random()) / count))

        if self.unseen_seed is None or rows.unseen is None:
            return variates(self.lanes, self.seed)
        levels, level_of = np.unique(rows.unseen, axis=0, return_inverse=True)
        each = [variates(self.draws.count, self.unseen_seed, *level) for level in levels]
        return self._repeated(np.array(each))[level_of]

    def _unknown_effects(self, effects: Effects, slopes: Array, codes: Array) -> Array:
        """The terms of one covariance block get the same variates, and so are drawn jointly."""
        number, root = effects.covariance_number, self.draws.root_of(effects)
        width = root.shape[1]
        if self.independent:
            levels, level_of = np.unique(codes, return_inverse=True)
            streams = (np.random.default_rng([self.seed, number, int(level)]) for level in levels)
            variates = np.array([rng.standard_normal((width, self.lanes)) for rng in streams])
            drawn = np.einsum("abs,jbs->jas", self._repeated(root), variates)
            return np.asarray(np.einsum("ia,ias->is", slopes, drawn[level_of]))
        if effects.number not in self._shocks:
            start = 1 + len(self._merged) + sum(map(len, self.draws.roots[:number]))
            uniforms = self.uniforms[start : start + width]
            if self.quadrature:
                # Under some seeds all of a draw's points lie at one end of their strata.
                within = np.random.default_rng([self.seed, number]).random(uniforms.shape)
                uniforms = (np.floor(uniforms * self.repeats) + within) / self.repeats
            variates = ndtri(uniforms)
            self._shocks[effects.number] = (self._repeated(root) * variates).sum(axis=1)
        return np.asarray(slopes @ self._shocks[effects.number])
