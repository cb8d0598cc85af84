"""Quantile regression forests (Meinshausen, 2006).

Each tree divides one unit of weight among the rows of its sample that share the leaf, in proportion to their weights.
The quantile q is the lowest target at which the mean over the trees reaches q.
"""

from typing import Any, NamedTuple

import numpy as np

from forestkit.compiled.buffers import Floats, Longs, Records, as_buffers, offset, prefetch
from forestkit.compiled.jit import as_int, helper, kernel
from forestkit.compiled.sorting import sort, sorting_workspace
from forestkit.compiled.vectors import select
from forestkit.data.matrix.blocks import Matrix
from forestkit.model.trees.tree_set import TreeSet, samples_of
from forestkit.model.walking.predict import find_leaves
from forestkit.threads import run_on_threads, thread_count

_LEAVES_AT_ONCE = 1 << 22  # Bounds the table of rows by trees.
# The work in one call of each kernel, which cannot see Ctrl-C.
_ROWS_PER_CALL = 256
_SEARCHES_PER_CALL = 4096
_MAX_SAMPLES_TO_SPREAD = 200  # If the average row's leaf has more samples, a binary search of each leaf is faster.
_ROUNDING = 1 - 1e-12  # A sum of masses that misses a level by rounding alone has reached it.


class _Query(NamedTuple):
    handles: Records
    n_trees: int
    levels: Floats  # The quantiles asked for, in ascending order.
    columns: Longs  # Each level's column in the results.
    n_levels: int


class _Distribution(NamedTuple):
    """The distribution of the target for one row."""

    targets: Floats  # Distinct and ascending.
    masses: Floats  # By target. All are zero between rows.
    ranks: Longs  # The indices of the targets that have mass.
    n_targets: int


def check_quantiles(quantiles: Any) -> np.ndarray:
    levels = np.atleast_1d(quantiles)
    if levels.ndim != 1 or levels.dtype.kind not in "iuf" or not ((levels >= 0) & (levels <= 1)).all():
        raise ValueError(f"quantiles must be a list of numbers in [0, 1], but it is {quantiles!r}.")
    return levels.astype(np.float64)


def cumulate_large_leaves(tree_set: TreeSet) -> TreeSet | None:
    """The trees made ready for `_find_by_bisection`, or None if their leaves are too small to gain from that.

    Each leaf's samples are sorted by target, and their weights become the running fraction of the leaf's weight.
    """
    sizes = np.concatenate([tree.leaf_sizes for tree in tree_set.trees])
    if np.average(sizes, weights=sizes) <= _MAX_SAMPLES_TO_SPREAD:
        return None
    trees = []
    for tree in tree_set.trees:
        leaves = np.repeat(np.arange(len(tree.leaf_sizes)), tree.leaf_sizes)
        trees.append(
            tree._replace(samples=tree.samples[np.argsort(leaves << 32 | tree.samples["rank"], kind="stable")])
        )
        _cumulate(TreeSet(trees[-1:]).handles)
    return TreeSet(trees)


@kernel
def _cumulate(handles: Records) -> None:
    handles = as_buffers(handles)
    for node in range(handles[0].n_nodes):
        samples, n_samples = samples_of(handles[0], node)
        for i in range(1, n_samples):
            samples[i].weight += samples[i - 1].weight
        for i in range(n_samples):
            samples[i].weight /= samples[n_samples - 1].weight


def predict_quantiles(
    tree_set: TreeSet, targets: np.ndarray, levels: np.ndarray, is_cumulative: bool, matrix: Matrix, n_jobs: int | None
) -> np.ndarray:
    """The quantiles, of shape (n_rows, n_levels). `is_cumulative` marks trees from `cumulate_large_leaves`."""
    n_trees = len(tree_set.trees)
    order = np.argsort(levels)
    results = np.empty((matrix.shape[0], len(levels)))
    n_at_once = max(1, _LEAVES_AT_ONCE // n_trees)

    query = _Query(tree_set.handles, n_trees, levels[order], order, len(order))
    find = _find_by_bisection if is_cumulative else _find
    n_per_call = max(1, _SEARCHES_PER_CALL // (n_trees * len(levels) or 1)) if is_cumulative else _ROWS_PER_CALL

    def work(starts: Any) -> None:
        distribution = _Distribution(
            np.array(targets), np.zeros(len(targets)), sorting_workspace(len(targets)), len(targets)
        )
        for start in starts:
            some = leaves[start : start + n_per_call]
            find(query, some, len(some), distribution, results[first + start :])

    for first in range(0, len(results), n_at_once):
        leaves = find_leaves(tree_set, matrix[first : first + n_at_once], n_jobs)
        run_on_threads(work, range(0, len(leaves), n_per_call), thread_count(n_jobs))
    return results


@kernel
def _find(query: _Query, leaves: Longs, n_rows: int, distribution: _Distribution, results: Floats) -> None:
    query, leaves, distribution, results = as_buffers((query, leaves, distribution, results))
    handles, n_trees, levels, columns, n_levels = query
    targets, masses, ranks, _ = distribution
    for row in range(n_rows):
        n_ranks = _spread_mass(handles, n_trees, offset(leaves, row * n_trees), distribution)
        sort(ranks, n_ranks, 0)
        index = 0
        reached = masses[ranks[0]]
        for level in range(n_levels):
            while index < n_ranks - 1 and (reached < levels[level] * n_trees * _ROUNDING or levels[level] == 1):
                index += 1
                reached += masses[ranks[index]]
            results[row * n_levels + columns[level]] = targets[ranks[index]]
        for index in range(n_ranks):
            masses[ranks[index]] = 0.0


@kernel
def _find_by_bisection(query: _Query, leaves: Longs, n_rows: int, distribution: _Distribution, results: Floats) -> None:
    """As `_find`, for the trees of `cumulate_large_leaves`."""
    query, leaves, distribution, results = as_buffers((query, leaves, distribution, results))
    handles, n_trees, levels, columns, n_levels = query
    for row in range(n_rows):
        low = 0
        for level in range(n_levels):
            high = distribution.n_targets - 1
            wanted = levels[level] * n_trees * _ROUNDING
            while low < high:
                middle = (low + high) >> 1
                mass, n_above = _mass_up_to(handles, n_trees, offset(leaves, row * n_trees), middle)
                is_reached = n_above == 0 if levels[level] == 1 else (mass >= wanted) & (mass > 0)
                low, high = (low, middle) if is_reached else (middle + 1, high)
            results[row * n_levels + columns[level]] = distribution.targets[low]


@helper
def _mass_up_to(handles: Records, n_trees: int, leaves: Longs, rank: int) -> tuple[float, int]:
    """The mass of the targets up to this rank, and the number of samples above it."""
    mass = 0.0
    n_above = 0
    for tree in range(n_trees):
        samples, n_samples = samples_of(handles[tree], leaves[tree])
        start, stop = 0, as_int(n_samples)
        while start < stop:
            middle = (start + stop) >> 1
            is_within = samples[middle].rank <= rank
            start, stop = select(is_within, middle + 1, start), select(is_within, stop, middle)
        mass += samples[start - 1].weight if start else 0.0
        n_above += n_samples - start
    return mass, n_above


@helper
def _spread_mass(handles: Records, n_trees: int, leaves: Longs, distribution: _Distribution) -> int:
    """Fill the distribution from one row's leaves, and return the number of targets that have mass."""
    for tree in range(n_trees):  # Prefetches overlap, where the reads below would each wait for memory.
        prefetch(samples_of(handles[tree], leaves[tree])[0], 0)
    n_ranks = 0
    for tree in range(n_trees):
        samples, n_samples = samples_of(handles[tree], leaves[tree])
        weight = 0.0
        for i in range(n_samples):
            weight += samples[i].weight
        for i in range(n_samples):
            rank = distribution.ranks[n_ranks] = as_int(samples[i].rank)
            n_ranks += distribution.masses[rank] == 0
            distribution.masses[rank] += samples[i].weight / weight
    return n_ranks
