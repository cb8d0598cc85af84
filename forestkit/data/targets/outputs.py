"""Turning the values that trees store back into predictions in y's terms."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from forestkit.data.targets.costs import cheapest, read_costs, threshold_of


@dataclass(frozen=True)
class Outputs:
    """The columns of y, and the meaning of the values that a leaf stores.

    A regressor's leaf stores a number for each output. A classifier's stores the probability of each output's last
    class or, if any output has over two classes, of every class. `values` arguments are `(n_rows, n_values)`.
    """

    n_outputs: int
    classes: list[np.ndarray] | None = None  # Each output's sorted labels. None for regression.
    costs: np.ndarray | None = None  # `[true, predicted]`, for a classifier of one output.
    rarer_class: int = 1  # Of two classes, the index of the one with fewer training rows. Plots show it.

    def with_costs(self, costs: Any) -> Outputs:
        """These outputs with the `costs` that a user gave, checked."""
        if costs is None:
            return self
        if self.n_outputs > 1:
            raise ValueError(f"costs needs one target, but y has {self.n_outputs}. Fit a model for each.")
        return replace(self, costs=read_costs(costs, self.classes_by_output[0]))

    @cached_property
    def threshold(self) -> float:
        """With two classes, the probability of the second above which it is predicted."""
        return 0.5 if self.costs is None else threshold_of(self.costs)

    @property
    def names(self) -> list[Any]:
        """A label for each column of `expand`: a class, an output's index, or a pair of an output and a class."""
        if self.classes is None:
            return list(range(self.n_outputs))
        pairs = [(output, label) for output, classes in enumerate(self.classes) for label in classes.tolist()]
        return pairs if self.n_outputs > 1 else [label for _, label in pairs]

    def expand(self, values: np.ndarray) -> np.ndarray:
        """A column for each number that is predicted, or for each class's probability."""
        return np.hstack(self.probabilities(values)) if self.is_binary else values

    @property
    def classes_by_output(self) -> list[np.ndarray]:
        """`classes`, or an empty list for a regressor."""
        return self.classes or []

    @property
    def n_classes(self) -> list[int]:
        return [len(classes) for classes in self.classes_by_output]

    @property
    def class_starts(self) -> np.ndarray:
        """Where each output's classes begin among the classes of all outputs, and then their total number."""
        return np.cumsum([0, *self.n_classes])

    @property
    def holds_text(self) -> list[bool]:
        """For each output, whether its labels are strings."""
        return [isinstance(classes[0], str) for classes in self.classes_by_output]

    @cached_property
    def is_binary(self) -> bool:
        """Whether this is a classification in which no output has over two classes."""
        return self.classes is not None and max(self.n_classes) <= 2

    @property
    def n_values(self) -> int:
        """The number of values that a leaf stores."""
        return self.n_outputs if self.classes is None or self.is_binary else sum(self.n_classes)

    def probabilities(self, values: np.ndarray) -> list[np.ndarray]:
        """For each output, the `(n_rows, n_classes)` probabilities."""
        if self.is_binary:
            return [
                _binary_probabilities(values[:, output], n_classes) for output, n_classes in enumerate(self.n_classes)
            ]
        return [values] if self.n_outputs == 1 else np.split(values, self.class_starts[1:-1], axis=1)

    def padded_probabilities(self, values: np.ndarray) -> np.ndarray:
        """`(n_rows, n_outputs, max_classes)` probabilities, with zeros for the classes that an output lacks."""
        padded = np.zeros((len(values), self.n_outputs, max(self.n_classes)))
        for output, probabilities in enumerate(self.probabilities(values)):
            padded[:, output, : probabilities.shape[1]] = probabilities
        return padded

    def decide(self, values: np.ndarray | sparse.csr_array) -> np.ndarray:
        """`(n_rows, n_outputs)` indices of the classes: the most probable or cheapest, and the first in a tie.

        This is the one decision rule: `predict`, hard voting, printed trees and plots all ask it.
        """
        if self.is_binary:
            return ((values if isinstance(values, np.ndarray) else values.toarray()) > self.threshold).view(np.int8)
        if self.costs is not None:
            return cheapest(values, self.costs)[:, None]
        if self.n_outputs == 1:
            return _argmax_by_row(values)[:, None]
        return np.column_stack([_argmax_by_row(values[:, first:stop]) for first, stop in pairwise(self.class_starts)])

    def one_hot(self, class_indices: np.ndarray) -> sparse.csr_array:
        """The values of a leaf that is certain of these classes, for each row of `class_indices`."""
        if self.is_binary:
            return sparse.csr_array(class_indices.astype(np.float64))
        columns = (class_indices + self.class_starts[:-1]).ravel()
        row_starts = np.arange(0, len(columns) + 1, self.n_outputs)
        return sparse.csr_array((np.ones(len(columns)), columns, row_starts), (len(class_indices), self.n_values))

    def predictions(self, values: np.ndarray | sparse.csr_array) -> np.ndarray:
        """What `predict` returns for these values."""
        if self.classes is not None and self.n_outputs == 1:  # The commonest case skips the general one's overhead.
            return self.classes[0].take(self.decide(values)[:, 0])
        return self.to_user_form(values if self.classes is None else self.decide(values))

    def to_user_form(self, y: np.ndarray) -> np.ndarray:
        """Turn `(n_rows, n_outputs)` numbers or class indices into the user's form: labels, and 1-D for one output."""
        if self.classes is None:
            return y[:, 0] if self.n_outputs == 1 else y
        labels = [classes.take(codes) for classes, codes in zip(self.classes, y.T, strict=True)]
        if self.n_outputs == 1:
            return labels[0]
        is_uniform = len({column.dtype.kind for column in labels}) == 1
        return np.stack(labels, axis=1, dtype=None if is_uniform else object)

    def one_or_all(self, by_output: list[Any]) -> Any:
        """The only item for a single output, or else the whole list, as in scikit-learn's `classes_`."""
        return by_output[0] if self.n_outputs == 1 else by_output

    def matches(self, other: Outputs) -> bool:
        """Whether both have the same number of outputs and the same classes. `==` cannot compare the class arrays."""
        if self.classes is None or other.classes is None:
            return self == other
        return [classes.tolist() for classes in self.classes] == [classes.tolist() for classes in other.classes]


def find_output(output: Any, names: list[Any]) -> int:
    """The index of a user's `output` among `Outputs.names`."""
    if output not in names:
        raise ValueError(f"output must be one of {names[:20]}, but it is {output!r}.")
    return names.index(output)


def _argmax_by_row(probabilities: np.ndarray | sparse.csr_array) -> np.ndarray:
    if isinstance(probabilities, np.ndarray):
        return probabilities.argmax(axis=1)
    # scipy's own argmax loops over the rows in Python. Every row has an entry, since it sums to 1.
    starts = probabilities.indptr[:-1]
    largest = np.repeat(np.maximum.reduceat(probabilities.data, starts), np.diff(probabilities.indptr))
    columns = np.where(probabilities.data == largest, probabilities.indices, probabilities.shape[1])
    return np.minimum.reduceat(columns, starts)


def _binary_probabilities(second: np.ndarray, n_classes: int) -> np.ndarray:
    """`(n_rows, n_classes)` probabilities from those of the second class. An output may have only one class."""
    probabilities = np.empty((len(second), n_classes))
    probabilities[:, -1] = second
    probabilities[:, 0] = 1 - second
    return probabilities


def accuracy(y: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> float:
    """The weighted fraction of rows in which every output is predicted correctly."""
    return float(np.average((predicted == y).reshape(len(y), -1).all(axis=1), weights=weights))
