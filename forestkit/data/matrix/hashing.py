"""Hashes by which rows and whole training sets are known again. Stored models hold them, so they must not change."""

import zlib
from typing import Any

import numpy as np
from scipy import sparse

from forestkit.compiled.buffers import Bytes, Longs, as_buffers
from forestkit.compiled.jit import kernel
from forestkit.data.matrix.blocks import Matrix, add_row_hashes, source_of


def hash_rows(matrix: Matrix, y: np.ndarray, ignored_columns: list[int] | None = None) -> np.ndarray:
    """A hash of each row with its targets, wherever it stands in its table."""
    # The factor keeps a target from cancelling a feature that equals it.
    return _sum_rows(matrix, ignored_columns) + _sum_rows(y.astype(np.float64)) * np.uint64(0x9E3779B97F4A7C15)


def checksum_of(matrix: Matrix, y: np.ndarray, column_sums: np.ndarray | None = None) -> int:
    """A checksum of a training set, which is the same whether X was dense or sparse.

    `column_sums` are the sums of `scramble` over each column. A fit has them already, from ranking.
    """
    if column_sums is None:  # A column is a row of the transpose.
        column_sums = _sum_rows(matrix.T.tocsr() if sparse.issparse(matrix) else matrix.T, mixes=False)
    return zlib.crc32(np.ascontiguousarray(y + 0.0).data, zlib.crc32(column_sums.tobytes()))


def _sum_rows(matrix: Matrix, ignored_columns: list[int] | None = None, mixes: bool = True) -> np.ndarray:
    is_hashed = np.ones(matrix.shape[1], np.uint8)
    if ignored_columns:
        is_hashed[ignored_columns] = 0
    hashes = np.zeros(matrix.shape[0], np.uint64)
    _add_hashes(source_of(matrix), matrix.shape[0], matrix.shape[1], is_hashed, mixes, hashes)
    return hashes


@kernel
def _add_hashes(source: Any, n_rows: int, n_columns: int, is_hashed: Bytes, mixes: bool, hashes: Longs) -> None:
    add_row_hashes(as_buffers(source), n_rows, n_columns, as_buffers(is_hashed), mixes, as_buffers(hashes))
