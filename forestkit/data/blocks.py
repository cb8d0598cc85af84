"""Reading part of a matrix into a block of float64 columns, which is the only form that kernels compute on."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from forestkit.compiled.buffers import Floats, Ints, Longs, as_buffers, offset, prefetch, read_only
from forestkit.compiled.jit import as_int, generic, helper, kernel
from forestkit.compiled.vectors import reinterpret

Matrix: TypeAlias = Any  # A contiguous 2-D float32 or float64 array, or a canonical float64 CSR array.

HAS_NAN = 1
HAS_INFINITY = 2

_TILE_ROWS = 64  # The rows of a tile stay in the cache while each of its columns is copied.
_FARTHEST_FORESEEN = 16  # Cells from row to row, beyond which the processor does not fetch ahead by itself.


class InfiniteValue(Exception):
    """A kernel met an infinity. The caller, which knows the columns' names, says where."""


class Window(NamedTuple):
    first_row: int
    n_rows: int
    first_column: int
    n_columns: int


@generic
def read_block(source: Any, window: Window, block: Floats, stride: int) -> int:
    """Copy a window into a block whose columns are `stride` apart. Returns HAS_NAN and HAS_INFINITY as they apply."""
    raise NotImplementedError


@generic
def release_block(source: Any, window: Window, block: Floats, stride: int) -> None:
    """Make the block ready for the next `read_block`."""


@generic
def add_row_hashes(source: Any, n_rows: int, n_columns: int, parts: Ints, hashes: Longs) -> None:
    """Add a hash of each cell to its row's entry, in `hashes` of parts by rows, for its column's part."""
    raise NotImplementedError


@helper
def scramble(cell: float, place: int) -> np.uint64:
    """A cell's term in a checksum. That of a zero is zero, so a sparse matrix has the dense one's sums."""
    bits = reinterpret(cell + 0.0 if cell == cell else np.inf, np.uint64)
    mixed = (bits ^ bits >> np.uint64(32)) * np.uint64(0x1E3779B97F4A7C15 + 2 * place)
    return mixed ^ mixed >> np.uint64(29)


@helper
def _hash_cell(cell: float, column: int) -> np.uint64:
    """`scramble` is nearly linear in the place, so by itself it would give rows such as 1001 and 0110 one sum."""
    mixed = scramble(np.float64(cell), column) * np.uint64(0xBF58476D1CE4E5B9)
    return mixed ^ mixed >> np.uint64(31)


class DenseSource(NamedTuple):
    values: Floats
    row_step: int
    column_step: int

    def read_block(self, window: Window, block: Floats, stride: int) -> int:
        corner = offset(self.values, window.first_row * self.row_step + window.first_column * self.column_step)
        nan, infinite = 0, 0
        for first in range(0, window.n_rows, _TILE_ROWS):
            n = min(_TILE_ROWS, window.n_rows - first)
            if self.row_step > _FARTHEST_FORESEEN:
                for row in range(first + _TILE_ROWS, first + 2 * _TILE_ROWS):
                    prefetch(corner, row * self.row_step)
                    prefetch(corner, row * self.row_step + window.n_columns - 1)
            for column in range(window.n_columns):
                source = offset(corner, first * self.row_step + column * self.column_step)
                target = offset(block, column * stride + first)
                for row in range(n):
                    value = source[row * self.row_step]
                    target[row] = value
                    nan |= value != value
                    infinite |= abs(value) == np.inf
        return nan * HAS_NAN | infinite * HAS_INFINITY

    def add_row_hashes(self, n_rows: int, n_columns: int, parts: Ints, hashes: Longs) -> None:
        for first in range(0, n_rows, _TILE_ROWS):
            for column in range(n_columns):
                cells = offset(self.values, first * self.row_step + column * self.column_step)
                sums = offset(hashes, parts[column] * n_rows + first)
                for row in range(min(_TILE_ROWS, n_rows - first)):
                    sums[row] += _hash_cell(cells[row * self.row_step], column)


class SparseSource(NamedTuple):
    """Reads whole rows only, into a block of zeros."""

    values: Floats
    columns: Ints
    row_starts: Longs

    def read_block(self, window: Window, block: Floats, stride: int) -> int:
        nan, infinite = 0, 0
        for row in range(window.n_rows):
            for entry in range(self.row_starts[window.first_row + row], self.row_starts[window.first_row + row + 1]):
                value = self.values[entry]
                block[self.columns[entry] * stride + row] = value
                nan |= value != value
                infinite |= abs(value) == np.inf
        return nan * HAS_NAN | infinite * HAS_INFINITY

    def release_block(self, window: Window, block: Floats, stride: int) -> None:
        for row in range(window.n_rows):
            for entry in range(self.row_starts[window.first_row + row], self.row_starts[window.first_row + row + 1]):
                block[self.columns[entry] * stride + row] = 0.0

    def add_row_hashes(self, n_rows: int, n_columns: int, parts: Ints, hashes: Longs) -> None:
        for row in range(n_rows):
            for entry in range(self.row_starts[row], self.row_starts[row + 1]):
                column = as_int(self.columns[entry])
                hashes[parts[column] * n_rows + row] += _hash_cell(self.values[entry], column)


def copy_window(source: DenseSource | SparseSource, window: Window, block: np.ndarray, stride: int) -> None:
    if _read(source, window, block, stride) & HAS_INFINITY:
        raise InfiniteValue


@kernel
def _read(source: Any, window: Window, block: Floats, stride: int) -> int:
    return read_block(as_buffers(source), window, as_buffers(block), stride)


def source_of(matrix: Matrix) -> DenseSource | SparseSource:
    if sparse.issparse(matrix):
        parts = matrix.data, matrix.indices.astype(np.int32, copy=False), matrix.indptr.astype(np.int64, copy=False)
        return SparseSource(*(read_only(np.ascontiguousarray(part)) for part in parts))
    n_rows, n_columns = matrix.shape
    matrix = matrix if matrix.flags.forc else np.ascontiguousarray(matrix)
    steps = (n_columns, 1) if matrix.flags.c_contiguous else (1, n_rows)
    return DenseSource(read_only(matrix.ravel("K")), *steps)
