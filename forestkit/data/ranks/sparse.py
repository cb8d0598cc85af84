"""Ranking a sparse matrix: all its entries as one column, and then each column's among themselves."""

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, Longs, Records, as_buffers, offset
from forestkit.compiled.jit import as_int, kernel
from forestkit.compiled.sorting import POSITION_BITS, POSITION_MASK, sort, sorting_workspace
from forestkit.compiled.vectors import LANES
from forestkit.data.blocks import Matrix, scramble, source_of
from forestkit.data.ranks.arrays import COLUMN, SparseRanks
from forestkit.data.ranks.dense import rank_vector


def rank_sparse(matrix: Matrix) -> SparseRanks:
    by_column = matrix.tocsc()
    columns = np.zeros(matrix.shape[1], COLUMN)
    columns["start"] = by_column.indptr[:-1]
    columns["n_entries"] = np.diff(by_column.indptr)
    cells = np.append(by_column.data, 0.0)  # The last stands for the zeros.
    rows = np.concatenate([by_column.indices, np.zeros(LANES, np.int32)], dtype=np.int32)
    ranks, distinct = rank_vector(cells)
    values = np.empty(by_column.nnz + len(columns))
    items = sorting_workspace(int(columns["n_entries"].max()) + 1)
    n_values = _rank_within(columns, len(columns), cells, rows, ranks, ranks[by_column.nnz], distinct, items, values)
    _, features, row_starts = source_of(matrix)
    return SparseRanks(matrix.shape[0], columns, values[:n_values], ranks[: by_column.nnz], rows, row_starts, features)


@kernel
def _rank_within(
    columns: Records,
    n_columns: int,
    cells: Floats,
    rows: Ints,
    ranks: Ints,
    zero_rank: int,
    distinct: Floats,
    items: Longs,
    values: Floats,
) -> int:
    """Replace the ranks among the `distinct` values by those in each column, and return the number of `values`."""
    columns, cells, rows, ranks, distinct, items, values = as_buffers(
        (columns, cells, rows, ranks, distinct, items, values)
    )
    n_values = 0
    for index in range(n_columns):
        column = columns[index]
        n = as_int(column.n_entries)
        own_ranks = offset(ranks, column.start)
        for entry in range(n):
            column.checksum += scramble(cells[column.start + entry], as_int(rows[column.start + entry]))
            items[entry] = as_int(own_ranks[entry]) << POSITION_BITS | entry
        items[n] = as_int(zero_rank) << POSITION_BITS | n
        sort(items, n + 1, POSITION_BITS)

        rank = -1
        previous = -1
        for place in range(n + 1):
            overall = items[place] >> POSITION_BITS
            entry = items[place] & POSITION_MASK
            rank += overall != previous
            previous = overall
            values[n_values + rank] = distinct[overall]
            if entry == n:
                column.zero_rank = rank
            else:
                own_ranks[entry] = rank
        column.first_value = n_values
        column.n_ranks = rank + 1
        column.has_missing = values[n_values] == -np.inf
        n_values += rank + 1
    return n_values
