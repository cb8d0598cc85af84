import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import smooth_problem
from scipy import sparse, stats

from forestkit import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from forestkit.inspection.results.importance import Importance


@pytest.mark.parametrize("classifies", [False, True])
def test_importance_agrees_with_permuting_each_trees_out_of_bag_rows(classifies):
    (X, y), rng = smooth_problem(0, 1500, 3), np.random.default_rng(0)
    X[:, 1], X[::7, 0] = np.digitize(X[:, 1], [-1, -0.5, 0, 0.5, 1]), np.nan
    y = np.digitize(y, [-0.5, 0.5]) if classifies else 10 * y
    forest = (RandomForestClassifier if classifies else RandomForestRegressor)(
        400, categorical_features=[1], random_state=0
    ).fit(X, y)

    def loss(tree, rows, truth):
        errors = tree.predict_proba(rows) - np.eye(3)[truth] if classifies else tree.predict(rows) - truth
        return (errors**2).sum() / len(truth)

    def rise(columns):
        rises = []
        for tree, drawn in zip(forest, forest.estimators_samples_, strict=True):
            rows, truth = np.delete(X, drawn, axis=0), np.delete(y, drawn)
            swapped = np.where(np.isin(range(3), columns), rng.permutation(rows), rows)
            rises.append(loss(tree, swapped, truth) - loss(tree, rows, truth))
        return np.mean(rises)

    expected = [rise([0]), rise([1]), rise([2])]
    assert_allclose(forest.oob_importance(X, y).mean, expected, atol=0.03 * max(expected))
    grouped = forest.oob_importance(X, y, feature_groups=[[1, 0]])
    assert grouped.names == ["x0 + x1", "x2"]
    assert grouped.mean[0] == pytest.approx(rise([0, 1]), rel=0.03)


def test_ids_and_noise_score_about_zero_and_below_a_weak_signal():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"strong": rng.normal(size=4000), "weak": rng.random(4000) < 0.5, "noise": rng.normal(size=4000)})
    X = X.assign(number=range(4000), code=[f"L{row}" for row in range(4000)], unused=1)
    y = X.strong + 0.5 * X.weak + rng.normal(size=4000) > 0
    importance = RandomForestClassifier(random_state=0).fit(X, y).oob_importance(X, y)
    assert importance.names == list(X.columns)
    assert (np.abs(importance.mean[2:]) <= 3 * importance.standard_error[2:]).all()
    assert importance.mean[1] > 3 * importance.standard_error[1]
    assert [line.split()[0] for line in str(importance).splitlines()[1:3]] == ["strong", "weak"]
    assert [label.get_text() for label in importance.plot().get_yticklabels()][:2] == ["strong", "weak"]


def test_threads_and_sparse_rows_change_no_bit():
    X, y = smooth_problem(0)
    forest = RandomForestRegressor(10, random_state=0).fit(X, y)
    expected = forest.oob_importance(X, y).mean
    assert_array_equal(forest.set_params(n_jobs=3).oob_importance(sparse.csr_array(X), y).mean, expected)


def test_what_cannot_be_measured_is_refused():
    X, y = smooth_problem(0)
    with pytest.raises(ValueError, match="bootstrap=True"):
        ExtraTreesRegressor(2).fit(X, y).oob_importance(X, y)
    forest = RandomForestRegressor(2).fit(X, y)
    with pytest.raises(ValueError, match="fitted on"):
        forest.oob_importance(X[1:], y[1:])
    for groups in ([[0, 1], [1, 2]], {"a": ["height"]}, [[]]):
        with pytest.raises(ValueError, match="feature_groups"):
            forest.oob_importance(X, y, groups)


def test_standard_errors_count_groups_and_not_their_rows():
    rng, groups, scores = np.random.default_rng(0), np.repeat(np.arange(60), 20), []
    for _ in range(8):
        X, y = rng.normal(size=(60, 5))[groups], rng.normal(size=60)[groups]
        importance = RandomForestRegressor(40, random_state=0).fit(X, y, groups=groups).oob_importance(X, y)
        scores += [*importance.mean / importance.standard_error]
    assert 0.5 < np.std(scores) < 1.6


def test_rows_count_by_their_sample_weights():
    X = np.random.default_rng(0).integers(0, 2, (2000, 3))
    y, w = np.where(X[:, 0], X[:, 1], X[:, 2]), np.where(X[:, 0], 4, 1)
    importance = RandomForestRegressor(40, random_state=0).fit(X, y, w).oob_importance(X, y)
    # Where a feature decides y, another row's value costs 1 half of the time.
    assert_allclose(importance.mean[1:], [0.8 / 2, 0.2 / 2], rtol=0.1)


@pytest.mark.parametrize("classifies", [False, True])
@pytest.mark.parametrize("n_real", [0, 1])
@pytest.mark.parametrize(("n_rows", "n_columns", "n_seeds"), [(100, 5, 100), (300, 300, 20)])
def test_few_significant_columns_are_noise_and_a_strong_one_is_found(classifies, n_real, n_rows, n_columns, n_seeds):
    masks = []
    for seed in range(n_seeds):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(n_rows, n_columns))
        y = 3 * n_real * X[:, 0] + rng.normal(size=n_rows)
        y = y > 0 if classifies else y
        forest = (RandomForestClassifier if classifies else RandomForestRegressor)(random_state=seed).fit(X, y)
        masks.append(forest.oob_importance(X, y).is_significant)
    masks = np.array(masks)
    assert np.mean(masks[:, n_real:].sum(axis=1) / masks.sum(axis=1).clip(1)) <= 0.05
    assert masks[:, :n_real].all()


def test_no_bar_is_blue_among_thousands_of_columns_of_noise():
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(100, 5000)), rng.normal(size=100) > 0
    importance = RandomForestClassifier(2000, random_state=0).fit(X, y).oob_importance(X, y)
    assert np.count_nonzero(importance.mean > 2 * importance.standard_error) > 20
    assert not importance.is_significant.any()
    assert len({bar.get_facecolor() for bar in importance.plot().patches}) == 1


def test_the_mask_is_benjamini_and_hochbergs_and_colours_the_bars():
    means = np.random.default_rng(0).permutation(np.linspace(-1, 4, 40))
    importance = Importance([*map(str, range(41))], np.append(means, 0), np.append(np.ones(40), 0), "loss")
    expected = stats.false_discovery_control(stats.norm.sf(means)) <= 0.005
    assert_array_equal(importance.is_significant, [*expected, False])
    colours = [bar.get_facecolor() for bar in importance.plot().patches]
    assert colours.count(colours[0]) == expected.sum() < 20
