"""Every search, forced in turn, must make the reference's split at every node."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from samples import assert_same_splits, awkward_features, tree_for
from scipy import sparse
from searches import SEARCHES, forced

from forestkit import ExtraTreesClassifier, ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor

# The criterion, the number of classes, and the number of outputs.
TASKS = [
    ("squared_error", 0, 1),
    ("squared_error", 0, 3),
    ("poisson", 0, 1),
    ("absolute_error", 0, 1),
    ("absolute_error", 0, 2),
    ("gini", 2, 1),
    ("gini", 5, 1),
    ("gini", 3, 2),
    ("entropy", 2, 1),
    ("entropy", 4, 1),
    ("misclassification", 3, 1),
]


def applies(search, criterion, n_classes, n_outputs):
    if criterion == "absolute_error":
        return search == "default"
    if search == "sweep":
        return n_classes > 0 and (criterion, n_classes) != ("gini", 2)
    return search != "zeros in bulk" or (criterion in ("squared_error", "gini") and n_outputs == 1)


def make_case(seed, n_rows, criterion, n_classes, n_outputs):
    rng = np.random.default_rng(seed)
    X = awkward_features(rng, n_rows, missing=0.15 * (seed % 2))
    y = np.nan_to_num(X[:, [0]] + X[:, [3]]) + rng.normal(size=(n_rows, n_outputs))
    if n_classes:
        y = np.floor(y * 1.5) % n_classes
    elif criterion == "poisson" or seed % 3 == 0:
        y = np.abs(y).round()
    w = [np.ones(n_rows), rng.integers(1, 4, n_rows).astype(float), rng.lognormal(size=n_rows)][seed % 3]
    return X, y, w


def assert_is_cart(tree, X, y, w):
    arrays, reaches = tree.tree_, tree.decision_path(X).toarray().astype(bool)
    limits = tree.min_samples_leaf, tree.min_weight_fraction_leaf * w.sum() * (1 - 1e-12)
    for node, rows in enumerate(reaches.T):
        assert arrays.n_node_samples[node] == rows.sum()
        assert_allclose(
            arrays.impurity[node], reference.loss(tree.criterion, y[rows], w[rows]) / w[rows].sum(), atol=1e-10
        )
        best = (
            None
            if (y[rows] == y[rows][0]).all()
            else reference.best_split(tree.criterion, X[rows], y[rows], w[rows], *limits)
        )
        assert (best is None) == (arrays.children_left[node] < 0)
        if best is not None:
            assert arrays.feature[node] == best[1]
            assert_array_equal(reaches[rows, arrays.children_left[node]], best[2])


@pytest.mark.parametrize("task", TASKS, ids=str)
@pytest.mark.parametrize("seed", range(6))
def test_every_search_makes_the_reference_split(task, seed):
    X, y, w = make_case(seed, 40, *task)
    limits = [{}, {}, {"min_samples_leaf": 3}, {"min_weight_fraction_leaf": 0.06}, {}, {}][seed]
    first = tree_for(task[0], **limits).fit(X, y, w)
    assert_is_cart(first, X, y, w)
    for search in SEARCHES:
        if applies(search, *task):
            with forced(search) as hold:
                assert_same_splits(tree_for(task[0], **limits).fit(hold(X), y, w), first)


@pytest.mark.parametrize("task", [task for task in TASKS if task[0] != "absolute_error"], ids=str)
@pytest.mark.parametrize("seed", range(6))
def test_the_searches_agree_on_large_nodes(task, seed):
    X, y, w = make_case(seed, 1500, *task)
    limits = [{}, {}, {"min_samples_leaf": 20}, {"min_weight_fraction_leaf": 0.01}, {}, {}][seed]
    X, trees = np.column_stack([X, np.arange(1500) % 2]), []  # A column with one cut, even where others have gaps.
    for search in SEARCHES:
        if applies(search, *task):
            with forced(search) as hold:
                trees.append(tree_for(task[0], max_depth=12, **limits).fit(hold(X), y, w))
    for tree in trees[1:]:
        assert_same_splits(tree, trees[0])


@pytest.mark.parametrize("task", [("absolute_error", 0, 1), ("gini", 100, 1), ("squared_error", 0, 1)], ids=str)
def test_a_root_of_hundreds_of_rows_has_the_reference_split(task):
    X, y, w = make_case(5, 200, *task)
    y = np.arange(200)[:, None] // 2 if task[1] else y
    tree = tree_for(task[0], max_depth=1).fit(X, y, w)
    assert_array_equal(tree.apply(X) == 1, reference.best_split(task[0], X, y, w)[2])


@pytest.mark.parametrize("n_rows", [8, 9, 64, 65, 513, 700])
@pytest.mark.parametrize("seed", [0, 2])
def test_medians_are_found_at_every_depth_of_the_prefix_tree(n_rows, seed):
    X, y, w = make_case(seed, n_rows, "absolute_error", 0, 1)
    tree = tree_for("absolute_error", max_depth=1).fit(X[:, :2], y, w)
    assert_array_equal(tree.apply(X[:, :2]) == 1, reference.best_split("absolute_error", X[:, :2], y, w)[2])


@pytest.mark.parametrize("n_rows", [32_767, 32_768, 70_000])
@pytest.mark.parametrize("share", [0.5, 0.999])
def test_integer_sums_make_the_splits_of_squared_error_however_heavy_a_node_is(n_rows, share):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(0, 6, n_rows), rng.random(n_rows) < 0.9999, rng.normal(size=n_rows)])
    y = rng.random(n_rows) < share - X[:, 0] % 3 * 0.002
    assert_same_splits(*(tree_for(criterion, max_depth=5).fit(X, y) for criterion in ("gini", "squared_error")))


def test_a_sample_whose_counts_overflow_an_int32_is_summed_in_floats():
    x = np.arange(20_000.0)[:, None]
    forest = RandomForestClassifier(1, max_samples=200_000, random_state=0).fit(x, x[:, 0] >= 5000, groups=x[:, 0] * 0)
    assert forest[0].tree_.weighted_n_node_samples.tolist() == [4e9, 1e9, 3e9]


@pytest.mark.parametrize(
    "kind", [RandomForestRegressor, RandomForestClassifier, ExtraTreesRegressor, ExtraTreesClassifier]
)
@pytest.mark.parametrize("seed", range(4))
def test_the_searches_agree_in_forests_with_categories_and_gaps(kind, seed):
    X, y, w = make_case(seed, 400, *(("gini", 4, 1) if "Classifier" in kind.__name__ else ("squared_error", 0, 1)))
    X = np.column_stack([X, np.random.default_rng(seed).integers(0, 9, (400, 5))])
    options = {"max_features": [3, 11][seed // 2], "min_samples_leaf": 1 + seed % 2, "categorical_features": [1, 6]}
    results = []
    histogram = "exact bins" if "Extra" in kind.__name__ else "coarse bins"  # A drawn threshold leaves two keys.
    for search in ("lanes", "default", "tiny node", "single cut", histogram):
        with forced(search):
            results.append(kind(3, random_state=0, **options).fit(X, y[:, 0], w).apply(X))
        assert_array_equal(results[-1], results[0])


def test_a_million_rows_are_cut_at_the_very_best_place():
    x = np.arange(1_000_000.0)
    assert tree_for("squared_error", max_depth=1).fit(x[:, None], x).tree_.threshold[0] == 499_999.5


@pytest.mark.parametrize("seed", range(4))
def test_very_light_zeros_do_not_win_in_a_sparse_column(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.random((300, 3)) * (rng.random((300, 1)) < 0.1), rng.normal(size=300)
    w = np.where(X[:, 0], rng.random(300), 1e-20)
    assert_same_splits(*(tree_for("squared_error", max_depth=1).fit(held, y, w) for held in (X, sparse.csr_array(X))))


def test_poisson_leaves_no_side_without_counts_in_any_output():
    X, y, w = make_case(0, 40, "poisson", 0, 2)
    y[:, 1] *= X[:, 0] > 0
    assert_is_cart(tree_for("poisson").fit(X, y, w), X, y, w)
