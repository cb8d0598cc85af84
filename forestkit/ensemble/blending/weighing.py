"""Choosing the members' weights and the calibration, by the predictions for rows that were held out."""

from itertools import compress

import numpy as np
from scipy.optimize import minimize, nnls

from forestkit.ensemble.blending.task import BlendTask, Member
from forestkit.model.links import Sharpening, apply_link

MIN_POWER, MAX_POWER = 0.25, 8.0
MIN_SOFTNESS, MAX_SOFTNESS = 0.001, 1.0

FAR_BEHIND = 2.0  # A member with this many times the best one's loss is not worth its trees.
_N_PASSES = 2
_PRIOR_ROWS = 20  # Equal weights and no calibration count as much as the evidence of this many rows.
_MIN_WEIGHT = 0.04  # A lighter member changes too little to be worth its trees.
# A held-out row is predicted by one boosted chain and a new row by all, so those members are better than they look.
# Up to this share of the weight is moved to them, for as long as the loss seems to rise by less than the tolerance.
_BOOSTED_FAVOUR = 0.3
_FAVOUR_TOLERANCE = 0.02
_MAX_STRETCH = 1.25
_MAX_SHARPENED_VALUES = 1 << 18  # Two numbers need no more to be fitted.
_LOG_LOSS_SHARE = 0.1  # The Brier score alone would let the probabilities of unlikely classes fall too far.
_PRIOR_STRENGTHS = np.array([1.0, 0.02])  # The loss, in rows, of moving the power and the softness by a factor of e.
_NEUTRAL = np.log([1.0, 0.01])  # The power and the softness that change almost nothing.


def choose_weights(task: BlendTask, members: list[Member]) -> np.ndarray:
    """Weights that are not negative and sum to 1."""
    losses = np.array([task.loss(member.held_out) for member in members])
    is_near = losses <= FAR_BEHIND * losses.min()
    weights = np.zeros(len(members))
    weights[is_near] = _weigh(task, list(compress(members, is_near)))
    return weights


def _weigh(task: BlendTask, members: list[Member]) -> np.ndarray:
    is_error = np.ones(task.targets.shape, bool)
    for _ in range(0 if task.data.outputs.classes is None else _N_PASSES):
        # A blended score that is beyond certainty of the truth is no error, so the next pass leaves it out.
        weights = _lowest_on_simplex(_error_products(task, members, is_error))
        is_error = task.errors(np.average([member.held_out for member in members], axis=0, weights=weights)) != 0
    products = _error_products(task, members, is_error)
    weights = _lowest_on_simplex(products)
    weights += _doubt(task) * (1 / len(members) - weights)
    is_boosted = np.array([member.is_boosted for member in members])
    if is_boosted.any():
        limit = (1 + _FAVOUR_TOLERANCE) * (weights @ products @ weights)
        moves = (
            weights + share * (is_boosted / is_boosted.sum() - weights) for share in np.linspace(_BOOSTED_FAVOUR, 0, 7)
        )
        weights = next((moved for moved in moves if moved @ products @ moved <= limit), weights)
    weights = np.where(weights >= _MIN_WEIGHT, weights, 0)
    return weights / weights.sum()


def _doubt(task: BlendTask) -> float:
    """How far a choice is moved toward the neutral one, from 0 to 1."""
    return _PRIOR_ROWS / (_PRIOR_ROWS + task.n_effective)


def _error_products(task: BlendTask, members: list[Member], is_counted: np.ndarray) -> np.ndarray:
    """The matrix P for which the loss of the weights w is w' P w."""
    roots = np.sqrt(task.weights)[:, None]
    errors = np.stack([((member.held_out - task.targets) * roots)[is_counted] for member in members])
    return errors @ errors.T


def _lowest_on_simplex(products: np.ndarray) -> np.ndarray:
    """Minimising w' products w + (sum w - 1)^2 over w >= 0 gives a multiple of the best weights that sum to 1."""
    # A little is added to the diagonal, so that members that agree share their weight.
    scaled = products / (products.diagonal().min() or products.max() or 1) + 1e-6 * np.eye(len(products))
    variances, axes = np.linalg.eigh(scaled)
    root = np.sqrt(np.maximum(variances, 0))[:, None] * axes.T
    weights = nnls(np.vstack([root, np.ones(len(root))]), np.append(np.zeros(len(root)), 1))[0]
    return weights / weights.sum()


def choose_stretch(task: BlendTask, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each output's factor and shift, which calibrate numbers. A mean of trees tends to stay too near the centre."""
    centre = task.weights @ scores
    deviations = scores - centre
    variance = task.weights @ np.square(deviations)
    covariance = task.weights @ (deviations * task.targets)
    factor = np.divide(covariance, variance, out=np.ones_like(centre), where=variance > 0).clip(0, _MAX_STRETCH)
    factor += _doubt(task) * (1 - factor)
    return factor, centre * (1 - factor)


def choose_sharpening(task: BlendTask, scores: np.ndarray) -> Sharpening:
    outputs = task.data.outputs
    n_rows = min(len(scores), max(1, _MAX_SHARPENED_VALUES // outputs.n_values))
    rows = np.random.default_rng(task.seed_for("sharpening")).choice(len(scores), n_rows, replace=False)
    scores, targets, weights = scores[rows], task.targets[rows], task.weights[rows] / task.weights[rows].sum()
    true_rows, true_columns = np.nonzero(np.ones_like(targets) if outputs.is_binary else targets)

    def loss(logs: np.ndarray) -> float:
        errors = apply_link(Sharpening(*np.exp(logs)), scores, outputs) - targets
        chances = 1 - np.abs(errors[true_rows, true_columns])  # The probabilities of the true classes.
        log_loss = -weights[true_rows] @ np.log(np.maximum(chances, np.finfo(float).eps))
        prior = np.square(logs - _NEUTRAL) @ _PRIOR_STRENGTHS / min(n_rows, task.n_effective)
        return float((weights @ np.square(errors)).sum() + _LOG_LOSS_SHARE * log_loss + prior)

    bounds = np.log([(MIN_POWER, MAX_POWER), (MIN_SOFTNESS, MAX_SOFTNESS)])
    options = {"initial_simplex": _NEUTRAL + np.array([[0, 0], [0.4, 1], [0, 2]]), "xatol": 0.05, "fatol": np.inf}
    power, softness = np.exp(minimize(loss, _NEUTRAL, method="Nelder-Mead", bounds=bounds, options=options).x)
    return Sharpening(float(np.clip(power, MIN_POWER, MAX_POWER)), float(np.clip(softness, MIN_SOFTNESS, MAX_SOFTNESS)))
