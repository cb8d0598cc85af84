"""The part of an ONNX graph that adds the linear term to the mean of the trees, and applies the link."""

from itertools import pairwise

import numpy as np

from forestkit.data.columns.schema import Schema
from forestkit.data.targets.outputs import Outputs
from forestkit.io.onnx.graph import Graph
from forestkit.io.symbols import Symbol
from forestkit.model.linear import LinearTerm
from forestkit.model.links import Link

_OPERATORS = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "**": "Pow"}


def add_linear_term(graph: Graph, matrix: str, tree_means: str, linear: LinearTerm, schema: Schema) -> str:
    is_category = schema.n_codes[linear.columns] > 0
    scores = graph.apply("Add", tree_means, linear.intercept)
    if is_category.any():
        codes = graph.cast(graph.apply("Gather", matrix, linear.columns[is_category], axis=1), np.int64)
        values = graph.apply("Gather", linear.values, graph.apply("Add", codes, linear.starts[:-1][is_category] + 1))
        scores = graph.apply("Add", scores, graph.apply("ReduceSum", values, [1], keepdims=0))
    if not is_category.all():
        scores = graph.apply("Add", scores, _add_number_curves(graph, matrix, linear, np.flatnonzero(~is_category)))
    return scores


def _add_number_curves(graph: Graph, matrix: str, linear: LinearTerm, curves: np.ndarray) -> str:
    """A curve is its value at its first knot, plus each stretch's rise times the share of it that lies below x."""
    missing = linear.starts[curves]
    uppers = [np.arange(linear.starts[curve] + 2, linear.starts[curve + 1]) for curve in curves]
    upper = np.concatenate(uppers)
    columns = np.repeat(linear.columns[curves], [len(own) for own in uppers])
    halves = graph.apply("Div", graph.apply("Gather", matrix, columns, axis=1), 2.0)
    above = graph.apply(
        "Sub", graph.apply("Where", graph.apply("IsNaN", halves), -np.inf, halves), linear.knots[upper - 1]
    )
    shares = graph.apply("Div", above, linear.knots[upper] - linear.knots[upper - 1])
    shares = graph.apply("Min", graph.apply("Max", shares, 0.0), 1.0)
    rises = graph.apply("MatMul", shares, linear.values[upper] - linear.values[upper - 1])
    is_missing = graph.apply("IsNaN", graph.apply("Gather", matrix, linear.columns[curves], axis=1))
    gaps = graph.apply(
        "MatMul", graph.cast(is_missing, np.float64), linear.values[missing] - linear.values[missing + 1]
    )
    return graph.apply("Add", graph.apply("Add", rises, gaps), linear.values[missing + 1].sum(axis=0))


def add_link(graph: Graph, scores: str, link: Link, outputs: Outputs) -> str:
    """As `apply_link`."""

    def linked(values: str) -> str:
        return link(Symbol(values, lambda operator, *operands: graph.apply(_OPERATORS[operator], *operands))).term

    results = linked(scores)
    if outputs.classes is None:
        return results
    if outputs.is_binary:
        shares = graph.apply("Div", results, graph.apply("Add", linked(graph.apply("Sub", 1.0, scores)), results))
        return graph.apply("Mul", shares, 1.0 * np.equal(outputs.n_classes, 2))
    parts = [graph.apply("Gather", results, np.arange(*ends), axis=1) for ends in pairwise(outputs.class_starts)]
    return graph.apply(
        "Concat", *(graph.apply("Div", part, graph.apply("ReduceSum", part, [1])) for part in parts), axis=1
    )
