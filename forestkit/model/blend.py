"""How a blend predicts: the mean of its trees, plus its linear term, and for classes a calibration."""

from typing import NamedTuple

import numpy as np

from forestkit.data.blocks import Matrix
from forestkit.data.outputs import Outputs
from forestkit.model.grid import Grid
from forestkit.model.linear import LinearTerm
from forestkit.model.predictor import Model, Predictor
from forestkit.threads import thread_count


class Sharpening(NamedTuple):
    """Turns scores into probabilities. A score is roughly a probability already, but may lie outside [0, 1].

    Each class's score is made positive, smoothly, and raised to a power. The results are scaled to sum to 1. That keeps
    the order of the classes.
    """

    power: float  # Above 1, it makes the probabilities more decided.
    softness: float  # A score of zero becomes half of this, and a much larger one stays as it is.

    def apply(self, scores: np.ndarray, outputs: Outputs) -> np.ndarray:
        """The probabilities, in the form of a leaf's values, as the scores are."""
        if outputs.is_binary:
            first, second = self._raised(1 - scores), self._raised(scores)
            return second / (first + second) * np.equal(outputs.n_classes, 2)
        parts = outputs.probabilities(self._raised(scores))
        return np.hstack([part / part.sum(axis=1, keepdims=True) for part in parts])

    def _raised(self, scores: np.ndarray) -> np.ndarray:
        return (scores + np.sqrt(scores * scores + self.softness**2)) ** self.power


class BlendPredictor(Predictor):
    """The model's leaves already hold their trees' weights, so one walk gives the sum of all members."""

    _sparse_leaves = None  # Sparse sums would lack the linear term.

    def __init__(self, model: Model, linear: LinearTerm, sharpening: Sharpening | None) -> None:
        super().__init__(model)
        self.linear = linear
        self.sharpening = sharpening

    def mean_values(self, matrix: Matrix, n_jobs: int | None) -> np.ndarray:
        scores = super().mean_values(matrix, n_jobs)
        scores += self.linear.intercept
        self.linear.add_curves(matrix, scores, thread_count(n_jobs) if len(scores) > 1 else 1)
        return scores if self.sharpening is None else self.sharpening.apply(scores, self.model.outputs)

    def values_on_grid(self, matrix: Matrix, grid: Grid, n_threads: int) -> np.ndarray:
        points = np.zeros((len(grid.points), matrix.shape[1]))
        points[:, grid.columns] = grid.points
        is_set = np.isin(np.arange(matrix.shape[1]), grid.columns)
        scores = super().values_on_grid(matrix, grid, n_threads)
        scores += self.linear.only(~is_set).predict(matrix, n_threads)[:, None]
        scores += self.linear.only(is_set).predict(points) + self.linear.intercept
        if self.sharpening is None:
            return scores
        return self.sharpening.apply(scores.reshape(-1, scores.shape[2]), self.model.outputs).reshape(scores.shape)
