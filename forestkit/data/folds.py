"""Folds for cross-validation."""

import warnings

import numpy as np
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold

Fold = tuple[np.ndarray, np.ndarray]

_MOST_GROUPS_TO_STRATIFY = 2000  # Stratifying takes a Python loop over the groups, and many even out by themselves.


def shuffled_folds(
    n_folds: int, n_rows: int, labels: np.ndarray | None, groups: np.ndarray | None, seed: int
) -> list[Fold]:
    """Each fold's training and test rows. They are stratified by the labels if a class is large enough for that."""
    n_units, unit = (n_rows, "n_samples") if groups is None else (len(np.unique(groups)), "the number of groups")
    if n_folds > n_units:
        raise ValueError(f"cv={n_folds} is more than {unit}={n_units}. Use fewer folds.")
    stratifies = labels is not None and np.bincount(labels).max() >= n_folds
    if groups is None:
        splitter = StratifiedKFold if stratifies else KFold
    else:
        splitter = (
            StratifiedGroupKFold if stratifies and 4 * n_folds <= n_units <= _MOST_GROUPS_TO_STRATIFY else GroupKFold
        )
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # A class may have fewer rows than folds.
        return list(
            splitter(int(n_folds), shuffle=True, random_state=seed % 2**32).split(np.empty(n_rows), labels, groups)
        )
