"""Categories. Once its levels are in order, a category splits like any ranked column.

The order is that of the levels' mean targets, which holds CART's best subset for two classes and for squared error
(Breiman et al., 1984). For more classes or outputs it follows the first principal component of those means
(Coppersmith, Hong and Hosking, 1999). A single tree orders the levels in each node, and a forest's tree once.

The means of small levels are mostly the noise of their own rows, so an order by them would look more useful than it is.
A column with a noise ratio (see `data/pooling.py`) is therefore ordered once in any tree, by a random draw from what
each level's true mean could be. That is the order of the means if the signal is strong, and a random one if it is weak.
"""

from typing import NamedTuple

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, Longs, Records, onward
from forestkit.compiled.jit import as_int, helper, optional, subroutine
from forestkit.compiled.random import random_fraction
from forestkit.compiled.sorting import POSITION_BITS, sort, sorting_room
from forestkit.compiled.vectors import LANES, gather, store
from forestkit.data.codes import MISSING, RARE
from forestkit.tree.criteria.protocol import FIRST_CHANNEL, Criterion, Summary, Sums, add_row
from forestkit.tree.keys import Span, span_of
from forestkit.tree.nodes import ORDERING, PLACEMENT

_PRIOR_WEIGHT = 15.0  # Without a noise ratio, a forest shrinks a level's mean as if this many average rows were added.
_POWER_ITERATIONS = 10
_COPIES = 4  # Columns for each level while summing, so that an addition need not wait for the one before.
_SLOT_BITS = 24
_SCORE_SCALE = 2.0 ** (61 - _SLOT_BITS)
_WEIGHT = 0  # The channel that the criterion leaves free.
_ABSENT = -1


class Levels(NamedTuple):
    per_node: bool  # For the features without a noise ratio.
    noise_ratios: Floats  # By feature, and 0 for none.
    random_state: Longs
    first_codes: Longs  # Where each feature begins in `positions`.
    positions: Ints  # Of each code in the current order.
    ordering_by_feature: Ints  # Once it is stored, if the feature is ordered once.

    codes: Ints  # Those in the node, in the order in which they were met, which numbers their slots.
    slot_by_code: Ints  # _ABSENT between nodes.
    sums: Floats
    scores: Floats
    direction: Floats
    items: Longs

    orderings: Records  # What the tree will keep.
    placements: Records
    counts: Longs  # Of the codes in the node, the orderings and the placements.


N_CODES, N_ORDERINGS, N_PLACEMENTS = range(3)


def allocate_levels(
    columns: np.ndarray,
    n_rows: int,
    n_channels: int,
    noise_ratios: np.ndarray,
    random_state: np.ndarray,
    per_node: bool,
) -> Levels | None:
    n_codes = np.where(columns["is_categorical"], columns["n_ranks"], 0).astype(np.int64)
    most, n_all = int(n_codes.max()) + 2, int(n_codes.sum())
    if n_all == 0:
        return None
    return Levels(
        per_node=per_node,
        noise_ratios=noise_ratios.copy(),
        random_state=random_state,
        first_codes=np.cumsum(n_codes) - n_codes,
        positions=np.empty(n_all, np.int32),
        ordering_by_feature=np.empty(len(columns), np.int32),
        codes=np.empty(most, np.int32),
        slot_by_code=np.full(most, _ABSENT, np.int32),
        sums=np.empty(n_channels * most * _COPIES),
        scores=np.empty(most),
        direction=np.empty(n_channels),
        items=sorting_room(most),
        orderings=np.empty(n_rows if per_node else len(columns), ORDERING),
        placements=np.empty(n_all + most + 4 * n_rows * per_node, PLACEMENT),
        counts=np.zeros(3, np.int64),
    )


@helper
def is_ordered_per_node(levels: Levels, feature: int) -> bool:
    return levels.per_node & (levels.noise_ratios[feature] == 0)


@helper
def forget_orderings(levels: Levels, n_features: int) -> None:
    levels.counts[N_ORDERINGS] = levels.counts[N_PLACEMENTS] = 0
    for feature in range(n_features):
        levels.ordering_by_feature[feature] = _ABSENT


@optional()
def order_keys(
    levels: Levels, span: Span, criterion: Criterion, node: Summary, column: Records, feature: int, keys: Ints
) -> Span:
    """Replace codes by their positions."""
    if not column.is_categorical:
        return span
    if is_ordered_per_node(levels, feature):
        order_levels(levels, criterion, node, feature, as_int(column.n_ranks), keys)
    positions = onward(levels.positions, levels.first_codes[feature])
    # The last vector may reach past the node's rows, where the keys are still codes of this column.
    for start in range(0, node.n, LANES):
        store(keys, start, gather(positions, keys, start))
    return span_of(keys, node.n, _ABSENT)


@subroutine
def order_levels(levels: Levels, criterion: Criterion, node: Summary, feature: int, n_codes: int, keys: Ints) -> None:
    n_slots = 0
    for row in range(node.n):
        if levels.slot_by_code[keys[row]] == _ABSENT:
            levels.slot_by_code[keys[row]], levels.codes[n_slots] = n_slots, keys[row]
            n_slots += 1
    levels.counts[N_CODES] = n_slots

    sums, noise_ratio = _sum_levels(levels, criterion, node, keys, n_slots), levels.noise_ratios[feature]
    prior = noise_ratio if levels.per_node | (noise_ratio > 0) else _PRIOR_WEIGHT
    _score_levels(levels, criterion, node, sums, n_slots, prior)
    if noise_ratio > 0:
        _blur_scores(levels, sums.cells, n_slots, noise_ratio)
    _sort_levels(levels, n_slots)

    positions = onward(levels.positions, levels.first_codes[feature])
    if not is_ordered_per_node(levels, feature):  # A level that is not in the tree's sample goes with the rare ones.
        rare = levels.slot_by_code[RARE]
        for code in range(n_codes):
            positions[code] = _ABSENT if rare == _ABSENT or code == MISSING else as_int(levels.scores[rare])
    for slot in range(n_slots):
        positions[levels.codes[slot]], levels.slot_by_code[levels.codes[slot]] = levels.scores[slot], _ABSENT


@helper
def _sum_levels(levels: Levels, criterion: Criterion, node: Summary, keys: Ints, n_slots: int) -> Sums:
    """One column for each slot."""
    n_copies = _COPIES if node.n > 8 * _COPIES * n_slots else 1
    sums = Sums(levels.sums, n_slots * n_copies)
    for cell in range(node.n_channels * sums.stride):
        sums.cells[cell] = 0.0
    for row in range(node.n):
        column = levels.slot_by_code[keys[row]] + (row & (n_copies - 1)) * n_slots
        sums.cells[_WEIGHT * sums.stride + column] += criterion.weights[row]
        add_row(criterion, sums, column, row)
    for copy in range(1, n_copies):
        for channel in range(node.n_channels):
            cells = onward(sums.cells, channel * sums.stride)
            for slot in range(n_slots):
                cells[slot] += cells[copy * n_slots + slot]
    return sums


@helper
def _score_levels(levels: Levels, criterion: Criterion, node: Summary, sums: Sums, n_slots: int, prior: float) -> None:
    """Project each level's mean, taken from the node's, on the principal component, found by power iteration."""
    weights, scores, direction = sums.cells, levels.scores, levels.direction
    widest, widest_spread = FIRST_CHANNEL, -1.0
    for channel in range(FIRST_CHANNEL, node.n_channels):
        cells, mean, spread = onward(sums.cells, channel * sums.stride), criterion.totals[channel] / node.weight, 0.0
        for slot in range(n_slots):
            cells[slot] -= weights[slot] * mean
            spread += cells[slot] * cells[slot] / weights[slot]
        direction[channel] = 0.0
        if spread > widest_spread:
            widest, widest_spread = channel, spread

    # Two channels vary along one line only, so the second is the component.
    is_line = node.n_channels - FIRST_CHANNEL <= 2
    direction[node.n_channels - 1 if is_line else widest] = 1.0
    for remaining in range(0 if is_line else _POWER_ITERATIONS, -1, -1):
        for slot in range(n_slots):
            projection = 0.0
            for channel in range(FIRST_CHANNEL, node.n_channels):
                projection += direction[channel] * sums.cells[channel * sums.stride + slot]
            scores[slot] = projection / (weights[slot] + prior)
        if remaining > 0 and widest_spread > 0:
            for channel in range(FIRST_CHANNEL, node.n_channels):
                loading = 0.0
                for slot in range(n_slots):
                    loading += scores[slot] * sums.cells[channel * sums.stride + slot]
                direction[channel] = loading / widest_spread


@helper
def _blur_scores(levels: Levels, weights: Floats, n_slots: int, noise_ratio: float) -> None:
    """Add to each shrunk mean an error of its posterior variance.

    If true means have the variance v, a shrunk mean of reliability r has the variance r v, and its error (1 - r) v.
    """
    squares, reliabilities = 0.0, 0.0
    for slot in range(n_slots):
        squares += levels.scores[slot] * levels.scores[slot]
        reliabilities += weights[slot] / (weights[slot] + noise_ratio)
    for slot in range(n_slots):
        variance = squares / reliabilities * noise_ratio / (weights[slot] + noise_ratio)
        width = np.sqrt(12 * variance)  # Of a uniform error, which takes no logarithm and so is the same everywhere.
        levels.scores[slot] += width * (random_fraction(levels.random_state) - 0.5)


@helper
def _sort_levels(levels: Levels, n_slots: int) -> None:
    """Replace each level's score by its position."""
    largest = 1e-280
    for slot in range(n_slots):
        largest = max(largest, abs(levels.scores[slot]))
    for slot in range(n_slots):
        levels.items[slot] = as_int((levels.scores[slot] / largest + 1) * _SCORE_SCALE) << _SLOT_BITS | slot
    sort(levels.items, n_slots, _SLOT_BITS)
    for position in range(n_slots):
        levels.scores[levels.items[position] & ((1 << _SLOT_BITS) - 1)] = position


@optional()
def keep_ordering(levels: Levels, feature: int, column: Records, n_features: int) -> int:
    """The feature that a split tests. For a category this is its ordering, which is numbered after the columns."""
    if not column.is_categorical:
        return feature
    per_node = is_ordered_per_node(levels, feature)
    if per_node or levels.ordering_by_feature[feature] == _ABSENT:
        n_codes = levels.counts[N_CODES] if per_node else as_int(column.n_ranks)
        for slot in range(n_codes):
            levels.items[slot] = as_int(levels.codes[slot] if per_node else slot) << POSITION_BITS
        sort(levels.items, n_codes, POSITION_BITS)

        ordering = levels.orderings[levels.counts[N_ORDERINGS]]
        ordering.feature, ordering.start, ordering.size = feature, levels.counts[N_PLACEMENTS], n_codes
        for slot in range(n_codes):
            placement, code = levels.placements[ordering.start + slot], levels.items[slot] >> POSITION_BITS
            position = levels.positions[levels.first_codes[feature] + code]
            placement.code, placement.position = code, np.nan if position == _ABSENT else position
        levels.ordering_by_feature[feature] = levels.counts[N_ORDERINGS]
        levels.counts[N_ORDERINGS] += 1
        levels.counts[N_PLACEMENTS] += n_codes
    return n_features + levels.ordering_by_feature[feature]
