"""The search for large nodes: sum the rows into bins of keys, and score the cuts between the bins.

If a bin holds several keys, the criterion bounds the gain of any cut inside it. Only the rows of the bins that could
still win are sorted and scanned, so the result is exact.
"""

from typing import NamedTuple

import numpy as np

from forestkit.compiled.buffers import offset
from forestkit.compiled.jit import as_int, helper, optional
from forestkit.compiled.sorting import PAYLOAD_BITS, item_payload, make_item, sort
from forestkit.compiled.vectors import (
    LANES,
    bit_length,
    bits_of,
    convert,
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

_ROWS_PER_COPY = 32  # One more column costs about as much time as it saves on the additions of this many rows.
_MAX_COPY_BITS = 3  # A bin has at most one column for each of the 2^3 lanes.


class Bins(NamedTuple):
    """How keys map to the columns of a histogram.

    An addition waits for the previous addition to the same cell, so a crowded bin gets several columns, its copies,
    and neighbouring rows use different copies. The lowest key, often a crowd of zeros, always has the first LANES
    columns. The bins follow, from the key `low + 1`. Running totals merge a bin's copies into its last column.
    """

    shift: int  # A bin holds 2^shift keys. The bins are "exact" if this is 0, and "coarse" otherwise.
    copy_bits: int  # A bin has 2^copy_bits columns. Always 0 for coarse bins.
    n_columns: int


@helper
def choose_bins(node_feature: NodeFeature, max_exact: int, max_coarse: int) -> Bins:
    """A bin for each key if that takes at most `max_exact` bins, and otherwise at most `max_coarse` wider bins."""
    n_cuts = node_feature.high - node_feature.low
    shift = 0
    copy_bits = 0
    if n_cuts <= min(max_exact, MAX_BINS):
        spare_bits = bit_length(min(node_feature.node.n // _ROWS_PER_COPY, MAX_BINS // 2)) - bit_length(n_cuts)
        copy_bits = min(max(spare_bits, 0), _MAX_COPY_BITS)
    else:
        shift = bit_length(int((n_cuts - 1) / max(min(max_coarse, MAX_BINS), 1)))
    return Bins(shift, copy_bits, LANES + whole_vectors((((n_cuts - 1) >> shift) + 1) << copy_bits))


@optional(needs="cut_gains", inline=False)
def search_histogram(criterion: Criterion, best_cuts: BestCuts, node_feature: NodeFeature, bins: Bins) -> BestCuts:
    sums = LeftSums(node_feature.workspace.histogram, bins.n_columns + LANES)
    _fill(criterion, node_feature, bins, sums)
    if bins.shift > 0:
        return _search_coarse_bins(criterion, best_cuts, node_feature, bins, sums)
    for start in range(0, bins.n_columns, LANES):
        best_cuts = _consider_bins(criterion, best_cuts, node_feature, bins, sums, start)
    return best_cuts


@helper
def _consider_bins(
    criterion: Criterion, best_cuts: BestCuts, node_feature: NodeFeature, bins: Bins, sums: LeftSums, start: int
) -> BestCuts:
    """Update `best_cuts` with the cut after each bin that ends in the LANES columns from `start`."""
    copy_mask = (1 << bins.copy_bits) - 1
    columns = lane_numbers() + (start - LANES)  # Counted from the first bin, so the lowest key ends at -1.
    cuts = (((columns >> bins.copy_bits) + 1) << bins.shift) + node_feature.low
    ends_bin = ((columns & copy_mask) == copy_mask) & (columns >= -1)
    return consider_cuts(criterion, best_cuts, node_feature, from_column(sums, start), cuts, ends_bin)


@helper
def _fill(criterion: Criterion, node_feature: NodeFeature, bins: Bins, sums: LeftSums) -> None:
    """Fill `sums` with the histogram's running totals, followed by a vector of zero columns."""
    node = node_feature.node
    columns = node_feature.workspace.row_columns
    lanes = lane_numbers()
    copy = (lanes & ((1 << bins.copy_bits) - 1)) + LANES
    for start in range(0, node.n, LANES):
        above = load(node_feature.keys, start) - (node_feature.low + 1)
        has_bin = (above >= 0) & lanes_below(start, node.n)
        store(columns, start, select(has_bin, ((above >> bins.shift) << bins.copy_bits) + copy, lanes))
    fill_histogram(criterion, node, columns, sums, node_feature.workspace.histogram_pairs)
    if node_feature.limits.are_active:
        for column in range(0, sums.stride, LANES):
            store(sums.cells, ROW_COUNT * sums.stride + column, 0.0)
        for row in range(node.n):
            sums.cells[ROW_COUNT * sums.stride + columns[row]] += 1
    for channel in range(first_channel(node_feature), node.n_channels):
        accumulate(offset(sums.cells, channel * sums.stride), bins.n_columns, 0.0)


@helper
def _search_coarse_bins(
    criterion: Criterion, best_cuts: BestCuts, node_feature: NodeFeature, bins: Bins, sums: LeftSums
) -> BestCuts:
    """Score the cuts after the bins whose bound reaches the best gain so far, and then the cuts inside them."""
    node = node_feature.node
    workspace = node_feature.workspace
    best = highest(best_cuts.gains)
    store(workspace.bounds, 0, best)  # The lowest key has no cut before it, and so no bound.
    for start in range(LANES, bins.n_columns, LANES):
        bounds = gain_bounds(criterion, node, from_column(sums, start - 1), from_column(sums, start))
        store(workspace.bounds, start, with_rounding(node, bounds))
    any_is_promising = False
    for start in range(0, bins.n_columns, LANES):
        if bits_of(load(workspace.bounds, start) >= best):
            best_cuts = _consider_bins(criterion, best_cuts, node_feature, bins, sums, start)
            any_is_promising |= start > 0
    if not any_is_promising:
        return best_cuts
    return _look_inside_bins(criterion, best_cuts, node_feature, bins, sums)


@helper
def _look_inside_bins(
    criterion: Criterion, best_cuts: BestCuts, node_feature: NodeFeature, bins: Bins, sums: LeftSums
) -> BestCuts:
    """Update `best_cuts` with the cuts inside the bins that could still hold the best cut."""
    node = node_feature.node
    workspace = node_feature.workspace
    best = highest(best_cuts.gains)
    first = splat(np.int32(bins.n_columns))
    last = splat(np.int32(0))
    for start in range(LANES, bins.n_columns, LANES):
        is_promising = load(workspace.bounds, start) >= best
        columns = lane_numbers() + start
        store(workspace.is_promising, start, convert(select(is_promising, 1, 0), np.int32))
        first, last = select(is_promising, min(first, columns), first), select(is_promising, columns, last)
    first_column, last_column = lowest(first), highest(last)
    if first_column > last_column:
        return best_cuts

    # The first LANES columns hold the lowest key, which has no cut inside it, and the padding past the last row.
    store(workspace.is_promising, 0, 0)
    n_items = 0
    for start in range(0, node.n, LANES):
        columns = load(workspace.row_columns, start)
        if bits_of((columns >= first_column) & (columns <= last_column)):
            for row in range(start, start + LANES):
                workspace.items[n_items] = row
                n_items += workspace.is_promising[workspace.row_columns[row]]
    for i in range(n_items):
        workspace.items[i] = make_item(as_int(node_feature.keys[workspace.items[i]]), workspace.items[i])
    sort(workspace.items, n_items, PAYLOAD_BITS)

    # The first item of each promising bin brings in all the bins since the previous promising one, in bulk.
    previous = bins.n_columns  # A column of zeros.
    for i in range(n_items):
        column = workspace.row_columns[item_payload(workspace.items[i])]
        workspace.bulk_from[i] = select(column == previous, column - 1, previous)
        workspace.bulk_to[i] = column - 1
        previous = column
    return scan_items(criterion, best_cuts, node_feature, n_items, sums)
