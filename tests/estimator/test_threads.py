"""Work in threads leaves the user's warnings and BLAS as they were."""

import ast
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

import hierlearn as hl
from hierlearn import parallel
from hierlearn.alerts import silenced, warn
from tests.helpers import SEED


def test_design_analysis_in_two_threads_leaves_the_filters_alone():
    design, truth = pd.DataFrame({"g": ["a", "b"] * 10}), {"Intercept": 0, "g[b]": 1, "sigma": 1}

    def plan(seed):
        model = hl.HierarchicalNormal("y ~ g")
        return hl.design_analysis(model, {20: design}, truth, "g", 6, random_state=seed, n_jobs=1)

    def blanket_filters():
        return [each for each in warnings.filters if each[1] is None and each[2] is Warning]

    before = blanket_filters()
    with ThreadPoolExecutor(2) as pool:
        assert len(list(pool.map(plan, range(SEED, SEED + 4)))) == 4
    assert blanket_filters() == before


def test_silence_holds_for_its_own_thread_alone():
    with pytest.warns(UserWarning) as caught, silenced(), ThreadPoolExecutor(1) as pool:
        warn("held back")
        pool.submit(warn, "from another thread").result()
    assert [str(each.message) for each in caught] == ["from another thread"]


def test_the_source_never_swaps_the_filters():
    for path in Path(hl.__file__).parent.rglob("*.py"):
        used = {getattr(node, "attr", None) for node in ast.walk(ast.parse(path.read_text()))}
        assert not used & {"catch_warnings", "simplefilter", "filterwarnings"}, path


class LimitForEachThread(threading.local):
    """Stands for MKL, or for OpenBLAS built with OpenMP."""

    threads = 8

    def limit(self, limits):
        before, self.threads = self.threads, limits
        return SimpleNamespace(restore_original_limits=lambda: setattr(self, "threads", before))


def test_a_blas_with_a_limit_for_each_thread_is_held_and_restored_in_each(monkeypatch):
    blas, shared = LimitForEachThread(), parallel._blas_libraries()[0]
    monkeypatch.setattr(parallel, "_blas_libraries", lambda: (shared, blas))
    entered, leave = threading.Event(), threading.Event()

    @parallel.on_one_blas_thread
    def outlasting():
        entered.set()
        leave.wait(60)
        return blas.threads

    @parallel.on_one_blas_thread
    def work(pool):
        future = pool.submit(outlasting)
        entered.wait(60)
        return future, set(parallel.in_threads(lambda _: blas.threads, range(6), 2))

    with ThreadPoolExecutor(1) as pool:
        future, in_workers = work(pool)
        after = blas.threads
        leave.set()
        assert (in_workers, after, future.result()) == ({1}, 8, 1)
        assert pool.submit(lambda: blas.threads).result() == 8
