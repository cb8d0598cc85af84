"""Writing an ONNX graph. Importing this needs onnx."""

import itertools
from typing import Any

import numpy as np

try:
    from onnx import ModelProto, helper, numpy_helper
except ImportError as error:
    raise ImportError("to_onnx needs onnx. Install forestkit with its 'onnx' extra.") from error

__all__ = ["Graph", "ModelProto", "export_error"]

_ML_DOMAIN = "ai.onnx.ml"
_OPSET = 21
_ML_OPSET = 5  # The first with TreeEnsemble.
_IR_VERSION = 10  # Released with those operator sets.
_ML_OPERATORS = {"LabelEncoder", "TreeEnsemble"}


def export_error(what: str) -> ValueError:
    """The error to raise for something that cannot be exported."""
    return ValueError(f"to_onnx cannot export {what}")


def type_of(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    """An ONNX graph under construction. A string operand names a tensor, and any other operand becomes a constant."""

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._public_names: set[str] = set()
        self._numbers = itertools.count()

    def _public_name(self, name: str) -> str:
        """Reserve a name for an input or output, with underscores in front if it is empty, taken or private."""
        while not name or name in self._public_names or name.startswith("forestkit/"):
            name = f"_{name}"
        self._public_names.add(name)
        return name

    def _private_name(self) -> str:
        return f"forestkit/{next(self._numbers)}"

    def input(self, name: str, dtype: Any, width: int | None, description: str) -> str:
        """Declare an input of shape (n_rows, width) or (n_rows,), and return the name that it got."""
        shape = ["rows"] if width is None else ["rows", width]
        self._inputs.append(helper.make_tensor_value_info(self._public_name(name), type_of(dtype), shape, description))
        return self._inputs[-1].name

    def output(self, name: str, tensor: str, dtype: Any, *widths: int) -> None:
        """Declare `tensor` as an output of shape (n_rows, *widths)."""
        self._outputs.append(helper.make_tensor_value_info(self._public_name(name), type_of(dtype), ["rows", *widths]))
        self._nodes.append(helper.make_node("Identity", [tensor], [self._outputs[-1].name]))

    def apply(self, operator: str, *operands: Any, **attributes: Any) -> str:
        """Add a node, and return the name of its result."""
        names = [operand if isinstance(operand, str) else self._constant(operand) for operand in operands]
        attributes = {
            name: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            for name, value in attributes.items()
        }
        domain = _ML_DOMAIN if operator in _ML_OPERATORS else ""
        self._nodes.append(
            helper.make_node(operator, names, [result := self._private_name()], domain=domain, **attributes)
        )
        return result

    def sum_gathered_rows(self, table: np.ndarray, indices: str) -> str:
        """`table[indices].sum(axis=1)`, added one column of `indices` at a time so that only one term is in memory."""
        body_table, total, column, terms, result = (self._private_name() for _ in range(5))
        steps = [
            helper.make_node("Gather", [body_table, column], [terms]),
            helper.make_node("Add", [total, terms], [result]),
        ]
        sums = [helper.make_tensor_value_info(name, type_of(np.float64), None) for name in (total, result)]
        scanned = helper.make_tensor_value_info(column, type_of(np.int32), None)
        body = helper.make_graph(
            steps, "add one column", [sums[0], scanned], [sums[1]], [numpy_helper.from_array(table, body_table)]
        )
        shape = self.apply("Concat", self.apply("Shape", indices, end=1), [table.shape[1]], axis=0)
        zeros = self.apply("ConstantOfShape", shape, value=np.zeros(1))
        return self.apply("Scan", zeros, self.apply("Transpose", indices), body=body, num_scan_inputs=1)

    def cast(self, tensor: str, dtype: Any) -> str:
        return self.apply("Cast", tensor, to=type_of(dtype))

    def _constant(self, value: Any) -> str:
        self._constants.append(numpy_helper.from_array(np.asarray(value), self._private_name()))
        return self._constants[-1].name

    def to_model(self, metadata: dict[str, str]) -> ModelProto:
        graph = helper.make_graph(self._nodes, "forestkit", self._inputs, self._outputs, self._constants)
        opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid(_ML_DOMAIN, _ML_OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="forestkit")
        helper.set_model_props(model, metadata)
        return model
