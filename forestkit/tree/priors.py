"""Growing a single tree by the costs of its errors, with CART's altered priors (Breiman et al., 1984, section 4.4).

Each class weighs more the more its errors cost. That chooses the splits and prunes them. The leaves then get their true
probabilities and weights back, and only the losses stay weighted by cost.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from forestkit.data.targets.costs import altered_priors
from forestkit.data.training import TrainingSet
from forestkit.model.trees.tree import Tree


def class_factors(data: TrainingSet, costs: np.ndarray) -> np.ndarray:
    """The factors leave the total weight as it is, so `ccp_alpha` means the same before and after `restore_priors`."""
    factors = altered_priors(costs)
    return factors / np.average(factors[data.y[:, 0]], weights=data.weights)


def alter_priors(data: TrainingSet, factors: np.ndarray) -> TrainingSet:
    return replace(data, weights=data.row_weights * factors[data.y[:, 0]])


def restore_priors(tree: Tree, factors: np.ndarray, data: TrainingSet, leaves: np.ndarray) -> Tree:
    """The tree as if its leaves had been filled without the factors. `leaves` has each row's leaf, as a node index."""
    if tree.meta.n_values == 1:

        def restored(second: np.ndarray) -> np.ndarray:
            return second * factors[0] / (second * factors[0] + (1 - second) * factors[-1])

        node_values = None if tree.node_values is None else restored(tree.node_values)
        values = sparse.csr_array(restored(tree.leaf_values().toarray()))
    else:
        node_values = None  # Only monotonic constraints keep any, and those need two classes.
        values = tree.leaf_values()
        values.data /= factors[values.indices]
        values.data /= np.repeat(values.sum(axis=1), np.diff(values.indptr))
    weights = np.bincount(leaves, data.row_weights)[tree.leaves]
    return tree.with_leaf_values(values)._replace(leaf_weights=weights, node_values=node_values)
