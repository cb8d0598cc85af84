"""Growing isolation trees: the one grower, with a random feature and a random threshold at each node."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from forestkit.compiled.buffers import Floats, Records, as_buffers
from forestkit.compiled.jit import kernel
from forestkit.data.columns.column import NUMBERS
from forestkit.data.columns.schema import Schema
from forestkit.data.matrix.blocks import Matrix
from forestkit.data.targets.outputs import Outputs
from forestkit.data.training import Targets, make_training_set
from forestkit.ensemble.bagging.sampling import tree_seeds
from forestkit.ensemble.isolation.fences import fence_bounds, probe_of, with_fences
from forestkit.ensemble.isolation.rarity import (
    count_levels,
    draw_positions,
    steps_of_split,
    with_category_orders,
)
from forestkit.model.links import Halving
from forestkit.model.model import Model
from forestkit.model.trees.nodes import LEAF, renumber_features, tested_feature
from forestkit.model.trees.tree import Tree
from forestkit.model.trees.tree_set import TreeSet, leaf_statistics_of, nodes_of
from forestkit.progress import progress
from forestkit.threads import map_on_threads, thread_count, threads_worth
from forestkit.tree.growing.grower import grow_on_threads
from forestkit.tree.params import TreeParams
from forestkit.tree.planning import make_plan

_NEUTRAL_SCORE = -0.5  # Of a row with a path of average length.
# The automatic line between these median scores. It is the neutral score until the median comes near that.
_LINE_BY_MEDIAN = {-1.0: -1.04, -0.5: -0.54, -0.49: _NEUTRAL_SCORE}
_COMMON_SHARE = 0.2  # A score that so many of the rows have is never below that line.
_ROWS_FOR_LINE = 1024
_CELLS_PER_GROUP = 1 << 15  # Trees whose samples have about so many cells are ranked together, in the cache.
_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class IsolationParams:
    n_estimators: int
    n_sampled: int
    n_features: int  # For each tree.
    bootstrap: bool
    contamination: float | None
    seed: int
    n_jobs: int | None
    verbose: int


class FittedIsolation(NamedTuple):
    model: Model  # Its leaves hold path lengths, and its link makes scores of them.
    samples: np.ndarray  # (n_trees, n_sampled): the rows of the user's table.
    features: np.ndarray  # (n_trees, n_features), or empty if every tree has all.
    seed: int
    offset: float

    @property
    def tree_params(self) -> TreeParams:
        return _tree_params(self.samples.shape[1])


def _tree_params(n_sampled: int) -> TreeParams:
    return TreeParams("squared_error", "random", max_depth=math.ceil(math.log2(max(n_sampled, 2))), max_features=1)


def average_path_lengths(n_rows: np.ndarray) -> np.ndarray:
    """The mean depth of a row in a full random tree on so many rows."""
    n = np.maximum(n_rows, 2)
    return np.where(n_rows > 2, 2 * (np.log(n - 1.0) + np.euler_gamma) - 2 * (n - 1) / n, np.maximum(n_rows - 1.0, 0))


def fit_isolation(
    params: IsolationParams,
    schema: Schema,
    matrix: Matrix,
    weights: np.ndarray | None,
    table_rows: np.ndarray | None,
    earlier: FittedIsolation | None,
) -> FittedIsolation:
    """The matrix has the rows with weight, which are the `table_rows` of the user's table unless that is None."""
    n_kept = len(earlier.samples) if earlier else 0
    drawn, features = _draw(params, matrix.shape, weights)
    samples, features = drawn[n_kept:], features[n_kept:]
    trees = _grow(params, schema, matrix, samples, features, n_kept)
    samples = samples if table_rows is None else table_rows[samples]
    if earlier:
        trees = earlier.model.tree_set.trees + trees
        samples, features = np.vstack([earlier.samples, samples]), np.vstack([earlier.features, features])
    link = Halving(float(average_path_lengths(np.array(params.n_sampled))))
    model = (
        replace(earlier.model, tree_set=TreeSet(trees))
        if earlier
        else Model(schema, Outputs(1), TreeSet(trees), link=link)
    )
    fitted = FittedIsolation(model, samples.astype(np.int32), features, params.seed, _NEUTRAL_SCORE)
    if params.contamination is None:
        scores = model.predictions(matrix[drawn.ravel()[:_ROWS_FOR_LINE]], params.n_jobs)
        return fitted._replace(offset=_automatic_line(scores))
    options: dict[str, Any] = {} if weights is None else {"weights": weights, "method": "inverted_cdf"}
    return fitted._replace(
        offset=float(np.quantile(model.predictions(matrix, params.n_jobs), params.contamination, **options))
    )


def _automatic_line(scores: np.ndarray) -> float:
    """The neutral score, unless usual rows come near it, as they do wherever the values are evenly spread."""
    line = np.interp(np.median(scores), list(_LINE_BY_MEDIAN), list(_LINE_BY_MEDIAN.values()))
    distinct, counts = np.unique(scores, return_counts=True)
    return float(distinct[counts > _COMMON_SHARE * len(scores)].min(initial=line))


def _draw(params: IsolationParams, shape: tuple[int, int], weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Each tree's rows and features. A forest's sampler would take time for every row of the table, in every tree."""
    rng = np.random.default_rng(params.seed)
    chances = None if weights is None else weights / weights.sum()
    samples = np.empty((params.n_estimators, params.n_sampled), np.int32)
    features = np.empty((params.n_estimators, params.n_features * (params.n_features < shape[1])), np.int32)
    for rows, columns in zip(samples, features, strict=True):
        rows[:] = rng.choice(shape[0], len(rows), params.bootstrap, chances, shuffle=False)
        if len(columns):
            columns[:] = np.sort(rng.choice(shape[1], len(columns), replace=False))
    return samples, features


def _grow(
    params: IsolationParams,
    schema: Schema,
    matrix: Matrix,
    samples: np.ndarray,
    features: np.ndarray,
    first_tree: int,
) -> list[Tree]:
    """Only the rows that are drawn get ranked, so the time hardly depends on the size of the table."""
    seeds = tree_seeds(params.seed, first_tree, params.n_estimators)
    counts = count_levels(schema, matrix)
    probe = probe_of(matrix)
    n_rows, n_columns = matrix.shape
    group_size = max(_CELLS_PER_GROUP // (params.n_sampled * n_columns), 1)
    if features.size or counts:  # Each tree has its own columns, or its own positions for the levels.
        group_size = 1
    elif n_rows < samples.size:  # The samples overlap so much that ranking the whole table once is less work.
        group_size = len(samples)
    firsts = range(0, len(samples), group_size)
    n_threads = thread_count(params.n_jobs)
    steps = np.ones(n_columns)
    steps[list(counts)] = list(map(steps_of_split, counts.values()))
    by_size = average_path_lengths(np.arange(params.n_sampled + 1))

    def grow_group(first: int) -> list[Tree]:
        own = samples[first : first + group_size]
        rows, indices = (np.arange(n_rows), own) if own.size > n_rows else np.unique(own, return_inverse=True)
        targets = (rows * _GOLDEN_RATIO % 1)[:, None]  # Distinct targets keep every node impure.
        cells = _without_gaps(matrix[rows].astype(np.float64, copy=False), targets)
        rng = np.random.default_rng([seeds[first].sample, 1])
        positions = {column: draw_positions(by_code, rng) for column, by_code in counts.items()}
        for column, by_code in positions.items():
            cells[:, column] = by_code[cells[:, column].astype(np.intp)]
        columns = features[first] if features.size else np.arange(n_columns)
        if features.size:
            cells = cells[:, columns]
            cells = cells.sorted_indices() if sparse.issparse(cells) else cells
        inner_threads = -(-n_threads // len(firsts))
        schema = Schema(None, [NUMBERS] * cells.shape[1])
        data = make_training_set(schema, cells, Targets(targets, Outputs(1), len(targets)), inner_threads)
        plan = make_plan(_tree_params(params.n_sampled), data, in_forest=True)
        indices = indices.reshape(own.shape)

        def sample_of(index: int) -> tuple[np.ndarray, int]:
            return np.bincount(indices[index], minlength=len(rows)), seeds[first + index].growth

        trees = grow_on_threads(plan, len(own), sample_of, threads_worth(inner_threads, params.n_sampled), report)
        if features.size:
            renumber_features(trees[0].nodes, columns)
        tree_set = TreeSet(trees)
        depths = np.empty(tree_set.handles["n_nodes"].max())
        _write_path_lengths(tree_set.handles, len(trees), steps, by_size, depths)
        for index, tree in enumerate(trees):
            tree = tree._replace(meta=tree.meta._replace(n_features=n_columns))
            bounds = fence_bounds(cells[indices[index]], columns, positions, probe, seeds[first + index].sample)
            tree = with_fences(tree, *bounds)
            trees[index] = with_category_orders(tree, positions) if positions else tree
        return trees

    with progress(params.verbose, len(samples), "tree") as report:
        groups = map_on_threads(grow_group, firsts, threads_worth(n_threads, params.n_sampled * n_columns))
    return [tree for group in groups for tree in group]


def _without_gaps(cells: Matrix, quantiles: np.ndarray) -> Matrix:
    """Each NaN replaced by its row's quantile of the column's values, or by 0 if they are sparse.

    No split then sets gaps apart, and at predict they follow the heavier child.
    """
    if sparse.issparse(cells):
        cells.data[np.isnan(cells.data)] = 0
    elif (is_missing := np.isnan(cells)).any():
        places = (quantiles * np.count_nonzero(~is_missing, axis=0)).astype(np.intp)
        np.copyto(cells, np.take_along_axis(np.sort(cells, axis=0), places, axis=0), where=is_missing)
    return cells


@kernel
def _write_path_lengths(handles: Records, n_trees: int, steps: Floats, by_size: Floats, depths: Floats) -> None:
    """Give each leaf the `steps` of the columns on its path, plus those that would still tell its rows apart."""
    handles, steps, by_size, depths = as_buffers((handles, steps, by_size, depths))
    for tree in range(n_trees):
        nodes = nodes_of(handles[tree])
        _, leaf_sizes = leaf_statistics_of(handles[tree])
        depths[0] = 0
        leaf = 0
        for node in range(handles[tree].n_nodes):
            if nodes[node].test == LEAF:
                nodes[node].threshold = depths[node] + by_size[leaf_sizes[leaf]]
                leaf += 1
            else:
                depths[node + 1] = depths[nodes[node].right] = depths[node] + steps[tested_feature(nodes[node].test)]
