"""The columns of a CSV file that hold plain numbers. All others stay text, for the library's own reader."""

import pyarrow as pa
from pyarrow import compute

# No leading zero, and no more whole digits than a float keeps, since those make identifiers.
_PLAIN = r"^-?((0|[1-9]\d{0,14})(\.\d*)?|\.\d+)([eE][-+]?\d+)?$"
# For each: the pattern of all cells, and of some.
_DECIMAL_COMMAS = r"^-?[\d.]+(,\d+)?$", r",(\d\d?|\d{4,})$"
_THOUSANDS_POINTS = r"^(0|-?[1-9]\d{0,2}(\.\d{3})?)$", r"\."
_ROWS_CHECKED = 1000


def with_plain_numbers(table: pa.Table) -> pa.Table:
    """The table of text, with floats for each column that has only plain numbers and gaps."""
    columns = []
    for column in table.columns:
        trimmed = compute.utf8_trim_whitespace(column)
        columns.append(trimmed.cast(pa.float64()) if _all_match(trimmed, _PLAIN) else column)
    return pa.table(columns, table.column_names)


def refuse_thousands_points(table: pa.Table) -> None:
    """By itself, "53.054" is a plain number. Only another column can show that the file has decimal commas."""
    head = table.slice(0, _ROWS_CHECKED)
    if (commas := _find_column(head, *_DECIMAL_COMMAS)) and (points := _find_column(head, *_THOUSANDS_POINTS)):
        raise ValueError(
            f"{commas!r} has decimal commas, so the points in {points!r} could mark thousands or decimals. Save the "
            "file with one decimal mark, and no mark for thousands."
        )


def _all_match(column: pa.ChunkedArray, pattern: str) -> bool:
    return bool(compute.all(compute.match_substring_regex(column, pattern)).as_py())


def _find_column(table: pa.Table, every: str, some: str) -> str | None:
    for name, column in zip(table.column_names, table.columns, strict=True):
        if _all_match(column, every) and compute.any(compute.match_substring_regex(column, some)).as_py():
            return str(name)
    return None
