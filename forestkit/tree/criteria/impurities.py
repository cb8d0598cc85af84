"""The impurities of class proportions p. Below, c is a class's weight and w the side's, so that p = c / w."""

from forestkit.compiled.logarithm import log
from forestkit.compiled.vectors import Vector
from forestkit.tree.criteria.class_criterion import ClassCriterion

_TINY = 1e-300  # Keeps the logarithm finite for a class without weight.
_LOG_OF_ROUNDING = 32.0  # About |log(epsilon)|: a class weight that should be 0 but is e adds e log e to the loss.


class Gini(ClassCriterion):
    """1 - sum p^2, so the loss is w - sum c^2 / w."""

    def fold(self, folded: Vector, class_weight: Vector) -> Vector:
        return folded + class_weight * class_weight

    def side_loss(self, folded: Vector, weight: Vector) -> Vector:
        return weight - folded / weight

    def split_loss(self, left: Vector, left_weight: Vector, right: Vector, right_weight: Vector) -> Vector:
        # One division, which takes longer than all the rest.
        return left_weight + right_weight - (left * right_weight + right * left_weight) / (left_weight * right_weight)


class Entropy(ClassCriterion):
    """-sum p log p, so the loss is w log w - sum c log c."""

    def fold(self, folded: Vector, class_weight: Vector) -> Vector:
        return folded + class_weight * log(max(class_weight, _TINY))

    def side_loss(self, folded: Vector, weight: Vector) -> Vector:
        return weight * log(weight) - folded

    def steepness(self) -> float:
        return _LOG_OF_ROUNDING


class Misclassification(ClassCriterion):
    """1 - max p, so the loss is w - max c."""

    def fold(self, folded: Vector, class_weight: Vector) -> Vector:
        return max(folded, class_weight)

    def refold(self, folded: float, old_weight: float, new_weight: float) -> float:
        return max(folded, new_weight)

    def side_loss(self, folded: Vector, weight: Vector) -> Vector:
        return weight - folded
