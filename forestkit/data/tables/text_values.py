"""The spellings of numbers, dates and nulls that are read from text. docs/tables.md lists them for users.

Some spellings depend on a convention: the decimal mark, or the order of a date's parts. So a text is read under every
convention, and `conventions.py` chooses one for the whole column.
"""

import datetime as dt
import re
import unicodedata
from functools import lru_cache
from math import nan
from typing import NamedTuple

from forestkit.data.tables.cells import DAY, EPOCH, SECOND, Kind, Spelled

POINT, COMMA = NUMBER_CONVENTIONS = "decimal point", "decimal comma"
DAY_FIRST, MONTH_FIRST, YEAR_FIRST = DATE_CONVENTIONS = "day first", "month first", "year first"

# Texts that some CSV readers or spreadsheets take for a null, and that others leave as text.
NULL_SPELLINGS = frozenset(
    {"", " ", "?", "NA", "N/A", "n/a", "NaN", "nan", "-NaN", "-nan", "NULL", "null", "None", "<NA>", "NaT", "\\N"}
    | {"#NA", "#N/A", "#N/A N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"}
    | {"1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"}
)
# Among numbers and dates, a few more texts can only mean a missing value.
_OTHER_NULL_MARKERS = {"-", "--", "\u2013", "\u2014", ".", "missing", "unknown"}
_NULL_MARKERS = {text.strip().lower() for text in NULL_SPELLINGS} | _OTHER_NULL_MARKERS

# The units that may stand beside a number, in lower case.
_CURRENCY = r"[a-z]{0,2}[$€£¥₹₩₽₺₪₫₱฿]|usd|eur|gbp|jpy|chf|cad|aud|inr|cny|sek|nok|dkk|pln|brl|kr\.?|rs\.?|zł"
_KNOWN_UNIT = re.compile(
    rf"{_CURRENCY}|%|[km\u03bc]?g|t|lb|oz|[kcm]?m|mi|mile|ft|in|[cdm]?l|gal|cc|°[cf]?|[km]?wh?|hp|[kmgt]b|[kmg]?hz"
    r"|km/h|mph|m/s|m2|sq ?ft|ms|s|sec|second|min|minute|h|hr|hour|day|week|month|yr|year"
)
_MILLI_OR_MEGA = re.compile(r"(?<![^\W\d])[mM](?:Wh?|Hz|V|A|J|N|Pa|\u03a9|T|S)$")  # These keep their letter case.

_AMOUNT = re.compile(
    rf"(?P<sign>[-+]?)(?:(?P<prefix>{_CURRENCY}|%) *(?P<late_sign>-?))?"
    r"(?P<digits>[.,]?[0-9]+(?:[.,' ][0-9]+)*\.?|inf(?:inity)?\b)(?P<exponent>e[-+]?[0-9]+)?"
    r" ?(?P<suffix>(?!(?:st|nd|rd|th)\b)(?:[/%°$€£¥₹₩₽₺₪₫₱฿]|[^\W\d_])(?:[^\W\d_]|[/.$]|[23]\b| ft){0,11})?"
)
# A power, a footnote or a circled number, unless it follows a letter as in "m²". NFKC would make a plain digit of it.
_RAISED_DIGIT = re.compile(r"(?<![^\W\d])[\u00b2\u00b3\u00b9\u2070-\u2089\u2460-\u24ff]")
_BRACKETED = re.compile(r"([^(0-9]*)\((.*)\)")  # A negative amount in accounts.
# Thousands come in threes, or in India in twos before the last three, and always with the same separator.
_GROUPED = r"(?:[0-9]*|[1-9][0-9]{{0,2}}([{}' ])(?:(?:[0-9]{{3}}\1)*|(?:[0-9]{{2}}\1)*)[0-9]{{3}})(?:[{}][0-9]*)?"
# For each of NUMBER_CONVENTIONS: the pattern of its digits, and the translation into what `float` reads.
_DIGITS = [
    (re.compile(_GROUPED.format(separator, mark)), str.maketrans(mark, ".", f"{separator}' "))
    for separator, mark in (",.", ".,")
]
_PLAIN_CHARACTERS = str.maketrans("\N{MINUS SIGN}\N{RIGHT SINGLE QUOTATION MARK}", "-'")

_CLOCK = re.compile(
    r"(?:^|[ t,+]+)([0-9]{1,2}):([0-9]{2})(?::([0-9]{2})(?:[.,]([0-9]{1,9}))?)?"
    r" ?([ap]m)? ?(z|utc|gmt|[-+][0-9]{2}(?::?[0-9]{2})?)?$"
)
_MAX_TIME_CHARACTERS = 80  # No time is longer, so longer texts are spared the patterns.
_ISO_DATE = re.compile(
    r"\d{4}-\d\d-\d\d(?:[T ](?:[01]\d|2[0-3]):\d\d(?::\d\d(?:\.\d{1,6})?)?(?:Z|[-+]\d\d:\d\d)?)?", re.ASCII
)
_UTC_EPOCH = EPOCH.replace(tzinfo=dt.UTC)
_MICROSECOND = dt.timedelta(microseconds=1)
_NO_OFFSET = dt.timedelta()
_N_DAYS = re.compile(r"(-?[0-9]{1,8}) days?")
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:n]: f"M{i}" for i, name in enumerate(_MONTHS.split(), 1) for n in (3, 4, None)}
# Weekdays and ordinal suffixes, which are dropped from a date.
_DAY_WORDS = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[ ,]+|(?<=[0-9])(?:st|nd|rd|th)\b")
_DAY_PARTS = re.compile(r"[0-9]+|[^-/., 0-9]+")
# A date's strptime format under each of DATE_CONVENTIONS, by its shape: Y is four digits, n is fewer and M is a month's
# name. Month names become M1 to M12 first, since the names that strptime knows depend on the locale.
_DAY_FORMATS = {
    "nnY": ("%d %m %Y", "%m %d %Y", ""),
    "nnn": ("%d %m %y", "%m %d %y", "%y %m %d"),
    "Ynn": ("%Y %m %d",) * 3,
    "nMY": ("%d M%m %Y",) * 3,
    "nMn": ("%d M%m %y",) * 3,
    "MnY": ("M%m %d %Y",) * 3,
    "YMn": ("%Y M%m %d",) * 3,
    "Yn": ("%Y %m",) * 3,
    "nY": ("%m %Y",) * 3,
    "MY": ("M%m %Y",) * 3,
    "YM": ("%Y M%m",) * 3,
    "Mn": ("M%m %y",) * 3,
}
# The years of a date without a day. Otherwise a code such as "1234-05" would be a month.
_MONTH_YEARS = range(1800, 2200)
_QUARTER = re.compile(r"([0-9]{4})[- ]?q([1-4])")
# Texts that no reader here takes, but that are clearly a time or a date, and those or a fraction.
UNKNOWN_TIME = re.compile(
    r"[^:]{0,24}[0-9]:[0-9]{2}(?::[0-9]{2}){0,2}[^:]{0,12}"
    r"|[0-9]{1,2}\.? (?:de )?[^\W\d_]{3,12}\.? (?:de )?[12][0-9]{3}"
)
UNKNOWN_FORMAT = re.compile(rf"{UNKNOWN_TIME.pattern}|[^0-9]{{0,8}}[0-9]+(?:[, ][0-9]{{3}})*[.,][0-9]+[^0-9]{{0,12}}")


class Reading(NamedTuple):
    """What one text may mean."""

    kind: Kind
    values: tuple[float, ...]  # The value under each convention for the kind. NaN where the text breaks the convention.
    unit: str = ""  # A number's prefix and suffix, such as "$" or "kg", in lower case and singular.
    digits: str = ""  # A number as it was written, with its sign and separators but without its unit.
    has_century: bool = True  # False if the year has two digits.


def fold_spelling(text: str) -> str:
    """A form of the text that ignores letter case, spacing and the encoding of accents."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def is_null_marker(text: str) -> bool:
    """Whether the text means a missing value in a column of numbers or times."""
    return text.strip().lower() in _NULL_MARKERS


def is_known_unit(unit: str) -> bool:
    return bool(_KNOWN_UNIT.fullmatch(unit.lower()))


def fits_unit(unit: str, learned: str) -> bool:
    """Whether a number with this unit can stand in a column of the learned one. "5 mW" is never "5 MW"."""
    return unit in ("", learned, learned.lower()) or unit.lower() == learned


def read_digits(digits: str, exponent: str = "") -> tuple[float, ...]:
    """The value of digits with their separators under each of NUMBER_CONVENTIONS, or NaN where they break it."""
    if digits.isalnum():
        return (float(digits + exponent),) * 2
    if not digits.strip("0.,"):  # "0,000" is no evidence of a convention.
        return 0.0, 0.0
    return tuple(
        float(digits.translate(table) + exponent) if pattern.fullmatch(digits) else nan for pattern, table in _DIGITS
    )


def read_number(text: str) -> Reading | None:
    """The reading of a number with an optional unit, or None if the text is not one."""
    if isinstance(text, Spelled) and text.kind == Kind.NUMBER:
        return Reading(Kind.NUMBER, (float(text), float(text)), digits=text)
    if not text.isascii():
        if _RAISED_DIGIT.search(text):
            return None
        text = unicodedata.normalize("NFKC", text).translate(_PLAIN_CHARACTERS)
    plain = (text := text.strip()).lower()
    if bracket := plain.endswith(")") and _BRACKETED.fullmatch(plain):
        plain = "".join(bracket.groups())
    if not (match := _AMOUNT.fullmatch(plain)):
        return None
    sign, prefix, late_sign, digits, exponent, suffix = match.groups("")
    minus = "-" if bracket or "-" in (sign, late_sign) else ""
    if digits.startswith("inf") and exponent:
        return None
    values = tuple(-value if minus else value for value in read_digits(digits, exponent))
    if values[0] != values[0] and values[1] != values[1]:
        return None
    suffix = suffix.removesuffix("s") if len(suffix) > 2 and "/" not in suffix else suffix  # "1 year", "2 years".
    if suffix.startswith("m") and (cased := _MILLI_OR_MEGA.search(text)):
        suffix = cased[0]
    return Reading(Kind.NUMBER, values, f"{prefix} {suffix}".strip(), minus + digits + exponent)


def read_boolean(text: str) -> Reading | None:
    """The reading of "true", "false" or a number, or None for any other text."""
    value = {"false": 0.0, "true": 1.0}.get(text.strip().lower())
    return read_number(text) if value is None else Reading(Kind.NUMBER, (value, value))


def read_plain_date(cell: object) -> tuple[Kind, float] | None:
    """A quick way to the kind and the value of Python's own date, or of one in ISO 8601. None for any other cell."""
    if type(cell) is str and _ISO_DATE.fullmatch(cell):
        try:
            cell = dt.datetime.fromisoformat(cell)
        except ValueError:
            return None
    if type(cell) is dt.date:
        return Kind.DATETIME, float((cell - EPOCH.date()).days * DAY)
    if type(cell) is not dt.datetime:
        return None
    kind, epoch = (Kind.DATETIME, EPOCH) if cell.tzinfo is None else (Kind.ZONED, _UTC_EPOCH)
    return kind, float((cell - epoch) // _MICROSECOND)


def read_time(text: str) -> Reading | None:
    """The reading of a time, or None if the text is not one.

    A time is a date with or without a clock time, a time of day, or a duration as Python and pandas write it.
    """
    if len(text := text.strip()) > _MAX_TIME_CHARACTERS:
        return None
    text = text.lower() if text.isascii() else " ".join(text.lower().split())  # Some systems set no-break spaces.
    if not (clock := _CLOCK.search(text)):
        return _read_day(text)
    hour, minute, second, fraction, half, zone = clock.groups("")
    hours = int(hour) % 12 + 12 * (half == "pm") if half and int(hour) <= 12 else int(hour)
    ends_day = (hours, minute, second.strip("0"), fraction.strip("0")) == (24, "00", "", "")
    zone = "Z" if zone.isalpha() else zone
    try:
        time = dt.time.fromisoformat(f"{hours - 24 * ends_day:02}:{minute}:{second or '00'}{zone}")
    except ValueError:
        return None
    seconds = 3600 * hours + 60 * time.minute + time.second - (time.utcoffset() or _NO_OFFSET).total_seconds()
    microseconds, nanoseconds = divmod(int(fraction.ljust(9, "0")), 1000)

    start: Reading | None
    if not (day := text[: clock.start()]):
        start = Reading(Kind.TIME, (0.0,) * 3)
    elif n_days := _N_DAYS.fullmatch(day):
        start = Reading(Kind.DURATION, (float(int(n_days[1]) * DAY),) * 3)
    else:
        start = _read_day(day)
    if start is None or (zone and start.kind != Kind.DATETIME):
        return None
    values = tuple(value + (seconds * SECOND + microseconds) + nanoseconds / 1000 for value in start.values)
    return Reading(Kind.ZONED if zone else start.kind, values, has_century=start.has_century)


@lru_cache(1 << 15)  # A column's many timestamps fall on few days. This holds about 90 years of them.
def _read_day(text: str) -> Reading | None:
    if quarter := _QUARTER.fullmatch(text):
        return _read_day(f"{quarter[1]}-{3 * int(quarter[2]) - 2}")
    parts = [_MONTH_NUMBERS.get(part, part) for part in _DAY_PARTS.findall(_DAY_WORDS.sub("", text))]
    shape = "".join("M" if part[0] == "M" else "Y" if len(part) == 4 else "n" for part in parts)
    if shape not in _DAY_FORMATS or (shape == "Mn" and "-" not in text):  # "Jan-21" is a month, and "Jan 21" a day.
        return None
    by_format = {form: _parse_day(" ".join(parts), form) for form in set(_DAY_FORMATS[shape])}
    years = {day.year for day in by_format.values() if day}
    if not years or (len(parts) == 2 and years.isdisjoint(_MONTH_YEARS)):
        return None
    days = [by_format[form] for form in _DAY_FORMATS[shape]]
    values = tuple(float((day - EPOCH).days * DAY) if day else nan for day in days)
    return Reading(Kind.DATETIME, values, has_century="Y" in shape)


def _parse_day(text: str, form: str) -> dt.datetime | None:
    try:
        return dt.datetime.strptime(text, form)
    except ValueError:
        return None
