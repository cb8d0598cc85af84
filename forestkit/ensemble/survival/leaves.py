"""A leaf's Kaplan-Meier and Nelson-Aalen curves, from the rows that it keeps, and their means over the trees.

A leaf's samples are sorted by rank, so events come before the censorings at the same time.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from forestkit.compiled.buffers import Floats, Ints, Longs, Records, as_buffers, offset
from forestkit.compiled.jit import as_int, helper, kernel
from forestkit.compiled.sorting import PAYLOAD_BITS, item_payload, make_item, sort, sorting_workspace
from forestkit.data.matrix.blocks import Matrix
from forestkit.model.trees.nodes import LEAF
from forestkit.model.trees.tree import NO_ENTRIES, NO_SAMPLES, NO_STARTS, Tree, copy_records
from forestkit.model.trees.tree_set import TreeSet, nodes_of, samples_of
from forestkit.model.walking.predict import find_leaves
from forestkit.threads import run_on_threads, thread_count

MAX_VALUES = 1 << 29  # In a table of curves: 4 GiB.
_VALUES_PER_TASK = 1 << 17  # Of curves, which should stay in the cache.
_MAX_ROWS_PER_TASK = 8192


def as_risk_tree(tree: Tree, n_later: np.ndarray, keeps_samples: bool) -> Tree:
    """A grown tree with its samples sorted, and in each leaf its risk: the sum of its hazard over the event times.

    `n_later` has, for each time, the number of event times from it on.
    """
    risk_tree = tree._replace(
        meta=tree.meta._replace(n_values=1),
        nodes=copy_records(tree.nodes),
        entries=NO_ENTRIES,
        samples=np.empty_like(tree.samples),
    )
    max_size = int(tree.leaf_sizes.max())
    _sort_and_score(TreeSet([tree, risk_tree]).handles, n_later, sorting_workspace(max_size), np.empty(max_size))
    return risk_tree if keeps_samples else risk_tree._replace(samples=NO_SAMPLES, sample_starts=NO_STARTS)


@kernel
def _sort_and_score(handles: Records, n_later: Floats, items: Longs, jumps: Floats) -> None:
    """Fill the samples and the leaves of `handles[1]` from `handles[0]`."""
    handles, n_later, items, jumps = as_buffers((handles, n_later, items, jumps))
    nodes = nodes_of(handles[1])
    for node in range(handles[1].n_nodes):
        if nodes[node].test == LEAF:
            grown, n = samples_of(handles[0], node)
            samples, _ = samples_of(handles[1], node)
            for i in range(n):
                items[i] = make_item(as_int(grown[i].rank), i)
            sort(items, as_int(n), PAYLOAD_BITS)
            for i in range(n):
                samples[i] = grown[item_payload(items[i])]
            _find_jumps(samples, as_int(n), False, jumps)
            risk = 0.0
            for i in range(n):
                risk += jumps[i] * n_later[samples[i].rank >> 1]
            nodes[node].threshold = risk


@helper
def _find_jumps(samples: Records, n: int, of_survival: bool, jumps: Floats) -> None:
    """Each sample's part in the rise of the cumulative hazard, or in the fall of the survival curve."""
    at_risk = 0.0
    for i in range(n - 1, -1, -1):  # Summing backwards subtracts nothing, so light rows are not lost.
        at_risk += samples[i].weight
        jumps[i] = at_risk
    survival = 1.0
    fallen = 0.0  # At the current rank. Tied events share the weight at risk and the survival before them.
    for i in range(n):
        if i == 0 or samples[i].rank != samples[i - 1].rank:
            at_risk = jumps[i]
            survival -= fallen
            fallen = 0.0
        hazard = samples[i].weight / at_risk * (samples[i].rank & 1 == 0)
        jumps[i] = hazard * survival if of_survival else hazard
        fallen += hazard * survival


class _Query(NamedTuple):
    handles: Records
    n_trees: int
    of_survival: bool
    slots: Ints  # By time: the first of the wanted times that is not before it, or `width - 1` if there is none.
    width: int  # The wanted times, and a spare.


class _Work(NamedTuple):
    jumps: Floats
    # A leaf with more samples than `width` is summed by slot once, and kept for the other rows that reach it.
    kept: Floats
    kept_starts: Longs  # By node, or -1.


def mean_curves(
    tree_set: TreeSet, all_times: np.ndarray, times: np.ndarray, of_survival: bool, matrix: Matrix, n_jobs: int | None
) -> np.ndarray:
    """Rows by `times`, which ascend: the mean of the leaves' survival curves or cumulative hazards."""
    n_rows = matrix.shape[0]
    if n_rows * len(times) > MAX_VALUES:
        raise ValueError(
            f"{n_rows:,} curves at {len(times):,} times are over the limit of {MAX_VALUES:,} values. "
            "Pass fewer rows, or choose some times."
        )
    n_trees = len(tree_set.trees)
    query = _Query(
        tree_set.handles, n_trees, of_survival, np.searchsorted(times, all_times).astype(np.int32), len(times) + 1
    )
    curves = np.empty((n_rows, len(times)))
    n_threads = thread_count(n_jobs)
    n_per_task = max(1, min(_VALUES_PER_TASK // query.width, _MAX_ROWS_PER_TASK, -(-n_rows // n_threads)))
    max_samples, max_nodes = (int(tree_set.handles[count].max()) for count in ("n_samples", "n_nodes"))

    def work(firsts: Iterable[int]) -> None:
        workspace = _Work(np.empty(max_samples), np.empty(max_samples), np.full(max_nodes, -1, np.int64))
        for first in firsts:
            leaves = find_leaves(tree_set, matrix[first : first + n_per_task])
            sums = np.zeros((len(leaves), query.width))
            _add_jumps(query, leaves, len(leaves), workspace, sums)
            own = np.cumsum(sums[:, :-1], axis=1, out=curves[first : first + n_per_task])
            own /= n_trees
            if of_survival:
                np.maximum(np.subtract(1, own, out=own), 0, out=own)

    run_on_threads(work, range(0, n_rows, n_per_task), n_threads)
    return curves


@kernel
def _add_jumps(query: _Query, leaves: Longs, n_rows: int, work: _Work, sums: Floats) -> None:
    query, leaves, work, sums = as_buffers((query, leaves, work, sums))
    for tree in range(query.n_trees):
        n_kept = 0
        for row in range(n_rows):
            leaf = leaves[row * query.n_trees + tree]
            samples, n = samples_of(query.handles[tree], leaf)
            own = offset(sums, row * query.width)
            if n <= query.width:
                _add_leaf(query, samples, as_int(n), work.jumps, own)
                continue
            if work.kept_starts[leaf] < 0:
                work.kept_starts[leaf] = n_kept
                for slot in range(query.width):
                    work.kept[n_kept + slot] = 0.0
                _add_leaf(query, samples, as_int(n), work.jumps, offset(work.kept, n_kept))
                n_kept += query.width
            for slot in range(query.width):
                own[slot] += work.kept[work.kept_starts[leaf] + slot]
        for row in range(n_rows):
            work.kept_starts[leaves[row * query.n_trees + tree]] = -1


@helper
def _add_leaf(query: _Query, samples: Records, n: int, jumps: Floats, sums: Floats) -> None:
    _find_jumps(samples, n, query.of_survival, jumps)
    for i in range(n):
        sums[query.slots[samples[i].rank >> 1]] += jumps[i]


def as_score_tree(tree: Tree, scores: np.ndarray) -> Tree:
    """A risk tree with the values that it was grown with: its leaves' mean scores. `scores` are by rank."""
    weights = tree.samples["weight"] / np.repeat(tree.leaf_weights, tree.leaf_sizes)
    by_leaf = weights, tree.samples["rank"], np.append(0, np.cumsum(tree.leaf_sizes))
    means = sparse.csr_array(by_leaf, (len(tree.leaf_sizes), len(scores))) @ scores
    return tree._replace(meta=tree.meta._replace(n_values=scores.shape[1])).with_leaf_values(sparse.csr_array(means))
