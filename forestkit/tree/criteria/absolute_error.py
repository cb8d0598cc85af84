"""Absolute error, whose nodes predict a weighted median.

A median cannot be computed from sums, so this criterion sweeps. A Fenwick tree over the node's sorted targets finds a
side's median in O(log n).
"""

from typing import NamedTuple, Self

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, Longs, offset
from forestkit.compiled.jit import as_int
from forestkit.compiled.sorting import PAYLOAD_BITS, item_payload, make_item, sort, sorting_workspace
from forestkit.compiled.vectors import bit_length, select
from forestkit.tree.criteria.mean_criterion import MeanCriterion, add_residuals, summarize_means
from forestkit.tree.criteria.protocol import EPSILON, LeftSums, NodeStats
from forestkit.tree.rows import Rows, output_count, targets_of
from forestkit.tree.targets import Targets

_WEIGHT_TOLERANCE = 4 * EPSILON  # Relative to the node's weight: a sum this close to half counts as exactly half.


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
    fenwick: Floats  # Pairs of a weight and a weighted deviation. Position p is at index p + 1.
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
            fenwick=np.empty(4 * means.stride),  # Two floats for each index, up to the next power of two.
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
        for cell in range(2 << bit_length(node.n)):
            self.fenwick[cell] = 0.0

    def sweep_row(self, node: NodeStats, output: int, row: int, state: float) -> float:
        """The state is the side's sum of weighted deviations."""
        index = np.int64(self.positions[output * self.stride + row]) + 1
        weight = self.weights[row]
        deviation = weight * self.deviations[output * self.stride + index - 1]
        # A fixed number of steps, with the surplus ones sent to the unused index 0, avoids a mispredicted exit.
        depth = bit_length(node.n)
        for _ in range(depth):
            pair = offset(self.fenwick, 2 * index)
            pair[0], pair[1] = pair[0] + weight, pair[1] + deviation
            index = (index + (index & -index)) & ((1 << depth) - 1)
        return float(state + deviation)

    def swept_side(self, node: NodeStats, output: int, state: float, weight: float) -> tuple[float, float]:
        """Descend the Fenwick tree to the side's median, summing the weights and deviations below the median."""
        position = 0
        weight_below = 0.0
        sum_below = 0.0
        for bit in range(bit_length(node.n) - 1, -1, -1):
            pair = offset(self.fenwick, 2 * (position + (1 << bit)))
            is_below = weight_below + pair[0] < weight / 2
            position += is_below << bit
            weight_below += select(is_below, pair[0], 0.0)
            sum_below += select(is_below, pair[1], 0.0)
        median = self.deviations[output * self.stride + min(position, node.n - 1)]
        return (state - 2 * sum_below) - median * (weight - 2 * weight_below), self.medians[output] + median
