"""Telling classes from numbers."""

from typing import Any

import narwhals as nw
import numpy as np

from forestkit.data.cells import Kind, read_column
from forestkit.data.outputs import split_columns

CLASSIFICATION, REGRESSION = "classification", "regression"

_NARROW_SPAN = 10
_MOST_NUMBERED_CLASSES = 50


def infer_task(y: Any, n_rows: int) -> str:
    """Whole numbers are classes if there are two, if they lie within a span of ten, or if they number the classes."""
    column: nw.Series[Any] | np.ndarray = split_columns(y, "y", n_rows)[0]
    cells = read_column(column, "y")
    if cells.kind != Kind.NUMBER or cells.is_category:
        return CLASSIFICATION
    values, counts = np.unique(cells.by_row(), return_counts=True)
    if (values != np.floor(values)).any():
        return REGRESSION
    is_numbering = values[0] in (0, 1) and np.ptp(values) + 1 == len(values) <= _MOST_NUMBERED_CLASSES
    has_tail = counts.min() < counts.mean() / 10 or counts.mean() < 5  # As counts of events have.
    is_classes = len(values) <= 2 or np.ptp(values) < _NARROW_SPAN or (is_numbering and not has_tail)
    return CLASSIFICATION if is_classes else REGRESSION
