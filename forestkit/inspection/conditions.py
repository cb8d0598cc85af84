"""What must hold of one column for a row to reach a node."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from forestkit.data.cells import Kind
from forestkit.data.codes import FIRST_LEVEL, MISSING, RARE
from forestkit.data.columns import Column
from forestkit.data.schema import Schema
from forestkit.inspection.formats import format_level, format_threshold, one_line, shorten
from forestkit.tree.nodes import Tree


class Bound(NamedTuple):
    threshold: float
    precision: int = 0


_LOWEST, _HIGHEST = Bound(-math.inf), Bound(math.inf)
_FEWEST_DIGITS = 6
_MOST_LISTED_IN_ORDER = 2  # More levels of an ordered category are given as a range.


@dataclass(frozen=True)
class Condition:
    feature: int
    allows_missing: bool
    above: Bound = _LOWEST
    up_to: Bound = _HIGHEST
    codes: frozenset[int] | None = None  # For a column that is split by subsets.
    other_codes: frozenset[int] = frozenset()  # They come here too, though no training row at the split had them.

    def __and__(self, deeper: "Condition") -> "Condition":
        codes, others = None, self.other_codes
        if self.codes is not None and deeper.codes is not None:
            codes = self.codes & deeper.codes
            others = ((self.codes | others) & (deeper.codes | deeper.other_codes)) - codes
        above, up_to = max(self.above, deeper.above), min(self.up_to, deeper.up_to)
        return Condition(self.feature, self.allows_missing and deeper.allows_missing, above, up_to, codes, others)

    def describe(self, schema: Schema, most_levels: int | None = None) -> str:
        """Where missing values go is said only of columns that had any."""
        column, name = schema.columns[self.feature], one_line(schema.name_of(self.feature))
        or_missing = self.allows_missing and self.feature in schema.with_missing
        or_other = " or other" * bool(self.other_codes - (set() if column.is_pooled else {RARE}))
        if self.above.threshold >= self.up_to.threshold or self.codes == frozenset():
            return f"{name} is missing{or_other}"
        if self.codes is None and (self.above, self.up_to) == (_LOWEST, _HIGHEST):
            return f"{name} is not missing"
        if column.levels is not None or column.kind == Kind.BOOLEAN:
            levels = self._levels(column)
            is_range = column.is_ordered and len(levels) > _MOST_LISTED_IN_ORDER
            text = self._describe_range(name, levels) if is_range else _describe_levels(name, levels, most_levels)
        else:
            above, up_to = (
                format_threshold(*bound, column, _FEWEST_DIGITS) if math.isfinite(bound.threshold) else ""
                for bound in (self.above, self.up_to)
            )
            text = (
                f"{above} < {name} <= {up_to}"
                if above and up_to
                else f"{name} > {above}"
                if above
                else f"{name} <= {up_to}"
            )
        return text + or_other + " or missing" * or_missing

    def _describe_range(self, name: str, levels: list[str]) -> str:
        if self.above == _LOWEST:
            return f"{name} <= {levels[-1]}"
        return f"{name} >= {levels[0]}" if self.up_to == _HIGHEST else f"{levels[0]} <= {name} <= {levels[-1]}"

    def _levels(self, column: Column) -> list[str]:
        levels = (0.0, 1.0) if column.levels is None else column.levels
        if self.codes is None:
            inside = (level for i, level in enumerate(levels) if self.above.threshold < i <= self.up_to.threshold)
            return [format_level(level, column) for level in inside if level not in column.unused_levels]
        named = [format_level(levels[code - FIRST_LEVEL], column) for code in sorted(self.codes - {RARE})]
        return named + ["<rare>"] * (RARE in self.codes and column.is_pooled)


def _describe_levels(name: str, levels: list[str], most_levels: int | None) -> str:
    if most_levels is not None:  # For a label, whose lines must not break inside a level.
        levels = [shorten(level, 30).replace(" ", "\N{NO-BREAK SPACE}") for level in levels]
    if len(levels) == 1:
        return f"{name} = {levels[0]}"
    if most_levels is not None and len(levels) > most_levels + 1:
        levels = [*levels[:most_levels], f"+{len(levels) - most_levels}\N{NO-BREAK SPACE}more"]
    return f"{name} in {{{', '.join(levels)}}}"


def condition_of(tree: Tree, schema: Schema, split: int, is_left: bool) -> Condition:
    threshold, test, _ = tree.nodes[split].tolist()
    feature, takes_missing = test >> 1, bool(test & 1) == is_left
    if feature < tree.layout.n_features:
        bound = Bound(threshold, int(tree.precisions[split]) if math.isfinite(threshold) else 0)
        return (
            Condition(feature, takes_missing, up_to=bound)
            if is_left
            else Condition(feature, takes_missing, above=bound)
        )
    start, size, feature = tree.orderings[feature - tree.layout.n_features].tolist()
    placements = tree.placements[start : start + size]
    placements = placements[~np.isnan(placements["position"])]
    codes = frozenset(placements["code"][(placements["position"] <= threshold) == is_left].tolist())
    unplaced = frozenset(range(schema.columns[feature].n_codes) if takes_missing else ()).difference(
        placements["code"].tolist()
    )
    return Condition(feature, MISSING in codes | unplaced, codes=codes - {MISSING}, other_codes=unplaced - {MISSING})
