"""What the members of a blend learn from, and what each hands back."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from forestkit.data.targets.weights import effective_count
from forestkit.data.training import TrainingSet
from forestkit.ensemble.blending.losses import LOSSES, Loss
from forestkit.model.linear import LinearTerm
from forestkit.model.losses import MAX_WILD, POWERS, deviances, unit_of, usual_range
from forestkit.model.trees.tree import Tree
from forestkit.tree.params import TreeParams

N_FOLDS = 4  # More give each boosted chain more rows, and the blend more trees to walk.
IN_BAG_SHARE = 0.7  # About the share of the rows that a tree of any member sees.
MIN_ROWS_TO_BOOST = 40  # Effective rows. With fewer, a fold cannot say when to stop.
MAX_BOOSTED_VALUES = 32  # With more classes or outputs, leaves and curves that hold them all cost more than they gain.
_MAX_JUDGED_VALUES = 1 << 23  # Rows times classes. Beyond this, a sample of the rows weighs the members.
_MIN_JUDGED_ROWS = 1000
_SLIP_FACTOR = 10  # By which a slip's ratio to its prediction exceeds those of all but a few rows.
_MOST_FEATURES = 100  # A node of a wide table tries this many features, or three times the root of their number.


@dataclass(frozen=True)
class BlendParams:
    """A blend's checked parameters."""

    effort: float
    random_state: object
    n_jobs: int | None
    verbose: int
    loss: str = "auto"
    monotonic_cst: Any = None


class Member(NamedTuple):
    """One model of a blend. Its score is the mean of its linear terms, plus `scale` times the mean of its trees."""

    name: str
    trees: list[Tree]
    scale: float
    terms: list[LinearTerm]  # One for each fold, or only a constant.
    # For each fold, or for each tree of a forest: a bit for each judged row, which is set if the row was left out.
    left_out: np.ndarray
    held_out: np.ndarray  # For the judged rows: the scores of the trees and terms that did not see the row.
    noisier: np.ndarray  # The same with twice the noise that more trees would remove, as from half of a forest.


@dataclass(frozen=True)
class BlendTask:
    params: BlendParams
    seed: int
    loss: Loss
    data: TrainingSet  # Numeric targets have had `centre` subtracted, and are in units of `unit`.
    centre: np.ndarray  # Zero for classes and for a deviance.
    unit: np.ndarray  # By output, so that an output with a large scale does not drown the others.
    judged: np.ndarray | slice  # The rows on which members are weighed. All, unless there are very many classes.
    targets: np.ndarray  # For the judged rows: the values of a perfect prediction. Wild targets are clipped.
    weights: np.ndarray  # For the judged rows. They sum to 1.
    places: np.ndarray  # By row: its place in a random order. Groups and duplicates share one.
    n_effective: float  # The number of equal, independent rows that the groups or distinct rows are worth.
    is_never_negative: bool  # Of y, before it was centred.

    @cached_property
    def folds(self) -> np.ndarray:
        return self.places % N_FOLDS

    @cached_property
    def start(self) -> np.ndarray:
        """The best constant score."""
        return self.loss.start(self.targets, self.weights)

    def mean_loss(self, scores: np.ndarray) -> float:
        return float(self.weights @ self.loss.value(self.targets, scores))

    def users_loss(self, predicted: np.ndarray) -> float:
        """In the units of y: the loss that was asked for, or else the squared error or the Brier score."""
        name = self.params.loss
        if name in POWERS:
            degree, losses = 2 - POWERS[name], deviances(self.targets, predicted, POWERS[name])
        else:
            degree = 1 if name == "absolute_error" else 2
            losses = np.abs(self.targets - predicted) ** degree
        with np.errstate(over="ignore"):  # The square of a target may be beyond the range of a float.
            root = self.unit ** (degree / 2)
            return float((self.weights @ losses * root * root).sum() / self.data.outputs.n_outputs)

    def without_slips(self, held_out: np.ndarray) -> BlendTask:
        """The task, in which a forest's `held_out` prediction stands for any price that is off by orders of magnitude.

        Such a slip may lie well within the range of y, and would still tilt the linear term. The forests learn it.
        """
        if self.loss.name not in POWERS or self.data.y.min() == 0 or self.n_effective < MIN_ROWS_TO_BOOST:
            return self
        predicted = self.loss.predict(held_out)
        ratios = self.data.y / predicted
        is_slip = ratios > _SLIP_FACTOR * np.sort(ratios[:, 0])[-1 - MAX_WILD]
        return replace(self, targets=np.where(is_slip, predicted, self.targets)) if is_slip.any() else self

    def seed_for(self, name: str) -> int:
        """A seed for each part of the fit, which does not depend on what other parts there are."""
        return int(np.random.SeedSequence([self.seed, *name.encode()]).generate_state(1)[0])

    def tree_params(self, name: str, splitter: str, share: float | None, **others: Any) -> TreeParams:
        """A node tries this `share` of the features, or the square root of their number if that is None."""
        n_features = self.data.matrix.shape[1]
        root = int(n_features**0.5)
        n_tried = min(max(2, round((share or 0) * n_features)), max(_MOST_FEATURES, 3 * root))
        return TreeParams(
            splitter=splitter,
            max_features="sqrt" if share is None else n_tried,
            random_state=self.seed_for(name),
            **{"monotonic_cst": self.params.monotonic_cst} | others,
        )


def _spread_unit(deviations: np.ndarray) -> float:
    """A power of two near the root mean square."""
    largest = unit_of(deviations)
    return largest * unit_of(np.sqrt(np.square(deviations / largest).mean()))


def make_task(params: BlendParams, data: TrainingSet, seed: int, loss_name: str) -> BlendTask:
    outputs = data.outputs
    n_rows = len(data.y)
    rng = np.random.default_rng(seed)
    centre = np.zeros(outputs.n_values)
    unit = np.ones(outputs.n_values)
    bounds: tuple[Any, Any] = 0.0, 1.0
    is_never_negative = bool(data.y.min() >= 0)
    if outputs.classes is None:
        low, high = usual_range(data.y)
        tamed = data.y.clip(low, high)
        if loss_name in POWERS:
            unit = unit_of(tamed) * np.average(tamed / unit_of(tamed), axis=0, weights=data.row_weights)
            high = tamed.max(axis=0)
        else:
            centre = np.quantile(data.y, 0.5, axis=0, method="lower")  # One of the targets, so a constant stays exact.
            unit = np.array([_spread_unit(output) for output in (tamed - centre).T])
        low = np.maximum(low, 0) if is_never_negative else low
        bounds = (low - centre) / unit, (high - centre) / unit
        data = replace(data, y=(data.y - centre) / unit)
    loss = LOSSES[loss_name](loss_name, bounds)
    n_judged = max(_MAX_JUDGED_VALUES // outputs.n_values, _MIN_JUDGED_ROWS)
    is_sampled = outputs.n_values > MAX_BOOSTED_VALUES and n_rows > n_judged
    judged = np.sort(rng.choice(n_rows, n_judged, replace=False)) if is_sampled else slice(None)
    y = data.y[judged]
    targets = y.clip(*loss.bounds) if outputs.classes is None else outputs.one_hot(y).toarray()
    weights = data.row_weights[judged] / data.row_weights[judged].sum()
    units = np.arange(n_rows) if data.units is None else data.units
    by_unit = np.bincount(units, data.row_weights)
    places = rng.permutation(len(by_unit))[units]
    n_effective = effective_count(by_unit)
    return BlendTask(
        params, seed, loss, data, centre, unit, judged, targets, weights, places, n_effective, is_never_negative
    )


def fold_bits(folds: np.ndarray, n_folds: int) -> np.ndarray:
    """`Member.left_out` for rows in these folds."""
    return np.packbits(folds == np.arange(n_folds)[:, None], axis=1, bitorder="little")
