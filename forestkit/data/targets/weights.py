"""Row weights. They are relative, and a row of weight zero is absent."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from forestkit.data.targets.outputs import Outputs
from forestkit.data.targets.reading import read_numbers

_LOWEST_RELATIVE_WEIGHT = 2.0**-300  # Products of two weights must not underflow.


def read_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    """`sample_weight` as one non-negative float for each row, or None if it was not given."""
    if sample_weight is None:
        return None
    by_row = np.full(n_rows, sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights = read_numbers(by_row, "sample_weight", n_rows)
    if weights.shape[1] != 1:
        raise ValueError(f"sample_weight must have one number for each row, but it has {weights.shape[1]}.")
    if (weights < 0).any():
        raise ValueError(f"sample_weight is negative in row {(weights < 0).argmax()}. Weights must be zero or more.")
    return weights[:, 0]


def balancing_factors(codes: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """For each row, the factor that gives every class of each output the same weight."""
    factors = np.ones(len(codes))
    relative = None if weights is None else weights / (weights.max() or 1)
    for output in codes.T:
        totals = np.bincount(output, relative)
        factors *= (totals.sum() / (np.count_nonzero(totals) or 1) / np.where(totals > 0, totals, np.inf))[output]
    return factors


def weigh_classes(class_weight: Any, codes: np.ndarray, outputs: Outputs, weights: np.ndarray | None) -> np.ndarray:
    """Each row's weight times the weights of its classes. `codes` are `(n_rows, n_outputs)` class indices."""
    if class_weight == "balanced":
        factors = balancing_factors(codes, weights)
    else:
        by_output = [class_weight] if isinstance(class_weight, Mapping) else class_weight
        if len(by_output) != outputs.n_outputs or not all(isinstance(weight, Mapping) for weight in by_output):
            raise ValueError(f"class_weight must have one dict for each of the {outputs.n_outputs} columns of y.")
        triples = zip(by_output, outputs.classes_by_output, codes.T, strict=True)
        output_factors = [_class_factors(given, classes.tolist())[output] for given, classes, output in triples]
        factors = np.prod(output_factors, axis=0)
    return factors if weights is None else factors * weights


def _class_factors(given: Mapping[Any, float], classes: list[Any]) -> np.ndarray:
    # A fold may lack a class, so an unknown key is a mistake only if some class is left without a weight.
    if (unknown := set(given) - set(classes)) and not set(classes) <= set(given):
        raise ValueError(f"class_weight has the key {unknown.pop()!r}, but the classes in y are {classes[:20]}.")
    for label, factor in given.items():
        if not (isinstance(factor, Real) and 0 <= float(factor) < np.inf):
            raise ValueError(
                f"class_weight gives {label!r} the weight {factor!r}. Weights must be finite and zero or more."
            )
    return np.array([given.get(label, 1.0) for label in classes], np.float64)


def effective_count(weights: np.ndarray) -> float:
    """The number of equal weights that these are worth: Kish's effective sample size."""
    return float(weights.sum() ** 2 / np.square(weights).sum())


def normalize(weights: np.ndarray, to_mean_one: bool) -> tuple[np.ndarray | None, float]:
    """Positive weights scaled to be near 1, or None if they are all equal, and the factor that restores them.

    With `to_mean_one` their mean becomes 1. Otherwise the largest comes to lie in [1, 2).
    """
    largest = float(weights.max())
    if largest == np.inf:
        raise ValueError("sample_weight times class_weight overflows. Scale one of them down.")
    if weights.min() == largest:
        return None, largest
    # A power of two keeps whole weights exact, so that they give the same tree as repeated rows.
    unit = largest * float(np.mean(weights / largest)) if to_mean_one else 2.0 ** (int(np.frexp(largest)[1]) - 1)
    return np.maximum(weights / unit, _LOWEST_RELATIVE_WEIGHT), unit
