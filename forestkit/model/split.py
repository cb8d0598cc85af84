"""A split as data. Printed rules, plots, SQL and Treelite are all made from this one description."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from forestkit.data.columns.codes import FIRST_LEVEL
from forestkit.data.columns.column import Column
from forestkit.data.columns.decoding import decode
from forestkit.data.columns.schema import Schema
from forestkit.data.tables.cells import Kind
from forestkit.model.trees.nodes import goes_left, sends_missing_left, tested_feature
from forestkit.model.trees.tree import Tree


@dataclass(frozen=True, repr=False, eq=False)
class Split:
    """How a node sends rows to its children, in the values of the feature that it tests.

    That is the `column` itself, or something that was extracted from it, and `feature_name` says which. `feature` is
    its position: extracted features follow the columns. A split has either a `threshold`, or `left_levels` and
    `right_levels`.
    """

    feature: int
    schema: Schema
    cut: float  # In the units of the matrix or, with `positions`, in positions.
    test: int  # As in a node.
    positions: np.ndarray | None  # For an unordered category: the CATEGORY_POSITION records of its order.

    @property
    def column(self) -> Hashable:
        """The column's label, or its position if it has none."""
        source = self.schema.feature(self.feature).source
        return source if self.schema.labels is None else self.schema.labels[source]

    @property
    def feature_name(self) -> str:
        """The column's name, or one such as "weekday of sold" or "number in area"."""
        return self.schema.feature(self.feature).name

    @property
    def learned(self) -> Column:
        return self.schema.feature_columns[self.feature]

    @property
    def has_levels(self) -> bool:
        return self.learned.levels is not None or self.learned.kind == Kind.BOOLEAN

    @property
    def threshold(self) -> Any:
        """Values up to this go left. It is exact. If only missing values are split off, it is plus or minus inf."""
        if self.has_levels:
            return None
        if self.learned.kind == Kind.NUMBER or math.isinf(self.cut):
            return self.cut
        return decode(self.learned, np.array([self.cut]))[0]

    @property
    def left_levels(self) -> list[Any] | None:
        """The known levels that go left, for a category or a boolean."""
        return decode(self.learned, self.codes_on(left=True)).tolist() if self.has_levels else None

    @property
    def right_levels(self) -> list[Any] | None:
        """The known levels that go right."""
        return decode(self.learned, self.codes_on(left=False)).tolist() if self.has_levels else None

    @property
    def missing_left(self) -> bool:
        """Whether missing values go left."""
        if self.learned.levels is None:
            return sends_missing_left(self.test)
        return bool(self.route(np.array([self.learned.null_code]))[0][0])

    @property
    def unknown_left(self) -> bool | None:
        """Whether a category's new and pooled levels go left. None for any other column."""
        return None if self.learned.levels is None else bool(self.route(np.array([self.learned.new_code]))[0][0])

    def route(self, encoded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For cells of the matrix: whether each goes left, and whether that is by its value and not by default."""
        values = encoded
        if (levels := self.positions) is not None:
            codes = encoded.astype(np.int32, copy=False)
            # In an order that has every code, a code is its own index. A search would copy the order's codes.
            is_whole = len(levels) == self.learned.n_codes
            found = levels.take(codes if is_whole else np.searchsorted(levels["code"], codes).clip(max=len(levels) - 1))
            values = np.where(found["code"] == codes, found["position"], np.nan)
        return goes_left(self.test, self.cut, values), ~np.isnan(values)

    def codes_on(self, left: bool) -> np.ndarray:
        codes, is_left = self._codes
        return codes[is_left == left]

    @cached_property
    def _codes(self) -> tuple[np.ndarray, np.ndarray]:
        """The entry in the matrix of each known level, and whether it goes left."""
        codes = level_codes(self.learned)
        assert codes is not None
        return codes, self.route(codes)[0]

    def __repr__(self) -> str:
        names = ["left_levels", "right_levels", "missing_left", "unknown_left"]
        tested = ["column"] if self.feature < len(self.schema.columns) else ["column", "feature_name"]
        shown = [*tested, *(names if self.has_levels else ["threshold", "missing_left"])]
        return f"Split({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"


def level_codes(column: Column) -> np.ndarray | None:
    """The entry in the matrix of each known level of a category or a boolean. None for any other column."""
    if column.levels is None:
        return np.arange(2.0) if column.kind == Kind.BOOLEAN else None
    return np.arange(float(len(column.levels))) + (FIRST_LEVEL if column.n_codes else 0)


def split_of(tree: Tree, schema: Schema, node: int) -> Split:
    cut, test, _ = tree.nodes[node].tolist()
    feature = tested_feature(test)
    if feature < tree.meta.n_features:
        return Split(feature, schema, cut, test, None)
    feature, positions = tree.category_order(feature - tree.meta.n_features)
    return Split(feature, schema, cut, test, positions)
