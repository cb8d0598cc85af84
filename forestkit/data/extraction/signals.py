"""Whether an extracted feature says anything about the target. One that does not would only be fitted to noise."""

from functools import cached_property

import numpy as np
from scipy.special import chdtri

from forestkit.data.columns.codes import FIRST_LEVEL
from forestkit.data.columns.pooling import LevelEffects, Pairs, bins_of, hidden_signals, residuals_of, standardised
from forestkit.data.extractors.calendar import DAYS_PER_MONTH
from forestkit.data.matrix.parts import sample_rows

_MAX_ROWS = 20_000  # A signal that so many rows cannot show is worth little.
_MAX_COLUMNS = 50
_TREND_BINS = 4  # Of a date. Finer bins would take up the seasons too.
_MARGIN = 3.0  # In standard errors.
_FALSE_ALARMS = 0.001  # For each family of tests. Real targets have heavy tails, and so give several times as many.
_DOUBT = 0.5  # Changes from month to month need only lean toward recurring, since a season that is missed costs most.
_MIN_RECURRING = 10
_MAX_SQUARE = 9.0  # Of one text's distance from its neighbours. Thresholds can cut out a few special numbers.
_MIN_EXCESS = 0.2  # Of the mean square. A smaller one costs less than fitting the levels does.


class SignalTest:
    """Tests the features of one column on a sample of the rows: against the target, and against what is left of it."""

    def __init__(self, effects: LevelEffects, n_codes: np.ndarray, source: int, is_date: bool) -> None:
        self._effects = effects
        self._n_codes = n_codes
        self._source = source
        self._is_date = is_date

    @cached_property
    def _sample(self) -> np.ndarray:
        return sample_rows(len(self._effects.rows), _MAX_ROWS)

    @cached_property
    def rows(self) -> np.ndarray:
        return self._effects.rows[self._sample]

    @cached_property
    def _binned(self) -> list[np.ndarray]:
        """The other columns, and the trend of a date."""
        matrix, n_codes = self._effects.matrix, self._n_codes[:_MAX_COLUMNS].tolist()
        binned = [bins_of(matrix[self.rows, index], n) for index, n in enumerate(n_codes) if index != self._source]
        return binned + [bins_of(matrix[self.rows, self._source], 0, _TREND_BINS)] * self._is_date

    @cached_property
    def _targets(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each reading of y, and its residuals."""
        targets = [target[self._sample] for target in self._effects.targets]
        return [(target, residuals_of(target, self._binned)) for target in targets]

    def passes(self, values: np.ndarray, is_category: bool, texts: np.ndarray | None = None) -> bool:
        """Whether the feature, which has these `values` in the `rows`, matters by itself or with another column.

        The rows of each of the `texts` count as one. Otherwise the number in "shop 17" would matter if the shop does.
        """
        _, firsts, units = np.unique(np.arange(len(values)) if texts is None else texts, True, True)
        n_rows = np.bincount(units)
        bins = np.unique(bins_of(values[firsts], is_category), return_inverse=True)[1]
        if not bins.any() or not (pairs := Pairs(bins + FIRST_LEVEL)).weight:
            return False
        for target, residuals in self._targets:
            _, *slopes = (signal for signal, _ in hidden_signals(residuals, self._binned))
            for signals in ([target, residuals], slopes):
                n_tests = len(signals) * len(self._targets)
                if any(
                    _is_signal(pairs, np.bincount(units, signal) / n_rows, _FALSE_ALARMS / n_tests)
                    for signal in signals
                ):
                    return True
        return texts is None and any(self._matters_within(other, bins) for other in self._binned)

    def has_seasons(self, days: np.ndarray, weekdays: np.ndarray) -> bool:
        """Whether the day of the year matters. A trend or a random walk would pass the plain test too.

        So the changes from month to month must recur in other years, unless there are too few to tell, or unless the
        seasons differ by another column. A holiday shows in the changes from day to day.
        """
        order = np.argsort(self._effects.matrix[self.rows, self._source])[: np.count_nonzero(~np.isnan(days))]
        others = [bins[order] for bins in self._binned[:-1]] + [weekdays[order].astype(np.intp)]
        residuals = [residuals_of(target[order], others) for target, _ in self._targets]
        months = (days[order] - 1) // DAYS_PER_MONTH
        return _recurs(days[order], residuals, _FALSE_ALARMS / max(len(residuals), 1)) is True or (
            self.passes(days, False)
            and (
                _recurs(months, residuals, _DOUBT) is not False
                or any(self._matters_within(other, bins_of(days, 0)) for other in self._binned[:-1])
            )
        )

    def _matters_within(self, other: np.ndarray, bins: np.ndarray) -> bool:
        """Whether the feature's effect differs by another column, as that of a weekday may for each shop."""
        pairs = Pairs(other * (bins.max() + 1) + bins + FIRST_LEVEL)
        n_rows = np.bincount(other).clip(1)
        n_tests = len(self._binned) * len(self._targets)
        for _, residuals in self._targets:
            centred = residuals - (np.bincount(bins, residuals) / np.bincount(bins).clip(1))[bins]
            centred -= (np.bincount(other, centred) / n_rows)[other]
            variances = np.bincount(other, np.square(centred)) / n_rows  # Unequal ones would give false alarms.
            # None is magnified. Where a rare class is absent, little is left but the means that were just subtracted.
            spreads = np.sqrt(np.maximum(variances, variances.mean()) + np.finfo(float).tiny)
            if _is_signal(pairs, centred / spreads[other], _FALSE_ALARMS / n_tests):
                return True
        return False

    def is_predicted(self, scores: np.ndarray, targets: np.ndarray, texts: np.ndarray) -> bool:
        """Whether held-out scores follow their targets, or the residuals of those. The arrays cover the `rows`."""
        scores = np.nan_to_num(scores)
        for own in (targets, np.transpose([residuals_of(target, self._binned) for target in targets.T])):
            products = np.bincount(texts + 1, ((scores - scores.mean(axis=0)) * own).sum(axis=1))
            if products.sum() > _MARGIN * np.sqrt(np.square(products).sum()):
                return True
        return False

    def differ_from_neighbours(self, texts: np.ndarray, readings: np.ndarray) -> bool:
        """Whether the means of the texts that repeat are further from their neighbours' than chance would put them.

        `readings` has each row's number and perhaps its shape. Neighbours have the next numbers in the same shape.
        """
        _, firsts, units, n_rows = np.unique(texts[self.rows], True, True, True)
        order = np.lexsort((by_text := readings[self.rows[firsts]]).T)
        order = order[n_rows[order] > 1]
        triples = np.array([order[:-2], order[1:-1], order[2:]])
        if not (triples := triples[:, (by_text[triples[0], 1:] == by_text[triples[2], 1:]).all(axis=1)]).size:
            return False
        n_within = len(units) - len(firsts)
        # Overlapping triples are correlated, which about doubles the variance of their mean square.
        limit = 1 + max(_MARGIN * np.sqrt(4 / triples.shape[1] + 2 / n_within), _MIN_EXCESS)
        contrast = np.array([-0.5, 1, -0.5])[:, None]
        for _, residuals in self._targets:
            means = np.bincount(units, residuals) / n_rows
            noise = max(np.square(residuals - means[units]).sum() / n_within, np.finfo(float).eps)
            squares = np.square((contrast * means[triples]).sum(axis=0)) / (contrast**2 / n_rows[triples]).sum(axis=0)
            if np.minimum(squares / noise, _MAX_SQUARE).mean() > limit:
                return True
        return False


def _recurs(positions: np.ndarray, targets: list[np.ndarray], false_alarms: float) -> bool | None:
    """Whether the target changes alike whenever the rows, which are in order, reach a position. None if few recur."""
    is_first = np.diff(positions, prepend=-1) != 0
    periods = np.cumsum(is_first) - 1
    if (pairs := Pairs(positions[is_first][1:].astype(np.intp) + FIRST_LEVEL)).weight < _MIN_RECURRING:
        return None
    changes = (np.diff(np.bincount(periods, target) / np.bincount(periods)) for target in targets)
    return any(_is_signal(pairs, own, false_alarms) for own in changes)


def _is_signal(pairs: Pairs, signal: np.ndarray, false_alarms: float) -> bool:
    """Whether the signal differs between bins. By chance, its correlation within them is a scaled chi-square."""
    degrees = max(int(np.count_nonzero(np.bincount(pairs.codes) > 1)) - 1, 1)
    margin = (chdtri(degrees, false_alarms) - degrees) / np.sqrt(2 * degrees)
    return bool(pairs.correlation(standardised(signal)) > margin * pairs.standard_error)
