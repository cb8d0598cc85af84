"""The target of a file: which rows have one, and whether its text means numbers or labels."""

import re
from typing import Any

import numpy as np
import pyarrow as pa

from forestkit.comparison.task import CLASSIFICATION, MAX_NUMBERED_CLASSES, REGRESSION
from forestkit.data.tables.cells import Cells, Kind
from forestkit.data.tables.opening import open_table, take_rows
from forestkit.data.tables.text_formats import parse_numbers
from forestkit.data.tables.text_values import NULL_SPELLINGS, fold_spelling, is_null_marker, read_number
from forestkit.warning import warn

_IDENTIFIER = re.compile(r"0\d+|\d{16,}")
_MOSTLY = 0.9


def read_target(column: pa.ChunkedArray, name: str, task: str | None) -> tuple[np.ndarray, Any]:
    """A mask of the rows that have a target, and theirs."""
    table = pa.table({name: column})
    cells = open_table(table).read_column(0)
    if cells.kind == Kind.TEXT and not cells.is_category:
        present = [text for text in cells.values if not is_null_marker(text)]
        if task == REGRESSION or (task != CLASSIFICATION and _are_numbers(present, name)):
            numbers = parse_numbers(_without(cells, is_null_marker), f"The target {name!r}")
            if numbers.kind == Kind.NUMBER:
                y = numbers.by_row()[has_target := ~np.isnan(numbers.by_row())]
                return has_target, y.astype(np.int64) if (np.abs(y) < 2**53).all() and (y == y.round()).all() else y
        cells = _without(cells, lambda text: not text.strip())  # Among labels, "None" or "NA" may well be one.
        _check_labels(cells, name, task)
    has_target = cells.coded()[1] >= 0
    return has_target, take_rows(table, np.flatnonzero(has_target))[name]


def _without(cells: Cells, is_gap: Any) -> Cells:
    texts, codes = cells.coded()
    return cells._replace(codes=np.where(np.array([*map(is_gap, texts), True])[codes], -1, codes))


def _are_numbers(texts: list[str], name: str) -> bool:
    """A few texts with a unit, such as "3G" and "4G", are labels."""
    readings = [own for text in texts if (own := read_number(text))]
    if _MOSTLY * len(texts) <= len(readings) < len(texts):
        odd = next(text for text in texts if not read_number(text))
        raise ValueError(f"The target {name!r} holds {odd!r} among numbers. Mend it, or pass --task classification.")
    is_plain = not any(own.unit for own in readings) or len(texts) > MAX_NUMBERED_CLASSES
    return len(readings) == len(texts) and is_plain and not any(map(_IDENTIFIER.fullmatch, texts))


def _check_labels(cells: Cells, name: str, task: str | None) -> None:
    labels, counts = cells.used_values()
    if task is None and len(labels) > max(counts.sum() / 2, MAX_NUMBERED_CLASSES):
        raise ValueError(
            f"The target {name!r} has another text, such as {labels[0]!r}, in most rows. Convert it to numbers, or "
            "pass --task classification."
        )
    if doubtful := NULL_SPELLINGS.intersection(labels):
        warn(f"{min(doubtful)!r} counts as a class of {name!r}. If it means no value, empty its cells.")
    if len({*map(fold_spelling, labels)}) < len(labels):
        warn(f"Some labels of {name!r} differ only in letter case or spacing, and each is a class.")
