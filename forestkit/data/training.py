"""From the arguments of `fit` to checked arrays."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from forestkit.data.columns.codes import MAX_LEVELS_UNPOOLED, MIN_CODES_OF_NAMES, MISSING
from forestkit.data.columns.learning import learn_schema
from forestkit.data.columns.pooling import LevelEffects, choose_pooled, pool_levels
from forestkit.data.columns.schema import Schema
from forestkit.data.duplicates import Repeats, find_repeats, hash_rows
from forestkit.data.matrix.blocks import Matrix
from forestkit.data.ranks.arrays import Ranks, checksum_of
from forestkit.data.ranks.dense import rank_dense
from forestkit.data.ranks.sparse import rank_sparse
from forestkit.data.tables.cells import Kind
from forestkit.data.tables.opening import MAX_ROWS, Table, describe_column, open_table
from forestkit.data.targets.outputs import (
    Outputs,
    read_groups,
    read_labels,
    read_numbers,
    warn_of_measurements,
    warn_of_misaligned_rows,
)
from forestkit.data.targets.weights import normalize, read_weights, weigh_classes
from forestkit.threads import thread_count
from forestkit.warning import warn

_N_SAMPLED = 256  # The rows that are checked for numbers too large to be fractions. See `Schema.takes_percent`.
_N_HASHED = 64
_LARGEST_FRACTION = 2.0  # A column with a larger number does not hold fractions. Above 1, since a ratio may pass 100%.


@dataclass(frozen=True)
class ReadOptions:
    """How a model wants its training data read."""

    model_name: str  # For messages.
    classifies: bool
    class_weight: Any
    categorical_features: Any
    n_jobs: int | None = 1
    costs: Any = None
    in_forest: bool = False  # False for a single tree. It decides how weights are scaled and which noise ratios apply.
    holds_out_rows: bool = True  # The model draws samples or folds, which must keep duplicate rows together.
    # The ranks keep every column's distinct values, for growers that draw random thresholds or cannot see the matrix.
    keeps_distinct_values: bool = False
    schema: Schema | None = None  # For a warm start, the earlier fit's schema. For a shard, the whole table's.
    outputs: Outputs | None = None  # Set only for a shard: the outputs of the whole table.

    @property
    def is_shard(self) -> bool:
        return self.outputs is not None


@dataclass(frozen=True)
class TrainingSet:
    """The checked training data. Rows of zero weight are left out of every array."""

    schema: Schema
    outputs: Outputs
    matrix: Matrix
    ranks: Ranks
    y: np.ndarray  # `(n_rows, n_outputs)` numbers or class indices.
    weights: np.ndarray | None  # Sample weights times class weights, scaled to be near 1. None if they are all equal.
    weight_unit: float  # One of `weights` times this is in the units of `sample_weight`.
    sample_weight: np.ndarray | None  # As given, without the class weights.
    rows: np.ndarray | None  # Each row's index in the user's table, or None if no row was left out.
    n_table_rows: int  # The number of rows in the user's table.
    groups: np.ndarray | None  # Each row's group, numbered consecutively from 0.
    duplicate_ids: np.ndarray | None  # A number that each row shares with its copies. None without any, or with groups.
    noise_ratios: np.ndarray  # By column: how unreliable the levels' means are. See pooling.py.
    stored_ranks: np.ndarray | None = None  # By row: what its leaves keep with `store_targets`, if not the rank of y.

    @property
    def row_weights(self) -> np.ndarray:
        """`weights`, or ones if the rows have equal weight."""
        return np.ones(len(self.y)) if self.weights is None else self.weights

    @property
    def units(self) -> np.ndarray | None:
        """Each row's group, or else its set of copies. None if the rows are independent."""
        return self.duplicate_ids if self.groups is None else self.groups

    @property
    def checksum(self) -> int:
        return checksum_of(self.ranks, self.y)

    @property
    def table_rows(self) -> np.ndarray:
        """Each row's index in the user's table."""
        return np.arange(self.n_table_rows) if self.rows is None else self.rows


class _Weighting(NamedTuple):
    """The fields of a TrainingSet that follow from `sample_weight` and `class_weight`."""

    weights: np.ndarray | None = None
    weight_unit: float = 1.0
    sample_weight: np.ndarray | None = None
    rows: np.ndarray | None = None


def read_training_set(X: Any, y: Any, sample_weight: Any, read_options: ReadOptions, groups: Any = None) -> TrainingSet:
    """Check the arguments of `fit`, encode and rank X, find duplicate rows, and pool the levels without signal."""
    table = open_training_table(X, None if read_options.schema is None else read_options.schema.labels)
    n_rows = table.shape[0]
    if y is None:
        raise ValueError(f"{read_options.model_name} requires y to be passed, but the target y is None.")
    warn_of_misaligned_rows(X, y=y, sample_weight=sample_weight, groups=groups)
    targets, outputs = _read_targets(y, n_rows, read_options)

    weighting = _read_weighting(sample_weight, targets, outputs, read_options)
    rows = weighting.rows
    targets = targets if rows is None else targets[rows]
    if (groups := read_groups(groups, n_rows)) is not None:
        groups = np.unique(groups if rows is None else groups[rows], return_inverse=True)[1]

    if read_options.schema is None:
        schema, matrix = learn_schema(table, read_options.categorical_features, rows, read_options.n_jobs)
        warn_if_all_are_identifiers(schema)
    else:
        schema = _reuse_schema(read_options.schema, table, rows, read_options)
        matrix = schema.encode(table, read_options.model_name, read_options.n_jobs, is_training=True)
        matrix = matrix if rows is None else matrix[rows]

    ranks = _rank(schema, matrix, rows, read_options.n_jobs, read_options.keeps_distinct_values)
    repeats = None if groups is not None else _find_repeats(schema, matrix, ranks, targets, read_options)
    effects = LevelEffects(matrix, targets, read_options.classifies, repeats.ids if repeats else None)
    if (read_options.schema is None or read_options.is_shard) and (pooled := choose_pooled(effects, schema)):
        schema = pool_levels(schema, matrix, pooled, effects, keeps_schema=read_options.is_shard)
        ranks = _rank(schema, matrix, rows, read_options.n_jobs, read_options.keeps_distinct_values)
    probed = slice(None, None, len(targets) // _N_HASHED + 1)
    schema = replace(schema, row_hashes=tuple(hash_rows(matrix[probed], targets[probed]).tolist()))
    noise_ratios = effects.noise_ratios(schema, read_options.in_forest)
    schema = _with_missing_and_percent_columns(schema, matrix, ranks)
    if read_options.in_forest and read_options.schema is None:
        schema = with_new_levels_apart(schema)
    return TrainingSet(
        schema=schema,
        outputs=outputs,
        matrix=matrix,
        ranks=ranks,
        y=targets,
        weights=weighting.weights,
        weight_unit=weighting.weight_unit,
        sample_weight=weighting.sample_weight,
        rows=rows,
        n_table_rows=n_rows,
        groups=groups,
        duplicate_ids=repeats.ids if repeats and repeats.are_copies else None,
        noise_ratios=noise_ratios,
    )


def open_training_table(X: Any, labels: list[Hashable] | None = None) -> Table:
    """X as a Table, checked to be neither empty nor too tall."""
    table = open_table(X, labels)
    for count, noun in zip(table.shape, ("sample", "feature"), strict=True):
        if count == 0:
            raise ValueError(f"X has 0 {noun}(s) (shape={table.shape}) while a minimum of 1 is required.")
    if (n_rows := table.shape[0]) > MAX_ROWS:
        raise ValueError(f"X has {n_rows:,} rows, and the limit is {MAX_ROWS:,}. Fit on a sample of them.")
    return table


def _read_targets(y: Any, n_rows: int, read_options: ReadOptions) -> tuple[np.ndarray, Outputs]:
    """y as `(n_rows, n_outputs)` numbers or class indices, and its outputs."""
    if not read_options.classifies:
        targets = read_numbers(y, "y", n_rows)
        return targets, Outputs(targets.shape[1])
    targets, outputs = read_labels(y, n_rows)
    warn_of_measurements(outputs, n_rows)
    if read_options.outputs is None:
        return targets, outputs.with_costs(read_options.costs)
    # A shard may lack some classes, so its indices are renumbered into the whole table's classes.
    triples = zip(read_options.outputs.classes_by_output, outputs.classes_by_output, targets.T, strict=True)
    renumbered = [np.searchsorted(all_classes, shard_classes)[codes] for all_classes, shard_classes, codes in triples]
    return np.column_stack(renumbered), read_options.outputs


def _read_weighting(sample_weight: Any, targets: np.ndarray, outputs: Outputs, read_options: ReadOptions) -> _Weighting:
    """Combine the sample and class weights, leave out the rows of zero weight, and scale the remaining weights."""
    weights = sample_weight = read_weights(sample_weight, len(targets))
    if read_options.class_weight is not None:
        weights = weigh_classes(read_options.class_weight, targets, outputs, weights)
    if weights is None:
        return _Weighting()
    if not weights.any():
        raise ValueError(
            "Every row has zero weight. sample_weight and class_weight must leave a non-zero number of rows."
        )
    rows = None
    if not weights.all():
        rows = np.flatnonzero(weights)
        weights = weights[rows]
        sample_weight = None if sample_weight is None else sample_weight[rows]
    weights, weight_unit = normalize(weights, to_mean_one=read_options.in_forest)
    return _Weighting(weights, weight_unit, sample_weight, rows)


def _reuse_schema(schema: Schema, table: Table, rows: np.ndarray | None, read_options: ReadOptions) -> Schema:
    """The given schema: unchanged for a shard, and checked against the new table for a warm start."""
    if read_options.is_shard:
        return schema
    formatted = schema.with_learned_formats(table)
    new_schema, _ = learn_schema(formatted, read_options.categorical_features, rows, read_options.n_jobs)
    return schema.continued_by(new_schema)


def _find_repeats(
    schema: Schema, matrix: Matrix, ranks: Ranks, y: np.ndarray, read_options: ReadOptions
) -> Repeats | None:
    # Even if no rows are held out, copies would make a category's small levels seem to predict the target.
    if not (read_options.holds_out_rows or schema.n_codes.max() > MAX_LEVELS_UNPOOLED):
        return None
    repeats = find_repeats(matrix, ranks.columns, y, read_options.classifies)
    if repeats and read_options.holds_out_rows:
        warn(repeats.message)
    return repeats


def warn_if_all_are_identifiers(schema: Schema) -> None:
    if all(column.expects_new and not column.levels for column in schema.columns):
        warn(
            f"{describe_column(schema.labels, 0)} has another value in every row, and X has no other kind of column, "
            "so the model is a constant. If X comes from a CSV file, check the separator."
        )


def _with_missing_and_percent_columns(schema: Schema, matrix: Matrix, ranks: Ranks) -> Schema:
    """The schema, with the columns that had missing values and those whose numbers were not fractions."""
    coded = [i for i in np.flatnonzero(ranks.columns["is_categorical"]).tolist() if matrix[:, i].min() == MISSING]
    with_missing = schema.with_missing.union(coded, np.flatnonzero(ranks.columns["has_missing"]).tolist())
    return with_percent_columns(replace(schema, with_missing=with_missing), matrix)


def with_new_levels_apart(schema: Schema) -> Schema:
    """A new name must reach a tree's fallback, so it cannot count as missing where the trees have learned that."""
    columns = (
        [
            replace(column, is_pooled=True)
            if index in schema.with_missing and column.n_codes >= MIN_CODES_OF_NAMES
            else column
            for index, column in enumerate(schema.columns)
        ]
        if schema.n_codes.any()
        else schema.columns
    )
    return replace(schema, columns=columns)


def with_percent_columns(schema: Schema, matrix: Matrix) -> Schema:
    if schema.labels is None:
        return schema
    is_large = (np.abs(matrix[:: len(matrix) // _N_SAMPLED + 1]) > _LARGEST_FRACTION).any(axis=0)
    large = [index for index in np.flatnonzero(is_large).tolist() if schema.columns[index].kind == Kind.NUMBER]
    return replace(schema, takes_percent=schema.takes_percent.union(large))


def _rank(
    schema: Schema, matrix: Matrix, rows: np.ndarray | None, n_jobs: int | None, keeps_distinct_values: bool
) -> Ranks:
    with schema.locating_infinity(matrix, rows):
        if sparse.issparse(matrix):
            return rank_sparse(matrix, thread_count(n_jobs))
        return rank_dense(matrix, schema.n_codes, thread_count(n_jobs), keeps_distinct_values)


def reread_training_set(
    X: Any, y: Any, schema: Schema, outputs: Outputs, rows: np.ndarray | None, model_name: str, n_jobs: int | None
) -> tuple[Matrix, np.ndarray, int]:
    """The matrix, targets and checksum of a table that should be a fitted model's training set.

    `rows` are the rows that had weight at fit. The checksum is -1 if the outputs or the number of rows already show
    that this is another table.
    """
    table = open_table(X, schema.labels)
    n_rows = table.shape[0]
    kept = slice(None) if rows is None else rows
    targets, found = (read_numbers(y, "y", n_rows), outputs) if outputs.classes is None else read_labels(y, n_rows)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*levels that were not seen at fit")  # Rows of zero weight may have some.
        matrix = schema.encode(table, model_name, n_jobs)
    if not outputs.matches(found) or n_rows <= (0 if rows is None else rows[-1]):
        return matrix, targets, -1
    matrix = matrix[kept]
    targets = targets[kept]
    return matrix, targets, checksum_for(schema, matrix, targets, rows, n_jobs)


def checksum_for(schema: Schema, matrix: Matrix, y: np.ndarray, rows: np.ndarray | None, n_jobs: int | None) -> int:
    """The checksum that these rows would have as a training set."""
    return checksum_of(_rank(schema, matrix, rows, n_jobs, keeps_distinct_values=False), y)


def training_set_of(
    schema: Schema, matrix: Matrix, y: np.ndarray, outputs: Outputs, n_jobs: int | None, in_forest: bool
) -> TrainingSet:
    """An unweighted training set of rows that are already encoded. No levels are pooled, so the schema stays valid."""
    ranks = _rank(schema, matrix, None, n_jobs, keeps_distinct_values=True)
    classifies = outputs.classes is not None
    repeats = find_repeats(matrix, ranks.columns, y, classifies) if in_forest else None
    duplicate_ids = repeats.ids if repeats and repeats.are_copies else None
    ratios = LevelEffects(matrix, y, classifies, duplicate_ids).noise_ratios(schema, in_forest)
    return TrainingSet(schema, outputs, matrix, ranks, y, None, 1.0, None, None, len(y), None, duplicate_ids, ratios)
