"""A forest on a Dask table that no one machine can hold. Each tree sees one random shard of the rows."""

import math
from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from forestkit.data.columns.column import Column
from forestkit.data.columns.learning import (
    ColumnStats,
    column_stats_of,
    marked_columns,
    refuse_infinity,
    with_new_levels_apart,
)
from forestkit.data.columns.schema import Schema, widest
from forestkit.data.tables.cells import DATES, Cells, Kind
from forestkit.data.tables.opening import describe_column, open_table
from forestkit.data.tables.text_formats import Unreadable, Use, learn_format
from forestkit.data.targets.outputs import Outputs
from forestkit.data.targets.reading import read_y
from forestkit.data.training import ReadOptions, learn_extractors, read_training_set
from forestkit.ensemble.forest.estimator import Forest, forest_params
from forestkit.ensemble.forest.fitting import FittedForest, fit_forest
from forestkit.ensemble.forest.params import ForestParams
from forestkit.estimators.stored import set_fitted
from forestkit.model.model import Model
from forestkit.model.trees.tree import Tree
from forestkit.model.trees.tree_set import TreeSet
from forestkit.parameters import draw_seed, integer
from forestkit.warning import warn

_MAX_LEVELS_REPORTED = 200_000  # For one column of a partition. Without a limit, IDs would be gathered whole.
_MERGED_AT_ONCE = 16


class _PartitionStats(NamedTuple):
    """What some partitions show of the table. That of all partitions gives every shard the same schema and classes."""

    n_rows: int
    labels: list[Any]
    column_stats: list[ColumnStats]
    outputs: Outputs | None  # None if there are no rows.
    class_counts: Counter[tuple[int, Any]]  # By output and label.


def fit_sharded[AnyForest: Forest](forest: AnyForest, X: Any, y: Any, *, shard_rows: int = 1_000_000) -> AnyForest:
    """Fit `forest` on a Dask frame and series without gathering them, and return it.

    The rows are dealt at random into shards of about `shard_rows` at most, and each shard grows its share of the trees.
    The result depends on the table's partitions and on `random_state`, but not on the workers.
    """
    try:
        import dask
        import dask.dataframe
    except ImportError as error:
        raise ImportError("fit_sharded needs Dask. Install forestkit with its 'dask' extra.") from error
    params = _check(forest, shard_rows)
    read_options = params.read_options()
    seed = draw_seed(params.tree.random_state)
    n_estimators = int(params.n_estimators)
    if not isinstance(X, dask.dataframe.DataFrame) or not isinstance(
        y, dask.dataframe.Series | dask.dataframe.DataFrame
    ):
        raise TypeError("fit_sharded takes a Dask frame as X and a Dask series as y. For a table in memory, use fit.")
    if X.npartitions != y.npartitions:
        raise ValueError(f"X has {X.npartitions} partitions and y has {y.npartitions}. Take both from one Dask frame.")
    # Optimised one by one, X and y would each get their own shuffle of a merged frame, with the rows in another order.
    parts = list(zip(X.to_delayed(optimize_graph=False), y.to_delayed(optimize_graph=False), strict=True))

    counts = [dask.delayed(_count)(*part, index, read_options) for index, part in enumerate(parts)]
    while len(counts) > 1:
        counts = [
            dask.delayed(_merge)(*counts[i : i + _MERGED_AT_ONCE]) for i in range(0, len(counts), _MERGED_AT_ONCE)
        ]
    n_rows, labels, column_stats, outputs, class_counts = counts[0].compute()
    if outputs is None:
        raise ValueError("X has no rows.")
    if (n_shards := math.ceil(n_rows / shard_rows)) > n_estimators:
        raise ValueError(
            f"shard_rows={shard_rows:,} makes {n_shards} shards, and each needs a tree. Raise it or n_estimators."
        )
    counts_of_first = [
        class_counts[0, label] for classes in outputs.classes_by_output[:1] for label in classes.tolist()
    ]
    rarer_class = int(len(counts_of_first) != 2 or counts_of_first[1] <= counts_of_first[0])
    outputs = replace(outputs, rarer_class=rarer_class).with_costs(params.costs)
    use = Use.EXTRACTION if read_options.extract_features else Use.COLUMN
    schema = Schema(
        labels, [_column_of(stats, describe_column(labels, i), use) for i, stats in enumerate(column_stats)]
    )

    # A category gives no features, but a shard holds it as plain text if its partitions list different levels.
    are_categories = [stats.counts is not None and not stats.may_spell_values for stats in column_stats]
    read_options = replace(read_options, categorical_features=are_categories)
    if read_options.class_weight == "balanced":  # Over the table, and not over each shard.
        by_output = [
            {label: n_rows / len(classes) / class_counts[output, label] for label in classes.tolist()}
            for output, classes in enumerate(outputs.classes_by_output)
        ]
        read_options = replace(read_options, class_weight=by_output)

    # One task holds what every shard needs, so that it travels once and Dask does not search through the levels.
    shared = dask.delayed(_Shared(params, replace(read_options, schema=schema, outputs=outputs), seed), traverse=False)
    pieces_by_partition = [
        dask.delayed(_assign_to_shards, nout=n_shards)(*part, n_shards, [seed, index])
        for index, part in enumerate(parts)
    ]
    n_trees = np.diff(np.linspace(0, n_estimators, n_shards + 1).astype(int)).tolist()
    pieces_by_shard = list(zip(*pieces_by_partition, strict=True))
    if read_options.extract_features and any(column.kind in (*DATES, Kind.TEXT) for column in schema.columns):
        shared = dask.delayed(_with_features)(shared, *pieces_by_shard[0])
    shards = [dask.delayed(_grow)(shared, shard, n_trees[shard], *own) for shard, own in enumerate(pieces_by_shard)]
    schema, *grown = dask.compute(shared.read_options.schema, *shards)
    schema = replace(
        schema,
        with_missing=frozenset[int]().union(*(shard.with_missing for shard in grown)),
        takes_percent=frozenset[int]().union(*(shard.takes_percent for shard in grown)),
        ranges=widest(*(shard.ranges for shard in grown)),
    )
    model = Model(with_new_levels_apart(schema), outputs, TreeSet([tree for shard in grown for tree in shard.trees]))
    fitted = FittedForest(
        model, params.tree, bags=[], seed=seed, max_features=grown[0].max_features, shrinkage=float(params.shrinkage)
    )
    return set_fitted(forest, fitted)


class _Shared:
    """What every shard needs. It is no dataclass or tuple, which Dask would take apart."""

    def __init__(self, params: ForestParams, read_options: ReadOptions, seed: int) -> None:
        self.params = params
        self.read_options = read_options
        self.seed = seed


class _GrownShard(NamedTuple):
    """What a shard sends back: its trees, and what it saw of the columns, as in `Schema`."""

    trees: list[Tree]
    max_features: int
    with_missing: frozenset[int]
    takes_percent: frozenset[int]
    ranges: Any


def _check(forest: Forest, shard_rows: int) -> ForestParams:
    if not isinstance(forest, Forest):
        raise TypeError(f"forest must be a forestkit forest, but it is {forest!r}.")
    integer(1).check("shard_rows", shard_rows)
    params = forest_params(forest)
    needs_all_rows = {
        "oob_score": params.oob_score,
        "warm_start": forest.warm_start,
        "store_targets": params.store_targets,
        "n_estimators": params.n_estimators == "auto",
        "shrinkage": params.shrinkage == "oob",
    }
    if name := next(filter(needs_all_rows.get, needs_all_rows), None):
        raise ValueError(
            f"fit_sharded cannot give {name}={getattr(forest, name)!r}, which needs all the rows in one place. "
            "Use fit on a sample."
        )
    return params


def _count(X: Any, y: Any, index: int, read_options: ReadOptions) -> _PartitionStats:
    table = open_table(X)
    column_stats = []
    if not X.index.equals(y.index):
        raise ValueError(f"In partition {index}, X and y have different rows. Take both from one Dask frame.")
    try:
        marked = marked_columns(table, read_options.categorical_features)
        for column in range(table.shape[1]):
            cells = table.read_column(column)
            name = describe_column(table.labels, column)
            refuse_infinity(cells, name)
            column_stats.append(_trim(column_stats_of(cells, name, column in marked)))
        outputs = None
        class_counts = Counter[tuple[int, Any]]()
        if len(X):
            codes, outputs = read_y(y, len(X), read_options.classifies)
            for output, classes in enumerate(outputs.classes_by_output):
                pairs = zip(classes.tolist(), np.bincount(codes[:, output]).tolist(), strict=True)
                class_counts.update({(output, label): count for label, count in pairs})
    except (ValueError, TypeError) as error:
        raise type(error)(f"In partition {index}: {error}") from None
    return _PartitionStats(len(X), table.labels or [], column_stats, outputs, class_counts)


def _trim(stats: ColumnStats) -> ColumnStats:
    """The statistics with only the commonest levels, if there are very many."""
    if stats.counts is None or stats.is_ordered or len(stats.counts) <= _MAX_LEVELS_REPORTED:
        return stats
    return stats._replace(counts=dict(Counter(stats.counts).most_common(_MAX_LEVELS_REPORTED)), is_complete=False)


def _column_of(stats: ColumnStats, name: str, use: Use) -> Column:
    """Text is read by one format in all shards, which is learned from the values that were counted."""
    if stats.may_spell_values and stats.counts:
        try:
            learned = learn_format(list(stats.counts), np.fromiter(stats.counts.values(), np.int64), use)
        except Unreadable as fault:
            raise fault.in_column(name, may_be_labels=True) from None
        if learned is not None:
            text_format, values = learned
            column = column_stats_of(Cells(text_format.kind, values), name, False).to_column()
            return replace(column, text_format=text_format)
    if not stats.is_complete and min((stats.counts or {}).values()) > 1:
        warn(f"{name} has over {_MAX_LEVELS_REPORTED:,} levels that repeat. fit_sharded pools all but the commonest.")
    return stats.to_column()


def _merge(merged: _PartitionStats, *others: _PartitionStats) -> _PartitionStats:
    for other in others:
        if other.labels != merged.labels:
            raise ValueError("The partitions of X have different columns. Give them the same.")
        pairs = enumerate(zip(merged.column_stats, other.column_stats, strict=True))
        column_stats = [
            first.joined(second, describe_column(merged.labels, column)) for column, (first, second) in pairs
        ]
        outputs = merged.outputs or other.outputs
        if outputs and outputs.classes and other.outputs and other.outputs.classes:
            if outputs.holds_text != other.outputs.holds_text:
                raise TypeError("y holds text in some partitions and not in others. Give it one type.")
            outputs = replace(
                outputs, classes=list(map(np.union1d, outputs.classes, other.outputs.classes, strict=True))
            )
        merged = _PartitionStats(
            merged.n_rows + other.n_rows, merged.labels, column_stats, outputs, merged.class_counts + other.class_counts
        )
    return merged._replace(column_stats=list(map(_trim, merged.column_stats)))


def _assign_to_shards(X: Any, y: Any, n_shards: int, seed: list[int]) -> list[tuple[Any, Any]]:
    """One partition's rows, dealt at random into a piece of X and y for each shard."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(X))
    return [
        (X.iloc[rows], y.iloc[rows])
        for rows in (np.sort(order[first::n_shards]) for first in rng.permutation(n_shards))
    ]


def _join(pieces: tuple[tuple[Any, Any], ...]) -> list[Any]:
    """One shard's X and y."""
    import pandas

    if not (filled := [piece for piece in pieces if len(piece[0])]):
        raise ValueError("A shard was dealt no rows. Raise shard_rows.")
    return [pandas.concat(parts, ignore_index=True) for parts in zip(*filled, strict=True)]


def _with_features(shared: _Shared, *pieces: tuple[Any, Any]) -> _Shared:
    """Learn the extractors on one shard, which is a random sample of the table, for all the shards."""
    X, y = _join(pieces)
    schema = learn_extractors(X, y, shared.read_options)
    return _Shared(shared.params, replace(shared.read_options, schema=schema), shared.seed)


def _grow(shared: _Shared, shard: int, n_trees: int, *pieces: tuple[Any, Any]) -> _GrownShard:
    X, y = _join(pieces)
    seed = int(np.random.SeedSequence([shared.seed, shard, 1]).generate_state(1, np.uint64)[0])
    params = replace(
        shared.params, tree=replace(shared.params.tree, random_state=seed), n_estimators=n_trees, verbose=0
    )
    try:
        data = read_training_set(X, y, None, shared.read_options)
        forest = fit_forest(params, data)
    except ValueError as error:
        raise ValueError(f"In shard {shard}, a random part of the rows: {error}") from None
    seen = data.schema.with_missing, data.schema.takes_percent, data.schema.ranges
    return _GrownShard(forest.model.tree_set.trees, forest.max_features, *seen)
