"""The search for large nodes: sum the rows into bins of keys, and score the cuts between the bins.

If a bin holds several keys, the criterion bounds the gain of any cut inside it. Only the rows of the bins that could
still win are sorted and scanned, so the result is exact.
"""

from typing import NamedTuple

import numpy as np

from forestkit.compiled.buffers import offset
from forestkit.compiled.jit import helper, optional
from forestkit.compiled.sorting import POSITION_BITS, POSITION_MASK, sort
from forestkit.compiled.vectors import (
    LANES,
    bit_length,
    bits_of,
    compress,
    convert,
    count_of,
    gather,
    highest,
    lane_numbers,
    lanes_below,
    load,
    lowest,
    select,
    splat,
    store,
    whole_vectors,
)
from forestkit.tree.criteria.protocol import ROW_COUNT, Criterion, LeftSums, fill_histogram, from_column, gain_bounds
from forestkit.tree.search.best_cuts import BestCuts, with_rounding
from forestkit.tree.search.node_feature import MAX_BINS, NodeFeature, consider_cuts, first_channel
from forestkit.tree.search.scan import accumulate, scan_items

_ROWS_PER_COPY = 32  # A column costs about as much as the waits that it spares this many rows.


class Bins(NamedTuple):
    """An addition waits for the one before it in the same cell, so a crowded bin gets a column for each lane.

    The lowest key, often a crowd of zeros, always has the first LANES columns. Running totals merge the copies.
    """

    shift: int  # A bin holds 2^shift keys,
    spread: int  # or has 2^spread columns.
    n_columns: int


@helper
def choose_bins(node_feature: NodeFeature, max_exact: int, max_coarse: int) -> Bins:
    """One key to a bin if there are `max_exact` at most, or else `max_coarse` bins at most."""
    n_cuts = node_feature.high - node_feature.low
    shift = 0
    spread = 0
    if n_cuts <= min(max_exact, MAX_BINS):
        spare = bit_length(min(node_feature.node.n // _ROWS_PER_COPY, MAX_BINS // 2)) - bit_length(n_cuts)
        spread = min(max(spare, 0), 3)
    else:
        shift = bit_length(int((n_cuts - 1) / max(min(max_coarse, MAX_BINS), 1)))
    return Bins(shift, spread, LANES + whole_vectors((((n_cuts - 1) >> shift) + 1) << spread))


@optional(needs="cut_gains", inline=False)
def search_histogram(criterion: Criterion, best_cuts: BestCuts, node_feature: NodeFeature, bins: Bins) -> BestCuts:
    sums = LeftSums(node_feature.workspace.histogram, bins.n_columns + LANES)
    _fill(criterion, node_feature, bins, sums)
    copies = (1 << bins.spread) - 1
    for start in range(0, bins.n_columns, LANES):
        columns = lane_numbers() + (start - LANES)
        cuts = (((columns >> bins.spread) + 1) << bins.shift) + node_feature.low
        ends_bin = ((columns & copies) == copies) & (columns >= -1)
        best_cuts = consider_cuts(criterion, best_cuts, node_feature, from_column(sums, start), cuts, ends_bin)
    if bins.shift > 0:
        best_cuts = _look_inside_bins(criterion, best_cuts, node_feature, bins, sums)
    return best_cuts


@helper
def _fill(criterion: Criterion, node_feature: NodeFeature, bins: Bins, sums: LeftSums) -> None:
    """Leave the running totals in the columns, and zeros after them."""
    node = node_feature.node
    columns = node_feature.workspace.columns
    lanes = lane_numbers()
    copy = (lanes & ((1 << bins.spread) - 1)) + LANES
    for start in range(0, node.n, LANES):
        above = load(node_feature.keys, start) - (node_feature.low + 1)
        has_bin = (above >= 0) & lanes_below(start, node.n)
        store(columns, start, select(has_bin, ((above >> bins.shift) << bins.spread) + copy, lanes))
    fill_histogram(criterion, node, columns, sums, node_feature.workspace.histogram_pairs)
    if node_feature.limits.apply:
        for column in range(0, sums.stride, LANES):
            store(sums.cells, ROW_COUNT * sums.stride + column, 0.0)
        for row in range(node.n):
            sums.cells[ROW_COUNT * sums.stride + columns[row]] += 1
    for channel in range(first_channel(node_feature), node.n_channels):
        accumulate(offset(sums.cells, channel * sums.stride), bins.n_columns, 0.0)


@helper
def _look_inside_bins(
    criterion: Criterion, best_cuts: BestCuts, node_feature: NodeFeature, bins: Bins, sums: LeftSums
) -> BestCuts:
    node = node_feature.node
    workspace = node_feature.workspace
    best = highest(best_cuts.gains)
    first = splat(np.int32(bins.n_columns))
    last = splat(np.int32(0))
    for start in range(LANES, bins.n_columns, LANES):
        bounds = gain_bounds(criterion, node, from_column(sums, start - 1), from_column(sums, start))
        contends = with_rounding(node, bounds) >= best
        columns = lane_numbers() + start
        store(workspace.contends, start, convert(select(contends, 1, 0), np.int32))
        first, last = select(contends, min(first, columns), first), select(contends, columns, last)
    first_column, last_column = lowest(first), highest(last)
    if first_column > last_column:
        return best_cuts

    store(workspace.contends, 0, 0)  # The lowest key has no cut inside it. The places past the last row are there too.
    n_items = 0
    for start in range(0, node.n, LANES):
        columns = load(workspace.columns, start)
        if bits_of((columns >= first_column) & (columns <= last_column)):
            contends = gather(workspace.contends, workspace.columns, start) != 0
            items = convert(load(node_feature.keys, start), np.int64) << POSITION_BITS | convert(
                lane_numbers() + start, np.int64
            )
            store(workspace.items, n_items, compress(items, contends))
            n_items += count_of(contends)
    sort(workspace.items, n_items, POSITION_BITS)

    previous = bins.n_columns  # A column of zeros.
    for i in range(n_items):
        column = workspace.columns[workspace.items[i] & POSITION_MASK]
        workspace.skipped_from[i] = select(column == previous, column - 1, previous)
        workspace.skipped_to[i] = column - 1
        previous = column
    return scan_items(criterion, best_cuts, node_feature, n_items, sums)
