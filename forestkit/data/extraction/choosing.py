"""Which features each column gives. They are added beside the column, and only if they show a signal."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from forestkit.data.columns.codes import FIRST_LEVEL, MAX_LEVELS_UNPOOLED, MIN_CODES_OF_NAMES, RARE
from forestkit.data.columns.column import NUMBERS, Column
from forestkit.data.columns.features import Extraction
from forestkit.data.columns.pooling import SMALL_LEVEL, LevelEffects
from forestkit.data.columns.schema import Schema
from forestkit.data.extraction.ridge import Teacher, fit_scorer
from forestkit.data.extraction.signals import SignalTest
from forestkit.data.extractors.calendar import PERIODS, Calendar
from forestkit.data.extractors.numbers import NumberInText, exponents_of, first_digits
from forestkit.data.extractors.words import TextScorer, holds_words
from forestkit.data.matrix.blocks import Matrix
from forestkit.data.tables.arrays import as_text
from forestkit.data.tables.cells import DATES, MINUTE, Cells, Kind
from forestkit.data.tables.conventions import likeliest_marks
from forestkit.data.tables.text_formats import holds_amounts, sample_of
from forestkit.threads import serial_blas

_CALENDAR_COLUMNS = NUMBERS, NUMBERS, Column(Kind.TIME, tick=MINUTE)
_NUMBER, _SHAPE = range(2)  # The results of `NumberInText`.
_FEW_ROWS = 0.02  # Words are not scored for so small a share of the rows, if shapes or large levels cover the others.
_FEW_NUMBERS = 0.1  # A smaller share of the texts with a number is not worth a test.
_MIN_ROWS_TO_TEST = 64  # Fewer often fail to show even a strong signal.


class Source(NamedTuple):
    """One column of the training set."""

    index_in_schema: int
    column: Column
    cells: Cells
    test: SignalTest


@serial_blas()
def extract_features(
    schema: Schema,
    matrix: Matrix,
    read_column: Callable[[int], Cells],
    marked: set[int],
    directions: list[int],
    teacher: Teacher,
    effects: LevelEffects,
) -> tuple[Schema, Matrix]:
    """The schema and the matrix with the further features.

    Categories and `marked` columns give none. A column with a direction gives none that could undo its order.
    """
    columns = list(schema.columns)
    found: list[tuple[Extraction, np.ndarray]] = []
    scored: list[Extraction] = []
    for index, column in enumerate(schema.columns):
        is_date = column.kind in DATES and column.levels is None and not directions[index]
        is_text = column.kind == Kind.TEXT and index not in marked and _may_say_more(column, len(matrix))
        if is_date:
            cells = Cells(column.kind, matrix[:, index])
            if extraction := _calendar(Source(index, column, cells, SignalTest(effects, schema.n_codes, index, True))):
                found.append((extraction, _encoded(extraction, cells)))
        elif is_text and not (cells := read_column(index)).is_category:
            source = Source(index, column, cells := _used(cells), SignalTest(effects, schema.n_codes, index, False))
            is_amount = _is_amount(cells, is_constrained := bool(directions[index]))
            has_other_words = not is_amount  # Words that a number and a shape leave unread.
            if extraction := _number_and_shape(source, is_amount, is_constrained):
                found.append((extraction, encoded := _encoded(extraction, cells)))
                if _NUMBER in extraction.kept:
                    columns[index] = _beside_number(source, encoded, is_amount, is_constrained)
                    columns[index].encode(cells, "X", matrix[:, index])
                    has_other_words &= _SHAPE not in extraction.kept or np.mean(encoded[:, _SHAPE] == RARE) > _FEW_ROWS
            if has_other_words and (extraction := _scores(source, teacher)):
                scored.append(extraction)
    if not (found or scored):
        return schema, matrix
    schema = replace(schema, columns=columns, extractions=(*(extraction for extraction, _ in found), *scored))
    return schema, schema.with_held_out_scores(np.hstack([matrix, *(encoded for _, encoded in found)]))


@serial_blas()
def rescore(schema: Schema, matrix: Matrix, read_column: Callable[[int], Cells], teacher: Teacher) -> Schema:
    """For a schema that is given: put held-out scores in the matrix, since its scorers may have seen these rows."""
    extractions = [
        Extraction(source, fit_scorer(_used(as_text(read_column(source))), teacher, extractor), kept)
        if isinstance(extractor, TextScorer)
        else Extraction(source, extractor, kept)
        for source, extractor, kept in schema.extractions
    ]
    schema = replace(schema, extractions=tuple(extractions))
    if schema.n_unscored < matrix.shape[1]:
        matrix[:] = schema.with_held_out_scores(matrix)
    return schema


def _may_say_more(column: Column, n_rows: int) -> bool:
    """Whether a text column is worth reading again. A few large levels say all, unless they are amounts."""
    levels = column.levels or ()
    if column.is_pooled or len(levels) > MAX_LEVELS_UNPOOLED:
        return True
    if column.n_codes < min(MIN_CODES_OF_NAMES, FIRST_LEVEL + n_rows / 2):
        return False
    return n_rows < SMALL_LEVEL * len(levels) or 2 * len(first_digits([text[:3] for text in levels])) > len(levels)


def _used(cells: Cells) -> Cells:
    """The cells with only the texts that some row has, in the order of the rows, which is the same in any library."""
    texts, codes = cells.coded()
    first_rows = np.full(len(texts) + 1, len(codes))  # The last is for nulls.
    first_rows[codes[::-1]] = np.arange(len(codes))[::-1]
    used = np.argsort(first_rows[:-1])[: np.count_nonzero(first_rows[:-1] < len(codes))]
    new_codes = np.full(len(texts) + 1, -1)
    new_codes[used] = np.arange(len(used))
    return Cells(Kind.TEXT, texts[used], new_codes[codes])


def _encoded(extraction: Extraction, cells: Cells) -> np.ndarray:
    extraction.encode(cells, encoded := np.empty((len(cells.by_row()), len(extraction.kept)), order="F"))
    return encoded


def _calendar(source: Source) -> Extraction | None:
    index, column, cells, test = source
    sample = cells.take(test.rows)
    steps = np.diff(sample.coded()[0])
    calendar = Calendar(column.zone if column.kind == Kind.ZONED else None)
    weekdays, days, times = (part.values for part in calendar(sample))
    tests = (
        partial(test.passes, weekdays, False),
        partial(test.has_seasons, days, weekdays),
        partial(test.passes, times, False),
    )
    kept = {
        result: _CALENDAR_COLUMNS[result]
        for result, (matters, period) in enumerate(zip(tests, PERIODS, strict=True))
        # Within one period the date itself says as much, and a series that steps over periods cannot show them.
        if steps.min(initial=np.inf) < period <= steps.sum() and matters()
    }
    return Extraction(index, calendar, kept) if kept else None


def _holds_numbers(cells: Cells, share: float) -> bool:
    return len(first_digits(texts := sample_of(cells.values))) > share * len(texts)


def _is_amount(cells: Cells, is_constrained: bool) -> bool:
    """Whether the texts stand for their numbers. A constraint says so, since they have no other order."""
    n_rows = cells.counts().sum()
    if holds_amounts(cells.values, repeats=2 * len(cells.values) <= n_rows):
        return True
    if is_constrained:
        return _holds_numbers(cells, 0.5)
    # Texts that are all digits would have been read as numbers, unless they are codes.
    return n_rows < _MIN_ROWS_TO_TEST and 0.5 < np.mean([text.isdigit() for text in cells.values]) < 1


def _number_and_shape(source: Source, is_amount: bool, is_constrained: bool) -> Extraction | None:
    """An amount's number is kept untested, as a clean column would be. A shape says what unit its number has."""
    index, _, cells, test = source
    if not is_amount and not _holds_numbers(cells, _FEW_NUMBERS):
        return None
    sample = _used(cells.take(test.rows))
    convention = likeliest_marks(set(first_digits(sample.values.tolist())))[0]
    numbers, shapes = NumberInText(convention, {})(sample)
    counts = shapes.counts()
    commonest = np.argsort(-counts, kind="stable")[:MAX_LEVELS_UNPOOLED]
    extractor = NumberInText(convention, exponents_of(shapes.values[commonest].tolist()))
    numbers = extractor(sample)[_NUMBER] if extractor.exponents else numbers
    kept = {_NUMBER: NUMBERS} if is_amount or test.passes(numbers.values, False, sample.codes) else {}
    if is_constrained and not extractor.exponents.keys().isdisjoint(shapes.values):
        return Extraction(index, extractor, kept)  # By their shapes, trees could put "900 g" above "1 kg".

    commonest = commonest[counts[commonest] > 1]
    shape = Column(Kind.TEXT, tuple(sorted(shapes.values[commonest])), is_pooled=True, expects_new=True)
    shape.encode(shapes, "X", codes := np.empty(len(test.rows)))
    if len(commonest) and len(counts) > 1 and (kept or test.passes(codes, True, sample.codes)):
        kept[_SHAPE] = shape
    return Extraction(index, extractor, kept) if kept else None


def _beside_number(source: Source, encoded: np.ndarray, is_amount: bool, is_constrained: bool) -> Column:
    """The column without the levels that its number and shape, which are `encoded`, make needless.

    Trees would prefer such levels to the number, since they order them by the very targets that they then split.
    """
    _, column, cells, test = source
    texts, codes = cells.coded()
    if is_amount and is_constrained:
        return Column(Kind.TEXT, (), is_pooled=True, expects_new=True)
    if len(texts) <= MAX_LEVELS_UNPOOLED or test.differ_from_neighbours(codes, encoded):
        return replace(column, expects_new=column.expects_new or is_amount)
    by_text = np.zeros((len(texts) + 1, encoded.shape[1]))
    by_text[codes] = np.nan_to_num(encoded, nan=np.inf)
    _, readings, n_texts = np.unique(by_text[:-1], axis=0, return_inverse=True, return_counts=True)
    # Texts that are read alike, such as the versions 2.1 and 2.10, stay apart if they repeat.
    is_kept = (n_texts[readings.ravel()] > 1) & (cells.counts() > 1)
    levels = tuple(sorted(set(texts[is_kept].tolist()).intersection(column.levels or ())))
    return Column(Kind.TEXT, tuple(map(str, levels)), is_pooled=True, expects_new=True)


def _scores(source: Source, teacher: Teacher) -> Extraction | None:
    index, _, cells, test = source
    counts = cells.counts()
    if not holds_words(cells.values) or counts[counts < SMALL_LEVEL].sum() < _FEW_ROWS * counts.sum():
        return None
    # A sample of the rows spares a large table the whole fit for texts that say nothing, such as identifiers.
    is_sampled = len(counts) > 2 * len(test.rows)
    rows = test.rows if is_sampled else np.arange(len(teacher.y))
    scorer = fit_scorer(_used(cells.take(rows)), sample := teacher.take(rows))
    assert scorer.held_out is not None
    tested = slice(None) if is_sampled else test.rows
    if not test.is_predicted(scorer.held_out[tested], sample.targets[tested], cells.coded()[1][test.rows]):
        return None
    scorer = fit_scorer(cells, teacher) if is_sampled else scorer
    return Extraction(index, scorer, dict.fromkeys(range(len(scorer.scores)), NUMBERS))
