"""Hard voting, as trees whose leaves give all their share to one class."""

from forestkit.data.outputs import Outputs
from forestkit.model.tree import Tree


def as_voter(tree: Tree, outputs: Outputs) -> Tree:
    return tree.with_leaf_values(outputs.one_hot(outputs.decide(tree.leaf_values())))
