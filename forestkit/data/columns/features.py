"""The features that a model's columns give. The matrix holds the columns first, and then what is extracted."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import NamedTuple, Self

import numpy as np

from forestkit.data.columns.codes import MIN_CODES_OF_NAMES
from forestkit.data.columns.column import Column
from forestkit.data.extractors.parts import Extractor, Part
from forestkit.data.extractors.words import TextScorer
from forestkit.data.matrix.blocks import Matrix
from forestkit.data.tables.cells import Cells


class Extraction(NamedTuple):
    """An extractor on one column, and those of its results that the model uses."""

    source: int  # The column's index.
    extractor: Extractor
    kept: dict[int, Column]  # By the index of a result: how it is encoded.

    def encode(self, cells: Cells, encoded: np.ndarray) -> None:
        """Write the features of the column's parsed cells into `encoded`, which has a column for each."""
        results = self.extractor(cells)
        for (index, column), target in zip(self.kept.items(), encoded.T, strict=True):
            column.encode(results[index], "X", target)


class Feature(NamedTuple):
    """One column of the matrix: a column of X itself, or something that is extracted from one."""

    name: str  # Such as "area", or "number in area".
    source: int  # The index of the column of X.
    column: Column  # What the matrix holds.
    part: Part = Part.VALUE
    extractor: Extractor | None = None
    result: int = 0  # Its index among the extractor's results.


@dataclass(frozen=True)
class Layout:
    """Which features the matrix has: one for each column, and then the `extracted` ones."""

    labels: list[Hashable] | None  # None for a table without column labels, such as an array.
    columns: list[Column]
    extractions: tuple[Extraction, ...] = field(default=(), kw_only=True)  # Text scores come last.

    @cached_property
    def extracted(self) -> list[Feature]:
        """The features that follow the columns in the matrix. No two have the same name, nor that of a column."""
        features = []
        taken = set(map(self.name_of, range(len(self.columns)))) if self.extractions else set()
        for source, extractor, kept in self.extractions:
            for result, column in kept.items():
                name = (part := extractor.parts[result]).format(self.name_of(source))
                if isinstance(extractor, TextScorer):
                    name = f"{name} {extractor.scores[result].subject}".rstrip()
                while name in taken:
                    name += "'"
                taken.add(name)
                features.append(Feature(name, source, column, part, extractor, result))
        return features

    def feature(self, index: int) -> Feature:
        """What a column of the matrix holds."""
        if index >= len(self.columns):
            return self.extracted[index - len(self.columns)]
        return Feature(self.name_of(index), index, self.columns[index])

    @cached_property
    def feature_columns(self) -> list[Column]:
        """`Feature.column` for each feature."""
        return self.columns + [feature.column for feature in self.extracted]

    @cached_property
    def sources(self) -> np.ndarray:
        """`Feature.source` for each feature."""
        return np.array([*range(len(self.columns)), *(feature.source for feature in self.extracted)], np.intp)

    @cached_property
    def n_codes(self) -> np.ndarray:
        """`Column.n_codes` for each feature."""
        return np.array([column.n_codes for column in self.feature_columns])

    @property
    def n_minor(self) -> int:
        """The features that say little: shapes beside a number, and text columns whose levels are all but gone."""
        numbered = {feature.source for feature in self.extracted if feature.part == Part.NUMBER}
        shapes = [feature for feature in self.extracted if feature.part == Part.SHAPE and feature.source in numbered]
        sources = {source for source, _, _ in self.extractions}
        return len(shapes) + sum(0 < self.n_codes[source] < MIN_CODES_OF_NAMES for source in sources)

    def by_column(self, by_feature: np.ndarray, axis: int = 0) -> np.ndarray:
        """The sums over each column's features, along an axis."""
        if not self.extracted:
            return by_feature
        sums, extracted = np.split(np.moveaxis(by_feature, axis, 0).copy(), [len(self.columns)])
        np.add.at(sums, self.sources[len(self.columns) :], extracted)
        return np.ascontiguousarray(np.moveaxis(sums, 0, axis))

    @cached_property
    def n_unscored(self) -> int:
        """The features before the text scores. Only these are the same for a training row as at predict."""
        return len(self.columns) + sum(feature.part != Part.SCORE for feature in self.extracted)

    def without_held_out_scores(self) -> Self:
        extractions = (
            own._replace(extractor=replace(own.extractor, held_out=None))
            if isinstance(own.extractor, TextScorer)
            else own
            for own in self.extractions
        )
        return replace(self, extractions=tuple(extractions))

    def unscored(self, matrix: Matrix) -> Matrix:
        return matrix if self.n_unscored == matrix.shape[1] else matrix[:, : self.n_unscored]

    def with_held_out_scores(self, matrix: Matrix) -> Matrix:
        """The matrix of the training rows, with the text scores that the trees were grown on."""
        scorers = [own for _, own, _ in self.extractions if isinstance(own, TextScorer)]
        scores = [scorer.held_out for scorer in scorers if scorer.held_out is not None]
        return np.hstack([self.unscored(matrix), *scores]) if scores else matrix

    def name_of(self, index: int) -> str:
        """A column's name for display: its label, or "x3" for an integer label or index."""
        label = index if self.labels is None else self.labels[index]
        return f"x{label}" if isinstance(label, Integral) else str(label)
