"""Guessing from y whether the task is classification or regression."""

from typing import Any

import narwhals as nw
import numpy as np

from forestkit.data.tables.cells import Kind
from forestkit.data.tables.series import read_column
from forestkit.data.tables.text_formats import Use, parse_column
from forestkit.data.targets.reading import split_columns

CLASSIFICATION = "classification"
REGRESSION = "regression"

_MAX_SMALL_LABEL = 10  # Whole numbers up to this size are classes, unless they are distributed like counts.
MAX_NUMBERED_CLASSES = 50  # More distinct numbers than this are measurements, even if they are spelled as text.


def infer_task(y: Any, n_rows: int) -> str:
    """CLASSIFICATION or REGRESSION. Whole numbers are classes if there are two, or if they look like class labels."""
    column: nw.Series[Any] | np.ndarray = split_columns(y, "y", n_rows)[0]
    cells = read_column(column, "y")
    if cells.kind == Kind.TEXT and len(cells.values) > MAX_NUMBERED_CLASSES:
        parsed = parse_column(cells, "y", Use.TARGET)[0]
        cells = parsed if parsed.kind == Kind.NUMBER else cells
    if cells.kind in (Kind.TEXT, Kind.BOOLEAN, Kind.EMPTY) or cells.is_category:
        return CLASSIFICATION
    if cells.kind != Kind.NUMBER:
        raise ValueError(f"y holds {cells.kind}. Convert it to numbers, or pass task='classification'.")
    values, counts = np.unique(cells.by_row(), return_counts=True)
    if (values != np.floor(values)).any():
        return REGRESSION
    # Class labels tend to run from 0 or 1 without a break.
    is_numbering = values[0] in (0, 1) and np.ptp(values) + 1 == len(values) <= MAX_NUMBERED_CLASSES
    # Counts tend to have rare values, and a histogram that rises to one peak and then falls, within Poisson noise.
    has_tail = counts.min() < counts.mean() / 10 or counts.mean() < 5
    peak = counts.argmax()
    steps = np.diff(counts)
    noise = np.sqrt(counts[1:] + counts[:-1])
    is_humped = len(values) > 4 and (steps[:peak] >= -noise[:peak]).all() and (steps[peak:] <= noise[peak:]).all()
    is_small = np.abs(values).max() <= _MAX_SMALL_LABEL and not (has_tail and is_humped)
    return CLASSIFICATION if len(values) <= 2 or is_small or (is_numbering and not has_tail) else REGRESSION
