"""The best cuts so far, one in each lane, so that comparing more cuts takes no branch.

A cut is identified by its tag (see `make_tags`). Gains within rounding of each other are tied, and the lower tag wins,
so the result does not depend on the order in which a search meets the cuts.
"""

from typing import NamedTuple

import numpy as np

from forestkit.compiled.jit import helper
from forestkit.compiled.vectors import Vector, convert, highest, lowest, select, splat
from forestkit.tree.criteria.protocol import EPSILON, NodeStats

_CUT_BITS = 32  # The low bits of a tag, which hold the cut. Keys are int32.
_NO_GAIN = -1e300  # Finite, so that an allowance can be subtracted from it. Cuts that are not allowed gain -inf.
_NO_TAG = np.iinfo(np.int64).max  # Loses every tie.

# These set the width of a tie. Too narrow, and the order of additions picks the split; too wide, and a worse cut wins.
_ROUNDINGS_PER_ROW = 4  # Relative to the gain: the error of a sum grows with its number of terms.
_MAX_ROUNDED_ROWS = 4096  # Ties widen no further: a larger node is summed in parts, and its cuts' gains lie closer.
_CANCELLATION_ROUNDINGS = 1024  # Relative to `node.magnitude`: the error that is left when large terms cancel.


class BestCuts(NamedTuple):
    gains: Vector  # _NO_GAIN in a lane that has had no allowed cut.
    tags: Vector


@helper
def make_tags(draw: int, missing_left: int, cuts: Vector) -> Vector:
    """Pack what identifies each cut into one int64. From high bits to low: draw, `missing_left` (1 bit), cut.

    So a tie goes to the feature that was drawn first, then to missing values on the right, then to the lowest cut.
    """
    return convert(cuts, np.int64) + ((2 * draw + missing_left) << _CUT_BITS)


@helper
def unpack_tag(tag: int) -> tuple[int, int, int]:
    """The draw, `missing_left` and the cut that `make_tags` packed."""
    return tag >> (_CUT_BITS + 1), (tag >> _CUT_BITS) & 1, tag & ((1 << _CUT_BITS) - 1)


@helper
def no_cuts() -> BestCuts:
    return BestCuts(splat(_NO_GAIN), splat(_NO_TAG))


@helper
def with_rounding(node: NodeStats, gains: Vector) -> Vector:
    """The gains plus an allowance for their rounding errors: an upper bound on the exact gains."""
    return gains * (1 + _relative_error(node)) + _absolute_error(node)


@helper
def _relative_error(node: NodeStats) -> float:
    return _ROUNDINGS_PER_ROW * EPSILON * min(node.n, _MAX_ROUNDED_ROWS)


@helper
def _absolute_error(node: NodeStats) -> float:
    return _CANCELLATION_ROUNDINGS * EPSILON * node.magnitude


@helper
def update_best(best_cuts: BestCuts, node: NodeStats, gains: Vector, tags: Vector) -> BestCuts:
    """In each lane, the better of the best cut so far and the new cut."""
    # A lower tag needs only to tie, and a higher one to be clearly better. Each comparison feeds a `select` directly:
    # without mask registers, combining two masks would take more steps than all the rest.
    allowance = best_cuts.gains * _relative_error(node) + _absolute_error(node)
    wins = gains > best_cuts.gains + select(tags < best_cuts.tags, 0.0 - allowance, allowance)
    return BestCuts(select(wins, gains, best_cuts.gains), select(wins, tags, best_cuts.tags))


@helper
def best_of(best_cuts: BestCuts, node: NodeStats) -> tuple[float, int]:
    """The best gain, which is _NO_GAIN if no cut was allowed, and the lowest tag among the cuts tied for it."""
    gain = highest(best_cuts.gains)
    return gain, lowest(select(with_rounding(node, best_cuts.gains) >= gain, best_cuts.tags, _NO_TAG))
