"""Any number of fitted trees, in the form in which a kernel can reach them all in one call."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from forestkit.compiled.buffers import Floats, Records, buffer_reader, offset
from forestkit.compiled.jit import as_int, helper
from forestkit.compiled.vectors import select
from forestkit.model.nodes import NODE
from forestkit.model.tree import CATEGORY_ORDER, CATEGORY_POSITION, LEAF_SAMPLE, LEAF_VALUE, Tree

_PARTS = "nodes", "entries", "category_orders", "category_positions", "samples", "sample_starts"
HANDLE = np.dtype([(f"{prefix}{part}", "i8") for part in _PARTS for prefix in ("", "n_")], align=True)

_POSITION_BYTES = CATEGORY_POSITION.itemsize
_read_nodes, _read_entries, _read_orders, _read_positions = map(
    buffer_reader, (NODE, LEAF_VALUE, CATEGORY_ORDER, CATEGORY_POSITION)
)
_read_samples = buffer_reader(LEAF_SAMPLE)
_read_starts = buffer_reader(np.int32)


class TreeSet:
    """Holds the trees and a handle for each: the addresses of its arrays, which spares a copy of them all."""

    def __init__(self, trees: Sequence[Tree]) -> None:
        self.trees, self.meta = list(trees), trees[0].meta
        arrays = [getattr(tree, part) for tree in trees for part in _PARTS]
        self.handles = (
            np.array([(array.size and array.ctypes.data, len(array)) for array in arrays], np.int64)
            .reshape(-1)
            .view(HANDLE)
        )
        self.max_category_orders = int(self.handles["n_category_orders"].max())

    def __reduce__(self) -> tuple[Any, ...]:
        return TreeSet, (self.trees,)  # Addresses mean nothing to a copy.


@helper
def nodes_of(handle: Records) -> Records:
    return _read_nodes(handle.nodes, handle.n_nodes)


@helper
def entries_of(handle: Records) -> Records:
    return _read_entries(handle.entries, handle.n_entries)


@helper
def add_leaf_values(totals: Floats, n_values: int, handle: Records, leaf: int) -> None:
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
    starts = _read_starts(handle.sample_starts, handle.n_sample_starts)
    return offset(_read_samples(handle.samples, handle.n_samples), starts[leaf]), starts[leaf + 1] - starts[leaf]


@helper
def category_order_of(handle: Records, index: int) -> tuple[int, Records, int]:
    """The column whose levels it orders, its placements, and their number."""
    category_order = _read_orders(handle.category_orders, handle.n_category_orders)[index]
    category_positions = _read_positions(
        handle.category_positions + category_order.start * _POSITION_BYTES, category_order.size
    )
    return as_int(category_order.feature), category_positions, as_int(category_order.size)


@helper
def position_in(category_positions: Records, size: int, code: int) -> float:
    """NaN if the level is not placed."""
    place = min(code, size - 1)
    if (
        category_positions[place].code != code
    ):  # A forest's tree places every code, so only a single tree has to search.
        place = 0
        while size > 1:
            half = size >> 1
            place = select(category_positions[place + half].code <= code, place + half, place)
            size = size - half
    return np.float64(category_positions[place].position) if category_positions[place].code == code else np.nan
