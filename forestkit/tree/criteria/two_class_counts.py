"""Gini impurity on two classes, in a fit without weights. It is `SquaredError` on 0 and 1, with sums of integers.

A row then weighs as much as it was drawn, so one integer addition serves both channels.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, Longs, viewed_as, working_array
from forestkit.compiled.jit import helper
from forestkit.compiled.masked import add_below
from forestkit.compiled.vectors import (
    LANES,
    Vector,
    convert,
    lanes_below,
    load,
    scatter_add,
    select,
    store,
    total,
    zeros_like,
)
from forestkit.tree.criteria.protocol import (
    FIRST_CHANNEL,
    LeftSums,
    NodeStats,
    channel_of,
    key_of,
    right_weight_of,
    store_pairs,
)
from forestkit.tree.rows import Rows, padded
from forestkit.tree.targets import Targets

WEIGHT = FIRST_CHANNEL  # The channel of the rows' weights.
SECOND = FIRST_CHANNEL + 1  # The channel of the second class's weight.

_HALF_BITS = 15  # In a node whose weight has at most this many bits, both sums fit one int32.


@helper
def _gains(self: Any, node: NodeStats, weight: Vector, second: Vector) -> Vector:
    """The gains of `SquaredError`, for cuts with these sums on the left."""
    excess = second * node.weight - weight * self.totals[SECOND]  # The residuals' sum times the node's weight.
    return excess * excess / (weight * right_weight_of(node, weight) * node.weight)


@helper
def _sum_below(amounts: Ints, n: int, keys: Any, ends: Vector) -> Vector:
    even = odd = zeros_like(amounts)  # Separate sums, so that an addition need not wait for the one before.
    for row in range(0, n, 2):
        even = add_below(key_of(keys, row), ends, even, amounts[row])
        odd = add_below(key_of(keys, row + 1), ends, odd, amounts[row + 1])
    return even + odd


class TwoClassCounts(NamedTuple):
    weights: Ints
    totals: Floats
    seconds: Ints  # By row: its weight if it is of the second class, and otherwise 0.
    halves: Ints  # By row: `weights` in the low _HALF_BITS, and `seconds` above them.
    pairs: Longs  # By row: `weights` in the low 32 bits, and `seconds` above them.
    n_outputs: None

    @classmethod
    def allocate(cls, targets: Targets, max_rows: int) -> Self:
        n = padded(max_rows)
        weights, seconds, halves = (working_array(n, np.int32) for _ in range(3))
        return cls(weights, np.zeros(SECOND + 1), seconds, halves, working_array(n, np.int64), None)

    def max_channels(self) -> int:
        return len(self.totals)

    def summarize(self, rows: Rows, n: int, values: Floats) -> NodeStats:
        weight_sums = second_sums = zeros_like(self.weights)
        for start in range(0, n + 1, LANES):
            weights = select(lanes_below(start, n), load(rows.weights, start), 0)
            seconds = weights & (0 - load(rows.targets, start))
            store(self.weights, start, weights)
            store(self.seconds, start, seconds)
            store(self.halves, start, weights | seconds << _HALF_BITS)
            store(self.pairs, start, convert(weights, np.int64) | convert(seconds, np.int64) << 32)
            weight_sums += weights
            second_sums += seconds
        weight = self.totals[WEIGHT] = np.float64(total(weight_sums))
        second = self.totals[SECOND] = np.float64(total(second_sums))
        values[0] = second / weight
        loss = values[0] * (weight - second)
        return NodeStats(n, weight, loss, loss == 0, loss, SECOND + 1)

    def add_row(self, sums: LeftSums, column: int, row: int) -> None:
        sums.cells[WEIGHT * sums.stride + column] += self.weights[row]
        sums.cells[SECOND * sums.stride + column] += self.seconds[row]

    def fill_histogram(self, node: NodeStats, columns: Ints, sums: LeftSums, workspace: Ints) -> None:
        for start in range(0, node.n, LANES):
            scatter_add(viewed_as(workspace, np.int64), columns, start, (self.pairs,))
        store_pairs(workspace, sums, WEIGHT)

    def sum_lanes(self, node: NodeStats, keys: Any, ends: Vector, sums: LeftSums) -> None:
        if node.weight < 1 << _HALF_BITS:
            both = _sum_below(self.halves, node.n, keys, ends)
            weight, second = both & (1 << _HALF_BITS) - 1, both >> _HALF_BITS
        else:
            weight, second = _sum_below(self.weights, node.n, keys, ends), _sum_below(self.seconds, node.n, keys, ends)
        store(sums.cells, WEIGHT * sums.stride, weight)
        store(sums.cells, SECOND * sums.stride, second)

    def sum_one_cut(self, node: NodeStats, keys: Ints, end: int, sums: LeftSums) -> None:
        weight = second = zeros_like(self.weights)
        for start in range(0, node.n, LANES):
            is_left = load(keys, start) < end
            weight += select(is_left, load(self.weights, start), 0)
            second += select(is_left, load(self.seconds, start), 0)
        store(sums.cells, WEIGHT * sums.stride, total(weight))
        store(sums.cells, SECOND * sums.stride, total(second))

    def cut_gains(self, node: NodeStats, sums: LeftSums) -> Vector:
        return _gains(self, node, channel_of(sums, WEIGHT), channel_of(sums, SECOND))

    def gain_bounds(self, node: NodeStats, before: LeftSums, after: LeftSums) -> Vector:
        """The gain peaks where all the rows of one class have gone left, and none of the other."""
        first_weight, last_weight = channel_of(before, WEIGHT), channel_of(after, WEIGHT)
        first, last = channel_of(before, SECOND), channel_of(after, SECOND)
        return max(
            _gains(self, node, first_weight + (last - first), last),
            _gains(self, node, last_weight - (last - first), first),
        )

    def left_weights(self, node: NodeStats, sums: LeftSums) -> Vector:
        return channel_of(sums, WEIGHT)

    def side_values(self, node: NodeStats, sums: LeftSums) -> tuple[Vector, Vector]:
        weight, second = channel_of(sums, WEIGHT), channel_of(sums, SECOND)
        return second / weight, (self.totals[SECOND] - second) / right_weight_of(node, weight)
