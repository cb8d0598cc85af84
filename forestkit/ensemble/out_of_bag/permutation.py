"""Out-of-bag permutation importance (Breiman, 2001): how much a tree's loss rises when a row gets another's feature.

A row is walked once. Only where the other row's value would first take the other branch does a detour start.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, Longs, Records, as_buffers
from forestkit.compiled.jit import as_int, helper, unrolled_kernel
from forestkit.compiled.random import random_below
from forestkit.compiled.vectors import select
from forestkit.data.matrix.blocks import Window, copy_window, source_of
from forestkit.ensemble.out_of_bag.rows import OutOfBag
from forestkit.inspection.results.importance import Importance, group_features
from forestkit.model.losses import LossTargets, leaf_loss, loss_name, mean_and_error
from forestkit.model.model import Model
from forestkit.model.trees.nodes import goes_left, tested_feature
from forestkit.model.trees.tree_set import TreeSet, category_order_of, nodes_of
from forestkit.model.walking.predict import OutOfBagMask, is_out_of_bag
from forestkit.model.walking.walk import Block, Walkers, column_of, descend, next_node, write_category_positions
from forestkit.threads import map_on_threads

# Rows are shuffled into blocks, and swap values within a block. The sizes must not depend on the number of threads.
_MIN_ROWS = 16
_MAX_ROWS = 4096
_MIN_BLOCKS = 16
_CELLS_PER_BLOCK = 1 << 19

_CELLS_AT_ONCE = (
    1 << 20
)  # Blocks of so many cells go through the trees together, which may have to be shrunk each time.


class _Work(NamedTuple):
    """The working arrays of one block of rows."""

    n_rows: int
    ids: Longs  # Each row's index in the training set.
    donors: Ints  # For each row, the row whose values it gets when a feature is permuted.
    group_by_feature: Ints  # The group of feature i is at i + 1, since a leaf tests feature -1.
    last_tree: Ints  # (n_groups, n_rows): the last tree in which the row began a detour for the group.
    rises: Floats  # (n_groups, n_rows): the rise in loss, summed over the trees.
    n_trees: Floats  # By row: the trees that left it out.
    losses: Floats  # By row: its loss in the current tree, with nothing permuted.
    leaf_values: Floats  # Zeros, as workspace for one leaf's values.
    walkers: Walkers  # The rows with their own values.
    detours: Walkers  # The rows with one group's values from their donors.
    detour_rows: Ints
    detour_groups: Ints
    n_detours: Longs
    random_state: Longs


class _MainRoute(NamedTuple):
    """Walks a row by its own values, and starts a detour wherever its donor's value would first go the other way."""

    nodes: Records
    tree: int
    work: _Work

    def step(self, block: Block, walker: int, node_id: int) -> int:
        node = self.nodes[node_id]
        work = self.work
        column = column_of(block, tested_feature(node.test))
        group = work.group_by_feature[tested_feature(node.test) + 1]
        row_goes_left = goes_left(node.test, node.threshold, column[walker])
        donor_goes_left = goes_left(node.test, node.threshold, column[work.donors[walker]])
        cell = group * work.n_rows + walker
        detour = work.n_detours[0]
        departs = (row_goes_left != donor_goes_left) & (work.last_tree[cell] != self.tree)
        work.last_tree[cell] = select(departs, self.tree, as_int(work.last_tree[cell]))
        work.detour_rows[detour] = walker
        work.detour_groups[detour] = group
        work.detours.ids[detour] = detour
        work.detours.node_ids[detour] = select(donor_goes_left, node_id + 1, as_int(node.right))
        work.n_detours[0] = detour + departs
        return select(row_goes_left, node_id + 1, as_int(node.right))


class _Detour(NamedTuple):
    """Walks a row on from where it departed, with the donor's values for the features of one group."""

    nodes: Records
    work: _Work

    def step(self, block: Block, walker: int, node_id: int) -> int:
        node = self.nodes[node_id]
        work = self.work
        row = work.detour_rows[walker]
        is_swapped = work.group_by_feature[tested_feature(node.test) + 1] == work.detour_groups[walker]
        value = column_of(block, tested_feature(node.test))[select(is_swapped, work.donors[row], row)]
        return next_node(node, node_id, value)


def permutation_importance(
    out_of_bag: OutOfBag,
    model: Model,
    loss_targets: LossTargets,
    feature_groups: Any,
    clusters: np.ndarray | None,
    seed: int,
) -> Importance:
    """`feature_groups` is as the user gave it. The features of a column are permuted together."""
    names, groups = group_features(feature_groups, model.schema)
    rises = _rises(out_of_bag, model, loss_targets, groups[model.schema.sources], clusters, seed)
    means, errors = map(loss_targets.in_users_units, rises)
    return Importance(names, means, errors, loss_name(model.outputs))


def _rises(
    out_of_bag: OutOfBag,
    model: Model,
    loss_targets: LossTargets,
    groups: np.ndarray,
    clusters: np.ndarray | None,
    seed: int,
) -> tuple[np.ndarray, np.ndarray]:
    """For each group of features, the mean rise in loss and its standard error.

    `groups` gives each feature's group. `clusters` gives each row's group from `fit`, whose rows are not independent.
    """
    n_rows, n_features = out_of_bag.matrix.shape
    n_groups = int(groups.max()) + 1
    n_columns = n_features + model.tree_set.max_category_orders
    rng = np.random.default_rng(seed)
    block_rows = max(_MIN_ROWS, min(_MAX_ROWS, n_rows // _MIN_BLOCKS, _CELLS_PER_BLOCK // n_columns))
    ids_by_block = np.array_split(rng.permutation(n_rows), max(1, n_rows // block_rows))
    seeds = rng.integers(0, 2**63, (len(ids_by_block), 1), np.uint64)

    def prepare(index: int) -> tuple[Block, _Work]:
        ids = ids_by_block[index]
        cells = np.zeros((n_columns + 1, len(ids)))
        cells[0] = np.nan
        copy_window(source_of(out_of_bag.matrix[ids]), Window(0, len(ids), 0, n_features), cells[1:], len(ids))
        work = _allocate(ids, groups, n_columns, loss_targets.n_values, seeds[index])
        return Block(cells, len(ids), n_columns, n_features), work

    def measure(first_tree: int, tree_set: TreeSet, prepared: tuple[Block, _Work]) -> None:
        _measure(*prepared, tree_set.handles, first_tree, len(tree_set.trees), out_of_bag.mask(), loss_targets)

    n_clusters = 0 if clusters is None else int(clusters.max()) + 1
    moments = _Moments(n_groups)
    by_cluster = np.zeros((n_clusters, n_groups))
    cluster_weights = np.zeros(n_clusters)
    n_at_once = max(2 * out_of_bag.n_threads, _CELLS_AT_ONCE // (block_rows * n_columns))
    for first in range(0, len(ids_by_block), n_at_once):
        blocks = map_on_threads(prepare, range(len(ids_by_block))[first : first + n_at_once], out_of_bag.n_threads)
        for first_tree, tree_set in out_of_bag.batches(model.trees):
            map_on_threads(partial(measure, first_tree, tree_set), blocks, out_of_bag.n_threads)
        for _, work in blocks:
            weights = loss_targets.weights[work.ids] * (work.n_trees > 0)
            rises = (work.rises * (weights / np.maximum(work.n_trees, 1))).T
            if clusters is None:
                moments.add(rises, weights)
            else:
                np.add.at(by_cluster, clusters[work.ids], rises)
                np.add.at(cluster_weights, clusters[work.ids], weights)
    moments.add(by_cluster, cluster_weights)
    if moments.weight == 0:
        raise ValueError("No row was ever out of bag. Fit more trees.")
    return mean_and_error(moments.sums, moments.weight, moments.squared_weight)


class _Moments:
    """Weighted sums of the rises and their squares, over independent units: rows, or clusters of rows."""

    def __init__(self, n_groups: int) -> None:
        self.sums = np.zeros((2, n_groups))
        self.weight = 0.0
        self.squared_weight = 0.0

    def add(self, weighted_rises: np.ndarray, weights: np.ndarray) -> None:
        squares = np.einsum("ug,ug,u->g", weighted_rises, weighted_rises, 1 / np.where(weights > 0, weights, np.inf))
        self.sums += [weighted_rises.sum(axis=0), squares]
        self.weight = self.weight + weights.sum()
        self.squared_weight = self.squared_weight + np.square(weights).sum()


def _allocate(ids: np.ndarray, groups: np.ndarray, n_columns: int, n_values: int, state: np.ndarray) -> _Work:
    n = len(ids)
    shape = (int(groups.max()) + 1, len(ids))
    group_by_feature = np.zeros(n_columns + 1, np.int32)
    group_by_feature[1 : len(groups) + 1] = groups
    by_row = np.empty((4, n), np.int32)
    by_detour = np.empty((5, shape[0] * n + 1), np.int32)
    return _Work(
        n_rows=n,
        ids=ids,
        donors=by_row[3],
        group_by_feature=group_by_feature,
        last_tree=np.full(shape, -1, np.int32),
        rises=np.zeros(shape),
        n_trees=np.zeros(n),
        losses=np.empty(n),
        leaf_values=np.zeros(n_values),
        walkers=Walkers(*by_row[:3]),
        detours=Walkers(*by_detour[:3]),
        detour_rows=by_detour[3],
        detour_groups=by_detour[4],
        n_detours=np.zeros(1, np.int64),
        random_state=state,
    )


@unrolled_kernel
def _measure(
    block: Block,
    work: _Work,
    handles: Records,
    first_tree: int,
    n_trees: int,
    mask: OutOfBagMask,
    loss_targets: LossTargets,
) -> None:
    """Add to `work` the rises in some of the trees. `handles` begins at `first_tree`."""
    block, work, handles, mask, loss_targets = as_buffers((block, work, handles, mask, loss_targets))
    for tree in range(first_tree, first_tree + n_trees):
        handle = handles[tree - first_tree]
        write_category_positions(block, handle, work.n_rows)
        for index in range(handle.n_category_orders):
            work.group_by_feature[block.n_features + index + 1] = work.group_by_feature[
                category_order_of(handle, index)[0] + 1
            ]
        shift = 1 + random_below(work.random_state, work.n_rows - 1)
        n = 0
        work.n_detours[0] = 0
        for row in range(work.n_rows):
            work.donors[row] = select(row + shift < work.n_rows, row + shift, row + shift - work.n_rows)
            work.walkers.ids[n] = row
            work.walkers.node_ids[n] = 0
            work.walkers.leaves[row] = -1
            n += is_out_of_bag(mask, tree, work.ids[row])
        descend(_MainRoute(nodes_of(handle), tree, work), block, work.walkers, n)
        descend(_Detour(nodes_of(handle), work), block, work.detours, work.n_detours[0])
        _add_rises(handle, loss_targets, work)


@helper
def _add_rises(handle: Records, loss_targets: LossTargets, work: _Work) -> None:
    for row in range(work.n_rows):
        if work.walkers.leaves[row] >= 0:
            work.losses[row] = leaf_loss(
                loss_targets, work.ids[row], handle, as_int(work.walkers.leaves[row]), work.leaf_values
            )
            work.n_trees[row] += 1
    for detour in range(work.n_detours[0]):
        row = work.detour_rows[detour]
        loss = leaf_loss(loss_targets, work.ids[row], handle, as_int(work.detours.leaves[detour]), work.leaf_values)
        work.rises[work.detour_groups[detour] * work.n_rows + row] += loss - work.losses[row]
