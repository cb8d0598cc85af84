"""The parameters that say how a forest is fitted."""

from dataclasses import dataclass, fields
from typing import Any

from sklearn.base import is_classifier

from forestkit.data.training import ReadOptions
from forestkit.ensemble.bagging.parallel import shares_memory
from forestkit.tree.params import TreeParams


@dataclass(frozen=True)
class ForestParams:
    """A forest's checked parameters. `forestkit/parameters.py` describes those from `n_estimators` on."""

    model_name: str  # For errors.
    classifies: bool
    tree: TreeParams
    n_estimators: int | str
    n_jobs: int | None
    class_weight: Any = None
    costs: Any = None
    bootstrap: bool = True
    max_samples: int | float | None = None
    oob_score: Any = False
    shrinkage: float | str = 0.0
    voting: str = "soft"
    store_targets: bool = False
    verbose: int = 0

    @classmethod
    def of(cls, forest: Any, splitter: str = "best", **others: Any) -> ForestParams:
        """From those of these parameters that the estimator has, and from `others`."""
        own = {field.name: getattr(forest, field.name) for field in fields(cls) if hasattr(forest, field.name)}
        return cls(
            type(forest).__name__, is_classifier(forest), TreeParams.of(forest, splitter=splitter), **own | others
        )

    @property
    def tunes_itself(self) -> bool:
        """Whether out-of-bag rows choose the number of trees or the shrinkage."""
        return self.n_estimators == "auto" or self.shrinkage == "oob"

    @property
    def out_of_bag_option(self) -> str | None:
        """An option that needs out-of-bag rows, as an error would name it, or None if there is none."""
        if self.oob_score:
            return "oob_score"
        if self.n_estimators == "auto":
            return "n_estimators='auto'"
        return "shrinkage='oob'" if self.shrinkage == "oob" else None

    @property
    def balances_each_sample(self) -> bool:
        return self.class_weight == "balanced_subsample"

    def read_options(self) -> ReadOptions:
        return ReadOptions(
            model_name=self.model_name,
            classifies=self.classifies,
            class_weight=None if self.balances_each_sample else self.class_weight,
            categorical_features=self.tree.categorical_features,
            n_jobs=self.n_jobs,
            costs=self.costs,
            extract_features=self.tree.extract_features,
            monotonic_cst=self.tree.monotonic_cst,
            in_forest=True,
            holds_out_rows=self.bootstrap or self.max_samples is not None,
            keeps_distinct_values=self.tree.splitter == "random" or not shares_memory(),
        )
