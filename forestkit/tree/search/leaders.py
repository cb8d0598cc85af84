"""The best cuts so far, one in each lane, so that offering more takes no branch.

Gains within rounding of each other are tied, and the lower tag wins. A tag is the candidate's number and then the
cut's key, so the result does not depend on the order in which a search meets the cuts.
"""

from typing import NamedTuple

import numpy as np

from forestkit.compiled.jit import helper
from forestkit.compiled.vectors import Vector, highest, lowest, select, splat
from forestkit.tree.criteria.protocol import EPSILON, Summary

_NO_TAG = np.iinfo(np.int64).max
_MOST_ROUNDINGS = 4096  # A larger node is summed in many parts, and its neighbouring cuts differ by less and less.


class Leaders(NamedTuple):
    gains: Vector
    tags: Vector


@helper
def no_leaders() -> Leaders:
    return Leaders(splat(-np.inf), splat(_NO_TAG))


@helper
def with_rounding(node: Summary, gains: Vector) -> Vector:
    """The most that these gains could be: a sum of n terms is off by up to n roundings, and terms cancel."""
    return gains * (1 + 4 * EPSILON * min(node.n, _MOST_ROUNDINGS)) + 1024 * EPSILON * node.magnitude


@helper
def offer(leaders: Leaders, node: Summary, gains: Vector, tags: Vector) -> Leaders:
    tied = with_rounding(node, gains) >= leaders.gains
    wins = (gains > with_rounding(node, leaders.gains)) | (tied & (tags < leaders.tags))
    return Leaders(select(wins, gains, leaders.gains), select(wins, tags, leaders.tags))


@helper
def best_of(leaders: Leaders, node: Summary) -> tuple[float, int]:
    """The best gain, which is -inf if no cut was allowed, and the first tag that reaches it."""
    gain = highest(leaders.gains)
    return gain, lowest(select(with_rounding(node, leaders.gains) >= gain, leaders.tags, _NO_TAG))
