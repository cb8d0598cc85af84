"""Fitting a blend: grow the members, weigh them, calibrate their sum, and join them into one set of trees."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from forestkit.data.training import TrainingSet
from forestkit.ensemble.blending.boosting import BOOSTING_RECIPES, fit_boosted_member
from forestkit.ensemble.blending.forests import (
    ALL_FEATURES,
    N_TREES,
    N_TREES_ALONE,
    N_TREES_TO_PROBE,
    fit_forest_member,
    forest_recipes,
)
from forestkit.ensemble.blending.spread import Spread, fit_spread
from forestkit.ensemble.blending.task import BlendParams, BlendTask, Member, make_task
from forestkit.ensemble.blending.weighing import FAR_BEHIND, choose_sharpening, choose_stretch, choose_weights
from forestkit.inspection.results.blend_summary import BlendSummary
from forestkit.model.linear import LinearTerm
from forestkit.model.links import apply_link
from forestkit.model.losses import loss_name
from forestkit.model.model import Model
from forestkit.model.trees.tree import Tree
from forestkit.model.trees.tree_set import TreeSet
from forestkit.parameters import draw_seed
from forestkit.progress import progress

_MIN_ROWS_TO_BOOST = 40  # Effective rows. With fewer, a fold cannot say when to stop.
_MIN_ROWS_TO_WEIGH = 12  # With fewer, the members get equal weights and nothing is calibrated.
_ALMOST_NO_NOISE = 0.05  # A forest's loss over a constant's.
_FORESTS_BEHIND = 1.2  # If a forest has this many times the loss of boosted trees, other forests add nothing.
_FORESTS_AHEAD = 0.95  # If it has at most this much of their loss, the target suits deep trees.
_LARGE_TABLE = 20_000  # From this many rows, forests take much of the time, and are grown in full only if ahead.
_TREES_PER_WEIGHT = 200  # A forest keeps its weight times this many trees, since its noise counts only by its weight.


class FittedBlend(NamedTuple):
    # The leaves' values are multiplied by their members' weights. For numbers, the calibration is a factor and a shift,
    # which the leaves and the linear term hold too, so no link is needed.
    model: Model
    importances: np.ndarray
    summary: BlendSummary
    spread: Spread | None  # Only for one numeric output.
    checksum: int | None  # Of the training set, if it is known.


def fit_blend(params: BlendParams, data: TrainingSet) -> FittedBlend:
    """Fit the members, weigh and calibrate them on held-out rows, and join them into one `Model`.

    `task.py` explains the judged rows, `held_out` and `noisier`.
    """
    task = make_task(params, data, draw_seed(params.random_state))
    members = []
    with progress(params.verbose, None, "member") as report:
        for member in _fit_members(task):
            members.append(member)
            report(1)
    can_weigh = task.n_effective >= _MIN_ROWS_TO_WEIGH
    weights = choose_weights(task, members) if can_weigh else np.full(len(members), 1 / len(members))
    scores = np.average([member.held_out for member in members], axis=0, weights=weights)
    noisier_scores = np.average([member.noisier for member in members], axis=0, weights=weights)

    stretch, shift = np.ones_like(task.unit), np.zeros_like(task.unit)
    sharpening = None
    if can_weigh and data.outputs.classes is None:
        stretch, shift = choose_stretch(task, scores)
    elif can_weigh:
        sharpening = choose_sharpening(task, scores)
    held_out, noisier = (
        apply_link(sharpening, values * stretch + shift, data.outputs) for values in (scores, noisier_scores)
    )

    kept = [_trees_kept(member, weight, params.effort) for weight, member in zip(weights, members, strict=True)]
    factors = np.outer(weights, stretch * task.unit)  # By member and output.
    importances = data.schema.by_column(weights @ [member.importances for member in members])
    linear = _join_terms(members, factors, task.centre + shift * task.unit)
    is_one_number = data.outputs.classes is None and data.outputs.n_outputs == 1
    return FittedBlend(
        model=Model(data.schema, data.outputs, _join_trees(members, kept, factors), linear, sharpening),
        importances=importances / (importances.sum() or 1),
        summary=_summarize(task, members, weights, kept, scores=scores, held_out=held_out, noisier=noisier),
        spread=fit_spread(task, held_out, noisier) if is_one_number else None,
        checksum=data.checksum,
    )


def _fit_members(task: BlendTask) -> Iterator[Member]:
    """Yield one forest and, if the task allows it, one boosted member. Their losses decide which others follow."""
    boosts = task.has_few_values and task.n_effective >= _MIN_ROWS_TO_BOOST
    is_large = boosts and len(task.folds) >= _LARGE_TABLE
    first_forest, *other_forests = forest_recipes(task, stand_alone=not boosts)
    n_trees = N_TREES if boosts else N_TREES_ALONE
    yield (forest := fit_forest_member(task, first_forest, N_TREES_TO_PROBE if is_large else n_trees))
    forest_loss = task.loss(forest.held_out)
    forests_lead = False
    wants_others = True
    if boosts:
        yield (boosted := fit_boosted_member(task, BOOSTING_RECIPES[0]))
        boosted_loss = task.loss(boosted.held_out)
        if boosted_loss <= FAR_BEHIND * forest_loss:
            yield from (fit_boosted_member(task, recipe) for recipe in BOOSTING_RECIPES[1:])
        # Half of the trees have twice the excess loss, so this estimates the loss of an endless forest.
        endless_forest_loss = 2 * forest_loss - task.loss(forest.noisier)
        all_chains_loss = boosted_loss * task.kept_with_all_trees(boosted.held_out, boosted.noisier)
        forests_lead = endless_forest_loss <= _FORESTS_AHEAD * all_chains_loss
        wants_others = forests_lead if is_large else forest_loss <= _FORESTS_BEHIND * boosted_loss
    has_almost_no_noise = forest_loss < _ALMOST_NO_NOISE * task.loss(task.mean)
    if task.data.outputs.classes is None and (has_almost_no_noise or forests_lead):
        yield fit_forest_member(task, ALL_FEATURES, N_TREES_ALONE)
    if is_large and forests_lead:
        other_forests.append(first_forest._replace(name="second forest, many features"))
    if wants_others:
        yield from (fit_forest_member(task, recipe, n_trees) for recipe in other_forests)


def _trees_kept(member: Member, weight: float, effort: float) -> list[Tree]:
    if member.is_boosted and weight:
        return member.trees
    return member.trees[: math.ceil(weight * effort * _TREES_PER_WEIGHT)]


def _join_trees(members: list[Member], kept: list[list[Tree]], factors: np.ndarray) -> TreeSet:
    """The trees whose mean is the sum of the members' trees, each member times its factor."""
    n_trees = sum(map(len, kept))
    triples = zip(members, kept, factors, strict=True)
    return TreeSet(
        [
            tree.scaled(factor * member.scale * n_trees / len(trees))
            for member, trees, factor in triples
            for tree in trees
        ]
    )


def _join_terms(members: list[Member], factors: np.ndarray, shift: np.ndarray) -> LinearTerm:
    """Sum `shift` and the members' linear terms, each times its factor. At most one member has curves."""
    pairs = list(zip(members, factors, strict=True))
    intercept = shift + sum(factor * member.linear.intercept for member, factor in pairs)
    for member, factor in pairs:
        if factor.any() and len(member.linear.columns):
            return member.linear._replace(intercept=intercept, values=member.linear.values * factor)
    return LinearTerm.constant(intercept)


def _summarize(
    task: BlendTask,
    members: list[Member],
    weights: np.ndarray,
    kept: list[list[Tree]],
    *,
    scores: np.ndarray,
    held_out: np.ndarray,
    noisier: np.ndarray,
) -> BlendSummary:
    """`scores` are the blend's for the judged rows. `held_out` and `noisier` are calibrated, and as in `Member`."""
    own = np.array([task.users_loss(member.held_out) for member in members])
    calibrated = task.users_loss(held_out)
    steps = {
        "constant": task.users_loss(task.mean),
        "best member": float(own.min()),
        "blended": task.users_loss(scores),
        "calibrated": calibrated,
        "with all trees": calibrated * task.kept_with_all_trees(held_out, noisier),
    }
    n_trees = np.array([len(trees) for trees in kept])
    return BlendSummary([member.name for member in members], weights, n_trees, own, steps, loss_name(task.data.outputs))
