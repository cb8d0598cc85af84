"""What a report is made from."""

from enum import StrEnum
from typing import NamedTuple

import numpy as np

from forestkit.data.matrix.blocks import Matrix
from forestkit.data.tables.cells import Cells
from forestkit.inspection.effects.dependence import PartialDependence
from forestkit.inspection.results.importance import Importance
from forestkit.inspection.trees.view import TreeView
from forestkit.model.model import Model


class Basis(StrEnum):
    """How the rows that are scored relate to those of the fit."""

    OUT_OF_BAG = "out of bag"
    TRAINING = "training rows"
    OVERLAPPING = "some training rows"
    OTHER = "other rows"
    UNKNOWN = "unknown"  # The model does not know its training set again.


class Rows(NamedTuple):
    """A table with its target. Rows of zero weight are left out."""

    matrix: Matrix
    y: np.ndarray  # (n_rows, 1): numbers, or indices of classes.
    weights: np.ndarray | None
    checksum: int  # As `TrainingSet.checksum`.
    other_columns: list[str]  # The table's columns that the model was not fitted on.
    texts: dict[int, Cells]  # By column: the texts that have extracted features or no levels.
    has_new_level: dict[int, np.ndarray]  # By column: a mask of the rows. Only for columns whose levels are all known.

    def take(self, rows: np.ndarray) -> Rows:
        weights = None if self.weights is None else self.weights[rows]
        texts = {column: cells.take(rows) for column, cells in self.texts.items()}
        masks = {column: mask[rows] for column, mask in self.has_new_level.items()}
        return self._replace(
            matrix=self.matrix[rows], y=self.y[rows], weights=weights, texts=texts, has_new_level=masks
        )


class Assessment(NamedTuple):
    """The predictions that a report scores."""

    basis: Basis
    rows: Rows
    values: np.ndarray  # (n_rows, n_values)
    importance: Importance
    tree: TreeView | None = None  # The model itself, if it is one tree.
    expected_loss: tuple[str, float] | None = None  # A title and a value for new rows, if the fit estimated one.
    loss: str = "squared_error"  # The loss of the fit. A deviance is one more score.


class Mimic(NamedTuple):
    """A small tree that was fitted to a model's predictions, and how near it comes to them."""

    tree: TreeView
    r2: float | None  # Of the predicted numbers or probabilities. None if it was fitted to the classes.
    agreement: float | None  # The share of the rows with the same class.


class Evidence(NamedTuple):
    title: str
    description: str  # The estimator with its parameters.
    model: Model
    assessment: Assessment
    is_used: np.ndarray  # By feature: whether any prediction can depend on it.
    reads_words: bool  # Whether the fit tried a score for every column of sentences.
    effects: list[PartialDependence]
    mimic: Mimic | None
