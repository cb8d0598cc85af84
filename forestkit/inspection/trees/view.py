"""A tree as linked nodes."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from forestkit.data.columns.schema import Schema
from forestkit.data.extractors.parts import CALENDAR_PARTS
from forestkit.data.targets.outputs import Outputs, find_output
from forestkit.inspection.extracted import score_notes
from forestkit.inspection.formats import format_number, format_percentage, one_line
from forestkit.inspection.trees.conditions import Condition, LevelNames, condition_of
from forestkit.model.split import Split, split_of
from forestkit.model.trees import statistics
from forestkit.model.trees.tree import Tree


class TreeView:
    """A tree with the statistics of each node, as arrays by node index, and the texts that describe the nodes."""

    def __init__(self, tree: Tree, schema: Schema, outputs: Outputs, class_counts: sparse.csr_array | None) -> None:
        """`class_counts` holds unweighted counts of shape (n_leaves, n_classes), if a classifier's rows had weights."""
        self.tree = tree
        self.schema = schema
        self.outputs = outputs
        self._class_counts = class_counts
        self.is_weighted = class_counts is not None or not np.array_equal(tree.leaf_weights, tree.leaf_sizes)
        self.is_leaf = tree.is_leaf
        self.rights = tree.nodes["right"]
        self._features = tree.features
        self.parents = statistics.node_parents(tree)
        self.depths = statistics.node_depths(tree)
        self.sizes = statistics.node_sizes(tree)
        self.values = statistics.node_values(tree)
        self.weights = statistics.node_weights(tree) * tree.meta.weight_unit
        self.impurities = statistics.node_impurities(tree)
        self.n_leaves = statistics.sum_over_subtrees(tree, self.is_leaf).astype(np.intp)
        self.level_names = LevelNames(schema)
        self._conditions: dict[int, dict[int, Condition]] = {0: {}}  # A cache, by node and then by feature.

    def conditions(self, index: int) -> dict[int, Condition]:
        """The conditions on the way to a node, merged into one for each feature."""
        path = [index]
        while path[-1] not in self._conditions:
            path.append(int(self.parents[path[-1]]))
        merged = self._conditions[path.pop()]
        for node in reversed(path):
            parent = int(self.parents[node])
            condition = condition_of(self.tree, self.schema, parent, node == parent + 1, merged)
            merged = merged | {condition.feature: condition}
            self._conditions[node] = merged
        return merged

    def last_condition(self, index: int) -> Condition:
        """The condition of the split just above a node. It has only the levels or days that higher splits allow."""
        parent = int(self.parents[index])
        merged = self.conditions(index)[feature := int(self._features[parent])]
        tested = self.schema.feature(feature)
        if tested.column.levels is not None or tested.part in CALENDAR_PARTS:
            return merged
        condition = condition_of(self.tree, self.schema, parent, index == parent + 1, {})
        return Condition(condition.feature, merged.allows_missing, condition.above, condition.up_to)

    def describe(self, condition: Condition, max_levels: int | None = None) -> str:
        return condition.describe(self.schema, self.level_names, max_levels)

    def notes(self, shown: Iterable[int]) -> list[str]:
        """A footnote for each text score in the conditions of these nodes."""
        if self.schema.n_unscored == self.tree.meta.n_features:
            return []
        return score_notes(self.schema, self._features[self.parents[[index for index in shown if index]]].tolist())

    def top_nodes(self, max_leaves: int | None) -> dict[int, bool]:
        """The nodes to show with at most `max_leaves` leaves, in order, and whether each is open: shows its children.

        The subtrees with the largest total gain are opened first.
        """
        gains = statistics.sum_over_subtrees(self.tree, np.where(self.is_leaf, 0, self.tree.losses))
        is_open = {0: False}
        closed = [] if self.is_leaf[0] else [(0.0, 0)]
        while closed and (max_leaves is None or len(is_open) < 2 * max_leaves - 1):
            index = heapq.heappop(closed)[1]
            is_open[index] = True
            for child in (index + 1, int(self.rights[index])):
                is_open[child] = False
                if not self.is_leaf[child]:
                    heapq.heappush(closed, (-gains[child], child))
        return dict(sorted(is_open.items()))

    def describe_value(self, index: int, shown: int | None = None) -> str:
        """A node's numbers, or each output's class with its probability. With a `shown_column`, only that one."""
        values = self.values[index : index + 1]
        if self.outputs.classes is not None and shown is not None:
            rate = f"{self.describe_probability(self.outputs.expand(values)[0, shown])} {self.class_names[shown]}"
            # With costs, the rate no longer tells the reader the decision.
            return rate if self.outputs.costs is None else f"{rate} → {self.class_names[self._decision(index)[0]]}"
        if self.outputs.classes is None:
            numbers = [format_number(value, digits) for value, digits in zip(values[0], self._digits, strict=True)]
            numbers = numbers if shown is None else [numbers[shown]]
            return ", ".join(numbers) + (" (weighted)" if self.is_weighted else "")
        by_output = zip(self.outputs.classes, self.outputs.probabilities(values), self._decision(index), strict=True)
        return ", ".join(
            f"{one_line(classes[chosen])} ({self.describe_probability(probabilities[0, chosen])})"
            for classes, probabilities, chosen in by_output
        )

    def _decision(self, index: int) -> np.ndarray:
        """The index of the node's predicted class, for each output."""
        return self.outputs.decide(self.values[index : index + 1])[0]

    def describe_probability(self, probability: float) -> str:
        return ("weighted " if self.is_weighted else "") + format_percentage(probability)

    @cached_property
    def _digits(self) -> list[int]:
        """Significant digits for each output. Targets far from zero need more to tell the nodes apart."""
        spread = np.ptp(self.values, axis=0)
        offset = np.abs(self.values).max(axis=0) / np.where(spread > 0, spread, np.inf)
        return (4 + np.log10(np.maximum(offset, 1)).astype(int)).tolist()

    def shown_column(self, output: Any) -> int | None:
        """The column of `Outputs.expand` that a picture shows. None shows each node's whole prediction."""
        if output is not None:
            return find_output(output, self.outputs.names)
        return self.outputs.rarer_class if self.outputs.n_classes == [2] else None

    def describe_size(self, index: int, shown: int | None = None) -> str:
        """A node's number of rows as text.

        A weighted classifier adds the unweighted proportion of the `shown_column`, or of each predicted class.
        """
        size = f"{self.sizes[index]:,} {'row' if self.sizes[index] == 1 else 'rows'}"
        if self._class_counts is None:
            return size
        first_leaf = self._first_leaves[index]
        counts = self._class_counts[first_leaf : first_leaf + self.n_leaves[index]].sum(axis=0)
        columns = self._decision(index) + self.outputs.class_starts[:-1] if shown is None else [shown]
        proportions = (f"{format_percentage(counts[i] / self.sizes[index])} {self.class_names[i]}" for i in columns)
        return f"{size} ({', '.join(proportions)})"

    @cached_property
    def class_names(self) -> list[str]:
        """For each column of `Outputs.expand`."""
        return [one_line(label) for classes in self.outputs.classes_by_output for label in classes]

    @cached_property
    def _first_leaves(self) -> np.ndarray:
        """By node: the index, among the leaves, of the first leaf of its subtree."""
        return np.cumsum(self.is_leaf) - self.is_leaf


@dataclass(frozen=True, repr=False)
class Node:
    """One node of a fitted tree. Iterating over it gives its subtree, itself first and left before right."""

    view: TreeView
    index: int  # The node's index in the tree, as `apply` returns it.

    @property
    def is_leaf(self) -> bool:
        """Whether the node has no children."""
        return bool(self.view.is_leaf[self.index])

    @property
    def left(self) -> Node | None:
        """The child for the rows that pass the split."""
        return None if self.is_leaf else Node(self.view, self.index + 1)

    @property
    def right(self) -> Node | None:
        """The child for the other rows."""
        return None if self.is_leaf else Node(self.view, int(self.view.rights[self.index]))

    @property
    def split(self) -> Split | None:
        """The `Split` that sends rows to `left` or `right`. None for a leaf."""
        return None if self.is_leaf else split_of(self.view.tree, self.view.schema, self.index)

    @property
    def parent(self) -> Node | None:
        """None for the root."""
        return Node(self.view, int(self.view.parents[self.index])) if self.index else None

    @property
    def depth(self) -> int:
        """The number of splits above the node."""
        return int(self.view.depths[self.index])

    @property
    def condition(self) -> str:
        """What the parent's split asks of the rows that come here."""
        return self.view.describe(self.view.last_condition(self.index)) if self.index else "all rows"

    @property
    def rule(self) -> str:
        """All the conditions on the way here, merged by feature."""
        texts = [self.view.describe(condition) for condition in self.view.conditions(self.index).values()]
        if len(texts) > 1:
            texts = [f"({text})" if text.endswith((" or missing", " or other")) else text for text in texts]
        return " and ".join(texts) or "all rows"

    @property
    def n_samples(self) -> int:
        """The distinct training rows that come here."""
        return int(self.view.sizes[self.index])

    @property
    def weight(self) -> float:
        """That of the training rows that come here."""
        return float(self.view.weights[self.index])

    @property
    def impurity(self) -> float:
        """By the tree's criterion."""
        return float(self.view.impurities[self.index])

    @property
    def value(self) -> Any:
        """What `predict_proba` would give for a row that ended here or, for numbers, `predict`."""
        outputs = self.view.outputs
        values = self.view.values[[self.index]]
        if outputs.classes is None:
            return self.prediction
        return outputs.one_or_all([probabilities[0] for probabilities in outputs.probabilities(values)])

    @property
    def prediction(self) -> Any:
        """What `predict` would give for a row that ended here."""
        return self.view.outputs.predictions(self.view.values[[self.index]])[0]

    @property
    def outcome(self) -> str:
        """The prediction and the number of rows, as text."""
        return f"{self.view.describe_value(self.index)}, {self.view.describe_size(self.index)}"

    def __iter__(self) -> Iterator[Node]:
        stop = self.index + 2 * self.view.n_leaves[self.index] - 1
        return (Node(self.view, index) for index in range(self.index, stop))

    def leaves(self) -> Iterator[Node]:
        """Those of its subtree, from left to right."""
        return (node for node in self if node.is_leaf)

    def __repr__(self) -> str:
        return f"Node({self.index}, {self.rule}: {self.outcome})"
