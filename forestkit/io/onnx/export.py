"""A model as ONNX. The trees give only each row's leaves, and ordinary operators then sum their values in order."""

import json
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from forestkit.data.columns.schema import Schema
from forestkit.data.targets.costs import TIE, regrets_of
from forestkit.data.targets.outputs import Outputs
from forestkit.io.onnx.graph import Graph, ModelProto, export_error
from forestkit.io.onnx.inputs import add_inputs, text_tensor
from forestkit.io.onnx.scores import add_linear_term, add_link
from forestkit.model.model import Model
from forestkit.model.trees.nodes import goes_left, sends_missing_left, tested_feature
from forestkit.model.trees.tree import Tree

# Modes of a TreeEnsemble's nodes.
_AT_MOST = 0
_MEMBER = 6

_NO_COLUMN = -1
_BYTES_PER_LEAF = 60  # A leaf and its split, in the attributes of a TreeEnsemble.
_MAX_BYTES = 2**31  # Protocol buffers hold no more.


def to_onnx(model: Model) -> ModelProto:
    schema, outputs, tree_set = model.schema, model.outputs, model.tree_set
    trees = tree_set.trees
    n_leaves = sum(len(tree.leaf_sizes) for tree in trees)
    if not model.holds_all_trees:  # The size is known without building the table, which might not fit in memory.
        _check_size(n_leaves, n_leaves * outputs.n_values)
    table, rows = _value_table(model.trees)
    _check_size(n_leaves, table.shape[0] * table.shape[1])
    graph = Graph()
    matrix, declared = add_inputs(graph, schema)
    leaves = graph.cast(_add_trees(graph, matrix, trees, schema), np.int64)
    # A running sum has the order of `predict`, so that tied classes stay tied.
    terms = graph.apply("Gather", rows, leaves)
    if outputs.n_values > 1:
        sums = graph.sum_gathered_rows(table.toarray(), terms)
    else:
        sums = graph.apply(
            "Gather", graph.apply("CumSum", graph.apply("Gather", table.toarray(), terms), 1), -1, axis=1
        )
    values = graph.apply("Div", sums, float(len(trees)))
    if model.linear is not None:
        values = add_linear_term(graph, matrix, values, model.linear, schema)
    if model.link is not None:
        values = add_link(graph, values, model.link, outputs)
    if outputs.classes is not None:
        _add_classes(graph, values, outputs)
    elif outputs.n_outputs == 1:
        graph.output("prediction", graph.apply("Gather", values, 0, axis=1), np.float64)
    else:
        graph.output("prediction", values, np.float64, outputs.n_outputs)
    nodes = np.concatenate([tree.leaves for tree in trees]).astype(np.int32)
    graph.output("leaves", graph.cast(graph.apply("Gather", nodes, leaves), np.int64), np.int64, len(trees))
    return graph.to_model({"inputs": json.dumps(declared)})


def _check_size(n_leaves: int, n_values: int) -> None:
    if (n_bytes := 8 * n_values + _BYTES_PER_LEAF * n_leaves) > _MAX_BYTES:
        raise export_error(f"a model of {n_bytes / 2**30:.1f} GiB, since the limit is 2. Fit fewer or smaller trees.")


def _value_table(trees: Sequence[Tree]) -> tuple[sparse.csr_array, np.ndarray]:
    """A table of leaf values, and each leaf's row in it. Leaves with the same single value share a row."""
    values = sparse.vstack([tree.leaf_values() for tree in trees], format="csr")
    keys = np.arange(values.shape[0]) + values.shape[0] * values.shape[1]
    pure = np.flatnonzero(np.diff(values.indptr) == 1)
    sizes = np.unique(values.data[values.indptr[pure]], return_inverse=True)[1]
    keys[pure] = sizes * values.shape[1] + values.indices[values.indptr[pure]]
    _, firsts, rows = np.unique(keys, return_index=True, return_inverse=True)
    return values[firsts], rows.astype(np.int32)


def _add_trees(graph: Graph, matrix: str, trees: list[Tree], schema: Schema) -> str:
    """Add the TreeEnsemble. Its result, of shape (n_rows, n_trees), numbers the leaves on through all the trees."""
    parts: list[dict[str, np.ndarray]] = []
    n_splits = 0
    n_leaves = 0
    roots = []
    ordered: list[tuple[int, np.ndarray]] = []
    for index, tree in enumerate(trees):
        # A category order for the whole tree becomes an input column. An order for one split becomes a set of levels.
        is_column = tree.category_orders["size"] == schema.n_codes[tree.category_orders["feature"]]
        columns = np.where(is_column, len(schema.n_codes) + len(ordered) + np.cumsum(is_column) - 1, _NO_COLUMN)
        parts.append(_describe_splits(tree, n_splits, n_leaves, columns))
        parts[-1]["leaf_targetids"] = np.full(len(tree.leaf_sizes), index)
        roots.append(n_splits)
        ordered += map(tree.category_order, np.flatnonzero(is_column).tolist())
        n_splits = n_splits + len(parts[-1]["nodes_splits"])
        n_leaves += len(tree.leaf_sizes)
    if ordered:
        matrix = graph.apply("Concat", matrix, _add_positions(graph, matrix, ordered, schema), axis=1)

    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    leaf_numbers = _repeat_leaves_of_roots(joined, roots)
    tensors = {name: joined.pop(name) for name in ("nodes_splits", "nodes_modes", "membership_values")}
    attributes = {name: values.astype(np.int64).tolist() for name, values in joined.items()}
    attributes |= {name: tensor for name, tensor in tensors.items() if len(tensor)}
    return graph.apply(
        "TreeEnsemble", matrix, tree_roots=roots, n_targets=len(trees), leaf_weights=leaf_numbers, **attributes
    )


def _repeat_leaves_of_roots(attributes: dict[str, np.ndarray], roots: list[int]) -> np.ndarray:
    """Give a root's leaf a number that no split has, and return the leaf that each number stands for.

    onnxruntime before 1.24 takes a root for a leaf if its children have the same number, though only one is a leaf.
    """
    leaves = list(range(len(attributes["leaf_targetids"])))
    for root in roots:
        if attributes["nodes_trueleafs"][root] != attributes["nodes_falseleafs"][root]:
            children = attributes["nodes_truenodeids" if attributes["nodes_trueleafs"][root] else "nodes_falsenodeids"]
            leaves.append(children[root])
            children[root] = len(leaves) - 1
    attributes["leaf_targetids"] = attributes["leaf_targetids"][leaves]
    return np.array(leaves, np.float64)


def _add_positions(graph: Graph, matrix: str, ordered: list[tuple[int, np.ndarray]], schema: Schema) -> str:
    """Add a column for each category order in `ordered`, with the position of each row's level."""
    features = [feature for feature, _ in ordered]
    starts = np.cumsum([0, *schema.n_codes[features]])
    positions = np.full(starts[-1], np.nan)
    for first, (_, levels) in zip(starts, ordered, strict=False):
        positions[first + levels["code"]] = levels["position"]
    codes = graph.cast(graph.apply("Gather", matrix, features, axis=1), np.int64)
    return graph.apply("Gather", positions, graph.apply("Add", codes, starts[:-1]))


def _describe_splits(tree: Tree, first_split: int, first_leaf: int, columns: np.ndarray) -> dict[str, np.ndarray]:
    """The attributes of a TreeEnsemble for one tree. `columns` gives each category order's input column."""
    is_leaf = tree.is_leaf
    n_features = tree.meta.n_features
    # A tree of one leaf gets a split whose branches both lead there.
    splits = np.flatnonzero(~is_leaf) if len(is_leaf) > 1 else np.array([0])
    nodes = tree.nodes[splits]
    if_true, if_false = np.minimum(splits + 1, len(is_leaf) - 1), nodes["right"].copy()
    features = np.maximum(tested_feature(nodes["test"]), 0)
    missing_is_true = sends_missing_left(nodes["test"])
    modes = np.full(len(splits), _AT_MOST, np.uint8)
    sets = {}
    category_orders = features - n_features
    features[category_orders >= 0] = columns[category_orders[category_orders >= 0]]
    for split in np.flatnonzero(features == _NO_COLUMN):
        features[split], levels = tree.category_order(category_orders[split])
        # The set holds the levels that go the other way than missing values and unknown levels do.
        is_left = goes_left(nodes["test"][split], nodes["threshold"][split], levels["position"])
        sets[split] = np.append(levels["code"][is_left != missing_is_true[split]], np.nan)
        if missing_is_true[split]:
            if_true[split], if_false[split] = if_false[split], if_true[split]
        modes[split] = _MEMBER
        missing_is_true[split] = False
    # Some runtimes read the sets in the order of the splits, and others as they descend, true side first.
    order = _true_side_first(splits, if_true, if_false) if sets else np.arange(len(splits))
    numbers = first_leaf + np.cumsum(is_leaf) - 1
    numbers[splits[order][~is_leaf[splits]]] = first_split + np.arange(np.count_nonzero(~is_leaf))
    by_split = {
        "nodes_featureids": features,
        "nodes_splits": nodes["threshold"],
        "nodes_modes": modes,
        "nodes_missing_value_tracks_true": missing_is_true,
        "nodes_truenodeids": numbers[if_true],
        "nodes_trueleafs": is_leaf[if_true],
        "nodes_falsenodeids": numbers[if_false],
        "nodes_falseleafs": is_leaf[if_false],
    }
    members = np.concatenate([np.empty(0), *(sets[split] for split in order if split in sets)])
    return {name: values[order] for name, values in by_split.items()} | {"membership_values": members}


def _true_side_first(splits: np.ndarray, if_true: np.ndarray, if_false: np.ndarray) -> np.ndarray:
    """Indices into `splits`, in a depth-first order that takes each true branch first."""
    indices = {node: index for index, node in enumerate(splits.tolist())}
    order = []
    waiting = [0]
    while waiting:
        order.append(index := waiting.pop())
        waiting += [indices[child] for child in (if_false[index], if_true[index]) if child in indices]
    return np.array(order)


def _add_classes(graph: Graph, values: str, outputs: Outputs) -> None:
    starts = outputs.class_starts
    for output, classes in enumerate(outputs.classes_by_output):
        if outputs.is_binary:
            second = graph.apply("Gather", values, [output], axis=1)
            probabilities = graph.apply("Concat", *[graph.apply("Sub", 1.0, second), second][: len(classes)], axis=1)
        else:
            probabilities = graph.apply("Gather", values, np.arange(starts[output], starts[output + 1]), axis=1)
        labels = _label_tensor(classes)
        suffix = f"_{output}" if outputs.n_outputs > 1 else ""
        chosen = _add_decision(graph, values, probabilities, outputs)
        graph.output(f"label{suffix}", graph.apply("Gather", labels, chosen), labels.dtype)
        graph.output(f"probabilities{suffix}", probabilities, np.float64, len(classes))


def _add_decision(graph: Graph, values: str, probabilities: str, outputs: Outputs) -> str:
    """Each row's class, as `Outputs.decide` chooses it. ArgMax takes the first of equals."""
    if outputs.costs is None:
        return graph.apply("ArgMax", probabilities, axis=1, keepdims=0)
    if outputs.is_binary:
        return graph.cast(graph.apply("Greater", graph.apply("Gather", values, 0, axis=1), outputs.threshold), np.int64)
    expected = graph.apply("MatMul", probabilities, regrets_of(outputs.costs))
    least = graph.apply("ReduceMin", expected, [1])
    # onnxruntime would drop a multiplication by TIE itself, which is 1 as a float32.
    is_least = graph.apply("LessOrEqual", expected, graph.apply("Add", least, graph.apply("Mul", least, TIE - 1)))
    return graph.apply("ArgMax", graph.cast(is_least, np.float64), axis=1, keepdims=0)


def _label_tensor(classes: np.ndarray) -> np.ndarray:
    if classes.dtype.kind in "biuf":
        return classes
    if not all(isinstance(label, str) for label in classes):
        raise export_error(f"labels such as {classes[0]!r}. Fit on numbers, booleans or text.")
    return text_tensor(classes.tolist(), "y")
