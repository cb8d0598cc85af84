"""The rounds of missForest, and filling new rows with the forests of the best round."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from forestkit.data.columns.codes import RARE
from forestkit.data.columns.decoding import levels_of
from forestkit.data.columns.schema import Schema
from forestkit.data.duplicates import find_repeats
from forestkit.data.matrix.parts import sample_rows
from forestkit.data.tables.cells import NUMERIC, Kind
from forestkit.data.targets.outputs import Outputs
from forestkit.data.training import Targets, make_training_set
from forestkit.ensemble.bagging.sampling import Bag
from forestkit.ensemble.forest.fitting import fit_forest
from forestkit.ensemble.forest.params import ForestParams
from forestkit.ensemble.imputing.choices import Choices
from forestkit.ensemble.imputing.filling import count_decimals
from forestkit.ensemble.out_of_bag.rows import OutOfBag
from forestkit.model.losses import unit_of
from forestkit.model.model import Model
from forestkit.progress import progress
from forestkit.tree.params import TreeParams

N_SWEEPS = 3  # Over the columns, in filling rows. Each sweep starts from better guesses for a row's other gaps.
_MIN_GAIN = 0.02  # Another round follows only if this one cut the out-of-bag error by this share.
_FEATURE_SHARE = 0.7
_MOST_FEATURES = 40  # A node of a wide table tries no more.
_DRAWS_PER_ROW = 1.4  # Random thresholds need less bagging than a bootstrap gives.
_ROWS_TO_SCORE = 1000
_MIN_KNOWN_SHARE = 0.5  # A column in which more of the cells have a pooled level holds IDs.


@dataclass(frozen=True)
class ImputerParams:
    n_estimators: int
    max_iter: int
    max_samples: int
    seed: int
    n_jobs: int | None
    verbose: int


class FittedImputer(NamedTuple):
    schema: Schema
    models: dict[int, Model]  # By column, in the order of filling. A model's classes are the column's codes.
    starts: np.ndarray  # By column: its median or commonest level, or what stands for missing if it has no model.
    errors: np.ndarray  # By column.
    decimals: np.ndarray  # By column, as `count_decimals` gives them.
    n_rounds: int
    choices: dict[int, Choices]  # By column, for those that have them.

    def fill(self, matrix: np.ndarray, is_missing: np.ndarray, n_jobs: int | None) -> np.ndarray:
        """A copy of the matrix, with its gaps filled."""
        fillers = {column: partial(model.predictions, n_jobs=n_jobs) for column, model in self.models.items()}
        return _sweep(np.where(is_missing, self.starts, matrix), is_missing, fillers)


def _sweep(filled: np.ndarray, is_missing: np.ndarray, fillers: Mapping[int, Callable[..., np.ndarray]]) -> np.ndarray:
    """Fill the gaps again and again, in place. A filler takes rows, and gives their cells in its column."""
    gaps = {column: rows for column in fillers if len(rows := np.flatnonzero(is_missing[:, column]))}
    for _ in range(N_SWEEPS if len(gaps) > 1 else 1):
        for column, rows in gaps.items():
            filled[rows, column] = fillers[column](filled[rows])
    return filled


class _ColumnForest(NamedTuple):
    model: Model
    bags: list[Bag]
    rows: np.ndarray  # Those that it learned from.


class _Rounds:
    def __init__(self, params: ImputerParams, schema: Schema, matrix: np.ndarray, choices: dict[int, Choices]) -> None:
        self.choices = choices
        self.params = params
        self.schema = schema
        self.is_missing = schema.missing_cells(matrix)
        self.is_known = ~self.is_missing & ~((matrix == RARE) & (schema.n_codes > 0))  # A pool is no value to fill in.
        self.has_levels = [column.levels is not None or column.kind == Kind.BOOLEAN for column in schema.columns]
        order = np.argsort(self.is_missing.sum(axis=0), kind="stable").tolist()
        self.known_shares = self.is_known.sum(axis=0) / np.maximum((~self.is_missing).sum(axis=0), 1)
        self.columns = [column for column in order if self.known_shares[column] >= _MIN_KNOWN_SHARE]
        self.starts = np.array([column.null_code for column in schema.columns], np.float64)
        for column in self.columns:
            self.starts[column] = self._start(column, matrix[self.is_known[:, column], column])
        self.filled = np.where(self.is_missing, self.starts, matrix)

    def _start(self, column: int, known: np.ndarray) -> float:
        if self.has_levels[column]:
            return float(np.bincount(known.astype(np.intp)).argmax())
        return float(np.quantile(known, 0.5, method="lower"))

    def fit(self, column: int) -> _ColumnForest:
        params = self.params
        rows = np.flatnonzero(self.is_known[:, column])
        matrix = self.filled[rows]
        y = matrix[:, [column]]
        outputs = Outputs(1)
        if classifies := self.has_levels[column]:
            classes, indices = np.unique(y[:, 0], return_inverse=True)
            y, outputs = indices[:, None], Outputs(1, [classes])
        matrix[:, column] = 0  # No split can use a constant, and the forest still takes whole rows.
        n_features = min(max(2, round(_FEATURE_SHARE * matrix.shape[1])), _MOST_FEATURES)
        seed = int(np.random.SeedSequence([params.seed, column]).generate_state(1)[0])
        tree = TreeParams(
            "gini" if classifies else "squared_error", "random", max_features=n_features, random_state=seed
        )
        n_draws = min(round(_DRAWS_PER_ROW * len(rows)), params.max_samples)
        forest_params = ForestParams("ForestImputer", classifies, tree, params.n_estimators, params.n_jobs)
        repeats = find_repeats(matrix, self.schema.n_codes, y, classifies)
        copies = repeats if repeats and repeats.are_copies else None
        targets = Targets(y, outputs, len(y))
        data = make_training_set(self.schema, matrix, targets, params.n_jobs, in_forest=True, repeats=copies)
        forest = fit_forest(replace(forest_params, max_samples=n_draws), data)
        return _ColumnForest(forest.model, forest.bags, rows)

    def refill(self, column: int, forest: _ColumnForest) -> None:
        rows = self.is_missing[:, column]
        self.filled[rows, column] = forest.model.predictions(self.filled[rows], self.params.n_jobs)

    def error(self, column: int, forest: _ColumnForest, others: dict[int, _ColumnForest] | None = None) -> float:
        """The out-of-bag error on a sample of the known cells: the share that are wrong, or 1 - R².

        A row's other gaps were filled with the help of the cell that is scored, which flatters it. With the `others`,
        they are filled again without it, and the guess is the one that `transform` would write.
        """
        n_jobs = self.params.n_jobs
        sample = sample_rows(len(forest.rows), _ROWS_TO_SCORE)
        out_of_bag = OutOfBag(forest.bags, self.filled[forest.rows], n_jobs, sample)
        truth = out_of_bag.matrix[:, column].copy()
        outputs, tree_set = forest.model.outputs, forest.model.tree_set
        is_scored = np.unpackbits(np.bitwise_or.reduce(out_of_bag.bits), count=len(truth), bitorder="little") > 0

        def predict_unseen(rows: np.ndarray) -> np.ndarray:
            out_of_bag.matrix = rows
            return outputs.predictions(np.nan_to_num(out_of_bag.mean_values(tree_set.trees)))

        if others is None:
            predicted = predict_unseen(out_of_bag.matrix)
        else:
            is_missing = self.is_missing[forest.rows[sample]]
            is_missing[:, column] = True
            fillers: dict[int, Callable[..., np.ndarray]] = {
                other: partial(own.model.predictions, n_jobs=n_jobs) for other, own in others.items()
            }
            fillers[column] = predict_unseen
            predicted = _sweep(np.where(is_missing, self.starts, out_of_bag.matrix), is_missing, fillers)[:, column]
            if column in self.choices:
                predicted = self.choices[column].nearest(predicted).values
        if not is_scored.any():
            return np.nan
        truth, predicted = truth[is_scored], predicted[is_scored]
        if self.has_levels[column]:
            return float(1 - np.mean(truth == predicted) * self.known_shares[column])  # No pooled level is guessed.
        unit = unit_of(truth)
        return float(np.mean(np.square(predicted / unit - truth / unit)) / (np.var(truth / unit) or np.inf))


def fit_imputer(
    params: ImputerParams, schema: Schema, matrix: np.ndarray, choices: dict[int, Choices]
) -> FittedImputer:
    rounds = _Rounds(params, schema, matrix, choices)
    incomplete = [column for column in rounds.columns if rounds.is_missing[:, column].any()]
    best: dict[int, _ColumnForest] = {}
    best_error = np.inf
    n_rounds = 0
    with progress(params.verbose, None, "forest") as report:
        while n_rounds < (params.max_iter if len(incomplete) > 1 else 1):
            n_rounds += 1
            forests = {}
            error = 0.0
            for column in incomplete:
                forests[column] = rounds.fit(column)
                error += np.nan_to_num(rounds.error(column, forests[column]))
                rounds.refill(column, forests[column])
                report(1)
            best = forests if error < best_error else best
            if error >= (1 - _MIN_GAIN) * best_error:
                break
            best_error = error
        # New rows may have gaps anywhere, so the complete columns get a forest too.
        forests = {column: best.get(column) or rounds.fit(column) for column in rounds.columns}
    errors = np.full(len(schema.columns), np.nan)
    errors[rounds.columns] = [rounds.error(column, forest, forests) for column, forest in forests.items()]
    models = {column: forest.model for column, forest in forests.items()}
    decimals = [
        count_decimals(levels_of(column, matrix[rounds.is_known[:, index], index])) if column.kind in NUMERIC else 0
        for index, column in enumerate(schema.columns)
    ]
    return FittedImputer(schema, models, rounds.starts, errors, np.array(decimals, np.int64), n_rounds, choices)
