"""Splits above an isolation tree's root, for values that its sample gave it no way to split on.

A tree cannot split a column that is constant in its sample, nor cut off a level that is rarer than any there, and in a
nearly constant column it cannot tell 500 from the odd 1. A fence sends such values to a leaf with a path of length 0,
and adds nothing to the paths of other rows.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from forestkit.data.matrix.blocks import Matrix
from forestkit.data.matrix.parts import dense, sample_rows
from forestkit.model.trees.nodes import LEAF, NODE, make_test
from forestkit.model.trees.tree import Tree

_CHANCE = 0.75  # That a tree fences a column. The other trees still tell how odd the rest of the row is.
_MAX_COLUMNS = 32  # For one tree, since every row has to pass their fences.
# One tree's fences on numbers stop at most this share of the training rows. In a wide and sparse table, nearly every
# row has a rare value in some column.
_MAX_STOPPED = 0.01
_ROWS_TO_PROBE = 2048
_ROWS_TO_SORT = 48
_RANGES_AWAY = 10  # The fences of a nearly constant column stand so many times its range from its values.
_ROUNDING = np.finfo(np.float32)  # A constant may come back as a float32.
_ALL_DIGITS = 52


class Probe(NamedTuple):
    rows: Matrix  # Some training rows, on which to try the fences.
    is_steady: np.ndarray  # By column: whether its middle three quarters are one value.


def probe_of(matrix: Matrix) -> Probe:
    rows = matrix[sample_rows(matrix.shape[0], _ROWS_TO_PROBE)]
    ordered = np.sort(dense(rows[:: rows.shape[0] // _ROWS_TO_SORT + 1]), axis=0)
    n_odd = len(ordered) // 8
    return Probe(rows.tocsc() if sparse.issparse(rows) else rows, ordered[n_odd] == ordered[-1 - n_odd])


def fence_bounds(
    sample: Matrix, columns: np.ndarray, positions: dict[int, np.ndarray], probe: Probe, seed: int
) -> tuple[dict[int, float], dict[int, float]]:
    """One tree's lower and upper fences, by column. `sample` has these columns, with `positions` for the levels."""
    lows, highs = dense(sample.min(0)).ravel(), dense(sample.max(0)).ravel()
    has_levels = np.isin(columns, list(positions)) if positions else np.zeros(len(columns), bool)
    is_blind = (lows == highs) | has_levels  # These come first, since without a fence the tree sees nothing there.
    if not len(candidates := np.flatnonzero(is_blind | probe.is_steady[columns])):
        return {}, {}
    rng = np.random.default_rng(seed)
    chosen = rng.permutation(candidates[rng.random(len(candidates)) < _CHANCE])
    chosen = chosen[np.argsort(~is_blind[chosen], kind="stable")[:_MAX_COLUMNS]]
    columns, lows, highs, has_levels = columns[chosen], lows[chosen], highs[chosen], has_levels[chosen]
    with np.errstate(over="ignore"):
        margins = (highs - lows) * ~has_levels * _RANGES_AWAY + np.abs(lows) * _ROUNDING.eps + _ROUNDING.tiny
        lower, upper = lows - margins, highs + margins
    cells = dense(probe.rows[:, columns])
    stopped = ((cells <= lower) | (cells > upper)).mean(axis=0) * ~has_levels
    kept = np.flatnonzero(((stopped == 0) | (stopped.cumsum() <= _MAX_STOPPED)) & np.isfinite(margins))
    return {columns[i]: lower[i] for i in kept}, {columns[i]: upper[i] for i in kept if not has_levels[i]}


def with_fences(tree: Tree, lower: dict[int, float], upper: dict[int, float]) -> Tree:
    """The tree below a chain of splits, which missing values pass. Each new leaf weighs as much as one row."""
    if not lower:
        return tree
    first = 2 * len(lower) + len(upper)  # The old root. The upper fences' leaves come last, in reverse order.
    end = first + len(tree.nodes)
    before = []
    for index, (column, bound) in enumerate(lower.items()):
        before += [(bound, make_test(column, False), 2 * index + 2), (0.0, LEAF, 2 * index + 1)]
    for index, (column, bound) in enumerate(upper.items()):
        before.append((bound, make_test(column, True), end + len(upper) - 1 - index))
    nodes = np.empty(end + len(upper), NODE)
    nodes[:first], nodes[first:end] = before, tree.nodes
    nodes["right"][first:end] += first
    nodes[end:] = [(0.0, LEAF, index) for index in range(end, len(nodes))]

    def padded(array: np.ndarray, n_before: int, value: int) -> np.ndarray:
        return np.concatenate([[value] * n_before, array, [value] * len(upper)]).astype(array.dtype)

    return tree._replace(
        nodes=nodes,
        losses=padded(tree.losses, first, 0),
        precisions=padded(tree.precisions, first, _ALL_DIGITS),
        leaf_weights=padded(tree.leaf_weights, len(lower), 1),
        leaf_sizes=padded(tree.leaf_sizes, len(lower), 1),
    )
