"""The only use of nutpie, and of its private names: NUTS on a program, without the GIL.

nutpie's public routes either compile each model again or call back into Python. Its native
route takes function addresses, which the machine has.
"""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any

import numpy as np
import pyarrow as pa

from hierlearn.arrays import Array
from hierlearn.engine.machine import machine
from hierlearn.engine.program import Program
from hierlearn.errors import SamplingError
from hierlearn.forms.optimisation import MOST_HALVINGS

# From nutpie's names to ArviZ's.
STATISTICS = {name: name for name in ("diverging", "energy", "n_steps", "step_size")}
STATISTICS |= {"depth": "tree_depth", "mean_tree_accept": "acceptance_rate"}
STATISTICS |= {"maxdepth_reached": "reached_max_treedepth"}
# The steps are exact for a standard normal, so on one they would grow to half a turn and only
# flip signs. At this size, in radians, three of them make a U-turn.
LARGEST_STEP = 1.15
PLAIN_TARGET, CAREFUL_TARGET = 0.8, 0.95
SHALLOW_TREE = 5  # longer trajectories are better spent after a change of coordinates
DEEPEST_TREE = 10
QUICK_WORK = 2e10  # operations of the machine: some seconds
STEP_OVERHEAD = 3000  # nutpie's own work in a step, as operations of the machine
MILLISECONDS_PER_REPORT = 100

type FirstPoints = Callable[[np.random.Generator], Array] | Array  # random, or to take in turn


@cache
def _extension(name: str = "nutpie._lib") -> Any:
    """Loaded when first needed, so that saved models work without it.

    It comes without its package, whose import of ArviZ's plots is a fifth of a script's start.
    """
    if name not in sys.modules:
        folders = getattr(find_spec("nutpie"), "submodule_search_locations", None)
        spec: Any = folders and PathFinder.find_spec(name, folders)
        if not spec:
            raise ImportError("Sampling needs nutpie, which was not found. Install it with pip.")
        module = module_from_spec(spec)
        spec.loader.exec_module(module)
        sys.modules[name] = module
    return sys.modules[name]


def _launch(
    program: Program,
    start: Callable[[int], Array],
    seed: int,
    tell: Callable[[list[Any]], None] | None = None,
    **options: Any,
) -> Any:
    """One chain, running in the background. `start` makes a point from a seed."""
    size, plan, routines = program.size, program.address, machine()
    axes, nutpie = {"axis": size}, _extension()
    model = nutpie.PyMcModel(
        nutpie.LogpFunc(routines.evaluate.address, plan, program),
        nutpie.ExpandFunc(size, size, routines.identity.address, plan, program),
        nutpie.PyVariable.new_variables(
            ["point"], ["float64"], [(size,)], axes, {"point": ("axis",)}
        ),
        size,
        axes,
        {},
        start,
        None,
    )
    settings = nutpie.PyNutsSettings.Diag(seed)
    settings.update(options | {"num_chains": 1})
    progress = (nutpie.ProgressType.none(), tell, MILLISECONDS_PER_REPORT)
    return nutpie.PySampler.from_pymc(settings, 1, model, *progress, nutpie.PyStorage.arrow())


def _trace(sampler: Any, stopped: threading.Event) -> Any:
    """The chain's results, or None if it was stopped. Either way its thread has ended."""
    try:
        while not stopped.is_set():
            with suppress(TimeoutError):
                sampler.wait(MILLISECONDS_PER_REPORT / 1000)
                return sampler.take_results()
        return None
    except RuntimeError as error:
        raise SamplingError(
            f"The sampler failed ({str(error).splitlines()[0]}). Check for a prior or a fixed "
            "value that is far from the data's scale, or simplify the model."
        ) from error
    finally:
        if not sampler.is_empty(ignore_error=True):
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
    start: FirstPoints,
    run: Run,
    seed: int,
    cores: int,
    report: Callable[[int], None] | None,
) -> tuple[Array, dict[str, Array]]:
    """Points as chains by draws by coordinates, and the sampler's statistics."""
    if program.result_size != 1:  # nutpie has room for one
        raise ValueError("A program to sample must give its log density alone.")
    points, finished = np.empty((run.chains, run.draws, program.size)), [0] * run.chains
    seeds, stopped = np.random.default_rng(seed).integers(2**63, size=run.chains), threading.Event()

    # Each chain is a sampler of its own: once one fails, nutpie can no longer stop its siblings.
    def chain(number: int) -> dict[str, Array]:
        def tell(progress: list[Any]) -> None:
            finished[number] = progress[0].finished_draws

        def first(chain_seed: int) -> Array:
            rng = np.random.default_rng(chain_seed)
            return _in_support(
                program, start(rng) if callable(start) else start[number % len(start)]
            )

        sampler = _launch(
            program,
            first,
            int(seeds[number]),
            tell if report else None,
            target_accept=run.target_accept,
            maxdepth=run.depth,
            exact_normal_trajectory=True,
            max_step_size=run.largest_step,
            num_tune=run.tune,
            num_draws=run.draws * run.thin,
        )
        trace = _trace(sampler, stopped)
        return {} if trace is None else _keep(trace, run, points[number])

    _extension()  # once, before the threads
    pool = ThreadPoolExecutor(cores)
    try:
        futures = pending = [pool.submit(chain, number) for number in range(run.chains)]
        while pending:
            done, waiting = wait(pending, MILLISECONDS_PER_REPORT / 1000, FIRST_EXCEPTION)
            for future in done:
                future.result()
            pending = list(waiting)
            if report:
                report(sum(finished))
    finally:
        stopped.set()
        pool.shutdown(cancel_futures=True)
    return points, {
        name: np.array([each.result()[name] for each in futures]) for name in STATISTICS.values()
    }


def _in_support(program: Program, point: Array) -> Array:
    """The point, drawn in towards the density's centre at 0 until it can be evaluated."""
    for _ in range(MOST_HALVINGS):
        if np.isfinite(np.append(*program.gradient(point))).all():
            break
        point = point / 2
    return np.array(point)


def _keep(trace: Any, run: Run, points: Array) -> dict[str, Array]:
    """Fill in one chain's points, and return its statistics."""
    (draws,), (batch,) = trace.get_arrow_trace()
    flat = pa.array(draws.column("point")).flatten().to_numpy()
    points[:] = flat.reshape(-1, points.shape[1])[run.tune + run.thin - 1 :: run.thin]
    statistics = {}
    for name, ours in STATISTICS.items():
        values = pa.array(batch.column(name)).to_numpy(zero_copy_only=False)[run.tune :]
        statistics[ours] = thinned(ours, values, run.thin)
    return statistics


def thinned(name: str, values: Array, thin: int) -> Array:
    """A statistic, along the last axis. Thinning must hide no divergence, step or cut-off tree."""
    by_draw = values.reshape(*values.shape[:-1], -1, thin)
    is_counted = name in ("diverging", "n_steps", "reached_max_treedepth")
    return by_draw.sum(axis=-1).astype(values.dtype) if is_counted else by_draw[..., -1]


def work(density: Program, steps: Array) -> float:
    """Of a run's kept draws, in operations of the machine, given their numbers of steps."""
    return float(steps.sum()) * (density.cost + STEP_OVERHEAD)
