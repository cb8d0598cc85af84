"""What a model read each column as, and how far the rows in hand are from those of the fit."""

import numpy as np
from scipy import sparse

from forestkit.data.columns.codes import MISSING
from forestkit.data.columns.column import Column
from forestkit.data.columns.schema import Schema
from forestkit.data.extractors.parts import Part
from forestkit.data.extractors.words import holds_words
from forestkit.data.matrix.blocks import Matrix
from forestkit.data.matrix.parts import dense_column
from forestkit.data.tables.cells import Cells, Kind
from forestkit.inspection.extracted import extracted_columns, features_of, score_words
from forestkit.inspection.formats import format_level, format_percentage, one_line, shorten
from forestkit.inspection.report.evidence import Rows
from forestkit.inspection.tables import TextTable, more_rows

_MAX_ROWS = 200
_N_EXAMPLES = 3


def _reading_of(column: Column) -> str:
    if column.levels is None:
        return f"{column.text_format}, from text" if column.text_format else str(column.kind)
    n_levels = len(column.levels)
    examples = [shorten(format_level(level, column), 16) for level in column.levels[:_N_EXAMPLES]]
    listed = (" < " if column.is_ordered else ", ").join(examples + ["…"] * (n_levels > _N_EXAMPLES))
    pooled = "; rare levels are pooled" if column.is_pooled and (column.rare_levels or column.expects_new) else ""
    if not n_levels:
        return "identifiers" if column.expects_new else "levels, all of them rare"
    noun = ("ordered " if column.is_ordered else "") + ("level" if n_levels == 1 else "levels")
    return f"{n_levels:,} {noun} ({listed}){pooled}"


def _describe_parts(schema: Schema, index: int, is_used: np.ndarray) -> str:
    """What was extracted from a column, as in "weekday, day of the year (not used)"."""
    by_part: dict[Part, list[bool]] = {}
    for feature in features_of(schema, index)[1:]:
        by_part.setdefault(schema.feature(feature).part, []).append(is_used[feature])
    return ", ".join(
        (part.rsplit(" ", 2)[0] if len(used) == 1 else f"{len(used)} scores") + ("" if any(used) else " (not used)")
        for part, used in by_part.items()
    )


def _holds_sentences(texts: Cells | None) -> bool:
    return texts is not None and not texts.is_category and holds_words(texts.values)


def _why_ignored(column: Column, has_features: bool, had_no_score: bool) -> str:
    if column.kind == Kind.EMPTY:
        return "it had no values"
    if column.levels != () or has_features:
        return "no split uses it"
    if had_no_score:
        return "its words showed no signal"
    return "nearly every row has its own value" if column.expects_new else "its levels showed no signal"


def _shares_outside(schema: Schema, matrix: Matrix, ranges: np.ndarray) -> np.ndarray:
    """By column: the share of the rows in which its value, or the number in its text, is outside the fit's range."""
    lows, highs = ranges.T
    if sparse.issparse(matrix):  # Any zeros that are not stored count as inside.
        is_outside = (matrix.data < lows[matrix.indices]) | (matrix.data > highs[matrix.indices])
        counts = np.bincount(matrix.indices[is_outside], minlength=len(ranges))
    else:
        counts = np.count_nonzero((matrix < lows) | (matrix > highs), axis=0)
    has_range = [own.levels is None for own in schema.columns] + [own.part == Part.NUMBER for own in schema.extracted]
    return schema.by_column(counts * has_range) / matrix.shape[0]


def column_tables(schema: Schema, table: Rows, is_used: np.ndarray) -> list[TextTable]:
    """A table of all the columns, and one of the text scores if there are any. `is_used` is by feature."""
    matrix, n_columns = table.matrix, len(schema.columns)
    outside = np.zeros(n_columns) if schema.ranges is None else _shares_outside(schema, matrix, schema.ranges)
    new = np.array([np.mean(table.has_new_level[i]) if i in table.has_new_level else 0 for i in range(n_columns)])
    # Of a wide table, the columns that are used and have changed most are shown.
    shown = np.sort(np.lexsort((-outside - new, schema.by_column(is_used) == 0))[:_MAX_ROWS]).tolist()

    def reading(index: int) -> str:
        column = schema.columns[index]
        has_words = len(features_of(schema, index)) > 1 or _holds_sentences(table.texts.get(index))
        return "text" if column.levels == () and has_words else _reading_of(column)

    def share_missing(index: int) -> float:
        cells = dense_column(matrix, index)
        is_missing = cells == MISSING if schema.n_codes[index] else np.isnan(cells)
        return float(np.mean(is_missing & ~table.has_new_level.get(index, np.False_)))  # A new level may look missing.

    texts = {"column": [one_line(schema.name_of(index)) for index in shown], "read as": [*map(reading, shown)]}
    shares = {"missing": np.array([*map(share_missing, shown)])}
    if schema.extracted:
        texts["also gave"] = [_describe_parts(schema, index, is_used) for index in shown]
    if schema.ranges is not None:
        shares["out of range"] = outside[shown]
    if table.has_new_level:
        shares["new level"] = new[shown]
    percentages = [[format_percentage(share) if share else "" for share in own] for own in shares.values()]
    rows = list(zip(*texts.values(), *percentages, strict=True))
    tables = [TextTable([*texts, *shares], rows, len(texts), footer=more_rows(n_columns - len(rows)))]
    if words := score_words(schema, np.flatnonzero(is_used).tolist()):
        tables.append(TextTable(["text score", "rises with", "falls with"], words, 3))
    return tables


def ignored_table(schema: Schema, rows: Rows, is_used: np.ndarray, reads_words: bool) -> TextTable:
    """The columns of which the model uses no feature. See `Evidence` for the arguments."""
    extracted = extracted_columns(schema)
    ignored = []
    for index in np.flatnonzero(schema.by_column(is_used) == 0).tolist():
        had_no_score = reads_words and _holds_sentences(rows.texts.get(index))
        reason = _why_ignored(schema.columns[index], index in extracted, had_no_score)
        ignored.append([one_line(schema.name_of(index)), reason])
    ignored += [[one_line(name), "it was not there at fit"] for name in rows.other_columns]
    return TextTable(["ignored column", "because"], ignored[:_MAX_ROWS], 2, footer=more_rows(len(ignored) - _MAX_ROWS))
