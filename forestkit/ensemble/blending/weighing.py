"""Choosing the members' weights and the calibration, by the scores of rows that were held out."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from forestkit.ensemble.blending.task import BlendTask, Member
from forestkit.model.links import Sharpening, apply_link

MIN_POWER, MAX_POWER = 0.25, 8.0
MIN_SOFTNESS, MAX_SOFTNESS = 0.001, 1.0

_MAX_VALUES = 1 << 17  # A few numbers need no more rows times classes to be fitted.
_FAR_BEHIND = 2.0  # A member with this many times the best one's loss is not worth its trees.
_PRIOR_ROWS = 20  # Equal weights and no calibration count as much as the evidence of this many rows.
_MIN_ROWS = 12  # Effective rows. With fewer, the members get equal weights and nothing is calibrated.
_TOLERANCE = 1e-5  # In a loss, as a share of it.
_MIN_WEIGHT = 0.04  # A lighter member changes too little to be worth its trees.
_MAX_STRETCH = 4.0  # Of the scores about their mean. Classes that can be told apart would ask for no end of it.
_LOG_LOSS_SHARE = 0.1  # The Brier score alone would let the probabilities of unlikely classes fall too far.
_PRIOR_STRENGTHS = np.array([1.0, 0.02])  # The loss, in rows, of moving the power and the softness by a factor of e.
_NEUTRAL = np.log([1.0, 0.01])  # The power and the softness that change almost nothing.


def _sample(task: BlendTask, *scores: np.ndarray) -> tuple[BlendTask, list[np.ndarray]]:
    """The task and some scores, for as few of the judged rows as a choice needs."""
    n_rows, n_values = task.targets.shape
    if n_rows * n_values <= _MAX_VALUES:
        return task, list(scores)
    rows = np.random.default_rng(task.seed).choice(n_rows, max(1, _MAX_VALUES // n_values), replace=False)
    sampled = replace(task, targets=task.targets[rows], weights=task.weights[rows] / task.weights[rows].sum())
    return sampled, [own[rows] for own in scores]


def _doubt(task: BlendTask) -> float:
    """How far a choice is moved toward the neutral one, from 0 to 1."""
    return _PRIOR_ROWS / (_PRIOR_ROWS + task.n_effective)


def choose_weights(task: BlendTask, members: list[Member]) -> np.ndarray:
    """Weights that are not negative and sum to 1."""
    if task.n_effective < _MIN_ROWS:
        return np.full(len(members), 1 / len(members))
    task, scores = _sample(task, *(member.held_out for member in members))
    losses = np.array([task.mean_loss(own) for own in scores])
    is_near = losses <= _FAR_BEHIND * losses.min()
    weights = equal = is_near / is_near.sum()
    if losses.min() > 0 and is_near.sum() > 1:
        stacked = np.stack(scores, axis=2)
        weights = minimize(
            lambda own: task.mean_loss(stacked @ (own / own.sum())) / losses.min(),
            equal,
            method="SLSQP",
            bounds=[(0, float(is_own)) for is_own in is_near],
            constraints={"type": "eq", "fun": lambda own: own.sum() - 1, "jac": np.ones_like},
            tol=_TOLERANCE,
        ).x
    weights = weights + _doubt(task) * (equal - weights)
    weights = np.where(weights >= _MIN_WEIGHT, weights, 0)
    return weights / weights.sum()


def calibrate(task: BlendTask, scores: np.ndarray) -> tuple[float, np.ndarray]:
    """The factor and the shift that give the scores the lowest loss. A mean of trees stays too near the centre."""
    centre = task.weights @ scores
    if task.n_effective < _MIN_ROWS or not (before := task.mean_loss(scores)):
        return 1.0, np.zeros_like(centre)

    # A mean on the plain scale needs no shift, and one for each output would be fitted to noise. A deviance's shift
    # is computed, since a search fails when it is very large or very small.
    seeks_shift = task.loss.name in ("absolute_error", "log_loss") and len(centre) == 1

    def shift_for(task: BlendTask, scores: np.ndarray, stretch: float, sought: float) -> np.ndarray:
        shift = centre * (1 - stretch) + sought
        return shift + task.loss.best_shift(task.targets, scores * stretch + shift, task.weights)

    def best(task: BlendTask, scores: np.ndarray, stretches: tuple[float, float]) -> np.ndarray:
        return minimize(
            lambda own: task.mean_loss(scores * own[0] + shift_for(task, scores, *own)) / before,
            [np.clip(1, *stretches), 0],
            method="SLSQP",
            bounds=[stretches, (None, None) if seeks_shift else (0, 0)],
            tol=_TOLERANCE,
        ).x

    sampled, (few,) = _sample(task, scores)
    stretch = best(sampled, few, (0, _MAX_STRETCH))[0]
    stretch += _doubt(task) * (1 - stretch)
    # The shift takes all the rows, since a sample may hold few of a rare class or of the large claims.
    return float(stretch), shift_for(task, scores, *best(task, scores, (stretch, stretch)))


def choose_sharpening(task: BlendTask, scores: np.ndarray) -> Sharpening | None:
    """The link for scores that are roughly probabilities already."""
    if task.n_effective < _MIN_ROWS:
        return None
    outputs = task.data.outputs
    task, (scores,) = _sample(task, scores)
    targets, weights = task.targets, task.weights
    true_rows, true_columns = np.nonzero(np.ones_like(targets) if outputs.is_binary else targets)

    def loss(logs: np.ndarray) -> float:
        errors = apply_link(Sharpening(*np.exp(logs)), scores, outputs) - targets
        chances = 1 - np.abs(errors[true_rows, true_columns])  # The probabilities of the true classes.
        log_loss = -weights[true_rows] @ np.log(np.maximum(chances, np.finfo(float).eps))
        prior = np.square(logs - _NEUTRAL) @ _PRIOR_STRENGTHS / min(len(scores), task.n_effective)
        return float((weights @ np.square(errors)).sum() + _LOG_LOSS_SHARE * log_loss + prior)

    bounds = np.log([(MIN_POWER, MAX_POWER), (MIN_SOFTNESS, MAX_SOFTNESS)])
    options = {"initial_simplex": _NEUTRAL + np.array([[0, 0], [0.4, 1], [0, 2]]), "xatol": 0.05, "fatol": np.inf}
    power, softness = np.exp(minimize(loss, _NEUTRAL, method="Nelder-Mead", bounds=bounds, options=options).x)
    return Sharpening(float(np.clip(power, MIN_POWER, MAX_POWER)), float(np.clip(softness, MIN_SOFTNESS, MAX_SOFTNESS)))
