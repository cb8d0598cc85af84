"""Ranking the columns of a dense matrix: by counting if they hold integers in a short range, or else by sorting."""

import threading
from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, Longs, Records, as_buffers, offset
from forestkit.compiled.jit import as_int, helper, kernel
from forestkit.compiled.vectors import bit_length, reinterpret
from forestkit.data.matrix.blocks import Window, copy_window, scramble, source_of
from forestkit.data.ranks.arrays import COLUMN, DenseRanks, set_ranges
from forestkit.data.ranks.packing import interleave, pack, reserve
from forestkit.threads import map_on_threads, run_on_threads

_ROWS_PER_VALUE = 16  # A column with fewer rows for each distinct value does not keep its values, to save memory.
_CELLS_PER_BATCH = 1 << 19  # Enough to hide the calls from Python, and few enough to stay in the cache.
_CELLS_PER_THREAD = 1 << 15  # Less work than this takes less time than waking a thread.
_MIN_PARTS = 4  # Dividing a column by its values about doubles the work of sorting it, so fewer parts gain nothing.
_SAMPLES_PER_PART = 200  # The cells from which a thread's range of values is chosen. More make the ranges more even.
_SPARE_SPAN = 256  # Counting may span this many more integers than there are rows.
_MAX_COUNTED = 2.0**52  # Only integers below this are counted: their differences are exact as floats.
_BEYOND_COUNTED = 1 << 62  # Neutral in a minimum of counted integers, as its negative is in a maximum.


class _Batch(NamedTuple):
    """The workspace for ranking a few columns. `cells`, `ranks` and `values` are `(n_columns, stride)`."""

    n_rows: int
    stride: int
    cells: Floats  # The input, by row.
    ranks: Ints  # The output: each row's rank.
    values: Floats  # The output: each rank's value.
    counts: Ints  # Scratch for `_count_integers`, for one column at a time.
    items: Longs  # `(n_columns, n_rows)`: the integers that `_rank_by_sorting` sorts.


def _allocate_batch(n_rows: int, n_columns: int, max_codes: int) -> _Batch:
    # An odd multiple of 8, with some padding: at a power of two, the columns would compete for the same cache sets.
    stride = (max(n_rows, max_codes) + 64) // 32 * 32 + 8
    return _Batch(
        n_rows=n_rows,
        stride=stride,
        cells=np.empty((n_columns, stride), np.float64),
        ranks=np.empty((n_columns, stride), np.int32),
        values=np.empty((n_columns, stride), np.float64),
        counts=np.empty(n_rows + _SPARE_SPAN + 2, np.int32),
        items=np.empty((n_columns, n_rows), np.int64),
    )


def rank_dense(matrix: np.ndarray, n_codes: np.ndarray, n_threads: int, keeps_distinct_values: bool) -> DenseRanks:
    """The ranks of a dense matrix. Raises InfiniteValue if it holds an infinity.

    `n_codes` gives the number of codes in each categorical column, and 0 for the others. With `keeps_distinct_values`,
    even the columns with many distinct values keep them.
    """
    n_rows, n_columns = matrix.shape
    source = source_of(matrix)
    columns = np.zeros(n_columns, COLUMN)
    columns["is_categorical"] = n_codes > 0
    columns["n_ranks"] = n_codes
    n_threads = max(1, min(n_threads, matrix.size // _CELLS_PER_THREAD))
    n_parts = n_threads // n_columns  # Spare threads share the sorting of a column.
    batch_size = min(max(2, _CELLS_PER_BATCH // n_rows), -(-n_columns // n_threads))
    max_values = n_rows if keeps_distinct_values else n_rows // _ROWS_PER_VALUE
    # Sized for the worst case: four bytes for each rank, and three spare. Pages that are never written take no memory.
    ranks = np.empty(4 * matrix.size + 3, np.uint8)
    values = np.zeros(max_values * n_columns + n_codes.sum() + 1)
    used = np.zeros(2, np.int64)  # The bytes of `ranks` and the items of `values` that are reserved so far.
    lock = threading.Lock()

    def rank_batches(firsts: Iterable[int]) -> None:
        batch = _allocate_batch(n_rows, batch_size, int(n_codes.max()))
        for first in firsts:
            part = columns[first : first + batch_size]
            _rank_batch(batch, source, first, part, n_parts)
            set_ranges(part, batch.values.ravel(), np.arange(len(part)) * batch.stride)
            with lock:
                reserve(part, len(part), n_rows, max_values, used)
            pack(batch.ranks, batch.values, batch.stride, n_rows, part, len(part), ranks, values)

    run_on_threads(rank_batches, range(0, n_columns, batch_size), n_threads)
    interleave(ranks[: used[0]], columns, n_rows, n_threads)
    return DenseRanks(n_rows, columns, values[: used[1] + 1], ranks[: used[0] + 3])


def rank_vector(cells: np.ndarray, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
    """The rank of each cell, and the value of each rank, which is -inf for NaN."""
    batch = _allocate_batch(len(cells), 1, 0)
    column = np.zeros(1, COLUMN)
    _rank_batch(batch, source_of(cells[:, None]), 0, column, min(n_threads, len(cells) // _CELLS_PER_THREAD))
    batch.values[0, 0] = -np.inf if column["has_missing"][0] else batch.values[0, 0]
    return batch.ranks[0], batch.values[0]


def _rank_batch(batch: _Batch, source: Any, first: int, columns: np.ndarray, n_threads: int) -> None:
    """Rank the columns from index `first` into `batch`. `n_ranks == 0` marks a column that is not yet ranked."""
    copy_window(source, Window(0, batch.n_rows, first, len(columns)), batch.cells, batch.stride)
    _rank_by_counting(batch, columns, len(columns))
    unranked = np.flatnonzero(columns["n_ranks"] == 0)
    if n_threads >= _MIN_PARTS:
        for index in unranked:
            cells = batch.cells[index, : batch.n_rows]
            columns["n_ranks"][index] = _rank_in_parts(cells, batch.ranks[index], batch.values[index], n_threads)
    elif len(unranked):
        _rank_by_sorting(batch, columns, unranked, batch.items[: len(unranked)])


def _rank_in_parts(cells: np.ndarray, ranks: np.ndarray, values: np.ndarray, n_threads: int) -> int:
    """Fill `ranks` and `values` for one column, and return the number of ranks. Each thread takes a range of values."""
    sample = np.sort(cells[:: max(1, len(cells) // (_SAMPLES_PER_PART * n_threads))])
    lows = np.unique([-np.inf, *sample[np.arange(1, n_threads) * len(sample) // n_threads]])

    def rank_part(bounds: tuple[float, float]) -> tuple[np.ndarray, _Batch, int]:
        rows = np.flatnonzero((bounds[0] <= cells) & (cells < bounds[1]))
        batch = _allocate_batch(len(rows), 1, 0)
        column = np.zeros(1, COLUMN)
        if len(rows):
            cells.take(rows, out=batch.cells[0, : len(rows)], mode="clip")  # The default mode would copy twice.
            _rank_by_sorting(batch, column, np.zeros(1, np.int64), batch.items)
        return rows, batch, int(column["n_ranks"][0])

    parts = map_on_threads(rank_part, list(pairwise([*lows, np.inf])), n_threads)
    firsts = [0, *accumulate(n_ranks for _, _, n_ranks in parts)]

    def join(index: int) -> None:
        rows, batch, n_ranks = parts[index]
        ranks[rows] = batch.ranks[0, : len(rows)] + firsts[index]
        values[firsts[index] : firsts[index + 1]] = batch.values[0, :n_ranks]

    map_on_threads(join, range(len(parts)), n_threads)
    return firsts[-1]


@kernel
def _rank_by_counting(batch: _Batch, columns: Records, n_columns: int) -> None:
    """Rank the categories, and the columns of integers in a short range. In every column, NaN becomes -inf."""
    batch, columns = as_buffers((batch, columns))
    for index in range(n_columns):
        column = columns[index]
        start = index * batch.stride
        cells = offset(batch.cells, start)
        ranks = offset(batch.ranks, start)
        values = offset(batch.values, start)
        checksum = np.uint64(0)
        for row in range(batch.n_rows):
            checksum += scramble(cells[row], row)
        column.checksum = checksum
        if column.is_categorical:
            for row in range(batch.n_rows):
                ranks[row] = cells[row]
            for code in range(column.n_ranks):
                values[code] = code
            continue
        # The range is found in integers, since LLVM vectorises their minimum and maximum but not those of floats.
        low = as_int(_BEYOND_COUNTED)
        high = as_int(-_BEYOND_COUNTED)
        has_missing = 0
        has_non_integer = 0
        for row in range(batch.n_rows):
            cell = cells[row]
            is_small = abs(cell) < _MAX_COUNTED
            whole = as_int(cell if is_small else 0.0)
            low = min(low, whole if is_small else _BEYOND_COUNTED)
            high = max(high, whole if is_small else -_BEYOND_COUNTED)
            has_missing |= cell != cell
            has_non_integer |= (whole != cell) & (cell == cell)
            cells[row] = cell if cell == cell else -np.inf
        column.has_missing = has_missing != 0
        if has_non_integer == 0 and low <= high < low + batch.n_rows + _SPARE_SPAN:
            column.n_ranks = _count_integers(cells, batch.n_rows, low - 1, high, batch.counts, ranks, values)


@helper
def _count_integers(cells: Floats, n: int, base: int, high: int, counts: Ints, ranks: Ints, values: Floats) -> int:
    """Fill `ranks` and `values` for a column of integers up to `high`, and return the number of ranks.

    `base` is one below the lowest value, and stands for the missing values.
    """
    for row in range(n):
        ranks[row] = max(cells[row] - base, 0.0)
    for integer in range(high - base + 1):
        counts[integer] = 0
    for row in range(n):
        counts[ranks[row]] = 1
    n_ranks = 0
    for integer in range(high - base + 1):
        values[n_ranks] = base + integer
        is_present = counts[integer]
        counts[integer] = n_ranks  # From here on, the integer's rank.
        n_ranks += is_present
    for row in range(n):
        ranks[row] = counts[ranks[row]]
    return n_ranks


def _rank_by_sorting(batch: _Batch, columns: np.ndarray, indices: np.ndarray, items: np.ndarray) -> None:
    """Rank the batch's columns at `indices` by sorting.

    NumPy's `sort` of integers is several times faster than its `argsort`, so each row's index is packed below its
    value's sort key. That may drop the key's low bits. If more than a few values are then out of order, the column
    falls back to `argsort`.
    """
    _make_items(batch, indices, len(indices), items)
    items.sort(axis=1)
    _rank_in_order(batch, columns, indices, len(indices), items)
    if len(crowded := indices[columns["n_ranks"][indices] == 0]):
        _rank_in_order(batch, columns, crowded, len(crowded), batch.cells[crowded, : batch.n_rows].argsort(axis=1))


@helper
def _sort_key(cell: float) -> int:
    """An integer with the same order as the floats, halved so that the difference of two keys does not overflow."""
    bits = reinterpret(cell, np.int64)
    return (bits ^ (bits >> 63 & 0x7FFF_FFFF_FFFF_FFFF)) >> 1


@kernel
def _make_items(batch: _Batch, indices: Longs, n_columns: int, items: Longs) -> None:
    """Pack each cell's sort key above its row index, dropping as many low bits of the key as 63 bits require."""
    batch, indices, items = as_buffers((batch, indices, items))
    row_bits = bit_length(batch.n_rows)
    for i in range(n_columns):
        cells = offset(batch.cells, indices[i] * batch.stride)
        column_items = offset(items, i * batch.n_rows)
        low = high = _sort_key(cells[0])
        for row in range(batch.n_rows):
            low, high = min(low, _sort_key(cells[row])), max(high, _sort_key(cells[row]))
        shift = max(bit_length(high - low) + row_bits - 63, 0)
        for row in range(batch.n_rows):
            column_items[row] = (_sort_key(cells[row]) - low) >> shift << row_bits | row


@kernel
def _rank_in_order(batch: _Batch, columns: Records, indices: Longs, n_columns: int, items: Longs) -> None:
    """Rank columns from their nearly sorted items. A column that is too far out of order keeps `n_ranks == 0`."""
    batch, columns, indices, items = as_buffers((batch, columns, indices, items))
    for i in range(n_columns):
        start = indices[i] * batch.stride
        order = offset(items, i * batch.n_rows)
        cells = offset(batch.cells, start)
        ranks = offset(batch.ranks, start)
        values = offset(batch.values, start)
        # The values are fetched in a loop of their own, so that no other step waits for the cache misses.
        for position in range(batch.n_rows):
            order[position] &= (1 << bit_length(batch.n_rows)) - 1
            values[position] = cells[order[position]]
        if not _finish_sorting(values, order, batch.n_rows):
            continue
        rank = 0
        previous = values[0]
        for position in range(batch.n_rows):
            value = values[position]
            rank += value != previous
            values[rank] = value
            ranks[order[position]] = rank
            previous = value
        columns[indices[i]].n_ranks = rank + 1


@helper
def _finish_sorting(values: Floats, order: Longs, n: int) -> bool:
    """Sort `values` by insertion, and `order` along with them. Gives up and returns False after about `n` moves."""
    n_moves = 0
    for first in range(1, n):
        position = first
        while position > 0 and values[position] < values[position - 1]:
            values[position], values[position - 1] = values[position - 1], values[position]
            order[position], order[position - 1] = order[position - 1], order[position]
            position -= 1
            n_moves += 1
        if n_moves > n:
            return False
    return True
