"""A builder of ONNX graphs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tiercel.extras import import_extra

FLOAT, INT64 = 1, 7  # Values of onnx.TensorProto.DataType.


class GraphBuilder:
    """Collects nodes and constants. Each method returns the name of the value that it adds."""

    def __init__(self) -> None:
        self.onnx = import_extra("onnx", "onnx")
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []

    def add_input(self, name: str, shape: Sequence[int | str]) -> str:
        self.inputs.append(self.onnx.helper.make_tensor_value_info(name, FLOAT, shape))
        return name

    def add_output(
        self, name: str, value: str, shape: Sequence[int | str], data_type: int = FLOAT
    ) -> str:
        self.outputs.append(self.onnx.helper.make_tensor_value_info(name, data_type, shape))
        self.nodes.append(self.onnx.helper.make_node("Identity", [value], [name]))
        return name

    def add_constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        name = f"tiercel_constant_{len(self.constants)}"
        self.constants.append(self.onnx.numpy_helper.from_array(array, name))
        return name

    def add_node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """An input is the name of a value, or a constant."""
        names = [value if isinstance(value, str) else self.add_constant(value) for value in inputs]
        name = f"tiercel_value_{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(operator, names, [name], **attributes))
        return name

    def slice_columns(self, matrix: str, start: int, stop: int) -> str:
        return self.add_node("Gather", matrix, np.arange(start, stop), axis=1)

    def flag_maxima(self, scores: str) -> str:
        """Add 1 where a score is the highest of its row, and 0 elsewhere."""
        maxima = self.add_node("ReduceMax", scores, axes=[1])
        return self.cast_to_float(self.add_node("GreaterOrEqual", scores, maxima))

    def find_first_flag(self, flags: str, column_count: int) -> str:
        """Add each row's first column with a 1. ArgMax gets no tie, as back ends differ on ties."""
        priorities = self.add_node("Mul", flags, np.arange(column_count, 0, -1.0))
        return self.add_node("ArgMax", priorities, axis=1, keepdims=0)

    def select_by_flags(self, flags: Any, if_set: Any, otherwise: Any) -> str:
        """Add if_set where flags, a value or an array of Booleans, is 1. All three broadcast."""
        is_set = self.add_node("Greater", flags if isinstance(flags, str) else 1.0 * flags, 0.0)
        return self.add_node("Where", is_set, if_set, otherwise)

    def cast_to_float(self, flags: str) -> str:
        return self.add_node("Cast", flags, to=FLOAT)
