"""Values as text."""

import datetime as dt
import math
import re
from typing import Any

import numpy as np

from forestkit.data.columns.column import Column
from forestkit.data.columns.decoding import in_zone
from forestkit.data.tables.cells import DAY, EPOCH, MINUTE, SECOND, Kind, find_zone

# NumPy's name for each length in microseconds, from the coarsest.
_TIME_UNITS: dict[int, Any] = {DAY: "D", MINUTE: "m", SECOND: "s", 1: "us"}
_MAX_DIGITS = 17  # Significant digits that identify any float64.
_MAX_WHOLE = 1e15  # A larger number is printed with an exponent.
_MIN_ROUNDED = 1e-290  # A threshold nearer to zero is printed exactly, since its tolerance could underflow.
_MAX_PERCENT_DECIMALS = 5
# Python's own names would follow the locale.
WEEKDAYS = "Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"
MONTHS = "Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"


def one_line(text: Any) -> str:
    """`str(text)` with line breaks and other control characters escaped."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in str(text))


def format_number(value: float, digits: int = 4) -> str:
    """The number rounded to significant digits, but never within its whole part."""
    if 1 <= abs(value) < _MAX_WHOLE:
        digits = max(digits, len(str(round(abs(value)))))
    return f"{value:.{digits}g}"


def with_thousands(number: str) -> str:
    """A printed number with commas in its whole part."""
    return re.sub(r"(?<![\d.])\d{4,}", lambda digits: f"{int(digits[0]):,}", number)


def format_signed(value: float, digits: int) -> str:
    return ("+" if value >= 0 else "") + format_number(value + 0.0, digits)  # Adding 0.0 turns -0.0 into 0.0.


def shorten(text: Any, length: int = 36) -> str:
    text = one_line(text)
    return text if len(text) <= length else text[: length - 1] + "…"


def format_percentage(fraction: float) -> str:
    """A percentage with enough decimals, up to a limit, that only 0 and 1 show as 0% and 100%."""
    distance = min(fraction, 1 - fraction)
    decimals = min(max(0, -math.floor(math.log10(distance)) - 1), _MAX_PERCENT_DECIMALS) if distance > 0 else 0
    return f"{fraction:.{decimals}%}"


def format_threshold(threshold: float, precision: int, column: Column, min_digits: int) -> str:
    """A threshold with enough digits to divide the training rows as it does. See `Tree.precisions`."""
    if column.kind != Kind.NUMBER:
        return _format_time(threshold // column.tick * column.tick if column.tick else threshold, column)
    tolerance = math.ldexp(abs(threshold), -precision) if abs(threshold) > _MIN_ROUNDED else 0
    texts = (format_number(threshold, digits) for digits in range(min_digits, _MAX_DIGITS + 1))
    return next(text for text in texts if abs(float(text) - threshold) <= tolerance)


def format_level(level: Any, column: Column) -> str:
    """A level as text. A string is quoted only if it could be misread in a list."""
    if column.kind == Kind.TEXT:
        is_plain = level and level == level.strip() and level.isprintable() and not set(level) & set(",{}'\"")
        return level if is_plain else repr(level)
    if column.kind == Kind.BOOLEAN:
        return str(bool(level))
    return repr(level).removesuffix(".0") if column.kind == Kind.NUMBER else _format_time(level, column)


def _format_time(microseconds: float, column: Column) -> str:
    whole = math.floor(microseconds)
    if column.kind == Kind.DURATION:
        sign = "-" if microseconds < 0 else ""
        rest = abs(microseconds)
        text = str(dt.timedelta(microseconds=math.floor(rest)))
        return sign + text.removesuffix(", 0:00:00") + _nanoseconds(rest, text)
    suffix = ""
    if column.kind == Kind.ZONED:
        suffix = " UTC"
        if str(find_zone(column.zone)) != "UTC" and abs(whole) < 6e16:  # Python's dates span the years 1 to 9999.
            local = in_zone(EPOCH + dt.timedelta(microseconds=whole), column)
            whole = whole + int((local.utcoffset() or dt.timedelta()).total_seconds()) * SECOND
            suffix = f" {local:%z}"
    is_day = column.kind == Kind.DATETIME and column.tick in (0, DAY)
    # The coarsest unit that shows the time exactly.
    tick = next(
        tick
        for tick in _TIME_UNITS
        if (whole % tick == 0 and microseconds % 1 == 0 and (tick < DAY or is_day)) or tick == 1
    )
    text = str(np.datetime_as_string(np.datetime64(whole, "us"), _TIME_UNITS[tick]))
    text = text.partition("T")[2] if column.kind == Kind.TIME else text.replace("T", " ")
    return text + _nanoseconds(microseconds, text) + suffix


def _nanoseconds(microseconds: float, text: str) -> str:
    """The digits of nanoseconds to append to `text`, which shows the time to whole microseconds."""
    if microseconds % 1 == 0:
        return ""
    padding = "" if "." in text else ".000000"
    return f"{padding}{int(microseconds % 1 * 1000):03d}"


def output_title(names: list[Any], index: int, is_probability: bool) -> str:
    """What a plot's values are, as in "probability of yes"."""
    if is_probability:
        return f"probability of {one_line(names[index])}"
    return "prediction" if len(names) == 1 else f"prediction of output {index}"


def format_value(value: Any, column: Column, digits: int = 6) -> str:
    """A cell as text, from a level or a float in the matrix's units."""
    if value is None or value != value:
        return "missing"
    if column.kind == Kind.NUMBER and column.levels is None:
        return format_number(value, digits)
    return format_level(value if isinstance(value, str) else float(value), column)
