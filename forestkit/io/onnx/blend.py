"""The part of an ONNX graph that adds a blend's linear term to the mean of its trees, and calibrates the sum."""

from itertools import pairwise

import numpy as np

from forestkit.data.outputs import Outputs
from forestkit.io.onnx.graph import Graph
from forestkit.model.blend import BlendPredictor, Sharpening
from forestkit.model.linear import LinearTerm


def add_blend(graph: Graph, matrix: str, tree_means: str, predictor: BlendPredictor) -> str:
    linear = predictor.linear
    schema, outputs, _ = predictor.model
    is_category = schema.n_codes[linear.columns] > 0
    scores = graph.apply("Add", tree_means, linear.intercept)
    if is_category.any():
        codes = graph.cast(graph.apply("Gather", matrix, linear.columns[is_category], axis=1), np.int64)
        values = graph.apply("Gather", linear.values, graph.apply("Add", codes, linear.starts[:-1][is_category] + 1))
        scores = graph.apply("Add", scores, graph.apply("ReduceSum", values, [1], keepdims=0))
    if not is_category.all():
        scores = graph.apply("Add", scores, _add_number_curves(graph, matrix, linear, np.flatnonzero(~is_category)))
    return scores if predictor.sharpening is None else _add_sharpening(graph, scores, predictor.sharpening, outputs)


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


def _add_sharpening(graph: Graph, scores: str, sharpening: Sharpening, outputs: Outputs) -> str:
    def raised(values: str) -> str:
        root = graph.apply("Sqrt", graph.apply("Add", graph.apply("Mul", values, values), sharpening.softness**2))
        return graph.apply("Pow", graph.apply("Add", values, root), sharpening.power)

    powers = raised(scores)
    if outputs.is_binary:
        shares = graph.apply("Div", powers, graph.apply("Add", raised(graph.apply("Sub", 1.0, scores)), powers))
        return graph.apply("Mul", shares, 1.0 * np.equal(outputs.n_classes, 2))
    parts = [graph.apply("Gather", powers, np.arange(*ends), axis=1) for ends in pairwise(outputs.class_starts)]
    return graph.apply(
        "Concat", *(graph.apply("Div", part, graph.apply("ReduceSum", part, [1])) for part in parts), axis=1
    )
