"""From the cut that a search chose to a split: which rows go left, and between which values the threshold lies."""

from typing import NamedTuple

import numpy as np

from forestkit.compiled.buffers import Ints
from forestkit.compiled.jit import as_int, helper
from forestkit.data.ranks.arrays import NO_VALUES
from forestkit.model.trees.nodes import make_test
from forestkit.tree.criteria.protocol import NodeStats
from forestkit.tree.features.batch import column_at, key_range_in, keys_in, read_keys
from forestkit.tree.features.categories import store_order
from forestkit.tree.features.keys import MISSING_KEY, KeyRange, around_cut, move_missing, rows_with
from forestkit.tree.features.random_thresholds import original_cut, random_threshold
from forestkit.tree.search.splitter import BestCut, Splitter, prepare_keys


class Split(NamedTuple):
    keys: Ints  # By row of the node. Valid until the splitter next reads a feature.
    cut: int  # Rows with this key or a lower one go left.
    n_left: int
    feature: int  # The column of X.
    test: int  # As in NODE. For a category it names a category order, and not the column.
    lower: int  # The nearest value on the left: its rank or, if the column's values are not kept, its row id.
    upper: int  # The nearest value on the right, given in the same way as `lower`.
    threshold: float  # NaN stands for the midpoint of `lower` and `upper`, which the finalizer computes.
    saw_missing: bool  # Whether any of the node's rows has a missing value in this feature.


@helper
def make_split(splitter: Splitter, node: NodeStats, ids: Ints, best: BestCut) -> Split:
    features = splitter.features
    column = column_at(splitter.features, best.draw)
    keys, present, has_missing = _keys_of(splitter, node, ids, best)
    cut = original_cut(features.random_thresholds, best.cut, best.draw, present)
    if has_missing and not best.missing_left:
        move_missing(keys, present, MISSING_KEY, as_int(0))
    n_left, lower, upper = around_cut(keys, node.n, cut)

    if upper > present.high:
        # Only missing values go right.
        threshold = np.inf
        upper = lower
    elif lower < present.low:
        # Only missing values go left.
        threshold = -np.inf
        lower = upper
    else:
        threshold = random_threshold(features.random_thresholds, best.draw)
    if column.first_value == NO_VALUES:  # `value_at` will have to find the values by their rows.
        lower, upper = rows_with(keys, ids, node.n, lower, upper)
    feature = as_int(features.order[best.draw])
    test = make_test(store_order(features.categories, feature, column, features.n_features), best.missing_left)
    return Split(keys, cut, n_left, feature, test, lower, upper, threshold, has_missing)


@helper
def _keys_of(splitter: Splitter, node: NodeStats, ids: Ints, best: BestCut) -> tuple[Ints, KeyRange, bool]:
    """The best feature's keys, the range of the keys that are not missing, and whether any key is missing.

    The keys in the batch are reused if they are still there and are plain ranks. Otherwise they are read again.
    """
    features = splitter.features
    batch = splitter.batch
    column = column_at(splitter.features, best.draw)
    is_plain_column = not (column.has_missing | column.is_categorical)
    is_plain = is_plain_column and not features.random_thresholds.are_drawn and features.lookup is None
    if is_plain & (best.slot >= 0):
        return keys_in(features, batch, best.slot, node.n), key_range_in(batch, best.slot), False
    key_range = read_keys(features.ranks, features.lookup, column, ids, node.n, batch.keys, as_int(0))
    present, has_missing = prepare_keys(splitter, node, best.draw, batch.keys, key_range)
    return batch.keys, present, has_missing
