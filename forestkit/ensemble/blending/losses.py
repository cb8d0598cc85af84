"""The losses of a blend. Each has a link, a start, Newton's steps and a value, and the members know no more of it.

Scores and targets have a row for each row, and a column for each of a leaf's values. Targets are in the units of
`BlendTask`, and for classes they are 0 or 1.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from forestkit.data.targets.outputs import Outputs
from forestkit.model.links import EXPONENTIAL, Link, apply_link

POWERS = {"poisson": 1.0, "tweedie": 1.5, "gamma": 2.0}  # The variance of y grows with this power of its mean.
REGRESSION_LOSSES = "squared_error", "absolute_error", *POWERS

CFG: dict[str, Any] = {}
_FLOOR = 0.02  # Added to a probability, a curvature or a share of the mean that could be 0.
_ROUND_END = 0.2  # Absolute error is taken for squared error within this fraction of the median error.


@dataclass(frozen=True)
class Loss:
    """Squared error, which on classes is the Brier score. The other losses change parts of it."""

    name: str
    bounds: tuple[Any, Any]  # A prediction beyond these counts as on them: certainty, zero, or the `usual_range`.

    link: Link | None = None
    n_linear_steps = 1  # Of Newton's method, that a linear term needs.

    def predict(self, scores: np.ndarray) -> np.ndarray:
        return scores.clip(*self.bounds)

    def scores_of(self, means: np.ndarray) -> np.ndarray:
        """The scores for a forest's leaves, which hold means of the targets."""
        return means

    def start(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The best constant score."""
        return np.average(targets, axis=0, weights=weights)

    def first_scores(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """For each row, the score from which Newton's method sets out."""
        return np.tile(self.start(targets, weights), (len(targets), 1))

    def newton(self, targets: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """Each row's step -g / h, and its curvature h. Least squares on the steps with the weights h is Newton's."""
        return targets - self.predict(scores), 1.0

    def exact_steps(self, steps: np.ndarray) -> np.ndarray:
        """The best change of a leaf's score, given the weighted mean of its rows' steps."""
        return steps

    def value(self, targets: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Each row's loss."""
        return np.square(targets - self.predict(scores)).sum(axis=1)


class AbsoluteError(Loss):
    """It is lowest at the median. Its steps are those of iteratively reweighted least squares."""

    n_linear_steps = 6

    def start(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.quantile(targets, 0.5, axis=0, weights=weights, method="inverted_cdf")

    def newton(self, targets: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        errors = targets - self.predict(scores)
        sizes = np.abs(errors[:, 0])
        typical = np.median(sizes) or sizes.mean() or 1
        return errors, typical / np.maximum(sizes, _ROUND_END * typical)

    def value(self, targets: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return np.abs(targets - self.predict(scores))[:, 0]


@dataclass(frozen=True)
class Deviance(Loss):
    """The Poisson, Tweedie or gamma deviance, on the logarithm of the mean. The mean of the targets is near 1."""

    link: Link = EXPONENTIAL
    n_linear_steps = 5

    @property
    def power(self) -> float:
        return POWERS[self.name]

    def predict(self, scores: np.ndarray) -> np.ndarray:
        return np.minimum(np.exp(scores.clip(-200, 200)), self.bounds[1])  # Powers of it stay finite and above 0.

    def scores_of(self, means: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(means, 0) + _FLOOR)

    def start(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(super().start(targets, weights), np.finfo(float).eps))

    def first_scores(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.log(targets if targets.min() > 0 else (targets + 1) / 2)  # From a constant, steps would overshoot.

    def newton(self, targets: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        means = self.predict(scores)
        return targets / means - 1, means[:, 0] ** (2 - self.power)

    def exact_steps(self, steps: np.ndarray) -> np.ndarray:
        return np.log1p(np.maximum(steps, _FLOOR - 1))

    def value(self, targets: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return deviances(targets[:, 0], self.predict(scores)[:, 0], self.power)


def deviances(y: np.ndarray, means: np.ndarray, power: float) -> np.ndarray:
    """Each row's Tweedie deviance, for one of POWERS."""
    if power == POWERS["tweedie"]:
        return 4 * np.square(np.sqrt(y) - np.sqrt(means)) / np.sqrt(means)
    logs = np.log(np.where(y > 0, y / means, 1))
    return np.maximum(2 * (y * logs - y + means if power == POWERS["poisson"] else y / means - 1 - logs), 0)


@dataclass(frozen=True, kw_only=True)
class LogLoss(Loss):
    """All classes share a row's curvature, so that one tree can hold a step for each."""

    outputs: Outputs
    link: Link = EXPONENTIAL
    n_linear_steps = 5

    def predict(self, scores: np.ndarray) -> np.ndarray:
        return apply_link(self.link, scores.clip(-200, 200), self.outputs)

    def scores_of(self, means: np.ndarray) -> np.ndarray:
        c = CFG.get("c", _FLOOR)
        logs = np.log1p(means.clip(0, 1) / c)  # A class that a leaf lacks keeps the score 0.
        return (logs - np.log1p((1 - means).clip(0, 1) / c) + 1) / 2 if self.outputs.is_binary else logs

    def start(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        shares = super().start(targets, weights).clip(1e-6, 1 - 1e-6)
        return (np.log(shares / (1 - shares)) + 1) / 2 if self.outputs.is_binary else np.log(shares)

    def newton(self, targets: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chances = self.predict(scores)
        curvatures = (chances * (1 - chances)).sum(axis=1) * (1 + self.outputs.is_binary) / self.outputs.n_outputs
        curvatures += CFG.get("eps", _FLOOR)
        return (targets - chances) / curvatures[:, None], curvatures

    def value(self, targets: np.ndarray, scores: np.ndarray) -> np.ndarray:
        chances = self.predict(scores)
        if CFG.get("brier"):
            return np.square(targets - chances).sum(axis=1)
        hits = np.where(targets > 0, chances, 1 - chances if self.outputs.is_binary else 1)
        return -np.log(np.maximum(hits, np.finfo(float).eps)).sum(axis=1)
