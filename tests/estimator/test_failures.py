"""False verdicts, crashes, and memory that grows with what should only be counted."""

import os
import stat
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from threadpoolctl import threadpool_info, threadpool_limits

import hierlearn as hl
from hierlearn.engine import values as v
from hierlearn.engine.program import Program
from hierlearn.parallel import available_cores, on_one_blas_thread
from hierlearn.prediction.kernel import Kernel
from hierlearn.sampling import nuts
from hierlearn.sampling.diagnostics import Diagnostics
from tests.helpers import SEED, binomial, experiment, hasty, normal


def test_a_response_that_the_design_fits_exactly_is_refused(sleep):
    means, formula = (
        sleep.groupby("Subject", observed=True).Reaction.transform("mean"),
        "Reaction ~ Days + (1|Subject)",
    )
    for exact in (means, 3 + 2 * sleep.Days):
        with pytest.raises(hl.DataError, match="fits 'Reaction' exactly"):
            normal(formula, sleep.assign(Reaction=exact))
    noise = np.random.default_rng(SEED).normal(0, 1e-3, 180)
    summary = normal(formula, sleep.assign(Reaction=means + noise)).summary()
    assert summary.loc["sigma", "mean"] == pytest.approx(1e-3, rel=0.2)
    assert summary.loc["sd(Intercept|Subject)", "mean"] == pytest.approx(means.std(), rel=0.2)


def test_frozen_rows_slow_tails_and_slow_effects_are_not_converged(sleep_fit):
    model, draws = sleep_fit.posterior_.model, sleep_fit.posterior_.draws
    rng = np.random.default_rng(SEED)

    def judged(**changes):
        return Diagnostics.of(model, replace(draws, **changes), np.zeros((4, 1000)))

    assert judged().converged and not judged(scalars={"sigma": np.full(4000, 25.0)}).converged
    # Each chain's lowest values come together, though the rest of it mixes.
    sticky = rng.normal(size=(4, 1000))
    sticky[:, 200:225] = sticky[:, 700:725] = -3 + rng.normal(0, 0.01, (4, 25))
    found = judged(scalars={"sigma": 25 + sticky.ravel()})
    assert found.min_ess_tail < 400 and not found.converged
    for slow in (np.cumsum(rng.normal(size=4000)), np.ones(4000)):
        effects = draws.effects[0].copy()
        effects[1, 7] = slow
        assert not judged(effects=[effects]).converged


@pytest.mark.parametrize("sizes", [(6e5, 4e7), (1e8, 1e8)])
def test_huge_counts_converge_in_one_run(sizes):
    rng = np.random.default_rng(SEED)
    data = pd.DataFrame(
        {"state": np.arange(100) // 10, "year": 2010 + np.arange(100) % 10, "row": range(100)}
    )
    data["n"] = np.geomspace(*sizes, 10).astype(int)[data.state]
    logits = rng.normal(rng.normal(-5, 0.3, 10)[data.state], 0.05)
    data["k"] = rng.binomial(data.n, special.expit(logits))
    model = binomial("cbind(k, n - k) ~ year + (1|state) + (1|row)", data)
    assert model.idata_.sample_stats["n_steps"].mean() < 8
    assert model.summary().loc["sd(Intercept|row)", "mean"] == pytest.approx(0.05, rel=0.3)


def run(script, *arguments, **environment):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, env=os.environ | environment, timeout=300
    )


FULL_DISK = """
import gc, resource, sys, hierlearn as hl
model = hl.HierarchicalNormal("Reaction ~ Days + (1|Subject)").fit(hl.datasets.load_sleepstudy())
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
try:
    model.save(sys.argv[1])
except OSError:
    gc.collect()
    print("alive with", len(model.summary()))
"""


def test_a_full_disk_is_an_error_that_leaves_the_old_file_and_the_process(tmp_path):
    (tmp_path / "model.nc").write_bytes(b"old")
    done = run(FULL_DISK, tmp_path / "model.nc")
    assert (done.returncode, done.stdout) == (0, "alive with 4\n"), done.stderr
    assert [own.read_bytes() for own in tmp_path.iterdir()] == [b"old"]


def test_saving_keeps_a_files_mode_and_expands_the_home_folder(tmp_path, sleep_fit, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "m.nc").touch(0o600)
    sleep_fit.save("~/m.nc")
    assert stat.S_IMODE((tmp_path / "m.nc").stat().st_mode) == 0o600
    assert hl.load("~/m.nc").intercept_ == sleep_fit.intercept_


def test_when_one_chain_fails_all_are_stopped(monkeypatch):
    x, launch, samplers = v.inputs(1), nuts._launch, []
    density = Program(x, v.total([(v.apply("log", x) - x * x, 1)]), differentiable=True)

    def noted(*arguments, **options):
        samplers.append(launch(*arguments, **options))
        return samplers[-1]

    monkeypatch.setattr(nuts, "_launch", noted)
    starts, before = np.array([[1.0], [-1], [1], [1]]), threading.active_count()
    with pytest.raises(hl.SamplingError, match="The sampler failed"):
        nuts.sample(density, starts, nuts.Run(4, 10**8, 4, 0.8), SEED, 2, None)
    assert all(own.is_empty(ignore_error=True) or own.is_finished() for own in samplers)
    assert len(samplers) >= 2 and threading.active_count() == before


def test_a_saved_model_loads_and_predicts_without_nutpie(tmp_path, sleep_fit):
    sleep_fit.save(tmp_path / "m.nc")
    (tmp_path / "nutpie").mkdir()
    (tmp_path / "nutpie" / "__init__.py").touch()
    script = (
        "import hierlearn as hl; model, data = hl.load('m.nc'), hl.datasets.load_sleepstudy();"
        "print(model.predict(data)[0]); model.fit(data)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert float(done.stdout) == pytest.approx(sleep_fit.predict(hl.datasets.load_sleepstudy())[0])
    assert "ImportError: Sampling needs nutpie" in done.stderr


@contextmanager
def within(megabytes):
    """Counts NumPy's allocations, which are the same on any machine."""
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * 1e6
    finally:
        tracemalloc.stop()


@pytest.mark.filterwarnings("ignore::hierlearn.ReliabilityWarning")
def test_counts_are_weighted_and_never_spelled_out():
    trials = hl.datasets.make_recognition(3, 400, n_ratings=4, random_state=SEED)
    counts = trials.groupby(["subject", "studied", "rating"]).size().reset_index(name="n")
    huge = pd.DataFrame({"n": 3 * 10**9, "k": [10**9, 10**9 + 9000]})
    with within(100):
        estimator = hl.DualProcessRecognition("rating ~ poly(subject, 2)", subject=None, count="n")
        model = hasty(estimator, counts.assign(n=counts.n * 10**6))
        row = hl.compare([model, model], ["waic", "loo", "kfold"], cv=2).iloc[0]
        shares = hl.plots.predictive_check(model, replicates=2).axes[0].lines[0].get_ydata()
        coin = binomial("p(k, n) ~ 1", huge)
        hl.plots.predictive_check(coin, replicates=2)
        lower, upper = coin.predict_interval(huge).iloc[0]
    np.testing.assert_allclose(
        row[["elpd_loo", "elpd_kfold"]].astype(float), row.elpd_waic, rtol=1e-4
    )
    np.testing.assert_allclose(
        shares, trials.rating.value_counts(normalize=True).sort_index(), atol=0.05
    )
    assert upper - lower == pytest.approx(
        2 * 1.96 * stats.binom.std(3e9, 1 / 3) * 1.5**0.5, rel=0.1
    )
    with pytest.raises(hl.HierlearnError, match="limit is 20,000,000"):
        hl.simulate(model, counts.assign(n=10**9))


def test_wide_designs_are_held_in_few_copies_and_predicted_in_chunks():
    rng = np.random.default_rng(SEED)
    data = pd.DataFrame(
        {"a": rng.integers(100, size=200_000), "b": rng.integers(100, size=200_000)}
    )
    data["y"] = rng.normal(size=len(data))
    copy = 200_000 * 100 * 8 / 1e6
    with within(3.5 * copy):
        model = hasty(hl.HierarchicalNormal("y ~ C(a)"), data)
    with within(copy):
        assert len(model.predict(data)) == len(data)
    model = normal("y ~ C(a) + C(b)", data.head(3000))
    with within(10_000 * 4000 * 8 / 2e6):
        assert len(hl.means(model, "a")) == 100


def blas_threads():
    return {own["num_threads"] for own in threadpool_info() if own["user_api"] == "blas"}


def test_overlapping_work_restores_the_users_threads():
    entered, leave = [threading.Event() for _ in range(2)], [threading.Event() for _ in range(2)]

    @on_one_blas_thread
    def work(number):
        entered[number].set()
        leave[number].wait(60)

    before = blas_threads()
    with ThreadPoolExecutor(2) as pool:  # its threads outlive their work
        futures = [(pool.submit(work, i), entered[i].wait(60))[0] for i in range(2)]
        during = []
        for future, event in zip(futures, leave, strict=True):
            during.append(blas_threads())
            event.set()
            future.result()
        assert during == [{1}, {1}] and blas_threads() == before


def test_prediction_keeps_to_the_rule_for_threads(sleep, sleep_fit, monkeypatch):
    seen, call = set(), Kernel.__call__
    monkeypatch.setattr(Kernel, "__call__", lambda *own: seen.update(blas_threads()) or call(*own))
    with threadpool_limits(2):
        (
            sleep_fit.predict(sleep),
            sleep_fit.log_density(sleep),
            hl.means(sleep_fit),
            hl.dic(sleep_fit),
        )
    assert seen == {1}


def test_a_dask_worker_uses_one_core():
    from distributed import Client

    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, n_workers=1, **options) as client:
        assert client.submit(available_cores, None).result() == 1


def test_compare_runs_on_the_multiprocessing_backend():
    script = """
import joblib, hierlearn as hl
models = [hl.HierarchicalNormal(f, random_state=0) for f in ("Reaction ~ 1", "Reaction ~ Days")]
with joblib.parallel_config(backend="multiprocessing", n_jobs=2):
    print(hl.compare(models, data=hl.datasets.load_sleepstudy()).index[0])
"""
    done = run(script)
    assert done.stdout == "Reaction ~ Days\n", done.stderr


def test_a_cut_off_cache_is_mended_also_without_stderr(tmp_path):
    script = """
import sys, hierlearn as hl
sys.stderr = None
model = hl.HierarchicalNormal("Reaction ~ Days", random_state=0)
print(model.fit(hl.datasets.load_sleepstudy()).coef_)
"""
    first = run(script, NUMBA_CACHE_DIR=str(tmp_path))
    files = [*tmp_path.rglob("*identity*.nbi"), *tmp_path.rglob("*identity*.nbc")]
    for file in files:
        file.write_bytes(file.read_bytes()[:50])
    assert len(files) == 2 and first.stdout.startswith("[")
    assert run(script, NUMBA_CACHE_DIR=str(tmp_path)).stdout == first.stdout
    assert all(file.stat().st_size > 50 for file in files)


def test_odd_and_long_labels_are_shown_whole(fits):
    cells = fits["mass_at_chance"][1]
    model = hasty(
        hl.MassAtChance("p(k, n) ~ duration + (1|subject)"),
        cells.assign(duration=cells.duration.map("_d{}".format)),
    )
    legend = hl.plots.at_chance(model).axes[0].get_legend()
    assert [own.get_text().strip() for own in legend.get_texts()] == ["_d17", "_d33"]
    long = "How many hours did you sleep on the night before the session? " * 2
    model = hasty(
        hl.HierarchicalNormal(f"y ~ cond*`{long}`"), experiment().rename(columns={"x": long})
    )
    figure = hl.plots.coefficients(model)
    figure.canvas.draw()
    for text in (*figure.axes[0].get_yticklabels(), figure.axes[0].xaxis.label):
        box = text.get_window_extent()
        assert figure.bbox.contains(box.x0, box.y0) and figure.bbox.contains(box.x1, box.y1)
