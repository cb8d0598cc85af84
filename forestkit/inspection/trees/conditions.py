"""What must hold of one feature for a row to reach a node."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from forestkit.data.columns.codes import FIRST_LEVEL, MISSING, RARE
from forestkit.data.columns.column import Column
from forestkit.data.columns.schema import Schema
from forestkit.data.extractors.parts import CALENDAR_PARTS, Part
from forestkit.data.tables.cells import Kind
from forestkit.inspection.extracted import extracted_columns
from forestkit.inspection.formats import format_level, format_threshold, one_line, shorten, with_thousands
from forestkit.inspection.trees.calendar import describe_period
from forestkit.model.split import split_of
from forestkit.model.trees.tree import Tree


class Bound(NamedTuple):
    threshold: float
    precision: int = 0  # As in `Tree.precisions`.


_LOWEST = Bound(-math.inf)
_HIGHEST = Bound(math.inf)
_MIN_DIGITS = 6  # Significant digits of a printed threshold. More are used where the training rows need them.
_MIN_SCORE_DIGITS = 2  # A text score has no unit, and nobody looks its value up.
_MAX_LISTED_IN_ORDER = 2  # More levels of an ordered category are given as a range.


class LevelNames(dict[int, np.ndarray]):
    """By feature: each level as it is printed, or None if no row had it. Each is formatted once, on first use."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema

    def __missing__(self, feature: int) -> np.ndarray:
        column = self._schema.feature_columns[feature]
        levels = (0.0, 1.0) if column.levels is None else column.levels
        names = [None if level in column.unused_levels else format_level(level, column) for level in levels]
        return self.setdefault(feature, np.array(names, object))


@dataclass(frozen=True, eq=False)
class Condition:
    """A range `above < value <= up_to` or, for a column that is split by subsets, a set of codes."""

    feature: int
    allows_missing: bool
    above: Bound = _LOWEST
    up_to: Bound = _HIGHEST
    codes: np.ndarray | None = None  # The codes that reach the node, in ascending order.
    # For each of `codes`: whether it had a position at every split on the way. The rest are printed as "other".
    is_listed: np.ndarray | None = None

    def describe(self, schema: Schema, level_names: LevelNames, max_levels: int | None = None) -> str:
        """The condition as text. "or missing" is added only for a column that had missing values at fit."""
        feature = schema.feature(self.feature)
        column = feature.column
        is_period = feature.part in CALENDAR_PARTS
        name = one_line(schema.name_of(feature.source) if is_period else feature.name)
        or_missing = " or missing" if self.allows_missing and self.feature in schema.with_missing else ""
        or_other = ""
        listed = None
        if self.codes is not None and self.is_listed is not None:
            listed = self.codes[self.is_listed & (self.codes != MISSING)]
            others = self.codes[~self.is_listed]
            or_other = " or other" if others.max(initial=0) >= (RARE if column.is_pooled else FIRST_LEVEL) else ""
        if self.above.threshold >= self.up_to.threshold or (listed is not None and not len(listed)):
            return f"{name} is missing{or_other}"
        is_any_text = column.levels == () and self.feature in extracted_columns(schema)
        if is_any_text or (self.codes is None and (self.above, self.up_to) == (_LOWEST, _HIGHEST)):
            return f"{name} is not missing"
        if is_period:
            text = f"{name} is {describe_period(feature, self.above.threshold, self.up_to.threshold)}"
        elif column.levels is not None or column.kind == Kind.BOOLEAN:
            levels = self._levels(column, level_names[self.feature], listed)
            is_range = column.is_ordered and len(levels) > _MAX_LISTED_IN_ORDER
            text = self._describe_range(name, levels) if is_range else _describe_levels(name, levels, max_levels)
        else:
            digits = _MIN_SCORE_DIGITS if feature.part == Part.SCORE else _MIN_DIGITS
            above, up_to = (
                format_threshold(*bound, column, digits) if math.isfinite(bound.threshold) else ""
                for bound in (self.above, self.up_to)
            )
            if feature.part == Part.NUMBER:
                above, up_to = with_thousands(above), with_thousands(up_to)
            if above and up_to:
                text = f"{above} < {name} <= {up_to}"
            else:
                text = f"{name} > {above}" if above else f"{name} <= {up_to}"
        return text + or_other + or_missing

    def _describe_range(self, name: str, levels: list[str]) -> str:
        if self.above == _LOWEST:
            return f"{name} <= {levels[-1]}"
        return f"{name} >= {levels[0]}" if self.up_to == _HIGHEST else f"{levels[0]} <= {name} <= {levels[-1]}"

    def _levels(self, column: Column, names: np.ndarray, listed: np.ndarray | None) -> list[str]:
        """The names of the levels that meet the condition. `listed` holds their codes, or is None for a range."""
        if listed is None:
            first, stop = (int(min(max(bound.threshold + 1, 0), len(names))) for bound in (self.above, self.up_to))
            return list(filter(None, names[first:stop]))
        rare = ["<rare>"] if listed[0] == RARE and column.is_pooled else []
        return names[listed[listed != RARE] - FIRST_LEVEL].tolist() + rare


def _describe_levels(name: str, levels: list[str], max_levels: int | None) -> str:
    if max_levels is not None:  # For a label, whose lines must not break inside a level.
        levels = [shorten(level, 30).replace(" ", "\N{NO-BREAK SPACE}") for level in levels]
    if len(levels) == 1:
        return f"{name} = {levels[0]}"
    if max_levels is not None and len(levels) > max_levels + 1:
        levels = [*levels[:max_levels], f"+{len(levels) - max_levels}\N{NO-BREAK SPACE}more"]
    return f"{name} in {{{', '.join(levels)}}}"


def condition_of(tree: Tree, schema: Schema, node: int, is_left: bool, earlier: dict[int, Condition]) -> Condition:
    """The condition for reaching one child of a node, merged with `earlier`: the conditions above it, by feature."""
    split = split_of(tree, schema, node)
    feature = split.feature
    outer = earlier.get(feature, Condition(feature, True))
    if split.positions is None:
        bound = Bound(split.cut, int(tree.precisions[node]) if math.isfinite(split.cut) else 0)
        above, up_to = (outer.above, min(outer.up_to, bound)) if is_left else (max(outer.above, bound), outer.up_to)
        return Condition(feature, outer.allows_missing and split.missing_left == is_left, above, up_to)
    codes = np.arange(split.learned.n_codes, dtype=np.int32) if outer.codes is None else outer.codes
    goes_left, has_position = split.route(codes)
    reaches = goes_left == is_left
    is_listed = has_position if outer.is_listed is None else has_position & outer.is_listed
    return Condition(feature, MISSING in codes[reaches][:1], codes=codes[reaches], is_listed=is_listed[reaches])
