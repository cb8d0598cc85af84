"""A tree is a CASE expression, and a forest is their mean, added in the order in which `predict` adds them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from forestkit.data.costs import TIE, regrets_of
from forestkit.data.outputs import Outputs, find_output
from forestkit.io.sql.dialect import Dialect, export_error
from forestkit.model.blend import BlendPredictor
from forestkit.model.predictor import Predictor
from forestkit.model.split import split_of
from forestkit.model.statistics import sum_over_leaves
from forestkit.model.tree import Tree

MAX_LEAVES = 100_000  # Of all trees, and counted once for each class if a forest chooses among over two.
MAX_TREES = 500  # SQLite and DuckDB nest a sum one level for each term, and allow 1,000 levels.
MAX_CLASSES = 500  # SQLite's limit on the parts of a UNION.
MAX_LEVELS = 2_000_000  # In all lists of levels.
MAX_SQLITE_NESTING = 10  # Before version 3.46, its parser has a stack of 100 symbols, and a CASE in a CASE takes six.
_SMALLER = (
    "Make it smaller with max_leaf_nodes, min_samples_leaf, ccp_alpha or fewer trees, or score it outside the database."
)


def to_sql(predictor: Predictor, dialect_name: str, output: Any) -> str:
    dialect = Dialect(dialect_name, predictor.model.schema)
    return dialect.guarded(_model_sql(dialect, predictor, output))


def _model_sql(dialect: Dialect, predictor: Predictor, output: Any) -> str:
    _, outputs, tree_set = predictor.model
    if isinstance(predictor, BlendPredictor):
        raise export_error("a blend, which has a linear term and many trees. Use a forest, or to_onnx.")
    if output is None and outputs.n_outputs > 1:
        raise ValueError(f"An expression has one value, so output must be one of {outputs.names[:20]}.")
    column = None if output is None else find_output(output, outputs.names)
    decides = column is None and outputs.classes is not None
    is_one_tree = len(tree_set.trees) == 1
    _check_size(predictor, outputs.n_values if decides and not is_one_tree else 1)
    trees = list(predictor.trees)
    if not decides:
        return _column_sql(dialect, trees, outputs, column or 0)
    labels = [dialect.label(label) for label in outputs.names]
    if is_one_tree:
        classes = outputs.decide(trees[0].leaf_values())[:, 0]
        return _tree_sql(dialect, trees[0], classes, labels.__getitem__)
    if outputs.is_binary:
        second = _mean_sql(dialect, trees, [_stored(tree, 0) for tree in trees])
        return f"CASE WHEN {second} > {dialect.number(outputs.threshold)} THEN {labels[-1]} ELSE {labels[0]} END"
    return _choice_sql(dialect, trees, outputs, labels)


def _check_size(predictor: Predictor, n_copies: int) -> None:
    schema, _, tree_set = predictor.model
    trees = tree_set.trees
    n_leaves = sum(len(tree.leaf_sizes) for tree in trees)
    if len(trees) > MAX_TREES:
        raise export_error(f"{len(trees):,} trees: the limit is {MAX_TREES}. {_SMALLER}")
    if n_leaves * n_copies > MAX_LEAVES or n_copies > MAX_CLASSES:
        each = f" for each of {n_copies:,} classes" if n_copies > 1 else ""
        limits = f"{MAX_LEAVES:,} in all" + (f", and {MAX_CLASSES} classes" if n_copies > MAX_CLASSES else "")
        raise export_error(f"{n_leaves:,} leaves{each}: the limit is {limits}. {_SMALLER}")
    n_levels = np.array([*(len(column.levels or ()) for column in schema.columns), 0])
    if (n_listed := n_copies * sum(n_levels[tree.features].sum() for tree in trees) // 2) > MAX_LEVELS:
        raise export_error(f"splits that list about {n_listed:,} levels: the limit is {MAX_LEVELS:,}. {_SMALLER}")


def _stored(tree: Tree, column: int) -> np.ndarray:
    return tree.leaf_values()[:, [column]].toarray()[:, 0]


def _column_sql(dialect: Dialect, trees: list[Tree], outputs: Outputs, column: int) -> str:
    """A number or a probability. `column` is an index into `outputs.names`."""
    if not outputs.is_binary:
        return _mean_sql(dialect, trees, [_stored(tree, column) for tree in trees])
    output = int(np.searchsorted(outputs.class_starts, column, "right")) - 1
    second = _mean_sql(dialect, trees, [_stored(tree, output) for tree in trees])
    return f"(1 - {second})" if column == outputs.class_starts[output] else second


def _mean_sql(dialect: Dialect, trees: list[Tree], values: Sequence[np.ndarray]) -> str:
    """`values` holds each tree's, by leaf."""
    cases = (_tree_sql(dialect, tree, own, dialect.number) for tree, own in zip(trees, values, strict=True))
    terms = [f"CAST({case} AS {dialect.double})" for case in cases]
    return terms[0] if len(terms) == 1 else "(({}) / {})".format("\n+ ".join(terms), len(terms))


def _choice_sql(dialect: Dialect, trees: list[Tree], outputs: Outputs, labels: list[str]) -> str:
    """The class that `Outputs.decide` chooses. A subquery with a row for each class names each sum only once."""
    prefix = "class_"
    while any(name.casefold().startswith(prefix) for name in dialect.names):
        prefix = f"_{prefix}"
    index, label, score, least = (prefix + name for name in ("index", "label", "score", "least"))
    values = [tree.leaf_values().toarray() for tree in trees]
    if outputs.costs is not None:
        values = [own @ regrets_of(outputs.costs) for own in values]
    rows = "\nUNION ALL ".join(
        f"SELECT {i} AS {index}, {own} AS {label}, {_mean_sql(dialect, trees, [v[:, i] for v in values])} AS {score}"
        for i, own in enumerate(labels)
    )
    if outputs.costs is None:
        return dialect.first_row(label, f"({rows}) {prefix}scores", f"{score} DESC, {index}")
    with_least = f"SELECT {index}, {label}, {score}, MIN({score}) OVER () AS {least} FROM ({rows}) {prefix}scores"
    return dialect.first_row(
        label, f"({with_least}) {prefix}all WHERE {score} <= {least} * {dialect.number(TIE)}", index
    )


def _tree_sql(dialect: Dialect, tree: Tree, by_leaf: np.ndarray, literal: Callable[[Any], str]) -> str:
    """One CASE follows the larger child of each split, and nests the smaller. So n leaves nest at most log2 n deep."""
    first_leaves = (np.cumsum(tree.is_leaf) - tree.is_leaf).tolist()
    n_leaves = sum_over_leaves(tree, np.ones(len(by_leaf))).astype(int).tolist()
    n_changes = np.append(0, np.cumsum(by_leaf[1:] != by_leaf[:-1])).tolist()
    rights = tree.nodes["right"].tolist()

    def is_constant(node: int) -> bool:
        return bool(n_changes[first_leaves[node]] == n_changes[first_leaves[node] + n_leaves[node] - 1])

    def case_of(node: int, nesting: int) -> str:
        branches = []
        while not is_constant(node):
            if dialect.is_sqlite and nesting >= MAX_SQLITE_NESTING:
                raise export_error(f"a tree so evenly deep that SQLite's parser would refuse it. {_SMALLER}")
            left, right = node + 1, rights[node]
            nests_left = n_leaves[left] <= n_leaves[right]
            condition = dialect.condition(split_of(tree, dialect.schema, node), nests_left)
            nested = case_of(left if nests_left else right, nesting + 1)
            branches.append(f"\n{'  ' * nesting}WHEN {condition} THEN {nested}")
            node = right if nests_left else left
        value = literal(by_leaf[first_leaves[node]].item())
        return f"CASE{''.join(branches)} ELSE {value} END" if branches else value

    return case_of(0, 0)
