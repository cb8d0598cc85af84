"""Reading a CSV or Parquet file as Arrow batches. DuckDB finds a CSV file's separator and header."""

import glob
import io
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
from pyarrow import parquet

_CELLS_PER_BATCH = 1 << 20
_CHARACTERS_CHECKED = 1 << 16
_OPTIONS = {
    "header": True,
    "all_varchar": True,  # DuckDB's own types would merge long identifiers, and read "0x1F" as a number.
    "quotechar": '"',  # Otherwise two apostrophes could swallow the rows between them.
    "escapechar": '"',
    "comment": "",  # A row that begins with "#" is a row.
    "hive_partitioning": False,  # A folder such as "year=2020" adds no column.
    # Bad lines are listed, and then refused. Without this, DuckDB may skip all the rows above a line with more cells.
    "store_rejects": True,
    "rejects_limit": 100,
}
_SKIP = "If there are lines above the header, pass --skip."
_ENCODING = "Pass --encoding, such as cp1252 or utf-16 for a CSV file from Excel."
_CAUSES = {
    "TOO MANY COLUMNS": f"has more cells than the header. {_SKIP}",
    "MISSING COLUMNS": "has fewer cells than the header. Mend or remove it.",
    "INVALID ENCODING": f"is not UTF-8. {_ENCODING}",
}
_NO_DIALECT = "it is not CSV with a header, one separator, one kind of line end and closed quotes."
_DUCKDB_ADVICE = re.compile(r"\n\s*(?:Possible|file ?=).*", re.DOTALL)


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def header_advice(names: list[str]) -> str:
    """For a file that lacks a column. DuckDB takes whole lines for cells if it cannot divide them."""
    is_undivided = len(names) == 1 and not set(names[0]).isdisjoint(",;|\t")
    return "Its lines cannot be divided into cells, so look for a stray quote." if is_undivided else _SKIP


@contextmanager
def open_batches(path: Path, encoding: str | None, skip: int | None) -> Iterator[pa.RecordBatchReader]:
    """The file's rows. A CSV file's cells are all text."""
    if not path.is_file() or not path.stat().st_size:
        raise ValueError(f"{path} is {'empty' if path.is_file() else 'not a file'}.")
    with ExitStack() as stack:
        with _naming(path):
            if is_parquet(path):
                file = stack.enter_context(parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20))
                schema = file.schema_arrow
                batches = file.iter_batches(_batch_rows(len(schema)))
            else:
                source = stack.enter_context(_as_utf8(path, encoding))
                connection = stack.enter_context(duckdb.connect(config={"autoinstall_known_extensions": False}))
                rows = connection.read_csv(glob.escape(str(source.resolve())), skiprows=skip, **_OPTIONS)
                reader = rows.to_arrow_reader(_batch_rows(len(rows.columns)))
                schema, batches = reader.schema, _refusing_bad_lines(reader, connection)
        yield pa.RecordBatchReader.from_batches(schema, _each_named(batches, path))


def _batch_rows(n_columns: int) -> int:
    return max(_CELLS_PER_BATCH // max(n_columns, 1), 1)


@contextmanager
def _as_utf8(path: Path, encoding: str | None) -> Iterator[Path]:
    """The file or, with an encoding, a temporary copy. DuckDB would have to download most encodings."""
    with io.TextIOWrapper(pa.input_stream(path), encoding or "utf-8", newline="") as text:
        if encoding is None:
            text.read(_CHARACTERS_CHECKED)  # DuckDB would pass over a header that is not UTF-8.
            yield path
            return
        with tempfile.TemporaryDirectory() as folder:
            with (copy := Path(folder) / "table.csv").open("w", encoding="utf-8", newline="") as target:
                shutil.copyfileobj(text, target)
            yield copy


def _refusing_bad_lines(batches: Iterator[pa.RecordBatch], connection: Any) -> Iterator[pa.RecordBatch]:
    yield from batches
    query = "SELECT line, error_type, error_message FROM reject_errors ORDER BY line LIMIT 1"
    if faults := connection.sql(query).fetchall():
        ((line, kind, message),) = faults
        raise ValueError(f"line {line} {_CAUSES.get(kind, f'is not valid CSV: {message}')}")


def _each_named(batches: Iterator[pa.RecordBatch], path: Path) -> Iterator[pa.RecordBatch]:
    with _naming(path):
        yield from batches


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Name the file in a reader's error, and drop DuckDB's advice on options that the command line lacks."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise ValueError(f"Cannot read {path}: it is not text in {error.encoding}. {_ENCODING}") from None
    except (duckdb.Error, pa.ArrowException, OSError, LookupError, ValueError) as error:
        is_unparsed = re.search("when sniffing|CSV Sniffer|state machine", str(error))
        cause = _NO_DIALECT if is_unparsed else _DUCKDB_ADVICE.sub("", str(error)).strip()
        raise ValueError(f"Cannot read {path}: {cause}") from None
