"""Text columns that hold numbers or times. A fit learns one format for the column, and predicting keeps to it.

A column of numbers that has no one format stays text, and `extractors/numbers.py` finds the numbers in it.
"""

import datetime as dt
import re
from collections import Counter
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from forestkit.data.tables import text_values as spellings
from forestkit.data.tables.cells import DATES, DAY, EPOCH, NUMERIC, Cells, Kind, Spelled
from forestkit.data.tables.conventions import POINT_CURRENCIES, likeliest_marks, likeliest_orders
from forestkit.data.tables.text_values import DATE_CONVENTIONS, NUMBER_CONVENTIONS, Reading, is_null_marker

_N_SAMPLED = 32  # So many texts are enough to see what a column holds.
_MIN_READABLE_IN_SAMPLE = 0.25  # A kind is tried on the whole column only if it reads this fraction of the sample.
_MANY_VALUES = 32  # Up to so many distinct numbers, or dates, that repeat lose nothing as levels.
_MANY_DATES = 12
_MANY_CODES = 100  # Higher, for whole numbers without a unit.
_FEW = 0.1  # The fraction of a column's texts that may be strays.
_MAX_EXACT_DIGITS = 15  # A float64 may round longer whole numbers, which are taken for identifiers.
_DECIMAL_COMMA = re.compile(r",(?:[0-9]{1,2}|[0-9]{4,})(?![0-9,])")  # A comma that cannot separate thousands.
# A text's kind, and a column's that takes it too. Python writes a duration under a day as a time of day.
_READ_ALIKE = {(Kind.NUMBER, Kind.BOOLEAN), (Kind.TIME, Kind.DURATION)}
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
_DIGIT = re.compile(r"\d")
_LEADING_ZERO = re.compile(r"0[0-9]")
_POSTCODE = re.compile(r"(?!(?:18|19|20)..$)[0-9]{4,}")  # Four digits or more that are no year.
# Two-digit years are read as 1969 to 2068. Spreadsheets take those from 30 for the last century, and most do from 50.
_FIRST_SHORT, _DOUBTFUL, _UNCLEAR = ((dt.datetime(year, 1, 1) - EPOCH).days * DAY for year in (1969, 2030, 2050))


class Use(Enum):
    """What a column is read for."""

    TARGET = auto()  # It keeps no format, so each batch of its rows must be clear by itself.
    COLUMN = auto()  # Nothing is extracted, so amounts without one format are refused: levels would lose their order.
    EXTRACTION = auto()  # Features are extracted, so a column that stays text still gives its numbers.


class TextFormat(NamedTuple):
    """How a column spelled its numbers or times at fit."""

    kind: Kind
    # Every convention that fits the training texts. All of them give those texts the same values.
    conventions: tuple[str, ...]
    unit: str = ""
    has_century: bool = True  # False if some dates had two-digit years that may have meant the 1930s or 1940s.

    def __str__(self) -> str:
        convention = f", {self.conventions[0]}" if len(self.conventions) == 1 else ""
        return f"{self.kind}{f' in {self.unit}' if self.unit else ''}{convention}"


class Unreadable(Exception):
    """Raised with a text, why it cannot be read, and the cure. `in_column` adds the column and the row."""

    def in_column(self, name: str, cells: Cells | None = None, may_be_labels: bool = False) -> ValueError:
        """The error for the user. `may_be_labels` adds the advice to make the column categorical."""
        text, cause, cure = self.args
        row = "" if cells is None else f" in row {np.argmax(cells.by_row() == text)}"
        other_cure = ". If it holds labels, make it a category or name it in categorical_features"
        return ValueError(f"{name} holds {text!r}{row}, {cause}. {cure}{other_cure if may_be_labels else ''}.")


def conventions_of(kind: Kind) -> tuple[str, ...]:
    """The names of the conventions for a kind, in the order of `Reading.values`."""
    return NUMBER_CONVENTIONS if kind in NUMERIC else DATE_CONVENTIONS


def _reader_of(kind: Kind) -> Callable[[str], Reading | None]:
    return {Kind.NUMBER: spellings.read_number, Kind.BOOLEAN: spellings.read_boolean}.get(kind, spellings.read_time)


def parse_column(cells: Cells, name: str, use: Use) -> tuple[Cells, TextFormat | None]:
    """A training column's cells, parsed if its text spells numbers or times, and their format or else None."""
    if cells.kind != Kind.TEXT or cells.is_category or not any(map(_DIGIT.search, sample_of(cells.values))):
        return cells, None
    try:
        learned = learn_format(*cells.used_values(), use)
    except Unreadable as fault:
        raise fault.in_column(name, cells, may_be_labels=use != Use.TARGET) from None
    return (cells, None) if learned is None else (cells.with_values(learned[0].kind, learned[1]), learned[0])


def parse_numbers(cells: Cells, name: str) -> Cells:
    """Parse a text column that has to hold numbers, such as a target. A column of words is returned as it is."""
    if (parsed := parse_column(cells._replace(is_category=False), name, Use.TARGET)[0]).kind != Kind.TEXT:
        return parsed
    texts = cells.used_values()[0]
    words = [text for text in texts if spellings.read_number(text) is None]
    if 0 < len(words) < len(texts):
        row = np.argmax(cells.by_row() == words[0])
        raise TypeError(f"{name} mixes numbers with text ({words[0]!r}, first in row {row}). Give it one type.")
    return cells if words else apply_format(cells, Kind.NUMBER, None, False, name)


def learn_format(texts: Sequence[str], counts: np.ndarray, use: Use) -> tuple[TextFormat, np.ndarray] | None:
    """The format and the values of some distinct texts, or None if they stay text. `counts` gives each text's rows."""
    repeats = 2 * len(texts) <= counts.sum()
    # Whole numbers that repeat are codes, unless a null marker among them explains why a CSV reader left them as text.
    if repeats and "".join(texts).isdigit() and all(texts):
        return None
    sample = sample_of(texts)
    for read, learn in ((spellings.read_number, _learn_numbers), (spellings.read_time, _learn_times)):
        if (
            sum(bool(_DIGIT.search(text) and read(text)) for text in sample)
            >= _MIN_READABLE_IN_SAMPLE * len(sample)
            > 0
        ):
            readings = {text: read(text) for text in texts if not is_null_marker(text)}
            if (found := learn(readings, repeats, use)) is not None:
                index = conventions_of(found.kind).index(found.conventions[0])
                own = (readings.get(text) for text in texts)
                return found, np.array([it.values[index] if it and it.kind == found.kind else np.nan for it in own])
    # As levels, values that hardly repeat would be taken for identifiers and lost.
    if use != Use.TARGET and len(texts) > _MANY_VALUES and not repeats:
        pattern = spellings.UNKNOWN_TIME if use == Use.EXTRACTION else spellings.UNKNOWN_FORMAT
        if len(unknown := list(filter(pattern.fullmatch, sample))) > (1 - _FEW) * len(sample):
            raise Unreadable(unknown[0], "a number or time in a format that is not read", "Convert the column")
    return None


def sample_of(texts: Any) -> list[str]:
    """Up to _N_SAMPLED evenly spaced texts, without the null markers."""
    return [text for text in texts[:: len(texts) // _N_SAMPLED + 1] if not is_null_marker(text)]


def holds_amounts(texts: Any, repeats: bool) -> bool:
    """Whether there are many distinct texts, and most are amounts and not codes."""
    sample = sample_of(texts)
    readings = [*filter(None, map(spellings.read_number, sample))]
    if len(texts) <= (_MANY_VALUES if repeats else 2) or not readings or _are_identifiers(readings, repeats):
        return False
    unit = _commonest_unit(readings)
    amounts = [reading for reading in readings if reading.unit == unit or spellings.is_known_unit(reading.unit)]
    # Whole numbers need more evidence: beside words they are often codes, such as tickets or seats.
    share = 1 - _FEW if all(reading.digits.isdigit() for reading in amounts) else 0.5
    return len(amounts) > share * len(sample) and not (repeats and all(map(_is_whole, amounts)))


def _is_whole(reading: Reading) -> bool:
    return reading.digits.isdigit() and not reading.unit


def _commonest_unit(readings: list[Reading]) -> str:
    """A bare zero has no vote, since zero is the same in any unit."""
    units = Counter(reading.unit for reading in readings if reading.unit or reading.values[0])
    return max(units, key=units.__getitem__, default="")


def _are_identifiers(readings: list[Reading], repeats: bool) -> bool:
    """Whether the numbers have leading zeros, or more digits than a float holds."""
    bare = [reading.digits for reading in readings if not reading.unit]
    is_whole = all(map(_is_whole, readings))
    return ((is_whole or repeats) and any(map(_LEADING_ZERO.match, bare))) or (
        is_whole and max(map(len, bare)) > _MAX_EXACT_DIGITS
    )


def _learn_numbers(readings: dict[str, Reading | None], repeats: bool, use: Use) -> TextFormat | None:
    found = [reading for reading in readings.values() if reading]
    digits = {reading.digits for reading in found}
    if not (unit := _commonest_unit(found)):
        has_versions = any(own[-1] == "0" and "." in own[:-2] and own[:-1] in digits for own in digits)  # 2.1 and 2.10.
        has_postcodes = len(set(map(len, digits))) == 1 and all(map(_POSTCODE.fullmatch, digits))
        keeps_all = use == Use.EXTRACTION or (use == Use.COLUMN and len(digits) <= _MANY_VALUES)
        if _are_identifiers(found, repeats) or (repeats and keeps_all and (has_versions or has_postcodes)):
            return None
    conventions = likeliest_marks(digits, unit, guesses=use != Use.TARGET)
    index = NUMBER_CONVENTIONS.index(conventions[0])
    for text, reading in readings.items():
        if reading is None or (reading.unit != unit and (reading.unit or reading.values[0])):
            fault = Unreadable(text, f"among numbers{f' in {unit!r}' * bool(unit)}", "Mend it or make it missing")
        elif np.isnan(reading.values[index]):
            fault = Unreadable(text, f"but other values are written with the {conventions[0]}", "Write all in one way")
        else:
            continue
        may_be_codes = use == Use.COLUMN and len(digits) <= _MANY_CODES and all(map(_is_whole, found))
        if use != Use.EXTRACTION and not may_be_codes and holds_amounts(list(readings), repeats):
            raise fault
        return None
    return _unambiguous(TextFormat(Kind.NUMBER, conventions, unit), readings)


def _learn_times(readings: dict[str, Reading | None], repeats: bool, use: Use) -> TextFormat | None:
    """The few texts that are no time at all, as from a shifted row, will be gaps."""
    kind = Counter(reading.kind for reading in readings.values() if reading).most_common(1)[0][0]
    found = {text: it for text, it in readings.items() if it and (it.kind == kind or {it.kind, kind} == set(DATES))}
    strays = [text for text in readings if text not in found]
    try:
        if len(strays) > (0 if repeats and len(found) <= _MANY_DATES else max(1, _FEW * len(readings))):
            raise Unreadable(strays[0], f"among {kind}", "Mend such values or make them missing")
        conventions = likeliest_orders(np.array([it.values for it in found.values()]), guesses=use != Use.TARGET)
        index = DATE_CONVENTIONS.index(conventions[0])
        for text, reading in found.items():
            if reading.kind != kind:
                raise Unreadable(text, f"among {kind}", "Give all values one form")
            if np.isnan(reading.values[index]):
                raise Unreadable(
                    text, f"but other values are written with the {conventions[0]}", "Write all in one way"
                )
        short = {text: it.values[index] for text, it in found.items() if not it.has_century}
        is_early = any(reading.values[index] < _FIRST_SHORT for reading in found.values())
        for text, value in short.items():
            _check_century(text, value, _DOUBTFUL if is_early else _UNCLEAR)
        return _unambiguous(TextFormat(kind, conventions, "", max(short.values(), default=0) < _DOUBTFUL), found)
    except Unreadable:
        if len(strays) > len(found) or (repeats and len(found) <= _MANY_DATES):
            return None
        raise


def _unambiguous(learned: TextFormat, readings: dict[str, Any]) -> TextFormat:
    """The format, if all of its conventions give each text the same value."""
    indices = [conventions_of(learned.kind).index(name) for name in learned.conventions]
    for text, reading in readings.items() if len(indices) > 1 else ():
        if len({reading.values[index] for index in indices}) > 1:
            raise _ambiguity(text, learned.conventions)
    return learned


def _ambiguity(text: str, conventions: Sequence[str]) -> Unreadable:
    if conventions[0] in NUMBER_CONVENTIONS:
        cause = "whose separator could mark thousands or decimals"
        return Unreadable(text, cause, "Pass thousands= or decimal= to the CSV reader, or mend the file")
    cause = f"which could have the {' or the '.join(conventions)}"
    return Unreadable(text, cause, "Convert the column with pandas.to_datetime(column, format=...)")


def _check_century(text: str, value: float, limit: float = _UNCLEAR) -> None:
    if value >= limit:
        raise Unreadable(text, "whose century is unclear", "Write years with four digits")


def check_early_dates(learned: TextFormat, times: np.ndarray, name: str) -> None:
    """Refuse dates which show that the two-digit years of the fit may have been read a century too late."""
    if not learned.has_century and (is_early := times < _FIRST_SHORT).any():
        raise ValueError(
            f"{name} holds a date before 1969 in row {is_early.argmax()}, but at fit its two-digit years were read as "
            "2030 and later. Fit again with years of four digits."
        )


def apply_format(cells: Cells, kind: Kind, learned: TextFormat | None, takes_percent: bool, name: str) -> Cells:
    """Parse a text column that held `kind` at fit, by the `learned` format if it was text then too.

    A stray that does not fit a learned format is a gap. A text's value never depends on the other rows, though they may
    show that it is ambiguous, or that the whole column has another format, which are errors.
    """
    texts, counts = cells.used_values()
    units = set()
    values = np.full(len(texts), np.nan)
    n_in_other_form = 0
    # Beside a decimal comma, "1.007" is no longer clear.
    trusts_points = learned is not None or not any(_DECIMAL_COMMA.search(text) for text in texts)
    takes_plain = kind == Kind.NUMBER and learned is None and trusts_points
    for index, text in enumerate(texts):
        if takes_plain and type(text) is str and _PLAIN_NUMBER.fullmatch(text):  # Many times faster than `read_value`.
            values[index] = float(text)
            continue
        try:
            values[index], unit = read_value(text, kind, learned, trusts_points)
            if unit and learned is None:
                units.add(unit)
                _check_new_unit(text, units, takes_percent)
        except Unreadable as fault:
            reading = _reader_of(kind)(text)
            may_be_date = kind in DATES and counts.sum() > 1 and _DIGIT.search(text)
            n_in_other_form += counts[index] * bool(reading or may_be_date)
            if learned is None or (reading and reading.kind in DATES) or 2 * n_in_other_form >= counts.sum():
                raise fault.in_column(name, cells) from None
    return cells.with_values(kind, values)


def strays_in(cells: Cells, parsed: Cells) -> list[str]:
    """Each row's text that became a gap, though it is no marker of one."""
    texts, codes = (cells.unmerged or cells).coded()
    lost = codes[np.isnan(parsed.values) & (codes >= 0)]
    is_stray = np.zeros(len(texts), bool)
    distinct = np.unique(lost)
    is_stray[distinct] = [not is_null_marker(text) for text in texts[distinct]]
    return texts[lost[is_stray[lost]]].tolist()


def read_value(
    text: str, kind: Kind, learned: TextFormat | None = None, trusts_points: bool = True
) -> tuple[float, str]:
    """The value and the unit of one text, in a column that held `kind` at fit.

    Without a `learned` format, `trusts_points` takes the point in a plain number such as "1.007" for a decimal point.
    """
    if isinstance(text, Spelled) and (text.kind == kind or (text.kind in NUMERIC and kind in NUMERIC)):
        return text.value, ""
    if is_null_marker(text):
        return np.nan, ""
    reading = _reader_of(kind)(text)
    names = conventions_of(kind)
    if reading is not None and (reading.kind == kind or (reading.kind, kind) in _READ_ALIKE):
        allowed = learned.conventions if learned else names
        found = {name: value for name, value in zip(names, reading.values, strict=True) if name in allowed}
        found = {name: value for name, value in found.items() if value == value}
        if not reading.has_century:
            _check_century(text, max(found.values(), default=0))
        is_plain = trusts_points and "," not in text and not reading.unit  # As a CSV reader would have read it.
        is_amount = reading.unit in POINT_CURRENCIES and "." not in text
        if learned is None and spellings.POINT in found and (is_plain or is_amount):
            return found[spellings.POINT], reading.unit
        if len(set(found.values())) > 1:
            raise _ambiguity(text, list(found))
        if found and (learned is None or spellings.fits_unit(reading.unit, learned.unit)):
            return found.popitem()[1], reading.unit
    raise Unreadable(text, f"but it held {learned or kind} at fit", "Convert it to match, or make it missing")


def _check_new_unit(text: str, units: set[str], takes_percent: bool) -> None:
    """Raise Unreadable unless the plain numbers at fit can be taken to have been in the unit that the text names."""
    if len(units) > 1:
        raise Unreadable(text, "and also values in another unit", "Convert them to plain numbers, as at fit")
    (unit,) = units
    if not spellings.is_known_unit(unit):
        raise Unreadable(text, "but it held numbers at fit", "Convert it to match, or make it missing")
    if unit == "%" and not takes_percent:
        cause = "but its numbers at fit could have been fractions or percentages"
        raise Unreadable(text, cause, "Convert it to plain numbers, as at fit")
