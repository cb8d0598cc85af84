"""The criteria by the names that users give them."""

import math
from dataclasses import dataclass
from typing import Any

from forestkit.tree.criteria.absolute_error import AbsoluteError
from forestkit.tree.criteria.impurities import Entropy, Gini, Misclassification
from forestkit.tree.criteria.poisson import Poisson
from forestkit.tree.criteria.protocol import check_criterion
from forestkit.tree.criteria.squared_error import SquaredError


@dataclass(frozen=True)
class CriterionSpec:
    criterion: Any
    factor: float = 1.0  # From the criterion's loss to the one that users see.
    degree: int = 0  # Scaling the targets by s scales the loss by s to this power.
    averages: bool = True  # A node's value is the weighted mean of its children's.
    needs_counts: bool = False  # Targets that are not negative, and not all zero.

    def __post_init__(self) -> None:
        check_criterion(self.criterion)


CLASSIFICATION_CRITERIA = {
    "gini": CriterionSpec(Gini),
    "entropy": CriterionSpec(Entropy, factor=1 / math.log(2)),
    "log_loss": CriterionSpec(Entropy, factor=1 / math.log(2)),
    "misclassification": CriterionSpec(Misclassification),
}
REGRESSION_CRITERIA = {
    "squared_error": CriterionSpec(SquaredError, degree=2),
    "friedman_mse": CriterionSpec(SquaredError, degree=2),  # It has always chosen the same splits.
    "absolute_error": CriterionSpec(AbsoluteError, degree=1, averages=False),
    "poisson": CriterionSpec(Poisson, degree=1, needs_counts=True),
}


def choose_criterion(name: str, is_binary: bool) -> CriterionSpec:
    if name == "gini" and is_binary:
        return CriterionSpec(SquaredError, factor=2.0)
    return (CLASSIFICATION_CRITERIA | REGRESSION_CRITERIA)[name]
