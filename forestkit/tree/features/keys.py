"""A node's keys for one feature: the integers that a search compares, one for each row.

Keys start as the rows' ranks. `categories.py` replaces them by positions in a category order, and
`random_thresholds.py` by the side of a threshold. A cut is a key: the rows with that key or a lower one go left.
"""

from typing import NamedTuple

import numpy as np

from forestkit.compiled.buffers import Ints, Records, offset
from forestkit.compiled.jit import as_int, helper
from forestkit.compiled.sorting import make_item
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
        low, high = select(inside, min(low, block), low), select(inside, max(high, block), high)
    return KeyRange(n, as_int(lowest(low)), as_int(highest(high)))


@helper
def key_range_of(keys: Ints, n: int, ignored: int) -> KeyRange:
    """The range of the first `n` keys, leaving out the keys that equal `ignored`."""
    low, high = splat(NO_KEY), splat(np.int32(0))
    for start in range(0, n, LANES):
        block = load(keys, start)
        is_included = lanes_below(start, n) & (block != ignored)
        low, high = select(is_included, min(low, block), low), select(is_included, max(high, block), high)
    return KeyRange(n, as_int(lowest(low)), as_int(highest(high)))


@helper
def move_missing(keys: Ints, present: KeyRange, old_key: int, to_left: int) -> KeyRange:
    """Change the missing values' key from `old_key` to one just below, or just above, the range `present`.

    Returns the range that includes the new key.
    """
    new_key = present.low - 1 if to_left else present.high + 1
    for start in range(0, present.n_keys, LANES):
        block = load(keys, start)
        store(keys, start, select(block == old_key, new_key, block))
    return KeyRange(present.n_keys, min(present.low, new_key), max(present.high, new_key))


@helper
def around_cut(keys: Ints, ids: Ints, n: int, cut: int) -> tuple[int, int, int]:
    """The number of rows that go left, and the nearest row on the left and on the right of the cut.

    Each nearest row is packed as `make_item(key, id)`.
    """
    n_left = splat(np.int32(0))
    lower = splat(0)
    upper = splat(make_item(as_int(NO_KEY), 0))
    for start in range(0, n, LANES):
        block = load(keys, start)
        inside = lanes_below(start, n)
        items = make_item(block, load(ids, start))
        left = inside & (block <= cut)
        n_left = select(left, n_left + 1, n_left)
        lower = select(left, max(lower, items), lower)
        upper = select(inside & (block > cut), min(upper, items), upper)
    return as_int(total(n_left)), highest(lower), lowest(upper)
