"""From the arguments of `fit` to a `TrainingSet`. This file runs the stages that `data/__init__.py` lists."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from forestkit.data.columns.codes import MAX_LEVELS_UNPOOLED
from forestkit.data.columns.constraints import directions_by_column
from forestkit.data.columns.learning import (
    continue_schema,
    learn_schema,
    marked_columns,
    warn_of_identifiers,
    with_missing_and_percent_columns,
    with_new_levels_apart,
)
from forestkit.data.columns.pooling import LevelEffects, pool_levels
from forestkit.data.columns.schema import Schema, widest
from forestkit.data.duplicates import Repeats, find_repeats
from forestkit.data.extraction.choosing import extract_features, rescore
from forestkit.data.extraction.ridge import Teacher
from forestkit.data.matrix.blocks import Matrix
from forestkit.data.matrix.hashing import checksum_of, hash_rows
from forestkit.data.matrix.parts import take
from forestkit.data.ranks.arrays import Ranks
from forestkit.data.ranks.dense import rank_dense
from forestkit.data.ranks.sparse import rank_sparse
from forestkit.data.tables.cells import Cells
from forestkit.data.tables.opening import Table, open_table, open_training_table
from forestkit.data.tables.text_formats import Use
from forestkit.data.targets.outputs import Outputs
from forestkit.data.targets.reading import (
    read_groups,
    read_y,
    renumber_classes,
    warn_of_measurements,
    warn_of_misaligned_rows,
)
from forestkit.data.targets.weights import normalize, read_weights, weigh_classes
from forestkit.threads import thread_count
from forestkit.warning import warn

_N_HASHED = 64  # The training rows that `Schema.row_hashes` remembers.


@dataclass(frozen=True)
class ReadOptions:
    """How a model wants its training data read."""

    model_name: str  # For messages.
    classifies: bool
    class_weight: Any
    categorical_features: Any
    n_jobs: int | None = 1
    costs: Any = None
    extract_features: bool = True
    monotonic_cst: Any = None  # A constrained column gives only features that keep its order.
    # False for a single tree. It decides how weights are scaled, which noise ratios apply and how new names are coded.
    in_forest: bool = False
    holds_out_rows: bool = True  # The model draws samples or folds, which must keep duplicate rows together.
    # The ranks keep every column's distinct values, for growers that draw random thresholds or cannot see the matrix.
    keeps_distinct_values: bool = False
    schema: Schema | None = None  # For a warm start, the earlier fit's schema. For a shard, the whole table's.
    outputs: Outputs | None = None  # Set only for a shard: the outputs of the whole table.

    @property
    def is_shard(self) -> bool:
        return self.outputs is not None


@dataclass(frozen=True)
class Targets:
    """What a fit is given for each row beside X, checked. Rows of zero weight are left out of every array."""

    y: np.ndarray  # `(n_rows, n_outputs)` numbers or class indices.
    outputs: Outputs
    n_table_rows: int  # The number of rows in the user's table.
    rows: np.ndarray | None = None  # Each row's index in the user's table, or None if no row was left out.
    weights: np.ndarray | None = None  # Sample times class weights, scaled to be near 1. None if they are all equal.
    weight_unit: float = 1.0  # One of `weights` times this is in the units of `sample_weight`.
    sample_weight: np.ndarray | None = None  # As given, without the class weights.
    groups: np.ndarray | None = None  # Each row's group, numbered consecutively from 0.

    @property
    def row_weights(self) -> np.ndarray:
        """`weights`, or ones if the rows have equal weight."""
        return np.ones(len(self.y)) if self.weights is None else self.weights

    @property
    def table_rows(self) -> np.ndarray:
        """Each row's index in the user's table."""
        return np.arange(self.n_table_rows) if self.rows is None else self.rows


@dataclass(frozen=True, kw_only=True)
class TrainingSet(Targets):
    """The targets, and X for the same rows: all that a tree needs to grow."""

    schema: Schema
    matrix: Matrix
    ranks: Ranks
    duplicate_ids: np.ndarray | None  # A number that each row shares with its copies. None without any, or with groups.
    noise_ratios: np.ndarray  # By column: how unreliable the levels' means are. See pooling.py.
    stored_ranks: np.ndarray | None = None  # By row: what its leaves keep with `store_targets`, if not the rank of y.

    @property
    def units(self) -> np.ndarray | None:
        """Each row's group, or else its set of copies. None if the rows are independent."""
        return self.duplicate_ids if self.groups is None else self.groups

    @property
    def checksum(self) -> int:
        return checksum_of(self.matrix, self.y, self.ranks.columns["checksum"][: self.schema.n_unscored])


def read_training_set(X: Any, y: Any, sample_weight: Any, options: ReadOptions, groups: Any = None) -> TrainingSet:
    """The arguments of a supervised `fit`, taken through all stages."""
    table = open_training_table(X, None if options.schema is None else options.schema.labels)
    if y is None:
        raise ValueError(f"{options.model_name} requires y to be passed, but the target y is None.")
    warn_of_misaligned_rows(X, y=y, sample_weight=sample_weight, groups=groups)
    targets = _read_targets(y, sample_weight, groups, table.shape[0], options)
    schema, matrix = _read_features(table, targets.rows, options)

    repeats = None
    # Even if no rows are held out, copies would make a category's small levels seem to predict the target.
    if groups is None and (options.holds_out_rows or schema.n_codes.max() > MAX_LEVELS_UNPOOLED):
        n_columns = len(schema.columns)
        own = matrix[:, :n_columns] if schema.extractions else matrix
        repeats = find_repeats(own, schema.n_codes[:n_columns], targets.y, options.classifies)
    schema, matrix = _extract(table, schema, matrix, targets, repeats, options)
    data = make_training_set(
        schema,
        matrix,
        targets,
        options.n_jobs,
        in_forest=options.in_forest,
        repeats=repeats,
        pools=options.schema is None or options.is_shard,
        keeps_schema=options.is_shard,
        keeps_distinct_values=options.keeps_distinct_values,
    )
    if repeats and (repeats.are_copies or options.holds_out_rows):
        warn(repeats.message)

    # The model keeps no training rows, so its schema notes what later tables are compared with.
    schema = with_missing_and_percent_columns(data.schema, matrix, np.flatnonzero(data.ranks.columns["has_missing"]))
    if options.in_forest and options.schema is None:
        schema = with_new_levels_apart(schema)
    if not options.in_forest:  # Only a model with rows out of bag needs them again.
        schema = schema.without_held_out_scores()
    hashed = slice(None, None, len(data.y) // _N_HASHED + 1)
    row_hashes = tuple(hash_rows(schema.unscored(matrix[hashed]), data.y[hashed]).tolist())
    ranges: Any = data.ranks.columns["range"].copy()
    if options.schema is not None and not options.is_shard:  # A warm start.
        ranges = None if schema.ranges is None else widest(ranges, schema.ranges)
    return replace(data, schema=replace(schema, row_hashes=row_hashes, ranges=ranges))


def _read_targets(y: Any, sample_weight: Any, groups: Any, n_rows: int, options: ReadOptions) -> Targets:
    y, outputs = read_y(y, n_rows, options.classifies)
    warn_of_measurements(outputs, n_rows)
    if options.outputs is None:
        outputs = outputs.with_costs(options.costs)
    else:  # A shard may lack some of the whole table's classes.
        y, outputs = renumber_classes(y, outputs, options.outputs), options.outputs

    weights = sample_weight = read_weights(sample_weight, n_rows)
    if options.class_weight is not None:
        weights = weigh_classes(options.class_weight, y, outputs, weights)
    rows, weight_unit = None, 1.0
    if weights is not None:
        if not weights.any():
            raise ValueError(
                "Every row has zero weight. sample_weight and class_weight must leave a non-zero number of rows."
            )
        rows = None if weights.all() else np.flatnonzero(weights)
        sample_weight = None if sample_weight is None else take(sample_weight, rows)
        weights, weight_unit = normalize(take(weights, rows), to_mean_one=options.in_forest)
    if groups is not None:
        groups = np.unique(take(read_groups(groups, n_rows), rows), return_inverse=True)[1]
    return Targets(take(y, rows), outputs, n_rows, rows, weights, weight_unit, sample_weight, groups)


def _read_features(table: Table, rows: np.ndarray | None, options: ReadOptions) -> tuple[Schema, Matrix]:
    """The schema, learned unless the options give one, and the matrix of the given rows."""
    if (schema := options.schema) is None:
        use = Use.EXTRACTION if options.extract_features else Use.COLUMN
        return learn_schema(table, options.categorical_features, rows, options.n_jobs, use)
    if not options.is_shard:
        schema = continue_schema(schema, table, options.categorical_features, rows, options.n_jobs)
    return schema, take(schema.encode(table, options.model_name, options.n_jobs, is_training=True), rows)


def _extract(
    table: Table, schema: Schema, matrix: Matrix, targets: Targets, repeats: Repeats | None, options: ReadOptions
) -> tuple[Schema, Matrix]:
    """The schema and the matrix with the extracted features. No row's text score has seen its own target."""
    if table.numbers is not None:
        return schema, matrix
    duplicate_ids = repeats.ids if repeats and repeats.are_copies else None
    teacher = Teacher(targets.y, targets.outputs, targets.row_weights, targets.groups, thread_count(options.n_jobs))
    positions = schema.positions_in(table)

    def read_column(index: int) -> Cells:
        cells = table.read_column(positions[index])
        return cells if targets.rows is None else cells.take(targets.rows)

    if options.schema is not None:
        schema = rescore(schema, matrix, read_column, teacher)
    elif options.extract_features:
        marked = marked_columns(table, options.categorical_features)
        directions = directions_by_column(options.monotonic_cst, schema)
        effects = LevelEffects(matrix, targets.y, options.classifies, duplicate_ids)
        schema, matrix = extract_features(schema, matrix, read_column, marked, directions, teacher, effects)
    warn_of_identifiers(schema)
    return schema, matrix


def learn_extractors(X: Any, y: Any, options: ReadOptions) -> Schema:
    """The schema in a shard's options, with the extractors that these rows call for."""
    table = open_training_table(X)
    targets = _read_targets(y, None, None, table.shape[0], options)
    schema, matrix = _read_features(table, targets.rows, options)
    return _extract(table, schema, matrix, targets, None, replace(options, schema=None))[0].without_held_out_scores()


def make_training_set(
    schema: Schema,
    matrix: Matrix,
    targets: Targets,
    n_jobs: int | None,
    *,
    in_forest: bool = False,
    repeats: Repeats | None = None,
    pools: bool = False,
    keeps_schema: bool = True,
    keeps_distinct_values: bool = True,
) -> TrainingSet:
    """Measure the categories against the targets, and rank. With `pools`, `pool_levels` first edits the matrix."""
    duplicate_ids = repeats.ids if repeats and repeats.are_copies else None
    effects = LevelEffects(matrix, targets.y, targets.outputs.classes is not None, duplicate_ids)
    if pools:
        schema = pool_levels(schema, matrix, effects, keeps_schema)
    ranks: Ranks
    with schema.locating_infinity(matrix, targets.rows):
        if sparse.issparse(matrix):
            ranks = rank_sparse(matrix, thread_count(n_jobs))
        else:
            ranks = rank_dense(matrix, schema.n_codes, thread_count(n_jobs), keeps_distinct_values)
    return TrainingSet(
        **vars(targets),
        schema=schema,
        matrix=matrix,
        ranks=ranks,
        duplicate_ids=duplicate_ids,
        noise_ratios=effects.noise_ratios(schema, in_forest),
    )


def take_rows(data: TrainingSet, rows: np.ndarray, n_jobs: int | None) -> TrainingSet:
    """A forest's training set of these distinct, ascending rows alone."""
    if len(rows) == len(data.y):
        return data
    units = None if data.units is None else np.unique(data.units[rows], return_inverse=True)[1]
    weights = None if data.weights is None else data.weights[rows]
    targets = Targets(data.y[rows], data.outputs, len(rows), weights=weights, groups=units)
    return make_training_set(data.schema, data.matrix[rows], targets, n_jobs, in_forest=True)


def reread_training_set(
    X: Any, y: Any, schema: Schema, outputs: Outputs, rows: np.ndarray | None, model_name: str, n_jobs: int | None
) -> tuple[Matrix, np.ndarray, int]:
    """The matrix, targets and checksum of a table that should be a fitted model's training set. Nothing is ranked.

    `rows` are the rows that had weight at fit. The checksum is -1 if the outputs or the number of rows already show
    that this is another table.
    """
    table = open_table(X, schema.labels)
    y, found = read_y(y, table.shape[0], outputs.classes is not None)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(not seen at fit|count as missing)")  # Rows of zero weight may have some.
        matrix = schema.encode(table, model_name, n_jobs)
    if not outputs.matches(found) or len(y) <= (0 if rows is None else rows[-1]):
        return matrix, y, -1
    matrix, y = take(matrix, rows), take(y, rows)
    schema.refuse_infinity(matrix, rows)
    return matrix, y, checksum_of(schema.unscored(matrix), y)
