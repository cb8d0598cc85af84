"""What a single tree stores besides its model. The file format calls `max_features` "n_tried"."""

from typing import Any

import numpy as np
from scipy import sparse

from forestkit.inspection.results.pruning_table import PruningTable
from forestkit.io.models import read_model
from forestkit.io.state import Reader, Writer, check_array, check_integer, read_checksum, require
from forestkit.model.model import Model
from forestkit.tree.fitting import FittedTree


def write_fitted_tree(writer: Writer, fitted: FittedTree) -> dict[str, Any]:
    table = None if fitted.pruning_table is None else writer.fields(vars(fitted.pruning_table))
    counts = None
    if fitted.class_counts is not None:
        entries = fitted.class_counts.tocoo()
        counts = writer.fields({"leaves": entries.row, "classes": entries.col, "rows": entries.data})
    fields = writer.fields({"n_tried": fitted.max_features, "alpha": fitted.ccp_alpha})
    return fields | {"pruning_table": table, "class_counts": counts, "checksum": fitted.checksum}


def read_fitted_tree(reader: Reader, header: dict[str, Any], classifies: bool) -> FittedTree:
    model = read_model(reader, header["model"], classifies, n_targets=0)
    require(len(model.tree_set.trees) == 1, "it has more than one tree")
    stored = header["fitted"]
    table = stored["pruning_table"]
    counts = stored["class_counts"]
    return FittedTree(
        model=model,
        max_features=int(stored["n_tried"]),
        ccp_alpha=float(reader.value(stored["alpha"])),
        pruning_table=None if table is None else _read_pruning_table(reader, table),
        class_counts=None if counts is None else _read_class_counts(reader, counts, model),
        checksum=read_checksum(stored),
    )


def _read_class_counts(reader: Reader, stored: dict[str, Any], model: Model) -> sparse.csr_array:
    tree = model.tree_set.trees[0]
    outputs = model.outputs
    leaves, classes, rows = (
        check_array(reader.value(stored[name]), name, np.int64, low=0) for name in ("leaves", "classes", "rows")
    )
    counts = sparse.csr_array((rows.astype(np.int64), (leaves, classes)), (len(tree.leaves), sum(outputs.n_classes)))
    require(np.array_equal(counts.sum(axis=1), tree.leaf_sizes * outputs.n_outputs), "class_counts do not add up")
    return counts


def _read_pruning_table(reader: Reader, stored: dict[str, Any]) -> PruningTable:
    table = PruningTable(**reader.fields(stored))
    for name, column in table.to_dict().items():
        check_array(column, name, np.float64, (len(table),))
    for row in (table.best, table.chosen):
        check_integer(row, "a row of the pruning table", 0, len(table) - 1)
    return table
