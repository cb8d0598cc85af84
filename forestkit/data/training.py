"""From the arguments of `fit` to checked arrays."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from forestkit.data.blocks import Matrix
from forestkit.data.codes import MISSING
from forestkit.data.outputs import Outputs, read_groups, read_labels, read_numbers
from forestkit.data.ranking import rank_dense
from forestkit.data.ranks import Ranks, checksum_of
from forestkit.data.schema import Schema
from forestkit.data.sparse_ranking import rank_sparse
from forestkit.data.survey import learn_schema
from forestkit.data.tables import MOST_ROWS, open_table
from forestkit.data.weights import normalize, read_weights, weigh_classes
from forestkit.threads import thread_count


@dataclass(frozen=True)
class Request:
    """How a model wants its training data read."""

    model_name: str
    classifies: bool
    class_weight: Any
    categorical_features: Any
    n_jobs: int | None = 1
    mean_one_weights: bool = False
    keeps_all_values: bool = False  # In the ranks, for growers that draw thresholds or that cannot see the matrix.
    schema: Schema | None = None  # That of an earlier fit, which this one continues,
    outputs: Outputs | None = None  # or with this, those of the whole table of which this is a shard.


@dataclass(frozen=True)
class TrainingSet:
    """The rows that have weight."""

    schema: Schema
    outputs: Outputs
    matrix: Matrix
    ranks: Ranks
    y: np.ndarray  # Rows by outputs: numbers, or the indices of classes.
    weights: np.ndarray | None
    weight_unit: float
    sample_weight: np.ndarray | None  # As given, without the class weights.
    rows: np.ndarray | None  # Where they are in the user's table, unless they are all of it.
    n_given: int
    groups: np.ndarray | None  # Numbered from 0, without gaps.


def read_training_set(X: Any, y: Any, sample_weight: Any, request: Request, groups: Any = None) -> TrainingSet:
    table = open_table(X)
    n_rows = table.shape[0]
    for count, noun in zip(table.shape, ("sample", "feature"), strict=True):
        if count == 0:
            raise ValueError(f"X has 0 {noun}(s) (shape={table.shape}) while a minimum of 1 is required.")
    if n_rows > MOST_ROWS:
        raise ValueError(f"X has {n_rows:,} rows, and the limit is {MOST_ROWS:,}. Fit on a sample of them.")
    if y is None:
        raise ValueError(f"{request.model_name} requires y to be passed, but the target y is None.")
    if request.classifies:
        targets, outputs = read_labels(y, n_rows)
        if request.outputs is not None:
            triples = zip(request.outputs.classes or (), outputs.classes or (), targets.T, strict=True)
            targets = np.column_stack([np.searchsorted(known, own)[codes] for known, own, codes in triples])
            outputs = request.outputs
    else:
        targets = read_numbers(y, "y", n_rows)
        outputs = Outputs(targets.shape[1])

    weights = sample_weight = read_weights(sample_weight, n_rows)
    if request.class_weight is not None:
        weights = weigh_classes(request.class_weight, targets, outputs, weights)
    rows, unit = None, 1.0
    if weights is not None:
        if not weights.any():
            raise ValueError(
                "Every row has zero weight. sample_weight and class_weight must leave a non-zero number of rows."
            )
        if not weights.all():
            rows = np.flatnonzero(weights)
            weights, targets = weights[rows], targets[rows]
            sample_weight = None if sample_weight is None else sample_weight[rows]
        weights, unit = normalize(weights, request.mean_one_weights)

    if (groups := read_groups(groups, n_rows)) is not None:
        groups = np.unique(groups if rows is None else groups[rows], return_inverse=True)[1]
    if (schema := request.schema) is None:
        schema, matrix = learn_schema(table, request.categorical_features, rows, request.n_jobs)
    else:
        if request.outputs is None:
            schema = schema.continued_by(learn_schema(table, request.categorical_features, rows, request.n_jobs)[0])
        matrix = schema.encode(table, request.model_name, request.n_jobs)[slice(None) if rows is None else rows]
    ranks = _rank(schema, matrix, rows, request.n_jobs, request.keeps_all_values)
    coded = [i for i in np.flatnonzero(ranks.columns["is_categorical"]).tolist() if matrix[:, i].min() == MISSING]
    with_missing = schema.with_missing.union(coded, np.flatnonzero(ranks.columns["has_missing"]).tolist())
    schema = replace(schema, with_missing=with_missing)
    return TrainingSet(schema, outputs, matrix, ranks, targets, weights, unit, sample_weight, rows, n_rows, groups)


def _rank(schema: Schema, matrix: Matrix, rows: np.ndarray | None, n_jobs: int | None, keeps_all_values: bool) -> Ranks:
    with schema.naming_infinity(matrix, rows):
        if sparse.issparse(matrix):
            return rank_sparse(matrix)
        return rank_dense(matrix, schema.n_codes, thread_count(n_jobs), keeps_all_values)


def read_again(
    X: Any, y: Any, schema: Schema, outputs: Outputs, rows: np.ndarray | None, model_name: str, n_jobs: int | None
) -> tuple[Matrix, np.ndarray, int]:
    """The matrix and targets of what should be a model's training set, and their checksum or, if it cannot be, -1."""
    table = open_table(X)
    n_rows, kept = table.shape[0], slice(None) if rows is None else rows
    targets, found = (read_numbers(y, "y", n_rows), outputs) if outputs.classes is None else read_labels(y, n_rows)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*levels that were not seen at fit")  # Those of rows without weight.
        matrix = schema.encode(table, model_name, n_jobs)
    if not outputs.matches(found) or n_rows <= (0 if rows is None else rows[-1]):
        return matrix, targets, -1
    matrix, targets = matrix[kept], targets[kept]
    return matrix, targets, checksum_of(_rank(schema, matrix, rows, n_jobs, False), targets)
