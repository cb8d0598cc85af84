"""How each dialect gives the parts of a date that `Calendar` gives, whatever the session's zone and settings."""

import datetime as dt
from collections.abc import Iterable
from typing import NamedTuple

from forestkit.data.extractors.calendar import DAYS_PER_MONTH
from forestkit.data.extractors.parts import Part
from forestkit.data.tables.cells import MINUTE, Kind
from forestkit.io.extracted import clock_changes
from forestkit.io.sql import sqlite

_FIELDS = "MONTH", "DAY", "HOUR", "MINUTE"
# PostgreSQL and Redshift would take these zones for abbreviations, which have no summer time.
SAME_ZONES = {"CET": "Europe/Brussels", "EET": "Europe/Athens", "MET": "Europe/Brussels", "WET": "Europe/Lisbon"}


def _each(template: str, fields: Iterable[str] = _FIELDS) -> tuple[str, ...]:
    return tuple(template.replace("FIELD", field) for field in fields)


class ZoneTable(NamedTuple):
    """For an engine that may have no database of zones. The offsets are long, so they are written only once."""

    seconds: str  # The whole seconds since 1970, in UTC, in the column `{name}`.
    row: str  # A table of one row, with `{value}` under `{name}`. The value may read the row of an outer query.
    where: str = ""

    def bind(self, expression: str, values: dict[str, str]) -> str:
        """The expression, in which these names now stand for their values."""
        rows = (self.row.format(name=name, value=value) for name, value in values.items())
        return f"(SELECT {expression} FROM {', '.join(rows)}{self.where})"

    def local_seconds(self, name: str, zone: dt.tzinfo) -> str:
        """The seconds since 1970 that the zone's clocks show."""
        seconds = self.seconds.format(name=name)
        changes, offsets = ((60 * own).tolist() for own in clock_changes(zone))
        whens = "".join(f" WHEN {seconds} < {end} THEN {own}" for end, own in zip(changes, offsets, strict=False))
        offset = f"CASE{whens} ELSE {offsets[-1]} END" if changes else offsets[-1]
        return f"{seconds} + {offset}"


class Clock(NamedTuple):
    """Templates, in which `{clock}` is a date and time as it is shown in the zone of the fit."""

    weekday: str  # From 0 for Monday.
    # The clock in `{zone}` for the column `{name}`, or with a `table` for its `local_seconds`. With neither, in UTC.
    zoned: str = "({name} AT TIME ZONE {zone})"
    naive: str = "{name}"
    fields: tuple[str, ...] = _each("EXTRACT(FIELD FROM {clock})")  # As in _FIELDS.
    table: ZoneTable | None = None

    def part(self, part: Part, clock: str) -> str:
        month, day, hour, minute = self.fields
        template = {
            Part.WEEKDAY: self.weekday,
            Part.DAY_OF_YEAR: f"({month} - 1) * {DAYS_PER_MONTH} + {day}",
            Part.TIME_OF_DAY: f"({hour} * 60 + {minute}) * {MINUTE}e0",  # An integer might have only 32 bits.
        }[part]
        return f"({template.format(clock=clock)})"


_ISO = Clock("EXTRACT(ISODOW FROM {clock}) - 1")
_SPARK = Clock(
    "WEEKDAY({clock})",
    # A cast would go through the session's zone, whose clocks show one hour twice.
    "CONVERT_TIMEZONE('UTC', {zone}, "
    "TIMESTAMP_NTZ '1970-01-01 00:00:00' + MAKE_DT_INTERVAL(0, 0, 0, UNIX_SECONDS({name})))",
)

# By the keys of DIALECTS.
CLOCKS = {
    "bigquery": Clock("MOD(EXTRACT(DAYOFWEEK FROM {clock}) + 5, 7)", "DATETIME({name}, {zone})"),
    "clickhouse": Clock("toDayOfWeek({clock}) - 1", "toDateTime64({name}, 6, {zone})"),
    "databricks": _SPARK,
    "duckdb": _ISO,
    "mysql": Clock(
        "WEEKDAY({clock})",
        "TIMESTAMPADD(SECOND, {name}, TIMESTAMP '1970-01-01 00:00:00')",
        table=ZoneTable(
            "FLOOR(UNIX_TIMESTAMP({name}))",
            "JSON_TABLE(JSON_ARRAY({value}), '$[0]' COLUMNS ({name} BIGINT PATH '$')) {name}",
            " WHERE RAND() < 2",  # Or MariaDB would reuse the result of a row whose text only collates the same.
        ),
    ),
    "postgres": _ISO,
    "redshift": Clock("MOD(EXTRACT(DOW FROM {clock}) + 6, 7)"),
    "snowflake": Clock("DAYOFWEEKISO({clock}) - 1", "CONVERT_TIMEZONE({zone}, {name})"),
    "spark": _SPARK,
    "sqlite": Clock(
        "(STRFTIME('%w', {clock}) + 6) % 7",
        "{name}, 'unixepoch'",
        "SUBSTR({name}, 1, 16)",  # Its functions would round the last instant of a minute up.
        _each("STRFTIME('%FIELD', {clock})", "mdHM"),
        ZoneTable(sqlite.seconds(Kind.ZONED), "(SELECT {value} AS {name})"),
    ),
    "trino": Clock("DAY_OF_WEEK({clock}) - 1"),
    "tsql": Clock(
        "DATEDIFF(DAY, CAST('00010101' AS DATE), CAST({clock} AS DATE)) % 7",  # DATEPART would depend on DATEFIRST.
        "SWITCHOFFSET({name}, 0)",  # It knows zones only by their names in Windows.
        fields=_each("DATEPART(FIELD, {clock})"),
    ),
}
