"""Trees as a few long arrays. Kernels do not check their indices, so reading checks every index that they use."""

import numpy as np

from forestkit.compiled.buffers import Ints, Records, as_buffers
from forestkit.compiled.jit import as_int, kernel
from forestkit.compiled.vectors import select
from forestkit.io.state import Reader, require
from forestkit.model.trees.nodes import LEAF, NODE, tested_feature
from forestkit.model.trees.tree import CATEGORY_ORDER, CATEGORY_POSITION, LEAF_SAMPLE, LEAF_VALUE, Tree, TreeMeta

# The arrays whose lengths are the first columns of "tree_counts". Its last column is 1 if a tree has `node_values`.
_COUNTED = "nodes", "entries", "category_orders", "samples"
# Within these bounds, the ratio of two weights is never zero.
_MIN_WEIGHT = 2.0**-500
_MAX_WEIGHT = 2.0**500
_MAX_INT32 = 2**31 - 1


def _narrow(array: np.ndarray) -> np.ndarray:
    """The array in the smallest signed integer type that holds it exactly, or unchanged if none does."""
    low, high = array.min(initial=0), array.max(initial=0)
    for dtype in (np.int8, np.int16, np.int32):
        if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
            narrow = array.astype(dtype)
            return narrow if np.array_equal(narrow, array) else array
    return array


def write_trees(trees: list[Tree]) -> dict[str, np.ndarray]:
    """The trees' arrays, concatenated, by their names in the stored format.

    The "ordering", "placement" and "member" arrays hold category orders, category positions and samples. Children are
    not stored: in depth-first order they follow from which nodes are leaves.
    """

    def joined(part: str, field: str | None = None) -> np.ndarray:
        return np.concatenate([getattr(tree, part)[field] if field else getattr(tree, part) for tree in trees])

    node_values = [tree.node_values for tree in trees if tree.node_values is not None]
    counts = [[*(len(getattr(tree, part)) for part in _COUNTED), tree.node_values is not None] for tree in trees]
    return {
        "tree_counts": np.array(counts, np.int64),
        "tree_units": np.array([[tree.meta.weight_unit, tree.meta.loss_unit] for tree in trees]),
        "node_tests": _narrow(joined("nodes", "test")),
        "node_thresholds": joined("nodes", "threshold"),
        "node_losses": joined("losses"),
        "node_precisions": joined("precisions"),
        "node_values": np.concatenate([np.empty((0, trees[0].meta.n_values)), *node_values]),
        "leaf_weights": _narrow(joined("leaf_weights")),
        "leaf_sizes": _narrow(joined("leaf_sizes")),
        "entry_values": joined("entries", "value"),
        "entry_columns": _narrow(joined("entries", "column")),
        "entry_is_last": joined("entries", "is_last") != 0,
        "ordering_features": joined("category_orders", "feature"),
        "ordering_sizes": joined("category_orders", "size"),
        "placement_codes": _narrow(joined("category_positions", "code")),
        "placement_positions": joined("category_positions", "position"),
        "member_weights": _narrow(joined("samples", "weight")),
        "member_ranks": _narrow(joined("samples", "rank")),
    }


def _records(dtype: np.dtype, **fields: np.ndarray) -> np.ndarray:
    records = np.empty(len(next(iter(fields.values()))), dtype)
    for name, values in fields.items():
        records[name] = values
    return records


def read_trees(reader: Reader, n_trees: int, n_codes: np.ndarray, n_values: int, n_targets: int) -> list[Tree]:
    """The trees that `write_trees` stored.

    `n_codes` is each column's number of category codes. `n_targets` is the number of distinct targets, or 0 if the
    trees keep no samples.
    """
    counts = reader.array("tree_counts", np.int64, (n_trees, len(_COUNTED) + 1), 0, _MAX_INT32).astype(np.int64)
    node_counts, entry_counts, order_counts, sample_counts, has_values = counts.T
    require((node_counts % 2 == 1).all() and has_values.max() <= 1, "tree_counts is out of range")
    leaf_counts = node_counts // 2 + 1
    value_counts = node_counts * has_values

    def read(name: str, dtype: type, lengths: np.ndarray, low: float | None = None, high: float = np.inf) -> np.ndarray:
        return reader.array(name, dtype, (int(lengths.sum()),), low, high)

    nodes = _records(
        NODE, test=read("node_tests", np.int32, node_counts), threshold=read("node_thresholds", np.float64, node_counts)
    )
    entries = _records(
        LEAF_VALUE,
        value=read("entry_values", np.float64, entry_counts),
        column=read("entry_columns", np.int32, entry_counts, 0, n_values - 1),
        is_last=read("entry_is_last", np.bool_, entry_counts),
    )
    require(
        n_values == 1 or (entry_counts.all() and entries["is_last"][entry_counts.cumsum() - 1].all()),
        "a leaf has no end",
    )
    category_orders = _records(
        CATEGORY_ORDER,
        feature=read("ordering_features", np.int32, order_counts, 0, len(n_codes) - 1),
        size=read("ordering_sizes", np.int32, order_counts, 1),
    )
    require(n_codes[category_orders["feature"]].all(), "a category order belongs to a column without levels")
    sizes = category_orders["size"].astype(np.int64)
    codes = read("placement_codes", np.int32, sizes, 0)
    require((codes < np.repeat(n_codes[category_orders["feature"]], sizes)).all(), "placement_codes is out of range")
    category_positions = _records(
        CATEGORY_POSITION, code=codes, position=read("placement_positions", np.float32, sizes)
    )
    samples = _records(
        LEAF_SAMPLE,
        weight=read("member_weights", np.float64, sample_counts, _MIN_WEIGHT, _MAX_WEIGHT),
        rank=read("member_ranks", np.int32, sample_counts, 0, n_targets - 1),
    )
    position_counts = np.diff(np.append(0, sizes.cumsum())[np.append(0, order_counts.cumsum())])

    def by_tree(array: np.ndarray, lengths: np.ndarray, dtype: type | None = None) -> list[np.ndarray]:
        return np.split(array if dtype is None else np.require(array, dtype, ["C", "A"]), lengths.cumsum()[:-1])

    parts = zip(  # In the order of the fields of `Tree`.
        by_tree(nodes, node_counts),
        by_tree(read("node_losses", np.float64, node_counts), node_counts, np.float64),
        by_tree(read("node_precisions", np.int8, node_counts, 0), node_counts, np.int8),
        by_tree(read("leaf_weights", np.float64, leaf_counts, _MIN_WEIGHT, _MAX_WEIGHT), leaf_counts, np.float64),
        by_tree(read("leaf_sizes", np.int32, leaf_counts, 1), leaf_counts, np.int32),
        by_tree(entries, entry_counts),
        by_tree(category_orders, order_counts),
        by_tree(category_positions, position_counts),
        by_tree(samples, sample_counts),
        strict=True,
    )
    all_values = reader.array("node_values", np.float64, (int(value_counts.sum()), n_values))
    values = by_tree(all_values, value_counts, np.float64)
    units = reader.array("tree_units", np.float64, (n_trees, 2), 0).tolist()
    stack = np.empty(node_counts.max() + 2, np.int32)
    trees = []
    for (weight_unit, loss_unit), arrays, node_values in zip(units, parts, values, strict=True):
        tree = Tree(TreeMeta(len(n_codes), n_values, weight_unit, loss_unit), *arrays)
        trees.append(_complete(tree, node_values if len(node_values) else None, n_targets > 0, stack))
    return trees


def _complete(tree: Tree, node_values: np.ndarray | None, has_samples: bool, stack: np.ndarray) -> Tree:
    """Check a tree's nodes, and fill in what is not stored: right children, and where orders and samples start."""
    n_features = tree.meta.n_features + len(tree.category_orders)
    n_entries = len(tree.entries) if tree.meta.n_values > 1 else -1
    require(
        _link(tree.nodes, len(tree.nodes), n_features, n_entries, stack),
        "the nodes do not form a tree, or an index is out of range",
    )
    if len(tree.category_orders):
        tree.category_orders["start"] = tree.category_orders["size"].cumsum() - tree.category_orders["size"]
    if not has_samples:
        return tree._replace(node_values=node_values)
    sizes = np.zeros(len(tree.nodes) + 1, np.int64)
    sizes[tree.leaves + 1] = tree.leaf_sizes
    require(sizes.sum() == len(tree.samples), "the samples do not fill the leaves")
    return tree._replace(node_values=node_values, sample_starts=sizes.cumsum().astype(np.int32))


@kernel
def _link(nodes: Records, n_nodes: int, n_features: int, n_entries: int, stack: Ints) -> bool:
    """Set each node's right child, and return whether the nodes form a tree with every index in range.

    Going backwards, a leaf pushes a subtree on the stack, and a split joins the top two. `n_entries` is -1 if leaves
    hold their value and not an index.
    """
    nodes, stack = as_buffers((nodes, stack))
    n_subtrees = 0
    is_sound = True
    for index in range(n_nodes - 1, -1, -1):
        node = nodes[index]
        is_leaf = node.test == LEAF
        feature = tested_feature(node.test)
        has_entry = (n_entries < 0) | ((node.threshold >= 0) & (node.threshold < n_entries))
        is_sound &= select(is_leaf, has_entry, (feature >= 0) & (feature < n_features) & (n_subtrees > 1))
        n_subtrees = max(n_subtrees + select(is_leaf, 1, -1), 1)
        node.right = select(is_leaf, index, as_int(stack[n_subtrees - 1]))
        stack[n_subtrees - 1] = index
    return is_sound and n_subtrees == 1
