"""Fitting a blend: grow the members, weigh them, calibrate their sum, and join them into one `Model`."""

import math
from typing import NamedTuple

import numpy as np

from forestkit.data.training import TrainingSet
from forestkit.ensemble.blending.choice import choose_loss
from forestkit.ensemble.blending.forests import ForestMember
from forestkit.ensemble.blending.losses import CFG, POWERS
from forestkit.ensemble.blending.members import list_members
from forestkit.ensemble.blending.spread import Spread
from forestkit.ensemble.blending.task import BlendParams, BlendTask, Member, make_task
from forestkit.ensemble.blending.weighing import calibrate, choose_sharpening, choose_weights, with_all_trees
from forestkit.inspection.results.blend_summary import BlendSummary
from forestkit.model.linear import LinearTerm, sum_terms
from forestkit.model.links import CappedExponential, NotNegative, apply_link
from forestkit.model.losses import loss_name, unit_of
from forestkit.model.model import Model
from forestkit.model.trees.tree_set import TreeSet
from forestkit.parameters import draw_seed
from forestkit.progress import progress

_TREES_PER_WEIGHT = 150


class FittedBlend(NamedTuple):
    model: Model
    importances: np.ndarray
    summary: BlendSummary
    spread: Spread | None
    checksum: int | None


def fit_blend(params: BlendParams, data: TrainingSet) -> FittedBlend:
    seed = draw_seed(params.random_state)
    task = make_task(params, data, seed, choose_loss(params, data, seed))
    learners = list_members(task)
    members = [learner.fit() for learner in learners]
    weights = choose_weights(task, members)
    for i, learner in enumerate(learners):
        n = math.ceil(weights[i] * params.effort * CFG.get("tpw", _TREES_PER_WEIGHT))
        if isinstance(learner, ForestMember) and n > len(members[i].trees):
            members[i] = learner.fit(n)
    if CFG.get("reweigh", 1):
        weights = choose_weights(task, members)
    scores = np.average([member.held_out for member in members], axis=0, weights=weights)
    noisier = np.average([member.noisier for member in members], axis=0, weights=weights)
    stretch, shift, link = 1.0, 0.0, task.loss.link
    if data.outputs.classes is not None and link is None:
        link = choose_sharpening(task, scores)
    else:
        stretch, shift = calibrate(task, scores, CFG.get("maxs", 1.25))
    unit, centre = (np.ones(1) * np.ones_like(task.unit), np.log(task.unit)) if task.loss.name in POWERS else (task.unit, task.centre)
    if task.loss.name in POWERS:
        link = CappedExponential(float(np.log(data.y.max())))
    if link is None and data.y.min() >= 0:
        link = NotNegative(unit_of(data.y))
    kept = [(m, w) for m, w in zip(members, weights, strict=True) if w]
    n_trees = sum(len(m.trees) for m, _ in kept)
    trees = [t.scaled(w * stretch * unit * m.scale * n_trees / len(m.trees)) for m, w in kept for t in m.trees]
    terms = [(t, w * stretch * unit / len(m.terms)) for m, w in kept for t in m.terms]
    linear = sum_terms(*zip((LinearTerm.constant(centre + shift * unit), 1), *terms, strict=True))

    def users(s):
        v = apply_link(link, (s * stretch + shift) * unit + centre, data.outputs)
        y = task.targets if data.outputs.classes is not None else task.targets * task.unit + task.centre
        return float(task.weights @ np.square(v - y).sum(axis=1))

    steps = {"calibrated": with_all_trees(users(scores), users(noisier)), "stretch": stretch}
    summary = BlendSummary([m.name for m in members], weights, np.array([len(m.trees) for m in members]), np.array([task.mean_loss(m.held_out) for m in members]), {"stretch": stretch, "x": steps["calibrated"]}, loss_name(data.outputs))
    object.__setattr__(summary, "loss", task.loss.name)
    return FittedBlend(Model(data.schema, data.outputs, TreeSet(trees), linear, link), np.ones(1), summary, None, data.checksum)
