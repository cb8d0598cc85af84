"""The rows that a tree is grown on. A node is a stretch of them, and splitting it moves them to its children's."""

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

_Arrays: TypeAlias = tuple[Ints, Floats, Floats]  # Ids, weights, and the targets of one output.


class Rows(NamedTuple):
    """Each array has two halves. A node's children lie in the other half, so that a split copies each row once."""

    ids: Ints
    weights: Floats
    targets: Floats  # Both halves of one output, then those of the next.
    half: int
    n_outputs: int | None  # None for one, which lets the compiler remove the loops over outputs.


class Sample(NamedTuple):
    """All the rows of the table, of which a tree takes those with weight."""

    order: Ints
    weights: Floats
    targets: Floats  # Outputs by rows.
    n_rows: int


def padded(n_rows: int) -> int:
    """The length of a working array for `n_rows`: kernels read and write whole vectors, and one beyond."""
    return whole_vectors(n_rows) + 3 * LANES


def allocate_rows(n_rows: int, n_outputs: int) -> Rows:
    half = padded(n_rows)
    # Zeros, because the ids just past a node's end are read too, and must be those of real rows.
    arrays = np.zeros(2 * half, np.int32), np.zeros(2 * half), np.zeros(2 * half * n_outputs)
    return Rows(*arrays, half, None if n_outputs == 1 else n_outputs)


def output_count(n_outputs: int | None) -> int:
    return n_outputs or 1


dispatch(output_count, lambda kind: (lambda n_outputs: 1) if kind.name == "none" else (lambda n_outputs: n_outputs))


@helper
def rows_from(rows: Rows, start: int) -> Rows:
    return Rows(
        offset(rows.ids, start), offset(rows.weights, start), offset(rows.targets, start), rows.half, rows.n_outputs
    )


@helper
def targets_of(rows: Rows, output: int) -> Floats:
    return offset(rows.targets, 2 * rows.half * output)


@helper
def other_half(rows: Rows, start: int) -> int:
    return select(start < rows.half, start + rows.half, start - rows.half)


@helper
def take_rows(rows: Rows, sample: Sample) -> int:
    """Fill the root, in the sample's order. Returns the number of its rows."""
    order, weights, targets, n_rows = sample
    n = 0
    for output in range(output_count(rows.n_outputs)):
        source = offset(targets, output * n_rows)
        taken = targets_of(rows, output)
        n = 0
        for place in range(n_rows):
            row = order[place]
            rows.ids[n] = row
            rows.weights[n] = weights[row]
            taken[n] = source[row]
            n += weights[row] > 0
    return n


@helper
def partition(parent: Rows, children: Rows, n: int, keys: Ints, cut: int, n_left: int) -> None:
    """Rows with a key up to `cut` go first. The order within each side stays, so that reads run forward in memory."""
    for output in range(output_count(parent.n_outputs)):
        source = parent.ids, parent.weights, targets_of(parent, output)
        target = children.ids, children.weights, targets_of(children, output)
        _move(source, target, n, keys, cut, n_left, output == 0)


def _move_rows(source: _Arrays, target: _Arrays, n: int, keys: Ints, cut: int, n_left: int, moves_all: bool) -> None:
    ids, weights, targets = source
    new_ids, new_weights, new_targets = target
    left, right = 0, n_left
    for row in range(n):
        goes_left = keys[row] <= cut
        place = select(goes_left, left, right)
        new_ids[place] = ids[row]
        new_weights[place] = weights[row]
        new_targets[place] = targets[row]
        left += goes_left
        right += 1 - goes_left


def _move_vectors(source: _Arrays, target: _Arrays, n: int, keys: Ints, cut: int, n_left: int, moves_all: bool) -> None:
    ids, weights, targets = source
    new_ids, new_weights, new_targets = target
    # The last vector reaches past the node's rows, so what lies there is put back.
    next_ids = load(new_ids, n)
    next_weights = load(new_weights, n)
    next_targets = load(new_targets, n)
    place = 0
    for is_right in range(2):
        for start in range(0, n, LANES):
            block = load(keys, start)
            moves = lanes_below(start, n) & ((block > cut) if is_right else (block <= cut))
            if moves_all:
                store(new_ids, place, compress(load(ids, start), moves))
                store(new_weights, place, compress(load(weights, start), moves))
            store(new_targets, place, compress(load(targets, start), moves))
            place += count_of(moves)
    store(new_ids, n, next_ids)
    store(new_weights, n, next_weights)
    store(new_targets, n, next_targets)


_move = helper(_move_rows if COMPRESS == Compress.AVOID else _move_vectors)
