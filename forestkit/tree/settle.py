"""From the cut that a search chose to a split: which rows go left, and between which values the threshold lies."""

from typing import NamedTuple

import numpy as np

from forestkit.compiled.buffers import Ints
from forestkit.compiled.jit import as_int, helper
from forestkit.compiled.sorting import POSITION_BITS, POSITION_MASK
from forestkit.data.ranks import NO_VALUES
from forestkit.tree.criteria.protocol import Summary
from forestkit.tree.drawn import drawn_threshold, own_cut
from forestkit.tree.features import column_at, keys_in, read_keys, span_in
from forestkit.tree.keys import MISSING_KEY, Span, around_cut, move_missing
from forestkit.tree.levels import keep_ordering
from forestkit.tree.split import Searcher, Winner, prepare_keys


class Split(NamedTuple):
    keys: Ints  # Of the node's rows. Those up to the cut go left.
    cut: int
    n_left: int
    feature: int
    test: int
    lower: int  # The nearest value on each side: its rank or, if the column's values are not kept, its row.
    upper: int
    threshold: float  # NaN for their midpoint.
    saw_missing: bool


@helper
def settle(searcher: Searcher, node: Summary, ids: Ints, winner: Winner) -> Split:
    features, column = searcher.features, column_at(searcher.features, winner.draw)
    keys, present, has_missing = _keys_of(searcher, node, ids, winner)
    cut = own_cut(features.drawn, winner.cut, winner.draw, present)
    if has_missing and not winner.missing_left:
        move_missing(keys, present, MISSING_KEY, as_int(0))
    n_left, lower, upper = around_cut(keys, ids, node.n, cut)

    if upper >> POSITION_BITS > present.high:
        threshold, upper = np.inf, lower  # Only missing values go right,
    elif lower >> POSITION_BITS < present.low:
        threshold, lower = -np.inf, upper  # or left.
    else:
        threshold = drawn_threshold(features.drawn, np.nan, winner.draw)
    shift = 0 if column.first_value == NO_VALUES else POSITION_BITS
    lower, upper = lower >> shift & POSITION_MASK, upper >> shift & POSITION_MASK
    feature = as_int(features.order[winner.draw])
    test = 2 * keep_ordering(features.levels, feature, column, features.n_features) + winner.missing_left
    return Split(keys, cut, n_left, feature, test, lower, upper, threshold, has_missing)


@helper
def _keys_of(searcher: Searcher, node: Summary, ids: Ints, winner: Winner) -> tuple[Ints, Span, bool]:
    """Those that the search read, unless it has changed or dropped them."""
    features, batch, column = searcher.features, searcher.batch, column_at(searcher.features, winner.draw)
    is_plain = not (column.has_missing | column.is_categorical) and features.drawn is None and features.lookup is None
    if is_plain & (winner.slot >= 0):
        return keys_in(features, batch, winner.slot, node.n), span_in(batch, winner.slot), False
    span = read_keys(features.ranks, features.lookup, column, ids, node.n, batch.keys, as_int(0))
    present, has_missing = prepare_keys(searcher, node, winner.draw, batch.keys, span)
    return batch.keys, present, has_missing
