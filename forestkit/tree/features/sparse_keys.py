"""Reading a node's keys from sparse ranks, in time proportional to the stored entries and not the rows."""

from typing import NamedTuple

import numpy as np

from forestkit.compiled.buffers import Ints, Longs, Records, offset, prefetch
from forestkit.compiled.jit import as_int, helper, optional
from forestkit.compiled.sorting import first_not_below
from forestkit.compiled.vectors import LANES, bit_length, bits_of, gather, lanes_below, store
from forestkit.data.ranks.arrays import SparseRanks
from forestkit.tree.features.keys import KeyRange, key_range_of, keys_length
from forestkit.tree.rows import padded

_LAST_NUMBER = np.iinfo(np.int32).max  # Row numbers start again from 0 before they would pass this.
_MARKS_PER_READ = 16  # Marking this many columns costs as much as reading one.
_ENTRIES_PER_HALVING = 4  # Scanning this many entries costs as much as a step of a binary search.

# Indices into `SparseLookup.node`.
_FIRST = 0  # The number of the current node's first row.
_NEXT = 1  # The number that the next node's first row will get.
_IS_MARKED = 2  # 1 if `number_by_feature` was filled in for the current node.


class SparseLookup(NamedTuple):
    """Tells which stored entries belong to the current node.

    Each node numbers its rows, continuing from the previous node. A row is in the current node if its number is at
    least `node[_FIRST]`, so old numbers need not be cleared. A small node is also *marked*: it notes the columns in
    which it has entries, so that the other columns can be skipped without being read.
    """

    number_by_id: Ints
    number_by_feature: Ints  # The first row number of the last marked node with an entry in this column.
    node: Longs  # The state of the current node, at _FIRST, _NEXT and _IS_MARKED.
    max_marked_rows: int  # Up to this many rows, marking a node costs less than reading `max_features` columns.
    spare: Ints  # Scratch for expanding compact keys to one for each row.


def allocate_lookup(ranks: SparseRanks, max_features: int) -> SparseLookup:
    return SparseLookup(
        number_by_id=np.full(ranks.n_rows, -1, np.int32),
        number_by_feature=np.full(len(ranks.columns), -1, np.int32),
        node=np.zeros(3, np.int64),
        max_marked_rows=_MARKS_PER_READ * max_features * ranks.n_rows // max(len(ranks.ranks), 1),
        spare=np.empty(padded(ranks.n_rows), np.int32),
    )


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


@optional(default=False)
def is_marked(lookup: SparseLookup) -> bool:
    return lookup.node[_IS_MARKED] != 0


@optional(default=False)
def has_no_entry(lookup: SparseLookup, feature: int) -> bool:
    """Whether the current node, which must be marked, has only zeros in this column."""
    return lookup.number_by_feature[feature] != lookup.node[_FIRST]


@optional()
def prefetch_entries(lookup: SparseLookup, column: Records, ranks: SparseRanks) -> None:
    for entry in (column.start, column.start + column.n_entries - 1):
        prefetch(ranks.rows, entry)
        prefetch(ranks.ranks, entry)


@helper
def stored_rows(keys: Ints, n: int) -> Ints:
    """The row to which each key in compact form belongs. The array lies after the keys, in a node of `n` rows."""
    return offset(keys, keys_length(n))


def read_sparse(
    ranks: SparseRanks, lookup: SparseLookup, column: Records, ids: Ints, n: int, keys: Ints, key_limit: int
) -> KeyRange:
    """`read_keys` for sparse ranks."""
    n_found = _find_entries(ranks, lookup, column, ids, n, keys)
    rows = stored_rows(keys, n)
    if n_found == 0:
        return KeyRange(0, as_int(column.zero_rank), as_int(column.zero_rank))
    if n_found + 1 < key_limit:
        keys[n_found] = column.zero_rank
        rows[n_found] = n  # The zeros' key gets the row just past the last, which adds nothing to any sum.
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
    """Write the ranks of the node's stored entries to `keys` and their rows to `stored_rows`. Returns their number.

    A small node looks up each of its rows in the column by binary search. A larger one scans the column's entries.
    """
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
