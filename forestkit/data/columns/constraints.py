"""Reading `monotonic_cst`, which users give by column and trees keep by feature."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from forestkit.data.columns.schema import Schema
from forestkit.data.extractors.parts import Part


def directions_by_column(monotonic_cst: Any, schema: Schema) -> list[int]:
    """1, -1 or 0 for each column."""
    if monotonic_cst is None:
        return [0] * len(schema.columns)
    if hasattr(monotonic_cst, "to_dict") and list(monotonic_cst.keys()) != list(range(len(monotonic_cst))):
        monotonic_cst = monotonic_cst.to_dict()  # A pandas series with labels.
    if isinstance(monotonic_cst, Mapping):
        labels = schema.labels or range(len(schema.columns))
        if unknown := set(monotonic_cst) - set(labels):
            raise ValueError(f"monotonic_cst has the key {unknown.pop()!r}, which is not a column of X.")
        monotonic_cst = [monotonic_cst.get(label, 0) for label in labels]
    directions = list(monotonic_cst)
    if len(directions) != len(schema.columns) or not all(direction in (-1, 0, 1) for direction in directions):
        raise ValueError(f"monotonic_cst must give 1, -1 or 0 for each of the {len(schema.columns)} columns of X.")
    return directions


def directions_by_feature(monotonic_cst: Any, schema: Schema) -> np.ndarray:
    """A text column's direction goes to its number. `extraction/choosing.py` gives it nothing that could undo that."""
    directions = np.array(directions_by_column(monotonic_cst, schema), np.int8)[schema.sources]
    numbered = {feature.source for feature in schema.extracted if feature.part == Part.NUMBER}
    for index in np.flatnonzero(directions).tolist():
        name, source, column, part, *_ = schema.feature(index)
        if part == Part.SHAPE or (index in numbered and not column.levels):
            directions[index] = 0
        elif column.n_codes:
            raise ValueError(
                f"monotonic_cst constrains {name!r}, whose levels have no order. Make it an ordered category."
            )
        elif part not in (Part.VALUE, Part.NUMBER):
            raise ValueError(
                f"monotonic_cst constrains {schema.name_of(source)!r}, but earlier trees use the {name}. "
                "Set warm_start=False."
            )
    return directions
