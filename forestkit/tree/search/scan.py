"""Scoring the cuts between some of a node's rows, in the order of their keys. The other rows enter in bulk."""

import numpy as np

from forestkit.compiled.buffers import Floats, onward
from forestkit.compiled.jit import helper
from forestkit.compiled.sorting import POSITION_BITS, POSITION_MASK
from forestkit.compiled.vectors import (
    LANES,
    convert,
    lanes_below,
    last_lane,
    load,
    running_total,
    splat,
    store,
    whole_vectors,
)
from forestkit.tree.criteria.protocol import ROW_COUNT, Criterion, Sums, add_row, from_column
from forestkit.tree.search.candidate import SCAN_COLUMNS, Candidate, first_channel, offer_cuts
from forestkit.tree.search.leaders import Leaders


@helper
def clear(candidate: Candidate, sums: Sums, n_columns: int) -> None:
    for channel in range(first_channel(candidate), candidate.node.n_channels):
        for column in range(0, n_columns, LANES):
            store(sums.cells, channel * sums.stride + column, 0.0)


@helper
def accumulate(cells: Floats, n_columns: int, start: float) -> float:
    """Turn one channel into running totals from `start`, and return the last."""
    carried = splat(start)
    for column in range(0, n_columns, LANES):
        totals = running_total(load(cells, column))
        store(cells, column, totals + carried)
        carried += last_lane(totals)
    return cells[n_columns - 1]


@helper
def scan_items(criterion: Criterion, leaders: Leaders, candidate: Candidate, n_items: int, bulk: Sums) -> Leaders:
    """Item i of the sorted `scratch.items` brings its row, and `bulk[skipped_to[i]] - bulk[skipped_from[i]]`."""
    node, scratch = candidate.node, candidate.scratch
    sums, channels = Sums(scratch.scanned, SCAN_COLUMNS), range(first_channel(candidate), node.n_channels)
    scratch.items[n_items] = candidate.high << POSITION_BITS
    for channel in channels:
        scratch.carried[channel] = 0.0
    for first in range(0, n_items, SCAN_COLUMNS):
        items, n = onward(scratch.items, first), min(SCAN_COLUMNS, n_items - first)
        clear(candidate, sums, n)
        for column in range(n):
            row = items[column] & POSITION_MASK
            add_row(criterion, sums, column, row)
            sums.cells[ROW_COUNT * sums.stride + column] = row < node.n
            start, stop = scratch.skipped_from[first + column], scratch.skipped_to[first + column]
            if start != stop:
                for channel in channels:
                    cells = onward(bulk.cells, channel * bulk.stride)
                    sums.cells[channel * sums.stride + column] += cells[stop] - cells[start]
        for channel in channels:
            cells = onward(sums.cells, channel * sums.stride)
            scratch.carried[channel] = accumulate(cells, whole_vectors(n), scratch.carried[channel])
        for column in range(0, n, LANES):
            keys = load(items, column) >> POSITION_BITS
            is_cut = (keys < load(items, column + 1) >> POSITION_BITS) & lanes_below(column, n)
            leaders = offer_cuts(
                criterion, leaders, candidate, from_column(sums, column), convert(keys, np.int32), is_cut
            )
    return leaders
