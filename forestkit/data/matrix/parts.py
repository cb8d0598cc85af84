"""Parts of a dense or sparse matrix."""

import numpy as np
from scipy import sparse

from forestkit.data.matrix.blocks import Matrix


def dense(matrix: Matrix) -> np.ndarray:
    """The matrix as an array. One that is already is not copied."""
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def dense_column(matrix: Matrix, index: int) -> np.ndarray:
    """A copy of one column, as float64."""
    return matrix[:, [index]].toarray()[:, 0] if sparse.issparse(matrix) else matrix[:, index].astype(np.float64)


def take(matrix: Matrix, rows: np.ndarray | None) -> Matrix:
    """The given rows. None stands for all of them, which are not copied."""
    return matrix if rows is None else matrix[rows]


def sample_rows(n_rows: int, max_rows: int) -> np.ndarray:
    """Up to `max_rows` ascending indices, at random but always the same."""
    return np.sort(np.random.default_rng(0).choice(n_rows, min(n_rows, max_rows), replace=False))
