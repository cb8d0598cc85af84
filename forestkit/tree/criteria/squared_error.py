"""Squared error. On a 0/1 target it is half of Gini impurity, so it also serves two classes."""

from forestkit.compiled.vectors import Vector
from forestkit.tree.criteria.mean_criterion import MeanCriterion
from forestkit.tree.criteria.protocol import NodeStats, weight_beyond


class SquaredError(MeanCriterion):
    def mean_gains(self, node: NodeStats, output: int, weight: Vector, residual: Vector) -> Vector:
        # A side with weight w and residual sum r sheds r^2 / w, and the two sides' sums are opposite.
        return residual * residual * node.weight / (weight * weight_beyond(node, weight))
