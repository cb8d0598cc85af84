"""A model in Treelite's format, through its model builder. Importing this needs treelite."""

import math
from typing import Any

from forestkit.data.columns.decoding import levels_of
from forestkit.data.columns.schema import Schema
from forestkit.data.tables.cells import Kind
from forestkit.data.tables.opening import describe_column
from forestkit.data.targets.outputs import Outputs
from forestkit.model.model import Model
from forestkit.model.split import split_of
from forestkit.model.trees.statistics import node_sizes, node_weights
from forestkit.model.trees.tree import Tree

try:
    from treelite import model_builder
except ImportError as error:
    raise ImportError("to_treelite needs treelite. Install forestkit with its 'treelite' extra.") from error

MAX_CODE = 2**24  # Treelite's runtimes may read a category from a float32.
MAX_VALUES = 1 << 28  # Its leaves hold every class.


def _export_error(what: str) -> ValueError:
    return ValueError(f"to_treelite cannot export {what}")


def to_treelite(model: Model) -> Any:
    schema, outputs, tree_set = model.schema, model.outputs, model.tree_set
    _check(model)
    n_trees = len(tree_set.trees)
    n_classes = outputs.n_classes or [1] * outputs.n_outputs
    shape = outputs.n_outputs, max(n_classes)
    task = "kRegressor" if outputs.classes is None else "kMultiClf"
    builder = model_builder.ModelBuilder(
        threshold_type="float64",
        leaf_output_type="float64",
        metadata=model_builder.Metadata(len(schema.columns), task, True, outputs.n_outputs, n_classes, shape),
        # -1 says that a tree's leaves cover all the outputs, or all the classes.
        tree_annotation=model_builder.TreeAnnotation(n_trees, *([-(n > 1)] * n_trees for n in shape)),
        postprocessor=model_builder.PostProcessorFunc("identity" if outputs.classes is None else "identity_multiclass"),
        base_scores=[0.0] * math.prod(shape),
    )
    for tree in model.trees:
        _add_tree(builder, tree, schema, outputs)
    return builder.commit()


def _check(model: Model) -> None:
    schema, outputs, tree_set = model.schema, model.outputs, model.tree_set
    if model.linear is not None or model.link is not None:
        raise _export_error("a linear term or a link, as a blend or an isolation forest has. Use to_onnx.")
    if outputs.costs is not None:
        raise _export_error("costs: the format has no decision rule. Fit without them, and apply them to its result.")
    if (n_values := sum(len(tree.leaf_sizes) for tree in tree_set.trees) * len(outputs.names)) > MAX_VALUES:
        raise _export_error(f"leaves of {n_values:,} values: the limit is {MAX_VALUES:,}. Fit fewer or smaller trees.")
    for index, column in enumerate(schema.columns):
        name = describe_column(schema.labels, index).replace("Column", "column", 1)
        if column.kind not in (Kind.NUMBER, Kind.BOOLEAN, Kind.EMPTY):
            cure = "whole numbers that categorical_features names" if column.kind == Kind.TEXT else "numbers"
            raise _export_error(f"{name}: the format has no {column.kind}. Fit on {cure}, or use to_onnx.")
        if odd := [level for level in column.levels or () if not (0 <= level <= MAX_CODE and level % 1 == 0)]:
            raise _export_error(f"the level {odd[0]!r} of {name}: a category must be a whole number from 0 to 2^24.")


def _add_tree(builder: Any, tree: Tree, schema: Schema, outputs: Outputs) -> None:
    values = tree.leaf_values().toarray()
    if outputs.classes is not None:
        values = outputs.padded_probabilities(values).reshape(len(values), -1)
    leaves = iter(values[:, 0].tolist() if values.shape[1] == 1 else values.tolist())
    weights = node_weights(tree) * tree.meta.weight_unit
    builder.start_tree()
    for node, (right, size, weight) in enumerate(
        zip(tree.nodes["right"].tolist(), node_sizes(tree).tolist(), weights.tolist(), strict=True)
    ):
        builder.start_node(node)
        if right == node:
            builder.leaf(next(leaves))
        else:
            split = split_of(tree, schema, node)
            sides = {"default_left": split.missing_left, "left_child_key": node + 1, "right_child_key": right}
            if split.unknown_left is None:
                builder.numerical_test(split.feature, split.cut, opname="<=", **sides)
            else:
                levels = levels_of(split.learned, split.codes_on(left=not split.unknown_left)).astype(int).tolist()
                builder.categorical_test(
                    split.feature, category_list=levels, category_list_right_child=split.unknown_left, **sides
                )
        builder.data_count(size)
        builder.sum_hess(weight)
        builder.end_node()
    builder.end_tree()
