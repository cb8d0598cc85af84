"""What a forest's tree does with a level that it has not seen.

A tree that can order 2,000 product names by their mean target needs no other column, so it has nothing to go on for a
new name. Such a tree gets a fallback: a second tree on the same rows, grown without that column, which takes the rows
whose level the first lacks. The first tree stays as it was grown.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, Records, as_buffers, read_only
from forestkit.compiled.jit import kernel
from forestkit.data.columns.codes import FIRST_LEVEL, MIN_CODES_OF_NAMES, MISSING, RARE
from forestkit.data.ranks.arrays import DenseRanks
from forestkit.data.training import TrainingSet
from forestkit.model.trees.graft import graft
from forestkit.model.trees.nodes import LEAF, tested_feature
from forestkit.model.trees.tree import Tree
from forestkit.tree.growing.grower import Grower
from forestkit.tree.growing.plan import Plan

_SMALL_NODE = 16  # In rows. What splits gain in a node this small is mostly noise.
_MIN_GAIN = 0.3  # A tree leans on a column that gains more than this fraction of that noise.
_MANY_CODES = 32  # A column with fewer must gain more in proportion, since it seldom gets a new level.
_MAX_COLUMNS = 3  # Each column with a fallback may double the size of a tree.


@dataclass(frozen=True)
class Names:
    """The columns of a training set that have so many levels that new rows may well bring others."""

    codes: dict[int, np.ndarray]  # By column.
    # The training set's ranks, and after them a byte for each of these columns in each row: its `hidden_codes`.
    ranks: DenseRanks

    def hidden_codes(self, column: int) -> np.ndarray:
        """The column as a fallback sees it: only whether a level is pooled, as a new one will be."""
        is_rare = self.codes[column] == RARE
        return np.where(is_rare | ~is_rare.any(), RARE, MISSING).astype(np.uint8)

    def plan_without(self, plan: Plan, hidden: frozenset[int]) -> Plan:
        """The plan for a tree that cannot see the `hidden` columns.

        If another decides among many classes, nodes try more features: one that misses it scatters a class's few rows.
        """
        ratios = [ratio for column in set(self.codes) - hidden if (ratio := plan.noise_ratios[column])]
        if plan.widens_for_names and ratios:
            correlation = 1 / (1 + min(ratios))
            plan = replace(plan, max_features=max(plan.max_features, round(correlation**2 * plan.meta.n_features)))
        columns = self.ranks.columns.copy()
        for index, column in enumerate(self.codes):
            if column in hidden:
                start = len(plan.ranks.ranks) + index * self.ranks.n_rows
                columns[["start", "step", "width", "n_ranks"]][column] = start, 1, 1, FIRST_LEVEL
        return replace(plan, ranks=self.ranks._replace(columns=columns))

    def known_levels(self, column: int, weights: np.ndarray) -> np.ndarray:
        """By code, whether rows with these weights teach a tree that level."""
        is_known = np.bincount(self.codes[column], weights, self.ranks.columns["n_ranks"][column]) > 0
        is_known[RARE] = False
        return is_known

    def leaned_on(self, tree: Tree) -> list[int]:
        """The columns whose levels explain much, beside what the tree leaves unexplained. The weightiest come first."""
        gains = np.zeros(tree.meta.n_features)
        nodes, losses, sizes, orders = map(read_only, (tree.nodes, tree.losses, tree.leaf_sizes, tree.category_orders))
        noise = _add_gains(nodes, len(nodes), losses, sizes, orders, len(gains), np.empty_like(sizes), gains)
        n_codes = self.ranks.columns["n_ranks"]
        bars = {column: _MIN_GAIN * noise * max(_MANY_CODES / n_codes[column], 1) for column in self.codes}
        leaned_on = [column for column, bar in bars.items() if gains[column] > bar]
        return sorted(leaned_on, key=lambda column: -gains[column])


@kernel
def _add_gains(
    nodes: Records,
    n_nodes: int,
    losses: Floats,
    leaf_sizes: Ints,
    orders: Records,
    n_features: int,
    stack: Ints,
    gains: Floats,
) -> float:
    """Add to `gains` those of the categories' splits in large nodes. Returns the loss that large nodes leave.

    Going backwards, a leaf pushes its size on the stack, and a split adds the top two.
    """
    nodes, losses, leaf_sizes, orders, stack, gains = as_buffers((nodes, losses, leaf_sizes, orders, stack, gains))
    noise = 0.0
    leaf = n_nodes // 2
    top = -1
    for index in range(n_nodes - 1, -1, -1):
        if nodes[index].test == LEAF:
            top += 1
            stack[top] = leaf_sizes[leaf]
            leaf -= 1
        else:
            top -= 1
            stack[top] += stack[top + 1]
        if nodes[index].test == LEAF or stack[top] <= _SMALL_NODE:
            noise += losses[index]
        elif tested_feature(nodes[index].test) >= n_features:
            gains[orders[tested_feature(nodes[index].test) - n_features].feature] += losses[index]
    return noise


def max_category_orders(n_columns: int) -> int:
    """The most that a forest's tree can have: one for each column in it and in each fallback, and one for each join."""
    return (n_columns + 1) * 2**_MAX_COLUMNS


def find_names(data: TrainingSet) -> Names | None:
    columns = np.flatnonzero(data.schema.n_codes >= MIN_CODES_OF_NAMES).tolist()
    if not columns or not isinstance(data.ranks, DenseRanks):
        return None
    names = Names({column: data.matrix[:, column].astype(np.int32) for column in columns}, data.ranks)
    spare = np.zeros(3, np.uint8)  # See `DenseRanks.ranks`.
    ranks = np.concatenate([data.ranks.ranks, *map(names.hidden_codes, columns), spare])
    return replace(names, ranks=data.ranks._replace(ranks=ranks))


def with_fallbacks[Grown](
    grow: Callable[[frozenset[int]], tuple[Grown, list[int]]], join: Callable[[Grown, Grown, int], Grown]
) -> Grown:
    """Grow a model, and join it to a fallback for each column that it leans on. A fallback may need its own.

    `grow` takes the columns to do without, and gives a model and the columns that it leans on. `join` takes a model,
    its fallback and the column that chooses between them.
    """

    def complete(hidden: frozenset[int], tested: frozenset[int]) -> Grown:
        """`tested` are the columns of the splits above, on whichever side."""
        model, leaned_on = grow(hidden)
        columns = [column for column in leaned_on if column not in tested][: _MAX_COLUMNS - len(tested)]
        for index, column in reversed(list(enumerate(columns))):  # The weightiest is tested first.
            model = join(model, complete(hidden | {column}, tested.union(columns[: index + 1])), column)
        return model

    return complete(frozenset(), frozenset())


class FallbackGrower:
    """A `Grower` whose trees have fallbacks."""

    def __init__(self, names: Names, plan: Plan, n_threads: int) -> None:
        self._names = names
        self._grower = lru_cache(2**_MAX_COLUMNS)(lambda hidden: Grower(names.plan_without(plan, hidden), n_threads))

    def grow(self, weights: np.ndarray, seed: int, is_cancelled: Callable[[], bool]) -> Tree:
        def grow_without(hidden: frozenset[int]) -> tuple[Tree, list[int]]:
            tree = self._grower(hidden).grow(weights, seed, is_cancelled)
            return tree, self._names.leaned_on(tree)

        def join(tree: Tree, fallback: Tree, column: int) -> Tree:
            return graft(tree, fallback, column, self._names.known_levels(column, weights))

        return with_fallbacks(grow_without, join)
