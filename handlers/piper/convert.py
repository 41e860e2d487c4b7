"""Cuts a Piper voice in two: a planner, from phonemes to latent frames, and a vocoder, from frames to sound.

The vocoder is most of the work and looks only a few frames each way, so it can run a window at a time.
"""

import sys
from pathlib import Path

import onnx
from onnx.utils import Extractor


def convert(voice: Path, target: Path) -> None:
    model = onnx.load(voice)
    graph = model.graph
    taps = {
        "latents": [node.input[0] for node in graph.node if "dec.conv_pre.bias" in node.input],
        "durations": [node.output[0] for node in graph.node if node.op_type == "Ceil"],
    }
    for name, tensors in taps.items():
        if len(tensors) != 1:
            sys.exit("it is not a Piper voice")
        for node in graph.node:
            node.input[:] = [name if tensor in tensors else tensor for tensor in node.input]
            node.output[:] = [name if tensor in tensors else tensor for tensor in node.output]
        graph.value_info.append(
            onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, None, None])
        )

    inputs = [value.name for value in graph.input]
    speaker = ["sid"] if "sid" in inputs else []
    halves = Extractor(model)
    onnx.save(halves.extract_model(inputs, list(taps)), target / "planner.onnx")
    onnx.save(halves.extract_model(["latents", *speaker], [graph.output[0].name]), target / "vocoder.onnx")


if __name__ == "__main__":
    sys.setrecursionlimit(20_000)  # older versions of onnx walk the graph by recursion
    convert(*map(Path, sys.argv[1:]))
