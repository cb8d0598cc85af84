"""Rows that are copies of each other, as a join or oversampling leaves them.

A row whose copy is in the training rows is not unseen, so samples and folds keep copies together. In a table of a few
discrete columns rows also repeat by nature, and new rows will repeat them too. Two signs tell them apart:

- Where rows coincide by chance, many more are neighbours, which differ only a little.
- Chance gives smooth counts: it does not repeat many rows three times, and few two or four times.
"""

from typing import Any

import numpy as np
from scipy import sparse

from forestkit.compiled.buffers import Ints, Longs, as_buffers
from forestkit.compiled.jit import kernel
from forestkit.data.blocks import Matrix, add_row_hashes, source_of

_MIN_SHARE = 0.02  # Of surplus rows. Fewer flatter no score by more than its noise.
_N_PARTS = 4  # Neighbours agree in all but one of this many parts of the columns.
_MEASURED, _LABELS, _ROW_NUMBERS = range(_N_PARTS, _N_PARTS + 3)  # Parts for the columns that are in none of those.
_MANY_VALUES = 100
_MANY_ROWS = 30
# Distinct rows: to tell copies at all, and in a table of every combination.
_MIN_DISTINCT = 10
_MAX_IN_A_GRID = 1000
_SPARSE_GRID = 5  # The median gap between a column's values over the least, from which two rarely meet by chance.
_NEIGHBOURS_PER_REPEAT = 0.8  # Rows that have a neighbour, for each that is repeated, from which repeats are natural.
_SPIKE = 3.0  # How far the rows with one count must outnumber those with the counts beside it.
_NEARLY_ALL = 0.95
_PAIRS_IN_SAMPLE = 12  # So many pairs of copies are expected in the first look, if the table has the least share.


def find_copies(matrix: Matrix, columns: np.ndarray, y: np.ndarray) -> np.ndarray | None:
    """For each row, the number of its distinct row in the order of appearance. None if the table has no copies.

    `columns` are the records of the matrix's ranks. Copies may differ in whole numbers that no two rows share.
    """
    n_rows = len(y)
    n_values = columns["n_ranks"]
    is_categorical = columns["is_categorical"]
    parts = np.cumsum(n_values > 1).astype(np.int32) % _N_PARTS
    if len(unique := np.flatnonzero((n_values > (1 - _MIN_SHARE) * n_rows + 1) & ~is_categorical)):
        if n_values[unique].min() < n_rows or (_dense(matrix[:_MANY_ROWS][:, unique]) % 1 != 0).any():
            return None
        parts[unique] = _ROW_NUMBERS
    if not _sample_repeats(matrix, parts, y):
        return None
    by_part = _hash_rows(matrix, parts)
    targets = _hash_targets(y)
    numbers, firsts, counts = _number_distinct(by_part.sum(axis=0) + targets)
    if not _MIN_DISTINCT <= len(firsts) <= (1 - _MIN_SHARE) * n_rows:
        return None
    # Neighbours must share a fine measurement. They need not share a label of each row, which may be a panel's key.
    tells_apart = (2 * n_values > len(firsts)) & (parts != _ROW_NUMBERS)
    parts[tells_apart & is_categorical] = _LABELS
    for index in np.flatnonzero(tells_apart & ~is_categorical & (n_values >= _MANY_VALUES))[:_N_PARTS]:
        gaps = np.diff(np.unique(_dense(matrix[:, [index]])))
        parts[index] = _MEASURED if np.nanmedian(gaps) > _SPARSE_GRID * np.nanmin(gaps) else parts[index]
    by_part = _hash_rows(matrix[firsts], parts) if tells_apart.any() else by_part[:, firsts]
    n_columns = int(np.count_nonzero((n_values > 1) & (parts < _LABELS)))
    return numbers if _are_copies(by_part, targets[firsts], counts, n_columns) else None


def _are_copies(by_part: np.ndarray, targets: np.ndarray, counts: np.ndarray, n_columns: int) -> bool:
    """From the distinct rows' hashes and counts."""
    features = by_part[:_LABELS].sum(axis=0)
    n_targets = len(_number_distinct(targets)[1])
    # A target that is fine and is no function of the features is one more measurement.
    is_noisy = n_columns > 1 and _is_shared(by_part.sum(axis=0)).mean() > 1 - _NEARLY_ALL
    shared = features + targets if is_noisy and n_targets >= _MANY_VALUES else features
    has_neighbour = np.any([_is_shared(shared - part) for part in by_part[:_N_PARTS]], axis=0)
    if np.count_nonzero(has_neighbour) < _NEIGHBOURS_PER_REPEAT * np.count_nonzero(counts > 1):
        return True
    is_full_grid = not is_noisy and has_neighbour.mean() > _NEARLY_ALL and 2 * n_targets < len(counts) <= _MAX_IN_A_GRID
    if n_columns < 2 or is_full_grid or len(counts) < _MANY_VALUES:  # A design repeats its rows evenly too.
        return False
    # In a mixture of Poisson counts, each frequency is at most about the geometric mean of those beside it.
    frequencies = np.append(np.bincount(counts), 0) + 1.0
    own = frequencies[2:-1]
    beside = np.sqrt(frequencies[1:-2] * frequencies[3:])
    return bool((own > _SPIKE * beside + max(_MANY_ROWS, _MIN_SHARE * len(counts))).any())


def _is_shared(hashes: np.ndarray) -> np.ndarray:
    numbers, _, counts = _number_distinct(hashes)
    return counts[numbers] > 1


def _dense(matrix: Matrix) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def _sample_repeats(matrix: Matrix, parts: np.ndarray, y: np.ndarray) -> bool:
    """A first look, which spares most large tables the full one."""
    n_sampled = int((_PAIRS_IN_SAMPLE * len(y) / _MIN_SHARE) ** 0.5)
    if 4 * n_sampled > len(y):
        return True
    rows = np.sort(np.random.default_rng(0).choice(len(y), n_sampled, replace=False))
    hashes = _hash_rows(matrix[rows], parts).sum(axis=0) + _hash_targets(y[rows])
    return n_sampled - len(_number_distinct(hashes)[1]) >= _PAIRS_IN_SAMPLE / 4


def _hash_targets(y: np.ndarray) -> np.ndarray:
    # The factor keeps a target from cancelling a feature that equals it.
    return _hash_rows(y.astype(np.float64), np.zeros(y.shape[1], np.int32))[0] * np.uint64(0x9E3779B97F4A7C15)


def _hash_rows(matrix: Matrix, parts: np.ndarray) -> np.ndarray:
    """Parts by rows: a hash of the row's cells in the columns of that part. Row numbers are left out."""
    hashes = np.zeros((max(_N_PARTS, parts.max() + 1), matrix.shape[0]), np.uint64)
    _add_hashes(source_of(matrix), matrix.shape[0], matrix.shape[1], parts, hashes)
    return hashes[:_ROW_NUMBERS]


@kernel
def _add_hashes(source: Any, n_rows: int, n_columns: int, parts: Ints, hashes: Longs) -> None:
    source, parts, hashes = as_buffers((source, parts, hashes))
    add_row_hashes(source, n_rows, n_columns, parts, hashes)


def _number_distinct(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each hash's number in the order of appearance, and for each number its first place and its count."""
    table = np.zeros(2 << len(hashes).bit_length(), np.int32)
    numbers, firsts = np.empty((2, len(hashes)), np.int64)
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
