"""The histograms of all features of a binned table, which a node keeps for its children.

Only the smaller child sums its rows, and the larger has what is left of its parent's histogram (Ke et al., 2017). Each
row's weight and weighted targets are first rounded to whole numbers, so the sums are exact in any order, and one
addition serves a weight and a target.
"""

import math
from typing import NamedTuple

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, Records, offset, prefetch, read_only, viewed_as, working_array
from forestkit.compiled.jit import as_int, helper, subroutine
from forestkit.compiled.vectors import LANES, load, reinterpret, store, whole_vectors
from forestkit.data.ranks.bins import ALL_ROWS, COLUMNS_AT_ONCE, Bins
from forestkit.tree.rows import Rows, output_count, targets_of

_SUM_BITS = 30  # A sum over all rows is below two to this power. The rest of an int32 allows for rounding up.
_EXPONENT_BITS = 0x7FF << 52  # Of a float64.
_TINY = 1e-280  # Keeps a unit above zero if every target is zero.
_ROWS_AHEAD = 8  # A row is fetched this many steps before it is summed.

_SCALE = np.dtype(
    [
        ("weight", "f8"),  # What 1 stands for in a sum of weights.
        ("target", "f8"),  # Likewise in a sum of weighted targets.
    ]
)


class KeptHistograms(NamedTuple):
    """A cell is a weight and then each output's weighted target, as int32. A histogram has a cell for each bin."""

    bins: Ints  # `Bins.by_row`.
    row_step: int
    row_cells: Ints  # A cell for each row id.
    scale: Records  # One _SCALE record.
    kept: Ints  # A histogram for each place on the stack of pending nodes.
    empty: Ints  # One more, which is all zero between calls.
    n_bins: int
    n_outputs: int | None


@helper
def cell_size(n_outputs: int | None) -> int:
    return 2 if n_outputs is None else whole_vectors(1 + output_count(n_outputs))


def allocate_histograms(bins: Bins, n_outputs: int | None, max_depth: int) -> KeptHistograms:
    n_rows, row_step = bins.by_row.shape
    size = cell_size(n_outputs)
    n_bins = whole_vectors(len(bins.ranks.values))
    return KeptHistograms(
        bins=read_only(bins.by_row),
        row_step=row_step,
        row_cells=working_array(n_rows * size, np.int32),
        scale=np.zeros(1, _SCALE),
        kept=working_array((max_depth + 2) * n_bins * size, np.int32),
        empty=working_array(n_bins * size, np.int32),
        n_bins=n_bins,
        n_outputs=n_outputs,
    )


@helper
def histogram_at(histograms: KeptHistograms, place: int) -> Ints:
    return offset(histograms.kept, place * histograms.n_bins * cell_size(histograms.n_outputs))


@helper
def _unit_for(total: float) -> float:
    """A power of two, in units of which the total has _SUM_BITS bits."""
    return reinterpret(reinterpret(total + _TINY, np.int64) & _EXPONENT_BITS, np.float64) / (1 << _SUM_BITS - 1)


@helper
def round_rows(histograms: KeptHistograms, rows: Rows, n: int) -> None:
    """Set the scale and the rows' cells, from a tree's `n` rows at its root. Each row weighs at least 1."""
    size = cell_size(histograms.n_outputs)
    weight = largest = 0.0
    for output in range(output_count(histograms.n_outputs)):
        targets = targets_of(rows, output)
        weight = magnitude = 0.0
        for row in range(n):
            weight += rows.weights[row]
            magnitude += abs(rows.weights[row] * targets[row])
        largest = max(largest, magnitude)
    scale = histograms.scale[0]
    scale.weight, scale.target = _unit_for(weight), _unit_for(largest)
    per_weight, per_target = 1 / scale.weight, 1 / scale.target
    for row in range(n):
        cell = offset(histograms.row_cells, rows.ids[row] * size)
        cell[0] = max(as_int(rows.weights[row] * per_weight + 0.5), 1)
        for output in range(output_count(histograms.n_outputs)):
            amount = rows.weights[row] * targets_of(rows, output)[row] * per_target
            cell[1 + output] = as_int(amount + math.copysign(0.5, amount))


@subroutine
def sum_rows(histograms: KeptHistograms, ids: Ints, n: int, n_columns: int) -> None:
    """Add these rows to the `empty` histogram: to ALL_ROWS, and to their bins in the first `n_columns` columns."""
    size = cell_size(histograms.n_outputs)
    cells, row_cells, step = histograms.empty, histograms.row_cells, histograms.row_step
    if histograms.n_outputs is None:
        # A cell is added as one int64. Its low half is the weight, which is positive and so never carries.
        pairs, row_pairs = viewed_as(cells, np.int64), viewed_as(row_cells, np.int64)
        total = 0
        for i in range(n):
            ahead = as_int(ids[i + _ROWS_AHEAD])
            prefetch(histograms.bins, ahead * n_columns)
            prefetch(row_pairs, ahead)
            pair, bins = row_pairs[ids[i]], offset(histograms.bins, ids[i] * step)
            total += pair
            for first in range(0, n_columns, COLUMNS_AT_ONCE):
                a, b, c, d = bins[first], bins[first + 1], bins[first + 2], bins[first + 3]
                pairs[a] += pair
                pairs[b] += pair
                pairs[c] += pair
                pairs[d] += pair
        pairs[ALL_ROWS] += total
        return
    for start in range(0, size, LANES):
        for i in range(n):
            prefetch(histograms.bins, ids[i + _ROWS_AHEAD] * n_columns)
            amounts, bins = load(row_cells, ids[i] * size + start), offset(histograms.bins, ids[i] * step)
            store(cells, ALL_ROWS * size + start, load(cells, ALL_ROWS * size + start) + amounts)
            for column in range(n_columns):
                store(cells, bins[column] * size + start, load(cells, bins[column] * size + start) + amounts)


@helper
def keep_sums(histograms: KeptHistograms, has_columns: bool, parent: int, summed: int, rest: int) -> None:
    """Move what `sum_rows` found to the place `summed`, and what that leaves of the `parent` to the place `rest`."""
    parent_cells = histogram_at(histograms, parent)
    summed_cells, rest_cells = histogram_at(histograms, summed), histogram_at(histograms, rest)
    for start in range(0, (histograms.n_bins if has_columns else 1) * cell_size(histograms.n_outputs), LANES):
        whole, part = load(parent_cells, start), load(histograms.empty, start)
        store(rest_cells, start, whole - part)
        store(summed_cells, start, part)
        store(histograms.empty, start, 0)


@helper
def write_means(histograms: KeptHistograms, cell: Ints, means: Floats) -> float:
    """Write each output's mean in a cell, and return the cell's weight."""
    weight = cell[0] * histograms.scale[0].weight
    for output in range(output_count(histograms.n_outputs)):
        means[output] = cell[1 + output] * histograms.scale[0].target / weight
    return weight
