"""Reading a node's keys from sparse ranks, in time that follows the stored entries and not the rows."""

from typing import NamedTuple

import numpy as np

from forestkit.compiled.buffers import Ints, Longs, Records, offset, prefetch
from forestkit.compiled.jit import as_int, helper, optional
from forestkit.compiled.sorting import first_not_below
from forestkit.compiled.vectors import LANES, bit_length, bits_of, gather, lanes_below, store
from forestkit.data.ranks.arrays import SparseRanks
from forestkit.tree.features.keys import KeyRange, key_range_of, keys_length
from forestkit.tree.rows import padded

_LAST_NUMBER = np.iinfo(np.int32).max
_MARKS_PER_READ = 16  # Marking this many columns costs as much as reading one.
_ENTRIES_PER_HALVING = 4  # Scanning this many costs as much as a step of a binary search.
_FIRST, _NEXT, _IS_MARKED = range(3)


class SparseLookup(NamedTuple):
    """The rows of each node are numbered on from those of the node before, so old numbers need not be cleared."""

    number_by_id: Ints
    number_by_feature: Ints  # The first of the last node that was marked and has an entry there.
    node: Longs
    max_marked_rows: int
    spare: Ints


def allocate_lookup(ranks: SparseRanks, max_features: int) -> SparseLookup:
    numbers = np.full(ranks.n_rows, -1, np.int32), np.full(len(ranks.columns), -1, np.int32)
    max_marked_rows = _MARKS_PER_READ * max_features * ranks.n_rows // max(len(ranks.ranks), 1)
    return SparseLookup(*numbers, np.zeros(3, np.int64), max_marked_rows, np.empty(padded(ranks.n_rows), np.int32))


@optional()
def enter_node(lookup: SparseLookup, ids: Ints, n: int, ranks: SparseRanks, n_features: int) -> None:
    """Number the node's rows. If they are few, also mark the columns in which they have entries."""
    if lookup.node[_NEXT] + n > _LAST_NUMBER:
        for row in range(ranks.n_rows):
            lookup.number_by_id[row] = -1
        for feature in range(n_features):
            lookup.number_by_feature[feature] = -1
        lookup.node[_NEXT] = 0
    first = lookup.node[_FIRST] = lookup.node[_NEXT]
    lookup.node[_NEXT] = first + n
    lookup.node[_IS_MARKED] = n <= lookup.max_marked_rows
    for row in range(n):
        lookup.number_by_id[ids[row]] = first + row
    for row in range(n * lookup.node[_IS_MARKED]):
        for entry in range(ranks.row_starts[ids[row]], ranks.row_starts[ids[row] + 1]):
            lookup.number_by_feature[ranks.features[entry]] = first


@optional()
def is_marked(lookup: SparseLookup, otherwise: bool) -> bool:
    return lookup.node[_IS_MARKED] != 0


@optional()
def has_no_entry(lookup: SparseLookup, otherwise: bool, feature: int) -> bool:
    """For a node that is marked."""
    return lookup.number_by_feature[feature] != lookup.node[_FIRST]


@optional()
def prefetch_entries(lookup: SparseLookup, column: Records, ranks: SparseRanks) -> None:
    for entry in (column.start, column.start + column.n_entries - 1):
        prefetch(ranks.rows, entry)
        prefetch(ranks.ranks, entry)


@helper
def stored_rows(keys: Ints, n: int) -> Ints:
    """The rows to which a sparse column's keys belong, if they are fewer than the node's `n`."""
    return offset(keys, keys_length(n))


def read_sparse(
    ranks: SparseRanks, lookup: SparseLookup, column: Records, ids: Ints, n: int, keys: Ints, most: int
) -> KeyRange:
    n_found = _find_entries(ranks, lookup, column, ids, n, keys)
    rows = stored_rows(keys, n)
    if n_found == 0:
        return KeyRange(0, as_int(column.zero_rank), as_int(column.zero_rank))
    if n_found + 1 < most:
        keys[n_found] = column.zero_rank
        rows[n_found] = n
        return key_range_of(keys, n_found + 1, -1)

    for i in range(n_found):
        lookup.spare[i] = keys[i]
    for start in range(0, n, LANES):
        store(keys, start, column.zero_rank)
    for i in range(n_found):
        keys[rows[i]] = lookup.spare[i]
    return key_range_of(keys, n, -1)


@helper
def _find_entries(ranks: SparseRanks, lookup: SparseLookup, column: Records, ids: Ints, n: int, keys: Ints) -> int:
    entry_rows = offset(ranks.rows, column.start)
    entry_ranks = offset(ranks.ranks, column.start)
    n_entries = as_int(column.n_entries)
    n_found = 0
    rows = stored_rows(keys, n)
    first = lookup.node[_FIRST]
    if n * bit_length(n_entries) * _ENTRIES_PER_HALVING < n_entries:
        for row in range(n):
            entry = min(first_not_below(entry_rows, 0, n_entries, ids[row]), n_entries - 1)
            keys[n_found] = entry_ranks[entry]
            rows[n_found] = row
            n_found += entry_rows[entry] == ids[row]
        return n_found
    for start in range(0, n_entries, LANES):
        if bits_of(lanes_below(start, n_entries) & (gather(lookup.number_by_id, entry_rows, start) >= first)):
            for entry in range(start, min(start + LANES, n_entries)):
                row = lookup.number_by_id[entry_rows[entry]] - first
                keys[n_found] = entry_ranks[entry]
                rows[n_found] = row
                n_found += row >= 0
    return n_found
