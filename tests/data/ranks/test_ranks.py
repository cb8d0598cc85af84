"""However ranks are found and laid out, they must give the trees of the values themselves."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from samples import assert_same_model, awkward_features, tree_for
from scipy import sparse
from scipy.stats import rankdata

from forestkit import ExtraTreesRegressor, RandomForestRegressor
from forestkit.data.ranks import dense, packing
from forestkit.data.ranks.sparse import rank_sparse
from forestkit.tree.features import sparse_keys
from forestkit.tree.growing import worker


def unpacked(ranks):
    by_byte = (
        [ranks.ranks[column["start"] + byte :: column["step"]][: ranks.n_rows] for byte in range(column["width"])]
        for column in ranks.columns
    )
    return np.column_stack([256 ** np.arange(len(parts)) @ parts for parts in by_byte])


@pytest.mark.parametrize(("n_rows", "n_columns"), [(70_000, 8), (3000, 600), (50, 2000)])
@pytest.mark.parametrize("n_threads", [1, 3])
def test_ranks_equal_scipys_in_every_layout(n_rows, n_columns, n_threads):
    rng = np.random.default_rng(0)
    X = np.floor(rng.normal(size=(n_rows, n_columns)) * 100.0 ** rng.integers(0, 5, n_columns))
    ranks = dense.rank_dense(X, np.zeros(n_columns, int), n_threads, keeps_distinct_values=False)
    assert_array_equal(unpacked(ranks), rankdata(X, "dense", axis=0) - 1)
    assert (ranks.columns["step"] > ranks.columns["width"]).all() == (n_rows > 50)


def few_awkward_columns():
    rng = np.random.default_rng(0)
    x = rng.normal(size=150_000)
    mostly_one_value = np.where(rng.random(len(x)) < 0.9, 0.5, x)
    signed_zeros = np.where(np.abs(x) < 1, np.copysign(0.0, x), x)
    return x, np.where(x > 0.5, np.nan, x), mostly_one_value, signed_zeros, np.full(len(x), 0.5), 1 + x * 1e-14


@pytest.mark.parametrize("x", few_awkward_columns())
def test_several_threads_can_rank_one_column(monkeypatch, x):
    calls, rank_in_parts = [], dense._rank_in_parts
    monkeypatch.setattr(dense, "_rank_in_parts", lambda *arguments: calls.append(1) or rank_in_parts(*arguments))
    ranks = dense.rank_dense(x[:, None], np.zeros(1, int), 7, keeps_distinct_values=True)
    values, expected = np.unique(np.nan_to_num(x, nan=-np.inf), return_inverse=True)
    assert calls
    assert_array_equal(unpacked(ranks)[:, 0], expected)
    assert_array_equal(ranks.values[: len(values)], values)


def test_sparse_ranks_are_the_same_on_any_number_of_threads():
    rng = np.random.default_rng(0)
    density = np.r_[0, 1, np.full(37, 0.05), 0]  # One column holds several threads' share of the entries.
    X = sparse.csr_array(rng.normal(size=(60_000, 40)).round(2) * (rng.random((60_000, 40)) < density))
    for one, many in zip(rank_sparse(X, 1), rank_sparse(X, 8), strict=True):
        assert_array_equal(one, many)


@pytest.mark.parametrize("n_values", [256, 257, 65_536, 65_537])
def test_every_width_of_rank_keeps_its_values_apart(n_values):
    x = np.random.default_rng(0).permutation(n_values) / 4
    tree = tree_for("gini").fit(x[:, None], x == x.max())
    assert tree.tree_.threshold[0] == x.max() - 1 / 8
    assert tree.get_n_leaves() == 2


@pytest.mark.parametrize("hold", [np.asarray, np.asfortranarray, np.float32])
def test_thresholds_are_the_same_from_the_matrix_as_from_kept_values(monkeypatch, hold):
    rng = np.random.default_rng(0)
    X, y, forests = hold(awkward_features(rng, 700, missing=0.1)), rng.normal(size=700), []
    for rows_per_value, cache_bytes in [(1, 1 << 40), (1 << 40, 0)]:
        monkeypatch.setattr(dense, "_ROWS_PER_VALUE", rows_per_value)
        monkeypatch.setattr(packing, "_CACHE_BYTES", cache_bytes)
        forests.append(RandomForestRegressor(3, random_state=0).fit(X, y))
    assert_same_model(*forests)


@pytest.mark.parametrize("kind", [RandomForestRegressor, ExtraTreesRegressor])
@pytest.mark.parametrize("marks_per_read", [0, 1, 10**6])
def test_a_sparse_matrix_gives_the_dense_ones_forest(monkeypatch, kind, marks_per_read):
    rng = np.random.default_rng(0)
    X, y = (
        rng.normal(size=(400, 60)).round(1) * (rng.random((400, 60)) < np.linspace(0, 1, 60) ** 4),
        rng.normal(size=400),
    )
    X[::7, 50] = np.nan

    def near_the_last_number(*arguments):
        lookup = sparse_keys.allocate_lookup(*arguments)
        lookup.node[:] = np.iinfo(np.int32).max - 2000
        return lookup

    monkeypatch.setattr(worker, "allocate_lookup", near_the_last_number)
    monkeypatch.setattr(sparse_keys, "_MARKS_PER_READ", marks_per_read)
    assert_same_model(*(kind(3, max_features=12, random_state=0).fit(held, y) for held in (sparse.csr_array(X), X)))
