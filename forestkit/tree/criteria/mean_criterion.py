"""Criteria whose nodes predict a mean. Their channels are the weight and each output's residuals.

Residuals are taken from the node's own mean, which keeps their precision at any offset of the targets.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, offset, working_array
from forestkit.compiled.jit import generic, helper
from forestkit.compiled.vectors import (
    LANES,
    Vector,
    add_where,
    highest,
    lanes_below,
    load,
    lowest,
    scatter_add,
    select,
    splat,
    store,
    total,
    unzip,
)
from forestkit.tree.criteria.protocol import (
    FIRST_CHANNEL,
    Criterion,
    LeftSums,
    NodeStats,
    channel_of,
    key_of,
    weight_beyond,
)
from forestkit.tree.rows import Rows, output_count, padded, targets_of
from forestkit.tree.targets import Targets

WEIGHT = FIRST_CHANNEL
FIRST_RESIDUAL = FIRST_CHANNEL + 1


@generic
def mean_gains(criterion: Criterion, node: NodeStats, output: int, weight: Vector, residual: Vector) -> Vector:
    """The gains of cuts with this weight and this sum of residuals on the left. It must be convex in the two."""
    raise NotImplementedError


@helper
def summarize_means(self: Criterion, rows: Rows, n: int, values: Floats) -> NodeStats:
    """The summary under squared error."""
    weight = 0.0
    loss = 0.0
    is_pure = True
    if n == 1:  # As half of a full tree's nodes are.
        for output in range(output_count(self.n_outputs)):
            values[output] = targets_of(rows, output)[0]
        return NodeStats(n, rows.weights[0], loss, is_pure, loss, FIRST_RESIDUAL + output_count(self.n_outputs))
    for output in range(output_count(self.n_outputs)):
        targets = targets_of(rows, output)
        residuals = offset(self.residuals, output * self.stride)
        origin = targets[0]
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
        least = lowest(low)
        most = highest(high)
        is_pure &= least == most
        # One division of a sum: on whole numbers the result does not depend on the order of the rows.
        values[output] = select(least == most, origin, (origin * weight + delta_sum) / weight)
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
        self.lowest[output] = least - shift
        self.highest[output] = most - shift
    self.totals[WEIGHT] = weight
    return NodeStats(n, weight, loss, is_pure, loss, FIRST_RESIDUAL + output_count(self.n_outputs))


@helper
def add_residuals(self: Criterion, sums: LeftSums, column: int, row: int) -> None:
    sums.cells[WEIGHT * sums.stride + column] += self.weights[row]
    for output in range(output_count(self.n_outputs)):
        sums.cells[(FIRST_RESIDUAL + output) * sums.stride + column] += self.residuals[output * self.stride + row]


@helper
def total_gains(self: Criterion, node: NodeStats, sums: LeftSums) -> Vector:
    weight = channel_of(sums, WEIGHT)
    gains = mean_gains(self, node, 0, weight, channel_of(sums, FIRST_RESIDUAL))
    for output in range(1, output_count(self.n_outputs)):
        gains += mean_gains(self, node, output, weight, channel_of(sums, FIRST_RESIDUAL + output))
    return gains


class MeanCriterion(NamedTuple):
    weights: Floats
    totals: Floats
    residuals: Floats  # Times the weight; one output after another, each `stride` long.
    means: Floats
    lowest: Floats  # The extremes of each output's residuals.
    highest: Floats
    stride: int
    n_outputs: int | None

    @staticmethod
    def abstract_methods() -> list[str]:
        return ["mean_gains"]

    @classmethod
    def allocate(cls, targets: Targets) -> Self:
        n_outputs = targets.n_outputs
        stride = padded(targets.n_rows)
        per_row = working_array(stride), np.zeros(FIRST_RESIDUAL + n_outputs), working_array(n_outputs * stride)
        per_output = np.empty(n_outputs), np.empty(n_outputs), np.empty(n_outputs)
        return cls(*per_row, *per_output, stride, None if n_outputs == 1 else n_outputs)

    def summarize(self, rows: Rows, n: int, values: Floats) -> NodeStats:
        return summarize_means(self, rows, n, values)

    def add_row(self, sums: LeftSums, column: int, row: int) -> None:
        add_residuals(self, sums, column, row)

    def fill_histogram(self, node: NodeStats, columns: Ints, sums: LeftSums, workspace: Floats) -> None:
        """Two channels at a time, which lie side by side in the room and so take one addition."""
        for pair in range((output_count(self.n_outputs) + 2) >> 1):
            channel = min(WEIGHT + 2 * pair, FIRST_RESIDUAL + output_count(self.n_outputs) - 2)
            second = offset(self.residuals, (channel + 1 - FIRST_RESIDUAL) * self.stride)
            first = self.weights if pair == 0 else offset(self.residuals, (channel - FIRST_RESIDUAL) * self.stride)
            for start in range(0, node.n, LANES):
                scatter_add(workspace, columns, start, (first, second))
            for column in range(0, sums.stride, LANES):
                firsts, seconds = unzip(load(workspace, 2 * column), load(workspace, 2 * column + LANES))
                store(sums.cells, channel * sums.stride + column, firsts)
                store(sums.cells, (channel + 1) * sums.stride + column, seconds)
                store(workspace, 2 * column, 0.0)
                store(workspace, 2 * column + LANES, 0.0)

    def cut_gains(self, node: NodeStats, sums: LeftSums) -> Vector:
        return total_gains(self, node, sums)

    def max_channels(self) -> int:
        return len(self.totals)

    def sum_lanes(self, node: NodeStats, keys: Any, ends: Vector, sums: LeftSums) -> None:
        for output in range(output_count(self.n_outputs)):
            residuals = offset(self.residuals, output * self.stride)
            # Two rows at a time, in separate sums, so that an addition need not wait for the one before.
            even_weight = odd_weight = even_residual = odd_residual = splat(0.0)
            for row in range(0, node.n, 2):
                even, odd = key_of(keys, row) < ends, key_of(keys, row + 1) < ends
                even_weight = add_where(even, even_weight, self.weights[row])
                odd_weight = add_where(odd, odd_weight, self.weights[row + 1])
                even_residual = add_where(even, even_residual, residuals[row])
                odd_residual = add_where(odd, odd_residual, residuals[row + 1])
            store(sums.cells, WEIGHT * sums.stride, even_weight + odd_weight)
            store(sums.cells, (FIRST_RESIDUAL + output) * sums.stride, even_residual + odd_residual)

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

        So the path from one cut to the next stays in a parallelogram, where a convex gain peaks at a corner.
        """
        first_weight = channel_of(before, WEIGHT)
        last_weight = channel_of(after, WEIGHT)
        bounds = splat(0.0)
        for output in range(output_count(self.n_outputs)):
            first = channel_of(before, FIRST_RESIDUAL + output)
            last = channel_of(after, FIRST_RESIDUAL + output)
            low, high = self.lowest[output], self.highest[output]
            rising = (last - first - low * (last_weight - first_weight)) * (1 / max(high - low, 1e-300))
            corners = max(
                mean_gains(self, node, output, first_weight + rising, first + high * rising),
                mean_gains(self, node, output, max(last_weight - rising, first_weight), last - high * rising),
            )
            ends = max(
                mean_gains(self, node, output, first_weight, first), mean_gains(self, node, output, last_weight, last)
            )
            bounds += max(corners, ends)
        return bounds

    def left_weights(self, node: NodeStats, sums: LeftSums) -> Vector:
        return channel_of(sums, WEIGHT)

    def side_values(self, node: NodeStats, sums: LeftSums) -> tuple[Vector, Vector]:
        weight = channel_of(sums, WEIGHT)
        residual = channel_of(sums, FIRST_RESIDUAL)
        return self.means[0] + residual / weight, self.means[0] - residual / weight_beyond(node, weight)
