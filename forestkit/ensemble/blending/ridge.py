"""Fitting a linear term for each fold, by penalised Newton steps on the other folds.

A number gets a slope, and a step for each stretch between two knots, so a light penalty lets its curve bend. The
outer knots lie inside the column's range, which keeps an outlier from pulling the slope. A category gets an indicator
for each of its commonest levels.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from forestkit.data.columns.codes import MIN_CODES_OF_NAMES
from forestkit.data.columns.constraints import directions_by_feature
from forestkit.data.matrix.parts import dense
from forestkit.ensemble.blending.task import N_FOLDS, BlendTask
from forestkit.model.linear import LinearTerm
from forestkit.threads import map_on_threads, thread_count, threads_worth

MAX_COLUMNS = 300  # The fit takes time cubic in the number of coefficients, so a wider table is screened.
_MAX_COLUMNS_TO_BEND = 80
_MAX_INDICATORS = 600  # Of all categories together.
_MAX_LEVELS = 60  # Of one category.
_MIN_LEVEL_ROWS = 3
# The indicators of a column of many levels are lower, which penalises them more. What another column can explain then
# goes to that column, and so holds for new levels too.
_NAME_HEIGHT = 0.3
_MAX_CELLS = 1 << 20  # Of X. On a larger table, a sample of the rows fixes the few coefficients well enough.
_CELLS_PER_THREAD = 100_000  # Of the basis at all rows.
_MIN_ROWS = 10_000
_MIN_QUICK_ROWS = 4000
_ROWS_PER_QUICK_ROW = 16
_QUICK_STEPS = 2  # Of Newton's method. The trees take the rest.
_MIN_EVENTS = 500  # In a quick sample: the rows of a rare class, or the claims among many zeros.
_N_STRETCHES = 5  # Between the knots of a curve that bends.
_TAIL = 0.01  # The share of the rows beyond each outer knot.
_PENALTIES = np.logspace(-1.5, 4, 12)  # In rows of weight 1.
_MIN_PROGRESS = 0.999  # Newton's steps stop at one that leaves more of the held-out loss.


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


def _curves_of(matrix: np.ndarray, columns: np.ndarray, n_codes: np.ndarray, bends: bool) -> list[_Curve]:
    """`matrix` holds only these columns."""
    max_levels = min(_MAX_LEVELS, _MAX_INDICATORS // max(int(np.count_nonzero(n_codes[columns])), 1))
    curves = [
        _category_curve(column, cells, n, max_levels)
        if n
        else _number_curve(column, cells, _N_STRETCHES if bends else 1)
        for column, cells, n in zip(columns.tolist(), matrix.T, n_codes[columns].tolist(), strict=True)
    ]
    return [curve for curve in curves if curve and curve.basis.size]


def fit_linear_terms(task: BlendTask, is_quick: bool) -> list[LinearTerm] | None:
    """For each fold, a term that was fitted without it. None if the table has no such term.

    A quick one takes fewer rows and steps, and leaves the columns of many levels to the trees.
    """
    n_codes = task.data.schema.n_codes
    is_used = (n_codes < MIN_CODES_OF_NAMES) | (not is_quick)
    if len(n_codes) > MAX_COLUMNS or not is_used.any():
        return None
    max_rows = n_rows = len(task.folds)
    n_steps = task.loss.n_linear_steps
    if is_quick:
        n_steps = min(n_steps, _QUICK_STEPS)
        n_events = np.count_nonzero(task.targets[:, 0] != np.median(task.targets[:, 0]))
        max_rows = max(_MIN_QUICK_ROWS, n_rows // _ROWS_PER_QUICK_ROW, _MIN_EVENTS * n_rows // int(n_events or 1))
    return fit_terms(task, np.tile(is_used, (N_FOLDS, 1)), len(n_codes) <= _MAX_COLUMNS_TO_BEND, max_rows, n_steps)


def fit_terms(
    task: BlendTask, is_used: np.ndarray, bends: bool, max_rows: int, n_steps: int
) -> list[LinearTerm] | None:
    """A term for each fold. `is_used` has a mask of the columns for each. The folds share the best penalty."""
    data, loss = task.data, task.loss
    columns = np.flatnonzero(is_used.any(axis=0))
    n_sampled = min(len(data.y), max_rows, max(_MAX_CELLS // len(columns), _MIN_ROWS))
    rows = np.sort(np.random.default_rng(task.seed_for("ridge")).choice(len(data.y), n_sampled, replace=False))
    matrix = np.asarray(dense(data.matrix[rows][:, columns]), np.float64)
    folds, targets, weights = task.places[rows] % len(is_used), task.targets[rows], data.row_weights[rows]
    if not (curves := _curves_of(matrix, columns, data.schema.n_codes, bends)) or len(np.unique(folds)) < len(is_used):
        return None
    parts = [curve.design(matrix[:, np.searchsorted(columns, curve.column)]) for curve in curves]
    design = np.column_stack([np.ones(n_sampled), *parts])
    sources = np.repeat([curve.column for curve in curves], [part.shape[1] for part in parts])

    def step(fold: int, scores: np.ndarray) -> np.ndarray:
        """For each penalty, the coefficients after a Newton step from these scores."""
        own, kept = folds != fold, np.append(True, is_used[fold, sources])
        steps, curvatures = loss.newton(targets[own], scores[own])
        table = np.column_stack([design[own] if kept.all() else design[np.ix_(own, kept)], scores[own] + steps])
        table *= np.sqrt(weights[own] * curvatures)[:, None]
        fits = np.zeros((len(_PENALTIES), len(kept), targets.shape[1]))
        fits[:, kept] = _solve(table.T @ table, targets.shape[1])
        return fits

    def held_out_losses(fold: int, fits: np.ndarray) -> list[float]:
        own = folds == fold
        return [weights[own] @ loss.value(targets[own], scores) for scores in design[own] @ fits]

    def by_fold[Result](function: Callable[[int, np.ndarray], Result], arrays: list[np.ndarray]) -> list[Result]:
        n_threads = threads_worth(thread_count(task.params.n_jobs), design.size, _CELLS_PER_THREAD)
        return map_on_threads(lambda fold: function(fold, arrays[fold]), range(len(arrays)), n_threads)

    scores = [loss.first_scores(targets, weights)] * len(is_used)
    lowest = np.inf
    best: list[np.ndarray] = []
    for _ in range(n_steps):
        fits = by_fold(step, scores)
        losses = np.nan_to_num(np.sum(by_fold(held_out_losses, fits), axis=0), nan=np.inf)
        if best and losses.min() > _MIN_PROGRESS * lowest:
            break
        best = [fit[losses.argmin()] for fit in fits]
        for fold, fit in enumerate(best):  # From scores that are much too low, the next step would overshoot.
            fit[0] += loss.best_shift(targets, design @ fit, weights * (folds != fold))
        lowest = np.sum([held_out_losses(fold, fit[None]) for fold, fit in enumerate(best)])
        scores = [design @ fit for fit in best]
    means = np.average(design[:, 1:], axis=0, weights=weights)
    return [_in_order(_as_term(curves, fit, means), task) for fit in best]


def _solve(products: np.ndarray, n_values: int) -> np.ndarray:
    """For each penalty, the intercept and the coefficients, of shape (n_penalties, 1 + n_coefficients, n_values).

    `products` are the weighted sums of the products of a constant, the basis and the targets.
    """
    means = products[0, 1:] / products[0, 0]
    centred = products[1:, 1:] - np.outer(products[0, 1:], means)
    variances, axes = np.linalg.eigh(centred[:-n_values, :-n_values])
    along_axes = axes.T @ centred[:-n_values, -n_values:]
    coefficients = axes @ (along_axes / (variances[:, None] + _PENALTIES[:, None, None]))
    intercepts = means[-n_values:] - means[:-n_values] @ coefficients
    return np.concatenate([intercepts[:, None], coefficients], axis=1)


def _in_order(term: LinearTerm, task: BlendTask) -> LinearTerm:
    """The term with each constrained column's curve replaced by the nearest one that only rises or only falls."""
    directions = directions_by_feature(task.params.monotonic_cst, task.data.schema)[term.columns]
    for curve in np.flatnonzero(directions).tolist():
        values = term.values[term.starts[curve] + 1 : term.starts[curve + 1], 0]
        values[:] = isotonic_regression(values, increasing=directions[curve] > 0).x
    return term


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
