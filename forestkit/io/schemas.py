"""How a `Schema` is stored: its columns, and the extractors of further features."""

from typing import Any

import numpy as np

from forestkit.data.columns.column import NUMBERS, Column
from forestkit.data.columns.features import Extraction
from forestkit.data.columns.schema import Schema
from forestkit.data.extractors.calendar import Calendar
from forestkit.data.extractors.numbers import NumberInText
from forestkit.data.extractors.parts import Part
from forestkit.data.extractors.words import WEIGHT_UNIT, Score, TextScorer
from forestkit.data.tables.cells import DATES, DAY, Kind
from forestkit.data.tables.text_formats import TextFormat, conventions_of
from forestkit.data.tables.text_values import NUMBER_CONVENTIONS
from forestkit.io.fields import ANY, FLAG, TEXT, Array, Converted, DictOf, Known, ListOf, Maybe, OneOf, Record, Scalar
from forestkit.io.state import Reader, Writer, require


def _check_column(column: Column) -> None:
    levels = [*(column.levels or ()), *column.unused_levels, *(column.rare_levels or ())]
    require(set(map(type, levels)) <= {str if column.kind == Kind.TEXT else float}, "a level has the wrong type")
    require(column.levels is not None or column.kind != Kind.TEXT, "a text column has no levels")
    require(not column.rare_levels or column.n_codes, "a column cannot have rare levels")
    if own := column.text_format:
        is_known = own.kind == column.kind and set(own.conventions) <= set(conventions_of(own.kind))
        require(is_known, "a text format is unknown")


def _check_schema(schema: Schema) -> None:
    require(schema.columns, "there are no columns")
    if (labels := schema.labels) is not None:
        require(isinstance(labels, list), "the labels are no list")
        require(len(set(labels)) == len(labels) == len(schema.columns), "the labels do not match the columns")
    for source, extractor, kept in schema.extractions:
        require(source < len(schema.columns) and max(kept, default=0) < len(extractor.parts), "a feature is unknown")
        column = schema.columns[source]
        is_date = column.kind in DATES and column.levels is None
        require(is_date if isinstance(extractor, Calendar) else column.kind == Kind.TEXT, "a feature has no source")
    require(
        all((own.part == Part.SHAPE) == (own.column.n_codes > 0) for own in schema.extracted), "a feature is damaged"
    )
    require(schema.ranges is None or len(schema.ranges) == len(schema.sources), "a feature lacks its range")
    is_score = [feature.part == Part.SCORE for feature in schema.extracted]
    require(is_score == sorted(is_score), "the text scores do not come last")


def _check_scorer(scorer: TextScorer) -> None:
    require(scorer.weights.shape == (len(scorer.grams), 1 + len(scorer.scores)), "a text score lacks weights")
    require(scorer.known_scores.shape == (len(scorer.known), len(scorer.scores)), "a known text lacks its scores")
    require(scorer.held_out is None or scorer.held_out.shape[1] == len(scorer.scores), "a text score lacks rows")


class _ColumnRecord(Record):
    """A column of plain numbers is `{}`, since a sparse table may have millions."""

    def write(self, value: Column, writer: Writer) -> Any:
        return {} if value is NUMBERS or value == NUMBERS else super().write(value, writer)

    def read(self, stored: Any, reader: Reader, known: Known) -> Column:
        return NUMBERS if stored == {} else super().read(stored, reader, known)


_KIND = Converted(TEXT, lambda kind: kind.name, lambda name: Kind[name])
_TUPLE = Converted(ANY, list, tuple)
_SET = Converted(ANY, sorted, frozenset)
_COLUMN = _ColumnRecord(
    Column,
    _check_column,
    kind=_KIND,
    levels=Maybe(_TUPLE),
    is_ordered=FLAG,
    unused_levels=_SET,
    is_pooled=FLAG,
    rare_levels=Maybe(_SET),
    expects_new=FLAG,
    null_level=Maybe(TEXT),
    text_format=Maybe(Record(TextFormat, kind=_KIND, conventions=_TUPLE, unit=TEXT, has_century=FLAG)),
    zone=Maybe(TEXT),
    tick=Scalar(int, 0, DAY),
)
_TEXTS = Converted(ListOf(TEXT), list, tuple)
_LINES = Converted(TEXT, "\n".join, lambda text: tuple(text.split("\n")) if text else ())
_EXTRACTOR = OneOf(
    Record(Calendar, zone=Maybe(TEXT)),
    Record(
        NumberInText,
        lambda own: require(own.convention in NUMBER_CONVENTIONS, "the convention is unknown"),
        convention=TEXT,
        exponents=DictOf(TEXT, Scalar(int, -15, 15)),
    ),
    Record(
        TextScorer,
        _check_scorer,
        grams=_LINES,
        weights=Array(np.int32, (None, None)),
        step=Scalar(float, WEIGHT_UNIT / 2, 2.0**32),
        scores=Converted(ListOf(Record(Score, subject=TEXT, raising=_TEXTS, lowering=_TEXTS)), list, tuple),
        known=_LINES,
        known_scores=Array(np.float32, (None, None)),
        held_out=Maybe(Array(np.float32, (None, None))),
    ),
)
_EXTRACTION = Record(Extraction, source=Scalar(int, 0), extractor=_EXTRACTOR, kept=DictOf(Scalar(int, 0), _COLUMN))
SCHEMA_RECORD = Record(
    Schema,
    _check_schema,
    labels=ANY,
    columns=ListOf(_COLUMN),
    with_missing=_SET,
    takes_percent=_SET,
    row_hashes=Converted(ListOf(Scalar(int, 0, 2**64 - 1)), list, tuple),
    ranges=Maybe(Array(np.float64, (None, 2))),
    extractions=Converted(ListOf(_EXTRACTION), list, tuple),
)
