"""Text columns that hold numbers or times. A fit learns one format for the column, and predicting keeps to it."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from forestkit.data.tables import text_values as spellings
from forestkit.data.tables.cells import NUMERIC, Cells, Kind, Spelled
from forestkit.data.tables.text_values import DATE_CONVENTIONS, NUMBER_CONVENTIONS, Reading, is_null_marker

_N_SAMPLED = 32  # So many texts are enough to see that a column holds neither numbers nor times.
_MIN_READABLE_IN_SAMPLE = 0.25  # A kind is tried on the whole column only if it reads this fraction of the sample.
# Up to these numbers of distinct texts, a column that cannot be read still works as levels, and is no error.
_MANY_VALUES = 32
_MANY_WHOLE_NUMBERS = 100  # Higher, since whole numbers without a unit are often codes.
_MANY_DATES = 12
_NEARLY_ALL = 0.9  # If this fraction of a column's texts are numbers or times, the other texts are errors, not levels.
_ENOUGH_IF_NOT_WHOLE = 0.5  # The lower fraction that suffices unless the readable texts are all whole numbers.
_MAX_EXACT_DIGITS = 15  # A float64 may round longer whole numbers, which are taken for identifiers.
_POINT_CURRENCIES = "$", "£", "¥", "₹"  # Amounts in these currencies have commas between thousands.
_DECIMAL_COMMA = re.compile(r",(?:[0-9]{1,2}|[0-9]{4,})(?![0-9,])")  # A comma that cannot separate thousands.
# A text's kind, and a column's that takes it too. Python writes a duration under a day as a time of day.
_READ_ALIKE = {(Kind.NUMBER, Kind.BOOLEAN), (Kind.TIME, Kind.DURATION)}
_DIGIT = re.compile(r"\d")
_CODE = re.compile(r"[A-Za-z]{0,2}[0-9]+[A-Za-z]{0,2}")  # Such as "A12" or "7b".
_LEADING_ZERO = re.compile(r"0[0-9]")


class TextFormat(NamedTuple):
    """How a column spelled its numbers or times at fit."""

    kind: Kind
    # Every convention that fits the training texts. All of them give those texts the same values.
    conventions: tuple[str, ...]
    unit: str = ""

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


def parse_column(cells: Cells, name: str, is_feature: bool = True) -> tuple[Cells, TextFormat | None]:
    """A training column's cells, parsed if its text spells numbers or times, and their format or else None."""
    if cells.kind != Kind.TEXT or cells.is_category or not any(map(_DIGIT.search, _sample_of(cells.values))):
        return cells, None
    try:
        learned = learn_format(*cells.used_values(), is_feature)
    except Unreadable as fault:
        raise fault.in_column(name, cells, may_be_labels=is_feature) from None
    return (cells, None) if learned is None else (cells.with_values(learned[0].kind, learned[1]), learned[0])


def parse_numbers(cells: Cells, name: str) -> Cells:
    """Parse a text column that has to hold numbers, such as a target. A column of words is returned as it is."""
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
    """The format and the values of some distinct texts, or None if they are levels. `counts` gives each text's rows.

    A target (`is_feature=False`) keeps no format, so any subset of its rows must be unambiguous, and no convention is
    preferred for being likelier.
    """
    # Whole numbers that repeat are codes, unless a null marker among them explains why a CSV reader left them as text.
    if "".join(texts).isdigit() and all(texts) and 2 * len(texts) <= counts.sum():
        return None
    for kind in _kinds_to_try(texts):
        read = _reader_of(kind)
        present = [index for index, text in enumerate(texts) if not is_null_marker(text)]
        readings = {texts[index]: read(texts[index]) for index in present}
        learner = _FormatLearner(readings, counts[present], takes_likeliest=is_feature)
        if (learned := learner.learn()) is not None:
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
    """Up to _N_SAMPLED evenly spaced texts, without the null markers."""
    return [text for text in texts[:: len(texts) // _N_SAMPLED + 1] if not is_null_marker(text)]


def _kinds_to_try(texts: Any) -> list[Kind]:
    sample = _sample_of(texts)
    if not (with_digits := list(filter(_DIGIT.search, sample))):
        return []
    min_readable = _MIN_READABLE_IN_SAMPLE * len(sample)
    n_readable = {kind: sum(map(bool, map(_reader_of(kind), with_digits))) for kind in (Kind.NUMBER, Kind.DATETIME)}
    return [kind for kind, count in n_readable.items() if count >= min_readable]


class _FormatLearner:
    """Decides whether a column's distinct texts, read as numbers or as times, have one format."""

    def __init__(self, readings: dict[str, Reading | None], counts: np.ndarray, takes_likeliest: bool) -> None:
        self.n_texts = len(readings)
        self.takes_likeliest = takes_likeliest
        found = {text: reading for text, reading in readings.items() if reading}
        # The commonest kind and unit are the column's. A bare zero has no vote, since zero is the same in any unit.
        forms = Counter((reading.kind, reading.unit) for reading in found.values() if reading.unit or reading.values[0])
        self.kind, self.unit = max(forms or [(next(iter(found.values())).kind, "")], key=forms.__getitem__)
        self.units = {unit for _, unit in forms}
        known = {unit for unit in self.units if unit in ("", self.unit) or _is_known_unit(unit)}
        self.readings = {text: reading for text, reading in found.items() if reading.unit in known or not reading.unit}
        self.stray = next((text for text in readings if text not in self.readings), None)  # The first unreadable text.
        self.readable_row_fraction = counts[[text in self.readings for text in readings]].sum() / counts.sum()
        self.is_mostly_distinct = 2 * len(self.readings) > counts.sum()
        self.is_number = self.kind == Kind.NUMBER
        self.is_whole = self.is_number and all(reading.digits.isdigit() for reading in self.readings.values())
        self.noun = "numbers" if self.is_number else "dates or times"

    def learn(self) -> tuple[TextFormat, np.ndarray] | None:
        """The format and each text's value, or None if the texts are levels. Raises Unreadable if they are neither."""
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
        """Whether the numbers are labels that parsing would damage, such as versions, postcodes or long identifiers."""
        digits = [reading.digits for reading in self.readings.values()]
        if self.unit:
            return False
        if self.takes_likeliest and len(digits) <= _MANY_VALUES and not self.is_mostly_distinct:
            values = {next(own for own in reading.values if own == own) for reading in self.readings.values()}
            if len(values) < len(set(digits)):  # Versions or sections, such as 1.1 and 1.10.
                return True
        if any(map(_LEADING_ZERO.match, digits)):
            return self.is_whole or not self.is_mostly_distinct
        return self.is_whole and max(map(len, digits)) > _MAX_EXACT_DIGITS

    def _has_many_values(self) -> bool:
        return len(self.readings) > _MANY_VALUES or (self.is_mostly_distinct and len(self.readings) > 2)

    def _is_nearly_readable(self) -> bool:
        """Whether so many texts are readable that the others must be mistakes.

        Whole numbers need more evidence than decimals and dates: beside words they are often codes, such as tickets or
        seats.
        """
        readable_fraction = len(self.readings) / self.n_texts
        if not self.is_whole:
            return readable_fraction >= _ENOUGH_IF_NOT_WHOLE and self._has_many_values()
        if _CODE.fullmatch(self.stray or "") and not self.is_mostly_distinct:
            return False
        many = _MANY_VALUES if self.unit else _MANY_WHOLE_NUMBERS
        has_many = len(self.readings) > many or (self.is_mostly_distinct and self.readable_row_fraction >= _NEARLY_ALL)
        return readable_fraction >= _NEARLY_ALL and has_many

    def _works_as_levels(self) -> bool:
        """Whether the texts lose nothing as labels, like a few dates, or terms such as "6 months" and "1 year"."""
        if not self.is_number:
            return not self.is_mostly_distinct and len(self.readings) <= _MANY_DATES
        are_measures = len(self.units) == 1 or all(map(spellings.MEASURES.fullmatch, self.units))
        return not (are_measures or self._has_many_values())

    def _check_one_form(self) -> None:
        """Raise Unreadable unless all texts have the column's kind and unit, and a clear century."""
        for text, reading in self.readings.items():
            if reading.kind != self.kind:
                raise Unreadable(text, f"among {self.kind}", "Give all values one form")
            if reading.unit != self.unit and (reading.unit or reading.values[0]):
                others = f"numbers in {self.unit!r}" if self.unit else "numbers without a unit"
                raise Unreadable(text, f"among {others}", "Convert all values to one unit")
            _check_century(text, reading)

    def _choose_conventions(self) -> tuple[tuple[str, ...], np.ndarray]:
        """The conventions that fit every text, and the values. Raises Unreadable if none fits or two disagree."""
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
        """The indices in `fitting`, without the conventions that the column as a whole makes unlikely."""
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
    """Parse a text column that held `kind` at fit, by the `learned` format if it was text then too.

    A text's value never depends on the other rows, though they may show that it is ambiguous, which is an error.
    """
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


def spell_number(value: float, learned: TextFormat | None, decimals: int | None) -> str:
    """A number in this format, without separators of thousands. Without `decimals`, it gets six digits."""
    if decimals is None:
        text = np.format_float_positional(value, max(6, len(f"{abs(value):.0f}")), fractional=False, trim="-")
    else:
        text = f"{value:z.{decimals}f}"
    text += "0" if text[-4:-3] == "." else ""  # Three decimals could be taken for thousands.
    if learned is None:
        return text
    text = text.replace(".", ",") if learned.conventions == (spellings.COMMA,) else text
    first, _, rest = learned.unit.partition(" ")
    if first in _POINT_CURRENCIES or rest:
        return f"{first}{text} {rest}".strip()
    return text + ("" if first in ("", "%") else " ") + first


def spell_date(iso: str, learned: TextFormat | None, example: str) -> str:
    """An ISO date with the day or the month first, if the format has it so, and with the example's separator."""
    year, month, day, clock = iso[:4], iso[5:7], iso[8:10], iso[10:]
    orders = {(spellings.DAY_FIRST,): (day, month, year), (spellings.MONTH_FIRST,): (month, day, year)}
    if learned is None or learned.conventions not in orders:
        return iso
    separator = next((mark for mark in example if mark in "/.-"), "/")
    return separator.join(orders[learned.conventions]) + clock.replace("T", " ")


def _check_new_unit(text: str, units: set[str], takes_percent: bool) -> None:
    """Raise Unreadable unless the plain numbers at fit can be taken to have been in the unit that the text names."""
    if len(units) > 1:
        raise Unreadable(text, "and also values in another unit", "Convert them to plain numbers, as at fit")
    (unit,) = units
    if not (spellings.MEASURES.fullmatch(unit) or spellings.PERIODS.fullmatch(unit)):
        raise Unreadable(text, "but it held numbers at fit", "Convert it to match, or make it missing")
    if unit == "%" and not takes_percent:
        cause = "but its numbers at fit could have been fractions or percentages"
        raise Unreadable(text, cause, "Convert it to plain numbers, as at fit")
