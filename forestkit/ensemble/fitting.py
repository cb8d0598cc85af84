"""Growing a forest on a training set: as many trees as asked for or as are needed, and their shrinkage."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from forestkit.data.outputs import Outputs
from forestkit.data.ranks.arrays import checksum_of
from forestkit.data.training import TrainingSet
from forestkit.ensemble.bagging.parallel import TreeTask, grow_trees
from forestkit.ensemble.bagging.sampling import Bag, Sampler, make_sampler, tree_seeds
from forestkit.ensemble.out_of_bag.intervals import Calibration
from forestkit.ensemble.out_of_bag.rows import OutOfBag
from forestkit.ensemble.out_of_bag.sizing import MIN_AUTO_TREES, LossTracker
from forestkit.ensemble.prediction.shrinkage import best_strength, shrink
from forestkit.ensemble.prediction.voting import as_voter
from forestkit.model.losses import make_loss_targets
from forestkit.model.tree import Tree
from forestkit.threads import map_on_threads
from forestkit.tree.planning import make_plan

NEEDS_OUT_OF_BAG = "{} needs rows that are out of bag. Set bootstrap=True, or max_samples below all rows."


class Stand(NamedTuple):
    """A forest's trees as they were grown, and how."""

    trees: list[Tree]
    bags: list[Bag]
    seed: int
    max_features: int = 0
    shrinkage: float = 0.0
    targets: np.ndarray | None = None  # Distinct and ascending, if the trees have members.
    calibration: Calibration | None = None

    def as_it_predicts(self, voting: str, outputs: Outputs, n_threads: int) -> list[Tree]:
        def finish(tree: Tree) -> Tree:
            shrunk = shrink(tree, self.shrinkage)
            return as_voter(shrunk, outputs) if voting == "hard" else shrunk

        return map_on_threads(finish, self.trees, n_threads) if self.shrinkage or voting == "hard" else self.trees


def grow_stand(
    parameters: Mapping[str, Any], data: TrainingSet, earlier: Stand, out_of_bag_user: str | None = None
) -> Stand:
    """`earlier` with more trees. `out_of_bag_user` names a caller that will need rows out of bag."""
    plan = make_plan(parameters, data, in_forest=True)
    table = checksum_of(data.ranks, data.y)
    n_jobs = parameters["n_jobs"]
    sampler = make_sampler(data, parameters["bootstrap"], parameters["max_samples"])
    if user := out_of_bag_user or _out_of_bag_user(parameters):
        check_out_of_bag(user, [*earlier.bags, Bag(sampler, 0, data.rows, table)], table, len(data.y))
    stores = bool(parameters.get("store_targets"))
    if earlier.bags and (stores != (earlier.targets is not None) or (stores and earlier.bags[0].table != table)):
        raise ValueError("With warm_start, store_targets must stay as it was, and if set needs the same X and y.")
    if stores and earlier.bags and not _have_same_groups([earlier.bags[0].sampler, sampler]):
        raise ValueError("With warm_start, store_targets needs the same groups in every fit.")
    task = TreeTask(plan, sampler, data.y if parameters.get("class_weight") == "balanced_subsample" else None)
    trees = list(earlier.trees)
    bags = list(earlier.bags)
    loss_targets = make_loss_targets(data.y, data.weights, data.outputs)
    shrinkage = 0.0 if parameters["shrinkage"] == "oob" else float(parameters["shrinkage"])
    n_wanted = parameters["n_estimators"]

    with _progress(parameters["verbose"], None if n_wanted == "auto" else n_wanted - len(trees)) as report:

        def grow_to(n_trees: int) -> None:
            seeds = tree_seeds(earlier.seed, len(trees), n_trees)
            trees.extend(grow_trees(task, seeds, n_jobs, report))
            bags.extend(Bag(sampler, sample_seed, data.rows, table) for sample_seed, _ in seeds)

        if n_wanted == "auto":
            tracker = LossTracker(loss_targets)
            n_wanted = max(MIN_AUTO_TREES, len(trees))
            while (n_tracked := len(tracker.curve)) < n_wanted:
                grow_to(n_wanted)
                added = [shrink(tree, shrinkage) for tree in trees[n_tracked:]]
                tracker.add(OutOfBag(added, bags[n_tracked:], data.matrix, n_jobs))
                n_wanted = min(tracker.trees_needed(), 2 * len(trees))  # The estimate gets better as trees are added.
        else:
            _check_count(n_wanted, len(trees), bool(user))
            grow_to(n_wanted)
    if parameters["shrinkage"] == "oob":
        shrinkage = best_strength(OutOfBag(trees, bags, data.matrix, n_jobs), loss_targets)
    targets = np.unique(data.y) if stores else None
    return Stand(trees, bags, earlier.seed, plan.max_features, shrinkage, targets)


def _out_of_bag_user(parameters: Mapping[str, Any]) -> str | None:
    if parameters["oob_score"]:
        return "oob_score"
    return next(
        (f"{name}={parameters[name]!r}" for name in ("n_estimators", "shrinkage") if isinstance(parameters[name], str)),
        None,
    )


def check_out_of_bag(user: str, bags: list[Bag], table: int, n_rows: int) -> None:
    if any(bag.sampler.n_draws is None for bag in bags):
        raise ValueError(NEEDS_OUT_OF_BAG.format(user))
    if any((bag.table, bag.sampler.n_rows) != (table, n_rows) for bag in bags):
        raise ValueError(
            f"{user} needs the X and y that every tree was fitted on, with the same rows in the same order."
        )
    if not _have_same_groups([bag.sampler for bag in bags]):
        raise ValueError(f"{user} needs the same groups in every fit, or rows out of bag would not be unseen.")
    if bags[0].sampler.groups is not None and not bags[0].sampler.groups.any():
        raise ValueError(f"{user} needs rows that are out of bag, but groups has only one group.")


def _have_same_groups(samplers: list[Sampler]) -> bool:
    first, *others = {id(sampler): sampler.groups for sampler in samplers}.values()
    return all(np.array_equal(np.asarray(first), np.asarray(other)) for other in others)


def _check_count(n_wanted: int, n_kept: int, has_other_work: bool) -> None:
    if n_wanted < n_kept:
        raise ValueError(f"n_estimators={n_wanted} must be at least the {n_kept} trees that warm_start keeps.")
    if n_wanted == n_kept and not has_other_work:
        warnings.warn("Warm-start fitting without increasing n_estimators does not fit new trees.", stacklevel=4)


@contextmanager
def _progress(verbose: int, total: int | None) -> Iterator[Callable[[int], object]]:
    if not verbose:  # Even a hidden bar starts a thread.
        yield int
        return
    with tqdm(total=total, unit="tree") as bar:
        yield bar.update
