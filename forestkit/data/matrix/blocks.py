"""A dense or sparse matrix as kernels read it: copied into blocks of float64 columns, or hashed in place."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from forestkit.compiled.buffers import Bytes, Floats, Ints, Longs, as_buffers, offset, prefetch, read_only
from forestkit.compiled.jit import as_int, generic, helper, kernel
from forestkit.compiled.vectors import reinterpret

type Matrix = Any  # A contiguous 2-D float32 or float64 array, or a canonical float64 CSR array.

# The flags that `read_block` returns.
HAS_NAN = 1
HAS_INFINITY = 2

_TILE_ROWS = 64  # The rows of a tile stay in the cache while each of its columns is copied.
_MAX_AUTO_PREFETCH_STEP = 16  # In cells. The processor does not prefetch by itself if rows are further apart.


class InfiniteValue(Exception):
    """A kernel met an infinity. `Schema.refuse_infinity` gives the error that names the column and row."""


class Window(NamedTuple):
    """A rectangle of a matrix's cells."""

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
    """Make the block ready for the next `read_block`. A sparse source zeroes the cells that it wrote."""


@generic
def add_row_hashes(source: Any, n_rows: int, n_columns: int, is_hashed: Bytes, mixes: bool, hashes: Longs) -> None:
    """Add `_hash_cell` of each cell to `hashes[row]`, in the columns that are hashed."""
    raise NotImplementedError


@helper
def scramble(cell: float, position: int) -> np.uint64:
    """A cell's term in a checksum. A zero's term is zero, so a sparse matrix has the same sums as its dense form."""
    # Adding 0.0 turns -0.0 into 0.0, and all NaNs are given the same bits.
    bits = reinterpret(cell + 0.0 if cell == cell else np.inf, np.uint64)
    mixed = (bits ^ bits >> np.uint64(32)) * np.uint64(0x1E3779B97F4A7C15 + 2 * position)
    return mixed ^ mixed >> np.uint64(29)


@helper
def _hash_cell(cell: float, column: int, mixes: bool) -> np.uint64:
    """A cell's term in its row's hash.

    `scramble` is nearly linear in the position, so unless it `mixes` more, rows such as 1001 and 0110 have one sum.
    """
    scrambled = scramble(np.float64(cell), column)
    mixed = scrambled * np.uint64(0xBF58476D1CE4E5B9)
    return mixed ^ mixed >> np.uint64(31) if mixes else scrambled


class DenseSource(NamedTuple):
    """A dense matrix, whose cell `(row, column)` is `values[row * row_step + column * column_step]`."""

    values: Floats
    row_step: int
    column_step: int

    def read_block(self, window: Window, block: Floats, stride: int) -> int:
        corner = offset(self.values, window.first_row * self.row_step + window.first_column * self.column_step)
        has_nan = 0
        has_infinity = 0
        for first in range(0, window.n_rows, _TILE_ROWS):
            n = min(_TILE_ROWS, window.n_rows - first)
            if self.row_step > _MAX_AUTO_PREFETCH_STEP:
                for row in range(first + _TILE_ROWS, first + 2 * _TILE_ROWS):
                    prefetch(corner, row * self.row_step)
                    prefetch(corner, row * self.row_step + window.n_columns - 1)
            for column in range(window.n_columns):
                source = offset(corner, first * self.row_step + column * self.column_step)
                target = offset(block, column * stride + first)
                for row in range(n):
                    value = source[row * self.row_step]
                    target[row] = value
                    has_nan |= value != value
                    has_infinity |= abs(value) == np.inf
        return has_nan * HAS_NAN | has_infinity * HAS_INFINITY

    def add_row_hashes(self, n_rows: int, n_columns: int, is_hashed: Bytes, mixes: bool, hashes: Longs) -> None:
        for first in range(0, n_rows, _TILE_ROWS):
            for column in range(n_columns):
                cells = offset(self.values, first * self.row_step + column * self.column_step)
                sums = offset(hashes, first)
                for row in range(min(_TILE_ROWS, n_rows - first) if is_hashed[column] else 0):
                    sums[row] += _hash_cell(cells[row * self.row_step], column, mixes)


class SparseSource(NamedTuple):
    """A CSR matrix's `data`, `indices` and `indptr`. It reads whole rows only, into a block that must hold zeros."""

    values: Floats
    columns: Ints
    row_starts: Longs

    def read_block(self, window: Window, block: Floats, stride: int) -> int:
        has_nan = 0
        has_infinity = 0
        for row in range(window.n_rows):
            for entry in range(self.row_starts[window.first_row + row], self.row_starts[window.first_row + row + 1]):
                value = self.values[entry]
                block[self.columns[entry] * stride + row] = value
                has_nan |= value != value
                has_infinity |= abs(value) == np.inf
        return has_nan * HAS_NAN | has_infinity * HAS_INFINITY

    def release_block(self, window: Window, block: Floats, stride: int) -> None:
        for row in range(window.n_rows):
            for entry in range(self.row_starts[window.first_row + row], self.row_starts[window.first_row + row + 1]):
                block[self.columns[entry] * stride + row] = 0.0

    def add_row_hashes(self, n_rows: int, n_columns: int, is_hashed: Bytes, mixes: bool, hashes: Longs) -> None:
        for row in range(n_rows):
            for entry in range(self.row_starts[row], self.row_starts[row + 1]):
                column = as_int(self.columns[entry])
                if is_hashed[column]:
                    hashes[row] += _hash_cell(self.values[entry], column, mixes)


def copy_window(source: DenseSource | SparseSource, window: Window, block: np.ndarray, stride: int) -> None:
    """Call `read_block` from Python. Raises InfiniteValue if the window holds an infinity."""
    if _read(source, window, block, stride) & HAS_INFINITY:
        raise InfiniteValue


@kernel
def _read(source: Any, window: Window, block: Floats, stride: int) -> int:
    return read_block(as_buffers(source), window, as_buffers(block), stride)


def source_of(matrix: Matrix) -> DenseSource | SparseSource:
    """The matrix in the form that kernels read. It is copied only where its strides or index types require that."""
    if sparse.issparse(matrix):
        return SparseSource(
            values=read_only(np.ascontiguousarray(matrix.data)),
            columns=read_only(np.ascontiguousarray(matrix.indices, np.int32)),
            row_starts=read_only(np.ascontiguousarray(matrix.indptr, np.int64)),
        )
    n_rows, n_columns = matrix.shape
    matrix = matrix if matrix.flags.forc else np.ascontiguousarray(matrix)
    row_step, column_step = (n_columns, 1) if matrix.flags.c_contiguous else (1, n_rows)
    return DenseSource(read_only(matrix.ravel("K")), row_step, column_step)
