"""The search for large nodes: sum the rows into bins of keys, and score the cuts between the bins.

If a bin holds several keys, the criterion bounds the gain of any cut inside it. Only the rows of the bins that could
still win are sorted and scanned, so the result is exact.
"""

from typing import NamedTuple

import numpy as np

from forestkit.compiled.buffers import onward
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
from forestkit.tree.criteria.protocol import ROW_COUNT, Criterion, Sums, from_column, gain_bounds, tally
from forestkit.tree.search.candidate import MOST_COLUMNS, Candidate, first_channel, offer_cuts
from forestkit.tree.search.leaders import Leaders, with_rounding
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
def choose_bins(candidate: Candidate, most_exact: int, most_coarse: int) -> Bins:
    """One key to a bin if there are `most_exact` at most, or else `most_coarse` bins at most."""
    n_cuts, shift, spread = candidate.high - candidate.low, 0, 0
    if n_cuts <= min(most_exact, MOST_COLUMNS):
        spare = bit_length(min(candidate.node.n // _ROWS_PER_COPY, MOST_COLUMNS // 2)) - bit_length(n_cuts)
        spread = min(max(spare, 0), 3)
    else:
        shift = bit_length(int((n_cuts - 1) / max(min(most_coarse, MOST_COLUMNS), 1)))
    return Bins(shift, spread, LANES + whole_vectors((((n_cuts - 1) >> shift) + 1) << spread))


@optional(needs="cut_gains", inline=False)
def search_histogram(criterion: Criterion, leaders: Leaders, candidate: Candidate, bins: Bins) -> Leaders:
    sums = Sums(candidate.scratch.histogram, bins.n_columns + LANES)
    _fill(criterion, candidate, bins, sums)
    copies = (1 << bins.spread) - 1
    for start in range(0, bins.n_columns, LANES):
        columns = lane_numbers() + (start - LANES)
        cuts = (((columns >> bins.spread) + 1) << bins.shift) + candidate.low
        ends_bin = ((columns & copies) == copies) & (columns >= -1)
        leaders = offer_cuts(criterion, leaders, candidate, from_column(sums, start), cuts, ends_bin)
    if bins.shift > 0:
        leaders = _look_inside_bins(criterion, leaders, candidate, bins, sums)
    return leaders


@helper
def _fill(criterion: Criterion, candidate: Candidate, bins: Bins, sums: Sums) -> None:
    """Leave the running totals in the columns, and zeros after them."""
    node, columns, lanes = candidate.node, candidate.scratch.columns, lane_numbers()
    copy = (lanes & ((1 << bins.spread) - 1)) + LANES
    for start in range(0, node.n, LANES):
        above = load(candidate.keys, start) - (candidate.low + 1)
        has_bin = (above >= 0) & lanes_below(start, node.n)
        store(columns, start, select(has_bin, ((above >> bins.shift) << bins.spread) + copy, lanes))
    tally(criterion, node, columns, sums, candidate.scratch.tallied)
    if candidate.limits.apply:
        for column in range(0, sums.stride, LANES):
            store(sums.cells, ROW_COUNT * sums.stride + column, 0.0)
        for row in range(node.n):
            sums.cells[ROW_COUNT * sums.stride + columns[row]] += 1
    for channel in range(first_channel(candidate), node.n_channels):
        accumulate(onward(sums.cells, channel * sums.stride), bins.n_columns, 0.0)


@helper
def _look_inside_bins(criterion: Criterion, leaders: Leaders, candidate: Candidate, bins: Bins, sums: Sums) -> Leaders:
    node, scratch = candidate.node, candidate.scratch
    best, first, last = highest(leaders.gains), splat(np.int32(bins.n_columns)), splat(np.int32(0))
    for start in range(LANES, bins.n_columns, LANES):
        bounds = gain_bounds(criterion, node, from_column(sums, start - 1), from_column(sums, start))
        contends, columns = with_rounding(node, bounds) >= best, lane_numbers() + start
        store(scratch.contends, start, convert(select(contends, 1, 0), np.int32))
        first, last = select(contends, min(first, columns), first), select(contends, columns, last)
    first_column, last_column = lowest(first), highest(last)
    if first_column > last_column:
        return leaders

    store(scratch.contends, 0, 0)  # The lowest key has no cut inside it. The places past the last row are there too.
    n_items = 0
    for start in range(0, node.n, LANES):
        columns = load(scratch.columns, start)
        if bits_of((columns >= first_column) & (columns <= last_column)):
            contends = gather(scratch.contends, scratch.columns, start) != 0
            items = convert(load(candidate.keys, start), np.int64) << POSITION_BITS | convert(
                lane_numbers() + start, np.int64
            )
            store(scratch.items, n_items, compress(items, contends))
            n_items += count_of(contends)
    sort(scratch.items, n_items, POSITION_BITS)

    previous = bins.n_columns  # A column of zeros.
    for i in range(n_items):
        column = scratch.columns[scratch.items[i] & POSITION_MASK]
        scratch.skipped_from[i], scratch.skipped_to[i] = select(column == previous, column - 1, previous), column - 1
        previous = column
    return scan_items(criterion, leaders, candidate, n_items, sums)
