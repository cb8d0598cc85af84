"""What the trees of one fit share."""

from dataclasses import dataclass

import numpy as np

from forestkit.data.matrix.blocks import DenseSource
from forestkit.data.ranks.arrays import Ranks
from forestkit.data.ranks.bins import Bins
from forestkit.model.trees.tree import TreeMeta
from forestkit.tree.criteria.registry import CriterionSpec
from forestkit.tree.growing.grow import Limits
from forestkit.tree.search.splitter import SearchCrossovers
from forestkit.tree.targets import Targets


@dataclass(frozen=True)
class Plan:
    """All that the trees of one fit share. It is only read, so threads can share it."""

    ranks: Ranks
    source: DenseSource  # The matrix X, for the thresholds of columns whose values `ranks` does not keep.
    targets: Targets
    criterion_spec: CriterionSpec
    meta: TreeMeta
    limits: Limits
    max_features: int
    widens_for_names: bool  # `max_features` rises if a category decides among many classes. See `Names.plan_without`.
    in_forest: bool  # A forest's tree always shuffles the features, and orders each category once.
    store_targets: bool
    noise_ratios: np.ndarray  # By feature, and 0 for none. See `data/columns/pooling.py`.
    random_thresholds: bool
    directions: np.ndarray | None  # By feature: the monotonic constraint, 1, -1 or 0. None if there is none at all.
    ccp_alpha: float
    crossovers: SearchCrossovers
    bins: Bins | None = None  # Only for boosted trees, and then `ranks` are those of the bins. See `binned.py`.

    @property
    def keeps_node_values(self) -> bool:
        """Whether an inner node's value may differ from the mean of its leaves, and so must be stored."""
        return self.directions is not None or not self.criterion_spec.predicts_mean

    @property
    def draws_features(self) -> bool:
        """Whether nodes try the features in random order.

        If not, features are tried in column order, and the seed affects only categories that have a noise ratio.
        """
        return self.in_forest or self.random_thresholds or self.max_features < self.meta.n_features
