"""The parameters that say how one tree grows."""

from dataclasses import dataclass, fields
from typing import Any


@dataclass(frozen=True)
class TreeParams:
    """An estimator's checked parameters of the same names. `forestkit/parameters.py` describes each."""

    criterion: str = "squared_error"
    splitter: str = "best"
    max_depth: int | None = None
    min_samples_split: int | float = 2
    min_samples_leaf: int | float = 1
    min_weight_fraction_leaf: float = 0.0
    max_features: int | float | str | None = None
    max_leaf_nodes: int | None = None
    min_impurity_decrease: float = 0.0
    ccp_alpha: float | str = 0.0
    monotonic_cst: Any = None
    categorical_features: Any = "from_dtype"
    extract_features: bool = True
    random_state: Any = None

    @classmethod
    def of(cls, estimator: Any, **others: Any) -> TreeParams:
        """From those of these parameters that the estimator has, and from `others`."""
        return cls(
            **{name: getattr(estimator, name) for name in SHARED_PARAMETERS if hasattr(estimator, name)}, **others
        )

    @property
    def prunes_by_cv(self) -> bool:
        return isinstance(self.ccp_alpha, str)


# The parameters that trees and forests both have. A forest's class decides its splitter.
SHARED_FIELDS = tuple(field for field in fields(TreeParams) if field.name != "splitter")
SHARED_PARAMETERS = tuple(field.name for field in SHARED_FIELDS)
