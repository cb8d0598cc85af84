"""Which features each column gives. They are added beside the column, which keeps its value or its levels."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from forestkit.data.columns.codes import FIRST_LEVEL, MAX_LEVELS_UNPOOLED, MIN_CODES_OF_NAMES
from forestkit.data.columns.column import NUMBERS, Column
from forestkit.data.columns.features import Extraction
from forestkit.data.columns.pooling import LevelEffects
from forestkit.data.columns.schema import Schema
from forestkit.data.extraction.ridge import Teacher, fit_scorer
from forestkit.data.extraction.signals import SignalTest
from forestkit.data.extractors.calendar import PERIODS, Calendar
from forestkit.data.extractors.numbers import NumberInText, first_digits
from forestkit.data.extractors.words import TextScorer, plain_text
from forestkit.data.matrix.blocks import Matrix
from forestkit.data.tables.arrays import as_text
from forestkit.data.tables.cells import DATES, MINUTE, Cells, Kind
from forestkit.data.tables.conventions import likeliest_marks
from forestkit.data.tables.text_formats import holds_amounts, sample_of

_CALENDAR_COLUMNS = NUMBERS, NUMBERS, Column(Kind.TIME, tick=MINUTE)
_MIN_WORDS = 1.5  # On average, in the texts that get a score.
_MIN_LETTERS = 20  # Or so many of these, as in a web address or in a script without spaces.
_MAX_CHARACTERS = 200  # Of each text that is looked at for that.


def extract_features(
    schema: Schema,
    matrix: Matrix,
    read_column: Callable[[int], Cells],
    marked: set[int],
    directions: list[int],
    teacher: Teacher,
    effects: LevelEffects,
) -> tuple[Schema, Matrix]:
    """The schema and the matrix with the further features. `marked` columns and categories stay levels alone."""
    columns = list(schema.columns)
    found: list[tuple[Extraction, Cells]] = []
    scored: list[Extraction] = []
    for index, column in enumerate(schema.columns):
        if column.kind in DATES and column.levels is None and not directions[index]:
            cells = Cells(column.kind, matrix[:, index])
            found += [(own, cells) for own in _calendar(index, column, cells, schema, effects)]
        elif column.kind == Kind.TEXT and index not in marked and _has_many_levels(column, len(matrix)):
            if (cells := read_column(index)).is_category:
                continue
            cells = _used(cells)
            repeats = 2 * len(cells.values) <= cells.counts().sum()
            is_amount = holds_amounts(cells.values, repeats)
            numbers = [*_numbers(index, cells, is_amount, schema, effects)]
            found += [(own, cells) for own in numbers]
            if is_amount:
                columns[index] = replace(column, expects_new=True)
            if is_amount and directions[index]:
                columns[index] = Column(Kind.TEXT, (), is_pooled=True, expects_new=True)
                columns[index].encode(cells, "X", matrix[:, index])
            if not is_amount and _has_words(cells.values):
                scorer = fit_scorer(cells, teacher)
                if SignalTest(effects, schema.n_codes, index, False).is_predicted(scorer.held_out, teacher.targets, cells.codes):
                    scored.append(Extraction(index, scorer, dict.fromkeys(range(len(scorer.scores)), NUMBERS)))
    if not (found or scored):
        return schema, matrix
    blocks = [np.empty((len(matrix), len(own.kept)), order="F") for own, _ in found]
    for (own, cells), block in zip(found, blocks, strict=True):
        own.encode(cells, block)
    schema = replace(schema, columns=columns, extractions=(*(own for own, _ in found), *scored))
    return schema, schema.with_held_out_scores(np.hstack([matrix, *blocks]))


def rescore(schema: Schema, matrix: Matrix, read_column: Callable[[int], Cells], teacher: Teacher) -> Schema:
    """For a schema that is given: put held-out scores in the matrix, since its scorers may have seen these rows."""
    extractions = list(schema.extractions)
    for index, (source, scorer, kept) in enumerate(extractions):
        if isinstance(scorer, TextScorer):
            scorer = fit_scorer(_used(as_text(read_column(source))), teacher, scorer)
            extractions[index] = Extraction(source, scorer, kept)
    schema = replace(schema, extractions=tuple(extractions))
    if schema.n_unscored < matrix.shape[1]:
        matrix[:] = schema.with_held_out_scores(matrix)
    return schema


def _has_many_levels(column: Column, n_rows: int) -> bool:
    """A few levels that repeat say all that there is to say."""
    return column.is_pooled or column.n_codes >= min(MIN_CODES_OF_NAMES, FIRST_LEVEL + n_rows / 2)


def _used(cells: Cells) -> Cells:
    """The cells with only the texts that some row has, in the order of the rows, which is the same in any library."""
    texts, codes = cells.coded()
    used = codes[np.sort(np.unique(codes, return_index=True)[1])]
    used = used[used >= 0]
    new_codes = np.full(len(texts) + 1, -1)
    new_codes[used] = np.arange(len(used))
    return Cells(Kind.TEXT, texts[used], new_codes[codes])


def _calendar(index: int, column: Column, cells: Cells, schema: Schema, effects: LevelEffects) -> Iterator[Extraction]:
    test = SignalTest(effects, schema.n_codes, index, is_date=True)
    sample = cells.take(test.rows)
    steps = np.diff(sample.coded()[0])
    calendar = Calendar(column.zone if column.kind == Kind.ZONED else None)
    kept = {
        result: _CALENDAR_COLUMNS[result]
        for result, (part, period) in enumerate(zip(calendar(sample), PERIODS, strict=True))
        # Within one period the date itself says as much, and a series that steps over periods cannot show them.
        if steps.min(initial=np.inf) < period <= steps.sum() and test.passes(part.values, is_category=False)
    }
    if kept:
        yield Extraction(index, calendar, kept)


def _numbers(index: int, cells: Cells, is_amount: bool, schema: Schema, effects: LevelEffects) -> Iterator[Extraction]:
    if 2 * len(first_digits(sample := sample_of(cells.values))) <= len(sample) and not is_amount:
        return
    test = SignalTest(effects, schema.n_codes, index, is_date=False)
    sample = _used(cells.take(test.rows))
    digits = set(first_digits(sample.values))
    marks = likeliest_marks(digits)
    extractor = NumberInText(marks[0])
    numbers, shapes = extractor(sample)
    counts = shapes.counts()
    commonest = [code for code in np.argsort(-counts, kind="stable")[:MAX_LEVELS_UNPOOLED] if counts[code] > 1]
    shape = Column(Kind.TEXT, tuple(sorted(shapes.values[commonest])), is_pooled=True, expects_new=True)
    shape.encode(shapes, "X", codes := np.empty(len(test.rows)))
    kept = {}
    if is_amount or test.passes(numbers.values, is_category=False, units=sample.codes):
        kept[0] = NUMBERS
    if len(counts) > 1 and (is_amount or test.passes(codes, is_category=True, units=sample.codes)):
        kept[1] = shape
    if kept:
        yield Extraction(index, extractor, kept)


def _has_words(texts: np.ndarray) -> bool:
    sample = [plain_text(text[:_MAX_CHARACTERS]) for text in sample_of(texts)]
    has_words = sum(len(text.split()) for text in sample) > _MIN_WORDS * len(sample)
    has_letters = sum(map(str.isalpha, "".join(sample))) > _MIN_LETTERS * len(sample)
    return len(texts) > MAX_LEVELS_UNPOOLED and (has_words or has_letters)
