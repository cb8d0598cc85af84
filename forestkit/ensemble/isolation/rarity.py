"""Categories in an isolation forest.

A level stands for the logarithm of its number of rows, so a rare one is an outlier that a random threshold cuts off.
But most trees' small samples lack such a level. `shorten_paths` allows for those trees.
"""

from dataclasses import replace

import numpy as np

from forestkit.data.blocks import Matrix
from forestkit.data.cells import Kind
from forestkit.data.codes import RARE
from forestkit.data.schema import Schema
from forestkit.model.nodes import make_test, sends_missing_left, tested_feature
from forestkit.model.tree import CATEGORY_ORDER, CATEGORY_POSITION, Tree

_TIE_BREAK = 0.01  # In rows. It lets a split tell levels apart that are equally common.
_UNSEEN = 0.5  # The number of rows that a level without any stands for.


def with_plain_categories(schema: Schema) -> Schema:
    """The schema with its booleans and ordered categories as categories without an order, whose levels can be rare."""
    columns = [
        replace(column, levels=column.levels or (0.0, 1.0), is_ordered=False, unused_levels=frozenset(), is_pooled=True)
        if column.is_ordered or column.kind == Kind.BOOLEAN
        else column
        for column in schema.columns
    ]
    return replace(schema, columns=columns)


def count_levels(schema: Schema, matrix: Matrix) -> list[np.ndarray]:
    """For each unordered category, the number of rows with each code."""
    columns = np.flatnonzero(schema.n_codes).tolist()
    return [np.bincount(matrix[:, column].astype(np.intp), minlength=schema.n_codes[column]) for column in columns]


def _level_sizes(counts: np.ndarray) -> np.ndarray:
    """By code, the rows of one level. Each of the pooled levels has one."""
    sizes = counts.copy()
    sizes[RARE] = min(sizes[RARE], 1)
    return sizes


def positions_of(counts: np.ndarray) -> np.ndarray:
    """By code, the number that stands for the level, as exactly as a tree stores it."""
    sizes = np.maximum(_level_sizes(counts), _UNSEEN) + np.linspace(0, _TIE_BREAK, len(counts))
    return np.log(sizes).astype(np.float32)


def with_category_orders(trees: list[Tree], schema: Schema, counts: list[np.ndarray]) -> list[Tree]:
    """Trees that were grown on `positions_of` the levels, changed to take their codes. The nodes change in place."""
    columns = np.flatnonzero(schema.n_codes)
    orders = np.empty(len(columns), CATEGORY_ORDER)
    orders["feature"] = columns
    orders["size"] = schema.n_codes[columns]
    orders["start"] = np.cumsum(orders["size"]) - orders["size"]
    positions = np.empty(orders["size"].sum(), CATEGORY_POSITION)
    positions["code"] = np.concatenate([np.arange(len(own)) for own in counts])
    positions["position"] = np.concatenate([positions_of(own) for own in counts])
    new_features = np.append(np.arange(len(schema.columns)), -1)
    new_features[columns] = len(schema.columns) + np.arange(len(columns))
    for tree in trees:
        renumber_features(tree, new_features)
    return [tree._replace(category_orders=orders, category_positions=positions) for tree in trees]


def renumber_features(tree: Tree, new_features: np.ndarray) -> None:
    """`new_features` ends with -1, for the leaves."""
    tests = tree.nodes["test"]
    tests[:] = make_test(new_features[tested_feature(tests)], sends_missing_left(tests))


def shorten_paths(
    lengths: np.ndarray, schema: Schema, counts: list[np.ndarray], n_sampled: int, matrix: Matrix
) -> np.ndarray:
    """The rows' mean path lengths, had the trees known of the rare levels that their samples lack.

    A tree whose sample has no level as rare as a row's would cut that row off when it first drew the column. If that
    happens at each step with the chance r, a path of length h lasts (1 - (1 - r)^h) / r steps on average.
    """
    chances = np.zeros(len(lengths))
    for column, own in zip(np.flatnonzero(schema.n_codes).tolist(), counts, strict=True):
        sizes = _level_sizes(own)
        # The share of the rows that are as rare. A new level counts as one of a single row, as by Good and Turing.
        order = np.argsort(sizes)
        shares = np.cumsum(own[order])[np.searchsorted(sizes[order], np.maximum(sizes, 1), "right") - 1] / own.sum()
        chances += ((1 - shares) ** n_sampled)[matrix[:, column].astype(np.intp)] / len(schema.columns)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(
            (chances > 0) & (lengths > 1), -np.expm1(lengths * np.log1p(-chances.clip(max=1))) / chances, lengths
        )
