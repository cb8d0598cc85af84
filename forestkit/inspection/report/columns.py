"""What a model read each column as."""

import numpy as np
from scipy import sparse

from forestkit.data.columns.codes import MISSING
from forestkit.data.columns.column import Column
from forestkit.data.columns.schema import Schema
from forestkit.data.matrix.blocks import Matrix
from forestkit.data.tables.cells import Kind
from forestkit.inspection.formats import format_level, format_percentage, one_line, shorten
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


def _why_ignored(column: Column) -> str:
    if column.kind == Kind.EMPTY:
        return "it had no values"
    if column.levels == ():
        return "nearly every row has its own value" if column.expects_new else "its levels showed no signal"
    return "no split uses it"


def column_tables(schema: Schema, matrix: Matrix, is_used: np.ndarray, others: list[str]) -> list[TextTable]:
    """A table of all the columns, and one of those that the model ignores, if there are any."""
    shown = np.sort(np.argsort(~is_used, kind="stable")[:_MAX_ROWS])
    if sparse.issparse(matrix):
        missing = np.bincount(matrix.indices[np.isnan(matrix.data)], minlength=len(is_used))[shown] / matrix.shape[0]
    else:
        missing = [np.mean(matrix[:, i] == MISSING if schema.n_codes[i] else np.isnan(matrix[:, i])) for i in shown]
    rows = [
        [one_line(schema.name_of(index)), _reading_of(schema.columns[index]), format_percentage(share) if share else ""]
        for index, share in zip(shown.tolist(), missing, strict=True)
    ]
    tables = [TextTable(["column", "read as", "missing"], rows, 2, footer=more_rows(len(is_used) - len(rows)))]
    ignored = [
        [one_line(schema.name_of(i)), _why_ignored(schema.columns[i])] for i in np.flatnonzero(~is_used).tolist()
    ]
    ignored += [[one_line(name), "it was not there at fit"] for name in others]
    if ignored:
        footer = more_rows(len(ignored) - _MAX_ROWS)
        tables.append(TextTable(["ignored column", "because"], ignored[:_MAX_ROWS], 2, footer=footer))
    return tables
