"""The arrays that hold a matrix as ranks. A fit compares only ranks, which makes splits exact at any precision.

A value's rank is its index among its column's sorted distinct values. Missing values, if a column has any, have rank 0.
The rank of a category's level is its code.
"""

from typing import NamedTuple

import numpy as np

from forestkit.compiled.buffers import Bytes, Floats, Ints, Longs, Records
from forestkit.compiled.jit import helper
from forestkit.compiled.vectors import select
from forestkit.data.matrix.blocks import DenseSource, Matrix, source_of

COLUMN = np.dtype(
    [
        ("start", "i8"),  # Where the column begins in `ranks`.
        ("first_value", "i8"),  # Rank r stands for `values[first_value + r]`, unless this is NO_VALUES.
        ("checksum", "u8"),  # The sum of `scramble` over the column's cells.
        ("range", "f8", 2),  # The lowest and the highest value. Both are -inf if all are missing.
        # The number of distinct values, counting missing as one. For a category, its number of codes.
        ("n_ranks", "i4"),
        ("n_entries", "i4"),  # Sparse only: the number of stored entries.
        ("zero_rank", "i4"),  # Sparse only: the rank of the zeros that are not stored.
        ("step", "i4"),  # Dense only: the bytes from one row's rank to the next row's.
        ("width", "i1"),  # Dense only: the bytes in one rank, which is little-endian.
        ("has_missing", "?"),  # Never set for a category, whose missing values have a code.
        ("is_categorical", "?"),  # An unordered category, which is split by subsets of its levels.
    ],
    align=True,
)
# The `first_value` of a column whose distinct values are not kept. Many distinct values would take more memory than the
# ranks, and the matrix has them anyway.
NO_VALUES = -1


class DenseRanks(NamedTuple):
    n_rows: int
    columns: Records  # One COLUMN for each feature.
    values: Floats  # The sorted distinct values of the columns that keep them.
    ranks: Bytes  # Ends in three spare bytes, since every rank is read as four bytes.


class SparseRanks(NamedTuple):
    n_rows: int
    columns: Records  # One COLUMN for each feature.
    values: Floats  # Each column's sorted distinct values, which always include zero.
    ranks: Ints  # The rank of each stored entry, column by column.
    rows: Ints  # The row of each entry in `ranks`, ascending within a column, and then LANES zeros as padding.
    row_starts: Longs  # The CSR `indptr`: where each row's entries begin in `features`.
    features: Ints  # The CSR `indices`: the column of each stored entry, row by row.


type Ranks = DenseRanks | SparseRanks


def set_ranges(columns: Records, values: Floats, firsts: np.ndarray) -> None:
    """Fill in each column's `range`, from its sorted distinct values, which begin at `firsts`."""
    lasts = firsts + columns["n_ranks"] - 1
    columns["range"] = values[np.column_stack([np.minimum(firsts + columns["has_missing"], lasts), lasts])]


def value_source(ranks: Ranks, matrix: Matrix) -> DenseSource:
    """The matrix as `value_at` reads it, or a placeholder if every column keeps its values."""
    if (ranks.columns["first_value"] == NO_VALUES).any():
        return source_of(matrix)  # type: ignore[return-value]
    return DenseSource(np.zeros(1, matrix.dtype), 0, 0)


@helper
def value_at(columns: Records, values: Floats, source: DenseSource, feature: int, rank_or_row: int) -> float:
    """The feature's value for a rank or, if the column's values are not kept, for a row."""
    first_value = columns[feature].first_value
    is_kept = first_value != NO_VALUES
    # Both values are loaded, the unwanted one from index 0, so that there is no branch.
    in_row = source.values[select(is_kept, 0, rank_or_row * source.row_step + feature * source.column_step)]
    return select(is_kept, values[select(is_kept, first_value + rank_or_row, 0)], np.float64(in_row))
