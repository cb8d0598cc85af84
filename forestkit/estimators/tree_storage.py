"""How a single tree is stored."""

from typing import Any

import numpy as np
from scipy import sparse

from forestkit.inspection.results.pruning_table import PruningTable
from forestkit.io.fields import CHECKSUM, COUNT, TEXT, Array, Field, Known, Maybe, Record, Scalar
from forestkit.io.models import MODEL
from forestkit.io.state import Reader, Writer, require
from forestkit.tree.fitting import FittedTree


class _ClassCounts(Field):
    """The entries of a sparse matrix, whose shape follows from the model."""

    def write(self, value: sparse.csr_array, writer: Writer) -> Any:
        entries = value.tocoo()
        return writer.fields({"leaves": entries.row, "classes": entries.col, "rows": entries.data})

    def read(self, stored: Any, reader: Reader, known: Known) -> sparse.csr_array:
        tree, outputs = known["model"].trees[0], known["model"].outputs
        entries = Array(np.int64, low=0)
        leaves, classes, rows = (entries.read(stored[name], reader, known) for name in ("leaves", "classes", "rows"))
        counts = sparse.csr_array((rows, (leaves, classes)), (len(tree.leaves), sum(outputs.n_classes)))
        require(np.array_equal(counts.sum(axis=1), tree.leaf_sizes * outputs.n_outputs), "the rows do not add up")
        return counts


_BY_SUBTREE = Array(np.float64, ("n_subtrees",))
_PRUNING_TABLE = Record(
    PruningTable,
    alpha=_BY_SUBTREE,
    n_leaves=Array(np.int64, ("n_subtrees",)),
    train_loss=_BY_SUBTREE,
    cv_loss=_BY_SUBTREE,
    standard_error=_BY_SUBTREE,
    loss_name=TEXT,
    best=Scalar(int, 0, "n_subtrees"),
    chosen=Scalar(int, 0, "n_subtrees"),
)
TREE = Record(
    FittedTree,
    lambda fitted: require(len(fitted.model.trees) == 1, "it has more than one tree"),
    model=MODEL,
    max_features=COUNT,
    ccp_alpha=Scalar(float),
    pruning_table=Maybe(_PRUNING_TABLE),
    class_counts=Maybe(_ClassCounts()),
    checksum=Maybe(CHECKSUM),
)
