"""Trees as a few long arrays. Kernels do not check their indices, so reading checks every index that they use."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from forestkit.compiled.buffers import Ints, Records, as_buffers
from forestkit.compiled.jit import as_int, kernel
from forestkit.compiled.vectors import select
from forestkit.io.fields import COUNT, Array, Field, Known
from forestkit.io.state import Reader, Writer, require
from forestkit.model.trees.nodes import LEAF, NODE, tested_feature
from forestkit.model.trees.tree import CATEGORY_ORDER, CATEGORY_POSITION, LEAF_SAMPLE, LEAF_VALUE, Tree, TreeMeta
from forestkit.model.trees.tree_set import TreeSet

# The arrays whose lengths are the first columns of "tree_counts". Its last column is 1 if a tree has `node_values`.
_COUNTED = "nodes", "entries", "category_orders", "samples"
# Within these bounds, the ratio of two weights is never zero.
_MIN_WEIGHT = 2.0**-500
_MAX_WEIGHT = 2.0**500

# By its stored name: the part of a `Tree` that an array holds, the field if that part has records, and what it must be.
_ARRAYS = {
    "node_tests": ("nodes", "test", Array(np.int32, ("nodes",))),
    "node_thresholds": ("nodes", "threshold", Array(np.float64, ("nodes",))),
    "node_losses": ("losses", None, Array(np.float64, ("nodes",))),
    "node_precisions": ("precisions", None, Array(np.int8, ("nodes",), 0)),
    "leaf_weights": ("leaf_weights", None, Array(np.float64, ("leaves",), _MIN_WEIGHT, _MAX_WEIGHT)),
    "leaf_sizes": ("leaf_sizes", None, Array(np.int32, ("leaves",), 1)),
    "entry_values": ("entries", "value", Array(np.float64, ("entries",))),
    "entry_columns": ("entries", "column", Array(np.int32, ("entries",), 0, "n_values")),
    "entry_is_last": ("entries", "is_last", Array(np.bool_, ("entries",))),
    "ordering_features": ("category_orders", "feature", Array(np.int32, ("category_orders",), 0, "n_features")),
    "ordering_sizes": ("category_orders", "size", Array(np.int32, ("category_orders",), 1)),
    "placement_codes": ("category_positions", "code", Array(np.int32, ("positions",), 0)),
    "placement_positions": ("category_positions", "position", Array(np.float32, ("positions",))),
    "member_weights": ("samples", "weight", Array(np.float64, ("samples",), _MIN_WEIGHT, _MAX_WEIGHT)),
    "member_ranks": ("samples", "rank", Array(np.int32, ("samples",), 0, "n_targets")),
}
_RECORDS = {
    "nodes": NODE,
    "entries": LEAF_VALUE,
    "category_orders": CATEGORY_ORDER,
    "category_positions": CATEGORY_POSITION,
    "samples": LEAF_SAMPLE,
}
_COUNTS = Array(np.int64, ("n_trees", len(_COUNTED) + 1), 0, 2**31 - 1)
_UNITS = Array(np.float64, ("n_trees", 2), 0)
_NODE_VALUES = Array(np.float64, ("node_values", "n_values"))


@dataclass
class Trees(Field):
    """A `TreeSet` for the known schema and "n_values". Its leaves keep their samples if "n_targets" is known."""

    is_main: bool = False  # If so, its arrays are stored under their own names.

    def write(self, value: TreeSet, writer: Writer) -> dict[str, Any]:
        arrays = _write_trees(value.trees)
        if self.is_main:
            writer.arrays |= arrays
            return {"n_trees": len(value.trees)}
        return {"n_trees": len(value.trees), "trees": writer.fields(arrays)}

    def read(self, stored: Any, reader: Reader, known: Known) -> TreeSet:
        arrays = reader.arrays if self.is_main else reader.fields(stored["trees"])
        n_trees = COUNT.read(stored["n_trees"], reader, known)
        return TreeSet(_read_trees(arrays, {"n_targets": 0} | known | {"n_trees": n_trees}))


def _narrow(array: np.ndarray) -> np.ndarray:
    """The array in the smallest signed integer type that holds it exactly, or unchanged if none does."""
    low, high = (array.min(), array.max()) if array.size else (0, 0)
    for dtype, limit in ((np.int8, 2**7), (np.int16, 2**15), (np.int32, 2**31)):
        if -limit <= low and high < limit:
            narrow = array.astype(dtype)
            return narrow if array.dtype.kind == "i" or np.array_equal(narrow, array) else array
    return array


def _write_trees(trees: list[Tree]) -> dict[str, np.ndarray]:
    """Children are not stored: in depth-first order they follow from which nodes are leaves."""
    node_values = [tree.node_values for tree in trees if tree.node_values is not None]
    counts = [[*(len(getattr(tree, part)) for part in _COUNTED), tree.node_values is not None] for tree in trees]
    arrays = {
        "tree_counts": np.array(counts, np.int64),
        "tree_units": np.array([[tree.meta.weight_unit, tree.meta.loss_unit] for tree in trees]),
        "node_values": np.concatenate([np.empty((0, trees[0].meta.n_values)), *node_values]),
    }
    for name, (part, field, array) in _ARRAYS.items():
        joined = np.concatenate([getattr(tree, part)[field] if field else getattr(tree, part) for tree in trees])
        may_be_whole = array.dtype is np.int32 or name.endswith("_weights")
        arrays[name] = _narrow(joined) if may_be_whole else joined.astype(array.dtype, copy=False)
    return arrays


def _read_trees(arrays: dict[str, np.ndarray], known: Known) -> list[Tree]:
    counts = _COUNTS.check(arrays["tree_counts"], known, "tree_counts").astype(np.int64)
    lengths = dict(zip(_COUNTED, counts.T, strict=False))  # By tree.
    require((lengths["nodes"] % 2 == 1).all() and counts[:, -1].max() <= 1, "tree_counts is out of range")
    lengths |= {"leaves": lengths["nodes"] // 2 + 1, "node_values": lengths["nodes"] * counts[:, -1]}
    known |= {size: int(own.sum()) for size, own in lengths.items()}
    for name, (_, _, array) in _ARRAYS.items():
        array.check(arrays[name], known, name)

    ends = lengths["entries"].cumsum() - 1
    has_ends = known["n_values"] == 1 or (lengths["entries"].all() and arrays["entry_is_last"][ends].all())
    require(has_ends, "a leaf has no end")
    n_codes = known["schema"].n_codes[arrays["ordering_features"].astype(np.intp)]
    require(n_codes.all(), "a category order belongs to a column without levels")
    sizes = arrays["ordering_sizes"].astype(np.int64)
    require(sizes.sum() == known["positions"], "the positions do not fill the category orders")
    require((arrays["placement_codes"] < np.repeat(n_codes, sizes)).all(), "placement_codes is out of range")
    lengths["positions"] = np.diff(np.append(0, sizes.cumsum())[np.append(0, lengths["category_orders"].cumsum())])

    def by_tree(whole: np.ndarray, array: Array) -> list[np.ndarray]:
        return [whole[start:stop] for start, stop in pairwise([0, *lengths[str(array.shape[0])].cumsum().tolist()])]

    joined: dict[str, np.ndarray] = {}  # By part, for all the trees.
    parts = {}  # Each tree's view of those.
    for name, (part, field, array) in _ARRAYS.items():
        if part not in joined:
            own = arrays[name]
            joined[part] = np.empty(len(own), _RECORDS[part]) if field else np.require(own, array.dtype, ["C", "A"])
            parts[part] = by_tree(joined[part], array)
        if field:
            joined[part][field] = arrays[name]
    all_values = _NODE_VALUES.check(arrays["node_values"], known, "node_values")
    values = by_tree(np.require(all_values, np.float64, ["C", "A"]), _NODE_VALUES)
    stack = np.empty(lengths["nodes"].max() + 2, np.int32)
    trees = []
    for index, units in enumerate(_UNITS.check(arrays["tree_units"], known, "tree_units").tolist()):
        meta = TreeMeta(known["n_features"], known["n_values"], *units)
        tree = Tree(meta, **{part: own[index] for part, own in parts.items()})
        trees.append(_complete(tree, values[index] if len(values[index]) else None, known["n_targets"] > 0, stack))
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
