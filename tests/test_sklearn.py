"""The estimators inside scikit-learn's own machinery."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import hierlearn as hl
from tests.helpers import ESTIMATORS, SEED, binomial, experiment, normal

SHORT = {"draws": 50, "tune": 50, "chains": 2, "target_accept": 0.8}
EXPECTED_FAILURES = {
    hl.HierarchicalNormal: {
        "check_regressors_no_decision_function": "its y is a column of X, which the dot refuses",
    },
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore:The design is")
@parametrize_with_checks(
    [hl.HierarchicalNormal(**SHORT), hl.HierarchicalBinomial(**SHORT)],
    expected_failed_checks=lambda estimator: EXPECTED_FAILURES.get(type(estimator), {}),
    xfail_strict=True,
)
def test_estimator_checks(estimator, check):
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
