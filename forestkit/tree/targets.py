"""Targets as the grower reads them."""

from typing import NamedTuple

import numpy as np

from forestkit.model.losses import unit_of


class Targets(NamedTuple):
    values: np.ndarray  # (n_outputs, n_rows): floats, or class labels as int32.
    order: np.ndarray  # The row ids, in the order in which they enter the root.
    unit: float = 1.0  # A value times this is in the units of y.
    n_labels: int = 0  # The number of classes of all outputs together, or 0 if the values are not class labels.
    # int32 if the rows' weights are only counts of draws. Then they and their sums take half the bytes and lanes.
    weight_type: type = np.float64
    # (n_rows, n_outputs): each target's rank in its output, if medians or quantiles need it.
    ranks: np.ndarray | None = None

    @property
    def n_outputs(self) -> int:
        return len(self.values)

    @property
    def n_rows(self) -> int:
        return len(self.order)


def numeric_targets(y: np.ndarray) -> Targets:
    """Numeric targets from `y` of shape (n_rows, n_outputs), scaled so that their squares stay in range."""
    unit = unit_of(y)
    return Targets(np.ascontiguousarray(y.T) / unit, np.arange(len(y), dtype=np.int32), unit)


def two_class_targets(codes: np.ndarray) -> Targets:
    """Targets for `TwoClassCounts`, from `codes` of shape (n_rows, 1)."""
    return Targets(codes.T.astype(np.int32), np.arange(len(codes), dtype=np.int32), weight_type=np.int32)


def label_targets(codes: np.ndarray, n_classes: list[int], has_counts: bool) -> Targets:
    """Class targets from `codes` of shape (n_rows, n_outputs). Each output's labels follow the previous output's.

    The rows enter the root sorted by the first output's class, which `ClassCriterion` relies on.
    """
    first_labels = np.cumsum([0, *n_classes], dtype=np.int32)
    order = np.argsort(codes[:, 0].astype(np.min_scalar_type(n_classes[0])), kind="stable").astype(np.int32)
    labels = np.ascontiguousarray(codes.T, np.int32) + first_labels[:-1, None]
    return Targets(labels, order, n_labels=int(first_labels[-1]), weight_type=np.int32 if has_counts else np.float64)
