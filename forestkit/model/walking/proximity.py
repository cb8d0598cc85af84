"""Breiman's proximity of two rows: the share of the trees in which they reach the same leaf."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, Longs, as_buffers, offset
from forestkit.compiled.jit import as_int, helper, kernel
from forestkit.compiled.sorting import item_key, item_payload, make_item, sort, sorting_workspace
from forestkit.compiled.vectors import LANES, count_of, lanes_below, load
from forestkit.data.columns.schema import Schema
from forestkit.data.matrix.blocks import Matrix
from forestkit.model.trees.graft import grafted_columns
from forestkit.model.trees.tree_set import TreeSet
from forestkit.model.walking.predict import find_leaves
from forestkit.threads import map_on_threads, run_on_threads, thread_count

_LEAVES_AT_ONCE = 1 << 22  # Bounds a table of rows by trees.
_STEPS_PER_CALL = 1 << 24  # A kernel cannot see Ctrl-C.
_LARGE_LEAF = 40  # With more rows in a query's average leaf, the search begins with the smallest leaves.
_TREES_PER_STEP = 6  # Comparing two rows in so many trees costs as much as counting one row of a leaf.


class RowIndex(NamedTuple):
    """The rows in each leaf. A node's rows are `rows[tree, starts[node] : starts[node + 1]]`."""

    rows: Ints  # (n_trees, n_rows)
    leaves: Ints  # (n_rows, n_trees), and spare rows.
    starts: Ints  # For each tree in turn: its nodes, and one more.
    first_nodes: Longs  # By tree: where it begins in `starts`.
    n_trees: int
    n_rows: int


class _Tally(NamedTuple):
    counts: Ints  # By row: the trees that it shares with the current query. All zero between queries.
    rows: Ints  # Those with a count.
    rows_by_count: Ints
    query: Ints  # Its leaves.
    items: Longs  # For sorting.
    trees: Longs  # The trees, as items that are sorted by the size of the query's leaf.


def similar_rows(
    schema: Schema, tree_set: TreeSet, among: Matrix, k: int, queries: Matrix, n_jobs: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """For each query, its k nearest rows in `among` and their proximities.

    A query with a new level goes to the trees' fallbacks, so the rows that it is compared with are sent there too.
    """
    columns = np.unique([column for tree in tree_set.trees for column in grafted_columns(tree)]).astype(np.intp)
    new_codes = np.array([schema.feature_columns[column].new_code for column in columns])
    is_new = queries[:, columns] == new_codes if len(columns) else np.zeros((queries.shape[0], 0), bool)
    if k > among.shape[0]:
        raise ValueError(f"k is {k}, but among has only {among.shape[0]:,} rows.")
    nearest = np.empty((queries.shape[0], k), np.int64)
    shares = np.empty(nearest.shape)
    for pattern in np.unique(is_new, axis=0):
        rows = np.flatnonzero((is_new == pattern).all(axis=1))
        alike = among
        if pattern.any():
            alike = among.copy()
            alike[:, columns[pattern]] = new_codes[pattern]
        nearest[rows], shares[rows] = _search(tree_set, _index_rows(tree_set, alike, n_jobs), k, queries[rows], n_jobs)
    return nearest, shares


def _index_rows(tree_set: TreeSet, matrix: Matrix, n_jobs: int | None) -> RowIndex:
    trees = tree_set.trees
    first_nodes = np.append(0, np.cumsum(tree_set.handles["n_nodes"] + 1))
    rows = np.empty((len(trees), matrix.shape[0]), np.int32)
    by_row = np.zeros((matrix.shape[0] + LANES, len(trees)), np.int32)
    starts = np.zeros(first_nodes[-1], np.int32)

    def add(tree: int) -> None:
        leaves = find_leaves(TreeSet([trees[tree]]), matrix)[:, 0]
        by_row[: len(leaves), tree] = leaves
        rows[tree] = np.sort(leaves << 32 | np.arange(len(leaves)))  # The cast keeps the row and drops the leaf.
        sizes = np.bincount(leaves, minlength=len(trees[tree].nodes))
        starts[first_nodes[tree] + 1 : first_nodes[tree + 1]] = sizes.cumsum()

    map_on_threads(add, range(len(trees)), thread_count(n_jobs))
    return RowIndex(rows, by_row, starts, first_nodes, *rows.shape)


def _search(
    tree_set: TreeSet, index: RowIndex, k: int, queries: Matrix, n_jobs: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """For each query, its k nearest rows in the index and their proximities."""
    n_rows = index.n_rows
    n_threads = thread_count(n_jobs)
    nearest = np.empty((queries.shape[0], k), np.int64)
    shares = np.empty(nearest.shape)
    steps_per_query = int(np.square(np.diff(index.starts).clip(0), dtype=float).sum() / n_rows) + k
    n_per_call = min(max(_STEPS_PER_CALL // steps_per_query, 1), -(-len(nearest) // n_threads) or 1)

    def work(first: int, leaves: np.ndarray, starts: Iterable[int]) -> None:
        by_row = np.zeros(n_rows, np.int32), np.empty(n_rows + 1, np.int32)
        by_tree = np.empty((2, index.n_trees + LANES), np.int32)
        tally = _Tally(*by_row, *by_tree, *map(sorting_workspace, (n_rows, index.n_trees)))
        for start in starts:
            own = leaves[start : start + n_per_call]
            _find(index, own, len(own), k, tally, nearest[first + start :], shares[first + start :])

    for first in range(0, len(nearest), n_at_once := max(1, _LEAVES_AT_ONCE // index.n_trees)):
        leaves = find_leaves(tree_set, queries[first : first + n_at_once], n_jobs)
        run_on_threads(partial(work, first, leaves), range(0, len(leaves), n_per_call), n_threads)
    return nearest, shares


@kernel
def _find(
    index: RowIndex, leaves: Longs, n_queries: int, k: int, tally: _Tally, nearest: Longs, shares: Floats
) -> None:
    index, leaves, tally, nearest, shares = as_buffers((index, leaves, tally, nearest, shares))
    for query in range(n_queries):
        own = offset(leaves, query * index.n_trees)
        n_met = _count_nearest(index, own, k, tally) or _count(index, own, tally)
        row = 0
        while n_met < k:  # Rows that share no leaf make up the number.
            tally.rows[n_met] = row
            n_met += tally.counts[row] == 0
            row += 1
        fewest = _count_of_kth(tally, n_met, k, index.n_trees)
        n_items = 0
        for i in range(n_met):
            count = as_int(tally.counts[tally.rows[i]])
            tally.items[n_items] = make_item(index.n_trees - count, as_int(tally.rows[i]))
            n_items += count >= fewest
            tally.counts[tally.rows[i]] = 0
        sort(tally.items, n_items, 0)
        for i in range(k):
            nearest[query * k + i] = item_payload(tally.items[i])
            shares[query * k + i] = (index.n_trees - item_key(tally.items[i])) / index.n_trees


@helper
def _rows_in(index: RowIndex, tree: int, leaf: int) -> tuple[Ints, int]:
    starts = offset(index.starts, index.first_nodes[tree] + leaf)
    return offset(index.rows, tree * index.n_rows + starts[0]), as_int(starts[1] - starts[0])


@helper
def _count_nearest(index: RowIndex, leaves: Longs, k: int, tally: _Tally) -> int:
    """As `_count`, but only for rows among which are the k nearest. Returns 0, having counted none, if that is slower.

    A row that shares all but m trees is in one of the query's m + 1 smallest leaves, so the large ones are never read.
    """
    n_trees = index.n_trees
    n_steps = 0
    for tree in range(n_trees):
        size = _rows_in(index, tree, leaves[tree])[1]
        tally.trees[tree] = make_item(size, tree)
        tally.query[tree] = leaves[tree]
        tally.rows_by_count[tree + 1] = 0
        n_steps += size
    if n_steps < _LARGE_LEAF * n_trees:
        return 0
    sort(tally.trees, n_trees, 0)
    n_met = n_nearer = fewest = 0  # `n_nearer` rows, which are fewer than k, share more than `fewest` trees.
    for position in range(n_trees):
        tree = item_payload(tally.trees[position])
        rows, size = _rows_in(index, tree, leaves[tree])
        for i in range(size):
            if tally.counts[rows[i]] == 0:
                count = tally.counts[rows[i]] = _shared_trees(index, as_int(rows[i]), tally.query)
                tally.rows[n_met] = rows[i]
                tally.rows_by_count[count] += 1
                n_met += 1
                n_nearer += count > fewest
                while n_nearer >= k:
                    fewest += 1
                    n_nearer -= tally.rows_by_count[fewest]
                if fewest == n_trees:  # A leaf's rows ascend, so no later one can come before these.
                    return n_met
        if fewest >= n_trees - position:
            break
        if n_met * n_trees > n_steps * _TREES_PER_STEP:
            for i in range(n_met):
                tally.counts[tally.rows[i]] = 0
            return 0
    return n_met


@helper
def _shared_trees(index: RowIndex, row: int, query: Ints) -> int:
    leaves = offset(index.leaves, row * index.n_trees)
    count = 0
    for start in range(0, index.n_trees, LANES):
        count += count_of((load(leaves, start) == load(query, start)) & lanes_below(start, index.n_trees))
    return count


@helper
def _count(index: RowIndex, leaves: Longs, tally: _Tally) -> int:
    """Count the trees that each row shares with one query, and return the number of rows that share any."""
    n_met = 0
    for tree in range(index.n_trees):
        rows, size = _rows_in(index, tree, leaves[tree])
        for i in range(size):
            row = rows[i]
            count = tally.counts[row]
            tally.rows[n_met] = row
            n_met += count == 0
            tally.counts[row] = count + 1
    return n_met


@helper
def _count_of_kth(tally: _Tally, n_met: int, k: int, n_trees: int) -> int:
    for count in range(n_trees + 1):
        tally.rows_by_count[count] = 0
    for i in range(n_met):
        tally.rows_by_count[tally.counts[tally.rows[i]]] += 1
    count = n_trees
    n_nearer = as_int(tally.rows_by_count[count])
    while n_nearer < k:
        count -= 1
        n_nearer += tally.rows_by_count[count]
    return count
