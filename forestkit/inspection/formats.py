"""Values and tables as text."""

import datetime as dt
import functools
import math
import zoneinfo
from collections.abc import Sequence
from typing import Any

import numpy as np

from forestkit.data.cells import DAY, MINUTE, SECOND, Kind
from forestkit.data.columns import Column

_TIME_UNITS: dict[int, Any] = {DAY: "D", MINUTE: "m", SECOND: "s", 1: "us"}


def one_line(text: Any) -> str:
    """With line breaks and other control characters spelled out."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in str(text))


def format_number(value: float, digits: int = 4) -> str:
    """Rounded to significant digits, but never within the whole part."""
    if 1 <= abs(value) < 1e15:
        digits = max(digits, len(str(round(abs(value)))))
    return f"{value:.{digits}g}"


def format_signed(value: float, digits: int) -> str:
    return "+" * int(value >= 0) + format_number(value + 0.0, digits)


def shorten(text: Any, length: int = 36) -> str:
    text = one_line(text)
    return text if len(text) <= length else text[: length - 1] + "…"


def format_share(share: float) -> str:
    """A percentage that shows as 0 or 100 only if it is."""
    distance = min(share, 1 - share)
    return f"{share:.{min(max(0, -math.floor(math.log10(distance)) - 1), 5) if distance > 0 else 0}%}"


def format_threshold(threshold: float, precision: int, column: Column, min_digits: int) -> str:
    """With enough digits to divide the training rows as the threshold does."""
    if column.kind != Kind.NUMBER:
        return _format_time(threshold // column.tick * column.tick if column.tick else threshold, column)
    room = math.ldexp(abs(threshold), -precision) if abs(threshold) > 1e-290 else 0
    texts = (format_number(threshold, digits) for digits in range(min_digits, 18))
    return next(text for text in texts if abs(float(text) - threshold) <= room)


def format_level(level: Any, column: Column) -> str:
    if column.kind == Kind.TEXT:
        is_plain = level and level == level.strip() and level.isprintable() and not set(level) & set(",{}'\"")
        return level if is_plain else repr(level)
    if column.kind == Kind.BOOLEAN:
        return str(bool(level))
    return repr(level).removesuffix(".0") if column.kind == Kind.NUMBER else _format_time(level, column)


@functools.cache
def _named_zones() -> set[str]:
    return zoneinfo.available_timezones() - {"UTC"}


def _format_time(microseconds: float, column: Column) -> str:
    whole = math.floor(microseconds)
    if column.kind == Kind.DURATION:
        sign = "-" * (microseconds < 0)
        rest = abs(microseconds)
        text = str(dt.timedelta(microseconds=math.floor(rest)))
        return sign + text.removesuffix(", 0:00:00") + _nanoseconds(rest, text)
    suffix = ""
    if column.kind == Kind.ZONED:
        suffix = " UTC"
        if column.zone in _named_zones() and abs(whole) < 6e16:  # Python's dates span the years 1 to 9999.
            local = dt.datetime.fromtimestamp(whole // SECOND, zoneinfo.ZoneInfo(column.zone or ""))
            whole = whole + int((local.utcoffset() or dt.timedelta()).total_seconds()) * SECOND
            suffix = f" {local:%z}"
    is_day = column.kind == Kind.DATETIME and column.tick in (0, DAY)
    tick = next(
        tick
        for tick in _TIME_UNITS
        if (whole % tick == 0 and microseconds % 1 == 0 and (tick < DAY or is_day)) or tick == 1
    )
    text = str(np.datetime_as_string(np.datetime64(whole, "us"), _TIME_UNITS[tick]))
    text = text.partition("T")[2] if column.kind == Kind.TIME else text.replace("T", " ")
    return text + _nanoseconds(microseconds, text) + suffix


def _nanoseconds(microseconds: float, text: str) -> str:
    """The digits that follow those of the microseconds."""
    return "" if microseconds % 1 == 0 else ".000000" * ("." not in text) + f"{int(microseconds % 1 * 1000):03d}"


def format_table(header: Sequence[str], rows: Sequence[Sequence[str]], n_left: int = 0) -> str:
    """The first `n_left` columns are aligned left, and the others right."""
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]

    def align(line: Sequence[str]) -> str:
        cells = [cell.ljust(widths[i]) if i < n_left else cell.rjust(widths[i]) for i, cell in enumerate(line)]
        return "  ".join(cells).rstrip()

    return "\n".join(map(align, lines))
