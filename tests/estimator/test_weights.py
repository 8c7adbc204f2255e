"""sample_weight: a row counts so many times."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import sklearn
from scipy import stats
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold, cross_validate

import hierlearn as hl
from hierlearn.forms.joint import Joint
from tests.helpers import ESTIMATORS, SEED, UNCOMPILED, draws, experiment, hasty, small

DATA = experiment(6, "ab", 3)
WEIGHTS = np.random.default_rng(SEED).permutation(np.arange(36) % 4)


def repeated(data, weights):
    return data.loc[data.index.repeat(weights)]


@pytest.mark.parametrize(
    ("model", "data"),
    [
        *(small(kind) for kind in ESTIMATORS if kind != "learning"),
        (hl.HierarchicalNormal("y ~ bs(x, df=4) + (scale(x)|subject)", sigma="~ cond"), DATA),
        (hl.HierarchicalNormal("y ~ cond + (1|subject)", se="x"), DATA.assign(x=DATA.x.abs())),
    ],
    ids=lambda value: type(value).__name__,
)
def test_whole_numbers_give_the_posterior_of_repeated_rows(model, data):
    rng = np.random.default_rng(SEED)
    weights = rng.permutation(np.arange(len(data)) % 4 + (len(data) < 20))
    first = model.definition.build(data, sample_weight=weights)
    second = model.definition.build(repeated(data, weights))
    pd.testing.assert_frame_equal(first.priors, second.priors)
    first, second = Joint(first), Joint(second)
    points = first.start + 0.1 * first.steps * rng.normal(size=(3, len(first.start)))
    np.testing.assert_allclose(first.gradients(points), second.gradients(points), 1e-5, 1e-7)


@pytest.mark.filterwarnings("ignore::hierlearn.ReliabilityWarning")
def test_whole_numbers_give_the_criteria_of_repeated_rows(tmp_path):
    model = hl.HierarchicalNormal("y ~ . + (1|subject)", random_state=SEED)
    data = DATA.drop(columns="hit")
    clone(model).fit(data, sample_weight=WEIGHTS).save(tmp_path / "weighted.nc")
    weighted, spelled = hl.load(tmp_path / "weighted.nc"), model.fit(repeated(data, WEIGHTS))
    first, second = (
        hl.compare([each], ["loo", "waic", "bayes_factor"]).iloc[0] for each in (weighted, spelled)
    )
    for name, tolerance in {"elpd_loo": 0.2, "elpd_waic": 0.6, "log_ml": 0.05}.items():
        assert first[name] == pytest.approx(second[name], abs=tolerance)
    assert hl.log_score(model, data, sample_weight=WEIGHTS) == pytest.approx(
        hl.log_score(model, repeated(data, WEIGHTS))
    )
    with pytest.raises(hl.ComparisonError, match="different rows"):
        weighted.compare(clone(model).fit(data))


def test_fractions_are_powers_of_the_likelihood():
    priors = {"Intercept": hl.Prior("Beta", alpha=1, beta=1).natural()}
    model = hl.HierarchicalBinomial("y ~ 1", priors=priors, weighting="counts", random_state=SEED)
    model.fit(pd.DataFrame({"y": [1, 1, 0]}), sample_weight=[2.5, 0.25, 1.5])
    chances = stats.logistic.cdf(draws(model, "Intercept"))
    assert stats.kstest(chances, stats.beta(3.75, 2.5).cdf).statistic < 0.05
    graph = model.model_
    density = graph.compile_logp(mode=UNCOMPILED)({graph.value_vars[0].name: [0.0]})
    assert density == pytest.approx(6.25 * np.log(0.5))
    pm.compute_deterministics(model.idata_.posterior.dataset, model=graph, progressbar=False)
    for criterion in (hl.loo, hl.waic, hl.dic, hl.log_marginal_likelihood, hl.term_tests):
        with pytest.raises(hl.ComparisonError, match="fractional weights"):
            criterion(model)


def test_routing_takes_weights_to_the_fit_and_the_score():
    model, folds = hl.HierarchicalNormal("y ~ x", random_state=SEED), KFold(2)
    expected = [
        hl.log_score(
            clone(model).fit(DATA.iloc[train], sample_weight=WEIGHTS[train]),
            DATA.iloc[test],
            sample_weight=WEIGHTS[test],
        )
        for train, test in folds.split(DATA)
    ]
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_fit_request(sample_weight=True)
        options = {"cv": folds, "scoring": hl.log_score, "params": {"sample_weight": WEIGHTS}}
        found = cross_validate(model, DATA, DATA.y, **options)
    np.testing.assert_allclose(found["test_score"], expected)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (pd.Series(WEIGHTS - 1, name="w"), "column 'w'.*not negative, but has -1"),
        (np.where(WEIGHTS, 1, np.nan), "but has nan"),
        (WEIGHTS[1:], "each of 36 rows"),
        (0 * WEIGHTS, "zero in every row"),
        ("w", "the numbers themselves"),
    ],
)
def test_refusals(weights, message):
    with pytest.raises(hl.DataError, match=message):
        hl.HierarchicalNormal("y ~ x").fit(DATA, sample_weight=weights)


def test_a_series_takes_no_weights():
    model, data = small("learning")
    with pytest.raises(hl.DataError, match="A series is one unit"):
        model.fit(data, sample_weight=np.full(len(data), 2))


@pytest.mark.parametrize(
    ("kind", "column", "odd"),
    [
        ("ordinal", "rating", 6),
        ("response_time", "rt", 0),
        ("count", "y", -1),
        ("binomial", "hit", 9),
        ("normal", "cond", None),
    ],
)
def test_a_row_of_weight_zero_is_as_if_absent_whatever_it_holds(kind, column, odd):
    model, clean = small(kind)
    model.set_params(**{"ratings": None} if kind == "ordinal" else {})
    data = pd.concat([clean, clean[:1].assign(**{column: odd})], ignore_index=True)
    weights = 1 * (data.index < len(clean))
    absent, weighted = hasty(clone(model), clean), hasty(clone(model), data, None, weights)
    pd.testing.assert_frame_equal(weighted.summary(), absent.summary())
    assert weighted.score(data, sample_weight=weights) == absent.score(clean)
    assert hl.log_score(weighted, data, sample_weight=weights) == hl.log_score(absent, clean)


def test_log_score_is_weighted_in_a_dict_of_scorers_without_routing(sleep):
    weights, folds = np.resize([1, 3], len(sleep)), KFold(2, shuffle=True, random_state=SEED)
    model, grid = hl.HierarchicalNormal("Reaction ~ Days", random_state=SEED), {"prior_scale": [1]}
    search = GridSearchCV(
        model, grid, scoring={"log": hl.log_score, "r2": "r2"}, refit=False, cv=folds
    )
    found = search.fit(sleep, sleep.Reaction, sample_weight=weights).cv_results_["split0_test_log"]
    train, test = next(folds.split(sleep))
    model.fit(sleep.iloc[train], sample_weight=weights[train])
    assert found[0] == pytest.approx(
        np.average(model.log_density(sleep.iloc[test]), weights=weights[test])
    )
