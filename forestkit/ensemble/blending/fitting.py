"""Fitting a blend: grow the members, weigh them, calibrate their sum, and join them into one `Model`."""

import math
from typing import NamedTuple

import numpy as np

from forestkit.data.training import TrainingSet
from forestkit.ensemble.blending.choice import choose_loss
from forestkit.ensemble.blending.forests import ForestMember
from forestkit.ensemble.blending.held_out import HeldOut, Part
from forestkit.ensemble.blending.members import helpers_of, list_members
from forestkit.ensemble.blending.spread import Spread, fit_spread
from forestkit.ensemble.blending.task import IN_BAG_SHARE, BlendParams, BlendTask, Member, make_task
from forestkit.ensemble.blending.weighing import calibrate, choose_sharpening, choose_weights
from forestkit.ensemble.out_of_bag.intervals import MAX_EXCESS
from forestkit.inspection.results.blend_summary import BlendSummary
from forestkit.model.linear import LinearTerm, sum_terms
from forestkit.model.links import CappedExponential, Link, NotNegative, apply_link
from forestkit.model.losses import LOSS_TITLES, POWERS, loss_name, unit_of
from forestkit.model.model import Model
from forestkit.model.trees.prune import prune_at
from forestkit.model.trees.statistics import feature_gains
from forestkit.model.trees.tree_set import TreeSet
from forestkit.parameters import draw_seed
from forestkit.progress import progress
from forestkit.threads import serial_blas
from forestkit.tree.planning import is_constrained

_TREES_PER_WEIGHT = 150  # A forest gets its weight times this many trees, since its noise counts only by its weight.
_ROWS_FOR_IMPORTANCE = 2000


class FittedBlend(NamedTuple):
    model: Model  # Its leaves and its linear term hold the members' weights, and the factor of the calibration.
    importances: np.ndarray
    summary: BlendSummary
    spread: Spread | None  # Only for one numeric output without constraints.
    held_out: HeldOut | None  # None in a model from release 0.2.
    checksum: int | None  # Of the training set, if it is known.


@serial_blas()
def fit_blend(params: BlendParams, data: TrainingSet) -> FittedBlend:
    """`BlendTask` explains the judged rows, and `Member` the `held_out` and `noisier` scores."""
    seed = draw_seed(params.random_state)
    task = make_task(params, data, seed, choose_loss(params, data, seed))
    task, members, weights = _fit_members(task)
    blended = np.tensordot(weights, [(member.held_out, member.noisier) for member in members], axes=1)

    link: Link | None
    # Classes under the Brier score are calibrated by their link, and all else by a stretch and a shift of the scores.
    if data.outputs.classes is not None and task.loss.link is None:
        stretch, shift, link = 1.0, np.zeros_like(task.unit), choose_sharpening(task, blended[0])
        scores = blended
        predicted, noisier = (apply_link(link, own, data.outputs) for own in scores)
    else:
        (stretch, shift), link = calibrate(task, blended[0]), _link_of(task, data.y)
        scores = blended * stretch + shift
        predicted, noisier = map(task.loss.predict, scores)

    # From the task's units to the model's. On a logarithmic scale, the unit of y is a shift.
    unit, centre = (np.ones(1), np.log(task.unit)) if task.loss.name in POWERS else (task.unit, task.centre)
    factors = np.outer(weights, stretch * unit)
    trees, linear, parts = _join(members, factors, centre + shift * unit)
    judged = task.judged if isinstance(task.judged, np.ndarray) else None
    row_weights, units = (None if own is None else own[task.judged] for own in (data.weights, data.units))
    has_spread = data.outputs.classes is None and data.outputs.n_outputs == 1
    return FittedBlend(
        model=Model(data.schema, data.outputs, trees, linear, link),
        importances=_importances(task, members, weights),
        summary=_summarize(task, members, weights, blended[0], predicted, noisier),
        spread=fit_spread(task, predicted, noisier)
        if has_spread and not is_constrained(params.monotonic_cst)
        else None,
        held_out=HeldOut(data.n_table_rows, data.rows, judged, scores[0] * unit + centre, row_weights, units, parts),
        checksum=data.checksum,
    )


def _fit_members(task: BlendTask) -> tuple[BlendTask, list[Member], np.ndarray]:
    """The task without slips, its members and their weights. A forest starts small, and grows if it has earned it."""
    first, *others = list_members(task)
    with progress(task.params.verbose, len(others) + 2, "step") as report:
        members = [first.fit()]
        report(1)
        if (mended := task.without_slips(members[0].held_out)) is not task:
            task = mended
            first, *others = list_members(task)
            members = [first.fit()]
        for learner in others:
            members.append(learner.fit())
            report(1)
        if not others:
            others = helpers_of(task, members[0])
            members += [learner.fit() for learner in others]
        weights = choose_weights(task, members)
        for index, learner in enumerate([first, *others]):
            n_trees = math.ceil(weights[index] * task.params.effort * _TREES_PER_WEIGHT)
            if isinstance(learner, ForestMember) and n_trees > len(members[index].trees):
                members[index] = learner.fit(n_trees)
        report(1)
    return task, members, weights


def _link_of(task: BlendTask, y: np.ndarray) -> Link | None:
    if task.loss.name in POWERS:
        return CappedExponential(math.log(y.max()))
    # Targets that lie further above zero than their own range need no help to stay there.
    is_near_zero = task.loss.link is None and task.is_never_negative and (y.min(axis=0) < np.ptp(y, axis=0)).any()
    if not is_near_zero:
        return task.loss.link
    roots = np.sqrt(y.max(axis=0)[y.any(axis=0)])
    return NotNegative(unit_of(roots.min() * roots.max()))  # Between the outputs' sizes, which may lie far apart.


def _join(members: list[Member], factors: np.ndarray, shift: np.ndarray) -> tuple[TreeSet, LinearTerm, list[Part]]:
    """The trees and the term that give `shift` plus the members' scores, each times its factors."""
    kept = [(member, factor) for member, factor in zip(members, factors, strict=True) if factor.any()]
    n_trees = sum(len(member.trees) for member, _ in kept)
    trees, terms, parts = [], [LinearTerm.constant(shift)], []
    for member, factor in kept:
        trees += [tree.scaled(factor * member.scale * n_trees / len(member.trees)) for tree in member.trees]
        terms.append(sum_terms(member.terms, factor / len(member.terms)))
        has_curves = len(terms[-1].columns) > 0
        parts.append(
            Part(len(member.trees), member.left_out, [sum_terms([own], factor) for own in member.terms if has_curves])
        )
    # A model needs a tree, even if only a linear term has weight.
    return TreeSet(trees or [prune_at(members[0].trees[0], np.inf).scaled(0 * shift)]), sum_terms(terms), parts


def _importances(task: BlendTask, members: list[Member], weights: np.ndarray) -> np.ndarray:
    """Each column's share of the loss that a member's splits remove and of the variance of its curves, by weight."""
    matrix = task.data.matrix[:: len(task.places) // _ROWS_FOR_IMPORTANCE + 1].copy()
    shares = np.zeros(matrix.shape[1])
    for member, weight in zip(members, weights, strict=True):
        gains = np.zeros(matrix.shape[1])
        for tree in member.trees if weight else ():
            gains += feature_gains(tree) / tree.leaf_weights.sum() * member.scale / len(member.trees)
        if len((term := sum_terms(member.terms, 1 / len(member.terms))).columns):
            columns = np.unique(term.columns)
            curves = np.zeros((matrix.shape[0], len(columns), len(term.intercept)))
            term._replace(columns=np.searchsorted(columns, term.columns)).add_curves(matrix[:, columns].copy(), curves)
            gains[columns] += curves.var(axis=0).sum(axis=1)
        shares += weight * gains / (gains.sum() or 1)
    return task.data.schema.by_column(shares / (shares.sum() or 1))


def _summarize(
    task: BlendTask,
    members: list[Member],
    weights: np.ndarray,
    blended: np.ndarray,
    predicted: np.ndarray,
    noisier: np.ndarray,
) -> BlendSummary:
    """`blended` are the scores before the calibration. `predicted` and `noisier` are the values after it."""
    own = np.array([task.users_loss(task.loss.predict(member.held_out)) for member in members])
    calibrated = task.users_loss(predicted)
    # A row that is held out has few trees, and the excess of its loss goes as one over their number.
    excess = task.users_loss(noisier) / calibrated - 1 if 0 < calibrated < np.inf else 0
    steps = {
        "constant": task.users_loss(task.loss.predict(task.start[None])),
        "best member": float(own.min()),
        "blended": task.users_loss(task.loss.predict(blended)),
        "calibrated": calibrated,
        "with all trees": calibrated * (1 - IN_BAG_SHARE * min(max(excess, 0), MAX_EXCESS)),
    }
    n_trees = np.array([len(member.trees) for member in members]) * (weights > 0)
    title = LOSS_TITLES.get(task.params.loss) or loss_name(task.data.outputs)
    return BlendSummary([member.name for member in members], weights, n_trees, own, steps, title, task.loss.name)
