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


@dataclass(frozen=True)
class _NativeModel(CompiledModel):
    program: Program
    start: Callable[[np.random.Generator], Array]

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
            lambda seed: self.start(np.random.default_rng(seed)),
            None,
        )
        return _lib.PySampler.from_pymc(settings, cores, model, *progress)


@dataclass(frozen=True)
class Run:
    """How long and how carefully to sample. Every `thin`-th draw is kept."""

    draws: int
    tune: int
    chains: int
    target_accept: float
    thin: int = 1

    @property
    def iterations(self) -> int:
        return self.chains * (self.tune + self.draws * self.thin)


def sample(
    program: Program,
    start: Callable[[np.random.Generator], Array],
    run: Run,
    seed: int,
    cores: int,
    report: Callable[[int], None] | None,
) -> tuple[Array, dict[str, Array]]:
    """Points as chains by draws by coordinates, and the sampler's statistics."""

    def tell(chains: list[Any]) -> None:
        assert report is not None
        report(sum(chain.finished_draws for chain in chains))

    # A blocking call would swallow Ctrl-C and return the draws so far as if they were all.
    sampler = nutpie.sample(
        _NativeModel(None, program, start),
        draws=run.draws * run.thin,
        tune=run.tune,
        chains=run.chains,
        cores=cores,
        seed=seed,
        target_accept=run.target_accept,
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
    draw_batches, statistic_batches = trace.get_arrow_trace()
    kept = slice(run.tune + run.thin - 1, None, run.thin)
    points = np.empty((run.chains, run.draws, program.size))
    for chain in range(run.chains):
        flat = pa.array(draw_batches.pop(0).column("point")).flatten().to_numpy()
        points[chain] = flat.reshape(-1, program.size)[kept]
    each = {
        name: np.array(
            [pa.array(b.column(name)).to_numpy(zero_copy_only=False) for b in statistic_batches]
        )
        for name in STATISTICS
    }
    statistics = {name: values[:, kept] for name, values in each.items()}
    # Thinning must hide neither a divergence nor the work done.
    for name in ("diverging", "n_steps"):
        values = each[name][:, run.tune :].reshape(run.chains, run.draws, run.thin)
        statistics[name] = values.sum(axis=2).astype(values.dtype)
    return points, statistics
