"""Ranking a sparse matrix: first all its entries together, and then each column's entries among themselves."""

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, Longs, Records, as_buffers, offset
from forestkit.compiled.jit import as_int, kernel
from forestkit.compiled.sorting import PAYLOAD_BITS, item_key, item_payload, make_item, sort, sorting_workspace
from forestkit.compiled.vectors import LANES
from forestkit.data.matrix.blocks import Matrix, scramble, source_of
from forestkit.data.ranks.arrays import COLUMN, SparseRanks, set_ranges
from forestkit.data.ranks.dense import rank_vector
from forestkit.threads import map_on_threads, threads_worth

_ENTRIES_PER_THREAD = 1 << 15  # Less work than this takes less time than waking a thread.


def rank_sparse(matrix: Matrix, n_threads: int) -> SparseRanks:
    by_column = matrix.tocsc()
    columns = np.zeros(matrix.shape[1], COLUMN)
    columns["start"] = by_column.indptr[:-1]
    columns["n_entries"] = np.diff(by_column.indptr)
    cells = np.append(by_column.data, 0.0)  # The appended cell stands for the zeros that are not stored.
    rows = np.concatenate([by_column.indices, np.zeros(LANES, np.int32)], dtype=np.int32)
    ranks, distinct = rank_vector(cells, n_threads)
    zero_rank = ranks[by_column.nnz]

    def rank_columns(part: np.ndarray) -> np.ndarray:
        values = np.empty(part["n_entries"].sum() + len(part))
        items = sorting_workspace(int(part["n_entries"].max(initial=0)) + 1)
        return values[: _rank_within(part, len(part), cells, rows, ranks, zero_rank, distinct, items, values)]

    n_parts = threads_worth(n_threads, by_column.nnz, _ENTRIES_PER_THREAD)
    parts = np.split(columns, np.searchsorted(columns["start"], np.arange(1, n_parts) * by_column.nnz // n_parts))
    values = np.concatenate(map_on_threads(rank_columns, parts, n_parts))
    columns["first_value"] = np.cumsum(columns["n_ranks"]) - columns["n_ranks"]
    set_ranges(columns, values, columns["first_value"])
    _, features, row_starts = source_of(matrix)
    return SparseRanks(matrix.shape[0], columns, values, ranks[: by_column.nnz], rows, row_starts, features)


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
    """Turn `ranks` among all `distinct` values into ranks within each column, and return the number of `values`.

    Fills `values` and the rest of each column's record. `zero_rank` is the rank of zero among the `distinct` values.
    """
    columns, cells, rows, ranks, distinct, items, values = as_buffers(
        (columns, cells, rows, ranks, distinct, items, values)
    )
    n_values = 0
    for index in range(n_columns):
        column = columns[index]
        n = as_int(column.n_entries)
        column_ranks = offset(ranks, column.start)
        for entry in range(n):
            column.checksum += scramble(cells[column.start + entry], as_int(rows[column.start + entry]))
            items[entry] = make_item(as_int(column_ranks[entry]), entry)
        items[n] = make_item(as_int(zero_rank), n)  # One more entry, for the column's zeros.
        sort(items, n + 1, PAYLOAD_BITS)

        rank = -1
        previous = -1
        for i in range(n + 1):
            overall_rank = item_key(items[i])
            entry = item_payload(items[i])
            rank += overall_rank != previous
            previous = overall_rank
            values[n_values + rank] = distinct[overall_rank]
            if entry == n:
                column.zero_rank = rank
            else:
                column_ranks[entry] = rank
        column.n_ranks = rank + 1
        column.has_missing = values[n_values] == -np.inf
        n_values += rank + 1
    return n_values
