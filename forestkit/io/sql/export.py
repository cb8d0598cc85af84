"""A tree is a CASE expression, and a forest is their mean, added in the order in which `predict` adds them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from forestkit.data.targets.costs import TIE, regrets_of
from forestkit.data.targets.outputs import Outputs, find_output
from forestkit.io.sql.linear import curves_sql
from forestkit.io.sql.writer import Writer, export_error
from forestkit.io.symbols import Symbol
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
    "Make it smaller with max_leaf_nodes, min_samples_leaf, ccp_alpha, fewer trees or less effort, or score it outside "
    "the database."
)


def to_sql(model: Model, dialect_name: str, output: Any) -> str:
    outputs = model.outputs
    if output is None and outputs.n_outputs > 1:
        raise ValueError(f"An expression has one value, so output must be one of {outputs.names[:20]}.")
    writer = Writer(dialect_name, model.schema)
    if output is None and outputs.classes is not None:
        return writer.finish(_class_sql(writer, model))
    return writer.finish(_value_sql(writer, model, 0 if output is None else find_output(output, outputs.names)))


def _value_sql(writer: Writer, model: Model, column: int) -> str:
    """A number or a probability. `column` is an index into `outputs.names`."""
    outputs = model.outputs
    output = column if outputs.classes is None else int(np.searchsorted(outputs.class_starts, column, "right")) - 1
    if model.link is None:
        _check_size(model, 1)
        score = _score_sql(writer, model, _only(output if outputs.is_binary else column, outputs))
        return f"(1 - {score})" if outputs.is_binary and column == outputs.class_starts[output] else score
    if outputs.classes is None:
        return _linked_sql(writer, model, output, lambda linked: linked[0])
    own = column - outputs.class_starts[output]
    return _linked_sql(writer, model, output, lambda linked: f"({linked[own]} / ({' + '.join(linked)}))")


def _class_sql(writer: Writer, model: Model) -> str:
    """The class that `Outputs.decide` chooses. A link keeps the order of the classes, so only costs need it."""
    outputs = model.outputs
    labels = [writer.label(label) for label in outputs.names]
    if len(model.trees) == 1 and model.linear is None and model.link is None:
        _check_size(model, 1)
        return _tree_sql(writer, model.trees[0], outputs.decide(model.trees[0].leaf_values())[:, 0], labels.__getitem__)
    if outputs.is_binary:
        if len(labels) == 1:
            return labels[0]
        second = _value_sql(writer, replace(model, link=None) if outputs.costs is None else model, 1)
        return f"CASE WHEN {second} > {writer.number(outputs.threshold)} THEN {labels[1]} ELSE {labels[0]} END"

    if len(labels) > MAX_CLASSES:
        raise export_error(f"a choice among {len(labels):,} classes: the limit is {MAX_CLASSES} classes. {_SMALLER}")
    # The first class whose score is the best, or ties with the best.
    weights = np.eye(len(labels)) if outputs.costs is None else regrets_of(outputs.costs).T
    best, matches = ("MAX", "{} >= {}") if outputs.costs is None else ("MIN", "{} <= {} * " + writer.number(TIE))
    if model.link is not None and outputs.costs is not None:

        def choose(linked: list[str]) -> str:
            regrets = [map(partial(writer.arithmetic, "*"), linked, own, strict=True) for own in weights.tolist()]
            return _choice_by_case([f"({' + '.join(terms)})" for terms in regrets], labels, matches)

        return _linked_sql(writer, model, 0, choose)
    has_subquery = writer.dialect.has_correlated_tables
    _check_size(model, len(labels) * (1 if has_subquery else len(labels) - 1))
    scores = [_score_sql(writer, model, own) for own in weights]
    if has_subquery:
        return _choice_by_subquery(writer, scores, labels, best, matches)
    return _choice_by_case(scores, labels, matches)


def _linked_sql(writer: Writer, model: Model, output: int, finish: Callable[[list[str]], str]) -> str:
    """`finish` of what the link makes of one output's score, or of the score of each of its classes."""
    outputs = model.outputs
    has_one_score = outputs.n_values == outputs.n_outputs
    columns = [output] if has_one_score else range(*outputs.class_starts[output : output + 2])

    def formula(scores: list[str]) -> str:
        symbols: list[Any] = [Symbol(score, writer.arithmetic) for score in scores]
        if outputs.is_binary:
            symbols = [1 - symbols[0], symbols[0]][: outputs.n_classes[output]]
        assert model.link is not None
        return finish([model.link(symbol).term for symbol in symbols])

    has_subquery = writer.dialect.has_correlated_tables
    _check_size(model, len(columns) if has_subquery else formula(["\0"] * len(columns)).count("\0"))
    scores = [_score_sql(writer, model, _only(column, outputs)) for column in columns]
    if not has_subquery:
        return formula(scores)
    prefix = writer.free_prefix("class_")
    names = [f"{prefix}{column}" for column in columns]
    named = ",\n".join(f"{score} AS {name}" for score, name in zip(scores, names, strict=True))
    return f"(SELECT {formula(names)} FROM (SELECT {named}) {prefix}scores)"


def _check_size(model: Model, n_copies: int) -> None:
    schema, tree_set = model.schema, model.tree_set
    trees = tree_set.trees
    n_leaves = sum(len(tree.leaf_sizes) for tree in trees)
    if len(trees) > MAX_TREES:
        raise export_error(f"{len(trees):,} trees: the limit is {MAX_TREES}. {_SMALLER}")
    if n_leaves * n_copies > MAX_LEAVES:
        each = f", which the expression repeats {n_copies:,} times" if n_copies > 1 else ""
        raise export_error(f"{n_leaves:,} leaves{each}: the limit is {MAX_LEAVES:,} in all. {_SMALLER}")
    n_levels = np.array([*(len(column.levels or ()) for column in schema.feature_columns), 0])
    if (n_listed := n_copies * sum(n_levels[tree.features].sum() for tree in trees) // 2) > MAX_LEVELS:
        raise export_error(f"splits that list about {n_listed:,} levels: the limit is {MAX_LEVELS:,}. {_SMALLER}")


def _only(column: int, outputs: Outputs) -> np.ndarray:
    return np.eye(1, outputs.n_values, column)[0]


def _score_sql(writer: Writer, model: Model, weights: np.ndarray) -> str:
    """The mean of the trees plus the linear term, as a sum of the model's values with these weights."""
    cases = (_tree_sql(writer, tree, tree.leaf_values() @ weights, writer.number) for tree in model.trees)
    terms = [f"CAST({case} AS {writer.double})" for case in cases]
    mean = terms[0] if len(terms) == 1 else "(({}) / {})".format("\n+ ".join(terms), len(terms))
    if (linear := model.linear) is None:
        return mean
    terms = [writer.number(float(linear.intercept @ weights)), *curves_sql(writer, linear, linear.values @ weights)]
    return "({} + ({}))".format(mean, "\n+ ".join(terms))


def _choice_by_case(scores: list[str], labels: list[str], matches: str) -> str:
    # A class that was passed over is not the best, so each need only match those after it.
    branches = (
        f"\nWHEN {' AND '.join(matches.format(scores[i], later) for later in scores[i + 1 :])} THEN {label}"
        for i, label in enumerate(labels[:-1])
    )
    return f"CASE{''.join(branches)} ELSE {labels[-1]} END"


def _choice_by_subquery(writer: Writer, scores: list[str], labels: list[str], best: str, matches: str) -> str:
    """A table with a row for each class names each score only once. `best` is an aggregate function."""
    prefix = writer.free_prefix("class_")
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
