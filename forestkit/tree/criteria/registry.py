"""The criteria by the names that users give them."""

import math
from dataclasses import dataclass
from typing import Any

from forestkit.data.targets.outputs import Outputs
from forestkit.tree.criteria.absolute_error import AbsoluteError
from forestkit.tree.criteria.impurities import Entropy, Gini, Misclassification
from forestkit.tree.criteria.poisson import Poisson
from forestkit.tree.criteria.protocol import check_criterion
from forestkit.tree.criteria.squared_error import SquaredError
from forestkit.tree.criteria.two_class_counts import TwoClassCounts


@dataclass(frozen=True)
class CriterionSpec:
    """A criterion's class, and what Python code needs to know about the criterion."""

    criterion: Any
    factor: float = 1.0  # The criterion's loss times this is the loss that users see.
    degree: int = 0  # Scaling the targets by s scales the loss by s to this power.
    predicts_mean: bool = True  # Whether a node's value is the weighted mean of its children's values.
    needs_counts: bool = False  # Whether the targets must be non-negative, and not all zero.
    needs_ranks: bool = False  # The criterion reads `Targets.ranks`.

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
    "friedman_mse": CriterionSpec(SquaredError, degree=2),  # Chooses the same splits as squared error.
    "absolute_error": CriterionSpec(AbsoluteError, degree=1, predicts_mean=False, needs_ranks=True),
    "poisson": CriterionSpec(Poisson, degree=1, needs_counts=True),
}


def choose_criterion(name: str, outputs: Outputs, has_counts: bool) -> CriterionSpec:
    """`has_counts` says that the rows' weights will be counts of draws."""
    if name == "gini" and outputs.is_binary:
        # Gini impurity is twice the variance of a 0/1 target.
        return CriterionSpec(TwoClassCounts if has_counts and outputs.n_outputs == 1 else SquaredError, factor=2.0)
    return (CLASSIFICATION_CRITERIA | REGRESSION_CRITERIA)[name]
