"""Reading y, and the other arguments that have a value for each row."""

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
from forestkit.data.targets.outputs import Outputs
from forestkit.warning import warn

_LARGEST_TARGET = 1e300  # Keeps the sum of a forest's predictions finite.
_MIN_ROWS_TO_WARN = 20  # Up to this many rows, it is no surprise if most of them have a class of their own.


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


def refuse_missing(missing: np.ndarray, name: str) -> None:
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
        refuse_missing(np.isnan(columns[-1]), name)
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
    refuse_missing(codes < 0, "groups")
    if cells.loses_digits:  # Integer identifiers that are too large to tell apart as floats.
        return np.unique(column.to_numpy() if isinstance(column, nw.Series) else column, return_inverse=True)[1]
    return np.argsort(np.argsort(distinct))[codes]


def read_y(y: Any, n_rows: int, classifies: bool) -> tuple[np.ndarray, Outputs]:
    """y as `(n_rows, n_outputs)` numbers, or indices into each output's sorted classes, and its outputs."""
    if not classifies:
        numbers = read_numbers(y, "y", n_rows)
        return numbers, Outputs(numbers.shape[1])
    classes, codes = zip(*map(_code_labels, split_columns(y, "y", n_rows)), strict=True)
    if isinstance(y, list | tuple) and all(isinstance(output[0], str) for output in classes):
        classes = tuple(output.astype(str) for output in classes)
    rarer_class = int(len(classes[0]) != 2 or 2 * np.count_nonzero(codes[0]) <= n_rows)
    return np.column_stack(codes), Outputs(len(classes), list(classes), rarer_class=rarer_class)


def renumber_classes(y: np.ndarray, found: Outputs, outputs: Outputs) -> np.ndarray:
    """Turn what `read_y` gave into indices of a model's classes, in place. Numbers stay as they are."""
    if found.n_outputs != outputs.n_outputs:
        raise ValueError(f"y has {found.n_outputs} columns, but the model was fitted on {outputs.n_outputs}.")
    for column, labels, classes in zip(y.T, found.classes_by_output, outputs.classes_by_output, strict=False):
        indices = {label: index for index, label in enumerate(classes.tolist())}
        if unknown := [label for label in labels.tolist() if label not in indices]:
            raise ValueError(f"y holds {unknown[0]!r}, but the model's classes are {list(indices)[:20]}.")
        column[:] = np.array([indices[label] for label in labels.tolist()])[column]
    return y


def _code_labels(column: Any) -> tuple[np.ndarray, np.ndarray]:
    """One output's sorted classes, and each row's index into them."""
    if isinstance(column, nw.Series):
        refuse_missing(column.is_null().to_numpy(), "y")
        if not (column.dtype.is_numeric() or column.dtype == nw.Boolean):
            return _sort_labels(*code_series(column, "y"))
        column = column.to_numpy()
    refuse_missing(np.ma.getmaskarray(column), "y")
    column = np.asarray(column)
    if column.dtype.kind in "OT":
        return _sort_labels(*code_objects(column.tolist(), "y"))
    refuse_missing(column != column, "y")
    classes = np.unique(column)
    _refuse_measurements(classes)
    return classes, np.searchsorted(classes, column)


def _sort_labels(distinct: list[Any], codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels that some row has, sorted, and the codes renumbered to match."""
    refuse_missing(np.array([*map(is_missing, distinct), True])[codes], "y")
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
