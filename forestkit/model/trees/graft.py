"""Joining two trees under a new root, which sends a row to one or the other by its level in a category."""

import numpy as np

from forestkit.model.trees.nodes import NODE, make_test, renumber_features, tested_feature
from forestkit.model.trees.tree import CATEGORY_ORDER, CATEGORY_POSITION, Tree, copy_records

# Both trees were grown on the same rows. The fallback's weights count so little that the first tree alone sets the
# importances, and the average from which Shapley values start.
_FALLBACK_WEIGHT = 2.0**-10
_BETWEEN_SIDES = 0.5  # The root's threshold, between the position 0 of known levels and the position 1 of others.


def graft(tree: Tree, fallback: Tree, column: int, is_known: np.ndarray) -> Tree:
    """A tree that is `tree` for the codes of the column that the mask `is_known` marks, and `fallback` for others."""
    sides = np.empty(len(is_known), CATEGORY_POSITION)
    sides["code"] = np.arange(len(is_known))
    sides["position"] = ~is_known
    orders = {(column, sides.tobytes()): 0}
    left = _moved_nodes(tree, 1, 0, orders)
    right = _moved_nodes(fallback, 1 + len(left), len(tree.entries), orders)
    root = np.array([(_BETWEEN_SIDES, make_test(tree.meta.n_features, False), 1 + len(left))], NODE)

    category_orders = np.empty(len(orders), CATEGORY_ORDER)
    category_orders["feature"] = [feature for feature, _ in orders]
    category_orders["size"] = [len(positions) // CATEGORY_POSITION.itemsize for _, positions in orders]
    category_orders["start"] = category_orders["size"].cumsum() - category_orders["size"]
    joined = Tree(
        meta=tree.meta,
        nodes=_join_records(root, left, right),
        losses=np.concatenate([[0.0], tree.losses, fallback.losses * _FALLBACK_WEIGHT]),
        precisions=np.concatenate([np.zeros(1, np.int8), tree.precisions, fallback.precisions]),
        leaf_weights=np.append(tree.leaf_weights, fallback.leaf_weights * _FALLBACK_WEIGHT),
        leaf_sizes=np.append(tree.leaf_sizes, fallback.leaf_sizes),
        entries=_join_records(tree.entries, fallback.entries),
        category_orders=category_orders,
        category_positions=np.frombuffer(bytearray().join(positions for _, positions in orders), CATEGORY_POSITION),
    )
    if tree.node_values is not None and fallback.node_values is not None:
        joined = joined._replace(node_values=np.vstack([tree.node_values[:1], tree.node_values, fallback.node_values]))
    if len(tree.samples):
        samples = _join_records(tree.samples, fallback.samples)
        samples["weight"][len(tree.samples) :] *= _FALLBACK_WEIGHT
        starts = [np.zeros(1, np.int32), tree.sample_starts[:-1], fallback.sample_starts + len(tree.samples)]
        joined = joined._replace(samples=samples, sample_starts=np.concatenate(starts))
    return joined


def grafted_columns(tree: Tree) -> list[int]:
    """The columns that the joins at the top of a tree test. A join gains nothing, and the next is its left child."""
    is_join = (tree.nodes["threshold"] == _BETWEEN_SIDES) & (tree.losses == 0)
    is_join &= tested_feature(tree.nodes["test"]) >= tree.meta.n_features
    return tree.features[: is_join.argmin()].tolist()


def _moved_nodes(tree: Tree, first_node: int, first_entry: int, orders: dict[tuple[int, bytes], int]) -> np.ndarray:
    """The tree's nodes as they stand in the joined tree.

    Its category orders are added to `orders`, which numbers them. Equal ones stand once, since a walk looks up each.
    """
    n_features = tree.meta.n_features
    own = map(tree.category_order, range(len(tree.category_orders)))
    numbers = [n_features + orders.setdefault((column, positions.tobytes()), len(orders)) for column, positions in own]
    nodes = copy_records(tree.nodes)
    renumber_features(nodes, np.append(np.arange(n_features), np.array(numbers, np.intp)))
    nodes["right"] += first_node
    if tree.meta.n_values > 1:
        nodes["threshold"][tree.leaves] += first_entry
    return nodes


def _join_records(*parts: np.ndarray) -> np.ndarray:
    return np.concatenate([part.view(np.uint8) for part in parts]).view(parts[0].dtype)
