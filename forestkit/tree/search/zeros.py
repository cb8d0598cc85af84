"""The search for a sparse column: scan its stored entries, and let all its zeros enter at once."""

from forestkit.compiled.jit import as_int, optional
from forestkit.compiled.sorting import PAYLOAD_BITS, item_payload, make_item, sort
from forestkit.compiled.vectors import LANES
from forestkit.tree.criteria.protocol import ROW_COUNT, Criterion, LeftSums, add_row
from forestkit.tree.features.sparse_keys import stored_rows
from forestkit.tree.search.best_cuts import BestCuts
from forestkit.tree.search.node_feature import NodeFeature
from forestkit.tree.search.scan import clear, scan_items

# The two columns of the bulk sums. Their difference is the sums over the zeros.
_STORED = 0  # The sums over the rows with a stored entry.
_ALL = 1  # The sums over the whole node.


@optional(needs="cut_gains")
def search_around_zeros(criterion: Criterion, best_cuts: BestCuts, node_feature: NodeFeature, n_keys: int) -> BestCuts:
    """Search keys in compact form (see `read_keys`): the last key stands for all the zeros, and its row is `node.n`."""
    node = node_feature.node
    workspace = node_feature.workspace
    rows = stored_rows(node_feature.keys, node_feature.node.n)
    bulk = LeftSums(workspace.histogram, LANES)
    clear(node_feature, bulk, LANES)
    for i in range(n_keys):
        workspace.items[i] = make_item(as_int(node_feature.keys[i]), as_int(rows[i]))
        add_row(criterion, bulk, _STORED, rows[i])
    for channel in range(node.n_channels):
        bulk.cells[channel * LANES + _ALL] = criterion.totals[channel]
    bulk.cells[ROW_COUNT * LANES + _STORED] = n_keys - 1
    bulk.cells[ROW_COUNT * LANES + _ALL] = node.n

    sort(workspace.items, n_keys, PAYLOAD_BITS)
    for i in range(n_keys):
        workspace.bulk_from[i] = _STORED
        workspace.bulk_to[i] = _ALL if item_payload(workspace.items[i]) == node.n else _STORED
    return scan_items(criterion, best_cuts, node_feature, n_keys, bulk)
