"""The best cuts so far, one in each lane, so that offering more takes no branch.

Gains within rounding of each other are tied, and the lower tag wins. A tag is the candidate's number and then the
cut's key, so the result does not depend on the order in which a search meets the cuts.
"""

from typing import NamedTuple

import numpy as np

from forestkit.compiled.jit import helper
from forestkit.compiled.vectors import Vector, highest, lowest, select, splat
from forestkit.tree.criteria.protocol import EPSILON, NodeStats

_NO_TAG = np.iinfo(np.int64).max
_MAX_ROUNDINGS = 4096  # A larger node is summed in many parts, and its neighbouring cuts differ by less and less.


class BestCuts(NamedTuple):
    gains: Vector
    tags: Vector


@helper
def no_cuts() -> BestCuts:
    return BestCuts(splat(-np.inf), splat(_NO_TAG))


@helper
def with_rounding(node: NodeStats, gains: Vector) -> Vector:
    """The most that these gains could be: a sum of n terms is off by up to n roundings, and terms cancel."""
    return gains * (1 + 4 * EPSILON * min(node.n, _MAX_ROUNDINGS)) + 1024 * EPSILON * node.magnitude


@helper
def update_best(best_cuts: BestCuts, node: NodeStats, gains: Vector, tags: Vector) -> BestCuts:
    tied = with_rounding(node, gains) >= best_cuts.gains
    wins = (gains > with_rounding(node, best_cuts.gains)) | (tied & (tags < best_cuts.tags))
    return BestCuts(select(wins, gains, best_cuts.gains), select(wins, tags, best_cuts.tags))


@helper
def best_of(best_cuts: BestCuts, node: NodeStats) -> tuple[float, int]:
    """The best gain, which is -inf if no cut was allowed, and the first tag that reaches it."""
    gain = highest(best_cuts.gains)
    return gain, lowest(select(with_rounding(node, best_cuts.gains) >= gain, best_cuts.tags, _NO_TAG))
