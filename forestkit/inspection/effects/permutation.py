"""Permutation importance by predicting again, which suits any model. A forest's trees have a faster way out of bag."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from forestkit.inspection.results.importance import Importance, group_features
from forestkit.model.losses import LossTargets, loss_name, mean_and_error
from forestkit.model.model import Model


def importance_by_predicting(
    model: Model,
    matrix: np.ndarray,
    targets: LossTargets,
    predict: Callable[[np.ndarray, list[int]], np.ndarray],
    feature_groups: Any = None,
    permuted: Iterable[int] | None = None,
    units: np.ndarray | None = None,
) -> Importance:
    """The rise in loss when each group of columns is shuffled, or only each of the `permuted` groups.

    `predict` takes the matrix and the features that are shuffled in it. Rows that share a number in `units` are not
    independent.
    """
    names, groups = group_features(feature_groups, model.schema)
    group_by_feature = groups[model.schema.sources]
    matrix = np.array(matrix, order="F")
    units = np.arange(len(matrix)) if units is None else np.unique(units, return_inverse=True)[1]
    weights = np.bincount(units, targets.weights).astype(np.float64)
    losses = targets.row_losses(predict(matrix, []))
    rng = np.random.default_rng(0)
    sums = np.zeros((2, len(names)))
    for group in range(len(names)) if permuted is None else permuted:
        features = np.flatnonzero(group_by_feature == group).tolist()
        cells = matrix[:, features]
        matrix[:, features] = cells[rng.permutation(len(cells))]
        rises = np.bincount(units, targets.weights * (targets.row_losses(predict(matrix, features)) - losses)) / weights
        matrix[:, features] = cells
        sums[:, group] = weights @ rises, weights @ np.square(rises)
    means, errors = map(targets.in_users_units, mean_and_error(sums, weights.sum(), np.square(weights).sum()))
    return Importance(names, means, errors, loss_name(model.outputs))
