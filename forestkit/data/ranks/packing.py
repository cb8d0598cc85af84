"""Storing dense ranks: each in as few bytes as it needs and, in a tall table, the ranks of a row side by side."""

from collections.abc import Iterable

import numpy as np

from forestkit.compiled.buffers import Bytes, Floats, Ints, Longs, Records, as_buffers, offset
from forestkit.compiled.jit import as_int, kernel
from forestkit.compiled.vectors import bit_length
from forestkit.data.ranks.arrays import NO_VALUES
from forestkit.threads import run_on_threads

_CACHE_BYTES = 1 << 20  # Ranks up to this size stay in the cache however they are arranged, and are not interleaved.
# About the bytes of a row that are interleaved together. Each group of columns needs a temporary copy.
_GROUP_BYTES = 256
_TILE_ROWS = 128  # The rows of a tile stay in the cache while each of its columns is copied.
_ROWS_PER_TASK = 64 * _TILE_ROWS  # Enough work to hide a call from Python.


@kernel
def reserve(columns: Records, n_columns: int, n_rows: int, max_values: int, used: Longs) -> None:
    """Assign each column its space in the packed ranks and, if it keeps its values, in the kept values.

    `used[0]` counts the bytes of ranks reserved so far, and `used[1]` the values.
    """
    columns, used = as_buffers((columns, used))
    for index in range(n_columns):
        column = columns[index]
        column.start = used[0]
        column.first_value = NO_VALUES
        column.step = column.width = (bit_length((column.n_ranks - 1) | 1) + 7) >> 3
        used[0] += n_rows * column.width
        if column.is_categorical or column.n_ranks <= max_values:
            column.first_value = used[1]
            used[1] += column.n_ranks


@kernel
def pack(
    ranks: Ints, values: Floats, stride: int, n_rows: int, columns: Records, n_columns: int, packed: Bytes, kept: Floats
) -> None:
    """Copy a batch's ranks and values, whose columns lie `stride` apart, to the space that `reserve` assigned."""
    ranks, values, columns, packed, kept = as_buffers((ranks, values, columns, packed, kept))
    for index in range(n_columns):
        column = columns[index]
        column_ranks = offset(ranks, index * stride)
        column_values = offset(values, index * stride)
        width = as_int(column.width)
        column_kept = offset(kept, max(column.first_value, 0))
        for byte in range(width):
            target = offset(packed, column.start + byte)
            for row in range(n_rows):
                target[row * width] = column_ranks[row] >> 8 * byte
        for rank in range(column.n_ranks * (column.first_value != NO_VALUES)):
            column_kept[rank] = column_values[rank]


def interleave(packed: np.ndarray, columns: np.ndarray, n_rows: int, n_threads: int) -> None:
    """Rearrange a tall table's packed ranks in place to lie row by row, and update `columns` to match.

    A small node's rows lie far apart, so if ranks are stored column by column, each one is a cache miss.
    """
    row_bytes = int(columns["width"].sum())
    if len(packed) <= _CACHE_BYTES or n_rows < 2 * row_bytes:
        return
    order = columns["start"].argsort()
    n_groups = -(-row_bytes // _GROUP_BYTES)
    bytes_before = columns["start"][order] // n_rows  # In one row, before each column.
    groups = bytes_before * n_groups // row_bytes
    for indices in np.split(order, np.flatnonzero(np.diff(groups)) + 1):
        columns[indices] = _interleave_group(packed, columns[indices], n_rows, n_threads)


def _interleave_group(packed: np.ndarray, group: np.ndarray, n_rows: int, n_threads: int) -> np.ndarray:
    """Interleave columns that are adjacent in `packed`, and return their updated records."""
    start = group["start"][0]
    widths = group["width"].astype(np.int64)
    by_row = packed[start : start + n_rows * widths.sum()]
    by_column = by_row.copy()

    def move(firsts: Iterable[int]) -> None:
        for first in firsts:
            _transpose(by_column, by_row, widths, len(widths), n_rows, first, min(first + _ROWS_PER_TASK, n_rows))

    run_on_threads(move, range(0, n_rows, _ROWS_PER_TASK), n_threads)
    group["start"] = start + widths.cumsum() - widths
    group["step"] = widths.sum()
    return group


@kernel
def _transpose(
    by_column: Bytes, by_row: Bytes, widths: Longs, n_columns: int, n_rows: int, first: int, stop: int
) -> None:
    """Copy the ranks of the rows from `first` to `stop` from column-major to row-major order."""
    by_column, by_row, widths = as_buffers((by_column, by_row, widths))
    step = 0
    for column in range(n_columns):
        step += widths[column]
    for tile in range(first, stop, _TILE_ROWS):
        first_byte = 0
        for column in range(n_columns):
            width = widths[column]
            for byte in range(width):
                source = offset(by_column, first_byte * n_rows + tile * width + byte)
                target = offset(by_row, tile * step + first_byte + byte)
                for row in range(min(_TILE_ROWS, stop - tile)):
                    target[row * step] = source[row * width]
            first_byte += width
