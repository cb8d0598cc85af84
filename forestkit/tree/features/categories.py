"""Categories. Once its levels are in order, a category splits like any ranked column.

Levels are ordered by their mean targets. For two classes and for squared error, CART's best subset is a cut in that
order (Breiman et al., 1984). For more classes or outputs the order follows the first principal component of the means
(Coppersmith, Hong and Hosking, 1999). A single tree orders the levels in each node, and a forest's tree once, at its
root.

The means of small levels are mostly noise, so a split in the order of those means would look better than it is. A
column with a noise ratio is therefore ordered once in any tree, by a random draw from what each
level's true mean could be. That gives the order of the means if the signal is strong, and a random order if it is weak.
"""

from typing import Any, NamedTuple

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, Longs, Records, offset
from forestkit.compiled.jit import as_int, helper, optional, subroutine
from forestkit.compiled.random import random_fraction
from forestkit.compiled.sorting import PAYLOAD_BITS, item_key, make_item, sort, sorting_workspace
from forestkit.compiled.vectors import LANES, gather, store
from forestkit.data.columns.codes import MISSING, RARE
from forestkit.model.trees.tree import CATEGORY_ORDER, CATEGORY_POSITION, copy_records
from forestkit.tree.criteria.protocol import FIRST_CHANNEL, ROW_COUNT, Criterion, LeftSums, NodeStats, add_row
from forestkit.tree.features.keys import KeyRange, key_range_of

# Without a noise ratio, a forest shrinks a level's mean toward the root's as if this many average rows were added.
# More keeps small levels away from the ends of the order, where one cut would isolate their noise.
_PRIOR_WEIGHT = 15.0
_POWER_ITERATIONS = 10  # More would find the principal component more precisely, at two passes over the sums each.
_JITTER = 0.5  # The width of the noise on a forest's principal component, as a fraction of its largest loading.
_COPIES = 4  # Columns for each level while summing, so that an addition need not wait for the one before.
_MIN_ROWS_PER_COPY = 8  # With no more rows than this for each column, clearing and merging copies does not pay.
_SLOT_BITS = 24  # Levels are sorted as integers, with the score above this many bits for the slot.
_SCORE_SCALE = 2.0 ** (61 - _SLOT_BITS)  # Makes a score in [0, 2] an integer that fits above the slot in an int64.
_TINY_SCORE = 1e-280  # Avoids a division by zero if every score is zero.
_INITIAL_POSITIONS_PER_ROW = 4  # A first guess for a tree that orders per node. `Worker` doubles the array if needed.
_WEIGHT = ROW_COUNT  # Levels' weights are summed in the one channel that the criterion does not write.
_ABSENT = -1  # No slot, no position or no stored order.

_COUNTS = np.dtype(
    [
        ("n_levels", "i8"),  # Entries of `codes` in use: the levels that `order_levels` last met.
        ("n_orders", "i8"),  # Entries of `category_orders` in use.
        ("n_positions", "i8"),  # Entries of `category_positions` in use.
    ]
)


class Categories(NamedTuple):
    """The current order of each categorical feature, the scratch arrays for ordering, and the tree's stored orders."""

    per_node: bool  # Whether the features without a noise ratio are ordered again in each node.
    noise_ratios: Floats  # By feature, and 0 for none.
    random_state: Longs
    first_codes: Longs  # By feature: where its codes begin in `positions`.
    positions: Ints  # By code of each feature: the level's position in the current order, or _ABSENT.
    order_by_feature: Ints  # The index of the feature's latest entry in `category_orders`, or _ABSENT.

    # Scratch for `order_levels`. Each level in the node gets a slot, numbered in the order of first appearance.
    codes: Ints  # By slot.
    slot_by_code: Ints  # All _ABSENT between calls.
    sums: Floats  # The cells of a `LeftSums` with a column for each slot and copy.
    scores: Floats  # By slot: the value by which levels are sorted, and then the level's position.
    direction: Floats  # By channel: the principal component.
    items: Longs  # For sorting.

    category_orders: Records  # As in `Tree`: the orders that the tree's splits test.
    category_positions: Records  # As in `Tree`.
    counts: Records  # One _COUNTS record, in an array so that kernels can change it.


def allocate_categories(
    columns: np.ndarray,
    n_rows: int,
    n_channels: int,
    noise_ratios: np.ndarray,
    random_state: np.ndarray,
    per_node: bool,
) -> Categories | None:
    """The working arrays, or None if no column is categorical."""
    n_codes = np.where(columns["is_categorical"], columns["n_ranks"], 0).astype(np.int64)
    max_codes = int(n_codes.max()) + 2  # With the spares, RARE is a valid index however few codes there are.
    n_all = int(n_codes.sum())
    if n_all == 0:
        return None
    n_node_positions = _INITIAL_POSITIONS_PER_ROW * n_rows if per_node else 0
    return Categories(
        per_node=per_node,
        noise_ratios=noise_ratios.copy(),
        random_state=random_state,
        first_codes=np.cumsum(n_codes) - n_codes,
        positions=np.empty(n_all, np.int32),
        order_by_feature=np.empty(len(columns), np.int32),
        codes=np.empty(max_codes, np.int32),
        slot_by_code=np.full(max_codes, _ABSENT, np.int32),
        sums=np.empty(n_channels * max_codes * _COPIES),
        scores=np.empty(max_codes),
        direction=np.empty(n_channels),
        items=sorting_workspace(max_codes),
        category_orders=np.empty(n_rows if per_node else len(columns), CATEGORY_ORDER),
        category_positions=np.empty(n_all + max_codes + n_node_positions, CATEGORY_POSITION),
        counts=np.zeros(1, _COUNTS),
    )


def stored_orders(categories: Categories) -> tuple[np.ndarray, np.ndarray]:
    """Copies of the `category_orders` and `category_positions` of the tree that was just grown."""
    _, n_orders, n_positions = categories.counts[0].tolist()
    return copy_records(categories.category_orders[:n_orders]), copy_records(
        categories.category_positions[:n_positions]
    )


@optional(default=True)
def has_capacity(categories: Categories, max_positions: int) -> bool:
    """Whether one more category order is sure to fit. `max_positions` is from `position_capacity`."""
    return categories.counts[0].n_positions <= max_positions


def with_capacity(categories: Categories) -> Categories:
    """The same categories if one more order is sure to fit, or else a copy with twice the space for positions."""
    if categories.counts["n_positions"][0] <= position_capacity(categories):
        return categories
    return categories._replace(category_positions=np.tile(categories.category_positions, 2))


def position_capacity(categories: Categories) -> int:
    """The most positions that may be stored so that the largest possible order still fits behind them."""
    return len(categories.category_positions) - len(categories.codes)


@helper
def is_ordered_per_node(categories: Categories, feature: Any) -> Any:
    return categories.per_node & (categories.noise_ratios[feature] == 0)


def forget_orders(categories: Categories) -> None:
    """Drop the stored orders of the previous tree."""
    categories.counts[0] = 0, 0, 0
    categories.order_by_feature[:] = _ABSENT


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
    """Replace a categorical feature's keys, which are codes, by their positions, and return the keys' new range."""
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
    """Order the levels that occur in `keys`, and write the result to the feature's part of `categories.positions`."""
    n_slots = 0
    for row in range(node.n):
        if categories.slot_by_code[keys[row]] == _ABSENT:
            categories.slot_by_code[keys[row]] = n_slots
            categories.codes[n_slots] = keys[row]
            n_slots += 1
    sums = _sum_levels(categories, criterion, node, keys, n_slots)
    order_slots(categories, criterion, node, feature, n_codes, sums, n_slots)


@helper
def order_slots(
    categories: Categories,
    criterion: Criterion,
    node: NodeStats,
    feature: int,
    n_codes: int,
    sums: LeftSums,
    n_slots: int,
) -> None:
    """`order_levels`, once each level has its slot and its sums."""
    categories.counts[0].n_levels = n_slots
    noise_ratio = categories.noise_ratios[feature]
    default_prior = 0.0 if categories.per_node else _PRIOR_WEIGHT  # A single tree keeps CART's plain means.
    prior = noise_ratio if noise_ratio > 0 else default_prior
    _score_levels(categories, criterion, node, sums, n_slots, prior)
    if noise_ratio > 0:
        _perturb_scores(categories, sums.cells, n_slots, noise_ratio)
    _sort_levels(categories, n_slots)

    positions = offset(categories.positions, categories.first_codes[feature])
    if not is_ordered_per_node(categories, feature):
        # A level that is not in the tree's sample gets the position of the pooled rare levels, if they have one.
        rare = categories.slot_by_code[RARE]
        for code in range(n_codes):
            positions[code] = _ABSENT if rare == _ABSENT or code == MISSING else as_int(categories.scores[rare])
    for slot in range(n_slots):
        positions[categories.codes[slot]] = categories.scores[slot]
        categories.slot_by_code[categories.codes[slot]] = _ABSENT


@helper
def _sum_levels(categories: Categories, criterion: Criterion, node: NodeStats, keys: Ints, n_slots: int) -> LeftSums:
    """Sum the node's rows by level. Column s of the result belongs to slot s."""
    n_copies = _COPIES if node.n > _MIN_ROWS_PER_COPY * _COPIES * n_slots else 1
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
    """Score each level: its mean minus the node's mean, projected on the first principal component.

    `prior` is a weight that shrinks the scores toward zero. The component is found by power iteration, starting from
    the channel that varies most between levels.
    """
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

    # With two channels (two classes, or a weight and a residual) the means lie on a line, and the second orders them.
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
        if remaining == 1 and not categories.per_node:
            _jitter_direction(categories, node.n_channels)


@helper
def _jitter_direction(categories: Categories, n_channels: int) -> None:
    """Give each class a place of its own. Of many classes, the principal component sets only a few apart."""
    largest = 0.0
    for channel in range(FIRST_CHANNEL, n_channels):
        largest = max(largest, abs(categories.direction[channel]))
    for channel in range(FIRST_CHANNEL, n_channels):
        categories.direction[channel] += _JITTER * largest * (random_fraction(categories.random_state) - 0.5)


@helper
def _perturb_scores(categories: Categories, weights: Floats, n_slots: int, noise_ratio: float) -> None:
    """Add to each score, a shrunk mean, a random error with that mean's posterior variance.

    If the true means have variance v, a shrunk mean of reliability r has variance r v, and its error (1 - r) v. The
    farthest level is left out of v and of the centre, since one wild target would drown the order of all the others.
    """
    scores = categories.scores
    farthest = 0
    for slot in range(n_slots):
        farthest = slot if abs(scores[slot]) > abs(scores[farthest]) else farthest
    total = 0.0
    reliabilities = _TINY_SCORE
    for slot in range(n_slots):
        if slot != farthest:
            total += scores[slot]
            reliabilities += weights[slot] / (weights[slot] + noise_ratio)
    squares = 0.0
    for slot in range(n_slots):
        scores[slot] -= total / reliabilities * weights[slot] / (weights[slot] + noise_ratio)
        squares += 0.0 if slot == farthest else scores[slot] * scores[slot]
    for slot in range(n_slots):
        variance = squares / reliabilities * noise_ratio / (weights[slot] + noise_ratio)
        # A uniform error has variance width^2 / 12. Unlike a normal one it needs no logarithm, so platforms agree.
        width = np.sqrt(12 * variance)
        scores[slot] += width * (random_fraction(categories.random_state) - 0.5)


@helper
def _sort_levels(categories: Categories, n_slots: int) -> None:
    """Replace each level's score by its position."""
    largest = _TINY_SCORE
    for slot in range(n_slots):
        largest = max(largest, abs(categories.scores[slot]))
    for slot in range(n_slots):
        categories.items[slot] = as_int((categories.scores[slot] / largest + 1) * _SCORE_SCALE) << _SLOT_BITS | slot
    sort(categories.items, n_slots, _SLOT_BITS)
    for position in range(n_slots):
        categories.scores[categories.items[position] & ((1 << _SLOT_BITS) - 1)] = position


@optional()
def store_order(categories: Categories, feature: int, column: Records, n_features: int) -> int:
    """Return the feature number that a split on this column tests, storing the column's order if it is a category.

    A numeric column is tested as itself, and stored order i as feature `n_features + i`. A feature that is ordered once
    is stored once. For a feature that is ordered per node, the last call of `order_levels` must have been for it.
    """
    if not column.is_categorical:
        return feature
    counts = categories.counts[0]
    per_node = is_ordered_per_node(categories, feature)
    if per_node or categories.order_by_feature[feature] == _ABSENT:
        n_codes = counts.n_levels if per_node else as_int(column.n_ranks)
        for slot in range(n_codes):
            categories.items[slot] = make_item(as_int(categories.codes[slot] if per_node else slot), 0)
        sort(categories.items, n_codes, PAYLOAD_BITS)

        category_order = categories.category_orders[counts.n_orders]
        category_order.feature = feature
        category_order.start = counts.n_positions
        category_order.size = n_codes
        for slot in range(n_codes):
            level = categories.category_positions[category_order.start + slot]
            code = item_key(categories.items[slot])
            position = categories.positions[categories.first_codes[feature] + code]
            level.code = code
            level.position = np.nan if position == _ABSENT else position
        categories.order_by_feature[feature] = counts.n_orders
        counts.n_orders += 1
        counts.n_positions += n_codes
    return n_features + categories.order_by_feature[feature]
