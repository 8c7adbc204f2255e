"""Cores and jobs, which hold back inside someone else's parallel loop."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache, wraps
from typing import Any

import numpy as np
from joblib import Parallel, cpu_count, delayed
from joblib.parallel import get_active_backend
from threadpoolctl import ThreadpoolController

from hierlearn.callers import called_from
from hierlearn.progress import progress_bar

REUSED_BYTES = 30_000_000


@cache
def _core_count() -> int:
    """joblib reads several files for it, which a small fit would notice."""
    return int(cpu_count())


def available_cores(n_jobs: int | None) -> int:
    """The cores to use: by default all, but one inside a worker of a parallel loop."""
    if n_jobs is None:
        is_worker = get_active_backend()[0].nesting_level or called_from("distributed.worker")
        return 1 if is_worker else _core_count()
    return max(1, _core_count() + 1 + n_jobs) if n_jobs < 0 else n_jobs


@cache
def _blas_libraries() -> tuple[ThreadpoolController, ThreadpoolController]:
    """Those whose limit holds for the whole process, and those that have one for each thread."""
    libraries = ThreadpoolController().select(user_api="blas")
    shared, own = list[str](), list[str]()
    for library in libraries.lib_controllers:
        scope = library.info(debugging_info=True)["thread_limit_scope"]
        (own if scope == "current_thread" else shared).append(library.filepath)
    return libraries.select(filepath=shared), libraries.select(filepath=own)


class _OneBlasThread:
    """Where the limit belongs to the process, the first in sets it and the last out restores it."""

    def __init__(self) -> None:
        self._lock, self._inside = threading.Lock(), 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            shared, own = _blas_libraries()
            if not self._inside:
                self._limit = shared.limit(limits=1)
                self._disown(shared)
            self._inside += 1
        limit = own.limit(limits=1)
        try:
            yield
        finally:
            limit.restore_original_limits()
            with self._lock:
                self._inside -= 1
                if not self._inside:
                    self._limit.restore_original_limits()
                    self._disown(shared)

    @staticmethod
    def _disown(libraries: ThreadpoolController) -> None:
        """threadpoolctl lets only the thread that set a limit change it, until its `with` ends."""
        with libraries.limit(limits=None):
            pass


_one_blas_thread = _OneBlasThread()


def on_one_blas_thread[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """The one rule for threads. More would change the rounding, and spin on a busy machine."""

    @wraps(function)
    def limited(*arguments: P.args, **options: P.kwargs) -> T:
        with _one_blas_thread():
            return function(*arguments, **options)

    return limited


def in_threads[S, T](
    function: Callable[[S], T], chunks: Iterable[S], n_jobs: int | None
) -> Iterator[T]:
    """Like `map`, for work in NumPy or the machine. Only a few results are held at a time."""
    # Once glibc has freed a block this large it reuses smaller ones. Until then it maps each
    # array afresh, and the page faults cost several times the arithmetic.
    np.empty(REUSED_BYTES, dtype=np.uint8)
    chunks = list(chunks)
    # The first fills the caches, so graphs and programs are built once and by one thread.
    yield from map(function, chunks[:1])
    if len(chunks) < 3 or (cores := available_cores(n_jobs)) == 1:
        yield from map(function, chunks[1:])
        return
    pending: deque[Future[T]] = deque()
    with ThreadPoolExecutor(cores) as pool:
        for chunk in chunks[1:]:
            pending.append(pool.submit(copy_context().run, on_one_blas_thread(function), chunk))
            if len(pending) > 2 * cores:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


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
        streams = get_active_backend()[0].supports_return_generator
        for result in Parallel(n_jobs, return_as="generator" if streams else "list")(calls):
            results.append(result)
            bar.update()
    return results


def _call[T](function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
    return function(*arguments)
