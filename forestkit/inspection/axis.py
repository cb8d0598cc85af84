"""The values that one column takes in a grid."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np

from forestkit.data.columns.codes import FIRST_LEVEL, MISSING, RARE
from forestkit.data.columns.column import NUMBERS, Column
from forestkit.data.columns.decoding import decode, levels_of
from forestkit.data.columns.schema import Schema
from forestkit.data.extractors.parts import Part
from forestkit.data.matrix.blocks import InfiniteValue, Matrix
from forestkit.data.matrix.parts import dense_column
from forestkit.data.tables.arrays import as_text, read_array
from forestkit.data.tables.cells import MINUTE, Cells, Kind
from forestkit.data.tables.opening import as_array
from forestkit.inspection.extracted import amount_of, features_of, parts_of
from forestkit.inspection.formats import WEEKDAYS, format_value, one_line
from forestkit.model.walking.grid import Grid
from forestkit.warning import warn

_TAIL = 0.01  # The share of the rows beyond each end of a grid of quantiles, so that outliers do not stretch it.
_N_HOURS = 6  # The curves of a date that has a daily pattern and no weekly one.
_PAIR_THINNING = 4  # In a pair, each curve of a date gets so many times fewer points, since the sizes multiply.


class Axis(NamedTuple):
    """One column of a grid."""

    name: str
    column: Column  # What `points` and `cells` are. For texts such as "1200 sqft", that is their number.
    points: np.ndarray
    cells: np.ndarray  # By row.
    grid: Grid  # All the column's features, at each point.
    texts: list[str | None] | None = None  # By point, for a text column with extracted features.
    curves: list[str] | None = None  # By point: the name of the curve that it lies on, such as a weekday or a shape.

    @property
    def has_levels(self) -> bool:
        return self.column.levels is not None or self.column.kind in (Kind.BOOLEAN, Kind.EMPTY)

    @property
    def values(self) -> np.ndarray:
        """The points as a user would hold them."""
        return decode(self.column, self.points) if self.texts is None else np.array(self.texts, object)

    @property
    def labels(self) -> list[str]:
        if self.texts is not None:
            return ["missing" if text is None else one_line(text) for text in self.texts]
        return [format_value(value, self.column, 4) for value in levels_of(self.column, self.points)]


def make_axis(
    schema: Schema,
    matrix: Matrix,
    texts: dict[int, Cells],
    index: int,
    given: Any,
    resolution: int,
    in_pair: bool = False,
) -> Axis:
    """`texts` is from `read_texts`, and has the column if that is text with extracted features."""
    column = schema.columns[index]
    name = schema.name_of(index)
    features = features_of(schema, index)
    is_text = len(features) > 1 and column.kind == Kind.TEXT
    cells = dense_column(matrix, index)
    if np.isinf(cells).any():
        raise InfiniteValue
    curves = None
    if given is not None:
        own, points = _read_grid(schema, index, given, is_text)
    elif is_text:
        rows = _typical_texts(schema, matrix, texts[index], index, resolution, in_pair)
        own, points = texts[index].take(rows), matrix[rows][:, features]
    elif len(features) > 1:
        per_curve = max(2, resolution // _PAIR_THINNING) if in_pair else resolution
        rows, curves = _typical_dates(schema, matrix, index, resolution, per_curve)
        points = matrix[rows][:, features]
    else:
        points = _default_points(column, cells, resolution)[:, None]
    grid = Grid(features, points)
    if is_text:
        return _text_axis(schema, matrix, texts[index], own, grid)
    return Axis(name, column, points[:, 0], cells, grid, curves=curves)


def _read_grid(schema: Schema, index: int, given: Any, takes_any_text: bool) -> tuple[Cells, np.ndarray]:
    """The cells of the user's grid, and the column's features at each."""
    description = f"The grid of {schema.name_of(index)!r}"
    values = as_array(given, "grid")
    if values.ndim != 1 or not len(values):
        raise ValueError(f"{description} must be a list of one or more values.")
    cells = read_array(values, description)
    matrix = np.empty((len(values), len(schema.sources)), order="F")
    if message := schema.encode_column(index, cells, description, matrix):
        if not takes_any_text:
            raise ValueError(message)
        warn(message)
    if np.isinf(points := matrix[:, features_of(schema, index)]).any():
        raise ValueError(f"{description} holds infinity. Use a finite value.")
    return cells, points


def _text_axis(schema: Schema, matrix: Matrix, by_row: Cells, by_point: Cells, grid: Grid) -> Axis:
    """Amounts lie along their number, with a curve for each shape. Other texts are levels."""
    index = grid.columns[0]
    name = schema.name_of(index)
    distinct, codes = as_text(by_point).coded()
    texts = [None if code < 0 else str(distinct[code]) for code in codes]
    if (amount := amount_of(schema, index)) is not None:
        curves = None
        if (shape := parts_of(schema, index).get(Part.SHAPE)) is not None:
            shapes = levels_of(schema.feature_columns[shape], grid.points[:, grid.columns.index(shape)])
            curves = [own or "other" for own in shapes]
        return Axis(name, NUMBERS, grid.points[:, grid.columns.index(amount)], matrix[:, amount], grid, texts, curves)
    levels = tuple(dict.fromkeys(text for text in texts if text is not None))
    code_by_text = {None: MISSING} | {text: code for code, text in enumerate(levels, FIRST_LEVEL)}
    distinct, codes = by_row.coded()
    cells = np.array([code_by_text.get(text, RARE) for text in [*distinct.tolist(), None]], np.float64)[codes]
    points = np.array([code_by_text[text] for text in texts], np.float64)
    return Axis(name, Column(Kind.TEXT, levels), points, cells, grid, texts)


def _typical_texts(
    schema: Schema, matrix: Matrix, texts: Cells, index: int, resolution: int, in_pair: bool
) -> np.ndarray:
    """Rows whose texts span the column's score, or else its number, levels or shapes. Ties go to the commoner text."""
    parts = parts_of(schema, index)
    key = parts.get(Part.SCORE, parts.get(Part.NUMBER, index if schema.columns[index].levels else max(parts.values())))
    keys = matrix[:, key]
    wanted = _default_points(schema.feature_columns[key], keys, resolution)
    if np.isnan(keys).mean() >= _TAIL and not np.isnan(wanted).any() and not in_pair:
        wanted = np.append(wanted, np.nan)  # Such as "Ask for price".
    _, firsts, counts = np.unique(texts.coded()[1], return_index=True, return_counts=True)
    rows = firsts[np.lexsort((firsts, -counts))]
    return rows[_find_first(keys[rows], wanted)]


def _typical_dates(
    schema: Schema, matrix: Matrix, index: int, resolution: int, per_curve: int
) -> tuple[np.ndarray, list[str] | None]:
    """Rows whose dates span the column, in order, and the curve of each.

    Dates at plain quantiles fall on arbitrary weekdays and hours, and so would turn a weekly or a daily pattern into
    noise. Each curve therefore keeps to one weekday and one hour.
    """
    parts = parts_of(schema, index)
    dates = matrix[:, index]
    is_present = ~np.isnan(dates)
    plain = _find_first(dates, _default_points(NUMBERS, dates, resolution))
    if not is_present.any() or parts.keys() == {Part.DAY_OF_YEAR}:
        return plain, None
    days = times = {"": is_present}
    if Part.WEEKDAY in parts:
        days = {name: matrix[:, parts[Part.WEEKDAY]] == day for day, name in enumerate(WEEKDAYS)}
    if Part.TIME_OF_DAY in parts:
        hours = np.floor(matrix[:, parts[Part.TIME_OF_DAY]] / (60 * MINUTE))
        n_hours = 1 if Part.WEEKDAY in parts else _N_HOURS
        typical = np.nanquantile(hours, (np.arange(n_hours) + 0.5) / n_hours, method="inverted_cdf")
        times = {f"{hour:02.0f}h": hours == hour for hour in typical}
    curve_by_row: dict[int, str] = {}
    for day, time in product(days, times):
        own = np.flatnonzero(days[day] & times[time])
        chosen = own[_find_first(dates[own], _default_points(NUMBERS, dates[own], per_curve))]
        curve_by_row |= dict.fromkeys(chosen.tolist(), f"{day} {time}".strip())
    if len(curve_by_row) < len(plain) / 2:  # A small table has few rows in any one hour.
        return plain, None
    rows = sorted(curve_by_row, key=dates.__getitem__)
    return np.array(rows), [curve_by_row[row] for row in rows]


def _find_first(values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where each wanted value first occurs."""
    distinct, firsts = np.unique(values, return_index=True)
    return firsts[np.searchsorted(distinct, wanted).clip(max=len(distinct) - 1)]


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
