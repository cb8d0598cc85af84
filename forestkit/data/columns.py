"""What a model knows of one column, and how it turns that column of any table into floats."""

import contextlib
import unicodedata
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from forestkit.data.cells import Cells, Kind
from forestkit.data.codes import FIRST_LEVEL, MISSING, RARE
from forestkit.data.tables.text_formats import TextFormat, Unreadable, apply_format, read_value
from forestkit.data.tables.text_values import NULL_SPELLINGS

NUMERIC = Kind.NUMBER, Kind.BOOLEAN
NEW_LEVEL = -1  # In place of a code.
_MIN_LOST_NULLS = 10


def fold_spelling(text: str) -> str:
    """The same for texts that differ only in letter case, spacing or the encoding of their accents."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


@dataclass(frozen=True)
class Column:
    """A column with levels enters the matrix as their codes or, if they are ordered, as their indices."""

    kind: Kind
    levels: tuple[Any, ...] | None = None
    is_ordered: bool = False
    unused_levels: frozenset[Any] = frozenset()  # Of an ordered category: no row had them, but they have their place.
    is_pooled: bool = False  # Some levels are left out of `levels`, and share the code RARE with new ones.
    rare_levels: frozenset[Any] | None = frozenset()  # The pooled levels worth remembering, or None to match exactly.
    expects_new: bool = False  # New levels give no warning, since most rows had a level of their own at fit.
    null_level: str | None = None  # A text such as "NA" that stood for the nulls at fit.
    text_format: TextFormat | None = None  # If numbers or times were spelled as text at fit.
    zone: str | None = None  # In which dates are shown.
    tick: int = 0  # For times: the microseconds in a day, minute or second, or else 1, if all were whole ones.

    @property
    def n_codes(self) -> int:
        """0 unless the column is split by subsets."""
        return 0 if self.levels is None or self.is_ordered else FIRST_LEVEL + len(self.levels)

    @cached_property
    def null_code(self) -> float:
        return self._code_by_level.get(self.null_level, MISSING if self.n_codes else np.nan)

    @property
    def new_code(self) -> float:
        return RARE if self.is_pooled else MISSING if self.n_codes else np.nan

    @cached_property
    def _code_by_level(self) -> dict[Any, int]:
        own = {level: code for code, level in enumerate(self.levels or (), 0 if self.is_ordered else FIRST_LEVEL)}
        return dict.fromkeys(self.rare_levels or (), RARE) | own

    @cached_property
    def _exact_codes(self) -> dict[Any, float]:
        nulls = NULL_SPELLINGS if self.kind == Kind.TEXT and self.rare_levels is not None else ()
        return dict.fromkeys(nulls, self.null_code) | self._code_by_level

    @cached_property
    def _code_by_spelling(self) -> dict[Any, int]:
        if self.kind != Kind.TEXT or self.rare_levels is None:  # Another spelling may have been a level of its own.
            return {}
        return _unique_codes((fold_spelling(level), code) for level, code in self._code_by_level.items())

    @cached_property
    def _code_by_value(self) -> dict[Kind, dict[Any, int]]:
        return {}

    def _codes_of_values(self, kind: Kind) -> dict[Any, int]:
        """The codes of text levels such as "7" or "True" by the values that another reader would make of them.

        It is empty if two levels would become one value, as "01" and "1" do.
        """
        if kind not in self._code_by_value:
            pairs = []
            for level, code in self._code_by_level.items():
                with contextlib.suppress(Unreadable):
                    value, unit = read_value(level, kind)
                    pairs += [] if unit or value != value else [(value, code)]
            codes = _unique_codes(pairs)
            self._code_by_value[kind] = codes if len(codes) == len(dict(pairs)) else {}
        return self._code_by_value[kind]

    def code_of(self, level: Any) -> float:
        """The code of a value of the column's own kind, or NEW_LEVEL."""
        if (code := self._exact_codes.get(level)) is not None:
            return code
        return self._code_by_spelling.get(fold_spelling(level), NEW_LEVEL) if self._code_by_spelling else NEW_LEVEL

    def encode_plain(self, cell: Any) -> float | None:
        """The code of a null, or of a plain number or a known text in a column of that kind. Otherwise None."""
        kind = type(cell)
        if cell is None or (kind is float and cell != cell):
            return self.null_code
        if self.levels is None:
            return cell if self.kind in NUMERIC and kind in (float, int, bool) and abs(cell) < 1e308 else None
        if kind is not str or self.kind != Kind.TEXT:
            return None
        code = self.code_of(cell)
        return code if code != NEW_LEVEL else self.new_code if self.expects_new else None

    def encode(self, cells: Cells, name: str, encoded: np.ndarray, takes_percent: bool = False) -> str | None:
        """Fill `encoded`. Returns a warning if there is cause for one."""
        if not self._is_own_kind(cells.kind) and (self.kind == Kind.EMPTY or cells.is_empty()):
            encoded[:] = self.null_code
            return None
        if cells.kind == Kind.TEXT != self.kind:
            cells = apply_format(cells, self.kind, self.text_format, takes_percent, name)
        if not self._is_own_kind(cells.kind) and not self._has_levels_for(cells):
            advice = "Convert it to match" + ", or have the CSV reader keep it as text" * (self.kind == Kind.TEXT)
            raise TypeError(f"{name} held {self.kind} at fit, but now holds {cells.kind}. {advice}.")
        if self.levels is None:
            encoded[:] = cells.by_row()
            return None
        distinct, codes = cells.coded()
        if self._is_own_kind(cells.kind):
            found = list(map(self._exact_codes.get, distinct.tolist(), repeat(NEW_LEVEL)))
            if NEW_LEVEL in found and self._code_by_spelling:
                found = list(map(self.code_of, distinct.tolist()))
        else:
            found = [self._codes_of_values(cells.kind).get(value, NEW_LEVEL) for value in distinct.tolist()]
        lookup = np.array([*found, self.null_code], np.float64)
        is_new = lookup == NEW_LEVEL
        lookup[is_new] = self.new_code
        lookup.take(codes, out=encoded, mode="wrap")
        if self.expects_new or not is_new.any() or not len(new := np.unique(codes[is_new[codes]])):
            return self._warning_of_lost_nulls(name, distinct, codes)
        examples = ", ".join(map(repr, distinct[new[:5]].tolist())) + ", ..." * (len(new) > 5)
        counted_as = "rare" if self.is_pooled else "missing"
        return f"{name} has levels that were not seen at fit, which count as {counted_as}: {examples}."

    @cached_property
    def _spelled_nulls(self) -> list[str]:
        return sorted(NULL_SPELLINGS.intersection(self.levels or ()) - {self.null_level, "?", " "})

    def _warning_of_lost_nulls(self, name: str, distinct: np.ndarray, codes: np.ndarray) -> str | None:
        """A level such as "NA" that had nulls beside it at fit cannot be told from them after a reader merges them."""
        if not self._spelled_nulls or self.null_level or np.count_nonzero(codes < 0) < _MIN_LOST_NULLS:
            return None
        if not set(distinct.tolist()).isdisjoint(self._spelled_nulls):
            return None
        return (
            f"{name} has nulls but not the level {self._spelled_nulls[0]!r}, which it had at fit. If the CSV reader "
            "took that for a null, read the file as at fit."
        )

    def _is_own_kind(self, kind: Kind) -> bool:
        return kind == self.kind or (kind in NUMERIC and self.kind in NUMERIC)

    def _has_levels_for(self, cells: Cells) -> bool:
        if self.kind != Kind.TEXT:
            return False
        holds_identifiers = self.expects_new and not self._code_by_level
        return holds_identifiers or (bool(self._codes_of_values(cells.kind)) and not cells.loses_digits)


def _unique_codes(pairs: Iterable[tuple[Hashable, int]]) -> dict[Any, int]:
    """Without the keys that have more than one code."""
    codes: dict[Any, int] = {}
    for key, code in pairs:
        codes[key] = code if codes.get(key, code) == code else NEW_LEVEL
    return {key: code for key, code in codes.items() if code != NEW_LEVEL}


NUMBERS = Column(Kind.NUMBER)
