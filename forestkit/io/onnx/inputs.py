"""The part of an ONNX graph that does what the schema does: from a model's columns to a matrix of floats."""

from typing import Any

import numpy as np

from forestkit.data.columns.codes import MISSING
from forestkit.data.columns.column import NEW_LEVEL, Column
from forestkit.data.columns.schema import Schema
from forestkit.data.extractors.parts import CALENDAR_PARTS
from forestkit.data.tables.cells import Kind
from forestkit.data.tables.opening import describe_column
from forestkit.data.tables.text_values import NULL_SPELLINGS
from forestkit.io.extracted import as_numbers
from forestkit.io.onnx.calendar import add_calendar_part
from forestkit.io.onnx.graph import Graph, export_error

MISSING_TIME = int(np.iinfo(np.int64).min)  # The integer behind NumPy's NaT.

_NULLS_AS_TEXT = "nan", "None", "<NA>"  # What onnxruntime makes of the nulls in an array of objects.
_AS_DOUBLES = Kind.NUMBER, Kind.BOOLEAN, Kind.EMPTY  # The kinds of column whose input is float64.


def missing_text(schema: Schema) -> str:
    """The text that stands for a missing value, since a string tensor has no null. It is no column's level."""
    token = "<missing>"
    levels = {level for column in schema.columns for level in column.levels or ()}
    while token in levels:
        token = f"<{token}>"
    return token


def text_tensor(texts: Any, owner: str) -> np.ndarray:
    """The texts as a string tensor. `owner` names their column in the error for a text that ONNX cannot hold."""
    for text in texts:
        if "\0" in text or text != text.encode(errors="replace").decode():
            raise export_error(f"{text!r} in {owner}: ONNX text is UTF-8 without NUL. Rename it and fit again.")
    return np.array(texts, object)


def add_inputs(graph: Graph, schema: Schema) -> tuple[str, dict[str, Any]]:
    """Add the inputs and their encoding. Returns the encoded matrix's name, and a description of each input."""
    token = missing_text(schema)
    n_columns = len(schema.columns)
    if schema.labels is None:
        for index, column in enumerate(schema.columns):
            if column.kind not in _AS_DOUBLES:
                raise export_error(
                    f"a model fitted on an array whose column {index} holds {column.kind}. Fit it on a frame."
                )
        matrix = graph.input("X", np.float64, n_columns, "numbers; NaN is missing")
        if any(column.levels is not None for column in schema.columns):
            slices = [graph.apply("Gather", matrix, [index], axis=1) for index in range(n_columns)]
            encoded = [_encode_numbers(graph, *pair) for pair in zip(slices, schema.columns, strict=True)]
            matrix = graph.apply("Concat", *encoded, axis=1)
        return matrix, {"X": {"holds": "numbers", "missing": "NaN"}}

    encoded = []
    declared = {}
    for index, (label, column) in enumerate(zip(schema.labels, schema.columns, strict=True)):
        facts: dict[str, Any] = {"holds": str(column.kind), "missing": "NaN"}
        if column.kind == Kind.TEXT:
            name = graph.input(str(label), object, 1, f"text; {token} is missing")
            encoded.append(_encode_text(graph, name, column, token, describe_column(schema.labels, index)))
            facts["missing"] = token
        elif column.kind in _AS_DOUBLES:
            name = graph.input(str(label), np.float64, 1, f"{column.kind}; NaN is missing")
            encoded.append(_encode_numbers(graph, name, column))
        else:
            facts |= {"missing": MISSING_TIME, "unit": "us" if column.tick else "ns"}
            name = graph.input(str(label), np.int64, 1, f"{column.kind} in {facts['unit']}; {MISSING_TIME} is missing")
            encoded.append(_encode_numbers(graph, _microseconds(graph, name, facts["unit"]), column))
        if column.text_format is not None:
            facts["parsed"] = f"text at fit, read as {column.text_format}; pass the values and not the text"
        declared[name] = facts
    for feature in schema.extracted:
        if feature.part in CALENDAR_PARTS:
            encoded.append(add_calendar_part(graph, encoded[feature.source], feature))
            continue
        # It has one axis, as `extracted_features` gives it.
        name = graph.input(feature.name, np.float64, None, "from extracted_features; NaN is missing")
        declared[name] = {"holds": "numbers", "missing": "NaN", "extracted_from": list(declared)[feature.source]}
        values = graph.apply("Unsqueeze", name, [1])
        if feature.column.n_codes:
            values = graph.apply("Where", graph.apply("Equal", values, float(MISSING)), np.nan, values)
        encoded.append(_encode_numbers(graph, values, as_numbers(feature)))
    return graph.apply("Concat", *encoded, axis=1), declared


def _microseconds(graph: Graph, times: str, unit: str) -> str:
    """Integer times in `unit` as float microseconds, with NaN for MISSING_TIME."""
    is_missing = graph.apply("Equal", times, MISSING_TIME)
    if unit == "us":
        return graph.apply("Where", is_missing, np.nan, graph.cast(times, np.float64))
    nanoseconds = graph.apply("Where", is_missing, 0, times)
    rest = graph.apply("Mod", nanoseconds, 1000)
    whole = graph.cast(graph.apply("Div", graph.apply("Sub", nanoseconds, rest), 1000), np.float64)
    fraction = graph.apply("Div", graph.cast(rest, np.float64), 1000.0)
    return graph.apply("Where", is_missing, np.nan, graph.apply("Add", whole, fraction))


def _index_of(graph: Graph, values: str, keys: np.ndarray) -> str:
    """Each value's index in `keys`, or -1 if it is not there."""
    return graph.apply(
        "LabelEncoder", values, keys_tensor=keys, values_tensor=np.arange(len(keys)), default_tensor=np.array([-1])
    )


def _encode_text(graph: Graph, texts: str, column: Column, token: str, name: str) -> str:
    """The texts' codes. ONNX cannot do `fold_spelling`, so the common other spellings of each level are listed."""
    levels = column.levels or ()
    others = {spell(level) for level in levels for spell in (str.lower, str.upper, str.title, str.strip)}
    codes = {text: column.code_of(text) for text in sorted(others | NULL_SPELLINGS)}
    codes = {text: code for text, code in codes.items() if code != NEW_LEVEL}
    codes |= dict.fromkeys((token, *_NULLS_AS_TEXT), column.null_code)
    codes |= {level: column.code_of(level) for level in levels}
    return _look_up(graph, _index_of(graph, texts, text_tensor(list(codes), name)), list(codes.values()), column)


def _encode_numbers(graph: Graph, values: str, column: Column) -> str:
    if column.levels is None:
        return values
    indices = _index_of(graph, values, np.array([*column.levels, np.inf]))
    indices = graph.apply("Where", graph.apply("IsNaN", values), len(column.levels), indices)
    return _look_up(graph, indices, [*map(column.code_of, column.levels), column.null_code], column)


def _look_up(graph: Graph, indices: str, codes: list[float], column: Column) -> str:
    """`codes[indices]`, where the index -1 gives the column's code for a new level."""
    return graph.apply("Gather", np.array([*codes, column.new_code], np.float64), indices)
