"""The estimators in scikit-learn's own checks and tools."""

import inspect

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import smooth_problem
from sklearn import config_context, ensemble, tree
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import RFE
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import forestkit
from forestkit import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestClassifier, RandomForestRegressor

NAMES = [
    f"{family}{task}"
    for family in ("DecisionTree", "RandomForest", "ExtraTrees")
    for task in ("Classifier", "Regressor")
]
X, Y = smooth_problem(0)


def expected_failures(estimator):
    if "Forest" not in type(estimator).__name__ or isinstance(estimator, forestkit.ForestImputer):
        return {}
    reason = "A bootstrap sample of repeated rows is not one of weighted rows."
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [getattr(forestkit, name)(**({} if "Decision" in name else {"n_estimators": 5})) for name in NAMES]
    + [forestkit.BlendedForestClassifier(effort=0.1), forestkit.BlendedForestRegressor(effort=0.1)]
    + [forestkit.IsolationForest(n_estimators=10), forestkit.ForestImputer(n_estimators=5)],
    expected_failed_checks=expected_failures,
    xfail_strict=True,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", NAMES)
def test_every_parameter_method_and_attribute_carries_over(name):
    ours, other = getattr(forestkit, name)(), getattr(tree if "Decision" in name else ensemble, name)()
    documented = {"categorical_features": "from_dtype"}
    assert (other.get_params() | documented).items() <= ours.get_params().items()
    for parameter in ours.get_params():
        assert f"{parameter} : " in inspect.getdoc(type(ours))
    ours, other = (model.fit(pd.DataFrame(X, columns=list("abcde")), Y > 0) for model in (ours, other))
    assert [name for name in dir(other) if not name.startswith("_") and not hasattr(ours, name)] == []


def test_pipeline_and_grid_search():
    pipeline = make_pipeline(StandardScaler(), RandomForestRegressor(10, random_state=0))
    search = GridSearchCV(pipeline, {"randomforestregressor__max_depth": [1, 6]}, cv=3).fit(X, Y)
    assert search.best_params_ == {"randomforestregressor__max_depth": 6}


def test_calibration():
    model = CalibratedClassifierCV(RandomForestClassifier(20, random_state=0), cv=3).fit(X[:200], Y[:200] > 0)
    assert model.score(X[200:], Y[200:] > 0) > 0.75


def test_feature_elimination_and_permutation_importance_find_the_signal():
    forest = RandomForestRegressor(20, random_state=0)
    assert RFE(forest, n_features_to_select=2).fit(X, Y).get_support(indices=True).tolist() == [0, 1]
    importances = permutation_importance(forest.fit(X, Y), X, Y, random_state=0).importances_mean
    assert set(np.argsort(importances)[-2:]) == {0, 1}


def test_boosted_stumps_equal_scikit_learns():
    ours, other = (
        ensemble.AdaBoostClassifier(kind(max_depth=1), n_estimators=20).fit(X, Y > 0)
        for kind in (DecisionTreeClassifier, tree.DecisionTreeClassifier)
    )
    assert_allclose(ours.decision_function(X), other.decision_function(X))


def test_partial_dependence_and_graphviz_equal_scikit_learns():
    ours, other = (
        kind(max_depth=3, min_samples_leaf=10).fit(X, Y) for kind in (DecisionTreeRegressor, tree.DecisionTreeRegressor)
    )
    assert_allclose(partial_dependence(ours, X, [0]).average, partial_dependence(other, X, [0], method="brute").average)
    rows = X.astype(np.float32)
    assert_allclose(ours.tree_.predict(rows), other.tree_.predict(rows))
    assert_allclose(ours.tree_.compute_feature_importances(False), other.tree_.compute_feature_importances(False))
    assert tree.export_graphviz(ours, filled=True) == tree.export_graphviz(other, filled=True)


@pytest.mark.parametrize("wrap", [lambda forest: forest, lambda forest: forestkit.OOBSearch(forest, {})])
def test_groups_for_a_splitter_need_no_request_under_metadata_routing(wrap):
    X, groups = np.random.default_rng(0).normal(size=(90, 2)), np.arange(90) // 3
    model = wrap(forestkit.RandomForestRegressor(30, random_state=0))
    expected = cross_val_score(model, X, X[:, 0], cv=GroupKFold(3), groups=groups)
    with config_context(enable_metadata_routing=True):
        options = {"cv": GroupKFold(3), "params": {"groups": groups}}
        assert (cross_val_score(model, X, X[:, 0], **options) == expected).all()
        assert (cross_val_score(model.set_fit_request(groups=True), X, X[:, 0], **options) != expected).all()


def test_a_subclass_may_add_a_parameter():
    class Tagged(forestkit.RandomForestRegressor):
        def __init__(self, n_estimators=3, tag=None):
            super().__init__(n_estimators, bootstrap=False)
            self.tag = tag

    assert Tagged(tag="a").fit([[0], [1]], [2, 4]).predict([[1]]).tolist() == [4]
