"""Columns of whole numbers, and of text that spells values, are filled with cells that they had at fit.

They may be flags, counts, versions or postcodes, of which a mean is none.
"""

from typing import NamedTuple

import numpy as np

from forestkit.data.columns.schema import Schema
from forestkit.data.tables.cells import Kind
from forestkit.data.tables.opening import Table


class Choices(NamedTuple):
    values: np.ndarray  # Ascending.
    texts: np.ndarray | None  # A spelling of each, if the column was text.

    def nearest(self, values: np.ndarray) -> Choices:
        indices = np.searchsorted(self.values[:-1] / 2 + self.values[1:] / 2, values)
        return Choices(self.values[indices], None if self.texts is None else self.texts[indices])


def find_choices(table: Table, schema: Schema, matrix: np.ndarray, max_values: int) -> dict[int, Choices]:
    """By column. Of more than `max_values` distinct values, an evenly spaced part is kept."""
    choices = {}
    for index, column in enumerate(schema.columns):
        rows = np.flatnonzero(~np.isnan(matrix[:, index]))
        known = matrix[rows, index].astype(np.float64)
        is_whole = column.kind == Kind.NUMBER and column.levels is None and not (known % 1).any()
        if len(rows) and (is_whole or column.text_format):
            values, firsts = np.unique(known, return_index=True)
            kept = np.linspace(0, len(values) - 1, min(len(values), max_values)).round().astype(np.intp)
            texts = table.read_column(index).by_row()[rows[firsts[kept]]] if column.text_format else None
            choices[index] = Choices(values[kept], None if texts is None else np.array([*map(str, texts)], object))
    return choices
