"""From an estimator's parameters and its training set to the plan that growers follow."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from forestkit.data.columns.constraints import directions_by_feature
from forestkit.data.ranks.arrays import value_source
from forestkit.data.training import TrainingSet
from forestkit.model.trees.tree import TreeMeta
from forestkit.parameters import is_integer
from forestkit.tree.criteria.class_criterion import ClassCriterion
from forestkit.tree.criteria.registry import choose_criterion
from forestkit.tree.criteria.two_class_counts import TwoClassCounts
from forestkit.tree.growing.grow import Limits
from forestkit.tree.growing.plan import Plan
from forestkit.tree.params import TreeParams
from forestkit.tree.search.splitter import SearchCrossovers
from forestkit.tree.targets import label_targets, numeric_targets, two_class_targets

_FEW_CLASSES = 8
_MIN_WEIGHT_RATIO_IN_BULK = 1e-7  # The lightest row's weight over the heaviest's. See `_crossovers`.


def make_plan(
    params: TreeParams, data: TrainingSet, *, in_forest: bool, store_targets: bool = False, has_counts: bool = True
) -> Plan:
    """Resolve the parameters against the data: fractions become counts of rows, and names become criteria.

    `has_counts` says that, if the data has no weights, a tree's weights will be whole numbers whose sum fits an int32.
    """
    outputs = data.outputs
    n_rows, n_features = data.matrix.shape
    has_counts &= data.weights is None
    criterion_spec = choose_criterion(params.criterion, outputs, has_counts)
    if criterion_spec.needs_counts and (data.y.min() < 0 or not data.y.any(axis=0).all()):
        problem = f"is negative in row {_first_row(data, data.y < 0)}" if data.y.min() < 0 else "is all zero"
        raise ValueError(f"criterion={params.criterion!r} needs counts or rates, but y {problem}. Use 'squared_error'.")
    # Gini impurity on two classes is grown as squared error on 0 and 1, and so has numeric targets.
    if issubclass(criterion_spec.criterion, ClassCriterion):
        targets = label_targets(data.y, [2] * outputs.n_outputs if outputs.is_binary else outputs.n_classes, has_counts)
    elif criterion_spec.criterion is TwoClassCounts:
        targets = two_class_targets(data.y)
    else:
        targets = numeric_targets(data.y)
    if data.stored_ranks is not None:
        targets = targets._replace(ranks=data.stored_ranks[:, None])
    elif store_targets and outputs.n_outputs > 1:
        raise ValueError(f"store_targets needs one target, but y has {outputs.n_outputs}. Fit a forest for each.")
    elif store_targets or criterion_spec.needs_ranks:
        ranks = [np.unique(output, return_inverse=True)[1] for output in data.y.T]
        targets = targets._replace(ranks=np.stack(ranks, axis=1, dtype=np.int32))
    # From the criterion's loss, on rescaled targets and summed over the outputs, to the impurity that users see.
    loss_unit = math.prod([criterion_spec.factor / outputs.n_outputs, *[targets.unit] * criterion_spec.degree])
    return Plan(
        ranks=data.ranks,
        source=value_source(data.ranks, data.matrix),
        targets=targets,
        criterion_spec=criterion_spec,
        meta=TreeMeta(n_features, outputs.n_values, data.weight_unit, loss_unit),
        limits=_limits(params, n_rows, loss_unit),
        max_features=_count_features(params.max_features, n_features, data.schema.n_minor),
        widens_for_names=params.max_features == "sqrt" and max(outputs.n_classes or [0]) > _FEW_CLASSES,
        in_forest=in_forest,
        store_targets=store_targets,
        noise_ratios=data.noise_ratios,
        random_thresholds=params.splitter == "random",
        directions=_directions(params.monotonic_cst, data),
        ccp_alpha=0.0 if params.prunes_by_cv else float(params.ccp_alpha),
        crossovers=_crossovers(data.weights),
    )


def _crossovers(weights: np.ndarray | None) -> SearchCrossovers:
    """When each search is used. With very uneven weights, sparse columns are searched as dense ones.

    The sums over a sparse column's zeros are found by subtraction from the node's sums, which loses very light rows.
    """
    is_uneven = weights is not None and weights.min() < _MIN_WEIGHT_RATIO_IN_BULK * weights.max()
    return SearchCrossovers(max_stored_fraction=0.0) if is_uneven else SearchCrossovers()


def _first_row(data: TrainingSet, is_bad: np.ndarray) -> int:
    """The first row with a bad target, as the user counts the rows."""
    return int(data.table_rows[is_bad.any(axis=1).argmax()])


def _limits(params: TreeParams, n_rows: int, loss_unit: float) -> Limits:
    def as_rows(count_or_fraction: float) -> int:
        if is_integer(count_or_fraction):
            return min(int(count_or_fraction), n_rows + 1)
        return math.ceil(count_or_fraction * n_rows)

    min_rows_in_leaf = as_rows(params.min_samples_leaf)
    return Limits(
        max_depth=min(int(params.max_depth or n_rows), n_rows),
        max_leaves=min(int(params.max_leaf_nodes or n_rows), n_rows),
        best_first=params.max_leaf_nodes is not None,
        min_rows_to_split=max(as_rows(params.min_samples_split), 2 * min_rows_in_leaf),
        min_rows_in_leaf=min_rows_in_leaf,
        min_weight_fraction_in_leaf=float(params.min_weight_fraction_leaf),
        min_gain=float(params.min_impurity_decrease) / max(loss_unit, math.ulp(0.0)),
    )


def _count_features(max_features: Any, n_features: int, n_minor: int) -> int:
    if max_features is None:
        return n_features
    if is_integer(max_features):
        return min(int(max_features), n_features)
    if isinstance(max_features, str):
        n_major = n_features - n_minor  # A node draws as many of these as it would without the others.
        count = max(1, int(math.sqrt(n_major) if max_features == "sqrt" else math.log2(n_major)))
        return round(count * n_features / n_major)
    return max(1, int(max_features * n_features))


def is_constrained(monotonic_cst: Any) -> bool:
    directions = monotonic_cst.values() if isinstance(monotonic_cst, Mapping) else monotonic_cst
    return directions is not None and any(directions)


def _directions(monotonic_cst: Any, data: TrainingSet) -> np.ndarray | None:
    if monotonic_cst is None:
        return None
    directions = directions_by_feature(monotonic_cst, data.schema)
    if data.outputs.n_values > 1:
        raise ValueError(
            "monotonic_cst is not supported with multiple outputs or with multiclass targets. Leave it None."
        )
    return directions if directions.any() else None
