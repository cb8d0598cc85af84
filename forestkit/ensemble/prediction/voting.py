"""Hard voting, as trees whose leaves give all their share to one class."""

import numpy as np
from scipy import sparse

from forestkit.data.outputs import Outputs
from forestkit.model.tree import Tree


def as_voter(tree: Tree, outputs: Outputs) -> Tree:
    """A tie within a leaf goes to the first class, as in the tree's own `predict`."""
    shares = tree.leaf_values()
    if outputs.is_binary:
        return tree.with_leaf_values((shares > 0.5).astype(np.float64))
    entries = shares.tocoo()
    ballots = entries.row * outputs.n_outputs + np.searchsorted(np.cumsum(outputs.n_classes), entries.col, side="right")
    order = np.lexsort((entries.col, -entries.data, ballots))
    winners = order[np.diff(ballots[order], prepend=-1) > 0]
    votes = sparse.csr_array((np.ones(len(winners)), (entries.row[winners], entries.col[winners])), shares.shape)
    return tree.with_leaf_values(votes)
