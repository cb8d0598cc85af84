"""Rows that are copies of each other, as a join or oversampling leaves them.

A row whose copy is in the training rows is not unseen, so samples and folds keep copies together. In a table of a few
discrete columns rows also repeat by nature, and new rows will repeat them too. The two differ in their neighbours:
where rows coincide by chance, many more differ only a little.
"""

from typing import Any

import numpy as np

from forestkit.compiled.buffers import Ints, Longs, as_buffers
from forestkit.compiled.jit import kernel
from forestkit.data.blocks import Matrix, add_row_hashes, source_of

_LEAST_SHARE = 0.02  # Of surplus rows. Fewer flatter no score by more than its noise.
_N_PARTS = 4  # Neighbours agree in all but one of this many parts of the columns.
_MEASURED, _IGNORED = _N_PARTS, _N_PARTS + 1  # Parts for the columns that neighbours must share, and need not.
_FEWEST_MEASURED_VALUES = 100
_NEIGHBOURS_PER_REPEAT = 0.8  # Rows that have a neighbour, for each that is repeated, from which repeats are natural.
_PAIRS_IN_SAMPLE = 12  # So many pairs of copies are expected in the first look, if the table has the least share.


def find_copies(matrix: Matrix, columns: np.ndarray, y: np.ndarray) -> np.ndarray | None:
    """For each row, the number of its distinct row in the order of appearance. None if the table has no copies.

    `columns` are the records of the matrix's ranks.
    """
    n_rows, n_values, is_categorical = len(y), columns["n_ranks"], columns["is_categorical"]
    if n_values[~is_categorical].max(initial=0) > (1 - _LEAST_SHARE) * n_rows + 1 or not _sample_repeats(matrix, y):
        return None
    parts = np.cumsum(n_values > 1).astype(np.int32) % _N_PARTS
    by_part = _hash_rows(matrix, parts, _N_PARTS)
    numbers, firsts, counts = _number_distinct(by_part.sum(axis=0) + _hash_targets(y))
    if len(firsts) > (1 - _LEAST_SHARE) * n_rows:
        return None
    # A column that tells most rows apart is a measurement, unless it has levels: then it may be the key of a panel.
    tells_apart = 2 * n_values > len(firsts)
    parts[tells_apart & (n_values >= _FEWEST_MEASURED_VALUES)] = _MEASURED
    parts[tells_apart & is_categorical] = _IGNORED
    by_part = _hash_rows(matrix[firsts], parts, _IGNORED + 1)[:_IGNORED] if tells_apart.any() else by_part[:, firsts]
    whole, has_neighbour = by_part.sum(axis=0), np.zeros(len(firsts), bool)
    for part in range(_N_PARTS):
        neighbourhoods, _, sizes = _number_distinct(whole - by_part[part])
        has_neighbour |= sizes[neighbourhoods] > 1
        if np.count_nonzero(has_neighbour) >= _NEIGHBOURS_PER_REPEAT * np.count_nonzero(counts > 1):
            return None
    return numbers


def _sample_repeats(matrix: Matrix, y: np.ndarray) -> bool:
    """A first look, which spares most large tables the full one."""
    n_sampled = int((_PAIRS_IN_SAMPLE * len(y) / _LEAST_SHARE) ** 0.5)
    if 4 * n_sampled > len(y):
        return True
    rows = np.sort(np.random.default_rng(0).choice(len(y), n_sampled, replace=False))
    hashes = _hash_rows(matrix[rows], np.zeros(matrix.shape[1], np.int32), 1)[0] + _hash_targets(y[rows])
    return n_sampled - len(_number_distinct(hashes)[1]) >= _PAIRS_IN_SAMPLE / 4


def _hash_targets(y: np.ndarray) -> np.ndarray:
    # The factor keeps a target from cancelling a feature that equals it.
    return _hash_rows(y.astype(np.float64), np.zeros(y.shape[1], np.int32), 1)[0] * np.uint64(0x9E3779B97F4A7C15)


def _hash_rows(matrix: Matrix, parts: np.ndarray, n_parts: int) -> np.ndarray:
    """Parts by rows: a hash of the row's cells in the columns of that part."""
    hashes = np.zeros((n_parts, matrix.shape[0]), np.uint64)
    _add_hashes(source_of(matrix), matrix.shape[0], matrix.shape[1], parts, hashes)
    return hashes


@kernel
def _add_hashes(source: Any, n_rows: int, n_columns: int, parts: Ints, hashes: Longs) -> None:
    source, parts, hashes = as_buffers((source, parts, hashes))
    add_row_hashes(source, n_rows, n_columns, parts, hashes)


def _number_distinct(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each hash's number in the order of appearance, and for each number its first place and its count."""
    table, (numbers, firsts) = np.zeros(2 << len(hashes).bit_length(), np.int32), np.empty((2, len(hashes)), np.int64)
    n_distinct = _look_up(hashes.view(np.int64), len(hashes), table, len(table) - 1, numbers, firsts)
    return numbers, firsts[:n_distinct], np.bincount(numbers)


@kernel
def _look_up(hashes: Longs, n_hashes: int, table: Ints, mask: int, numbers: Longs, firsts: Longs) -> int:
    """By a hash table with linear probing, which is several times faster than `numpy.unique`. 0 marks a free slot."""
    hashes, table, numbers, firsts = as_buffers((hashes, table, numbers, firsts))
    n_distinct = 0
    for place in range(n_hashes):
        slot = hashes[place] >> 32 & mask
        while table[slot] != 0 and hashes[firsts[table[slot] - 1]] != hashes[place]:
            slot = (slot + 1) & mask
        if table[slot] == 0:
            firsts[n_distinct] = place
            n_distinct += 1
            table[slot] = n_distinct
        numbers[place] = table[slot] - 1
    return n_distinct
