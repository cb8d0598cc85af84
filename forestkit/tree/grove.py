"""Any number of fitted trees, in the form in which a kernel can reach them all in one call."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from forestkit.compiled.buffers import Floats, Records, buffer_reader, onward
from forestkit.compiled.jit import as_int, helper
from forestkit.compiled.vectors import select
from forestkit.tree.nodes import ENTRY, MEMBER, NODE, ORDERING, PLACEMENT, Tree

_PARTS = "nodes", "entries", "orderings", "placements", "members", "member_starts"
HANDLE = np.dtype([(f"{prefix}{part}", "i8") for part in _PARTS for prefix in ("", "n_")], align=True)

_PLACEMENT_BYTES = PLACEMENT.itemsize
_read_nodes, _read_entries, _read_orderings, _read_placements = map(buffer_reader, (NODE, ENTRY, ORDERING, PLACEMENT))
_read_members, _read_starts = buffer_reader(MEMBER), buffer_reader(np.int32)


class Grove:
    """Holds the trees and a handle for each: the addresses of its arrays, which spares a copy of them all."""

    def __init__(self, trees: Sequence[Tree]) -> None:
        self.trees, self.layout = list(trees), trees[0].layout
        arrays = [getattr(tree, part) for tree in trees for part in _PARTS]
        self.handles = (
            np.array([(array.size and array.ctypes.data, len(array)) for array in arrays], np.int64)
            .reshape(-1)
            .view(HANDLE)
        )
        self.most_orderings = int(self.handles["n_orderings"].max())

    def __reduce__(self) -> tuple[Any, ...]:
        return Grove, (self.trees,)  # Addresses mean nothing to a copy.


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
    entries = onward(entries_of(handle), as_int(stored))
    totals[entries[0].column] += entries[0].value
    while not entries[0].is_last:
        entries = onward(entries, 1)
        totals[entries[0].column] += entries[0].value


@helper
def members_of(handle: Records, leaf: int) -> tuple[Records, int]:
    starts = _read_starts(handle.member_starts, handle.n_member_starts)
    return onward(_read_members(handle.members, handle.n_members), starts[leaf]), starts[leaf + 1] - starts[leaf]


@helper
def ordering_of(handle: Records, index: int) -> tuple[int, Records, int]:
    """The column whose levels it orders, its placements, and their number."""
    ordering = _read_orderings(handle.orderings, handle.n_orderings)[index]
    placements = _read_placements(handle.placements + ordering.start * _PLACEMENT_BYTES, ordering.size)
    return as_int(ordering.feature), placements, as_int(ordering.size)


@helper
def position_in(placements: Records, size: int, code: int) -> float:
    """NaN if the level is not placed."""
    place = min(code, size - 1)
    if placements[place].code != code:  # A forest's tree places every code, so only a single tree has to search.
        place = 0
        while size > 1:
            half = size >> 1
            place, size = select(placements[place + half].code <= code, place + half, place), size - half
    return np.float64(placements[place].position) if placements[place].code == code else np.nan
