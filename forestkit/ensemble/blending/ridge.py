"""Fitting a linear term for each fold, by ridge regression on the other folds.

A number gets a slope, and a step for each stretch between two knots, so a light penalty lets its curve bend. The
outer knots lie inside the column's range, which keeps an outlier from pulling the slope. A category gets an indicator
for each of its commonest levels.
"""

from typing import NamedTuple

import numpy as np

from forestkit.data.columns.codes import MIN_CODES_OF_NAMES
from forestkit.data.matrix.parts import dense
from forestkit.ensemble.blending.task import N_FOLDS, BlendTask
from forestkit.model.linear import LinearTerm

MAX_COLUMNS = 300  # The fit takes time cubic in the number of coefficients, so a wider table has no linear term.
_MAX_COLUMNS_TO_BEND = 80
_MAX_INDICATORS = 600  # Of all categories together.
_MAX_LEVELS = 60  # Of one category.
_MIN_LEVEL_ROWS = 3
# The indicators of a column of many levels are lower, which penalises them more. What another column can explain then
# goes to that column, and so holds for new levels too.
_NAME_HEIGHT = 0.3
_MAX_CELLS = 1 << 20  # Of X. On a larger table, a sample of the rows fixes the few coefficients well enough.
_MIN_ROWS = 10_000
_N_STRETCHES = 5
_TAIL = 0.01  # The share of the rows beyond each outer knot.
_PENALTIES = np.logspace(-1.5, 4, 12)  # In rows of weight 1.


class _Curve(NamedTuple):
    column: int
    knots: np.ndarray  # As in `LinearTerm`, with NaN first.
    basis: np.ndarray  # (n_knots, n_coefficients): what each coefficient adds at each knot.

    def design(self, cells: np.ndarray) -> np.ndarray:
        """The basis at each of the column's cells."""
        curve = LinearTerm(
            np.zeros(self.basis.shape[1]), np.zeros(1, np.int64), np.array([0, len(self.knots)]), self.knots, self.basis
        )
        return curve.predict(np.ascontiguousarray(cells[:, None]))


def _category_curve(column: int, cells: np.ndarray, n_codes: int, max_levels: int) -> _Curve:
    counts = np.bincount(cells.astype(np.intp), minlength=n_codes)
    codes = np.argsort(-counts, kind="stable")[: min(max_levels, np.count_nonzero(counts >= _MIN_LEVEL_ROWS))]
    height = _NAME_HEIGHT if n_codes >= MIN_CODES_OF_NAMES else 1.0
    return _Curve(
        column, np.append(np.nan, np.arange(n_codes) / 2), height * (np.arange(-1, n_codes)[:, None] == codes)
    )


def _number_curve(column: int, cells: np.ndarray, n_stretches: int) -> _Curve | None:
    """None if the column is constant but for its tails."""
    halves = cells[~np.isnan(cells)] / 2
    if not len(halves):
        return None
    knots = np.unique(np.quantile(halves, np.linspace(_TAIL, 1 - _TAIL, n_stretches + 1), method="nearest"))
    if len(knots) < 2:
        return None
    positions, knot_positions = (
        (values - knots[0]) / (knots[-1] - knots[0]) for values in (halves.clip(*knots[[0, -1]]), knots)
    )
    slope = knot_positions / positions.std()
    steps = np.tri(len(knots), len(knots) - 1 if len(knots) > 2 else 0, -1)
    basis = np.column_stack([slope, steps]) / 2  # The spread of an indicator, so that one penalty suits all.
    missing = [np.interp(np.median(positions), knot_positions, values) for values in basis.T]
    basis = np.vstack([missing, basis])
    if len(halves) < len(cells):
        basis = np.column_stack([basis, np.arange(len(basis)) == 0])
    return _Curve(column, np.append(np.nan, knots), basis)


def _curves_of(matrix: np.ndarray, n_codes: np.ndarray) -> list[_Curve]:
    max_levels = min(_MAX_LEVELS, _MAX_INDICATORS // max(int(np.count_nonzero(n_codes)), 1))
    n_stretches = _N_STRETCHES if len(n_codes) <= _MAX_COLUMNS_TO_BEND else 1
    curves = [
        _category_curve(column, cells, n, max_levels) if n else _number_curve(column, cells, n_stretches)
        for column, (cells, n) in enumerate(zip(matrix.T, n_codes.tolist(), strict=True))
    ]
    return [curve for curve in curves if curve and curve.basis.size]


def fit_linear_terms(task: BlendTask) -> list[LinearTerm] | None:
    """For each fold, a term that was fitted without it. All have the same knots. None if the table has no term."""
    data = task.data
    n_rows, n_columns = data.matrix.shape
    if n_columns > MAX_COLUMNS:
        return None
    n_sampled = min(n_rows, max(_MAX_CELLS // n_columns, _MIN_ROWS))
    rows = np.sort(np.random.default_rng(task.seed_for("ridge")).choice(n_rows, n_sampled, replace=False))
    matrix = np.asarray(dense(data.matrix[rows]), np.float64)
    folds = task.folds[rows]
    if not (curves := _curves_of(matrix, data.schema.n_codes)) or len(np.unique(folds)) < N_FOLDS:
        return None

    def products_in(fold: int) -> np.ndarray:
        """The weighted sums of the products of a constant, the basis and the targets."""
        own = folds == fold
        parts = [curve.design(matrix[own, curve.column]) for curve in curves]
        table = np.column_stack([np.ones(own.sum()), *parts, task.targets[rows[own]]])
        table *= np.sqrt(data.row_weights[rows[own], None])
        return table.T @ table

    products = [products_in(fold) for fold in range(N_FOLDS)]
    n_values = data.outputs.n_values
    fits = [_solve(np.sum(products[:fold] + products[fold + 1 :], axis=0), n_values) for fold in range(N_FOLDS)]
    losses = sum(_squared_errors(fit, held_out) for fit, held_out in zip(fits, products, strict=True))
    total = np.sum(products, axis=0)
    means = total[0, 1:-n_values] / total[0, 0]
    return [_as_term(curves, fit[np.argmin(losses)], means) for fit in fits]


def _solve(products: np.ndarray, n_values: int) -> np.ndarray:
    """For each penalty, the intercept and the coefficients, of shape (n_penalties, 1 + n_coefficients, n_values)."""
    means = products[0, 1:] / products[0, 0]
    centred = products[1:, 1:] - np.outer(products[0, 1:], means)
    variances, axes = np.linalg.eigh(centred[:-n_values, :-n_values])
    along_axes = axes.T @ centred[:-n_values, -n_values:]
    coefficients = axes @ (along_axes / (variances[:, None] + _PENALTIES[:, None, None]))
    intercepts = means[-n_values:] - means[:-n_values] @ coefficients
    return np.concatenate([intercepts[:, None], coefficients], axis=1)


def _squared_errors(fits: np.ndarray, products: np.ndarray) -> np.ndarray:
    """For each of `_solve`'s fits, its squared error on the rows with these products, but for a constant."""
    n = fits.shape[1]
    return np.sum(fits * (products[:n, :n] @ fits - 2 * products[:n, n:]), axis=(1, 2))


def _as_term(curves: list[_Curve], fit: np.ndarray, means: np.ndarray) -> LinearTerm:
    """The term with this intercept and these coefficients. `means` are those of the basis over the rows."""
    ends = np.cumsum([curve.basis.shape[1] for curve in curves])[:-1]
    by_curve = zip(curves, np.split(fit[1:], ends), np.split(means, ends), strict=True)
    return LinearTerm(
        intercept=fit[0] + means @ fit[1:],
        columns=np.array([curve.column for curve in curves], np.int64),
        starts=np.cumsum([0, *(len(curve.knots) for curve in curves)], dtype=np.int64),
        knots=np.concatenate([curve.knots for curve in curves]),
        values=np.vstack([(curve.basis - mean) @ coefficients for curve, coefficients, mean in by_curve]),
    )
