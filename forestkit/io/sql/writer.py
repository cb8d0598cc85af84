"""Names, literals and conditions for one model in one dialect of SQL. Importing this needs sqlglot."""

import datetime as dt
import math
import sys
from decimal import Decimal
from functools import cache
from typing import Any

from forestkit.data.columns.codes import MISSING
from forestkit.data.columns.decoding import levels_of
from forestkit.data.columns.schema import Schema
from forestkit.data.extractors.parts import CALENDAR_PARTS, TEXT_PARTS, Part
from forestkit.data.tables.cells import EPOCH, Kind
from forestkit.data.tables.opening import describe_column
from forestkit.data.tables.text_values import fold_spelling
from forestkit.io.extracted import as_numbers, zone_of
from forestkit.io.sql.clocks import CLOCKS, SAME_ZONES
from forestkit.io.sql.dialects import DIALECTS, supported_name
from forestkit.model.split import Split

try:
    from sqlglot import exp
except ImportError as error:
    raise ImportError("to_sql needs sqlglot. Install forestkit with its 'sql' extra.") from error

_PLAIN_KINDS = Kind.NUMBER, Kind.BOOLEAN  # Every dialect compares these as they are.


def export_error(what: str) -> ValueError:
    return ValueError(f"to_sql cannot export {what}")


class Writer:
    def __init__(self, dialect_name: str, schema: Schema) -> None:
        self._dialect_name = supported_name(dialect_name)
        self.dialect = DIALECTS[self._dialect_name]
        self.number = self.dialect.number
        self.schema = schema
        self.double = exp.DataType.build("DOUBLE").sql(self._dialect_name)
        self.columns = [*schema.columns, *map(as_numbers, schema.extracted)]  # By feature.
        labels = map(schema.name_of, range(len(schema.columns))) if schema.labels is None else map(str, schema.labels)
        self._names = dict(enumerate(labels))  # By feature, for those that are read from the table.
        extracted = enumerate(schema.extracted, len(schema.columns))
        self._names |= {index: feature.name for index, feature in extracted if feature.part in TEXT_PARTS}
        self._clock = CLOCKS[self._dialect_name]
        self._local_seconds: dict[str, str] = {}  # By the name that the expression uses for them.
        # NaN is not at most this, both where it fails all tests and where it sorts last.
        self._largest = self.number(sys.float_info.max)
        self._used: dict[int, str] = {}  # By feature: the quoted name.
        self._operand = cache(self._make_operand)
        self._folded = cache(self._find_folded)
        self._level = cache(self._cell)

    def text(self, text: str) -> str:
        self._check_text(text)
        return self.dialect.text(text) if self.dialect.text else exp.Literal.string(text).sql(self._dialect_name)

    def label(self, label: Any) -> str:
        if isinstance(label, str):
            return self.text(label)
        if isinstance(label, bool):
            return self.dialect.booleans[label]
        if isinstance(label, int):
            return str(label)
        if isinstance(label, float):
            return self.number(label)
        raise export_error(f"labels such as {label!r}. Fit on numbers, booleans or text.")

    def free_prefix(self, prefix: str) -> str:
        """A start for the names in a subquery, which no column of the table has."""
        while any(name.casefold().startswith(prefix) for name in self._names.values()):
            prefix = f"_{prefix}"
        return prefix

    def finish(self, expression: str) -> str:
        """The whole expression, which fails if a column that it uses holds text in place of numbers or times."""
        if self._clock.table and self._local_seconds:
            expression = self._clock.table.bind(expression, self._local_seconds)
        guards = []
        for feature, name in sorted(self._used.items()):
            kind = self.columns[feature].kind
            if self.dialect.guard and kind != Kind.TEXT:
                wanted = "numbers" if kind in _PLAIN_KINDS else "times"
                message = self.text(f"The column {self._names[feature]} must hold {wanted}")
                guards.append(f"{self.dialect.guard(name, kind, message)}\n")
        return f"CASE {''.join(guards)}ELSE {expression} END" if guards else expression

    def condition(self, split: Split, left: bool) -> str:
        """True for the rows that go to this side, and false or NULL for the others."""
        name, operand = self._operand(split.feature)
        column = self.columns[split.feature]
        if split.has_levels:
            takes_others = split.unknown_left == left
            codes = split.codes_on(left != takes_others)
            test = self.is_among(split.feature, levels_of(column, codes).tolist(), "NOT IN" if takes_others else "IN")
            test = test if len(codes) else f"{name} IS NOT NULL" if takes_others else "1 = 0"
        elif math.isinf(split.cut):
            takes_others = (split.cut > 0) == left
            test = f"{name} IS NOT NULL" if takes_others else "1 = 0"
        else:
            takes_others = not left
            test = f"{operand} {'<=' if left else '>'} {self._cell(split.feature, split.cut)}"
        if split.missing_left == left:
            return f"{test} OR {self.is_missing(split.feature)}"
        return f"{test} AND {name} <= {self._largest}" if self._may_be_nan(split.feature) and takes_others else test

    def is_among(self, feature: int, levels: list[Any], operator: str = "IN") -> str:
        return f"{self._operand(feature)[1]} {operator} ({', '.join(self._level(feature, own) for own in levels)})"

    def is_missing(self, feature: int) -> str:
        name, _ = self._operand(feature)
        return f"{name} IS NULL" + (f" OR NOT {name} <= {self._largest}" if self._may_be_nan(feature) else "")

    def _may_be_nan(self, feature: int) -> bool:
        return self.columns[feature].kind == Kind.NUMBER and self.dialect.has_nan and feature in self._names

    def as_number(self, feature: int) -> str:
        """A number or a time as the matrix has it."""
        name, operand = self._operand(feature)
        kind = self.columns[feature].kind
        if kind != Kind.NUMBER and self.dialect.forms[kind].literal != "{microseconds}":
            if kind not in self.dialect.microseconds:
                reason = f"a linear term needs {kind} as numbers, which it cannot write for {self._dialect_name}."
                raise self._column_error(feature, f"{reason} Convert them to days, and fit again.")
            operand = self.dialect.microseconds[kind].format(name=name)
        return f"CAST({operand} AS {self.double})"

    def arithmetic(self, operator: str, *operands: str | float) -> str:
        left, right = (operand if isinstance(operand, str) else self.number(operand) for operand in operands)
        return f"POWER({left}, {right})" if operator == "**" else f"({left} {operator} {right})"

    def _make_operand(self, feature: int) -> tuple[str, str]:
        """A column's quoted name, and the expression that is compared with its literals."""
        if (part := self.schema.feature(feature).part) in CALENDAR_PARTS:
            name, _ = self._operand(self.schema.feature(feature).source)
            return name, self._clock.part(part, self._local_time(feature, name))
        self._check_column(feature)
        identifier = exp.to_identifier(self._names[feature], quoted=True)
        name = identifier.sql(self.dialect.quotes_names_as or self._dialect_name)
        self._used[feature] = name
        if part == Part.SHAPE:
            name = f"NULLIF({name}, {MISSING})"
        kind = self.columns[feature].kind
        if kind in _PLAIN_KINDS:
            return name, name
        return name, (self._folded(feature) or self.dialect.forms[kind].operand).format(name=name)

    def _local_time(self, feature: int, name: str) -> str:
        """The dates in the column with this quoted name, as clocks show them in the zone of a calendar feature."""
        dates, clock = self.schema.feature(feature), self._clock
        if self.columns[dates.source].kind != Kind.ZONED:
            return clock.naive.format(name=name)
        zone = zone_of(dates)
        if clock.table:
            seconds = f"{self.free_prefix('seconds_')}{dates.source}"
            self._local_seconds[seconds] = clock.table.local_seconds(name, zone)
            return clock.zoned.format(name=seconds)
        # Databases disagree on the sign of a bare offset.
        if zone is not dt.UTC and ("{zone}" not in clock.zoned or isinstance(zone, dt.timezone)):
            cure = "Fit on dates in UTC or without a zone, or with extract_features=False."
            raise self._column_error(feature, f"{self._dialect_name} has no calendar for the zone {zone}. {cure}")
        return clock.zoned.format(name=name, zone=self.text(SAME_ZONES.get(str(zone), str(zone))))

    def _find_folded(self, feature: int) -> str | None:
        """The operand by which other spellings of a level match it, as in `predict`, unless it could confuse two."""
        column = self.columns[feature]
        if column.kind != Kind.TEXT or column.rare_levels is None:
            return None
        levels = [*(column.levels or ()), *column.rare_levels]
        is_safe = all(map(str.isascii, levels)) and len(set(map(fold_spelling, levels))) == len(levels)
        return self.dialect.forms[Kind.TEXT].folded if is_safe else None

    def _check_text(self, text: str) -> None:
        if "\0" in text or text != text.encode(errors="replace").decode():
            raise export_error(f"{text!r}: SQL is UTF-8 without NUL. Rename it, and fit again.")
        for part in self.dialect.rewrites:
            if part in text:
                raise export_error(f"{text!r}: {self._dialect_name} rewrites {part!r}. Rename it, and fit again.")

    def _check_column(self, feature: int) -> None:
        column = self.columns[feature]
        self._check_text(self._names[feature])
        if column.kind not in (*_PLAIN_KINDS, *self.dialect.forms):
            raise self._column_error(
                feature, f"it writes no {column.kind} for {self._dialect_name}. Convert them to seconds, and fit again."
            )
        if column.kind not in (*_PLAIN_KINDS, Kind.TEXT) and not column.tick:
            raise self._column_error(feature, "its times are finer than microseconds. Round them, and fit again.")
        folded = self._names[feature].casefold()
        if self.dialect.ignores_case_of_names and sum(name.casefold() == folded for name in self._names.values()) > 1:
            raise self._column_error(feature, "this dialect cannot tell it from another by letter case. Rename it.")
        if feature >= len(self.schema.columns) and (limit := self.dialect.cuts_names_at):
            cut = [name.encode(errors="replace")[:limit].decode(errors="ignore") for name in self._names.values()]
            if cut.count(cut[list(self._names).index(feature)]) > 1:
                reason = f"{self._dialect_name} cuts names to {limit} bytes, and then cannot tell it from another."
                raise self._column_error(feature, f"{reason} Shorten the column's name, and fit again.")

    def _column_error(self, feature: int, reason: str) -> ValueError:
        if feature >= len(self.schema.columns):
            return export_error(f"the feature {self.schema.feature(feature).name!r}: {reason}")
        description = describe_column(self.schema.labels, feature).replace("Column", "column", 1)
        return export_error(f"{description}: {reason}")

    def _cell(self, feature: int, value: Any) -> str:
        """The literal for a level or a threshold, given as `Cells` hold it."""
        kind = self.columns[feature].kind
        if kind == Kind.BOOLEAN:
            return self.label(bool(value))
        if kind == Kind.NUMBER:
            return self.number(value)
        literal = self.dialect.forms[kind].literal
        if kind == Kind.TEXT:
            return literal.format(text=self.text(value.lower().strip(" ") if self._folded(feature) else value))
        microseconds = math.floor(value)  # No time lies between this and a threshold.
        iso = self._iso(feature, microseconds) if "{iso}" in literal else None
        return literal.format(iso=iso, seconds=f"{Decimal(microseconds).scaleb(-6):f}", microseconds=microseconds)

    def _iso(self, feature: int, microseconds: int) -> str:
        try:
            moment = EPOCH + dt.timedelta(microseconds=microseconds)
        except OverflowError:
            raise self._column_error(feature, "SQL's dates span the years 1 to 9999. Check its unit.") from None
        return str(moment.time() if self.columns[feature].kind == Kind.TIME else moment)
