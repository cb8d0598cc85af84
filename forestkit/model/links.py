"""Links, which turn a model's scores into its predictions.

A link is one rising function of one score, written with + - * / and ** alone. So the same lines compute an array, build
an ONNX graph and write SQL. For classes, each class's score goes through it, and the results are scaled to sum to 1.
"""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np

from forestkit.data.targets.outputs import Outputs


class Link(Protocol):
    def __call__(self, score: Any) -> Any: ...


class Sharpening(NamedTuple):
    """For a class's score, which is roughly a probability already, but may lie outside [0, 1].

    The score is made positive, smoothly, and raised to a power.
    """

    power: float  # Above 1, it makes the probabilities more decided.
    softness: float  # Before the power, a score of zero becomes this, and a much larger one is doubled.

    def __call__(self, score: Any) -> Any:
        return (score + (score * score + self.softness**2) ** 0.5) ** self.power


class Exponential(NamedTuple):
    """For classes, whose scores are the logarithms of their probabilities, but for a constant."""

    base: float

    def __call__(self, score: Any) -> Any:
        return self.base**score


EXPONENTIAL = Exponential(math.e)


class CappedExponential(NamedTuple):
    """For the logarithm of a mean. Effects multiply, so an unusual row could otherwise get an absurd prediction."""

    highest: float  # A higher score counts as this one.

    def __call__(self, score: Any) -> Any:
        room = self.highest - score
        return math.e ** (self.highest - (room + (room * room) ** 0.5) / 2)


class NotNegative(NamedTuple):
    """The score, or 0 if it is below that. The root of a square is exact, so any other score keeps its bits."""

    unit: float  # A power of two near the size of the scores, in which their squares neither overflow nor vanish.

    def __call__(self, score: Any) -> Any:
        scaled = score / self.unit
        return (scaled + (scaled * scaled) ** 0.5) * (self.unit / 2)


class Halving(NamedTuple):
    """From the length of a path in an isolation tree to a score: -1 for none, -0.5 for an average one, and on to 0."""

    average: float

    def __call__(self, score: Any) -> Any:
        return 0 - 0.5 ** (score / self.average if self.average else score + 1)  # A tree of one row has no paths.


def apply_link(link: Link | None, scores: np.ndarray, outputs: Outputs) -> np.ndarray:
    """The predicted numbers or probabilities. They have the form of a leaf's values, as the scores do."""
    if link is None:
        return scores
    if outputs.classes is None:
        return link(scores)
    if outputs.is_binary:
        first, second = link(1 - scores), link(scores)
        # An output with only one class has no second class, so its value is 0.
        return second / (first + second) * np.equal(outputs.n_classes, 2)
    return np.hstack([part / part.sum(axis=1, keepdims=True) for part in outputs.probabilities(link(scores))])
