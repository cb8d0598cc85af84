"""What the members of a blend learn from, and what each hands back."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from forestkit.data.targets.weights import effective_count
from forestkit.data.training import TrainingSet
from forestkit.ensemble.out_of_bag.intervals import MAX_EXCESS
from forestkit.model.linear import LinearTerm
from forestkit.model.losses import unit_of, usual_range
from forestkit.model.trees.tree import Tree
from forestkit.tree.params import TreeParams

N_FOLDS = 4  # More give each boosted chain more rows, and the blend more trees to walk.
IN_BAG_SHARE = 0.7  # About the share of the rows that a tree of any member sees.
_FEW_VALUES = 8  # With more classes or outputs, leaves and curves that hold them all cost more than they gain.
_MAX_JUDGED_VALUES = 1 << 19  # Rows times classes. Beyond this, a sample of the rows weighs the members.
_MIN_JUDGED_ROWS = 1000
_MOST_FEATURES = 100  # A node of a wide table tries this many features, or three times the root of their number.


@dataclass(frozen=True)
class BlendParams:
    """A blend's checked parameters."""

    effort: float
    random_state: object
    n_jobs: int | None
    verbose: int


class Member(NamedTuple):
    """One model of a blend. It predicts its linear term plus `scale` times the mean of its trees."""

    name: str
    trees: list[Tree]
    scale: float
    linear: LinearTerm
    importances: np.ndarray  # By column, summing to 1 or to 0.
    held_out: np.ndarray  # For the judged rows: the prediction of the trees that did not see the row.
    noisier: np.ndarray  # The same with twice the noise that more trees would remove, as from half of a forest.
    is_boosted: bool


@dataclass(frozen=True)
class BlendTask:
    params: BlendParams
    seed: int
    data: TrainingSet  # Numeric targets have had `centre` subtracted, and are in units of `unit`.
    centre: np.ndarray
    bounds: tuple[Any, Any]  # A score beyond these counts as on them: certainty of a class, or the `usual_range`.
    unit: np.ndarray  # By output, so that an output with a large scale does not drown the others.
    judged: np.ndarray | slice  # The rows on which members are weighed. All, unless there are very many classes.
    targets: np.ndarray  # For the judged rows: the values of a perfect prediction, within the bounds.
    weights: np.ndarray  # For the judged rows. They sum to 1.
    folds: np.ndarray  # By row. Groups and duplicates stay within one fold.
    n_effective: float  # The number of equal, independent rows that the groups or distinct rows are worth.

    @property
    def mean(self) -> np.ndarray:
        """The best constant prediction."""
        return self.weights @ self.targets

    @property
    def has_few_values(self) -> bool:
        return self.data.outputs.n_values <= _FEW_VALUES

    def errors(self, scores: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The targets minus the scores of the judged rows."""
        return self.targets[rows] - scores.clip(*self.bounds)

    def loss(self, scores: np.ndarray) -> float:
        """The squared error, in units of `unit`, or the Brier score."""
        return float(self._losses(scores).sum())

    def kept_with_all_trees(self, held_out: np.ndarray, noisier: np.ndarray) -> float:
        """The fraction of a held-out row's loss that is left for a new row. The excess goes as one over the trees."""
        return 1 - IN_BAG_SHARE * min(max(self.loss(noisier) / (self.loss(held_out) or 1) - 1, 0), MAX_EXCESS)

    def users_loss(self, scores: np.ndarray) -> float:
        """`loss` in the units of y."""
        with np.errstate(over="ignore"):  # The square of a target may be beyond the range of a float.
            return float((self._losses(scores) * self.unit * self.unit).sum())

    def _losses(self, scores: np.ndarray) -> np.ndarray:
        return self.weights @ np.square(self.errors(scores)) / self.data.outputs.n_outputs

    def seed_for(self, name: str) -> int:
        """A seed for each part of the fit, which does not depend on what other parts there are."""
        return int(np.random.SeedSequence([self.seed, *name.encode()]).generate_state(1)[0])

    def tree_params(
        self,
        name: str,
        splitter: str,
        share: float | None,
        classifies: bool,
        min_rows: int = 1,
        depth: int | None = None,
    ) -> TreeParams:
        """A node tries this `share` of the features, or the square root of their number if that is None."""
        n_features = self.data.matrix.shape[1]
        root = int(n_features**0.5)
        n_tried = root if share is None else min(max(2, round(share * n_features)), max(_MOST_FEATURES, 3 * root))
        return TreeParams(
            splitter=splitter,
            criterion="gini" if classifies else "squared_error",
            max_depth=depth,
            min_samples_leaf=min_rows,
            max_features=n_tried,
            random_state=self.seed_for(name),
        )


def _spread_unit(deviations: np.ndarray) -> float:
    """A power of two near the root mean square."""
    largest = unit_of(deviations)
    return largest * unit_of(np.sqrt(np.square(deviations / largest).mean()))


def make_task(params: BlendParams, data: TrainingSet, seed: int) -> BlendTask:
    outputs = data.outputs
    n_rows = len(data.y)
    rng = np.random.default_rng(seed)
    centre = np.zeros(outputs.n_values)
    unit = np.ones(outputs.n_values)
    bounds: tuple[Any, Any] = 0.0, 1.0
    if outputs.classes is None:
        centre = np.quantile(data.y, 0.5, axis=0, method="lower")  # One of the targets, so a constant stays exact.
        unit = np.array([_spread_unit(output) for output in (data.y.clip(*usual_range(data.y)) - centre).T])
        data = replace(data, y=(data.y - centre) / unit)
        bounds = usual_range(data.y)
    n_judged = max(_MAX_JUDGED_VALUES // outputs.n_values, _MIN_JUDGED_ROWS)
    is_sampled = outputs.n_values > _FEW_VALUES and n_rows > n_judged
    judged = np.sort(rng.choice(n_rows, n_judged, replace=False)) if is_sampled else slice(None)
    targets = data.y[judged].clip(*bounds) if outputs.classes is None else outputs.one_hot(data.y[judged]).toarray()
    weights = data.row_weights[judged] / data.row_weights[judged].sum()
    units = np.arange(n_rows) if data.units is None else data.units
    by_unit = np.bincount(units, data.row_weights)
    n_effective = effective_count(by_unit)
    folds = (rng.permutation(len(by_unit)) % N_FOLDS)[units]
    return BlendTask(params, seed, data, centre, bounds, unit, judged, targets, weights, folds, n_effective)
