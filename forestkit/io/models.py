"""What a fitted model knows besides its trees, to and from the stored state."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from scipy import sparse

from forestkit.data.cells import DAY, Kind
from forestkit.data.columns import NUMBERS, Column
from forestkit.data.outputs import Outputs
from forestkit.data.schema import Schema
from forestkit.data.tables.text_formats import TextFormat, conventions_of
from forestkit.inspection.pruning_table import PruningTable
from forestkit.io.state import Reader, Writer, check_array, check_integer, require
from forestkit.io.trees import read_trees, write_trees
from forestkit.model.statistics import node_values
from forestkit.model.tree import Tree

_MAX_OUTPUTS = 1 << 20


def write_model(writer: Writer, schema: Schema, outputs: Outputs, trees: list[Tree]) -> dict[str, Any]:
    writer.arrays |= write_trees(trees)
    return {
        "labels": writer.value(schema.labels),
        "columns": [{} if column == NUMBERS else _write_column(writer, column) for column in schema.columns],
        "with_missing": sorted(schema.with_missing),
        "takes_percent": sorted(schema.takes_percent),
        "n_outputs": outputs.n_outputs,
        "classes": writer.value(outputs.classes),
        "n_trees": len(trees),
    }


def _write_column(writer: Writer, column: Column) -> dict[str, Any]:
    plain = "is_ordered", "is_pooled", "expects_new", "null_level", "zone", "tick"
    text_format = column.text_format
    return {name: getattr(column, name) for name in plain} | {
        "kind": column.kind.name,
        "levels": None if column.levels is None else writer.value(list(column.levels)),
        "unused_levels": writer.value(sorted(column.unused_levels)),
        "rare_levels": None if column.rare_levels is None else writer.value(sorted(column.rare_levels)),
        "text_format": text_format and {"conventions": list(text_format.conventions), "unit": text_format.unit},
    }


def _read_column(reader: Reader, stored: dict[str, Any]) -> Column:
    kind = Kind[stored["kind"]]
    levels, unused, rare = (reader.value(stored[name]) for name in ("levels", "unused_levels", "rare_levels"))
    require(
        set(map(type, [*(levels or ()), *unused, *(rare or ())])) <= {str if kind == Kind.TEXT else float},
        "a level has the wrong type",
    )
    require(levels is not None or kind != Kind.TEXT, "a text column has no levels")
    require(not rare or (levels is not None and not stored["is_ordered"]), "a column cannot have rare levels")
    require(isinstance(stored["zone"], str | None), "a time zone is not text")
    require(isinstance(stored["null_level"], str | None), "a level has the wrong type")
    if (text_format := stored["text_format"]) is not None:
        text_format = TextFormat(kind, tuple(text_format["conventions"]), text_format["unit"])
        is_known = set(text_format.conventions) <= set(conventions_of(kind)) and isinstance(text_format.unit, str)
        require(is_known, "a text format is unknown")
    return Column(
        kind=kind,
        levels=None if levels is None else tuple(levels),
        is_ordered=bool(stored["is_ordered"]),
        unused_levels=frozenset(unused),
        is_pooled=bool(stored["is_pooled"]),
        rare_levels=None if rare is None else frozenset(rare),
        expects_new=bool(stored["expects_new"]),
        null_level=stored["null_level"],
        text_format=text_format,
        zone=stored["zone"],
        tick=check_integer(stored["tick"], "tick", 0, DAY),
    )


def read_model(
    reader: Reader, stored: dict[str, Any], classifies: bool, n_targets: int
) -> tuple[Schema, Outputs, list[Tree]]:
    columns = [NUMBERS if column == {} else _read_column(reader, column) for column in stored["columns"]]
    labels = reader.value(stored["labels"])
    classes = reader.value(stored["classes"])
    require(columns, "there are no columns")
    if labels is not None:
        require(
            isinstance(labels, list) and all(isinstance(label, Hashable) for label in labels), "the labels are no list"
        )
        require(len(set(labels)) == len(labels) == len(columns), "the labels do not match the columns")
    outputs = Outputs(check_integer(stored["n_outputs"], "n_outputs", 1, _MAX_OUTPUTS), classes)
    require((classes is not None) == classifies, "the classes do not match the kind of model")
    if classes is not None:
        require(isinstance(classes, list) and len(classes) == outputs.n_outputs, "the classes do not match the outputs")
        require(
            all(isinstance(own, np.ndarray) and own.ndim == 1 and own.size for own in classes),
            "an output has no classes",
        )
    schema = Schema(labels, columns, frozenset(stored["with_missing"]), frozenset(stored["takes_percent"]))
    n_trees = check_integer(stored["n_trees"], "n_trees", 1, 2**31)
    trees = read_trees(reader, n_trees, schema.n_codes, outputs.n_values, n_targets)
    if outputs.is_binary and len(single := np.flatnonzero(np.equal(outputs.n_classes, 1))):
        for tree in trees:
            require(
                not node_values(tree)[:, single].any() and not tree.leaf_values()[:, single].sum(),
                "a class is out of range",
            )
    return schema, outputs, trees


def write_class_counts(writer: Writer, counts: sparse.csr_array) -> dict[str, Any]:
    entries = counts.tocoo()
    return writer.fields({"leaves": entries.row, "classes": entries.col, "rows": entries.data})


def read_class_counts(reader: Reader, stored: dict[str, Any], tree: Tree, outputs: Outputs) -> sparse.csr_array:
    leaves, classes, rows = (
        check_array(reader.value(stored[name]), name, np.int64, low=0) for name in ("leaves", "classes", "rows")
    )
    counts = sparse.csr_array((rows.astype(np.int64), (leaves, classes)), (len(tree.leaves), sum(outputs.n_classes)))
    require(np.array_equal(counts.sum(axis=1), tree.leaf_sizes * outputs.n_outputs), "class_counts do not add up")
    return counts


def write_pruning_table(writer: Writer, table: PruningTable) -> dict[str, Any]:
    return writer.fields(vars(table))


def read_pruning_table(reader: Reader, stored: dict[str, Any]) -> PruningTable:
    table = PruningTable(**reader.fields(stored))
    for name, column in table.to_dict().items():
        check_array(column, name, np.float64, (len(table),))
    for row in (table.best, table.chosen):
        check_integer(row, "a row of the pruning table", 0, len(table) - 1)
    return table
