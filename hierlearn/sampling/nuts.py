"""The only use of nutpie, and of its private names: NUTS on a program, without the GIL.

nutpie's public routes either compile each model again or call back into Python. Its native
route takes function addresses, which the machine has.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any

import numpy as np
import pyarrow as pa

from hierlearn.engine.machine import machine
from hierlearn.engine.program import Program
from hierlearn.engine.values import Array

STATISTICS = ("diverging", "energy", "depth", "n_steps", "step_size", "mean_tree_accept")
# The steps are exact for a standard normal, so on one they would grow to half a turn and only
# flip signs. At this size, in radians, three of them make a U-turn.
LARGEST_STEP = 1.15
DEEPEST_TREE = 10
MILLISECONDS_PER_REPORT = 100

type Start = Callable[[np.random.Generator], Array] | Array  # random, or a point for each chain


def _extension(name: str = "nutpie._lib") -> Any:
    """Without its package, whose import of ArviZ's plots would be a fifth of a script's start."""
    if name not in sys.modules:
        package: Any = find_spec("nutpie")
        spec: Any = PathFinder.find_spec(name, package.submodule_search_locations)
        sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


_lib = _extension()


def _launch(
    program: Program,
    start: Callable[[int], Array],
    seed: int,
    cores: int,
    tell: Callable[[list[Any]], None] | None = None,
    **options: Any,
) -> Any:
    """A sampler, running in the background. `start` makes a chain's point from its seed."""
    size, plan, routines = program.size, program.address, machine()
    axes = {"axis": size}
    model = _lib.PyMcModel(
        _lib.LogpFunc(routines.evaluate.address, plan, program),
        _lib.ExpandFunc(size, size, routines.identity.address, plan, program),
        _lib.PyVariable.new_variables(
            ["point"], ["float64"], [(size,)], axes, {"point": ("axis",)}
        ),
        size,
        axes,
        {},
        start,
        None,
    )
    settings = _lib.PyNutsSettings.Diag(seed)
    settings.update(options)
    progress = (_lib.ProgressType.none(), tell, MILLISECONDS_PER_REPORT)
    return _lib.PySampler.from_pymc(settings, cores, model, *progress, _lib.PyStorage.arrow())


def _trace(sampler: Any) -> Any:
    try:
        sampler.wait(None)
        return sampler.take_results()
    finally:
        if not sampler.is_empty(ignore_error=True):  # after Ctrl-C its chains would run on
            sampler.abort()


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

    sampler = _launch(
        program,
        _by_seed(program, start, seed),
        seed,
        cores,
        tell if report else None,
        target_accept=run.target_accept,
        maxdepth=run.depth,
        exact_normal_trajectory=True,
        max_step_size=run.largest_step,
        num_tune=run.tune,
        num_draws=run.draws * run.thin,
        num_chains=run.chains,
    )
    return _kept(_trace(sampler), run, program.size, usable)


def _by_seed(program: Program, start: Start, seed: int) -> Callable[[int], Array]:
    """nutpie tells chains apart only by their seeds, which a run of one draw reveals."""
    if callable(start):
        return lambda own: start(np.random.default_rng(own))
    seeds: list[int] = []

    def note(own: int) -> Array:
        seeds.append(own)
        return np.array(start[0])

    _trace(_launch(program, note, seed, 1, num_tune=1, num_draws=1, num_chains=len(start)))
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
