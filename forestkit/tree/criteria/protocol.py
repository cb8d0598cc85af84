"""What the grower asks of a criterion, which is a NamedTuple of working arrays with the functions below as methods.

A node's loss is its impurity times its weight, and a cut's gain is the loss that it removes. A criterion computes
gains from `LeftSums`, or by a sweep over sorted rows, or in both ways. `check_criterion` says what each way needs.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, offset
from forestkit.compiled.jit import generic, helper, optional
from forestkit.compiled.vectors import Vector, load
from forestkit.tree.rows import Rows

Criterion: TypeAlias = Any

EPSILON = float(np.finfo(np.float64).eps)

# Channel 0 belongs to the search, and the others to the criterion.
ROW_COUNT = 0
FIRST_CHANNEL = 1


class NodeStats(NamedTuple):
    n: int
    weight: float
    loss: float
    is_pure: bool
    magnitude: float  # Of the terms from which gains are computed, and so of their rounding errors.
    n_channels: int


class LeftSums(NamedTuple):
    """A table with one column for each cut, and a row for each channel: a quantity summed over the left side."""

    cells: Floats
    stride: int


@helper
def from_column(sums: LeftSums, column: int) -> LeftSums:
    return LeftSums(offset(sums.cells, column), sums.stride)


@helper
def channel_of(sums: LeftSums, channel: int) -> Vector:
    return load(sums.cells, channel * sums.stride)


@helper
def weight_beyond(node: NodeStats, left_weight: Vector) -> Vector:
    """The weight on the right. Rounding must not make it zero, since gains divide by it."""
    return max(node.weight - left_weight, node.weight * EPSILON)


# `weights` holds the node's row weights and then zeros; `totals` each channel's sum over the node; and `n_outputs` is
# None for one output. `allocate(targets)` is a class method that makes the working arrays.
_ALWAYS_NEEDED = "weights", "totals", "n_outputs", "allocate", "summarize", "add_row"
# `max_channels()` is called from Python, and returns the most channels that any node's `LeftSums` will have.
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
    """Refuse a criterion that lacks a method: the searches that need it would be left out without a word."""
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
    """The most channels that the criterion's sums will have, and whether any node may be swept."""
    if not hasattr(criterion, "cut_gains"):
        return 0, True
    return criterion.max_channels(), hasattr(criterion, "may_sweep") and criterion.may_sweep()


@generic
def key_of(keys: Any, row: int) -> Any:
    """A row's key or, if `keys` is a `KeysByRow`, a vector of its keys for several features."""
    return keys[row]


@generic
def summarize(criterion: Criterion, rows: Rows, n: int, values: Floats) -> NodeStats:
    """Write the node's value for each output. Unless the node is pure, get ready for the calls below."""
    raise NotImplementedError


@generic
def add_row(criterion: Criterion, sums: LeftSums, column: int, row: int) -> None:
    """Add one of the node's rows to a column. The places just past the last row add nothing."""
    raise NotImplementedError


@generic
def fill_histogram(criterion: Criterion, node: NodeStats, columns: Ints, sums: LeftSums, workspace: Floats) -> None:
    """Set every column to the sums over the rows that `columns` puts there.

    `workspace` has two zeros for each column, and is left so.
    """
    raise NotImplementedError


@generic
def sum_lanes(criterion: Criterion, node: NodeStats, keys: Any, ends: Vector, sums: LeftSums) -> None:
    """Set the first columns to the sums over the rows whose `key_of` is below each end."""
    raise NotImplementedError


@generic
def sum_one_cut(criterion: Criterion, node: NodeStats, keys: Ints, end: int, sums: LeftSums) -> None:
    """Set the first columns to the sums over the rows whose key is below `end`."""
    raise NotImplementedError


@generic
def cut_gains(criterion: Criterion, node: NodeStats, sums: LeftSums) -> Vector:
    """The gains of the first columns."""
    raise NotImplementedError


@generic
def gain_bounds(criterion: Criterion, node: NodeStats, before: LeftSums, after: LeftSums) -> Vector:
    """No cut that lies between the cuts `before` and `after` gains more than this."""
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


@optional(needs="cut_gains")
def _uses_sums(criterion: Criterion, otherwise: bool, node: NodeStats) -> bool:
    return not prefers_sweep(criterion, node)


@helper
def uses_sweep(criterion: Criterion, node: NodeStats) -> bool:
    """Whether the node is searched by a sweep. With a criterion that has no sums, every node is."""
    return not _uses_sums(criterion, False, node)


@generic
def start_sweep(criterion: Criterion, node: NodeStats) -> None:
    """Begin with an empty side, whose state is 0."""
    raise NotImplementedError


@generic
def sweep_row(criterion: Criterion, node: NodeStats, output: int, row: int, state: float) -> float:
    """Add a row to the side, and return its new state."""
    raise NotImplementedError


@generic
def swept_side(criterion: Criterion, node: NodeStats, output: int, state: float, weight: float) -> tuple[float, float]:
    """The side's loss and value."""
    raise NotImplementedError
