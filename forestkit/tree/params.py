"""The parameters that say how one tree grows."""

from dataclasses import dataclass, fields
from typing import Any


@dataclass(frozen=True)
class TreeParams:
    """An estimator's checked parameters of the same names. `forestkit/parameters.py` describes each."""

    splitter: str
    criterion: str
    max_depth: int | None
    min_samples_split: int | float
    min_samples_leaf: int | float
    min_weight_fraction_leaf: float
    max_features: int | float | str | None
    max_leaf_nodes: int | None
    min_impurity_decrease: float
    ccp_alpha: float | str
    monotonic_cst: Any
    categorical_features: Any
    random_state: Any

    @property
    def prunes_by_cv(self) -> bool:
        return isinstance(self.ccp_alpha, str)


# The parameters that trees and forests both have. A forest's class decides its splitter.
SHARED_PARAMETERS = tuple(field.name for field in fields(TreeParams) if field.name != "splitter")
