"""The features that a model's columns give. The matrix holds the columns first, and then what is extracted."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from forestkit.data.columns.column import Column
from forestkit.data.extractors.parts import Extractor, Part
from forestkit.data.tables.cells import Cells


class Extraction(NamedTuple):
    """An extractor on one column, and those of its results that the model uses."""

    source: int  # The column's index.
    extractor: Extractor
    kept: dict[int, Column]  # By the index of a result: how it is encoded.

    def encode(self, cells: Cells, encoded: np.ndarray) -> None:
        """Write the features of the column's parsed cells into `encoded`, which has a column for each."""
        for (column, own), target in zip(self.results(cells), encoded.T, strict=True):
            column.encode(own, "X", target)

    def results(self, cells: Cells) -> Iterator[tuple[Column, Cells]]:
        results = self.extractor(cells)
        return ((column, results[index]) for index, column in self.kept.items())


class Feature(NamedTuple):
    """One column of the matrix: a column of X itself, or something that is extracted from one."""

    name: str  # Such as "area", or "number in area".
    source: int  # The index of the column of X.
    column: Column  # What the matrix holds.
    part: Part = Part.VALUE
    extractor: Extractor | None = None
    result: int = 0  # Its index among the extractor's results.
