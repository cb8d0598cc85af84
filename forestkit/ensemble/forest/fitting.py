"""Fitting a forest: a function from parameters and a training set to a `FittedForest`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from forestkit.data.training import TrainingSet
from forestkit.ensemble.bagging.fallbacks import find_names
from forestkit.ensemble.bagging.parallel import TreeTask, grow_trees
from forestkit.ensemble.bagging.sampling import Bag, have_same_groups, make_sampler, tree_seeds
from forestkit.ensemble.forest.params import ForestParams
from forestkit.ensemble.out_of_bag.intervals import Calibration, calibrate
from forestkit.ensemble.out_of_bag.rows import OutOfBag, check_out_of_bag
from forestkit.ensemble.out_of_bag.scoring import OutOfBagScore, out_of_bag_values, score_out_of_bag
from forestkit.ensemble.out_of_bag.shrinkage import best_shrinkage
from forestkit.ensemble.out_of_bag.sizing import MIN_AUTO_TREES, LossTracker
from forestkit.ensemble.prediction.voting import voting_model
from forestkit.model.losses import make_loss_targets
from forestkit.model.model import Model
from forestkit.model.trees.tree import Tree
from forestkit.model.trees.tree_set import TreeSet
from forestkit.parameters import draw_seed
from forestkit.progress import progress
from forestkit.tree.params import TreeParams
from forestkit.tree.planning import make_plan
from forestkit.warning import warn


class FittedForest(NamedTuple):
    model: Model  # Its trees are as they were grown, without shrinkage.
    tree_params: TreeParams  # As in the last fit.
    bags: list[Bag]  # By tree. Empty after `fit_sharded`, whose trees' rows are not known.
    seed: int  # Each tree's seeds follow from this and the tree's index.
    max_features: int
    shrinkage: float
    targets: np.ndarray | None = None  # With `store_targets`: the distinct targets, in ascending order.
    calibration: Calibration | None = None  # For prediction intervals.
    oob_score: OutOfBagScore | None = None

    def out_of_bag_attributes(self) -> dict[str, Any]:
        """The out-of-bag score and predictions under scikit-learn's names."""
        name = "oob_prediction_" if self.model.outputs.classes is None else "oob_decision_function_"
        return {"oob_score_": self.oob_score.score, name: self.oob_score.predictions} if self.oob_score else {}


def fit_forest(
    params: ForestParams,
    data: TrainingSet,
    earlier: FittedForest | None = None,
    out_of_bag_caller: str | None = None,
    finish: Callable[[Tree], Tree] | None = None,
) -> FittedForest:
    """Grow as many trees as are asked for or needed, and choose their shrinkage.

    `earlier` is the forest that a warm start adds to. `out_of_bag_caller` names a caller that will need out-of-bag
    rows, so that it is refused before any tree grows if there will be none. `finish` turns each tree, as soon as it
    is grown, into the one that is kept.
    """
    if earlier is None:
        seed = draw_seed(params.tree.random_state)
        trees = []
        bags = []
    else:
        seed = earlier.seed
        trees = list(earlier.model.tree_set.trees)
        bags = list(earlier.bags)

    sampler = make_sampler(data, params.bootstrap, params.max_samples)
    has_counts = sampler.fits_int32 and not params.balances_each_sample
    plan = make_plan(params.tree, data, in_forest=True, store_targets=params.store_targets, has_counts=has_counts)
    task = TreeTask(plan, sampler, data.y if params.balances_each_sample else None, find_names(data), finish)
    unseeded_bag = Bag(sampler, 0, data.rows, data.checksum)
    if caller := out_of_bag_caller or params.out_of_bag_option:
        check_out_of_bag(caller, [*bags, unseeded_bag], unseeded_bag.checksum, len(data.y))
    if earlier is not None:
        _check_warm_start(params, earlier, unseeded_bag)

    def grow_to(n_trees: int, report: Callable[[int], object]) -> None:
        seeds = tree_seeds(seed, len(trees), n_trees)
        trees.extend(grow_trees(task, seeds, params.n_jobs, report))
        bags.extend(Bag(sampler, pair.sample, data.rows, unseeded_bag.checksum) for pair in seeds)

    def model_from(first_tree: int) -> Model:
        return Model(data.schema, data.outputs, TreeSet(trees[first_tree:]))

    shrinkage = 0.0 if params.shrinkage == "oob" else float(params.shrinkage)
    if isinstance(params.n_estimators, str):
        tracker = LossTracker(make_loss_targets(data.y, data.weights, data.outputs).tamed())
        n_wanted = max(MIN_AUTO_TREES, len(trees))
        with progress(params.verbose, None, "tree") as report:
            while (n_tracked := len(tracker.curve)) < n_wanted:
                grow_to(n_wanted, report)
                added = voting_model(model_from(n_tracked), shrinkage, "soft", params.n_jobs)
                tracker.add(OutOfBag(bags[n_tracked:], data.matrix, params.n_jobs), added.trees)
                n_wanted = min(tracker.trees_needed(), 2 * len(trees))  # The estimate gets better as trees are added.
    else:
        with progress(params.verbose, params.n_estimators - len(trees), "tree") as report:
            grow_to(params.n_estimators, report)

    if params.shrinkage == "oob":
        loss_targets = make_loss_targets(data.y, data.weights, data.outputs).tamed()
        shrinkage = best_shrinkage(OutOfBag(bags, data.matrix, params.n_jobs), trees, loss_targets)
    targets = np.unique(data.y) if params.store_targets and data.stored_ranks is None else None
    return FittedForest(model_from(0), params.tree, bags, seed, plan.max_features, shrinkage, targets)


def with_out_of_bag_results(forest: FittedForest, params: ForestParams, data: TrainingSet) -> FittedForest:
    """The forest with its out-of-bag score and the calibration of its intervals, if the parameters ask for them.

    This is a step of its own so that a search takes it for the best candidate only.
    """
    calibrates = forest.targets is not None and all(bag.sampler.leaves_rows_out for bag in forest.bags)
    if not (params.oob_score or calibrates):
        return forest
    out_of_bag = OutOfBag(forest.bags, data.matrix, params.n_jobs)
    model = voting_model(forest.model, forest.shrinkage, params.voting, params.n_jobs)
    if params.oob_score:
        values = out_of_bag_values(out_of_bag, model)
        forest = forest._replace(oob_score=score_out_of_bag(params.oob_score, values, data))
    if calibrates and forest.targets is not None:
        calibration = calibrate(out_of_bag, forest.model.tree_set.trees, model.trees, forest.targets, data)
        forest = forest._replace(calibration=calibration)
    return forest


def _check_warm_start(params: ForestParams, earlier: FittedForest, new_bag: Bag) -> None:
    first_bag = earlier.bags[0]
    stores = params.store_targets
    if stores != (earlier.targets is not None):
        raise ValueError("With warm_start, store_targets must stay as it was.")
    samplers = [first_bag.sampler, new_bag.sampler]
    if stores and (first_bag.checksum != new_bag.checksum or not have_same_groups(samplers)):
        raise ValueError("With warm_start, a forest whose leaves keep their targets needs the same X, y and groups.")
    n_kept = len(earlier.bags)
    if not isinstance(params.n_estimators, str) and params.n_estimators < n_kept:
        raise ValueError(
            f"n_estimators={params.n_estimators} must be at least the {n_kept} trees that warm_start keeps."
        )
    if params.n_estimators == n_kept and not params.out_of_bag_option:
        warn("Warm-start fitting without increasing n_estimators does not fit new trees.")
