"""Absolute error, whose nodes predict a weighted median.

A median cannot be computed from sums, so this criterion sweeps. A tree of prefix sums over the node's sorted targets
finds a side's median in O(log n). Each of its groups has a child for each lane, so a step takes no branch.
"""

from typing import NamedTuple, Self

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, Longs, offset, working_array
from forestkit.compiled.jit import as_int, helper
from forestkit.compiled.masked import add_below
from forestkit.compiled.sorting import PAYLOAD_BITS, item_payload, make_item, sort, sorting_workspace
from forestkit.compiled.vectors import LANES, bit_length, count_of, lane_numbers, load, store
from forestkit.tree.criteria.mean_criterion import MeanCriterion, add_residuals, summarize_means
from forestkit.tree.criteria.protocol import EPSILON, LeftSums, NodeStats
from forestkit.tree.rows import Rows, output_count, targets_of
from forestkit.tree.targets import Targets

_WEIGHT_TOLERANCE = 4 * EPSILON  # Relative to the node's weight: a sum this close to half counts as exactly half.
_DIGIT_BITS = 3  # The bits of a position that choose among a group's LANES children.
_GROUP_SIZE = 2 * LANES
_MAX_LEVELS = 11  # Enough for the positions that fit an int32.


@helper
def _shifts(n: int) -> range:
    """For each level of the tree over `n` positions, from the top: the bits of a position below that level's digit."""
    return range((bit_length(n - 1) - 1) // _DIGIT_BITS * _DIGIT_BITS, -1, -_DIGIT_BITS)


@helper
def _level_size(n: int, shift: int) -> int:
    return _GROUP_SIZE * (((n - 1) >> shift >> _DIGIT_BITS) + 1)


class AbsoluteError(NamedTuple):
    # The fields of `MeanCriterion`, needed because the levels of a category are ordered by their mean.
    weights: Floats
    totals: Floats
    residuals: Floats
    means: Floats
    min_residuals: Floats
    max_residuals: Floats
    stride: int
    n_outputs: int | None

    target_ranks: Ints  # (n_rows, n_outputs): the rank of the target in the training set.
    positions: Ints  # (n_outputs, stride), by row of the node: the position when the node is sorted by target.
    deviations: Floats  # (n_outputs, stride), by position: the target minus the node's median.
    medians: Floats  # By output.
    # The groups, level by level from the top. Each has two vectors: the weight and the weighted deviations that the
    # side has in the children before each child.
    prefixes: Floats
    items: Longs  # Scratch for sorting the rows by target.

    @classmethod
    def allocate(cls, targets: Targets, max_rows: int) -> Self:
        means = MeanCriterion.allocate(targets, max_rows)
        shape = targets.n_outputs, means.stride
        return cls(
            **means._asdict(),
            target_ranks=targets.ranks,
            positions=np.empty(shape, np.int32),
            deviations=np.empty(shape),
            medians=np.empty(targets.n_outputs),
            prefixes=working_array(3 * means.stride + _GROUP_SIZE * _MAX_LEVELS),
            items=sorting_workspace(max_rows),
        )

    def add_row(self, sums: LeftSums, column: int, row: int) -> None:
        add_residuals(self, sums, column, row)

    def summarize(self, rows: Rows, n: int, values: Floats) -> NodeStats:
        node = summarize_means(self, rows, n, values)
        if node.is_pure:
            return node
        loss = 0.0
        half = node.weight / 2
        slack = node.weight * _WEIGHT_TOLERANCE
        for output in range(output_count(self.n_outputs)):
            targets = targets_of(rows, output)
            first = output * self.stride
            for row in range(n):
                self.items[row] = make_item(
                    as_int(self.target_ranks[rows.ids[row] * output_count(self.n_outputs) + output]), row
                )
            sort(self.items, n, PAYLOAD_BITS)

            # If the weight divides exactly in two, the median is midway between the halves.
            lower = 0
            upper = 0
            below = 0.0
            for position in range(n - 1):
                below += self.weights[item_payload(self.items[position])]
                lower += below < half - slack
                upper += below <= half + slack
            median = (targets[item_payload(self.items[lower])] + targets[item_payload(self.items[upper])]) / 2
            values[output] = self.medians[output] = median
            for position in range(n):
                row = item_payload(self.items[position])
                self.positions[first + row] = position
                self.deviations[first + position] = targets[row] - median
                loss += self.weights[row] * abs(targets[row] - median)
        return NodeStats(n, node.weight, loss, node.is_pure, loss, node.n_channels)

    def start_sweep(self, node: NodeStats) -> None:
        size = 0
        for shift in _shifts(node.n):
            size += _level_size(node.n, shift)
        for cell in range(0, size, LANES):
            store(self.prefixes, cell, 0.0)

    def sweep_row(self, node: NodeStats, output: int, row: int, state: float) -> float:
        """The state is the side's sum of weighted deviations."""
        position = as_int(self.positions[output * self.stride + row])
        weight = self.weights[row]
        deviation = weight * self.deviations[output * self.stride + position]
        level = self.prefixes
        for shift in _shifts(node.n):
            group = offset(level, _GROUP_SIZE * (position >> shift >> _DIGIT_BITS))
            child = (position >> shift) & (LANES - 1)
            store(group, 0, add_below(child, lane_numbers(), load(group, 0), weight))
            store(group, LANES, add_below(child, lane_numbers(), load(group, LANES), deviation))
            level = offset(level, _level_size(node.n, shift))
        return float(state + deviation)

    def swept_side(self, node: NodeStats, output: int, state: float, weight: float) -> tuple[float, float]:
        """Descend to the side's median, summing the weights and deviations below it."""
        position = 0
        to_half = weight / 2  # The weight that lies between the positions passed so far and the middle of the side.
        sum_below = 0.0
        level = self.prefixes
        for shift in _shifts(node.n):
            group = offset(level, _GROUP_SIZE * position)
            last_child = ((node.n - 1) >> shift) - LANES * position  # Rounding could lead past it.
            child = min(count_of(load(group, 0) < to_half) - 1, last_child)
            to_half -= group[child]
            sum_below += group[LANES + child]
            position = LANES * position + child
            level = offset(level, _level_size(node.n, shift))
        median = self.deviations[output * self.stride + position]
        return (state - 2 * sum_below) - median * (2 * to_half), self.medians[output] + median
