"""A `Model` and an estimator's parameters, to and from the stored state."""

import contextlib
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from forestkit.data.columns.column import NUMBERS, Column
from forestkit.data.columns.schema import Schema
from forestkit.data.tables.cells import DAY, Kind
from forestkit.data.tables.text_formats import TextFormat, conventions_of
from forestkit.data.targets.outputs import Outputs
from forestkit.io.state import Reader, Unstorable, Writer, check_integer, require
from forestkit.io.trees import read_trees, write_trees
from forestkit.model.model import Model
from forestkit.model.trees.statistics import node_values
from forestkit.model.trees.tree_set import TreeSet

_MAX_OUTPUTS = 1 << 20


def write_model(writer: Writer, model: Model) -> dict[str, Any]:
    outputs = model.outputs
    trees = model.tree_set.trees
    writer.arrays |= write_trees(trees)
    return write_schema(writer, model.schema) | {
        "n_outputs": outputs.n_outputs,
        "classes": writer.value(outputs.classes),
        "costs": writer.value(outputs.costs),
        "rarer_class": outputs.rarer_class,
        "n_trees": len(trees),
    }


def write_schema(writer: Writer, schema: Schema) -> dict[str, Any]:
    return {
        "labels": writer.value(schema.labels),
        "columns": [{} if column == NUMBERS else _write_column(writer, column) for column in schema.columns],
        "with_missing": sorted(schema.with_missing),
        "takes_percent": sorted(schema.takes_percent),
        "row_hashes": list(schema.row_hashes),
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


def read_schema(reader: Reader, stored: dict[str, Any]) -> Schema:
    columns = [NUMBERS if column == {} else _read_column(reader, column) for column in stored["columns"]]
    labels = reader.value(stored["labels"])
    require(columns, "there are no columns")
    if labels is not None:
        require(
            isinstance(labels, list) and all(isinstance(label, Hashable) for label in labels), "the labels are no list"
        )
        require(len(set(labels)) == len(labels) == len(columns), "the labels do not match the columns")
    row_hashes = tuple(check_integer(own, "a row's hash", 0, 2**64 - 1) for own in stored["row_hashes"])
    return Schema(labels, columns, frozenset(stored["with_missing"]), frozenset(stored["takes_percent"]), row_hashes)


def read_model(reader: Reader, stored: dict[str, Any], classifies: bool, n_targets: int) -> Model:
    """The checked model. `n_targets` is the number of distinct targets if the leaves keep their samples, or else 0."""
    schema = read_schema(reader, stored)
    classes = reader.value(stored["classes"])
    outputs = Outputs(check_integer(stored["n_outputs"], "n_outputs", 1, _MAX_OUTPUTS), classes)
    require((classes is not None) == classifies, "the classes do not match the kind of model")
    if classes is not None:
        require(isinstance(classes, list) and len(classes) == outputs.n_outputs, "the classes do not match the outputs")
        require(
            all(isinstance(own, np.ndarray) and own.ndim == 1 and own.size for own in classes),
            "an output has no classes",
        )
        outputs = replace(outputs, rarer_class=check_integer(stored["rarer_class"], "rarer_class", 0, 1))
        outputs = outputs.with_costs(reader.value(stored["costs"]))
    n_trees = check_integer(stored["n_trees"], "n_trees", 1, 2**31)
    trees = read_trees(reader, n_trees, schema.n_codes, outputs.n_values, n_targets)
    # An output with one class must never predict a second.
    if outputs.is_binary and len(single := np.flatnonzero(np.equal(outputs.n_classes, 1))):
        for tree in trees:
            require(
                not node_values(tree)[:, single].any() and not tree.leaf_values()[:, single].sum(),
                "a class is out of range",
            )
    return Model(schema, outputs, TreeSet(trees))


def write_parameters(writer: Writer, parameters: dict[str, Any]) -> dict[str, Any]:
    """An estimator's parameters. One that is code, such as a scorer, is left out of a file and loads as its default."""
    stored = {}
    for name, value in parameters.items():
        with contextlib.suppress(Unstorable):
            stored[name] = writer.value(value)
    return stored
