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

from forestkit.compiled.buffers import Floats, Ints, Longs, Records, offset
from forestkit.compiled.jit import as_int, helper, optional, subroutine
from forestkit.compiled.random import random_fraction
from forestkit.compiled.sorting import POSITION_BITS, sort, sorting_workspace
from forestkit.compiled.vectors import LANES, gather, store
from forestkit.data.codes import MISSING, RARE
from forestkit.model.tree import CATEGORY_ORDER, CATEGORY_POSITION
from forestkit.tree.criteria.protocol import FIRST_CHANNEL, Criterion, LeftSums, NodeStats, add_row
from forestkit.tree.features.keys import KeyRange, key_range_of

_PRIOR_WEIGHT = 15.0  # Without a noise ratio, a forest shrinks a level's mean as if this many average rows were added.
_POWER_ITERATIONS = 10
_COPIES = 4  # Columns for each level while summing, so that an addition need not wait for the one before.
_SLOT_BITS = 24
_SCORE_SCALE = 2.0 ** (61 - _SLOT_BITS)
_WEIGHT = 0  # The channel that the criterion leaves free.
_ABSENT = -1


class Categories(NamedTuple):
    per_node: bool  # For the features without a noise ratio.
    noise_ratios: Floats  # By feature, and 0 for none.
    random_state: Longs
    first_codes: Longs  # Where each feature begins in `positions`.
    positions: Ints  # Of each code in the current order.
    order_by_feature: Ints  # Once it is stored, if the feature is ordered once.

    codes: Ints  # Those in the node, in the order in which they were met, which numbers their slots.
    slot_by_code: Ints  # _ABSENT between nodes.
    sums: Floats
    scores: Floats
    direction: Floats
    items: Longs

    category_orders: Records  # What the tree will keep.
    category_positions: Records
    counts: Longs  # Of the codes in the node, the orderings and the placements.


N_CODES, N_ORDERS, N_POSITIONS = range(3)


def allocate_categories(
    columns: np.ndarray,
    n_rows: int,
    n_channels: int,
    noise_ratios: np.ndarray,
    random_state: np.ndarray,
    per_node: bool,
) -> Categories | None:
    n_codes = np.where(columns["is_categorical"], columns["n_ranks"], 0).astype(np.int64)
    most = int(n_codes.max()) + 2
    n_all = int(n_codes.sum())
    if n_all == 0:
        return None
    return Categories(
        per_node=per_node,
        noise_ratios=noise_ratios.copy(),
        random_state=random_state,
        first_codes=np.cumsum(n_codes) - n_codes,
        positions=np.empty(n_all, np.int32),
        order_by_feature=np.empty(len(columns), np.int32),
        codes=np.empty(most, np.int32),
        slot_by_code=np.full(most, _ABSENT, np.int32),
        sums=np.empty(n_channels * most * _COPIES),
        scores=np.empty(most),
        direction=np.empty(n_channels),
        items=sorting_workspace(most),
        category_orders=np.empty(n_rows if per_node else len(columns), CATEGORY_ORDER),
        category_positions=np.empty(n_all + most + 4 * n_rows * per_node, CATEGORY_POSITION),
        counts=np.zeros(3, np.int64),
    )


@helper
def is_ordered_per_node(categories: Categories, feature: int) -> bool:
    return categories.per_node & (categories.noise_ratios[feature] == 0)


@helper
def forget_orders(categories: Categories, n_features: int) -> None:
    categories.counts[N_ORDERS] = categories.counts[N_POSITIONS] = 0
    for feature in range(n_features):
        categories.order_by_feature[feature] = _ABSENT


@optional()
def order_keys(
    categories: Categories,
    key_range: KeyRange,
    criterion: Criterion,
    node: NodeStats,
    column: Records,
    feature: int,
    keys: Ints,
) -> KeyRange:
    """Replace codes by their positions."""
    if not column.is_categorical:
        return key_range
    if is_ordered_per_node(categories, feature):
        order_levels(categories, criterion, node, feature, as_int(column.n_ranks), keys)
    positions = offset(categories.positions, categories.first_codes[feature])
    # The last vector may reach past the node's rows, where the keys are still codes of this column.
    for start in range(0, node.n, LANES):
        store(keys, start, gather(positions, keys, start))
    return key_range_of(keys, node.n, _ABSENT)


@subroutine
def order_levels(
    categories: Categories, criterion: Criterion, node: NodeStats, feature: int, n_codes: int, keys: Ints
) -> None:
    n_slots = 0
    for row in range(node.n):
        if categories.slot_by_code[keys[row]] == _ABSENT:
            categories.slot_by_code[keys[row]] = n_slots
            categories.codes[n_slots] = keys[row]
            n_slots += 1
    categories.counts[N_CODES] = n_slots

    sums = _sum_levels(categories, criterion, node, keys, n_slots)
    noise_ratio = categories.noise_ratios[feature]
    prior = noise_ratio if categories.per_node | (noise_ratio > 0) else _PRIOR_WEIGHT
    _score_levels(categories, criterion, node, sums, n_slots, prior)
    if noise_ratio > 0:
        _blur_scores(categories, sums.cells, n_slots, noise_ratio)
    _sort_levels(categories, n_slots)

    positions = offset(categories.positions, categories.first_codes[feature])
    if not is_ordered_per_node(
        categories, feature
    ):  # A level that is not in the tree's sample goes with the rare ones.
        rare = categories.slot_by_code[RARE]
        for code in range(n_codes):
            positions[code] = _ABSENT if rare == _ABSENT or code == MISSING else as_int(categories.scores[rare])
    for slot in range(n_slots):
        positions[categories.codes[slot]] = categories.scores[slot]
        categories.slot_by_code[categories.codes[slot]] = _ABSENT


@helper
def _sum_levels(categories: Categories, criterion: Criterion, node: NodeStats, keys: Ints, n_slots: int) -> LeftSums:
    """One column for each slot."""
    n_copies = _COPIES if node.n > 8 * _COPIES * n_slots else 1
    sums = LeftSums(categories.sums, n_slots * n_copies)
    for cell in range(node.n_channels * sums.stride):
        sums.cells[cell] = 0.0
    for row in range(node.n):
        column = categories.slot_by_code[keys[row]] + (row & (n_copies - 1)) * n_slots
        sums.cells[_WEIGHT * sums.stride + column] += criterion.weights[row]
        add_row(criterion, sums, column, row)
    for copy in range(1, n_copies):
        for channel in range(node.n_channels):
            cells = offset(sums.cells, channel * sums.stride)
            for slot in range(n_slots):
                cells[slot] += cells[copy * n_slots + slot]
    return sums


@helper
def _score_levels(
    categories: Categories, criterion: Criterion, node: NodeStats, sums: LeftSums, n_slots: int, prior: float
) -> None:
    """Project each level's mean, taken from the node's, on the principal component, found by power iteration."""
    weights = sums.cells
    scores = categories.scores
    direction = categories.direction
    widest = FIRST_CHANNEL
    widest_spread = -1.0
    for channel in range(FIRST_CHANNEL, node.n_channels):
        cells = offset(sums.cells, channel * sums.stride)
        mean = criterion.totals[channel] / node.weight
        spread = 0.0
        for slot in range(n_slots):
            cells[slot] -= weights[slot] * mean
            spread += cells[slot] * cells[slot] / weights[slot]
        direction[channel] = 0.0
        if spread > widest_spread:
            widest = channel
            widest_spread = spread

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
def _blur_scores(categories: Categories, weights: Floats, n_slots: int, noise_ratio: float) -> None:
    """Add to each shrunk mean an error of its posterior variance.

    If true means have the variance v, a shrunk mean of reliability r has the variance r v, and its error (1 - r) v.
    """
    squares = 0.0
    reliabilities = 0.0
    for slot in range(n_slots):
        squares += categories.scores[slot] * categories.scores[slot]
        reliabilities += weights[slot] / (weights[slot] + noise_ratio)
    for slot in range(n_slots):
        variance = squares / reliabilities * noise_ratio / (weights[slot] + noise_ratio)
        width = np.sqrt(12 * variance)  # Of a uniform error, which takes no logarithm and so is the same everywhere.
        categories.scores[slot] += width * (random_fraction(categories.random_state) - 0.5)


@helper
def _sort_levels(categories: Categories, n_slots: int) -> None:
    """Replace each level's score by its position."""
    largest = 1e-280
    for slot in range(n_slots):
        largest = max(largest, abs(categories.scores[slot]))
    for slot in range(n_slots):
        categories.items[slot] = as_int((categories.scores[slot] / largest + 1) * _SCORE_SCALE) << _SLOT_BITS | slot
    sort(categories.items, n_slots, _SLOT_BITS)
    for position in range(n_slots):
        categories.scores[categories.items[position] & ((1 << _SLOT_BITS) - 1)] = position


@optional()
def keep_order(categories: Categories, feature: int, column: Records, n_features: int) -> int:
    """The feature that a split tests. For a category this is its ordering, which is numbered after the columns."""
    if not column.is_categorical:
        return feature
    per_node = is_ordered_per_node(categories, feature)
    if per_node or categories.order_by_feature[feature] == _ABSENT:
        n_codes = categories.counts[N_CODES] if per_node else as_int(column.n_ranks)
        for slot in range(n_codes):
            categories.items[slot] = as_int(categories.codes[slot] if per_node else slot) << POSITION_BITS
        sort(categories.items, n_codes, POSITION_BITS)

        category_order = categories.category_orders[categories.counts[N_ORDERS]]
        category_order.feature = feature
        category_order.start = categories.counts[N_POSITIONS]
        category_order.size = n_codes
        for slot in range(n_codes):
            level = categories.category_positions[category_order.start + slot]
            code = categories.items[slot] >> POSITION_BITS
            position = categories.positions[categories.first_codes[feature] + code]
            level.code = code
            level.position = np.nan if position == _ABSENT else position
        categories.order_by_feature[feature] = categories.counts[N_ORDERS]
        categories.counts[N_ORDERS] += 1
        categories.counts[N_POSITIONS] += n_codes
    return n_features + categories.order_by_feature[feature]
