"""Columns that predict the target almost perfectly by themselves, and so may have been made from it.

The rows are sorted by one feature. If that feature decides y, neighbours have nearly the same y, whatever the shape of
the relation (Chatterjee, 2021). One sort for each feature costs far less than a model for each.
"""

import numpy as np

from forestkit.data.columns.codes import MISSING
from forestkit.data.matrix.hashing import hash_rows
from forestkit.data.matrix.parts import dense
from forestkit.data.training import TrainingSet

_MAX_UNEXPLAINED = 0.05  # The differences between neighbours, over those between random rows.
_MIN_CHANGES = 15  # If y would change fewer times in a random order, luck could sort it.
_FEW_GAPS = 0.2  # Up to this share of missing cells, a column is judged on its other rows.
_CELLS_AT_ONCE = 1 << 21  # This also sizes the sample of rows, so that most tables take one pass.
_MIN_ROWS = 200


def find_leaks(data: TrainingSet) -> list[int]:
    """The indices of such columns. A column counts if any feature that it gives does."""
    n_rows, n_features = data.matrix.shape
    # The random order breaks ties, so that a table that is sorted by y does not make every column a leak.
    rows = np.random.default_rng(0).permutation(n_rows)[: max(_CELLS_AT_ONCE // n_features, _MIN_ROWS)]
    matrix = data.matrix[rows]
    # Copies of a row, or the rows of a group, agree without any column's help.
    units = hash_rows(matrix, data.y[rows]) if data.groups is None else data.groups[rows]
    _, labels, counts = np.unique(data.y[rows, 0], return_inverse=True, return_counts=True)
    shares = counts / len(rows)
    change_rate = 1 - shares @ shares
    places = (np.cumsum(shares) - shares / 2)[labels]  # Ranks, so that no wild target decides.

    leaks = []
    step = max(_CELLS_AT_ONCE // len(rows), 1)
    for first in range(0, n_features, step):
        cells = dense(matrix[:, first : first + step]).T
        order = np.argsort(cells, axis=1, kind="stable")
        is_gap = np.isnan(cells) | ((cells == MISSING) & (data.schema.n_codes[first : first + step, None] > 0))
        is_gap &= is_gap.mean(axis=1, keepdims=True) <= _FEW_GAPS
        is_pair = (np.diff(units[order]) != 0) & ~np.take_along_axis(is_gap, order[:, 1:], axis=1)
        n_pairs = is_pair.sum(axis=1)
        n_changes = n_pairs * change_rate
        if data.outputs.classes is None:
            found = (np.square(np.diff(places[order])) * is_pair).sum(axis=1)
            by_chance = 2 * places.var() * n_pairs
        else:  # Even in a perfect order, the class changes once for each class.
            found = ((np.diff(labels[order]) != 0) & is_pair).sum(axis=1) - (len(counts) - 1)
            by_chance = n_changes = n_changes - (len(counts) - 1)
        leaks += (first + np.flatnonzero((n_changes >= _MIN_CHANGES) & (found < _MAX_UNEXPLAINED * by_chance))).tolist()
    return np.unique(data.schema.sources[leaks]).tolist()
