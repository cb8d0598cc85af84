"""The steps of `grow` on a binned table, where a node is known by its kept histogram and its rows only by their ids.

It serves boosted trees: squared error, depth first, and leaves limited by weight alone. A leaf has no loss of its own.
"""

from typing import NamedTuple

import numpy as np

from forestkit.compiled.buffers import Bytes, Floats, Ints, Longs, Records, offset, viewed_as, working_array
from forestkit.compiled.jit import as_int, helper, optional
from forestkit.compiled.vectors import LANES, highest, lanes_below, load
from forestkit.data.ranks.bins import ALL_ROWS
from forestkit.model.trees.nodes import make_test
from forestkit.tree.criteria.mean_criterion import FIRST_RESIDUAL, WEIGHT, MeanCriterion
from forestkit.tree.criteria.protocol import ROW_COUNT, LeftSums, NodeStats, channel_of, from_column
from forestkit.tree.features.batch import Features, column_at, draw_feature
from forestkit.tree.features.categories import Categories, order_slots, store_order
from forestkit.tree.features.keys import MISSING_KEY
from forestkit.tree.features.monotonic import value_bounds_of
from forestkit.tree.growing.builder import NO_PARENT, TreeBuilder
from forestkit.tree.growing.split import Split
from forestkit.tree.rows import Rows, output_count
from forestkit.tree.search.best_cuts import BestCuts, best_of, no_cuts, unpack_tag
from forestkit.tree.search.kept_histograms import (
    KeptHistograms,
    cell_size,
    histogram_at,
    keep_sums,
    round_rows,
    sum_rows,
    write_means,
)
from forestkit.tree.search.node_feature import LeafLimits, NodeFeature, consider_cuts
from forestkit.tree.search.splitter import BestCut


class BinnedSplitter(NamedTuple):
    criterion: MeanCriterion  # It has no arrays by row.
    features: Features
    histograms: KeptHistograms
    place: Longs  # One item: where the current node's histogram is kept.
    # Scratch for one feature, with an item for each of its bins.
    keys: Ints
    cells_by_key: Ints
    left_sums: LeftSums
    sides: Bytes

    def with_rows_of(self, leader: BinnedSplitter) -> BinnedSplitter:
        """A splitter for another thread, which reads the rows as the leader rounds them."""
        rounded = leader.histograms
        return self._replace(histograms=self.histograms._replace(row_cells=rounded.row_cells, scale=rounded.scale))

    def enter_node(
        self, builder: TreeBuilder, pending: Records, rows: Rows, may_split: bool, values: Floats
    ) -> NodeStats:
        """A left child makes its own histogram and that of its sibling, which has the parent's place on the stack."""
        histograms = self.histograms
        place = self.place[0] = as_int(builder.progress[0].n_pending_nodes)
        n = as_int(pending.n_rows)
        n_columns = histograms.row_step * may_split
        if pending.number == 0:
            round_rows(histograms, rows, n)
        if pending.parent == NO_PARENT:
            sum_rows(histograms, rows.ids, n, n_columns)
            keep_sums(histograms, may_split, place, place, place + 1)
        elif pending.number & 1:
            n_right = as_int(builder.pending_nodes[place - 1].n_rows)
            sums_right = as_int(n_right < n)
            sum_rows(histograms, offset(rows.ids, n * sums_right), min(n, n_right), n_columns)
            keep_sums(histograms, may_split, place - 1, place - sums_right, place - 1 + sums_right)
        weight = write_means(histograms, _cells_from(self, as_int(ALL_ROWS)), values)
        for output in range(output_count(histograms.n_outputs)):
            self.criterion.means[output] = values[output]
        self.criterion.totals[WEIGHT] = weight
        return NodeStats(n, weight, 0.0, False, 0.0, FIRST_RESIDUAL + output_count(histograms.n_outputs))

    def write_values(self, rows: Rows, n: int, values: Floats) -> None:
        sum_rows(self.histograms, rows.ids, n, as_int(0))
        write_means(self.histograms, self.histograms.empty, values)
        keep_sums(self.histograms, False, self.place[0] + 1, self.place[0] + 1, self.place[0] + 1)

    def order_category(self, categories: Categories, root: NodeStats, ids: Ints, feature: int) -> None:
        column = self.features.ranks.columns[feature]
        cells = _cells_from(self, column.first_value)
        n_slots = _list_keys(self, cells, as_int(column.n_ranks), categories.codes)
        sums = LeftSums(categories.sums, n_slots)
        size, scale = cell_size(self.histograms.n_outputs), self.histograms.scale[0]
        for slot in range(n_slots):
            cell = offset(cells, categories.codes[slot] * size)
            categories.slot_by_code[categories.codes[slot]] = slot
            weight = cell[0] * scale.weight
            sums.cells[ROW_COUNT * n_slots + slot] = sums.cells[WEIGHT * n_slots + slot] = weight
            for output in range(output_count(self.histograms.n_outputs)):
                residual = cell[1 + output] * scale.target - weight * self.criterion.means[output]
                sums.cells[(FIRST_RESIDUAL + output) * n_slots + slot] = residual
        order_slots(categories, self.criterion, root, feature, as_int(column.n_ranks), sums, n_slots)

    def find_best_cut(self, node: NodeStats, ids: Ints, limits: LeafLimits) -> BestCut:
        features = self.features
        best_cuts = no_cuts()
        for draw in range(features.n_features):
            if draw >= features.max_features and highest(best_cuts.gains) >= 0:
                break
            draw_feature(features, draw)
            best_cuts = _search(self, best_cuts, node, draw, limits)
        gain, tag = best_of(best_cuts, node)
        draw, missing_left, cut = unpack_tag(tag)
        return BestCut(gain, draw, missing_left, cut, as_int(-1))

    def divide(self, node: NodeStats, rows: Rows, children: Rows, best: BestCut) -> Split:
        features = self.features
        feature, column = as_int(features.order[best.draw]), column_at(features, best.draw)
        _, n_keys = _read_feature(self, best.draw)
        has_missing = column.has_missing & (self.keys[0] == MISSING_KEY)
        upper = best.cut
        for i in range(n_keys - 1, -1, -1):
            upper = as_int(self.keys[i]) if self.keys[i] > best.cut else upper
        only_missing_left = has_missing & (best.cut == MISSING_KEY)
        for code in range(column.n_ranks):
            self.sides[code] = _key_of(features.categories, as_int(code), column, feature) > best.cut
        if has_missing:
            self.sides[MISSING_KEY] = 1 - best.missing_left
        bins = viewed_as(offset(features.ranks.ranks, column.start), np.uint16)
        n_left = _partition_ids(rows.ids, children.ids, node.n, bins, self.sides)
        test = make_test(store_order(features.categories, feature, column, features.n_features), best.missing_left)
        lower, threshold = (upper, -np.inf) if only_missing_left else (best.cut, np.nan)
        return Split(self.keys, best.cut, n_left, feature, test, lower, upper, threshold, has_missing)


def allocate_binned_splitter(
    criterion: MeanCriterion, features: Features, histograms: KeptHistograms
) -> BinnedSplitter:
    n = int(features.ranks.columns["n_ranks"].max()) + LANES
    return BinnedSplitter(
        criterion,
        features,
        histograms,
        place=np.zeros(1, np.int64),
        keys=working_array(n, np.int32),
        cells_by_key=working_array(n * cell_size(histograms.n_outputs), np.int32),
        left_sums=LeftSums(working_array(len(criterion.totals) * n), n),
        sides=np.empty(n, np.uint8),
    )


@helper
def _cells_from(splitter: BinnedSplitter, first_bin: int) -> Ints:
    histograms = splitter.histograms
    return offset(histogram_at(histograms, splitter.place[0]), first_bin * cell_size(histograms.n_outputs))


@optional()
def _key_of(categories: Categories, code: int, column: Records, feature: int) -> int:
    return as_int(categories.positions[categories.first_codes[feature] + code]) if column.is_categorical else code


@helper
def _list_keys(splitter: BinnedSplitter, cells: Ints, n_cells: int, keys: Ints) -> int:
    """List the cells that are not empty, and return their number."""
    n_keys = 0
    for key in range(n_cells):
        keys[n_keys] = key
        n_keys += cells[key * cell_size(splitter.histograms.n_outputs)] > 0
    return n_keys


@helper
def _read_feature(splitter: BinnedSplitter, draw: int) -> tuple[Ints, int]:
    """The drawn feature's cells by key, and the number of keys that the node has. Those are listed in `keys`."""
    features = splitter.features
    column = column_at(features, draw)
    cells, n_cells = _cells_from(splitter, column.first_value), as_int(column.n_ranks)
    if not column.is_categorical:
        return cells, _list_keys(splitter, cells, n_cells, splitter.keys)
    size = cell_size(splitter.histograms.n_outputs)
    for key in range(n_cells):
        splitter.cells_by_key[key * size] = 0
    for i in range(_list_keys(splitter, cells, n_cells, splitter.keys)):
        code = as_int(splitter.keys[i])
        key = _key_of(features.categories, code, column, as_int(features.order[draw]))
        for item in range(size):
            splitter.cells_by_key[key * size + item] = cells[code * size + item]
    return splitter.cells_by_key, _list_keys(splitter, splitter.cells_by_key, n_cells, splitter.keys)


@helper
def _search(splitter: BinnedSplitter, best_cuts: BestCuts, node: NodeStats, draw: int, limits: LeafLimits) -> BestCuts:
    """Update `best_cuts` with the cut after each of one feature's keys, with any missing values on each side."""
    features, sums = splitter.features, splitter.left_sums
    cells, n_keys = _read_feature(splitter, draw)
    has_missing = as_int(column_at(features, draw).has_missing & (splitter.keys[0] == MISSING_KEY))
    bounds = value_bounds_of(features.constraints, as_int(features.order[draw]))
    no_row_limits = LeafLimits(0, 0.0, False)  # A histogram does not count rows.
    high = as_int(splitter.keys[n_keys - 1])
    for missing_left in range(1 + has_missing):
        first = has_missing - missing_left
        keys, n_cuts = offset(splitter.keys, first), n_keys - first - 1
        _sum_left(splitter, cells, keys, n_cuts)
        feature = NodeFeature(node, keys, 0, high, draw, missing_left, no_row_limits, bounds, None)
        for start in range(0, n_cuts, LANES):
            own = from_column(sums, start)
            weights = channel_of(own, WEIGHT)
            is_heavy = min(weights, node.weight - weights) >= limits.min_weight
            allowed = lanes_below(start, n_cuts) & is_heavy
            best_cuts = consider_cuts(splitter.criterion, best_cuts, feature, own, load(keys, start), allowed)
    return best_cuts


@helper
def _sum_left(splitter: BinnedSplitter, cells: Ints, keys: Ints, n_cuts: int) -> None:
    """Fill `left_sums` with the running totals of these keys' weights, and of their residuals from the node's mean."""
    sums, scale = splitter.left_sums, splitter.histograms.scale[0]
    size, weight_unit, target_unit = cell_size(splitter.histograms.n_outputs), scale.weight, scale.target
    weights = offset(sums.cells, WEIGHT * sums.stride)
    for output in range(output_count(splitter.histograms.n_outputs)):
        residuals = offset(sums.cells, (FIRST_RESIDUAL + output) * sums.stride)
        mean = splitter.criterion.means[output]
        weight = target = 0
        for cut in range(n_cuts):
            weight += cells[keys[cut] * size]
            target += cells[keys[cut] * size + 1 + output]
            weights[cut] = weight * weight_unit
            residuals[cut] = target * target_unit - weight * weight_unit * mean


@helper
def _partition_ids(ids: Ints, new_ids: Ints, n: int, bins: Ints, sides: Bytes) -> int:
    """Copy the ids that go left from the front, and the others from the back. Returns the number that go left."""
    n_left = 0
    for i in range(n):
        row = ids[i]
        goes_right = sides[bins[row]]
        new_ids[n_left] = new_ids[n - 1 - i + n_left] = row
        n_left += 1 - goes_right
    return n_left
