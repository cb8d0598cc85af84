"""The search for a sparse column: scan its stored entries, and let all its zeros enter at once."""

from forestkit.compiled.jit import as_int, optional
from forestkit.compiled.sorting import POSITION_BITS, POSITION_MASK, sort
from forestkit.compiled.vectors import LANES
from forestkit.tree.criteria.protocol import ROW_COUNT, Criterion, Sums, add_row
from forestkit.tree.search.candidate import Candidate
from forestkit.tree.search.leaders import Leaders
from forestkit.tree.search.scan import clear, scan_items
from forestkit.tree.sparse_keys import stored_rows

_STORED, _ALL = 0, 1


@optional(needs="cut_gains")
def search_around_zeros(criterion: Criterion, leaders: Leaders, candidate: Candidate, n_keys: int) -> Leaders:
    """The last key is that of the zeros, and its row is just past the node's."""
    node, scratch, rows = candidate.node, candidate.scratch, stored_rows(candidate.keys, candidate.node.n)
    bulk = Sums(scratch.histogram, LANES)
    clear(candidate, bulk, LANES)
    for i in range(n_keys):
        scratch.items[i] = as_int(candidate.keys[i]) << POSITION_BITS | rows[i]
        add_row(criterion, bulk, _STORED, rows[i])
    for channel in range(node.n_channels):
        bulk.cells[channel * LANES + _ALL] = criterion.totals[channel]
    bulk.cells[ROW_COUNT * LANES + _STORED], bulk.cells[ROW_COUNT * LANES + _ALL] = n_keys - 1, node.n

    sort(scratch.items, n_keys, POSITION_BITS)
    for i in range(n_keys):
        scratch.skipped_from[i] = _STORED
        scratch.skipped_to[i] = _ALL if scratch.items[i] & POSITION_MASK == node.n else _STORED
    return scan_items(criterion, leaders, candidate, n_keys, bulk)
