"""What inspection needs to speak of columns, although the trees also test features that were extracted from them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from forestkit.data.columns.schema import Schema
from forestkit.data.extractors.parts import Part
from forestkit.data.extractors.words import TextScorer
from forestkit.data.tables.arrays import as_text
from forestkit.data.tables.cells import Cells, Kind
from forestkit.data.tables.opening import open_table
from forestkit.inspection.formats import format_level, one_line, shorten


def features_of(schema: Schema, column: int) -> list[int]:
    """The indices in the matrix of a column and of what is extracted from it."""
    return np.flatnonzero(schema.sources == column).tolist()


def parts_of(schema: Schema, column: int) -> dict[Part, int]:
    """The index in the matrix of each part that is extracted from a column. Of several scores, it is the first's."""
    return {schema.feature(index).part: index for index in features_of(schema, column)[:0:-1]}


def amount_of(schema: Schema, column: int) -> int | None:
    """The feature that stands for a column of texts such as "1200 sqft" on an axis. None for sentences."""
    parts = parts_of(schema, column)
    return None if Part.SCORE in parts else parts.get(Part.NUMBER)


def read_texts(schema: Schema, X: Any, columns: Iterable[int]) -> dict[int, Cells]:
    """The cells of those of the columns that are text, which the matrix cannot give back if their levels are pooled."""
    if not (columns := [column for column in columns if schema.columns[column].kind == Kind.TEXT]):
        return {}
    table = open_table(X, schema.labels)
    positions = schema.positions_in(table)
    return {column: as_text(table.read_column(positions[column])) for column in columns}


def extracted_columns(schema: Schema) -> set[int]:
    return {extraction.source for extraction in schema.extractions}


def score_words(schema: Schema, features: Iterable[int]) -> list[tuple[str, str, str]]:
    """For each text score among the features: its name, the words that raise it most, and those that lower it most."""
    found = []
    for feature in map(schema.feature, sorted({index for index in features if index >= schema.n_unscored})):
        assert isinstance(feature.extractor, TextScorer)
        score = feature.extractor.scores[feature.result]
        raising, lowering = (
            ", ".join(format_level(shorten(word, 24), schema.columns[feature.source]) for word in words) or "no word"
            for words in (score.raising, score.lowering)
        )
        found.append((one_line(feature.name), raising, lowering))
    return found


def score_notes(schema: Schema, features: Iterable[int]) -> list[str]:
    """`score_words` as footnotes."""
    return [f"{name} rises with: {up}; falls with: {down}" for name, up, down in score_words(schema, features)]
