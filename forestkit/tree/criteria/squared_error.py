"""Squared error. On a 0/1 target it is half of Gini impurity, so it also serves two classes."""

from forestkit.compiled.jit import helper
from forestkit.compiled.vectors import Vector
from forestkit.tree.criteria.mean_criterion import FIRST_RESIDUAL, WEIGHT, MeanCriterion
from forestkit.tree.criteria.protocol import LeftSums, NodeStats, channel_of, right_weight_of
from forestkit.tree.rows import output_count


@helper
def squared_error_gains(node: NodeStats, weight: Vector, squares: Vector) -> Vector:
    """The gains of cuts with this weight on the left, where the sum of the residuals, squared, is `squares`.

    A side with weight w and residual sum r lowers the loss by r^2 / w, and the other side's sum is -r.
    """
    return squares * node.weight / (weight * right_weight_of(node, weight))


class SquaredError(MeanCriterion):
    def mean_gains(self, node: NodeStats, output: int, weight: Vector, residual: Vector) -> Vector:
        return squared_error_gains(node, weight, residual * residual)

    def cut_gains(self, node: NodeStats, sums: LeftSums) -> Vector:
        """All the outputs share one division."""
        residual = channel_of(sums, FIRST_RESIDUAL)
        squares = residual * residual
        for output in range(1, output_count(self.n_outputs)):
            residual = channel_of(sums, FIRST_RESIDUAL + output)
            squares += residual * residual
        return squared_error_gains(node, channel_of(sums, WEIGHT), squares)
