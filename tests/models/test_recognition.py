"""DualProcessRecognition against SciPy, simulation and hbmem."""

import contextlib
import functools
import http.server
import threading
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import hierlearn as hl
from hierlearn.analysis import population_means
from hierlearn.analysis.given_values import given_draws
from hierlearn.comparison.criteria import waic
from hierlearn.forms.joint import Joint
from hierlearn.prediction.population import Population
from hierlearn.prediction.predictive import reduce_lanes
from tests import shared
from tests.helpers import SEED, draws, hasty

PROCESSES = ("dual", "unequal_variance", "equal_variance")
CROSSED = "rating ~ 1 + (1|subject) + (1|item)"
DATA = hl.datasets.make_recognition(6, 40, random_state=SEED)
quiet = pytest.mark.filterwarnings("ignore:.*(waic|WAIC).* is unreliable")


def recognition(data=DATA, formula="rating ~ 1 + (1|subject)", **options):
    return hasty(hl.DualProcessRecognition(formula, **options), data)


@pytest.mark.parametrize("process", PROCESSES)
@pytest.mark.parametrize("size", [3, 6])
def test_probabilities_match_scipy_and_sum_to_one(process, size):
    data = hl.datasets.make_recognition(4, 40, n_ratings=size, random_state=SEED)
    model = recognition(data, process=process)

    def value(name, effects=None):
        return (draws(model, name)[:, None] + draws(model, effects or f"{name}|subject"))[
            :, data.subject - 1
        ]

    anchor = size // 2
    gaps = np.exp([value(f"gap[{k}]") for k in range(1, size) if k != anchor])
    cuts = np.concatenate([0 * gaps[:1], gaps.cumsum(axis=0)])
    cuts = np.pad(
        cuts - cuts[anchor - 1], ((1, 1), (0, 0), (0, 0)), constant_values=(-np.inf, np.inf)
    )
    spread = np.exp(value("old_sd.Intercept")) if process == "unequal_variance" else 1
    new, old = (
        np.diff(stats.norm.cdf(cuts, *own), axis=0)
        for own in ([value("new.Intercept")], [value("old.Intercept"), spread])
    )
    if process == "dual":
        recalled = stats.norm.cdf(value("recollection.Intercept"))
        old *= 1 - recalled
        old[-1] += recalled
    expected = np.where(data.studied, old, new).mean(axis=1).T
    found = model.predict_proba(data)
    np.testing.assert_allclose(found, expected, atol=1e-10, rtol=0)
    np.testing.assert_allclose(found.sum(axis=1), 1, atol=1e-12)
    np.testing.assert_allclose(
        model.log_density(data), np.log(expected[data.index, data.rating - 1]), atol=1e-10
    )
    np.testing.assert_array_equal(model.predict(data), expected.argmax(axis=1) + 1)
    described = model.predict_parameters(data)
    familiarity = (value("old.Intercept") - value("new.Intercept")).mean(axis=0)
    np.testing.assert_allclose(described.familiarity, np.where(data.studied, familiarity, np.nan))
    assert described.old.isna().equals(~data.studied) and described.new.notna().all()


def test_log_probabilities_stay_exact_far_into_the_tails():
    model = hl.DualProcessRecognition("rating ~ 1", subject=None).definition.build(DATA)
    values = {"new.Intercept": 300, "old.Intercept": -300, "recollection.Intercept": -200}
    given = given_draws(model, values | {f"gap[{k}]": 0 for k in (1, 2, 4, 5)})
    rows = pd.DataFrame({"studied": [False, True]})
    new, old = reduce_lanes(
        Population(model, given, 0),
        rows,
        "distribution",
        lambda own, _: np.hstack(list(own.values())),
    )
    np.testing.assert_allclose(new, [*special.log_ndtr(np.arange(-2, 3) - 300.0), 0], rtol=1e-12)
    np.testing.assert_allclose(
        old, [0, *special.log_ndtr([-298.0, -299, -300, -301, -200])], rtol=1e-12
    )


@quiet
@pytest.mark.parametrize("truth", PROCESSES)
def test_parameters_are_recovered_and_the_process_is_found(truth):
    data = hl.datasets.make_recognition(
        30, 1000, process=truth, item_sd=0, familiarity=1.4, random_state=SEED
    )
    counts = data.groupby(["subject", "studied", "rating"]).size().reset_index(name="n")
    models = {
        own: hl.DualProcessRecognition(process=own, count="n", random_state=SEED)
        for own in PROCESSES
    }
    for own, model in models.items():
        if (truth, own) == ("equal_variance", "dual"):
            # With no recollection to find, its posterior is a funnel: see docs/limits.md.
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model.set_params(target_accept=0.95).fit(counts)
        else:
            model.fit(counts)
    summary, true = models[truth].summary(), pd.Series(data.attrs["parameters"])
    assert ((summary["mean"] - true) / summary["sd"]).abs().max() < 4
    table = hl.compare(models, ["bayes_factor", "waic"])
    assert table.index[0] == truth
    assert truth == "equal_variance" or table.elpd_waic.idxmax() == truth


def test_item_effects_are_recovered():
    data = hl.datasets.make_recognition(25, 100, item_sd=0.5, random_state=SEED)
    summary = hl.DualProcessRecognition(CROSSED, random_state=SEED).fit(data).summary()
    errors = ((summary["mean"] - pd.Series(data.attrs["parameters"])) / summary["sd"]).dropna()
    assert len(errors) == 17 and errors.abs().max() < 4


@pytest.mark.parametrize("labels", [(0, 1), ("New", "OLD"), ("new", "studied"), ("lure", "Target")])
def test_ways_to_mark_studied_items(labels):
    relabelled = DATA.assign(studied=np.array(labels, dtype=object)[DATA.studied * 1])
    pd.testing.assert_frame_equal(recognition(relabelled).summary(), recognition().summary())


def test_text_and_reversed_scales_give_the_same_fit_with_sorted_classes():
    words = ["sure new", "new", "maybe new", "maybe old", "old", "sure old"]
    plain = recognition()
    for scale in (words, [6, 5, 4, 3, 2, 1]):
        data = DATA.assign(rating=np.array(scale)[DATA.rating - 1])
        model = recognition(data, ratings=scale)
        assert list(model.classes_) == sorted(scale)
        np.testing.assert_array_equal(
            model.predict_proba(data), plain.predict_proba(DATA)[:, np.argsort(scale)]
        )
        assert model.score(data) == plain.score(DATA)
    assert (model.predict_interval(data, 0.5).diff(axis=1).upper >= 0).all()


def test_an_unused_rating_keeps_its_place():
    assert list(recognition(DATA[DATA.rating != 4]).classes_) == [1, 2, 3, 4, 5, 6]
    model = recognition(DATA[DATA.rating != 1], ratings=range(1, 7))
    assert np.isfinite(model.log_density(DATA)).all()


@pytest.mark.parametrize("blank", [None, "none"])
def test_conditions_of_studied_items_are_left_out_of_new(blank):
    depth = pd.Series(np.resize(["deep", "deep", "shallow"], len(DATA))).where(DATA.studied, blank)
    data = DATA.assign(depth=depth, lag=DATA.item.where(DATA.studied))
    model = recognition(data, "rating ~ 0 + depth + lag + (depth|subject)", recollection="~ depth")
    names = list(model.summary().index)
    assert names[:5] == [
        "new.Intercept",
        "new.sd(Intercept|subject)",
        "old.depth[deep]",
        "old.depth[shallow]",
        "old.lag",
    ]
    assert np.isfinite(model.log_density(data)).all()
    found = hl.means(model, "depth", parameter="recollection", effects="typical")
    assert list(found.index) == ["deep", "shallow"]
    assert found["mean"].iloc[0] == pytest.approx(
        special.ndtr(draws(model, "recollection.Intercept")).mean()
    )
    assert hl.means(model, "studied")["mean"].diff().iloc[1] > 0.5


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (
            DATA.assign(studied=DATA.studied.map({True: "A", False: "B"})),
            {},
            "name the studied label",
        ),
        (DATA.assign(rating=7 - DATA.rating), {}, r"runs backwards.*\[6, 5, 4, 3, 2, 1\]"),
        (DATA[DATA.studied], {}, "only studied"),
        (DATA[~DATA.studied], {}, "only new"),
        (DATA.assign(rating=1 * (DATA.rating > 3)), {}, "yes/no data cannot identify"),
        (DATA.assign(rating=DATA.rating > 3), {"process": "unequal_variance"}, "yes/no"),
        (DATA.assign(rating=DATA.rating.map("r{}".format)), {}, "List the scale"),
        (DATA, {"ratings": [1, 2, 3]}, "not on the scale"),
        (DATA.assign(rating=DATA.rating.replace(6, 999)), {}, "stray codes"),
        (DATA, {"old": "~ 1"}, r"Add \(1\|subject\)"),
        (DATA.assign(n=0.5), {"count": "n"}, "'n' must count"),
        (DATA, {"process": "triple"}, "'dual', 'unequal_variance'"),
    ],
)
def test_refusals(data, options, message):
    with pytest.raises(hl.HierlearnError, match=message):
        recognition(data, **options)


def test_yes_no_data_fit_equal_variance():
    data = DATA.assign(rating=1 * (DATA.rating > 3))
    model = hl.DualProcessRecognition(
        "rating ~ 1", subject=None, process="equal_variance", random_state=SEED
    ).fit(data)
    np.testing.assert_allclose(
        model.summary()["mean"][:2], special.ndtri(data.groupby("studied").rating.mean()), atol=0.04
    )


@quiet
def test_published_counts_fit_and_equal_their_trials():
    counts = shared.data("recognition_counts")
    counts = counts[counts.study == counts.study[0]]
    trials = counts.loc[counts.index.repeat(counts["count"])].drop(columns="count")
    model = hasty(hl.DualProcessRecognition(studied="old", count="count"), counts)
    assert len(model.classes_) == 8
    expanded = hl.DualProcessRecognition(studied="old").definition.build(trials)
    pd.testing.assert_frame_equal(expanded.priors, model.priors_)
    # Equal densities are the same posterior, and on the same draws WAIC must be equal too.
    forms = [Joint(own) for own in (model.posterior_.model, expanded)]
    points = forms[0].points_of(model.posterior_.draws.thinned(10))
    np.testing.assert_allclose(forms[0].gradients(points), forms[1].gradients(points), atol=1e-8)
    first, second = hl.waic(model), waic(replace(model.posterior_, model=expanded))
    np.testing.assert_allclose(first.pointwise, second.pointwise)
    assert (first.se, first.p) == pytest.approx((second.se, second.p))
    assert hl.log_score(model, counts) == pytest.approx(hl.log_score(model, trials))


def test_counts_equal_their_trials_in_loo_kfold_and_marginal_likelihood(fits):
    model, trials = fits["recognition"]
    counts = trials.groupby(["subject", "studied", "rating"]).size().reset_index(name="n")
    merged = clone(model).set_params(count="n").fit(counts)
    first, second = (
        hl.compare([own], ["loo", "kfold", "bayes_factor"], cv=5).iloc[0] for own in (model, merged)
    )
    assert first.log_ml == pytest.approx(second.log_ml, abs=0.08)
    assert first.elpd_loo == pytest.approx(second.elpd_loo, abs=0.5)
    assert first.elpd_kfold == pytest.approx(second.elpd_kfold, abs=10)


@quiet
@pytest.mark.slow
def test_real_ratings_agree_with_hbmem():
    data, cases = shared.data("recognition"), shared.reference("hbmem")
    waics, dics = [], []
    for case in cases:
        model = hl.DualProcessRecognition(
            case["formula"],
            process=case["process"],
            old_sd="~ 1",
            correlated=False,
            random_state=SEED,
        ).fit(data)
        for name, expected in case["posterior"].items():
            own = (
                np.exp(draws(model, "old_sd.Intercept"))
                if "natural" in name
                else draws(model, name)
            )
            assert own.mean() == pytest.approx(expected["mean"], abs=2 * expected["sd"]), name
            assert own.std() == pytest.approx(expected["sd"], rel=0.25), name
        waics.append(hl.waic(model).elpd)
        dics.append(hl.dic(model).value)
    print("elpd_waic", waics, "DIC", dics)
    assert waics == sorted(waics, reverse=True)
    np.testing.assert_allclose(np.diff(dics), np.diff([case["dic"] for case in cases]), rtol=0.15)


@contextlib.contextmanager
def serving(folder):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_fetch_checks_the_hash_and_caches(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving(shared.path("data")) as address:
        with pytest.raises(ValueError, match="SHA256"):
            hl.datasets.fetch_recognition(tmp_path, url=f"{address}/dogs.csv")
        fetched = hl.datasets.fetch_recognition(tmp_path, url=f"{address}/prm09.txt.gz")
    pd.testing.assert_frame_equal(fetched, shared.data("recognition"), atol=1e-3)
    assert hl.datasets.fetch_recognition(tmp_path, url=f"{address}/prm09.txt.gz").equals(fetched)


def test_conditions_of_one_kind_of_item_never_leak_into_the_other(monkeypatch):
    monkeypatch.setattr(population_means, "POINTS", (64,))  # else the noisiest cell decides
    lure = pd.Series(np.resize(["near", "near", "far"], len(DATA))).mask(DATA.studied)
    data = DATA.assign(lure=lure, lag=(DATA.item % 3 + 1) * DATA.studied)
    data = data.assign(cond=lure.fillna(data.item.mod(2).map({0: "deep", 1: "shallow"})))
    for right in ("lure + lag", "cond + lag"):
        model = recognition(data, f"rating ~ {right} + (1|subject)")
        described = model.predict_parameters(data)
        assert described.familiarity.isna().all() and described.new.notna().equals(~data.studied)
        every = hl.means(model, "lag")
        pd.testing.assert_frame_equal(hl.means(model, "lag", at={"lag": [1, 2]}), every.loc[[1, 2]])
        studied = hl.means(model, "lag", at={"lag": [0, 3], "studied": True})
        pd.testing.assert_frame_equal(hl.means(model, "lag", at={"lag": [0, 3]}), studied)
        kinds = hl.means(model, "studied")["mean"]
        assert hl.means(model, at={"studied": "old"})["mean"].item() == pytest.approx(kinds[True])
    model = recognition(data, "rating ~ lure + (1|subject)")
    assert len(hl.means(model, ["studied", "lure"])) == 3
    chosen, every = hl.means(model, at={"lure": "far"}), hl.means(model, "lure")
    np.testing.assert_allclose(chosen.iloc[0], every.loc["far"])
