"""What a model knows of one column, and how it turns that column of any table into floats."""

import contextlib
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from forestkit.data.columns.codes import FIRST_LEVEL, MISSING, RARE
from forestkit.data.tables.cells import NUMERIC, Cells, Kind, Spelled
from forestkit.data.tables.text_formats import (
    TextFormat,
    Unreadable,
    apply_format,
    check_early_dates,
    read_value,
    strays_in,
)
from forestkit.data.tables.text_values import NULL_SPELLINGS, fold_spelling, read_plain_date

NEW_LEVEL = -1  # Stands in for the code of a level that was not seen at fit.
_MIN_LOST_NULLS = 10  # A table with fewer nulls in a column gives no warning that a level such as "NA" was lost.
_MAX_PLAIN_NUMBER = 1e308  # Larger numbers, such as infinity, are left to the full checks.
_MAX_LEVELS_LISTED = 5  # In a warning.
_MAX_QUOTED = 60  # Characters of one cell.


def list_some(items: list[Any], limit: int) -> str:
    """The first few items, for a message."""
    return ", ".join(map(repr, items[:limit])) + (", ..." if len(items) > limit else "")


def describe_strays(name: str, text_format: TextFormat, strays: list[str]) -> str | None:
    if not strays:
        return None
    examples = list_some(list(dict.fromkeys(stray[:_MAX_QUOTED] for stray in strays)), _MAX_LEVELS_LISTED)
    cells = "1 cell" if len(strays) == 1 else f"{len(strays):,} cells"
    return f"{name} holds {text_format}, so {cells} of another kind will count as missing: {examples}."


@dataclass(frozen=True)
class Column:
    """A column as learned at fit. Levels enter the matrix as their codes or, if they are ordered, as their indices."""

    kind: Kind
    levels: tuple[Any, ...] | None = None  # None unless the column is categorical.
    is_ordered: bool = False
    # An ordered category's levels that no row had. They keep their index in `levels`.
    unused_levels: frozenset[Any] = frozenset()
    is_pooled: bool = False  # Some levels are left out of `levels`. They have the code RARE, as new levels do.
    # The pooled levels that are remembered, so that they do not count as new. None in a model from file format 1, which
    # did not list them, and whose levels must match exactly.
    rare_levels: frozenset[Any] | None = frozenset()
    expects_new: bool = False  # New levels give no warning, since most rows had a level of their own at fit.
    null_level: str | None = None  # A text such as "NA" that stood for the nulls at fit.
    text_format: TextFormat | None = None  # Set if numbers or times were spelled as text at fit.
    zone: str | None = None  # The time zone in which dates are shown.
    tick: int = 0  # For times: the largest of DAY, MINUTE, SECOND and 1 that divided all values at fit, or else 0.

    @property
    def n_codes(self) -> int:
        """The number of codes, including MISSING and RARE, in an unordered category. 0 for any other column."""
        return 0 if self.levels is None or self.is_ordered else FIRST_LEVEL + len(self.levels)

    @property
    def _matches_exactly(self) -> bool:
        """Whether the column is from file format 1, and so knows neither other spellings nor spelled nulls."""
        return self.rare_levels is None

    def parsed(self, cells: Cells, name: str, takes_percent: bool) -> Cells:
        """The cells, with text read as numbers or times if the column held those at fit."""
        if cells.kind == Kind.TEXT and self.kind != Kind.TEXT:
            return apply_format(cells.unmerged or cells, self.kind, self.text_format, takes_percent, name)
        return cells

    @cached_property
    def null_code(self) -> float:
        """What a missing value becomes in the matrix."""
        return self._code_by_level.get(self.null_level, MISSING if self.n_codes else np.nan)

    @property
    def new_code(self) -> float:
        """What a level that was not seen at fit becomes in the matrix."""
        return RARE if self.is_pooled else MISSING if self.n_codes else np.nan

    @cached_property
    def _code_by_level(self) -> dict[Any, int]:
        kept = {level: code for code, level in enumerate(self.levels or (), 0 if self.is_ordered else FIRST_LEVEL)}
        return dict.fromkeys(self.rare_levels or (), RARE) | kept

    @cached_property
    def _exact_codes(self) -> dict[Any, float]:
        """The codes by level, and the null code for each spelling of a null that is not itself a level."""
        nulls = NULL_SPELLINGS if self.kind == Kind.TEXT and not self._matches_exactly else ()
        return dict.fromkeys(nulls, self.null_code) | self._code_by_level

    @cached_property
    def _code_by_spelling(self) -> dict[Any, int]:
        """The codes by `fold_spelling` of the level, for texts that match no level exactly. NEW_LEVEL if ambiguous."""
        codes: dict[str, int] = {}
        # If the pooled levels are unknown, another spelling of a level may have been one of them.
        if self.kind == Kind.TEXT and not self._matches_exactly:
            for level, code in self._code_by_level.items():
                spelling = fold_spelling(level)
                codes[spelling] = code if codes.get(spelling, code) == code else NEW_LEVEL
        return codes

    @cached_property
    def _code_by_value(self) -> dict[Kind, dict[Any, int]]:
        """The cache of `_codes_of_values`."""
        return {}

    def _codes_of_values(self, kind: Kind) -> dict[Any, int]:
        """The codes of text levels such as "7" or "True", by the values that a CSV reader would make of them.

        The result is empty if two levels would become one value, as "01" and "1" do.
        """
        if kind not in self._code_by_value:
            pairs = []
            for level, code in self._code_by_level.items():
                with contextlib.suppress(Unreadable):
                    value, unit = read_value(level, kind)
                    is_digits = kind == Kind.BOOLEAN and not level.strip().isalpha()
                    pairs += [] if unit or value != value or is_digits else [(value, code)]
            self._code_by_value[kind] = dict(pairs) if len(dict(pairs)) == len(set(pairs)) else {}
        return self._code_by_value[kind]

    def _code_of_value(self, kind: Kind, value: float) -> int:
        """The code of the text level that spells the value, or NEW_LEVEL. True is "1" unless "True" is a level."""
        for own in (kind, *NUMERIC) if kind in NUMERIC else (kind,):
            if value in (codes := self._codes_of_values(own)):
                return codes[value]
        return NEW_LEVEL

    def code_of(self, level: Any) -> float:
        """The code of a value that has the column's kind, or NEW_LEVEL."""
        if (code := self._exact_codes.get(level)) is not None:
            return code
        if isinstance(level, Spelled) and (found := self._code_of_value(level.kind, level.value)) != NEW_LEVEL:
            return found
        return self._code_by_spelling.get(fold_spelling(level), NEW_LEVEL) if self._code_by_spelling else NEW_LEVEL

    @cached_property
    def _plain_types(self) -> tuple[type, ...]:
        """The types of the cells that enter the matrix as they are."""
        return (float, int, bool) if self.kind in NUMERIC and self.levels is None else ()

    def encode_cell(self, cell: Any) -> float | None:
        """The matrix entry for a null, a plain number or date, or a known level. None if it needs the full `encode`."""
        cell_type = type(cell)
        if cell_type in self._plain_types and -_MAX_PLAIN_NUMBER < cell < _MAX_PLAIN_NUMBER:
            return cell
        if cell_type is str and (known := self._exact_codes.get(cell)) is not None:
            return known
        if cell is None or (cell_type is float and cell != cell):
            return self.null_code
        if cell_type is str and self.kind is Kind.TEXT:
            code = self.code_of(cell)
            return code if code != NEW_LEVEL else self.new_code if self.expects_new else None
        if cell_type in (float, int, bool):
            is_level = self.kind in NUMERIC and abs(cell) < _MAX_PLAIN_NUMBER
            return self._exact_codes.get(float(cell)) if is_level else None
        if self.levels is not None or not (self.text_format is None or self.text_format.has_century):
            return None
        if (date := read_plain_date(cell)) is not None:
            return date[1] if date[0] is self.kind else None
        if cell_type is str and self.text_format is not None:
            with contextlib.suppress(Unreadable):
                return read_value(cell, self.kind, self.text_format)[0]
        return None

    def encode(self, cells: Cells, name: str, encoded: np.ndarray, takes_percent: bool = False) -> str | None:
        """Write the cells into `encoded`, a column of the matrix. Returns the text of a warning, or None.

        `name` describes the column in messages. For `takes_percent`, see the field of `Schema`.
        """
        if not self._accepts_kind(cells.kind) and (self.kind == Kind.EMPTY or cells.is_empty()):
            encoded[:] = self.null_code
            return None
        given, cells = cells, self.parsed(cells, name, takes_percent)
        if not self._accepts_kind(cells.kind) and not self._has_levels_for(cells):
            alternative = ", or have the CSV reader keep it as text" if self.kind == Kind.TEXT else ""
            advice = f"Convert it to match{alternative}"
            raise TypeError(f"{name} held {self.kind} at fit, but now holds {cells.kind}. {advice}.")
        if self.levels is None:
            encoded[:] = cells.by_row()
            if self.text_format is None:
                return None
            check_early_dates(self.text_format, encoded, name)
            return describe_strays(name, self.text_format, strays_in(given, cells)) if given.kind == Kind.TEXT else None
        distinct, codes, lookup = self._look_up(cells)
        is_new = lookup == NEW_LEVEL
        lookup[is_new] = self.new_code
        lookup.take(codes, out=encoded, mode="wrap")  # The code -1 wraps round to the null code.
        if self.expects_new or not is_new.any() or not len(new := np.unique(codes[is_new[codes]])):
            return self._warning_of_lost_nulls(name, distinct, codes)
        examples = list_some(distinct[new].tolist(), _MAX_LEVELS_LISTED)
        counted_as = "rare" if self.is_pooled else "missing"
        return f"{name} has levels that were not seen at fit, which count as {counted_as}: {examples}."

    def _look_up(self, cells: Cells) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The parsed cells as `coded` gives them, and the code or NEW_LEVEL of each distinct value and of a null."""
        if self.kind == Kind.TEXT:
            cells = cells.unmerged or cells
        distinct, codes = cells.coded()
        if self._accepts_kind(cells.kind):
            found = list(map(self._exact_codes.get, distinct.tolist(), repeat(NEW_LEVEL)))
            if NEW_LEVEL in found and self.kind == Kind.TEXT and self._code_by_level:
                found = list(map(self.code_of, distinct.tolist()))
        else:
            found = [self._code_of_value(cells.kind, value) for value in distinct.tolist()]
        return distinct, codes, np.array([*found, self.null_code], np.float64)

    def has_new_level(self, cells: Cells) -> np.ndarray:
        """For each of the parsed cells, whether the fit did not see its level."""
        _, codes, lookup = self._look_up(cells)
        return np.isin(lookup, [NEW_LEVEL, *map(self.code_of, self.unused_levels)])[codes]

    @cached_property
    def _spelled_nulls(self) -> list[str]:
        """The levels that a CSV reader may take for nulls, other than the `null_level`."""
        return sorted(NULL_SPELLINGS.intersection(self.levels or ()) - {self.null_level, "?", " "})

    def _warning_of_lost_nulls(self, name: str, distinct: np.ndarray, codes: np.ndarray) -> str | None:
        """A warning if a level such as "NA" seems to have been read as nulls, from which it was distinct at fit."""
        if not self._spelled_nulls or self.null_level or np.count_nonzero(codes < 0) < _MIN_LOST_NULLS:
            return None
        if not set(distinct.tolist()).isdisjoint(self._spelled_nulls):
            return None
        return (
            f"{name} has nulls but not the level {self._spelled_nulls[0]!r}, which it had at fit. If the CSV reader "
            "took that for a null, read the file as at fit."
        )

    def _accepts_kind(self, kind: Kind) -> bool:
        return kind == self.kind or (kind in NUMERIC and self.kind in NUMERIC)

    def _has_levels_for(self, cells: Cells) -> bool:
        """Whether this is a text column whose levels can be matched to cells that are not text."""
        if self.kind != Kind.TEXT:
            return False
        holds_identifiers = self.expects_new and not self._code_by_level
        kinds = NUMERIC if cells.kind == Kind.BOOLEAN or cells.unmerged else (cells.kind,)
        return holds_identifiers or (any(map(self._codes_of_values, kinds)) and not cells.loses_digits)


NUMBERS = Column(Kind.NUMBER)  # Every column of a purely numeric table.
