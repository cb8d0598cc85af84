"""The losses of a blend. Each has a link, a start, Newton's steps and a value, and the members know no more of it.

Scores and targets have a row for each row, and a column for each of a leaf's values. Targets are in the units of
`BlendTask`, and for classes they are 0 or 1.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logit

from forestkit.model.links import EXPONENTIAL, Link
from forestkit.model.losses import POWERS, deviances
from forestkit.model.trees.tree import Tree

_FLOOR = 0.02  # Added to a probability, a curvature or a share of the mean that could be 0.
_TINY = 1e-9  # Keeps a constant score finite.
_MAX_LOG = 80  # Keeps a mean or the odds finite and above 0, even as a float32.
_ROUND_END = 0.2  # Absolute error is taken for squared error within this fraction of the median error.


@dataclass(frozen=True)
class Loss:
    """Squared error, which on classes is the Brier score. The other losses change parts of it."""

    name: str
    bounds: tuple[Any, Any]  # A prediction beyond these counts as on them: certainty, or the usual range of y.

    link: Link | None = None
    n_linear_steps = 1  # Of Newton's method, that a linear term needs.
    discounts_outliers = False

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

    def with_exact_steps(self, tree: Tree) -> Tree:
        """From a tree of the weighted means of the rows' steps, one of the best changes of their scores."""
        return tree

    def best_shift(self, targets: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
        """What to add to all scores. Only a deviance needs it, since a mean of logarithms can be far too low."""
        return 0.0

    def value(self, targets: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Each row's loss."""
        return np.square(targets - self.predict(scores)).sum(axis=1)


class AbsoluteError(Loss):
    """It is lowest at the median. Its steps are those of iteratively reweighted least squares."""

    n_linear_steps = 6
    discounts_outliers = True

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
        return np.minimum(np.exp(scores.clip(-_MAX_LOG, _MAX_LOG)), self.bounds[1])

    def scores_of(self, means: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(means, 0) + _FLOOR)

    def start(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(super().start(targets, weights), _TINY))

    def first_scores(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.log(targets if targets.min() > 0 else (targets + 1) / 2)  # From a constant, steps would overshoot.

    def newton(self, targets: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        means = self.predict(scores)
        return targets / means - 1, means[:, 0] ** (2 - self.power)

    def with_exact_steps(self, tree: Tree) -> Tree:
        return tree.map_leaves(lambda steps: np.log1p(np.maximum(steps, _FLOOR - 1)))

    def best_shift(self, targets: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
        steps, curvatures = self.newton(targets, scores)
        return float(np.log(max(1 + np.average(steps[:, 0], weights=weights * curvatures), _TINY)))

    def value(self, targets: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return deviances(targets[:, 0], self.predict(scores)[:, 0], self.power)


@dataclass(frozen=True)
class LogLoss(Loss):
    """For outputs of two classes each. The first class has 1 - score, so the log odds are 2 * score - 1."""

    link: Link = EXPONENTIAL
    n_linear_steps = 5

    def predict(self, scores: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(np.minimum(1 - 2 * scores, _MAX_LOG)))

    def scores_of(self, means: np.ndarray) -> np.ndarray:
        return (np.log((means + _FLOOR) / (1 - means + _FLOOR)) + 1) / 2

    def start(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return (logit(super().start(targets, weights).clip(_TINY, 1 - _TINY)) + 1) / 2

    def newton(self, targets: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chances = self.predict(scores)
        curvatures = 2 * (chances * (1 - chances)).mean(axis=1) + _FLOOR  # The outputs share a tree, and so this.
        return (targets - chances) / curvatures[:, None], curvatures

    def value(self, targets: np.ndarray, scores: np.ndarray) -> np.ndarray:
        against = (1 - 2 * targets) * (2 * scores - 1)  # The log odds against the true class.
        return (np.maximum(against, 0) + np.log(1 + np.exp(-np.abs(against)))).sum(axis=1)


LOSSES = {"squared_error": Loss, "absolute_error": AbsoluteError, "log_loss": LogLoss} | dict.fromkeys(POWERS, Deviance)
