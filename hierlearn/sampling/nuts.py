"""The only use of nutpie, and of its private names: NUTS on a program, without the GIL.

nutpie's public routes either compile each model again or call back into Python. Its native
route takes function addresses, which the machine has.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import nutpie
import pyarrow as pa
from nutpie import _lib
from nutpie.sample import CompiledModel

from hierlearn.engine.machine import machine
from hierlearn.engine.program import Program
from hierlearn.engine.values import Array

STATISTICS = ("diverging", "energy", "depth", "n_steps", "step_size", "mean_tree_accept")
# The steps are exact for a standard normal, so on one they would grow to half a turn and only
# flip signs. At this size, in radians, three of them make a U-turn.
LARGEST_STEP = 1.15
DEEPEST_TREE = 10

type Start = Callable[[np.random.Generator], Array] | Array  # random, or a point for each chain


@dataclass(frozen=True)
class _NativeModel(CompiledModel):
    program: Program
    start: Callable[[int], Array]  # from a seed

    @property
    def n_dim(self) -> int:
        return self.program.size

    def _make_sampler(self, settings: Any, init_mean: Any, cores: int, *progress: Any) -> Any:
        size, plan, routines = int(self.n_dim), self.program.address, machine()
        axes = {"axis": size}
        model = _lib.PyMcModel(
            _lib.LogpFunc(routines.evaluate.address, plan, self),
            _lib.ExpandFunc(size, size, routines.identity.address, plan, self),
            _lib.PyVariable.new_variables(
                ["point"], ["float64"], [(size,)], axes, {"point": ("axis",)}
            ),
            size,
            axes,
            {},
            self.start,
            None,
        )
        return _lib.PySampler.from_pymc(settings, cores, model, *progress)


@dataclass(frozen=True)
class Run:
    """How long and how carefully to sample.

    One in `thin` draws is kept, and a trajectory has fewer than 2 ** `depth` steps.
    """

    draws: int
    tune: int
    chains: int
    target_accept: float
    thin: int = 1
    depth: int = DEEPEST_TREE
    largest_step: float = LARGEST_STEP

    @property
    def iterations(self) -> int:
        return self.chains * (self.tune + self.draws * self.thin)


def sample(
    program: Program,
    start: Start,
    run: Run,
    seed: int,
    cores: int,
    report: Callable[[int], None] | None,
    usable: Callable[[Array], Array] | None = None,
) -> tuple[Array, dict[str, Array]]:
    """Points as chains by draws by coordinates, and the sampler's statistics.

    `usable` gives the positions among a chain's points from which to keep the draws.
    """

    def tell(chains: list[Any]) -> None:
        assert report is not None
        report(sum(chain.finished_draws for chain in chains))

    # A blocking call would swallow Ctrl-C and return the draws so far as if they were all.
    sampler = nutpie.sample(
        _NativeModel(None, program, _by_seed(program, start, seed)),
        draws=run.draws * run.thin,
        tune=run.tune,
        chains=run.chains,
        cores=cores,
        seed=seed,
        target_accept=run.target_accept,
        maxdepth=run.depth,
        exact_normal_trajectory=True,
        max_step_size=run.largest_step,
        progress_bar=False,
        progress_callback=tell if report else None,
        return_raw_trace=True,
        blocking=False,
    )
    try:
        trace = sampler.wait()
    except KeyboardInterrupt:
        sampler.cancel()
        raise
    return _kept(trace, run, program.size, usable)


def _by_seed(program: Program, start: Start, seed: int) -> Callable[[int], Array]:
    """nutpie tells chains apart only by their seeds, which a run of one draw reveals."""
    if callable(start):
        return lambda own: start(np.random.default_rng(own))
    seeds: list[int] = []

    def note(own: int) -> Array:
        seeds.append(own)
        return np.array(start[0])

    options = {"draws": 1, "tune": 1, "cores": 1, "progress_bar": False, "return_raw_trace": True}
    nutpie.sample(_NativeModel(None, program, note), chains=len(start), seed=seed, **options)
    return dict(zip(sorted(seeds), map(np.array, start), strict=True)).__getitem__


def _kept(
    trace: Any, run: Run, size: int, usable: Callable[[Array], Array] | None
) -> tuple[Array, dict[str, Array]]:
    draw_batches, statistic_batches = trace.get_arrow_trace()
    points = np.empty((run.chains, run.draws, size))
    statistics: dict[str, list[Array]] = {name: [] for name in STATISTICS}
    for chain, batch in enumerate(statistic_batches):
        flat = pa.array(draw_batches.pop(0).column("point")).flatten().to_numpy()
        visited = flat.reshape(-1, size)[run.tune :]
        choices = np.arange(len(visited)) if usable is None else usable(visited)
        kept = choices[np.arange(run.draws) * len(choices) // run.draws]
        points[chain] = visited[kept]
        for name, each in statistics.items():
            values = pa.array(batch.column(name)).to_numpy(zero_copy_only=False)[run.tune :]
            if name in ("diverging", "n_steps"):  # thinning must hide neither
                owners = np.searchsorted(kept, np.arange(len(values))).clip(max=run.draws - 1)
                each.append(np.bincount(owners, values, run.draws).astype(values.dtype))
            else:
                each.append(values[kept])
    return points, {name: np.array(each) for name, each in statistics.items()}
