"""Text columns that hold numbers or times. A fit learns one format for the column, and predicting keeps to it."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from forestkit.data.cells import Cells, Kind
from forestkit.data.tables import text_values as spellings
from forestkit.data.tables.text_values import DATE_CONVENTIONS, NUMBER_CONVENTIONS, Reading, is_gap

_N_SAMPLED = 32  # Values that are enough to see that a column holds neither numbers nor times.
# With fewer, a column that cannot be read still works as levels.
_MANY_VALUES = 32
_MANY_WHOLE_NUMBERS = 100
_MANY_DATES = 12
# Readable shares of a column, from which the other values are errors.
_NEARLY_ALL = 0.9
_NEARLY_ALL_FRACTIONS = 0.5
_MAX_EXACT_DIGITS = 15
_POINT_CURRENCIES = "$", "£", "¥", "₹"  # Their amounts have commas between thousands.
_DECIMAL_COMMA = re.compile(r",(?:[0-9]{1,2}|[0-9]{4,})(?![0-9,])")
_DIGIT = re.compile(r"\d")
_CODE = re.compile(r"[A-Za-z]{0,2}[0-9]+[A-Za-z]{0,2}")
_LEADING_ZERO = re.compile(r"0[0-9]")


class TextFormat(NamedTuple):
    kind: Kind
    conventions: tuple[str, ...]  # All that fit the training values, which then read the same under each.
    unit: str = ""

    def __str__(self) -> str:
        convention = f", {self.conventions[0]}" if len(self.conventions) == 1 else ""
        return f"{self.kind}{f' in {self.unit}' if self.unit else ''}{convention}"


class Unreadable(Exception):
    """A text, why it cannot be read, and the cure. The caller knows the column and the row."""

    def in_column(self, name: str, cells: Cells | None = None, may_be_labels: bool = False) -> ValueError:
        text, cause, cure = self.args
        row = "" if cells is None else f" in row {np.argmax(cells.by_row() == text)}"
        other_cure = ". If it holds labels, make it a category or name it in categorical_features"
        return ValueError(f"{name} holds {text!r}{row}, {cause}. {cure}{other_cure if may_be_labels else ''}.")


def conventions_of(kind: Kind) -> tuple[str, ...]:
    return NUMBER_CONVENTIONS if kind in (Kind.NUMBER, Kind.BOOLEAN) else DATE_CONVENTIONS


def _reader_of(kind: Kind) -> Callable[[str], Reading | None]:
    return {Kind.NUMBER: spellings.read_number, Kind.BOOLEAN: spellings.read_boolean}.get(kind, spellings.read_time)


def parse_column(cells: Cells, name: str, is_feature: bool = True) -> tuple[Cells, TextFormat | None]:
    """What a training column holds, and its format if that was spelled as text."""
    if cells.kind != Kind.TEXT or cells.is_category or not any(map(_DIGIT.search, _sample_of(cells.values))):
        return cells, None
    try:
        learned = learn_format(*cells.used_values(), is_feature)
    except Unreadable as fault:
        raise fault.in_column(name, cells, may_be_labels=is_feature) from None
    return (cells, None) if learned is None else (cells.with_values(learned[0].kind, learned[1]), learned[0])


def parse_numbers(cells: Cells, name: str) -> Cells:
    """A text column that has to hold numbers, such as a target. Any other is returned as it is."""
    if (parsed := parse_column(cells._replace(is_category=False), name, is_feature=False)[0]).kind != Kind.TEXT:
        return parsed
    texts = cells.used_values()[0]
    words = [text for text in texts if spellings.read_number(text) is None]
    if 0 < len(words) < len(texts):
        row = np.argmax(cells.by_row() == words[0])
        raise TypeError(f"{name} mixes numbers with text ({words[0]!r}, first in row {row}). Give it one type.")
    return cells if words else apply_format(cells, Kind.NUMBER, None, False, name)


def learn_format(
    texts: Sequence[str], counts: np.ndarray, is_feature: bool = True
) -> tuple[TextFormat, np.ndarray] | None:
    """The format of some distinct texts and their values, or None if they are levels. `counts` are their rows.

    A target keeps no format, so each part of it must be clear by itself, and no reading is taken as the likelier.
    """
    # Whole numbers that repeat are codes. With a gap's marker they are not: that is why a CSV reader left them as text.
    if "".join(texts).isdigit() and all(texts) and 2 * len(texts) <= counts.sum():
        return None
    for kind in _kinds_to_try(texts):
        read = _reader_of(kind)
        present = [index for index, text in enumerate(texts) if not is_gap(text)]
        readings = {texts[index]: read(texts[index]) for index in present}
        column = _Candidate(readings, counts[present], takes_likeliest=is_feature)
        if (learned := column.learn()) is not None:
            values = np.full(len(texts), np.nan)
            values[present] = learned[1]
            return learned[0], values
    # As levels, values that hardly repeat would be taken for identifiers and lost.
    if is_feature and len(texts) > _MANY_VALUES and 2 * len(texts) > counts.sum():
        unknown = list(filter(spellings.UNKNOWN_FORMAT.fullmatch, sample := _sample_of(texts)))
        if len(unknown) >= _NEARLY_ALL * len(sample):
            raise Unreadable(unknown[0], "a number or time in a format that is not read", "Convert the column")
    return None


def _sample_of(texts: Any) -> list[str]:
    return [text for text in texts[:: len(texts) // _N_SAMPLED + 1] if not is_gap(text)]


def _kinds_to_try(texts: Any) -> list[Kind]:
    sample = _sample_of(texts)
    if not (digited := list(filter(_DIGIT.search, sample))):
        return []
    fewest = len(sample) / 4
    return [kind for kind in (Kind.NUMBER, Kind.DATETIME) if sum(map(bool, map(_reader_of(kind), digited))) >= fewest]


class _Candidate:
    """A column's distinct texts, read as numbers or as times."""

    def __init__(self, readings: dict[str, Reading | None], counts: np.ndarray, takes_likeliest: bool) -> None:
        self.n_texts = len(readings)
        self.takes_likeliest = takes_likeliest
        found = {text: reading for text, reading in readings.items() if reading}
        # Zero is the same in any unit.
        forms = Counter((reading.kind, reading.unit) for reading in found.values() if reading.unit or reading.values[0])
        self.kind, self.unit = max(forms or [(next(iter(found.values())).kind, "")], key=forms.__getitem__)
        self.units = {unit for _, unit in forms}
        known = {unit for unit in self.units if unit in ("", self.unit) or _is_known_unit(unit)}
        self.readings = {text: reading for text, reading in found.items() if reading.unit in known or not reading.unit}
        self.stray = next((text for text in readings if text not in self.readings), None)
        self.share_of_rows = counts[[text in self.readings for text in readings]].sum() / counts.sum()
        self.is_mostly_distinct = 2 * len(self.readings) > counts.sum()
        self.is_number = self.kind == Kind.NUMBER
        self.is_whole = self.is_number and all(reading.digits.isdigit() for reading in self.readings.values())
        self.noun = "numbers" if self.is_number else "dates or times"

    def learn(self) -> tuple[TextFormat, np.ndarray] | None:
        if self.is_number and self._holds_codes():
            return None
        if self.stray is not None:
            if self._is_nearly_readable():
                raise Unreadable(self.stray, f"among {self.noun}", "Mend that value or make it missing")
            return None
        try:
            self._check_one_form()
            conventions, values = self._choose_conventions()
        except Unreadable:
            if self._works_as_levels():
                return None
            raise
        return TextFormat(self.kind, conventions, self.unit), values

    def _holds_codes(self) -> bool:
        digits = [reading.digits for reading in self.readings.values()]
        if self.unit:
            return False
        if self.takes_likeliest and len(digits) <= _MANY_VALUES and not self.is_mostly_distinct:
            by_value = {reading.values[0]: reading.digits for reading in self.readings.values()}
            if len(by_value) < len(set(digits)):  # Versions or sections, such as 1.1 and 1.10.
                return True
        if any(map(_LEADING_ZERO.match, digits)):
            return self.is_whole or not self.is_mostly_distinct
        return self.is_whole and max(map(len, digits)) > _MAX_EXACT_DIGITS

    def _has_many_values(self, many: int) -> bool:
        return len(self.readings) > many or (self.is_mostly_distinct and len(self.readings) > 2)

    def _is_nearly_readable(self) -> bool:
        """Whole numbers beside words are often codes, such as tickets or seats. Fractions and dates are not."""
        share = len(self.readings) / self.n_texts
        if not self.is_whole:
            return share >= _NEARLY_ALL_FRACTIONS and self._has_many_values(_MANY_VALUES)
        if _CODE.fullmatch(self.stray or "") and not self.is_mostly_distinct:
            return False
        many = _MANY_VALUES if self.unit else _MANY_WHOLE_NUMBERS
        has_many = len(self.readings) > many or (self.is_mostly_distinct and self.share_of_rows >= _NEARLY_ALL)
        return share >= _NEARLY_ALL and has_many

    def _works_as_levels(self) -> bool:
        """A few dates, or a few terms such as "6 months" and "1 year", lose nothing by being labels."""
        if not self.is_number:
            return not self.is_mostly_distinct and len(self.readings) <= _MANY_DATES
        are_measures = len(self.units) == 1 or all(map(spellings.MEASURES.fullmatch, self.units))
        return not (are_measures or self._has_many_values(_MANY_VALUES))

    def _check_one_form(self) -> None:
        for text, reading in self.readings.items():
            if reading.kind != self.kind:
                raise Unreadable(text, f"among {self.kind}", "Give all values one form")
            if reading.unit != self.unit and (reading.unit or reading.values[0]):
                others = f"numbers in {self.unit!r}" if self.unit else "numbers without a unit"
                raise Unreadable(text, f"among {others}", "Convert all values to one unit")
            _check_century(text, reading)

    def _choose_conventions(self) -> tuple[tuple[str, ...], np.ndarray]:
        names = conventions_of(self.kind)
        texts = list(self.readings)
        values = np.array([reading.values for reading in self.readings.values()])
        breaks = np.isnan(values)
        if not (fitting := np.flatnonzero(~breaks.any(axis=0)).tolist()):
            likeliest = breaks.sum(axis=0).argmin()
            cause = f"but other values are written with the {names[likeliest]}"
            raise Unreadable(texts[breaks[:, likeliest].argmax()], cause, "Write all values in one way")
        is_split = len(fitting) > 1 and (values[:, fitting] != values[:, fitting[:1]]).any()
        if len(fitting) > 1 and (self.unit in _POINT_CURRENCIES or (is_split and self.takes_likeliest)):
            fitting = self._without_unlikely(fitting, values)
        if (differs := (values[:, fitting] != values[:, fitting[:1]]).any(axis=1)).any():
            raise _ambiguity(texts[differs.argmax()], [names[index] for index in fitting])
        return tuple(names[index] for index in fitting), values[:, fitting[0]]

    def _without_unlikely(self, fitting: list[int], values: np.ndarray) -> list[int]:
        if not self.is_number:
            # "13/01/21" could have the year first. That is a rival only if it brings the dates closer together.
            spans = np.ptp(values, axis=0)
            year_first = DATE_CONVENTIONS.index(spellings.YEAR_FIRST)
            is_wider = spans[year_first] > spans[fitting[0]]
            return [index for index in fitting if index != year_first or not is_wider]
        # "1.007" is taken as programs write it, unless "987" beside it suggests that the point is for thousands.
        has_point = ["." in reading.digits for reading in self.readings.values() if reading.values[0]]
        is_point = not any(has_point) if self.unit in _POINT_CURRENCIES else all(has_point) and self.unit in ("", "%")
        return [NUMBER_CONVENTIONS.index(spellings.POINT)] if is_point else fitting


def _is_known_unit(unit: str) -> bool:
    patterns = spellings.MEASURES, spellings.PERIODS, spellings.MULTIPLES
    return all(any(pattern.fullmatch(part) for pattern in patterns) for part in unit.split(" ", 1))


def _ambiguity(text: str, conventions: Sequence[str]) -> Unreadable:
    if conventions[0] in NUMBER_CONVENTIONS:
        cause = "whose separator could mark thousands or decimals"
        return Unreadable(text, cause, "Pass thousands= or decimal= to the CSV reader")
    cause = f"which could have the {' or the '.join(conventions)}"
    return Unreadable(text, cause, "Convert the column with pandas.to_datetime(column, format=...)")


def _check_century(text: str, reading: Reading) -> None:
    if not reading.has_century:
        raise Unreadable(text, "whose century is unclear", "Write years with four digits")


def apply_format(cells: Cells, kind: Kind, learned: TextFormat | None, takes_percent: bool, name: str) -> Cells:
    """The values of a text column that held `kind` at fit. Each text is read by itself, whatever its batch holds."""
    texts = cells.used_values()[0]
    units = set()
    values = np.empty(len(texts))
    # Beside a decimal comma, "1.007" is no longer clear.
    trusts_points = learned is not None or not any(_DECIMAL_COMMA.search(text) for text in texts)
    try:
        for index, text in enumerate(texts):
            values[index], unit = read_value(text, kind, learned, trusts_points)
            if unit and learned is None:
                units.add(unit)
                _check_new_unit(text, units, takes_percent)
    except Unreadable as fault:
        raise fault.in_column(name, cells) from None
    return cells.with_values(kind, values)


def read_value(
    text: str, kind: Kind, learned: TextFormat | None = None, trusts_points: bool = True
) -> tuple[float, str]:
    """The value and the unit of one text, in a column that held `kind` at fit."""
    if is_gap(text):
        return np.nan, ""
    reading = _reader_of(kind)(text)
    names = conventions_of(kind)
    if reading is not None and reading.kind == (Kind.NUMBER if kind == Kind.BOOLEAN else kind):
        _check_century(text, reading)
        allowed = learned.conventions if learned else names
        found = {name: value for name, value in zip(names, reading.values, strict=True) if name in allowed}
        found = {name: value for name, value in found.items() if value == value}
        is_plain = trusts_points and "," not in text and not reading.unit  # As a CSV reader would have read it.
        is_amount = reading.unit in _POINT_CURRENCIES and "." not in text
        if learned is None and spellings.POINT in found and (is_plain or is_amount):
            return found[spellings.POINT], reading.unit
        if len(set(found.values())) > 1:
            raise _ambiguity(text, list(found))
        if found and (learned is None or reading.unit in ("", learned.unit)):
            return found.popitem()[1], reading.unit
    raise Unreadable(text, f"but it held {learned or kind} at fit", "Convert it to match, or make it missing")


def _check_new_unit(text: str, units: set[str], takes_percent: bool) -> None:
    """A column that had plain numbers at fit is taken to have been in the one unit that its text now names."""
    if len(units) > 1:
        raise Unreadable(text, "and also values in another unit", "Convert them to plain numbers, as at fit")
    (unit,) = units
    if not (spellings.MEASURES.fullmatch(unit) or spellings.PERIODS.fullmatch(unit)):
        raise Unreadable(text, "but it held numbers at fit", "Convert it to match, or make it missing")
    if unit == "%" and not takes_percent:
        cause = "but its numbers at fit could have been fractions or percentages"
        raise Unreadable(text, cause, "Convert it to plain numbers, as at fit")
