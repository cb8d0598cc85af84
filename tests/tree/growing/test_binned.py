"""Bins divide the rows as their thresholds do, and kept histograms find the splits that the exact searches find."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from forestkit.data.ranks.bins import can_be_binned, make_bins
from forestkit.data.training import ReadOptions, read_training_set
from forestkit.model.trees.tree_set import TreeSet
from forestkit.model.walking.predict import find_leaves, mean_values
from forestkit.tree.growing.grower import Grower
from forestkit.tree.params import TreeParams
from forestkit.tree.planning import make_plan

OPTIONS = ReadOptions("A test", False, None, "auto", in_forest=True, keeps_distinct_values=True)


def plans(X, y, **parameters):
    """The training set, its exact plan and its binned plan."""
    data = read_training_set(X, y, None, OPTIONS)
    plan = make_plan(TreeParams(random_state=0, **parameters), data, in_forest=True)
    bins = make_bins(data.ranks, data.matrix, 2)
    return data, plan, replace(plan, ranks=bins.ranks, bins=bins)


def coarse_problem(seed, n_outputs, n_rows=3000):
    """Every value has a bin of its own, and whole weights and targets are not rounded."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.integers(0, [2, 7, 200, 30], (n_rows, 4)).astype(float), columns=[*"abcd"])
    y = (X @ [9, 2, 0.1, -0.3] + X["a"] * X["d"]).round().to_numpy()[:, None] + rng.integers(
        99, size=(n_rows, n_outputs)
    )
    X.loc[(y[:, 0] > 70) & (rng.random(n_rows) < 0.3), "d"] = np.nan
    if n_outputs == 1:  # With more, the order of the levels is drawn at random.
        X["level"] = np.array([*"uvwxyz"])[(y[:, 0] // 40 + rng.integers(4, size=n_rows)).astype(int) % 6]
    return X, y, rng.integers(0, 4, n_rows).astype(float)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("n_outputs", "constraints"), [(1, None), (1, {"b": -1, "c": 1}), (2, None), (9, None)], ids=str
)
def test_the_splits_are_those_of_the_exact_searches(seed, n_outputs, constraints):
    X, y, weights = coarse_problem(seed, n_outputs)
    data, *both = plans(
        X, y, max_depth=5, min_samples_split=60, min_weight_fraction_leaf=seed / 200, monotonic_cst=constraints
    )
    exact, binned = (Grower(plan).grow(weights, seed) for plan in both)
    assert len(binned.nodes) == len(exact.nodes) > 20
    rows = data.matrix[weights > 0]
    assert_allclose(mean_values(TreeSet([binned]), rows), mean_values(TreeSet([exact]), rows), rtol=1e-12)
    assert_allclose(np.sort(binned.losses[~binned.is_leaf]), np.sort(exact.losses[~exact.is_leaf]), rtol=1e-9)
    assert sorted(binned.leaf_weights) == sorted(exact.leaf_weights)


def awkward_columns(n_rows):
    rng = np.random.default_rng(0)
    normal = rng.normal(size=n_rows)
    return np.column_stack(
        [
            normal,
            np.where(rng.random(n_rows) < 0.3, np.nan, rng.normal(size=n_rows)),
            np.exp(4 * rng.normal(size=n_rows)),
            rng.uniform(-1, 1, n_rows) * 1.7e308,
            1 + rng.integers(600, size=n_rows) * np.finfo(float).eps,
            rng.integers(900, size=n_rows) * 5e-324,
            np.where(rng.random(n_rows) < 0.98, np.nan, normal),
            np.full(n_rows, np.nan),
        ]
    )


@pytest.mark.parametrize("n_threads", [1, 3])
def test_each_row_walks_to_the_leaf_that_it_was_grown_in(n_threads):
    X = awkward_columns(20_000)
    y = np.random.default_rng(1).normal(size=len(X))
    data, _, plan = plans(X, y, max_depth=12, max_features=1)
    assert plan.ranks.columns["n_ranks"].max() <= 256
    tree = Grower(plan, n_threads).grow(np.ones(len(y)), 0)
    assert set(tree.features) == set(range(-1, 7))
    leaves = find_leaves(TreeSet([tree]), data.matrix)[:, 0]
    assert_array_equal(np.bincount(leaves)[tree.leaves], tree.leaf_sizes)
    means = np.bincount(leaves, y)[tree.leaves] / tree.leaf_sizes
    assert_allclose(tree.nodes["threshold"][tree.leaves], means, atol=1e-4)


@pytest.mark.parametrize("n_outputs", [1, 3])
def test_any_number_of_threads_gives_the_same_bits(n_outputs):
    X, y, weights = coarse_problem(0, n_outputs, 40_000)
    data, _, plan = plans(X, y / 7, max_depth=8, max_features=2)
    one, many = (Grower(plan, n).grow(weights / 3, 5) for n in (1, 4))
    assert_array_equal(mean_values(TreeSet([one]), data.matrix), mean_values(TreeSet([many]), data.matrix))


def test_a_long_tail_gets_bins():
    x = np.random.default_rng(0).pareto(2, (50_000, 1))
    _, _, plan = plans(x, x[:, 0], max_depth=1)
    assert np.count_nonzero(plan.ranks.values > np.quantile(x, 0.999)) > 10


def test_sparse_and_very_wide_tables_have_no_bins():
    X = np.random.default_rng(0).normal(size=(10, 3000))
    found = [
        can_be_binned(read_training_set(own, X[:, 0], None, OPTIONS).ranks)
        for own in (X[:, :1000], X, sparse.csr_array(X[:, :9]))
    ]
    assert found == [True, False, False]
