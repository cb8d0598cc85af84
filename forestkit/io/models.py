"""How a `Model` is stored: its schema, outputs, trees, linear term and link."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from forestkit.data.columns.schema import Schema
from forestkit.data.targets.outputs import Outputs
from forestkit.io.fields import ANY, LARGEST, Array, Field, Known, ListOf, Maybe, Record, Scalar
from forestkit.io.schemas import SCHEMA_RECORD
from forestkit.io.state import Reader, Writer, require
from forestkit.io.trees import Trees
from forestkit.model.linear import LinearTerm
from forestkit.model.links import CappedExponential, Exponential, Halving, NotNegative, Sharpening
from forestkit.model.model import Model
from forestkit.model.trees.statistics import node_values

_MAX_OUTPUTS = 1 << 20


def _checked_outputs(n_outputs: int, classes: list[Any] | None, costs: Any, rarer_class: int) -> Outputs:
    require(classes is None or len(classes) == n_outputs, "the classes do not match the outputs")
    for own in classes or ():
        require(isinstance(own, np.ndarray) and own.ndim == 1 and own.size, "an output has no classes")
    return Outputs(n_outputs, classes, rarer_class=rarer_class).with_costs(costs)


def _check_model(model: Model) -> None:
    # An output with one class must never predict a second.
    if model.outputs.is_binary and len(single := np.flatnonzero(np.equal(model.outputs.n_classes, 1))):
        for tree in model.trees:
            has_second = node_values(tree)[:, single].any() or tree.leaf_values()[:, single].sum()
            require(not has_second, "a class is out of range")
    if model.linear is not None:
        check_linear(model.linear, model.schema)


def check_linear(term: LinearTerm, schema: Schema) -> None:
    _, columns, starts, knots, _ = term
    sizes = np.diff(starts)
    require(len(sizes) == len(columns) and starts[0] == 0 and starts[-1] == len(knots), "the curves do not add up")
    require((sizes > 2).all(), "a curve has too few knots")
    n_codes = schema.n_codes[columns]
    require(((n_codes == 0) | (n_codes == sizes - 1)).all(), "a curve does not match its category")
    for own in np.split(knots, starts[1:])[:-1]:
        require((np.abs(own[1:]) <= LARGEST / 2).all() and (own[2:] > own[1:-1]).all(), "the knots do not ascend")


class _Link(Field):
    """One of our links, under its name. Any other is code, which only a pickle can hold."""

    def write(self, value: Any, writer: Writer) -> Any:
        kind = type(value)
        return {kind.__name__: _LINKS[kind].write(value, writer)} if kind in _LINKS else writer.value(value)

    def read(self, stored: Any, reader: Reader, known: Known) -> Any:
        for kind, record in _LINKS.items():
            if kind.__name__ in stored:
                return record.read(stored[kind.__name__], reader, known)
        require(callable(link := reader.value(stored)), "the link is unknown")
        return link


_OUTPUTS = Record(
    _checked_outputs,
    n_outputs=Scalar(int, 1, _MAX_OUTPUTS),
    classes=Maybe(ListOf(ANY)),
    costs=ANY,
    rarer_class=Scalar(int, 0, 1),
)
LINEAR = Record(
    LinearTerm,
    intercept=Array(np.float64, ("n_values",), -LARGEST, LARGEST),
    columns=Array(np.int64, (None,), 0, "n_features"),
    starts=Array(np.int64, low=0),
    knots=Array(np.float64, ("n_knots",)),
    values=Array(np.float64, ("n_knots", "n_values"), -LARGEST, LARGEST),
)
_LINKS: dict[type, Record] = {
    Sharpening: Record(Sharpening, power=Scalar(float, 0, LARGEST), softness=Scalar(float, 0, LARGEST**0.5)),
    Exponential: Record(Exponential, base=Scalar(float, 1, 10)),
    CappedExponential: Record(CappedExponential, highest=Scalar(float, -750, 710)),
    NotNegative: Record(NotNegative, unit=Scalar(float, 2.0**-1022, LARGEST)),
    Halving: Record(Halving, average=Scalar(float, 0, LARGEST)),
}
_LINEAR_AND_LINK = Record(dict, linear=Maybe(LINEAR), link=Maybe(_Link()))


class _MainSchema(Field):
    """The estimator's schema, which is in the header's "model". It makes "n_columns" and "n_features" known."""

    def write(self, value: Schema, writer: Writer) -> None:
        writer.header["model"] = SCHEMA_RECORD.write(value, writer)

    def read(self, stored: Any, reader: Reader, known: Known) -> Schema:
        schema = SCHEMA_RECORD.read(reader.header["model"], reader, known)
        known |= {"schema": schema, "n_columns": len(schema.columns), "n_features": len(schema.feature_columns)}
        return schema


@dataclass
class InnerModel(Field):
    """A model that shares the estimator's schema. It makes "n_values" and "n_trees" known."""

    trees: Trees

    def write(self, value: Model, writer: Writer) -> Any:
        stored = _OUTPUTS.write(value.outputs, writer) | self.trees.write(value.tree_set, writer)
        return stored | _LINEAR_AND_LINK.write(value, writer)

    def read(self, stored: Any, reader: Reader, known: Known) -> Model:
        outputs = _OUTPUTS.read(stored, reader, known)
        known["n_values"] = outputs.n_values
        tree_set = self.trees.read(stored, reader, known)
        known["n_trees"] = len(tree_set.trees)
        _check_model(model := Model(known["schema"], outputs, tree_set, **_LINEAR_AND_LINK.read(stored, reader, known)))
        return model


class _MainModel(InnerModel):
    """The estimator's model, which is in the header's "model" together with its schema."""

    def write(self, value: Model, writer: Writer) -> None:
        SCHEMA.write(value.schema, writer)
        writer.header["model"] |= super().write(value, writer)

    def read(self, stored: Any, reader: Reader, known: Known) -> Model:
        SCHEMA.read(stored, reader, known)
        model = super().read(reader.header["model"], reader, known)
        wrong_type = "classifier" if model.outputs.classes is None else "regressor"
        require(known["estimator_type"] != wrong_type, "the classes do not match the kind of model")
        return model


SCHEMA = _MainSchema()
MODEL = _MainModel(Trees(is_main=True))
