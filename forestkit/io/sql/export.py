"""A tree is a CASE expression, and a forest is their mean, added in the order in which `predict` adds them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from forestkit.data.targets.costs import TIE, regrets_of
from forestkit.data.targets.outputs import Outputs, find_output
from forestkit.io.sql.writer import Writer, export_error
from forestkit.model.model import Model
from forestkit.model.split import split_of
from forestkit.model.trees.statistics import sum_over_leaves
from forestkit.model.trees.tree import Tree

MAX_LEAVES = 100_000  # Of all trees, and counted each time that the expression repeats them.
MAX_TREES = 500  # SQLite and DuckDB nest a sum one level for each term, and allow 1,000 levels.
MAX_CLASSES = 500  # SQLite's limit on the parts of a UNION.
MAX_LEVELS = 2_000_000  # In all lists of levels.
# Of CASE in one tree. T-SQL allows 10 in all. Before version 3.46, SQLite's parser has a stack of 100 symbols, of which
# each CASE takes six. The choice of a class, a test on a time and the user's own query need the rest.
MAX_NESTING = 5
_SMALLER = (
    "Make it smaller with max_leaf_nodes, min_samples_leaf, ccp_alpha or fewer trees, or score it outside the database."
)


def to_sql(model: Model, dialect_name: str, output: Any) -> str:
    writer = Writer(dialect_name, model.schema)
    return writer.guarded(_model_sql(writer, model, output))


def _model_sql(writer: Writer, model: Model, output: Any) -> str:
    outputs, tree_set = model.outputs, model.tree_set
    if model.linear is not None or model.link is not None:
        raise export_error("a blend, which has a linear term and many trees. Use a forest, or to_onnx.")
    if output is None and outputs.n_outputs > 1:
        raise ValueError(f"An expression has one value, so output must be one of {outputs.names[:20]}.")
    column = None if output is None else find_output(output, outputs.names)
    decides = column is None and outputs.classes is not None
    is_one_tree = len(tree_set.trees) == 1
    n_scores = outputs.n_values if decides and not is_one_tree else 1
    _check_size(model, n_scores, writer.dialect.has_correlated_tables)
    trees = list(model.trees)
    if not decides:
        return _column_sql(writer, trees, outputs, column or 0)
    labels = [writer.label(label) for label in outputs.names]
    if is_one_tree:
        classes = outputs.decide(trees[0].leaf_values())[:, 0]
        return _tree_sql(writer, trees[0], classes, labels.__getitem__)
    if outputs.is_binary:
        second = _mean_sql(writer, trees, [_stored(tree, 0) for tree in trees])
        return f"CASE WHEN {second} > {writer.number(outputs.threshold)} THEN {labels[-1]} ELSE {labels[0]} END"
    return _choice_sql(writer, trees, outputs, labels)


def _check_size(model: Model, n_scores: int, has_correlated_tables: bool) -> None:
    n_copies = n_scores if has_correlated_tables or n_scores == 1 else n_scores * (n_scores - 1)
    schema, tree_set = model.schema, model.tree_set
    trees = tree_set.trees
    n_leaves = sum(len(tree.leaf_sizes) for tree in trees)
    if len(trees) > MAX_TREES:
        raise export_error(f"{len(trees):,} trees: the limit is {MAX_TREES}. {_SMALLER}")
    if n_leaves * n_copies > MAX_LEAVES or n_scores > MAX_CLASSES:
        each = f", repeated {n_copies:,} times to choose among {n_scores:,} classes" if n_copies > 1 else ""
        limits = f"{MAX_LEAVES:,} in all" + (f", and {MAX_CLASSES} classes" if n_scores > MAX_CLASSES else "")
        raise export_error(f"{n_leaves:,} leaves{each}: the limit is {limits}. {_SMALLER}")
    n_levels = np.array([*(len(column.levels or ()) for column in schema.columns), 0])
    if (n_listed := n_copies * sum(n_levels[tree.features].sum() for tree in trees) // 2) > MAX_LEVELS:
        raise export_error(f"splits that list about {n_listed:,} levels: the limit is {MAX_LEVELS:,}. {_SMALLER}")


def _stored(tree: Tree, column: int) -> np.ndarray:
    return tree.leaf_values()[:, [column]].toarray()[:, 0]


def _column_sql(writer: Writer, trees: list[Tree], outputs: Outputs, column: int) -> str:
    """A number or a probability. `column` is an index into `outputs.names`."""
    if not outputs.is_binary:
        return _mean_sql(writer, trees, [_stored(tree, column) for tree in trees])
    output = int(np.searchsorted(outputs.class_starts, column, "right")) - 1
    second = _mean_sql(writer, trees, [_stored(tree, output) for tree in trees])
    return f"(1 - {second})" if column == outputs.class_starts[output] else second


def _mean_sql(writer: Writer, trees: list[Tree], values: Sequence[np.ndarray]) -> str:
    """`values` holds each tree's, by leaf."""
    cases = (_tree_sql(writer, tree, own, writer.number) for tree, own in zip(trees, values, strict=True))
    terms = [f"CAST({case} AS {writer.double})" for case in cases]
    return terms[0] if len(terms) == 1 else "(({}) / {})".format("\n+ ".join(terms), len(terms))


def _choice_sql(writer: Writer, trees: list[Tree], outputs: Outputs, labels: list[str]) -> str:
    """The class that `Outputs.decide` chooses: the first whose score is the best, or ties with the best."""
    values = [tree.leaf_values().toarray() for tree in trees]
    if outputs.costs is not None:
        values = [own @ regrets_of(outputs.costs) for own in values]
    scores = [_mean_sql(writer, trees, [own[:, i] for own in values]) for i in range(len(labels))]
    if outputs.costs is None:
        best, matches = "MAX", "{} >= {}"
    else:
        best, matches = "MIN", "{} <= {} * " + writer.number(TIE)
    if writer.dialect.has_correlated_tables:
        return _choice_by_subquery(writer, scores, labels, best, matches)
    # A class that was passed over is not the best, so each need only match those after it.
    branches = (
        f"\nWHEN {' AND '.join(matches.format(scores[i], later) for later in scores[i + 1 :])} THEN {label}"
        for i, label in enumerate(labels[:-1])
    )
    return f"CASE{''.join(branches)} ELSE {labels[-1]} END"


def _choice_by_subquery(writer: Writer, scores: list[str], labels: list[str], best: str, matches: str) -> str:
    """A table with a row for each class names each score only once. `best` is an aggregate function."""
    prefix = "class_"
    while any(name.casefold().startswith(prefix) for name in writer.names):
        prefix = f"_{prefix}"
    index, label, score, top = (prefix + name for name in ("index", "label", "score", "top"))
    rows = "\nUNION ALL ".join(
        f"SELECT {i} AS {index}, {labels[i]} AS {label}, {scores[i]} AS {score}" for i in range(len(labels))
    )
    with_top = f"SELECT {index}, {label}, {score}, {best}({score}) OVER () AS {top} FROM ({rows}) {prefix}scores"
    return f"(SELECT {label} FROM ({with_top}) {prefix}all WHERE {matches.format(score, top)} ORDER BY {index} LIMIT 1)"


def _tree_sql(writer: Writer, tree: Tree, by_leaf: np.ndarray, literal: Callable[[Any], str]) -> str:
    """One CASE follows the larger child of each split, and nests the smaller, which is at most half of the leaves."""
    first_leaves = (np.cumsum(tree.is_leaf) - tree.is_leaf).tolist()
    n_leaves = sum_over_leaves(tree, np.ones(len(by_leaf))).astype(int).tolist()
    n_changes = np.append(0, np.cumsum(by_leaf[1:] != by_leaf[:-1])).tolist()
    rights = tree.nodes["right"].tolist()

    def is_constant(node: int) -> bool:
        return bool(n_changes[first_leaves[node]] == n_changes[first_leaves[node] + n_leaves[node] - 1])

    def follow(node: int) -> tuple[list[tuple[str, int]], str]:
        """Along the larger children: each smaller child with its condition, and the value at the end."""
        exits = []
        while not is_constant(node):
            left, right = node + 1, rights[node]
            exits_left = n_leaves[left] <= n_leaves[right]
            condition = writer.condition(split_of(tree, writer.schema, node), exits_left)
            exits.append((condition, left if exits_left else right))
            node = right if exits_left else left
        return exits, literal(by_leaf[first_leaves[node]].item())

    def branches_of(condition: str, node: int, nesting: int) -> Iterator[tuple[list[str], str]]:
        """The conditions and result of each WHEN for a node. At the deepest nesting, AND takes the place of CASE."""
        if nesting < MAX_NESTING or is_constant(node):
            yield [condition], case_of(node, nesting + 1)
            return
        exits, last = follow(node)
        for inner, child in exits:
            for tests, result in branches_of(inner, child, nesting):
                yield [condition, *tests], result
        yield [condition], last

    def case_of(node: int, nesting: int) -> str:
        exits, last = follow(node)
        branches = (branch for condition, child in exits for branch in branches_of(condition, child, nesting))
        whens = "".join(f"\n{'  ' * (nesting - 1)}WHEN {_all_of(tests)} THEN {result}" for tests, result in branches)
        return f"CASE{whens} ELSE {last} END" if exits else last

    return case_of(0, 1)


def _all_of(conditions: list[str]) -> str:
    return conditions[0] if len(conditions) == 1 else " AND ".join(f"({condition})" for condition in conditions)
