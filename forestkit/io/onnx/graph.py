"""Writing an ONNX graph. Importing this needs onnx."""

import itertools
from typing import Any

import numpy as np

try:
    from onnx import ModelProto, helper, numpy_helper
except ImportError as error:
    raise ImportError("to_onnx needs onnx. Install forestkit with its 'onnx' extra.") from error

__all__ = ["Graph", "ModelProto", "refusal"]

_ML = "ai.onnx.ml"
_ML_OPERATORS = {"LabelEncoder", "TreeEnsemble"}


def refusal(what: str) -> ValueError:
    return ValueError(f"to_onnx cannot export {what}")


def type_of(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    """Tensors are known by their names. Any other operand becomes a constant."""

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._public_names: set[str] = set()
        self._numbers = itertools.count()

    def _public(self, name: str) -> str:
        while not name or name in self._public_names or name.startswith("forestkit/"):
            name = f"_{name}"
        self._public_names.add(name)
        return name

    def _private(self) -> str:
        return f"forestkit/{next(self._numbers)}"

    def input(self, name: str, dtype: Any, width: int, description: str) -> str:
        self._inputs.append(
            helper.make_tensor_value_info(self._public(name), type_of(dtype), ["rows", width], description)
        )
        return self._inputs[-1].name

    def output(self, name: str, tensor: str, dtype: Any, *widths: int) -> None:
        self._outputs.append(helper.make_tensor_value_info(self._public(name), type_of(dtype), ["rows", *widths]))
        self._nodes.append(helper.make_node("Identity", [tensor], [self._outputs[-1].name]))

    def apply(self, operator: str, *operands: Any, **attributes: Any) -> str:
        names = [operand if isinstance(operand, str) else self._constant(operand) for operand in operands]
        attributes = {
            name: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            for name, value in attributes.items()
        }
        domain = _ML if operator in _ML_OPERATORS else ""
        self._nodes.append(helper.make_node(operator, names, [result := self._private()], domain=domain, **attributes))
        return result

    def add_in_turn(self, table: np.ndarray, indices: str) -> str:
        """For each row of `indices`, the sum of those rows of the table. Only one term is held at a time."""
        own_table, total, column, terms, result = (self._private() for _ in range(5))
        steps = [
            helper.make_node("Gather", [own_table, column], [terms]),
            helper.make_node("Add", [total, terms], [result]),
        ]
        sums = [helper.make_tensor_value_info(name, type_of(np.float64), None) for name in (total, result)]
        scanned = helper.make_tensor_value_info(column, type_of(np.int32), None)
        body = helper.make_graph(
            steps, "add one column", [sums[0], scanned], [sums[1]], [numpy_helper.from_array(table, own_table)]
        )
        shape = self.apply("Concat", self.apply("Shape", indices, end=1), [table.shape[1]], axis=0)
        zeros = self.apply("ConstantOfShape", shape, value=np.zeros(1))
        return self.apply("Scan", zeros, self.apply("Transpose", indices), body=body, num_scan_inputs=1)

    def cast(self, tensor: str, dtype: Any) -> str:
        return self.apply("Cast", tensor, to=type_of(dtype))

    def _constant(self, value: Any) -> str:
        self._constants.append(numpy_helper.from_array(np.asarray(value), self._private()))
        return self._constants[-1].name

    def to_model(self, metadata: dict[str, str]) -> ModelProto:
        graph = helper.make_graph(self._nodes, "forestkit", self._inputs, self._outputs, self._constants)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid(_ML, 5)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10, producer_name="forestkit")
        helper.set_model_props(model, metadata)
        return model
