"""Each column as dense ranks. A fit compares only ranks, which makes splits exact at any precision.

In a column with missing values they have rank 0. The rank of a category is its code.
"""

import zlib
from typing import NamedTuple, TypeAlias

import numpy as np

from forestkit.compiled.buffers import Bytes, Floats, Ints, Longs, Records
from forestkit.compiled.jit import helper
from forestkit.compiled.vectors import select
from forestkit.data.blocks import DenseSource, Matrix, source_of

COLUMN = np.dtype(
    [
        ("start", "i8"),  # Where the column begins in `ranks`.
        ("first_value", "i8"),  # Rank r stands for `values[first_value + r]`, unless this is NO_VALUES.
        ("checksum", "u8"),
        ("n_ranks", "i4"),
        ("n_entries", "i4"),  # Sparse only.
        ("zero_rank", "i4"),  # Sparse only.
        ("step", "i4"),  # Dense only: the bytes from one row's rank to the next,
        ("width", "i1"),  # and those in one rank, which is little-endian.
        ("has_missing", "?"),
        ("is_categorical", "?"),
    ],
    align=True,
)
NO_VALUES = -1  # A list of many distinct values would take more memory than the ranks, and the matrix has them anyway.


class DenseRanks(NamedTuple):
    n_rows: int
    columns: Records
    values: Floats
    ranks: Bytes  # And three spare ones, since every rank is read as four.


class SparseRanks(NamedTuple):
    n_rows: int
    columns: Records
    values: Floats
    ranks: Ints  # Of the stored entries, column by column.
    rows: Ints  # Of the same entries, ascending within a column, and then a vector of zeros.
    row_starts: Longs  # These two list the entries once more, row by row.
    features: Ints


Ranks: TypeAlias = DenseRanks | SparseRanks


def value_source(ranks: Ranks, matrix: Matrix) -> DenseSource:
    """What `value_at` needs of the matrix."""
    if (ranks.columns["first_value"] == NO_VALUES).any():
        return source_of(matrix)  # type: ignore[return-value]
    return DenseSource(np.zeros(1, matrix.dtype), 0, 0)


@helper
def value_at(columns: Records, values: Floats, source: DenseSource, feature: int, place: int) -> float:
    """The value of a rank or, if the column's values are not kept, of a row."""
    first_value = columns[feature].first_value
    is_kept = first_value != NO_VALUES
    in_row = source.values[select(is_kept, 0, place * source.row_step + feature * source.column_step)]
    return select(is_kept, values[select(is_kept, first_value + place, 0)], np.float64(in_row))


def checksum_of(ranks: Ranks, y: np.ndarray) -> int:
    """Tells one training set from another, whichever way each was held."""
    return zlib.crc32(np.ascontiguousarray(y + 0.0).data, zlib.crc32(ranks.columns["checksum"].tobytes()))
