"""The first number in a text, and the text's shape, in which each number is a "#".

Together they lose little and need no table of units: a tree can ask for the shape "# lb", and then for the number.
Only metric prefixes are known, so that "300 g" among kilograms is 0.3.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from forestkit.data.extractors.parts import Part
from forestkit.data.tables.arrays import code_objects
from forestkit.data.tables.cells import Cells, Kind, Spelled
from forestkit.data.tables.text_values import NULL_SPELLINGS, NUMBER_CONVENTIONS, read_digits

_MAX_CHARACTERS = 100  # A longer text is prose, and only its start is looked at.
_NUMBER = re.compile(
    r"(?=[-\u2212$€£¥₹0-9.])"  # What a number can begin with, which spares most characters the rest.
    r"((?<![\w.])[-\u2212](?=[$€£¥₹]?[0-9.]))?([$€£¥₹]?)"  # A minus, unless it is a hyphen, and a currency after it.
    r"((?:[0-9]{1,3}(?:[' \u00a0\u202f\u2019][0-9]{3})+(?![0-9])|[0-9]+|(?<![\w.])\.[0-9]+)(?:[.,][0-9]+)*)"
    r"([eE](?:-[0-9]{1,3}|\+?[0-9]{1,2})(?![\w-]))?"  # A power of ten, unless a code goes on. It cannot overflow.
)
_DIGIT = re.compile(r"\d")
_GROUP_MARKS = str.maketrans("\u00a0\u202f\u2019", "  '")
_TWO_PARTS = re.compile(r"([0-9]+)[.,]?([0-9]*)")
_PREFIXES = {"": 0, "m": -3, "c": -2, "k": 3, "K": 3, "M": 6, "G": 9, "T": 12}
_MULTIPLES = {"": 0, "k": 3, "K": 3, "m": 6, "M": 6, "B": 9, "bn": 9}  # Where there is no unit.
_UNITS = "g", "m", "l", "L", "B", "b", "W", "Wh", "Hz"
_EXPONENTS = [_MULTIPLES, *({prefix + unit: power for prefix, power in _PREFIXES.items()} for unit in _UNITS)]
_ONE_AMOUNT = re.compile(r"([^#]*#) ?([A-Za-z]*)(\+?)")


class NumberInText(NamedTuple):
    convention: str  # One of NUMBER_CONVENTIONS, for digits that both can read.
    exponents: dict[str, int]  # By shape: the power of ten that takes its number to the commonest shape's unit.

    @property
    def parts(self) -> tuple[Part, ...]:
        return Part.NUMBER, Part.SHAPE

    def __call__(self, cells: Cells) -> list[Cells]:
        texts, codes = cells.coded()
        numbers, shapes = zip(*map(self.of_cell, texts.tolist()), (math.nan, ""), strict=True)  # The last is for nulls.
        distinct, shape_codes = code_objects(("", *shapes), "X")
        return [
            Cells(Kind.NUMBER, np.array(numbers)[codes]),
            Cells(Kind.TEXT, np.array(distinct[1:], object), shape_codes[1:][codes] - 1),
        ]

    def of_cell(self, text: str) -> tuple[float, str]:
        if isinstance(text, Spelled) and text.kind == Kind.NUMBER:
            return text.value, "#"
        if text in NULL_SPELLINGS:
            return math.nan, ""
        start, *parts = _NUMBER.split(_start_of(text))  # For each number, the four groups and the text after it.
        shape = " ".join("".join([start, *map("{}#{}".format, parts[1::5], parts[4::5], strict=True)]).split())
        if not parts:
            return math.nan, shape
        minus, _, digits, power = parts[:4]
        digits = digits.translate(_GROUP_MARKS)
        values = read_digits(digits, power or "")
        number = next((own for own in (values[NUMBER_CONVENTIONS.index(self.convention)], *values) if own == own), None)
        if number is None:  # Such as the version 16.1.1, which is 16.1 here.
            number = float(".".join((_TWO_PARTS.findall(digits))[0]))
        exponent = self.exponents.get(shape, 0)
        number = number * 10**exponent if exponent >= 0 else number / 10**-exponent
        return -number if minus else number, shape


def _start_of(text: str) -> str:
    """The part that is looked at, with the digits of other scripts as 0 to 9."""
    text = text[:_MAX_CHARACTERS]
    return text if text.isascii() else _DIGIT.sub(lambda digit: str(int(digit[0])), text)


def first_digits(texts: Sequence[str]) -> list[str]:
    """The first number in each text that has one, as it is written."""
    matches = (_NUMBER.search(_start_of(text)) for text in texts if not isinstance(text, Spelled))
    return [match[3].translate(_GROUP_MARKS) for match in matches if match]


def exponents_of(shapes: list[str]) -> dict[str, int]:
    """`NumberInText.exponents`, for a column's shapes with the commonest first."""
    amounts = [match for match in map(_ONE_AMOUNT.fullmatch, shapes) if match]
    if not amounts:
        return {}
    usual = amounts[0]
    units = {own[0]: own[2] for own in amounts if own[1] == usual[1]}
    families = [powers for powers in _EXPONENTS if usual[2] in powers]
    powers = max(families, key=lambda family: sum(unit in family for unit in units.values()), default={})
    if powers is not _MULTIPLES:  # A prefix may first come at predict. After a bare number, a letter may mean anything.
        units |= {f"{usual[1]}{space}{unit}{usual[3]}": unit for unit in powers for space in ("", " ")}
    exponents = {shape: powers[unit] - powers[usual[2]] for shape, unit in units.items() if unit in powers}
    return {shape: exponent for shape, exponent in exponents.items() if exponent}
