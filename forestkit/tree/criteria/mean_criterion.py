"""Criteria whose nodes predict a mean. Their channels are the weight and each output's residuals.

Residuals are taken from the node's own mean, so they stay precise however far the targets are from zero.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, offset, working_array
from forestkit.compiled.jit import generic, helper
from forestkit.compiled.masked import add_below, add_where
from forestkit.compiled.vectors import (
    LANES,
    Vector,
    highest,
    lanes_below,
    load,
    lowest,
    scatter_add,
    select,
    splat,
    store,
    total,
)
from forestkit.tree.criteria.protocol import (
    FIRST_CHANNEL,
    Criterion,
    LeftSums,
    NodeStats,
    channel_of,
    key_of,
    right_weight_of,
    store_pairs,
)
from forestkit.tree.rows import Rows, output_count, padded, targets_of
from forestkit.tree.targets import Targets

WEIGHT = FIRST_CHANNEL  # The channel of the rows' weights.
FIRST_RESIDUAL = FIRST_CHANNEL + 1  # Output i has its weighted residuals in channel FIRST_RESIDUAL + i.

_TINY = 1e-300  # Avoids a division by zero for an output that is constant in the node.


@generic
def mean_gains(criterion: Criterion, node: NodeStats, output: int, weight: Vector, residual: Vector) -> Vector:
    """One output's gains for cuts with this weight and this sum of residuals on the left.

    The gain must be convex in (weight, residual), which `gain_bounds` relies on.
    """
    raise NotImplementedError


@helper
def summarize_means(self: Criterion, rows: Rows, n: int, values: Floats) -> NodeStats:
    """`summarize` with squared error as the loss. Other criteria call this first, and then replace the loss."""
    weight = 0.0
    loss = 0.0
    is_pure = True
    if n == 1:  # A shortcut for half of the nodes of a fully grown tree.
        for output in range(output_count(self.n_outputs)):
            values[output] = targets_of(rows, output)[0]
        return NodeStats(n, rows.weights[0], loss, is_pure, loss, FIRST_RESIDUAL + output_count(self.n_outputs))
    for output in range(output_count(self.n_outputs)):
        targets = targets_of(rows, output)
        residuals = offset(self.residuals, output * self.stride)
        origin = targets[0]  # Sum differences from one target: they are small, and exactly zero in a pure node.
        weights = splat(0.0)
        deltas = splat(0.0)
        low = splat(0.0)
        high = splat(0.0)
        for start in range(0, n, LANES):
            inside = lanes_below(start, n)
            row_weights = select(inside, load(rows.weights, start), 0.0)
            delta = select(inside, load(targets, start) - origin, 0.0)
            store(self.weights, start, row_weights)
            weights = weights + row_weights
            deltas = deltas + row_weights * delta
            low, high = min(low, delta), max(high, delta)
        weight = total(weights)
        delta_sum = total(deltas)
        min_delta = lowest(low)
        max_delta = highest(high)
        is_pure &= min_delta == max_delta
        # One division of a sum: on whole numbers the result does not depend on the order of the rows.
        values[output] = select(min_delta == max_delta, origin, (origin * weight + delta_sum) / weight)
        if is_pure and self.n_outputs is None:
            break

        shift = delta_sum / weight
        squares = splat(0.0)
        for start in range(0, n, LANES):
            deviation = select(lanes_below(start, n), load(targets, start) - origin - shift, 0.0)
            weighted = load(self.weights, start) * deviation
            store(residuals, start, weighted)
            squares += weighted * deviation
        loss += total(squares)
        residuals[n] = self.weights[n] = 0.0
        self.means[output] = values[output]
        self.min_residuals[output] = min_delta - shift
        self.max_residuals[output] = max_delta - shift
    self.totals[WEIGHT] = weight
    return NodeStats(n, weight, loss, is_pure, loss, FIRST_RESIDUAL + output_count(self.n_outputs))


@helper
def add_residuals(self: Criterion, sums: LeftSums, column: int, row: int) -> None:
    """`add_row` for a criterion that has the arrays of `MeanCriterion`."""
    sums.cells[WEIGHT * sums.stride + column] += self.weights[row]
    for output in range(output_count(self.n_outputs)):
        sums.cells[(FIRST_RESIDUAL + output) * sums.stride + column] += self.residuals[output * self.stride + row]


@helper
def total_gains(self: Criterion, node: NodeStats, sums: LeftSums) -> Vector:
    """The sum of `mean_gains` over the outputs."""
    weight = channel_of(sums, WEIGHT)
    gains = mean_gains(self, node, 0, weight, channel_of(sums, FIRST_RESIDUAL))
    for output in range(1, output_count(self.n_outputs)):
        gains += mean_gains(self, node, output, weight, channel_of(sums, FIRST_RESIDUAL + output))
    return gains


@helper
def _amounts_of(self: Criterion, channel: int) -> Floats:
    """What each row adds to a channel."""
    return self.weights if channel == WEIGHT else offset(self.residuals, (channel - FIRST_RESIDUAL) * self.stride)


@helper
def _sum_four_channels(self: Criterion, node: NodeStats, keys: Any, ends: Vector, sums: LeftSums, first: int) -> None:
    """`sum_lanes` for the channels from `first`, which share each comparison. The last channel may be repeated."""
    last = node.n_channels - 1
    channels = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
    amounts_a, amounts_b = _amounts_of(self, channels[0]), _amounts_of(self, channels[1])
    amounts_c, amounts_d = _amounts_of(self, channels[2]), _amounts_of(self, channels[3])
    a = b = c = d = splat(0.0)
    for row in range(node.n):
        key = key_of(keys, row)
        a, b = add_below(key, ends, a, amounts_a[row]), add_below(key, ends, b, amounts_b[row])
        c, d = add_below(key, ends, c, amounts_c[row]), add_below(key, ends, d, amounts_d[row])
    store(sums.cells, channels[0] * sums.stride, a)
    store(sums.cells, channels[1] * sums.stride, b)
    store(sums.cells, channels[2] * sums.stride, c)
    store(sums.cells, channels[3] * sums.stride, d)


class MeanCriterion(NamedTuple):
    weights: Floats
    totals: Floats  # Zero in the residuals' channels, since residuals from the mean cancel.
    residuals: Floats  # (n_outputs, stride): each row's residual times its weight.
    means: Floats  # By output.
    min_residuals: Floats  # By output, not weighted.
    max_residuals: Floats  # By output, not weighted.
    stride: int
    n_outputs: int | None

    @staticmethod
    def abstract_methods() -> list[str]:
        return ["mean_gains"]

    @classmethod
    def allocate(cls, targets: Targets, max_rows: int) -> Self:
        n_outputs = targets.n_outputs
        stride = padded(max_rows)
        return cls(
            weights=working_array(stride),
            totals=np.zeros(FIRST_RESIDUAL + n_outputs),
            residuals=working_array(n_outputs * stride),
            means=np.empty(n_outputs),
            min_residuals=np.empty(n_outputs),
            max_residuals=np.empty(n_outputs),
            stride=stride,
            n_outputs=None if n_outputs == 1 else n_outputs,
        )

    def summarize(self, rows: Rows, n: int, values: Floats) -> NodeStats:
        return summarize_means(self, rows, n, values)

    def add_row(self, sums: LeftSums, column: int, row: int) -> None:
        add_residuals(self, sums, column, row)

    def fill_histogram(self, node: NodeStats, columns: Ints, sums: LeftSums, workspace: Floats) -> None:
        """Fill two channels at a time. They are interleaved in `workspace`, so one addition serves both."""
        for pair in range((output_count(self.n_outputs) + 2) >> 1):
            # With an odd number of channels, the last pair overlaps the pair before it.
            channel = min(WEIGHT + 2 * pair, FIRST_RESIDUAL + output_count(self.n_outputs) - 2)
            first, second = _amounts_of(self, channel), _amounts_of(self, channel + 1)
            for start in range(0, node.n, LANES):
                scatter_add(workspace, columns, start, (first, second))
            store_pairs(workspace, sums, channel)

    def cut_gains(self, node: NodeStats, sums: LeftSums) -> Vector:
        return total_gains(self, node, sums)

    def max_channels(self) -> int:
        return len(self.totals)

    def sum_lanes(self, node: NodeStats, keys: Any, ends: Vector, sums: LeftSums) -> None:
        if self.n_outputs is not None:
            for first in range(WEIGHT, node.n_channels, 4):
                _sum_four_channels(self, node, keys, ends, sums, first)
            return
        # Two rows at a time, in separate sums, so that an addition need not wait for the one before.
        even_weight = odd_weight = even_residual = odd_residual = splat(0.0)
        for row in range(0, node.n, 2):
            even, odd = key_of(keys, row), key_of(keys, row + 1)
            even_weight = add_below(even, ends, even_weight, self.weights[row])
            odd_weight = add_below(odd, ends, odd_weight, self.weights[row + 1])
            even_residual = add_below(even, ends, even_residual, self.residuals[row])
            odd_residual = add_below(odd, ends, odd_residual, self.residuals[row + 1])
        store(sums.cells, WEIGHT * sums.stride, even_weight + odd_weight)
        store(sums.cells, FIRST_RESIDUAL * sums.stride, even_residual + odd_residual)

    def sum_one_cut(self, node: NodeStats, keys: Ints, end: int, sums: LeftSums) -> None:
        for output in range(output_count(self.n_outputs)):
            residuals = offset(self.residuals, output * self.stride)
            weight = splat(0.0)
            residual = splat(0.0)
            for start in range(0, node.n, LANES):
                is_left = load(keys, start) < end
                weight = add_where(is_left, weight, load(self.weights, start))
                residual = add_where(is_left, residual, load(residuals, start))
            store(sums.cells, WEIGHT * sums.stride, total(weight))
            store(sums.cells, (FIRST_RESIDUAL + output) * sums.stride, total(residual))

    def gain_bounds(self, node: NodeStats, before: LeftSums, after: LeftSums) -> Vector:
        """Each row moves the point (weight, residual) along a slope between the lowest and the highest residual.

        So the path from one cut to the next stays in a parallelogram, where a convex gain peaks at a corner. That
        corner is not one of the cuts, since a side that takes the rows at its own extreme only gains.
        """
        first_weight = channel_of(before, WEIGHT)
        last_weight = channel_of(after, WEIGHT)
        bounds = splat(0.0)
        for output in range(output_count(self.n_outputs)):
            first = channel_of(before, FIRST_RESIDUAL + output)
            last = channel_of(after, FIRST_RESIDUAL + output)
            low, high = self.min_residuals[output], self.max_residuals[output]
            # The weight that would have the highest residual if every row had either the lowest or the highest.
            rising = (last - first - low * (last_weight - first_weight)) * (1 / max(high - low, _TINY))
            bounds += max(
                mean_gains(self, node, output, first_weight + rising, first + high * rising),
                mean_gains(self, node, output, max(last_weight - rising, first_weight), last - high * rising),
            )
        return bounds

    def left_weights(self, node: NodeStats, sums: LeftSums) -> Vector:
        return channel_of(sums, WEIGHT)

    def side_values(self, node: NodeStats, sums: LeftSums) -> tuple[Vector, Vector]:
        weight = channel_of(sums, WEIGHT)
        residual = channel_of(sums, FIRST_RESIDUAL)
        return self.means[0] + residual / weight, self.means[0] - residual / right_weight_of(node, weight)
