"""Folds for cross-validation. Copied rows stay together, or a training row would give away its copy's target."""

import warnings
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold, check_cv

from forestkit.parameters import is_integer

Fold = tuple[np.ndarray, np.ndarray]  # The indices of the training rows and of the test rows.

_MAX_GROUPS_TO_STRATIFY = 2000  # Stratifying loops over the groups in Python, and many groups even out by themselves.
_MIN_GROUPS_PER_STRATIFIED_FOLD = 4  # Fewer groups leave too little freedom to balance the classes.


def make_folds(
    cv: Any,
    X: Any,
    y: Any,
    *,
    seed: int,
    has_weight: np.ndarray,
    labels: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    duplicate_ids: np.ndarray | None = None,
) -> list[Fold]:
    """Each fold's training and test rows, from a number of folds, a splitter or a list of splits.

    X, y, `groups` and the mask `has_weight` cover the user's whole table. `labels` (class indices to stratify by),
    `duplicate_ids` and the result cover only the rows that have weight, and the result's indices count only such rows.
    """
    kept_groups = None if groups is None else groups[has_weight]
    if is_integer(cv):
        return _shuffled_folds(int(cv), int(has_weight.sum()), labels, kept_groups, seed, duplicate_ids)
    indices = np.where(has_weight, np.cumsum(has_weight) - 1, -1)
    try:
        splits = check_cv(cv).split(X, y, groups)
        given = [(indices[np.asarray(train)], indices[np.asarray(test)]) for train, test in splits]
    except (IndexError, TypeError) as error:
        raise ValueError(f"cv must give pairs of arrays of row indices below {len(indices)}: {error}.") from None
    folds = [(train[train >= 0], test[test >= 0]) for train, test in given]
    if not folds or not all(len(train) and len(test) for train, test in folds):
        raise ValueError("cv must give at least one split, each with training and test rows that have weight.")
    if kept_groups is not None and any(np.isin(kept_groups[test], kept_groups[train]).any() for train, test in folds):
        raise ValueError(
            "cv puts rows of one group on both sides of a split. Pass a number of folds or a group splitter."
        )
    return _reunite_duplicates(folds, duplicate_ids)


def forward_folds(n_folds: int, times: np.ndarray, groups: np.ndarray | None) -> list[Fold]:
    """Folds that each train on the past and test the stretch after it. Rows of one time stay together.

    The rows are cut into `n_folds + 1` stretches of about equal size. A group that was trained on is not tested.
    """
    _, ranks, counts = np.unique(times, return_inverse=True, return_counts=True)
    if len(counts) <= n_folds:
        raise ValueError(f"cv={n_folds} needs {n_folds + 1} different times, but there are {len(counts)}.")
    middles = np.cumsum(counts) - counts / 2
    cuts = np.searchsorted(middles, np.arange(1, n_folds + 1) * len(times) / (n_folds + 1))
    # Every stretch gets a time, even if one time has the rows of several.
    steps = np.arange(n_folds)
    cuts = np.maximum.accumulate((cuts - steps).clip(1, len(counts) - n_folds)) + steps
    folds = []
    for first, stop in pairwise([*cuts, len(counts)]):
        is_past, is_next = ranks < first, (first <= ranks) & (ranks < stop)
        if groups is not None:
            is_next &= ~np.isin(groups, groups[is_past])
        if not is_next.any():
            raise ValueError("With both time and groups, each stretch of time needs new groups. Leave out groups.")
        folds.append((np.flatnonzero(is_past), np.flatnonzero(is_next)))
    return folds


def _shuffled_folds(
    n_folds: int,
    n_rows: int,
    labels: np.ndarray | None,
    groups: np.ndarray | None,
    seed: int,
    duplicate_ids: np.ndarray | None,
) -> list[Fold]:
    """Random folds, which are stratified by the labels if a class is large enough for that."""
    if groups is None and duplicate_ids is not None and duplicate_ids.max() + 1 >= n_folds:
        firsts = np.unique(duplicate_ids, return_index=True)[1]
        folds = _shuffled_folds(n_folds, len(firsts), None if labels is None else labels[firsts], None, seed, None)
        is_tested = [np.isin(duplicate_ids, test) for _, test in folds]
        return [(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in is_tested]
    n_units = n_rows if groups is None else len(np.unique(groups))
    if n_folds > n_units:
        unit = "n_samples" if groups is None else "the number of groups"
        raise ValueError(f"cv={n_folds} is more than {unit}={n_units}. Use fewer folds.")
    stratifies = labels is not None and np.bincount(labels).max() >= n_folds
    if groups is None:
        splitter_class = StratifiedKFold if stratifies else KFold
    else:
        can_stratify_groups = _MIN_GROUPS_PER_STRATIFIED_FOLD * n_folds <= n_units <= _MAX_GROUPS_TO_STRATIFY
        splitter_class = StratifiedGroupKFold if stratifies and can_stratify_groups else GroupKFold
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # A class may have fewer rows than folds.
        splitter = splitter_class(int(n_folds), shuffle=True, random_state=seed % 2**32)
        return list(splitter.split(np.empty(n_rows), labels, groups))


def _reunite_duplicates(folds: list[Fold], duplicate_ids: np.ndarray | None) -> list[Fold]:
    """The folds, with each set of duplicates that a fold divides moved to one side.

    One random row represents each set in all folds, and the set goes to the side where that row is. Folds that lose a
    whole side are dropped, and if all do, the folds are returned unchanged.
    """
    if duplicate_ids is None:
        return folds
    representatives = np.empty(duplicate_ids.max() + 1, np.intp)
    order = np.random.default_rng(0).permutation(len(duplicate_ids))
    representatives[duplicate_ids[order]] = order
    united = []
    for train, test in folds:
        divided = np.intersect1d(duplicate_ids[train], duplicate_ids[test])
        to_test = divided[np.isin(representatives[divided], test)]
        moves_out = np.isin(duplicate_ids[train], to_test)
        moves_in = np.isin(duplicate_ids[test], np.setdiff1d(divided, to_test))
        united.append((np.append(train[~moves_out], test[moves_in]), np.append(test[~moves_in], train[moves_out])))
    return [(train, test) for train, test in united if len(train) and len(test)] or folds
