"""Hard data, interruptions, limits, caches and clusters."""

import gc
import os
import signal
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from joblib import Parallel, delayed, parallel_config
from numba.core import event
from scipy import special, stats
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GroupKFold, cross_val_score

import hierlearn as hl
from hierlearn.engine.program import Program
from hierlearn.model.model import Model
from hierlearn.parallel import available_cores
from hierlearn.sampling import nuts
from tests import calibration
from tests.helpers import SEED, binomial, draws, experiment, hasty, normal

DATA = experiment()


def test_complete_separation_and_a_person_at_ceiling():
    separated = binomial("hit ~ x + (1|subject)", DATA.assign(hit=DATA.x > 5))
    assert (
        separated.summary().loc["x", "lower"] > 1 and separated.summary().loc["x", "upper"] < 1000
    )
    ceiling = binomial(
        "hit ~ cond + (1|subject)", DATA.assign(hit=DATA.hit.mask(DATA.subject == 101, 1))
    )
    assert 0 < ceiling.group_effects()["mean"][0] < 8


def without_group_effects():
    rng = np.random.default_rng(SEED)
    data = pd.DataFrame(
        {"g": np.arange(400) % 20, "row": np.arange(400), "y": rng.normal(size=400)}
    )
    return data.assign(hit=data.y > 0, some=data.row.clip(upper=200) + (data.row > 200) * data.g)


def test_groups_of_one_row_and_a_true_variance_of_zero():
    data = without_group_effects()
    for model in (normal("y ~ 1 + (1|g)", data), binomial("hit ~ 1 + (1|g)", data)):
        assert model.summary().loc["sd(Intercept|g)", "mean"] < 0.5
    for formula in ("y ~ 1 + (1|some)", "y ~ 1 + (1|row)"):
        assert np.hypot(*normal(formula, data).summary()["mean"][1:]) == pytest.approx(
            data.y.std(), rel=0.15
        )
    assert binomial("hit ~ 1 + (1|some)", data).diagnostics_.converged


@pytest.mark.slow
def test_a_group_for_each_binary_row_converges():
    assert binomial("hit ~ 1 + (1|row)", without_group_effects()).diagnostics_.converged


@pytest.mark.parametrize("jzs", [False, True])
def test_one_row_to_a_group_matches_quadrature(jzs):
    y = np.random.default_rng(SEED).normal(size=300)
    half = hl.Prior("HalfNormal", sigma=1)
    priors = "jzs" if jzs else {"Intercept": 0, "sigma": half, "sd(Intercept|row)": half}
    data = pd.DataFrame({"y": y, "row": np.arange(300)})
    model = normal("y ~ 1 + (1|row)", data, priors=priors)
    angle = np.arctan2(draws(model, "sd(Intercept|row)"), draws(model, "sigma"))
    found = hl.log_marginal_likelihood(model).value
    if jzs:  # the data say nothing about g, and the total variance has the null model's prior
        shares = stats.invgamma(0.5, scale=0.5).cdf(np.tan(angle) ** 2)
        expected = hl.log_marginal_likelihood(normal("y ~ 1", data, priors="jzs")).value
    else:  # in polar coordinates the angle is uniform, and the radius has a Rayleigh prior
        shares, radius = angle / (np.pi / 2), np.linspace(0.5, 1.5, 1001)
        heights = stats.norm.logpdf(y[:, None], 0, radius).sum(axis=0)
        expected = special.logsumexp(heights + stats.rayleigh.logpdf(radius)) + np.log(0.001)
    assert stats.kstest(shares, "uniform").statistic < 0.06
    assert found == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize(("scale", "shift"), [(1e9, 0), (1e-9, 0), (1, 1e9)])
def test_responses_far_from_one(scale, shift, fits):
    for kind, name, formula in (
        ("normal", "y", "y ~ cond + (1|subject)"),
        ("learning", "rt", "rt ~ 1"),
    ):
        model, data = fits[kind]
        plain, moved = (
            type(model)(**model.get_params() | {"formula": formula}).fit(own)
            for own in (data, data.assign(**{name: data[name] * scale + shift}))
        )
        np.testing.assert_allclose(
            (moved.predict(data) - shift) / scale, plain.predict(data), atol=0.06 * data[name].std()
        )
        values = [hl.log_marginal_likelihood(own).value for own in (plain, moved)]
        assert values[0] == pytest.approx(values[1] + len(data) * np.log(scale), abs=0.08)


def test_a_short_run_warns_with_a_remedy():
    with pytest.warns(ConvergenceWarning, match="raise draws"):
        assert "NOT converged" in repr(normal("y ~ x", DATA, draws=20))


@pytest.mark.parametrize(
    "options",
    [
        {"draws": 10**9},
        {"draws": 0},
        {"chains": 1.5},
        {"target_accept": 90},
        {"missing": "skip"},
        {"n_jobs": 0},
    ],
)
def test_bad_options_are_refused_before_sampling(options, monkeypatch):
    monkeypatch.delattr(nuts, "sample")
    with pytest.raises(hl.HierlearnError, match=next(iter(options))):
        normal("y ~ x", DATA, **options)


def test_nothing_of_size_rows_by_groups_or_rows_by_draws_is_held():
    """Counts NumPy's allocations, which unlike the process's memory are the same on any machine."""
    rng = np.random.default_rng(SEED)
    wide = pd.DataFrame({"id": np.arange(180_000) % 30_000, "y": rng.normal(size=180_000)})
    model = normal("y ~ 1 + (1|id)", wide.head(24_000).assign(id=wide.id % 32))
    tracemalloc.start()
    many = hasty(hl.HierarchicalNormal("y ~ 1 + (1|id)"), wide)
    result = hl.loo(model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 24_000 * 4000 * 8 / 3 and result.reliable and len(many.group_effects()) == 30_000


def test_refits_on_other_rows_and_formulas_compile_nothing(sleep, sleep_fit):
    with event.install_recorder("numba:compile") as compiles:
        model = normal("log(Reaction) ~ poly(Days, 2) + (Days||Subject)", sleep.head(70))
        scores = [
            model.score(sleep),
            hl.log_score(model, sleep),
            hl.loo(binomial("hit ~ x + (1|subject)", DATA)).elpd,
        ]
    assert np.isfinite(scores).all() and not compiles.buffer


def test_refits_keep_nothing_but_bounded_caches():
    """Counts live objects; the benchmark measures the memory of 300 refits."""
    model, alive = hl.HierarchicalBinomial("hit ~ x + (1|subject)"), []
    for seed in range(12):
        hasty(model, experiment(6, seed=seed)).predict(DATA)
        gc.collect()
        alive.append(sum(type(own) in (Program, Model) for own in gc.get_objects()))
    assert alive[-1] <= alive[1]


def test_chains_share_the_cores_but_not_inside_a_parallel_loop():
    for backend in ("loky", "threading"):
        assert Parallel(2, backend=backend)(delayed(available_cores)(None) for _ in range(2)) == [
            1,
            1,
        ]
    assert (
        Parallel(1)([delayed(available_cores)(None)])
        == [available_cores(None)]
        == [available_cores(-1)]
    )


def test_progress_shows_on_a_terminal_but_not_in_cross_validation(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr("hierlearn.progress.PATIENCE_SECONDS", 0)
    cross_val_score(hl.HierarchicalNormal("y ~ x", random_state=SEED), DATA, cv=2)
    normal("y ~ x", DATA, verbose=False)
    assert "Sampling" not in capsys.readouterr().err
    normal("y ~ x", DATA)
    assert "Sampling" in capsys.readouterr().err


def test_ctrl_c_raises_and_leaves_no_half_fitted_estimator(monkeypatch):
    model, start = normal("y ~ x", DATA, n_jobs=1), nuts._launch

    def interrupted(*arguments, **options):
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        interrupted.sampler = start(*arguments, **options | {"num_tune": 10**6, "mindepth": 10})
        return interrupted.sampler

    monkeypatch.setattr(nuts, "_launch", interrupted)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        model.fit(DATA)
    signal.signal(signal.SIGINT, previous)
    assert interrupted.sampler.is_finished() and not hasattr(model, "coef_")
    with pytest.raises(NotFittedError):
        model.predict(DATA)


FIT = """
import os, sys, hierlearn as hl
if len(sys.argv) > 1:  # root may write anywhere, so refuse as a read-only disk would
    def refuse(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_RDWR | os.O_WRONLY)
        if writes and "numba-cache" in str(arguments[0]):
            raise PermissionError(arguments[0])
    sys.addaudithook(refuse)
    from numba import config
    config.CACHE_LOCATOR_CLASSES = "UserProvidedCacheLocator"
model = hl.HierarchicalNormal("Reaction ~ Days", random_state=0)
print(model.fit(hl.datasets.load_sleepstudy()).coef_)
"""


@pytest.mark.slow
def test_processes_share_a_cold_cache_and_a_read_only_one_works(tmp_path):
    def start(*arguments):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "numba-cache")}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([sys.executable, "-c", FIT, *arguments], env=environment, **pipes)

    cold, warm = (
        [own.communicate() for own in [start(), start(*last)]] for last in ((), ("read-only",))
    )
    assert {output for output, _ in cold + warm} == {cold[0][0]} and cold[0][0].startswith("["), (
        cold + warm
    )
    assert "compiling" in cold[0][1] + cold[1][1] and "compiling" not in warm[0][1]


def parallel_work(n_jobs):
    formulas = ("y ~ cond + (1|subject)", "y ~ 1 + (1|subject)")
    models = [hl.HierarchicalNormal(formula, random_state=SEED) for formula in formulas]
    folds = [(a.tolist(), b.tolist()) for a, b in GroupKFold(6).split(DATA, groups=DATA.subject)]
    yield hl.compare(models, ["kfold", "bayes_factor"], data=DATA, cv=4)
    yield hl.term_tests(normal("y ~ cond + x", DATA), prior_scales=[0.5, 1])
    yield calibration.ranks("normal", 4, SEED)
    yield pd.Series(cross_val_score(models[0], DATA, cv=folds, scoring=hl.log_score, n_jobs=n_jobs))


@pytest.mark.slow
def test_dask_gives_the_serial_numbers_even_when_workers_are_killed(tmp_path, monkeypatch):
    from distributed import Client, LocalCluster, SchedulerPlugin

    class Killer(SchedulerPlugin):
        """Ends one of this test's own workers just after giving it a task."""

        def transition(self, key, start, finish, **_):
            if finish == "processing" and doomed and doomed[0] in str(key):
                doomed.pop(0)
                os.kill(
                    pids.pop(cluster.scheduler.tasks[key].processing_on.address), signal.SIGKILL
                )

    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    serial = list(parallel_work(1))
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        doomed = []
        cluster.scheduler.add_plugin(Killer())
        client.amm.stop()  # it would drop all copies of the scattered table but one
        clustered = parallel_work(-1)
        for expected, task in zip(serial, (["_call"], [], [], ["_fit_and_score"]), strict=True):
            client.wait_for_workers(2)
            pids, doomed = client.run(os.getpid), task
            scatter = [DATA] if "_fit_and_score" in task else None  # only scikit-learn needs it
            with parallel_config(backend="dask", scatter=scatter):
                assert next(clustered).equals(expected) and not doomed
