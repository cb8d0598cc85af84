"""From the arguments of `fit` to checked arrays."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from forestkit.data.blocks import Matrix
from forestkit.data.cells import Kind
from forestkit.data.codes import MAX_LEVELS_UNPOOLED, MISSING
from forestkit.data.column_stats import learn_schema
from forestkit.data.copies import find_copies
from forestkit.data.outputs import (
    Outputs,
    read_groups,
    read_labels,
    read_numbers,
    warn_of_measurements,
    warn_of_misaligned_rows,
)
from forestkit.data.pooling import Signal, choose_pooled, pool_levels
from forestkit.data.ranks.arrays import Ranks, checksum_of
from forestkit.data.ranks.dense import rank_dense
from forestkit.data.ranks.sparse import rank_sparse
from forestkit.data.schema import Schema
from forestkit.data.tables.opening import MAX_ROWS, describe_column, open_table
from forestkit.data.weights import normalize, read_weights, weigh_classes
from forestkit.threads import thread_count

_N_SAMPLED = 256  # Rows that show whether a column's numbers are larger than fractions.
_LARGEST_FRACTION = 2.0


@dataclass(frozen=True)
class ReadOptions:
    """How a model wants its training data read."""

    model_name: str
    classifies: bool
    class_weight: Any
    categorical_features: Any
    n_jobs: int | None = 1
    in_forest: bool = False
    holds_out_rows: bool = True  # In samples or folds, which must keep copied rows together.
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
    copies: np.ndarray | None  # The same for the distinct rows, if some rows are copies of others.
    noise_ratios: np.ndarray  # By column: how unreliable the levels' means are. See pooling.py.


def read_training_set(X: Any, y: Any, sample_weight: Any, read_options: ReadOptions, groups: Any = None) -> TrainingSet:
    table = open_table(X, None if read_options.schema is None else read_options.schema.labels)
    n_rows = table.shape[0]
    for count, noun in zip(table.shape, ("sample", "feature"), strict=True):
        if count == 0:
            raise ValueError(f"X has 0 {noun}(s) (shape={table.shape}) while a minimum of 1 is required.")
    if n_rows > MAX_ROWS:
        raise ValueError(f"X has {n_rows:,} rows, and the limit is {MAX_ROWS:,}. Fit on a sample of them.")
    if y is None:
        raise ValueError(f"{read_options.model_name} requires y to be passed, but the target y is None.")
    warn_of_misaligned_rows(X, y=y, sample_weight=sample_weight, groups=groups)
    if read_options.classifies:
        targets, outputs = read_labels(y, n_rows)
        warn_of_measurements(outputs, n_rows)
        if read_options.outputs is not None:
            triples = zip(read_options.outputs.classes or (), outputs.classes or (), targets.T, strict=True)
            targets = np.column_stack([np.searchsorted(known, own)[codes] for known, own, codes in triples])
            outputs = read_options.outputs
    else:
        targets = read_numbers(y, "y", n_rows)
        outputs = Outputs(targets.shape[1])

    weights = sample_weight = read_weights(sample_weight, n_rows)
    if read_options.class_weight is not None:
        weights = weigh_classes(read_options.class_weight, targets, outputs, weights)
    rows = None
    unit = 1.0
    if weights is not None:
        if not weights.any():
            raise ValueError(
                "Every row has zero weight. sample_weight and class_weight must leave a non-zero number of rows."
            )
        if not weights.all():
            rows = np.flatnonzero(weights)
            weights = weights[rows]
            targets = targets[rows]
            sample_weight = None if sample_weight is None else sample_weight[rows]
        weights, unit = normalize(weights, to_mean_one=read_options.in_forest)

    if (groups := read_groups(groups, n_rows)) is not None:
        groups = np.unique(groups if rows is None else groups[rows], return_inverse=True)[1]
    if (schema := read_options.schema) is None:
        schema, matrix = learn_schema(table, read_options.categorical_features, rows, read_options.n_jobs)
        _warn_if_all_are_identifiers(schema)
    else:
        if read_options.outputs is None:
            as_at_first = schema.with_own_formats(table)
            schema = schema.continued_by(
                learn_schema(as_at_first, read_options.categorical_features, rows, read_options.n_jobs)[0]
            )
        matrix = schema.encode(table, read_options.model_name, read_options.n_jobs, is_training=True)
        matrix = matrix if rows is None else matrix[rows]

    ranks, copies = _rank_and_find_copies(schema, matrix, targets, rows, read_options)
    signal = Signal(matrix, targets, read_options.classifies, copies)
    is_shard = read_options.outputs is not None
    if (read_options.schema is None or is_shard) and (pooled := choose_pooled(signal, schema)):
        schema = pool_levels(schema, matrix, pooled, signal, keeps_schema=is_shard)
        ranks, copies = _rank_and_find_copies(schema, matrix, targets, rows, read_options)
        signal = Signal(matrix, targets, read_options.classifies, copies)
    return TrainingSet(
        schema=_with_observations(schema, matrix, ranks),
        outputs=outputs,
        matrix=matrix,
        ranks=ranks,
        y=targets,
        weights=weights,
        weight_unit=unit,
        sample_weight=sample_weight,
        rows=rows,
        n_given=n_rows,
        groups=groups,
        copies=copies,
        noise_ratios=signal.noise_ratios(schema, read_options.in_forest),
    )


def _rank_and_find_copies(
    schema: Schema, matrix: Matrix, y: np.ndarray, rows: np.ndarray | None, read_options: ReadOptions
) -> tuple[Ranks, np.ndarray | None]:
    ranks = _rank(schema, matrix, rows, read_options.n_jobs, read_options.keeps_all_values)
    copies_matter = (
        read_options.holds_out_rows or schema.n_codes.max() > MAX_LEVELS_UNPOOLED
    )  # They would feign a signal.
    return ranks, find_copies(matrix, ranks.columns, y) if copies_matter else None


def _warn_if_all_are_identifiers(schema: Schema) -> None:
    if all(column.expects_new and not column.levels for column in schema.columns):
        warnings.warn(
            f"{describe_column(schema.labels, 0)} has another value in every row, and X has no other kind of column, "
            "so the model is a constant. If X comes from a CSV file, check the separator.",
            stacklevel=5,
        )


def _with_observations(schema: Schema, matrix: Matrix, ranks: Ranks) -> Schema:
    """The schema, with the columns that had missing values and those whose numbers were not fractions."""
    coded = [i for i in np.flatnonzero(ranks.columns["is_categorical"]).tolist() if matrix[:, i].min() == MISSING]
    with_missing = schema.with_missing.union(coded, np.flatnonzero(ranks.columns["has_missing"]).tolist())
    if schema.labels is None:
        return replace(schema, with_missing=with_missing)
    is_large = (np.abs(matrix[:: len(matrix) // _N_SAMPLED + 1]) > _LARGEST_FRACTION).any(axis=0)
    large = [index for index in np.flatnonzero(is_large).tolist() if schema.columns[index].kind == Kind.NUMBER]
    return replace(schema, with_missing=with_missing, takes_percent=schema.takes_percent.union(large))


def _rank(schema: Schema, matrix: Matrix, rows: np.ndarray | None, n_jobs: int | None, keeps_all_values: bool) -> Ranks:
    with schema.naming_infinity(matrix, rows):
        if sparse.issparse(matrix):
            return rank_sparse(matrix)
        return rank_dense(matrix, schema.n_codes, thread_count(n_jobs), keeps_all_values)


def read_again(
    X: Any, y: Any, schema: Schema, outputs: Outputs, rows: np.ndarray | None, model_name: str, n_jobs: int | None
) -> tuple[Matrix, np.ndarray, int]:
    """The matrix and targets of what should be a model's training set, and their checksum or, if it cannot be, -1."""
    table = open_table(X, schema.labels)
    n_rows = table.shape[0]
    kept = slice(None) if rows is None else rows
    targets, found = (read_numbers(y, "y", n_rows), outputs) if outputs.classes is None else read_labels(y, n_rows)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*levels that were not seen at fit")  # Those of rows without weight.
        matrix = schema.encode(table, model_name, n_jobs)
    if not outputs.matches(found) or n_rows <= (0 if rows is None else rows[-1]):
        return matrix, targets, -1
    matrix = matrix[kept]
    targets = targets[kept]
    return matrix, targets, checksum_of(_rank(schema, matrix, rows, n_jobs, False), targets)
