"""What differs among the dialects of SQL, apart from the quoting that sqlglot does."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from forestkit.data.tables.cells import Kind
from forestkit.io.sql import mysql, sqlite


class Form(NamedTuple):
    """How a kind of column is compared exactly, whatever its collation and the session's time zone.

    In `literal`, text is `{text}`. A time is `{iso}`, or a number of `{seconds}` or `{microseconds}`.
    """

    literal: str
    operand: str = "{name}"
    folded: str | None = (
        None  # For text: the operand in lower case and trimmed, if that treats ASCII alike in any locale.
    )


def _with_exponent(value: float) -> str:
    """Without an exponent, some engines would read a decimal."""
    text = repr(value)
    return text if "e" in text else f"{text.removesuffix('.0')}e0"


def _cast_from_text(value: float) -> str:
    """For engines that may read a decimal of limited scale even with an exponent."""
    return f"CAST('{value!r}' AS DOUBLE PRECISION)"


def _unicode_text(text: str) -> str:
    """Without the N, T-SQL would keep only the characters of the database's code page."""
    return "N'" + text.replace("'", "''") + "'"


def _casts(naive: str, zoned: str, time: str) -> dict[Kind, Form]:
    return {
        Kind.DATETIME: Form(f"CAST('{{iso}}' AS {naive})"),
        Kind.ZONED: Form(f"CAST('{{iso}}+00:00' AS {zoned})"),
        Kind.TIME: Form(f"CAST('{{iso}}' AS {time})"),
    }


@dataclass(frozen=True)
class Dialect:
    forms: Mapping[Kind, Form]  # For text and times. A kind that is absent is refused.
    # Each kind of time as a number, for a linear term, unless its form has that already.
    microseconds: Mapping[Kind, str] = field(default_factory=dict)
    number: Callable[[float], str] = _with_exponent  # A literal that is read as exactly this double.
    text: Callable[[str], str] | None = None  # A literal, where sqlglot's would not do.
    rewrites: tuple[str, ...] = ()  # What the engine replaces even within quotes. Such text is refused.
    booleans: tuple[str, str] = ("FALSE", "TRUE")
    quotes_names_as: str | None = None  # Another dialect.
    has_nan: bool = True
    ignores_case_of_names: bool = True
    cuts_names_at: int | None = None  # In bytes, for an engine that shortens a longer name without an error.
    has_correlated_tables: bool = False  # A subquery in FROM can read the row of an outer query.
    # For engines that compare text with numbers or times without complaint: a WHEN clause that raises an error then.
    # It takes the column's quoted name, its kind and the message as a literal.
    guard: Callable[[str, Kind, str], str] | None = None


_STANDARD_TIMES = _casts("TIMESTAMP", "TIMESTAMPTZ", "TIME")
_SPARK = Dialect(
    {
        Kind.TEXT: Form("CAST({text} AS BINARY)", "CAST({name} AS BINARY)"),
        Kind.DATETIME: Form("TIMESTAMP_NTZ '{iso}'"),
        Kind.ZONED: Form("TIMESTAMP_LTZ '{iso}+00:00'"),
        Kind.DURATION: Form("INTERVAL '{seconds}' SECOND"),
    },
    rewrites=("${",),  # The start of a variable.
)

# By sqlglot's name.
DIALECTS = {
    "bigquery": Dialect({Kind.TEXT: Form("{text}", "COLLATE({name}, '')"), **_casts("DATETIME", "TIMESTAMP", "TIME")}),
    "clickhouse": Dialect(
        {
            Kind.TEXT: Form("{text}"),
            # Every time has a zone, so one that had none at fit is read as its clock shows it.
            Kind.DATETIME: Form("{microseconds}", "toUnixTimestamp64Micro(toDateTime64(toString({name}), 6, 'UTC'))"),
            Kind.ZONED: Form("{microseconds}", "toUnixTimestamp64Micro(toDateTime64({name}, 6))"),
        },
        ignores_case_of_names=False,
    ),
    "databricks": _SPARK,
    "duckdb": Dialect(
        {
            Kind.TEXT: Form(
                "{text}", 'CAST({name} AS TEXT) COLLATE "binary"', 'LOWER(TRIM(CAST({name} AS TEXT))) COLLATE "binary"'
            ),
            **_STANDARD_TIMES,
            # Version 1.4 misorders an interval like -1 day + 23 hours.
            Kind.DURATION: Form("{microseconds}", "EPOCH_US({name})"),
        },
        microseconds=dict.fromkeys(_STANDARD_TIMES, "EPOCH_US({name})"),
        has_correlated_tables=True,
    ),
    "mysql": Dialect(
        {
            Kind.TEXT: Form(
                "{text}",
                "CAST(CONVERT({name} USING utf8mb4) AS BINARY)",
                "CAST(LOWER(TRIM(CONVERT({name} USING utf8mb4))) AS BINARY)",
            ),
            Kind.DATETIME: Form("CAST('{iso}' AS DATETIME(6))"),
            Kind.ZONED: Form("{seconds}", "UNIX_TIMESTAMP({name})"),  # MariaDB's literals take no offset.
            Kind.TIME: Form("CAST('{iso}' AS TIME(6))"),
        },
        microseconds={
            Kind.DATETIME: "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {name})",
            Kind.ZONED: "UNIX_TIMESTAMP({name}) * 1000000",
            Kind.TIME: "FLOOR(TIME_TO_SEC({name})) * 1000000 + MICROSECOND({name})",
        },
        text=mysql.text,
        has_nan=False,
        guard=mysql.guard,
    ),
    "postgres": Dialect(
        {
            Kind.TEXT: Form(
                "{text}", 'CAST({name} AS TEXT) COLLATE "C"', 'LOWER(TRIM(CAST({name} AS TEXT) COLLATE "C"))'
            ),
            **_STANDARD_TIMES,
            Kind.DURATION: Form("INTERVAL '{microseconds} MICROSECOND'"),
        },
        microseconds=dict.fromkeys([*_STANDARD_TIMES, Kind.DURATION], "EXTRACT(EPOCH FROM {name}) * 1000000"),
        ignores_case_of_names=False,
        cuts_names_at=63,
        has_correlated_tables=True,
    ),
    # Redshift and T-SQL ignore trailing spaces in every collation, so a full stop is put after both sides.
    "redshift": Dialect(
        {Kind.TEXT: Form("{text} || '.'", "(COLLATE({name}, 'case_sensitive') || '.')"), **_STANDARD_TIMES},
        number=_cast_from_text,
        cuts_names_at=127,
    ),
    "snowflake": Dialect(
        {Kind.TEXT: Form("{text}", "COLLATE({name}, 'utf8')"), **_casts("TIMESTAMP_NTZ", "TIMESTAMP_TZ", "TIME")},
        number=_cast_from_text,
        ignores_case_of_names=False,
    ),
    "spark": _SPARK,
    "sqlite": Dialect(
        {
            Kind.TEXT: Form("{text}", "{name} COLLATE BINARY", "LOWER(TRIM({name}))"),
            **{kind: Form("{microseconds}", sqlite.microseconds(kind)) for kind in sqlite.TIMES},
        },
        number=sqlite.number,
        quotes_names_as="mysql",  # In double quotes, a name that no column has would be taken for a string.
        has_nan=False,
        has_correlated_tables=True,
        guard=sqlite.guard,
    ),
    "trino": Dialect(
        {
            Kind.TEXT: Form("{text}"),
            # A cast would round to milliseconds.
            Kind.DATETIME: Form("TIMESTAMP '{iso}'"),
            Kind.ZONED: Form("TIMESTAMP '{iso} UTC'"),
            Kind.TIME: Form("TIME '{iso}'"),
        }
    ),
    "tsql": Dialect(
        {
            Kind.TEXT: Form("{text} + N'.'", "(CAST({name} AS NVARCHAR(MAX)) + N'.') COLLATE Latin1_General_BIN2"),
            **_casts("DATETIME2", "DATETIMEOFFSET", "TIME"),
        },
        text=_unicode_text,
        rewrites=("\\\n", "\\\r"),  # A backslash continues a line.
        booleans=("CAST(0 AS BIT)", "CAST(1 AS BIT)"),
        has_nan=False,
    ),
}
_ALIASES = {"mariadb": "mysql", "postgresql": "postgres"}
_REFUSALS = {"oracle": "Oracle takes empty text for NULL, and before version 23 has no booleans and no long lists"}


def supported_name(dialect: str) -> str:
    """The key in `DIALECTS` for the name that a user gave."""
    name = _ALIASES.get(str(dialect), str(dialect))
    if name not in DIALECTS:
        reason = _REFUSALS.get(name, f"{dialect!r} has not been checked, and might give other results than predict")
        raise ValueError(f"dialect must be one of {', '.join(sorted([*DIALECTS, *_ALIASES]))}. {reason}.")
    return name
