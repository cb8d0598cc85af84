import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import smooth_problem
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import f1_score, make_scorer, mean_squared_error
from sklearn.model_selection import cross_val_score

from forestkit import ExtraTreesRegressor, OOBSearch, RandomForestClassifier, RandomForestRegressor
from forestkit.data import training
from forestkit.ensemble.out_of_bag import rows as out_of_bag
from forestkit.ensemble.out_of_bag import sizing
from forestkit.ensemble.out_of_bag.shrinkage import SHRINKAGE_GRID

X, Y = smooth_problem(0)
LABELS = np.digitize(Y, [-0.5, 0.5])
TASKS = [(RandomForestRegressor, Y * 100), (RandomForestClassifier, Y > 0), (RandomForestClassifier, LABELS)]


def out_of_bag_loss(forest, y, w=None):
    predicted = forest.oob_decision_function_ if hasattr(forest, "classes_") else forest.oob_prediction_
    known = ~np.isnan(predicted.reshape(len(y), -1)[:, 0])
    truth, factor = y, 1
    if hasattr(forest, "classes_"):  # The Brier score sums over the classes, but of two it counts one.
        truth, factor = y[:, None] == forest.classes_, forest.n_classes_ if forest.n_classes_ > 2 else 1
    return factor * mean_squared_error(truth[known], predicted[known], sample_weight=None if w is None else w[known])


@pytest.mark.filterwarnings("ignore:.*never out of bag")
@pytest.mark.parametrize(("make", "y"), TASKS)
@pytest.mark.parametrize("shrinkage", [0, 5])
def test_the_curve_equals_refitting_at_each_size(make, y, shrinkage):
    w = np.random.default_rng(0).integers(0, 4, len(y))
    curve = make(30, shrinkage=shrinkage, random_state=0).fit(X, y, w).oob_curve(X, y)
    for n_trees in (1, 4, 30):
        forest = make(n_trees, shrinkage=shrinkage, oob_score=True, random_state=0).fit(X, y, w)
        assert curve.loss[curve.n_trees == n_trees] == pytest.approx(out_of_bag_loss(forest, y, w))
    assert str(curve).splitlines()[-1].split()[0] == "30"
    assert_array_equal(curve.plot().lines[0].get_ydata(), curve.loss)


def test_the_training_table_is_recognised_however_it_is_held_and_no_other_is():
    X = np.where(np.random.default_rng(0).random((300, 3)) < 0.5, 0, smooth_problem(0, 300, 3)[0])
    X[5, 1] = np.nan
    forest = RandomForestRegressor(5, random_state=0).fit(X, Y)
    for held in (X.astype(np.float32), sparse.csr_array(X), pd.DataFrame(X), np.where(X == 0, -0.0, X)):
        assert_array_equal(forest.oob_curve(held, Y).loss, forest.oob_curve(X, Y).loss)
    edited = X.copy()
    edited[170, 2] += 1e-9
    for table in [(edited, Y), (X[::-1], Y[::-1]), (X, Y + 1), (X[:200], Y[:200]), (X[:, ::-1], Y)]:
        with pytest.raises(ValueError, match="X and y that every tree was fitted on"):
            forest.oob_curve(*table)


@pytest.mark.parametrize("parameters", [{"n_estimators": "auto"}, {"shrinkage": "oob"}], ids=str)
def test_tuning_without_rows_out_of_bag_says_what_to_set(parameters):
    with pytest.raises(ValueError, match=f"{next(iter(parameters))}.*bootstrap=True"):
        ExtraTreesRegressor(**parameters).fit(X, Y)


@pytest.mark.parametrize(("make", "y"), TASKS)
def test_auto_stops_where_more_trees_gain_under_one_percent(make, y):
    forest = make("auto", random_state=0).fit(X, y)
    other = make("auto", random_state=0, n_jobs=3).fit(X, y)
    assert forest.n_estimators_ == other.n_estimators_ == len(forest.estimators_)
    assert_array_equal(forest.predict(X), make(forest.n_estimators_, random_state=0).fit(X, y).predict(X))

    rows, truth = smooth_problem(1, 3000)
    many = make(1000, random_state=1).fit(X, y)
    if make is RandomForestRegressor:
        each, truth = np.array([tree.predict(rows)[:, None] for tree in many]), truth[:, None] * 100
    else:
        truth = np.digitize(truth, [0] if y.dtype == bool else [-0.5, 0.5])[:, None] == many.classes_
        each = np.array([tree.predict_proba(rows) for tree in many])
    excess = each.var(axis=0).sum() / forest.n_estimators_ / ((each.mean(axis=0) - truth) ** 2).sum()
    assert 0.005 < excess < 0.015


def test_auto_has_a_floor_and_a_cap(monkeypatch):
    assert RandomForestRegressor("auto").fit(X, np.ones(len(X))).n_estimators_ == 50
    monkeypatch.setattr(sizing, "MAX_AUTO_TREES", 120)
    x = np.arange(300.0)[:, None]  # Without noise, the trees' own variance is most of the loss.
    assert RandomForestRegressor("auto", random_state=0).fit(x, x[:, 0]).n_estimators_ == 120


def shrunk_by_hand(tree, rows, strength):
    arrays, results = tree.tree_, []
    for path in tree.decision_path(rows).tolil().rows:
        steps = np.diff(arrays.value[path, 0], axis=0) / (1 + strength / arrays.n_node_samples[path[:-1], None])
        results.append(arrays.value[0, 0] + steps.sum(axis=0))
    return np.array(results)


@pytest.mark.parametrize(("make", "y"), TASKS)
def test_shrinkage_divides_each_step(make, y):
    plain, shrunk = (make(4, shrinkage=strength, random_state=0).fit(X, y) for strength in (0, 7))
    predict = "predict_proba" if make is RandomForestClassifier else "predict"
    expected = np.mean([shrunk_by_hand(tree, X[:50], 7) for tree in plain], axis=0).squeeze()
    assert_allclose(getattr(shrunk, predict)(X[:50]), expected, atol=1e-12)
    assert_allclose(np.mean([getattr(tree, predict)(X[:50]) for tree in shrunk], axis=0), expected, atol=1e-12)


@pytest.mark.parametrize(("make", "y"), TASKS)
def test_shrinkage_is_picked_by_the_out_of_bag_loss(make, y):
    noisy = np.where(np.arange(len(y)) % 2, y, y[::-1])
    losses = [
        out_of_bag_loss(make(40, shrinkage=s, oob_score=True, random_state=0).fit(X, noisy), noisy)
        for s in SHRINKAGE_GRID
    ]
    forest = make(40, shrinkage="oob", oob_score=True, random_state=0, n_jobs=2).fit(X, noisy)
    assert forest.shrinkage_ == SHRINKAGE_GRID[np.argmin(losses)] > 0
    assert out_of_bag_loss(forest, noisy) == min(losses)


def test_shrinkage_keeps_monotonic_constraints():
    forest = RandomForestRegressor(5, shrinkage=20, monotonic_cst=[0, 1, 0, 0, 0], random_state=0).fit(X, Y)
    curves = [forest.predict(np.where(np.arange(5) == 1, value, X)) for value in np.linspace(-3, 3, 30)]
    assert np.diff(curves, axis=0).min() >= -1e-12


@pytest.mark.parametrize(("make", "y"), [*TASKS, (RandomForestClassifier, np.argsort(np.argsort(Y)) // 16)])
def test_the_search_scores_each_candidate_as_its_own_fit_would(make, y):
    grid = [{"max_features": [1, 3], "shrinkage": [0, 10, "oob"]}, {"max_depth": [2]}]
    search = OOBSearch(make(30, random_state=0), grid).fit(X, y)
    forests = [
        make(30, oob_score=True, random_state=0, **candidate).fit(X, y) for candidate in search.cv_results_["params"]
    ]
    scores = [-out_of_bag_loss(forest, y) for forest in forests]
    assert_allclose(search.cv_results_["mean_test_score"], scores)
    assert search.best_score_ == pytest.approx(max(scores))
    assert pd.DataFrame(search.cv_results_).rank_test_score[search.best_index_] == 1
    assert search.best_params_.items() <= search.best_estimator_.get_params().items()
    assert_array_equal(search.predict(X), forests[search.best_index_].predict(X))
    assert hasattr(search, "predict_proba") == hasattr(search, "classes_") == (make is RandomForestClassifier)


def test_the_default_search_ranks_once_and_beats_the_default_forest_on_noise(monkeypatch):
    calls, rank = [], training.rank_dense
    monkeypatch.setattr(training, "rank_dense", lambda *arguments: calls.append(1) or rank(*arguments))
    (rows, truth), noise = smooth_problem(1, 2000), np.random.default_rng(0).normal(0, 2, len(Y))
    search = OOBSearch(RandomForestRegressor(random_state=0)).fit(X, Y + noise)
    assert len(calls) == 1
    assert set(search.best_params_) == {"max_features", "min_samples_leaf", "shrinkage"}
    assert search.score(rows, truth) > RandomForestRegressor(random_state=0).fit(X, Y + noise).score(rows, truth) + 0.05


def test_the_search_takes_a_scorer_and_is_an_estimator():
    search = OOBSearch(RandomForestClassifier(30, random_state=0), {"max_depth": [1, 4]}, scoring="roc_auc")
    expected = RandomForestClassifier(30, max_depth=4, oob_score="roc_auc", random_state=0).fit(X, Y > 0).oob_score_
    assert clone(search).fit(X, Y > 0).best_score_ == expected
    assert cross_val_score(search, X, Y > 0, cv=2).min() > 0.8


@pytest.mark.parametrize("weighted", [False, True])
def test_groups_stop_the_leak_between_rows_of_one_customer(weighted):
    rng = np.random.default_rng(0)
    customers = np.repeat(np.arange(100), 8)
    rows, y = rng.normal(size=(100, 3))[customers] + rng.normal(0, 0.01, (800, 3)), rng.normal(size=100)[customers]
    forest, w = (
        RandomForestRegressor(60, oob_score=True, random_state=0),
        rng.uniform(0.1, 2, 800) if weighted else None,
    )
    assert forest.fit(rows, y, w).oob_score_ > 0.9
    assert forest.fit(rows, y, w, groups=[f"c{customer}" for customer in customers]).oob_score_ < 0
    for drawn in forest.estimators_samples_[:5]:
        assert (np.ptp(np.bincount(drawn, minlength=800).reshape(100, 8), axis=1) == 0).all()


@pytest.mark.parametrize(
    ("groups", "message"), [([1, 2], "X and groups"), ([None, *range(299)], "groups contains NaN .* row 0")]
)
def test_bad_groups_are_refused(groups, message):
    with pytest.raises(ValueError, match=message):
        RandomForestRegressor().fit(X, Y, groups=groups)


def test_a_warm_start_with_other_groups_has_no_out_of_bag_score():
    forest = RandomForestRegressor(5, warm_start=True).fit(X, Y, groups=np.arange(300) // 3)
    with pytest.raises(ValueError, match="same groups"):
        forest.set_params(n_estimators=40, oob_score=True).fit(X, Y)


def test_candidates_with_different_class_weights_have_one_measure():
    forest, grid = RandomForestClassifier(40, min_samples_leaf=10, random_state=0), {"class_weight": [None, {1: 0.01}]}
    default, brier = (OOBSearch(forest, grid, scoring=scoring).fit(X, Y > 1) for scoring in (None, "neg_brier_score"))
    assert_allclose(default.cv_results_["mean_test_score"], brier.cv_results_["mean_test_score"])


def test_the_search_passes_over_a_candidate_without_a_score_and_its_winner_can_be_refitted():
    assert OOBSearch(RandomForestRegressor(3), {"max_samples": [100_000, 0.5]}).fit(X, Y).best_index_ == 1
    best = (
        OOBSearch(RandomForestRegressor("auto", random_state=0), {"shrinkage": [0, 50]}).fit(X, Y[::-1]).best_estimator_
    )
    assert_array_equal(clone(best).fit(X, Y[::-1]).predict(X), best.predict(X))


def test_trees_walked_in_several_batches_keep_their_own_samples(monkeypatch):
    monkeypatch.setattr(out_of_bag, "_VALUES_PER_BATCH", 1)
    forest = RandomForestRegressor(30, random_state=0).fit(X, Y)
    is_out = [~np.isin(np.arange(len(Y)), rows) for rows in forest.estimators_samples_]
    predicted = np.average([tree.predict(X) for tree in forest], weights=is_out, axis=0)
    assert forest.oob_curve(X, Y).loss[-1] == pytest.approx(mean_squared_error(Y, predicted))


def test_auto_counts_rows_by_their_sample_weights():
    rng, is_light = np.random.default_rng(0), np.arange(600) >= 300
    # The light rows are far off, and their noise is beyond the trees' reach, so that few trees would do for them.
    rows, y = np.vstack([X, np.full(X.shape, 100)]), np.append(Y, rng.normal(0, 5, 300))
    alone = RandomForestRegressor("auto", random_state=0).fit(X, Y)
    weighted = RandomForestRegressor("auto", random_state=0).fit(rows, y, np.where(is_light, 1e-6, 1))
    assert weighted.n_estimators_ == pytest.approx(alone.n_estimators_, rel=0.3)


def test_oob_score_takes_a_scorer_object():
    X, y = smooth_problem(0)
    labels = np.where(y > 0, "good", "bad")
    forest = RandomForestClassifier(40, oob_score=make_scorer(f1_score, pos_label="bad"), random_state=0).fit(X, labels)
    predicted = forest.classes_[forest.oob_decision_function_.argmax(axis=1)]
    assert forest.oob_score_ == f1_score(labels, predicted, pos_label="bad")


@pytest.mark.parametrize(
    ("scoring", "n_classes", "advice"),
    [("f1", 2, "pos_label='b'"), ("average_precision", 2, "pos_label='b'"), ("roc_auc", 3, "roc_auc_ovr")],
)
def test_a_scorer_that_does_not_suit_y_is_refused_before_any_tree_grows(scoring, n_classes, advice, monkeypatch):
    monkeypatch.setattr("forestkit.tree.growing.grower.Grower.grow", lambda *_: pytest.fail("A tree was grown."))
    X, labels = smooth_problem(0)[0], np.array(list("abc"))[np.arange(300) % n_classes]
    for model in (RandomForestClassifier(oob_score=scoring), OOBSearch(RandomForestClassifier(), scoring=scoring)):
        with pytest.raises(ValueError, match=f"'{scoring}' cannot score this y.*{advice}"):
            model.fit(X, labels)


def test_a_deviance_can_score_counts_with_zeros():
    X, counts = smooth_problem(0)[0], np.random.default_rng(0).poisson(3, 300)
    assert RandomForestRegressor(oob_score="neg_mean_poisson_deviance", random_state=0).fit(X, counts).oob_score_ < 0
