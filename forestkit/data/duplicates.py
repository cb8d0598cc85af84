"""Rows that are copies of each other, as a join or oversampling leaves them.

A row whose copy is in the training rows is not unseen, so samples and folds keep copies together. But rows also repeat
by nature, as orders of one product do, and then new rows repeat them too. Keeping those together would hide them from
a third of the trees. So repeats count as copies only on evidence from many rows, of one of two kinds:

- Independent draws, from any population, give counts that are a mixture of Poisson distributions. A join does not.
- Many rows of one class repeat, and far more often than those of the largest class.
"""

from collections.abc import Iterator
from itertools import accumulate, chain, pairwise
from operator import mul
from typing import NamedTuple

import numpy as np
from scipy import sparse, special
from scipy.optimize import nnls

from forestkit.compiled.buffers import Ints, Longs, as_buffers
from forestkit.compiled.jit import kernel
from forestkit.data.columns.codes import FIRST_LEVEL
from forestkit.data.matrix.blocks import Matrix
from forestkit.data.matrix.hashing import hash_rows
from forestkit.data.matrix.parts import dense, sample_rows

_MIN_REPEATED = 0.02  # If a smaller fraction of rows repeats an earlier row, no score gains more than its noise.
_MIN_EVIDENCE = 5  # Distinct rows that are repeated.
_MIN_OVERSAMPLED = 0.25  # The fraction of an oversampled class's distinct rows that are repeated.
_OVERSAMPLED_RATIO = 20  # Its repeats for each distinct row, over the fraction of the largest class that is repeated.
_DOZENS = 24  # A row that is there so often is a common case, unless its whole class is oversampled as much.
_MAX_IN_A_GRID = 1000  # If the columns allow no more different rows, the table may be a design, which repeats evenly.
_FALSE_ALARMS = 1e-4  # The share of the tables with natural repeats in which these are taken for copies.
_SPARE_DEGREES = 1  # Of freedom, for the counts that no row has.
_DEVIANCE_PER_ROW = 0.005  # Allowed for each repeated row, since no large table is exactly a random sample.
_N_ROWS_CHECKED = 30  # The first rows, which show whether a column holds whole numbers, and may be an ID.
_PAIRS_IN_SAMPLE = 12  # The pairs of copies expected in the sample, if just _MIN_REPEATED of the rows repeat.
_MIN_PAIRS_IN_SAMPLE = 3  # A sample with fewer rules copies out. Far below the expectation, so few are missed.
_MAX_SAMPLED_FRACTION = 0.25  # A larger sample of the rows would save too little.


class Repeats(NamedTuple):
    ids: np.ndarray  # Each row's number, which it shares with the rows that are or might be its copies.
    are_copies: bool  # False if they may as well repeat by nature.

    @property
    def message(self) -> str:
        said = f"{len(self.ids) - self.ids.max() - 1:,} rows repeat an earlier row"
        if not self.are_copies:
            return (
                f"{said}, and scores assume that new rows will do so as often. If they are copies, as from a join, "
                "drop them or pass groups that keep them together."
            )
        return (
            f"{said}, as after a join or oversampling, so the fit keeps these copies together. If new rows "
            "will repeat them too, pass groups=range(len(y))."
        )


def find_repeats(matrix: Matrix, n_codes: np.ndarray, y: np.ndarray, classifies: bool) -> Repeats | None:
    """None unless many rows repeat that are or might be copies. `n_codes` is `Schema.n_codes`.

    Copies may differ in an ID, which is a column of whole numbers that no two rows share.
    """
    n_rows = len(y)
    fractional, ids = _fractional_and_possible_ids(matrix, n_codes)
    # A sample spares most large tables the hashing of every row, and one column of measurements often settles it.
    n_sampled = int((_PAIRS_IN_SAMPLE * n_rows / _MIN_REPEATED) ** 0.5)
    is_sampled = n_sampled <= _MAX_SAMPLED_FRACTION * n_rows
    sample = sample_rows(n_rows, n_sampled) if is_sampled else np.arange(n_rows)
    if _never_repeating(matrix, sample, fractional[:1]):
        return None
    ids = _never_repeating(matrix, sample, ids)
    if is_sampled:
        n_distinct = len(_number_distinct(hash_rows(matrix[sample], y[sample], ids))[1])
        if n_sampled - n_distinct < _MIN_PAIRS_IN_SAMPLE:
            return None
        ids = _never_repeating(matrix, np.arange(n_rows), ids)
    numbers, firsts, counts = _number_distinct(hash_rows(matrix, y, ids))
    if len(firsts) > (1 - _MIN_REPEATED) * n_rows or np.count_nonzero(counts > 1) < _MIN_EVIDENCE:
        return None

    is_measured = any(n > max(_DOZENS, len(firsts) / 2) for n in _count_values(matrix, firsts, fractional))
    if not is_measured and _is_grid(matrix, firsts, n_codes, ids):
        return None
    is_copied = (counts > 1) & (counts < _DOZENS)
    is_oversampled = _oversampled(counts, y[firsts, 0]) if classifies else np.zeros(len(counts), bool)
    are_copies = bool(is_oversampled.any()) or _are_beyond_chance(counts)
    if not are_copies and not (is_measured and 2 * counts[is_copied].sum() > counts[counts > 1].sum()):
        return None
    representatives = np.where((is_copied | is_oversampled)[numbers], firsts[numbers], np.arange(n_rows))
    return Repeats(np.unique(representatives, return_inverse=True)[1], are_copies)


def _fractional_and_possible_ids(matrix: Matrix, n_codes: np.ndarray) -> tuple[list[int], list[int]]:
    """By the first rows: the columns of numbers that have fractions, and the others in which hardly a value repeats."""
    head = matrix[:_N_ROWS_CHECKED]
    columns = np.unique(head.indices) if sparse.issparse(head) else np.flatnonzero(n_codes == 0)
    cells = np.sort(dense(head[:, columns]), axis=0)
    has_fractions = (cells > np.floor(cells)).any(axis=0)
    is_varied = (cells[1:] > cells[:-1]).sum(axis=0) >= len(cells) - 3  # One cell may be NaN, and one may tie.
    return columns[has_fractions].tolist(), columns[is_varied & ~has_fractions].tolist()


def _count_values(matrix: Matrix, rows: np.ndarray, columns: list[int]) -> Iterator[int]:
    """The number of distinct values in each column, lazily, since each takes a sort. A sparse column has a zero."""
    if not (columns and sparse.issparse(matrix)):
        return (len(np.unique(matrix[:, column][rows])) for column in columns)
    cells = matrix[rows][:, columns].tocsc()
    return (len(np.union1d(cells.data[start:stop], [0])) for start, stop in pairwise(cells.indptr))


def _never_repeating(matrix: Matrix, rows: np.ndarray, columns: list[int]) -> list[int]:
    """Those of the columns that have another value in each of the rows. Too few rows show nothing."""
    pairs = zip(columns, _count_values(matrix, rows, columns), strict=True)
    return [column for column, n in pairs if n >= len(rows) and n > (1 - _MIN_REPEATED) * len(rows) + 1]


def _is_grid(matrix: Matrix, rows: np.ndarray, n_codes: np.ndarray, ids: list[int]) -> bool:
    """Whether the columns allow few different rows. IDs do not count, nor do names that tell the `rows` apart."""
    n_levels = (n_codes[(n_codes > 0) & (2 * n_codes <= len(rows))] - FIRST_LEVEL).clip(1).tolist()
    columns = np.setdiff1d(np.flatnonzero(n_codes == 0), ids).tolist()
    return all(
        size <= _MAX_IN_A_GRID
        for part in (rows[:_MAX_IN_A_GRID], rows)  # The first rows rule out most tables.
        for size in accumulate(chain(n_levels, _count_values(matrix, part, columns)), mul)
    )


def _oversampled(counts: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each distinct row, whether its class repeats far more than the class with the most such rows does."""
    n_distinct = np.bincount(labels).clip(1)
    n_repeated = np.bincount(labels, counts > 1)
    usual = (n_repeated / n_distinct)[n_distinct.argmax()]
    is_repeated = (n_repeated >= _MIN_EVIDENCE) & (n_repeated > _MIN_OVERSAMPLED * n_distinct)
    is_far_more = np.bincount(labels, counts - 1) > _OVERSAMPLED_RATIO * usual * n_distinct
    return (is_repeated & is_far_more & (usual < _MIN_OVERSAMPLED))[labels]


def _are_beyond_chance(counts: np.ndarray) -> bool:
    """Whether no mixture of Poisson distributions fits how many distinct rows are there once, twice and so on."""
    times = np.arange(1, _DOZENS)
    observed = np.bincount(counts.clip(max=_DOZENS), minlength=_DOZENS)[times]
    rates = np.geomspace(0.001, 4 * _DOZENS, 100)
    shapes = special.softmax(np.outer(times, np.log(rates)) - special.gammaln(times + 1)[:, None], axis=0)
    expected = observed
    for _ in range(4):  # Reweighted least squares comes near enough to the most likely mixture.
        weights = 1 / np.sqrt((expected + observed) / 2 + 1)
        expected = shapes @ nnls(shapes * weights[:, None], observed * weights, maxiter=10_000)[0]
    deviance = 2 * special.kl_div(observed, expected + 0.1).sum()
    by_chance = special.chdtri(np.count_nonzero(observed) + _SPARE_DEGREES, _FALSE_ALARMS)
    return bool(deviance > by_chance + _DEVIANCE_PER_ROW * observed[1:].sum())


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
