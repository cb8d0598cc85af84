"""What the grower asks of a criterion, which is a NamedTuple of working arrays with these functions as methods.

A node's loss is its impurity times its weight, and a cut's gain is the loss that it removes. A criterion gives
gains from `LeftSums`, or from a sweep over sorted rows, or both. Every criterion has these fields:

- `weights`: the node's weights, followed by zeros;
- `totals`: the sum of each channel over the node;
- `n_outputs`: None for one.

Python calls three more methods: `allocate(targets)`; `max_channels()`, the most that any `LeftSums` of it will have;
and `may_sweep()`, whether `prefers_sweep` can hold for any node.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, offset
from forestkit.compiled.jit import generic, helper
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
    return False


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
