"""Scoring the cuts at selected rows of a node, in key order. The other rows are added in bulk, from given sums."""

import numpy as np

from forestkit.compiled.buffers import Floats, offset
from forestkit.compiled.jit import helper
from forestkit.compiled.sorting import item_key, item_payload, make_item
from forestkit.compiled.vectors import (
    LANES,
    convert,
    lanes_below,
    last_lane,
    load,
    running_total,
    store,
    whole_vectors,
    zeros_like,
)
from forestkit.tree.criteria.protocol import ROW_COUNT, Criterion, LeftSums, add_row, from_column
from forestkit.tree.search.best_cuts import BestCuts
from forestkit.tree.search.node_feature import SCAN_COLUMNS, NodeFeature, consider_cuts, first_channel


@helper
def clear(node_feature: NodeFeature, sums: LeftSums, n_columns: int) -> None:
    """Zero the first `n_columns` columns, rounded up to whole vectors, in the channels that the search sums."""
    for channel in range(first_channel(node_feature), node_feature.node.n_channels):
        for column in range(0, n_columns, LANES):
            store(sums.cells, channel * sums.stride + column, 0.0)


@helper
def accumulate(cells: Floats, n_columns: int, start: float) -> float:
    """Turn one channel into running totals that begin at `start`, and return the last total."""
    carried = zeros_like(cells) + start
    for column in range(0, n_columns, LANES):
        totals = running_total(load(cells, column))
        store(cells, column, totals + carried)
        carried += last_lane(totals)
    return cells[n_columns - 1]


@helper
def scan_items(
    criterion: Criterion, best_cuts: BestCuts, node_feature: NodeFeature, n_items: int, bulk: LeftSums
) -> BestCuts:
    """Update `best_cuts` with the cut after each key of the sorted `workspace.items`.

    Item i adds its row to the left side, together with column `bulk_to[i]` minus column `bulk_from[i]` of `bulk`.
    That difference holds the rows that are not items and whose keys come after the previous item's.
    """
    node = node_feature.node
    workspace = node_feature.workspace
    sums = LeftSums(workspace.left_sums, SCAN_COLUMNS)
    channels = range(first_channel(node_feature), node.n_channels)
    workspace.items[n_items] = make_item(node_feature.high, 0)  # The "next key" of the last item.
    for channel in channels:
        workspace.scan_totals[channel] = 0.0
    for first in range(0, n_items, SCAN_COLUMNS):
        items = offset(workspace.items, first)
        n = min(SCAN_COLUMNS, n_items - first)
        clear(node_feature, sums, n)
        for column in range(n):
            row = item_payload(items[column])
            add_row(criterion, sums, column, row)
            sums.cells[ROW_COUNT * sums.stride + column] = row < node.n  # Row `node.n` stands for a column's zeros.
            start, stop = workspace.bulk_from[first + column], workspace.bulk_to[first + column]
            if start != stop:
                for channel in channels:
                    cells = offset(bulk.cells, channel * bulk.stride)
                    sums.cells[channel * sums.stride + column] += cells[stop] - cells[start]
        for channel in channels:
            cells = offset(sums.cells, channel * sums.stride)
            workspace.scan_totals[channel] = accumulate(cells, whole_vectors(n), workspace.scan_totals[channel])
        for column in range(0, n, LANES):
            keys = item_key(load(items, column))
            is_cut = (keys < item_key(load(items, column + 1))) & lanes_below(column, n)
            best_cuts = consider_cuts(
                criterion, best_cuts, node_feature, from_column(sums, column), convert(keys, np.int32), is_cut
            )
    return best_cuts
