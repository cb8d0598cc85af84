"""The rows that a tree is grown on. A node owns a contiguous slice of the rows, and a split partitions that slice."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from forestkit.compiled.buffers import Floats, Ints, offset
from forestkit.compiled.jit import dispatch, helper
from forestkit.compiled.masked import store_where
from forestkit.compiled.processor import COMPRESS, Compress
from forestkit.compiled.vectors import (
    LANES,
    count_of,
    lane_numbers,
    lanes_below,
    last_lane,
    load,
    running_total,
    select,
    splat,
    store,
    whole_vectors,
)

_PADDING = 3 * LANES  # Spare items after the last row, since kernels load and store whole vectors past a node's end.

type _Arrays = tuple[Ints, Floats, Floats]  # Ids, weights, and the targets of one output.


class Rows(NamedTuple):
    """The rows of one tree, grouped by node.

    Each array has two halves. A split copies the node's rows to the same offsets in the other half, left child first,
    so each row is copied once. In code that works on one node, a `row` counts from the node's start, and the row's
    index in the training set is its `id`.
    """

    ids: Ints
    weights: Floats | Ints  # All positive. These and the targets have the types that `Targets` gives.
    targets: Floats | Ints  # (n_outputs, 2 * half)
    half: int  # The length of one half.
    n_outputs: int | None  # None for one output, which lets the compiler remove the loops over outputs.


class Sample(NamedTuple):
    """The whole training set with one tree's weights. The tree is grown on the rows whose weight is positive."""

    order: Ints  # The row ids, in the order in which they enter the root.
    weights: Floats  # By row id.
    targets: Floats  # (n_outputs, n_rows)
    n_rows: int


def padded(n_rows: int) -> int:
    """The length of a working array that has an item for each of `n_rows` rows."""
    return whole_vectors(n_rows) + _PADDING


def allocate_rows(n_rows: int, n_outputs: int, weight_type: DTypeLike, target_type: DTypeLike) -> Rows:
    half = padded(n_rows)
    return Rows(
        ids=np.zeros(2 * half, np.int32),  # Zeros, because the ids just past a node's end are read too: 0 is valid.
        weights=np.zeros(2 * half, weight_type),
        targets=np.zeros(2 * half * n_outputs, target_type),
        half=half,
        n_outputs=None if n_outputs == 1 else n_outputs,
    )


def output_count(n_outputs: int | None) -> int:
    """The number of outputs. In compiled code, None becomes the constant 1."""
    return n_outputs or 1


dispatch(output_count, lambda kind: (lambda n_outputs: 1) if kind.name == "none" else (lambda n_outputs: n_outputs))


@helper
def rows_from(rows: Rows, start: int) -> Rows:
    """A view of `rows` in which the row at `start` is row 0."""
    return Rows(
        offset(rows.ids, start), offset(rows.weights, start), offset(rows.targets, start), rows.half, rows.n_outputs
    )


@helper
def targets_of(rows: Rows, output: int) -> Floats:
    return offset(rows.targets, 2 * rows.half * output)


@helper
def other_half(rows: Rows, start: int) -> int:
    """The index that corresponds to `start` in the other half: where the children of a node at `start` begin."""
    return select(start < rows.half, start + rows.half, start - rows.half)


@helper
def take_rows(rows: Rows, sample: Sample) -> int:
    """Copy the rows with positive weight into the root, in the sample's order, and return their number."""
    order, weights, targets, n_rows = sample
    n = 0
    for output in range(output_count(rows.n_outputs)):
        source = offset(targets, output * n_rows)
        taken = targets_of(rows, output)
        n = 0
        for i in range(n_rows):
            row = order[i]
            rows.ids[n] = row
            rows.weights[n] = weights[row]
            taken[n] = source[row]
            n += weights[row] > 0
    return n


@helper
def partition(parent: Rows, children: Rows, n: int, keys: Ints, cut: int, n_left: int) -> None:
    """Copy a node's `n` rows from `parent` to `children`, with the `n_left` rows whose key is at most `cut` first.

    The partition is stable. So reads by row id run forward in memory, and rows that are sorted by class stay sorted.
    Nothing is written outside the node's rows, so threads can partition different nodes at once. `keys` is used up.
    """
    for output in range(output_count(parent.n_outputs)):
        source = parent.ids, parent.weights, targets_of(parent, output)
        destination = children.ids, children.weights, targets_of(children, output)
        _move(source, destination, n, keys, cut, n_left, output == 0)


def _move_rows(
    source: _Arrays, destination: _Arrays, n: int, keys: Ints, cut: int, n_left: int, is_first_output: bool
) -> None:
    """Partition one row at a time, where `store_where` is slow. Each row's new index replaces its key."""
    ids, weights, targets = source
    new_ids, new_weights, new_targets = destination
    if is_first_output:
        lefts_before = splat(np.int32(0))
        for start in range(0, n, LANES):
            goes_left = load(keys, start) <= cut
            lefts = running_total(select(goes_left, splat(np.int32(1)), 0))
            seen = lefts_before + lefts
            store(keys, start, select(goes_left, seen - 1, lane_numbers() + (n_left + start) - seen))
            lefts_before += last_lane(lefts)
    for row in range(n):
        new_row = keys[row]
        new_ids[new_row] = ids[row]
        new_weights[new_row] = weights[row]
        new_targets[new_row] = targets[row]


def _move_vectors(
    source: _Arrays, destination: _Arrays, n: int, keys: Ints, cut: int, n_left: int, is_first_output: bool
) -> None:
    """Partition a vector of rows at a time, in one pass for each side. Ids and weights move with the first output."""
    ids, weights, targets = source
    new_ids, new_weights, new_targets = destination
    new_row = 0
    for is_right in range(2):
        for start in range(0, n, LANES):
            block = load(keys, start)
            moves = lanes_below(start, n) & ((block > cut) if is_right else (block <= cut))
            if is_first_output:
                store_where(new_ids, new_row, load(ids, start), moves)
                store_where(new_weights, new_row, load(weights, start), moves)
            store_where(new_targets, new_row, load(targets, start), moves)
            new_row += count_of(moves)


_move = helper(_move_rows if COMPRESS == Compress.AVOID else _move_vectors)
