"""The linear term of a blend: a sum of one curve for each of some columns.

A curve runs straight between its knots and is flat beyond them, so no value of X can take it out of its range. A
category has a knot at each code.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from forestkit.compiled.buffers import Floats, Longs, as_buffers, offset, read_only
from forestkit.compiled.jit import as_int, kernel
from forestkit.compiled.sorting import first_not_below
from forestkit.data.matrix.blocks import Matrix, Window, copy_window, source_of
from forestkit.threads import map_on_threads, threads_worth

_CELLS_PER_TASK = 1 << 16  # Few enough to stay in the cache.


class LinearTerm(NamedTuple):
    """Curve i has the items from `starts[i]` up to `starts[i + 1]`. The first of them is for missing values."""

    intercept: Floats  # (n_values,)
    columns: Longs  # By curve: its column of X.
    starts: Longs
    knots: Floats  # Ascending, and halved so that their differences cannot overflow. NaN for a curve's first item.
    values: Floats  # (n_items, n_values). Each curve's mean over the training rows is zero.

    @classmethod
    def constant(cls, intercept: np.ndarray) -> LinearTerm:
        return cls(intercept, np.empty(0, np.int64), np.zeros(1, np.int64), np.empty(0), np.empty((0, len(intercept))))

    def only(self, is_kept: np.ndarray) -> LinearTerm:
        """The term without its intercept, and with only the curves of the columns in this mask."""
        by_item = np.repeat(is_kept[self.columns], np.diff(self.starts))
        return self._replace(intercept=np.zeros_like(self.intercept), values=self.values * by_item[:, None])

    def predict(self, matrix: Matrix, n_threads: int = 1) -> np.ndarray:
        """The term's value, of shape (n_rows, n_values)."""
        sums = np.tile(self.intercept, (matrix.shape[0], 1))
        self.add_curves(matrix, sums, n_threads)
        return sums

    def add_curves(self, matrix: Matrix, sums: np.ndarray, n_threads: int = 1) -> None:
        """Add the curves to `sums`, of shape (n_rows, n_values) or (n_rows, n_columns, n_values)."""
        if not len(self.columns):
            return
        n_rows, n_columns = matrix.shape
        n_values = len(self.intercept)
        term = LinearTerm(*map(read_only, self))
        source = source_of(matrix)
        step = max(1, _CELLS_PER_TASK // n_columns)
        steps = int(np.prod(sums.shape[1:])), n_values * (sums.ndim == 3)

        def add_rows(first: int) -> None:
            n = min(step, n_rows - first)
            cells = (np.zeros if sparse.issparse(matrix) else np.empty)((n_columns, n))
            copy_window(source, Window(first, n, 0, n_columns), cells, n)
            _sum_curves(term, len(self.columns), n_values, cells, n, sums[first:], *steps)

        map_on_threads(add_rows, range(0, n_rows, step), threads_worth(n_threads, n_rows * n_columns, _CELLS_PER_TASK))


def sum_terms(terms: Sequence[LinearTerm], factor: Any = 1.0) -> LinearTerm:
    """The sum of the terms, times a factor. Curves of one column that have the same knots become one."""
    values_by_curve: dict[tuple[int, bytes], np.ndarray] = {}
    for term in terms:
        for column, start, stop in zip(term.columns.tolist(), term.starts[:-1], term.starts[1:], strict=True):
            if (values := term.values[start:stop] * factor).any():
                key = column, term.knots[start:stop].tobytes()
                values_by_curve[key] = values_by_curve.get(key, 0) + values
    intercept = np.sum([term.intercept * factor for term in terms], axis=0)
    return LinearTerm(
        intercept=intercept,
        columns=np.array([column for column, _ in values_by_curve], np.int64),
        starts=np.cumsum([0, *map(len, values_by_curve.values())], dtype=np.int64),
        knots=np.frombuffer(b"".join(knots for _, knots in values_by_curve)).copy(),
        values=np.vstack([np.empty((0, len(intercept))), *values_by_curve.values()]),
    )


@kernel
def _sum_curves(
    term: Any, n_curves: int, n_values: int, cells: Floats, n_rows: int, sums: Floats, row_step: int, column_step: int
) -> None:
    term, cells, sums = as_buffers((term, cells, sums))
    for curve in range(n_curves):
        column = term.columns[curve]
        missing, last = term.starts[curve], term.starts[curve + 1] - 1
        for row in range(n_rows):
            half = cells[column * n_rows + row] / 2
            upper = as_int(first_not_below(term.knots, missing + 2, last, half))
            fraction = (half - term.knots[upper - 1]) / (term.knots[upper] - term.knots[upper - 1])
            fraction = min(max(fraction, 0.0), 1.0)
            if half != half:
                upper = missing + 1
                fraction = 0.0
            lower_values = offset(term.values, (upper - 1) * n_values)
            row_sums = offset(sums, row * row_step + column * column_step)
            for value in range(n_values):
                # In this form a flat stretch is exactly flat, as a constraint needs.
                row_sums[value] += (
                    lower_values[value] + (lower_values[n_values + value] - lower_values[value]) * fraction
                )
