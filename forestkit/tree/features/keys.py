"""A node's keys for one feature: the integers that a search compares, one for each row.

Keys start as the rows' ranks. `categories.py` replaces them by positions in a category order, and
`random_thresholds.py` by the side of a threshold. A cut is a key: the rows with that key or a lower one go left.
"""

from typing import NamedTuple

import numpy as np

from forestkit.compiled.buffers import Ints, Records, offset
from forestkit.compiled.jit import as_int, helper
from forestkit.compiled.vectors import (
    LANES,
    Vector,
    gather_packed,
    highest,
    lanes_below,
    load,
    lowest,
    select,
    splat,
    store,
    total,
    whole_vectors,
)
from forestkit.data.ranks.arrays import DenseRanks

NO_KEY = np.int32(np.iinfo(np.int32).max)  # Above every real key.
MISSING_KEY = 0  # The rank of missing values, in a column that has any.


class KeyRange(NamedTuple):
    n_keys: int  # The node's number of rows, or fewer for a sparse column in compact form.
    low: int  # The lowest key.
    high: int  # The highest key, inclusive.


class KeysByRow(NamedTuple):
    """The keys of several features, one feature in each lane."""

    vectors: Ints  # (n_rows, LANES)

    def key_of(self, row: int) -> Vector:
        return load(self.vectors, row * LANES)


@helper
def keys_length(n: int) -> int:
    """The space that the keys of `n` rows take, with a spare vector."""
    return whole_vectors(n) + LANES


def read_dense(
    ranks: DenseRanks, lookup: None, column: Records, ids: Ints, n: int, keys: Ints, key_limit: int
) -> KeyRange:
    """`read_keys` for dense ranks."""
    packed = offset(ranks.ranks, column.start)
    step = as_int(column.step)
    mask = (1 << 8 * column.width) - 1
    low, high = splat(NO_KEY), splat(np.int32(0))
    for start in range(0, n, LANES):
        block = gather_packed(packed, ids, start, step) & mask
        inside = lanes_below(start, n)
        store(keys, start, block)
        low, high = min(low, block | select(inside, splat(np.int32(0)), NO_KEY)), max(high, select(inside, block, 0))
    return KeyRange(n, as_int(lowest(low)), as_int(highest(high)))


@helper
def key_range_of(keys: Ints, n: int, ignored: int) -> KeyRange:
    """The range of the first `n` keys, leaving out the keys that equal `ignored`."""
    low, high = splat(NO_KEY), splat(np.int32(0))
    for start in range(0, n, LANES):
        block = load(keys, start)
        is_included = lanes_below(start, n) & (block != ignored)
        low, high = min(low, select(is_included, block, NO_KEY)), max(high, select(is_included, block, 0))
    return KeyRange(n, as_int(lowest(low)), as_int(highest(high)))


@helper
def move_missing(keys: Ints, present: KeyRange, old_key: int, to_left: int) -> KeyRange:
    """Change the missing values' key from `old_key` to one just below, or just above, the range `present`.

    Returns the range that includes the new key.
    """
    new_key = present.low - 1 if to_left else present.high + 1
    for start in range(0, present.n_keys, LANES):
        block = load(keys, start)
        # A plain `select` would become a masked store, which is slow before Zen 4.
        store(keys, start, block + select(block == old_key, splat(np.int32(new_key - old_key)), 0))
    return KeyRange(present.n_keys, min(present.low, new_key), max(present.high, new_key))


@helper
def around_cut(keys: Ints, n: int, cut: int) -> tuple[int, int, int]:
    """The number of rows that go left, the highest key among them, and the lowest key among the others."""
    n_left = splat(np.int32(0))
    lower = splat(np.int32(-NO_KEY))
    upper = splat(NO_KEY)
    for start in range(0, n, LANES):
        block = select(lanes_below(start, n), load(keys, start), NO_KEY)
        goes_left = block <= cut
        n_left = select(goes_left, n_left + 1, n_left)
        lower = max(lower, select(goes_left, block, -NO_KEY))
        upper = min(upper, select(goes_left, NO_KEY, block))
    return as_int(total(n_left)), as_int(highest(lower)), as_int(lowest(upper))


@helper
def rows_with(keys: Ints, ids: Ints, n: int, lower: int, upper: int) -> tuple[int, int]:
    """The id of a row that has the key `lower`, and of one that has the key `upper`."""
    lower_ids = upper_ids = splat(np.int32(0))
    for start in range(0, n, LANES):
        block = select(lanes_below(start, n), load(keys, start), NO_KEY)
        lower_ids = select(block == lower, load(ids, start), lower_ids)
        upper_ids = select(block == upper, load(ids, start), upper_ids)
    return as_int(highest(lower_ids)), as_int(highest(upper_ids))
