"""Cores and jobs, which hold back inside someone else's parallel loop."""

from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any

from joblib import Parallel, cpu_count, delayed
from joblib.parallel import get_active_backend
from threadpoolctl import ThreadpoolController

from hierlearn.progress import progress_bar


def available_cores(n_jobs: int | None) -> int:
    """The cores to use: by default all, but one inside a worker of a parallel loop."""
    if n_jobs is None:
        return 1 if get_active_backend()[0].nesting_level else int(cpu_count())
    return max(1, int(cpu_count()) + 1 + n_jobs) if n_jobs < 0 else n_jobs


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def on_one_blas_thread[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Rounding depends on the threads, and a sampler turns other rounding into other draws."""

    @wraps(function)
    def limited(*arguments: P.args, **options: P.kwargs) -> T:
        with _thread_pools().limit(limits=1, user_api="blas"):
            return function(*arguments, **options)

    return limited


def run_jobs[T](
    function: Callable[..., T],
    jobs: Sequence[tuple[Any, ...]],
    description: str,
    verbose: bool | None = None,
    n_jobs: int | None = None,
) -> list[T]:
    """Call a function on each tuple of arguments, through whichever joblib backend is active."""
    results = []
    with progress_bar(len(jobs), description, verbose) as bar:
        # Dask keeps a large argument on one worker and loses it with that worker. Inside a
        # tuple it travels with its task, which can then be run again.
        calls = (delayed(_call)(function, job) for job in jobs)
        for result in Parallel(n_jobs, return_as="generator")(calls):
            results.append(result)
            bar.update()
    return results


def _call[T](function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
    return function(*arguments)
