"""Quantile regression forests (Meinshausen, 2006).

Each tree divides one unit of weight among the rows of its sample that share the leaf, in proportion to their weights.
The quantile q is the lowest target at which the mean over the trees reaches q.
"""

from typing import Any, NamedTuple

import numpy as np

from forestkit.compiled.buffers import Floats, Longs, Records, as_buffers, onward, prefetch
from forestkit.compiled.jit import as_int, helper, kernel
from forestkit.compiled.sorting import sort, sorting_room
from forestkit.compiled.vectors import select
from forestkit.data.blocks import Matrix
from forestkit.threads import share, thread_count
from forestkit.tree.grove import Grove, members_of
from forestkit.tree.predict import find_leaves

_LEAVES_AT_ONCE = 1 << 22
_ROWS_PER_CALL, _SEARCHES_PER_CALL = 256, 4096  # A kernel cannot see Ctrl-C.
_MOST_MEMBERS_TO_SPREAD = 200  # In the leaf of the average row. With more, a binary search of each leaf is faster.
_ROUNDING = 1 - 1e-12


class _Query(NamedTuple):
    handles: Records
    n_trees: int
    levels: Floats  # Ascending.
    columns: Longs  # Of each level, in the results.
    n_levels: int


class _Distribution(NamedTuple):
    targets: Floats  # Distinct and ascending.
    masses: Floats  # Of each; zero between rows.
    ranks: Longs  # Those with mass.
    n_targets: int


def check_quantiles(quantiles: Any) -> np.ndarray:
    levels = np.atleast_1d(quantiles)
    if levels.ndim != 1 or levels.dtype.kind not in "iuf" or not ((levels >= 0) & (levels <= 1)).all():
        raise ValueError(f"quantiles must be a list of numbers in [0, 1], but it is {quantiles!r}.")
    return levels.astype(np.float64)


def cumulate_large_leaves(grove: Grove) -> Grove | None:
    """If leaves are large: the trees with each leaf's members in order, and running shares in place of weights."""
    sizes = np.concatenate([tree.leaf_sizes for tree in grove.trees])
    if np.average(sizes, weights=sizes) <= _MOST_MEMBERS_TO_SPREAD:
        return None
    trees = []
    for tree in grove.trees:
        leaves = np.repeat(np.arange(len(tree.leaf_sizes)), tree.leaf_sizes)
        trees.append(
            tree._replace(members=tree.members[np.argsort(leaves << 32 | tree.members["rank"], kind="stable")])
        )
        _cumulate(Grove(trees[-1:]).handles)
    return Grove(trees)


@kernel
def _cumulate(handles: Records) -> None:
    handles = as_buffers(handles)
    for node in range(handles[0].n_nodes):
        members, n_members = members_of(handles[0], node)
        for i in range(1, n_members):
            members[i].weight += members[i - 1].weight
        for i in range(n_members):
            members[i].weight /= members[n_members - 1].weight


def predict_quantiles(
    grove: Grove, matrix: Matrix, n_jobs: int | None, targets: np.ndarray, levels: np.ndarray, is_cumulative: bool
) -> np.ndarray:
    n_trees, order = len(grove.trees), np.argsort(levels)
    results, n_at_once = np.empty((matrix.shape[0], len(levels))), max(1, _LEAVES_AT_ONCE // n_trees)

    query = _Query(grove.handles, n_trees, levels[order], order, len(order))
    find = _find_by_bisection if is_cumulative else _find
    n_per_call = max(1, _SEARCHES_PER_CALL // (n_trees * len(levels) or 1)) if is_cumulative else _ROWS_PER_CALL

    def work(starts: Any) -> None:
        distribution = _Distribution(
            np.array(targets), np.zeros(len(targets)), sorting_room(len(targets)), len(targets)
        )
        for start in starts:
            some = leaves[start : start + n_per_call]
            find(query, some, len(some), distribution, results[first + start :])

    for first in range(0, len(results), n_at_once):
        leaves = find_leaves(grove, matrix[first : first + n_at_once], n_jobs)
        share(work, range(0, len(leaves), n_per_call), thread_count(n_jobs))
    return results


@kernel
def _find(query: _Query, leaves: Longs, n_rows: int, distribution: _Distribution, results: Floats) -> None:
    query, leaves, distribution, results = as_buffers((query, leaves, distribution, results))
    handles, n_trees, levels, columns, n_levels = query
    targets, masses, ranks, _ = distribution
    for row in range(n_rows):
        n_ranks = _spread_mass(handles, n_trees, onward(leaves, row * n_trees), distribution)
        sort(ranks, n_ranks, 0)
        place, reached = 0, masses[ranks[0]]
        for level in range(n_levels):
            while place < n_ranks - 1 and (reached < levels[level] * n_trees * _ROUNDING or levels[level] == 1):
                place += 1
                reached += masses[ranks[place]]
            results[row * n_levels + columns[level]] = targets[ranks[place]]
        for place in range(n_ranks):
            masses[ranks[place]] = 0.0


@kernel
def _find_by_bisection(query: _Query, leaves: Longs, n_rows: int, distribution: _Distribution, results: Floats) -> None:
    """As `_find`, for the trees of `cumulate_large_leaves`."""
    query, leaves, distribution, results = as_buffers((query, leaves, distribution, results))
    handles, n_trees, levels, columns, n_levels = query
    for row in range(n_rows):
        low = 0
        for level in range(n_levels):
            high, wanted = distribution.n_targets - 1, levels[level] * n_trees * _ROUNDING
            while low < high:
                middle = (low + high) >> 1
                mass, n_above = _mass_up_to(handles, n_trees, onward(leaves, row * n_trees), middle)
                is_reached = n_above == 0 if levels[level] == 1 else (mass >= wanted) & (mass > 0)
                low, high = (low, middle) if is_reached else (middle + 1, high)
            results[row * n_levels + columns[level]] = distribution.targets[low]


@helper
def _mass_up_to(handles: Records, n_trees: int, leaves: Longs, rank: int) -> tuple[float, int]:
    """The mass of the targets up to this rank, and the number of members above it."""
    mass, n_above = 0.0, 0
    for tree in range(n_trees):
        members, n_members = members_of(handles[tree], leaves[tree])
        start, stop = 0, as_int(n_members)
        while start < stop:
            middle = (start + stop) >> 1
            is_within = members[middle].rank <= rank
            start, stop = select(is_within, middle + 1, start), select(is_within, stop, middle)
        mass += members[start - 1].weight if start else 0.0
        n_above += n_members - start
    return mass, n_above


@helper
def _spread_mass(handles: Records, n_trees: int, leaves: Longs, distribution: _Distribution) -> int:
    for tree in range(n_trees):  # These reads do not wait for each other, as those below would.
        prefetch(members_of(handles[tree], leaves[tree])[0], 0)
    n_ranks = 0
    for tree in range(n_trees):
        (members, n_members), weight = members_of(handles[tree], leaves[tree]), 0.0
        for i in range(n_members):
            weight += members[i].weight
        for i in range(n_members):
            rank = distribution.ranks[n_ranks] = as_int(members[i].rank)
            n_ranks += distribution.masses[rank] == 0
            distribution.masses[rank] += members[i].weight / weight
    return n_ranks
