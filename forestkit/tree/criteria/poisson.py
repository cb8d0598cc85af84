"""Half the Poisson deviance: the sum of w y log(y / mean)."""

import numpy as np

from forestkit.compiled.buffers import Floats
from forestkit.compiled.jit import helper
from forestkit.compiled.logarithm import log
from forestkit.compiled.vectors import LANES, Vector, lanes_below, load, select, splat, total
from forestkit.tree.criteria.mean_criterion import FIRST_RESIDUAL, WEIGHT, MeanCriterion, summarize_means, total_gains
from forestkit.tree.criteria.protocol import LeftSums, NodeStats, channel_of, right_weight_of
from forestkit.tree.rows import Rows, output_count, targets_of

_TINY = 1e-300  # Keeps the ratio and its logarithm finite when a count is zero.
_MIN_COUNT_FRACTION = 1e-12  # A side with no more of the node's counts than this has only rounding error.


@helper
def _deviance(observed: Vector, expected: Vector) -> Vector:
    return max(observed, 0.0) * log(max(observed / max(expected, _TINY), _TINY))


class Poisson(MeanCriterion):
    def summarize(self, rows: Rows, n: int, values: Floats) -> NodeStats:
        node = summarize_means(self, rows, n, values)
        if node.is_pure:
            return node
        losses = splat(0.0)
        counts = 0.0
        for output in range(output_count(self.n_outputs)):
            counts += values[output] * node.weight
            for start in range(0, n, LANES):
                targets = select(lanes_below(start, n), load(targets_of(rows, output), start), 0.0)
                losses += load(self.weights, start) * _deviance(targets, splat(values[output]))
        loss = max(total(losses), 0.0)
        return NodeStats(n, node.weight, loss, node.is_pure, loss + counts, node.n_channels)

    def mean_gains(self, node: NodeStats, output: int, weight: Vector, residual: Vector) -> Vector:
        left = weight * self.means[output]  # Each side's expected counts, at the node's rate.
        right = right_weight_of(node, weight) * self.means[output]
        return _deviance(left + residual, left) + _deviance(right - residual, right)

    def cut_gains(self, node: NodeStats, sums: LeftSums) -> Vector:
        """Refuse a side without counts: it would predict a rate of zero, whose deviance is infinite."""
        gains = total_gains(self, node, sums)
        for output in range(output_count(self.n_outputs)):
            counts = node.weight * self.means[output]
            left = channel_of(sums, WEIGHT) * self.means[output] + channel_of(sums, FIRST_RESIDUAL + output)
            gains = select(min(left, counts - left) > _MIN_COUNT_FRACTION * counts, gains, -np.inf)
        return gains
