"""The parts of an expression that SQLite needs in a form of its own."""

import math
import sys
from decimal import Decimal

from forestkit.data.tables.cells import Kind

TIMES = Kind.DATETIME, Kind.ZONED, Kind.TIME  # SQLite keeps these as ISO text.

_EXACT_DIGITS = 15
_EXACT_POWER_OF_TEN = 22  # The highest that a double holds.
_BITS_PER_FACTOR = 60  # A power of two up to here fits SQLite's integers.
# In SQLite's Julian days: the start of 1970, and of the day that it gives to a bare time.
_JULIAN_EPOCH = 2440587.5
_JULIAN_DAY_OF_TIMES = 2451544.5


def number(value: float) -> str:
    """SQLite may misread the last bit of a decimal literal. But it reads whole numbers exactly, and divides exactly."""
    decimal = Decimal(repr(value))
    _, digits, exponent = decimal.as_tuple()
    if len(digits) <= _EXACT_DIGITS and -_EXACT_POWER_OF_TEN <= int(exponent) <= 0:
        is_dyadic = decimal == Decimal(value)
        return repr(value) if is_dyadic else f"({int(decimal.scaleb(-int(exponent)))} / 1e{-int(exponent)})"
    fraction, power = math.frexp(value)
    power -= sys.float_info.mant_dig
    n_whole, rest = divmod(abs(power), _BITS_PER_FACTOR)
    factors = [f"CAST({int(fraction * 2**sys.float_info.mant_dig)} AS REAL)", 2**rest, *[2**_BITS_PER_FACTOR] * n_whole]
    return f"({(' / ' if power < 0 else ' * ').join(map(str, factors))})"


def _fraction(kind: Kind) -> str:
    point = 9 if kind == Kind.TIME else 20
    return f"(SUBSTR({{name}}, {point}, 1) = '.') * CAST(SUBSTR({{name}}, {point}) AS REAL)"


def seconds(kind: Kind) -> str:
    """An expression for the whole seconds of the time in the column `{name}`."""
    origin = _JULIAN_DAY_OF_TIMES if kind == Kind.TIME else _JULIAN_EPOCH
    return f"ROUND((JULIANDAY({{name}}) - {origin}) * 86400 - {_fraction(kind)})"


def microseconds(kind: Kind) -> str:
    """SQLite's own functions stop at milliseconds."""
    return f"({seconds(kind)} * 1000000 + ROUND({_fraction(kind)} * 1000000))"


def guard(name: str, kind: Kind, message: str) -> str:
    """Any column may hold text. SQLite has no way to raise an error in a query, but quotes a bad JSON path in one."""
    is_text = f"TYPEOF({name}) = 'text'"
    is_wrong = f"{name} IS NOT NULL AND (NOT {is_text} OR JULIANDAY({name}) IS NULL)" if kind in TIMES else is_text
    return f"WHEN {is_wrong} THEN JSON_EXTRACT('{{}}', {message})"
