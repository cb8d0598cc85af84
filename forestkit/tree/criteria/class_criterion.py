"""Criteria whose nodes predict class shares. Each class that is present in the node has a channel for its weight.

A side's loss follows from its weight and one number into which its class weights are folded. With one output the
rows are in the order of their classes, which a split keeps.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, offset, working_array
from forestkit.compiled.jit import as_int, generic, helper
from forestkit.compiled.vectors import LANES, Vector, add_where, bits_of, load, scatter_add, select, splat, store, total
from forestkit.tree.criteria.protocol import (
    FIRST_CHANNEL,
    Criterion,
    LeftSums,
    NodeStats,
    channel_of,
    key_of,
    left_weights,
    weight_beyond,
)
from forestkit.tree.rows import Rows, output_count, padded, targets_of
from forestkit.tree.targets import Targets

MAX_CHANNELS = 64  # Sums cost time for each class and a sweep does not, so beyond this it is faster.


@generic
def fold(criterion: Criterion, folded: Vector, class_weight: Vector) -> Vector:
    """Take in one more class. Folding starts from 0."""
    raise NotImplementedError


@generic
def refold(criterion: Criterion, folded: float, old_weight: float, new_weight: float) -> float:
    """Account for a class that has grown. This default suits a fold that is a sum."""
    return fold(criterion, folded, new_weight) - fold(criterion, 0.0, old_weight)


@generic
def side_loss(criterion: Criterion, folded: Vector, weight: Vector) -> Vector:
    raise NotImplementedError


@generic
def steepness(criterion: Criterion) -> float:
    """How many times larger a rounding error in a class weight can be in the loss."""
    return 1.0


@helper
def _gains(self: Criterion, node: NodeStats, left: LeftSums, not_right: LeftSums) -> Vector:
    gains = splat(node.loss)
    for output in range(output_count(self.n_outputs)):
        left_folded = right_folded = left_weight = other_weight = splat(0.0)
        for channel in range(self.first_channels[output], self.first_channels[output + 1]):
            on_left = channel_of(left, channel)
            other = channel_of(not_right, channel)
            left_folded = fold(self, left_folded, on_left)
            right_folded = fold(self, right_folded, self.totals[channel] - other)
            left_weight = left_weight + on_left
            other_weight = other_weight + other
        right_weight = weight_beyond(node, other_weight)
        gains -= side_loss(self, left_folded, left_weight) + side_loss(self, right_folded, right_weight)
    return gains


@helper
def _clear(node: NodeStats, sums: LeftSums) -> None:
    for cell in range(FIRST_CHANNEL * sums.stride, node.n_channels * sums.stride, LANES):
        store(sums.cells, cell, 0.0)


@helper
def _count_in(self: Criterion, label: int, weight: float, n_channels: int) -> int:
    """Add to the class's weight, and give it the next channel unless it has one. Returns the number of channels."""
    is_new = self.channel_by_class[label] == 0
    self.channel_by_class[label] += n_channels * is_new
    self.classes[n_channels] = label
    self.weight_by_class[label] += weight
    return n_channels + is_new


class ClassCriterion(NamedTuple):
    weights: Floats
    totals: Floats
    channels: Ints  # Of each row; one output after another, each `stride` long.
    cells: Ints  # Of one vector of rows, in a tally.
    first_channels: Ints  # Of each output.
    classes: Ints  # Of each channel.
    channel_by_class: Ints  # 0 between nodes.
    weight_by_class: Floats  # The same.
    swept: Floats  # The weight of each channel so far.
    stride: int
    n_outputs: int | None
    channel_limit: int

    @staticmethod
    def abstract_methods() -> list[str]:
        return ["fold", "side_loss"]

    @classmethod
    def allocate(cls, targets: Targets) -> Self:
        n_outputs = targets.n_outputs
        stride = padded(targets.n_rows)
        n_channels = targets.n_labels + FIRST_CHANNEL + 1
        return cls(
            weights=working_array(stride),
            totals=np.zeros(n_channels),
            channels=working_array(n_outputs * stride, np.int32),
            cells=working_array(LANES, np.int32),
            first_channels=np.full(n_outputs + 1, FIRST_CHANNEL, np.int32),
            classes=np.zeros(n_channels, np.int32),
            channel_by_class=np.zeros(n_channels, np.int32),
            weight_by_class=np.zeros(n_channels),
            swept=np.zeros(n_channels),
            stride=stride,
            n_outputs=None if n_outputs == 1 else n_outputs,
            channel_limit=MAX_CHANNELS * n_outputs,
        )

    def left_weights(self, node: NodeStats, sums: LeftSums) -> Vector:
        weight = splat(0.0)
        for channel in range(FIRST_CHANNEL, self.first_channels[1]):
            weight += channel_of(sums, channel)
        return weight

    def max_channels(self) -> int:
        return min(len(self.totals), self.channel_limit)

    def may_sweep(self) -> bool:
        return len(self.totals) > self.channel_limit

    def summarize(self, rows: Rows, n: int, values: Floats) -> NodeStats:
        """The value is the share of the second class, which is all that two classes need."""
        n_channels = FIRST_CHANNEL
        weight = 0.0
        loss = 0.0
        for output in range(output_count(self.n_outputs)):
            labels = targets_of(rows, output)
            channels = offset(self.channels, output * self.stride)
            first = n_channels
            for start in range(0, n, LANES):
                if start + LANES <= n and not bits_of(load(labels, start) != labels[start]):
                    label = as_int(labels[start])
                    weights = load(rows.weights, start)
                    n_channels = _count_in(self, label, total(weights), n_channels)
                    store(channels, start, self.channel_by_class[label])
                    store(self.weights, start, weights)
                    continue
                for row in range(start, min(start + LANES, n)):
                    label = as_int(labels[row])
                    n_channels = _count_in(self, label, rows.weights[row], n_channels)
                    channels[row] = self.channel_by_class[label]
                    self.weights[row] = rows.weights[row]
            store(channels, n, n_channels - 1)
            self.first_channels[output + 1] = n_channels

            weight = 0.0
            folded = 0.0
            second = 0.0
            for channel in range(first, n_channels):
                label = as_int(self.classes[channel])
                class_weight = self.totals[channel] = self.weight_by_class[label]
                weight += class_weight
                folded = fold(self, folded, class_weight)
                second += class_weight * (label & 1)
                self.channel_by_class[label] = 0
                self.weight_by_class[label] = 0.0
            values[output] = second / weight
            loss += select(n_channels - first > 1, max(side_loss(self, folded, weight), 0.0), 0.0)
        store(self.weights, n, 0.0)
        is_pure = n_channels - FIRST_CHANNEL == output_count(self.n_outputs)
        return NodeStats(n, weight, loss, is_pure, weight * output_count(self.n_outputs) * steepness(self), n_channels)

    def add_row(self, sums: LeftSums, column: int, row: int) -> None:
        for output in range(output_count(self.n_outputs)):
            sums.cells[self.channels[output * self.stride + row] * sums.stride + column] += self.weights[row]

    def fill_histogram(self, node: NodeStats, columns: Ints, sums: LeftSums, workspace: Floats) -> None:
        _clear(node, sums)
        for output in range(output_count(self.n_outputs)):
            channels = offset(self.channels, output * self.stride)
            for start in range(0, node.n, LANES):
                store(self.cells, 0, load(channels, start) * sums.stride + load(columns, start))
                scatter_add(sums.cells, self.cells, 0, (offset(self.weights, start),))

    def sum_lanes(self, node: NodeStats, keys: Any, ends: Vector, sums: LeftSums) -> None:
        if self.n_outputs is not None:
            _clear(node, sums)
            for row in range(node.n):
                is_left = key_of(keys, row) < ends
                for output in range(output_count(self.n_outputs)):
                    cell = self.channels[output * self.stride + row] * sums.stride
                    store(sums.cells, cell, add_where(is_left, load(sums.cells, cell), self.weights[row]))
            return
        # One running sum passes through all the classes. Each takes its value at the class's last row.
        running = splat(0.0)
        for row in range(node.n):
            running = add_where(key_of(keys, row) < ends, running, self.weights[row])
            store(sums.cells, self.channels[row] * sums.stride, running)
        for channel in range(node.n_channels - 1, FIRST_CHANNEL, -1):
            store(sums.cells, channel * sums.stride, channel_of(sums, channel) - channel_of(sums, channel - 1))

    def sum_one_cut(self, node: NodeStats, keys: Ints, end: int, sums: LeftSums) -> None:
        """A pass for each class, which with one output covers only that class's rows."""
        for output in range(output_count(self.n_outputs)):
            channels = offset(self.channels, output * self.stride)
            start = 0
            for channel in range(self.first_channels[output], self.first_channels[output + 1]):
                weight = splat(0.0)
                start = start if self.n_outputs is None else 0
                while True:
                    counts = (load(keys, start) < end) & (load(channels, start) == channel)
                    weight = add_where(counts, weight, load(self.weights, start))
                    if start + LANES >= node.n or (self.n_outputs is None and channels[start + LANES - 1] > channel):
                        break
                    start += LANES
                store(sums.cells, channel * sums.stride, total(weight))

    def cut_gains(self, node: NodeStats, sums: LeftSums) -> Vector:
        return _gains(self, node, sums, sums)

    def gain_bounds(self, node: NodeStats, before: LeftSums, after: LeftSums) -> Vector:
        """A row never lowers the loss of the side that it joins, so leave out the rows between the two cuts."""
        return _gains(self, node, before, after)

    def side_values(self, node: NodeStats, sums: LeftSums) -> tuple[Vector, Vector]:
        second = FIRST_CHANNEL + 1
        weight = left_weights(self, node, sums)
        left = channel_of(sums, second)
        return left / weight, (self.totals[second] - left) / weight_beyond(node, weight)

    def prefers_sweep(self, node: NodeStats) -> bool:
        return node.n_channels > self.channel_limit

    def start_sweep(self, node: NodeStats) -> None:
        for channel in range(node.n_channels):
            self.swept[channel] = 0.0

    def sweep_row(self, node: NodeStats, output: int, row: int, state: float) -> float:
        channel = self.channels[output * self.stride + row]
        old_weight = self.swept[channel]
        self.swept[channel] = old_weight + self.weights[row]
        return refold(self, state, old_weight, old_weight + self.weights[row])

    def swept_side(self, node: NodeStats, output: int, state: float, weight: float) -> tuple[float, float]:
        return side_loss(self, state, weight), self.swept[FIRST_CHANNEL + 1] / weight
