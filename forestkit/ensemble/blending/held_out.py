"""What a blend remembers of the rows that its members left out, for its out-of-bag predictions and importance."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from forestkit.data.matrix.blocks import Matrix
from forestkit.data.matrix.parts import dense, sample_rows, take
from forestkit.ensemble.out_of_bag.rows import OutOfBag
from forestkit.inspection.effects.permutation import importance_by_predicting
from forestkit.inspection.results.importance import Importance
from forestkit.model.linear import LinearTerm
from forestkit.model.links import apply_link
from forestkit.model.losses import make_loss_targets
from forestkit.model.model import Model
from forestkit.model.trees.tree import Tree

_MAX_CELLS = 1 << 20  # Of the sample that is permuted, which has at least _MIN_ROWS.
_MIN_ROWS = 500


class Part(NamedTuple):
    """A member that has weight. Its trees follow those of the parts before it in the model."""

    n_trees: int  # They are divided evenly among the rows of `left_out`.
    left_out: np.ndarray  # As in `Member`.
    terms: list[LinearTerm]  # One for each row of `left_out`, or none. They are in the units of the model's scores.


class HeldOut(NamedTuple):
    n_table_rows: int
    rows: np.ndarray | None  # As in `TrainingSet`: the table's rows that had weight, or None for all.
    judged: np.ndarray | None  # Those of them that the fields below cover, or None for all.
    scores: np.ndarray  # In the model's units.
    weights: np.ndarray | None
    units: np.ndarray | None
    parts: list[Part]

    def values(self, model: Model) -> np.ndarray:
        """The prediction for each row of the table, or NaN if it has none."""
        values = np.full((self.n_table_rows, self.scores.shape[1]), np.nan)
        rows = take(take(np.arange(self.n_table_rows), self.rows), self.judged)
        values[rows] = apply_link(model.link, self.scores, model.outputs)
        return values

    def importance(
        self, model: Model, matrix: Matrix, y: np.ndarray, feature_groups: Any, n_jobs: int | None
    ) -> Importance:
        """The rise in the whole blend's held-out loss. The matrix and y are those of the training set."""
        rows = sample_rows(len(self.scores), max(_MAX_CELLS // matrix.shape[1], _MIN_ROWS))
        matrix, y = (dense(take(own, self.judged)[rows]) for own in (matrix, y))
        ends = np.cumsum([part.n_trees for part in self.parts]).tolist()
        trees = model.tree_set.trees
        scorers = []
        for part, end in zip(self.parts, ends, strict=True):
            is_left_out = np.unpackbits(part.left_out, axis=1, bitorder="little")[:, rows].astype(bool)
            own = trees[end - part.n_trees : end]
            features = {feature for tree in own for feature in tree.features.tolist()}
            features.update(*(term.columns.tolist() for term in part.terms))
            score = partial(_scores_of, own, part.n_trees / len(trees), part.terms, is_left_out, n_jobs)
            scorers.append((features, score, score(matrix)))

        def predict(permuted: np.ndarray, features: list[int]) -> np.ndarray:
            changes = (score(permuted) - before for used, score, before in scorers if not used.isdisjoint(features))
            return apply_link(model.link, sum(changes, self.scores[rows]), model.outputs)

        weights, units = (None if own is None else own[rows] for own in (self.weights, self.units))
        targets = make_loss_targets(y, weights, model.outputs).tamed()
        return importance_by_predicting(model, matrix, targets, predict, feature_groups, units=units)


def _scores_of(
    trees: list[Tree],
    share: float,
    terms: list[LinearTerm],
    is_left_out: np.ndarray,
    n_jobs: int | None,
    matrix: np.ndarray,
) -> Any:
    """One part's held-out scores, but for a constant. `share` is that of its trees among the model's."""
    scores: Any = 0.0
    if trees:
        bits = np.packbits(is_left_out, axis=1, bitorder="little").repeat(len(trees) // len(is_left_out), axis=0)
        scores = share * np.nan_to_num(OutOfBag(bits, matrix, n_jobs).mean_values(trees))
    for term, is_own in zip(terms, is_left_out, strict=False):
        scores = scores + term.predict(matrix) * is_own[:, None]
    return scores
