"""Whether an extracted feature says anything about the target. One that does not would only crowd out the others."""

from collections.abc import Iterator

import numpy as np

from forestkit.data.columns.codes import FIRST_LEVEL
from forestkit.data.columns.pooling import LevelEffects, Pairs, bins_of, hidden_signals, standardised
from forestkit.data.matrix.parts import sample_rows

_MAX_ROWS = 30_000  # A signal that so many rows cannot show is worth little.
_MAX_COLUMNS = 50
_TREND_BINS = 4  # Of a date. Finer bins would take up the seasons too.
_MARGIN = 3.0  # In standard errors.
_MARGIN_OF_PAIRS = 4.5  # Wider, since the feature is paired with every column.


class SignalTest:
    """Tests the features of one column, on a sample of the training rows."""

    def __init__(self, effects: LevelEffects, n_codes: np.ndarray, source: int, is_date: bool) -> None:
        sample = sample_rows(len(effects.rows), _MAX_ROWS)
        self.rows = effects.rows[sample]
        self._targets = [target[sample] for target in effects.targets]
        others = [index for index in range(min(len(n_codes), _MAX_COLUMNS)) if index != source]
        self._binned = [bins_of(effects.matrix[self.rows, index], n_codes[index]) for index in others]
        if is_date:
            self._binned.append(bins_of(effects.matrix[self.rows, source], 0, _TREND_BINS))

    def passes(self, values: np.ndarray, is_category: bool, units: np.ndarray | None = None) -> bool:
        """`values` are the feature's, for the `rows`. Rows with the same number in `units` count as one."""
        if units is None:
            firsts = units = np.arange(len(values))
        else:
            _, firsts, units = np.unique(units, return_index=True, return_inverse=True)
        counts = np.bincount(units)
        bins = np.unique(bins_of(values[firsts], is_category), return_inverse=True)[1]
        if not bins.any() or not (pairs := Pairs(bins + FIRST_LEVEL)).weight:
            return False
        for target in self._targets:
            for signal, margin in self._signals(target):
                if pairs.correlation(standardised(np.bincount(units, signal) / counts)) > margin * pairs.standard_error:
                    return True
        return len(firsts) == len(units) and any(self._crossed(target, bins[units]) for target in self._targets)

    def _signals(self, target: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
        yield target, _MARGIN
        yield from hidden_signals(target, self._binned)

    def _crossed(self, target: np.ndarray, bins: np.ndarray) -> bool:
        """Whether the feature matters within the bins of another column, as a weekday may for each shop."""
        residuals = next(hidden_signals(target, self._binned))[0]
        for other in self._binned:
            centred = residuals - (np.bincount(other, residuals) / np.bincount(other).clip(1))[other]
            pairs = Pairs(other * (bins.max() + 1) + bins + FIRST_LEVEL)
            if pairs.weight and pairs.correlation(standardised(centred)) > _MARGIN_OF_PAIRS * pairs.standard_error:
                return True
        return False

    def is_predicted(self, scores: np.ndarray, targets: np.ndarray, units: np.ndarray) -> bool:
        """Whether held-out scores follow their targets, or what the other columns leave of those. All are by row."""
        scores, targets = np.nan_to_num(scores[self.rows]), targets[self.rows]
        residuals = np.transpose([next(hidden_signals(target, self._binned))[0] for target in targets.T])
        for own in (targets, residuals):
            products = np.bincount(units[self.rows] + 1, ((scores - scores.mean(axis=0)) * own).sum(axis=1))
            if products.sum() > _MARGIN * np.sqrt(np.square(products).sum()):
                return True
        return False
