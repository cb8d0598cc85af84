"""What an imputer stores besides its schema: a forest for each column."""

from typing import Any

import numpy as np

from forestkit.data.columns.codes import FIRST_LEVEL
from forestkit.data.columns.schema import Schema
from forestkit.data.targets.outputs import Outputs
from forestkit.ensemble.imputing.choices import Choices
from forestkit.ensemble.imputing.filling import MANY_DECIMALS, MAX_DECIMALS
from forestkit.ensemble.imputing.fitting import FittedImputer
from forestkit.io.models import read_schema
from forestkit.io.state import Reader, Writer, check_array, check_integer, require
from forestkit.io.trees import read_trees, write_trees
from forestkit.model.model import Model
from forestkit.model.trees.tree_set import TreeSet


def write_fitted_imputer(writer: Writer, fitted: FittedImputer) -> dict[str, Any]:
    forests = [
        {
            "column": column,
            "classes": writer.value(model.outputs.classes and model.outputs.classes[0]),
            "n_trees": len(model.trees),
            "trees": writer.fields(write_trees(model.tree_set.trees)),
        }
        for column, model in fitted.models.items()
    ]
    fields = {name: value for name, value in fitted._asdict().items() if name not in ("schema", "models")}
    fields["choices"] = [[column, *own] for column, own in fitted.choices.items()]
    return writer.fields(fields) | {"forests": forests}


def read_fitted_imputer(reader: Reader, header: dict[str, Any]) -> FittedImputer:
    schema = read_schema(reader, header["model"])
    stored = header["fitted"]
    n_columns = len(schema.columns)
    starts, errors = (
        check_array(reader.value(stored[name]), name, np.float64, (n_columns,)) for name in ("starts", "errors")
    )
    decimals = check_array(
        reader.value(stored["decimals"]), "decimals", np.int64, (n_columns,), MANY_DECIMALS, MAX_DECIMALS
    )
    coded = schema.n_codes > 0
    require(((starts[coded] >= 0) & (starts[coded] < schema.n_codes[coded])).all(), "starts is out of range")
    models = {
        check_integer(forest["column"], "column", 0, n_columns - 1): _read_forest(reader, forest, schema)
        for forest in stored["forests"]
    }
    choices = {
        check_integer(column, "column", 0, n_columns - 1): _checked_choices(values, texts)
        for column, values, texts in reader.value(stored.get("choices", []))  # Older files have none.
    }
    require(all(schema.columns[column].levels is None for column in choices), "a column of levels has choices")
    n_rounds = check_integer(stored["n_rounds"], "n_rounds", 1, 2**31)
    return FittedImputer(schema, models, starts, errors, decimals, n_rounds, choices)


def _checked_choices(values: Any, texts: Any) -> Choices:
    values = check_array(values, "choices", np.float64)
    require(len(values) and np.isfinite(values).all(), "choices is out of range")
    require(texts is None or [*map(type, texts)] == [str] * len(values), "the texts do not match the choices")
    return Choices(values, None if texts is None else np.array(texts, object))


def _read_forest(reader: Reader, stored: dict[str, Any], schema: Schema) -> Model:
    """Its predictions become cells of the matrix, so they must be codes that its column has."""
    column = schema.columns[stored["column"]]
    outputs = Outputs(1)
    if column.levels is not None or stored["classes"] is not None:
        first = FIRST_LEVEL if column.n_codes else 0
        last = 1 if column.levels is None else first + len(column.levels) - 1
        outputs = Outputs(1, [check_array(reader.value(stored["classes"]), "classes", np.float64, None, first, last)])
        require(outputs.n_classes[0], "a column has no classes")
    n_trees = check_integer(stored["n_trees"], "n_trees", 1, 2**31)
    trees = read_trees(Reader(reader.fields(stored["trees"])), n_trees, schema.n_codes, outputs.n_values, 0)
    return Model(schema, outputs, TreeSet(trees))
