"""Scoring the cuts between some of a node's rows, in the order of their keys. The other rows enter in bulk."""

import numpy as np

from forestkit.compiled.buffers import Floats, offset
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
from forestkit.tree.criteria.protocol import ROW_COUNT, Criterion, LeftSums, add_row, from_column
from forestkit.tree.search.best_cuts import BestCuts
from forestkit.tree.search.node_feature import SCAN_COLUMNS, NodeFeature, consider_cuts, first_channel


@helper
def clear(node_feature: NodeFeature, sums: LeftSums, n_columns: int) -> None:
    for channel in range(first_channel(node_feature), node_feature.node.n_channels):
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
def scan_items(
    criterion: Criterion, best_cuts: BestCuts, node_feature: NodeFeature, n_items: int, bulk: LeftSums
) -> BestCuts:
    """Item i of the sorted `workspace.items` brings its row, and `bulk[skipped_to[i]] - bulk[skipped_from[i]]`."""
    node = node_feature.node
    workspace = node_feature.workspace
    sums = LeftSums(workspace.scanned, SCAN_COLUMNS)
    channels = range(first_channel(node_feature), node.n_channels)
    workspace.items[n_items] = node_feature.high << POSITION_BITS
    for channel in channels:
        workspace.carried[channel] = 0.0
    for first in range(0, n_items, SCAN_COLUMNS):
        items = offset(workspace.items, first)
        n = min(SCAN_COLUMNS, n_items - first)
        clear(node_feature, sums, n)
        for column in range(n):
            row = items[column] & POSITION_MASK
            add_row(criterion, sums, column, row)
            sums.cells[ROW_COUNT * sums.stride + column] = row < node.n
            start, stop = workspace.skipped_from[first + column], workspace.skipped_to[first + column]
            if start != stop:
                for channel in channels:
                    cells = offset(bulk.cells, channel * bulk.stride)
                    sums.cells[channel * sums.stride + column] += cells[stop] - cells[start]
        for channel in channels:
            cells = offset(sums.cells, channel * sums.stride)
            workspace.carried[channel] = accumulate(cells, whole_vectors(n), workspace.carried[channel])
        for column in range(0, n, LANES):
            keys = load(items, column) >> POSITION_BITS
            is_cut = (keys < load(items, column + 1) >> POSITION_BITS) & lanes_below(column, n)
            best_cuts = consider_cuts(
                criterion, best_cuts, node_feature, from_column(sums, column), convert(keys, np.int32), is_cut
            )
    return best_cuts
