"""Exact path-dependent Shapley values, by quadrature.

For one row and one leaf, let each feature j on the path have q_j, the share of the training weight that its splits let
through, and o_j, 1 if the row passes them all and 0 if not. With f_j(t) = q_j + t (o_j - q_j) and G = prod f_j, the
leaf gives feature i its value times the integral over [0, 1] of G (o_i - q_i) / f_i. That is a polynomial of degree
below the number d of features, so ceil(d / 2) Gauss-Legendre points integrate it exactly, and since every factor lies
in (0, 1], nothing grows with depth. Summing G over a subtree first leaves one step for each edge.

The players are the columns of X: a split on an extracted feature counts as one more split on its column.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import roots_legendre

from forestkit.compiled.buffers import Bytes, Floats, Ints, Longs, Records, as_buffers, offset
from forestkit.compiled.jit import as_int, helper, unrolled_kernel
from forestkit.compiled.vectors import LANES, Vector, load, select, splat, store, total, whole_vectors
from forestkit.data.matrix.blocks import Matrix, Window, copy_window, source_of
from forestkit.model.model import Model
from forestkit.model.trees.nodes import LEAF, goes_left, tested_feature
from forestkit.model.trees.statistics import node_depths, node_values, node_weights
from forestkit.model.trees.tree import Tree
from forestkit.model.trees.tree_set import category_order_of, nodes_of
from forestkit.model.walking.walk import Block, value_of
from forestkit.threads import map_on_threads

_MAX_ROWS = 48  # Rows that go through a tree together share the work on each edge, but must fit the cache.
_NODE_VALUES_PER_BATCH = 1 << 22
_MAX_NODE_VALUES_KEPT = 1 << 24

_EDGE = np.dtype(
    [("share", "f8"), ("node", "i4"), ("n_children_done", "i4"), ("feature", "i4"), ("earlier", "i4")], align=True
)


class _Prepared(NamedTuple):
    handles: Records
    weights: Floats
    values: Floats  # By node. Numbers are taken minus `base`, for precision. Probabilities are not, so zeros stay zero.
    base: Floats
    are_probabilities: bool  # None of the values is negative, so a subtree whose mean is zero can be skipped.
    depth: int
    points: Floats
    point_weights: Floats
    n_points: int


class _Path(NamedTuple):
    """The way from the root to the node being visited. The arrays are by depth and, after `edges`, by row too."""

    edges: (
        Records  # `share` is q of the edge's feature so far; `earlier` is the depth of that feature's last edge, or 0.
    )
    passes: Bytes  # o of the edge's feature.
    products: Floats  # G, times the weights of the points.
    sums: Floats  # The sum of G times the leaf's value, over the leaves below.
    depth_by_feature: Ints
    sources: Longs  # As in `Schema`.
    n_rows: int


@cache
def _quadrature(n_points: int) -> tuple[np.ndarray, np.ndarray, int]:
    roots, weights = roots_legendre(n_points)
    return (roots + 1) / 2, weights / 2, n_points


def _prepare(tree: Tree, handles: Records, classifies: bool) -> _Prepared:
    """`handles` is that of a tree with the same splits, which outlives the result."""
    weights = node_weights(tree)
    values = node_values(tree._replace(node_values=None))
    depth = int(node_depths(tree).max())
    base = values[0].copy()
    feature_counts = np.bincount(tree.features + 1)[1:]
    max_features = min(depth, int(np.count_nonzero(feature_counts)))
    quadrature = _quadrature(whole_vectors(max(max_features + 1, 2) // 2))
    are_probabilities = bool(classifies and values.min() >= 0)
    values = values if are_probabilities else values - base
    return _Prepared(handles, weights, values, base, are_probabilities, depth, *quadrature)


class Explainer:
    """Prepares a model's trees, and keeps them for the next call unless they are large."""

    def __init__(self, model: Model) -> None:
        self.model = model
        n_nodes = sum(len(tree.nodes) for tree in model.tree_set.trees)
        self._is_small = n_nodes * model.outputs.n_values <= _MAX_NODE_VALUES_KEPT
        self._kept: dict[int, _Prepared] = {}

    def prepared(self, index: int) -> _Prepared:
        handles = self.model.tree_set.handles[index : index + 1]
        tree = self._kept.get(index) or _prepare(self.model.trees[index], handles, bool(self.model.outputs.classes))
        if self._is_small:
            self._kept[index] = tree
        return tree


def shapley_values(explainer: Explainer, matrix: Matrix, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
    """The Shapley values of the model's scores, of shape (n_rows, n_columns, n_values), and the base values."""
    schema, trees = explainer.model.schema, explainer.model.tree_set.trees
    n_rows, n_features = matrix.shape
    n_values = trees[0].meta.n_values
    source = source_of(matrix)
    contributions = np.zeros((n_rows, n_features, n_values))
    base = np.zeros(n_values)
    n_together = max(1, min(_MAX_ROWS, -(-n_rows // n_threads)))

    def explain_rows(first: int) -> None:
        n = min(n_together, n_rows - first)
        cells = np.zeros((n_features + 1, n))
        copy_window(source, Window(first, n, 0, n_features), cells[1:], n)
        n_levels = max(tree.depth for tree in batch) + 1
        by_row = np.ones(n_levels * n, bool), np.empty(n_levels * n * LANES), np.empty(n_levels * n * LANES)
        path = _Path(np.ones(n_levels, _EDGE), *by_row, np.zeros(n_features, np.int32), schema.sources, n)
        for tree in batch:
            _explain(tree, Block(cells, n, n_features, n_features), path, n_values, contributions[first:])

    n_at_once = max(n_threads, _NODE_VALUES_PER_BATCH // (len(trees[0].nodes) * n_values))
    for start in range(0, len(trees), n_at_once):
        batch = map_on_threads(explainer.prepared, range(len(trees))[start : start + n_at_once], n_threads)
        map_on_threads(explain_rows, range(0, n_rows, n_together), n_threads)
        for tree in batch:
            base += tree.base
    contributions /= len(trees)
    base /= len(trees)
    if (linear := explainer.model.linear) is not None:  # Each curve has mean zero, so it is its own Shapley value.
        linear.add_curves(matrix, contributions, n_threads)
        base += linear.intercept
    return schema.by_column(contributions, axis=1), base


@unrolled_kernel
def _explain(tree: _Prepared, block: Block, path: _Path, n_values: int, contributions: Floats) -> None:
    tree, block, path, contributions = as_buffers((tree, block, path, contributions))
    nodes = nodes_of(tree.handles[0])
    for column in range(n_values):
        values = offset(tree.values, column)
        for start in range(0, tree.n_points, LANES):
            points = load(tree.points, start)
            depth = 0
            path.edges[0].node = path.edges[0].n_children_done = 0
            for row in range(path.n_rows):
                store(path.products, row * LANES, load(tree.point_weights, start))
                store(path.sums, row * LANES, 0.0)
            while depth >= 0:
                edge = path.edges[depth]
                node = nodes[edge.node]
                if node.test == LEAF or edge.n_children_done == 2:
                    if depth > 0:
                        _leave(
                            path, depth, points, offset(contributions, column), n_values, block.n_features * n_values
                        )
                    depth -= 1
                    continue
                child = as_int(node.right) if edge.n_children_done else edge.node + 1
                edge.n_children_done += 1
                if not (tree.are_probabilities and values[child * n_values] == 0):  # Most subtrees lack a class.
                    depth += 1
                    _enter(
                        path, depth, child, values[child * n_values] * (nodes[child].test == LEAF), points, tree, block
                    )


@helper
def _enter(
    path: _Path, depth: int, child: int, leaf_value: float, points: Vector, tree: _Prepared, block: Block
) -> None:
    handle = tree.handles[0]
    edge = path.edges[depth]
    parent = path.edges[depth - 1].node
    n = path.n_rows
    split = nodes_of(handle)[parent]
    tested = tested_feature(split.test)
    feature = tested if tested < block.n_features else category_order_of(handle, tested - block.n_features)[0]
    feature = path.sources[feature]
    edge.node, edge.n_children_done, edge.feature, edge.earlier = child, 0, feature, path.depth_by_feature[feature]
    path.depth_by_feature[feature] = depth
    ratio = tree.weights[child] / tree.weights[parent]
    earlier_share = path.edges[edge.earlier].share
    edge.share = earlier_share * ratio

    # The factor by which f changes, for a row that still passes and for one that has passed until here.
    reciprocal = 1 / (earlier_share + points * (1 - earlier_share))
    passing = (edge.share + points * (1 - edge.share)) * reciprocal
    failing = edge.share * (1 - points) * reciprocal
    for row in range(n):
        passed = path.passes[edge.earlier * n + row]
        passes = passed & (
            goes_left(split.test, split.threshold, value_of(block, handle, tested, row)) == (child == parent + 1)
        )
        path.passes[depth * n + row] = passes
        product = load(path.products, ((depth - 1) * n + row) * LANES) * _choose(
            passes, passed, passing, failing, ratio
        )
        store(path.products, (depth * n + row) * LANES, product)
        store(path.sums, (depth * n + row) * LANES, product * leaf_value)


@helper
def _leave(path: _Path, depth: int, points: Vector, contributions: Floats, feature_step: int, row_step: int) -> None:
    """The edge adds its own (o - q) / f and takes back that of the feature's earlier edge, so only the last counts."""
    edge = path.edges[depth]
    n = path.n_rows
    earlier_share = path.edges[edge.earlier].share
    earlier = (1 - earlier_share) / (earlier_share + points * (1 - earlier_share))
    passing = (1 - edge.share) / (edge.share + points * (1 - edge.share)) - earlier
    failing = 1 / (points - 1) - earlier
    for row in range(n):
        sums = load(path.sums, (depth * n + row) * LANES)
        above = ((depth - 1) * n + row) * LANES
        factor = _choose(path.passes[depth * n + row], path.passes[edge.earlier * n + row], passing, failing, 0.0)
        contributions[row * row_step + edge.feature * feature_step] += total(sums * factor)
        store(path.sums, above, load(path.sums, above) + sums)
    path.depth_by_feature[edge.feature] = edge.earlier


@helper
def _choose(passes: bool, passed: bool, passing: Vector, failing: Vector, failed: float) -> Vector:
    return select(splat(as_int(passes)) != 0, passing, select(splat(as_int(passed)) != 0, failing, failed))
