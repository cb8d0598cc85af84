"""Rows that are duplicates of each other, as a join or oversampling leaves them.

A row whose copy is in the training rows is not unseen, so samples and folds keep duplicates together. In a table of a
few discrete columns rows also repeat by nature, and new rows will repeat them too. Two signs tell such natural repeats
from duplicates:

- Where rows coincide by chance, many more are neighbours, which differ only a little.
- Chance gives smooth counts: it does not repeat many rows three times, and few two or four times.
"""

from typing import Any

import numpy as np
from scipy import sparse

from forestkit.compiled.buffers import Ints, Longs, as_buffers
from forestkit.compiled.jit import kernel
from forestkit.data.blocks import Matrix, add_row_hashes, source_of

_MIN_REPEATED = 0.02  # If a smaller fraction of rows repeats an earlier row, no score gains more than its noise.
_N_PARTS = 4  # The columns are dealt into this many parts, and neighbours agree in all parts but one.
# Three more parts hold the columns that are treated specially.
_MEASURED = _N_PARTS  # Fine measurements, in which neighbours must agree.
_IDENTIFIERS = (
    _N_PARTS + 1
)  # Categories with about one level for each distinct row. Only duplicates must agree in them.
_ROW_NUMBERS = _N_PARTS + 2  # Whole numbers that no two rows share. Even duplicates differ in them.
# The distinct values that make a column or target fine, and the distinct rows needed to judge counts.
_MANY_VALUES = 100
_N_ROWS_CHECKED = 30  # The first rows, which show whether a column of distinct values holds whole numbers.
_MIN_DISTINCT = 10  # With fewer distinct rows, duplicates cannot be told from natural repeats.
_MAX_IN_A_GRID = 1000  # The most distinct rows in a table that is taken for a designed grid of every combination.
# If the median step between a column's values is over this many times the smallest step, the values lie sparsely on
# their grid, and two rows rarely share one by chance.
_IRREGULAR_SPACING = 5
# Repeats are natural if at least this many distinct rows have a neighbour for each distinct row that is repeated.
_NEIGHBOURS_PER_REPEAT = 0.8
# A count k is a spike if more distinct rows occur k times than this factor predicts from the counts k - 1 and k + 1.
_SPIKE = 3.0
_MIN_SPIKE_EXCESS = 30  # The distinct rows by which a spike must exceed that prediction, so that it is not noise.
_NEARLY_ALL = 0.95  # A fraction of the distinct rows.
_PAIRS_IN_SAMPLE = 12  # The pairs of duplicates expected in the sample, if just _MIN_REPEATED of the rows repeat.
_MIN_PAIRS_IN_SAMPLE = (
    3  # A sample with fewer pairs rules duplicates out. Far below the expectation, so few are missed.
)
_MAX_SAMPLED_FRACTION = 0.25  # A larger sample of the rows would save too little.


def find_duplicates(matrix: Matrix, columns: np.ndarray, y: np.ndarray) -> np.ndarray | None:
    """For each row, the number of its distinct row in the order of appearance. None if the table has no duplicates.

    `columns` are the COLUMN records of the matrix's ranks. Duplicates may differ in whole numbers that no two rows
    share.
    """
    n_rows = len(y)
    n_values = columns["n_ranks"]
    is_categorical = columns["is_categorical"]
    parts = np.cumsum(n_values > 1).astype(np.int32) % _N_PARTS
    if len(unique := np.flatnonzero((n_values > (1 - _MIN_REPEATED) * n_rows + 1) & ~is_categorical)):
        if n_values[unique].min() < n_rows or (_dense(matrix[:_N_ROWS_CHECKED][:, unique]) % 1 != 0).any():
            return None
        parts[unique] = _ROW_NUMBERS
    if not _sample_repeats(matrix, parts, y):
        return None
    by_part = _hash_rows(matrix, parts)
    targets = _hash_targets(y)
    numbers, firsts, counts = _number_distinct(by_part.sum(axis=0) + targets)
    if not _MIN_DISTINCT <= len(firsts) <= (1 - _MIN_REPEATED) * n_rows:
        return None
    # Neighbours must agree in a fine measurement, but not in a category that labels each row, such as a panel's key.
    tells_apart = (2 * n_values > len(firsts)) & (parts != _ROW_NUMBERS)
    parts[tells_apart & is_categorical] = _IDENTIFIERS
    for index in np.flatnonzero(tells_apart & ~is_categorical & (n_values >= _MANY_VALUES))[:_N_PARTS]:
        steps = np.diff(np.unique(_dense(matrix[:, [index]])))
        parts[index] = _MEASURED if np.nanmedian(steps) > _IRREGULAR_SPACING * np.nanmin(steps) else parts[index]
    by_part = _hash_rows(matrix[firsts], parts) if tells_apart.any() else by_part[:, firsts]
    n_columns = int(np.count_nonzero((n_values > 1) & (parts < _IDENTIFIERS)))
    return numbers if _are_duplicates(by_part, targets[firsts], counts, n_columns) else None


def _are_duplicates(by_part: np.ndarray, targets: np.ndarray, counts: np.ndarray, n_columns: int) -> bool:
    """Whether the repeats are duplicates and not natural, by the two signs in the module's docstring.

    `by_part` and `targets` are the distinct rows' hashes, and `counts` says how often each distinct row occurs.
    `n_columns` counts the columns that vary and in which neighbours are compared.
    """
    features = by_part[:_IDENTIFIERS].sum(axis=0)
    n_targets = len(_number_distinct(targets)[1])
    # A fine target that the features do not determine is one more measurement, in which neighbours must agree.
    is_noisy = n_columns > 1 and _is_shared(by_part.sum(axis=0)).mean() > 1 - _NEARLY_ALL
    compared = features + targets if is_noisy and n_targets >= _MANY_VALUES else features
    has_neighbour = np.any([_is_shared(compared - part) for part in by_part[:_N_PARTS]], axis=0)
    if np.count_nonzero(has_neighbour) < _NEIGHBOURS_PER_REPEAT * np.count_nonzero(counts > 1):
        return True
    is_full_grid = not is_noisy and has_neighbour.mean() > _NEARLY_ALL and 2 * n_targets < len(counts) <= _MAX_IN_A_GRID
    if n_columns < 2 or is_full_grid or len(counts) < _MANY_VALUES:  # A design repeats its rows evenly too.
        return False
    # In a mixture of Poisson counts, each frequency is at most about the geometric mean of those beside it.
    frequencies = np.append(np.bincount(counts), 0) + 1.0
    observed = frequencies[2:-1]
    beside = np.sqrt(frequencies[1:-2] * frequencies[3:])
    return bool((observed > _SPIKE * beside + max(_MIN_SPIKE_EXCESS, _MIN_REPEATED * len(counts))).any())


def _is_shared(hashes: np.ndarray) -> np.ndarray:
    """For each hash, whether it occurs more than once."""
    numbers, _, counts = _number_distinct(hashes)
    return counts[numbers] > 1


def _dense(matrix: Matrix) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def _sample_repeats(matrix: Matrix, parts: np.ndarray, y: np.ndarray) -> bool:
    """Whether a sample of the rows leaves duplicates possible.

    This spares most large tables the hashing of every row.
    """
    n_sampled = int((_PAIRS_IN_SAMPLE * len(y) / _MIN_REPEATED) ** 0.5)
    if n_sampled > _MAX_SAMPLED_FRACTION * len(y):
        return True
    rows = np.sort(np.random.default_rng(0).choice(len(y), n_sampled, replace=False))
    hashes = _hash_rows(matrix[rows], parts).sum(axis=0) + _hash_targets(y[rows])
    return n_sampled - len(_number_distinct(hashes)[1]) >= _MIN_PAIRS_IN_SAMPLE


def hash_rows(matrix: Matrix, y: np.ndarray) -> np.ndarray:
    """A hash of each row with its targets, wherever it stands in its table."""
    return _hash_rows(matrix, np.zeros(matrix.shape[1], np.int32))[0] + _hash_targets(y)


def _hash_targets(y: np.ndarray) -> np.ndarray:
    # The factor keeps a target from cancelling a feature that equals it.
    return _hash_rows(y.astype(np.float64), np.zeros(y.shape[1], np.int32))[0] * np.uint64(0x9E3779B97F4A7C15)


def _hash_rows(matrix: Matrix, parts: np.ndarray) -> np.ndarray:
    """`(n_parts, n_rows)`: a hash of each row's cells in the columns of each part. _ROW_NUMBERS is left out."""
    hashes = np.zeros((max(_N_PARTS, parts.max() + 1), matrix.shape[0]), np.uint64)
    _add_hashes(source_of(matrix), matrix.shape[0], matrix.shape[1], parts, hashes)
    return hashes[:_ROW_NUMBERS]


@kernel
def _add_hashes(source: Any, n_rows: int, n_columns: int, parts: Ints, hashes: Longs) -> None:
    source, parts, hashes = as_buffers((source, parts, hashes))
    add_row_hashes(source, n_rows, n_columns, parts, hashes)


def _number_distinct(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each hash's number in the order of appearance, and for each number its first index and its count."""
    table = np.zeros(2 << len(hashes).bit_length(), np.int32)
    numbers, firsts = np.empty((2, len(hashes)), np.int64)
    n_distinct = _look_up(hashes.view(np.int64), len(hashes), table, len(table) - 1, numbers, firsts)
    return numbers, firsts[:n_distinct], np.bincount(numbers)


@kernel
def _look_up(hashes: Longs, n_hashes: int, table: Ints, mask: int, numbers: Longs, firsts: Longs) -> int:
    """Fill `numbers` and `firsts` for `_number_distinct`, and return the number of distinct hashes.

    A hash table with linear probing is several times faster than `numpy.unique`. A slot holds a number plus 1, or 0 if
    it is free.
    """
    hashes, table, numbers, firsts = as_buffers((hashes, table, numbers, firsts))
    n_distinct = 0
    for index in range(n_hashes):
        slot = hashes[index] >> 32 & mask
        while table[slot] != 0 and hashes[firsts[table[slot] - 1]] != hashes[index]:
            slot = (slot + 1) & mask
        if table[slot] == 0:
            firsts[n_distinct] = index
            n_distinct += 1
            table[slot] = n_distinct
        numbers[index] = table[slot] - 1
    return n_distinct
