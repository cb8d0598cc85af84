"""Squared error. On a 0/1 target it is half of Gini impurity, so it also serves two classes."""

from forestkit.compiled.vectors import Vector
from forestkit.tree.criteria.mean_criterion import MeanCriterion
from forestkit.tree.criteria.protocol import NodeStats, right_weight_of


class SquaredError(MeanCriterion):
    def mean_gains(self, node: NodeStats, output: int, weight: Vector, residual: Vector) -> Vector:
        # A side with weight w and residual sum r lowers the loss by r^2 / w, and the other side's sum is -r.
        return residual * residual * node.weight / (weight * right_weight_of(node, weight))
