"""Writing an ONNX graph by hand, with int8 weights and ONNX Runtime's fused operators.

An exported graph spends as long in hundreds of small operators as in its matrices; a written one does not.
"""

import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Weights = NDArray[np.float32]

_BLOCK = int(
    os.environ.get("BLOCK", 64)
)  # weights that share a scale; activations are quantised in the same blocks, which tames outliers


class Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def input(self, name: str, dtype: type, *shape: int | str) -> str:
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def output(self, name: str, value: str) -> None:
        for node in self._nodes:
            node.input[:] = [name if each == value else each for each in node.input]
            node.output[:] = [name if each == value else each for each in node.output]
        self._outputs.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))

    def op(self, kind: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def ops(self, kind: str, results: int, *inputs: str | NDArray[Any], **attributes: Any) -> list[str]:
        """Add an operator with several results. Arrays among the inputs become constants."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        outputs = [f"{kind}{len(self._nodes)}.{index}" for index in range(results)]
        domain, _, kind = kind.rpartition(".")
        self._nodes.append(helper.make_node(kind, names, outputs, domain=domain, **attributes))
        return outputs

    def constant(self, array: NDArray[Any]) -> str:
        self._constants.append(numpy_helper.from_array(array, f"constant{len(self._constants)}"))
        return self._constants[-1].name

    def linear(self, x: str, weight: Weights, bias: Weights | None = None) -> str:
        rows, columns = weight.shape
        if not _BLOCK:
            levels, scales = _quantised(weight)
            return self.op(
                "com.microsoft.DynamicQuantizeMatMul",
                x,
                levels.T,
                scales.ravel(),
                "",
                "" if bias is None else bias,
            )
        blocks = np.pad(weight, ((0, 0), (0, -columns % _BLOCK))).reshape(rows, -1, _BLOCK)
        levels, scales = _quantised(blocks)
        inputs = x, levels.view(np.uint8) ^ 128, scales[..., 0], "", "", "" if bias is None else bias
        return self.op(
            "com.microsoft.MatMulNBits",
            *inputs,
            K=columns,
            N=rows,
            bits=8,
            block_size=_BLOCK,
            accuracy_level=4,
        )

    def embedding(self, tokens: str, table: Weights) -> str:
        levels, scales = _quantised(table)
        rows = self.op("Cast", self.op("Gather", levels, tokens), to=onnx.TensorProto.FLOAT)
        return self.op("Mul", rows, self.op("Gather", scales, tokens))

    def save(self, file: Path) -> None:
        graph = helper.make_graph(self._nodes, file.stem, self._inputs, self._outputs)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        for constant in self._constants:
            model.graph.initializer.add().CopyFrom(constant)
        onnx.save(model, file, save_as_external_data=True, location=f"{file.stem}.weights")


def _quantised(weights: Weights) -> tuple[NDArray[np.int8], Weights]:
    """Levels, and one scale for each run along the last axis."""
    scales = np.maximum(np.abs(weights).max(axis=-1, keepdims=True), 1e-12) / 127
    return np.round(weights / scales).astype(np.int8), scales
