"""The member for wide tables, in which a few columns matter among more than the trees can search."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.stats import rankdata

from forestkit.data.matrix.parts import sample_rows
from forestkit.ensemble.blending.ridge import MAX_COLUMNS, fit_terms
from forestkit.ensemble.blending.task import BlendTask, Member, fold_bits
from forestkit.model.linear import LinearTerm

_N_FOLDS = 10  # Their terms are added into one, so more folds cost nothing at predict.
_ROWS_PER_COLUMN = 5
_MAX_CELLS = 1 << 24  # Of a dense table, a sample of the rows is ranked.


class ScreenedMember(NamedTuple):
    """Straight lines and indicators for the columns that say most about the target in a fold's training rows."""

    task: BlendTask

    def fit(self) -> Member:
        task = self.task
        folds = task.places % _N_FOLDS
        n_kept = int(min(task.n_effective / _ROWS_PER_COLUMN, MAX_COLUMNS))
        is_used = np.zeros((_N_FOLDS, task.data.matrix.shape[1]), bool)
        for fold, strengths in enumerate(_strengths(task, folds)):
            is_used[fold, np.argsort(-strengths, kind="stable")[:n_kept]] = True
        fitted = fit_terms(task, is_used, bends=False, max_rows=len(folds), n_steps=task.loss.n_linear_steps)
        terms = fitted or [LinearTerm.constant(task.start)] * _N_FOLDS
        held_out = np.empty_like(task.targets)
        for fold, term in enumerate(terms):
            held_out[folds == fold] = term.predict(task.data.matrix[folds == fold])
        return Member("screened linear term", [], 1.0, terms, fold_bits(folds, len(terms)), held_out, held_out)


def _strengths(task: BlendTask, folds: np.ndarray) -> Iterator[np.ndarray]:
    """For each fold, without it: the variance of the targets that each column explains, per degree of freedom."""
    matrix, weights_by_row, targets = task.data.matrix, task.weights, task.targets
    codes_by_column = {}
    if sparse.issparse(matrix):
        matrix = matrix.copy()
        matrix.data = np.arcsinh(np.nan_to_num(matrix.data))  # No one large cell may decide.
    else:  # Ranks, in which a missing value is in the middle.
        rows = sample_rows(len(matrix), _MAX_CELLS // matrix.shape[1])
        matrix, weights_by_row, targets, folds = (own[rows] for own in (matrix, weights_by_row, targets, folds))
        codes_by_column = {own: matrix[:, own].astype(np.intp) for own in np.flatnonzero(task.data.schema.n_codes)}
        matrix = np.nan_to_num(rankdata(matrix, axis=0, nan_policy="omit") - (~np.isnan(matrix)).sum(axis=0) / 2)
    squares = matrix * matrix
    for fold in range(_N_FOLDS):
        weights = weights_by_row * (folds != fold)
        weights /= weights.sum() or 1
        deviations = weights[:, None] * (targets - weights @ targets)
        variances = weights @ squares - np.square(weights @ matrix)
        strengths = np.square(matrix.T @ deviations).sum(axis=1) / np.where(variances > 1e-9, variances, np.inf)
        for column, codes in codes_by_column.items():  # Levels have no order, so each has its own mean.
            totals = np.bincount(codes, weights)
            sums = np.array([np.bincount(codes, own)[totals > 0] for own in deviations.T])
            strengths[column] = (np.square(sums) / totals[totals > 0]).sum() / max(sums.shape[1] - 1, 1)
        yield strengths
