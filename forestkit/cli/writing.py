"""Writing rows with their predictions, a batch at a time."""

import csv
import io
import re
from collections.abc import Iterable
from itertools import chain
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from pyarrow import parquet

PREDICTION = "prediction"
_FORMULA = re.compile(r"[\t\r]|\s*[-+=@]")  # How a cell begins that a spreadsheet may run.
_PLAIN_NUMBER = re.compile(r"[-+]?[0-9]+(?:\.[0-9]+)?")


def _as_text(label: Any) -> Any:
    """An apostrophe keeps a spreadsheet from taking the label for a formula."""
    is_formula = isinstance(label, str) and _FORMULA.match(label) and not _PLAIN_NUMBER.fullmatch(label)
    return f"'{label}" if is_formula else label


def with_predictions(rows: pa.Table, model: Any, for_spreadsheets: bool) -> pa.Table:
    """The rows with `prediction`, or one for each output, and then the probabilities of any classes."""
    predicted = model.predict(rows)
    classes = getattr(model, "classes_", None)
    added = {}
    for output, values in enumerate(predicted.T if predicted.ndim > 1 else [predicted]):
        suffix = f"_{output}" if predicted.ndim > 1 else ""
        if classes is not None:
            labels = classes[output] if predicted.ndim > 1 else classes
            shown = [*map(_as_text, labels.tolist())] if for_spreadsheets else labels.tolist()
            values = pa.array(shown).take(np.searchsorted(labels, values))
        added[PREDICTION + suffix] = values
    if isinstance(classes, np.ndarray):
        added |= zip((f"probability_{label}" for label in classes.tolist()), model.predict_proba(rows).T, strict=True)
    if taken := set(added).intersection(rows.column_names):
        raise ValueError(f"The file already has a column {min(taken)!r}. Rename or remove it.")
    for name, values in added.items():
        rows = rows.append_column(name, pa.array(values))
    return rows


def write_parquet(tables: Iterable[pa.Table], file: BinaryIO) -> None:
    first = next(rest := iter(tables))
    with parquet.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], rest):
            writer.write_table(table)


def _cells_of(column: pa.ChunkedArray) -> list[Any]:
    """Python's own times have no nanoseconds, and its floats would give a float32 digits that it never had."""
    kind = column.type
    cells = (
        column.cast(pa.string()) if pa.types.is_temporal(kind) or pa.types.is_float32(kind) else column
    ).to_pylist()
    return [cell and f"{cell} {kind.unit}" for cell in cells] if pa.types.is_duration(kind) else cells


def write_csv(tables: Iterable[pa.Table], file: BinaryIO) -> None:
    """Arrow's own writer would put quotes around every cell that was read as text."""
    for index, table in enumerate(tables):
        writer = csv.writer(text := io.StringIO(), lineterminator="\n")
        if index == 0:
            writer.writerow(table.column_names)
        writer.writerows(zip(*map(_cells_of, table.columns), strict=True))
        file.write(text.getvalue().encode())
    file.flush()
