"""Fitting a single tree: grow it, and prune it by cross-validation if `ccp_alpha` names a rule.

A number for `ccp_alpha` needs no step here, since the grower applies it, as it does for a forest's trees.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from scipy import sparse

from forestkit.data.targets.folds import Fold
from forestkit.data.training import TrainingSet
from forestkit.inspection.results.pruning_table import PruningTable
from forestkit.model.model import Model
from forestkit.model.trees.prune import prune_at
from forestkit.model.trees.statistics import count_classes, merge_leaves
from forestkit.model.trees.tree import Tree
from forestkit.model.trees.tree_set import TreeSet
from forestkit.model.walking.predict import find_leaves
from forestkit.parameters import draw_seed
from forestkit.threads import thread_count
from forestkit.tree.cross_validation import cross_validate_path, grow_with_folds
from forestkit.tree.params import TreeParams
from forestkit.tree.planning import make_plan
from forestkit.tree.priors import alter_priors, class_factors, restore_priors


class FittedTree(NamedTuple):
    model: Model
    max_features: int
    ccp_alpha: float
    pruning_table: PruningTable | None = None
    # For a classifier with weights: the unweighted number of rows of each class in each leaf, for printing.
    class_counts: sparse.csr_array | None = None
    checksum: int | None = None  # Of the training set, if it is known.

    @property
    def tree(self) -> Tree:
        return self.model.tree_set.trees[0]

    def pruned(self, alpha: float) -> FittedTree:
        tree = prune_at(self.tree, alpha)
        counts = None if self.class_counts is None else merge_leaves(self.class_counts, self.tree, tree)
        model = replace(self.model, tree_set=TreeSet([tree]))
        return FittedTree(model, self.max_features, max(float(alpha), self.ccp_alpha), None, counts, self.checksum)


def fit_tree(
    params: TreeParams, data: TrainingSet, folds_for_seed: Callable[[int], list[Fold]], n_jobs: int | None
) -> FittedTree:
    """`folds_for_seed` takes a seed, and is called only if `ccp_alpha` names a rule."""
    factors = None if data.outputs.costs is None else class_factors(data, data.outputs.costs)
    grown_on = data if factors is None else alter_priors(data, factors)
    plan = make_plan(params, grown_on, in_forest=False)
    is_seeded = params.random_state is not None
    seed = draw_seed(params.random_state) if is_seeded or plan.draws_features else 0
    folds = folds_for_seed(seed if is_seeded else 0) if params.prunes_by_cv else []
    n_threads = thread_count(n_jobs)
    trees = grow_with_folds(plan, grown_on.row_weights, folds, seed, n_threads)
    tree = next(trees)
    alpha = plan.ccp_alpha
    table = None
    if params.prunes_by_cv:
        table = cross_validate_path(str(params.ccp_alpha), tree, trees, folds, grown_on, n_threads)
        alpha = float(table.alpha[table.chosen])
        tree = prune_at(tree, alpha)

    class_counts = None
    if grown_on.weights is not None and data.outputs.classes is not None:
        leaves = find_leaves(TreeSet([tree]), data.matrix, n_jobs)[:, 0]
        if factors is not None:
            tree = restore_priors(tree, factors, data, leaves)
        if data.weights is not None:
            class_counts = count_classes(tree, leaves, data.y, data.outputs.n_classes)
    model = Model(data.schema, data.outputs, TreeSet([tree]))
    return FittedTree(model, plan.max_features, alpha, table, class_counts, data.checksum)
