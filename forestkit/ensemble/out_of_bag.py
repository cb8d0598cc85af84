"""Predicting each training row with the trees that did not draw it."""

import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer

from forestkit.compiled.buffers import Bytes, Floats, Longs, Records, onward
from forestkit.data.outputs import Outputs
from forestkit.data.training import TrainingSet
from forestkit.ensemble.sampling import Sampler
from forestkit.threads import share
from forestkit.tree.grove import Grove
from forestkit.tree.predict import add_leaf, visit_leaves


class Bag(NamedTuple):
    """All that is needed to draw a tree's sample again."""

    sampler: Sampler
    seed: int
    rows: np.ndarray | None  # As in the training set.
    table: int  # Its checksum.

    def drawn_rows(self) -> np.ndarray:
        rows = np.arange(self.sampler.n_rows) if self.rows is None else self.rows
        return np.repeat(rows, self.sampler.counts(self.seed).astype(np.intp))


class _OutOfBagTotals(NamedTuple):
    totals: Floats
    n_values: int
    n_trees: Longs
    bits: Bytes  # Trees by rows: whether the row is out of bag.
    bytes_per_tree: int

    def wants(self, tree: int, row: int) -> bool:
        return (self.bits[tree * self.bytes_per_tree + (row >> 3)] >> (row & 7)) & 1 == 1

    def take(self, handle: Records, tree: int, row: int, leaf: int) -> None:
        add_leaf(onward(self.totals, row * self.n_values), self.n_values, handle, leaf)
        self.n_trees[row] += 1


def out_of_bag_values(grove: Grove, bags: list[Bag], data: TrainingSet, n_jobs: int | None) -> np.ndarray:
    """Rows by values, with NaN for the rows that every tree drew."""
    n_rows = len(data.y)
    bits = np.empty((len(bags), (n_rows + 7) // 8), np.uint8)

    def mark(trees: Iterable[int]) -> None:
        for tree in trees:
            bits[tree] = np.packbits(bags[tree].sampler.counts(bags[tree].seed) == 0, bitorder="little")

    share(mark, range(len(bags)), effective_n_jobs(n_jobs))
    totals, n_trees = np.zeros((n_rows, grove.layout.n_values)), np.zeros(n_rows, np.int64)
    visit_leaves(grove, data.matrix, _OutOfBagTotals(totals, totals.shape[1], n_trees, bits, bits.shape[1]), n_jobs)
    return totals / np.where(n_trees > 0, n_trees, np.nan)[:, None]


class _Echo(BaseEstimator):
    """Lets a scorer ask for predictions that are already made: its X is the values."""

    def __init__(self, outputs: Outputs) -> None:
        self.outputs = outputs

    def predict(self, values: np.ndarray) -> np.ndarray:
        return self.outputs.predictions(values)


class _RegressorEcho(RegressorMixin, _Echo):
    pass


class _ClassifierEcho(ClassifierMixin, _Echo):
    @property
    def classes_(self) -> Any:
        return self.outputs.one_or_all(self.outputs.classes or [])

    def predict_proba(self, values: np.ndarray) -> Any:
        return self.outputs.one_or_all(self.outputs.probabilities(values))


def score_values(scoring: Any, values: np.ndarray, data: TrainingSet) -> float:
    """`scoring` is as `oob_score`. Rows count by their sample weights, except in a function, which takes none."""
    is_scored, outputs = ~np.isnan(values[:, 0]), data.outputs
    if not is_scored.all():
        warnings.warn(
            f"{np.count_nonzero(~is_scored)} of {len(values)} rows were never out of bag. Their out-of-bag predictions "
            "are NaN and the score leaves them out. Use more trees.",
            stacklevel=5,
        )
    if not is_scored.any():
        return np.nan
    y, values = outputs.as_given(data.y[is_scored]), values[is_scored]
    weights = None if data.sample_weight is None else data.sample_weight[is_scored] / data.sample_weight.max()
    if callable(scoring):
        return scoring(y, outputs.predictions(values))
    echo = (_RegressorEcho if outputs.classes is None else _ClassifierEcho)(outputs)
    if isinstance(scoring, str):
        return get_scorer(scoring)(echo, values, y, sample_weight=weights)
    if outputs.classes is None:
        return echo.score(values, y, sample_weight=weights)
    return float(np.average((outputs.predictions(values) == y).reshape(len(y), -1).all(axis=1), weights=weights))


def out_of_bag_attributes(scoring: Any, values: np.ndarray, data: TrainingSet) -> dict[str, Any]:
    outputs, by_given_row = data.outputs, np.full((data.n_given, values.shape[1]), np.nan)
    by_given_row[slice(None) if data.rows is None else data.rows] = values
    attributes: dict[str, Any] = {"oob_score_": score_values(scoring, values, data)}
    if outputs.classes is None:
        return attributes | {"oob_prediction_": outputs.predictions(by_given_row)}
    shares = outputs.padded_probabilities(by_given_row).transpose(0, 2, 1)
    return attributes | {"oob_decision_function_": shares[:, :, 0] if outputs.n_outputs == 1 else shares}
