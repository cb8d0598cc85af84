"""How much a category's levels say about the target, and so which of them are too small to keep apart.

The measure is the intraclass correlation r, which is the correlation between the targets of two rows with the same
level. A level's mean over n rows has the reliability n / (n + k), where k = (1 - r) / r is the noise ratio.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from statistics import fmean

import numpy as np
from scipy.stats import rankdata

from forestkit.data.columns.codes import FIRST_LEVEL, MAX_LEVELS_UNPOOLED, RARE
from forestkit.data.columns.column import Column
from forestkit.data.columns.learning import is_mostly_new
from forestkit.data.columns.schema import Schema

SMALL_LEVEL = 20  # A level with at least this many rows is never pooled.
_MIN_FRACTION_POOLED = 0.02  # Small levels that together hold a smaller fraction of the rows do no harm.
_PRECISE_LEVEL = 500  # If the average level has this many rows, the means are precise whatever the signal.
_RELIABLE = 5.0  # A single tree trusts the means if the average level's rows are this many times the noise ratio.
# The bounds keep a measured noise ratio finite and above 0, which stands for none.
_MIN_NOISE_RATIO = 1e-9
_MAX_NOISE_RATIO = 1e4
_CLASS_BUCKETS = 8  # The most indicators for one output. More classes share them, which bounds the time.
# These three bound the time that the search for a hidden signal takes, at the risk of missing a weak one.
_MAX_ROWS = 50_000
_MAX_COLUMNS = 100
_MAX_BINS = 32
_MARGIN = 3.0  # The standard errors by which a correlation must be above zero to count as a signal.
_MARGIN_OF_SLOPES = 4.0  # Wider, since a slope is tested for each column.


class LevelEffects:
    """Measures how much categories say about the target, on the distinct rows of a training set.

    Weights are ignored, since uneven weights would blur the measure.
    """

    def __init__(self, matrix: np.ndarray, y: np.ndarray, classifies: bool, duplicate_ids: np.ndarray | None) -> None:
        self.matrix = matrix
        self._y = y
        self._classifies = classifies
        self._duplicate_ids = duplicate_ids

    @cached_property
    def rows(self) -> np.ndarray:
        """The first of each set of duplicates, or all rows."""
        ids = self._duplicate_ids
        return np.arange(len(self._y)) if ids is None else np.unique(ids, return_index=True)[1]

    @cached_property
    def _targets(self) -> list[np.ndarray]:
        """The ranks of each output, on which no single row has much effect, or an indicator for each class."""
        outputs = list(self._y[self.rows].T)
        if not self._classifies:
            return _varying(map(rankdata, outputs))
        buckets = [(output % _CLASS_BUCKETS, min(int(output.max()) + 1, _CLASS_BUCKETS)) for output in outputs]
        # Of two classes only the second needs an indicator.
        return _varying(output == bucket for output, n in buckets for bucket in range(n == 2, n))

    @cached_property
    def _plain_targets(self) -> list[np.ndarray]:
        """The outputs themselves, if they are numbers. Ranks would hide that a few levels have huge targets."""
        return [] if self._classifies else _varying(self._y[self.rows].T)

    @property
    def targets(self) -> list[np.ndarray]:
        """Standardised readings of y, for the `rows`."""
        return self._targets + self._plain_targets

    def codes(self, index: int) -> np.ndarray:
        """The codes in the categorical column `index`, for the distinct rows."""
        return self.matrix[self.rows, index].astype(np.intp)

    def noise_ratios(self, schema: Schema, in_forest: bool) -> np.ndarray:
        """Each column's noise ratio, or 0 if it is not an unordered category or its levels' means can be trusted."""
        ratios = np.zeros(len(schema.n_codes))
        for index in np.flatnonzero(schema.n_codes).tolist():
            ratios[index] = self._noise_ratio(index, schema.feature_columns[index], in_forest)
        return ratios

    def _noise_ratio(self, index: int, column: Column, in_forest: bool) -> float:
        """One category's noise ratio, or 0 to trust its means. A single tree with few levels stays pure CART."""
        n_levels = len(column.levels or ())
        has_many = n_levels > MAX_LEVELS_UNPOOLED or column.is_pooled
        # The average size of a level from which the means are trusted without measuring.
        trusted_size = _PRECISE_LEVEL if has_many else (SMALL_LEVEL if in_forest else 0)
        if not n_levels or (len(self._y) >= trusted_size * n_levels and not column.is_pooled):
            return 0.0
        if not (self._targets and (pairs := Pairs(self.codes(index))).weight):
            return 0.0
        readings = filter(None, (self._targets, self._plain_targets))
        correlation = max(1 / _MAX_NOISE_RATIO, *(fmean(map(pairs.correlation, own)) for own in readings))
        ratio = max(1 / correlation - 1, _MIN_NOISE_RATIO)
        return float(ratio) if in_forest or pairs.n_rows < _RELIABLE * ratio * n_levels else 0.0

    def is_significant(self, index: int, n_codes: np.ndarray) -> bool:
        """Whether the levels clearly matter: for the target itself, or for what the other columns leave unexplained."""
        codes = self.codes(index)
        if not (pairs := Pairs(codes)).weight:
            return False
        targets = self.targets
        if any(pairs.correlation(target) > _MARGIN * pairs.standard_error for target in targets):
            return True
        step = len(codes) // _MAX_ROWS + 1
        rows = np.flatnonzero(codes % step == codes[len(codes) // 2] % step)  # A sample of whole levels.
        pairs = Pairs(codes[rows])
        others = [other for other in range(min(len(n_codes), _MAX_COLUMNS)) if other != index]
        binned = [bins_of(self.matrix[self.rows[rows], other], n_codes[other]) for other in others]
        return any(
            pairs.correlation(standardised(score)) > margin * pairs.standard_error
            for target in self._targets
            for score, margin in hidden_signals(residuals_of(target[rows], binned), binned)
        )


def residuals_of(target: np.ndarray, binned: list[np.ndarray]) -> np.ndarray:
    """What the additive effects of some binned columns leave of the target."""
    residuals = target - target.mean()
    for bins in binned:
        counts = np.bincount(bins)
        fitted = (np.bincount(bins, residuals) / np.maximum(counts, 1))[bins]
        by_chance = np.count_nonzero(counts) / len(bins) * np.square(residuals).sum()
        if np.square(fitted).sum() > 2 * by_chance:  # An effect counts if it explains twice what chance would.
            residuals = residuals - fitted
    return residuals


def hidden_signals(residuals: np.ndarray, binned: list[np.ndarray]) -> Iterator[tuple[np.ndarray, float]]:
    """Yield scores in which a category's signal may hide, each with the margin that its correlation must pass.

    The first is the residuals. The rest are each row's contribution to their slope on one of the binned columns.
    """
    yield residuals, _MARGIN
    for bins in binned:
        yield residuals * (bins - bins.mean()), _MARGIN_OF_SLOPES


def bins_of(values: np.ndarray, n_codes: int, max_bins: int = _MAX_BINS) -> np.ndarray:
    """Each row's code in an unordered category, or its quantile bin in any other column."""
    if n_codes:
        return values.astype(np.intp)
    n_bins = min(max_bins, int(len(values) ** 0.5))
    edges = np.unique(np.sort(values)[np.arange(n_bins) * len(values) // n_bins])
    return np.searchsorted(edges, values)


def _varying(targets: Iterable[np.ndarray]) -> list[np.ndarray]:
    return [standardised(target) for target in targets if target.min() < target.max()]


def standardised(values: np.ndarray) -> np.ndarray:
    centred = values - np.mean(values, dtype=np.float64)
    centred /= np.abs(centred).max() or 1  # Squares of the target itself may overflow or vanish.
    return centred / (np.sqrt(np.square(centred).mean()) or 1)


class Pairs:
    """The pairs of rows that share a level.

    A level's weight stops growing at SMALL_LEVEL rows, since the signal of the small levels is what matters.
    """

    def __init__(self, codes: np.ndarray) -> None:
        counts = np.bincount(codes, minlength=FIRST_LEVEL)
        counts[:FIRST_LEVEL] = 0  # Missing and pooled rows say nothing about the other levels.
        weights = np.clip(counts, 1, SMALL_LEVEL) - 1.0
        n_pairs = np.maximum(counts * (counts - 1.0), 1)
        self.codes = codes
        self.n_rows = counts.sum()
        self.weight = weights.sum()  # 0 if no level has two rows.
        self._factors = weights / n_pairs / (self.weight or 1)  # By level: the weight of one ordered pair of its rows.
        self._n_partners = counts - 1
        self.standard_error = np.sqrt(2 * (np.square(self._factors) * n_pairs).sum())  # If levels mean nothing.

    def correlation(self, standardised: np.ndarray) -> float:
        """The intraclass correlation: the mean product of a pair's two values, over their mean square."""
        sums = np.bincount(self.codes, standardised, FIRST_LEVEL)
        squares = np.bincount(self.codes, standardised * standardised, FIRST_LEVEL)
        products = (self._factors * (sums * sums - squares)).sum()
        return float(products / ((self._factors * self._n_partners * squares).sum() or np.inf))


def pool_levels(schema: Schema, matrix: np.ndarray, effects: LevelEffects, keeps_schema: bool) -> Schema:
    """Where a column has many small levels and no signal, give those the code RARE, in place. Returns the new schema.

    With `keeps_schema` the other levels keep their codes and the schema is unchanged, as the shards of one table need.
    That is safe because a forest's tree sends the levels that it has not seen the same way as the rare ones.
    """
    n_codes = schema.n_codes
    columns = list(schema.columns)
    new_codes = {}
    for index in np.flatnonzero(n_codes > FIRST_LEVEL + MAX_LEVELS_UNPOOLED).tolist():
        counts = np.bincount(effects.codes(index), minlength=n_codes[index])
        codes = np.arange(len(counts))
        is_small = (counts < SMALL_LEVEL) & (codes >= FIRST_LEVEL)
        if counts[is_small].sum() >= _MIN_FRACTION_POOLED * counts.sum() and not effects.is_significant(index, n_codes):
            new_codes[index] = np.where(is_small, RARE, codes if keeps_schema else np.cumsum(~is_small) - 1)
            columns[index] = columns[index] if keeps_schema else _without_levels(columns[index], is_small, counts)
    for index, codes in new_codes.items():  # Only now, since each column is judged beside the others as they came.
        matrix[:, index] = codes[matrix[:, index].astype(np.intp)]
    return replace(schema, columns=columns) if new_codes else schema


def _without_levels(column: Column, is_pooled: np.ndarray, counts: np.ndarray) -> Column:
    """The column with its pooled levels moved to `rare_levels`. `is_pooled` and `counts` are indexed by code."""
    by_code = list(zip(column.levels or (), is_pooled[FIRST_LEVEL:], strict=True))
    return replace(
        column,
        levels=tuple(level for level, is_rare in by_code if not is_rare),
        is_pooled=True,
        rare_levels=frozenset(level for level, is_rare in by_code if is_rare).union(column.rare_levels or ()),
        expects_new=column.expects_new or is_mostly_new(counts[FIRST_LEVEL:]),
    )
