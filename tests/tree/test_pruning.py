import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from samples import X4, assert_same_model, awkward_features, smooth_problem, tree_for
from sklearn import tree as theirs
from sklearn.base import clone
from sklearn.model_selection import KFold, ShuffleSplit

from forestkit import DecisionTreeClassifier, DecisionTreeRegressor


@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error", "gini", "misclassification"])
@pytest.mark.parametrize("seed", range(5))
def test_pruning_gives_the_smallest_subtree_of_least_cost(criterion, seed):
    rng = np.random.default_rng(seed)
    X, y, w = awkward_features(rng, 22, 0.1), rng.integers(0, 3, 22), rng.integers(1, 3, 22)
    options = np.array(reference.subtrees(tree_for(criterion).fit(X, y, w).tree_))
    path = tree_for(criterion).cost_complexity_pruning_path(X, y, w)
    assert (np.diff(path.ccp_alphas) > 0).all()
    for alpha in [*path.ccp_alphas[1:], *(path.ccp_alphas[1:] * 0.999), 10]:
        costs = options[:, 1] + alpha * options[:, 0]
        n_leaves, impurity = min(map(tuple, options[costs <= costs.min() + 1e-12]))
        tree = tree_for(criterion, ccp_alpha=alpha).fit(X, y, w)
        assert tree.get_n_leaves() == n_leaves
        assert_allclose(reference.subtrees(tree.tree_)[-1][1], impurity, atol=1e-12)
        assert_allclose(path.impurities[path.ccp_alphas <= alpha][-1], impurity, atol=1e-12)


def test_without_ties_the_path_equals_scikit_learns():
    X, y = smooth_problem(0, 500)
    ours, other = (
        kind().cost_complexity_pruning_path(X, y) for kind in (DecisionTreeRegressor, theirs.DecisionTreeRegressor)
    )
    assert_allclose(ours.ccp_alphas, other.ccp_alphas, atol=1e-12)
    assert_allclose(ours.impurities, other.impurities, atol=1e-12)


def test_equal_twigs_go_at_one_alpha():
    path = DecisionTreeRegressor().cost_complexity_pruning_path(X4, [0, 1, 10, 11])
    assert_array_equal(path.n_leaves, [4, 2, 1])
    assert_allclose(path.ccp_alphas, [0, 0.125, 25])


@pytest.mark.parametrize("criterion", ["squared_error", "gini"])
def test_prune_equals_a_refit_and_leaves_the_tree_alone(criterion):
    X, y = smooth_problem(1)
    y = np.digitize(y, [-1, 0, 1])
    tree = tree_for(criterion).fit(X, y)
    path = tree.cost_complexity_pruning_path(X, y)
    assert_same_model(tree.prune(alpha=0.01), tree_for(criterion, ccp_alpha=0.01).fit(X, y))
    for most in (1, 2, 7, 30, 10**6):
        pruned = tree.prune(n_leaves=most)
        assert pruned.get_n_leaves() == path.n_leaves[path.n_leaves <= most].max()
        assert_same_model(clone(pruned).fit(X, y), pruned)
    assert (tree.get_n_leaves(), tree.ccp_alpha) == (path.n_leaves[0], 0)


@pytest.mark.parametrize(
    "arguments", [{}, {"alpha": 1, "n_leaves": 2}, {"alpha": -1}, {"n_leaves": 0}, {"n_leaves": 2.5}]
)
def test_prune_needs_one_valid_argument(arguments):
    with pytest.raises(ValueError, match=r"alpha|n_leaves"):
        DecisionTreeRegressor().fit(X4, [0, 1, 2, 3]).prune(**arguments)


def row_losses(tree, X, y):
    if not hasattr(tree, "predict_proba"):
        return ((tree.predict(X) - y) ** 2).reshape(len(y), -1).mean(axis=1)
    errors = (tree.predict_proba(X) - (y[:, None] == tree.classes_)) ** 2
    return errors[:, 1] if tree.n_classes_ == 2 else errors.sum(axis=1)


@pytest.mark.parametrize("target", ["number", "two numbers", "two classes", "four classes"])
def test_the_table_equals_refitting_each_fold_at_each_alpha(target):
    X, y = smooth_problem(2, 90)
    y = {"number": 1000 * y, "two numbers": X[:, :2] + y[:, None], "two classes": y > 0}.get(
        target, np.digitize(y, [-1, 0, 1])
    )
    make, w = (
        DecisionTreeRegressor if "number" in target else DecisionTreeClassifier,
        np.random.default_rng(0).uniform(1, 3, 90),
    )
    folds = list(KFold(3, shuffle=True, random_state=0).split(X))
    tree = make(ccp_alpha="cv_1se", cv=folds, min_samples_leaf=2).fit(X, y, w)
    table = tree.pruning_table_
    for row, middle in enumerate([*np.sqrt(table.alpha[:-1] * table.alpha[1:]), 1e30]):
        losses = np.empty(90)
        for train, test in folds:
            losses[test] = row_losses(
                make(ccp_alpha=middle, min_samples_leaf=2).fit(X[train], y[train], w[train]), X[test], y[test]
            )
        mean = np.average(losses, weights=w)
        assert_allclose(table.cv_loss[row], mean)
        assert_allclose(
            table.standard_error[row] ** 2, np.average((losses - mean) ** 2, weights=w) / (w.sum() ** 2 / (w @ w) - 1)
        )
        whole = make(ccp_alpha=table.alpha[row], min_samples_leaf=2).fit(X, y, w)
        assert table.n_leaves[row] == whole.get_n_leaves()
        assert_allclose(table.train_loss[row], np.average(row_losses(whole, X, y), weights=w))

    best = table.cv_loss.argmin()
    within = table.cv_loss <= table.cv_loss[best] + table.standard_error[best]
    assert (tree.get_n_leaves(), tree.ccp_alpha_) == (table.n_leaves[within].min(), table.alpha[within].max())
    assert clone(tree).set_params(ccp_alpha="cv").fit(X, y, w).get_n_leaves() == table.n_leaves[best]


def test_a_rare_class_is_not_pruned_away():
    rng = np.random.default_rng(0)
    X = rng.random((4000, 3))
    tree = DecisionTreeClassifier(ccp_alpha="cv").fit(X, rng.random(4000) < np.where(X[:, 1] > 0.8, 0.3, 0.01))
    assert tree.tree_.feature[0] == 1
    assert 2 <= tree.get_n_leaves() <= 6


def test_folds_are_fixed_unless_random_state_is_set_and_ignore_absent_rows():
    X, y = smooth_problem(3)

    def losses(X, y, w=None, **parameters):
        return DecisionTreeRegressor(ccp_alpha="cv", **parameters).fit(X, y, w).pruning_table_.cv_loss

    assert_array_equal(losses(X, y), losses(X, y))
    assert (losses(X, y) != losses(X, y, random_state=1)).any()
    assert (losses(X, y) != losses(X, y, cv=ShuffleSplit(3, random_state=0))).any()
    assert_array_equal(losses(X, y, np.arange(300) >= 100), losses(X[100:], y[100:]))


@pytest.mark.parametrize("cv", [5, [], [([0, 1], [9])], [([], [0])]], ids=str)
def test_unusable_folds_are_refused(cv):
    with pytest.raises(ValueError, match="cv"):
        DecisionTreeRegressor(ccp_alpha="cv", cv=cv).fit(X4, [0, 1, 2, 3])


def test_a_refit_drops_the_old_table():
    tree = DecisionTreeRegressor(ccp_alpha="cv").fit(*smooth_problem(0))
    assert not hasattr(tree.set_params(ccp_alpha=0.1).fit(*smooth_problem(0)), "pruning_table_")


def test_a_number_of_folds_is_stratified_for_classes():
    y = np.random.default_rng(0).permutation(np.repeat([0, 1], [80, 20]))
    table = DecisionTreeClassifier(ccp_alpha="cv", cv=10).fit(np.zeros((100, 1)), y).pruning_table_
    assert_allclose(table.cv_loss, [0.2 * 0.8])  # Only if every fold predicts the shares of the whole.


def test_a_row_that_several_folds_test_counts_in_each():
    X, y = smooth_problem(0, 40)
    folds = list(ShuffleSplit(6, test_size=0.5, random_state=0).split(X))
    table = DecisionTreeRegressor(ccp_alpha="cv", cv=folds).fit(X, y).pruning_table_
    assert_allclose(table.cv_loss[-1], np.mean([(y[test] - y[train].mean()) ** 2 for train, test in folds]))


def test_twigs_that_differ_by_rounding_go_at_one_alpha():
    path = DecisionTreeRegressor().cost_complexity_pruning_path(X4, [0.1, 0.2, 10.1, 10.2])
    assert_array_equal(path.n_leaves, [4, 2, 1])
    assert_allclose(path.ccp_alphas, [0, 0.00125, 25])
