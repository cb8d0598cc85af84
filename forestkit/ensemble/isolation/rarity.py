"""Categories in an isolation forest.

Each tree lays a column's levels out on a line by the logarithm of their numbers of rows. A rare level then lies far
from the others, where a random threshold soon cuts it off.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from forestkit.data.columns.codes import RARE
from forestkit.data.columns.schema import Schema
from forestkit.data.matrix.blocks import Matrix
from forestkit.data.tables.cells import Kind
from forestkit.model.model import Model
from forestkit.model.trees.nodes import renumber_features
from forestkit.model.trees.tree import CATEGORY_ORDER, CATEGORY_POSITION, Tree

# Each tree multiplies each level's rows by a random factor up to this. Levels that are about equally common then come
# in another order in every tree, and none is always at the edge.
_MAX_FACTOR = 3.0


def with_plain_categories(schema: Schema) -> Schema:
    """The schema with its booleans and ordered categories as categories without an order, whose levels can be rare."""
    columns = [
        replace(column, levels=column.levels or (0.0, 1.0), is_ordered=False, unused_levels=frozenset(), is_pooled=True)
        if column.is_ordered or column.kind == Kind.BOOLEAN
        else column
        for column in schema.columns
    ]
    return replace(schema, columns=columns)


def count_levels(schema: Schema, matrix: Matrix) -> dict[int, np.ndarray]:
    """For each unordered category, the number of rows with each code."""
    columns = np.flatnonzero(schema.n_codes).tolist()
    return {own: np.bincount(matrix[:, own].astype(np.intp), minlength=schema.n_codes[own]) for own in columns}


def _level_sizes(counts: np.ndarray) -> np.ndarray:
    """By code, the rows of one level. Each of the pooled levels has one."""
    sizes = counts.copy()
    sizes[RARE] = min(sizes[RARE], 1)
    return sizes


def draw_positions(counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """By code, the number that stands for the level in one tree, as exactly as the tree stores it.

    A new level counts as one of a single row, as by Good and Turing.
    """
    return np.log(np.maximum(_level_sizes(counts), 1) * rng.uniform(1, _MAX_FACTOR, len(counts))).astype(np.float32)


def steps_of_split(counts: np.ndarray) -> float:
    """How much a split of these levels adds to a path.

    The split takes about 1 from the average path of the rows that are left, and 2 ln 2 if it halves them, as it does
    with two levels. It adds a little more, so that equally common levels are no outliers. Much more would hide a far
    number in another column.
    """
    return 1.3 + 1.2 / max(int(np.count_nonzero(counts)), 2)


def with_category_orders(tree: Tree, by_column: dict[int, np.ndarray]) -> Tree:
    """A tree that was grown on these positions of the levels, changed in place to take their codes."""
    orders = np.empty(len(by_column), CATEGORY_ORDER)
    orders["feature"] = list(by_column)
    orders["size"] = list(map(len, by_column.values()))
    orders["start"] = np.cumsum(orders["size"]) - orders["size"]
    positions = np.empty(orders["size"].sum(), CATEGORY_POSITION)
    positions["code"] = np.arange(len(positions)) - np.repeat(orders["start"], orders["size"])
    positions["position"] = np.concatenate(list(by_column.values()))
    new_features = np.arange(tree.meta.n_features)
    new_features[orders["feature"]] = tree.meta.n_features + np.arange(len(orders))
    renumber_features(tree.nodes, new_features)
    return tree._replace(category_orders=orders, category_positions=positions)


@dataclass(frozen=True, eq=False)
class RarityModel(Model):
    """A forest with categories from file format 3. Its trees have no fences, and it corrects their mean instead.

    A tree whose sample has no level as rare as a row's would cut that row off when it first drew the column. If that
    happens at each step with the chance r, a path of length h lasts (1 - (1 - r)^h) / r steps on average.
    """

    counts: Sequence[np.ndarray] = ()  # As the values of `count_levels`.
    n_sampled: int = 0

    @property
    def trees(self) -> Sequence[Tree]:
        raise ValueError("This isolation forest is from release 0.2, which could only score rows. Fit it again.")

    def tree_means(self, matrix: Matrix, n_jobs: int | None) -> np.ndarray:
        lengths = super().tree_means(matrix, n_jobs)
        chances = np.zeros_like(lengths)
        for column, own in zip(np.flatnonzero(self.schema.n_codes).tolist(), self.counts, strict=True):
            sizes = _level_sizes(own)
            order = np.argsort(sizes)
            as_rare = np.cumsum(own[order])[np.searchsorted(sizes[order], np.maximum(sizes, 1), "right") - 1]
            chances += ((1 - as_rare / own.sum()) ** self.n_sampled)[matrix[:, [column]].astype(np.intp)]
        chances = chances / len(self.schema.columns)
        with np.errstate(divide="ignore", invalid="ignore"):
            shortened = -np.expm1(lengths * np.log1p(-chances.clip(max=1))) / chances
        return np.where((chances > 0) & (lengths > 1), shortened, lengths)
