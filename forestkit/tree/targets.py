"""Targets as the grower reads them."""

from typing import NamedTuple

import numpy as np

from forestkit.model.losses import unit_of


class Targets(NamedTuple):
    values: np.ndarray  # Outputs by rows.
    order: np.ndarray  # In which the rows enter the root.
    unit: float = 1.0  # A value times this is the user's.
    n_labels: int = 0  # If the values are class labels, which are numbered on through the outputs.
    ranks: np.ndarray | None = None  # Among the distinct targets, if trees are to keep their rows' for quantiles.

    @property
    def n_outputs(self) -> int:
        return len(self.values)

    @property
    def n_rows(self) -> int:
        return len(self.order)


def number_targets(y: np.ndarray) -> Targets:
    unit = unit_of(y)
    return Targets(np.ascontiguousarray(y.T) / unit, np.arange(len(y), dtype=np.int32), unit)


def label_targets(codes: np.ndarray, n_classes: list[int]) -> Targets:
    firsts = np.cumsum([0, *n_classes])
    order = np.argsort(codes[:, 0].astype(np.min_scalar_type(n_classes[0])), kind="stable").astype(np.int32)
    return Targets(np.ascontiguousarray((codes + firsts[:-1]).T, np.float64), order, n_labels=int(firsts[-1]))
