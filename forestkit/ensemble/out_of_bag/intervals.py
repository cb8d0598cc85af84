"""Prediction intervals: each end is the prediction plus a signed multiple of the local spread.

The spread is the standard deviation of the targets that share a row's leaves. The multiples are those that cover the
asked-for share of the training rows when each is predicted out of bag, as in conformal prediction.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from forestkit.compiled.buffers import Floats, Records, as_buffers
from forestkit.compiled.jit import kernel
from forestkit.data.columns.schema import Schema
from forestkit.data.matrix.blocks import Matrix
from forestkit.data.tables.cells import Kind
from forestkit.data.tables.opening import describe_column
from forestkit.data.targets.weights import effective_count
from forestkit.data.training import TrainingSet
from forestkit.ensemble.out_of_bag.rows import OutOfBag
from forestkit.model.losses import unit_of
from forestkit.model.model import Model
from forestkit.model.trees.nodes import LEAF
from forestkit.model.trees.tree import Tree, copy_records
from forestkit.model.trees.tree_set import TreeSet, samples_of
from forestkit.model.walking.predict import mean_values
from forestkit.threads import map_on_threads, threads_worth
from forestkit.warning import warn

# The spread is a noisy guide, so one of these multiples of its mean is added. The last all but fixes the width.
_FLOORS = 0.01, 0.1, 0.3, 1.0, 3.0, 100.0
# Two quantiles are noisier than one, so an interval stays symmetric unless its misses above and below differ by more
# than this many standard errors.
_MAX_IMBALANCE = 2.0
_QUANTILE_COVERAGE = 0.9  # Quantiles at every level take this interval's floor and correction, so they cannot cross.
_MIN_TREES_TO_HALVE = 16  # Out-of-bag trees for the average row, from which half of them still give a usable error.
_MIN_ROWS_PER_PERIOD = 10  # Groups that follow the dates and have this many rows are taken for periods, such as months.
MAX_EXCESS = 0.25  # The fraction of an error that may be put down to the few trees that a row has out of bag.


class Calibration(NamedTuple):
    """How far off the forest was on its training rows. The arrays cover the rows that were out of bag."""

    errors: np.ndarray  # The target minus the prediction.
    spreads: np.ndarray
    weights: np.ndarray
    halved: np.ndarray  # The errors and the spreads from half of the trees or, if those are too few, from all again.
    in_bag_share: float  # The fraction of the rows that a tree draws.
    n_effective: float  # The number of equal, independent rows that these are worth.
    last_dates: dict[int, float]  # The latest value in each column of dates. Empty if the groups are periods.


def _standardise(values: np.ndarray, targets: np.ndarray) -> np.ndarray:
    centre = targets[len(targets) // 2]
    return (values - centre) / unit_of(targets[[0, -1]] - centre)


def square_trees(trees: list[Tree], targets: np.ndarray, n_threads: int) -> list[Tree]:
    """Trees whose leaves hold the mean square of their standardised targets, taken about the leaf's own value."""
    standard = _standardise(targets, targets)

    def square(tree: Tree) -> Tree:
        nodes = copy_records(tree.nodes)
        _write_squares(TreeSet([tree]).handles, standard, _standardise(nodes["threshold"][tree.leaves], targets), nodes)
        return tree._replace(nodes=nodes)

    return map_on_threads(square, trees, threads_worth(n_threads, len(trees[0].nodes)))


@kernel
def _write_squares(handles: Records, targets: Floats, values: Floats, nodes: Records) -> None:
    handles, targets, values, nodes = as_buffers((handles, targets, values, nodes))
    leaf = 0
    for index in range(handles[0].n_nodes):
        if nodes[index].test == LEAF:
            samples, n_samples = samples_of(handles[0], index)
            weight = 0.0
            squares = 0.0
            for i in range(n_samples):
                weight += samples[i].weight
                squares += samples[i].weight * (targets[samples[i].rank] - values[leaf]) ** 2
            nodes[index].threshold = values[leaf] ** 2 + squares / weight
            leaf += 1


def spreads_of(means: np.ndarray, squares: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each row's spread, in standardised units, from what the trees as grown and their `square_trees` predict."""
    return np.sqrt(np.maximum(squares - _standardise(means, targets) ** 2, 0))[:, 0]


def calibrate(
    out_of_bag: OutOfBag, grown: list[Tree], predicting: Sequence[Tree], targets: np.ndarray, data: TrainingSet
) -> Calibration:
    """The spreads come from the trees as `grown`, and the errors from the trees as they predict, after shrinkage."""
    y = data.y
    squares = square_trees(grown, targets, out_of_bag.n_threads)
    n_trees = len(grown)

    def errors_and_spreads(n: int) -> np.ndarray:
        means = out_of_bag.mean_values(grown[:n])
        predictions = means if predicting is grown else out_of_bag.mean_values(predicting[:n])
        return np.array([(y - predictions)[:, 0], spreads_of(means, out_of_bag.mean_values(squares[:n]), targets)])

    oob_fraction = float(np.bitwise_count(out_of_bag.bits).sum() / n_trees / len(y))
    whole = errors_and_spreads(n_trees)
    halved = errors_and_spreads(n_trees // 2) if oob_fraction * n_trees >= _MIN_TREES_TO_HALVE else whole
    return make_calibration(whole, halved, 1 - oob_fraction, data)


def make_calibration(whole: np.ndarray, halved: np.ndarray, in_bag_share: float, data: TrainingSet) -> Calibration:
    """`whole` and `halved` each hold every row's error and spread, or NaN if it was never out of bag."""
    weights = data.row_weights
    known = ~np.isnan(halved[0])
    groups = data.units
    units = weights[known] if groups is None else np.bincount(groups[known], weights[known])
    n_effective = effective_count(units) if known.any() else 0.0
    errors, spreads = whole[0, known], whole[1, known]
    return Calibration(errors, spreads, weights[known], halved[:, known], in_bag_share, n_effective, _last_dates(data))


def _last_dates(data: TrainingSet) -> dict[int, float]:
    last_dates = {}
    for index, column in enumerate(data.schema.columns):
        if column.kind in (Kind.DATETIME, Kind.ZONED) and column.levels is None:
            dates = data.matrix[:, index]
            if data.groups is not None and _are_periods(data.groups[~np.isnan(dates)], dates[~np.isnan(dates)]):
                return {}
            last_dates[index] = float(np.fmax.reduce(dates))
    return last_dates


def _are_periods(groups: np.ndarray, dates: np.ndarray) -> bool:
    n_changes = np.count_nonzero(np.diff(groups[np.lexsort((groups, dates))]))
    return bool(n_changes < min(len(dates) / _MIN_ROWS_PER_PERIOD, len(np.unique(dates))))


def warn_of_forecasts(calibration: Calibration, matrix: Matrix, schema: Schema) -> None:
    """Warn if most rows lie in the future. A row out of bag has neighbours in time, so it errs less than a forecast."""
    for index, last_date in calibration.last_dates.items():
        if 2 * np.count_nonzero(matrix[:, index] > last_date) > len(matrix):
            warn(
                f"{describe_column(schema.labels, index)} is past the last training date in most rows. Intervals are "
                "calibrated within the training period, so they cover less than asked of a forecast. Fit with groups "
                "that are periods, such as months."
            )
            return


def predict_intervals(
    model: Model,
    grown: TreeSet,
    squares: TreeSet,
    targets: np.ndarray,
    width: tuple[float, np.ndarray],
    matrix: Matrix,
    n_jobs: int | None,
) -> np.ndarray:
    """Each row's lower and upper end. `squares` holds the `square_trees`, and `width` is from `choose_width`."""
    floor, multiples = width
    means = mean_values(grown, matrix, n_jobs)
    offsets = np.outer(spreads_of(means, mean_values(squares, matrix, n_jobs), targets) + floor, multiples)
    centres = means if model.tree_set is grown else model.values(matrix, n_jobs)
    rounding = len(grown.trees) * np.abs(np.spacing(centres))  # A mean of equal values may miss them by this much.
    return np.maximum(centres + (offsets + rounding * [-1, 1]), 0 if targets[0] >= 0 else -np.inf)


def choose_width(calibration: Calibration, coverage: float) -> tuple[float, np.ndarray]:
    """The floor and two signed multiples: an interval's ends are `prediction + multiples * (spread + floor)`."""
    n_effective = calibration.n_effective
    if _conformal_level(coverage, n_effective) > 1 or not len(calibration.weights):
        raise ValueError(
            f"coverage={coverage} needs {np.ceil(coverage / (1 - coverage) - 1e-9):,.0f} rows (or groups) out of bag, "
            f"but the model has {n_effective:,.0f}. Uneven weights or groups count as fewer. "
            "Ask for less coverage, or fit on more rows."
        )
    floor, multiples, corrections = _fit_interval(calibration, coverage, prefers_symmetry=True)
    return floor, multiples * corrections


def choose_quantiles(calibration: Calibration, levels: ArrayLike) -> tuple[float, np.ndarray]:
    """As `choose_width`, with a multiple for each level. Levels too extreme for the rows get the most extreme error."""
    if not len(calibration.weights):
        raise ValueError("Calibrated quantiles need rows out of bag, but there are none. Fit on more rows.")
    floor, _, (below, above) = _fit_interval(calibration, _QUANTILE_COVERAGE, prefers_symmetry=False)
    multiples = _quantiles(calibration, calibration.errors / (calibration.spreads + floor), levels)
    return floor, multiples * np.where(multiples < 0, below, above)


def _fit_interval(
    calibration: Calibration, coverage: float, prefers_symmetry: bool
) -> tuple[float, np.ndarray, np.ndarray]:
    """The best floor, each end's multiple out of bag, and the factors that correct these for a new row."""
    errors, spreads, weights, halved, in_bag_share, _, _ = calibration
    options = []
    for floor in np.multiply(_FLOORS, np.average(spreads, weights=weights) or 1):
        ratios = errors / (spreads + floor)
        is_symmetric = prefers_symmetry and not _is_lopsided(calibration, ratios, coverage)
        ends_of = _symmetric_ends if is_symmetric else _equal_tailed_ends
        multiples = ends_of(calibration, ratios, coverage)
        # The interval score (Gneiting and Raftery, 2007) is lowest when each row by itself has the right coverage.
        low, high = np.outer(multiples, spreads + floor)
        misses = np.abs(errors - np.clip(errors, low, high))
        score = np.average((high - low) / 2 + misses / (1 - coverage), weights=weights)
        options.append((score, floor, multiples, ends_of))
    _, floor, multiples, ends_of = min(options, key=lambda option: option[0])
    # A new row gets all the trees, and so less noise than a row out of bag. The excess goes as one over the trees.
    noisier = ends_of(calibration, halved[0] / (halved[1] + floor), coverage)
    excess = np.divide(noisier - multiples, multiples, out=np.zeros(2), where=multiples * [-1, 1] > 0)
    return floor, multiples, 1 - in_bag_share * np.clip(excess, 0, MAX_EXCESS)


def _is_lopsided(calibration: Calibration, ratios: np.ndarray, coverage: float) -> bool:
    """A sign test of whether a symmetric interval misses more often on one side."""
    low, high = _symmetric_ends(calibration, ratios, coverage)
    below = calibration.n_effective * np.average(ratios < low, weights=calibration.weights)
    above = calibration.n_effective * np.average(ratios > high, weights=calibration.weights)
    return bool(abs(above - below) > _MAX_IMBALANCE * np.sqrt(above + below))


def _symmetric_ends(calibration: Calibration, ratios: np.ndarray, coverage: float) -> np.ndarray:
    level = _conformal_level(coverage, calibration.n_effective)
    return np.quantile(np.abs(ratios), level, weights=calibration.weights, method="inverted_cdf") * np.array([-1, 1])


def _equal_tailed_ends(calibration: Calibration, ratios: np.ndarray, coverage: float) -> np.ndarray:
    return _quantiles(calibration, ratios, [(1 - coverage) / 2, (1 + coverage) / 2])


def _quantiles(calibration: Calibration, ratios: np.ndarray, levels: ArrayLike) -> np.ndarray:
    """Each level is moved away from the median, so that a new row falls beyond it no more often than it should."""
    from_median = np.subtract(levels, 0.5)
    distances = _conformal_level(0.5 + np.abs(from_median), calibration.n_effective) - 0.5
    moved = np.clip(0.5 + np.sign(from_median) * distances, 0, 1)
    return np.quantile(ratios, moved, weights=calibration.weights, method="inverted_cdf")


def _conformal_level(share: Any, n_effective: float) -> Any:
    """A new row is one of n + 1, so it falls below this quantile of the n known rows with probability `share`."""
    return share * (n_effective + 1) / max(n_effective, 1)
