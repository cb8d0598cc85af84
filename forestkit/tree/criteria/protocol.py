"""What the grower asks of a criterion, which is a NamedTuple of working arrays with the functions below as methods.

A node's loss is its impurity times its weight, and a cut's gain is the loss that the cut removes. A criterion computes
gains from `LeftSums`, or by a sweep over sorted rows, or in both ways. The lists above `check_criterion` say which
methods each way needs.

Gains are computed for `LANES` cuts at a time: a function that takes `LeftSums` and returns a `Vector` reads the first
`LANES` columns, and has one result in each lane.
"""

from typing import Any, NamedTuple

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, offset
from forestkit.compiled.jit import generic, helper, optional
from forestkit.compiled.vectors import LANES, Vector, convert, load, store, unzip
from forestkit.tree.rows import Rows

type Criterion = Any

EPSILON = float(np.finfo(np.float64).eps)

ROW_COUNT = 0  # The channel in which a search counts rows.
FIRST_CHANNEL = 1  # The channels from here on belong to the criterion.


class NodeStats(NamedTuple):
    """What `summarize` finds out about a node."""

    n: int  # The number of distinct rows.
    weight: float
    loss: float
    is_pure: bool
    magnitude: float  # The size of the terms from which gains are computed, which sets the size of rounding errors.
    n_channels: int  # The channels of this node's `LeftSums`, including ROW_COUNT.


class LeftSums(NamedTuple):
    """A table with a column for each cut and a row for each channel.

    A channel is one quantity, such as a class's weight, summed over the rows on the left of the cut.
    """

    cells: Floats | Ints  # (n_channels, stride), of the same type as the criterion's `weights`.
    stride: int


@helper
def from_column(sums: LeftSums, column: int) -> LeftSums:
    """A view of `sums` that starts at `column`."""
    return LeftSums(offset(sums.cells, column), sums.stride)


@helper
def channel_of(sums: LeftSums, channel: int) -> Vector:
    """One channel's sums in the first `LANES` columns, as floats."""
    return convert(load(sums.cells, channel * sums.stride), np.float64)


@helper
def store_pairs(pairs: Floats | Ints, sums: LeftSums, channel: int) -> None:
    """Move a pair of numbers for each column to a channel and the next, and leave zeros in their place."""
    for column in range(0, sums.stride, LANES):
        firsts, seconds = unzip(load(pairs, 2 * column), load(pairs, 2 * column + LANES))
        store(sums.cells, channel * sums.stride + column, firsts)
        store(sums.cells, (channel + 1) * sums.stride + column, seconds)
        store(pairs, 2 * column, 0)
        store(pairs, 2 * column + LANES, 0)


@helper
def right_weight_of(node: NodeStats, left_weight: Vector) -> Vector:
    """The weight on the right of each cut, kept above zero in spite of rounding because gains divide by it."""
    return max(node.weight - left_weight, node.weight * EPSILON)


# weights: the weights of the node's rows, followed by a zero.
# totals: each channel's sum over the whole node.
# n_outputs: as in `Rows`, None for one output.
# allocate(targets, max_rows): a class method that makes the working arrays, for nodes of up to `max_rows` rows.
_ALWAYS_NEEDED = "weights", "totals", "n_outputs", "allocate", "summarize", "add_row"
# `max_channels()` is called from Python, and returns an upper bound on any node's `n_channels`.
_NEEDED_FOR_SUMS = (
    "cut_gains",
    "gain_bounds",
    "fill_histogram",
    "sum_lanes",
    "sum_one_cut",
    "left_weights",
    "side_values",
    "max_channels",
)
_NEEDED_FOR_SWEEP = "start_sweep", "sweep_row", "swept_side"
# `may_sweep()` is called from Python, and says whether `prefers_sweep` can hold for any node.
_NEEDED_FOR_BOTH = "prefers_sweep", "may_sweep"


def check_criterion(criterion: type) -> None:
    """Raise TypeError if a criterion lacks a method. Otherwise the searches that need it would be silently skipped."""
    has_sums = any(hasattr(criterion, name) for name in _NEEDED_FOR_SUMS)
    has_sweep = any(hasattr(criterion, name) for name in _NEEDED_FOR_SWEEP)
    needed = list(_ALWAYS_NEEDED)
    if hasattr(criterion, "abstract_methods"):  # What a base class leaves to its subclasses.
        needed += criterion.abstract_methods()
    if has_sums:
        needed += _NEEDED_FOR_SUMS
    if has_sweep or not has_sums:
        needed += _NEEDED_FOR_SWEEP
    if has_sweep and has_sums:
        needed += _NEEDED_FOR_BOTH
    if absent := [name for name in needed if not hasattr(criterion, name)]:
        raise TypeError(f"The criterion {criterion.__name__} lacks {', '.join(absent)}. See criteria/protocol.py.")


def workspace_needs(criterion: Criterion) -> tuple[int, bool]:
    """The maximum number of channels in the criterion's sums, and whether any node may be swept."""
    if not hasattr(criterion, "cut_gains"):
        return 0, True
    return criterion.max_channels(), hasattr(criterion, "may_sweep") and criterion.may_sweep()


@generic
def key_of(keys: Any, row: int) -> Any:
    """A row's key or, if `keys` is a `KeysByRow`, a vector of its keys for several features."""
    return keys[row]


@generic
def summarize(criterion: Criterion, rows: Rows, n: int, values: Floats) -> NodeStats:
    """Return the statistics of the node made of the first `n` rows, and write its value for each output to `values`.

    Unless the node is pure, this also fills the criterion's working arrays, which the methods below read.
    """
    raise NotImplementedError


@generic
def add_row(criterion: Criterion, sums: LeftSums, column: int, row: int) -> None:
    """Add one of the node's rows to a column. Row `node.n`, just past the last one, is allowed and adds nothing."""
    raise NotImplementedError


@generic
def fill_histogram(criterion: Criterion, node: NodeStats, columns: Ints, sums: LeftSums, workspace: Floats) -> None:
    """Set each column c of `sums` to the sums over the rows with `columns[row] == c`.

    `workspace` has two numbers for each column, which must be zero before and after the call.
    """
    raise NotImplementedError


@generic
def sum_lanes(criterion: Criterion, node: NodeStats, keys: Any, ends: Vector, sums: LeftSums) -> None:
    """For each lane i, set column i to the sums over the rows whose `key_of` is below `ends[i]`."""
    raise NotImplementedError


@generic
def sum_one_cut(criterion: Criterion, node: NodeStats, keys: Ints, end: int, sums: LeftSums) -> None:
    """Set each of the first `LANES` columns to the sums over the rows whose key is below `end`."""
    raise NotImplementedError


@generic
def cut_gains(criterion: Criterion, node: NodeStats, sums: LeftSums) -> Vector:
    """The gain of each cut, or -inf for a cut that the criterion refuses."""
    raise NotImplementedError


@generic
def gain_bounds(criterion: Criterion, node: NodeStats, before: LeftSums, after: LeftSums) -> Vector:
    """In each lane, an upper bound on the gain of any cut from the cut `before` to `after`, inclusive."""
    raise NotImplementedError


@generic
def left_weights(criterion: Criterion, node: NodeStats, sums: LeftSums) -> Vector:
    raise NotImplementedError


@generic
def side_values(criterion: Criterion, node: NodeStats, sums: LeftSums) -> tuple[Vector, Vector]:
    """What the left and the right side would predict for the first output."""
    raise NotImplementedError


@generic
def prefers_sweep(criterion: Criterion, node: NodeStats) -> bool:
    """For a criterion that has both sums and a sweep: whether the sweep is faster in this node."""
    return False


@optional(needs="cut_gains", default=False)
def _uses_sums(criterion: Criterion, node: NodeStats) -> bool:
    return not prefers_sweep(criterion, node)


@helper
def uses_sweep(criterion: Criterion, node: NodeStats) -> bool:
    """Whether the node is searched by a sweep. With a criterion that has no sums, every node is."""
    return not _uses_sums(criterion, node)


@generic
def start_sweep(criterion: Criterion, node: NodeStats) -> None:
    """Start a sweep with an empty side. The caller carries the side's state, one float that starts at 0."""
    raise NotImplementedError


@generic
def sweep_row(criterion: Criterion, node: NodeStats, output: int, row: int, state: float) -> float:
    """Add a row to the swept side, and return the side's new state."""
    raise NotImplementedError


@generic
def swept_side(criterion: Criterion, node: NodeStats, output: int, state: float, weight: float) -> tuple[float, float]:
    """The loss and the value of the side swept so far, given its state and its weight.

    The sweep relies on what holds for any impurity: the loss starts at 0, and no row lowers it.
    """
    raise NotImplementedError
