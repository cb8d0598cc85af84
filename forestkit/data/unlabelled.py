"""Reading a training table that has no target."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from forestkit.data.columns.codes import MISSING
from forestkit.data.columns.learning import learn_schema
from forestkit.data.columns.schema import Schema
from forestkit.data.matrix.blocks import InfiniteValue, Matrix
from forestkit.data.tables.opening import Table
from forestkit.data.training import warn_if_all_are_identifiers, with_percent_columns


def read_unlabelled(
    table: Table, categorical_features: Any, rows: np.ndarray | None, n_jobs: int | None
) -> tuple[Schema, Matrix]:
    """As `learn_schema`, but a new level always gets the code RARE, so that it can be told from a missing one."""
    schema, matrix = learn_schema(table, categorical_features, rows, n_jobs)
    warn_if_all_are_identifiers(schema)
    with schema.locating_infinity(matrix, rows):
        with_missing = frozenset(_columns_with_missing(schema, matrix).tolist())
    columns = [replace(column, is_pooled=True) if column.n_codes else column for column in schema.columns]
    return with_percent_columns(replace(schema, columns=columns, with_missing=with_missing), matrix), matrix


def _columns_with_missing(schema: Schema, matrix: Matrix) -> np.ndarray:
    """Raises InfiniteValue, since no later step need read every cell."""
    cells = matrix.data if sparse.issparse(matrix) else matrix
    if not schema.n_codes.any() and np.isfinite(cells).all():
        return np.empty(0, np.intp)
    if np.isinf(cells).any():
        raise InfiniteValue
    if sparse.issparse(matrix):
        return matrix.indices[np.isnan(cells)]
    return np.flatnonzero(missing_cells(schema, matrix).any(axis=0))


def missing_cells(schema: Schema, matrix: np.ndarray) -> np.ndarray:
    return np.isnan(matrix) | ((matrix == MISSING) & (schema.n_codes > 0))
