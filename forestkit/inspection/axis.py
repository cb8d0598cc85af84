"""The values that one column takes in a grid."""

from typing import Any, NamedTuple

import numpy as np

from forestkit.data.columns.codes import MISSING, RARE
from forestkit.data.columns.column import Column
from forestkit.data.columns.decoding import levels_of
from forestkit.data.columns.schema import Schema
from forestkit.data.matrix.blocks import InfiniteValue, Matrix
from forestkit.data.matrix.parts import dense_column
from forestkit.data.tables.arrays import read_array
from forestkit.data.tables.cells import Kind
from forestkit.data.tables.opening import as_array
from forestkit.inspection.formats import format_value

_TAIL = 0.01  # The share of the rows beyond each end of a grid of quantiles, so that outliers do not stretch it.


class Axis(NamedTuple):
    """One column of a grid."""

    name: str
    column: Column
    points: np.ndarray  # In the units of the matrix.
    cells: np.ndarray  # The column of the matrix.

    @property
    def has_levels(self) -> bool:
        return self.column.levels is not None or self.column.kind in (Kind.BOOLEAN, Kind.EMPTY)

    @property
    def labels(self) -> list[str]:
        return [format_value(value, self.column, 4) for value in levels_of(self.column, self.points)]


def make_axis(schema: Schema, matrix: Matrix, index: int, given: Any, resolution: int) -> Axis:
    column = schema.columns[index]
    name = schema.name_of(index)
    cells = dense_column(matrix, index)
    if np.isinf(cells).any():
        raise InfiniteValue
    if given is None:
        return Axis(name, column, _default_points(column, cells, resolution), cells)
    values = as_array(given, "grid")
    if values.ndim != 1 or not len(values):
        raise ValueError(f"The grid of {name!r} must be a list of one or more values.")
    points = np.empty(len(values))
    description = f"The grid of {name!r}"
    if message := column.encode(read_array(values, description), description, points, index in schema.takes_percent):
        raise ValueError(message)
    if np.isinf(points).any():
        raise ValueError(f"{description} holds infinity. Use a finite value.")
    return Axis(name, column, points, cells)


def _default_points(column: Column, cells: np.ndarray, resolution: int) -> np.ndarray:
    """Values that some row has, so that whole numbers stay whole."""
    distinct, counts = np.unique(cells, return_counts=True)
    if column.n_codes:
        counts = counts * (distinct != RARE)  # The pool of rare levels has no value of its own.
        commonest = np.argsort(-counts, kind="stable")[: min(resolution, np.count_nonzero(counts))]
        codes = np.sort(distinct[commonest]) if len(commonest) else np.array([float(MISSING)])
        return np.roll(codes, -int(codes[0] == MISSING))
    is_missing = np.isnan(distinct)
    points = distinct[~is_missing]
    if len(points) > resolution:
        shares = np.linspace(_TAIL, 1 - _TAIL, resolution)
        points = np.unique(np.nanquantile(cells, shares, method="inverted_cdf"))
        if len(points) < resolution // 4:  # Most rows have one value, which must not hide the others.
            shares = np.linspace(_TAIL, 1 - _TAIL, resolution - len(points))
            points = np.union1d(points, np.quantile(distinct[~is_missing], shares, method="inverted_cdf"))
    shows_missing = is_missing.any() and (column.levels is not None or not len(points))
    return np.append(points, [np.nan] if shows_missing else [])
