"""Names, literals and conditions in one dialect of SQL. Importing this needs sqlglot."""

import math
import sys
from decimal import Decimal
from functools import cache
from typing import Any

import numpy as np

from forestkit.data.cells import EPOCH, Kind
from forestkit.data.columns import Column
from forestkit.data.decoding import levels_of
from forestkit.data.schema import Schema
from forestkit.data.tables.opening import describe_column
from forestkit.model.split import Split

try:
    import sqlglot
    from sqlglot import exp
except ImportError as error:
    raise ImportError("to_sql needs sqlglot. Install forestkit with its 'sql' extra.") from error

_LARGEST = f"{sys.float_info.max!r}"  # NaN is not at most this, both where it fails all tests and where it sorts last.
_TIME_TYPES = {Kind.DATETIME: "TIMESTAMP", Kind.ZONED: "TIMESTAMPTZ", Kind.TIME: "TIME"}
_EXACT_DIGITS = 15
_EXACT_POWER_OF_TEN = 22  # The highest that a double holds.
_BITS_PER_FACTOR = 60  # A power of two up to here fits SQLite's integers.
# In SQLite's Julian days: the start of 1970, and of the day that it gives to a bare time.
_JULIAN_EPOCH = 2440587.5
_JULIAN_DAY_OF_TIMES = 2451544.5


def export_error(what: str) -> ValueError:
    return ValueError(f"to_sql cannot export {what}")


class Dialect:
    def __init__(self, name: str, schema: Schema) -> None:
        try:
            self._dialect = sqlglot.Dialect.get_or_raise({"postgresql": "postgres"}.get(name, name) or repr(name))
        except (ValueError, TypeError) as error:
            raise ValueError(f"dialect must be one of sqlglot's, such as 'postgres' or 'sqlite'. {error}") from None
        self.is_sqlite = isinstance(self._dialect, sqlglot.dialects.SQLite)
        self.is_duckdb = isinstance(self._dialect, sqlglot.dialects.DuckDB)
        self.schema = schema
        self.double = self._render(exp.DataType.build("DOUBLE"))
        self.names = [f"x{index}" for index in range(len(schema.columns))]
        self.names = self.names if schema.labels is None else [*map(str, schema.labels)]
        self._used: dict[int, str] = {}  # By feature: the quoted name.
        self._operand = cache(self._make_operand)
        self._level = cache(self._cell)

    def _render(self, expression: Any) -> str:
        return str(expression.sql(dialect=self._dialect))

    def text(self, text: str) -> str:
        return self._render(exp.Literal.string(_checked(text)))

    def label(self, label: Any) -> str:
        if isinstance(label, str):
            return self.text(label)
        if isinstance(label, bool | int):
            return self._render(exp.convert(label))
        if isinstance(label, float):
            return self.number(label)
        raise export_error(f"labels such as {label!r}. Fit on numbers, booleans or text.")

    def number(self, value: float) -> str:
        """A literal that is read as exactly this double. Without an exponent, some engines would read a decimal."""
        text = repr(value)
        if self.is_sqlite:
            return _sqlite_number(value)
        return text if "e" in text else f"{text.removesuffix('.0')}e0"

    def guarded(self, expression: str) -> str:
        """In SQLite any column may hold text, which it would compare without complaint. This makes that an error."""
        guards = []
        for feature, name in sorted(self._used.items()):
            kind = self.schema.columns[feature].kind
            is_text = f"TYPEOF({name}) = 'text'"
            is_wrong = f"{name} IS NOT NULL AND (NOT {is_text} OR JULIANDAY({name}) IS NULL)"
            if self.is_sqlite and kind != Kind.TEXT:
                wanted = "ISO times" if kind in _TIME_TYPES else "numbers"
                # SQLite has no way to raise an error in a query, but quotes a bad JSON path in its message.
                error = f"JSON_EXTRACT('{{}}', {self.text(f'The column {self.names[feature]} must hold {wanted}')})"
                guards.append(f"WHEN {is_wrong if kind in _TIME_TYPES else is_text} THEN {error}\n")
        return f"CASE {''.join(guards)}ELSE {expression} END" if guards else expression

    def first_row(self, column: str, source: str, order: str) -> str:
        """A scalar subquery. `source` is what follows FROM."""
        query = self._render(exp.select(column).from_("placeholder").order_by(order, dialect=self._dialect).limit(1))
        return f"({query.replace('placeholder', source)})"

    def condition(self, split: Split, left: bool) -> str:
        """True for the rows that go to this side, and false or NULL for the others."""
        name, operand = self._operand(split.feature)
        column = split.learned
        if split.has_levels:
            takes_others = split.unknown_left == left
            codes = split.codes_on(left != takes_others)
            listed = ", ".join(self._level(split.feature, level) for level in levels_of(column, codes).tolist())
            test = f"{operand} {'NOT IN' if takes_others else 'IN'} ({listed})"
            test = test if listed else f"{name} IS NOT NULL" if takes_others else "1 = 0"
        elif math.isinf(split.cut):
            takes_others = (split.cut > 0) == left
            test = f"{name} IS NOT NULL" if takes_others else "1 = 0"
        else:
            takes_others = not left
            test = f"{operand} {'<=' if left else '>'} {self._cell(split.feature, split.cut)}"
        may_be_nan = column.kind == Kind.NUMBER and not self.is_sqlite  # SQLite stores NaN as NULL.
        if split.missing_left == left:
            return f"{test} OR {name} IS NULL" + (f" OR NOT {name} <= {_LARGEST}" if may_be_nan else "")
        return f"{test} AND {name} <= {_LARGEST}" if may_be_nan and takes_others else test

    def _make_operand(self, feature: int) -> tuple[str, str]:
        """A column's quoted name, and the expression that is compared with its literals."""
        column = self.schema.columns[feature]
        self._check_column(feature, column)
        # SQLite takes a name in double quotes for a string if no column has it. In backticks that is an error.
        identifier = exp.to_identifier(_checked(self.names[feature]), quoted=True)
        name = identifier.sql("mysql") if self.is_sqlite else self._render(identifier)
        self._used[feature] = name
        if column.kind == Kind.DURATION and self.is_duckdb:  # Version 1.4 misorders an interval like -1 day + 23 hours.
            return name, f"EPOCH_US({name})"
        if column.kind not in _TIME_TYPES:
            return name, name
        return name, _sqlite_microseconds(name, column.kind) if self.is_sqlite else name

    def _check_column(self, feature: int, column: Column) -> None:
        description = describe_column(self.schema.labels, feature).replace("Column", "column", 1)
        if column.kind in (*_TIME_TYPES, Kind.DURATION) and not column.tick:
            raise export_error(f"{description}, whose times are finer than microseconds. Round them, and fit again.")
        if column.kind == Kind.DURATION and self.is_sqlite:
            raise export_error(f"{description}: SQLite has no durations. Convert it to seconds, and fit again.")
        strategy = self._dialect.normalization_strategy.name
        folded = self.names[feature].casefold()
        if "INSENSITIVE" in strategy and sum(name.casefold() == folded for name in self.names) > 1:
            raise export_error(f"{description}: this dialect cannot tell it from another by letter case. Rename it.")

    def _time_type(self, column: Column) -> str:
        return self._render(exp.DataType.build(_TIME_TYPES[column.kind], dialect="postgres"))

    def _cell(self, feature: int, value: Any) -> str:
        """The literal for a level or a threshold, given as `Cells` hold it."""
        column = self.schema.columns[feature]
        if column.kind == Kind.TEXT:
            return self.text(value)
        if column.kind == Kind.BOOLEAN:
            return self.label(bool(value))
        if column.kind == Kind.NUMBER:
            return self.number(value)
        microseconds = math.floor(value)  # No time lies between this and a threshold.
        if self.is_sqlite or (column.kind == Kind.DURATION and self.is_duckdb):
            return str(microseconds)
        if column.kind == Kind.DURATION:
            return self._render(exp.Interval(this=exp.Literal.string(microseconds), unit=exp.var("MICROSECOND")))
        moment = np.datetime_as_string(np.datetime64(EPOCH) + np.timedelta64(microseconds, "us")).replace("T", " ")
        text = {Kind.TIME: moment.partition(" ")[2], Kind.ZONED: f"{moment}+00:00"}.get(column.kind, moment)
        return f"CAST('{text}' AS {self._time_type(column)})"


def _checked(text: str) -> str:
    if "\0" in text or text != text.encode(errors="replace").decode():
        raise export_error(f"{text!r}: SQL is UTF-8 without NUL. Rename it, and fit again.")
    return text


def _sqlite_number(value: float) -> str:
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


def _sqlite_microseconds(name: str, kind: Kind) -> str:
    """SQLite keeps times as ISO text, and its own functions stop at milliseconds."""
    point, origin = (9, _JULIAN_DAY_OF_TIMES) if kind == Kind.TIME else (20, _JULIAN_EPOCH)
    fraction = f"CASE WHEN SUBSTR({name}, {point}, 1) = '.' THEN CAST(SUBSTR({name}, {point}) AS REAL) ELSE 0 END"
    return f"(ROUND((JULIANDAY({name}) - {origin}) * 86400 - {fraction}) * 1000000 + ROUND({fraction} * 1000000))"
