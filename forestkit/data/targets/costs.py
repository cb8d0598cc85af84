"""The costs of errors: reading them, the decision that they lead to, and the weights that a tree grows with."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

MAX_CLASSES = 2000  # The matrix is dense.
MAX_COST = 1e100
TIE = 1 + 1e-12  # Expected costs within this ratio differ by rounding only.
_LOWEST_FACTOR = 1e-6  # Of the highest. A class whose errors are free must still count in the leaves' probabilities.


def read_costs(costs: Any, classes: np.ndarray) -> np.ndarray:
    """The matrix `[true, predicted]`, in the order of the classes."""
    n = len(classes)
    if n > MAX_CLASSES:
        raise ValueError(f"costs takes up to {MAX_CLASSES:,} classes, but y has {n:,}. Merge some, or leave costs out.")
    labels = classes.tolist()
    cells = _from_dicts(costs, labels) if isinstance(costs, Mapping) else np.array(costs, object)
    if cells.shape != (n, n):
        raise ValueError(
            f"costs must have a row and a column for each of the {n} classes {labels[:20]}, but its shape is "
            f"{cells.shape}. Or name the errors, as in {{true: {{predicted: cost}}}}."
        )
    for cell in set(cells.ravel().tolist()) if all(np.isscalar(cell) for cell in cells.flat) else cells.flat:
        if not (isinstance(cell, Real) and 0 <= float(cell) <= MAX_COST):
            raise ValueError(f"costs holds {cell!r}. Each cost must be a finite number, zero or more.")
    matrix = cells.astype(np.float64)
    if (regrets := regrets_of(matrix)).min() < 0:
        true, predicted = np.unravel_index(regrets.argmin(), regrets.shape)
        raise ValueError(
            f"In costs, predicting {labels[predicted]!r} for a true {labels[true]!r} is cheaper than being right. "
            "Give what each answer costs, and not what it gains."
        )
    if n > 1 and not regrets.any():
        raise ValueError("In costs, no error costs more than the right answer, so any prediction would do.")
    return matrix


def _from_dicts(costs: Mapping[Any, Any], labels: list[Any]) -> np.ndarray:
    index_by_label = {label: index for index, label in enumerate(labels)}

    def index_of(label: Any) -> int:
        if label not in index_by_label:
            raise ValueError(f"costs has the key {label!r}, but the classes in y are {labels[:20]}.")
        return index_by_label[label]

    cells = (1 - np.eye(len(labels))).astype(object)
    for true, by_predicted in costs.items():
        if not isinstance(by_predicted, Mapping):
            raise ValueError(
                f"costs[{true!r}] is {by_predicted!r}, but must be a dict, as in {{true: {{predicted: cost}}}}."
            )
        row = index_of(true)
        for predicted, cost in by_predicted.items():
            cells[row, index_of(predicted)] = cost
    return cells


def regrets_of(costs: np.ndarray) -> np.ndarray:
    """What each answer costs beyond the right one. These give the same decisions as the costs do."""
    return costs - costs.diagonal()[:, None]


def threshold_of(costs: np.ndarray) -> float:
    """For up to two classes: the probability of the second class above which it is cheaper, beyond rounding."""
    regrets = regrets_of(costs)
    return float(regrets[0, -1] / regrets.sum() * TIE) if len(costs) == 2 else 0.5


def cheapest(probabilities: Any, costs: np.ndarray) -> np.ndarray:
    """For each row, the class of least expected cost, and the first in a tie."""
    expected = probabilities @ regrets_of(costs)
    return (expected <= expected.min(axis=1, keepdims=True) * TIE).argmax(axis=1)


def altered_priors(costs: np.ndarray) -> np.ndarray:
    """A factor for each class's weight: the sum of what its errors cost (Breiman et al., 1984, section 4.4)."""
    factors = regrets_of(costs).sum(axis=1)
    return np.maximum(factors / (factors.max() or 1), _LOWEST_FACTOR)
