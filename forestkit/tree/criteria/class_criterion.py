"""Criteria whose nodes predict class proportions. Each class that is present in the node has a channel for its weight.

A side's loss follows from the side's weight and one number into which its class weights are folded, such as their sum
of squares. With one output, a node's rows are sorted by class: `label_targets` sorts the root, and splits are stable.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, offset, working_array
from forestkit.compiled.jit import generic, helper
from forestkit.compiled.masked import add_below, add_where
from forestkit.compiled.vectors import (
    LANES,
    Vector,
    lanes_below,
    load,
    scatter_add,
    select,
    splat,
    store,
    total,
    zeros_like,
)
from forestkit.tree.criteria.protocol import (
    FIRST_CHANNEL,
    Criterion,
    LeftSums,
    NodeStats,
    channel_of,
    key_of,
    left_weights,
    right_weight_of,
)
from forestkit.tree.rows import Rows, output_count, padded, targets_of
from forestkit.tree.targets import Targets

# Channels for each output, above which a node is swept. Sums cost time for each class, and a sweep does not.
MAX_CHANNELS = 64
_ROWS_PER_PASS = 512  # A histogram's additions run faster if their cells were found in an earlier loop.


@generic
def fold(criterion: Criterion, folded: Vector, class_weight: Vector) -> Vector:
    """Return `folded` with one more class's weight folded in. Folding starts from 0."""
    raise NotImplementedError


@generic
def refold(criterion: Criterion, folded: float, old_weight: float, new_weight: float) -> float:
    """Return `folded` after one class's weight has grown. This default suits a fold that is a sum."""
    return fold(criterion, folded, new_weight) - fold(criterion, 0.0, old_weight)


@generic
def side_loss(criterion: Criterion, folded: Vector, weight: Vector) -> Vector:
    raise NotImplementedError


@generic
def split_loss(criterion: Criterion, left: Vector, left_weight: Vector, right: Vector, right_weight: Vector) -> Vector:
    """The loss of both sides together, from their folded class weights. Overriding this only saves time."""
    return side_loss(criterion, left, left_weight) + side_loss(criterion, right, right_weight)


@generic
def steepness(criterion: Criterion) -> float:
    """How many times larger a rounding error in a class weight can be in the loss."""
    return 1.0


@helper
def _gains(self: Criterion, node: NodeStats, left: LeftSums, not_right: LeftSums) -> Vector:
    """The gains if the left side has the sums `left`, and the right side has the node's totals minus `not_right`."""
    gains = splat(node.loss)
    for output in range(output_count(self.n_outputs)):
        left_folded = right_folded = left_weight = not_right_weight = splat(0.0)
        for channel in range(self.first_channels[output], self.first_channels[output + 1]):
            on_left = channel_of(left, channel)
            not_on_right = channel_of(not_right, channel)
            left_folded = fold(self, left_folded, on_left)
            right_folded = fold(self, right_folded, self.totals[channel] - not_on_right)
            left_weight = left_weight + on_left
            not_right_weight = not_right_weight + not_on_right
        right_weight = right_weight_of(node, not_right_weight)
        gains -= split_loss(self, left_folded, left_weight, right_folded, right_weight)
    return gains


@helper
def _clear(node: NodeStats, sums: LeftSums) -> None:
    for cell in range(FIRST_CHANNEL * sums.stride, node.n_channels * sums.stride, LANES):
        store(sums.cells, cell, 0.0)


@helper
def _sum_sorted_classes(self: Criterion, rows: Rows, n: int) -> int:
    """Fill `channels`, `classes` and `totals` for rows that are sorted by class, and return the number of channels."""
    labels = rows.targets
    channel = FIRST_CHANNEL
    label = labels[0]
    weight = no_weight = total(zeros_like(rows.weights))
    for start in range(0, n, LANES):
        stop = min(start + LANES, n)
        if stop - start == LANES and labels[stop - 1] == label:  # A whole vector of the class, as most are.
            weight += total(load(rows.weights, start))
            store(self.channels, start, channel)
            continue
        for row in range(start, stop):
            self.totals[channel] = weight
            self.classes[channel] = label
            is_new = labels[row] != label
            channel += is_new
            weight = select(is_new, no_weight, weight) + rows.weights[row]
            label = labels[row]
            self.channels[row] = channel
    self.totals[channel] = weight
    self.classes[channel] = label
    return channel + 1


@helper
def _sum_classes(self: Criterion, weights: Floats, labels: Ints, n: int, channels: Ints, first: int) -> int:
    """`_sum_sorted_classes` for one of several outputs, whose classes get channels from `first` as they appear."""
    n_channels = first
    for row in range(n):
        label = labels[row]
        is_new = self.channel_by_class[label] == 0
        self.channel_by_class[label] += n_channels * is_new
        self.classes[n_channels] = label
        self.weight_by_class[label] += weights[row]
        channels[row] = self.channel_by_class[label]
        n_channels += is_new
    for channel in range(first, n_channels):
        label = self.classes[channel]
        self.totals[channel] = self.weight_by_class[label]
        self.channel_by_class[label] = 0
        self.weight_by_class[label] = 0
    return n_channels


class ClassCriterion(NamedTuple):
    weights: Floats
    totals: Floats
    channels: Ints  # (n_outputs, stride): the channel of each row's class.
    cell_indices: Ints  # Scratch for `fill_histogram`: the cells to which the rows of one pass are added.
    first_channels: Ints  # Output i has the channels from `first_channels[i]` up to `first_channels[i + 1]`.
    classes: Ints  # By channel: the class label.
    channel_by_class: Ints  # Scratch for `summarize`, all zero between calls.
    weight_by_class: Floats  # Scratch for `summarize`, all zero between calls.
    swept: Floats  # By channel: the weight on the side swept so far.
    stride: int
    n_outputs: int | None
    channel_limit: int  # A node with more channels than this is swept.

    @staticmethod
    def abstract_methods() -> list[str]:
        return ["fold", "side_loss"]

    @classmethod
    def allocate(cls, targets: Targets, max_rows: int) -> Self:
        n_outputs = targets.n_outputs
        stride = padded(max_rows)
        n_channels = targets.n_labels + FIRST_CHANNEL + 1  # One spare, since `_sum_classes` writes ahead.
        return cls(
            weights=working_array(stride, targets.weight_type),
            totals=np.zeros(n_channels),
            channels=working_array(n_outputs * stride, np.int32),
            cell_indices=working_array(_ROWS_PER_PASS, np.int32),
            first_channels=np.full(n_outputs + 1, FIRST_CHANNEL, np.int32),
            classes=np.zeros(n_channels, np.int32),
            channel_by_class=np.zeros(n_channels, np.int32),
            weight_by_class=np.zeros(n_channels, targets.weight_type),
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
        """A node's value is the proportion of the second class. With more than two classes the value is not used."""
        if self.n_outputs is None and rows.targets[0] == rows.targets[n - 1]:  # A pure node, as half of them are.
            weights = zeros_like(rows.weights)
            for start in range(0, n, LANES):
                weights += select(lanes_below(start, n), load(rows.weights, start), 0)
            values[0] = rows.targets[0] & 1
            return NodeStats(n, float(total(weights)), 0.0, True, 0.0, FIRST_CHANNEL + 1)
        n_channels = FIRST_CHANNEL
        weight = 0.0
        loss = 0.0
        for output in range(output_count(self.n_outputs)):
            labels = targets_of(rows, output)
            channels = offset(self.channels, output * self.stride)
            first = n_channels
            if self.n_outputs is None:
                n_channels = _sum_sorted_classes(self, rows, n)
            else:
                n_channels = _sum_classes(self, rows.weights, labels, n, channels, first)
            store(channels, n, n_channels - 1)  # The padding past the last row needs a valid channel. It has no weight.
            self.first_channels[output + 1] = n_channels

            weight = 0.0
            folded = 0.0
            second_weight = 0.0
            for channel in range(first, n_channels):
                class_weight = self.totals[channel]
                weight += class_weight
                folded = fold(self, folded, class_weight)
                # If every output has two classes, odd labels are second.
                second_weight += class_weight * (self.classes[channel] & 1)
            values[output] = second_weight / weight
            loss += select(n_channels - first > 1, max(side_loss(self, folded, weight), 0.0), 0.0)
        for start in range(0, n + 1, LANES):
            store(self.weights, start, select(lanes_below(start, n), load(rows.weights, start), 0))
        is_pure = n_channels - FIRST_CHANNEL == output_count(self.n_outputs)
        return NodeStats(n, weight, loss, is_pure, weight * output_count(self.n_outputs) * steepness(self), n_channels)

    def add_row(self, sums: LeftSums, column: int, row: int) -> None:
        for output in range(output_count(self.n_outputs)):
            sums.cells[self.channels[output * self.stride + row] * sums.stride + column] += self.weights[row]

    def fill_histogram(self, node: NodeStats, columns: Ints, sums: LeftSums, workspace: Floats) -> None:
        _clear(node, sums)
        for output in range(output_count(self.n_outputs)):
            channels = offset(self.channels, output * self.stride)
            for first in range(0, node.n, _ROWS_PER_PASS):
                starts = range(first, min(first + _ROWS_PER_PASS, node.n), LANES)
                for start in starts:
                    store(self.cell_indices, start - first, load(channels, start) * sums.stride + load(columns, start))
                for start in starts:
                    scatter_add(sums.cells, self.cell_indices, start - first, (offset(self.weights, first),))

    def sum_lanes(self, node: NodeStats, keys: Any, ends: Vector, sums: LeftSums) -> None:
        if self.n_outputs is not None:
            _clear(node, sums)
            for row in range(node.n):
                key = key_of(keys, row)
                for output in range(output_count(self.n_outputs)):
                    cell = self.channels[output * self.stride + row] * sums.stride
                    store(sums.cells, cell, add_below(key, ends, load(sums.cells, cell), self.weights[row]))
            return
        # The rows are sorted by class, so one running sum serves all classes. Each channel is left with the sum up to
        # its class's last row, and then the previous channel is subtracted.
        running = zeros_like(self.weights)
        for row in range(node.n):
            running = add_below(key_of(keys, row), ends, running, self.weights[row])
            store(sums.cells, self.channels[row] * sums.stride, running)
        for channel in range(node.n_channels - 1, FIRST_CHANNEL, -1):
            cell = channel * sums.stride
            store(sums.cells, cell, load(sums.cells, cell) - load(sums.cells, cell - sums.stride))

    def sum_one_cut(self, node: NodeStats, keys: Ints, end: int, sums: LeftSums) -> None:
        """Make one pass for each class. With one output the rows are sorted, so a pass covers only its class's rows."""
        for output in range(output_count(self.n_outputs)):
            channels = offset(self.channels, output * self.stride)
            start = 0
            for channel in range(self.first_channels[output], self.first_channels[output + 1]):
                weight = zeros_like(self.weights)
                start = start if self.n_outputs is None else 0
                while True:
                    is_included = (load(keys, start) < end) & (load(channels, start) == channel)
                    weight = add_where(is_included, weight, load(self.weights, start))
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
        second = FIRST_CHANNEL + 1  # The second class's channel: only monotonic constraints ask, with two classes.
        weight = left_weights(self, node, sums)
        left = channel_of(sums, second)
        return left / weight, (self.totals[second] - left) / right_weight_of(node, weight)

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
