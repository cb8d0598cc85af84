"""Reading a CSV or Parquet file as Arrow batches. DuckDB finds a CSV file's separator and header."""

import glob
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa
from pyarrow import parquet

_CELLS_PER_BATCH = 1 << 20
_DUCKDB_ADVICE = re.compile(r"\n\s*(?:Possible|The search space|The file you|  file ?=).*", re.DOTALL)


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
        if is_parquet(path):
            with _naming(path, ""):
                file = stack.enter_context(parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20))
            batches = file.iter_batches(_batch_rows(len(schema := file.schema_arrow)))
            yield pa.RecordBatchReader.from_batches(schema, _each_named(batches, path, ""))
            return
        advice = " Mend the file, or see --encoding and --skip."
        with _naming(path, advice):
            source = path if encoding is None else stack.enter_context(_as_utf8(path, encoding))
            connection = stack.enter_context(duckdb.connect(config={"autoinstall_known_extensions": False}))
            rows = connection.read_csv(
                glob.escape(str(source.resolve())),
                header=True,
                skiprows=skip,
                comment="",  # A row that begins with "#" is a row.
                hive_partitioning=False,
                **({"auto_type_candidates": ["BIGINT", "DOUBLE"], "sample_size": -1} if types_numbers else {}),
                all_varchar=not types_numbers,
            )
            batches = rows.to_arrow_reader(_batch_rows(len(rows.columns)))
        yield pa.RecordBatchReader.from_batches(batches.schema, _each_named(batches, path, advice))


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


def _each_named(batches: Iterator[pa.RecordBatch], path: Path, advice: str) -> Iterator[pa.RecordBatch]:
    with _naming(path, advice):
        yield from batches


@contextmanager
def _naming(path: Path, advice: str) -> Iterator[None]:
    """Name the file in a reader's error, and drop DuckDB's advice on options that the command line lacks."""
    try:
        yield
    except (duckdb.Error, pa.ArrowException, OSError, LookupError, UnicodeError) as error:
        cause = _DUCKDB_ADVICE.sub("", str(error)).strip().rstrip(".")
        raise ValueError(f"Cannot read {path}: {cause}.{advice}") from None
