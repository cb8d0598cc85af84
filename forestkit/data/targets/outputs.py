"""Reading y, and turning the values that trees store back into predictions in y's terms."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse

from forestkit.data.tables.arrays import code_objects, is_missing, read_distinct
from forestkit.data.tables.cells import Kind
from forestkit.data.tables.opening import as_array
from forestkit.data.tables.series import code_series, read_column
from forestkit.data.tables.text_formats import parse_numbers
from forestkit.data.tables.text_values import read_number
from forestkit.data.targets.costs import cheapest, read_costs, threshold_of
from forestkit.warning import warn

_LARGEST_TARGET = 1e300  # Keeps the sum of a forest's predictions finite.
_MIN_ROWS_TO_WARN = 20  # Up to this many rows, it is no surprise if most of them have a class of their own.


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

    def with_costs(self, costs: Any) -> "Outputs":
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

    def matches(self, other: "Outputs") -> bool:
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


def split_columns(data: Any, name: str, n_rows: int) -> list[Any]:
    """The columns of an argument such as y, each as a narwhals series or an array, checked to have `n_rows` rows."""
    if sparse.issparse(data):
        raise TypeError(f"Sparse data was passed for {name}, but dense data is required. Use {name}.toarray().")
    if isinstance(data, str):
        raise ValueError(f"{name} is the text {data!r}. Pass the column itself, as in frame[{data!r}].")
    held = data if isinstance(data, np.ndarray) else nw.from_native(data, allow_series=True, pass_through=True)
    if isinstance(held, nw.Series | nw.DataFrame):
        columns: list[Any] = [held] if isinstance(held, nw.Series) else list(held.iter_columns())
    else:
        array = as_array(data, name)
        if array.ndim not in (1, 2):
            raise ValueError(f"{name} should be a 1d array or a table of columns, but it has shape {array.shape}.")
        columns = [array] if array.ndim == 1 else list(array.T)
    if not columns or len(columns[0]) != n_rows:
        n_table_rows = len(columns[0]) if columns else 0
        raise ValueError(
            f"X and {name} have inconsistent numbers of samples: {n_rows} and {n_table_rows}. Give one for each row."
        )
    return columns


def warn_of_misaligned_rows(X: Any, **others: Any) -> None:
    """Warn if a pandas index shows that X or another argument was reordered alone. Rows are paired by position."""
    if not nw.dependencies.is_pandas_dataframe(X):
        return
    for name, other in others.items():
        is_indexed = nw.dependencies.is_pandas_series(other) or nw.dependencies.is_pandas_dataframe(other)
        index_differs = is_indexed and not X.index.equals(other.index)
        if index_differs and X.index.symmetric_difference(other.index, sort=False).empty:
            warn(
                f"X and {name} have the same index labels in another order, but rows are paired by position. "
                f"Pass {name}.loc[X.index] to pair them by label, or {name}.to_numpy() if position is meant."
            )


def warn_of_measurements(outputs: Outputs, n_rows: int) -> None:
    """Warn if a classifier's labels are numbers and mostly distinct, which suggests a regression target."""
    for classes in outputs.classes_by_output:
        if 2 * len(classes) > n_rows > _MIN_ROWS_TO_WARN and (
            classes.dtype.kind in "iuf" or all(isinstance(label, str) and read_number(label) for label in classes)
        ):
            warn(
                f"y holds {len(classes):,} distinct numbers in {n_rows:,} rows, and each becomes a class. "
                "If they are measurements, use a regressor."
            )


def _refuse_missing(missing: np.ndarray, name: str) -> None:
    if missing.any():
        raise ValueError(
            f"{name} contains NaN or another missing value in row {missing.argmax()}. Drop or fill such rows."
        )


def read_numbers(data: Any, name: str, n_rows: int) -> np.ndarray:
    """An argument such as y as `(n_rows, n_columns)` finite floats. `name` is the argument's name."""
    columns = []
    for column in split_columns(data, name, n_rows):
        cells = read_column(column, name)
        if cells.kind == Kind.TEXT:
            cells = parse_numbers(cells, name)
        if cells.kind not in (Kind.NUMBER, Kind.BOOLEAN, Kind.EMPTY):
            advice = "Convert it to numbers, or use a classifier" if name == "y" else "Convert it to numbers"
            raise ValueError(f"{name} must hold numbers, but it holds {cells.kind}. {advice}.")
        columns.append(cells.by_row())
        _refuse_missing(np.isnan(columns[-1]), name)
    numbers = np.column_stack(columns)
    if (too_large := np.abs(numbers) > (_LARGEST_TARGET if name == "y" else np.finfo(float).max)).any():
        row = too_large.any(axis=1).argmax()
        raise ValueError(
            f"{name} contains infinity or a value too large in row {row}. Drop the row, or rescale {name}."
        )
    return numbers


def read_groups(groups: Any, n_rows: int) -> np.ndarray | None:
    """An integer code for each row's group, in the sorted order of the groups' labels. None without groups."""
    if groups is None:
        return None
    column, *others = split_columns(groups, "groups", n_rows)
    if others:
        raise ValueError(f"groups must have one label for each row, but it has {len(others) + 1}.")
    cells = read_column(column, "groups")
    distinct, codes = cells.coded()
    _refuse_missing(codes < 0, "groups")
    if cells.loses_digits:  # Integer identifiers that are too large to tell apart as floats.
        return np.unique(column.to_numpy() if isinstance(column, nw.Series) else column, return_inverse=True)[1]
    return np.argsort(np.argsort(distinct))[codes]


def read_labels(y: Any, n_rows: int) -> tuple[np.ndarray, Outputs]:
    """A classifier's y as `(n_rows, n_outputs)` indices into each output's sorted classes, and those classes."""
    classes, codes = zip(*map(_code_labels, split_columns(y, "y", n_rows)), strict=True)
    if isinstance(y, list | tuple) and all(isinstance(output[0], str) for output in classes):
        classes = tuple(output.astype(str) for output in classes)
    rarer_class = int(len(classes[0]) != 2 or 2 * np.count_nonzero(codes[0]) <= n_rows)
    return np.column_stack(codes), Outputs(len(classes), list(classes), rarer_class=rarer_class)


def read_known_targets(y: Any, n_rows: int, outputs: Outputs) -> np.ndarray:
    """y as a fitted model holds it: `(n_rows, n_outputs)` numbers, or indices into the model's classes."""
    targets, found = read_labels(y, n_rows) if outputs.classes else (read_numbers(y, "y", n_rows), outputs)
    if targets.shape[1] != outputs.n_outputs:
        raise ValueError(f"y has {targets.shape[1]} columns, but the model was fitted on {outputs.n_outputs}.")
    for column, labels, classes in zip(targets.T, found.classes_by_output, outputs.classes_by_output, strict=False):
        indices = {label: index for index, label in enumerate(classes.tolist())}
        if unknown := [label for label in labels.tolist() if label not in indices]:
            raise ValueError(f"y holds {unknown[0]!r}, but the model's classes are {list(indices)[:20]}.")
        column[:] = np.array([indices[label] for label in labels.tolist()])[column]
    return targets


def _code_labels(column: Any) -> tuple[np.ndarray, np.ndarray]:
    """One output's sorted classes, and each row's index into them."""
    if isinstance(column, nw.Series):
        _refuse_missing(column.is_null().to_numpy(), "y")
        if not (column.dtype.is_numeric() or column.dtype == nw.Boolean):
            return _sort_labels(*code_series(column, "y"))
        column = column.to_numpy()
    _refuse_missing(np.ma.getmaskarray(column), "y")
    column = np.asarray(column)
    if column.dtype.kind in "OT":
        return _sort_labels(*code_objects(column.tolist(), "y"))
    _refuse_missing(column != column, "y")
    classes = np.unique(column)
    _refuse_measurements(classes)
    return classes, np.searchsorted(classes, column)


def _sort_labels(distinct: list[Any], codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels that some row has, sorted, and the codes renumbered to match."""
    _refuse_missing(np.array([*map(is_missing, distinct), True])[codes], "y")
    kind = read_distinct(distinct, codes, "y", is_category=True, may_mix=False).kind
    used = np.flatnonzero(np.bincount(codes, minlength=len(distinct)))
    labels = np.fromiter((distinct[code] for code in used), object, len(used))
    if kind in (Kind.NUMBER, Kind.BOOLEAN):
        _refuse_measurements(numbers := np.array(labels.tolist()))
        labels = numbers if numbers.tolist() == labels.tolist() else labels  # Unless the common dtype changed a label.
    try:
        order = np.argsort(labels)
    except TypeError as error:
        raise TypeError(f"The labels in y cannot be sorted: {error}. Convert them to text.") from None
    lookup = np.empty(len(distinct), np.intp)
    lookup[used[order]] = np.arange(len(used))
    return labels[order], lookup[codes]


def _refuse_measurements(classes: np.ndarray) -> None:
    if classes.dtype.kind == "c":
        raise ValueError("Complex data not supported: y is complex. Convert its labels to text.")
    if classes.dtype.kind == "f" and np.isinf(classes).any():
        raise ValueError("y contains infinity. Drop those rows.")
    if classes.dtype.kind == "f" and (fractions := classes[classes != np.floor(classes)]).size:
        raise ValueError(
            f"Unknown label type: continuous. y holds fractions such as {fractions[0]}. "
            "Use a regressor, or convert the labels to text."
        )
