"""Ranking the columns of a dense matrix: by counting if they hold integers in a short range, or else by sorting."""

import threading
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, Longs, Records, as_buffers, offset
from forestkit.compiled.jit import as_int, helper, kernel
from forestkit.compiled.vectors import bit_length, reinterpret
from forestkit.data.blocks import Window, copy_window, scramble, source_of
from forestkit.data.ranks.arrays import COLUMN, DenseRanks
from forestkit.data.ranks.packing import interleave, pack, reserve
from forestkit.threads import run_on_threads

_ROWS_PER_VALUE = 16  # A column with fewer does not keep its values.
_CELLS_PER_BATCH = 1 << 19  # Enough to hide the calls from Python, and few enough to stay in the cache.
_CELLS_PER_THREAD = 1 << 15  # Less work than this takes less time than waking a thread.
_SPARE_SPAN = 256  # Counting may span this many more integers than there are rows.


class _Batch(NamedTuple):
    """Some columns on their way to ranks. The arrays hold one column after another, each `stride` long."""

    n_rows: int
    stride: int
    cells: Floats
    ranks: Ints
    values: Floats
    counts: Ints
    items: Longs


def _allocate_batch(n_rows: int, n_columns: int, max_codes: int) -> _Batch:
    stride = (max(n_rows, max_codes) + 64) // 32 * 32 + 8  # No power of two, for the cache's sake.
    cells, ranks, values = (np.empty((n_columns, stride), kind) for kind in (np.float64, np.int32, np.float64))
    counts = np.empty(n_rows + _SPARE_SPAN + 2, np.int32)
    items = np.empty((n_columns, n_rows), np.int64)
    return _Batch(n_rows, stride, cells, ranks, values, counts, items)


def rank_dense(matrix: np.ndarray, n_codes: np.ndarray, n_threads: int, keeps_all_values: bool) -> DenseRanks:
    """`n_codes` gives the number of codes in each categorical column, and 0 for the others."""
    n_rows, n_columns = matrix.shape
    source = source_of(matrix)
    columns = np.zeros(n_columns, COLUMN)
    columns["is_categorical"] = n_codes > 0
    columns["n_ranks"] = n_codes
    n_threads = max(1, min(n_threads, matrix.size // _CELLS_PER_THREAD))
    batch_size = min(max(2, _CELLS_PER_BATCH // n_rows), -(-n_columns // n_threads))
    max_values = n_rows if keeps_all_values else n_rows // _ROWS_PER_VALUE
    # Room for the worst case. Pages that are never written take no memory.
    ranks = np.empty(4 * matrix.size + 3, np.uint8)
    values = np.zeros(max_values * n_columns + n_codes.sum() + 1)
    used = np.zeros(2, np.int64)
    lock = threading.Lock()

    def rank_batches(firsts: Iterable[int]) -> None:
        batch = _allocate_batch(n_rows, batch_size, int(n_codes.max()))
        for first in firsts:
            part = columns[first : first + batch_size]
            _rank_batch(batch, source, first, part)
            with lock:
                reserve(part, len(part), n_rows, max_values, used)
            pack(batch.ranks, batch.values, batch.stride, n_rows, part, len(part), ranks, values)

    run_on_threads(rank_batches, range(0, n_columns, batch_size), n_threads)
    interleave(ranks[: used[0]], columns, n_rows, n_threads)
    return DenseRanks(n_rows, columns, values[: used[1] + 1], ranks[: used[0] + 3])


def rank_vector(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rank of each cell, and the value of each rank, which is -inf for NaN."""
    batch = _allocate_batch(len(cells), 1, 0)
    column = np.zeros(1, COLUMN)
    _rank_batch(batch, source_of(cells[:, None]), 0, column)
    batch.values[0, 0] = -np.inf if column["has_missing"][0] else batch.values[0, 0]
    return batch.ranks[0], batch.values[0]


def _rank_batch(batch: _Batch, source: Any, first: int, columns: np.ndarray) -> None:
    copy_window(source, Window(0, batch.n_rows, first, len(columns)), batch.cells, batch.stride)
    _rank_by_counting(batch, columns, len(columns))
    if len(unranked := np.flatnonzero(columns["n_ranks"] == 0)):
        _rank_by_sorting(batch, columns, unranked, batch.items[: len(unranked)])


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
        # Integers have a minimum and a maximum that vectorise, which floats do not.
        low = as_int(1 << 62)
        high = as_int(-1 << 62)
        missing = 0
        other = 0
        for row in range(batch.n_rows):
            cell = cells[row]
            small = abs(cell) < 2.0**52
            whole = as_int(cell if small else 0.0)
            low, high = min(low, whole if small else 1 << 62), max(high, whole if small else -1 << 62)
            missing |= cell != cell
            other |= (whole != cell) & (cell == cell)
            cells[row] = cell if cell == cell else -np.inf
        column.has_missing = missing != 0
        if other == 0 and low <= high < low + batch.n_rows + _SPARE_SPAN:
            column.n_ranks = _count_integers(cells, batch.n_rows, low - 1, high, batch.counts, ranks, values)


@helper
def _count_integers(cells: Floats, n: int, base: int, high: int, counts: Ints, ranks: Ints, values: Floats) -> int:
    """`base`, which is below every value, stands for the missing ones. Returns the number of ranks."""
    for row in range(n):
        ranks[row] = max(cells[row] - base, 0.0)
    for integer in range(high - base + 1):
        counts[integer] = 0
    for row in range(n):
        counts[ranks[row]] = 1
    n_ranks = 0
    for integer in range(high - base + 1):
        values[n_ranks] = base + integer
        counts[integer], n_ranks = n_ranks, n_ranks + counts[integer]
    for row in range(n):
        ranks[row] = counts[ranks[row]]
    return n_ranks


def _rank_by_sorting(batch: _Batch, columns: np.ndarray, indices: np.ndarray, items: np.ndarray) -> None:
    """NumPy sorts integers several times faster than it finds an order, so each row's number rides in its sort key.

    That cuts the values short. If it leaves more than a few out of order, the column is sorted in full.
    """
    _make_items(batch, indices, len(indices), items)
    items.sort(axis=1)
    _rank_in_order(batch, columns, indices, len(indices), items)
    if len(crowded := indices[columns["n_ranks"][indices] == 0]):
        _rank_in_order(batch, columns, crowded, len(crowded), batch.cells[crowded, : batch.n_rows].argsort(axis=1))


@helper
def _sort_key(cell: float) -> int:
    """Half of an integer that has the order of the floats, so that the difference of two does not overflow."""
    bits = reinterpret(cell, np.int64)
    return (bits ^ (bits >> 63 & 0x7FFF_FFFF_FFFF_FFFF)) >> 1


@kernel
def _make_items(batch: _Batch, indices: Longs, n_columns: int, items: Longs) -> None:
    batch, indices, items = as_buffers((batch, indices, items))
    row_bits = bit_length(batch.n_rows)
    for i in range(n_columns):
        cells = offset(batch.cells, indices[i] * batch.stride)
        own = offset(items, i * batch.n_rows)
        low = high = _sort_key(cells[0])
        for row in range(batch.n_rows):
            low, high = min(low, _sort_key(cells[row])), max(high, _sort_key(cells[row]))
        shift = max(bit_length(high - low) + row_bits - 63, 0)
        for row in range(batch.n_rows):
            own[row] = (_sort_key(cells[row]) - low) >> shift << row_bits | row


@kernel
def _rank_in_order(batch: _Batch, columns: Records, indices: Longs, n_columns: int, items: Longs) -> None:
    batch, columns, indices, items = as_buffers((batch, columns, indices, items))
    for i in range(n_columns):
        start = indices[i] * batch.stride
        order = offset(items, i * batch.n_rows)
        cells = offset(batch.cells, start)
        ranks = offset(batch.ranks, start)
        values = offset(batch.values, start)
        # Fetching first keeps the cache misses apart from the steps that depend on them.
        for place in range(batch.n_rows):
            order[place] &= (1 << bit_length(batch.n_rows)) - 1
            values[place] = cells[order[place]]
        if not _finish_sorting(values, order, batch.n_rows):
            continue
        rank = 0
        previous = values[0]
        for place in range(batch.n_rows):
            value = values[place]
            rank += value != previous
            values[rank] = value
            ranks[order[place]] = rank
            previous = value
        columns[indices[i]].n_ranks = rank + 1


@helper
def _finish_sorting(values: Floats, order: Longs, n: int) -> bool:
    """By insertion. It gives up, and returns False, after about `n` moves."""
    n_moves = 0
    for first in range(1, n):
        place = first
        while place > 0 and values[place] < values[place - 1]:
            values[place], values[place - 1] = values[place - 1], values[place]
            order[place], order[place - 1] = order[place - 1], order[place]
            place -= 1
            n_moves += 1
        if n_moves > n:
            return False
    return True
