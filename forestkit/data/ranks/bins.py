"""Coarser ranks, for boosted trees: each number stands for the nearest of a few hundred of its column's values.

A threshold lies midway between two such values, so it divides the numbers themselves as it does their bins.
"""

from typing import NamedTuple

import numpy as np

from forestkit.compiled.buffers import Bytes, Ints, Records, as_buffers, offset, read_only, viewed_as
from forestkit.compiled.jit import kernel
from forestkit.data.matrix.parts import sample_rows
from forestkit.data.ranks.arrays import DenseRanks, Ranks
from forestkit.threads import map_on_threads

ALL_ROWS = 0  # The bin that belongs to no column.
COLUMNS_AT_ONCE = 4  # A row of `Bins.by_row` has a multiple of this many. The spare ones have a bin each.

_BINS_OF_ALL_COLUMNS = (1 << 16) - COLUMNS_AT_ONCE  # A bin's number takes two bytes.
_MAX_BINS = 256  # Of one column of numbers.
_MIN_BINS = 32
_ROWS_PER_BIN = 20  # In the sample that gives the quantiles.
_ROWS_PER_TASK = 1 << 12


class Bins(NamedTuple):
    ranks: DenseRanks  # Two bytes each, column by column. A column's `first_value` is also the number of its first bin.
    by_row: np.ndarray  # For each row, the number of its bin in each column.


def _bins_per_column(columns: np.ndarray) -> int:
    """For the columns of numbers. Each level of a category keeps a bin of its own."""
    is_category = columns["is_categorical"]
    n_spare = _BINS_OF_ALL_COLUMNS - int(columns["n_ranks"][is_category].sum())
    return min(n_spare // max(int(np.count_nonzero(~is_category)), 1), _MAX_BINS)


def can_be_binned(ranks: Ranks) -> bool:
    """False for a sparse table, and for one of thousands of columns or tens of thousands of levels."""
    return isinstance(ranks, DenseRanks) and _bins_per_column(ranks.columns) >= _MIN_BINS


def make_bins(ranks: Ranks, matrix: np.ndarray, n_threads: int) -> Bins:
    """The ranks must have kept all their values."""
    columns = ranks.columns.copy()
    n_bins = _bins_per_column(columns)
    sample = matrix[sample_rows(len(matrix), _ROWS_PER_BIN * n_bins)]
    bin_by_value = np.empty(len(ranks.values), np.int32)
    kept = []
    for index, (first, n_ranks, has_missing) in enumerate(columns[["first_value", "n_ranks", "has_missing"]].tolist()):
        values = ranks.values[first : first + n_ranks]
        chosen, ends = np.arange(n_ranks), np.arange(1, n_ranks)
        if n_ranks > n_bins and not columns["is_categorical"][index]:
            chosen = _choose_ranks(values, int(has_missing), sample[:, index], n_bins)
            middles = values[chosen[:-1]] / 2 + values[chosen[1:]] / 2
            ends = (np.searchsorted(values[1:], middles, "right") + 1).clip(chosen[:-1] + 1, chosen[1:])
        sizes = np.diff(ends, prepend=0, append=n_ranks)
        bin_by_value[first : first + n_ranks] = np.repeat(np.arange(len(chosen)), sizes)
        kept.append(values[chosen])

    n_rows, n_columns = matrix.shape
    columns["n_ranks"] = [len(values) for values in kept]
    columns["first_value"] = ALL_ROWS + 1 + columns["n_ranks"].cumsum() - columns["n_ranks"]
    columns["width"] = columns["step"] = 2
    columns["start"] = 2 * n_rows * np.arange(n_columns)
    n_padding = -n_columns % COLUMNS_AT_ONCE
    values = np.concatenate([[0.0], *kept, np.zeros(n_padding)])
    by_column, by_row = np.zeros(2 * matrix.size + 3, np.uint8), np.empty((n_rows, n_columns + n_padding), np.uint16)
    by_row[:, n_columns:] = np.arange(len(values) - n_padding, len(values))
    exact = read_only(ranks.columns), read_only(ranks.ranks)

    def write(first: int) -> None:
        stop = min(first + _ROWS_PER_TASK, n_rows)
        _write_bins(*exact, bin_by_value, columns, n_columns, first, stop, by_column, by_row, by_row.shape[1])

    map_on_threads(write, range(0, n_rows, _ROWS_PER_TASK), n_threads)
    return Bins(DenseRanks(n_rows, columns, values, by_column), by_row)


def _choose_ranks(values: np.ndarray, n_missing: int, cells: np.ndarray, n_bins: int) -> np.ndarray:
    """The ranks that stand for the bins. Half are quantiles of the cells, and the rest give a long tail its share."""
    present = values[n_missing:]
    cells = np.sort(cells[~np.isnan(cells)])
    quantiles = cells[np.linspace(0, len(cells) - 1, min(n_bins // 2, len(cells))).astype(np.intp)]
    fractions = np.linspace(0, 1, n_bins // 4)
    by_value = np.searchsorted(present[:-1], [*quantiles, *(present[0] * (1 - fractions) + present[-1] * fractions)])
    by_rank = (fractions * (len(present) - 1)).astype(np.intp)
    return np.unique(np.concatenate([[0], by_value + n_missing, by_rank + n_missing]))


@kernel
def _write_bins(
    exact_columns: Records,
    exact: Bytes,
    bin_by_value: Ints,
    columns: Records,
    n_columns: int,
    first: int,
    stop: int,
    by_column: Bytes,
    by_row: Ints,
    row_step: int,
) -> None:
    exact_columns, exact, bin_by_value, columns, by_column, by_row = as_buffers(
        (exact_columns, exact, bin_by_value, columns, by_column, by_row)
    )
    for index in range(n_columns):
        old, new = exact_columns[index], columns[index]
        bins = offset(bin_by_value, old.first_value)
        own = viewed_as(offset(by_column, new.start), np.uint16)
        for row in range(first, stop):
            rank = 0
            for byte in range(old.width):
                rank |= exact[old.start + row * old.step + byte] << 8 * byte
            own[row] = bins[rank]
            by_row[row * row_step + index] = new.first_value + bins[rank]
