"""The rows that a tree is grown on. A node owns a contiguous slice of the rows, and a split partitions that slice."""

from typing import NamedTuple, TypeAlias

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, offset
from forestkit.compiled.jit import dispatch, helper
from forestkit.compiled.processor import COMPRESS, Compress
from forestkit.compiled.vectors import (
    LANES,
    compress,
    count_of,
    lanes_below,
    load,
    select,
    store,
    whole_vectors,
)

_PADDING = 3 * LANES  # Spare items after the last row, since kernels load and store whole vectors past a node's end.

_Arrays: TypeAlias = tuple[Ints, Floats, Floats]  # Ids, weights, and the targets of one output.


class Rows(NamedTuple):
    """The rows of one tree, grouped by node.

    Each array has two halves. A split copies the node's rows to the same offsets in the other half, left child first,
    so each row is copied once. In code that works on one node, a `row` counts from the node's start, and the row's
    index in the training set is its `id`.
    """

    ids: Ints
    weights: Floats  # All positive.
    targets: Floats  # (n_outputs, 2 * half)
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


def allocate_rows(n_rows: int, n_outputs: int) -> Rows:
    half = padded(n_rows)
    return Rows(
        ids=np.zeros(2 * half, np.int32),  # Zeros, because the ids just past a node's end are read too: 0 is valid.
        weights=np.zeros(2 * half),
        targets=np.zeros(2 * half * n_outputs),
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
    """
    for output in range(output_count(parent.n_outputs)):
        source = parent.ids, parent.weights, targets_of(parent, output)
        destination = children.ids, children.weights, targets_of(children, output)
        _move(source, destination, n, keys, cut, n_left, output == 0)


def _move_rows(
    source: _Arrays, destination: _Arrays, n: int, keys: Ints, cut: int, n_left: int, is_first_output: bool
) -> None:
    """Partition one row at a time, for processors on which `compress` is slow."""
    ids, weights, targets = source
    new_ids, new_weights, new_targets = destination
    left, right = 0, n_left
    for row in range(n):
        goes_left = keys[row] <= cut
        new_row = select(goes_left, left, right)
        new_ids[new_row] = ids[row]
        new_weights[new_row] = weights[row]
        new_targets[new_row] = targets[row]
        left += goes_left
        right += 1 - goes_left


def _move_vectors(
    source: _Arrays, destination: _Arrays, n: int, keys: Ints, cut: int, n_left: int, is_first_output: bool
) -> None:
    """Partition a vector of rows at a time, in one pass for each side. Ids and weights move with the first output."""
    ids, weights, targets = source
    new_ids, new_weights, new_targets = destination
    # The last store overwrites up to a vector of another node's rows, so save those rows and restore them at the end.
    next_ids = load(new_ids, n)
    next_weights = load(new_weights, n)
    next_targets = load(new_targets, n)
    new_row = 0
    for is_right in range(2):
        for start in range(0, n, LANES):
            block = load(keys, start)
            moves = lanes_below(start, n) & ((block > cut) if is_right else (block <= cut))
            if is_first_output:
                store(new_ids, new_row, compress(load(ids, start), moves))
                store(new_weights, new_row, compress(load(weights, start), moves))
            store(new_targets, new_row, compress(load(targets, start), moves))
            new_row += count_of(moves)
    store(new_ids, n, next_ids)
    store(new_weights, n, next_weights)
    store(new_targets, n, next_targets)


_move = helper(_move_rows if COMPRESS == Compress.AVOID else _move_vectors)
