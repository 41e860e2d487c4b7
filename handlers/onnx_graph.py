"""Writing an ONNX graph by hand, with int8 weights and ONNX Runtime's fused operators.

An exported graph spends as long in hundreds of small operators as in its matrices; a written one does not.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Weights = NDArray[np.float32]

_BLOCK = 128
_INT8_ACTIVATIONS = 4
_NARROW = 64  # two such weights, each times 255, still fit the 16 bits in which AVX2 adds them


class Graph:
    """`blockwise` gives each block of weights and of activations its own scale. That tames a decoder's
    outliers, but is slower on long inputs.
    """

    def __init__(self, blockwise: bool = True) -> None:
        self._blockwise = blockwise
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

    def constant(self, value: NDArray[Any]) -> str:
        self._constants.append(numpy_helper.from_array(value, f"constant{len(self._constants)}"))
        return self._constants[-1].name

    def linear(self, x: str, *layers: Any) -> str:
        """The results of torch's linear layers, side by side, from one product."""
        weight = np.concatenate([array(layer.weight) for layer in layers])
        biases = np.concatenate([_bias(layer) for layer in layers])
        bias = self.constant(biases) if biases.any() else ""
        if not self._blockwise:
            levels, scales = _quantised(weight, _NARROW)
            return self.op("com.microsoft.DynamicQuantizeMatMul", x, levels.T, scales.ravel(), "", bias)
        rows, columns = weight.shape
        blocks = np.pad(weight, ((0, 0), (0, -columns % _BLOCK))).reshape(rows, -1, _BLOCK)
        levels, scales = _quantised(blocks)
        inputs = x, levels.view(np.uint8) ^ 128, scales[..., 0], "", "", bias
        layout = {"K": columns, "N": rows, "bits": 8, "block_size": _BLOCK}
        return self.op("com.microsoft.MatMulNBits", *inputs, **layout, accuracy_level=_INT8_ACTIVATIONS)

    def read_tokens(self, embedding: Any) -> tuple[str, str]:
        """Declare the inputs that `Decoder` feeds. Returns the new tokens' vectors and positions."""
        tokens = self.input("tokens", np.int64, "sequences", "new")
        positions = self.input("positions", np.int32, "all_new")
        by_sequence = self.op("Reshape", positions, self.op("Shape", tokens))
        self._last = self.op("Gather", by_sequence, np.array(-1), axis=1)
        self._length = self.op("Add", self.op("ReduceMax", self._last), np.array(1, np.int32))
        levels, scales = _quantised(array(embedding.weight))
        rows = self.op("Cast", self.op("Gather", levels, tokens), to=onnx.TensorProto.FLOAT)
        return self.op("Mul", rows, self.op("Gather", scales, tokens)), positions

    def cached_attention(
        self,
        parts: Sequence[str],
        heads: int,
        cached_heads: int,
        head_size: int,
        rotation: Sequence[str] = (),
    ) -> str:
        """Causal attention. `parts` are queries, keys and values, or all three packed into the first."""
        names = [f"{kind}{len(self._nodes)}" for kind in ("keys", "values")]
        cache = [self.input(name, np.float32, "sequences", cached_heads, "room", head_size) for name in names]
        inputs = *parts, *cache, self._last, self._length, *rotation
        layout = {"num_heads": heads, "kv_num_heads": cached_heads, "do_rotary": int(bool(rotation))}
        attended, *updated = self.ops("com.microsoft.GroupQueryAttention", 3, *inputs, **layout)
        for name, value in zip(names, updated, strict=True):
            self.output(f"new_{name}", value)
        return attended

    def save(self, file: Path) -> None:
        graph = helper.make_graph(self._nodes, file.stem, self._inputs, self._outputs)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        for constant in self._constants:
            model.graph.initializer.add().CopyFrom(constant)
        onnx.save(model, file, save_as_external_data=True, location=f"{file.stem}.weights")


def _quantised(weights: Weights, largest: int = 127) -> tuple[NDArray[np.int8], Weights]:
    """Levels, and one scale for each run along the last axis."""
    scales = np.maximum(np.abs(weights).max(axis=-1, keepdims=True), 1e-12) / largest
    return np.round(weights / scales).astype(np.int8), scales


def _bias(layer: Any) -> Weights:
    bias = getattr(layer, "bias", None)
    return np.zeros(len(layer.weight), np.float32) if bias is None else array(bias)


def array(tensor: Any) -> Weights:
    weights: Weights = tensor.detach().float().numpy()
    return weights


def read_checkpoint(architecture: Any, folder: Path) -> Any:
    """A transformers model, whole: it would fill in missing weights at random."""
    model, report = architecture.from_pretrained(folder, output_loading_info=True)
    if report["missing_keys"]:
        sys.exit(f"it lacks {min(report['missing_keys'])}")
    return model
