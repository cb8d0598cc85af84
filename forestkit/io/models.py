"""What a fitted model knows besides its trees, to and from the stored state."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from forestkit.data.cells import DAY, Kind
from forestkit.data.outputs import Outputs
from forestkit.data.schema import NUMBERS, Column, Schema
from forestkit.inspection.pruning_table import PruningTable
from forestkit.io.state import Reader, Writer, check_array, check_integer, require
from forestkit.io.trees import read_trees, write_trees
from forestkit.tree.nodes import Tree
from forestkit.tree.statistics import node_values

_MOST_OUTPUTS = 1 << 20


def write_model(writer: Writer, schema: Schema, outputs: Outputs, trees: list[Tree]) -> dict[str, Any]:
    writer.arrays |= write_trees(trees)
    return {
        "labels": writer.value(schema.labels),
        "columns": [{} if column == NUMBERS else _write_column(writer, column) for column in schema.columns],
        "with_missing": sorted(schema.with_missing),
        "n_outputs": outputs.n_outputs,
        "classes": writer.value(outputs.classes),
        "n_trees": len(trees),
    }


def _write_column(writer: Writer, column: Column) -> dict[str, Any]:
    levels = None if column.levels is None else writer.value(list(column.levels))
    fields = {name: getattr(column, name) for name in ("is_ordered", "is_pooled", "zone", "tick")}
    return fields | {
        "kind": column.kind.name,
        "levels": levels,
        "unused_levels": writer.value(sorted(column.unused_levels)),
    }


def _read_column(reader: Reader, stored: dict[str, Any]) -> Column:
    kind, levels, unused = Kind[stored["kind"]], reader.value(stored["levels"]), reader.value(stored["unused_levels"])
    require(
        set(map(type, [*(levels or ()), *unused])) <= {str if kind == Kind.TEXT else float},
        "a level has the wrong type",
    )
    require(levels is not None or kind != Kind.TEXT, "a text column has no levels")
    require(isinstance(stored["zone"], str | None), "a time zone is not text")
    return Column(
        kind=kind,
        levels=None if levels is None else tuple(levels),
        is_ordered=bool(stored["is_ordered"]),
        unused_levels=frozenset(unused),
        is_pooled=bool(stored["is_pooled"]),
        zone=stored["zone"],
        tick=check_integer(stored["tick"], "tick", 0, DAY),
    )


def read_model(
    reader: Reader, stored: dict[str, Any], classifies: bool, n_targets: int
) -> tuple[Schema, Outputs, list[Tree]]:
    columns = [NUMBERS if column == {} else _read_column(reader, column) for column in stored["columns"]]
    labels, classes = reader.value(stored["labels"]), reader.value(stored["classes"])
    require(columns, "there are no columns")
    if labels is not None:
        require(
            isinstance(labels, list) and all(isinstance(label, Hashable) for label in labels), "the labels are no list"
        )
        require(len(set(labels)) == len(labels) == len(columns), "the labels do not match the columns")
    outputs = Outputs(check_integer(stored["n_outputs"], "n_outputs", 1, _MOST_OUTPUTS), classes)
    require((classes is not None) == classifies, "the classes do not match the kind of model")
    if classes is not None:
        require(isinstance(classes, list) and len(classes) == outputs.n_outputs, "the classes do not match the outputs")
        require(
            all(isinstance(own, np.ndarray) and own.ndim == 1 and own.size for own in classes),
            "an output has no classes",
        )
    schema = Schema(labels, columns, frozenset(stored["with_missing"]))
    n_trees = check_integer(stored["n_trees"], "n_trees", 1, 2**31)
    trees = read_trees(reader, n_trees, schema.n_codes, outputs.n_values, n_targets)
    if outputs.is_binary and len(single := np.flatnonzero(np.equal(outputs.n_classes, 1))):
        for tree in trees:
            require(
                not node_values(tree)[:, single].any() and not tree.leaf_values()[:, single].sum(),
                "a class is out of range",
            )
    return schema, outputs, trees


def write_pruning_table(writer: Writer, table: PruningTable) -> dict[str, Any]:
    return writer.fields(vars(table))


def read_pruning_table(reader: Reader, stored: dict[str, Any]) -> PruningTable:
    table = PruningTable(**reader.fields(stored))
    for name, column in table.to_dict().items():
        check_array(column, name, np.float64, (len(table),))
    for row in (table.best, table.chosen):
        check_integer(row, "a row of the pruning table", 0, len(table) - 1)
    return table
