"""Reading a CSV or Parquet file as Arrow batches. DuckDB finds a CSV file's separator and header."""

import glob
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
from pyarrow import compute, parquet

SKIP_ADVICE = "If there are lines above the header, pass --skip."

_CELLS_PER_BATCH = 1 << 20
_ROWS_CHECKED = 1000
_DIALECT = {
    "header": True,
    "quotechar": '"',  # Otherwise two apostrophes could swallow the rows between them.
    "escapechar": '"',
    "comment": "",  # A row that begins with "#" is a row.
    "hive_partitioning": False,  # A folder such as "year=2020" adds no column.
    # Bad lines are listed, and then refused. Without this, DuckDB may skip all the rows above a line with more cells.
    "store_rejects": True,
    "rejects_limit": 100,
}
_TEXT = {"all_varchar": True}
_NUMBERS = {"auto_type_candidates": ["BIGINT", "DOUBLE"], "sample_size": -1}
_CAUSES = {
    "TOO MANY COLUMNS": f"has more cells than the header. {SKIP_ADVICE}",
    "MISSING COLUMNS": "has fewer cells than the header. Mend or remove it.",
    "INVALID ENCODING": "is not UTF-8. Pass --encoding, such as cp1252 for a file from Excel.",
}
_NO_DIALECT = "it is not CSV with one separator, one kind of line end and closed quotes. Save it again."
_DUCKDB_ADVICE = re.compile(r"\n\s*(?:Possible|  file ?=).*", re.DOTALL)


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


@contextmanager
def open_batches(
    path: Path, encoding: str | None, skip: int | None, *, types_numbers: bool
) -> Iterator[pa.RecordBatchReader]:
    """The file's rows. A CSV file's cells stay text, unless `types_numbers` and a column has only plain numbers."""
    if not path.is_file() or not path.stat().st_size:
        raise ValueError(f"{path} is {'empty' if path.is_file() else 'not a file'}.")
    with ExitStack() as stack:
        with _naming(path):
            if is_parquet(path):
                file = stack.enter_context(parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20))
                schema = file.schema_arrow
                batches = file.iter_batches(_batch_rows(len(schema)))
            else:
                source = path if encoding is None else stack.enter_context(_as_utf8(path, encoding))
                connection = stack.enter_context(duckdb.connect(config={"autoinstall_known_extensions": False}))
                rows = connection.read_csv(
                    glob.escape(str(source.resolve())),
                    skiprows=skip,
                    **_DIALECT,
                    **(_NUMBERS if types_numbers else _TEXT),
                )
                reader = rows.to_arrow_reader(_batch_rows(len(rows.columns)))
                schema, batches = reader.schema, _refusing_bad_lines(reader, connection)
        yield pa.RecordBatchReader.from_batches(schema, _each_named(batches, path))


def _refusing_bad_lines(batches: Iterator[pa.RecordBatch], connection: Any) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        _refuse_thousands_points(batch.slice(0, _ROWS_CHECKED))
        yield batch
    query = "SELECT line, error_type, error_message FROM reject_errors ORDER BY line LIMIT 1"
    for line, kind, message in connection.sql(query).fetchall():
        raise ValueError(f"line {line} {_CAUSES.get(kind, f'is not valid CSV: {message}')}")


def _refuse_thousands_points(batch: pa.RecordBatch) -> None:
    """By itself, "53.054" is a plain number. Only another column can show that the file has decimal commas."""

    def columns_like(every: str, some: str) -> Iterator[str]:
        for name, column in zip(batch.column_names, batch.columns, strict=True):
            cells = column.cast(pa.string())
            if compute.all(compute.match_substring_regex(cells, every)).as_py():
                yield from [name] * compute.any(compute.match_substring_regex(cells, some)).as_py()

    for with_commas in columns_like(r"^-?[\d.]+(,\d+)?$", r",(\d\d?|\d{4,})$"):
        for with_points in columns_like(r"^(0|-?[1-9]\d{0,2}(\.\d{1,3})?)$", r"\.\d{3}$"):
            raise ValueError(
                f"{with_commas!r} has decimal commas, so the points in {with_points!r} could mark thousands or "
                "decimals. Save the file with one decimal mark, and no mark for thousands."
            )


def _batch_rows(n_columns: int) -> int:
    return max(_CELLS_PER_BATCH // max(n_columns, 1), 1)


@contextmanager
def _as_utf8(path: Path, encoding: str) -> Iterator[Path]:
    """A temporary copy. DuckDB would have to download most encodings."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "table.csv"
        with path.open(encoding=encoding, newline="") as text, copy.open("w", encoding="utf-8", newline="") as target:
            shutil.copyfileobj(text, target)
        yield copy


def _each_named(batches: Iterator[pa.RecordBatch], path: Path) -> Iterator[pa.RecordBatch]:
    with _naming(path):
        yield from batches


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Name the file in a reader's error, and drop DuckDB's advice on options that the command line lacks."""
    try:
        yield
    except (duckdb.Error, pa.ArrowException, OSError, LookupError, ValueError) as error:
        cause = _NO_DIALECT if "when sniffing" in str(error) else _DUCKDB_ADVICE.sub("", str(error)).strip()
        raise ValueError(f"Cannot read {path}: {cause}") from None
