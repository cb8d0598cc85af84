"""Any number of fitted trees, in the form in which a kernel can reach them all in one call."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, Records, buffer_reader, offset
from forestkit.compiled.jit import as_int, helper
from forestkit.compiled.vectors import select
from forestkit.model.trees.nodes import NODE
from forestkit.model.trees.tree import CATEGORY_ORDER, CATEGORY_POSITION, LEAF_SAMPLE, LEAF_VALUE, Tree

# A handle holds the address and the length of each of these arrays of a tree, as in `nodes` and `n_nodes`.
_PARTS = (
    "nodes",
    "entries",
    "category_orders",
    "category_positions",
    "samples",
    "sample_starts",
    "leaf_weights",
    "leaf_sizes",
    "node_values",
)
HANDLE = np.dtype([(f"{prefix}{part}", "i8") for part in _PARTS for prefix in ("", "n_")], align=True)

_POSITION_BYTES = CATEGORY_POSITION.itemsize
_read_nodes = buffer_reader(NODE)
_read_entries = buffer_reader(LEAF_VALUE)
_read_orders = buffer_reader(CATEGORY_ORDER)
_read_positions = buffer_reader(CATEGORY_POSITION)
_read_samples = buffer_reader(LEAF_SAMPLE)
_read_ints = buffer_reader(np.int32)
_read_floats = buffer_reader(np.float64)


class TreeSet:
    """Trees, and a HANDLE record for each, through which kernels read the trees' arrays without a copy.

    The handles are bare addresses, valid only while this object keeps the trees alive.
    """

    def __init__(self, trees: Sequence[Tree]) -> None:
        self.trees = list(trees)
        self.meta = trees[0].meta
        arrays = [getattr(tree, part) for tree in trees for part in _PARTS]
        addresses_and_lengths = [
            (array.ctypes.data, array.size) if array is not None and array.size else (0, 0) for array in arrays
        ]
        self.handles = np.array(addresses_and_lengths, np.int64).reshape(-1).view(HANDLE)
        self.max_category_orders = int(self.handles["n_category_orders"].max())

    def __reduce__(self) -> tuple[Any, ...]:
        return TreeSet, (self.trees,)  # Addresses mean nothing to a copy.


@helper
def nodes_of(handle: Records) -> Records:
    return _read_nodes(handle.nodes, handle.n_nodes)


@helper
def leaf_statistics_of(handle: Records) -> tuple[Floats, Ints]:
    """The tree's `leaf_weights` and `leaf_sizes`."""
    return _read_floats(handle.leaf_weights, handle.n_leaf_weights), _read_ints(handle.leaf_sizes, handle.n_leaf_sizes)


@helper
def stored_node_values(handle: Records) -> Floats:
    """The tree's `node_values`, if `handle.n_node_values` is not 0."""
    return _read_floats(handle.node_values, handle.n_node_values)


@helper
def entries_of(handle: Records) -> Records:
    return _read_entries(handle.entries, handle.n_entries)


@helper
def add_leaf_values(totals: Floats, n_values: int, handle: Records, leaf: int) -> None:
    """Add the values of the leaf with node index `leaf` to `totals[:n_values]`."""
    stored = nodes_of(handle)[leaf].threshold
    if n_values == 1:
        totals[0] += stored
        return
    entries = offset(entries_of(handle), as_int(stored))
    totals[entries[0].column] += entries[0].value
    while not entries[0].is_last:
        entries = offset(entries, 1)
        totals[entries[0].column] += entries[0].value


@helper
def samples_of(handle: Records, leaf: int) -> tuple[Records, int]:
    """A leaf's LEAF_SAMPLE records, and their number."""
    starts = _read_ints(handle.sample_starts, handle.n_sample_starts)
    return offset(_read_samples(handle.samples, handle.n_samples), starts[leaf]), starts[leaf + 1] - starts[leaf]


@helper
def category_order_of(handle: Records, index: int) -> tuple[int, Records, int]:
    """The column that a category order belongs to, the order's CATEGORY_POSITION records, and their number."""
    category_order = _read_orders(handle.category_orders, handle.n_category_orders)[index]
    category_positions = _read_positions(
        handle.category_positions + category_order.start * _POSITION_BYTES, category_order.size
    )
    return as_int(category_order.feature), category_positions, as_int(category_order.size)


@helper
def position_in(category_positions: Records, size: int, code: int) -> float:
    """The position of the level `code` in a category order of `size` records, or NaN if the level has none."""
    index = min(code, size - 1)
    # A forest's tree has a record for every code, so only a single tree needs the binary search.
    if category_positions[index].code != code:
        index = 0
        while size > 1:
            half = size >> 1
            index = select(category_positions[index + half].code <= code, index + half, index)
            size = size - half
    return np.float64(category_positions[index].position) if category_positions[index].code == code else np.nan
