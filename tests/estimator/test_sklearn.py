"""The estimators inside scikit-learn's own machinery."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import BaggingRegressor
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import parametrize_with_checks

import hierlearn as hl
from tests.helpers import ESTIMATORS, SEED, binomial, experiment, normal

SHORT = {"draws": 50, "tune": 50, "chains": 2, "target_accept": 0.8}
SAMPLED = {
    "check_sample_weight_equivalence_on_dense_data": "rounding gives the sampler other draws"
}
COPIED = dict.fromkeys(
    [
        "check_regressors_no_decision_function",
        "check_sample_weights_shape",
        "check_sample_weights_not_overwritten",
    ],
    "its y is a column of X, which the dot refuses",
)
EXPECTED_FAILURES = {
    hl.HierarchicalNormal: COPIED,
    hl.HierarchicalStudentT: COPIED,
    hl.HierarchicalResponseTime: {
        "check_regressors_no_decision_function": "its y is a column of X, which the dot refuses",
        "check_regressor_data_not_an_array": "one of its times is refused as a fast guess",
    },
    hl.HierarchicalOrdinal: {"check_classifiers_classes": "its text labels have no order"},
}


class RoundedCount(hl.HierarchicalCount):
    """Many checks give a regressor fractions, which a count must refuse."""

    def fit(self, X, y=None, sample_weight=None):
        return super().fit(X, rounded(y), sample_weight)

    def score(self, X, y=None, sample_weight=None):
        return super().score(X, rounded(y), sample_weight)


def rounded(y):
    return np.round(np.asarray(y)) if y is not None and np.asarray(y).dtype.kind == "f" else y


def checks(*kinds):
    return parametrize_with_checks(
        [kind(**SHORT) for kind in kinds],
        expected_failed_checks=lambda model: SAMPLED | EXPECTED_FAILURES.get(type(model), {}),
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore:The design is")
@checks(hl.HierarchicalNormal, hl.HierarchicalBinomial)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore:The design is")
@checks(hl.HierarchicalOrdinal, RoundedCount, hl.HierarchicalStudentT, hl.HierarchicalResponseTime)
def test_estimator_checks_of_the_other_responses(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_clone_refits_alike_and_pickle_predicts_alike(kind, fits):
    model, data = fits[kind]
    twin = clone(model)
    with pytest.raises(NotFittedError):
        twin.predict(data)
    expected = model.log_density(data)
    np.testing.assert_array_equal(twin.set_params(n_jobs=1).fit(data).log_density(data), expected)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).log_density(data), expected)


def test_group_folds_in_parallel_with_and_without_y(sleep):
    model = hl.HierarchicalNormal("Reaction ~ Days + (1|Subject)", random_state=SEED)
    options = {"groups": sleep.Subject, "cv": GroupKFold(3), "scoring": hl.log_score}
    expected = [
        clone(model).fit(sleep.iloc[train]).log_density(sleep.iloc[test]).mean()
        for train, test in GroupKFold(3).split(sleep, groups=sleep.Subject)
    ]
    for data in ((sleep,), (sleep.drop(columns="Reaction"), sleep.Reaction)):
        np.testing.assert_allclose(cross_val_score(model, *data, n_jobs=2, **options), expected)
    assert (cross_val_score(model, sleep, groups=sleep.Subject, cv=GroupKFold(3)) < 0.6).all()


def test_search_over_formulas_and_prior_scales_in_a_pipeline(sleep):
    scaler = make_column_transformer(
        (StandardScaler(), ["Days"]), remainder="passthrough", verbose_feature_names_out=False
    )
    pipeline = make_pipeline(
        scaler.set_output(transform="pandas"), hl.HierarchicalNormal(random_state=SEED)
    )
    formulas = ["y ~ 1 + (1|Subject)", "y ~ Days + (1|Subject)"]
    grid = {"hierarchicalnormal__formula": formulas, "hierarchicalnormal__prior_scale": [0.5, 2]}
    X, y = sleep[["Days", "Subject"]], sleep.Reaction
    search = GridSearchCV(pipeline, grid, cv=GroupKFold(2), scoring=hl.log_score).fit(
        X, y, groups=X.Subject
    )
    assert search.best_params_["hierarchicalnormal__formula"] == formulas[1]
    assert hl.log_score(search, X, y) == pytest.approx(
        hl.log_score(normal(formulas[1], X.assign(y=y)), X, y), abs=0.01
    )


def test_named_scorers_follow_sorted_classes_whatever_the_success(frogs):
    data = experiment(repeats=8)
    labels = (
        data.hit.map({0: "wrong", 1: "right"})
        .astype("category")
        .cat.reorder_categories(["wrong", "right"])
    )
    model = hl.HierarchicalBinomial("hit ~ x + (1|subject)", random_state=SEED)
    scoring = {name: name for name in ("accuracy", "neg_log_loss", "roc_auc")} | {
        "log": hl.log_score
    }
    scores = cross_validate(
        model, data, labels, cv=[(np.arange(0, 288, 2), np.arange(1, 288, 2))], scoring=scoring
    )
    assert (
        scores["test_neg_log_loss"] == pytest.approx(scores["test_log"])
        and scores["test_roc_auc"] > 0.55
    )
    model.fit(data, labels)
    assert is_classifier(model) and list(model.classes_) == ["right", "wrong"]
    assert model.success_ == "right" and "success = 'right'" in repr(model)
    counts = hl.HierarchicalBinomial("cbind(surv, density - surv) ~ pred", random_state=SEED)
    assert is_regressor(counts)
    folds = [(np.arange(0, 48, 2), np.arange(1, 48, 2))]
    assert (
        cross_val_score(counts, frogs.drop(columns="surv"), frogs.surv, cv=folds, scoring="r2")
        > 0.7
    )


def test_permutation_importance(sleep, sleep_fit):
    X = sleep[["Days", "Subject"]].assign(unused=np.arange(180))
    found = permutation_importance(sleep_fit, X, sleep.Reaction, n_repeats=2, random_state=SEED)
    assert found.importances_mean[:2].min() > 0.3 and found.importances_mean[2] == 0


@pytest.mark.parametrize("state", [np.random.RandomState, np.random.default_rng])
def test_random_states(state, frogs):
    first, second, other = (
        binomial("p(surv, density) ~ 1", frogs, random_state=state(seed)) for seed in (1, 1, 2)
    )
    assert first.intercept_ == second.intercept_ != other.intercept_


def test_a_column_is_left_out_for_ys_name_only_if_it_equals_y():
    rng = np.random.default_rng(SEED)
    X = pd.DataFrame({"math": rng.normal(size=200), "other": rng.normal(size=200)})
    later = pd.Series(rng.normal(X.math, 0.6), name="math")
    named, bare = (
        hl.HierarchicalNormal(random_state=SEED).fit(X, y) for y in (later, later.to_numpy())
    )
    assert named.score(X, later) == bare.score(X, later.to_numpy()) > 0.6


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("y ~ .", ["signal"]),
        ("y ~ signal + noise", ["signal"]),
        ("y ~ signal + noise + (1|g)", ["g", "signal"]),
    ],
)
def test_selectors_keep_the_right_columns_or_refuse(formula, expected):
    rng = np.random.default_rng(SEED)
    X = pd.DataFrame(
        {"g": np.arange(200) % 20, "noise": rng.normal(size=200), "signal": rng.normal(size=200)}
    )
    y = rng.normal(2 * X.signal + rng.normal(0, 2, 20)[X.g] * ("|" in formula))
    model = hl.HierarchicalNormal(formula, random_state=SEED)
    assert list(SelectFromModel(model, threshold=0.5).fit(X, y).get_feature_names_out()) == expected
    if formula == "y ~ .":
        assert (
            list(RFE(model, n_features_to_select=1).fit(X, y).get_feature_names_out()) == expected
        )
        return
    assert model.fit(X, y).coef_[0] > 1.5  # in summary order, for everyone else
    with pytest.raises(hl.FormulaError, match="RFE numbers the columns anew"):
        RFE(model, n_features_to_select=1).fit(X, y)


@pytest.mark.filterwarnings("ignore:The design is collinear")
@pytest.mark.parametrize(
    ("kind", "response"), [(hl.HierarchicalNormal, "y"), (hl.HierarchicalBinomial, "hit")]
)
def test_declared_levels_that_a_fold_lacks_predict_from_their_prior(kind, response):
    data = experiment(8).assign(
        flag=lambda t: t.index == 0, cond=lambda t: t.cond.mask(t.index == 1, "d")
    )
    model = kind(f"{response} ~ cond + flag + (1|subject)", random_state=SEED)
    options = {
        "cv": [(np.arange(4, 96), np.arange(4))],
        "scoring": hl.log_score,
        "error_score": "raise",
    }
    assert -4 < cross_val_score(model, data.astype({"cond": "category"}), **options).item() < 0
    with pytest.raises(hl.DataError, match=r"level 'd'.*pandas Categorical"):
        cross_val_score(model, data, **options)


def test_an_unseen_level_is_one_more_draw_from_its_terms_prior():
    data = experiment(8).assign(cond=lambda t: pd.Categorical(t.cond, list("abcd")))
    model = normal(
        "y ~ 0 + cond", data, priors={"cond": hl.Prior("Normal", mu=10, sigma=3), "sigma": 1}
    )
    lower, upper = model.predict_interval(pd.DataFrame({"cond": ["d"]})).iloc[0]
    assert (lower + upper) / 2 == pytest.approx(data.y.mean(), abs=0.05)
    assert (upper - lower) / 2 == pytest.approx(1.96 * np.sqrt(1 + 9 * 4 / 3), rel=0.01)


def test_wrappers_are_opened_where_that_is_right_and_else_refused(sleep, sleep_fit):
    frozen = FrozenEstimator(sleep_fit)
    assert hl.log_score(frozen, sleep) == hl.log_score(sleep_fit, sleep)
    assert hl.means(make_pipeline(frozen)).equals(hl.means(sleep_fit))
    X, y, short = sleep[["Days"]], sleep.Reaction, hl.HierarchicalNormal(random_state=SEED)
    pipeline = make_pipeline(StandardScaler(), short).fit(X, y)
    transformed = TransformedTargetRegressor(short, func=np.log, inverse_func=np.exp).fit(X, y)
    for call in (
        hl.means,
        hl.loo,
        hl.term_tests,
        hl.plots.coefficients,
        lambda own: hl.simulate(own, X),
        lambda own: hl.compare([own]),
    ):
        with pytest.raises(hl.HierlearnError, match=r"pipeline\[-1\]"):
            call(pipeline)
    with pytest.raises(hl.HierlearnError, match="transform in the formula"):
        hl.log_score(transformed, X, y)


def test_lost_and_changed_column_names_are_named_as_the_cause(sleep):
    model, X = hl.HierarchicalNormal("y ~ Days"), sleep[["Days"]]
    scaler = make_column_transformer((StandardScaler(), ["Days"])).set_output(transform="pandas")
    for wrapped, cause in (
        (BaggingRegressor(model), "names were lost"),
        (make_pipeline(scaler, model), "verbose_feature_names_out=False"),
    ):
        with pytest.raises(hl.DataError, match=cause):
            wrapped.fit(X, sleep.Reaction)


def test_nested_priors_log_probabilities_and_tags(fits):
    priors = {"Days": hl.Prior("Normal", mu=1, sigma=20)}
    model = hl.HierarchicalNormal(priors=priors).set_params(priors__Days__sigma=3, priors__sigma=25)
    assert model.priors == {"Days": hl.Prior("Normal", mu=1, sigma=3), "sigma": 25}
    assert priors["Days"].arguments["sigma"] == 20 and not hasattr(model, "predict_log_proba")
    assert not get_tags(model).input_tags.allow_nan
    assert get_tags(model.set_params(missing="drop")).input_tags.allow_nan
    model, data = fits["binomial"]
    np.testing.assert_allclose(
        model.predict_log_proba(data)[data.index, data.hit], model.log_density(data)
    )
