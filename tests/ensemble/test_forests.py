import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import X4, Y4, assert_same_model, smooth_problem
from scipy import sparse
from sklearn import config_context, get_config
from sklearn import ensemble as theirs
from sklearn.metrics import f1_score, r2_score, roc_auc_score

import forestkit
from forestkit import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestClassifier, RandomForestRegressor


@pytest.mark.parametrize(
    "name", ["RandomForestClassifier", "RandomForestRegressor", "ExtraTreesClassifier", "ExtraTreesRegressor"]
)
def test_scores_agree_with_scikit_learns(name):
    X, y = smooth_problem(0, 3000)
    y = np.digitize(y, [-1, 0, 1]) if "Classifier" in name else y
    ours, other = (
        [
            getattr(library, name)(30, random_state=seed).fit(X[:600], y[:600]).score(X[600:], y[600:])
            for seed in range(25)
        ]
        for library in (forestkit, theirs)
    )
    assert np.mean(ours) == pytest.approx(np.mean(other), abs=0.01)


def test_each_tree_is_the_cart_of_its_sample():
    X, y = smooth_problem(0, 200, 2)
    forest = RandomForestRegressor(5, random_state=0).fit(X[:, :1], y)
    for tree, rows in zip(forest.estimators_, forest.estimators_samples_, strict=True):
        assert isinstance(tree, DecisionTreeRegressor)
        assert len(rows) == 200
        assert_same_model(tree, DecisionTreeRegressor().fit(X[rows, :1], y[rows]))


@pytest.mark.parametrize("n_classes", [2, 4])
def test_soft_voting_averages_and_hard_voting_counts(n_classes):
    X, y = smooth_problem(0)
    y = np.array(list("abcd"))[np.digitize(y, [-1, 0, 1]) % n_classes]
    forest = RandomForestClassifier(9, min_samples_leaf=4, random_state=0).fit(X, y)
    assert isinstance(forest[0], DecisionTreeClassifier)
    assert_allclose(forest.predict_proba(X), np.mean([tree.predict_proba(X) for tree in forest], axis=0), atol=1e-14)
    votes = np.mean([tree.predict(X)[:, None] == forest.classes_ for tree in forest], axis=0)
    assert_allclose(forest.set_params(voting="hard").predict_proba(X), votes, atol=1e-14)
    assert_array_equal(forest.predict(X), forest.classes_[votes.argmax(axis=1)])
    assert_allclose(np.exp(forest.predict_log_proba(X)), votes, atol=1e-14)


def test_hard_voting_is_by_output():
    X, y = smooth_problem(0)
    labels = np.column_stack([np.digitize(y, [-1, 0, 1]), X[:, 2] + y > 0])
    forest = RandomForestClassifier(5, min_samples_leaf=4, voting="hard", random_state=0).fit(X, labels)
    for output, shares in enumerate(forest.predict_proba(X)):
        assert_allclose(
            shares, np.mean([tree.predict(X)[:, [output]] == forest.classes_[output] for tree in forest], axis=0)
        )


@pytest.mark.parametrize(
    ("bootstrap", "max_samples", "n_drawn"), [(True, None, 50), (True, 0.5, 25), (True, 80, 80), (False, 0.3, 15)]
)
def test_samples_have_the_size_asked_for_and_cover_the_rows_evenly(bootstrap, max_samples, n_drawn):
    forest = RandomForestRegressor(400, max_depth=1, bootstrap=bootstrap, max_samples=max_samples, random_state=0)
    samples = np.array(forest.fit(*smooth_problem(0, 50)).estimators_samples_)
    assert samples.shape == (400, n_drawn)
    assert all(len(set(rows)) == n_drawn for rows in samples) != bootstrap
    assert np.abs(np.bincount(samples.ravel()) - 8 * n_drawn).max() < 4 * np.sqrt(8 * n_drawn)


def test_a_weighted_sample_gives_each_row_its_weight_on_average():
    w = np.repeat([0.1, 0.6, 2.3], 100)
    X = np.repeat([0, 1, 2], 100)[:, None]
    forest = RandomForestRegressor(300, random_state=0).fit(X, X[:, 0], w * 7)
    assert_allclose(
        np.mean([[leaf.weight for leaf in tree.root.leaves()] for tree in forest], axis=0), [70, 420, 1610], rtol=0.03
    )
    assert_allclose(np.bincount(np.concatenate(forest.estimators_samples_) // 100) / 30_000, [0.25, 0.6, 1], rtol=0.03)


def test_a_sample_is_never_empty():
    forest = RandomForestRegressor(50, max_samples=1, random_state=0).fit(X4, [5, 5, 5, 5], [1e9, 1, 1, 1])
    assert_array_equal(forest.predict(X4), 5)


@pytest.mark.parametrize("sampling", [{}, {"bootstrap": False, "max_samples": 0.6}], ids=str)
@pytest.mark.parametrize("n_rows", [20, 700])
def test_out_of_bag_predictions_use_the_trees_that_did_not_draw_the_row(sampling, n_rows):
    X, y = smooth_problem(0, n_rows)
    w = np.random.default_rng(0).uniform(1, 3, n_rows)
    regressor = RandomForestRegressor(40, oob_score=True, random_state=0, **sampling).fit(X, y, w)
    classifier = RandomForestClassifier(40, oob_score=True, random_state=0, **sampling).fit(
        X, np.digitize(y, [-0.5, 0.5]), w
    )
    is_out = np.array([~np.isin(np.arange(n_rows), rows) for rows in regressor.estimators_samples_])
    expected = np.average([tree.predict(X) for tree in regressor], weights=is_out, axis=0)
    assert_allclose(regressor.oob_prediction_, expected)
    assert regressor.oob_score_ == pytest.approx(r2_score(y, expected, sample_weight=w))
    shares = np.average([tree.predict_proba(X) for tree in classifier], weights=is_out[:, :, None] * np.ones(3), axis=0)
    assert_allclose(classifier.oob_decision_function_, shares)
    assert classifier.oob_score_ == pytest.approx(
        np.average(shares.argmax(axis=1) == np.digitize(y, [-0.5, 0.5]), weights=w)
    )


def test_a_scorer_gets_probabilities_and_a_function_gets_labels():
    X, y = smooth_problem(0)
    y = np.where(y > 1.2, "rare", "common")
    forest = RandomForestClassifier(40, oob_score="roc_auc", random_state=0).fit(X, y)
    shares = forest.oob_decision_function_
    assert forest.oob_score_ == roc_auc_score(y, shares[:, 1])
    forest.set_params(oob_score=lambda truth, predicted: f1_score(truth, predicted, pos_label="rare")).fit(X, y)
    assert forest.oob_score_ == f1_score(y == "rare", shares[:, 1] > 0.5)


def test_out_of_bag_results_for_several_outputs_have_scikit_learns_shapes():
    X, y = smooth_problem(0)
    labels = np.column_stack([y > 0, X[:, 2] > 0, X[:, 3] > 0])
    ours, other = (
        library.RandomForestClassifier(40, oob_score=True, random_state=0).fit(X, labels)
        for library in (forestkit, theirs)
    )
    assert ours.oob_decision_function_.shape == other.oob_decision_function_.shape
    assert ours.oob_score_ == pytest.approx(other.oob_score_, abs=0.06)


def test_rows_that_were_never_out_of_bag_are_nan_and_counted():
    X, y = smooth_problem(0, 100)
    with pytest.warns(UserWarning, match="rows were never out of bag") as caught:
        forest = RandomForestRegressor(2, oob_score=True, random_state=0).fit(X, y)
    always_in = np.isin(np.arange(100), np.intersect1d(*forest.estimators_samples_))
    assert str(caught[0].message).startswith(f"{always_in.sum()} of 100")
    assert_array_equal(np.isnan(forest.oob_prediction_), always_in)
    assert forest.oob_score_ == pytest.approx(r2_score(y[~always_in], forest.oob_prediction_[~always_in]))


def test_a_rare_balanced_class_is_still_out_of_bag():
    X, y = np.arange(200)[:, None], np.arange(200) >= 196
    forest = RandomForestClassifier(class_weight="balanced", oob_score=True, random_state=0).fit(X, y)
    assert (forest.oob_decision_function_[197:, 1] > 0.5).all()


def test_class_weights_go_by_label(classifier):
    X, y = np.zeros((4, 1)), ["1", "1", "1", "2"]
    assert_allclose(classifier(class_weight={"1": 1, "2": 9}).fit(X, y).predict_proba(X[:1]), [[0.25, 0.75]])
    assert_allclose(classifier(class_weight={"1": 0}).fit(X, y).predict_proba(X[:1]), [[0, 1]])
    assert_allclose(classifier(class_weight="balanced").fit(X, y, [1, 2, 3, 4]).predict_proba(X[:1]), [[0.5, 0.5]])


def test_balanced_subsample_balances_each_tree():
    X, y = smooth_problem(0)
    forest = RandomForestClassifier(5, class_weight="balanced_subsample", random_state=0).fit(
        X, np.digitize(y, [1, 1.5])
    )
    assert_allclose([tree.root.value for tree in forest], 1 / 3)


def test_importances_and_paths_combine_those_of_the_trees():
    X, y = smooth_problem(0, 80)
    forest = RandomForestRegressor(4, ccp_alpha=0.02, random_state=0).fit(X, y)
    assert_allclose(forest.feature_importances_, np.mean([tree.feature_importances_ for tree in forest], axis=0))
    paths, starts = forest.decision_path(X)
    for index, tree in enumerate(forest):
        assert tree.get_n_leaves() < 20
        assert (paths[:, starts[index] : starts[index + 1]] != tree.decision_path(X)).nnz == 0


@pytest.mark.parametrize(
    "parameters",
    [
        {"n_estimators": 0},
        {"n_jobs": 0},
        {"voting": "loud"},
        {"ccp_alpha": "cv"},
        {"oob_score": "nonsense"},
        {"oob_score": True, "bootstrap": False},
        {"max_samples": 5, "bootstrap": False},
        {"max_samples": 1e12},
    ],
    ids=str,
)
def test_a_bad_forest_parameter_is_named(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        RandomForestClassifier(**parameters).fit(X4, Y4)


def test_verbose_shows_a_bar(capsys):
    RandomForestClassifier(7, verbose=1, n_jobs=2).fit(X4, Y4)
    assert "7/7" in capsys.readouterr().err


def test_a_regressor_says_that_it_has_no_probabilities_to_score():
    with pytest.raises(ValueError, match="needs probabilities"):
        RandomForestRegressor(oob_score="roc_auc").fit(np.arange(20)[:, None], np.arange(20) % 2)


@pytest.mark.skipif("sparse_interface" not in get_config(), reason="needs scikit-learn 1.9")
def test_paths_follow_scikit_learns_choice_of_sparse_class():
    X = np.arange(4)[:, None]
    with config_context(sparse_interface="sparray"):
        assert isinstance(RandomForestRegressor(2).fit(X, X[:, 0]).decision_path(X)[0], sparse.csr_array)


@pytest.mark.parametrize(("name", "advice"), [("auc", "Use 'roc_auc'"), ("roc_auc", "roc_auc_ovr")])
def test_a_scorer_that_cannot_work_gets_advice(name, advice):
    with pytest.raises(ValueError, match=advice):
        RandomForestClassifier(oob_score=name).fit(np.arange(30)[:, None], np.arange(30) % 3)


def test_a_group_is_drawn_by_its_mean_weight():
    groups, w = np.repeat(np.arange(60), 5), np.repeat([0.1, 0.6, 2.3], 100)
    forest = RandomForestRegressor(300, max_depth=1, random_state=0).fit(*smooth_problem(0), w, groups=groups)
    assert_allclose(np.bincount(np.concatenate(forest.estimators_samples_) // 100) / 30_000, [0.25, 0.6, 1], rtol=0.08)


def test_a_weighted_sample_without_replacement_keeps_the_proportions_of_the_weights():
    X, w = np.repeat([0, 1, 2], 100)[:, None], np.repeat([0.1, 0.6, 2.3], 100)
    forest = RandomForestRegressor(300, bootstrap=False, max_samples=0.5, random_state=0).fit(X, X[:, 0], w)
    weights = np.mean([[leaf.weight for leaf in tree.root.leaves()] for tree in forest], axis=0)
    assert_allclose(weights, [5, 30, 115], rtol=0.05)


@pytest.mark.parametrize(("share", "n_drawn"), [(0.395, 19), (0.999, 49), (0.001, 1)])
def test_a_share_of_the_rows_is_rounded_down_but_not_to_none(share, n_drawn):
    forest = RandomForestRegressor(1, bootstrap=False, max_samples=share, random_state=0).fit(*smooth_problem(0, 50))
    assert len(forest.estimators_samples_[0]) == n_drawn


def test_balanced_subsample_balances_the_sample_weights():
    X, y = smooth_problem(0)
    forest = RandomForestClassifier(5, class_weight="balanced_subsample", random_state=0)
    forest.fit(X, np.digitize(y, [0, 1]), np.exp(y / 2))
    assert_allclose([tree.root.value for tree in forest], 1 / 3)


def test_a_named_out_of_bag_score_counts_rows_by_their_sample_weights():
    (X, y), w = smooth_problem(0), np.random.default_rng(0).lognormal(size=300)
    forest = RandomForestRegressor(40, oob_score="neg_mean_absolute_error", random_state=0).fit(X, y, w)
    assert forest.oob_score_ == pytest.approx(-np.average(np.abs(forest.oob_prediction_ - y), weights=w))
